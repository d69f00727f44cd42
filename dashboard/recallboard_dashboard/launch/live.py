"""A run in progress, whoever started it."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from recallboard_store.errors import RecallboardError

_asked_to_stop: set[tuple[Path, int]] = set()


def read_progress(folder: Path) -> dict[str, Any] | None:
    """What the run last said of itself: done, total, errors, paid_usd, eta_s and pid."""
    with suppress(OSError, ValueError, TypeError):
        progress = json.loads((folder / "progress.json").read_bytes())
        if {"done", "total", "errors", "paid_usd", "eta_s", "pid"} <= set(progress):
            return dict(progress)
    return None


def is_stopping(folder: Path) -> bool:
    progress = read_progress(folder)
    return progress is not None and (folder, progress["pid"]) in _asked_to_stop


def stop_run(folder: Path) -> None:
    """Ask the process that writes the run to stop. It leaves the run resumable."""
    if progress := read_progress(folder):
        with suppress(psutil.Error, TypeError, ValueError):
            process = psutil.Process(progress["pid"])
            # The pid may be another machine's, so trust it only if it has the run's files open.
            if any(
                Path(each.path).is_relative_to(folder.resolve()) for each in process.open_files()
            ):
                process.terminate()
                _asked_to_stop.add((folder, process.pid))
                return
    raise RecallboardError(
        "The run's process is not on this machine, or is not yours. Stop it where it was started."
    )
