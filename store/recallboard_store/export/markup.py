"""Tables for people to read. Text from datasets and models is escaped, so it stays text."""

import re
import unicodedata
from math import ceil
from typing import NamedTuple

from recallboard_store.credentials import hide_credentials
from recallboard_store.display import Heading, Strong, one_line
from recallboard_store.export.scrub import scrub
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
    # Such a cell may show an error in place of an answer, and need not be exact.
    rows = [
        [
            type(text)(hide_credentials(scrub(text, column.key)))
            for column, text in zip(columns, line, strict=True)
        ]
        for line in lines
    ]
    headings, figures = [each.heading for each in columns], [bool(each.write) for each in columns]
    title, lead = scrub(table.title), scrub(table.lead)
    return Page(title, lead, scrub(headings), figures, rows, scrub(table.caveats))


def markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", one_line(text))


def markdown(table: Table, level: int = 3) -> str:
    blocks = []
    for page in map(page_of, table.parts or [table]):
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
    for page in map(page_of, table.parts or [table]):
        texts = [page.headings, *page.rows]
        heading, *rows = (" & ".join(map(_latex_cell, row)) + r" \\" for row in texts)
        longest = [max(map(len, column)) for column in zip(*texts, strict=True)]
        alignment = "".join(
            r"p{0.3\linewidth}" if length > _LONGEST_LINE else "r" if figure else "l"
            for length, figure in zip(longest, page.figures, strict=True)
        )
        a_page = max(1, _LINES_A_PAGE // max(1, ceil(max(longest, default=0) / _LONGEST_LINE)))
        for start in range(0, len(rows) or 1, a_page):
            caption = _latex_text(page.title + (" (continued)" if start else ""))
            notes = [*page.lead.splitlines(), *page.caveats] * (start + a_page >= len(rows))
            lines += [
                *([r"\clearpage"] if start else []),
                r"\begin{table}",
                r"\centering\providecommand{\resizebox}[3]{#3}",
                *([rf"\caption{{{caption}}}"] if page.title else []),
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{{alignment or 'l'}}}",
                *(r"\toprule", heading, r"\midrule", *rows[start : start + a_page], r"\bottomrule"),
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
