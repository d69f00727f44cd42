"""A table as the bytes of a file. Every format carries the table's caveats."""

import csv
import io
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from recallboard_store.errors import unknown_name
from recallboard_store.export import markup, workbook
from recallboard_store.export.sheet import Sheet, cell_text

CAVEATS_COLUMN = "table_caveats"
_FORMULA_STARTS = ("=", "+", "-", "@")


@dataclass(frozen=True)
class TableFormat:
    label: str
    suffix: str
    mime: str
    write: Callable[[Sheet], bytes]


def table_bytes(
    table: pd.DataFrame, format_name: str, *, title: str = "", caveats: Sequence[str] = ()
) -> bytes:
    """`format_name` is a key of FORMATS. The frame's index is left out."""
    if format_name not in FORMATS:
        raise unknown_name("format", format_name, FORMATS)
    return FORMATS[format_name].write(to_sheet(table, title, caveats))


def to_sheet(table: pd.DataFrame, title: str = "", caveats: Sequence[str] = ()) -> Sheet:
    rows = [[plain(cell) for cell in row] for row in table.itertuples(index=False, name=None)]
    return Sheet(title, [str(name) for name in table.columns], rows, list(dict.fromkeys(caveats)))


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


def _inert(cell: Any) -> str:
    """Spreadsheets run text that looks like a formula, unless an apostrophe comes first."""
    is_risky = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_risky else cell_text(cell)


def _csv(sheet: Sheet) -> bytes:
    header, rows = sheet.header, sheet.rows
    if sheet.caveats:
        # In a column, because comment lines would break most CSV readers.
        header = [*header, CAVEATS_COLUMN]
        notes = " ".join(sheet.caveats)
        rows = [[*row, None if at else notes] for at, row in enumerate(rows)]
    output = io.StringIO()
    csv.writer(output).writerows([_inert(cell) for cell in row] for row in [header, *rows])
    text = output.getvalue()
    # Without a byte order mark, Excel garbles everything outside ASCII.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig", errors="replace")


def _json(sheet: Sheet) -> bytes:
    rows = [dict(zip(sheet.header, row, strict=True)) for row in sheet.rows]
    return json_bytes({"title": sheet.title, "caveats": sheet.caveats, "rows": rows})


def _parquet(sheet: Sheet) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def column(cells: list[Any]) -> pa.Array:
        if not any(isinstance(cell, dict) for cell in cells):
            try:
                return pa.array(cells)
            except (pa.ArrowException, OverflowError):
                pass
        return pa.array([None if cell is None else cell_text(cell) for cell in cells], pa.string())

    table = pa.table(
        [column(sheet.column(at)) for at in range(len(sheet.header))],
        names=sheet.header,
        metadata={"title": sheet.title, "caveats": json.dumps(sheet.caveats)},
    )
    output = io.BytesIO()
    pq.write_table(table, output, compression="zstd")
    return output.getvalue()


FORMATS = {
    "csv": TableFormat("CSV", ".csv", "text/csv", _csv),
    "markdown": TableFormat(
        "Markdown", ".md", "text/markdown", lambda sheet: markup.markdown(sheet).encode()
    ),
    "latex": TableFormat(
        "LaTeX", ".tex", "application/x-tex", lambda sheet: markup.latex(sheet).encode()
    ),
    "xlsx": TableFormat(
        "Excel",
        ".xlsx",
        "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
        workbook.xlsx,
    ),
    "json": TableFormat("JSON", ".json", "application/json", _json),
    "parquet": TableFormat("Parquet", ".parquet", "application/vnd.apache.parquet", _parquet),
}
