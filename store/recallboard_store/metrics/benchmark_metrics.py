"""A benchmark's and a router's own figures, from the values and labels stored with each case.

A per-case metric is averaged, and its name can ask for more:

    x with x:weight   a weighted mean
    x/group           x is the mean of the groups' means
    x|choice          x is the mean of the best choice
    x_valid           x without failed verdicts, shown only where that differs
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import TYPE_CHECKING, Any

from recallboard_store import display
from recallboard_store.cases import Cases
from recallboard_store.format.manifest import Manifest
from recallboard_store.format.records import UNREADABLE
from recallboard_store.slices import Slice

if TYPE_CHECKING:
    import pandas as pd


Metrics = dict[str, float | None]

ACTIONS = ("replay", "restore", "verify", "none")

_PART = re.compile(r"([^/|]+)([/|]).+")
_LONGMEMEVAL_TYPES = {
    "single-session-user", "single-session-assistant", "single-session-preference",
    "multi-session", "temporal-reasoning", "knowledge-update",
}  # fmt: skip


def own_metrics(cases: Cases, checks: Cases) -> Metrics:
    """None means that the memory or the judge does not support the metric."""
    metrics = _combined(_means(cases, checks))
    metrics |= _extraction_f1(metrics)
    return {
        name: value
        for name, value in sorted(metrics.items())
        if not (name.endswith("_valid") and value == metrics.get(name.removesuffix("_valid"), -1))
    }


def tag_counts(cases: Cases) -> dict[str, dict[str, int]]:
    """How often each label, such as a chosen action, has each value."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for _, name, value in cases.entries("tags"):
        counts[name][value] += 1
    return {name: dict(sorted(each.items())) for name, each in sorted(counts.items())}


def confusion(cases: Cases) -> dict[str, Any] | None:
    """Expected against chosen actions, over all repeats. None unless the cases are decisions."""
    finished = cases.among("status", ("ok", "error"))
    decided = cases.where(cases.among("category", ACTIONS) & finished)
    tagged = {place: value for place, name, value in decided.entries("tags") if name == "action"}
    if not tagged:
        return None
    chosen = [tagged.get(place, "failed") for place in range(len(decided))]
    pairs = Counter(zip(decided.texts("category"), chosen, strict=True))
    actions = [*ACTIONS, *sorted(set(chosen) - set(ACTIONS))]
    counts = {row: {action: pairs[row, action] for action in actions} for row in ACTIONS}
    best = max(ACTIONS, key=lambda row: sum(counts[row].values()))
    return {"actions": actions, "counts": counts, "best_constant": best}


def _means(*tables: Cases) -> Metrics:
    sums: dict[str, list[float]] = defaultdict(list)
    weights: dict[str, list[float]] = {}
    for cases in tables:
        unsupported = cases.having("unsupported")
        values = {(place, name): value for place, name, value in cases.entries("metrics")}
        for (place, name), value in values.items():
            if not name.endswith(":weight"):
                weights.setdefault(name, [])
                if value is not None and not unsupported[place]:
                    weights[name].append(weight := values.get((place, f"{name}:weight"), 1.0))
                    sums[name].append(value * weight)
    totals = {name: math.fsum(each) for name, each in weights.items()}
    return {name: math.fsum(sums[name]) / n if n else None for name, n in totals.items()}


def _combined(means: Metrics) -> Metrics:
    metrics: Metrics = {}
    parts: dict[tuple[str, str], list[float | None]] = defaultdict(list)
    for name, mean in means.items():
        if part := _PART.fullmatch(name):
            parts[part[1], part[2]].append(mean)
        else:
            metrics[name] = mean
    for (name, mark), values in parts.items():
        known = [value for value in values if value is not None]
        # An average over only some of its groups would pass for the whole.
        complete = len(known) == len(values)
        metrics[name] = (fmean(known) if mark == "/" else max(known)) if complete else None
    return metrics


