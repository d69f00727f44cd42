"""A table as a file. Every format carries its title and caveats, and its text stays text."""

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recallboard_store.credentials import hide_credentials
from recallboard_store.display import Heading, Strong, one_line
from recallboard_store.errors import InputError, unknown_name
from recallboard_store.figures import Column
from recallboard_store.scrub import scrub
from recallboard_store.tables import Table

# An underscore between letters, as in most ids, has no meaning in Markdown.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|$~&]|(?<![^\W_])_|_(?![^\W_])")
_BEYOND_PDFLATEX = re.compile(
    "[^ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿĀ-ăĆ-ďĒ-ėĚ-ĥĨ-ĭİıĹ-ľŁ-ňŌ-ťŨ-űŴ-žȘ-ț£€°§©¡¿\u2018\u2019“”…—]+"
)
_LONGEST_LINE = 60
_LINES_A_PAGE = 36
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # After the \\ that ends a row, a bare [ or * would be read as its argument.
        "[": "{[}",
        "*": "{*}",
        "–": "--",
        "−": "$-$",
        "×": r"$\times$",
        "±": r"$\pm$",
        "†": r"\dag{}",
        "`": r"\textasciigrave{}",
        "·": r"$\cdot$",
        "≥": r"$\geq$",
        "≤": r"$\leq$",
        "→": r"$\rightarrow$",
    }
)


class Page(NamedTuple):
    """A table as people read it outside the store: formatted, and scrubbed."""

    title: str
    lead: str
    headings: list[str]
    # Which columns hold figures, and so are set to the right.
    figures: list[bool]
    rows: list[list[str]]
    caveats: list[str]


def page_of(table: Table) -> Page:
    columns, lines = table.cells()

    def cell(column: Column, text: str) -> str:
        # It may show an error in place of an answer, and need not be exact. It stays bold if it is.
        return type(text)(hide_credentials(scrub(text, column.key)))

    rows = [list(map(cell, columns, line)) for line in lines]
    headings, figures = [each.heading for each in columns], [bool(each.write) for each in columns]
    title, lead = scrub(table.title), scrub(table.lead)
    return Page(title, lead, scrub(headings), figures, rows, scrub(table.caveats))


def markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", one_line(text))


def markdown(table: Table, level: int = 3) -> str:
    blocks = []
    for page in map(page_of, table.pages):
        heading, *rows = (list(map(_markdown_cell, row)) for row in (page.headings, *page.rows))
        rule = ["---:" if figure else "---" for figure in page.figures]
        blocks += [
            page.title and f"{'#' * level} {markdown_text(page.title)}",
            markdown_text(page.lead),
            "\n".join(f"| {' | '.join(cells)} |" for cells in (heading, rule, *rows)),
            "\n".join(f"- {markdown_text(caveat)}" for caveat in page.caveats),
        ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _markdown_cell(text: str) -> str:
    mark = "**" if isinstance(text, Strong) else "*" if isinstance(text, Heading) else ""
    return mark + markdown_text(text) + mark


def latex(table: Table) -> str:
    """It compiles with pdfLaTeX. A long table goes on over several pages."""
    lines = [r"% Needs \usepackage{booktabs}. With graphicx, a wide table shrinks to fit."]
    for page in map(page_of, table.pages):
        texts = [page.headings, *page.rows]
        heading, *rows = (" & ".join(map(_latex_cell, row)) + r" \\" for row in texts)
        longest = [max(map(len, column)) for column in zip(*texts, strict=True)]
        alignment = "".join(
            r"p{0.3\linewidth}" if length > _LONGEST_LINE else "r" if figure else "l"
            for length, figure in zip(longest, page.figures, strict=True)
        )
        a_page = max(1, _LINES_A_PAGE // max(1, math.ceil(max(longest, default=0) / _LONGEST_LINE)))
        for start in range(0, len(rows) or 1, a_page):
            caption = _latex_text(page.title + (" (continued)" if start else ""))
            notes = [*page.lead.splitlines(), *page.caveats] if start + a_page >= len(rows) else []
            lines += [
                *([r"\clearpage"] if start else []),
                r"\begin{table}",
                r"\centering\providecommand{\resizebox}[3]{#3}",
                *([rf"\caption{{{caption}}}"] if page.title else []),
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{{alignment or 'l'}}}",
                f"\\toprule\n{heading}\n\\midrule",
                *rows[start : start + a_page],
                r"\bottomrule",
                r"\end{tabular}}\par\smallskip",
                *(rf"\par{{\footnotesize\raggedright {_latex_text(each)}\par}}" for each in notes),
                r"\end{table}",
            ]
    return "\n".join(lines) + "\n"


def _latex_text(text: str) -> str:
    # The two hyphens of a flag would be set as one dash.
    parts = unicodedata.normalize("NFC", one_line(text)).split("--")
    escaped = "-{}-".join(part.translate(_LATEX) for part in parts)
    # pdfLaTeX stops at any other character, so it gets "?". Unicode engines get the text.
    return _BEYOND_PDFLATEX.sub(r"\\ifdefined\\Umathcode \g<0>\\else?\\fi{}", escaped)


def _latex_cell(cell: str) -> str:
    text = _latex_text(cell)
    if isinstance(cell, Heading):
        return rf"\midrule \textit{{{text}}}"
    return rf"\textbf{{{text}}}" if isinstance(cell, Strong) else text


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


def _sheet(table: Table) -> tuple[str, list[str], list[str], list[list[Any]]]:
    """For programs: the title, caveats, keys and rows. Cells hold JSON's types only."""
    keys, records = table.records()
    rows = [[scrub(plain(record.get(key)), key) for key in keys] for record in records]
    caveats = [*table.lead.splitlines(), *table.caveats]
    return scrub(table.title), scrub(caveats), scrub(keys), rows


def _text(cell: Any) -> str:
    """Numbers keep every digit."""
    return cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)


def _csv(table: Table) -> bytes:
    title, caveats, keys, rows = _sheet(table)
    if caveats:
        # In a column, because comment lines would break most CSV readers.
        keys, notes = [*keys, CAVEATS_COLUMN], " ".join([f"{title}.", *caveats])
        rows = [[*row, None if at else notes] for at, row in enumerate(rows)]

    def cell(value: Any) -> str:
        return "" if value is None else inert(value) if isinstance(value, str) else _text(value)

    output = io.StringIO()
    csv.writer(output).writerows(map(cell, row) for row in [keys, *rows])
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
            with suppress(pa.ArrowException, OverflowError):
                return pa.array(cells)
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
    about = [[each] for each in (title, *caveats)]
    for name, lines in {"Table": [keys, *rows], "Caveats": about}.items():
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
    "markdown": Format("Markdown", ".md", "text/markdown", lambda t: markdown(t).encode()),
    "latex": Format("LaTeX", ".tex", "application/x-tex", lambda t: latex(t).encode()),
    "xlsx": Format("Excel", ".xlsx", _EXCEL_MIME, _xlsx),
    "json": Format("JSON", ".json", "application/json", _json),
    "parquet": Format("Parquet", ".parquet", "application/vnd.apache.parquet", _parquet),
}
