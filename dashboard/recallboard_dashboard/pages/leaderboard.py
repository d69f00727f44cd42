"""Which configuration is better, and at what cost."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import streamlit as st

from recallboard_dashboard import ui
from recallboard_dashboard.board import Board
from recallboard_dashboard.ui import Content, address, controls, join, notice, page_heading, tag
from recallboard_dashboard.ui.address import here, href
from recallboard_dashboard.ui.charts import save_menu, show_chart
from recallboard_dashboard.ui.controls import link
from recallboard_dashboard.ui.tables import report_button, show_table
from recallboard_store import display
from recallboard_store.charts import TRADE_OFFS, board_chart
from recallboard_store.display import dotted, group_title, setting_text
from recallboard_store.errors import StoreError
from recallboard_store.facts import SLICES
from recallboard_store.figures import FIGURES, Column, Row
from recallboard_store.leaderboard import RUN_FIELDS, setting
from recallboard_store.reported import USER_FILE, ReportedRow, reported_rows
from recallboard_store.results import RankedSummary, SettingGroup, Summary
from recallboard_store.tables import Table
from recallboard_store.tables import runs as tables
from recallboard_store.view import is_retrieval

# Field → value, as it is written → the ids of the runs that have it.
Settings = dict[str, dict[str, set[str]]]

_PAGE_SIZE = 25
_FEW = 12
_NAMES_LISTED = 3
_POINTS_DRAWN = 100
_GROUP_PARAMETERS = ("category", "where", "by", "chart")


def show_page(board: Board) -> None:
    if not board.listed:
        page_heading("Leaderboard")
        notice("Every run is archived. Bring one back from the Runs page.")
        return
    top = st.container()
    with ui.row():
        members, others = _choose_group(board)
        categories, chosen, field = _choose_slice(members)
    ranked, order = _sorted(board.ranked(chosen, categories))
    filters = ", ".join(each.replace("=", " = ", 1) for each in address.get_all("where"))
    scope, benchmark = dotted(filters and f"where {filters}", order), members[0]["benchmark"]
    with top:
        bar = page_heading("Leaderboard", dotted(group_title((ranked or members)[0]), scope))
    if not ranked:
        notice("No run has all of these settings. Remove a filter.")
        return
    board.focus, board.focus_categories = controls.two_best(ranked), categories
    with bar:
        quoted = _choose_reported(board, benchmark)
        report_button(board, lambda: ranked, scope, quoted)
    show = partial(show_table, board, name="Leaderboard", page_size=_PAGE_SIZE, bar=bar)
    groups = board.store.grouped(field, categories=categories, runs=chosen) if field else []
    if groups:
        show(tables.groups_table(groups, ranked, scope), links={"setting": _runs_of_group})
    else:
        table = tables.leaderboard_table(ranked, scope)
        if table.lead:
            notice(tag("span", table.lead, css="answer"))
        orders = {key: here(sort=sort, page=None) for sort, key in _sorts(ranked[0]).items()}
        ends = [end for run in ranked for end in run["primary"]["interval"] or ()] or [0]
        bars = partial(_interval_bar, board, min(ends), max(ends))
        under = {"run": partial(_ways_in, board, ranked), "value": bars}
        show(table, heading_links=orders | {"value": here(sort=None, page=None)}, under=under)
    if quoted:
        lead = "The category filter does not apply." if categories else ""
        table, cells = replace(tables.reported_table(quoted), lead=lead), {"system": _claim}
        show_table(board, table, "Reported rows", cells=cells, page_size=_FEW, page="quoted")
    alike = not categories and ranked[0]["primary"]["metric"] in ("accuracy", "score")
    _show_charts(board, ranked, groups, controls.paged(quoted, _FEW, "quoted") if alike else [])
    about = "These runs of the benchmark differ in dataset file, cases, metric or judge."
    show_boards(board, others, "Ranked apart", about)


def _choose_group(board: Board) -> tuple[list[Summary], list[list[Summary]]]:
    """The runs of the chosen ranking group, and the benchmark's other groups."""
    every = board.leaderboards
    linked = every.get(address.get("group")) or next(iter(every.values()))
    names = {name: name for name in sorted({runs[0]["benchmark"] for runs in every.values()})}
    usual, resets = linked[0]["benchmark"], ("group", *_GROUP_PARAMETERS)
    benchmark = controls.choice("Benchmark", "benchmark", names, default=usual, resets=resets)
    groups = {key: runs for key, runs in every.items() if runs[0]["benchmark"] == benchmark}
    if len(groups) == 1:
        key = address.one_of("group", groups, "leaderboard") or next(iter(groups))
        address.settle("group", key)
    else:
        names = {key: _group_option(runs) for key, runs in groups.items()}
        about = "Runs rank together only on the same dataset file, cases, metric and judge."
        key = controls.choice("Cases and judge", "group", names, resets=resets[1:], help=about)
    return groups.pop(key), list(groups.values())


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
    options = controls.categories_of(runs)
    if not any(run["retrieval"] for run in runs):
        options = {name: name for name in options if name not in SLICES}
    about = "Every figure, rank and band is recomputed for these cases."
    categories = controls.choices("Category", "category", options, placeholder="All", help=about)
    settings, chosen = _varying_settings(runs), {run["run_id"] for run in runs}
    if not settings:
        address.some_of("where", (), "setting")
        return categories, chosen, address.one_of("by", (), "group by")
    pairs = {f"{key}={value}": (key, value) for key in settings for value in sorted(settings[key])}
    options = {key: " = ".join(pair) for key, pair in pairs.items()}
    about = "Keep runs with these settings. Two values of one setting mean either."
    filters = controls.choices("Setting", "where", options, placeholder="Any", help=about)
    passing: dict[str, set[str]] = defaultdict(set)
    for field, value in map(pairs.__getitem__, filters):
        passing[field] |= settings[field][value]
    field = controls.choice("Group by", "by", {"": "Nothing"} | {key: key for key in settings})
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


