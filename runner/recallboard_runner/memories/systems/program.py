"""Any program that speaks JSON lines, as docs/guides/own-memory.md describes."""

import json
import os
import shlex
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from recallboard_runner import options as base
from recallboard_runner.contracts import (
    Capabilities,
    MemoryContext,
    Query,
    Recalled,
    Session,
    TransientError,
)
from recallboard_runner.memories.systems.daemon import find_program, last_words, temporary_folder
from recallboard_runner.memories.systems.metering import Cost
from recallboard_runner.memories.systems.metering.proxy import MeteringProxy, loopback_exemption
from recallboard_runner.memories.systems.service import Rejected, as_recalled, unexpected
from recallboard_runner.memories.systems.transcript import iso, new_namespace
from recallboard_runner.secrets import redact
from recallboard_store.errors import InputError

_EXIT_SECONDS = 10


class JsonLinesProcess:
    def __init__(
        self,
        name: str,
        command: Sequence[str],
        environment: Mapping[str, str],
        log: Path,
        cwd: Path | None = None,
    ) -> None:
        self.name = name
        self._log = log
        self._timed_out = False
        try:
            with log.open("wb") as errors:
                self._process = subprocess.Popen(
                    command,
                    cwd=cwd,
                    env=environment,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    start_new_session=True,  # Ctrl-C lets the run finish its step first.
                )
        except OSError as error:
            raise InputError(f"Cannot start {name}: {error}. Check the command.") from None

    def ask(self, request: Mapping[str, Any], timeout: float) -> dict[str, Any]:
        line = self._exchange(json.dumps(request, default=str).encode() + b"\n", timeout)
        if self._timed_out:
            raise TimeoutError(f"{self.name} gave no reply in {timeout:g} s, and was stopped")
        if not line:
            raise TransientError(f"{self.name} exited: {last_words(self._log) or 'no message'}")
        try:
            reply = json.loads(line)
        except (ValueError, RecursionError):
            reply = None
        if not isinstance(reply, dict):
            shown = redact(line.decode(errors="replace")).strip()[:80]
            raise InputError(
                f"{self.name} wrote {shown!r}, which is not a JSON object. Write one reply a line "
                "to standard output, and everything else to standard error."
            )
        if error := reply.get("error"):
            kind = TransientError if reply.get("retryable") else Rejected
            raise kind(f"{self.name} failed at '{request['op']}': {error}")
        return reply

    def _exchange(self, request: bytes, timeout: float) -> bytes:
        assert self._process.stdin and self._process.stdout
        deadline = threading.Timer(timeout, self._time_out)
        deadline.daemon = True
        deadline.start()
        try:
            self._process.stdin.write(request)
            self._process.stdin.flush()
            line: bytes = self._process.stdout.readline()
        except BrokenPipeError:
            return b""
        finally:
            deadline.cancel()
        return line

    def _time_out(self) -> None:
        self._timed_out = True
        self._kill()

    def _kill(self) -> None:
        with suppress(ProcessLookupError):
            if os.name == "posix":
                os.killpg(self._process.pid, signal.SIGKILL)
            else:
                self._process.kill()

    def close(self) -> None:
        """The end of its input tells it to clean up and exit."""
        try:
            self._process.communicate(timeout=_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._kill()
            self._process.wait()


PROTOCOL = 1
STEP_SECONDS = 3600.0


class LineMemory:
    """One process for each history. `start` gets a temporary folder and the proxy's variables."""

    def __init__(
        self,
        context: MemoryContext,
        start: Callable[[Path, dict[str, str]], JsonLinesProcess],
        settings: Mapping[str, Any],
        proxy: MeteringProxy | None = None,
        timeout: float = STEP_SECONDS,
    ) -> None:
        self._timeout = timeout
        with context.waiting(), ExitStack() as stack:
            variables = {}
            if proxy:
                stack.callback(proxy.close)
                variables = {"OPENAI_BASE_URL": proxy.url, "OPENAI_API_KEY": proxy.key}
                variables |= loopback_exemption()
            home = Path(stack.enter_context(temporary_folder()))
            (home / "data").mkdir()
            self._process = start(home, variables)
            stack.callback(self._process.close)
            place = {"namespace": new_namespace(), "folder": str(home / "data")}
            try:
                reply = self._ask("open", protocol=PROTOCOL, **place, settings=settings)
            except (TransientError, Rejected) as error:
                raise InputError(f"{error}. It must answer 'open' before it can run.") from None
            self._opened = stack.pop_all()
        self.version = str(reply.get("version") or "not stated")
        self._indexes_later = bool(reply.get("indexes_later"))

    def _ask(self, op: str, **fields: Any) -> dict[str, Any]:
        return self._process.ask({"op": op, **fields}, self._timeout)

    def add(self, session: Session) -> None:
        turns = [
            {"id": t.id, "speaker": t.speaker, "role": t.role, "text": t.text, "meta": dict(t.meta)}
            for t in session.turns
        ]
        self._ask("add", session={"id": session.id, "date": iso(session.date), "turns": turns})

    def wait_until_indexed(self, timeout: float) -> None:
        if self._indexes_later:
            self._process.ask({"op": "wait"}, timeout)

    def recall(self, query: Query, k: int) -> list[Recalled]:
        name = self._process.name
        hits = self._ask("recall", query=query.text, date=iso(query.date), k=k).get("results")
        if not (isinstance(hits, list) and all(isinstance(hit, dict | str) for hit in hits)):
            raise unexpected(name, "'results'", "a list of objects or strings", hits)
        return [
            Recalled(hit)
            if isinstance(hit, str)
            else as_recalled(name, *map(hit.get, ("text", "source_ids", "score", "date")))
            for hit in hits
        ]

    def close(self) -> None:
        self._opened.close()


class ProgramMemory(LineMemory):
    class Options(base.Options):
        command: list[str] = Field(min_length=1, description="A command line, or its words")
        settings: dict[str, Any] = Field({}, description="Handed to the program")
        cost: Cost = "unknown"
        timeout: float = Field(STEP_SECONDS, gt=0, le=86_400, description="Seconds for a reply")
        parallel: int = Field(1, ge=1, description="Histories at once, a process each")

        @field_validator("command", mode="before")
        @classmethod
        def _split(cls, given: Any) -> Any:
            return shlex.split(given, posix=os.name == "posix") if isinstance(given, str) else given

    @classmethod
    def check(cls, options: Options) -> None:
        find_program(options.command[0], "Check the command.")

    @classmethod
    def capabilities(cls, options: Options) -> Capabilities:
        scripts = [word for word in options.command[1:] if Path(word).suffix]
        return Capabilities(
            label=Path((scripts or options.command)[0]).stem,
            cost_visible=options.cost != "unknown",
            max_parallel=options.parallel,
        )

    def __init__(self, options: Options, context: MemoryContext) -> None:
        def start(home: Path, variables: dict[str, str]) -> JsonLinesProcess:
            name = f"The program '{self.capabilities(options).label}'"
            return JsonLinesProcess(name, options.command, os.environ | variables, home / "log")

        self._proxy = MeteringProxy(context) if options.cost == "metered" else None
        super().__init__(context, start, options.settings, self._proxy, options.timeout)

    def recall(self, query: Query, k: int) -> list[Recalled]:
        found = super().recall(query, k)
        if self._proxy and found:
            self._proxy.require_use(self._process.name)
        return found
