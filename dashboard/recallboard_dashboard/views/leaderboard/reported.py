"""Published figures: shown on request, apart from the runs, and never ranked."""

from collections.abc import Sequence

from recallboard_dashboard.board import Board
from recallboard_dashboard.ui import controls
from recallboard_dashboard.ui.markup import Content, badge, footnotes, join, stacked, tag
from recallboard_dashboard.ui.table import Column, Row, exportable_heading, show_table
from recallboard_dashboard.views.parts import rate_cell, source_link
from recallboard_store import display
from recallboard_store.errors import StoreError
from recallboard_store.reported.catalogue import (
    USER_FILE,
    reported_caveats,
    reported_rows,
    reported_table,
)
from recallboard_store.reported.row import DIMENSIONS, ReportedRow

_PAGE_SIZE = 8


def choose_rows(board: Board, benchmark: str) -> list[ReportedRow]:
    """The benchmark's reported rows, if it has any and they are switched on."""
    try:
        rows = reported_rows(board.store.path, benchmark)
    except StoreError as error:
        board.problems[USER_FILE] = str(error)
        return []
    about = "Figures that others have published for this benchmark."
    return rows if rows and controls.switch("Reported rows", "reported", about) else []


def show_rows(rows: list[ReportedRow], categories: Sequence[str]) -> list[ReportedRow]:
    """Returns the rows on the page that is shown."""
    shown = rows[controls.page_of(len(rows), _PAGE_SIZE, "quoted")]
    exportable_heading(
        "Reported by others",
        "Quoted, not rerun, and not ranked."
        + " The category filter does not apply." * bool(categories),
        "reported",
        lambda: reported_table(rows),
        lambda: reported_caveats(rows),
    )
    columns = [
        Column("System", css="grow"),
        Column("Accuracy", "As published, with its interval if one was given.", "num"),
        Column("$/correct", "As published.", "num wide"),
        Column("Reader and judge", css="text"),
        Column("Not comparable on", "How the figure differs from a run measured here.", "text"),
    ]
    show_table("Reported rows", columns, (Row(_cells(row), "quoted") for row in shown))
    controls.pager(len(rows), _PAGE_SIZE, "quoted")
    footnotes(reported_caveats(shown))
    return shown


def _cells(row: ReportedRow) -> list[Content]:
    source = source_link(row.source, row.url)
    remarks = join([row.quoted_from and f"Quoted from {row.quoted_from}.", row.note], " ")
    note = tag("details", tag("summary", "Notes"), remarks) if remarks else None
    return [
        stacked(join([row.name, badge("reported")], " "), join([source, note])),
        rate_cell(row.accuracy, row.ci and list(row.ci)),
        display.dollars(row.usd_per_correct, display.MISSING),
        stacked(row.reader or "Reader not stated", f"Judge: {row.judge or 'not stated'}"),
        join((badge(name, "warn", DIMENSIONS[name]) for name in row.not_comparable), " "),
    ]
