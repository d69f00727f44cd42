"""Plays one script into a fresh memory, in step order. Runs in a thread or on a cluster worker."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from recallboard_runner.contracts import Query, Recalled, Session
from recallboard_runner.engine.outcomes import (
    Failure,
    Ingest,
    Notice,
    Outcome,
    Recall,
    checked_items,
)
from recallboard_runner.engine.script import Ask, ScriptStep
from recallboard_runner.models.context import MeteredContext, Step
from recallboard_runner.models.failures import RunStopped
from recallboard_runner.models.ledger import Purpose
from recallboard_runner.options import build
from recallboard_runner.secrets import describe
from recallboard_runner.setup import Component
from recallboard_store.errors import RecallboardError

HISTORIES_AT_ONCE = 4

_INDEXING_DEADLINE_SECONDS = 1800.0
_UNSCORED_READ_K = 10
_ABILITIES = {"as_of": "recall_as_of", "stored": "stored"}


@dataclass(frozen=True)
class Job:
    history_id: str
    repeat: int
    steps: Sequence[ScriptStep]
    # The cases whose recall is still needed. The others are asked too: reads can change a memory.
    wanted: frozenset[str]


class Playback:
    def __init__(self, job: Job, memory: Component, context: MeteredContext) -> None:
        self._job = job
        self._component = memory
        self._context = context
        self._memory: Any = None
        self._unindexed = False
        self._stored_before: Counter[str] = Counter()
        self._ingest = self._step()
        self._indexing = Step(self._ingest.purpose, self._ingest.tally)

    def play(self, report: Callable[[Outcome], None], stopped: Callable[[], bool]) -> None:
        """Reports every wanted case, unless the run stops or the memory raises RecallboardError."""
        waiting = set(self._job.wanted)
        try:
            for outcome in self._guarded(waiting, stopped):
                report(outcome)
        except RunStopped:
            pass
        finally:
            try:
                with self._context.measuring(self._step()):
                    getattr(self._memory, "close", lambda: None)()
            except RunStopped:
                pass
            except (Exception, SystemExit) as error:
                report(Notice(f"Closing {self._component.name} failed: {describe(error)}"))

    def _guarded(self, waiting: set[str], stopped: Callable[[], bool]) -> Iterator[Outcome]:
        try:
            yield from self._outcomes(waiting, stopped)
        except RecallboardError:
            raise
        except (Exception, SystemExit) as error:
            failure = Failure.of("ingest", error)
            if not failure.retryable:
                yield self._ingested()
            yield from (Recall(case_id, failure=failure) for case_id in sorted(waiting))

    def _outcomes(self, waiting: set[str], stopped: Callable[[], bool]) -> Iterator[Outcome]:
        steps, context = self._job.steps, self._context
        with context.measuring(self._ingest), context.waiting():
            component = self._component
            self._memory = build(
                component.target, component.options, context=context, seed=context.seed
            )
        ingest_ends = max(
            (at for at, step in enumerate(steps) if not isinstance(step, Ask)), default=-1
        )
        if ingest_ends < 0:
            yield self._ingested()
        # A history's last case waits for the ingest, so no run completes without its cost.
        last: Recall | None = None
        for at, step in enumerate(steps):
            if stopped() or not waiting:
                return
            if isinstance(step, Session) and _is_listed_afterwards(steps, at):
                self._note_what_is_stored()
            if not isinstance(step, Ask):
                self._feed(step)
            elif (recall := self._ask(step)).case_id in waiting:
                if len(waiting) == 1 and at < ingest_ends:
                    last = recall
                else:
                    waiting.remove(recall.case_id)
                    yield recall
            if at == ingest_ends:
                self._wait_for_index()
                yield self._ingested()
                if last:
                    waiting.clear()
                    yield last

    def _step(self, case_id: str | None = None) -> Step:
        job = self._job
        return Step(Purpose("answer" if case_id else "ingest", job.history_id, case_id, job.repeat))

    def _ingested(self) -> Ingest:
        version = getattr(self._memory, "version", None)
        known = version if isinstance(version, str) else None
        return Ingest(self._ingest.tally, self._ingest.ms, self._indexing.ms, known)

    def _feed(self, step: Session | Query) -> None:
        if isinstance(step, Query):
            self._wait_for_index()
        with self._context.measuring(self._ingest):
            if isinstance(step, Session):
                self._memory.add(step)
                self._unindexed = True
            else:
                list(self._memory.recall(step, _UNSCORED_READ_K))

    def _note_what_is_stored(self) -> None:
        if hasattr(self._memory, "stored"):
            self._wait_for_index()
            with suppress(NotImplementedError), self._context.measuring(self._step()):
                listed = checked_items(self._memory.stored(), None)
                self._stored_before = Counter(item.text for item in listed)

    def _newly_stored(self) -> Iterator[Recalled]:
        seen: Counter[str] = Counter()
        for item in checked_items(self._memory.stored(), None):
            seen[item.text] += 1
            if seen[item.text] > self._stored_before[item.text]:
                yield item

    def _wait_for_index(self) -> None:
        if self._unindexed and hasattr(self._memory, "wait_until_indexed"):
            with self._context.measuring(self._indexing):
                self._memory.wait_until_indexed(_INDEXING_DEADLINE_SECONDS)
        self._unindexed = False

    def _ask(self, ask: Ask) -> Recall:
        if not hasattr(self._memory, _ABILITIES.get(ask.action, "recall")):
            return Recall(ask.case_id, supported=False)
        self._wait_for_index()
        step = self._step(ask.case_id)
        recall = Recall(ask.case_id, tally=step.tally, notes=step.notes)
        try:
            self._fill(recall, ask, step)
        except RecallboardError:
            raise
        except NotImplementedError as error:
            recall.supported = ask.action not in _ABILITIES
            recall.failure = Failure.of("recall", error) if recall.supported else None
        except (Exception, SystemExit) as error:
            recall.failure = Failure.of("recall", error)
        return recall

    def _fill(self, recall: Recall, ask: Ask, step: Step) -> None:
        memory = self._memory
        if self._component.name == "oracle":
            memory.evidence = ask.evidence
        with self._context.measuring(step):
            if ask.action == "stored":
                recall.items = list(self._newly_stored())
            elif ask.action == "as_of":
                recall.items = checked_items(
                    memory.recall_as_of(ask.query, ask.k, ask.as_of), ask.k
                )
            elif ask.action == "decide" and hasattr(memory, "decide"):
                recall.decision = memory.decide(ask.query)
                # Latency is the decision's. This recall only shows what it rested on.
                with self._context.waiting():
                    recall.items = checked_items(memory.recall(ask.query, ask.k), ask.k)
            else:
                recall.items = checked_items(memory.recall(ask.query, ask.k), ask.k)
        recall.ms = step.ms


def _is_listed_afterwards(steps: Sequence[ScriptStep], session_at: int) -> bool:
    for at in range(session_at + 1, len(steps)):
        step = steps[at]
        if isinstance(step, Session):
            break
        if isinstance(step, Ask) and step.action == "stored":
            return True
    return False
