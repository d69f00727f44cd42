"""The script that Streamlit runs for every interaction: a page, the top bar and the sidebar.

It is inside this folder because Streamlit would run each file of a `pages` folder beside it.
"""

import logging
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import streamlit as st

from recallboard_dashboard import MODE_VARIABLE, access_for
from recallboard_dashboard.board import Board
from recallboard_dashboard.launch.form import show_form
from recallboard_dashboard.pages import (
    cases,
    compare,
    cost,
    history,
    judge,
    leaderboard,
    overview,
    review,
    runs,
    studies,
)
from recallboard_dashboard.ui import address, join, notice, show, tag
from recallboard_dashboard.ui.address import HOME, href
from recallboard_dashboard.ui.controls import board_address, link, retrieval_only
from recallboard_dashboard.ui.forms import in_page_terms, reporting, show_refusal
from recallboard_store import display
from recallboard_store.store import Store

FAULT = "This view could not be drawn. The terminal that runs the dashboard has the details."

_ASSETS = Path(__file__).parents[1] / "ui"
_PROBLEMS_NAMED = 5


class Page(NamedTuple):
    show: Callable[[Board], None]
    needs_runs: bool = True
    # A page with nothing to show stays out of the top bar.
    offered: Callable[[Board], bool] = lambda _: True


PAGES = {
    "studies": Page(studies.show_page, offered=studies.has_studies),
    HOME: Page(leaderboard.show_page),
    "overview": Page(overview.show_page, offered=overview.has_several_benchmarks),
    "compare": Page(compare.show_page),
    "cases": Page(cases.show_page),
    "judge": Page(judge.show_page),
    "cost": Page(cost.show_page, offered=cost.has_bills),
    "history": Page(history.show_page, offered=history.has_history),
    "review": Page(review.show_page, needs_runs=False, offered=review.has_drafts),
    "runs": Page(runs.show_page, needs_runs=False),
}


def show_app() -> None:
    st.set_page_config(page_icon=str(_ASSETS / "icon.svg"), layout="wide")
    st.logo(str(_ASSETS / "logo.svg"), icon_image=str(_ASSETS / "icon.svg"))
    st.html(_ASSETS / "style.css")
    pages = [
        st.Page(partial(show_page, name), title=name, url_path=name, default=name == HOME)
        for name in PAGES
    ]
    st.navigation(pages, position="hidden").run()


def show_page(name: str) -> None:
    st.set_page_config(page_title=f"{name.capitalize()} · Recallboard")
    address.enter(name)
    top_bar, warnings = st.container(key="top_bar"), st.container(key="warnings")
    with reporting():
        access = access_for(st.get_option("server.address"), os.environ.get(MODE_VARIABLE))
        board = Board(Store(), access)
        # Keyed, so that one page's elements are never patched into another's.
        with st.container(key=f"page_{name}"):
            _show_view(board, name)
        with top_bar:
            _show_top_bar(board)
        with warnings:
            _warn(board)
        with st.sidebar:
            show_form(board)
    address.tell_browser()


def _opens_on_studies(board: Board) -> bool:
    """Until the user has results of their own on real data."""
    own = any(not (run["published"] or run["synthetic"]) for run in board.listed)
    return studies.has_studies(board) and not own


def _show_view(board: Board, name: str) -> None:
    if address.here() == href(HOME) and _opens_on_studies(board):
        name = "studies"
        address.move_on(href(name), replace=True)
    page = PAGES[name]
    try:
        with reporting():
            (runs.show_welcome if page.needs_runs and not board.runs else page.show)(board)
    except Exception:
        # The details stay in the terminal, where no visitor can read them.
        logging.getLogger(__name__).exception("Cannot draw the %s page", name)
        notice(FAULT, tone="bad")


def _show_top_bar(board: Board) -> None:
    """Each link keeps to the runs and categories in view."""
    offered = (name for name in PAGES if name == address.page() or PAGES[name].offered(board))
    addresses = {name: href(name) for name in offered}
    if _opens_on_studies(board):
        addresses[HOME] = board_address(next(iter(board.leaderboards.values()))[0])
    if board.focus:
        run, categories = board.runs[board.focus[-1]], board.focus_categories
        pair = {"run": board.focus} if len(board.focus) > 1 else {"group": run["group"]}
        addresses["compare"] = href("compare", **pair, category=categories)
        addresses["cases"] = href("cases", run=run["run_id"], category=categories)
        if "history" in addresses:
            addresses["history"] = history.address_of(board, run["run_id"])
        if not retrieval_only(run):
            addresses["judge"] = href("judge", run=run["run_id"])
        if not board.is_archived(run["run_id"]):
            addresses[HOME] = board_address(run, categories)
    links = (
        link(to, name.capitalize(), aria_current="page" if name == address.page() else None)
        for name, to in addresses.items()
    )
    show(tag("nav", *links, css="top", aria_label="Pages"))


def _warn(board: Board) -> None:
    show_refusal()
    if ignored := address.ignored():
        asked = join(ignored, ", ")
        notice("The link asks for what is not here, so that is left out: ", asked, ".", tone="warn")
    if messages := list((board.problems | board.store.problems).values()):
        more = len(messages) - _PROBLEMS_NAMED
        notice(
            tag("strong", f"{display.count(len(messages), 'run')} could not be read in full.\n"),
            join(map(in_page_terms, messages[:_PROBLEMS_NAMED]), "\n"),
            f"\nAnd {more:,} more." if more > 0 else None,
            tone="warn",
        )


if __name__ == "__main__":
    show_app()
