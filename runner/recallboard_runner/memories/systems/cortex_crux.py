"""Cortex and Crux. Both are written from their source, and tested on fakes only."""

import secrets
from typing import Any

from pydantic import Field

from recallboard_runner import options as base
from recallboard_runner.contracts import Capabilities, MemoryContext, Query, Recalled, Session
from recallboard_runner.memories.systems import transcript as text
from recallboard_runner.memories.systems.daemon import Daemon, find_program, free_port
from recallboard_runner.memories.systems.service import Rejected, Service
from recallboard_runner.secrets import read_key, require_key

_KEY = "CORTEX_TOKEN"
_TOKEN_FILE = "cortex.token"
_INSTALL_CORTEX = (
    "Install Cortex 0.6.0 (later builds may serve no HTTP), or give --set url=ADDRESS."
)
_INSTALL_CRUX = "Install Crux's daemon, or give a running one with --set url=ADDRESS."
# Its default, 320 tokens in all, would cut the list well short of k.
_TOKENS_PER_RESULT = 400


class _OwnDaemonOrYours:
    @classmethod
    def capabilities(cls, options: Any) -> Capabilities:
        return Capabilities(cost_visible=not options.url, max_parallel=4 if options.url else 1)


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
        self._prefix = f"{text.new_namespace()}::"

    def add(self, session: Session) -> None:
        for turn in text.spoken(session):
            body = {
                "decision": text.dated(turn.line, session.date),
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
            "agent": text.new_namespace(),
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
        turns = {_unsearchable_name(): turn for turn in text.spoken(session)}
        facts = [
            {"entity": self._entity, "key": key, "value": text.dated(turn.line, session.date)}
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
