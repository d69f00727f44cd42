"""Tables as HTML: text wraps, links are real, and screen readers can read them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
import streamlit as st
from markupsafe import Markup, escape

from recallboard_dashboard.ui.markup import Content, explained, facts, folded, show, tag
from recallboard_dashboard.ui.parts import link
from recallboard_store.display import MISSING
from recallboard_store.export.charts import CHART_FORMATS, Chart
from recallboard_store.export.formats import FORMATS, plain
from recallboard_store.export.views import View
from recallboard_store.report import report_html
from recallboard_store.store import Store, ranked_runs

_MOST_FIGURES_ACROSS = 6


@dataclass(frozen=True)
class Column:
    title: Content
    explanation: str = ""
    # "num" aligns right, "grow" takes the spare width, "wide" is dropped in a narrow window.
    css: str = ""
    sort_address: str | None = None


@dataclass(frozen=True)
class Row:
    cells: Sequence[Content]
    css: str = ""


def _is_missing(cell: Content) -> bool:
    return cell in (None, MISSING)


def table(label: str, columns: Sequence[Column], rows: Iterable[Row]) -> Markup:
    """A column with nothing to show is left out."""
    rows = list(rows)
    empty = {
        at
        for at in range(1, len(columns))
        if rows and all(_is_missing(row.cells[at]) for row in rows)
    }
    columns, rows = _only([at for at in range(len(columns)) if at not in empty], columns, rows)

    def header(column: Column) -> Markup:
        title = explained(column.title, column.explanation)
        if column.sort_address:
            title = link(column.sort_address, title, css="stay sort")
        return tag("th", title, css=column.css, scope="col")

    # On a phone each row becomes a card, whose cells repeat their headings.
    titles = [escape(column.title or "").striptags() for column in columns]

    def line(row: Row) -> Markup:
        cells = (
            tag("td", MISSING, css=f"{column.css} missing")
            if _is_missing(cell)
            else tag("td", cell, css=column.css, data_title=title)
            for column, title, cell in zip(columns, titles, row.cells, strict=True)
        )
        return tag("tr", *cells, css=row.css)

    head = tag("thead", tag("tr", *map(header, columns)))
    whole = tag("table", head, tag("tbody", *map(line, rows)), aria_label=label)
    return tag("div", whole, css="table", tabindex="0")


def column_guide(columns: Sequence[Column]) -> Markup:
    """The headings' tooltips as text, for those who have no mouse."""
    titles = (escape(column.title or "").striptags() for column in columns)
    pairs = zip(titles, (column.explanation for column in columns), strict=True)
    return folded("What the columns mean", facts(pairs))


def plain_rows(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """With None for every kind of missing."""
    return [plain(row) for row in frame.to_dict("records")]


def show_table(label: str, columns: Sequence[Column], rows: Iterable[Row]) -> None:
    show(table(label, columns, rows))


def show_wide_table(label: str, columns: Sequence[Column], rows: Sequence[Row]) -> None:
    """In as many parts as fit the page. Each repeats the first column, for the rows it has."""
    parts = ceil((len(columns) - 1) / _MOST_FIGURES_ACROSS)
    for places in np.array_split(range(1, len(columns)), parts):
        its_columns, its_rows = _only([0, *places], columns, rows)
        filled = (row for row in its_rows if not all(map(_is_missing, row.cells[1:])))
        show_table(label, its_columns, filled)


def _only(
    places: Sequence[int], columns: Sequence[Column], rows: Sequence[Row]
) -> tuple[list[Column], list[Row]]:
    narrowed = [Row([row.cells[at] for at in places], row.css) for row in rows]
    return [columns[at] for at in places], narrowed


def _download_menu(
    title: str, name: str, formats: Mapping[str, tuple[str, str, str]], make: Callable[[str], bytes]
) -> None:
    """`formats` gives each one's label, suffix and MIME type. A file is made when it is clicked."""
    with st.popover(title, icon=":material/download:", key=f"export_{name}", type="tertiary"):
        for format_name, (label, suffix, mime) in formats.items():
            st.download_button(
                label,
                partial(make, format_name),
                file_name=f"{name}{suffix}",
                mime=mime,
                key=f"export_{name}_{format_name}",
                on_click="ignore",
                type="tertiary",
            )


def export_menu(name: str, view: Callable[[], View]) -> None:
    """Of the whole table, not just the rows on screen."""
    formats = {key: (each.label, each.suffix, each.mime) for key, each in FORMATS.items()}
    _download_menu("Export", name, formats, lambda format_name: view().to_bytes(format_name))


def chart_menu(name: str, chart: Callable[[], Chart]) -> None:
    """The chart above it, drawn again for print."""
    formats = {key: (key.upper(), f".{key}", mime) for key, mime in CHART_FORMATS.items()}
    with st.container(horizontal=True, horizontal_alignment="right"):
        _download_menu("Save chart", f"{name}-chart", formats, lambda key: chart().to_bytes(key))


def report_button(store: Store, run_ids: Sequence[str], categories: Sequence[str] = ()) -> None:
    kinds = {"figures": "Without dataset text", "cases": "With missed cases"}
    _download_menu(
        "Report",
        "report",
        {key: (label, ".html", "text/html") for key, label in kinds.items()},
        lambda key: report_html(
            store,
            ranked_runs(store, run_ids, None, categories),
            cases="missed" if key == "cases" else None,
        ),
    )


def exportable_heading(
    title: str,
    about: Content,
    name: str,
    frame: Callable[[], pd.DataFrame],
    caveats: Callable[[], Sequence[str]] = tuple,
) -> None:
    with st.container(horizontal=True, wrap=False, vertical_alignment="bottom"):
        show(tag("h2", title, css="heading"), tag("p", about, css="lead") if about else None)
        export_menu(name, lambda: View(title, frame(), list(caveats())))
