"""Supermemory, Zep, Cortex and Crux: written from their makers' code, and tested on fakes only."""

import secrets
import textwrap
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Literal

from pydantic import Field

from recallboard_runner import options as base
from recallboard_runner.contracts import (
    Capabilities,
    MemoryContext,
    Query,
    Recalled,
    Session,
    TransientError,
)
from recallboard_runner.memories import systems
from recallboard_runner.memories.systems.daemon import Daemon, find_program, free_port
from recallboard_runner.memories.systems.service import (
    Rejected,
    Service,
    service_capabilities,
    wait_for,
)
from recallboard_runner.secrets import read_key, require_key

_WRITE_TRIES = 3
_ZEP_LARGEST_K = 50
_ZEP_EPISODE_CHARACTERS = 9_500
# Its default, 320 tokens in all, would cut the list well short of k.
_CORTEX_TOKENS_PER_RESULT = 400


class _IndexingFailed(Exception):
    """The service accepted a write, and then gave it up."""


class _Hosted(Service):
    """A service that needs a key, and indexes in the background."""

    key_variable: ClassVar[str]

    @classmethod
    def check(cls, options: Any) -> None:
        require_key(cls.__name__, cls.key_variable)

    def __init__(self, url: str, context: MemoryContext, scheme: str) -> None:
        name = type(self).__name__
        key = require_key(name, self.key_variable)
        super().__init__(name, url, context, {"Authorization": f"{scheme} {key}"})
        self._pending: deque[tuple[str, Callable[[], str], int]] = deque()

    def _write(self, send: Callable[[], str]) -> None:
        """`send` returns the route to ask about the write. It is called again if indexing fails."""
        self._pending.append((send(), send, 1))

    def _is_indexed(self, route: str) -> bool:
        raise NotImplementedError

    def wait_until_indexed(self, timeout: float) -> None:
        wait_for(self._all_indexed, timeout, f"{self.name} to index", self._pending)

    def _all_indexed(self) -> bool:
        """Only the oldest write is asked about, to spare the service's rate limit."""
        while self._pending:
            route, send, tries = self._pending[0]
            try:
                if not self._is_indexed(route):
                    return False
                self._pending.popleft()
            except TransientError:  # One lost poll must not cost hours of paid indexing.
                return False
            except _IndexingFailed as error:
                if tries == _WRITE_TRIES:
                    message = f"{self.name} failed to index a write {tries} times: {error}"
                    raise TransientError(message) from None
                self._pending[0] = send(), send, tries + 1
        return True


class Supermemory(_Hosted):
    key_variable = "SUPERMEMORY_API_KEY"

    class Options(base.Options):
        url: base.Url = "https://api.supermemory.ai"
        api: Literal["v5", "v3"] = Field("v5", description="v3 also serves the self-hosted build")
        search_mode: Literal["hybrid", "memories"] = "hybrid"
        threshold: float = Field(0.3, ge=0, le=1, description="0.3 in its makers' benchmark")
        dreaming: Literal["instant", "dynamic"] = Field(
            "instant", description="Extract from each document at once, or later in groups"
        )

    @classmethod
    def capabilities(cls, options: Options) -> Capabilities:
        version = f"Supermemory API {options.api}"
        return service_capabilities(options.url, version=version, label=options.search_mode)

    def __init__(self, options: Options, context: MemoryContext) -> None:
        super().__init__(options.url, context, "Bearer")
        self._v5, self._options = options.api == "v5", options
        self._namespace = systems.new_namespace()
        if self._v5:
            self._made.append(f"/ns/{self._namespace}")

    def add(self, session: Session) -> None:
        if not systems.spoken(session):
            return
        date = systems.iso(session.date)
        body = {
            # With a heading, a session that is one address is not taken for a link to fetch.
            "content": f"Conversation\n{systems.transcript(session)}",
            "metadata": systems.present(source=session.id, date=date),
            "dreaming": self._options.dreaming,
        }
        older = systems.present(documentDate=date, containerTag=self._namespace)
        body |= systems.present(date=date) if self._v5 else older
        self._write(partial(self._add, body))

    def _add(self, body: dict[str, Any]) -> str:
        documents = f"/ns/{self._namespace}/document" if self._v5 else "/v3/documents"
        route = f"{documents}/{self.call('POST', documents, body)['id']}"
        if not self._v5:  # It has no namespace to delete.
            self._made.append(route)
        return route

    def _is_indexed(self, route: str) -> bool:
        try:
            reply = self.call("GET", route)
        except Rejected as error:
            if error.status == 404:  # It deletes a failed document after two minutes.
                raise _IndexingFailed("the document is gone") from None
            raise
        state = reply["system"] if self._v5 else reply
        if state["status"] == "failed":
            raise _IndexingFailed("the document's status is failed")
        # Memories are extracted ("dreamt") after the document itself is done.
        return bool(state["status"] == "done" and state.get("dreamingStatus", "done") == "done")

    def recall(self, query: Query, k: int) -> list[Recalled]:
        mode, threshold = self._options.search_mode, self._options.threshold
        body: dict[str, Any] = {"limit": k, "searchMode": mode, "threshold": threshold}
        if self._v5:
            route, body = f"/ns/{self._namespace}/search", body | {"query": query.text}
        else:
            route, body = "/v4/search", body | {"q": query.text, "containerTag": self._namespace}
            body["include"] = {"chunks": True}  # In v5, hybrid search is the only way to them.
        return [_item(hit) for hit in self.call("POST", route, body)["results"]]


