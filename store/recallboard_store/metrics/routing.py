"""What a routed run did: each route's share, and how often the classifier was right."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from recallboard_store import display
from recallboard_store.format.manifest import Manifest
from recallboard_store.format.records import UNREADABLE

if TYPE_CHECKING:
    import pandas as pd

ROLES = ("memory", "reader")


def tag_values(cases: "pd.DataFrame", name: str) -> "pd.Series":
    """A label's value for each row that has it."""
    return cases["tags"].map(lambda tags: (tags or {}).get(name)).dropna()


def routing_figures(cases: "pd.DataFrame", manifest: Manifest) -> dict[str, Any] | None:
    """By role. None for a run without a router."""
    figures = {role: _one_router(cases, manifest, role) for role in _routed_roles(cases)}
    return figures or None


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


def _routed_roles(cases: "pd.DataFrame") -> list[str]:
    names = {name for tags in cases["tags"].tolist() if tags for name in tags}
    return [role for role in ROLES if f"{role}_route" in names]


def _one_router(cases: "pd.DataFrame", manifest: Manifest, role: str) -> dict[str, Any]:
    table = (manifest.spec.get(f"{role}_options") or {}).get("table")
    table = table if isinstance(table, dict) else {}
    routes = Counter(tag_values(cases, f"{role}_route").tolist())
    predicted = tag_values(cases, f"{role}_category")
    actual = cases["category"][predicted.index]
    # The classifier cannot be right or wrong about a category that it was not offered.
    offered = actual.isin(list(table.get("categories") or predicted.unique()))
    right = predicted[offered].astype(str) == actual[offered].astype(str)
    return {
        "routed": routes.total(),
        "shares": {name: count / routes.total() for name, count in routes.most_common()},
        "classifier_accuracy": float(right.mean()) if len(right) else None,
        "classifier_n": len(right),
        "unreadable": int((predicted == UNREADABLE).sum()),
        "over_budget": int((tag_values(cases, f"{role}_budget") == "exceeded").sum()),
        "in_sample": _in_sample(table.get("fitted_on") or {}, manifest),
    }


def _in_sample(fitted_on: Mapping[str, Any], manifest: Manifest) -> bool:
    same_data = fitted_on.get("dataset_checksum") in (None, manifest.dataset_checksum)
    return same_data and manifest.benchmark in fitted_on.get("benchmarks", ())
