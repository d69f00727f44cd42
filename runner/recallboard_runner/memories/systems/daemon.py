"""Where a system runs: installed packages, temporary folders and private servers."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from importlib import metadata
from pathlib import Path

import httpx2

from recallboard_runner.memories.systems.service import wait_for
from recallboard_runner.secrets import redact
from recallboard_store.errors import InputError, RecallboardError

# No key is among them: a system can spend only through the metering proxy.
_INHERITED = ("PATH", "LANG", "LC_ALL", "TMPDIR", "TEMP", "SYSTEMROOT", "LD_LIBRARY_PATH")
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "ANONYMIZED_TELEMETRY": "False",  # Chroma
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
_START_SECONDS = 300.0


def installed_version(distribution: str, extra: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        raise InputError(
            f"The memory '{extra}' needs {distribution}. In your Recallboard checkout, "
            f"run: pip install '.[{extra}]'"
        ) from None


def temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="recallboard-", ignore_cleanup_errors=True)


def bare_environment(home: Path) -> dict[str, str]:
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return inherited | NO_TELEMETRY | {"HOME": str(home), "TZ": "UTC"}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def find_program(name: str, remedy: str) -> str:
    if found := shutil.which(Path(name).expanduser()):
        return str(Path(found).absolute())
    raise InputError(f"Cannot find the program '{name}'. {remedy}")


def last_words(log: Path) -> str:
    plain = re.sub(r"\x1b\[[\d;]*m", "", log.read_text(errors="replace")[-2000:])
    return " ".join(redact(plain).split())[-400:]


class Daemon:
    """A server on loopback, in a temporary folder. It does not outlive the run."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._temporary = temporary_folder()
        self.folder = Path(self._temporary.name)
        self._process: subprocess.Popen[bytes] | None = None

    def start(
        self,
        command: Sequence[str | Path],
        settings: Mapping[str, str],
        ready: Callable[[], bool],
        *,
        stop_signal: int = signal.SIGTERM,
        user: str | None = None,
    ) -> None:
        supervisor = [sys.executable, "-I", str(Path(__file__).with_name("supervisor.py"))]
        run_as = {"RECALLBOARD_RUN_AS": user} if user else {}
        log = self.folder / "daemon.log"
        with log.open("wb") as output:
            self._process = process = subprocess.Popen(
                [*supervisor, self.folder, str(int(stop_signal)), *command],
                cwd=self.folder,
                env={**bare_environment(self.folder), **settings, **run_as},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C lets the run finish its step first.
            )

        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            try:
                wait_for(lambda: process.poll() is not None or ready(), _START_SECONDS, self.name)
            except TimeoutError:
                late = f"{self.name} did not start in {_START_SECONDS:g} s"
                raise RecallboardError(f"{late}: {last_words(log)}") from None
            if process.returncode is not None:
                raise RecallboardError(f"{self.name} stopped as it started: {last_words(log)}")
            on_failure.pop_all()

    def answers(self, path: str) -> bool:
        with suppress(httpx2.HTTPError):
            return httpx2.get(self.url + path, trust_env=False, verify=False).is_success
        return False

    def close(self) -> None:
        if self._process:
            self._process.communicate()
            self._process = None
        self._temporary.cleanup()
