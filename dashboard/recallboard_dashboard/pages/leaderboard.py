"""Which configuration is better, and at what cost."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from recallboard_dashboard.board import Board
from recallboard_dashboard.ui import (
    Content,
    address,
    controls,
    folded,
    join,
    notice,
    page_heading,
    stacked,
    tag,
)
from recallboard_dashboard.ui.address import here, href
from recallboard_dashboard.ui.charts import save_menu, show_chart
from recallboard_dashboard.ui.controls import (
    MOST_RUNS,
    board_address,
    link,
    misses_address,
    source_link,
    two_best,
)
from recallboard_dashboard.ui.tables import report_button, show_table
from recallboard_store import display
from recallboard_store.charts import TRADE_OFFS, board_chart
from recallboard_store.display import group_title, setting_text
from recallboard_store.errors import StoreError
from recallboard_store.facts import SLICES, categories_in
from recallboard_store.figures import FIGURES, Column, Row, result
from recallboard_store.leaderboard import RUN_FIELDS, setting
from recallboard_store.reported import USER_FILE, ReportedRow, reported_rows
from recallboard_store.results import RankedSummary, SettingGroup, Summary
from recallboard_store.tables import Table
from recallboard_store.tables import runs as tables
from recallboard_store.view import is_retrieval

# Field → value, as it is written → the ids of the runs that have it.
Settings = dict[str, dict[str, set[str]]]

_PAGE_SIZE = 25
_FEW = 8
_NAMES_LISTED = 3
_POINTS_DRAWN = 100
_GROUP_PARAMETERS = ("category", "where", "by", "chart")


@dataclass(frozen=True)
class _View:
    board: Board
    bar: DeltaGenerator
    # In the order shown.
    ranked: list[RankedSummary]
    categories: list[str]
    # The filter and the order, in words.
    scope: str


def show_page(board: Board) -> None:
    if not board.listed:
        page_heading("Leaderboard")
        notice("Every run is archived. Bring one back from the Runs page.")
        return
    bar = st.container(horizontal=True, vertical_alignment="bottom")
    with st.container(horizontal=True, vertical_alignment="bottom", key="filters"):
        groups, members = _choose_group(board)
        categories, chosen, field = _choose_slice(members)
    ranked, order = _sorted(board.ranked(chosen, categories))
    filters = ", ".join(each.replace("=", " = ", 1) for each in address.get_all("where"))
    scope = " · ".join(filter(None, [filters and f"where {filters}", order]))
    with bar:
        page_heading("Leaderboard", join([group_title((ranked or members)[0]), scope], " · "))
    if not ranked:
        notice("No run has all of these settings. Remove a filter.")
        return
    board.look_at(two_best(sorted(ranked, key=lambda run: run["rank"] or 0)), categories)
    view = _View(board, bar, ranked, categories, scope)
    with bar:
        quoted = _choose_reported(board, members[0]["benchmark"])
        report_button(board, lambda: ranked, scope, quoted=quoted)
    benchmark = members[0]["benchmark"]
    grouped = (
        board.store.grouped(field, benchmark, categories=categories, runs=chosen) if field else []
    )
    if grouped:
        _show_grouped(view, grouped, field)
    else:
        _show_runs(view)
    if quoted:
        _show_reported(view, quoted)
    alike = not (categories or is_retrieval(ranked[0]["primary"]["metric"]))
    _show_charts(view, grouped, controls.paged(quoted, _FEW, "quoted") if alike else [])
    _show_other_groups(board, [runs for runs in groups if runs is not members])


def _choose_group(board: Board) -> tuple[list[list[Summary]], list[Summary]]:
    """The chosen benchmark's ranking groups, and the runs of the chosen one."""
    every = board.leaderboards()
    linked = every.get(address.get("group")) or next(iter(every.values()))
    benchmark = controls.choice(
        "Benchmark",
        "benchmark",
        {name: name for name in sorted({runs[0]["benchmark"] for runs in every.values()})},
        default=linked[0]["benchmark"],
        resets=("group", *_GROUP_PARAMETERS),
    )
    groups = {key: runs for key, runs in every.items() if runs[0]["benchmark"] == benchmark}
    if len(groups) == 1:
        key = address.one_of("group", groups, "leaderboard") or next(iter(groups))
        address.settle("group", key)
    else:
        key = controls.choice(
            "Cases and judge",
            "group",
            {key: _group_option(runs) for key, runs in groups.items()},
            resets=_GROUP_PARAMETERS,
            help="Runs rank together only on the same dataset file, cases, metric and judge.",
        )
    return list(groups.values()), groups[key]


def _group_option(runs: Sequence[Summary]) -> str:
    members = runs[0]["label"] if len(runs) == 1 else f"{len(runs):,} runs"
    return f"{group_title(runs[0]).partition(' · ')[2]} · {members}"


