"""Static vectors: MiniLM's vector for each token on its own, summed over a text's words.

No model runs once the table of tokens is made, so this is some fifty times as fast as MiniLM.
"""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from recallboard_runner.llm.embedding.hub import derived_file
from recallboard_runner.llm.embedding.minilm import MiniLM, tokenizer
from recallboard_runner.llm.embedding.vectors import Vectors, unit_length
from recallboard_runner.words import split

# In MiniLM's vocabulary, whole words start here and run from the commonest to the rarest.
_FIRST_WORD = 1996
_TEXTS_AT_ONCE = 4096


class StaticVectors:
    def __init__(self) -> None:
        self._table, token_ids = _token_table().astype(np.float32), tokenizer()
        self._table -= self._table[_FIRST_WORD:].mean(axis=0)
        self._tokens = lru_cache(300_000)(lambda word: tuple(token_ids(word)[1:-1]))

    def embed(self, texts: Sequence[str]) -> Vectors:
        starts = range(0, len(texts), _TEXTS_AT_ONCE)
        return np.concatenate([self._embed(texts[at : at + _TEXTS_AT_ONCE]) for at in starts])

    def _embed(self, texts: Sequence[str]) -> Vectors:
        if all(map(str.isalpha, texts)):  # A vocabulary.
            return self._word_vectors([text.lower() for text in texts])[0]
        counts = [Counter(split(text.lower())) for text in texts]
        rows = {word: row for row, word in enumerate(dict.fromkeys(chain(*counts)))}
        vectors, weights = self._word_vectors(rows)
        used = np.fromiter(map(rows.__getitem__, chain(*counts)), np.intp)
        times = np.fromiter(chain(*(each.values() for each in counts)), np.float32)
        return _sums(vectors, used, np.sqrt(times) * weights[used], map(len, counts))

    def _word_vectors(self, words: Iterable[str]) -> tuple[Vectors, Vectors]:
        """A word's weight stands in for its rarity, which a text on its own does not show."""
        tokens = list(map(self._tokens, words))
        used = np.fromiter(chain.from_iterable(tokens), np.intp)
        ranks = np.array([each[0] if len(each) == 1 else len(self._table) for each in tokens])
        weights = (np.log(np.maximum(ranks - _FIRST_WORD, 0) + 8) / 10) ** 2
        vectors = _sums(self._table, used, np.ones(len(used), np.float32), map(len, tokens))
        return vectors, weights.astype(np.float32)


def _sums(vectors: Vectors, used: Any, weights: Vectors, sizes: Iterable[int]) -> Vectors:
    """A weighted sum for each run of `used`, of length 1."""
    from scipy.sparse import csr_array

    starts = np.cumsum([0, *sizes])
    return unit_length(
        csr_array((weights, used, starts), (len(starts) - 1, len(vectors))) @ vectors
    )


def _token_table() -> Any:
    """Made once on a machine, in some ten seconds, and kept beside the downloaded models."""
    path = derived_file(f"{MiniLM.identity.replace('/', '-')}.npy")
    with suppress(OSError, ValueError, EOFError):
        return np.load(path)
    with closing(MiniLM()) as model:
        table = model.token_vectors().astype(np.float16)
    with suppress(OSError):  # Without a cache, each run makes its own.
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(unfinished := path.with_suffix(f".{os.getpid()}.npy"), table)
        unfinished.replace(path)
    return table
