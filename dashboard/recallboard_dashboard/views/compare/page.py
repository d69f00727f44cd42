"""Two to six runs, paired case by case with the first."""

from collections.abc import Sequence

import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.charts.canvas import show_chart
from recallboard_dashboard.charts.estimates import Estimate, forest_plot
from recallboard_dashboard.glossary import HELP, metric_help, retrieval_only, words
from recallboard_dashboard.ui import address, controls
from recallboard_dashboard.ui.address import href
from recallboard_dashboard.ui.links import run_link
from recallboard_dashboard.ui.markup import (
    Content,
    Tone,
    footnotes,
    heading,
    notice,
    page_heading,
    show,
    stacked,
    tag,
)
from recallboard_dashboard.ui.problems import in_page_terms
from recallboard_dashboard.ui.table import Column, Row, chart_menu, export_menu, show_table
from recallboard_dashboard.views.compare import details
from recallboard_dashboard.views.parts import MOST_RUNS, legend, run_cell, two_best
from recallboard_store import display
from recallboard_store.analysis.comparison import compare_with_base
from recallboard_store.export.charts import difference_chart
from recallboard_store.export.views import comparisons_view
from recallboard_store.metrics.retrieval import parse_recall, recall_name
from recallboard_store.results import Comparison, Level, Summary
from recallboard_store.store import open_run

_TONES: dict[str, Tone] = {"better": "good", "worse": "bad"}


def show_page(board: Board) -> None:
    bar = st.container(horizontal=True, vertical_alignment="bottom")
    with bar:
        page_heading("Compare", "Each run against the first, on the cases that they share.")
    run_ids, metric, categories = _choose(board)
    if len(run_ids) < 2:
        only_one = len(board.runs) < 2
        notice("Comparing takes two runs. " + ("Start another." if only_one else "Choose another."))
        return
    results = _compare(board, run_ids, metric, categories)
    notes = _notes(board, results)
    with bar:
        export_menu("comparison", lambda: comparisons_view(results))
    for result in results:
        claim, _, evidence = result["sentence"].rpartition(": ")
        notice(
            tag("strong", claim, css="verdict"),
            f": {evidence}",
            tone=_TONES.get(result["verdict"], "plain"),
        )
    _show_figures(board, results)
    footnotes(map(in_page_terms, notes))
    _show_forest(board, results)
    details.show_details(board, run_ids, results, categories)


def _choose(board: Board) -> tuple[list[str], str | None, list[str]]:
    run_ids = controls.choose_runs(
        board,
        "Runs, baseline first",
        lambda: _two_best(board),
        MOST_RUNS,
        placeholder="Choose two to six runs",
        resets=("flips",),
    )
    address.settle("group", None)
    board.look_at(run_ids)
    if len(run_ids) < 2:
        return run_ids, None, []
    runs = [board.runs[run_id] for run_id in run_ids]
    metrics = {"": "The runs' primary metric"}
    if not any(map(retrieval_only, runs)):
        metrics["accuracy"] = "Accuracy"
        if all(run["score"] is not None for run in runs):
            metrics["score"] = "Score"
    for level in ("turn", "session"):
        first, *others = (_cutoffs(run, level) for run in runs)
        for k in first:
            if all(k in each for each in others):
                metrics[recall_name(level, int(k))] = words(recall_name(level, int(k)))
    with st.container(horizontal=True):
        metric = controls.choice("Metric", "metric", metrics)
        names = {name: name for name in runs[0]["by_category"]}
        categories = controls.choices("Category", "category", names, placeholder="All")
    board.look_at(run_ids, categories)
    return run_ids, metric or None, categories


def _cutoffs(run: Summary, level: Level) -> list[str]:
    found = run["retrieval"][level] if run["retrieval"] else None
    return list(found["recall"]) if found else []


def _two_best(board: Board) -> list[str]:
    """Of the leaderboard that the address names, or else of the first."""
    boards = board.leaderboards()
    linked = address.one_of("group", boards, "leaderboard")
    members = (
        boards[linked] if linked else next((each for each in boards.values() if len(each) > 1), [])
    )
    if not members:
        return [run["run_id"] for run in board.listed[:1]]
    categories = members[0]["by_category"].keys() & address.get_all("category")
    return two_best(board.ranked({run["run_id"] for run in members}, categories))


