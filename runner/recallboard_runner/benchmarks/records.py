"""Nested dataset records, read field by field so that each fault names its place."""

import ast
import json
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from recallboard_runner.files import iter_records
from recallboard_runner.files.tables import file_kind, parquet_rows
from recallboard_runner.files.values import (
    as_flag,
    as_number,
    as_text,
    is_blank,
    matching,
    parse_date,
)
from recallboard_store.errors import InputError

_CHECK_THE_FILE = (
    "Check that the file is in this benchmark's format (docs/reference/benchmarks.md)."
)


class Record:
    """A JSON object. Field names match whatever their case and spacing; null means absent."""

    def __init__(self, value: Any, place: str) -> None:
        if not isinstance(value, Mapping):
            raise InputError(f"{place} must be an object with named fields. {_CHECK_THE_FILE}")
        self.place = place
        self.fields: Mapping[str, Any] = value

    def get(self, name: str) -> Any:
        if name in self.fields:
            return self.fields[name]
        return next((self.fields[key] for key in matching(self.fields, [name])), None)

    def required(self, name: str) -> Any:
        if is_blank(value := self.get(name)):
            raise InputError(f"{self.place} has no '{name}'. {_CHECK_THE_FILE}")
        return value

    def text(self, name: str) -> str:
        return as_text(self.get(name)) or ""

    def required_text(self, name: str) -> str:
        self.required(name)
        return self.text(name)

    def flag(self, name: str) -> bool | None:
        return as_flag(self.get(name), self.at(name))

    def number(self, name: str) -> float | None:
        return as_number(self.get(name), self.at(name))

    def date(self, name: str) -> datetime | None:
        value = self.get(name)
        return None if is_blank(value) else parse_date(value, self.at(name))

    def values(self, name: str) -> list[Any]:
        return [] if (value := self.get(name)) is None else as_list(value, self.at(name))

    def texts(self, name: str) -> list[str]:
        """A list of texts. A lone text is a list of one."""
        return flat_texts(self.get(name))

    def records(self, name: str) -> list["Record"]:
        return as_records(self.values(name), self.at(name))

    def required_records(self, name: str) -> list["Record"]:
        self.required(name)
        return self.records(name)

    def at(self, name: str) -> str:
        return f"{self.place}, '{name}'"


def unique(name: str, seen: Counter[str]) -> str:
    """The name, with a number added from its second use on."""
    seen[name] += 1
    return name if seen[name] == 1 else f"{name}#{seen[name]}"


def text_field(record: Any, key: str) -> str:
    """The text exactly as it is. Numbers count as text, since some answers are integers."""
    value = record[key]
    if not isinstance(value, str | int | float):
        raise ValueError(f"'{key}' is not text")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def list_field(record: Any, key: str) -> list[Any]:
    value = record[key]
    if not isinstance(value, list):
        raise ValueError(f"'{key}' is not a list")
    return value


def as_list(value: Any, place: str) -> list[Any]:
    if not isinstance(value, list):
        raise InputError(f"{place} must be a list. {_CHECK_THE_FILE}")
    return value


def as_records(values: Any, place: str) -> list[Record]:
    items = enumerate(as_list(values, place), 1)
    return [Record(each, f"{place} item {number}") for number, each in items]


def flat_texts(value: Any) -> list[str]:
    """Every text and number inside any nesting of lists and objects."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list):
        return [text for each in value for text in flat_texts(each)]
    text = as_text(value)
    return [] if text is None else [text]


def decoded(value: Any, place: str) -> Any:
    """Some datasets hold a structure as a string, printed by Python or as JSON."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        pass
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Stray backslashes in the text.
            return ast.literal_eval(value.strip())
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise InputError(
            f"{place} is neither JSON nor a Python literal. {_CHECK_THE_FILE}"
        ) from None


def file_records(path: Path, columns: Sequence[str]) -> Iterator[Record]:
    """Streams JSON, JSONL or Parquet. Of a Parquet file only `columns` are read."""
    values = parquet_rows(path, columns) if file_kind(path) == "parquet" else iter_records(path)
    return (Record(each, f"{path}, record {number}") for number, each in enumerate(values, 1))
