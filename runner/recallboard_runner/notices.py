"""Messages for people. They go to standard error, so that --json output stays one value."""

import sys
from contextlib import suppress


def say(message: str) -> None:
    with suppress(OSError):  # A closed terminal must not end a paid run.
        print(message, file=sys.stderr, flush=True)
