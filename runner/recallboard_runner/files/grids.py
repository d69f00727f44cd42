"""The header and rows of a CSV file or a workbook, below whatever title it has."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from recallboard_runner.files import number_formats
from recallboard_runner.files import text as binary
from recallboard_runner.files import text as limits
from recallboard_runner.files.columns import Wanted, folded
from recallboard_runner.files.notes import Tally
from recallboard_runner.files.text import empty_file, read_lines
from recallboard_runner.files.totals import Totals
from recallboard_runner.files.values import Formatted, is_blank
from recallboard_store.errors import InputError

NumberedRow = tuple[int, Sequence[Any]]

_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 50


class Grid(NamedTuple):
    source: str
    header: Sequence[Any]
    rows: Iterable[NumberedRow]
    # A workbook's rows end wherever their last cell is.
    ragged: bool = False


def check_length(rows: int, place: str) -> None:
    if rows > limits.TABLE_ROWS:
        raise InputError(f"{place}: a table can have at most {limits.TABLE_ROWS:,} rows. Split it.")


def grids_of(path: Path, wanted: Wanted, tally: Tally, *, workbook: bool) -> list[Grid]:
    found = (
        _workbook_grids(path, wanted, tally) if workbook else [_delimited_grid(path, wanted, tally)]
    )
    if len(found[0].header) > limits.TABLE_COLUMNS:
        raise InputError(
            f"{found[0].source} has more than {limits.TABLE_COLUMNS:,} columns, which is the "
            "limit. Check that it is the right file."
        )
    return found


def data_rows(
    grid: Grid, read: Collection[int], tally: Tally
) -> Iterator[tuple[str, Sequence[Any]]]:
    """Without blank rows, repeated headers and totals. `read` are the columns that matter."""
    totals, width, needed = Totals(), len(grid.header), max(read, default=-1) + 1
    headings = [(at, folded(grid.header[at])) for at in read]
    for number, row in grid.rows:
        # Text pasted from a chat may end with a Markdown fence.
        if all(is_blank(cell) or cell == "```" for cell in row):
            continue
        place = f"{grid.source}, row {number}"
        if not grid.ragged and not all(map(is_blank, row[width:])):
            raise InputError(
                f"{place} has {len(row)} cells, and the header has {width}. "
                "Put quotation marks around text that contains the separator."
            )
        short = len(row) < needed
        if len(read) > 1 and not short and all(folded(row[at]) == name for at, name in headings):
            tally.add("Skipped {}", "repeated header", place)
        elif (kind := totals.kind(row)) == "total":
            tally.add("Skipped {} of totals", "row", place)
        else:
            if kind == "doubtful":
                tally.add("Kept {} labelled as a total, as it does not add up", "row", place)
            if short and not grid.ragged:
                tally.add("Read {} with fewer cells than the header", "row", place)
            yield place, row


def _delimited_grid(path: Path, wanted: Wanted, tally: Tally) -> Grid:
    lines = read_lines(path)
    # The default, 128 kB, is less than a long conversation in one cell.
    csv.field_size_limit(limits.RECORD_BYTES)
    start = "".join(lines[:5000])[: limits.MEGABYTE]

    def best_header(delimiter: str) -> tuple[tuple[int, ...], NumberedRow]:
        rows = csv.reader(io.StringIO(start), delimiter=delimiter, skipinitialspace=True)
        return _likeliest_header(enumerate(rows, 1), wanted)

    headers = {delimiter: best_header(delimiter) for delimiter in _DELIMITERS}
    delimiter = max(headers, key=lambda each: headers[each][0])
    if len(lines) > limits.TABLE_ROWS:
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        check_length(sum(1 for _ in islice(rows, limits.TABLE_ROWS + 1)), str(path))
    header_number, header = headers[delimiter][1]
    body = _delimited_rows(path, lines, delimiter, header_number, len(header), tally)
    return Grid(str(path), header, body)


def _delimited_rows(
    path: Path, lines: list[str], delimiter: str, after: int, width: int, tally: Tally
) -> Iterator[NumberedRow]:
    at = number = 0
    while at < len(lines):
        number += 1
        rest = (lines[each] for each in range(at, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True)
        row = next(reader)
        taken = lines[at : at + reader.line_num]
        if number > after and '"' in taken[0]:
            place = f"{path}, row {number}"
            if _quotes_are_text(taken, delimiter, width, place, tally):
                tally.add("Read the quotation marks of {} as text", "row", place)
                row, taken = taken[0].rstrip("\n").split(delimiter), taken[:1]
        # Freed as they are read, so that a large file is not held twice.
        lines[at : at + len(taken)] = [""] * len(taken)
        at += len(taken)
        if number > after:
            yield number, row


def _quotes_are_text(
    lines: list[str], delimiter: str, width: int, place: str, tally: Tally
) -> bool:
    """Whether to split the first line as it stands. Many programs write TSV with no quoting."""
    whole_rows = [line.count(delimiter) == width - 1 for line in lines if line.strip()]
    if _well_quoted(lines, delimiter):
        if len(lines) == 1 or width == 1 or not all(whole_rows):
            return False
        if delimiter != "\t":
            tally.add("Read {} over several lines that each look like a row", "quoted cell", place)
        return delimiter == "\t"
    if whole_rows[0] and (delimiter == "\t" or lines[0].count('"') % 2 == 0):
        return True
    raise InputError(
        f"{place}: a quotation mark is never closed, or the file is truncated. "
        'Close it, and write a quotation mark inside a cell as "".'
    )


def _well_quoted(lines: list[str], delimiter: str) -> bool:
    # Spaces that pad a column are no fault.
    text = re.sub(rf'" +(?={re.escape(delimiter)}|$)', '"', "".join(lines), flags=re.MULTILINE)
    try:
        list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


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


def _workbook_grids(path: Path, wanted: Wanted, tally: Tally) -> list[Grid]:
    """The sheets that have the wanted columns, or else the one that comes closest."""
    sheets = _sheets(path, tally)
    if not sheets:
        raise empty_file(path)
    depth = 1 if wanted.required else 2
    fits = []
    for name, rows in sheets.items():
        fit, (number, header) = _likeliest_header(enumerate(rows, 1), wanted)
        source = f"{path}, sheet '{name}'" if len(sheets) > 1 else str(path)
        body = enumerate(rows[number:], number + 1)
        fits.append((fit[:depth], Grid(source, header, body, ragged=True)))
    best = max(fit for fit, _ in fits)
    return [grid for fit, grid in fits if fit == best]


def _cell(cell: Any, path: Path, tally: Tally) -> Any:
    if cell.value is None:
        return None
    try:
        shown = number_formats.shown(cell.value, cell.number_format or "General")
    except ValueError:
        place = f"{path}, cell {cell.coordinate}"
        tally.add("Read {} by value, since the number format is an unusual one", "cell", place)
        return cell.value
    return Formatted(cell.value, shown) if shown else cell.value


def _sheets(path: Path, tally: Tally) -> dict[str, list[Sequence[Any]]]:
    import openpyxl

    content = io.BytesIO(binary.read_bytes(path))
    try:
        with zipfile.ZipFile(content) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > limits.WHOLE_FILE_BYTES:
                raise binary.too_large(path, limits.WHOLE_FILE_BYTES)
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
            sheets: dict[str, list[Sequence[Any]]] = {}
            for sheet in sorted(book.worksheets, key=lambda each: each.sheet_state != "visible"):
                # Some programs record a wrong size, which would cut the sheet short.
                sheet.reset_dimensions()
                rows = ([_cell(each, path, tally) for each in row] for row in sheet.iter_rows())
                sheets[sheet.title] = list(islice(rows, limits.TABLE_ROWS + 1))
                check_length(len(sheets[sheet.title]), str(path))
    except InputError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl share no base class
        raise InputError(
            f"{path} is not an xlsx workbook, or is damaged ({error}). Save it as xlsx or CSV."
        ) from error
    return {name: rows for name, rows in sheets.items() if any(map(any, rows))}
