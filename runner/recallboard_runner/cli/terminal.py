"""Tables and lines for the terminal. Text is printed as it is, never as markup."""

import re
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _console() -> Console:
    # In a pipe there is no width to fit, and a wrapped id cannot be copied.
    width = None if sys.stdout.isatty() else 400
    return Console(markup=False, highlight=False, emoji=False, width=width)


def print_line(text: str = "", style: str | None = None) -> None:
    _console().print(_CONTROL_CHARACTERS.sub("", text), style=style, soft_wrap=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """The first `left` columns are text; the others are figures, set to the right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, show_header=any(headings))
    for place, heading in enumerate(headings):
        table.add_column(heading, justify="left" if place < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(_CONTROL_CHARACTERS.sub("", cell) for cell in row))
    _console().print(table)
