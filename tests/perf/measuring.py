"""Timing whole processes, and printing a ratio beside its target."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("RECALLBOARD_TEST_DATA") or ROOT.parent / "shared" / "data")
LOCOMO = DATA / "locomo" / "locomo10.json"
RECALLBOARD = [sys.executable, "-m", "recallboard_runner"]


@dataclass
class Finished:
    seconds: float
    peak_megabytes: float
    stdout: str


def run_process(command, **options):
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=stdout, stderr=stderr, **options)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command} failed:\n{stderr.read()}")
        unit = 1 if sys.platform == "darwin" else 1024
        return Finished(seconds, usage.ru_maxrss * unit / 1e6, stdout.read())


def median_seconds(work, times=5):
    """After one untimed call."""
    work()
    samples = []
    for _ in range(times):
        start = time.perf_counter()
        work()
        samples.append(time.perf_counter() - start)
    return median(samples)


def report(what, value, detail, *, at_most=None, at_least=None):
    verdict = ""
    if at_most or at_least:
        met = value <= at_most if at_most else value >= at_least
        target = f"≤ {at_most}" if at_most else f"≥ {at_least}"
        verdict = f"  target {target}: {'met' if met else 'MISSED'}"
    print(f"{what}: {value:,.2f}  ({detail}){verdict}", flush=True)
