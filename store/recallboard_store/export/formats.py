"""A table as the bytes of a file. Every format carries its title and caveats, scrubbed."""

import csv
import io
import json
import math
from collections.abc import Callable
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recallboard_store.errors import InputError, unknown_name
from recallboard_store.export import markup
from recallboard_store.export.scrub import scrub
from recallboard_store.tables import Table

CAVEATS_COLUMN = "table_caveats"
_FORMULA_STARTS = ("=", "+", "-", "@")
_EXCEL_ROWS = 1_048_576
_EXCEL_CELL_CHARACTERS = 32_767
_WIDEST_COLUMN = 60


class Format(NamedTuple):
    label: str
    suffix: str
    mime: str
    write: Callable[[Table], bytes]


class _Sheet(NamedTuple):
    """A table for programs. Cells hold JSON's types only."""

    title: str
    caveats: list[str]
    keys: list[str]
    rows: list[list[Any]]


def table_bytes(table: Table, format_name: str) -> bytes:
    if format_name not in FORMATS:
        raise unknown_name("format", format_name, FORMATS)
    return FORMATS[format_name].write(table)


def plain(value: Any) -> Any:
    """The value in JSON's types, with None for every kind of missing."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if value is pd.NA or value is pd.NaT:
        return None
    return value.isoformat() if isinstance(value, date) else str(value)


def json_bytes(value: Any) -> bytes:
    return (json.dumps(plain(value), indent=2, ensure_ascii=False) + "\n").encode(errors="replace")


def inert(text: str) -> str:
    """Spreadsheets run text that looks like a formula, unless an apostrophe comes first."""
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _sheet(table: Table) -> _Sheet:
    keys, records = table.records()
    rows = [[scrub(plain(record.get(key)), key) for key in keys] for record in records]
    caveats = [*table.lead.splitlines(), *table.caveats]
    return _Sheet(scrub(table.title), scrub(caveats), scrub(keys), rows)


def _text(cell: Any) -> str:
    """Numbers keep every digit."""
    return cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)


def _csv(table: Table) -> bytes:
    title, caveats, keys, rows = _sheet(table)
    if caveats:
        # In a column, because comment lines would break most CSV readers.
        keys, notes = [*keys, CAVEATS_COLUMN], " ".join([f"{title}.", *caveats])
        rows = [[*row, None if at else notes] for at, row in enumerate(rows)]
    output = io.StringIO()
    csv.writer(output).writerows(
        [
            "" if cell is None else inert(cell) if isinstance(cell, str) else _text(cell)
            for cell in row
        ]
        for row in [keys, *rows]
    )
    text = output.getvalue()
    # Without a byte order mark, Excel garbles everything outside ASCII.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig", errors="replace")


def _json(table: Table) -> bytes:
    title, caveats, keys, rows = _sheet(table)
    records = [dict(zip(keys, row, strict=True)) for row in rows]
    return json_bytes({"title": title, "caveats": caveats, "rows": records})


def _parquet(table: Table) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def column(cells: list[Any]) -> pa.Array:
        if not any(isinstance(cell, dict) for cell in cells):
            try:
                return pa.array(cells)
            except (pa.ArrowException, OverflowError):
                pass
        return pa.array([None if cell is None else _text(cell) for cell in cells], pa.string())

    title, caveats, keys, rows = _sheet(table)
    columns = [column([row[at] for row in rows]) for at in range(len(keys))]
    metadata, output = {"title": title, "caveats": json.dumps(caveats)}, io.BytesIO()
    pq.write_table(pa.table(columns, names=keys, metadata=metadata), output, compression="zstd")
    return output.getvalue()


def _xlsx(table: Table) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell
    from openpyxl.utils import get_column_letter

    title, caveats, keys, rows = _sheet(table)
    if len(rows) >= _EXCEL_ROWS:
        raise InputError(
            f"The table has {len(rows):,} rows, more than Excel holds. Export it as CSV or Parquet."
        )
    book, output = Workbook(write_only=True), io.BytesIO()

    def cell(value: Any) -> Any:
        if value is None or isinstance(value, int | float):
            return value
        text = WriteOnlyCell(book.worksheets[-1], ILLEGAL_CHARACTERS_RE.sub(" ", _text(value)))
        # Never a formula.
        text.data_type = "s"
        return text

    if cut := sum(len(str(each)) > _EXCEL_CELL_CHARACTERS for row in rows for each in row):
        caveats.append(f"Cells cut to Excel's {_EXCEL_CELL_CHARACTERS:,} characters: {cut:,}.")
    for name, lines in (
        ("Table", [keys, *rows]),
        ("Caveats", [[each] for each in (title, *caveats)]),
    ):
        sheet = book.create_sheet(name)
        sheet.freeze_panes = "A2"
        for at, column in enumerate(zip(*lines, strict=True), 1):
            longest = max(len(each) if isinstance(each, str) else 8 for each in column)
            sheet.column_dimensions[get_column_letter(at)].width = min(longest + 3, _WIDEST_COLUMN)
        for line in lines:
            sheet.append(list(map(cell, line)))
    book.save(output)
    return output.getvalue()


_EXCEL_MIME = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
FORMATS = {
    "csv": Format("CSV", ".csv", "text/csv", _csv),
    "markdown": Format("Markdown", ".md", "text/markdown", lambda t: markup.markdown(t).encode()),
    "latex": Format("LaTeX", ".tex", "application/x-tex", lambda t: markup.latex(t).encode()),
    "xlsx": Format("Excel", ".xlsx", _EXCEL_MIME, _xlsx),
    "json": Format("JSON", ".json", "application/json", _json),
    "parquet": Format("Parquet", ".parquet", "application/vnd.apache.parquet", _parquet),
}
