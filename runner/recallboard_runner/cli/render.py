"""Run listings and leaderboards in the terminal."""

from collections.abc import Sequence
from itertools import groupby

from recallboard_runner.cli import render_details
from recallboard_runner.cli.terminal import print_line, print_rows, print_table
from recallboard_store.display import group_title, marked_label, percent
from recallboard_store.export.caveats import band_caveats, run_warnings
from recallboard_store.export.reading import category_rows, figure_row, own_metric_rows
from recallboard_store.leaderboard import conclusion
from recallboard_store.results import RankedSummary, Summary


def print_summary(summary: Summary) -> None:
    print_line(f"{marked_label(summary)}  {summary['run_id']}", "bold")
    about = [
        group_title(summary),
        *(f"{key}={value}" for key, value in summary["run_tags"].items()),
    ]
    if commit := summary["project_commit"]:
        about.append(f"commit {commit[:10]}" + " with changes" * bool(summary["project_dirty"]))
    print_line(" · ".join(about) + "\n")
    whole = {"Category": "all", "n": f"{summary['n']:,}"} | figure_row(summary, summary["top_k"])
    print_rows([whole, *(category_rows(summary) if len(summary["by_category"]) > 1 else ())])
    render_details.print_details(summary)
    for warning in run_warnings([summary]):
        print_line(f"Warning: {warning}", "yellow")


def print_runs(summaries: Sequence[Summary]) -> None:
    rows = [
        [
            *(run["run_id"], run["label"], run["benchmark"], run["origin"], run["status"]),
            *(run["primary"]["metric"], percent(run["primary"]["value"])),
        ]
        for run in summaries
    ]
    print_table(["Run", "Name", "Benchmark", "Origin", "Status", "Metric", "Result"], rows, left=6)


def print_leaderboard(ranked: Sequence[RankedSummary]) -> None:
    for _, members in groupby(ranked, key=lambda summary: summary["group"]):
        group = list(members)
        starred = {run["run_id"] for run in group if run["pareto"] and len(group) > 1}
        print_line(group_title(group[0]), "bold")
        if len(group) > 1:
            print_line(" ".join(conclusion(group)["sentences"]) + "\n")
        print_rows(
            [
                {"Run": marked_label(run) + " *" * (run["run_id"] in starred)}
                | {"Rank": run["rank"], "Band": run["band"], **figure_row(run, run["top_k"])}
                for run in group
            ]
        )
        if kinds := render_details.judge_error_text(group[0]["judge_audit"], known_right=False):
            print_line(f"Judge FPR by kind: {kinds}")
        if own := own_metric_rows({run["label"]: run for run in group}):
            print_line()
            print_rows(own)
        for note in band_caveats(group):
            print_line(note)
        if starred:
            print_line("* On the Pareto front: no run beats it on result, cost and latency.")
        for warning in run_warnings(group):
            print_line(f"Warning: {warning}", "yellow")
        print_line()
