"""Does whatever is left of a run, and stops one that is measuring nothing.

The calling thread streams the histories. A pool runs their memories. One event loop reads and
judges, so a memory never waits for those models.
"""

import asyncio
import itertools
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path

from recallboard_runner.benchmarks.selection import Prepared
from recallboard_runner.contracts import Capabilities
from recallboard_runner.llm.failures import Deferred, Failure, RunStopped
from recallboard_runner.llm.progress import PROGRESS_FILE, Progress
from recallboard_runner.llm.session import INTERRUPTED, Session
from recallboard_runner.run.answer_key import AnswerKey, Task, seed_of_repeat
from recallboard_runner.run.case import Services, finish_case
from recallboard_runner.run.evidence import Evidence, evidence_row, within_budget
from recallboard_runner.run.history import Ingest, Recall
from recallboard_runner.run.manifest import note_capabilities
from recallboard_runner.run.plug_in_data import files_read
from recallboard_runner.run.pool import InProgress, MemoryHost, Pool
from recallboard_runner.run.resuming import Remaining
from recallboard_runner.secrets import describe
from recallboard_store.errors import InputError, RecallboardError, StoreError
from recallboard_store.format.journal import Journal, Row, case_key
from recallboard_store.format.records import CaseRecord, IngestRecord
from recallboard_store.format.writer import RunWriter

_EMPTY_RECALLS_TO_STOP = 20
_FAILURES_TO_STOP = 20
_LAST_FAILURES_TO_RETRY = 5
_SECONDS_TO_CLOSE_MEMORIES = 10.0
# With the default of 5 ms, a busy memory would delay every socket read by that much.
_THREAD_SWITCH_SECONDS = 0.0002
_ALL_EMPTY = (
    "Retrieval was empty throughout: {0} recalled nothing for any question. Its writes may not be "
    "stored or indexed, or its search may look elsewhere. Try `recallboard check-memory {0}`. If "
    "it is meant to be empty, give its class `may_be_empty = True`."
)
_POOLED = (
    "{0} recalled a turn of another history, so it does not keep its users apart. Mend that "
    "first. `recallboard check-memory {0}` tests it."
)


def preload(*modules: str) -> None:
    """Imports what ends a run while it waits for calls that are in no latency figure.

    On another thread, where Ctrl-C cannot leave a library half loaded.
    """
    with ThreadPoolExecutor(1) as importer:
        importer.map(import_module, modules)


