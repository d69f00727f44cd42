"""What a reader skipped or merged. It is printed, unless a caller collects it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from recallboard_runner import say
from recallboard_store import display

_collected: ContextVar[list[str] | None] = ContextVar("collected_notes", default=None)


def note(text: str) -> None:
    if (notes := _collected.get()) is None:
        say(text)
    elif text not in notes:
        notes.append(text)


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")


@contextmanager
def collected(notes: list[str] | None = None) -> Iterator[list[str]]:
    notes = [] if notes is None else notes
    token = _collected.set(notes)
    try:
        yield notes
    finally:
        _collected.reset(token)


class Tally:
    """Counts things of a kind, so that each kind becomes one note."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()
        self._first: dict[tuple[str, str], str] = {}

    def add(self, sentence: str, noun: str, place: str, times: int = 1) -> None:
        """`{}` in the sentence stands for the count and the noun, as in "Skipped {}"."""
        if times:
            self._counts[sentence, noun] += times
            self._first.setdefault((sentence, noun), place)

    def report(self) -> None:
        for (sentence, noun), count in self._counts.items():
            place = ("first: " if count > 1 else "") + self._first[sentence, noun]
            note(f"{sentence.replace('{}', display.count(count, noun))} ({place}).")
