"""The Compare page."""

from collections.abc import Sequence
from typing import Any, cast

import pandas as pd
import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.charts.canvas import show_chart
from recallboard_dashboard.charts.estimates import Estimate, forest_plot
from recallboard_dashboard.charts.latency import latency_boxes
from recallboard_dashboard.glossary import (
    HELP,
    metric_help,
    retrieval_only,
    setting_text,
    shortened,
    words,
)
from recallboard_dashboard.ui import address, controls
from recallboard_dashboard.ui.address import href
from recallboard_dashboard.ui.markup import (
    Content,
    Tone,
    badge,
    footnotes,
    heading,
    join,
    muted,
    notice,
    page_heading,
    show,
    stacked,
    tag,
)
from recallboard_dashboard.ui.parts import (
    MOST_RUNS,
    case_address,
    legend,
    link,
    paid_cell,
    run_cell,
    run_link,
    two_best,
)
from recallboard_dashboard.ui.problems import in_page_terms
from recallboard_dashboard.ui.table import (
    Column,
    Row,
    chart_menu,
    export_menu,
    exportable_heading,
    plain_rows,
    show_table,
)
from recallboard_store import browse, display
from recallboard_store.compare import compare_with_base
from recallboard_store.export.charts import difference_chart, latency_spread_chart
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
    show_details(board, run_ids, results, categories)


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


_FLIPS_A_PAGE = 10
_TOTALS = {
    "ingest_usd": ("Ingest", "Writing the histories into the memory."),
    "answer_usd": ("Answering", "Recalling and reading, for every question."),
    "usd_per_correct": ("$/correct", HELP["cost"]),
    "judge_usd": ("Judging", "Not part of the configuration's cost."),
    "paid_usd": ("Paid", HELP["paid"]),
}


def show_details(
    board: Board, run_ids: Sequence[str], results: Sequence[Comparison], categories: Sequence[str]
) -> None:
    runs = [board.runs[run_id] for run_id in run_ids]
    titles = {"flips": "Flipped cases", "settings": "Settings"}
    if any(run["usd"] or run["judge_usd"] or run["paid_usd"] for run in runs):
        titles["cost"] = "Cost"
    if any(run["p50_ms"] is not None for run in runs):
        titles["latency"] = "Latency"
    match controls.tabs("tab", titles, controls.PAGE):
        case "flips":
            _show_flips(board, results, categories)
        case "settings":
            _show_settings(board, run_ids, results)
        case "cost":
            _show_cost(board, run_ids)
        case "latency":
            _show_latency(board, run_ids, categories)


def _run_columns(board: Board, run_ids: Sequence[str], css: str) -> list[Column]:
    return [Column(run_link(board, run_id), css=css) for run_id in run_ids]


def _show_flips(board: Board, results: Sequence[Comparison], categories: Sequence[str]) -> None:
    by_run = {result["b"]["run_id"]: result for result in results}
    result = results[0]
    if len(results) > 1:
        result = by_run[
            controls.choice("Flips of", "flips", {run: board.name(run) for run in by_run})
        ]
    a, b = result["a"]["run_id"], result["b"]["run_id"]
    flips = _with_answers(board, result)
    exportable_heading(
        "Flipped cases" + (f" in {result['scope']}" if result["slice"] else ""),
        f"{board.name(b)} won {result['wins']:,} and lost {result['losses']:,}.",
        "flipped-cases",
        lambda: pd.DataFrame(flips),
    )
    if not flips:
        return
    metric = result["metric"]

    def answer(flip: dict[str, Any], side: str) -> str:
        better = flip[side] == max(flip["a"], flip["b"])
        binary = metric == "accuracy" and flip[side] in (0, 1)
        verdict = (
            ("✓ Correct" if better else "✗ Missed") if binary else f"{metric} {flip[side]:.0%}"
        )
        text = shortened(flip[f"answer_{side}"], 120)
        return stacked(badge(verdict, "good" if better else "bad"), text)

    def question(flip: dict[str, Any]) -> str:
        address = case_address({**flip, "run_id": b}, against=a, metric=metric, category=categories)
        about = flip["category"] + (
            f" · Gold: {shortened(flip['gold'], 80)}" if flip["gold"] else ""
        )
        return stacked(link(address, shortened(flip["question"] or flip["case_id"], 160)), about)

    shown = controls.paged(flips, _FLIPS_A_PAGE)
    show_table(
        "Flipped cases",
        [Column("Question", css="grow"), *_run_columns(board, [a, b], "grow")],
        (Row([question(flip), answer(flip, "a"), answer(flip, "b")]) for flip in shown),
    )
    controls.pager(len(flips), _FLIPS_A_PAGE)


