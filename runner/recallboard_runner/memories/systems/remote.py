"""Supermemory, Zep, Cortex and Crux: written from their makers' code, and tested on fakes only."""

import secrets
import textwrap
from functools import partial
from typing import Any, Literal

from pydantic import Field

from recallboard_runner import options as base
from recallboard_runner.contracts import Capabilities, MemoryContext, Query, Recalled, Session
from recallboard_runner.memories import systems
from recallboard_runner.memories.systems.daemon import (
    Daemon,
    find_program,
    free_port,
    ours_or_theirs,
)
from recallboard_runner.memories.systems.service import (
    IndexingFailed,
    PendingWrites,
    Rejected,
    Service,
)
from recallboard_runner.secrets import read_key, require_key

_SUPERMEMORY_KEY = "SUPERMEMORY_API_KEY"
_ZEP_KEY = "ZEP_API_KEY"
_LARGEST_K = 50
_EPISODE_CHARACTERS = 9_500
_KEY = "CORTEX_TOKEN"
_TOKEN_FILE = "cortex.token"
_INSTALL_CORTEX = (
    "Install Cortex 0.6.0 (later builds may serve no HTTP), or give --set url=ADDRESS."
)
_INSTALL_CRUX = "Install Crux's daemon, or give a running one with --set url=ADDRESS."
# Its default, 320 tokens in all, would cut the list well short of k.
_TOKENS_PER_RESULT = 400


class Supermemory:
    class Options(base.Options):
        url: base.Url = "https://api.supermemory.ai"
        api: Literal["v5", "v3"] = Field("v5", description="v3 also serves the self-hosted build")
        search_mode: Literal["hybrid", "memories"] = "hybrid"
        threshold: float = Field(0.3, ge=0, le=1, description="0.3 in its makers' benchmark")
        dreaming: Literal["instant", "dynamic"] = Field(
            "instant", description="Extract from each document at once, or later in groups"
        )

    @classmethod
    def check(cls, options: Options) -> None:
        require_key("Supermemory", _SUPERMEMORY_KEY)

    @classmethod
    def capabilities(cls, options: Options) -> Capabilities:
        version = f"Supermemory API {options.api}"
        return Capabilities(
            version=version, label=options.search_mode, **ours_or_theirs(options.url)
        )

    def __init__(self, options: Options, context: MemoryContext) -> None:
        headers = {"Authorization": f"Bearer {require_key('Supermemory', _SUPERMEMORY_KEY)}"}
        self._service = Service("Supermemory", options.url, context, headers)
        self._search = {"searchMode": options.search_mode, "threshold": options.threshold}
        self._v5, self._dreaming = options.api == "v5", options.dreaming
        self._namespace = systems.new_namespace()
        self._route = f"/ns/{self._namespace}/document" if self._v5 else "/v3/documents"
        self._documents: list[str] = []
        self._pending = PendingWrites("Supermemory", self._is_indexed)

    def add(self, session: Session) -> None:
        if not systems.spoken(session):
            return
        date = systems.iso(session.date)
        body = {
            # With a heading, a session that is one address is not taken for a link to fetch.
            "content": f"Conversation\n{systems.transcript(session)}",
            "metadata": systems.present(source=session.id, date=date),
            "dreaming": self._dreaming,
        }
        older = systems.present(documentDate=date, containerTag=self._namespace)
        body |= systems.present(date=date) if self._v5 else older
        self._pending.send(lambda: self._add(body))

    def _add(self, body: dict[str, Any]) -> str:
        self._documents.append(self._service.call("POST", self._route, body)["id"])
        return self._documents[-1]

    def wait_until_indexed(self, timeout: float) -> None:
        self._pending.wait(timeout)

    def _is_indexed(self, document: str) -> bool:
        try:
            reply = self._service.call("GET", f"{self._route}/{document}")
        except Rejected as error:
            # It deletes a failed document after two minutes.
            raise IndexingFailed("the document is gone") if error.status == 404 else error from None
        state = reply["system"] if self._v5 else reply
        if state["status"] == "failed":
            raise IndexingFailed("the document's status is failed")
        # Memories are extracted ("dreamt") after the document itself is done.
        return bool(state["status"] == "done" and state.get("dreamingStatus", "done") == "done")

    def recall(self, query: Query, k: int) -> list[Recalled]:
        body: dict[str, Any] = {"limit": k, **self._search}
        if self._v5:
            route, body = f"/ns/{self._namespace}/search", body | {"query": query.text}
        else:
            route, body = "/v4/search", body | {"q": query.text, "containerTag": self._namespace}
            body["include"] = {"chunks": True}  # In v5, hybrid search is the only way to them.
        return [_item(hit) for hit in self._service.call("POST", route, body)["results"]]

    def close(self) -> None:
        documents = [f"{self._route}/{document}" for document in self._documents]
        self._service.close(deleting=[f"/ns/{self._namespace}"] if self._v5 else documents)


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


