"""Runs memories on Dask workers. Reading, judging and writing stay in the main process.

Workers relay their model calls to it too, so one budget, cache and ledger cover them all, and
they need no key or shared disk.
"""

import itertools
import logging
import pickle
import queue
import secrets
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cloudpickle
import distributed

from recallboard_runner import say
from recallboard_runner.benchmarks import user_cache
from recallboard_runner.contracts import Capabilities
from recallboard_runner.contracts.requests import Reply, Request
from recallboard_runner.llm.failures import Failure, RunStopped
from recallboard_runner.llm.ledger import Purpose
from recallboard_runner.run.answer_key import Task
from recallboard_runner.run.history import Ingest, Recall, Report
from recallboard_runner.run.pool import Assignment, InProgress, MemoryHost, Owner
from recallboard_runner.secrets import describe, load_environment
from recallboard_runner.spec import RunSpec
from recallboard_store.errors import InputError, RecallboardError
from recallboard_store.format.records import CallRecord

_FLUSH_SECONDS = 0.5
_CONNECT_SECONDS = 10
_POLL_SECONDS = 0.25
_COUNT_WORKERS_EVERY_SECONDS = 1.0
# A nanny restarts a local worker well within this.
_WAIT_FOR_LOCAL_WORKERS_SECONDS = 60.0

# On a worker, by the run's channel.
_hosts: dict[str, MemoryHost] = {}


@dataclass(frozen=True)
class Relayed:
    requests: Sequence[Request]
    purpose: Purpose
    reply_to: str


@dataclass(frozen=True)
class Finished:
    error: RecallboardError | None = None


Message = Recall | Ingest | Capabilities | Failure | str | CallRecord | Relayed | Finished


def stop_signal(channel: str, client: Any) -> Any:
    return distributed.Event(f"{channel}-stop", client=client)


class _Relay:
    """A worker's Link and Report: both post their messages to the main process."""

    def __init__(self, channel: str, number: int) -> None:
        self._client = distributed.get_client()
        self._worker = distributed.get_worker()
        self._inbox = distributed.Queue(channel, client=self._client)
        self._stop = stop_signal(channel, self._client)
        self._number = number
        self._outbox: list[Message] = []
        self._lock = threading.Lock()
        self._flushed = time.monotonic()
        self._stopped = self._stop.is_set()

    def post(self, message: Message, *, now: bool = False) -> None:
        with self._lock:
            self._outbox.append(message)
            if now:
                self._flush()

    def stopped(self) -> bool:
        """Asked between steps, which is when talking to the scheduler cannot add to latency."""
        if time.monotonic() - self._flushed > _FLUSH_SECONDS:
            with self._lock:
                self._flush()
            self._stopped = self._stop.is_set()
        return bool(self._stopped)

    def _flush(self) -> None:
        if self._outbox:
            self._inbox.put(pickle.dumps((self._number, self._outbox)))
        self._outbox, self._flushed = [], time.monotonic()

    def _report(self, message: Message, /) -> None:
        self.post(message)

    record = recalled = ingested = described = failed = warn = _report

    def send_all(self, requests: Sequence[Request], purpose: Purpose) -> list[Reply]:
        replies = distributed.Queue(f"recallboard-{secrets.token_hex(8)}", client=self._client)
        try:
            self.post(Relayed(requests, purpose, replies.name), now=True)
            answer: list[Reply] | Exception = pickle.loads(self._await(replies))
        finally:
            replies.close()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _await(self, replies: Any) -> bytes:
        while True:
            try:
                return bytes(replies.get(timeout=2))
            except TimeoutError:
                # When the main process has gone, Dask cancels its tasks.
                gone = all(task.state == "cancelled" for task in list(self._worker.state.executing))
                if gone or self._stop.is_set():
                    raise RunStopped("The run has stopped.") from None


def _run_on_worker(channel: str, packed_assignment: bytes, number: int, packed_task: bytes) -> None:
    load_environment()
    assignment: Assignment = pickle.loads(packed_assignment)
    if assignment.cache_folder and assignment.spec.scheduler:  # Perhaps on another machine.
        assignment = replace(assignment, cache_folder=user_cache())
    host, relay = _hosts.setdefault(channel, MemoryHost(assignment)), _Relay(channel, number)
    try:
        host.run(pickle.loads(packed_task), relay, relay, relay.stopped)
    except RecallboardError as error:
        relay.post(Finished(error), now=True)
    else:
        relay.post(Finished(), now=True)


def _close_on_worker(channel: str) -> None:
    if host := _hosts.pop(channel, None):
        host.close()


def connect(spec: RunSpec) -> Any:
    """A Dask client. Closing it also ends a cluster that it started."""
    if spec.scheduler:
        try:
            return distributed.Client(
                spec.scheduler, timeout=_CONNECT_SECONDS, set_as_default=False
            )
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


