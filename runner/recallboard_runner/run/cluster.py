"""Runs memories on Dask workers. Reading, judging and writing stay in the main process.

Workers relay their model calls to it too, so one budget, cache and ledger cover them all, and
they need no key or shared disk.
"""

import logging
import pickle
import secrets
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import cloudpickle
import distributed

from recallboard_runner import say
from recallboard_runner.benchmarks import user_cache
from recallboard_runner.contracts.requests import Reply, Request
from recallboard_runner.llm.failures import Failure, RunStopped
from recallboard_runner.llm.ledger import Purpose
from recallboard_runner.run.answer_key import Task
from recallboard_runner.run.history import Report
from recallboard_runner.run.pool import MemoryHost, Pool
from recallboard_runner.secrets import describe, load_environment
from recallboard_runner.spec import RunSpec
from recallboard_store.errors import InputError, RecallboardError

_FLUSH_SECONDS = 0.5
_POLL_SECONDS = 0.25
_COUNT_WORKERS_EVERY_SECONDS = 1.0
# A nanny restarts a local worker well within this.
_WAIT_FOR_LOCAL_WORKERS_SECONDS = 60.0

# On a worker, by the run's channel.
_hosts: dict[str, MemoryHost] = {}


class _Relay:
    """A worker's Link and Report. Each call goes to the main process as its name and argument."""

    def __init__(self, channel: str, task_id: str) -> None:
        self._client, self._worker = distributed.get_client(), distributed.get_worker()
        self._inbox = distributed.Queue(channel, client=self._client)
        self._stop = distributed.Event(f"{channel}-stop", client=self._client)
        self._task_id, self._stopped = task_id, bool(self._stop.is_set())
        self._unsent: list[tuple[str, str, Any]] = []
        self._lock, self._flushed = threading.Lock(), time.monotonic()

    def __getattr__(self, method: str) -> Callable[..., None]:
        return lambda argument: self._unsent.append((self._task_id, method, argument))

    def flush(self) -> None:
        with self._lock:
            if calls := self._unsent[:]:
                del self._unsent[: len(calls)]
                self._inbox.put(pickle.dumps(calls))
            self._flushed = time.monotonic()

    def stopped(self) -> bool:
        """Asked between steps, which is when talking to the scheduler cannot add to latency."""
        if time.monotonic() - self._flushed > _FLUSH_SECONDS:
            self.flush()
            self._stopped = bool(self._stop.is_set())
        return self._stopped

    def send_all(self, requests: Sequence[Request], purpose: Purpose) -> list[Reply]:
        replies = distributed.Queue(f"recallboard-{secrets.token_hex(8)}", client=self._client)
        try:
            self.ask((requests, purpose, replies.name))
            self.flush()
            answer: list[Reply] | Exception = pickle.loads(self._await(replies))
        finally:
            replies.close()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _await(self, replies: Any) -> bytes:
        while True:
            with suppress(TimeoutError):
                return bytes(replies.get(timeout=2))
            # When the main process has gone, Dask cancels its tasks.
            gone = all(task.state == "cancelled" for task in list(self._worker.state.executing))
            if gone or self._stop.is_set():
                raise RunStopped("The run has stopped.")


def _run_on_worker(channel: str, packed_host: bytes, task_id: str, packed_task: bytes) -> None:
    load_environment()
    memory, spec, cache, data_id = pickle.loads(packed_host)
    if cache and spec.scheduler:  # Perhaps on another machine.
        cache = user_cache()
    host = _hosts.setdefault(channel, MemoryHost(memory, spec, cache, data_id))
    relay = _Relay(channel, task_id)
    try:
        host.run(pickle.loads(packed_task), relay, relay, relay.stopped)
        relay.finished(None)
    except RecallboardError as error:
        relay.finished(error)
    relay.flush()


def _close_on_worker(channel: str) -> None:
    if host := _hosts.pop(channel, None):
        host.close()


def connect(spec: RunSpec) -> Any:
    """A Dask client. Closing it also ends a cluster that it started."""
    if spec.scheduler:
        try:
            return distributed.Client(spec.scheduler, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {spec.scheduler}. Start one, or check --scheduler."
            ) from error
    return distributed.Client(
        n_workers=spec.workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=None,
        silence_logs=logging.CRITICAL,
        set_as_default=False,
    )


