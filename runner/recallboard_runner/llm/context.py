"""The `MemoryContext` that memories get: it meters whatever they do during the current step."""

import threading
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

from recallboard_runner.contracts.requests import Model, Reply, Request
from recallboard_runner.llm.client import MeteredModels
from recallboard_runner.llm.ledger import Purpose, Tally
from recallboard_runner.llm.session import Session, open_session
from recallboard_runner.secrets import load_environment
from recallboard_runner.spec import Price, RunSpec, parse_spec
from recallboard_store.format.journal import Row
from recallboard_store.format.records import CallRecord

T = TypeVar("T")


class Link(Protocol):
    """The way to the run's one client, which may be on another machine."""

    def send_all(self, requests: Sequence[Request], purpose: Purpose) -> list[Reply]: ...

    def record(self, call: CallRecord) -> None: ...


class SharedObjects:
    def __init__(self) -> None:
        self._objects: dict[str, Any] = {}
        self._lock = threading.RLock()

    def get(self, key: str, make: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._objects:
                self._objects[key] = make()
            return cast(T, self._objects[key])

    def close(self) -> None:
        while self._objects:
            if close := getattr(self._objects.popitem()[1], "close", None):
                close()


@dataclass
class Step:
    purpose: Purpose
    tally: Tally = field(default_factory=Tally)
    notes: dict[str, str] = field(default_factory=dict)
    # Swaps time spent waiting (queues, back-off, one-off set-up) for the calls' own time.
    correction_ms: float = 0.0
    failure: Exception | None = None
    ms: float = 0.0


class MeteredContext:
    def __init__(
        self,
        link: Link,
        shared: SharedObjects,
        spec: RunSpec,
        cache_folder: Path | None,
        data_id: str = "",
    ) -> None:
        """Cached vectors stay until the last run with the checksum `data_id` is deleted."""
        self.seed, self.base_url = spec.seed, spec.base_url
        self.prices: Mapping[str, Price] = spec.prices
        self.cache_folder, self.data_id = cache_folder, data_id
        self._step = Step(Purpose("ingest"))
        self._link, self._shared = link, shared
        self._lock = threading.Lock()
        self._waiters, self._waiting_since = 0, 0.0

    @contextmanager
    def measuring(self, step: Step) -> Iterator[None]:
        """Charge the block's time and calls to `step`."""
        outer, self._step = self._step, step
        start, correction = time.perf_counter(), step.correction_ms
        try:
            yield
        except Exception as error:
            # The call's own failure says more than the memory's wrapping of it.
            raise step.failure or error from None
        finally:
            elapsed = (time.perf_counter() - start) * 1000
            step.ms += max(0.0, elapsed + step.correction_ms - correction)
            self._step = outer
        if step.failure:
            raise step.failure

    @contextmanager
    def _off_the_clock(self, step: Step) -> Iterator[None]:
        with self._lock:
            self._waiters += 1
            if self._waiters == 1:
                self._waiting_since = time.perf_counter()
        try:
            yield
        finally:
            with self._lock:
                self._waiters -= 1
                if not self._waiters:
                    step.correction_ms -= (time.perf_counter() - self._waiting_since) * 1000

    @property
    def is_waiting(self) -> bool:
        return self._waiters > 0

    def waiting(self) -> AbstractContextManager[None]:
        return self._off_the_clock(self._step)

    def send(self, request: Request) -> Reply:
        return self.send_all([request])[0]

    def send_all(self, requests: Sequence[Request]) -> list[Reply]:
        step = self._step
        try:
            with self._off_the_clock(step):
                replies = self._link.send_all(requests, step.purpose)
        except Exception as error:
            step.failure = step.failure or error
            step.tally.add_failure(error)
            raise
        with self._lock:
            for reply in replies:
                step.tally.add_reply(reply)
                step.correction_ms += reply.ms
        return replies

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        step = self._step
        start, earlier = time.perf_counter(), step.correction_ms - step.tally.ms
        yield
        # Calls and stages inside the block have entries of their own.
        inside = step.correction_ms - step.tally.ms - earlier
        ms = max(0.0, (time.perf_counter() - start) * 1000 + inside)
        self._enter(step, step.purpose.record(stage, ms=ms, usd=0.0, paid_usd=0.0))

    def reused(
        self, stage: str, model: str | None, *, ms: float, usd: float | None, tokens: int = 0
    ) -> None:
        step = self._step
        step.correction_ms += ms
        fields = {"model": model, "ms": ms, "usd": usd, "tokens_in": tokens or None}
        self._enter(step, step.purpose.record(stage, cached=True, paid_usd=0.0, **fields))

    def _enter(self, step: Step, call: CallRecord) -> None:
        with self._lock:
            step.tally.add(call.call_id, call.usd, call.ms or 0.0)
        with self._off_the_clock(step):
            self._link.record(call)

    def note(self, name: str, value: str) -> None:
        self._step.notes[name] = str(value)

    def shared(self, key: str, make: Callable[[], T]) -> T:
        with self._off_the_clock(self._step):
            return self._shared.get(key, make)


class StandaloneContext(MeteredContext):
    """Outside a run: for checks and for users' own agents."""

    def __init__(
        self, session: Session, shared: SharedObjects, spec: RunSpec, cache_folder: Path | None
    ) -> None:
        super().__init__(session, shared, spec, cache_folder)
        self.session = session

    @property
    def calls(self) -> list[Row]:
        """The ledger so far, with the fields of `CallRecord`."""
        return self.session.ledger.calls()

    def run(self, work: Callable[[MeteredModels], Coroutine[Any, Any, T]]) -> T:
        """Run a reader or a judge."""
        return self.session.loop.run(work(MeteredModels(self.session.client, Purpose("answer"))))

    def preflight(self, models: Iterable[Model]) -> None:
        self.session.try_models(models)
        if stopped := self.session.client.stopped:
            raise KeyboardInterrupt if self.session.stop_kind == "interrupted" else stopped


@contextmanager
def open_context(
    *, cache_folder: Path | None = None, **settings: Any
) -> Iterator[StandaloneContext]:
    """`settings` are the fields of ModelSettings, and a seed."""
    load_environment()
    given = {name: value for name, value in settings.items() if value is not None}
    spec = parse_spec({"benchmark": "", **given})
    with open_session(spec, None, cache_folder) as session, closing(SharedObjects()) as shared:
        yield StandaloneContext(session, shared, spec, cache_folder)