def _ways_in(board: Board, ranked: Sequence[RankedSummary], run: Row) -> Content:
    run_id, metric, chosen = run["run_id"], run["primary"]["metric"], address.get_all("category")
    misses = round(sum(run["causes"].values()))
    # The list of cases goes by the run's own metric.
    counted = metric == board.runs[run_id]["primary"]["metric"]
    text = display.count(misses, "miss", "misses") if counted else "misses"
    links = [link(controls.misses_address(run_id, chosen), text) if misses else None]
    # The run that it was tested against, or for a band's best run the best of all.
    leader = run["band_leader"] if run["band_leader"] != run_id else None
    rivals = (each for each in ranked if leader in (None, each["run_id"]))
    other = min(rivals, key=lambda each: each["rank"] or math.inf)
    if other["run_id"] != run_id:
        by = metric if "session" in metric else None
        pair = href("compare", run=[other["run_id"], run_id], category=chosen, metric=by)
        links.append(link(pair, f"compare with #{other['rank']}" if other["rank"] else "compare"))
    return join(links, " · ")


def _interval_bar(board: Board, low: float, high: float, run: Row) -> Content:
    """On one scale for all rows, so that overlaps can be seen."""
    if not run["primary"]["interval"] or low == high:
        return None
    rates = (run["primary"]["value"], *run["primary"]["interval"])
    point, start, end = ((rate - low) / (high - low) for rate in rates)
    colour = f"background:{board.mark(run['run_id']).colour}"
    bar = tag("span", css="range", style=f"left:{start:.1%};width:{end - start:.1%};{colour}")
    tick = tag("span", css="point", style=f"left:{point:.1%};{colour}")
    return tag("div", bar, tick, css="track")


