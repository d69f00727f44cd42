"""Comparing texts by their words, for scorers that run without a model."""

import re
from functools import cache

import Stemmer


@cache
def _stop_words() -> frozenset[str]:
    from bm25s.stopwords import STOPWORDS_EN_PLUS

    # A negation changes what is said.
    return frozenset(STOPWORDS_EN_PLUS) - {"no", "not", "nor"}


def content_words(text: str) -> set[str]:
    """Stems without stop words, unless the text has nothing else."""
    words = re.findall(r"\w+", text.casefold())
    kept = [word for word in words if word not in _stop_words()] or words
    # A stemmer cannot be shared between threads.
    return set(Stemmer.Stemmer("english", 0).stemWords(kept))


def coverage(wanted: str, text: str) -> float:
    """The share of the content words of `wanted` that `text` has."""
    words = content_words(wanted)
    return len(words & content_words(text)) / len(words) if words else 0.0


def similarity(one: str, other: str) -> float:
    """Dice's coefficient over content words."""
    first, second = content_words(one), content_words(other)
    return 2 * len(first & second) / (len(first) + len(second)) if first and second else 0.0
