"""Stemmed content words, for keyword search and the extractive reader."""

import re
import threading

import Stemmer

_WORD = re.compile(r"\w\w+|\d")
# Chinese and Japanese are written without spaces, so each character counts as a word.
_UNSPACED = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]")
# The short English list that Lucene and bm25s use.
_STOP_WORDS = frozenset(
    {"an", "and", "are", "as", "at", "be", "but", "by", "for", "if", "in", "into", "is", "it"}
    | {"no", "not", "of", "on", "or", "such", "that", "the", "their", "then", "there", "these"}
    | {"they", "this", "to", "was", "will", "with"}
)
_local = threading.local()


def stems(text: str) -> list[str]:
    if not hasattr(_local, "stemmer"):
        _local.stemmer = Stemmer.Stemmer("english", 100_000)  # One may not serve two threads.
    characters = []
    if not text.isascii() and (characters := _UNSPACED.findall(text)):
        text = _UNSPACED.sub(" ", text)
    words = [word for word in _WORD.findall(text.lower()) if word not in _STOP_WORDS]
    return [*_local.stemmer.stemWords(words), *characters]