def _varying_settings(runs: Sequence[Summary]) -> Settings:
    fields = dict.fromkeys([*RUN_FIELDS, *sorted({key for run in runs for key in run["config"]})])
    settings: Settings = {field: defaultdict(set) for field in fields}
    # Run by run, since going over thousands of summaries is what takes the time.
    for run in runs:
        for field, values in settings.items():
            values[setting_text(setting(run, field))].add(run["run_id"])
    return {field: values for field, values in settings.items() if len(values) > 1}


def _choose_slice(runs: Sequence[Summary]) -> tuple[list[str], set[str], str]:
    """The categories, the ids of the runs that pass the filter, and the field to group by."""
    names = sorted({name for run in runs for name in run["by_category"]})
    names += SLICES * any(run["retrieval"] for run in runs)
    categories = controls.choices(
        "Category",
        "category",
        {name: name for name in names},
        placeholder="All",
        help="Every figure, rank and band is recomputed for these cases.",
    )
    settings, chosen = _varying_settings(runs), {run["run_id"] for run in runs}
    pairs = {f"{key}={value}": (key, value) for key in settings for value in sorted(settings[key])}
    if pairs:
        filters = controls.choices(
            "Setting",
            "where",
            {key: f"{field} = {value}" for key, (field, value) in pairs.items()},
            placeholder="Any",
            help="Keep runs with these settings. Two values of one setting mean either.",
        )
    else:
        filters = address.some_of("where", (), "setting")
    passing: dict[str, set[str]] = defaultdict(set)
    for field, value in map(pairs.__getitem__, filters):
        passing[field] |= settings[field][value]
    if pairs:
        field = controls.choice("Group by", "by", {"": "Nothing"} | {key: key for key in settings})
    else:
        field = address.one_of("by", (), "group by")
    return categories, chosen.intersection(*passing.values()), field


def _sorts(run: Summary) -> dict[str, str]:
    """The figure that each order goes by."""
    cost = "usd" if is_retrieval(run["primary"]["metric"]) else "usd_per_correct"
    return {"cost": cost, "latency": "p50_ms", "p95": "p95_ms"}


def _sorted(ranked: list[RankedSummary]) -> tuple[list[RankedSummary], str]:
    """Lowest first, and unknown last."""
    if not (ranked and (sort := address.one_of("sort", _sorts(ranked[0])))):
        return ranked, ""
    figure = FIGURES[_sorts(ranked[0])[sort]]
    runs = sorted(ranked, key=lambda run: math.inf if (x := figure.value(run)) is None else x)
    return runs, f"lowest {figure.heading} first"


def _show_runs(view: _View) -> None:
    table = tables.leaderboard_table(view.ranked, view.scope)
    if table.lead:
        notice(tag("span", table.lead, css="answer"))
    orders = {key: here(sort=sort, page=None) for sort, key in _sorts(view.ranked[0]).items()}
    primaries = [run["primary"] for run in controls.paged(view.ranked, _PAGE_SIZE)]
    ends = [end for each in primaries for end in each["interval"] or ()]
    show_table(
        view.board,
        table,
        "Leaderboard",
        heading_links=orders | {"value": here(sort=None, page=None)},
        under={
            "run": partial(_ways_in, view),
            "value": partial(_interval_bar, view.board, min(ends, default=0), max(ends, default=1)),
        },
        page_size=_PAGE_SIZE,
        bar=view.bar,
    )


def _ways_in(view: _View, run: Row) -> Content:
    run_id, metric = run["run_id"], run["primary"]["metric"]
    misses = round(sum(run["causes"].values()))
    # On a board that is ranked by session, a run's cases are still marked by its own metric.
    counted = metric == view.board.runs[run_id]["primary"]["metric"]
    counted &= categories_in(view.categories) == view.categories
    text = display.count(misses, "miss", "misses") if counted else "misses"
    links = [link(misses_address(run_id, categories_in(view.categories)), text) if misses else None]
    # The run that it was tested against, or for a band's best run the best of all.
    leader = run["band_leader"] if run["band_leader"] != run_id else None
    rivals = (each for each in view.ranked if leader in (None, each["run_id"]))
    other = min(rivals, key=lambda each: each["rank"] or math.inf)
    if other["run_id"] != run_id:
        by = metric if "session" in metric else None
        pair = href("compare", run=[other["run_id"], run_id], category=view.categories, metric=by)
        links.append(link(pair, f"compare with #{other['rank']}" if other["rank"] else "compare"))
    return join(links, " · ")


def _interval_bar(board: Board, low: float, high: float, run: Row) -> Content:
    """On one scale for the page's rows, so that overlaps can be seen."""
    if not run["primary"]["interval"] or low == high:
        return None
    rates = (run["primary"]["value"], *run["primary"]["interval"])
    point, start, end = ((rate - low) / (high - low) for rate in rates)
    colour = f"background:{board.mark(run['run_id']).colour}"
    return tag(
        "div",
        tag("span", css="range", style=f"left:{start:.1%};width:{end - start:.1%};{colour}"),
        tag("span", css="point", style=f"left:{point:.1%};{colour}"),
        css="track",
    )


