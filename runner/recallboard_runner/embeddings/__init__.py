"""Text to vectors: the array type, and word hashing as the floor that any model should beat."""

from collections.abc import Sequence
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recallboard_runner.words import fold, split

Vectors = NDArray[np.float32]


def unit_length(vectors: ArrayLike) -> Vectors:
    """Rows scaled to length 1, so that a dot product is a cosine. A zero row stays zero."""
    rows = np.asarray(vectors, dtype=np.float32)
    scaled: Vectors = rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12)
    return scaled


def similarities(rows: Vectors, vector: Vectors) -> Vectors:
    """Not `@`: its threads fight the embedder's for cores, and cost more than they save here."""
    products: Vectors = np.vecdot(rows, vector)
    return products


_BUCKETS = 128


def hash_words(texts: Sequence[str]) -> Vectors:
    counts = np.zeros((len(texts), _BUCKETS), np.float32)
    for row, text in zip(counts, texts, strict=True):
        for word in split(fold(text)):
            row[crc32(word.encode()) % _BUCKETS] += 1
    return unit_length(counts)
