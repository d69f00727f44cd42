"""The Runs page."""

from collections.abc import Sequence

import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.glossary import HELP, moment
from recallboard_dashboard.launch import activity
from recallboard_dashboard.launch.jobs import Job
from recallboard_dashboard.pages import importing
from recallboard_dashboard.pages import run as detail
from recallboard_dashboard.ui import address, controls
from recallboard_dashboard.ui.address import go
from recallboard_dashboard.ui.markup import muted, page_heading, show, stacked
from recallboard_dashboard.ui.parts import board_address, link, paid_cell, run_cell
from recallboard_dashboard.ui.table import Column, Row, export_menu, show_table
from recallboard_store import display
from recallboard_store.browse import searchable
from recallboard_store.export.views import summaries_view
from recallboard_store.results import Summary

_PAGE_SIZE = 25
_ENDINGS_SHOWN = 10
_SEARCHED = (
    "label",
    "run_id",
    "benchmark",
    "memory",
    "reader",
    "judge_id",
    "status",
    "origin",
    "project_commit",
)


def show_page(board: Board) -> None:
    jobs = board.jobs.recent()
    watched = address.one_of("job", {job.id for job in jobs})
    for job in jobs:
        # A run has no folder until its data is read and its models have answered once.
        unborn = job.run_id == address.get("run") and job.run_id not in board.runs
        if job.id == watched or (unborn and not job.output()):
            _show_job(board, job)
            return
    for run_id in controls.linked_runs(board)[:1]:
        detail.show_run(board, board.runs[run_id], [job for job in jobs if job.run_id == run_id])
        return
    page_heading("Runs", "Runs are processes of their own: closing this page does not stop them.")
    activity.show_activity(board, jobs, list(board.runs))
    ended = [job for job in jobs if not job.active]
    if ended and ended[0] is jobs[0]:
        activity.show_ending(board, ended[0])
    titles = {
        "listed": "Stored",
        "archived": "Archived",
        "jobs": "Started here",
        "import": "Import",
    }
    match controls.tabs("tab", titles, controls.PAGE):
        case "listed":
            _show_list(board, board.listed, "No runs yet. Start one in the sidebar, or import one.")
        case "archived":
            _show_list(board, board.archived, "No run is archived.")
        case "jobs":
            for job in controls.paged(ended, _ENDINGS_SHOWN):
                activity.show_ending(board, job)
            controls.pager(len(ended), _ENDINGS_SHOWN)
            if not ended:
                show(muted("Nothing started from the dashboard has ended yet."))
        case "import":
            importing.show_import(board)


def _show_job(board: Board, job: Job) -> None:
    """A job's progress, which gives way to its result."""
    if job.active:
        page_heading("Starting" if job.run_id else "Working", "You may leave this page meanwhile.")
        activity.show_activity(board, [job], [])
        return
    made = job.made_run()
    if made not in {*board.runs, *board.problems} and made in board.store.run_ids():
        # It ended during this draw.
        st.rerun()
    result = activity.result_address(board, job)
    leaving = result and job.state == "done" and not activity.changed_nothing(board, job)
    if result and leaving and not address.pending_move():
        go(result, replace=True)
    page_heading("The run did not start" if job.run_id else job.title)
    activity.show_ending(board, job)


def _show_list(board: Board, runs: Sequence[Summary], when_empty: str) -> None:
    if not runs:
        show(muted(when_empty))
        return
    with st.container(horizontal=True, wrap=False, vertical_alignment="bottom"):
        for word in searchable(
            controls.search("Name, benchmark, memory, reader, status, tag or commit")
        ).split():
            runs = [run for run in runs if word in _searched_text(run)]
        export_menu("runs", lambda: summaries_view("Runs", runs))
    columns = [
        Column("Run", css="grow"),
        Column("Benchmark", "Opens the leaderboard that the run belongs to.", "text"),
        Column("Result", "The run's primary metric.", "num"),
        Column("n", HELP["n"], "num"),
        Column("Paid", HELP["paid"], "num"),
        Column("Started", css="num"),
    ]
    rows = (
        Row(
            [
                run_cell(board, run),
                stacked(link(board_address(board.ranked_as(run)), run["benchmark"]), run["subset"]),
                stacked(
                    display.percent(run["primary"]["value"]),
                    run["primary"]["metric"].replace("_", " "),
                ),
                stacked(f"{run['n']:,}", display.count(run["errors"], "error")),
                paid_cell(run),
                stacked(*_day_and_time(run["created_at"])),
            ]
        )
        for run in controls.paged(runs, _PAGE_SIZE)
    )
    show_table("Runs", columns, rows)
    controls.pager(len(runs), _PAGE_SIZE)


def _searched_text(run: Summary) -> str:
    tags = (f"{key}={value}" for key, value in run["run_tags"].items())
    return searchable(" ".join([*(str(run.get(key) or "") for key in _SEARCHED), *tags]))


def _day_and_time(timestamp: str) -> tuple[str, str]:
    day, _, time = moment(timestamp).partition(", ")
    return day, time
