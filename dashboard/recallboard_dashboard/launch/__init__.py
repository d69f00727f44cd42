"""Commands that outlive the tab and the server. Their state is on disk, in `<store>/.jobs`."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock
from pydantic.dataclasses import dataclass

from recallboard_dashboard.launch import supervisor
from recallboard_dashboard.ui.forms import discreet
from recallboard_runner.llm.progress import PROGRESS_FILE, PROGRESS_FILE_VARIABLE
from recallboard_runner.secrets import load_environment, redact
from recallboard_store.credentials import find_credential
from recallboard_store.errors import ERROR_FILE_VARIABLE, InputError, RecallboardError
from recallboard_store.format.disk import create_store, private_folder, write_bytes, writing_to
from recallboard_store.format.manifest import now

# -P keeps the working folder off the import path, as the `recallboard` script does.
RECALLBOARD = (sys.executable, "-P", "-m", "recallboard_runner")
HAS_SIGNALS = os.name != "nt"

_PLAIN_OUTPUT = {"NO_COLOR": "1", "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1", "COLUMNS": "200"}
_ERROR_FILE = "error.json"
_JOBS_KEPT = 100
_LOG_BYTES = 20_000
_DRY_RUN_SECONDS = 900
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")

_asked_to_stop: set[tuple[Path, int]] = set()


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
    # The run of which its run is a clone.
    original: str | None = None

    @property
    def id(self) -> str:
        return self.folder.name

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
        output, error = self.output(), _read_error(self.folder)
        at_cap = self.exit_status == 1 and error is not None and error.names("max-usd")
        if at_cap or output.get("stopped_at_cap"):
            return "stopped at its budget"
        return "stopped" if output.get("status") == "incomplete" else "failed"

    def cancel(self) -> None:
        if process := self._process():
            with writing_to(self.folder):
                (self.folder / "cancelled").touch()
            _stop(process)
            if not HAS_SIGNALS:
                shutil.rmtree(self.folder / supervisor.UPLOAD_FOLDER, ignore_errors=True)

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
        return _read_json(self.folder / "output")

    def made_run(self) -> str | None:
        return self.output().get("run_id") or self.run_id

    def error(self) -> RecallboardError | None:
        """Why the command failed, or its run stopped."""
        reason = self.output().get("stop_reason")
        return _read_error(self.folder) or (RecallboardError(reason) if reason else None)


class Jobs:
    def __init__(self, store: Path) -> None:
        self._store = store
        self._folder = store / ".jobs"

    def recent(self) -> list[Job]:
        """Newest first."""
        jobs = []
        for path in self._folder.glob("*/job.json"):
            with suppress(TypeError, ValueError):
                jobs.append(Job(path.parent, **_read_json(path)))
        return sorted(jobs, key=lambda job: job.started_at, reverse=True)

    def start(
        self,
        title: str,
        arguments: Sequence[str],
        *,
        run_id: str | None = None,
        original: str | None = None,
        upload: tuple[str, bytes] | None = None,
    ) -> Job:
        """Start `recallboard ARGUMENTS`, unless that is running, or has made the run it names.

        `upload` is a file's name and content. Its path becomes the last argument.
        """
        if find_credential(list(arguments)):
            raise InputError("A field holds a password or key. Keep those in the environment.")
        folder = self._folder / secrets.token_hex(8)
        with writing_to(self._store):
            create_store(self._store)
            private_folder(self._folder)
            with FileLock(self._folder / ".lock"):
                jobs = self.recent()
                for job in jobs:
                    same = (job.title, job.arguments) == (title, list(arguments))
                    if same and (job.active or "--run-id" in arguments):
                        return job
                for job in jobs[_JOBS_KEPT:]:
                    if not job.active:
                        shutil.rmtree(job.folder, ignore_errors=True)
                folder.mkdir(mode=0o700)
                files = [str(keep_upload(folder, *upload))] if upload else []
                pid = self._spawn(folder, [*arguments, *files])
                started = psutil.Process(pid).create_time()
                job = Job(folder, title, list(arguments), run_id, now(), pid, started, original)
                fields = {name: value for name, value in asdict(job).items() if name != "folder"}
                write_bytes(folder / "job.json", json.dumps(fields).encode())
        return job

    def _spawn(self, folder: Path, arguments: list[str]) -> int:
        watcher = [sys.executable, "-P", supervisor.__file__, str(folder)]
        with (folder / "log").open("ab") as log, (folder / "output").open("wb") as output:
            return subprocess.Popen(
                [*watcher, *RECALLBOARD, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=log,
                env=_environment(self._store, folder),
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            ).pid


def dry_run(arguments: Sequence[str], store: Path) -> dict[str, Any]:
    """What `recallboard ARGUMENTS --dry-run` says. Nothing is downloaded."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            done = subprocess.run(
                [*RECALLBOARD, *arguments, "--dry-run", "--json"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                env=_environment(store, Path(folder)) | {"RECALLBOARD_OFFLINE": "1"},
                timeout=_DRY_RUN_SECONDS,
            )
            return dict(json.loads(done.stdout))
        except subprocess.TimeoutExpired:
            raise RecallboardError("The check took too long. Try it in a terminal.") from None
        except ValueError:
            last_line = readable(done.stderr).rpartition("\n")[2] or "The check failed."
            raise _read_error(Path(folder)) or RecallboardError(last_line) from None