class Zep:
    class Options(base.Options):
        url: base.Url = "https://api.getzep.com"
        api: Literal["v4", "v2"] = "v4"
        scope: Literal["edges", "episodes"] = Field("edges", description="Facts, or raw messages")
        reranker: Literal["cross_encoder", "rrf"] = "cross_encoder"
        nodes: float = Field(0.25, ge=0, lt=1, description="Share of k for entities, beside edges")

    @classmethod
    def check(cls, options: Options) -> None:
        require_key("Zep", _ZEP_KEY)

    @classmethod
    def capabilities(cls, options: Options) -> Capabilities:
        # Its makers' LoCoMo benchmark takes 15 edges and 5 nodes, both by the cross-encoder.
        missing = {}
        if options.reranker != "cross_encoder":
            missing["no reranker"] = "Its makers search with reranker=cross_encoder."
        if options.scope == "edges" and not options.nodes:
            missing["no nodes"] = "Its makers give a quarter of the results to entities."
        about = {
            "version": f"Zep API {options.api}",
            "label": options.scope,
            "missing_parts": missing,
        }
        return Capabilities(**about, **ours_or_theirs(options.url))

    def __init__(self, options: Options, context: MemoryContext) -> None:
        headers = {"Authorization": f"Api-Key {require_key('Zep', _ZEP_KEY)}"}
        self._service = Service("Zep", f"{options.url}/api/{options.api}", context, headers)
        self._v4, self._options = options.api == "v4", options
        self._sources: dict[str, str] = {}
        self._pending = PendingWrites("Zep", self._is_processed)
        self._id = systems.new_namespace()
        if self._v4:
            self._id = self._service.call("POST", "/graphs", {"name": self._id})["uuid"]
        else:
            self._service.call("POST", "/graph/create", {"graph_id": self._id})
        self._graph = f"/graphs/{self._id}" if self._v4 else f"/graph/{self._id}"

    def add(self, session: Session) -> None:
        for turn in systems.spoken(session):
            for part in textwrap.wrap(turn.text, _EPISODE_CHARACTERS, replace_whitespace=False):
                message = f"{turn.speaker or turn.role}: {part}"
                self._pending.send(partial(self._add, message, systems.iso(session.date), turn.id))

    def _add(self, message: str, date: str | None, source: str) -> str:
        """Returns the route that says whether it has been processed."""
        if self._v4:
            body = systems.present(data=message, type="message", reference_time=date)
            reply = self._service.call("POST", f"{self._graph}/episodes", body)
            episode, task = reply["episode"]["uuid"], reply.get("task")
        else:
            body = systems.present(graph_id=self._id, data=message, type="message", created_at=date)
            episode, task = self._service.call("POST", "/graph", body)["uuid"], None
        self._sources[episode] = source
        if task:
            return f"/tasks/{task['uuid']}"
        return f"{self._graph if self._v4 else '/graph'}/episodes/{episode}"

    def wait_until_indexed(self, timeout: float) -> None:
        self._pending.wait(timeout)

    def _is_processed(self, route: str) -> bool:
        state = self._service.call("GET", route)
        if state.get("status") in ("failed", "partial"):
            raise IndexingFailed((state.get("error") or {}).get("message") or state["status"])
        return bool(state.get("processed") or state.get("status") == "succeeded")

    def recall(self, query: Query, k: int) -> list[Recalled]:
        scope = self._options.scope
        nodes = int(k * self._options.nodes) if scope == "edges" else 0
        return self._search(query, scope, k - nodes) + self._search(query, "nodes", nodes)

    def _search(self, query: Query, scope: str, limit: int) -> list[Recalled]:
        if not (limit := min(limit, _LARGEST_K)):
            return []
        body: dict[str, Any] = {"query": query.text, "reranker": self._options.reranker}
        if self._v4:
            route = f"{self._graph}/search/{scope}"
            hits = self._service.call("POST", route, body, query={"page_size": limit}).get("items")
        else:
            body |= {"graph_id": self._id, "scope": scope, "limit": limit}
            hits = self._service.call("POST", "/graph/search", body).get(scope)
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

    def close(self) -> None:
        self._service.close(deleting=[self._graph])


