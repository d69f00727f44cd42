"""A benchmark's own metrics, from the values and labels that it stored with each case."""

from collections import Counter, defaultdict
from statistics import fmean

import pandas as pd


def own_metrics(cases: pd.DataFrame, checks: pd.DataFrame) -> dict[str, float | None]:
    """The mean of each per-case metric. None means that the memory does not support it."""
    values: dict[str, list[float]] = defaultdict(list)
    for frame in (cases, checks):
        for status, metrics in zip(frame["status"], frame["metrics"], strict=True):
            for name, value in (metrics or {}).items():
                measured = values[name]
                if status != "unsupported" and value is not None:
                    measured.append(value)
    return {name: fmean(each) if each else None for name, each in sorted(values.items())}


def tag_counts(cases: pd.DataFrame) -> dict[str, dict[str, int]]:
    """How often each label, such as a chosen action, has each value."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for tags in cases["tags"]:
        for name, value in (tags or {}).items():
            counts[name][value] += 1
    return {name: dict(sorted(each.items())) for name, each in sorted(counts.items())}
