"""Memories. They never see gold labels."""

from collections.abc import Iterable, Iterator
from math import inf


def batches(sizes: Iterable[int], room: int, most: float = inf) -> Iterator[slice]:
    """Runs of at `most` so many items whose sizes fit in `room`. A larger item goes alone."""
    start = end = used = 0
    for end, size in enumerate(sizes, 1):
        if end - 1 > start and (used + size > room or end - start > most):
            yield slice(start, end - 1)
            start, used = end - 1, 0
        used += size
    if end:
        yield slice(start, end)
