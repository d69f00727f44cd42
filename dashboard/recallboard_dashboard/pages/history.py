"""One configuration's result, cost and latency over the commits of the user's repository."""

from collections.abc import Sequence

import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.ui import controls, notice, page_heading
from recallboard_dashboard.ui.address import href
from recallboard_dashboard.ui.charts import show_chart
from recallboard_dashboard.ui.tables import show_table
from recallboard_store import display
from recallboard_store.charts import history_chart
from recallboard_store.figures import Row
from recallboard_store.history import Point, Track, matching, track_of, tracks
from recallboard_store.tables.comparisons import history_table

_PAGE_SIZE = 30


def has_history(board: Board) -> bool:
    return bool(tracks(board.listed, shortest=2))


def address_of(board: Board, run_id: str) -> str:
    """The page with that run's track."""
    track = track_of(board.listed, run_id)
    return href("history", track=_key(track) if track else None)


def _key(track: Track) -> str:
    return f"{track['benchmark']}/{track['name']}/{track['metric']}"


def show_page(board: Board) -> None:
    page_heading("History", "Each run of one configuration, against the run before it.")
    by_key = {_key(track): track for track in tracks(board.listed)}
    if not by_key:
        notice("There is no complete run that was measured here.")
        return
    titles = {
        key: f"{track['name']} · {track['benchmark']} · {display.metric_name(track['metric'])} "
        f"({len(track['runs']):,})"
        for key, track in by_key.items()
    }
    with st.container(horizontal=True):
        runs = by_key[controls.choice("Configuration", "track", titles, resets=("tag",))]["runs"]
        tags = sorted({f"{key}={value}" for run in runs for key, value in run["run_tags"].items()})
        offered = {tag: tag for tag in tags}
        chosen = controls.choices("Tag", "tag", offered, placeholder="Any") if tags else []
    if not (runs := matching(runs, chosen)):
        notice("No run has all of these tags.")
        return
    board.look_at([run["run_id"] for run in runs[-2:]])
    # Newest first. Each page is compared from the run before its oldest.
    rows = controls.page_of(len(runs), _PAGE_SIZE)
    start, stop = len(runs) - rows.stop, len(runs) - rows.start
    _show_points(board, board.store.history(runs[max(start - 1, 0) : stop])[bool(start) :])
    controls.pager(len(runs), _PAGE_SIZE)


def _show_points(board: Board, points: Sequence[Point]) -> None:
    since = {each["run"]["run_id"]: each["previous"] for each in points if each["flipped"]}

    def cases(about: Row) -> str:
        return href("cases", run=about["run_id"], since=since.get(about["run_id"]))

    titles = {"result": "Result"}
    if any(each["run"]["usd_per_correct"] for each in points):
        titles["cost"] = "Cost"
    if any(each["run"]["p50_ms"] for each in points):
        titles["latency"] = "Latency"
    show_chart(board, history_chart(points, controls.tabs("chart", titles)), "history", link=cases)
    links = {"commit": lambda row: href("runs", run=row["run_id"]), "flipped": cases}
    show_table(board, history_table(points[::-1]), "History", links=links)
