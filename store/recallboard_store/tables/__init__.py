"""A table with its caveats. The terminal, the pages, the exports and the report only render it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from recallboard_store.caveats import Run, run_caveats
from recallboard_store.display import MISSING, Heading
from recallboard_store.figures import Column, Row
from recallboard_store.format.stored_run import records_of

if TYPE_CHECKING:
    import pandas as pd

Rows: TypeAlias = "Sequence[Row] | pd.DataFrame"


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    # A row with a `section` starts a part of the table under that heading.
    rows: Rows
    notes: Sequence[str] = ()
    # The runs that it concerns, whose caveats it carries.
    runs: Sequence[Run] = ()
    # What it shows, in a sentence or two above it.
    lead: str = ""
    # The rows for programs, if they have more than the columns.
    data: Callable[[], Rows] | None = None
    # The tables that people read in its place, if one will not do.
    parts: Sequence["Table"] = ()

    @property
    def caveats(self) -> list[str]:
        return list(dict.fromkeys([*self.notes, *run_caveats(self.runs)]))

    @property
    def pages(self) -> Sequence["Table"]:
        return self.parts or [self]

    def some_rows(self, part: slice = slice(None)) -> Sequence[Row]:
        rows = self.rows
        return rows[part] if isinstance(rows, Sequence) else records_of(rows.iloc[part])

    def filled(self, rows: Sequence[Row]) -> list[Column]:
        """The columns, and the lines below them, that say something about these rows."""
        return [
            each if each.below and says_something(each.below, rows) else replace(each, below=None)
            for each in self.columns
            if says_something(each, rows)
        ]

    def cells(self) -> tuple[list[Column], list[list[str]]]:
        """For people: every column side by side, and each row's texts."""
        rows = self.some_rows()
        shown = _flat(self.filled(rows))
        lines: list[list[str]] = []
        for row in rows:
            if section := row.get("section"):
                lines.append([Heading(section), *[""] * (len(shown) - 1)])
            lines.append([column.text(row) for column in shown])
        return shown, lines

    def records(self) -> tuple[list[str], Sequence[Row]]:
        """For programs: the keys, and rows with every digit. An interval takes two keys."""
        rows = self.data() if self.data else self.rows
        if not isinstance(rows, Sequence):
            return list(map(str, rows.columns)), records_of(rows.rename(columns=str))
        if not self.data:
            rows = [{each.key: each.value(row) for each in _flat(self.columns)} for row in rows]
        rows = [{k: v for pair in row.items() for k, v in _split(*pair)} for row in rows]
        keys = dict.fromkeys(key for row in rows for key in row)
        return list(keys) or [column.key for column in self.columns], rows


def says_something(column: Column, rows: Sequence[Row]) -> bool:
    return not rows or any(column.text(row) not in (MISSING, column.usual) for row in rows)


def _flat(columns: Sequence[Column]) -> list[Column]:
    return [each for column in columns for each in (column, column.below) if each]


def _split(key: str, value: Any) -> Iterable[tuple[str, Any]]:
    if (key == "ci" or key.endswith("interval")) and not isinstance(value, str):
        return zip((f"{key}_low", f"{key}_high"), value or (None, None), strict=True)
    return [(key, value)]