def _compare(
    board: Board, run_ids: Sequence[str], metric: str | None, categories: Sequence[str]
) -> list[Comparison]:
    if len(run_ids) == 2:
        return [board.store.compare(*run_ids, metric=metric, categories=categories)]
    base, *variants = (open_run(board.store, run_id) for run_id in run_ids)
    results = compare_with_base(base, variants, metric, categories)
    if len(metrics := {result["metric"] for result in results}) > 1:
        # One table and one axis cannot hold two metrics, so take the one that all can have.
        recalls = list(filter(None, map(parse_recall, metrics)))
        levels, cutoffs = {level for level, _ in recalls}, [k for _, k in recalls]
        level: Level = "session" if "session" in levels else "turn"
        shared = recall_name(level, min(cutoffs)) if recalls else "accuracy"
        return compare_with_base(base, variants, shared, categories)
    return results


def _notes(board: Board, results: Sequence[Comparison]) -> list[str]:
    notes = []
    for result in results:
        a, b = result["a"]["label"], result["b"]["label"]
        notes += [f"{a} (A) and {b} (B): {note}" for note in result["notes"]]
    return notes


def _show_figures(board: Board, results: Sequence[Comparison]) -> None:
    first = results[0]
    metric = first["metric"]
    # The baseline's value depends on which cases it shares with each run.
    one_baseline = len({result["value_a"] for result in results}) == 1

    def row(result: Comparison) -> list[Content]:
        p_value = result["p_adjusted" if "p_adjusted" in result else "p_value"]
        return [
            run_cell(board, board.runs[result["b"]["run_id"]]),
            stacked(
                display.percent(result["value_b"]),
                None if one_baseline else f"baseline {display.percent(result['value_a'])}",
            ),
            stacked(
                tag("span", display.points(result["difference"]), css="strong"),
                display.points_range(result["ci"]),
            ),
            display.p_value(p_value).removeprefix("= "),
            f"{result['wins']:,} / {result['losses']:,}",
            stacked(f"{result['n']:,}", display.count(result["histories"], "history")),
        ]

    baseline = [
        run_cell(board, board.runs[first["a"]["run_id"]], "baseline"),
        display.percent(first["value_a"]) if one_baseline else "",
        *[""] * 4,
    ]
    columns = [
        Column("Run", css="grow"),
        Column(
            words(metric),
            f"On the shared cases. {metric_help(metric).split('. ')[0]}",
            "num",
        ),
        Column("Difference", f"{HELP['difference']} Below it is the 95% interval.", "num"),
        Column("p", HELP["p"], "num"),
        Column("Won / lost", HELP["flips"], "num"),
        Column("Shared cases", "The cases that both runs have attempted.", "num"),
    ]
    show_table("Comparison", columns, [Row(baseline), *(Row(row(result)) for result in results)])


def _show_forest(board: Board, results: Sequence[Comparison]) -> None:
    overall = "All chosen cases" if results[0]["slice"] else "All cases"
    rows: dict[str, list[Estimate]] = {overall: []}
    for result in results:
        run_id = result["b"]["run_id"]
        for name, part in ((overall, result), *result["by_category"].items()):
            flips = href(
                "cases",
                run=run_id,
                against=result["a"]["run_id"],
                metric=result["metric"],
                category=result["slice"] if part is result else name,
            )
            estimate = Estimate(
                board.name(run_id), part["difference"], part["ci"], board.mark(run_id), flips
            )
            rows.setdefault(name, []).append(estimate)
    heading(
        "Difference by category",
        "Right of the line is better than ",
        run_link(board, results[0]["a"]["run_id"]),
        ". Bars are 95% intervals, not adjusted for looking at several. "
        "A point opens the cases that flipped.",
    )
    title = f"{words(results[0]['metric'])}: difference in points"
    show_chart(forest_plot(rows, title), "forest", title)
    show(legend(board, (result["b"]["run_id"] for result in results)))
    chart_menu("differences", lambda: difference_chart(results))
