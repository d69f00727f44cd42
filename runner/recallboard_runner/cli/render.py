"""Summaries in the terminal."""

from collections.abc import Sequence
from itertools import groupby

from recallboard_runner.cli.terminal import print_line, print_table
from recallboard_store.display import dollars, duration, group_title, percent, percent_range
from recallboard_store.summary import Summary


def print_summary(summary: Summary) -> None:
    print_line(f"{summary['name']}  ({summary['run_id']}, {summary['status']})", "bold")
    print_line(group_title(summary))
    rows = [
        _figures(name, each) for name, each in {"all": summary, **summary["by_category"]}.items()
    ]
    print_table(["Category", *_headings(summary)], rows)
    for warning in summary["warnings"]:
        print_line(f"Warning: {warning}", "yellow")


def print_runs(summaries: Sequence[Summary]) -> None:
    rows = [
        [
            each["run_id"],
            each["name"],
            each["benchmark"],
            each["status"],
            percent(each["primary"]["value"]),
        ]
        for each in summaries
    ]
    print_table(["Run", "Name", "Benchmark", "Status", "Result"], rows, left=4)


def print_leaderboard(ranked: Sequence[Summary]) -> None:
    for _, members in groupby(ranked, key=lambda summary: summary["group"]):
        group = list(members)
        print_line(group_title(group[0]), "bold")
        print_table(["Run", *_headings(group[0])], [_figures(each["name"], each) for each in group])
        print_line()


def _headings(summary: Summary) -> list[str]:
    return ["n", summary["primary"]["metric"], "95% interval", "Errors", "$/correct", "p50", "p95"]


def _figures(label: str, figures: Summary) -> list[str]:
    return [
        label,
        f"{figures['n']:,}",
        percent(figures["primary"]["value"]),
        percent_range(figures["primary"]["interval"]),
        str(figures["errors"]),
        dollars(figures["usd_per_correct"], "–"),
        duration(figures["p50_ms"]),
        duration(figures["p95_ms"]),
    ]
