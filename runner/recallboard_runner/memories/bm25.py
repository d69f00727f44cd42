"""Keyword search: an index that grows a document at a time, and BM25 over stemmed turns."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from pydantic import Field

from recallboard_runner import options as component_options
from recallboard_runner.contracts import Capabilities, Query, Recalled, Session, Turn
from recallboard_runner.words import stems

Scores = NDArray[np.float64]
Places = NDArray[np.intp]


class Column:
    """An array that doubles its room when it is full, so adding rows does not copy the rest."""

    def __init__(self, kind: DTypeLike = np.float64) -> None:
        self.values: NDArray[Any] = np.empty(0, kind)
        self._room = self.values

    def extend(self, rows: ArrayLike) -> None:
        new = np.asarray(rows, self._room.dtype)
        start, end = len(self.values), len(self.values) + len(new)
        if end > len(self._room):
            self._room = np.empty((max(end, 2 * start), *new.shape[1:]), new.dtype)
            if start:
                self._room[:start] = self.values
        if end > start:
            self._room[start:end] = new
            self.values = self._room[:end]


class Postings:
    def __init__(self) -> None:
        # Term → document, count, document, count…
        self._entries: defaultdict[str, array[int]] = defaultdict(partial(array, "i"))
        self._lengths = Column()
        self._total = 0
        self.size = 0

    def add(self, documents: Iterable[Counter[str]]) -> list[int]:
        """Returns how many terms each document was the first to hold."""
        entries, lengths, new = self._entries, [], []
        for place, counts in enumerate(documents, self.size):
            before = len(entries)
            for term, count in counts.items():
                entries[term].extend((place, count))
            lengths.append(counts.total())
            new.append(len(entries) - before)
        self._lengths.extend(lengths)
        self._total += sum(lengths)
        self.size += len(lengths)
        return new

    def __contains__(self, term: str) -> bool:
        return term in self._entries

    @property
    def mean_length(self) -> float:
        return self._total / max(self.size, 1)

    def holding(self, *terms: str) -> Places:
        """The documents of each term in turn. Every term must be in the index."""
        return self._pairs(terms)[0]

    def frequency(self, term: str) -> int:
        return len(self._entries.get(term, ())) // 2

    def frequencies(self, terms: Sequence[str]) -> Places:
        sizes = map(len, map(self._entries.__getitem__, terms))
        return np.fromiter(sizes, np.intp, len(terms)) // 2

    def rarity(self, frequencies: ArrayLike) -> Scores:
        """Lucene's inverse document frequency."""
        rarity: Scores = np.log((self.size + 1) / np.add(frequencies, 0.5))
        return rarity

    def bm25(self, terms: Iterable[str], k1: float, b: float) -> Scores:
        known = [term for term in terms if term in self._entries]
        if not known:
            return np.zeros(self.size)
        found, counts = self._pairs(known)
        frequencies = self.frequencies(known)
        damping = k1 * (1 - b + b / self.mean_length * self._lengths.values[found])
        parts = self.rarity(frequencies).repeat(frequencies) * counts / (counts + damping)
        return np.bincount(found, parts, self.size).astype(np.float64, copy=False)

    def _pairs(self, terms: Iterable[str]) -> tuple[Places, Places]:
        joined = b"".join(map(self._entries.__getitem__, terms))
        pairs = np.frombuffer(joined, np.intc).astype(np.intp)
        return pairs[::2], pairs[1::2]


def best_first(scores: Scores, most: int | None = None, *, later: bool = True) -> Places:
    """Ties go to the later document, or else to the earlier."""
    if most is not None and 0 < most < len(scores):
        places = np.flatnonzero(scores >= np.partition(scores, -most)[-most])
    else:
        places = np.arange(len(scores))
    places = places[::-1] if later else places
    return places[np.argsort(-scores[places], kind="stable")[:most]]


class Bm25:
    capabilities = Capabilities(max_parallel=1)

    class Options(component_options.Options):
        k1: float = Field(1.5, ge=0, description="How much a repeated word keeps counting")
        b: float = Field(0.75, ge=0, le=1, description="How much long turns are marked down")

    def __init__(self, options: Options | None = None) -> None:
        self._options = options or self.Options()
        self._turns: list[tuple[Turn, datetime | None]] = []
        self._postings = Postings()

    def add(self, session: Session) -> None:
        self._turns += [(turn, session.date) for turn in session.turns]
        self._postings.add(Counter(stems(turn.line)) for turn in session.turns)

    def recall(self, query: Query, k: int) -> list[Recalled]:
        scores = self._postings.bm25(stems(query.text), self._options.k1, self._options.b)
        found = np.flatnonzero(scores)
        recalled = []
        for place in found[best_first(scores[found], k, later=False)].tolist():
            turn, date = self._turns[place]
            recalled.append(Recalled(turn.line, [turn.id], float(scores[place]), date))
        return recalled