def _runs_of_group(group: Row) -> str:
    field = f"{group['field']}="
    others = [each for each in address.get_all("where") if not each.startswith(field)]
    return here(by=None, page=None, where=[*others, field + setting_text(group["setting"])])


def _choose_reported(board: Board, benchmark: str) -> list[ReportedRow]:
    """The benchmark's reported rows, if it has any and they are switched on."""
    try:
        rows = reported_rows(board.store.path, benchmark)
    except StoreError as error:
        board.problems[USER_FILE] = str(error)
        return []
    about = "Figures that others have published for this benchmark."
    return rows if rows and controls.switch("Reported rows", "reported", about) else []


def _claim(row: Row) -> Content:
    remarks = [row["quoted_from"] and f"Quoted from {row['quoted_from']}.", row["note"]]
    notes = ui.folded("Notes", join(remarks, " ")) if any(remarks) else None
    source = controls.source_link(row["source"], row["url"])
    return ui.stacked(row["system"], join([source, notes], " "))


def _cases_address(about: Row) -> str | None:
    chosen = controls.within(about.get("category"), address.get_all("category"))
    runs = about["runs"][: controls.MOST_RUNS]
    return href("cases", run=runs, category=chosen) if runs else None


def _shaded(column: Column, row: Row) -> Content:
    if (rate := column.value(row)) is None:
        return column.text(row)
    cases = _cases_address({"runs": row.get("runs") or [row["run_id"]], "category": column.key})
    return tag("div", link(cases or "", column.text(row), style=f"--rate:{rate:.0%}"), css="heat")


def _show_charts(
    board: Board,
    runs: Sequence[RankedSummary],
    groups: Sequence[SettingGroup],
    quoted: Sequence[ReportedRow],
) -> None:
    """With `groups`, intervals and categories are those of the groups, not of the runs."""
    shown = runs if groups else controls.paged(runs, _PAGE_SIZE)
    groups = controls.paged(groups, _PAGE_SIZE)
    if all(run["primary"]["value"] is None for run in shown):
        return
    titles = {
        "costs" if kind == "cost" else kind: kind.capitalize()
        for kind, (key, _) in TRADE_OFFS.items()
        if len({run.get(key) for run in runs if run["rank"]} - {None}) > 1
    } | {"categories": "Categories", "intervals": "Intervals"}
    if any(run["metrics"] for run in shown):
        titles["metrics"] = "Benchmark's metrics"
    kind = controls.tabs("chart", titles).replace("costs", "cost")
    if kind == "metrics":
        show_table(board, tables.own_metrics_table(shown), "Metrics", across=6)
        return
    chart = board_chart(kind, runs if kind in TRADE_OFFS else shown, groups, quoted, _POINTS_DRAWN)
    if kind == "categories":
        # As a table, whose cells are real links.
        table = tables.by_category_table(shown, groups)
        with (bar := ui.row(horizontal_alignment="right")):
            save_menu(chart, kind)
        cells = {column.key: partial(_shaded, column) for column in table.columns[1:]}
        show_table(board, table, table.title, cells=cells, bar=bar)
        return
    show_chart(board, chart, kind, _cases_address)


def show_boards(board: Board, groups: Sequence[Sequence[Summary]], title: str, lead: str) -> None:
    def names(row: Row) -> str:
        listed = "; ".join(run["label"] for run in row["runs"][:_NAMES_LISTED])
        more = len(row["runs"]) - _NAMES_LISTED
        return f"{listed} and {more:,} more" if more > 0 else listed

    metric = Column("ranked_by", read=lambda run: display.words(run["primary"]["metric"]))
    shown = [Column("leaderboard", read=group_title), metric, Column("runs", read=names)]
    rows = [{**runs[0], "control": None, "runs": runs} for runs in groups]
    table = Table(title, shown, rows, lead=lead)
    links = {"leaderboard": controls.board_address}
    if groups:
        show_table(board, table, "Other leaderboards", links=links, page_size=_FEW, page="others")
