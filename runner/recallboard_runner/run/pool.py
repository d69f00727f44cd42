"""Where histories run: on threads of this process, under a watch for memories that hang."""

import math
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path

from recallboard_runner.llm.context import Link, MeteredContext, SharedObjects
from recallboard_runner.plugins.components import Component
from recallboard_runner.run.answer_key import Task
from recallboard_runner.run.history import MeasuredMemory, Report, run_history
from recallboard_runner.spec import RunSpec

_WATCH_SECONDS = 0.1

Stopped = Callable[[], bool]
# The work of one memory thread. None ends the thread.
_Jobs = queue.SimpleQueue[tuple[Callable[[], None], Future[None]] | None]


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

    def wait(self, until: Stopped = lambda: False, seconds: float = math.inf) -> None:
        """Until nothing is left, at the longest."""
        deadline = time.monotonic() + seconds
        with self._changed:
            while self.count and not until() and time.monotonic() < deadline:
                self._changed.wait(0.1)


class MemoryHost:
    """Makes and runs the memories of one process: the run's own, or a Dask worker."""

    def __init__(self, memory: Component, spec: RunSpec, cache: Path | None, data_id: str) -> None:
        self.memory, self.spec, self.cache, self.data_id = memory, spec, cache, data_id
        self._shared = SharedObjects()
        self._places = threading.Semaphore(memory.capabilities.max_parallel)
        # Threads are used again, since what a class keeps between histories may be tied to one.
        self._idle: list[_Jobs] = []

    def run(self, task: Task, link: Link, report: Report, stopped: Stopped) -> None:
        """Returns when the history is done, or its memory has hung."""
        context = MeteredContext(link, self._shared, self.spec, self.cache, self.data_id)
        memory = MeasuredMemory(task, self.memory, context, self.spec, report, stopped)
        with self._places:
            try:
                jobs = self._idle.pop()
            except IndexError:
                # A daemon, unlike an executor's: a hung call can only be left behind.
                threading.Thread(target=_serve, args=(jobs := _Jobs(),), daemon=True).start()
            jobs.put((partial(run_history, task, memory, report), done := Future[None]()))
            start = time.monotonic()
            while wait([done], _WATCH_SECONDS).not_done:
                # A suspended laptop or a starved process is not the memory's delay.
                waited, start = min(time.monotonic() - start, 5 * _WATCH_SECONDS), time.monotonic()
                if hang := memory.overdue_after(waited):
                    jobs.put(None)
                    report.failed(hang)
                    return
            self._idle.append(jobs)
            done.result()

    def close(self) -> None:
        self._shared.close()
        while self._idle:
            self._idle.pop().put(None)


def _serve(jobs: _Jobs) -> None:
    for work, done in iter(jobs.get, None):
        try:
            work()
            done.set_result(None)
        except BaseException as error:
            done.set_exception(error)
        del work  # It holds a whole history.


class Pool:
    """`abort` is called with an error that is not one case's."""

    def __init__(
        self, host: MemoryHost, link: Link, stopped: Stopped, abort: Callable[[BaseException], None]
    ) -> None:
        self.running = InProgress()
        self.capacity = min(host.spec.concurrency, host.memory.capabilities.max_parallel)
        self._host, self._link, self._stopped, self._abort = host, link, stopped, abort

    def start(self, task: Task, report: Report) -> None:
        self.running.add(1)
        threading.Thread(target=self._run, args=(task, report), daemon=True).start()

    def _run(self, task: Task, report: Report) -> None:
        try:
            self._host.run(task, self._link, report, self._stopped)
        except BaseException as error:
            self._abort(error)
        finally:
            self.running.add(-1)

    def close(self) -> None:
        self._host.close()
