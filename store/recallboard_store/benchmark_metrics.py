"""A benchmark's own metrics, from the values and labels that it stored with each case."""

from collections import Counter, defaultdict
from statistics import fmean

from recallboard_store.case_values import Cases


def own_metrics(cases: Cases, checks: Cases) -> dict[str, float | None]:
    """The mean of each per-case metric. None means that the memory does not support it."""
    values: dict[str, list[float]] = defaultdict(list)
    for part in (cases, checks):
        unsupported = part.having("unsupported")
        for place, name, value in part.entries("metrics"):
            measured = values[name]
            if value is not None and not unsupported[place]:
                measured.append(value)
    return {name: fmean(each) if each else None for name, each in sorted(values.items())}


def tag_counts(cases: Cases) -> dict[str, dict[str, int]]:
    """How often each label, such as a chosen action, has each value."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for _, name, value in cases.entries("tags"):
        counts[name][value] += 1
    return {name: dict(sorted(each.items())) for name, each in sorted(counts.items())}
