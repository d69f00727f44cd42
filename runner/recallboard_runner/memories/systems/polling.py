"""Waiting, with a deadline, for something that gives no signal."""

import time
from collections.abc import Callable

_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 2.0


def wait_for(done: Callable[[], bool], timeout: float, what: str) -> None:
    deadline, pause = time.monotonic() + timeout, _FIRST_PAUSE_SECONDS
    while not done():
        remaining = deadline - time.monotonic()
        if remaining <= 0:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(min(pause, remaining))
        pause = min(pause * 1.25, _LONGEST_PAUSE_SECONDS)


def wait_for_each(
    pending: list[str], done: Callable[[str], bool], timeout: float, what: str
) -> None:
    """Empties `pending`. Only the oldest is asked about, to spare the service's rate limit."""

    def all_done() -> bool:
        while pending and done(pending[0]):
            del pending[0]
        return not pending

    wait_for(all_done, timeout, what)
