"""Commands that outlive the tab and the server. Their state is on disk, in `<store>/.jobs`."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

from recallboard_dashboard.launch import supervisor
from recallboard_runner.secrets import load_environment, redact
from recallboard_store.errors import ERROR_FILE_VARIABLE, RecallboardError
from recallboard_store.format.disk import write_bytes, writing_to
from recallboard_store.format.manifest import now

# -P keeps the working folder off the import path, as the `recallboard` script does.
RECALLBOARD = (sys.executable, "-P", "-m", "recallboard_runner")
_PLAIN_OUTPUT = {"NO_COLOR": "1", "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1", "COLUMNS": "200"}

_ERROR_FILE = "error.json"
_JOBS_KEPT = 100
_LOG_BYTES = 20_000
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_DETACHED: dict[str, Any] = (
    {"creationflags": getattr(subprocess, "DETACHED_PROCESS", 0)}
    if os.name == "nt"
    else {"start_new_session": True}
)


@dataclass(frozen=True)
class Job:
    folder: Path
    title: str
    arguments: list[str]
    # The run that it makes or continues, if that is known beforehand.
    run_id: str | None
    started_at: str
    pid: int
    # With the pid, this tells our process from a later one that got the same number.
    process_started: float

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def command(self) -> str:
        return self.arguments[0]

    def _process(self) -> psutil.Process | None:
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            same = abs(process.create_time() - self.process_started) < 2
            if same and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    @property
    def exit_status(self) -> int | None:
        try:
            return int((self.folder / supervisor.EXIT_FILE).read_text())
        except (OSError, ValueError):
            return None

    @property
    def active(self) -> bool:
        return self.exit_status is None and self._process() is not None

    @property
    def state(self) -> str:
        cancelled = (self.folder / "cancelled").exists()
        if self.active:
            return "stopping" if cancelled else "running"
        if self.exit_status == 0:
            return "done"
        if cancelled:
            return "cancelled"
        error = self.error()
        if self.exit_status == 1 and "--max-usd" in str(error):
            return "stopped at its budget"
        return "stopped" if self.output().get("status") == "incomplete" else "failed"

    def without_cap(self) -> tuple[list[str], float | None]:
        """The other arguments, and the cap."""
        caps = [each for each in self.arguments if each.startswith("--max-usd=")]
        others = [each for each in self.arguments if each not in caps]
        return others, float(caps[0].partition("=")[2]) if caps else None

    def cancel(self) -> None:
        """As Ctrl-C: the first waits for calls in flight, and a second abandons them."""
        if process := self._process():
            with writing_to(self.folder):
                (self.folder / "cancelled").touch()
            with suppress(psutil.Error):
                process.terminate()

    def log(self) -> str:
        """The end of what the command said."""
        try:
            with (self.folder / "log").open("rb") as file:
                start = file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_BYTES))
                if start:
                    file.readline()
                return readable(file.read().decode(errors="replace"))
        except OSError:
            return ""

    def output(self) -> dict[str, Any]:
        """What the command printed for --json."""
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self.folder / "output").read_bytes()))
        return {}

    def made_run(self) -> str | None:
        return self.output().get("run_id") or self.run_id

    def error(self) -> RecallboardError | None:
        """Why the command failed, or its run stopped."""
        reason = self.output().get("stop_reason")
        return (
            read_error(self.folder / _ERROR_FILE) or (reason and RecallboardError(reason)) or None
        )


def read_error(path: Path) -> RecallboardError | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return RecallboardError.from_data(json.loads(path.read_bytes()))
    return None


def environment(store: Path, error_file: Path) -> dict[str, str]:
    """For a command whose output and error a page will show."""
    given = {"RECALLBOARD_STORE": str(store), ERROR_FILE_VARIABLE: str(error_file)}
    return os.environ | _PLAIN_OUTPUT | given


def readable(output: str) -> str:
    """Terminal output as it would last have looked, without keys."""
    load_environment()
    lines = _ESCAPES.sub("", output).split("\n")
    return redact("\n".join(line.rstrip().rpartition("\r")[2] for line in lines)).strip()


class Jobs:
    def __init__(self, store: Path) -> None:
        self._store = store
        self._folder = store / ".jobs"

    def recent(self) -> list[Job]:
        """Newest first."""
        jobs = []
        for path in self._folder.glob("*/job.json"):
            with suppress(OSError, ValueError, TypeError):
                jobs.append(Job(path.parent, **json.loads(path.read_bytes())))
        return sorted(jobs, key=lambda job: job.started_at, reverse=True)

    def start(
        self,
        title: str,
        arguments: Sequence[str],
        *,
        run_id: str | None = None,
        token: str | None = None,
        upload: tuple[str, bytes] | None = None,
    ) -> Job:
        """Start `recallboard ARGUMENTS`, unless it is running or `token` has been used.

        `upload` is a file's name and content. Its path becomes the last argument.
        """
        folder = self._folder / (token or secrets.token_hex(8))
        with writing_to(self._store):
            self._folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self._folder / ".lock"):
                jobs = self.recent()
                for job in jobs:
                    same = (job.title, job.arguments) == (title, list(arguments))
                    if job.folder == folder or (same and job.active):
                        return job
                for job in jobs[_JOBS_KEPT:]:
                    if not job.active:
                        shutil.rmtree(job.folder, ignore_errors=True)
                folder.mkdir(exist_ok=True)
                files = [str(keep_upload(folder, *upload))] if upload else []
                pid = self._spawn(folder, [*arguments, *files])
                started = psutil.Process(pid).create_time()
                job = Job(folder, title, list(arguments), run_id, now(), pid, started)
                fields = {name: value for name, value in asdict(job).items() if name != "folder"}
                write_bytes(folder / "job.json", json.dumps(fields).encode())
        return job

    def _spawn(self, folder: Path, arguments: list[str]) -> int:
        watcher = [sys.executable, "-P", "-m", supervisor.__name__, str(folder)]
        with (folder / "log").open("ab") as log, (folder / "output").open("wb") as output:
            return subprocess.Popen(
                [*watcher, *RECALLBOARD, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=log,
                env=environment(self._store, folder / _ERROR_FILE),
                **_DETACHED,
            ).pid


def keep_upload(folder: Path, name: str, content: bytes) -> Path:
    path = (
        folder
        / supervisor.UPLOAD_FOLDER
        / (re.sub(r"[^\w.-]+", "_", name)[-100:].lstrip(".") or "file")
    )
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return path
