"""Tables for people to read. Text from datasets and models is escaped, so it stays text."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from recallboard_store.display import MISSING
from recallboard_store.export.sheet import Sheet, cell_text

# An underscore between letters, as in most ids, has no meaning in Markdown.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|$~&]|(?<![^\W_])_|_(?![^\W_])")
_FIGURE = re.compile(r"[-+−–$\d][-+−–\d.,%e]*( m?s)?")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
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
        "·": r"$\cdot$",
        "≥": r"$\geq$",
        "≤": r"$\leq$",
        "→": r"$\rightarrow$",
    }
)


def markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", _one_line(text))


def markdown(sheet: Sheet) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    header, *rows = _lines(sheet, markdown_text)
    rule = ["---:" if numeric else "---" for numeric in _numeric_columns(sheet)]
    blocks = [
        f"### {markdown_text(sheet.title)}" if sheet.title else "",
        "\n".join(map(line, [header, rule, *rows])) if header else "",
        "\n".join(f"- {markdown_text(caveat)}" for caveat in sheet.caveats),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def latex(sheet: Sheet) -> str:
    header, *rows = (" & ".join(cells) + r" \\" for cells in _lines(sheet, _latex_text))
    alignment = "".join("r" if numeric else "l" for numeric in _numeric_columns(sheet)) or "l"
    lines = [
        r"% Needs \usepackage{booktabs}",
        r"\begin{table}",
        r"\centering",
        *([rf"\caption{{{_latex_text(sheet.title)}}}"] if sheet.title else []),
        rf"\begin{{tabular}}{{{alignment}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
        *(rf"\par{{\footnotesize\raggedright {_latex_text(each)}\par}}" for each in sheet.caveats),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _one_line(text: str) -> str:
    return " ".join(_CONTROL.sub(" ", text).split())


def _latex_text(text: str) -> str:
    return _one_line(text).translate(_LATEX)


def _lines(sheet: Sheet, escape: Callable[[str], str]) -> list[list[str]]:
    return [[escape(_readable(cell)) for cell in row] for row in [sheet.header, *sheet.rows]]


def _readable(cell: Any) -> str:
    if cell is None:
        return MISSING
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, float):
        return f"{cell:.0f}" if abs(cell) >= 1000 else f"{cell:.4g}"
    if isinstance(cell, list):
        return ", ".join(map(_readable, cell))
    return cell_text(cell)


def _numeric_columns(sheet: Sheet) -> list[bool]:
    columns = (sheet.column(at) for at in range(len(sheet.header)))
    return [all(_FIGURE.fullmatch(_readable(cell)) for cell in cells) for cells in columns]
