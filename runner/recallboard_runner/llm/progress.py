"""Shows paid work's progress in the terminal, and keeps it in a file for the dashboard."""

import os
import sys
import threading
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from recallboard_runner import say
from recallboard_runner.llm.ledger import Ledger
from recallboard_store.display import count
from recallboard_store.errors import StoreError
from recallboard_store.format.disk import write_cache
from recallboard_store.format.journal import encode
from recallboard_store.format.manifest import now

if TYPE_CHECKING:
    import rich.progress

PROGRESS_FILE = "progress.json"
# Names a file in which a job keeps its progress, as a run does in progress.json.
PROGRESS_FILE_VARIABLE = "RECALLBOARD_PROGRESS_FILE"

_TICK_SECONDS = 0.5
_TICKS_BETWEEN_LINES = 10


class Progress:
    def __init__(
        self, ledger: Ledger, file: Path | None, total: int, noun: str, *, shown: bool = True
    ) -> None:
        self.done, self.total, self.errors = 0, total, 0
        self._ledger, self._file, self._noun, self._shown = ledger, file, noun, shown
        self._finished = threading.Event()
        self._ticker = threading.Thread(target=self._tick_until_finished, daemon=True)
        self._bar: rich.progress.Progress | None = None

    def __enter__(self) -> None:
        self._done_before, self._started = self.done, time.monotonic()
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

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        self._ticker.join()
        if self._bar:
            self._bar.stop()
        if self._file:
            with suppress(OSError):
                self._file.unlink()

    def _tick_until_finished(self) -> None:
        ticks = 0
        while not self._finished.wait(_TICK_SECONDS):
            line, ticks = self._report(), ticks + 1
            if self._bar:
                self._bar.update(self._bar.task_ids[0], completed=self.done, description=line)
                self._bar.refresh()
            elif self._shown and ticks % _TICKS_BETWEEN_LINES == 0:
                say(line)
            # A disk that fails here fails the next write too, which reports it.
            with suppress(StoreError, ValueError):
                if self._ledger.journal:
                    self._ledger.journal.sync()

    def _report(self) -> str:
        seconds, new = time.monotonic() - self._started, self.done - self._done_before
        eta = (self.total - self.done) * seconds / new if new else None
        state = {"done": self.done, "total": self.total, "errors": self.errors, "eta_s": eta}
        process = {"pid": os.getpid(), "updated_at": now()}
        if self._file:
            write_cache(self._file, encode(state | process | self._ledger.figures))
        left = "–" if eta is None else timedelta(seconds=int(eta))
        spent = f"{self.errors} errors · spent {self._ledger.paid_text}"
        return f"{self.done:,}/{count(self.total, self._noun)} · ETA {left} · {spent}"
