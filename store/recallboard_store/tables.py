"""Summaries as flat tables."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from recallboard_store.summary import Summary

_IDENTITY = (
    *("rank", "name", "run_id", "origin", "status", "benchmark", "synthetic", "subset"),
    *("memory", "reader", "judge_id"),
)
_FIGURES = (
    *("n", "correct", "errors", "accuracy", "score", "usd", "usd_per_correct", "judge_usd"),
    *("paid_usd", "p50_ms", "p95_ms", "judge_fpr"),
)
_TEXT = set(_IDENTITY) - {"rank", "synthetic"}


def _bounds(name: str, interval: list[float] | None) -> dict[str, float | None]:
    low, high = interval or (None, None)
    return {f"{name}_low": low, f"{name}_high": high}


def summary_row(summary: Summary) -> dict[str, Any]:
    primary = summary["primary"]
    return {
        **{key: summary[key] for key in _IDENTITY if key in summary},
        "metric": primary["metric"],
        "value": primary["value"],
        **_bounds("interval", primary["interval"]),
        **{key: summary.get(key) for key in _FIGURES},
        **_bounds("ci", summary["ci"]),
        **_bounds("cluster_ci", summary["cluster_ci"]),
        **{f"recall@{k}": value for k, value in (summary["recall"] or {}).items()},
        **summary["metrics"],
        "group": summary["group"],
        "created_at": summary["created_at"],
    }


def summary_table(summaries: Iterable[Summary]) -> pd.DataFrame:
    """Column types do not depend on which values happen to be null."""
    rows = [summary_row(summary) for summary in summaries]
    table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=[*_IDENTITY, *_FIGURES])
    types = {
        name: "str" if name in _TEXT else "float64" for name in table if table[name].isna().all()
    }
    return table.astype(types | ({"rank": "Int64"} if "rank" in table else {}))