def _item(hit: dict[str, Any]) -> Recalled:
    metadata = hit.get("metadata") or {}
    chunks = [chunk["content"] for chunk in hit.get("chunks") or []]
    texts = dict.fromkeys(filter(None, [hit.get("memory"), hit.get("chunk"), *chunks]))
    return Recalled(
        "\n".join(texts),
        [metadata["source"]] if "source" in metadata else [],
        hit.get("similarity"),
        systems.from_iso(metadata.get("date")),
    )


class Zep(_Hosted):
    key_variable = "ZEP_API_KEY"

    class Options(base.Options):
        url: base.Url = "https://api.getzep.com"
        api: Literal["v4", "v2"] = "v4"
        scope: Literal["edges", "episodes"] = Field("edges", description="Facts, or raw messages")
        reranker: Literal["cross_encoder", "rrf"] = "cross_encoder"
        nodes: float = Field(0.25, ge=0, lt=1, description="Share of k for entities, beside edges")

    @classmethod
    def capabilities(cls, options: Options) -> Capabilities:
        # Its makers' LoCoMo benchmark takes 15 edges and 5 nodes, both by the cross-encoder.
        missing = {}
        if options.reranker != "cross_encoder":
            missing["no reranker"] = "Its makers search with reranker=cross_encoder."
        if options.scope == "edges" and not options.nodes:
            missing["no nodes"] = "Its makers give a quarter of the results to entities."
        version, label = f"Zep API {options.api}", options.scope
        return service_capabilities(
            options.url, version=version, label=label, missing_parts=missing
        )

    def __init__(self, options: Options, context: MemoryContext) -> None:
        super().__init__(f"{options.url}/api/{options.api}", context, "Api-Key")
        self._v4, self._options = options.api == "v4", options
        self._sources: dict[str, str] = {}
        self._id = systems.new_namespace()
        if self._v4:
            self._id = self.call("POST", "/graphs", {"name": self._id})["uuid"]
        else:
            self.call("POST", "/graph/create", {"graph_id": self._id})
        self._graph = f"/graphs/{self._id}" if self._v4 else f"/graph/{self._id}"
        self._made.append(self._graph)

    def add(self, session: Session) -> None:
        for turn in systems.spoken(session):
            for part in textwrap.wrap(turn.text, _ZEP_EPISODE_CHARACTERS, replace_whitespace=False):
                message = f"{turn.speaker or turn.role}: {part}"
                self._write(partial(self._add, message, systems.iso(session.date), turn.id))

    def _add(self, message: str, date: str | None, source: str) -> str:
        if self._v4:
            body = systems.present(data=message, type="message", reference_time=date)
            reply = self.call("POST", f"{self._graph}/episodes", body)
            episode, task = reply["episode"]["uuid"], reply.get("task")
        else:
            body = systems.present(graph_id=self._id, data=message, type="message", created_at=date)
            episode, task = self.call("POST", "/graph", body)["uuid"], None
        self._sources[episode] = source
        if task:
            return f"/tasks/{task['uuid']}"
        return f"{self._graph if self._v4 else '/graph'}/episodes/{episode}"

    def _is_indexed(self, route: str) -> bool:
        state = self.call("GET", route)
        if state.get("status") in ("failed", "partial"):
            raise _IndexingFailed((state.get("error") or {}).get("message") or state["status"])
        return bool(state.get("processed") or state.get("status") == "succeeded")

    def recall(self, query: Query, k: int) -> list[Recalled]:
        scope = self._options.scope
        nodes = int(k * self._options.nodes) if scope == "edges" else 0
        return self._search(query, scope, k - nodes) + self._search(query, "nodes", nodes)

    def _search(self, query: Query, scope: str, limit: int) -> list[Recalled]:
        if not (limit := min(limit, _ZEP_LARGEST_K)):
            return []
        body: dict[str, Any] = {"query": query.text, "reranker": self._options.reranker}
        if self._v4:
            route = f"{self._graph}/search/{scope}"
            hits = self.call("POST", route, body, query={"page_size": limit}).get("items")
        else:
            body |= {"graph_id": self._id, "scope": scope, "limit": limit}
            hits = self.call("POST", "/graph/search", body).get(scope)
        return [self._item(hit, scope) for hit in hits or []]

    def _item(self, hit: dict[str, Any], scope: str) -> Recalled:
        if scope == "nodes":
            # A summary draws on every mention, so citing them all would credit most of a history.
            summary = ": ".join(filter(None, [hit.get("name"), hit.get("summary")]))
            return Recalled(summary, score=hit.get("score"))
        if scope == "episodes":
            content, episodes = hit["content"], [hit["uuid"]]
            date = hit.get("reference_time" if self._v4 else "created_at")
        else:
            ended = f" (until {hit['invalid_at'][:10]})" if hit.get("invalid_at") else ""
            content, date = hit["fact"] + ended, hit.get("valid_at")
            episodes = hit.get("episode_uuids" if self._v4 else "episodes") or []
        sources = dict.fromkeys(self._sources[each] for each in episodes if each in self._sources)
        return Recalled(content, list(sources), hit.get("score"), systems.from_iso(date))


