"""Runs as tables for people: few columns, with numbers written as the terminal writes them."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from recallboard_store import display
from recallboard_store.summary import Summary


def runs_for_reading(summaries: Sequence[Summary]) -> pd.DataFrame:
    """Columns that are empty for every run are left out."""
    several_groups = len({summary["group"] for summary in summaries}) > 1
    rows = [_row(summary, several_groups) for summary in summaries]
    return pd.DataFrame(rows, dtype=object).dropna(axis="columns", how="all")


def categories_for_reading(summaries: Sequence[Summary]) -> pd.DataFrame:
    """Each run's primary metric, with a column for each category."""
    rows = [
        {"Run": summary["name"]}
        | {
            f"{name} (n = {part['primary']['n']:,})": display.percent(part["primary"]["value"])
            for name, part in summary["by_category"].items()
        }
        for summary in summaries
    ]
    return pd.DataFrame(rows, dtype=object)


def _row(summary: Summary, name_group: bool) -> dict[str, Any]:
    primary = summary["primary"]
    recall = summary["recall"] or {}
    cutoff = "10" if "10" in recall else max(recall, key=int, default=None)
    shown = {
        "Metric": (primary["metric"], str) if name_group else (None, str),
        "Value" if name_group else primary["metric"].capitalize(): (
            primary["value"],
            display.percent,
        ),
        "95% interval": (primary["interval"], display.percent_range),
        "Audited": (summary.get("audited_accuracy"), display.percent),
        "Corrected": (summary.get("corrected_accuracy"), display.percent),
        "Judge FPR": (summary["judge_fpr"], display.percent),
        "$/correct": (summary["usd_per_correct"], display.dollars),
        "p50": (summary["p50_ms"], display.duration),
        "p95": (summary["p95_ms"], display.duration),
    }
    if cutoff:
        shown.setdefault(f"Recall@{cutoff}", (recall[cutoff], display.percent))
    return {
        "Group": display.group_title(summary) if name_group else None,
        "Rank": summary.get("rank"),
        "Band": summary.get("band"),
        "Run": summary["name"],
        "Origin": summary["origin"],
        **{name: None if value is None else show(value) for name, (value, show) in shown.items()},
        "Cases": f"{summary['n']:,}",
        "Errors": summary["errors"],
        "Pareto": summary.get("pareto"),
        **{
            name: "not supported" if value is None else value
            for name, value in summary["metrics"].items()
        },
    }
