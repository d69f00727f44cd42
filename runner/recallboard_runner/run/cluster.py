"""A Dask worker's side of a run: it runs a memory, and relays everything else to the main process.

Model calls go that way too, so one budget, cache and ledger cover all workers, and
no key or shared disk is needed here.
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
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import distributed

from recallboard_runner.benchmarks.locate import user_cache
from recallboard_runner.contracts.requests import Reply, Request
from recallboard_runner.llm.context import MeteredContext, SharedObjects
from recallboard_runner.llm.failures import RunStopped
from recallboard_runner.llm.ledger import Purpose
from recallboard_runner.notices import say
from recallboard_runner.plugins.components import Component
from recallboard_runner.run.answer_key import Task
from recallboard_runner.run.case import OpenCase
from recallboard_runner.run.history import Failure, MeasuredMemory, Outbox, Outcome
from recallboard_runner.run.pool import HISTORIES_AT_ONCE, InProgress, Owner, run_supervised
from recallboard_runner.secrets import describe, load_environment
from recallboard_runner.spec import RunSpec
from recallboard_store.errors import InputError, RecallboardError
from recallboard_store.format.records import CallRecord

_FLUSH_SECONDS = 0.5
_shared_by_channel: dict[str, SharedObjects] = {}


@dataclass(frozen=True)
class Assignment:
    """What all of a run's tasks have in common."""

    channel: str
    memory: Component
    spec: RunSpec
    # None when the worker may be on another machine.
    local_cache_folder: Path | None


@dataclass(frozen=True)
class Relayed:
    requests: Sequence[Request]
    purpose: Purpose
    reply_to: str


@dataclass(frozen=True)
class Finished:
    error: RecallboardError | None = None


Message = Outcome | CallRecord | Relayed | Finished


def stop_signal(channel: str, client: Any) -> Any:
    return distributed.Event(f"{channel}-stop", client=client)


class _Relay:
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

    def record(self, call: CallRecord) -> None:
        self.post(call)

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


def run_task(packed_assignment: bytes, number: int, packed_task: bytes) -> None:
    load_environment()
    assignment: Assignment = pickle.loads(packed_assignment)
    task, wanted = pickle.loads(packed_task)
    relay = _Relay(assignment.channel, number)
    shared = _shared_by_channel.setdefault(assignment.channel, SharedObjects())
    cache_folder = (
        (assignment.local_cache_folder or user_cache()) if assignment.spec.cache else None
    )
    context = MeteredContext(relay, shared, assignment.spec, cache_folder)
    at_once = assignment.memory.capabilities.max_parallel or HISTORIES_AT_ONCE
    outbox = Outbox(wanted, relay.post)
    memory = MeasuredMemory(
        task, assignment.memory, context, assignment.spec, outbox, relay.stopped
    )
    try:
        with shared.get("histories at once", lambda: threading.Semaphore(at_once)):
            run_supervised(memory, outbox)
    except RecallboardError as error:
        relay.post(Finished(error), now=True)
    else:
        relay.post(Finished(), now=True)


def close_shared(channel: str) -> None:
    if shared := _shared_by_channel.pop(channel, None):
        shared.close()


_CONNECT_SECONDS = 10
_POLL_SECONDS = 0.25
_COUNT_WORKERS_EVERY_SECONDS = 1.0
# A nanny restarts a local worker well within this.
_WAIT_FOR_LOCAL_WORKERS_SECONDS = 60.0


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
        self._owner, spec, memory = owner, owner.spec, owner.memory
        self._channel = f"recallboard-{secrets.token_hex(8)}"
        if memory.by_value and memory.module != "__main__" and memory.module in sys.modules:
            cloudpickle.register_pickle_by_value(sys.modules[memory.module])
        local_folder = owner.cache_folder if spec.workers else None
        self._assignment = cloudpickle.dumps(Assignment(self._channel, memory, spec, local_folder))
        self._patience = _WAIT_FOR_LOCAL_WORKERS_SECONDS if spec.workers else spec.timeout
        self._patience = min(self._patience, spec.timeout)
        self._tasks: dict[int, Outbox] = {}
        # Dask cancels a task whose future is not kept.
        self._futures: dict[int, Any] = {}
        self._numbers = itertools.count()
        self._closing = threading.Event()
        self._messages: queue.SimpleQueue[tuple[int, Message | Failure] | None] = (
            queue.SimpleQueue()
        )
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

    def start(self, task: Task, outbox: Outbox) -> None:
        number = next(self._numbers)
        self._tasks[number] = outbox
        self.running.add(1)
        packed = pickle.dumps((task, outbox.unreported))
        future = self._client.submit(run_task, self._assignment, number, packed, pure=False)
        self._futures[number] = future
        future.add_done_callback(partial(self._notice_failure, number))

    def _notice_failure(self, number: int, future: Any) -> None:
        if future.status == "error":
            failure = Failure("worker", describe(future.exception()), retryable=True)
            self._messages.put((number, failure))
        elif future.status == "cancelled" and not self._closing.is_set():
            self._messages.put((number, Failure("worker", "Dask cancelled the task.", True)))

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
            outbox = self._tasks.get(number)
            if isinstance(message, CallRecord):
                self._owner.link.record(message)
            elif outbox is None or isinstance(message, Relayed):
                continue
            elif isinstance(message, Finished):
                if message.error:
                    self._owner.abort(message.error)
                self._end(number)
            elif isinstance(message, Failure):
                outbox.fail_the_rest(message, then=[OpenCase.record])
                self._end(number)
            else:
                # A task that Dask reruns after a worker's death reports again. The first counts.
                outbox.send(message)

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
            self._client.run(close_shared, self._channel, on_error="ignore")
