"""A `Table` on a page, as HTML: text wraps, links are real, and screen readers can read it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import streamlit as st
from markupsafe import Markup
from streamlit.delta_generator import DeltaGenerator

from recallboard_dashboard.board import Board
from recallboard_dashboard.ui import (
    Content,
    badge,
    controls,
    explained,
    facts,
    folded,
    footnotes,
    heading,
    join,
    show,
    stacked,
    tag,
)
from recallboard_dashboard.ui.address import href
from recallboard_dashboard.ui.controls import glyph, link, source_link
from recallboard_dashboard.ui.forms import in_page_terms
from recallboard_store.caveats import Alert, Caveat, caveats_of, run_caveats
from recallboard_store.display import MISSING, Strong, shortened
from recallboard_store.figures import Column, Row, run_of
from recallboard_store.formats import FORMATS, table_bytes
from recallboard_store.reported import ReportedRow
from recallboard_store.results import RankedSummary
from recallboard_store.tables import Table, says_something

Address = Callable[[Row], str | None]
Cell = Callable[[Row], Content]

_LONGEST_TEXT = 240
_SHORT_TEXT = 16


def show_table(
    board: Board,
    table: Table,
    name: str,
    *,
    links: Mapping[str, Address] | None = None,
    heading_links: Mapping[str, str] | None = None,
    cells: Mapping[str, Cell] | None = None,
    under: Mapping[str, Cell] | None = None,
    page_size: int | None = None,
    page: str = controls.PAGE,
    across: int | None = None,
    bar: DeltaGenerator | None = None,
) -> None:
    """`name` labels the table and its files. The mappings are by column key.

    `cells` replaces a cell's content, and `under` adds a line to it. With `across`, the columns go
    on in further tables. With `bar`, Export goes there and the page shows the title and lead.
    """
    with bar or st.container(horizontal=True, wrap=False, vertical_alignment="bottom"):
        if bar is None:
            heading(table.title, table.lead)
        formats = {key: each[:3] for key, each in FORMATS.items()}
        download_menu("Export", name, formats, partial(table_bytes, table))
    if not (total := len(table.rows)):
        return
    rows = table.some_rows(controls.page_of(total, page_size or total, page))
    shown = table.filled(rows)
    shared = None
    if not (table.runs and any(column.key == "run" for column in shown)):
        notes = table.caveats
    else:
        # A caveat stands under the table if it holds for every row, and else on its own rows.
        runs = [run_of(row) for row in rows]
        each_runs = [caveats_of(run) for run in runs]
        shared = [each for each in each_runs[0] if all(each in found for found in each_runs)]
        in_rows = {run["run_id"] for run in runs}
        others = (
            []
            if table.rows is table.runs
            else [r for r in table.runs if r["run_id"] not in in_rows]
        )
        notes = [*table.notes, *(each.text for each in shared)]
        notes += [
            f"{run['label']}: {text}" for run in others for text in run_caveats([run], brief=True)
        ]
    painter = _Painter(board, links or {}, heading_links or {}, cells or {}, under or {}, shared)
    step = across or len(shown)
    for start in range(1, max(len(shown), 2), step):
        show(painter.table(name, [shown[0], *shown[start : start + step]], rows))
    controls.pager(total, page_size or total, page)
    footnotes(tag("span", in_page_terms(n), css="strong" * isinstance(n, Alert)) for n in notes)
    if len(helps := {each.heading: each.help for each in shown if each.help}) > 2:
        # The headings' tooltips, for those who have no mouse.
        show(folded("What the columns mean", facts(helps.items())))


@dataclass(frozen=True)
class _Painter:
    board: Board
    links: Mapping[str, Address]
    heading_links: Mapping[str, str]
    cells: Mapping[str, Cell]
    under: Mapping[str, Cell]
    # None if the rows carry no caveats.
    shared: Sequence[Caveat] | None

    def table(self, name: str, columns: Sequence[Column], rows: Sequence[Row]) -> Markup:
        styles = [_style(column, rows) for column in columns]
        columns = [
            each if each.below and says_something(each.below, rows) else replace(each, below=None)
            for each in columns
        ]
        lines = []
        for before, row in zip([rows[0], *rows], rows, strict=False):
            if section := row.get("section"):
                lines.append(
                    tag("tr", tag("td", section, css="section", colspan=str(len(columns))))
                )
            cells = map(partial(self.cell, row), columns, styles)
            lines.append(tag("tr", *cells, css=_row_style(row, before)))
        head = tag("thead", tag("tr", *map(self.heading, columns, styles)))
        whole = tag("table", head, tag("tbody", *lines), aria_label=name)
        return tag("div", whole, css="table", tabindex="0")

    def heading(self, column: Column, style: str) -> Markup:
        title = explained(column.heading, column.help)
        if address := self.heading_links.get(column.key):
            title = link(address, title, css="stay sort")
        return tag("th", title, css=style, scope="col")

    def cell(self, row: Row, column: Column, style: str) -> Markup:
        more = self.under[column.key](row) if column.key in self.under else None
        if column.key in self.cells:
            content = self.cells[column.key](row)
        elif column.key == "run":
            content = self.run(run_of(row), more)
        else:
            below = self.text(row, column.below) if column.below else None
            if below and column.below and not column.below.write:
                below = tag("span", below, css="loose")
            main = self.text(row, column)
            content = stacked(main, join([below, more], " ")) if main and (below or more) else main
        if not content:
            return tag("td", MISSING, css=f"{style} missing")
        # On a phone each row becomes a card, whose cells repeat their headings.
        return tag("td", content, css=style, data_title=column.heading)

    def text(self, row: Row, column: Column) -> Content:
        if (text := column.text(row)) == MISSING:
            return None
        if column.value(row) is None:
            return tag("span", text, css="muted loose")
        strong = isinstance(text, Strong) or bool(column.write and column.below)
        content = shortened(text, _LONGEST_TEXT)
        if tone := column.tone and column.tone(row):
            content = badge(content, tone)
        elif strong:
            content = tag("span", content, css="strong")
        address = self.links[column.key](row) if column.key in self.links else None
        return link(address, content) if address else content

    def run(self, run: Row, more: Content) -> Markup:
        caveats, about = caveats_of(run), run.get("published")
        own = [] if self.shared is None else [each for each in caveats if each not in self.shared]
        badges = {
            each.badge: badge(each.badge, each.tone)
            for each in caveats
            if each.marks or each in own
        }
        notes = join(badges.values(), " ")
        if own:
            notes = folded(notes, *(tag("div", in_page_terms(each.text)) for each in own))
        name = link(href("runs", run=run["run_id"]), run["label"], css="name")
        source = about and source_link(f"Run by {about['run_by']}", about.get("url"))
        below = join([join([source, more], " · "), notes], " ")
        return stacked(
            tag("span", glyph(self.board, run["run_id"]), name, css="run"),
            below and tag("div", below, css="indent"),
        )


def _style(column: Column, rows: Sequence[Row]) -> str:
    if column.write:
        return "num tight" if column.key == "rank" else "num"
    if column.key == "run":
        return "grow"
    longest = max(len(column.text(row)) for row in rows)
    return "" if longest <= _SHORT_TEXT and not column.below else "text"


def _row_style(row: Row, before: Row) -> str:
    control = row.get("control") or row.get("kind") == "control"
    quoted = "not_comparable" in row or row.get("kind") == "reported"
    new_band = (row.get("band") or 0) > (before.get("band") or 0)
    return "control " * bool(control) + "quoted " * quoted + "new-band" * new_band


def download_menu(
    title: str, name: str, formats: Mapping[str, tuple[str, str, str]], make: Callable[[str], bytes]
) -> None:
    """`formats` gives each one's label, suffix and MIME type. A file is made when it is clicked."""
    stem = re.sub(r"\W+", "-", name.lower())
    with st.popover(title, icon=":material/download:", key=f"export_{stem}", type="tertiary"):
        for format_name, (label, suffix, mime) in formats.items():
            st.download_button(
                label,
                partial(make, format_name),
                file_name=f"{stem}{suffix}",
                mime=mime,
                key=f"export_{stem}_{format_name}",
                on_click="ignore",
                type="tertiary",
            )


def report_button(
    board: Board,
    ranked: Callable[[], Sequence[RankedSummary]],
    scope: str = "",
    quoted: Sequence[ReportedRow] = (),
) -> None:
    def make(kind: str) -> bytes:
        from recallboard_store.report import report_html

        cases: Literal["missed"] | None = "missed" if kind == "cases" else None
        return report_html(board.store, ranked(), scope, cases=cases, quoted=quoted)

    kinds = {"figures": "Without dataset text", "cases": "With missed cases"}
    formats = {key: (label, ".html", "text/html") for key, label in kinds.items()}
    download_menu("Report", "report", formats, make)