def keep_upload(folder: Path, name: str, content: bytes) -> Path:
    plain_name = re.sub(r"[^\w.-]+", "_", name)[-100:].lstrip(".") or "file"
    path = folder / supervisor.UPLOAD_FOLDER / plain_name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return path


def readable(output: str) -> str:
    """Terminal output as it would last have looked, without keys or the server's paths."""
    load_environment()
    lines = (line.rstrip().rpartition("\r")[2] for line in _ESCAPES.sub("", output).split("\n"))
    return discreet(redact("\n".join(lines))).strip()


def read_progress(folder: Path) -> dict[str, Any] | None:
    """What the work in a run's or a job's folder last said of itself."""
    progress = _read_json(folder / PROGRESS_FILE)
    whole = {"done", "total", "errors", "paid_usd", "eta_s", "pid"} <= progress.keys()
    return progress if whole else None


def is_stopping(folder: Path) -> bool:
    return (folder, (read_progress(folder) or {}).get("pid")) in _asked_to_stop


def stop_run(folder: Path) -> None:
    """Stop a run that was started in a terminal. It can be resumed."""
    if progress := read_progress(folder):
        with suppress(psutil.Error, TypeError, ValueError):
            process = psutil.Process(progress["pid"])
            # The pid may be another machine's, so trust it only if it has the run's files open.
            open_files = (Path(each.path) for each in process.open_files())
            if any(each.is_relative_to(folder.resolve()) for each in open_files):
                _stop(process)
                _asked_to_stop.add((folder, process.pid))
                return
    raise RecallboardError(
        "The run's process is not on this machine, or is not yours. Stop it where it was started."
    )


def _stop(process: psutil.Process) -> None:
    """As Ctrl-C: the first waits for calls in flight, and a second abandons them.

    Windows ends a process at once, before it can tell its children, so there each is ended.
    """
    with suppress(psutil.Error):
        for each in [process, *([] if HAS_SIGNALS else process.children(recursive=True))]:
            with suppress(psutil.Error):
                each.terminate()


def _read_json(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def _read_error(folder: Path) -> RecallboardError | None:
    with suppress(KeyError, TypeError, ValueError):
        return RecallboardError.from_data(_read_json(folder / _ERROR_FILE))
    return None


def _environment(store: Path, folder: Path) -> dict[str, str]:
    """For a command that leaves its error and its progress in `folder`."""
    files = {
        "RECALLBOARD_STORE": store,
        ERROR_FILE_VARIABLE: folder / _ERROR_FILE,
        PROGRESS_FILE_VARIABLE: folder / PROGRESS_FILE,
    }
    return os.environ | _PLAIN_OUTPUT | {name: str(path) for name, path in files.items()}
