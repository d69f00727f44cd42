"""Rows from CSV, TSV, xlsx, JSON, JSONL or Parquet, told apart by content."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

from recallboard_runner import files
from recallboard_runner.files import MEGABYTE, NothingFoundError, byte_chunks, past_limit, values
from recallboard_runner.files.notes import Tally, note
from recallboard_runner.files.values import Columns, flattened, folded, listed, match
from recallboard_store.errors import InputError

ROWS, WIDTH, FILE_BYTES = 2_000_000, 2_000, 512 * MEGABYTE
_ROWS_ABOVE_HEADER = 50
# A JSON file may wrap its rows in one object, under one of these names.
_ROW_LISTS = {"rows", "cases", "results", "data", "items", "records", "questions"}
_TOTALS = {"total", "totals", "subtotal", "grandtotal", "average", "overall", "summe", "gesamt"}
# A row with one of these labels is data, unless its figures add up.
_PERHAPS_TOTALS = {"sum", "mean", "avg", "accuracy", "gesamtergebnis", "mittelwert", "durchschnitt"}
_PERHAPS_TOTALS |= {"somme", "moyenne", "suma", "promedio", "totale", "totaal", "合计", "合計"}
_WORD = re.compile(r"[^\W\d]{4}")
_PLAIN_FORMATS = ("General", "0", "@")
_JSON_START = re.compile(r'[\s\ufeff]*(\{|\[\s*([\[\]{"]|$))')

# Each row's place, and its cells by heading.
Rows = Iterator[tuple[str, Any]]


@dataclass(slots=True)
class Row:
    """A blank cell and a column that the file lacks both read as None."""

    place: str
    cells: dict[str, Any]
    # All the file's cells, by their own headings.
    source: Mapping[str, Any] = field(repr=False)
    table: "Table" = field(repr=False, compare=False)

    def get(self, name: str) -> Any:
        return self.cells.get(name)

    def text(self, name: str) -> str | None:
        return values.as_text(self.get(name))

    def key(self, name: str) -> str | None:
        """Text that is matched with other rows' text. An accent can be stored in two ways."""
        return (text := self.text(name)) and unicodedata.normalize("NFC", text)

    def required_text(self, name: str) -> str:
        if (text := self.text(name)) is None:
            raise InputError(f"{self.cell(name)} is empty. Fill it in, or remove the row.")
        return text

    def texts(self, name: str) -> list[str]:
        return values.as_texts(self.get(name))

    def flag(self, name: str) -> bool | None:
        return values.as_flag(self.get(name), self.cell(name))

    def number(self, name: str) -> float | None:
        cell = self.get(name)
        mark = self.table.decimal_mark(name) if isinstance(cell, str) else "."
        return values.as_number(cell, self.cell(name), mark)

    def moment(self, *names: str) -> datetime | None:
        """From the columns that hold its day and its time of day."""
        cells = [self.cells[name] for name in names if name in self.cells]
        return values.moment_of(cells, self.cell(names[0]), self.table.day_first(names[0]))

    def cell(self, name: str) -> str:
        return f"{self.place}, column '{self.table.columns.get(name, name)}'"


class Table:
    """Rows by field. `found` has each field's headings, best first."""

    def __init__(self, rows: Sequence[tuple[str, Any]], found: Mapping[str, list[str]]) -> None:
        self.columns = {name: headings[0] for name, headings in found.items()}
        self.rows: list[Row] = []
        self.day_first = cache(lambda name: values.day_comes_first(row.get(name) for row in self))
        self.decimal_mark = cache(self._decimal_mark)
        # Two spellings that never meet in a row are one field, as in two exports joined together.
        sources = [
            (name, other)
            for name, (best, *others) in found.items()
            for other in [*reversed(others), best]
            if other == best or not any(best in row and other in row for _, row in rows)
        ]
        tally = Tally()
        for place, row in rows:
            if cells := {name: row[at] for name, at in sources if not values.is_blank(row.get(at))}:
                self.rows.append(Row(place, cells, row, self))
            else:
                tally.add("Skipped {} with nothing in the columns that are read", "row", place)
        tally.report()

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def _decimal_mark(self, name: str) -> str | None:
        """As the column shows it, or else the rest of the table."""
        own = values.decimal_mark(row.get(name) for row in self)
        return own or values.decimal_mark(cell for row in self for cell in row.cells.values())


