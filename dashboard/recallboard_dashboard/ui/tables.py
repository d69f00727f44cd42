"""A `Table` on a page, as HTML: text wraps, links are real, and screen readers can read it."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import streamlit as st
from markupsafe import Markup
from streamlit.delta_generator import DeltaGenerator

from recallboard_dashboard import ui
from recallboard_dashboard.board import Board
from recallboard_dashboard.ui import Content, badge, controls, join, tag
from recallboard_dashboard.ui.controls import link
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
    with bar or ui.row(wrap=False):
        if bar is None:
            ui.heading(table.title, table.lead)
        formats = {key: (each.label, each.suffix, each.mime) for key, each in FORMATS.items()}
        download_menu("Export", name, formats, partial(table_bytes, table))
    if not (total := len(table.rows)):
        ui.footnotes(map(in_page_terms, table.caveats))
        return
    rows = table.some_rows(controls.page_of(total, page_size or total, page))
    first, *others = shown = table.filled(rows)
    notes, shared = _footnotes(table, rows)
    styles = {column.key: _style(column, rows) for column in shown}

    def title(column: Column) -> Markup:
        text, address = ui.explained(column.heading, column.help), heading_links.get(column.key)
        content = link(address, text, css="stay sort") if address else text
        return tag("th", content, css=styles[column.key], scope="col")

    def cell(row: Row, column: Column) -> Markup:
        more = under[column.key](row) if column.key in under else None
        if column.key in cells:
            content = cells[column.key](row)
        elif column.key == "run":
            address = links["run"](row) if "run" in links else None
            content = _run(board, run_of(row), address, more, shared)
        elif content := _text(row, column, links):
            below = _text(row, column.below, links) if column.below else None
            content = ui.stacked(content, join([below, more], " "))
        if not content:
            return tag("td", MISSING, css=f"{styles[column.key]} missing")
        # On a phone each row becomes a card, whose cells repeat their headings.
        return tag("td", content, css=styles[column.key], data_title=column.heading)

    for start in range(0, len(others) or 1, across or len(shown)):
        columns, lines = [first, *others[start:][:across]], []
        for before, row in zip([rows[0], *rows], rows, strict=False):
            if section := row.get("section"):
                wide = tag("td", section, css="section", colspan=str(len(columns)))
                lines.append(tag("tr", wide))
            if not across or any(column.value(row) is not None for column in columns[1:]):
                own = (cell(row, column) for column in columns)
                lines.append(tag("tr", *own, css=_row_style(row, before)))
        head = tag("thead", tag("tr", *map(title, columns)))
        whole = tag("table", head, tag("tbody", *lines), aria_label=name)
        ui.show(tag("div", whole, css="table", tabindex="0"))
    controls.pager(total, page_size or total, page)
    ui.footnotes(tag("b" if isinstance(n, Alert) else "span", in_page_terms(n)) for n in notes)
    if len(helps := {each.heading: each.help for each in shown if each.help}) > 2:
        # The headings' tooltips, for those who have no mouse.
        ui.show(ui.folded("What the columns mean", ui.facts(helps.items())))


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
    content = shortened(text, _LONGEST_TEXT)
    if tone := column.tone and column.tone(row):
        content = badge(content, tone)
    elif isinstance(text, Strong) or (column.write and column.below and column.below.write):
        content = tag("span", content, css="strong")
    elif not column.write:
        content = tag("span", content, css="loose" if len(text) > _SHORT_TEXT else "loose short")
    address = links[column.key](row) if column.key in links else None
    return link(address, content) if address else content


def _run(
    board: Board, run: Row, address: str | None, more: Content, shared: Sequence[Caveat] | None
) -> Markup:
    """Its name and marks, and folded under them the caveats that are not `shared`."""
    caveats, about = caveats_of(run), run.get("published")
    own = [] if shared is None else [each for each in caveats if each not in shared]
    badged = (each for each in caveats if each.marks or (each in own and each.tone != "plain"))
    notes = join(dict.fromkeys(badge(each.badge, each.tone) for each in badged), " ")
    if own:
        notes = ui.folded(notes or "notes", *(tag("div", in_page_terms(c.text)) for c in own))
    source = about and controls.source_link(f"Run by {about['run_by']}", about.get("url"))
    below = join([join([source, more], " · "), notes], " ")
    name = controls.run_link(board, run["run_id"], address, run["label"])
    return ui.stacked(name, below and tag("div", below, css="indent"))


def _style(column: Column, rows: Sequence[Row]) -> str:
    if column.write:
        return "num tight" if column.key == "rank" else "num"
    if column.key in ("run", "method"):
        return "grow"
    longest = max(len(column.text(row)) for row in rows)
    return "" if longest <= _SHORT_TEXT and not column.below else "text"


def _row_style(row: Row, before: Row) -> str:
    styles = {
        "control": row.get("control") or row.get("kind") == "control",
        "quoted": "not_comparable" in row or row.get("kind") == "reported",
        "new-band": (row.get("band") or 0) > (before.get("band") or 0),
    }
    return " ".join(name for name, applies in styles.items() if applies)


def download_menu(
    title: str, name: str, formats: Mapping[str, tuple[str, str, str]], make: Callable[[str], bytes]
) -> None:
    """`formats` gives each one's label, suffix and MIME type. A file is made when it is clicked."""
    stem = re.sub(r"\W+", "-", name.lower())
    with st.popover(title, icon=":material/download:", key=f"export_{stem}", type="tertiary"):
        for kind, (label, suffix, mime) in formats.items():
            file, key = (partial(make, kind), stem + suffix, mime), f"export_{stem}_{kind}"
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
