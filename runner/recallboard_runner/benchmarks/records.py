"""Nested dataset records, read field by field so that each fault names its place."""

import ast
import json
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from recallboard_runner.files import iter_records, load_json, values
from recallboard_runner.files.tables import file_kind, parquet_rows
from recallboard_store.errors import InputError


@dataclass(frozen=True, slots=True)
class Node:
    """A JSON value and its place in a file. Field names match whatever their case and spacing."""

    value: Any
    place: str

    def fault(self, what: str) -> InputError:
        advice = "Check that the file is in this benchmark's format (docs/reference/benchmarks.md)."
        return InputError(f"{self.place} {what}. {advice}")

    def fields(self) -> Mapping[str, Any]:
        if not isinstance(self.value, Mapping):
            raise self.fault("must be an object with named fields")
        return self.value

    def get(self, name: str) -> "Node":
        """A field that may be absent. It then reads as null: no text, no items."""
        keys = [name] if name in self.fields() else values.matching(self.value, [name])
        return Node(self.value[keys[0]] if keys else None, f"{self.place}, '{name}'")

    def __getitem__(self, name: str) -> "Node":
        if values.is_blank((field := self.get(name)).value):
            raise self.fault(f"has no '{name}'")
        return field

    def __iter__(self) -> Iterator["Node"]:
        if not isinstance(self.value, list | None):
            raise self.fault("must be a list")
        for number, each in enumerate(self.value or (), 1):
            yield Node(each, f"{self.place} item {number}")

    def text(self) -> str:
        return values.as_text(self.value) or ""

    def texts(self) -> list[str]:
        """Every text and number inside any nesting of lists and objects."""
        inner = list(self.value.values()) if isinstance(self.value, Mapping) else self.value
        if isinstance(inner, list):
            return [text for each in inner for text in Node(each, self.place).texts()]
        return [text] if (text := self.text()) else []

    def flag(self) -> bool | None:
        return values.as_flag(self.value, self.place)

    def number(self) -> float | None:
        return values.as_number(self.value, self.place)

    def date(self) -> datetime | None:
        return None if values.is_blank(self.value) else values.parse_date(self.value, self.place)

    def decoded(self) -> "Node":
        """Some datasets hold a structure as a string, printed by Python or as JSON."""
        if not isinstance(self.value, str):
            return self
        with suppress(ValueError, RecursionError):
            return Node(json.loads(self.value), self.place)
        try:
            with warnings.catch_warnings(action="ignore"):  # Stray backslashes in the text.
                return Node(ast.literal_eval(self.value.strip()), self.place)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            raise self.fault("is neither JSON nor a Python literal") from None


def whole_file(path: Path) -> Node:
    return Node(load_json(path), str(path))


def file_records(path: Path, columns: Sequence[str] = ()) -> Iterator[Node]:
    """Streams JSON, JSONL or Parquet. Of a Parquet file only `columns` are read."""
    rows = parquet_rows(path, columns) if file_kind(path) == "parquet" else iter_records(path)
    return (Node(each, f"{path}, record {number}") for number, each in enumerate(rows, 1))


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
