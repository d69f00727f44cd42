"""The tabs under the leaderboard. Each point and cell leads to its cases."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from recallboard_dashboard.board import Board
from recallboard_dashboard.charts.canvas import Bound, show_chart
from recallboard_dashboard.charts.estimates import Estimate, interval_plot
from recallboard_dashboard.charts.trade_off import Point, trade_off_plot
from recallboard_dashboard.glossary import group_title, setting_text, words
from recallboard_dashboard.pages.leaderboard_tables import PAGE_SIZE
from recallboard_dashboard.palette import NEUTRAL, REPORTED, Mark
from recallboard_dashboard.ui import address, controls
from recallboard_dashboard.ui.address import href
from recallboard_dashboard.ui.markup import Content, footnotes, muted, show
from recallboard_dashboard.ui.parts import MOST_RUNS, cases_address, link, run_link
from recallboard_dashboard.ui.table import (
    Column,
    Row,
    chart_menu,
    exportable_heading,
    show_table,
    show_wide_table,
)
from recallboard_store import display
from recallboard_store.export import charts as printed
from recallboard_store.reported import ReportedRow
from recallboard_store.results import RankedSummary, SettingGroup

_POINTS_DRAWN = 100
_FRONT = (
    "Bold runs are on the Pareto front: no other run is at least as good on both axes and better "
    "on one."
)
_GROUP_MARK = Mark(NEUTRAL, "circle", "●")


class Axis(NamedTuple):
    tab: str
    title: str
    text: Callable[[float], str]
    value: Callable[[RankedSummary], float | None]
    on_front: Callable[[RankedSummary], bool | None] | None


_AXES = {
    "costs": Axis(
        "Cost",
        "List cost of the run, in dollars",
        display.dollars,
        lambda run: run["usd"],
        lambda run: run["pareto_cost"],
    ),
    "latency": Axis(
        "Latency",
        "Median latency, in ms",
        display.duration,
        lambda run: run["p50_ms"],
        lambda run: run["pareto_latency"],
    ),
    "context": Axis(
        "Context",
        "Recalled tokens a question",
        "{:,.0f} tokens".format,
        lambda run: run["context_tokens"],
        None,
    ),
}


def show_charts(
    board: Board,
    ranked: Sequence[RankedSummary],
    shown: Sequence[RankedSummary],
    grouped: Sequence[SettingGroup],
    quoted: Sequence[ReportedRow],
) -> None:
    """With `grouped`, intervals and categories are those of the groups, not of the runs."""
    metric = words(ranked[0]["primary"]["metric"])
    real = [run for run in ranked if run["rank"]]
    titles = {
        name: axis.tab
        for name, axis in _AXES.items()
        if len({axis.value(run) for run in real} - {None}) > 1
    }
    titles |= {"categories": "Categories", "intervals": "Intervals"}
    if any(run["metrics"] for run in shown):
        titles["metrics"] = "Benchmark's metrics"
    grouped = controls.paged(grouped, PAGE_SIZE)
    bounds = [
        Bound(f"{run['control']}: {run['label']}", value)
        for run in ranked
        if run["control"] and (value := run["primary"]["value"]) is not None
    ]
    match controls.tabs("chart", titles):
        case "intervals":
            _show_intervals(board, shown, grouped, quoted, bounds, metric)
        case "categories":
            _show_categories(board, shown, grouped, metric)
        case "metrics":
            _show_own_metrics(board, shown)
        case name:
            _show_trade_off(board, _AXES[name], real, shown, bounds, metric)
            kind = _AXES[name].tab.lower()
            chart_menu(kind, lambda: printed.board_chart(kind, ranked))


def _show_categories(
    board: Board, shown: Sequence[RankedSummary], grouped: Sequence[SettingGroup], metric: str
) -> None:
    rows: list[tuple[Content, list[str], Mapping[str, float | None]]] = [
        (setting_text(each["setting"]), each["runs"][:MOST_RUNS], each["by_category"])
        for each in grouped
    ] or [
        (
            run_link(board, run["run_id"]),
            [run["run_id"]],
            {name: part["primary"]["value"] for name, part in run["by_category"].items()},
        )
        for run in shown
    ]
    categories = sorted({category for *_, rates in rows for category in rates})

    def cell(run_ids: list[str], category: str, rate: float | None) -> Content:
        if rate is None:
            return None
        cases = href("cases", run=run_ids, category=category)
        return link(cases, display.percent(rate), style=f"--rate:{rate:.0%}")

    show_table(
        f"{metric} by category",
        [
            Column("Run", css="text"),
            *(Column(name.replace("_", " "), css="heat") for name in categories),
        ],
        (
            Row([title, *(cell(run_ids, name, rates.get(name)) for name in categories)])
            for title, run_ids, rates in rows
        ),
    )
    by_setting = {setting_text(each["setting"]): each["by_category"] for each in grouped}
    chart_menu(
        "categories",
        lambda: (
            printed.heat_map(f"{metric} by {grouped[0]['field']} and category", by_setting)
            if grouped
            else printed.board_chart("categories", shown)
        ),
    )


def _show_intervals(
    board: Board,
    shown: Sequence[RankedSummary],
    grouped: Sequence[SettingGroup],
    quoted: Sequence[ReportedRow],
    bounds: Sequence[Bound],
    metric: str,
) -> None:
    categories = address.get_all("category")
    estimates = [
        Estimate(
            setting_text(each["setting"]),
            each["value"],
            each["interval"],
            _GROUP_MARK,
            href("cases", run=each["runs"][:MOST_RUNS], category=categories),
        )
        for each in grouped
    ] or [
        Estimate(
            run["label"],
            value,
            run["primary"]["interval"],
            board.mark(run["run_id"]),
            cases_address(run["run_id"], categories),
        )
        for run in shown
        if (value := run["primary"]["value"]) is not None and not run["control"]
    ]
    estimates += [
        Estimate(f"Reported: {row.name}", row.accuracy, row.ci and list(row.ci), REPORTED)
        for row in quoted
    ]
    if estimates:
        figure = interval_plot(estimates, metric, bounds)
        show_chart(figure, "intervals", f"{metric} with intervals")
        rows = [
            *(printed.Estimate(*each[:3], each.mark is REPORTED) for each in estimates),
            *(printed.Estimate(*each, None, True) for each in bounds),
        ]
        title, name = f"{metric}: {group_title(shown[0])}", shown[0]["primary"]["metric"]
        chart_menu("intervals", lambda: printed.interval_chart(title, name, rows))
    else:
        show(muted(f"No ranked run has a figure for {metric.lower()}."))


def _show_trade_off(
    board: Board,
    axis: Axis,
    real: Sequence[RankedSummary],
    shown: Sequence[RankedSummary],
    bounds: Sequence[Bound],
    metric: str,
) -> None:
    name, categories = axis.tab.lower(), address.get_all("category")
    on_front = axis.on_front or (lambda _: False)
    crowded, on_page = len(real) > _POINTS_DRAWN, {run["run_id"] for run in shown}
    points = [
        Point(
            run["label"],
            cost,
            value,
            bool(on_front(run)),
            board.mark(run["run_id"]),
            cases_address(run["run_id"], categories),
        )
        for run in real
        if (cost := axis.value(run)) is not None and (value := run["primary"]["value"]) is not None
        if not crowded or on_front(run) or run["run_id"] in on_page
    ]
    figure = trade_off_plot(points, bounds, metric, axis.title, axis.text)
    show_chart(figure, name, f"{metric} against {name}")
    unknown = sum(axis.value(run) is None for run in real)
    footnotes(
        [
            _FRONT if axis.on_front else None,
            "A point opens its run's cases.",
            "Only the front and this page's runs are drawn." * crowded,
            f"Left out, as the {name} is unknown: {display.count(unknown, 'run')}." * bool(unknown),
        ]
    )


def _show_own_metrics(board: Board, shown: Sequence[RankedSummary]) -> None:
    names = sorted({name for run in shown for name in run["metrics"]})

    exportable_heading(
        "The benchmark's own metrics",
        None,
        "metrics",
        lambda: pd.DataFrame([{"name": run["label"], **run["metrics"]} for run in shown]),
    )
    show_wide_table(
        "Metrics",
        [Column("Run", css="grow"), *(Column(words(name), css="num") for name in names)],
        [
            Row(
                [
                    run_link(board, run["run_id"]),
                    *(display.metric_value(name, run["metrics"]) for name in names),
                ]
            )
            for run in shown
        ],
    )
