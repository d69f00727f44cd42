"""Notices a run that is measuring nothing, before it has spent much."""

import threading
from collections.abc import Callable, Collection

from recallboard_store.format.journal import CaseKey, Journal, Row, case_key

_EMPTY_RECALLS_TO_STOP = 20
_FAILURES_TO_STOP = 20
_LAST_FAILURES_TO_RETRY = 5

Proceed = Callable[[], None]
Stop = Callable[[str], object]


class EmptyRecallGuard:
    """Holds empty recalls back until one that is not empty shows that the memory works.

    Held cases stay pending, so a resume after the fix does not keep answers made from nothing.
    """

    def __init__(self, memory: str, stop: Stop, *, enabled: bool) -> None:
        self._stop = stop
        self._open = not enabled
        self._held: list[Proceed] = []
        self._lock = threading.Lock()
        self.diagnosis = (
            f"Retrieval was empty throughout: {memory} recalled nothing for any question. "
            "Its writes may not be stored or indexed, or its search may look elsewhere. Try "
            f"`recallboard check-memory {memory}`. If it is meant to be empty, give its "
            "class `may_be_empty = True`."
        )

    def admit(self, proceed: Proceed, *, empty: bool) -> None:
        with self._lock:
            self._held.append(proceed)
            self._open |= not empty
            if not self._open:
                if len(self._held) >= _EMPTY_RECALLS_TO_STOP:
                    self._stop(self.diagnosis)
                return
        self.release()

    def release(self) -> int:
        with self._lock:
            held, self._held = self._held, []
        for proceed in held:
            proceed()
        return len(held)


class FailureGuard:
    """Stops at a long series of failures, such as a spent quota's, and leaves them to `resume`.

    A series ends with a success. Cases count in the order in which they began, because a
    refusal comes back sooner than an answer.
    """

    def __init__(self, stop: Stop, second_tries: Collection[CaseKey], *, worked: bool) -> None:
        """`second_tries` were in a series before. They alone stop nothing, so every run can end."""
        self._stop, self._second_tries, self._worked = stop, second_tries, worked
        self._last_success = -1
        self._series: dict[int, Row] = {}
        self._signs: dict[int, str] = {}

    def note(self, number: int, row: Row) -> None:
        if number < self._last_success:
            return
        if row["status"] == "ok":
            self._worked, self._last_success = True, number
            self._series = {at: each for at, each in self._series.items() if at > number}
            self._signs = {at: each for at, each in self._signs.items() if at > number}
        elif row["status"] == "error":
            self._series[number] = row
            if case_key(row) not in self._second_tries:
                # A failed ingest fails all its history's cases, but is one sign of trouble.
                whole = row["error_stage"] == "ingest"
                self._signs[number] = row["history_id" if whole else "case_id"]
                if len(set(self._signs.values())) >= _FAILURES_TO_STOP:
                    self._stop(self._diagnosis())

    def leave_to_resume(self, journal: Journal, *, stopped: bool) -> None:
        """At the end. Failures with no success after them may be no fault of their cases."""
        final = [row for row in self._series.values() if not row["retryable"]]
        many = len(self._signs) >= _LAST_FAILURES_TO_RETRY
        if final and many and (stopped or self._worked):
            journal.append("cases", *(row | {"retryable": True, "series": True} for row in final))
            self._stop(self._diagnosis())

    def _diagnosis(self) -> str:
        last = self._series[max(self._series)]
        which = f"The last {len(self._series)} cases" if self._worked else "Every case so far has"
        return (
            f"{which} failed, the last at {last['error_stage']}: {last['error']!r}. "
            "Mend that, then resume."
        )
