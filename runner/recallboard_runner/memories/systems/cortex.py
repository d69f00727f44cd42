"""A Cortex daemon that serves `GET /recall`: 0.6.0, and later builds until they dropped HTTP.

Written from its source, and tested on a fake only.
"""

from pydantic import Field

from recallboard_runner import options as base
from recallboard_runner.contracts import Capabilities, MemoryContext, Query, Recalled, Session
from recallboard_runner.memories.systems import transcript as text
from recallboard_runner.memories.systems.daemon import Daemon, find_program
from recallboard_runner.memories.systems.service import Rejected, Service
from recallboard_runner.secrets import require_key

_KEY = "CORTEX_TOKEN"
_TOKEN_FILE = "cortex.token"
_REMEDY = "Install Cortex 0.6.0 (later builds may serve no HTTP), or give --set url=ADDRESS."
# Its default, 320 tokens in all, would cut the list well short of k.
_TOKENS_PER_RESULT = 400


class Cortex:
    class Options(base.Options):
        program: str = Field("cortex", description="Started in a temporary folder")
        url: base.Url | None = Field(None, description="A running daemon; it keeps what it gets")

    @classmethod
    def check(cls, options: Options) -> None:
        if options.url:
            require_key("Cortex", _KEY)
        else:
            find_program(options.program, _REMEDY)

    @classmethod
    def capabilities(cls, options: Options) -> Capabilities:
        return Capabilities(cost_visible=not options.url, max_parallel=4 if options.url else 1)

    def __init__(self, options: Options, context: MemoryContext) -> None:
        if options.url:
            url, token = options.url, require_key("Cortex", _KEY)
        else:
            daemon = context.shared(f"cortex {options.program}", lambda: _start(options.program))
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


def _start(program: str) -> Daemon:
    command = [find_program(program, _REMEDY), "serve", "--bind", "127.0.0.1"]
    daemon = Daemon("Cortex")
    healthy = daemon.answering("/health")
    command += ["--home", str(daemon.folder), "--port", str(daemon.port)]
    daemon.start(command, {}, lambda: healthy() and bool(_token(daemon)))
    return daemon


def _token(daemon: Daemon) -> str:
    path = daemon.folder / _TOKEN_FILE
    return path.read_text().strip() if path.exists() else ""
