"""Shows a run's progress in the terminal, and keeps it in progress.json for the dashboard."""

import os
import sys
import threading
import time
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Self

from recallboard_runner import say
from recallboard_runner.llm.ledger import Ledger
from recallboard_store.errors import StoreError
from recallboard_store.format.disk import write_cache
from recallboard_store.format.journal import encode
from recallboard_store.format.manifest import now
from recallboard_store.format.writer import RunWriter

if TYPE_CHECKING:
    import rich.progress

PROGRESS_FILE = "progress.json"

_TICK_SECONDS = 0.5
_LOG_EVERY_SECONDS = 5.0


class Progress:
    def __init__(
        self, writer: RunWriter, ledger: Ledger, done: int, total: int, *, shown: bool
    ) -> None:
        self.done = self._done_before = done
        self.errors = 0
        self.total = total
        self._path = writer.folder / PROGRESS_FILE
        self._ledger = ledger
        self._sync = writer.journal.sync
        self._shown = shown
        self._bar: rich.progress.Progress | None = None
        self._started = self._logged = time.monotonic()
        self._finished = threading.Event()
        self._ticker = threading.Thread(target=self._tick_until_finished, daemon=True)

    def __enter__(self) -> Self:
        if self._shown and sys.stderr.isatty():
            from rich import console, progress

            self._bar = progress.Progress(
                progress.BarColumn(),
                progress.TextColumn("{task.description}"),
                console=console.Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
            )
            self._bar.add_task("", total=self.total)
            self._bar.start()
        self._report()
        self._ticker.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        self._ticker.join()
        if self._bar:
            self._bar.stop()
        with suppress(OSError):
            self._path.unlink()

    def _tick_until_finished(self) -> None:
        while not self._finished.wait(_TICK_SECONDS):
            self._report()
            # A disk that fails here fails the next write too, which reports it.
            with suppress(StoreError, ValueError):
                self._sync()

    def _report(self) -> None:
        moment, new = time.monotonic(), self.done - self._done_before
        eta = (self.total - self.done) * (moment - self._started) / new if new else None
        state = {"done": self.done, "total": self.total, "errors": self.errors, "eta_s": eta}
        state_of_process = {"pid": os.getpid(), "updated_at": now()}
        write_cache(self._path, encode(state | state_of_process | self._ledger.figures))
        left = "–" if eta is None else timedelta(seconds=int(eta))
        line = (
            f"{self.done:,}/{self.total:,} cases · ETA {left} · {self.errors} errors · "
            f"spent {self._ledger.paid_text}"
        )
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=self.done, description=line)
            self._bar.refresh()
        elif self._shown and moment - self._logged >= _LOG_EVERY_SECONDS:
            self._logged = moment
            say(line)
