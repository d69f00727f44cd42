"""Does whatever is left of a run.

The calling thread streams the histories. A pool runs their memories. One event loop reads and
judges, so a memory never waits for those models.
"""

import asyncio
import itertools
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path

from recallboard_runner.contracts import Capabilities
from recallboard_runner.contracts.benchmark import History
from recallboard_runner.llm.context import Link, LocalLink
from recallboard_runner.llm.failures import Deferred, Failure, RunStopped
from recallboard_runner.llm.session import INTERRUPTED, Session
from recallboard_runner.plugins.setup import Setup
from recallboard_runner.run.answer_key import AnswerKey, Task, seed_of_repeat
from recallboard_runner.run.case import Services, finish_case
from recallboard_runner.run.evidence import Evidence, evidence_row, within_budget
from recallboard_runner.run.history import Ingest, Recall
from recallboard_runner.run.manifest import files_read, note_capabilities
from recallboard_runner.run.pool import Assignment, InProgress, Owner, Pool
from recallboard_runner.run.progress import Progress
from recallboard_runner.run.resuming import Remaining
from recallboard_runner.secrets import describe
from recallboard_store.errors import InputError, RecallboardError, StoreError
from recallboard_store.format.journal import CaseKey, Journal, Row, case_key
from recallboard_store.format.records import CaseRecord, IngestRecord
from recallboard_store.format.writer import RunWriter

_SECONDS_TO_CLOSE_MEMORIES = 10.0
# With the default of 5 ms, a busy memory would delay every socket read by that much.
_THREAD_SWITCH_SECONDS = 0.0002


def preload_writing() -> None:
    _preload("pyarrow.parquet", "recallboard_store.store")


def _preload(*modules: str) -> None:
    """Imports what ends a run while it waits for calls that are in no latency figure.

    On another thread, where Ctrl-C cannot leave a library half loaded.
    """
    with ThreadPoolExecutor(1) as importer:
        importer.map(import_module, modules)