def _show_grouped(view: _View, groups: Sequence[SettingGroup], field: str) -> None:
    others = [each for each in address.get_all("where") if not each.startswith(f"{field}=")]

    def its_runs(group: Row) -> str:
        return here(
            by=None, page=None, where=[*others, f"{field}={setting_text(group['setting'])}"]
        )

    table, links = tables.groups_table(groups, view.ranked, view.scope), {"setting": its_runs}
    show_table(view.board, table, "Leaderboard", links=links, page_size=_PAGE_SIZE, bar=view.bar)


def _choose_reported(board: Board, benchmark: str) -> list[ReportedRow]:
    """The benchmark's reported rows, if it has any and they are switched on."""
    try:
        rows = reported_rows(board.store.path, benchmark)
    except StoreError as error:
        board.problems[USER_FILE] = str(error)
        return []
    about = "Figures that others have published for this benchmark."
    return rows if rows and controls.switch("Reported rows", "reported", about) else []


def _show_reported(view: _View, rows: Sequence[ReportedRow]) -> None:
    def system(row: Row) -> Content:
        remarks = join(
            [row["quoted_from"] and f"Quoted from {row['quoted_from']}.", row["note"]], " "
        )
        below = [source_link(row["source"], row["url"]), remarks and folded("Notes", remarks)]
        return stacked(row["system"], join(below, " "))

    lead = "The category filter does not apply." * bool(view.categories)
    table = replace(tables.reported_table(rows), lead=lead)
    show_table(
        view.board, table, "Reported rows", cells={"system": system}, page_size=_FEW, page="quoted"
    )


def _cases(view: _View, about: Row) -> str:
    runs = about["run_id"][:MOST_RUNS] if isinstance(about["run_id"], list) else about["run_id"]
    return href("cases", run=runs, category=about.get("category") or categories_in(view.categories))


def _show_charts(
    view: _View, groups: Sequence[SettingGroup], quoted: Sequence[ReportedRow]
) -> None:
    """With `groups`, intervals and categories are those of the groups, not of the runs."""
    ranked = [run for run in view.ranked if run["rank"]]
    shown = view.ranked if groups else controls.paged(view.ranked, _PAGE_SIZE)
    groups = controls.paged(groups, _PAGE_SIZE)
    if all(run["primary"]["value"] is None for run in shown):
        return
    titles = {
        "costs" if kind == "cost" else kind: kind.capitalize()
        for kind, (key, _) in TRADE_OFFS.items()
        if len({run.get(key) for run in ranked} - {None}) > 1
    } | {"categories": "Categories", "intervals": "Intervals"}
    if any(run["metrics"] for run in shown):
        titles["metrics"] = "Benchmark's metrics"
    kind = controls.tabs("chart", titles).replace("costs", "cost")
    if kind == "metrics":
        show_table(view.board, tables.own_metrics_table(shown), "Metrics", across=6)
    elif kind == "categories":
        _show_heat_map(view, shown, groups)
    else:
        if kind in TRADE_OFFS:
            shown = view.ranked
        chart = board_chart(kind, shown, groups, quoted)
        if len(chart.points) > _POINTS_DRAWN:
            named = [point for point in chart.points if point.label_y is not None]
            notes = [*chart.notes, f"Only {len(named)} of {len(chart.points):,} runs are drawn."]
            chart = replace(chart, points=named, notes=notes)
        show_chart(view.board, chart, kind, lambda about: about["run_id"] and _cases(view, about))


def _show_heat_map(
    view: _View, runs: Sequence[RankedSummary], groups: Sequence[SettingGroup]
) -> None:
    """As a table, whose cells are real links."""
    table = tables.by_category_table(runs, groups)

    def shaded(column: Column, row: Row) -> Content:
        if (rate := column.value(row)) is None:
            return None
        cases = _cases(view, {"run_id": row.get("runs") or row["run_id"], "category": column.key})
        return tag("div", link(cases, column.text(row), style=f"--rate:{rate:.0%}"), css="heat")

    cells = {column.key: partial(shaded, column) for column in table.columns if column.write}
    with (bar := st.container(horizontal=True, horizontal_alignment="right")):
        save_menu(board_chart("categories", runs, groups), "categories")
    show_table(view.board, table, table.title, cells=cells, bar=bar)


def _show_other_groups(board: Board, groups: Sequence[Sequence[Summary]]) -> None:
    def names(runs: Sequence[Summary]) -> str:
        listed, more = ", ".join(run["label"] for run in runs[:_NAMES_LISTED]), runs[_NAMES_LISTED:]
        return listed + f" and {len(more):,} more" * bool(more)

    rows = [
        {
            "leaderboard": group_title(runs[0]),
            "ranked_by": result(runs[0]["primary"]["metric"]).heading,
            "runs": names(runs),
            "address": board_address(runs[0]),
        }
        for runs in groups
    ]
    lead = "These runs of the benchmark differ in dataset file, cases, metric or judge."
    table = Table(
        "Ranked apart", [*map(Column, ("leaderboard", "ranked_by", "runs"))], rows, lead=lead
    )
    if rows:
        links = {"leaderboard": lambda row: row["address"]}
        show_table(board, table, "Other leaderboards", links=links, page_size=_FEW, page="others")
