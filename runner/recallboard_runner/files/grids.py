"""The header and rows of a CSV file or a workbook, below whatever title it has."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from recallboard_runner.files import binary, limits
from recallboard_runner.files.cells import is_blank
from recallboard_runner.files.headers import Wanted
from recallboard_runner.files.text import empty_file, read_text
from recallboard_store.errors import InputError

NumberedRow = tuple[int, Sequence[Any]]

_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 50


class Grid(NamedTuple):
    source: str
    header: Sequence[Any]
    rows: Iterable[NumberedRow]


def check_length(rows: int, place: str) -> None:
    if rows > limits.TABLE_ROWS:
        raise InputError(f"{place}: a table can have at most {limits.TABLE_ROWS:,} rows. Split it.")


def delimited_grid(path: Path, wanted: Wanted) -> Grid:
    text = read_text(path)
    # The default, 128 kB, is less than a long conversation in one cell.
    csv.field_size_limit(limits.RECORD_BYTES)
    start = text[: limits.MEGABYTE]

    def best_header(delimiter: str) -> tuple[tuple[int, ...], NumberedRow]:
        rows = csv.reader(io.StringIO(start), delimiter=delimiter, skipinitialspace=True)
        return _likeliest_header(enumerate(rows, 1), wanted)

    headers = {delimiter: best_header(delimiter) for delimiter in _DELIMITERS}
    delimiter = max(headers, key=lambda each: headers[each][0])
    if text.count("\n") > limits.TABLE_ROWS:
        rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        check_length(sum(1 for _ in islice(rows, limits.TABLE_ROWS + 1)), str(path))
    header_number, header = headers[delimiter][1]
    return Grid(str(path), header, _delimited_rows(path, text, delimiter, header_number))


def _delimited_rows(path: Path, text: str, delimiter: str, after: int) -> Iterator[NumberedRow]:
    lines = io.StringIO(text).readlines()
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    first_line = 0
    for number, row in enumerate(reader, 1):
        if number > after:
            # A quote left open takes in the rows below it, so only a strict reading can be trusted.
            if any("\n" in cell for cell in row) or reader.line_num == len(lines):
                _check_quotes(lines[first_line : reader.line_num], delimiter, path, number)
            yield number, row
        first_line = reader.line_num


def _check_quotes(lines: list[str], delimiter: str, path: Path, number: int) -> None:
    if len(lines) == 1 and lines[0].count('"') % 2 == 0:
        return
    trimmed = [line.rstrip() + "\n" for line in lines]
    try:
        list(csv.reader(trimmed, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        raise InputError(
            f"{path}, row {number}: a quotation mark is never closed, or the file is truncated. "
            'Close it, and write a quotation mark inside a cell as "".'
        ) from None


def _likeliest_header(
    rows: Iterable[NumberedRow], wanted: Wanted
) -> tuple[tuple[int, ...], NumberedRow]:
    """The first row that names most of the wanted columns, or failing that the widest."""
    scored: list[tuple[tuple[int, ...], NumberedRow]] = [((0, 0, 0), (0, []))]
    with suppress(csv.Error):
        for number, row in islice(rows, _ROWS_ABOVE_HEADER + 1):
            required, known = wanted.fit(row[: limits.TABLE_COLUMNS])
            width = sum(not is_blank(cell) for cell in row)
            scored.append(((required, known, min(width, 2)), (number, row)))
    return max(scored, key=lambda each: each[0])


def workbook_grid(path: Path, wanted: Wanted) -> Grid:
    """The first sheet that has the wanted columns."""
    sheets = _sheets(path)
    if not sheets:
        raise empty_file(path)
    headers = {name: _likeliest_header(enumerate(rows, 1), wanted) for name, rows in sheets.items()}
    # With the required columns on two sheets, the first is meant.
    depth = 1 if wanted.required else 2
    name = max(headers, key=lambda each: headers[each][0][:depth])
    number, header = headers[name][1]
    source = f"{path}, sheet '{name}'" if len(sheets) > 1 else str(path)
    return Grid(source, header, enumerate(sheets[name][number:], number + 1))


def _sheets(path: Path) -> dict[str, list[Sequence[Any]]]:
    import openpyxl

    content = io.BytesIO(binary.read_bytes(path))
    try:
        with zipfile.ZipFile(content) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > limits.WHOLE_FILE_BYTES:
                raise binary.too_large(path, limits.WHOLE_FILE_BYTES)
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
            sheets = {}
            for sheet in sorted(book.worksheets, key=lambda each: each.sheet_state != "visible"):
                # Some programs record a wrong size, which would cut the sheet short.
                sheet.reset_dimensions()
                rows = sheet.iter_rows(values_only=True)
                sheets[sheet.title] = list(islice(rows, limits.TABLE_ROWS + 1))
                check_length(len(sheets[sheet.title]), str(path))
    except InputError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl share no base class
        raise InputError(
            f"{path} is not an xlsx workbook, or is damaged ({error}). Save it as xlsx or CSV."
        ) from error
    return {name: rows for name, rows in sheets.items() if any(map(any, rows))}
