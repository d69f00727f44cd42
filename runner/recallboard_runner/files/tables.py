"""Rows from CSV, TSV, xlsx, JSON, JSONL or Parquet, told apart by content."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

from recallboard_runner.files import grids
from recallboard_runner.files import text as binary
from recallboard_runner.files import values as cells
from recallboard_runner.files import values as dates
from recallboard_runner.files.columns import Wanted, folded
from recallboard_runner.files.json_records import numbered_records
from recallboard_runner.files.notes import Tally, note
from recallboard_runner.files.parquet import parquet_rows
from recallboard_runner.files.text import text_chunks
from recallboard_store.errors import InputError

Columns = Mapping[str, Sequence[str]]
FileKind = Literal["xlsx", "zip", "parquet", "json", "delimited"]

# A JSON file may wrap its rows in one object, under one of these names.
_ROW_LISTS = {"rows", "cases", "results", "data", "items", "records", "questions"}
_JSON_START = re.compile(r'[\s\ufeff]*(\{|\[\s*([\[\]{"]|$))')


@dataclass
class Table:
    """`columns` maps each wanted column that is present to the file's own heading for it."""

    columns: dict[str, str]
    headings: list[str]
    rows: list["Row"] = field(default_factory=list)
    _day_first: dict[str, bool | None] = field(default_factory=dict)
    _decimal_marks: dict[str, str | None] = field(default_factory=dict)

    def __iter__(self) -> Iterator["Row"]:
        return iter(self.rows)

    def day_first(self, name: str) -> bool | None:
        if name not in self._day_first:
            self._day_first[name] = dates.day_comes_first(row.get(name) for row in self)
        return self._day_first[name]

    def decimal_mark(self, name: str) -> str | None:
        """As the column shows it, or else the rest of the table."""
        if name not in self._decimal_marks:
            elsewhere = (cell for row in self for cell in row.values.values())
            self._decimal_marks[name] = cells.decimal_mark(
                row.get(name) for row in self
            ) or cells.decimal_mark(filter(cells.is_decimal, elsewhere))
        return self._decimal_marks[name]


@dataclass(slots=True)
class Row:
    """A blank cell and a column that the file lacks both read as None."""

    place: str
    values: dict[str, Any]
    table: Table = field(repr=False, compare=False)

    def get(self, name: str) -> Any:
        return cells.stored(self.values.get(name))

    def text(self, name: str) -> str | None:
        """A workbook's cell reads as it is shown."""
        return cells.as_text(self.values.get(name))

    def key(self, name: str) -> str | None:
        """Text that is matched with other rows' text. An accent can be stored in two ways."""
        return (text := self.text(name)) and unicodedata.normalize("NFC", text)

    def label(self, name: str) -> str | None:
        return cells.as_label(self.values.get(name))

    def required_text(self, name: str) -> str:
        if (text := self.text(name)) is None:
            raise InputError(f"{self.cell(name)} is empty. Fill it in, or remove the row.")
        return text

    def texts(self, name: str) -> list[str]:
        return cells.as_texts(self.values.get(name))

    def flag(self, name: str) -> bool | None:
        return cells.as_flag(self.get(name), self.cell(name))

    def number(self, name: str) -> float | None:
        return cells.as_number(self.get(name), self.cell(name), self.table.decimal_mark(name))

    def date(self, name: str) -> datetime | None:
        return (moment := self.moment(name)) and moment.replace(tzinfo=None)

    def moment(self, name: str) -> datetime | None:
        """As `date`, with its time zone if it has one."""
        if self.get(name) is None:
            return None
        return dates.parse_moment(self.get(name), self.cell(name), self.table.day_first(name))

    def cell(self, name: str) -> str:
        return f"{self.place}, column '{self.table.columns.get(name, name)}'"


def file_kind(path: Path) -> FileKind:
    start = next(binary.byte_chunks(path), b"")
    if start.startswith(b"PK\x03\x04"):
        return "xlsx" if path.suffix.lower() != ".zip" else "zip"
    if start.startswith(b"PAR1"):
        return "parquet"
    named_json = {".json", ".jsonl", ".ndjson"} & {each.lower() for each in path.suffixes[-2:]}
    looks_like_json = _JSON_START.match(next(text_chunks(path), ""))
    return "json" if looks_like_json or named_json else "delimited"