def _with_answers(board: Board, result: Comparison) -> list[dict[str, Any]]:
    flipped = [flip["case_id"] for flip in result["flipped"]]

    def rows_of(run_id: str) -> dict[str, dict[str, Any]]:
        cases, _ = browse.find_cases(board.store, [run_id], limit=None)
        wanted = cases[cases["case_id"].isin(flipped)].drop_duplicates("case_id")
        return {row["case_id"]: row for row in plain_rows(wanted)}

    a, b = rows_of(result["a"]["run_id"]), rows_of(result["b"]["run_id"])
    return [
        {
            **flip,
            **{key: b[case][key] or a[case][key] for key in ("question", "gold")},
            "answer_a": a[case]["answer"],
            "answer_b": b[case]["answer"],
        }
        for case, flip in zip(flipped, result["flipped"], strict=True)
    ]


def _show_settings(board: Board, run_ids: Sequence[str], results: Sequence[Comparison]) -> None:
    keys = sorted({key for result in results for key in result["settings"]})
    values = {key: [board.runs[run_id]["config"].get(key) for run_id in run_ids] for key in keys}
    exportable_heading(
        "Settings that differ",
        "Those that differ from the baseline are bold."
        if keys
        else "The recorded settings are the same.",
        "settings",
        lambda: pd.DataFrame(
            [[key, *row] for key, row in values.items()],
            columns=["setting", *map(board.name, run_ids)],
            dtype=object,
        ),
    )
    rows = (
        Row(
            [
                key,
                *(tag("span", setting_text(each), css="strong" * (each != row[0])) for each in row),
            ]
        )
        for key, row in values.items()
    )
    if keys:
        show_table("Settings", [Column("Setting"), *_run_columns(board, run_ids, "text")], rows)


def _show_cost(board: Board, run_ids: Sequence[str]) -> None:
    runs = [board.runs[run_id] for run_id in run_ids]
    exportable_heading(
        "Cost by stage",
        "List prices for each whole run, whatever the category filter.",
        "cost-by-stage",
        lambda: pd.DataFrame([_cost_row(run) for run in runs]),
    )
    columns = [Column(title, explanation, "num") for title, explanation in _TOTALS.values()]
    rows = (
        Row([run_link(board, run["run_id"]), *(_cost_cell(run, key) for key in _TOTALS)])
        for run in runs
    )
    show_table("Cost by stage", [Column("Run", css="grow"), *columns], rows)


def _stages(run: Summary, total: str) -> dict[str, float | None]:
    """The ledger's stages that make up one total."""
    return {
        " · ".join(filter(None, [each["stage"], each["model"]])): each["usd"]
        for each in run["stages"]
        if total == f"{each['phase']}_usd"
    }


def _cost_row(run: Summary) -> dict[str, Any]:
    stages = {f"{key}: {name}": usd for key in _TOTALS for name, usd in _stages(run, key).items()}
    return {
        key: run.get(key) for key in ("label", "run_id", *_TOTALS, "unknown_calls", "unknown_usd")
    } | stages


def _cost_cell(run: Summary, total: str) -> str:
    if total == "paid_usd":
        return paid_cell(run)
    stages = (
        tag("div", f"{name}: {display.dollars(usd)}", css="loose")
        for name, usd in _stages(run, total).items()
    )
    usd = cast("float | None", run.get(total))
    return stacked(tag("span", display.dollars(usd), css="strong"), join(stages))


def _show_latency(board: Board, run_ids: Sequence[str], categories: Sequence[str]) -> None:
    timed, untimed = [], []
    for run_id in run_ids:
        cases = open_run(board.store, run_id).cases()
        counted = (cases["status"] == "ok") & (not categories or cases["category"].isin(categories))
        if times := cases["latency_ms"][counted].dropna().tolist():
            timed.append((board.name(run_id), board.mark(run_id), times))
        else:
            untimed.append(board.name(run_id))
    heading("Latency", "Recall and reading. A box holds the middle half of the questions.")
    if timed:
        show_chart(latency_boxes(timed), "latency_boxes", "Latency of each run")
        chart_menu("latency", lambda: latency_spread_chart({name: ms for name, _, ms in timed}))
    if untimed:
        show(muted(f"No timings were recorded for {', '.join(untimed)}."))