class Scheduler:
    def __init__(
        self,
        setup: Setup,
        writer: RunWriter,
        session: Session,
        assignment: Assignment,
        folder: Path,
        *,
        shown: bool,
    ) -> None:
        """`folder` is where the run's relative paths count from."""
        self.writer, self.assignment = writer, assignment
        self.link: Link = LocalLink(session.client, session.loop)
        self._spec, self._session = setup.spec, session
        self._fatal: BaseException | None = None
        seed = self._spec.seed if self._spec.method_seed is None else self._spec.method_seed
        self._seeds = [seed_of_repeat(seed, repeat) for repeat in range(self._spec.repeat)]
        readers = [setup.reader_for(each) for each in self._seeds]
        self._services = Services(setup, session.client, writer, readers, InProgress(wake_at=0))
        self._remaining = remaining = Remaining(writer.journal, setup.memory.capabilities.ranked)
        self.case_ids = {case_id for case_id, _ in remaining.planned}
        self.progress = Progress(
            writer, session.ledger, remaining.finished, len(remaining.planned), shown=shown
        )
        self._manifest_lock = threading.Lock()
        self._files_before = writer.manifest.files_read
        self._files_now = partial(files_read, setup, folder, time.time())
        self.has_noted_files = False
        self._only_recalls = not (setup.reader or setup.judge)
        self._one_case_at_a_time = threading.Lock()
        # Work that takes no time is done between recalls, where it cannot add to their latency.
        instant = all(each.capabilities.instant for each in (setup.reader, setup.judge) if each)
        self._most_open = 1 if instant else 3 * self._spec.concurrency
        # Waking the memory for each case would take the interpreter from the loop as often.
        self._open_cases = InProgress(wake_at=self._most_open * 2 // 3)
        self._numbers = itertools.count()
        suspect = setup.benchmark.needs_reader and not remaining.has_recalled
        self._empty_guard = EmptyRecallGuard(setup.memory.name, session.stop, enabled=suspect)
        self._failure_guard = FailureGuard(
            session.stop, remaining.second_tries, worked=remaining.has_succeeded
        )

    @property
    def stopped(self) -> bool:
        return self._session.client.stopped is not None

    def abort(self, error: BaseException) -> None:
        """Stop for an error that is not one case's."""
        if isinstance(error, CancelledError | asyncio.CancelledError) and self.stopped:
            return
        if isinstance(error, StoreError) or not isinstance(error, RecallboardError):
            self._fatal = self._fatal or error
        self._session.stop(describe(error))

    def warn(self, text: str) -> None:
        if text not in self.writer.manifest.warnings[-20:]:
            self.writer.manifest.warnings.append(text)

    def note_capabilities(self, capabilities: Capabilities) -> None:
        with self._manifest_lock:
            if note_capabilities(self.writer.manifest, capabilities):
                self.writer.save_manifest()  # A kill must not lose what changes the figures.

    def note_files(self) -> None:
        with self._manifest_lock:
            self.has_noted_files, files = True, self._files_before | self._files_now()
            if files != self.writer.manifest.files_read:
                self.writer.manifest.files_read = files
                self.writer.save_manifest()

    def run(self, histories: Iterable[History], make_pool: Callable[[Owner], Pool]) -> None:
        pool, patient = make_pool(self), True
        usual_interval = sys.getswitchinterval()
        sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
        try:
            with self.progress:
                self._run_until_stopped(histories, pool)
                if self.stopped:
                    patient = self._session.wait_for_calls(lambda: bool(self._open_cases.count))
        finally:
            sys.setswitchinterval(usual_interval)
            self._session.loop.cancel_all()
            try:
                pool.running.drain(_SECONDS_TO_CLOSE_MEMORIES if patient else 1.0)
            except KeyboardInterrupt:
                self._session.stop(INTERRUPTED)
            pool.close()
        if self._fatal:
            raise self._fatal
        self.note_files()
        self._failure_guard.leave_to_resume(self.writer.journal, stopped=self.stopped)

    def _run_until_stopped(self, histories: Iterable[History], pool: Pool) -> None:
        try:
            try:
                self._start_histories(histories, pool)
            except RecallboardError as error:
                self.abort(error)
            pool.running.wait_until(lambda: self.stopped)
            if not self.stopped and self._empty_guard.release():
                self.warn(self._empty_guard.diagnosis)
            self._services.unread.wait_until(lambda: False)
            if not self.stopped:
                _preload("pandas", "scipy.special", "duckdb")
            # After a stop, calls in flight still finish, because they are paid for.
            self._open_cases.wait_until(lambda: False)
            pool.running.drain(self._spec.timeout)
        except KeyboardInterrupt:
            self._session.stop(INTERRUPTED)
        except BaseException as error:
            self.abort(error)

    def _start_histories(self, histories: Iterable[History], pool: Pool) -> None:
        to_do = dict(self._remaining.cases)
        sees_gold = self.assignment.memory.capabilities.sees_gold
        for history in histories if to_do else ():
            if repeats := to_do.pop(history.id, None):
                key = AnswerKey(history, self.case_ids)
                for repeat, case_ids in repeats.items():
                    wanted = set(case_ids) - self._reopen_journalled(key, repeat)
                    if wanted and not self.stopped:
                        steps = key.steps(wanted, self._spec.top_k, with_gold=sees_gold)
                        task = Task(history.id, repeat, self._seeds[repeat], steps)
                        pool.start(task, HistoryReport(self, key, repeat, wanted))
                        # Waiting before the next is parsed keeps memory flat and latency clean.
                        pool.running.wait_until(lambda: self.stopped or pool.has_room())
            if self.stopped or not to_do:
                return
        if to_do:
            raise InputError(
                f"The data has no history {next(iter(to_do))!r}, which this run planned. Give the "
                "files their original names."
            )

    def _reopen_journalled(self, key: AnswerKey, repeat: int) -> set[str]:
        """Go on with the cases that were recalled before a stop. Returns their ids."""
        recalls = self._remaining.recalls(key, repeat)
        for recall in recalls:
            self._open(Evidence(recall, key), repeat)
        return {recall.case_id for recall in recalls}

    def accept(self, recall: Recall, key: AnswerKey, repeat: int) -> None:
        """Take a fresh recall on to its reader, unless it shows that the memory is broken."""
        if key.names_another_history(recall.items):
            name = self.assignment.memory.name
            self._session.stop(
                f"{name} recalled a turn of another history, so it does not keep its users "
                f"apart. Mend that first. `recallboard check-memory {name}` tests it."
            )
            return
        proceed = partial(self._keep_and_open, recall, key, repeat)
        is_usual = recall.supported and not key.cases[recall.case_id].auxiliary
        if is_usual and not recall.failure and not recall.may_be_empty:
            self._empty_guard.admit(proceed, empty=not any(each.text for each in recall.items))
        else:
            proceed()

    def _keep_and_open(self, recall: Recall, key: AnswerKey, repeat: int) -> None:
        evidence = Evidence(within_budget(recall, key, self._spec.context_tokens), key)
        if recall.supported:
            # A batch's reply is found by its prompt, so the next pass needs the very same recall.
            row = evidence_row(evidence, repeat, always_replayable=self._spec.batch)
            self.writer.journal.append("evidence", row)
        self._open(evidence, repeat)

    def _open(self, evidence: Evidence, repeat: int) -> None:
        if self.stopped:
            return
        row = CaseRecord(**self._remaining.planned[evidence.case.id, repeat])
        evidence.note_facts(row)
        evidence.score_retrieval(row, self._spec.top_k)
        self._open_cases.add(1)
        self._services.unread.add(1)
        finishing = self._finish(next(self._numbers), row, evidence)
        if self._only_recalls:
            # Nothing will be waited for, and a trip to the loop would take longer than the rest.
            with self._one_case_at_a_time, suppress(StopIteration):
                finishing.send(None)
            return
        self._session.loop.submit(finishing)
        if (cases := self._open_cases).count >= self._most_open:
            cases.wait_until(lambda: self.stopped or cases.count <= cases.wake_at)

    async def _finish(self, number: int, row: CaseRecord, evidence: Evidence) -> None:
        try:
            self._failure_guard.note(number, await finish_case(row, evidence, self._services))
            self.progress.done += 1
            self.progress.errors += row.status == "error"
        except (RunStopped, Deferred):
            pass
        except Exception as error:
            self.abort(error)
        finally:
            self._open_cases.add(-1)


class HistoryReport:
    """Takes in one history's results, with each wanted case exactly once."""

    def __init__(self, scheduler: Scheduler, key: AnswerKey, repeat: int, wanted: set[str]) -> None:
        self._scheduler, self._key, self._repeat = scheduler, key, repeat
        self._unreported = wanted
        self._has_ingest = False
        self._held: Recall | None = None

    def recalled(self, recall: Recall) -> None:
        # The last case waits for the ingest's figures, so that no run completes without them.
        if self._unreported == {recall.case_id} and not self._has_ingest:
            self._held = recall
            return
        try:
            self._unreported.remove(recall.case_id)
        except KeyError:  # It finished before a resume, or Dask has run the history again.
            return
        self._scheduler.accept(recall, self._key, self._repeat)

    def ingested(self, ingest: Ingest) -> None:
        writer = self._scheduler.writer
        if ingest.tally.prompt_cut:
            self.warn("The server appears to have cut prompts during ingest. Raise its context.")
        row = IngestRecord(
            history_id=self._key.history_id,
            repeat=self._repeat,
            usd=ingest.tally.usd if writer.manifest.spend_visible else None,
            ms=ingest.ms,
            index_wait_ms=ingest.index_wait_ms,
            call_ids=ingest.tally.call_ids,
        )
        writer.journal.append("ingests", vars(row) | {"partial": ingest.partial})
        if not self._scheduler.has_noted_files:
            self._scheduler.note_files()  # Early as well, in case the run is killed.
        self._has_ingest = True
        if self._held:
            self.recalled(self._held)

    def described(self, capabilities: Capabilities) -> None:
        self._scheduler.note_capabilities(capabilities)

    def failed(self, failure: Failure) -> None:
        if not self._unreported:
            self.warn(failure.message)
        self._has_ingest = True
        for case_id in sorted(self._unreported):
            self.recalled(Recall(case_id, failure=failure))

    def warn(self, text: str) -> None:
        self._scheduler.warn(text)


_EMPTY_RECALLS_TO_STOP = 20
_FAILURES_TO_STOP = 20
_LAST_FAILURES_TO_RETRY = 5

Proceed = Callable[[], None]
Stop = Callable[[str], object]


class EmptyRecallGuard:
    """Holds empty recalls back until one that is not empty shows that the memory works.

    Held cases stay pending, so a resume after the fix does not keep answers made from nothing.
    """

    def __init__(self, memory: str, stop: Stop, *, enabled: bool) -> None:
        self._stop = stop
        self._open = not enabled
        self._held: list[Proceed] = []
        self._lock = threading.Lock()
        self.diagnosis = (
            f"Retrieval was empty throughout: {memory} recalled nothing for any question. "
            "Its writes may not be stored or indexed, or its search may look elsewhere. Try "
            f"`recallboard check-memory {memory}`. If it is meant to be empty, give its "
            "class `may_be_empty = True`."
        )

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


class FailureGuard:
    """Stops at a long series of failures, such as a spent quota's, and leaves them to `resume`.

    A series ends with a success. Cases count in the order in which they began, because a
    refusal comes back sooner than an answer.
    """

    def __init__(self, stop: Stop, second_tries: Collection[CaseKey], *, worked: bool) -> None:
        """`second_tries` were in a series before. They alone stop nothing, so every run can end."""
        self._stop, self._second_tries, self._worked = stop, second_tries, worked
        self._last_success = -1
        self._series: dict[int, Row] = {}
        self._signs: dict[int, str] = {}

    def note(self, number: int, row: Row) -> None:
        if number < self._last_success:
            return
        if row["status"] == "ok":
            self._worked, self._last_success = True, number
            self._series = {at: each for at, each in self._series.items() if at > number}
            self._signs = {at: each for at, each in self._signs.items() if at > number}
        elif row["status"] == "error":
            self._series[number] = row
            if case_key(row) not in self._second_tries:
                # A failed ingest fails all its history's cases, but is one sign of trouble.
                whole = row["error_stage"] == "ingest"
                self._signs[number] = row["history_id" if whole else "case_id"]
                if len(set(self._signs.values())) >= _FAILURES_TO_STOP:
                    self._stop(self._diagnosis())

    def leave_to_resume(self, journal: Journal, *, stopped: bool) -> None:
        """At the end. Failures with no success after them may be no fault of their cases."""
        final = [row for row in self._series.values() if not row["retryable"]]
        many = len(self._signs) >= _LAST_FAILURES_TO_RETRY
        if final and many and (stopped or self._worked):
            journal.append("cases", *(row | {"retryable": True, "series": True} for row in final))
            self._stop(self._diagnosis())

    def _diagnosis(self) -> str:
        last = self._series[max(self._series)]
        which = f"The last {len(self._series)} cases" if self._worked else "Every case so far has"
        return (
            f"{which} failed, the last at {last['error_stage']}: {last['error']!r}. "
            "Mend that, then resume."
        )