def read_table(path: Path, columns: Columns, required: Collection[str] = ()) -> Table:
    """`columns` maps each name to its accepted headings, best first; `()` means the name itself.

    Other columns are ignored. `outer.inner` names a field inside a JSON object.
    """
    kind = file_kind(path)
    if kind in ("json", "parquet"):
        objects = _json_objects(path) if kind == "json" else _parquet_objects(path)
        return table_of_objects(path, objects, columns, required)
    wanted, tally = Wanted(columns, required), Tally()
    grid, *others = grids.grids_of(path, wanted, tally, workbook=kind != "delimited")
    for other in others:
        tally.add("Did not read {} with the same columns", "later sheet", other.source)
    positions = wanted.checked_positions(grid.header, grid.source)
    header = [cells.as_text(heading) or "" for heading in grid.header]
    table = Table({name: header[at] for name, at in positions.items()}, header)
    for place, row in grids.data_rows(grid, positions.values(), tally):
        _add(
            table, place, {name: row[at] for name, at in positions.items() if at < len(row)}, tally
        )
    tally.report()
    return _with_rows(table, grid.source)


def table_objects(path: Path, columns: Columns, best: str) -> Iterator[tuple[str, Any]]:
    """Streams the rows of a table that is not JSON, with all their cells by heading.

    `columns` serve to find the header. Of a workbook, every sheet with the column `best` is read.
    """
    kind, wanted, tally = file_kind(path), Wanted(columns, [best]), Tally()
    if kind == "parquet":
        yield from ((f"{path}, {place}", row) for place, row in _parquet_objects(path))
        return
    for grid in grids.grids_of(path, wanted, tally, workbook=kind != "delimited"):
        positions = Wanted(columns, ()).checked_positions(grid.header, grid.source)
        header = [cells.as_text(heading) or "" for heading in grid.header]
        for place, row in grids.data_rows(grid, set(positions.values()), tally):
            yield place, dict(zip(header, row, strict=False))
    tally.report()


def _parquet_objects(path: Path) -> Iterator[tuple[str, Any]]:
    return ((f"row {number}", row) for number, row in enumerate(parquet_rows(path), 1))


def table_of_objects(
    path: Path, objects: Iterable[tuple[str, Any]], columns: Columns, required: Collection[str] = ()
) -> Table:
    """As `read_table`, for objects from within a file, each with its place such as `case 3`."""
    wanted = Wanted(columns, required)
    accepted = {folded(each) for name, names in wanted.columns.items() for each in names or [name]}
    headings: dict[str, str] = {}
    kept: list[tuple[str, dict[str, Any]]] = []
    for within, record in objects:
        place = f"{path}, {within}"
        if not isinstance(record, dict):
            raise InputError(f"{place}: each record must be an object with named fields.")
        fields = {}
        for key, value in _flattened(record):
            headings.setdefault(heading := folded(key), key)
            if heading in accepted:
                fields[heading] = value
        kept.append((place, fields))
        grids.check_length(len(kept), place)
    if not kept:
        return _with_rows(Table({}, []), str(path))
    header = list(headings.values())
    positions = wanted.checked_positions(header, str(path))
    table = Table({name: header[at] for name, at in positions.items()}, header)
    shapes = {frozenset(fields) for _, fields in kept}
    keys = wanted.keys(table.columns, shapes)
    tally = Tally()
    for place, fields in kept:
        values = {name: fields[key] for key, name in keys if key in fields}
        _add(table, place, values, tally)
    tally.report()
    return _with_rows(table, str(path))


def _flattened(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        yield f"{prefix}{key}", value
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")


def _add(table: Table, place: str, values: Mapping[str, Any], tally: Tally) -> None:
    if filled := {name: value for name, value in values.items() if not cells.is_blank(value)}:
        table.rows.append(Row(place, filled, table))
    elif table.columns:
        tally.add("Skipped {} with nothing in the columns that are read", "row", place)


def _with_rows(table: Table, source: str) -> Table:
    # With none of the wanted columns there are no rows either; the caller knows what to suggest.
    if not table.rows and (table.columns or not table.headings):
        raise InputError(f"{source} has no rows. Check that it is the right file.")
    return table


def _json_objects(path: Path) -> Iterator[tuple[str, Any]]:
    records = numbered_records(path)
    start = list(islice(records, 2))
    if len(start) == 1 and isinstance(wrapper := start[0][1], dict):
        lists = [
            key
            for key, rows in wrapper.items()
            if folded(key) in _ROW_LISTS and isinstance(rows, list)
            if all(isinstance(row, dict) for row in rows)
        ]
        if lists:
            key, *others = sorted(lists, key=lambda each: not wrapper[each])
            for other in filter(wrapper.get, others):
                note(f"Read the list '{key}' of {path}, and not its list '{other}'.")
            yield from ((f"entry {at} of '{key}'", row) for at, row in enumerate(wrapper[key], 1))
            return
    previous = 0
    for count, (line, record) in enumerate(chain(start, records), 1):
        yield (f"record {count}" if line == previous else f"line {line}"), record
        previous = line