class ClusterPool(Pool):
    def __init__(self, host: MemoryHost, *run: Any) -> None:
        super().__init__(host, *run)
        memory, spec = host.memory, host.spec
        if memory.by_value and memory.module != "__main__" and memory.module in sys.modules:
            cloudpickle.register_pickle_by_value(sys.modules[memory.module])
        self._packed_host = cloudpickle.dumps((memory, spec, host.cache, host.data_id))
        self._channel, self._client = f"recallboard-{secrets.token_hex(8)}", connect(spec)
        self._stop = distributed.Event(f"{self._channel}-stop", client=self._client)
        # With their futures, since Dask cancels a task whose future is not kept.
        self._tasks: dict[str, tuple[Report, Any]] = {}
        self._closing = threading.Event()
        # Apart from the listener, since a report waits while the reader is behind.
        self._deliveries, self._calls = ThreadPoolExecutor(1), ThreadPoolExecutor(spec.concurrency)
        if not self._count_workers() and spec.scheduler:
            say(f"Waiting for workers to join {spec.scheduler}…")
        self._listener = threading.Thread(target=self._guarded, args=(self._listen,), daemon=True)
        self._listener.start()

    def start(self, task: Task, report: Report) -> None:
        self.running.add(1)
        task_id = secrets.token_hex(8)
        self._tasks[task_id] = report, (futures := [])
        arguments = self._channel, self._packed_host, task_id, pickle.dumps(task)
        futures.append(self._client.submit(_run_on_worker, *arguments, pure=False))
        futures[0].add_done_callback(partial(self._notice_failure, task_id))

    def _count_workers(self) -> int:
        threads: int = sum(self._client.nthreads().values())
        self.capacity = threads + 1  # So that no worker waits for its next task.
        return threads

    def _notice_failure(self, task_id: str, future: Any) -> None:
        if future.status in ("error", "cancelled") and not self._closing.is_set():
            failed = future.status == "error"
            cause = describe(future.exception()) if failed else "Dask cancelled the task."
            for call in (("failed", Failure("worker", cause, retryable=True)), ("finished", None)):
                self._deliveries.submit(self._guarded, self._deliver, task_id, *call)

    def _listen(self) -> None:
        inbox, spec = distributed.Queue(self._channel, client=self._client), self._host.spec
        patience = spec.timeout
        if spec.workers:
            patience = min(patience, _WAIT_FOR_LOCAL_WORKERS_SECONDS)
        last_seen = time.monotonic()
        while not self._closing.is_set():
            if self._stopped():
                self._stop.set()
            unseen_for = time.monotonic() - last_seen
            if unseen_for > _COUNT_WORKERS_EVERY_SECONDS and self._count_workers():
                last_seen = time.monotonic()
            elif unseen_for > max(patience, _COUNT_WORKERS_EVERY_SECONDS):
                raise RecallboardError(
                    f"No Dask worker has been available for {patience:g} s. Resume when there is "
                    "one, or with a longer --timeout to wait for one."
                )
            with suppress(TimeoutError):
                for task_id, method, argument in pickle.loads(inbox.get(timeout=_POLL_SECONDS)):
                    if method == "ask":
                        self._calls.submit(self._answer, *argument)
                    elif method == "record":
                        self._link.record(argument)
                    else:
                        self._deliveries.submit(
                            self._guarded, self._deliver, task_id, method, argument
                        )

    def _answer(self, requests: Sequence[Request], purpose: Purpose, reply_to: str) -> None:
        try:
            answer = pickle.dumps(self._link.send_all(requests, purpose))
        except Exception as error:
            answer = pickle.dumps(error)
        replies = distributed.Queue(reply_to, client=self._client)
        replies.put(answer)
        replies.close()

    def _deliver(self, task_id: str, method: str, argument: Any) -> None:
        if method == "finished":
            if argument:
                self._abort(argument)
            if self._tasks.pop(task_id, None):
                self.running.add(-1)
        elif task := self._tasks.get(task_id):
            getattr(task[0], method)(argument)

    def _guarded(self, work: Callable[..., None], *arguments: Any) -> None:
        try:
            work(*arguments)
        except Exception as error:
            if not self._closing.is_set():
                if not isinstance(error, RecallboardError):
                    error = RecallboardError(f"The Dask scheduler was lost ({describe(error)}).")
                self._abort(error)
                for task_id in list(self._tasks):
                    self._deliver(task_id, "finished", None)

    def close(self) -> None:
        self._closing.set()
        self._listener.join()
        self._deliveries.shutdown()
        with self._client, self._calls, suppress(Exception):  # The scheduler may have failed.
            self._stop.set()
            self._client.run(_close_on_worker, self._channel, on_error="ignore")
