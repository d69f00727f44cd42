"""The opening view: the field's published results, as a grid of systems by studies."""

from functools import partial

from recallboard_dashboard.board import Board
from recallboard_dashboard.pages.leaderboard import show_boards
from recallboard_dashboard.ui import Content, badge, page_heading, tag
from recallboard_dashboard.ui.controls import board_address, link
from recallboard_dashboard.ui.tables import show_table
from recallboard_store.figures import Row
from recallboard_store.published import AS_PUBLISHED, view_of
from recallboard_store.tables.studies import cell_parts, field_tables, study_name

# Scores below this get no colour, so that the scale is spent where systems differ.
_PALEST = 0.4


def has_studies(board: Board) -> bool:
    return any(view_of(run) == AS_PUBLISHED for run in board.listed)


def show_page(board: Board) -> None:
    theirs = board.ranked({r["run_id"] for r in board.listed if view_of(r) == AS_PUBLISHED}, ())
    grids, others = field_tables(theirs)
    page_heading(
        "The field, study by study",
        "A study is what one party ran with one reader and one judge. Open one for its ranks, "
        "costs, speeds and failed cases.",
    )
    addresses = {study_name(run): board_address(run) for run in theirs}
    for grid in grids:
        names = [column.key for column in grid.columns if column.key in addresses]
        cells = {name: partial(_cell, name) for name in names}
        show_table(board, grid, grid.title, cells=cells, heading_links=addresses)
    for table in others:
        show_table(board, table, table.title, links={"value": board_address})
    boards = [runs for runs in board.leaderboards.values() if view_of(runs[0]) != AS_PUBLISHED]
    about = "Every published run under one free judge, and runs measured here."
    show_boards(board, boards, "Other leaderboards", about)


def _cell(study: str, row: Row) -> Content:
    if not (runs := row["cells"].get(study)):
        return None
    scores, who, marks = cell_parts(runs)
    depth = max(runs[0]["accuracy"] - _PALEST, 0) / (1 - _PALEST)
    content = [tag("strong", scores), tag("div", who, css="who")]
    content += [badge(each, "bad") for each in marks]
    opened = link(board_address(runs[0]), *content, style=f"--rate:{depth:.0%}")
    return tag("div", opened, css="heat")
