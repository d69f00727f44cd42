"""Tables and lines for the terminal. Text is printed as it is, never as markup."""

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column
from rich.table import Table as RichTable

from recallboard_store import display
from recallboard_store.caveats import Alert, marked_label, run_caveats
from recallboard_store.display import Strong

if TYPE_CHECKING:
    from recallboard_store.results import Summary
    from recallboard_store.tables import Table

_GAP = 3
# In a pipe there is no width to fit, and a wrapped id cannot be copied.
_PIPE_WIDTH = 400
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _console() -> Console:
    width = None if sys.stdout.isatty() else _PIPE_WIDTH
    return Console(markup=False, highlight=False, emoji=False, width=width)


def print_line(text: str = "", style: str | None = None) -> None:
    _console().print(_CONTROL_CHARACTERS.sub("", text), style=style, soft_wrap=True)


def show(*tables: "Table") -> None:
    for at, table in enumerate(part for each in tables for part in each.pages):
        print_line(f"\n{table.title}" if at else table.title, "bold")
        if table.lead:
            print_line(f"{table.lead}\n")
        _print_figures(table)
        print_caveats(table.caveats)


def print_caveats(caveats: Iterable[str]) -> None:
    for caveat in caveats:
        if isinstance(caveat, Alert):
            print_line(f"Warning: {caveat}", "yellow")
        else:
            print_line(caveat, "dim")


def _print_figures(table: "Table") -> None:
    """Columns that do not fit go on in another table below, beside the same names."""
    columns, lines = table.cells()
    rows = [[f"{cell}*" if isinstance(cell, Strong) else cell for cell in line] for line in lines]
    texts = [[column.heading for column in columns], *rows]
    room = _console().width
    # Text may wrap, and figures may not.
    widths = [
        min(max(map(len, cells)), room if column.write else room // 3) + _GAP
        for column, cells in zip(columns, zip(*texts, strict=True), strict=True)
    ]
    names = next((at for at, column in enumerate(columns) if not column.write), 0)
    parts: list[list[int]] = [[]]
    for place, width in enumerate(widths):
        if len(parts[-1]) > names + 1 and sum(widths[at] for at in parts[-1]) + width > room + _GAP:
            parts.append([names])
        parts[-1].append(place)
    for number, places in enumerate(parts):
        headings, *cells = ([row[at] for at in places] for row in texts)
        sys.stdout.write("\n" if number else "")
        _print_cells(headings, cells, [bool(columns[at].write) for at in places])


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """A plain list. The first `left` columns are text; the others are figures."""
    _print_cells(headings, rows, [at >= left for at in range(len(headings))])


def _print_cells(
    headings: Sequence[str], rows: Iterable[Sequence[str]], figures: Sequence[bool]
) -> None:
    texts = [[_CONTROL_CHARACTERS.sub("", each) for each in row] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*texts, strict=True)]
    console, width = _console(), sum(widths) + _GAP * (len(widths) - 1)
    if width > console.width or any("\n" in each or "\t" in each for row in texts for each in row):
        columns = (
            Column(heading, justify="right" if figure else "left", no_wrap=figure, overflow="fold")
            for heading, figure in zip(texts[0], figures, strict=True)
        )
        looks: dict[str, Any] = {"box": box.SIMPLE_HEAD, "show_edge": False, "pad_edge": False}
        table = RichTable(*columns, show_header=any(headings), **looks)
        for row in texts[1:]:
            table.add_row(*row)
        console.print(table)
        return
    # Rich takes seconds for a few thousand rows, so a table with nothing to wrap goes without it.
    heading, *lines = ((" " * _GAP).join(map(_padded, r, widths, figures)).rstrip() for r in texts)
    if heading:
        print_line(heading, "bold")
        print_line(("-" if console.options.ascii_only else "─") * width)
    print("".join(f"{line}\n" for line in lines), end="", flush=True)


def _padded(text: str, width: int, figure: bool) -> str:
    return (text.rjust if figure else text.ljust)(width + len(text) - cell_len(text))


def print_summary(run: "Summary") -> None:
    from recallboard_store.tables import details

    about = [display.group_title(run), *map("=".join, run["run_tags"].items())]
    if commit := run["project_commit"]:
        about.append(f"commit {commit[:10]}" + (" with changes" if run["project_dirty"] else ""))
    whole, *own_metrics = details.categories_table(run).pages
    title = f"{marked_label(run)}  {run['run_id']}"
    show(replace(whole, title=title, lead=" · ".join(about), runs=()))
    print_line()
    print_table(["", ""], details.particulars(run), left=2)
    causes = [details.causes_table([run])] if run["causes"].keys() - {"unknown"} else []
    for table in (*causes, *own_metrics, details.decisions_table(run), details.stages_table(run)):
        if len(table.rows):
            print_line()
            show(table)
    # In full: a table leaves out what a warning quotes.
    print_caveats(run_caveats([run | {"warnings": []}], brief=True))
    print_caveats(map(Alert, run["warnings"]))
