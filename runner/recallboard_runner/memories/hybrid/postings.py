"""Which terms occur in which documents, as flat arrays, and BM25 over them."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

Scores = NDArray[np.float64]
Places = NDArray[np.intp]


class Postings:
    """One entry for each term of each document, sorted by term and then by document."""

    def __init__(self, terms: Places, documents: Places, vocabulary: int, size: int) -> None:
        pairs, self.counts = np.unique(terms * size + documents, return_counts=True)
        self.terms, self.documents = np.divmod(pairs, max(size, 1))
        self.size = size
        self.starts = np.searchsorted(self.terms, np.arange(vocabulary + 1))
        self.frequencies = np.diff(self.starts)
        self.lengths = np.bincount(documents, minlength=size)
        self._relative_lengths = self.lengths / max(len(terms) / max(size, 1), 1e-9)

    def holding(self, term: int) -> Places:
        return self.documents[self.starts[term] : self.starts[term + 1]]

    def rarity(self, frequencies: ArrayLike) -> Scores:
        """Lucene's inverse document frequency."""
        rarity: Scores = np.log((self.size + 1) / np.add(frequencies, 0.5))
        return rarity

    def bm25(self, terms: Iterable[int], k1: float, b: float) -> Scores:
        scores = np.zeros(self.size)
        for term in terms:
            found = self.holding(term)
            counts = self.counts[self.starts[term] : self.starts[term + 1]]
            damping = k1 * (1 - b + b * self._relative_lengths[found])
            scores[found] += self.rarity(len(found)) * counts / (counts + damping)
        return scores
