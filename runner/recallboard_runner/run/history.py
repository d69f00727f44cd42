"""What running a history reports back to the scheduler."""

import re
import threading
from asyncio import CancelledError
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from recallboard_runner.contracts import (
    Capabilities,
    Decision,
    Query,
    Recalled,
    Session,
    TransientError,
)
from recallboard_runner.llm.context import MeteredContext, Step
from recallboard_runner.llm.failures import CallFailed, RunStopped
from recallboard_runner.llm.ledger import Purpose, Tally
from recallboard_runner.plugins.components import Component
from recallboard_runner.plugins.driver import Ability, MemoryDriver
from recallboard_runner.run.answer_key import Citation, HistoryStep, Question, Task
from recallboard_runner.secrets import describe
from recallboard_runner.spec import RunSpec
from recallboard_store.errors import RecallboardError

# HTTP libraries have exceptions of their own, which derive from none of Python's.
_TRANSIENT_NAME = re.compile("Timeout|Connect|RateLimit|Transport|Unavailable|InternalServer")


@dataclass(frozen=True)
class Failure:
    stage: str
    message: str
    retryable: bool

    @classmethod
    def of(cls, stage: str, error: BaseException) -> "Failure":
        if isinstance(error, CallFailed):
            return cls(stage, describe(error), error.retryable)
        transient = isinstance(
            error, OSError | TransientError | MemoryError | CancelledError
        ) or any(_TRANSIENT_NAME.search(kind.__name__) for kind in type(error).__mro__)
        return cls(stage, describe(error), transient)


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
    # Whether the context budget removed anything, and what a shortened last item still cites.
    cut: bool = False
    last_citation: Citation | None = None


@dataclass(frozen=True)
class Ingest:
    tally: Tally
    ms: float
    index_wait_ms: float


@dataclass(frozen=True)
class Notice:
    text: str


# A method of OpenCase.
Stage = Callable[[Any], Awaitable[None]]


@dataclass(frozen=True)
class Handover:
    recall: Recall
    stages: Sequence[Stage]


Outcome = Handover | Ingest | Capabilities | Notice


class Outbox:
    """Passes on a history's outcomes, with each wanted case exactly once."""

    def __init__(self, wanted: Iterable[str], deliver: Callable[[Outcome], None]) -> None:
        self.unreported = set(wanted)
        self._deliver = deliver
        self._ingested = False
        self._held: Handover | None = None
        self._lock = threading.Lock()

    def hand_over(self, recall: Recall, then: Sequence[Stage]) -> None:
        # The last case waits for the ingest's figures, so that no run completes without them.
        if self.unreported == {recall.case_id} and not self._ingested:
            self._held = Handover(recall, then)
        else:
            self.send(Handover(recall, then))

    def send(self, outcome: Outcome) -> None:
        if isinstance(outcome, Handover):
            with self._lock:
                if outcome.recall.case_id not in self.unreported:
                    return
                self.unreported.remove(outcome.recall.case_id)
        self._deliver(outcome)
        if isinstance(outcome, Ingest):
            self._ingested = True
            if self._held:
                self.send(self._held)

    def close(self) -> None:
        """Drop whatever a memory that was left behind reports later."""
        self._deliver = lambda outcome: None

    def fail_the_rest(self, failure: Failure, then: Sequence[Stage]) -> None:
        for case_id in sorted(self.unreported):
            self.send(Handover(Recall(case_id, failure=failure), then))


_INGEST_SECONDS = 1800.0
_UNSCORED_READ_K = 10
_ABILITIES: dict[str, Ability] = {"as_of": "recall_as_of", "stored": "stored"}


@dataclass
class _Call:
    """A call of the memory that has not returned yet."""

    method: str
    limit: float
    seconds: float = 0.0


class MeasuredMemory:
    def __init__(
        self,
        task: Task,
        component: Component,
        context: MeteredContext,
        spec: RunSpec,
        outbox: Outbox,
        stopped: Callable[[], bool],
    ) -> None:
        self._task, self._component, self._context = task, component, context
        self._outbox, self._stopped = outbox, stopped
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
        self._driver: MemoryDriver

    @property
    def ingest(self) -> Ingest:
        return Ingest(self._adding.tally, self._adding.ms, self._indexing.ms)

    def steps(self) -> Iterator[HistoryStep]:
        """Make the memory, then give the history's steps for as long as a case needs them."""
        with self._context.measuring(self._adding), self._context.waiting():
            self._driver = MemoryDriver(self._component, self._context)
        steps = self._task.steps
        feeding = [at for at, step in enumerate(steps) if not isinstance(step, Question)]
        self._report_capabilities()
        if not feeding:
            self._outbox.send(self.ingest)
        for at, step in enumerate(steps):
            if self._stopped() or not self._outbox.unreported:
                return
            if isinstance(step, Session) and _is_listed_afterwards(steps, at):
                self._note_what_is_stored()
            yield step
            if feeding and at == feeding[-1]:
                self._wait_for_index()
                self._report_capabilities()
                self._outbox.send(self.ingest)

    def add(self, session: Session) -> None:
        with self._calling("add", self._adding, self._add_limit):
            self._driver.add(session)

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
            self._outbox.send(Notice(f"Closing {self._component.name} failed: {describe(error)}"))

    def overdue_after(self, seconds: float) -> Failure | None:
        """Charge `seconds` to the call in progress. Time spent waiting for a model is free."""
        if (call := self._call) is None or self._context.is_waiting:
            return None
        call.seconds += seconds
        if call.seconds <= call.limit + seconds:
            return None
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
    def _calling(self, method: str, meter: Step, limit: float) -> Iterator[None]:
        self._call = _Call(method, limit)
        try:
            with self._context.measuring(meter):
                yield
        finally:
            self._call = None

    def _report_capabilities(self) -> None:
        if (now := self._driver.capabilities) is not self._able and now != self._able:
            self._able = now
            self._outbox.send(now)

    def _wait_for_index(self) -> None:
        if self._driver.needs_indexing:
            with self._calling("wait_until_indexed", self._indexing, 2 * _INGEST_SECONDS):
                self._driver.wait_until_indexed(_INGEST_SECONDS)

    def _note_what_is_stored(self) -> None:
        if self._driver.can("stored"):
            self._wait_for_index()
            listing = self._calling("stored", self._meter(), self._recall_limit)
            with suppress(NotImplementedError), listing:
                self._stored_before = Counter(item.text for item in self._driver.stored())

    def _newly_stored(self) -> Iterator[Recalled]:
        seen: Counter[str] = Counter()
        for item in self._driver.stored():
            seen[item.text] += 1
            if seen[item.text] > self._stored_before[item.text]:
                yield item


def _is_listed_afterwards(steps: Sequence[HistoryStep], session_at: int) -> bool:
    """Whether a question asks what this session made the memory store."""
    for at in range(session_at + 1, len(steps)):
        step = steps[at]
        if isinstance(step, Session):
            break
        if isinstance(step, Question) and step.action == "stored":
            return True
    return False
