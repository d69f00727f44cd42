"""The Leaderboard page."""

from collections import defaultdict
from collections.abc import Sequence

import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.glossary import (
    group_title,
    judge_name,
    retrieval_only,
    setting_text,
    words,
)
from recallboard_dashboard.pages import leaderboard_charts as charts
from recallboard_dashboard.pages import leaderboard_tables as tables
from recallboard_dashboard.pages.leaderboard_tables import PAGE_SIZE
from recallboard_dashboard.ui import address, controls
from recallboard_dashboard.ui.markup import (
    Content,
    badge,
    footnotes,
    heading,
    join,
    notice,
    page_heading,
    show,
    stacked,
    tag,
)
from recallboard_dashboard.ui.parts import (
    board_address,
    cases_address,
    link,
    rate_cell,
    run_cell,
    source_link,
    two_best,
)
from recallboard_dashboard.ui.problems import in_page_terms
from recallboard_dashboard.ui.table import (
    Column,
    Row,
    export_menu,
    exportable_heading,
    report_button,
    show_table,
)
from recallboard_store import display, published
from recallboard_store.errors import StoreError
from recallboard_store.export.caveats import run_caveats
from recallboard_store.export.views import groups_view, summaries_view
from recallboard_store.leaderboard import RUN_FIELDS, conclusion, setting
from recallboard_store.reported import (
    DIMENSIONS,
    USER_FILE,
    ReportedRow,
    reported_caveats,
    reported_rows,
    reported_table,
)
from recallboard_store.results import RankedSummary, Summary

_BOARDS_NAMED = 4


def is_catalogue(runs: Sequence[Summary]) -> bool:
    return any(published.view_of(run) == published.ONE_JUDGE for run in runs)


def wants_published_view(board: Board) -> bool:
    """Shows the choice of view, and the way to the runs that were made here."""
    own = [
        link(
            board_address(runs[0]),
            runs[0]["benchmark"] + ", retrieval only" * retrieval_only(runs[0]),
        )
        for runs in board.leaderboards().values()
        if runs[0]["origin"] == "measured" and not is_catalogue(runs)
    ]
    views = {"ranked": "Under one judge", "published": "As published"}
    chosen = controls.tabs("view", views, controls.PAGE, "by", "chart", "sort")
    if own:
        show(tag("p", "Runs made here: ", join(own[:_BOARDS_NAMED], " · "), css="lead"))
    return chosen == "published"


def show_as_published(board: Board, ranked: Sequence[Summary], categories: Sequence[str]) -> None:
    """The publishers' own verdicts on the answers of the `ranked` rows."""
    rejudged = {run["parent_run"] or "": run for run in ranked if run["published"]}
    runs = board.ranked(rejudged.keys(), categories)
    runs.sort(key=lambda run: -(run["accuracy"] or 0))
    notice(published.NO_BANDS)

    def cells(run: Summary) -> list[Content]:
        about = run["published"] or {}
        source = source_link(f"Run by {about.get('run_by')}", about.get("url"))
        cases = link(cases_address(run["run_id"], categories), "cases")
        return [
            run_cell(board, run, join([source, cases], " · ")),
            rate_cell(run["accuracy"], run["primary"]["interval"]),
            stacked(f"{run['correct']:,.10g}", f"of {run['n']:,}"),
            run["reader"] or "Not stated",
            about.get("judge") or judge_name(run["judge_id"]),
            display.percent(rejudged[run["run_id"]]["accuracy"]),
        ]

    columns = [
        Column("System", css="grow"),
        Column("As published", "Counted from the publisher's per-case verdicts.", "num"),
        Column("Correct", css="num"),
        Column("Reader"),
        Column("Judge"),
        Column("Under one judge", "The same answers, graded by the local judge.", "num"),
    ]
    show_table("As published", columns, (Row(cells(run)) for run in runs))
    footnotes([published.CAVEAT, *published.notes(runs)])
    with st.container(horizontal=True, horizontal_alignment="right"):
        export_menu("as-published", lambda: summaries_view("As published", runs))


_PAGE_SIZE = 8


def choose_rows(board: Board, benchmark: str) -> list[ReportedRow]:
    """The benchmark's reported rows, if it has any and they are switched on."""
    try:
        rows = reported_rows(board.store.path, benchmark)
    except StoreError as error:
        board.problems[USER_FILE] = str(error)
        return []
    about = "Figures that others have published for this benchmark."
    return rows if rows and controls.switch("Reported rows", "reported", about) else []


def show_rows(rows: list[ReportedRow], categories: Sequence[str]) -> list[ReportedRow]:
    """Returns the rows on the page that is shown."""
    shown = rows[controls.page_of(len(rows), _PAGE_SIZE, "quoted")]
    exportable_heading(
        "Reported by others",
        "Quoted, not rerun, and not ranked."
        + " The category filter does not apply." * bool(categories),
        "reported",
        lambda: reported_table(rows),
        lambda: reported_caveats(rows),
    )
    columns = [
        Column("System", css="grow"),
        Column("Accuracy", "As published, with its interval if one was given.", "num"),
        Column("$/correct", "As published.", "num wide"),
        Column("Reader and judge", css="text"),
        Column("Not comparable on", "How the figure differs from a run measured here.", "text"),
    ]
    show_table("Reported rows", columns, (Row(_cells(row), "quoted") for row in shown))
    controls.pager(len(rows), _PAGE_SIZE, "quoted")
    footnotes(reported_caveats(shown))
    return shown


def _cells(row: ReportedRow) -> list[Content]:
    source = source_link(row.source, row.url)
    remarks = join([row.quoted_from and f"Quoted from {row.quoted_from}.", row.note], " ")
    note = tag("details", tag("summary", "Notes"), remarks) if remarks else None
    return [
        stacked(join([row.name, badge("reported")], " "), join([source, note])),
        rate_cell(row.accuracy, row.ci and list(row.ci)),
        display.dollars(row.usd_per_correct, display.MISSING),
        stacked(row.reader or "Reader not stated", f"Judge: {row.judge or 'not stated'}"),
        join((badge(name, "warn", DIMENSIONS[name]) for name in row.not_comparable), " "),
    ]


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
    if is_catalogue(members) and wants_published_view(board):
        show_as_published(board, ranked, categories)
        return
    shown = controls.paged(tables.sorted_runs(ranked), PAGE_SIZE)
    with bar:
        quoted = choose_rows(board, first["benchmark"])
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
        quoted = show_rows(quoted, categories)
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