class Scheduler:
    def __init__(
        self, run: Prepared, writer: RunWriter, session: Session, cache: Path | None, *, shown: bool
    ) -> None:
        setup, spec, manifest = run.setup, run.setup.spec, writer.manifest
        self.writer, self._run, self._spec, self._session = writer, run, spec, session
        self._host = MemoryHost(setup.memory, spec, cache, manifest.dataset_checksum or "")
        self._fatal: BaseException | None = None
        seed = spec.seed if spec.method_seed is None else spec.method_seed
        self._seeds = [seed_of_repeat(seed, repeat) for repeat in range(spec.repeat)]
        readers = [setup.reader_for(each) for each in self._seeds]
        self._services = Services(setup, session.client, writer, readers, InProgress(wake_at=0))
        self._remaining = left = Remaining(writer.journal, setup.memory.capabilities.ranked)
        file = writer.folder / PROGRESS_FILE
        self.progress = Progress(session.ledger, file, len(left.planned), "case", shown=shown)
        self.progress.done = left.finished
        self._files_before, self._began = manifest.files_read, time.time()
        self.has_noted_files = False
        self._lock, self._one_case_at_a_time = threading.Lock(), threading.Lock()
        # Work that takes no time is done between recalls, where it cannot add to their latency.
        instant = all(each.capabilities.instant for each in (setup.reader, setup.judge) if each)
        self._most_open = 1 if instant else 3 * spec.concurrency
        # Waking the memory for each case would take the interpreter from the loop as often.
        self._open_cases = InProgress(wake_at=self._most_open * 2 // 3)
        self._numbers = itertools.count()
        self._failures = _FailureSeries(session.stop, left)
        # Empty recalls wait here, and so stay pending, until one that is not shows that it works.
        self._held: list[Callable[[], None]] = []
        self._has_recalled = left.has_recalled or not setup.benchmark.needs_reader

    def stopped(self) -> bool:
        return self._session.client.stopped is not None

    def abort(self, error: BaseException) -> None:
        """Stop for an error that is not one case's."""
        if isinstance(error, CancelledError | asyncio.CancelledError) and self.stopped():
            return
        if isinstance(error, StoreError) or not isinstance(error, RecallboardError):
            self._fatal = self._fatal or error
        self._session.stop(describe(error))

    def warn(self, text: str) -> None:
        if text not in self.writer.manifest.warnings[-20:]:
            self.writer.manifest.warnings.append(text)

    def note_capabilities(self, capabilities: Capabilities) -> None:
        with self._lock:
            if note_capabilities(self.writer.manifest, capabilities):
                self.writer.save_manifest()  # A kill must not lose what changes the figures.

    def note_files(self) -> None:
        self.has_noted_files = True
        files = self._files_before | files_read(self._run, self._began)
        with self._lock:
            if files != self.writer.manifest.files_read:
                self.writer.manifest.files_read = files
                self.writer.save_manifest()

    def run(self) -> None:
        session, kind = self._session, Pool
        if self._spec.workers or self._spec.scheduler:
            kind = import_module("recallboard_runner.run.cluster").ClusterPool
        pool = kind(self._host, session, self.stopped, self.abort)
        usual_interval, patient = sys.getswitchinterval(), True
        sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
        try:
            with self.progress:
                self._run_until_stopped(pool)
                if self.stopped():
                    patient = session.wait_for_calls(lambda: bool(self._open_cases.count))
        finally:
            sys.setswitchinterval(usual_interval)
            session.loop.cancel_all()
            try:
                pool.running.wait(seconds=_SECONDS_TO_CLOSE_MEMORIES if patient else 1.0)
            except KeyboardInterrupt:
                session.stop(INTERRUPTED)
            pool.close()
        if self._fatal:
            raise self._fatal
        self.note_files()
        self._failures.leave_to_resume(self.writer.journal, stopped=self.stopped())

    def _run_until_stopped(self, pool: Pool) -> None:
        try:
            try:
                self._start_histories(pool)
            except RecallboardError as error:
                self.abort(error)
            pool.running.wait(self.stopped)
            if self._held and not self.stopped():
                self.warn(_ALL_EMPTY.format(self._spec.memory))
                self._release_held()
            self._services.unread.wait()
            if not self.stopped():
                preload("duckdb", "pyarrow.json", "scipy.special", "rich.table")
            # After a stop, calls in flight still finish, because they are paid for.
            self._open_cases.wait()
            pool.running.wait(seconds=self._spec.timeout)
        except KeyboardInterrupt:
            self._session.stop(INTERRUPTED)
        except BaseException as error:
            self.abort(error)

    def _start_histories(self, pool: Pool) -> None:
        to_do = dict(self._remaining.cases)
        planned = {case_id for case_id, _ in self._remaining.planned}
        sees_gold = self._host.memory.capabilities.sees_gold
        for history in self._run.histories(planned) if to_do else ():
            if repeats := to_do.pop(history.id, None):
                key = AnswerKey(history, planned)
                for repeat, case_ids in repeats.items():
                    wanted = set(case_ids)
                    for recall in self._remaining.recalls(key, repeat):  # From before a stop.
                        wanted.remove(recall.case_id)
                        self._open(Evidence(recall, key), repeat)
                    if wanted and not self.stopped():
                        steps = key.steps(wanted, self._spec.top_k, with_gold=sees_gold)
                        task = Task(history.id, repeat, self._seeds[repeat], steps)
                        pool.start(task, _HistoryReport(self, key, repeat, wanted))
                        # Waiting before the next is parsed keeps memory flat and latency clean.
                        pool.running.wait(
                            lambda: self.stopped() or pool.running.count < pool.capacity
                        )
            if self.stopped() or not to_do:
                return
        if to_do:
            raise InputError(
                f"The data has no history {next(iter(to_do))!r}, which this run planned. Give the "
                "files their original names."
            )

    def accept(self, recall: Recall, key: AnswerKey, repeat: int) -> None:
        """Take a fresh recall on to its reader, unless it shows that the memory is broken."""
        proceed = partial(self._keep_and_open, recall, key, repeat)
        is_usual = recall.supported and not key.cases[recall.case_id].auxiliary
        if key.names_another_history(recall.items):
            self._session.stop(_POOLED.format(self._spec.memory))
        elif not is_usual or recall.failure or recall.may_be_empty:
            proceed()
        else:
            with self._lock:
                self._held.append(proceed)
                self._has_recalled |= any(item.text for item in recall.items)
                if not self._has_recalled and len(self._held) >= _EMPTY_RECALLS_TO_STOP:
                    self._session.stop(_ALL_EMPTY.format(self._spec.memory))
            if self._has_recalled:
                self._release_held()

    def _release_held(self) -> None:
        with self._lock:
            held, self._held = self._held, []
        for proceed in held:
            proceed()

    def _keep_and_open(self, recall: Recall, key: AnswerKey, repeat: int) -> None:
        evidence = Evidence(within_budget(recall, key, self._spec.context_tokens), key)
        if recall.supported:
            # A batch's reply is found by its prompt, so the next pass needs the very same recall.
            row = evidence_row(evidence, repeat, always_replayable=self._spec.batch)
            self.writer.journal.append("evidence", row)
        self._open(evidence, repeat)

    def _open(self, evidence: Evidence, repeat: int) -> None:
        if self.stopped():
            return
        row = CaseRecord(**self._remaining.planned[evidence.case.id, repeat])
        cases = self._open_cases
        evidence.note_facts(row)
        evidence.score_retrieval(row, self._spec.top_k)
        cases.add(1)
        self._services.unread.add(1)
        finishing = self._finish(next(self._numbers), row, evidence)
        if self._run.setup.judge is None:
            # Nothing will be waited for, and a trip to the loop would take longer than the rest.
            with self._one_case_at_a_time, suppress(StopIteration):
                finishing.send(None)
            return
        self._session.loop.submit(finishing)
        if cases.count >= self._most_open:
            cases.wait(lambda: self.stopped() or cases.count <= cases.wake_at)

    async def _finish(self, number: int, row: CaseRecord, evidence: Evidence) -> None:
        try:
            self._failures.note(number, await finish_case(row, evidence, self._services))
            self.progress.done += 1
            self.progress.errors += row.status == "error"
        except (RunStopped, Deferred):
            pass
        except Exception as error:
            self.abort(error)
        finally:
            self._open_cases.add(-1)


class _HistoryReport:
    """Takes in one history's results, with each wanted case exactly once."""

    def __init__(self, scheduler: Scheduler, key: AnswerKey, repeat: int, wanted: set[str]) -> None:
        self._scheduler, self._key, self._repeat, self._unreported = scheduler, key, repeat, wanted
        self.warn, self.described = scheduler.warn, scheduler.note_capabilities
        self._has_ingest = False
        self._last: Recall | None = None

    def recalled(self, recall: Recall) -> None:
        # The last case waits for the ingest's figures, so that no run completes without them.
        if self._unreported == {recall.case_id} and not self._has_ingest:
            self._last = recall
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
        if self._last:
            self.recalled(self._last)

    def failed(self, failure: Failure) -> None:
        if not self._unreported:
            self.warn(failure.message)
        self._has_ingest = True
        for case_id in sorted(self._unreported):
            self.recalled(Recall(case_id, failure=failure))


class _FailureSeries:
    """Stops at a long series of failures, such as a spent quota's, and leaves them to `resume`.

    A series ends with a success. Cases count in the order in which they began, because a refusal
    comes back sooner than an answer. Those on their second try stop nothing, so a run can end.
    """

    def __init__(self, stop: Callable[[str], None], left: Remaining) -> None:
        self._stop, self._second_tries, self._worked = stop, left.second_tries, left.has_succeeded
        self._last_success = -1
        self._rows: dict[int, Row] = {}

    def note(self, number: int, row: Row) -> None:
        if row["status"] == "ok" and number > self._last_success:
            self._worked, self._last_success = True, number
            self._rows = {at: each for at, each in self._rows.items() if at > number}
        elif row["status"] == "error" and number > self._last_success:
            self._rows[number] = row
            # A failed ingest fails all its history's cases, but is one sign of trouble.
            signs = {
                each["history_id" if each["error_stage"] == "ingest" else "case_id"]
                for each in self._first_tries()
            }
            if len(signs) >= _FAILURES_TO_STOP:
                self._stop(self._diagnosis())

    def leave_to_resume(self, journal: Journal, *, stopped: bool) -> None:
        """At the end. Failures with no success after them may be no fault of their cases."""
        final = [row for row in self._rows.values() if not row["retryable"]]
        many = len(self._first_tries()) >= _LAST_FAILURES_TO_RETRY
        if final and many and (stopped or self._worked):
            journal.append("cases", *(row | {"retryable": True, "series": True} for row in final))
            self._stop(self._diagnosis())

    def _first_tries(self) -> list[Row]:
        return [row for row in self._rows.values() if case_key(row) not in self._second_tries]

    def _diagnosis(self) -> str:
        last = self._rows[max(self._rows)]
        which = f"The last {len(self._rows)} cases" if self._worked else "Every case so far has"
        return (
            f"{which} failed, the last at {last['error_stage']}: {last['error']!r}. "
            "Mend that, then resume."
        )
