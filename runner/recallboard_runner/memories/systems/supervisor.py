"""Runs a command until standard input closes, so that no daemon outlives a killed run.

Usage: python supervisor.py FOLDER STOP_SIGNAL COMMAND...
FOLDER is deleted after standard input has closed and the command has ended.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading

_GRACE_SECONDS = 10


def supervise(folder: str, stop_signal: int, command: list[str]) -> int:
    user = os.environ.pop("RECALLBOARD_RUN_AS", None)
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, user=user)
    orphaned = threading.Event()

    def stop_when_orphaned() -> None:
        os.read(0, 1)
        orphaned.set()
        child.send_signal(stop_signal if os.name == "posix" else signal.SIGTERM)
        try:
            child.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            child.kill()

    threading.Thread(target=stop_when_orphaned, daemon=True).start()
    status = child.wait()
    if orphaned.is_set():
        shutil.rmtree(folder, ignore_errors=True)
    return status


if __name__ == "__main__":
    sys.exit(supervise(sys.argv[1], int(sys.argv[2]), sys.argv[3:]))
