"""Fits a routing table from stored runs, and estimates what it gains."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from recallboard_store.compare import case_table
from recallboard_store.credentials import hide_credentials
from recallboard_store.errors import InputError
from recallboard_store.format.manifest import Manifest
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.metrics.benchmark_metrics import ROLES, tag_values
from recallboard_store.metrics.summary import configuration
from recallboard_store.stats import intervals, paired
from recallboard_store.stats.intervals import Floats
from recallboard_store.view import primary_name

# A policy takes the cheapest route whose quality is within this much of the best.
TOLERANCES = {"minimize-cost": 0.05, "balanced": 0.02, "maximize-accuracy": 0.0}
# The settings that choose the cases. Runs are paired on the cases that they share.
_SELECTION = ("sample", "categories", "preset", "repeat", "prices")


class Outcomes(NamedTuple):
    """Every route's result on the same cases. `values` and `usd` are cases × routes."""

    routes: list[str]
    values: Floats
    # NaN where the cost is unknown.
    usd: Floats
    histories: NDArray[Any]
    categories: NDArray[Any]
    # The category that each case would be routed by.
    predicted: NDArray[Any]

    @property
    def fallback(self) -> str:
        return str(pd.Series(self.categories).mode()[0])

    def expected(self, rows: Any = slice(None)) -> dict[str, dict[str, float | None]]:
        means = zip(self.routes, self.values[rows].mean(0), self.usd[rows].mean(0), strict=True)
        return {name: {"quality": float(value), "usd": _known(usd)} for name, value, usd in means}

    def picks(self, rows: NDArray[np.bool_], tolerance: float) -> dict[str, int]:
        """Category → route, learned from `rows` alone."""
        picks = {}
        for category in np.unique(self.categories):
            own = rows & (self.categories == category)
            evidence = own if own.any() else rows
            picks[category] = best_route(self.values[evidence], self.usd[evidence], tolerance)
        return picks

    def taken(self, picks: dict[str, int]) -> NDArray[Any]:
        """Each case's route."""
        fallback = picks[self.fallback]
        return np.array([picks.get(each, fallback) for each in self.predicted])


def best_route(values: Floats, usd: Floats, tolerance: float) -> int:
    quality, cost = values.mean(axis=0), usd.mean(axis=0)
    near = np.flatnonzero(quality >= quality.max() - tolerance - paired.TIE)
    # Without every price, no route can be called the cheapest.
    known = cost[near] if not np.isnan(cost[near]).any() else np.zeros(len(near))
    return int(near[np.lexsort((-quality[near], known))[0]])


def policy_figures(outcomes: Outcomes, tolerance: float, folds: int) -> dict[str, Any]:
    """The gain is against the best single route in hindsight, which errs on the low side."""
    values, cases = outcomes.values, np.arange(len(outcomes.values))
    picks = outcomes.picks(cases >= 0, tolerance)
    baseline = values[:, best_route(values, outcomes.usd, 0.0)]
    figures = {
        "picks": {category: outcomes.routes[route] for category, route in picks.items()},
        "in_sample_gain": float(values[cases, outcomes.taken(picks)].mean() - baseline.mean()),
    }
    history, names = pd.factorize(outcomes.histories, sort=True)
    if len(names) < 2:
        return figures | {"cross_fitted": None}
    # Each case is routed by a table that never saw its history.
    fold = np.random.default_rng(intervals.SEED).permutation(len(names))[history]
    fold %= min(folds, len(names))
    routes = np.zeros_like(cases)
    for each in np.unique(fold):
        routes[fold == each] = outcomes.taken(outcomes.picks(fold != each, tolerance))[fold == each]
    against = paired.paired_figures(baseline, values[cases, routes], outcomes.histories)
    held_out = {key: against[key] for key in ("ci", "p_value", "verdict")}
    held_out |= {"value": against["value_b"], "gain": against["difference"]}
    held_out["usd_per_case"] = _known(outcomes.usd[cases, routes].mean())
    return figures | {"cross_fitted": held_out}


def _known(usd: float) -> float | None:
    return None if np.isnan(usd) else float(usd)


def fit_router(
    runs: Sequence[StoredRun], predictions: StoredRun | None = None, folds: int = 5
) -> dict[str, Any]:
    """`table` is the routing table; the other keys say what it is worth."""
    _require_comparable(runs)
    first, (role, routes) = runs[0].manifest, _routes([run.manifest for run in runs])
    outcomes = _outcomes(runs, list(routes), predictions)
    policies = {name: policy_figures(outcomes, each, folds) for name, each in TOLERANCES.items()}
    overall, accuracy = outcomes.expected(), np.mean(outcomes.predicted == outcomes.categories)
    return {
        "role": role,
        "metric": primary_name(first),
        "n": len(outcomes.values),
        "histories": len(set(outcomes.histories)),
        "routes": {
            name: {"run_id": run.run_id, **overall[name]}
            for name, run in zip(routes, runs, strict=True)
        },
        "best_single": outcomes.routes[best_route(outcomes.values, outcomes.usd, 0.0)],
        "classifier_accuracy": float(accuracy) if predictions else None,
        "policies": policies,
        "notes": list(_notes(runs, role, outcomes, policies, bool(predictions))),
        "table": {
            "role": role,
            "fitted_on": {
                "benchmarks": [first.benchmark],
                "dataset_checksum": first.dataset_checksum,
            },
            "fallback": outcomes.fallback,
            "routes": routes,
            "categories": {
                category: {
                    "route": {name: each["picks"][category] for name, each in policies.items()},
                    "expected": outcomes.expected(outcomes.categories == category),
                }
                for category in np.unique(outcomes.categories)
            },
        },
    }


