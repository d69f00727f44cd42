"""Every run: those in progress, those stored, and what an empty store shows."""

from collections.abc import Sequence
from dataclasses import replace

import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.launch import Job, activity
from recallboard_dashboard.pages.importing import show_import
from recallboard_dashboard.pages.run import show_run
from recallboard_dashboard.ui import address, card, controls, grid, muted, page_heading, prose, show
from recallboard_dashboard.ui.address import go, href
from recallboard_dashboard.ui.controls import board_address, link
from recallboard_dashboard.ui.tables import show_table
from recallboard_store import browse, display
from recallboard_store.results import Summary
from recallboard_store.tables.runs import runs_table

_PAGE_SIZE = 25
_ENDINGS_SHOWN = 10
_TABS = {"listed": "Stored", "archived": "Archived", "jobs": "Started here", "import": "Import"}
_SEARCHED = ("label", "run_id", "benchmark", "memory", "reader", "judge_id", "status", "origin")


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
        show_run(board, board.runs[run_id], [job for job in jobs if job.run_id == run_id])
        return
    page_heading("Runs", "Runs are processes of their own: closing this page does not stop them.")
    activity.show_activity(board, jobs, list(board.runs))
    ended = [job for job in jobs if not job.active]
    match controls.tabs("tab", _TABS, controls.PAGE):
        case "listed":
            if ended and ended[0] is jobs[0]:
                activity.show_ending(board, ended[0])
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
            show_import(board)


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
    if result and leaving and not address.is_moving():
        go(result, replace=True)
    page_heading("The run did not start" if job.run_id else job.title)
    activity.show_ending(board, job)


def _show_list(board: Board, runs: Sequence[Summary], when_empty: str) -> None:
    if not runs:
        show(muted(when_empty))
        return
    if search := controls.search("Name, benchmark, memory, reader, status, tag or commit"):
        matches = browse.matcher(search)
        runs = [run for run in runs if matches(_searched_text(run))]
    table = replace(runs_table(browse.own_first(runs)), title=display.count(len(runs), "run"))
    show_table(board, table, "Runs", links={"benchmark": board_address}, page_size=_PAGE_SIZE)


def _searched_text(run: Summary) -> str:
    tags = (f"{key}={value}" for key, value in run["run_tags"].items())
    texts = (str(run.get(key) or "") for key in _SEARCHED)
    return display.dotted(*texts, run["project_commit"], *tags)


def show_welcome(board: Board) -> None:
    """What the other pages show while the store is empty."""
    promise = "Recallboard shows which memory is really better, at what cost, and why it fails."
    page_heading("No runs yet", promise)
    jobs = board.jobs.recent()
    if any(job.active for job in jobs):
        activity.show_activity(board, jobs, [])
        return
    if jobs and jobs[0].state == "failed":
        activity.show_ending(board, jobs[0])
    demo = "The field's published results, and runs to explore. It needs no key and no network."
    own = "Start a run in the sidebar, or ", link(href("runs", tab="import"), "import results"), "."
    if board.access.may_change:
        show(grid(card("Try the demo", prose(demo)), card("Or bring your own", *own), css="halves"))
        if st.button("Run the demo", type="primary"):
            board.jobs.start("Demo", ["demo", "--no-dashboard"])
            st.rerun()
    st.code("recallboard demo", language=None)
