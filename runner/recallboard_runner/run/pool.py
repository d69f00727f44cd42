"""Where histories run: on threads of this process, under a watch for memories that hang."""

import math
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from recallboard_runner.llm.context import Link, MeteredContext, SharedObjects
from recallboard_runner.plugins.components import Component
from recallboard_runner.run.answer_key import Task
from recallboard_runner.run.history import MeasuredMemory, Report, run_history
from recallboard_runner.spec import RunSpec

_WATCH_SECONDS = 0.1


@dataclass(frozen=True)
class Assignment:
    """What all the histories of a run have in common."""

    memory: Component
    spec: RunSpec
    cache_folder: Path | None
    data_id: str


class Owner(Protocol):
    """The run, as a pool sees it."""

    assignment: Assignment
    link: Link

    @property
    def stopped(self) -> bool: ...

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

    def start(self, task: Task, report: Report) -> None: ...

    def close(self) -> None: ...


class ThreadPool:
    def __init__(self, owner: Owner) -> None:
        self.running = InProgress()
        self._owner, assignment = owner, owner.assignment
        self._host = MemoryHost(assignment)
        self._most = min(assignment.spec.concurrency, self._host.most_at_once)

    def has_room(self) -> bool:
        return self.running.count < self._most

    def start(self, task: Task, report: Report) -> None:
        self.running.add(1)
        threading.Thread(target=self._run, args=(task, report), daemon=True).start()

    def _run(self, task: Task, report: Report) -> None:
        owner = self._owner
        try:
            self._host.run(task, owner.link, report, lambda: owner.stopped)
        except BaseException as error:
            owner.abort(error)
        finally:
            self.running.add(-1)

    def close(self) -> None:
        self._host.close()


class MemoryHost:
    """Makes and runs the memories of one process: the run's own, or a Dask worker."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._shared = SharedObjects()
        self.most_at_once = assignment.memory.capabilities.max_parallel
        self._places = threading.Semaphore(self.most_at_once)
        # Used again, since what a class keeps between histories may be tied to its thread.
        self._idle: list[_MemoryThread] = []

    def run(self, task: Task, link: Link, report: Report, stopped: Callable[[], bool]) -> None:
        """Returns when the history is done, or its memory has hung."""
        given = self._assignment
        context = MeteredContext(link, self._shared, given.spec, given.cache_folder, given.data_id)
        memory = MeasuredMemory(task, given.memory, context, given.spec, report, stopped)
        with self._places:
            try:
                thread = self._idle.pop()
            except IndexError:
                thread = _MemoryThread()
            done, start = (
                thread.submit(partial(run_history, task, memory, report)),
                time.monotonic(),
            )
            while wait([done], _WATCH_SECONDS).not_done:
                # A suspended laptop or a starved process is not the memory's delay.
                waited, start = min(time.monotonic() - start, 5 * _WATCH_SECONDS), time.monotonic()
                if hang := memory.overdue_after(waited):
                    thread.close()
                    report.failed(hang)
                    return
            self._idle.append(thread)
            done.result()

    def close(self) -> None:
        self._shared.close()
        while self._idle:
            self._idle.pop().close()


class _MemoryThread:
    """A daemon, unlike an executor's: a hung call cannot be interrupted, only left behind."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()

    def submit(self, work: Callable[[], None]) -> Future[None]:
        def job() -> None:
            try:
                work()
                done.set_result(None)
            except BaseException as error:
                done.set_exception(error)

        done: Future[None] = Future()
        self._jobs.put(job)
        return done

    def close(self) -> None:
        self._jobs.put(None)

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # It holds a whole history.
