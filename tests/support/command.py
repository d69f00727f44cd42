"""Runs the `recallboard` command as a user would, or in this process when speed matters."""

import json
import signal
import subprocess
import sys
import time
from dataclasses import dataclass

import pytest

from recallboard_runner.cli import main


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


class Command:
    def __init__(self, capfd):
        self._capfd = capfd

    def __call__(self, *arguments, expect=0):
        """In this process. `expect=None` accepts any exit status."""
        self._capfd.readouterr()
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:
            patch.setattr(sys, "argv", ["recallboard", *map(str, arguments)])
            try:
                main()
            finally:
                for number, handler in handlers.items():
                    signal.signal(number, handler)
        return _checked(Result(ended.value.code or 0, *self._capfd.readouterr()), expect)

    def json(self, *arguments, expect=0):
        return self(*arguments, "--json", expect=expect).json

    def start(self, *arguments, **options):
        """As a process of its own."""
        command = [sys.executable, "-m", "recallboard_runner", *map(str, arguments)]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, **options)

    def finish(self, process, expect=0):
        stdout, stderr = process.communicate(timeout=180)
        return _checked(Result(process.returncode, stdout, stderr), expect)


def _checked(result, expect):
    assert "Traceback" not in result.stderr, result.stderr
    assert expect in (None, result.status), f"exit {result.status}\n{result.stderr}"
    return result


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(0.005)
