"""Runs one command and records how it ended, whether or not the dashboard is still there."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

EXIT_FILE = "exit"
UPLOAD_FOLDER = "upload"


def supervise(folder: Path, command: list[str]) -> None:
    early_stops = []
    signal.signal(signal.SIGTERM, lambda number, _: early_stops.append(number))
    child = subprocess.Popen(command)
    signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    if early_stops:
        child.terminate()
    status = child.wait()
    shutil.rmtree(folder / UPLOAD_FOLDER, ignore_errors=True)
    (folder / EXIT_FILE).write_text(str(status))


if __name__ == "__main__":
    supervise(Path(sys.argv[1]), sys.argv[2:])