def _require_comparable(runs: Sequence[StoredRun]) -> None:
    if len({run.run_id for run in runs}) < max(2, len(runs)):
        raise InputError("Give two or more different runs, one for each route.")
    first = runs[0].manifest
    for run in runs:
        each = run.manifest
        if run.status != "complete":
            raise InputError(f"Run {run.run_id} is {run.status}. Resume it first.")
        if "router" in (each.memory, each.reader):
            raise InputError(
                f"Run {run.run_id} is routed already. Give it as --predictions, and give one "
                "plain run for each route."
            )
        if each.sees_gold or each.memory == "oracle":  # Older runs know it by its name.
            raise InputError(f"Run {run.run_id} saw the gold evidence, so it cannot be a route.")
        pair = f"Runs {first.run_id} and {each.run_id}"
        if (each.benchmark, each.dataset_checksum) != (first.benchmark, first.dataset_checksum):
            raise InputError(f"{pair} used different data. Fit on runs of one dataset.")
        if primary_name(each) != primary_name(first):
            raise InputError(f"{pair} are scored by different metrics. Run them alike.")
        if each.judge_id != first.judge_id:
            raise InputError(f"{pair} have different judges. `recallboard rejudge` evens that out.")


def _routes(manifests: Sequence[Manifest]) -> tuple[str, dict[str, dict[str, Any]]]:
    """The role that varies. A route has its component's name, with a number if several share it."""
    found = {role: [_route(each, role) for each in manifests] for role in ROLES}
    varied = [role for role, routes in found.items() if routes.count(routes[0]) < len(routes)]
    if len(varied) != 1:
        which = "both memory and reader" if varied else "neither memory nor reader"
        raise InputError(f"These runs differ in {which}. Give runs that differ in exactly one.")
    uses = [route["use"] for route in found[varied[0]]]
    names = [
        use if uses.count(use) == 1 else f"{use}-{uses[: at + 1].count(use)}"
        for at, use in enumerate(uses)
    ]
    return varied[0], dict(zip(names, found[varied[0]], strict=True))


def _route(manifest: Manifest, role: str) -> dict[str, Any]:
    use = manifest.spec.get(role) or getattr(manifest, role) or "none"
    return {"use": use, "options": hide_credentials(manifest.spec.get(f"{role}_options") or {})}


def _usd(run: StoredRun) -> pd.Series:
    cases = run.cases()
    usd = cases["ingest_usd"].astype(float) + cases["answer_usd"].astype(float)
    return usd.groupby(cases["case_id"]).mean(skipna=False)


def _predicted(run: StoredRun, like: Manifest) -> pd.Series:
    if run.manifest.dataset_checksum != like.dataset_checksum:
        raise InputError(f"Run {run.run_id} used other data, so its predictions do not apply.")
    cases = run.cases().drop_duplicates("case_id").set_index("case_id")
    for role in ROLES:
        if len(predicted := tag_values(cases, f"{role}_category")):
            return predicted
    raise InputError(f"Run {run.run_id} has no router, so it predicted no categories.")


def _outcomes(
    runs: Sequence[StoredRun], routes: list[str], predictions: StoredRun | None
) -> Outcomes:
    metric = primary_name(runs[0].manifest)
    tables = [case_table(run, metric).set_index("case_id") for run in runs]
    predicted = _predicted(predictions, runs[0].manifest) if predictions else tables[0]["category"]
    shared = sorted(set(predicted.index).intersection(*(table.index for table in tables)))
    if not shared:
        raise InputError("These runs have no scored case in common. Run them on the same cases.")
    return Outcomes(
        routes=routes,
        values=np.column_stack([each["value"][shared].to_numpy(float) for each in tables]),
        usd=np.column_stack([_usd(run)[shared].to_numpy(float) for run in runs]),
        histories=tables[0]["history_id"][shared].to_numpy(object),
        categories=tables[0]["category"][shared].to_numpy(object),
        predicted=predicted[shared].to_numpy(object),
    )


def _notes(
    runs: Sequence[StoredRun], role: str, outcomes: Outcomes, policies: Any, predicted: bool
) -> Iterator[str]:
    picked = {route for each in policies.values() for route in each["picks"].values()}
    if len(picked) == 1:
        yield f"Every category takes {picked.pop()}. Use that {role} alone, with no router."
    yield "Costs leave out the classifier."
    if not predicted:
        yield "Gains assume a faultless classifier. For a real one, give its run as --predictions."
    if role == "memory" and len(set(outcomes.histories)) < len(outcomes.histories):
        yield "A routed run pays in full for each memory that a history uses, so it will cost more."
    if np.isnan(outcomes.usd).any():
        yield "Some costs are unknown. Where they are, routes are picked on quality alone."
    if len(set(outcomes.histories)) < 2:
        yield "With one history nothing can be held out, so there is no cross-fitted gain."
    configs = [configuration(run.manifest) for run in runs]
    if others := sorted(
        key
        for key in set().union(*configs)
        if key.split(".")[0] not in (role, *_SELECTION)
        and any(each.get(key) != configs[0].get(key) for each in configs)
    ):
        yield f"The runs also differ in {', '.join(others)}, which a route does not set."