class _Local(Service):
    """A daemon that the run starts from a `program`, or the user's own at a `url`."""

    install: ClassVar[str]

    @classmethod
    def capabilities(cls, options: Any) -> Capabilities:
        return service_capabilities(options.url)

    @classmethod
    def check(cls, options: Any) -> None:
        if not options.url:
            find_program(options.program, cls.install)


class Cortex(_Local):
    install = "Install Cortex 0.6.0 (later builds may serve no HTTP), or give --set url=ADDRESS."

    class Options(base.Options):
        program: str = Field("cortex", description="Started in a temporary folder")
        url: base.Url | None = Field(None, description="A running daemon; it keeps what it gets")

    @classmethod
    def check(cls, options: Options) -> None:
        super().check(options)
        if options.url:
            require_key("Cortex", "CORTEX_TOKEN")

    def __init__(self, options: Options, context: MemoryContext) -> None:
        if options.url:
            url, token = options.url, require_key("Cortex", "CORTEX_TOKEN")
        else:
            daemon = context.shared(f"cortex {options}", partial(_start_cortex, options.program))
            url, token = daemon.url, _token(daemon)
        headers = {"Authorization": f"Bearer {token}", "X-Cortex-Request": "true"}
        super().__init__("Cortex", url, context, headers)
        self.version = f"Cortex {self.call('GET', '/health').get('version', 'unknown')}"
        self._prefix = f"{systems.new_namespace()}::"

    def add(self, session: Session) -> None:
        for turn in systems.spoken(session):
            body = {
                "decision": systems.dated(turn.line, session.date),
                "context": self._prefix + turn.id,
                # Other types are cut short, merged with similar entries or refused as vague.
                "type": "benchmark",
                "source_agent": "recallboard",
            }
            reply = self.call("POST", "/store", body)
            if not reply.get("stored"):
                raise Rejected(f"Cortex did not store a turn: {reply.get('entry')}")

    def recall(self, query: Query, k: int) -> list[Recalled]:
        search = {
            "q": query.text,
            "k": k,
            "budget": k * _CORTEX_TOKENS_PER_RESULT,
            "source_prefix": self._prefix,
            # It withholds what it served to the same agent in the last minute.
            "agent": systems.new_namespace(),
        }
        return [
            Recalled(hit["excerpt"], [hit["source"].removeprefix(self._prefix)], hit["relevance"])
            for hit in self.call("GET", "/recall", query=search)["results"]
        ]


