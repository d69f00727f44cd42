"""A Crux daemon's fact store, over HTTP. Written from its source, and tested on a fake only."""

import secrets

from pydantic import Field

from recallboard_runner import options as base
from recallboard_runner.contracts import Capabilities, MemoryContext, Query, Recalled, Session
from recallboard_runner.memories.systems import transcript as text
from recallboard_runner.memories.systems.daemon import Daemon, find_program, free_port
from recallboard_runner.memories.systems.service import Service
from recallboard_runner.secrets import read_key

_REMEDY = "Install Crux's daemon, or give a running one with --set url=ADDRESS."


class Crux:
    class Options(base.Options):
        program: str = Field("corecruxd", description="Started in a temporary folder")
        url: base.Url | None = Field(None, description="A running daemon; token in CRUX_TOKEN")

    @classmethod
    def check(cls, options: Options) -> None:
        if not options.url:
            find_program(options.program, _REMEDY)

    @classmethod
    def capabilities(cls, options: Options) -> Capabilities:
        return Capabilities(cost_visible=not options.url, max_parallel=4 if options.url else 1)

    def __init__(self, options: Options, context: MemoryContext) -> None:
        headers = {"X-Corecrux-Scopes": "facts:write,query:read"}
        if options.url and (token := read_key("CRUX_TOKEN")):
            headers = {"Authorization": f"Bearer {token}"}
        url = options.url or context.shared("crux", lambda: _start(options.program)).url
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


def _start(program: str) -> Daemon:
    command = [find_program(program, _REMEDY)]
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
