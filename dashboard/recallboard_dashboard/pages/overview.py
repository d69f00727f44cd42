"""The Overview page."""

from collections.abc import Mapping, Sequence
from itertools import groupby

import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.glossary import group_title, words
from recallboard_dashboard.ui import controls
from recallboard_dashboard.ui.address import HOME, href
from recallboard_dashboard.ui.markup import (
    Content,
    Tone,
    badge,
    footnotes,
    heading,
    join,
    notice,
    page_heading,
    stacked,
    tag,
)
from recallboard_dashboard.ui.parts import MOST_RUNS, link
from recallboard_dashboard.ui.problems import in_page_terms
from recallboard_dashboard.ui.table import Column, Row, export_menu, report_button, show_wide_table
from recallboard_store import display
from recallboard_store.analysis import main_table
from recallboard_store.export.main_table import TIED, main_view, overview

_PAGE_SIZE = 40
_MOST_USUAL_BOARDS = 6
_MARKS: dict[str, tuple[str, Tone]] = {"best": ("best", "good"), "tied": (f"tied {TIED}", "plain")}


def has_several_benchmarks(board: Board) -> bool:
    return len({run["benchmark"] for run in board.listed}) > 1


def show_page(board: Board) -> None:
    bar = st.container(horizontal=True, vertical_alignment="bottom")
    with bar:
        page_heading("Overview", "A row for each method, and a column for each benchmark.")
    boards = board.leaderboards()
    largest: dict[str, str] = {}
    # A suite's runs are made here, so their leaderboards come before those of imports.
    for group, runs in sorted(boards.items(), key=lambda each: each[1][-1]["origin"] != "measured"):
        largest.setdefault(runs[0]["benchmark"], group)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        titles = {group: group_title(runs[0]) for group, runs in boards.items()}
        usual = "One for each benchmark"
        chosen = controls.choices("Leaderboards", "group", titles, placeholder=usual, wrap=True)
        by_category = controls.switch("By category", "categories")
    groups = chosen or list(largest.values())[:_MOST_USUAL_BOARDS]
    run_ids = [run["run_id"] for group in groups for run in boards[group]]
    table = overview(board.store, run_ids, by_category) if run_ids else None
    if not table or not table["rows"]:
        notice("There is no complete run to show.")
        return
    with bar:
        report_button(board.store, run_ids)
        export_menu("overview", lambda: main_view("Overview", table))
    rows = controls.paged(table["rows"], _PAGE_SIZE)
    if by_category:
        for title, places in groupby(enumerate(table["columns"]), lambda each: each[1]["title"]):
            heading(title)
            _show_columns(table, rows, dict(places), "All")
    else:
        _show_columns(table, rows, dict(enumerate(table["columns"])))
    controls.pager(len(table["rows"]), _PAGE_SIZE)
    footnotes(map(in_page_terms, table["notes"]))


def _show_columns(
    table: main_table.MainTable,
    methods: Sequence[main_table.Row],
    columns: Mapping[int, main_table.Column],
    whole: str = "",
) -> None:
    """`whole` heads a benchmark's own column, in place of its title."""
    rows = [Row(_cells(row, columns), "control" * (row["kind"] == "control")) for row in methods]
    rows += [
        Row(
            [
                stacked(join([row["name"], badge("reported")], " "), row["source"]),
                *(display.percent(row["cells"][at]) for at in columns),
            ],
            "quoted",
        )
        for row in table["reported"]
    ]
    headings = (_column(column, whole) for column in columns.values())
    show_wide_table("Overview", [Column("Method", css="grow"), *headings], rows)


def _column(column: main_table.Column, whole: str) -> Column:
    category = column["category"]
    its_board = href(HOME, benchmark=column["benchmark"], group=column["key"], category=category)
    title = link(its_board, words(category) if category else whole or column["title"])
    size = tag("span", f" {words(column['metric'])}, n = {column['n']:,}", css="unbroken")
    return Column(stacked(title, size), css="num")


def _cells(row: main_table.Row, columns: Mapping[int, main_table.Column]) -> list[Content]:
    def figure(cell: main_table.Cell, category: str | None) -> Content:
        cases = href("cases", run=cell["run_ids"][:MOST_RUNS], category=category)
        mean = link(cases, display.percent(cell["mean"]), css="strong" * (cell["mark"] == "best"))
        mark = cell["mark"] and badge(*_MARKS[cell["mark"]])
        spread = None if cell["sd"] is None else f"± {cell['sd'] * 100:.1f}, {cell['seeds']} seeds"
        return stacked(join([mark, mean], " "), spread)

    kind = None if row["kind"] == "measured" else badge(row["kind"])
    pairs = ((row["cells"][at], column) for at, column in columns.items())
    return [
        join([tag("span", row["name"], css="name"), kind], " "),
        *(figure(cell, column["category"]) if cell else None for cell, column in pairs),
    ]
