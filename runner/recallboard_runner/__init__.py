"""Runs memory systems through benchmarks. The public names are in `recallboard`."""

import sys
from contextlib import suppress


def say(message: str) -> None:
    with suppress(OSError):  # A closed terminal must not end a paid run.
        print(message, file=sys.stderr, flush=True)
