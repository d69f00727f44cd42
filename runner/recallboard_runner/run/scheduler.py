"""Notices a run that is measuring nothing, before it has spent much."""

import asyncio
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from pathlib import Path

from recallboard_runner.contracts import Capabilities
from recallboard_runner.contracts.benchmark import History
from recallboard_runner.llm.client import LoopThread, ModelClient
from recallboard_runner.llm.context import Link, LocalLink
from recallboard_runner.llm.failures import Deferred, RunStopped
from recallboard_runner.llm.session import INTERRUPTED, wait_for_calls
from recallboard_runner.plugins.setup import Setup
from recallboard_runner.run.answer_key import AnswerKey, Task, seed_of_repeat
from recallboard_runner.run.case import OpenCase, Services
from recallboard_runner.run.evidence import Evidence, evidence_row, within_budget
from recallboard_runner.run.history import Failure, Handover, Ingest, Notice, Outbox, Outcome, Stage
from recallboard_runner.run.manifest import note_capabilities
from recallboard_runner.run.pool import InProgress, Owner, Pool
from recallboard_runner.run.progress import Progress
from recallboard_runner.run.resume import Remaining
from recallboard_runner.secrets import describe
from recallboard_store.errors import InputError, RecallboardError, StoreError
from recallboard_store.format.records import CaseRecord, IngestRecord
from recallboard_store.format.writer import RunWriter

_EMPTY_RECALLS_TO_STOP = 20
_FAILURES_TO_STOP = 20

Proceed = Callable[[], None]


class EmptyRecallGuard:
    """Holds empty recalls back until one that is not empty shows that the memory works.

    Held cases stay pending, so a resume after the fix does not keep answers made from nothing.
    """

    def __init__(self, memory: str, stop: Callable[[str], object], *, enabled: bool) -> None:
        self._memory = memory
        self._stop = stop
        self._open = not enabled
        self._held: list[Proceed] = []
        self._lock = threading.Lock()

    def admit(self, proceed: Proceed, *, empty: bool) -> None:
        with self._lock:
            self._held.append(proceed)
            self._open |= not empty
            if not self._open:
                if len(self._held) >= _EMPTY_RECALLS_TO_STOP:
                    self._stop(self.diagnosis)
                return
        self.release()

    def release(self) -> int:
        with self._lock:
            held, self._held = self._held, []
        for proceed in held:
            proceed()
        return len(held)

    @property
    def diagnosis(self) -> str:
        return (
            f"Retrieval was empty throughout: {self._memory} recalled nothing for any question. "
            "Its writes may not be stored or indexed, or its search may look elsewhere. Try "
            f"`recallboard check-memory {self._memory}`. If it is meant to be empty, give its "
            "class `may_be_empty = True`."
        )


class FailureGuard:
    """Stops a run in which nothing has worked yet."""

    def __init__(self, stop: Callable[[str], object], *, enabled: bool) -> None:
        self._stop = stop
        self._enabled = enabled
        self._failed: set[str] = set()

    def succeeded(self) -> None:
        self._enabled = False

    def failed(self, failure: Failure, history_id: str, case_id: str) -> None:
        # A failed ingest fails all its history's cases, but is only one sign of trouble.
        self._failed.add(history_id if failure.stage == "ingest" else case_id)
        if self._enabled and len(self._failed) >= _FAILURES_TO_STOP:
            remedy = "resume" if failure.retryable else "start a new run"
            self._stop(
                f"Every case so far has failed, the last at {failure.stage}: {failure.message}. "
                f"Mend that, then {remedy}."
            )


_SECONDS_TO_CLOSE_MEMORIES = 10.0
# With the default of 5 ms, a busy memory would delay every socket read by that much.
_THREAD_SWITCH_SECONDS = 0.0002


