"""How much a run's figures move between its repeats."""

from statistics import fmean, stdev
from typing import Any

import pandas as pd

from recallboard_store import case_values
from recallboard_store.manifest import Manifest

MAX_LATENCY_CV = 0.05


def variation(cases: pd.DataFrame, manifest: Manifest) -> dict[str, Any] | None:
    """None for a run without repeats."""
    if manifest.repeats < 2:
        return None
    repeats = [part for _, part in cases.groupby("repeat")]
    by_case = pd.concat([case_values.primary_values(part, manifest) for part in repeats], axis=1)
    values = [float(value) for value in by_case.mean().dropna()]
    medians = [part["latency_ms"][part["status"] == "ok"].median() for part in repeats]
    timed = [float(median) for median in medians if pd.notna(median)]
    steady = len(timed) == manifest.repeats and fmean(timed) > 0
    return {
        "values": values,
        "sd": stdev(values) if len(values) > 1 else None,
        "unstable_cases": int((by_case.max(axis=1) > by_case.min(axis=1)).sum()),
        "p50_ms": timed,
        "latency_cv": stdev(timed) / fmean(timed) if steady else None,
    }


def latency_standing(manifest: Manifest, spread: dict[str, Any] | None) -> dict[str, str | None]:
    """Whether the run's latency is steady enough to be a baseline and, if not, why."""
    reason = None
    if manifest.seed is None:
        reason = "it has no fixed seed"
    elif spread is None:
        reason = "it was not repeated (--repeat)"
    elif spread["latency_cv"] is None:
        reason = "not every repeat was timed"
    elif round(spread["latency_cv"], 9) > MAX_LATENCY_CV:
        reason = (
            f"its median latency varied by {spread['latency_cv']:.1%} between repeats, "
            f"above {MAX_LATENCY_CV:.0%}"
        )
    return {"label": "one-off" if reason else "eligible", "reason": reason}
