"""Matches a file's headings to the fields that a reader wants. Every reader goes through here."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from recallboard_store.errors import InputError

# For each field, the headings that are accepted for it, best first. `()` means its own name.
Columns = Mapping[str, Sequence[str]]

_NOT_PART_OF_A_NAME = re.compile(r"[\W_]+")


def keyword(text: str) -> str:
    """The same for every way to type one word."""
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".")


def folded(name: object) -> str:
    """`Question ID`, `question_id` and `questionId` are one name."""
    text = "" if name is None else str(name)
    return _folded(text) if len(text) < 64 else _folded.__wrapped__(text)


@lru_cache(4096)
def _folded(text: str) -> str:
    return _NOT_PART_OF_A_NAME.sub("", keyword(text))


def matching(headings: Collection[str], accepted: Iterable[str]) -> list[str]:
    """The headings that are accepted, best first."""
    return [each for one in map(folded, accepted) for each in headings if folded(each) == one]


def match(headings: Collection[str], columns: Columns) -> dict[str, list[str]]:
    """The fields that are present, each with its headings."""
    found = {name: matching(headings, accepted or [name]) for name, accepted in columns.items()}
    return {name: present for name, present in found.items() if present}


def flattened(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A field inside an object has the heading `outer.inner`."""
    for key, value in record.items():
        yield f"{prefix}{key}", value
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")


def listed(headings: Iterable[str]) -> str:
    return ", ".join(each[:40] for each in list(headings)[:30]) or "none"


def parse_columns(pairs: Iterable[str]) -> dict[str, str]:
    """From `--column FIELD=HEADING`. An empty heading says that the file has no such column."""
    columns = {}
    for pair in pairs:
        name, equals, heading = map(str.strip, pair.partition("="))
        if not equals:
            raise InputError(f"Cannot read --column {pair}. Give FIELD=HEADING.")
        columns[name] = heading
    return columns
