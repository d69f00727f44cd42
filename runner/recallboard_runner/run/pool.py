"""The path of a question: add, recall, read, judge, record."""

import math
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from recallboard_runner.contracts import Query, Session
from recallboard_runner.llm.context import Link, MeteredContext, SharedObjects
from recallboard_runner.llm.failures import RunStopped
from recallboard_runner.plugins.components import Component
from recallboard_runner.run.answer_key import Task
from recallboard_runner.run.case import OpenCase
from recallboard_runner.run.history import Failure, MeasuredMemory, Notice, Outbox
from recallboard_runner.spec import RunSpec
from recallboard_store.errors import RecallboardError

_SUPERVISE_SECONDS = 0.1


def run_history(memory: MeasuredMemory, outbox: Outbox) -> None:
    """The stages after a recall run on the event loop, so the memory never waits for a model."""
    for step in memory.steps():
        if isinstance(step, Session):
            memory.add(step)
        elif isinstance(step, Query):
            memory.recall_unscored(step)
        else:
            recall = memory.recall(step)
            outbox.hand_over(recall, then=(OpenCase.read, OpenCase.judge, OpenCase.record))


def run_supervised(memory: MeasuredMemory, outbox: Outbox) -> None:
    """Run a history so that each of its cases is recorded, even if the memory fails or hangs.

    Only a stop of the whole run leaves cases pending.
    """
    fatal: list[BaseException] = []

    def work() -> None:
        try:
            _run_or_fail(memory, outbox)
        except RunStopped:
            pass
        except BaseException as error:
            fatal.append(error)
        memory.close()

    # A hung call cannot be interrupted, so the memory gets a thread that can be left behind.
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    while thread.is_alive():
        start = time.monotonic()
        thread.join(_SUPERVISE_SECONDS)
        # A suspended laptop or a starved process is not the memory's delay.
        if hang := memory.overdue_after(min(time.monotonic() - start, 5 * _SUPERVISE_SECONDS)):
            if outbox.unreported:
                outbox.fail_the_rest(hang, then=[OpenCase.record])
            else:
                outbox.send(Notice(hang.message))
            outbox.close()
            break
    if fatal:
        raise fatal[0]


def _run_or_fail(memory: MeasuredMemory, outbox: Outbox) -> None:
    try:
        run_history(memory, outbox)
    except (RecallboardError, KeyboardInterrupt):
        raise
    except BaseException as error:
        failure = Failure.of("ingest", error)
        if not failure.retryable:
            outbox.send(memory.ingest)  # It will not be tried again, so this is its cost.
        outbox.fail_the_rest(failure, then=[OpenCase.record])


HISTORIES_AT_ONCE = 4

_WATCH_SECONDS = 0.15
_MOSTLY_WAITING = 0.4


class Owner(Protocol):
    """The run, as a pool sees it."""

    spec: RunSpec
    memory: Component
    link: Link
    cache_folder: Path | None

    @property
    def stopped(self) -> bool: ...

    @property
    def readers_are_behind(self) -> bool: ...

    def abort(self, error: BaseException) -> None: ...


class InProgress:
    """Counts unfinished work, and lets a thread wait for the count to fall."""

    def __init__(self, wake_at: float = math.inf) -> None:
        """A waiting thread is woken only once the count is down to `wake_at`."""
        self.count, self.wake_at = 0, wake_at
        self._changed = threading.Condition()

    def add(self, change: int) -> None:
        with self._changed:
            self.count += change
            if change < 0 and self.count <= self.wake_at:
                self._changed.notify_all()

    def wait_until(self, condition: Callable[[], bool]) -> None:
        """Also returns once nothing is left."""
        with self._changed:
            while self.count and not condition():
                self._changed.wait(0.1)

    def drain(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self.wait_until(lambda: time.monotonic() > deadline)


class Pool(Protocol):
    running: InProgress

    def has_room(self) -> bool: ...

    def start(self, task: Task, outbox: Outbox) -> None: ...

    def close(self) -> None: ...


class ThreadPool:
    def __init__(self, owner: Owner) -> None:
        self.running = InProgress()
        self._owner = owner
        self._shared = SharedObjects()
        declared = owner.memory.capabilities.max_parallel
        self._most = min(owner.spec.concurrency, declared or HISTORIES_AT_ONCE)
        # Memories that compute would slow each other's recalls. So unless a memory declares a
        # number, histories run one by one until it is seen to spend its time waiting.
        self._capacity = self._most if declared else 1
        self._watched_since = time.monotonic(), time.process_time()

    def has_room(self) -> bool:
        now, (since, computed) = time.monotonic(), self._watched_since
        is_full = self.running.count >= self._capacity
        if is_full and self._capacity < self._most and now - since >= _WATCH_SECONDS:
            self._watched_since = now, time.process_time()
            busy = (time.process_time() - computed) / (now - since)
            if busy < _MOSTLY_WAITING and not self._owner.readers_are_behind:
                self._capacity = self._most
        return self.running.count < self._capacity

    def start(self, task: Task, outbox: Outbox) -> None:
        self.running.add(1)
        # A daemon, so that a memory which hangs cannot keep Ctrl-C from ending the process.
        threading.Thread(target=self._run, args=(task, outbox), daemon=True).start()

    def _run(self, task: Task, outbox: Outbox) -> None:
        owner = self._owner
        try:
            context = MeteredContext(owner.link, self._shared, owner.spec, owner.cache_folder)
            memory = MeasuredMemory(
                task, owner.memory, context, owner.spec, outbox, lambda: owner.stopped
            )
            run_supervised(memory, outbox)
        except BaseException as error:
            owner.abort(error)
        finally:
            self.running.add(-1)

    def close(self) -> None:
        self._shared.close()