class ClusterPool:
    def __init__(self, owner: Owner) -> None:
        self.running = InProgress()
        self._owner, spec, memory = owner, owner.assignment.spec, owner.assignment.memory
        self._channel = f"recallboard-{secrets.token_hex(8)}"
        if memory.by_value and memory.module != "__main__" and memory.module in sys.modules:
            cloudpickle.register_pickle_by_value(sys.modules[memory.module])
        self._assignment = cloudpickle.dumps(owner.assignment)
        self._patience = _WAIT_FOR_LOCAL_WORKERS_SECONDS if spec.workers else spec.timeout
        self._patience = min(self._patience, spec.timeout)
        self._tasks: dict[int, Report] = {}
        # Dask cancels a task whose future is not kept.
        self._futures: dict[int, Any] = {}
        self._numbers = itertools.count()
        self._closing = threading.Event()
        self._messages: queue.SimpleQueue[tuple[int, Message] | None] = queue.SimpleQueue()
        self._resources = ExitStack()
        self._client = self._resources.enter_context(connect(spec))
        self._relays = self._resources.enter_context(ThreadPoolExecutor(spec.concurrency))
        self._inbox = distributed.Queue(self._channel, client=self._client)
        self._stop = stop_signal(self._channel, self._client)
        self._worker_threads: int = sum(self._client.nthreads().values())
        if not self._worker_threads and spec.scheduler:
            say(f"Waiting for workers to join {spec.scheduler}…")
        self._threads = [
            threading.Thread(target=self._supervised, args=(work,), daemon=True)
            for work in (self._receive, self._deliver, self._watch_workers)
        ]
        for thread in self._threads:
            thread.start()

    def has_room(self) -> bool:
        """For one task more than the workers can take, so that none waits for its next."""
        return self.running.count <= self._worker_threads

    def _watch_workers(self) -> None:
        last_seen = time.monotonic()
        while not self._closing.wait(_COUNT_WORKERS_EVERY_SECONDS):
            self._worker_threads = sum(self._client.nthreads().values())
            if self._worker_threads:
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > self._patience:
                raise RecallboardError(
                    f"No Dask worker has been available for {self._patience:g} s. Resume when "
                    "there is one, or with a longer --timeout to wait for one."
                )

    def start(self, task: Task, report: Report) -> None:
        number = next(self._numbers)
        self._tasks[number] = report
        self.running.add(1)
        arguments = self._channel, self._assignment, number, pickle.dumps(task)
        future = self._client.submit(_run_on_worker, *arguments, pure=False)
        self._futures[number] = future
        future.add_done_callback(partial(self._notice_failure, number))

    def _notice_failure(self, number: int, future: Any) -> None:
        if future.status == "error":
            cause = describe(future.exception())
        elif future.status == "cancelled" and not self._closing.is_set():
            cause = "Dask cancelled the task."
        else:
            return
        self._messages.put((number, Failure("worker", cause, retryable=True)))
        self._messages.put((number, Finished()))

    def _supervised(self, work: Any) -> None:
        try:
            work()
        except Exception as error:
            if not self._closing.is_set():
                if not isinstance(error, RecallboardError):
                    error = RecallboardError(f"The Dask scheduler was lost ({describe(error)}).")
                self._owner.abort(error)
                for number in list(self._tasks):
                    self._end(number)

    def _receive(self) -> None:
        while not self._closing.is_set():
            if self._owner.stopped:
                self._stop.set()
            with suppress(TimeoutError):
                number, messages = pickle.loads(self._inbox.get(timeout=_POLL_SECONDS))
                for message in messages:
                    if isinstance(message, Relayed):
                        self._relays.submit(self._relay, message)
                    else:
                        self._messages.put((number, message))

    def _relay(self, message: Relayed) -> None:
        answer: object
        try:
            answer = self._owner.link.send_all(message.requests, message.purpose)
        except Exception as error:
            answer = error
        replies = distributed.Queue(message.reply_to, client=self._client)
        replies.put(pickle.dumps(answer))
        replies.close()

    def _deliver(self) -> None:
        """Apart from `_receive`, since a report waits while the reader is behind."""
        for number, message in iter(self._messages.get, None):
            if isinstance(message, CallRecord):
                self._owner.link.record(message)
            elif report := self._tasks.get(number):
                self._take_in(number, message, report)

    def _take_in(self, number: int, message: Message, report: Report) -> None:
        match message:
            case Recall():
                report.recalled(message)
            case Ingest():
                report.ingested(message)
            case Capabilities():
                report.described(message)
            case Failure():
                report.failed(message)
            case str():
                report.warn(message)
            case Finished():
                if message.error:
                    self._owner.abort(message.error)
                self._end(number)

    def _end(self, number: int) -> None:
        self._futures.pop(number, None)
        if self._tasks.pop(number, None):
            self.running.add(-1)

    def close(self) -> None:
        self._closing.set()
        self._messages.put(None)
        for thread in self._threads:
            thread.join()
        with self._resources, suppress(Exception):  # The scheduler may be what has failed.
            if self._tasks:
                self._stop.set()
            self._client.run(_close_on_worker, self._channel, on_error="ignore")