def read_table(path: Path, columns: Columns, required: Collection[str] = ()) -> Table:
    """Other columns are ignored. `outer.inner` names a field inside a JSON object."""
    rows = _json_rows(path) if file_kind(path) == "json" else sheet_rows(path, columns, required)
    return table_of(path, rows, columns, required)


def table_of(
    path: Path, objects: Iterable[tuple[str, Any]], columns: Columns, required: Collection[str]
) -> Table:
    rows = []
    for place, record in objects:
        if not isinstance(record, dict):
            raise InputError(f"{place}: each record must be an object with named fields.")
        rows.append((place, dict(flattened(record))))
    headings = dict.fromkeys(heading for _, row in rows for heading in row)
    found = match(headings, columns)
    if rows and (missing := [name for name in required if name not in found]):
        wanted = " or ".join(f"'{each}'" for each in columns[missing[0]] or missing[:1])
        present = listed(headings)
        raise NothingFoundError(f"{path} has no column {wanted}. Its columns are: {present}.")
    if not (table := Table(rows, found)).rows:
        raise NothingFoundError(f"{path} has no rows. Check that it is the right file.")
    return table


def file_kind(path: Path) -> Literal["xlsx", "zip", "parquet", "json", "delimited"]:
    start = next(byte_chunks(path), b"")
    if start.startswith(b"PK\x03\x04"):
        return "zip" if path.suffix.lower() == ".zip" else "xlsx"
    if start.startswith(b"PAR1"):
        return "parquet"
    named_json = any(each.lower() in files.JSON_SUFFIXES for each in path.suffixes[-2:])
    with files.open_text(path) as file:
        return "json" if named_json or _JSON_START.match(file.read(1000)) else "delimited"


def _check_rows(path: Path, count: int) -> None:
    if count > ROWS:
        raise past_limit(path, f"{ROWS:,} rows")


def json_rows(path: Path) -> Rows:
    """Records that will all be held in memory, so there is a limit to their number."""
    _check_rows(path, files.count_objects(path, ROWS))
    previous = 0
    for count, (line, record) in enumerate(files.numbered_records(path), 1):
        _check_rows(path, count)
        yield f"{path}, {f'record {count}' if line == previous else f'line {line}'}", record
        previous = line


def _json_rows(path: Path) -> Rows:
    records = json_rows(path)
    start = list(islice(records, 2))
    wrapper = start[0][1] if len(start) == 1 and isinstance(start[0][1], dict) else {}
    lists = {
        key: rows
        for key, rows in wrapper.items()
        if folded(key) in _ROW_LISTS and isinstance(rows, list)
        if all(isinstance(row, dict) for row in rows)
    }
    if not lists:
        return chain(start, records)
    key, *others = sorted(lists, key=lambda each: not lists[each])
    for other in filter(lists.get, others):
        note(f"Read the list '{key}' of {path}, and not its list '{other}'.")
    return ((f"{path}, entry {at} of '{key}'", row) for at, row in enumerate(lists[key], 1))


def sheet_rows(path: Path, columns: Columns, required: Collection[str] = ()) -> Rows:
    """As `table_rows`, for a table of figures, in which a row of totals could pass for data."""
    above: list[dict[str, Any]] = []
    labels, last_total = _TOTALS | _PERHAPS_TOTALS, 0
    for place, cells in table_rows(path, columns, required):
        others = {name: text for name, cell in cells.items() if (text := values.as_text(cell))}
        first = others.pop(next(iter(others))) if others else ""
        if above and folded(first) in labels and not _WORD.search(" ".join(others.values())):
            # A row with every cell filled may be a question about totals.
            lacking = not required or len(others) + 1 < len(cells)
            if lacking and (_adds_up(others, above[last_total:]) or _adds_up(others, above)):
                note(f"Skipped {place}, which adds up the rows above it.")
                last_total = len(above)
                continue
            if folded(first) in _TOTALS:
                raise InputError(
                    f"{place} is labelled '{first}', so it could be a row of totals. "
                    "Remove the row, or give it another name."
                )
        labels.discard(folded(first))  # It is one of this column's ordinary values.
        above.append(cells)
        yield place, cells


