"""The History page."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.charts.canvas import show_chart
from recallboard_dashboard.charts.printed import printed_timeline
from recallboard_dashboard.charts.timeline import Moment, timeline
from recallboard_dashboard.glossary import HELP, metric_help, moment, words
from recallboard_dashboard.ui import controls
from recallboard_dashboard.ui.address import href
from recallboard_dashboard.ui.markup import (
    Content,
    badge,
    footnotes,
    join,
    notice,
    page_heading,
    stacked,
    tag,
)
from recallboard_dashboard.ui.parts import cases_address, link, rate_cell
from recallboard_dashboard.ui.table import Column, Row, chart_menu, show_table
from recallboard_store import display
from recallboard_store.history import Point, history, matching, tracks
from recallboard_store.results import Interval

_PAGE_SIZE = 30
_COMMIT_LENGTH = 7


class Series(NamedTuple):
    title: str
    text: Callable[[float], str]
    tick_format: str
    # A point's value, its interval, and whether it changed.
    read: Callable[[Point], tuple[float | None, Interval | None, bool]]


_SERIES = {
    "result": Series(
        "Result",
        display.percent,
        ".1~%",
        lambda at: (
            at["run"]["primary"]["value"],
            at["run"]["primary"]["interval"],
            at["significant"],
        ),
    ),
    "cost": Series(
        "Dollars per correct answer",
        display.dollars,
        ",.3~r",
        lambda at: (
            at["run"]["usd_per_correct"],
            at["run"]["usd_per_correct_ci"],
            at["cost_changed"],
        ),
    ),
    "latency": Series(
        "Median latency, in ms",
        display.duration,
        ",.3~r",
        lambda at: (at["run"]["p50_ms"], at["run"]["p50_ci"], at["latency_changed"]),
    ),
}


def has_history(board: Board) -> bool:
    return bool(tracks(board.listed, shortest=2))


def show_page(board: Board) -> None:
    page_heading("History", "Each run of one configuration, against the run before it.")
    by_key = {f"{track['benchmark']}/{track['name']}": track for track in tracks(board.listed)}
    if not by_key:
        notice("There is no complete run that was measured here.")
        return
    with st.container(horizontal=True):
        titles = {
            key: f"{track['name']} · {track['benchmark']} ({len(track['runs']):,})"
            for key, track in by_key.items()
        }
        runs = by_key[controls.choice("Configuration", "track", titles, resets=("tag",))]["runs"]
        tags = sorted({f"{key}={value}" for run in runs for key, value in run["run_tags"].items()})
        offered = dict(zip(tags, tags, strict=True))
        chosen = controls.choices("Tag", "tag", offered, placeholder="Any", disabled=not tags)
    runs = matching(runs, chosen)
    if not runs:
        notice("No run has all of these tags.")
        return
    board.look_at([run["run_id"] for run in runs[-2:]])
    # Newest first. Each page is compared from the run before its oldest.
    rows = controls.page_of(len(runs), _PAGE_SIZE)
    start, stop = len(runs) - rows.stop, len(runs) - rows.start
    points = history(board.store.path, runs[max(start - 1, 0) : stop])[bool(start) :]
    _show_chart(points)
    _show_table(points[::-1])
    controls.pager(len(runs), _PAGE_SIZE)


def _commit(point: Point) -> str:
    if not point["commit"]:
        return moment(point["run"]["created_at"])
    return point["commit"][:_COMMIT_LENGTH] + "+" * bool(point["dirty"])


def _cases_address(point: Point) -> str:
    run_id = point["run"]["run_id"]
    if not point["flipped"]:
        return cases_address(run_id)
    return href("cases", run=run_id, since=point["previous"])


def _show_chart(points: Sequence[Point]) -> None:
    offered = {
        key: words(key)
        for key, series in _SERIES.items()
        if key == "result" or any(series.read(point)[0] for point in points)
    }
    key = controls.tabs("chart", offered)
    series = _SERIES[key]
    title = words(points[-1]["run"]["primary"]["metric"]) if key == "result" else series.title
    moments = [
        Moment(_commit(point), value, interval, changed, series.text(value), _cases_address(point))
        for point in points
        for value, interval, changed in [series.read(point)]
        if value is not None
    ]
    if moments:
        show_chart(timeline(moments, title, series.tick_format), "history", f"{title} over commits")
        chart_menu("history", lambda: printed_timeline(moments, title, series.text))
    test = "by a paired test" if key == "result" else "as the intervals do not overlap"
    footnotes(
        [
            f"Bars are 95% intervals. A diamond differs from the run before it, {test}.",
            "A + marks a run with uncommitted changes." * any(each["dirty"] for each in points),
        ]
    )


def _change(point: Point) -> Content:
    if not (change := point["change"]):
        return point["note"] and tag("span", point["note"], css="loose muted")
    better = change["difference"] > 0
    verdict = badge("▲ better", "good") if better else badge("▼ worse", "bad")
    size = join(
        [verdict if point["significant"] else None, display.points(change["difference"])], " "
    )
    return stacked(size, display.points_range(change["ci"]))


def _flips(point: Point) -> Content:
    flips = point["flipped"] and link(_cases_address(point), f"{len(point['flipped']):,} flipped")
    new = f"{point['new_cases']:,} new" if point["new_cases"] else None
    return stacked(flips or display.MISSING, new)


def _show_table(points: Sequence[Point]) -> None:
    metric = points[0]["run"]["primary"]["metric"]
    columns = [
        Column("Commit", css="grow"),
        Column(words(metric), metric_help(metric), "num"),
        Column("Change", "In points, on the questions that did not change.", "num"),
        Column("Cases", "Those whose result changed since the run before.", "num"),
        Column("$/correct", HELP["cost"], "num"),
        Column("Latency", "The median time to recall and answer.", "num"),
    ]

    def cells(point: Point) -> list[Content]:
        run = point["run"]
        about = [
            run["project_branch"],
            *(f"{key}={value}" for key, value in run["run_tags"].items()),
        ]
        about.append(moment(point["at"]) if point["commit"] else "no commit")
        return [
            stacked(link(href("runs", run=run["run_id"]), _commit(point)), join(about, " · ")),
            rate_cell(run["primary"]["value"], run["primary"]["interval"]),
            _change(point),
            _flips(point),
            display.dollars(run["usd_per_correct"], display.MISSING),
            display.duration(run["p50_ms"]),
        ]

    show_table("History", columns, (Row(cells(point)) for point in points))
