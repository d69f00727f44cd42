"""Gives one history to a fresh memory. Every call is timed, costed, and held to a time limit."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Protocol

from recallboard_runner.contracts import Capabilities, Decision, Query, Recalled, Session
from recallboard_runner.llm.context import MeteredContext, Step
from recallboard_runner.llm.failures import Failure, RunStopped
from recallboard_runner.llm.ledger import Purpose, Tally
from recallboard_runner.plugins.components import Component
from recallboard_runner.plugins.driver import Ability, MemoryDriver
from recallboard_runner.run.answer_key import Citation, HistoryStep, Question, Task
from recallboard_runner.secrets import describe
from recallboard_runner.spec import RunSpec
from recallboard_store.errors import RecallboardError

_INGEST_SECONDS = 1800.0
_UNSCORED_READ_K = 10
_ABILITIES: dict[str, Ability] = {"as_of": "recall_as_of", "stored": "stored"}


@dataclass
class Recall:
    case_id: str
    items: list[Recalled] = field(default_factory=list)
    decision: Decision | None = None
    ms: float | None = None
    tally: Tally = field(default_factory=Tally)
    notes: dict[str, str] = field(default_factory=dict)
    failure: Failure | None = None
    supported: bool = True
    ranked: bool = True
    may_be_empty: bool = False
    # Whether the context budget removed anything, and what the item that it shortened still cites.
    cut: bool = False
    last_citation: Citation | None = None


@dataclass(frozen=True)
class Ingest:
    tally: Tally
    ms: float
    index_wait_ms: float
    # It failed on the way, so a later try takes its place.
    partial: bool = False


class Report(Protocol):
    """Where a history's results go: to the scheduler, directly or from a Dask worker."""

    def recalled(self, recall: Recall, /) -> None: ...
    def ingested(self, ingest: Ingest, /) -> None: ...
    def described(self, capabilities: Capabilities, /) -> None: ...
    def warn(self, text: str, /) -> None: ...
    def failed(self, failure: Failure, /) -> None:
        """Of every case that has not been recalled."""


def run_history(task: Task, memory: "MeasuredMemory", report: Report) -> None:
    """Each case is reported, even if the memory fails. Only a stop of the run leaves any out."""
    steps = task.steps
    last_fed = max((at for at, step in enumerate(steps) if type(step) is not Question), default=0)
    try:
        memory.open()
        for at, step in enumerate(steps):
            if isinstance(step, Session):
                memory.add(step, listed_afterwards=_is_listed_afterwards(steps, at))
            elif isinstance(step, Query):
                memory.recall_unscored(step)
            else:
                report.recalled(memory.recall(step))
            if at == last_fed:
                report.ingested(memory.finish_ingest())
    except RunStopped:
        pass
    except (RecallboardError, KeyboardInterrupt):
        raise
    except BaseException as error:
        failure = Failure.of("ingest", error)
        if not failure.retryable:
            report.ingested(memory.ingest_so_far(partial=True))
        report.failed(failure)
    finally:
        memory.close()


def _is_listed_afterwards(steps: Sequence[HistoryStep], session_at: int) -> bool:
    """Whether a question asks what this session made the memory store."""
    following = (steps[at] for at in range(session_at + 1, len(steps)))
    before_the_next = takewhile(lambda step: not isinstance(step, Session), following)
    return any(isinstance(step, Question) and step.action == "stored" for step in before_the_next)


@dataclass
class _Call:
    """A call of the memory that has not returned yet."""

    method: str
    limit: float
    seconds: float = 0.0

    def restart(self) -> None:
        self.seconds = 0.0


