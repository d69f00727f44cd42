"""`--help` against importing typer and pydantic."""

import sys
from functools import partial

from tests.perf.measuring import RECALLBOARD, median_seconds, report, run_process

if __name__ == "__main__":
    imports = [sys.executable, "-c", "import typer, pydantic"]
    bare = median_seconds(partial(run_process, imports), 21)
    ours = median_seconds(partial(run_process, [*RECALLBOARD, "--help"]), 21)
    report("--help ÷ imports", ours / bare, f"{ours:.3f} s, {bare:.3f} s", at_most=2)
