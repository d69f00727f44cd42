"""A `Table` on a page, as HTML: text wraps, links are real, and screen readers can read it."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import starmap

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
from recallboard_store.tables import Table

Address = Callable[[Row], str | None]
Cell = Callable[[Row], Content]

_LONGEST_TEXT = 240
_SHORT_TEXT = 16


def show_table(
    board: Board,
    table: Table,
    name: str,
    *,
    links: Mapping[str, Address] = {},
    heading_links: Mapping[str, str] = {},
    cells: Mapping[str, Cell] = {},
    under: Mapping[str, Cell] = {},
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
    shown, (notes, shared) = table.filled(rows), _footnotes(table, rows)

    def title(column: Column) -> Markup:
        text, address = explained(column.heading, column.help), heading_links.get(column.key)
        content = link(address, text, css="stay sort") if address else text
        return tag("th", content, css=styles[column.key], scope="col")

    def cell(row: Row, column: Column) -> Markup:
        more = under[column.key](row) if column.key in under else None
        if column.key in cells:
            content = cells[column.key](row)
        elif column.key == "run":
            content = _run(board, run_of(row), more, shared)
        else:
            content = _text(row, column, links)
            below = join([_text(row, column.below, links) if column.below else None, more], " ")
            content = stacked(content, below) if content and below else content
        if not content:
            return tag("td", MISSING, css=f"{styles[column.key]} missing")
        # On a phone each row becomes a card, whose cells repeat their headings.
        return tag("td", content, css=styles[column.key], data_title=column.heading)

    styles, step = {column.key: _style(column, rows) for column in shown}, across or len(shown)
    for start in range(1, max(len(shown), 2), step):
        columns, lines = [shown[0], *shown[start : start + step]], []
        for before, row in zip([rows[0], *rows], rows, strict=False):
            if section := row.get("section"):
                lines.append(
                    tag("tr", tag("td", section, css="section", colspan=f"{len(columns)}"))
                )
            lines.append(tag("tr", *map(partial(cell, row), columns), css=_row_style(row, before)))
        head = tag("thead", tag("tr", *map(title, columns)))
        whole = tag("table", head, tag("tbody", *lines), aria_label=name)
        show(tag("div", whole, css="table", tabindex="0"))
    controls.pager(total, page_size or total, page)
    footnotes(tag("span", in_page_terms(n), css="strong" * isinstance(n, Alert)) for n in notes)
    if len(helps := {each.heading: each.help for each in shown if each.help}) > 2:
        # The headings' tooltips, for those who have no mouse.
        show(folded("What the columns mean", facts(helps.items())))


def _footnotes(table: Table, rows: Sequence[Row]) -> tuple[list[str], list[Caveat] | None]:
    """Where rows are runs, only the caveats that all share, which are also returned."""
    if not (table.runs and any(column.key == "run" for column in table.columns)):
        return table.caveats, None
    first, *others = (caveats_of(run_of(row)) for row in rows)
    shared = [each for each in first if all(each in found for found in others)]
    notes = [*table.notes, *(each.text for each in shared)]
    # Such as a comparison's baseline.
    in_rows = {run_of(row)["run_id"] for row in table.some_rows()}
    for run in (run for run in table.runs if run["run_id"] not in in_rows):
        notes += [f"{run['label']}: {text}" for text in run_caveats([run], brief=True)]
    return notes, shared


def _text(row: Row, column: Column, links: Mapping[str, Address]) -> Content:
    if (text := column.text(row)) == MISSING:
        return None
    if column.value(row) is None:
        return tag("span", text, css="muted loose")
    strong = isinstance(text, Strong) or bool(column.write and column.below and column.below.write)
    content, tone = shortened(text, _LONGEST_TEXT), column.tone and column.tone(row)
    css = "strong " * strong + "loose" * (column.write is None)
    content = badge(content, tone) if tone else tag("span", content, css=css)
    address = links[column.key](row) if column.key in links else None
    return link(address, content) if address else content


def _run(board: Board, run: Row, more: Content, shared: Sequence[Caveat] | None) -> Markup:
    """Its name and marks, and folded under them the caveats that are not `shared`."""
    caveats, about = caveats_of(run), run.get("published")
    own = [] if shared is None else [each for each in caveats if each not in shared]
    badges = {each.badge: each.tone for each in caveats if each.marks or each in own}
    notes = join(starmap(badge, badges.items()), " ")
    notes = folded(notes, *(tag("div", in_page_terms(each.text)) for each in own)) if own else notes
    source = about and source_link(f"Run by {about['run_by']}", about.get("url"))
    below = join([join([source, more], " · "), notes], " ")
    name = link(href("runs", run=run["run_id"]), run["label"], css="name")
    named = tag("span", glyph(board, run["run_id"]), name, css="run")
    return stacked(named, below and tag("div", below, css="indent"))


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
            file = partial(make, format_name), stem + suffix, mime
            key = f"export_{stem}_{format_name}"
            st.download_button(label, *file, key=key, on_click="ignore", type="tertiary")


def report_button(
    board: Board,
    ranked: Callable[[], Sequence[RankedSummary]],
    scope: str = "",
    quoted: Sequence[ReportedRow] = (),
) -> None:
    def make(kind: str) -> bytes:
        from recallboard_store.report import report_html

        cases = "missed" if kind == "cases" else None
        return report_html(board.store, ranked(), scope, cases=cases, quoted=quoted)

    kinds = {"figures": "Without dataset text", "cases": "With missed cases"}
    formats = {key: (label, ".html", "text/html") for key, label in kinds.items()}
    download_menu("Report", "report", formats, make)