class MeasuredMemory:
    """Its methods raise RunStopped once the run has stopped or has left the memory behind."""

    def __init__(
        self,
        task: Task,
        component: Component,
        context: MeteredContext,
        spec: RunSpec,
        report: Report,
        stopped: Callable[[], bool],
    ) -> None:
        self._task, self._component, self._context = task, component, context
        self._report, self._stopped = report, stopped
        context.seed = task.seed
        self._recall_limit = spec.timeout
        # One session can take minutes to add, so the default timeout would be too short for it.
        chosen = spec.timeout != RunSpec.model_fields["timeout"].default
        self._add_limit = spec.timeout if chosen else _INGEST_SECONDS
        self._adding = self._meter()
        self._indexing = Step(self._adding.purpose, self._adding.tally)
        self._stored_before: Counter[str] = Counter()
        self._able = component.capabilities
        self._call: _Call | None = None
        self._left_behind = False
        self._driver: MemoryDriver

    def open(self) -> None:
        with self._context.measuring(self._adding), self._context.waiting():
            self._driver = MemoryDriver(self._component, self._context)
        self._report_capabilities()

    def add(self, session: Session, *, listed_afterwards: bool) -> None:
        if listed_afterwards and self._driver.can("stored"):
            self._wait_for_index()
            listing = self._calling("stored", self._meter(), self._recall_limit)
            with suppress(NotImplementedError), listing:
                self._stored_before = Counter(item.text for item in self._driver.stored())
        with self._calling("add", self._adding, self._add_limit):
            self._driver.add(session)

    def finish_ingest(self) -> Ingest:
        self._wait_for_index()
        self._report_capabilities()
        return self.ingest_so_far(partial=False)

    def ingest_so_far(self, *, partial: bool) -> Ingest:
        return Ingest(self._adding.tally, self._adding.ms, self._indexing.ms, partial)

    def recall_unscored(self, query: Query) -> None:
        self._wait_for_index()
        with self._calling("recall", self._adding, self._recall_limit):
            self._driver.recall(query, _UNSCORED_READ_K)

    def recall(self, question: Question) -> Recall:
        if not self._driver.can(_ABILITIES.get(question.action, "recall")):
            return Recall(question.case_id, supported=False)
        self._wait_for_index()
        meter = self._meter(question.case_id)
        recall = Recall(question.case_id, tally=meter.tally, notes=meter.notes)
        recall.ranked, recall.may_be_empty = self._able.ranked, self._able.may_be_empty
        try:
            with self._calling("recall", meter, self._recall_limit):
                recall.items = self._ask(question, recall)
            recall.ms = meter.ms
        except (RecallboardError, KeyboardInterrupt):
            raise
        except BaseException as error:
            if isinstance(error, NotImplementedError) and question.action in _ABILITIES:
                recall.supported = False
            else:
                recall.failure = Failure.of("recall", error)
        self._report_capabilities()  # A router learns of a route only when it takes it.
        return recall

    def close(self) -> None:
        try:
            if hasattr(self, "_driver"):
                with suppress(RunStopped), self._calling("close", self._meter(), self._add_limit):
                    self._driver.close()
        except BaseException as error:
            self._report.warn(f"Closing {self._component.name} failed: {describe(error)!r}")

    def overdue_after(self, seconds: float) -> Failure | None:
        """Charge `seconds` to the call in progress, and leave the memory behind if it is late.

        Time spent waiting for a model is free.
        """
        if (call := self._call) is None or self._context.is_waiting:
            return None
        call.seconds += seconds
        if call.seconds <= call.limit + seconds:
            return None
        self._left_behind = True
        message = (
            f"{self._component.name}'s {call.method} did not return within {call.limit:g} s. "
            "Give a longer --timeout if it needs more."
        )
        return Failure("recall" if call.method == "recall" else "ingest", message, retryable=True)

    def _ask(self, question: Question, recall: Recall) -> list[Recalled]:
        driver, query, k = self._driver, question.query, question.k
        if question.action == "stored":
            return list(self._newly_stored())
        if question.action == "as_of" and question.as_of:
            return driver.recall_as_of(query, k, question.as_of)
        if question.action == "decide" and driver.can("decide"):
            recall.decision = driver.decide(query)
            # Latency is the decision's. This recall only shows what it rested on.
            with self._context.waiting():
                return driver.recall(query, k, question.evidence)
        return driver.recall(query, k, question.evidence)

    def _meter(self, case_id: str | None = None) -> Step:
        task = self._task
        return Step(
            Purpose("answer" if case_id else "ingest", task.history_id, case_id, task.repeat)
        )

    @contextmanager
    def _calling(self, method: str, meter: Step, limit: float) -> Iterator[_Call]:
        if method != "close" and self._stopped():
            raise RunStopped("The run has stopped.")
        self._call = _Call(method, limit)
        try:
            with self._context.measuring(meter):
                yield self._call
        finally:
            self._call = None
            if self._left_behind:
                raise RunStopped("The memory came back after its time limit.")

    def _report_capabilities(self) -> None:
        if (now := self._driver.capabilities) is not self._able and now != self._able:
            self._able = now
            self._report.described(now)

    def _wait_for_index(self) -> None:
        if self._driver.needs_indexing:
            with self._calling("wait_until_indexed", self._indexing, 2 * _INGEST_SECONDS) as call:
                self._driver.wait_until_indexed(_INGEST_SECONDS, on_progress=call.restart)

    def _newly_stored(self) -> Iterator[Recalled]:
        seen: Counter[str] = Counter()
        for item in self._driver.stored():
            seen[item.text] += 1
            if seen[item.text] > self._stored_before[item.text]:
                yield item