class Scheduler:
    def __init__(
        self,
        setup: Setup,
        writer: RunWriter,
        client: ModelClient,
        loop: LoopThread,
        cache_folder: Path | None,
        *,
        show_progress: bool,
    ) -> None:
        self.spec, self.memory, self.cache_folder = setup.spec, setup.memory, cache_folder
        self.link: Link = LocalLink(client, loop)
        self.stop_reason: str | None = None
        self._fatal: BaseException | None = None
        self._writer, self._client, self._loop = writer, client, loop
        seed = self.spec.seed if self.spec.method_seed is None else self.spec.method_seed
        self._seeds = [seed_of_repeat(seed, repeat) for repeat in range(self.spec.repeat)]
        self._services = Services(setup, client, writer, list(map(setup.reader_for, self._seeds)))
        self._remaining = remaining = Remaining(writer.journal, setup.memory.capabilities.ranked)
        self.progress = Progress(
            writer, client.ledger, remaining.finished, len(remaining.planned), shown=show_progress
        )
        self._manifest_lock = threading.Lock()
        self._only_recalls = not (setup.reader or setup.judge)
        self._one_case_at_a_time = threading.Lock()
        # Work that takes no time is done between recalls, where it cannot add to their latency.
        instant = all(each.capabilities.instant for each in (setup.reader, setup.judge) if each)
        self._most_open = 1 if instant else 3 * self.spec.concurrency
        # Waking the memory for each case would take the interpreter from the loop as often.
        self._open_cases = InProgress(wake_at=self._most_open * 2 // 3)
        suspect = setup.benchmark.needs_reader and not remaining.has_recalled
        self._empty_guard = EmptyRecallGuard(setup.memory.name, self.stop, enabled=suspect)
        self._failure_guard = FailureGuard(self.stop, enabled=not remaining.has_succeeded)

    @property
    def stopped(self) -> bool:
        self.stop_reason = self.stop_reason or self._client.stop_reason
        return self.stop_reason is not None

    @property
    def readers_are_behind(self) -> bool:
        return self._open_cases.count >= self.spec.concurrency

    def stop(self, reason: str) -> None:
        if not self.stopped:
            self.stop_reason = reason
            self._loop.call_soon(self._client.stop, reason)

    def abort(self, error: BaseException) -> None:
        """Stop for an error that is not one case's."""
        if isinstance(error, CancelledError | asyncio.CancelledError) and self.stopped:
            return
        if isinstance(error, StoreError) or not isinstance(error, RecallboardError):
            self._fatal = self._fatal or error
        self.stop(describe(error))

    def run(self, histories: Iterable[History], make_pool: Callable[[Owner], Pool]) -> None:
        pool, patient = make_pool(self), True
        usual_interval = sys.getswitchinterval()
        sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
        try:
            with self.progress:
                self._run_until_stopped(histories, pool)
                if self.stopped:
                    patient = wait_for_calls(
                        self._client, self._loop, lambda: bool(self._open_cases.count)
                    )
        finally:
            sys.setswitchinterval(usual_interval)
            self._loop.cancel_all()
            with suppress(KeyboardInterrupt):
                pool.running.drain(_SECONDS_TO_CLOSE_MEMORIES if patient else 1.0)
            pool.close()
        if self._fatal:
            raise self._fatal

    def _run_until_stopped(self, histories: Iterable[History], pool: Pool) -> None:
        try:
            try:
                self._start_histories(histories, pool)
            except RecallboardError as error:
                self.abort(error)
            pool.running.wait_until(lambda: self.stopped)
            if not self.stopped and self._empty_guard.release():
                self._warn(self._empty_guard.diagnosis)
            # After a stop, calls in flight still finish, because they are paid for.
            self._open_cases.wait_until(lambda: False)
            pool.running.drain(self.spec.timeout)
        except KeyboardInterrupt:
            self.stop(INTERRUPTED)
        except BaseException as error:
            self.abort(error)

    def _start_histories(self, histories: Iterable[History], pool: Pool) -> None:
        to_do = dict(self._remaining.cases)
        selected = {case_id for case_id, _ in self._remaining.planned}
        for history in histories if to_do else ():
            if repeats := to_do.pop(history.id, None):
                key = AnswerKey(history, selected)
                steps = key.steps(self.spec.top_k, with_gold=self.memory.capabilities.sees_gold)
                for repeat, case_ids in repeats.items():
                    wanted = set(case_ids) - self._reopen_journalled(key, repeat)
                    if wanted and not self.stopped:
                        task = Task(history.id, repeat, self._seeds[repeat], steps)
                        pool.start(task, Outbox(wanted, partial(self._receive, key, repeat)))
                        # Waiting before the next is parsed keeps memory flat and latency clean.
                        pool.running.wait_until(lambda: self.stopped or pool.has_room())
            if self.stopped or not to_do:
                return
        if to_do:
            raise InputError(
                f"The data has no history '{next(iter(to_do))}', which this run planned. Give the "
                "files their original names."
            )

    def _reopen_journalled(self, key: AnswerKey, repeat: int) -> set[str]:
        """Go on with the cases that were recalled before a stop. Returns their ids."""
        recalls = self._remaining.recalls(key.history_id, repeat)
        for recall in recalls:
            self._open(
                Evidence(recall, key), repeat, (OpenCase.read, OpenCase.judge, OpenCase.record)
            )
        return {recall.case_id for recall in recalls}

    def _receive(self, key: AnswerKey, repeat: int, outcome: Outcome) -> None:
        if isinstance(outcome, Notice):
            self._warn(outcome.text)
        elif isinstance(outcome, Capabilities):
            with self._manifest_lock:
                if note_capabilities(self._writer.manifest, outcome):
                    self._writer.save_manifest()  # A kill must not lose what changes the figures.
        elif isinstance(outcome, Ingest):
            self._record_ingest(key.history_id, repeat, outcome)
        else:
            recall, proceed = outcome.recall, partial(self._accept, key, repeat, outcome)
            is_usual = recall.supported and not key.cases[recall.case_id].auxiliary
            if is_usual and not recall.failure and not recall.may_be_empty:
                self._empty_guard.admit(proceed, empty=not any(each.text for each in recall.items))
            else:
                proceed()

    def _warn(self, text: str) -> None:
        if text not in self._writer.manifest.warnings[-20:]:
            self._writer.manifest.warnings.append(text)

    def _record_ingest(self, history_id: str, repeat: int, ingest: Ingest) -> None:
        if ingest.tally.prompt_cut:
            self._warn("The server appears to have cut prompts during ingest. Raise its context.")
        row = IngestRecord(
            history_id=history_id,
            repeat=repeat,
            usd=ingest.tally.usd if self._writer.manifest.spend_visible else None,
            ms=ingest.ms,
            index_wait_ms=ingest.index_wait_ms,
            call_ids=ingest.tally.call_ids,
        )
        self._writer.journal.append("ingests", row)

    def _accept(self, key: AnswerKey, repeat: int, handover: Handover) -> None:
        evidence = Evidence(within_budget(handover.recall, key, self.spec.context_tokens), key)
        if handover.recall.supported:
            # A batch's reply is found by its prompt, so the next pass needs the very same recall.
            row = evidence_row(evidence, repeat, always_replayable=self.spec.batch)
            self._writer.journal.append("evidence", row)
        self._open(evidence, repeat, handover.stages)

    def _open(self, evidence: Evidence, repeat: int, stages: Sequence[Stage]) -> None:
        if self.stopped:
            return
        row = CaseRecord(**self._remaining.planned[evidence.case.id, repeat])
        evidence.score_retrieval(row, self.spec.top_k)
        self._open_cases.add(1)
        finishing = self._finish(OpenCase(row, evidence, self._services), stages)
        if self._only_recalls:
            # No stage has anything to wait for, and a trip to the loop would take the longest.
            with self._one_case_at_a_time, suppress(StopIteration):
                finishing.send(None)
            return
        self._loop.submit(finishing)
        if (cases := self._open_cases).count >= self._most_open:
            cases.wait_until(lambda: self.stopped or cases.count <= cases.wake_at)

    async def _finish(self, case: OpenCase, stages: Sequence[Stage]) -> None:
        try:
            for stage in stages:
                await stage(case)
            self.progress.done += 1
            if case.failure:
                self.progress.errors += 1
                self._failure_guard.failed(case.failure, case.row.history_id, case.row.case_id)
            elif case.row.status == "ok":
                self._failure_guard.succeeded()
        except (RunStopped, Deferred):
            pass
        except Exception as error:
            self.abort(error)
        finally:
            self._open_cases.add(-1)