def _adds_up(figures: Mapping[str, str], rows: Sequence[Mapping[str, Any]]) -> bool:
    """A 0 or a 1 alone proves nothing, since it may be a verdict."""
    telling = any(values.number_in(each) not in (0, 1) for each in figures.values())
    return telling and all(values.adds_up(figures[e], (row[e] for row in rows)) for e in figures)


def table_rows(
    path: Path, columns: Columns, required: Collection[str] = (), *, all_sheets: bool = False
) -> Rows:
    """Streams a table that is not JSON. `columns` serve to find the header below any title."""
    kind = file_kind(path)
    if kind == "parquet":
        return ((f"{path}, row {at}", row) for at, row in enumerate(parquet_rows(path), 1))
    if kind == "delimited":
        return _delimited_rows(path, columns, required)
    return _workbook_rows(path, columns, required, all_sheets)


def _header(
    rows: Iterable[Sequence[Any]], columns: Columns, required: Collection[str]
) -> tuple[tuple[int, int, int], int]:
    """How well the likeliest row fits, and how many rows stand above it."""
    fits = [((0, 0, 0), 0)]
    with suppress(csv.Error):
        for above, row in enumerate(islice(rows, _ROWS_ABOVE_HEADER + 1)):
            names = [str(cell)[:200] for cell in row[:WIDTH] if not values.is_blank(cell)]
            found = match(names, columns)
            fits.append(((len(found.keys() & required), len(found), min(len(names), 2)), above))
    return max(fits, key=lambda each: each[0])


def _below_header(
    source: str, rows: Iterable[Sequence[Any]], above: int, columns: Columns, *, ragged: bool
) -> Rows:
    """A workbook is `ragged`: its rows end wherever their last cell is."""
    numbered = islice(enumerate(rows, 1), above, None)
    _, first = next(numbered, (0, []))
    if any(first[WIDTH:]):
        raise past_limit(source, f"{WIDTH:,} columns")
    header = [values.as_text(cell) or "" for cell in first[:WIDTH]]
    for best, *others in match(header, columns).values():
        if folded(best) in map(folded, others):
            raise InputError(f"{source} has more than one column named '{best}'. Rename one.")
    places = {name: header.index(name) for name in header if name}
    tally, count = Tally(), 0
    for number, row in numbered:
        # Text pasted from a chat may end with a Markdown fence.
        if all(values.is_blank(cell) or cell == "```" for cell in row):
            continue
        place = f"{source}, row {number}"
        if not ragged and not all(map(values.is_blank, row[len(header) :])):
            raise InputError(
                f"{place} has {len(row)} cells, and the header has {len(header)}. "
                "Put quotation marks around text that contains the separator."
            )
        cells = {name: row[at] if at < len(row) else None for name, at in places.items()}
        if len(cells) > 1 and all(values.as_text(cell) == name for name, cell in cells.items()):
            tally.add("Skipped {}", "repeated header", place)
            continue
        if not ragged and None in cells.values():
            tally.add("Read {} with fewer cells than the header", "row", place)
        count += 1
        yield place, cells
    tally.report()
    if not count:
        raise NothingFoundError(f"{source} has no rows below its header: {listed(places)}.")


