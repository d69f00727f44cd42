"""Which configuration is better, and at what cost."""

from collections import defaultdict
from collections.abc import Sequence

import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.glossary import group_title, retrieval_only, setting_text, words
from recallboard_dashboard.ui import address, controls
from recallboard_dashboard.ui.links import link
from recallboard_dashboard.ui.markup import footnotes, heading, notice, page_heading, tag
from recallboard_dashboard.ui.problems import in_page_terms
from recallboard_dashboard.ui.table import Column, Row, export_menu, report_button, show_table
from recallboard_dashboard.views.leaderboard import charts, published, reported, tables
from recallboard_dashboard.views.leaderboard.tables import PAGE_SIZE
from recallboard_dashboard.views.parts import board_address, two_best
from recallboard_store.analysis.conclusion import conclusion
from recallboard_store.analysis.grouping import RUN_FIELDS, setting
from recallboard_store.export.caveats import run_caveats
from recallboard_store.export.views import groups_view, summaries_view
from recallboard_store.results import RankedSummary, Summary

Groups = dict[str, list[Summary]]
# Field → value, as it is written → the ids of the runs that have it.
Settings = dict[str, dict[str, set[str]]]

_GROUP_PARAMETERS = ("category", "where", "by", "view", "chart")
_OTHER_GROUPS_SHOWN = 8


def show_page(board: Board) -> None:
    if not board.listed:
        page_heading("Leaderboard")
        notice("Every run is archived. Bring one back from the Runs page.")
        return
    bar = st.container(horizontal=True, vertical_alignment="bottom")
    with st.container(horizontal=True, vertical_alignment="bottom", key="filters"):
        groups, members = _choose_group(board)
        settings = _varying_settings(members)
        categories, chosen, field = _choose_slice(members, settings)
    first = members[0]
    ranked = board.ranked(chosen, categories)
    filters = ", ".join(each.replace("=", " = ", 1) for each in address.get_all("where"))
    about = group_title(ranked[0] if ranked else first) + f" · where {filters}" * bool(filters)
    with bar:
        page_heading("Leaderboard", about)
    if not ranked:
        notice("No run has all of these settings. Remove a filter.")
        return
    board.look_at(two_best(ranked), categories)
    if published.is_catalogue(members) and published.wants_published_view(board):
        published.show_as_published(board, ranked, categories)
        return
    shown = controls.paged(tables.sorted_runs(ranked), PAGE_SIZE)
    with bar:
        quoted = reported.choose_rows(board, first["benchmark"])
        report_button(board.store, [run["run_id"] for run in ranked], categories)
    grouped = []
    if field:
        grouped = board.store.grouped(field, first["benchmark"], categories=categories, runs=chosen)
        with bar:
            export_menu("leaderboard-grouped", lambda: groups_view(about, grouped, ranked))
        tables.show_grouped(grouped, field)
        footnotes(map(in_page_terms, run_caveats(shown)))
    else:
        with bar:
            export_menu("leaderboard", lambda: summaries_view(about, ranked))
        _show_answer(ranked)
        tables.show_runs(board, shown, ranked, categories)
    if quoted:
        quoted = reported.show_rows(quoted, categories)
    plotted = [] if retrieval_only(first) or categories else quoted
    charts.show_charts(board, ranked, shown, grouped, plotted)
    _show_other_groups({key: runs for key, runs in groups.items() if runs is not members})


def _show_answer(ranked: Sequence[RankedSummary]) -> None:
    if sentences := conclusion(ranked)["sentences"]:
        notice(tag("span", " ".join(sentences), css="answer"))


def _choose_group(board: Board) -> tuple[Groups, list[Summary]]:
    """The chosen benchmark's ranking groups, and the runs of the chosen one."""
    every = board.leaderboards()
    ordered = list(every.values())
    names = sorted({runs[0]["benchmark"] for runs in ordered})
    linked = every.get(address.get("group"), ordered[0])
    benchmark = controls.choice(
        "Benchmark",
        "benchmark",
        {name: name for name in names},
        default=linked[0]["benchmark"],
        resets=("group", *_GROUP_PARAMETERS),
    )
    groups = {runs[0]["group"]: runs for runs in ordered if runs[0]["benchmark"] == benchmark}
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
    return groups, groups[key]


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


def _choose_slice(runs: Sequence[Summary], settings: Settings) -> tuple[list[str], set[str], str]:
    """The categories, the ids of the runs that pass the filter, and the field to group by."""
    names = sorted({name for run in runs for name in run["by_category"]})
    categories = controls.choices(
        "Category",
        "category",
        {name: name for name in names},
        placeholder="All",
        help="Every figure, rank and band is recomputed for the chosen categories.",
    )
    pairs = {
        f"{field}={value}": (field, value)
        for field in settings
        for value in sorted(settings[field])
    }
    if not pairs:
        for name, noun in (("where", "setting"), ("by", "group by")):
            address.some_of(name, (), noun)
        return categories, {run["run_id"] for run in runs}, ""
    filters = controls.choices(
        "Setting",
        "where",
        {key: f"{field} = {value}" for key, (field, value) in pairs.items()},
        placeholder="Any",
        help="Keep runs with these settings. Two values of one setting mean either.",
    )
    passing: dict[str, set[str]] = defaultdict(set)
    for field, value in map(pairs.__getitem__, filters):
        passing[field] |= settings[field][value]
    chosen = {run["run_id"] for run in runs}.intersection(*passing.values())
    fields = {"": "Nothing"} | {field: field for field in settings}
    return categories, chosen, controls.choice("Group by", "by", fields)


def _show_other_groups(groups: Groups) -> None:
    if not groups:
        return
    heading(
        "Ranked apart",
        "These runs of the benchmark differ in dataset file, cases, metric or judge.",
    )
    rows = [
        Row(
            [
                link(board_address(runs[0]), group_title(runs[0])),
                words(runs[0]["primary"]["metric"]),
                tables.names_of(runs),
            ]
        )
        for runs in controls.paged(list(groups.values()), _OTHER_GROUPS_SHOWN, "others")
    ]
    columns = [Column("Leaderboard", css="text"), Column("Ranked by"), Column("Runs", css="text")]
    show_table("Other leaderboards", columns, rows)
    controls.pager(len(groups), _OTHER_GROUPS_SHOWN, "others")
