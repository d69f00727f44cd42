"""The catalogue of published results: its two views, and the way to the user's own runs."""

from collections.abc import Sequence

import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.glossary import judge_name, retrieval_only
from recallboard_dashboard.ui import controls
from recallboard_dashboard.ui.links import link
from recallboard_dashboard.ui.markup import (
    Content,
    footnotes,
    join,
    notice,
    show,
    stacked,
    tag,
)
from recallboard_dashboard.ui.table import Column, Row, export_menu, show_table
from recallboard_dashboard.views.parts import (
    board_address,
    cases_address,
    rate_cell,
    run_cell,
    source_link,
)
from recallboard_store import display, published
from recallboard_store.export.views import summaries_view
from recallboard_store.results import Summary

_BOARDS_NAMED = 4


def is_catalogue(runs: Sequence[Summary]) -> bool:
    return any(published.view_of(run) == published.ONE_JUDGE for run in runs)


def wants_published_view(board: Board) -> bool:
    """Shows the choice of view, and the way to the runs that were made here."""
    own = [
        link(
            board_address(runs[0]),
            runs[0]["benchmark"] + ", retrieval only" * retrieval_only(runs[0]),
        )
        for runs in board.leaderboards().values()
        if runs[0]["origin"] == "measured" and not is_catalogue(runs)
    ]
    views = {"ranked": "Under one judge", "published": "As published"}
    chosen = controls.tabs("view", views, controls.PAGE, "by", "chart", "sort")
    if own:
        show(tag("p", "Runs made here: ", join(own[:_BOARDS_NAMED], " · "), css="lead"))
    return chosen == "published"


def show_as_published(board: Board, ranked: Sequence[Summary], categories: Sequence[str]) -> None:
    """The publishers' own verdicts on the answers of the `ranked` rows."""
    rejudged = {run["parent_run"] or "": run for run in ranked if run["published"]}
    runs = board.ranked(rejudged.keys(), categories)
    runs.sort(key=lambda run: -(run["accuracy"] or 0))
    notice(published.NO_BANDS)

    def cells(run: Summary) -> list[Content]:
        about = run["published"] or {}
        source = source_link(f"Run by {about.get('run_by')}", about.get("url"))
        cases = link(cases_address(run["run_id"], categories), "cases")
        return [
            run_cell(board, run, join([source, cases], " · ")),
            rate_cell(run["accuracy"], run["primary"]["interval"]),
            stacked(f"{run['correct']:,.10g}", f"of {run['n']:,}"),
            run["reader"] or "Not stated",
            about.get("judge") or judge_name(run["judge_id"]),
            display.percent(rejudged[run["run_id"]]["accuracy"]),
        ]

    columns = [
        Column("System", css="grow"),
        Column("As published", "Counted from the publisher's per-case verdicts.", "num"),
        Column("Correct", css="num"),
        Column("Reader"),
        Column("Judge"),
        Column("Under one judge", "The same answers, graded by the local judge.", "num"),
    ]
    show_table("As published", columns, (Row(cells(run)) for run in runs))
    footnotes([published.CAVEAT, *published.notes(runs)])
    with st.container(horizontal=True, horizontal_alignment="right"):
        export_menu("as-published", lambda: summaries_view("As published", runs))