def _delimited_rows(path: Path, columns: Columns, required: Collection[str]) -> Rows:
    size = sum(map(len, byte_chunks(path, FILE_BYTES)))
    with files.open_text(path) as file:
        if not (start := file.read(MEGABYTE)).strip():
            raise files.empty_file(path)
    csv.field_size_limit(longest := files.RECORD_BYTES // 4)

    def parsed(text: Iterable[str], separator: str, strict: bool = False) -> Any:
        return csv.reader(text, delimiter=separator, skipinitialspace=True, strict=strict)

    def lines() -> Iterator[str]:
        with files.open_text(path) as file:
            while line := file.readline(longest):
                if len(line) == longest:
                    raise past_limit(path, f"{longest // MEGABYTE} MB a line")
                yield line

    def rows() -> Iterator[list[str]]:
        reader, line = parsed(lines(), separator, strict=True), 0
        try:
            for row in reader:
                line = reader.line_num
                yield row
        except csv.Error as error:
            raise InputError(
                f"{path}, line {line + 1}: a quotation mark is never closed, or stands within "
                f'a cell ({error}). Quote the whole cell, and write the mark inside it as "".'
            ) from None

    fits = {each: _header(parsed(io.StringIO(start), each), columns, required) for each in ",;\t|"}
    separator = max(fits, key=lambda each: fits[each][0])
    if size > ROWS and sum(max(map(each.count, b"\r\n")) for each in byte_chunks(path)) > ROWS:
        _check_rows(path, sum(1 for _ in islice(rows(), ROWS + 1)))
    yield from _below_header(str(path), rows(), fits[separator][1], columns, ragged=False)


def _workbook_rows(
    path: Path, columns: Columns, required: Collection[str], all_sheets: bool
) -> Rows:
    """Of the sheets that have the wanted columns, or else of the one that comes closest."""
    import openpyxl

    content = io.BytesIO(b"".join(byte_chunks(path, FILE_BYTES)))
    try:
        if sum(entry.file_size for entry in zipfile.ZipFile(content).infolist()) > FILE_BYTES:
            raise past_limit(path, f"{FILE_BYTES // MEGABYTE} MB")
        warnings.filterwarnings("ignore", module="openpyxl")
        book = openpyxl.load_workbook(content, read_only=True, data_only=True)
        sheets = sorted(book.worksheets, key=lambda sheet: sheet.sheet_state != "visible")
        fits = [_header(_cells(path, sheet), columns, required) for sheet in sheets]
        depth = 1 if required else 2
        best = max(fit[:depth] for fit, _ in fits)
        chosen = [(s, at) for s, (fit, at) in zip(sheets, fits, strict=True) if fit[:depth] == best]
        for number, (sheet, above) in enumerate(chosen):
            source = f"{path}, sheet '{sheet.title}'" if len(sheets) > 1 else str(path)
            if number == 0 or (all_sheets and any(best)):
                yield from _below_header(source, _cells(path, sheet), above, columns, ragged=True)
            elif any(best):
                note(f"Did not read {source}, which has the same columns as an earlier sheet.")
    except InputError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl share no base class
        raise InputError(
            f"{path} is not an xlsx workbook, or is damaged ({error}). Save it as xlsx or CSV."
        ) from error


def _cells(path: Path, sheet: Any) -> Iterator[list[Any]]:
    def value(cell: Any) -> Any:
        is_plain = type(cell.value) not in (int, float) or cell.number_format in _PLAIN_FORMATS
        return cell.value if is_plain else values.Formatted(cell.value)

    sheet.reset_dimensions()  # Some programs record a wrong size, which would cut the sheet short.
    for number, row in enumerate(sheet.iter_rows()):
        if number > ROWS or any(cell.value is not None for cell in row[WIDTH:]):
            raise past_limit(path, f"{ROWS:,} rows and {WIDTH:,} columns")
        yield list(map(value, row[:WIDTH]))


def parquet_rows(path: Path, columns: Collection[str] | None = None) -> Iterator[dict[str, Any]]:
    """With `columns`, a dataset of any size. One of its rows can hold ten million tokens."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    source = io.BytesIO(b"".join(byte_chunks(path, FILE_BYTES))) if files.is_gzipped(path) else path
    try:
        with pq.ParquetFile(source) as file:
            if columns is None:
                if not file.metadata.num_rows:
                    raise NothingFoundError(f"{path} has no rows.")
                _check_rows(path, file.metadata.num_rows)
                size = 0
                # A value is stored once, however often it occurs, so only reading tells the size.
                for batch in file.iter_batches(16):
                    size += sum(map(_size, batch.columns))
                    if size > FILE_BYTES:
                        raise MemoryError
            present = [name for name in file.schema_arrow.names if name in (columns or ())]
            for batch in file.iter_batches(1024 if columns is None else 1, columns=present or None):
                yield from batch.to_pylist(maps_as_pydicts="lossy")
    except MemoryError:
        raise past_limit(path, f"{FILE_BYTES // MEGABYTE} MB") from None
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path} is a truncated or damaged Parquet file ({error}).") from error


def _size(column: Any) -> int:
    plain = column.dictionary_decode() if hasattr(column, "dictionary") else column
    return int(plain.get_total_buffer_size())
