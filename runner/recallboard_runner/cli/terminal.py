"""Tables and lines for the terminal. Text is printed as it is, never as markup."""

import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len, chop_cells
from rich.console import Console

from recallboard_store.display import MISSING
from recallboard_store.export.reading import Row, filled

GAP = 3
_NARROWEST = 4
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _console() -> Console:
    # In a pipe there is no width to fit, and a wrapped id cannot be copied.
    width = None if sys.stdout.isatty() else 400
    return Console(markup=False, highlight=False, emoji=False, width=width)


def print_line(text: str = "", style: str | None = None) -> None:
    _console().print(_CONTROL_CHARACTERS.sub("", text), style=style, soft_wrap=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """The first `left` columns are text; the others are figures, set to the right.

    It is laid out here because Rich's tables take seconds for a few thousand rows.
    """
    cells = [
        [_CONTROL_CHARACTERS.sub("", cell).expandtabs() for cell in row]
        for row in (headings, *rows)
    ]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    room = _console().width - GAP * (len(widths) - 1)
    while sum(widths) > room and max(widths) > _NARROWEST:
        widths[widths.index(max(widths))] = max(_NARROWEST, min(max(widths) - 1, room))

    def lines(row: Sequence[str]) -> Iterator[str]:
        folded = (_folded(cell, width) for cell, width in zip(row, widths, strict=True))
        for texts in zip_longest(*folded, fillvalue=""):
            padded = (
                text + " " * (width - _width(text))
                if place < left
                else " " * (width - _width(text)) + text
                for place, (text, width) in enumerate(zip(texts, widths, strict=True))
            )
            yield (" " * GAP).join(padded).rstrip()

    if any(headings):
        print_line("\n".join(lines(cells[0])), "bold")
        rule = "-" if _console().options.ascii_only else "─"
        print_line(rule * (sum(widths) + GAP * (len(widths) - 1)))
    sys.stdout.write("".join(f"{line}\n" for row in cells[1:] for line in lines(row)))
    sys.stdout.flush()


def _width(text: str) -> int:
    if text.isascii() and "\n" not in text:
        return len(text)
    return max(map(cell_len, text.split("\n")))


def _folded(text: str, width: int) -> list[str]:
    if "\n" not in text and _width(text) <= width:
        return [text]
    lines = (
        line for part in text.split("\n") for line in textwrap.wrap(part, max(width, 1)) or [""]
    )
    return [piece for line in lines for piece in chop_cells(line, max(width, 1)) or [""]]


def print_rows(rows: Sequence[Row], left: int = 1) -> None:
    rows = filled(rows)
    cells = [[MISSING if cell is None else str(cell) for cell in row.values()] for row in rows]
    print_wide_table(list(rows[0]), cells, left)


def print_wide_table(headings: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1) -> None:
    """Columns that do not fit go on in another table below, under the same first column."""
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    label = min(widths[0], room // 2)
    parts: list[list[int]] = [[]]
    for place in range(1, len(widths)):
        if parts[-1] and label + sum(widths[at] + GAP for at in [*parts[-1], place]) > room:
            parts.append([])
        parts[-1].append(place)
    for number, places in enumerate(parts):
        if number:
            print_line()
        titles, *cells = ([row[at] for at in (0, *places)] for row in (headings, *rows))
        print_table(titles, cells, left=1 if number else left)