def _start_cortex(program: str) -> Daemon:
    command = [find_program(program, Cortex.install), "serve", "--bind", "127.0.0.1"]
    daemon = Daemon("Cortex")
    command += ["--home", str(daemon.folder), "--port", str(daemon.port)]
    daemon.start(command, {}, lambda: daemon.answers("/health") and bool(_token(daemon)))
    return daemon


def _token(daemon: Daemon) -> str:
    path = daemon.folder / "cortex.token"
    return path.read_text().strip() if path.exists() else ""


class Crux(_Local):
    install = "Install Crux's daemon, or give a running one with --set url=ADDRESS."

    class Options(base.Options):
        program: str = Field("corecruxd", description="Started in a temporary folder")
        url: base.Url | None = Field(None, description="A running daemon; token in CRUX_TOKEN")

    def __init__(self, options: Options, context: MemoryContext) -> None:
        headers = {"X-Corecrux-Scopes": "facts:write,query:read"}
        if options.url and (token := read_key("CRUX_TOKEN")):
            headers = {"Authorization": f"Bearer {token}"}
        url = options.url or context.shared("crux", lambda: _start_crux(options.program)).url
        super().__init__("Crux", url, context, headers)
        self.version = f"Crux {self.call('GET', '/v1/version').get('version', 'unknown')}"
        self._entity = _unsearchable_name()
        self._sources: dict[str, str] = {}
        self._is_ours = not options.url

    def add(self, session: Session) -> None:
        turns = {_unsearchable_name(): turn for turn in systems.spoken(session)}
        facts = [
            {"entity": self._entity, "key": key, "value": systems.dated(turn.line, session.date)}
            for key, turn in turns.items()
        ]
        if facts:
            for fact in self.call("PUT", "/v1/facts/bulk", facts)["facts"]:
                self._sources[fact["fact_id"]] = turns[fact["key"]].id
                if not self._is_ours:
                    self._made.append(f"/v1/facts/{fact['fact_id']}")

    def recall(self, query: Query, k: int) -> list[Recalled]:
        search = {"query": query.text, "entity": self._entity, "top_k": k}
        return [
            Recalled(fact["value"], [self._sources[fact["fact_id"]]])
            for fact in self.call("GET", "/v1/facts", query=search)["facts"]
        ]


def _unsearchable_name() -> str:
    """A query word matches any entity or key that contains it, and no word is in these."""
    return "".join(secrets.choice("qxzj") for _ in range(32))


def _start_crux(program: str) -> Daemon:
    command, daemon = [find_program(program, Crux.install)], Daemon("Crux")
    ports = {"HTTP": daemon.port, "MCP": free_port(), "GRPC": free_port()}
    settings = {
        "AUTH_MODE": "dev_scopes",
        "DATA_DIR": str(daemon.folder / "data"),
        "UPDATE_CHECK_ENABLED": "0",
        "PASSPORT_CLAIM_ON_STARTUP": "0",
        **{f"{name}_HOST": "127.0.0.1" for name in ports},
        **{f"{name}_PORT": str(port) for name, port in ports.items()},
    }
    environment = {f"CORECRUXD_{name}": value for name, value in settings.items()}
    daemon.start(command, environment, lambda: daemon.answers("/readyz"))
    return daemon