def _extraction_f1(metrics: Metrics) -> Metrics:
    """HaluMem's F1 is of the run's precision and recall, not a mean over sessions."""
    if "extraction_recall" not in metrics:
        return {}
    recall, precision = metrics["extraction_recall"], metrics.get("extraction_precision")
    if recall is None:
        return {"extraction_f1": None}
    return {"extraction_f1": 2 * precision * recall / (precision + recall) if precision else 0.0}


def longmemeval_figures(whole: Slice) -> Metrics:
    """Of a slice by category. Known by its question types, so that imported runs get these too."""
    if not _LONGMEMEVAL_TYPES.issuperset(whole.columns["part"]):
        return {}
    totals = (part.total for part in whole.parts().values())
    by_type = [each["accuracy"] / each["accuracy_n"] for each in totals if each["accuracy_n"]]
    if len(by_type) < 2:
        return {}
    found: Metrics = {}
    if unanswerable := whole.total["unanswerable"]:
        found["abstention_accuracy"] = whole.total["abstentions"] / unanswerable
    return found | {"task_averaged_accuracy": fmean(by_type)}


ROLES = ("memory", "reader")


def tag_values(cases: "pd.DataFrame", name: str) -> "pd.Series":
    """A label's value for each row that has it."""
    return cases["tags"].map(lambda tags: (tags or {}).get(name)).dropna()


def routing_figures(cases: "pd.DataFrame", manifest: Manifest) -> dict[str, Any] | None:
    """By role. None for a run without a router."""
    routed = (role for role in ROLES if len(tag_values(cases, f"{role}_route")))
    return {role: _one_router(cases, manifest, role) for role in routed} or None


def routing_warnings(routing: Mapping[str, Any] | None) -> list[str]:
    return [
        f"The {role} router's table was fitted on this benchmark, so the score is in-sample and "
        "likely too high. `recallboard fit-router` gives a cross-fitted estimate."
        for role, figures in (routing or {}).items()
        if figures["in_sample"]
    ]


def routing_lines(routing: Mapping[str, Any] | None) -> Iterator[tuple[str, str]]:
    """Label and text, for display."""
    for role, figures in (routing or {}).items():
        shares = (f"{name} {display.percent(share)}" for name, share in figures["shares"].items())
        text = ", ".join(shares)
        if (accuracy := figures["classifier_accuracy"]) is not None:
            text += f"; classifier right on {display.percent(accuracy)}"
        if figures["unreadable"]:
            text += f"; {display.count(figures['unreadable'], 'unreadable label')}"
        if figures["over_budget"]:
            text += f"; {figures['over_budget']:,} over budget"
        yield f"{role.capitalize()} routes", text


def _one_router(cases: "pd.DataFrame", manifest: Manifest, role: str) -> dict[str, Any]:
    table = (manifest.spec.get(f"{role}_options") or {}).get("table")
    table = table if isinstance(table, dict) else {}
    routes = Counter(tag_values(cases, f"{role}_route").tolist())
    predicted = tag_values(cases, f"{role}_category")
    actual = cases["category"][predicted.index]
    # The classifier cannot be right or wrong about a category that it was not offered.
    offered = actual.isin(list(table.get("categories") or predicted.unique()))
    right = predicted[offered].astype(str) == actual[offered].astype(str)
    fitted_on = table.get("fitted_on") or {}
    same_data = fitted_on.get("dataset_checksum") in (None, manifest.dataset_checksum)
    return {
        "routed": routes.total(),
        "shares": {name: count / routes.total() for name, count in routes.most_common()},
        "classifier_accuracy": float(right.mean()) if len(right) else None,
        "classifier_n": len(right),
        "unreadable": int((predicted == UNREADABLE).sum()),
        "over_budget": int((tag_values(cases, f"{role}_budget") == "exceeded").sum()),
        "in_sample": same_data and manifest.benchmark in fitted_on.get("benchmarks", ()),
    }