class _OwnDaemonOrYours:
    @classmethod
    def capabilities(cls, options: Any) -> Capabilities:
        return Capabilities(**ours_or_theirs(options.url))


class Cortex(_OwnDaemonOrYours):
    """0.6.0, and later builds until they dropped HTTP."""

    class Options(base.Options):
        program: str = Field("cortex", description="Started in a temporary folder")
        url: base.Url | None = Field(None, description="A running daemon; it keeps what it gets")

    @classmethod
    def check(cls, options: Options) -> None:
        if options.url:
            require_key("Cortex", _KEY)
        else:
            find_program(options.program, _INSTALL_CORTEX)

    def __init__(self, options: Options, context: MemoryContext) -> None:
        if options.url:
            url, token = options.url, require_key("Cortex", _KEY)
        else:
            daemon = context.shared(
                f"cortex {options.program}", lambda: _start_cortex(options.program)
            )
            url, token = daemon.url, _token(daemon)
        headers = {"Authorization": f"Bearer {token}", "X-Cortex-Request": "true"}
        self._service = Service("Cortex", url, context, headers)
        self.version = f"Cortex {self._service.call('GET', '/health').get('version', 'unknown')}"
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
            reply = self._service.call("POST", "/store", body)
            if not reply.get("stored"):
                raise Rejected(f"Cortex did not store a turn: {reply.get('entry')}")

    def recall(self, query: Query, k: int) -> list[Recalled]:
        search = {
            "q": query.text,
            "k": k,
            "budget": k * _TOKENS_PER_RESULT,
            "source_prefix": self._prefix,
            # It withholds what it served to the same agent in the last minute.
            "agent": systems.new_namespace(),
        }
        return [
            Recalled(hit["excerpt"], [hit["source"].removeprefix(self._prefix)], hit["relevance"])
            for hit in self._service.call("GET", "/recall", query=search)["results"]
        ]

    def close(self) -> None:
        self._service.close()


def _start_cortex(program: str) -> Daemon:
    command = [find_program(program, _INSTALL_CORTEX), "serve", "--bind", "127.0.0.1"]
    daemon = Daemon("Cortex")
    healthy = daemon.answering("/health")
    command += ["--home", str(daemon.folder), "--port", str(daemon.port)]
    daemon.start(command, {}, lambda: healthy() and bool(_token(daemon)))
    return daemon


def _token(daemon: Daemon) -> str:
    path = daemon.folder / _TOKEN_FILE
    return path.read_text().strip() if path.exists() else ""


class Crux(_OwnDaemonOrYours):
    class Options(base.Options):
        program: str = Field("corecruxd", description="Started in a temporary folder")
        url: base.Url | None = Field(None, description="A running daemon; token in CRUX_TOKEN")

    @classmethod
    def check(cls, options: Options) -> None:
        if not options.url:
            find_program(options.program, _INSTALL_CRUX)

    def __init__(self, options: Options, context: MemoryContext) -> None:
        headers = {"X-Corecrux-Scopes": "facts:write,query:read"}
        if options.url and (token := read_key("CRUX_TOKEN")):
            headers = {"Authorization": f"Bearer {token}"}
        url = options.url or context.shared("crux", lambda: _start_crux(options.program)).url
        self._service = Service("Crux", url, context, headers)
        self.version = f"Crux {self._service.call('GET', '/v1/version').get('version', 'unknown')}"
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
            for fact in self._service.call("PUT", "/v1/facts/bulk", facts)["facts"]:
                self._sources[fact["fact_id"]] = turns[fact["key"]].id

    def recall(self, query: Query, k: int) -> list[Recalled]:
        search = {"query": query.text, "entity": self._entity, "top_k": k}
        return [
            Recalled(fact["value"], [self._sources[fact["fact_id"]]])
            for fact in self._service.call("GET", "/v1/facts", query=search)["facts"]
        ]

    def close(self) -> None:
        facts = [] if self._is_ours else self._sources
        self._service.close(deleting=[f"/v1/facts/{fact}" for fact in facts])


def _unsearchable_name() -> str:
    """A query word matches any entity or key that contains it, and no word is in these."""
    return "".join(secrets.choice("qxzj") for _ in range(32))


def _start_crux(program: str) -> Daemon:
    command = [find_program(program, _INSTALL_CRUX)]
    daemon = Daemon("Crux")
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
    daemon.start(command, environment, daemon.answering("/readyz"))
    return daemon
