"""What an empty store shows."""

import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.launch import activity
from recallboard_dashboard.ui.address import href
from recallboard_dashboard.ui.markup import card, grid, page_heading, prose, show
from recallboard_dashboard.ui.parts import link

_DEMO = ["demo", "--no-dashboard"]


def show_page(board: Board) -> None:
    page_heading(
        "No runs yet",
        "Recallboard shows which memory configuration is really better, at what cost, and why it "
        "fails.",
    )
    jobs = board.jobs.recent()
    if any(job.active for job in jobs):
        activity.show_activity(board, jobs, [])
        return
    if jobs and jobs[0].state == "failed":
        activity.show_ending(board, jobs[0])
    show(
        grid(
            card(
                "Try the demo",
                prose(
                    "The field's published results under one judge, and several runs made on this "
                    "machine. It needs no key and takes about a minute."
                ),
            ),
            card(
                "Or bring your own",
                "Start a run in the sidebar, or ",
                link(href("runs", tab="import"), "import another tool's results"),
                ".",
            ),
            css="halves",
        )
    )
    if board.access.may_change and st.button("Run the demo", type="primary"):
        board.jobs.start("Demo", _DEMO)
        st.rerun()
    st.code("recallboard demo", language=None)
