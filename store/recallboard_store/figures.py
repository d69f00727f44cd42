"""The figures of a set of cases: a whole run, a category, or any other slice."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from recallboard_store import case_values, retrieval
from recallboard_store.case_values import Level, floats
from recallboard_store.manifest import Manifest
from recallboard_store.stats import intervals

Figures = dict[str, Any]

_P95_INTERVAL_MIN_CASES = 200


def figures(cases: pd.DataFrame, manifest: Manifest, *, sliced: bool = False) -> Figures:
    """`sliced` marks part of a run, whose cluster interval is Wilson on the effective size."""
    counted = case_values.scored(cases)
    judged = manifest.primary != "recall"
    correctness = case_values.correctness(counted)
    accuracy = estimate(correctness if judged else correctness[:0], manifest, sliced)
    primary = accuracy
    if manifest.primary != "accuracy":
        primary = estimate(case_values.primary_values(counted, manifest), manifest, sliced)
    graded = manifest.primary == "score" or counted["score"].notna().any()
    return {
        "n": len(correctness),
        "histories": int(counted["history_id"].nunique()),
        "correct": whole(float(correctness.sum())) if judged else None,
        "errors": _cases_with(cases, "error"),
        "pending": _cases_with(cases, "pending"),
        "unsupported": _cases_with(cases, "unsupported"),
        "accuracy": accuracy["value"],
        "ci": accuracy["ci"],
        "cluster_ci": accuracy["cluster_ci"],
        "score": float(case_values.scores(counted).mean()) if graded and len(counted) else None,
        "primary": {"metric": case_values.primary_name(manifest), **primary},
        **_cost(counted, correctness if judged else None, manifest),
        **_latency(counted, manifest),
        **_retrieval(counted, manifest),
        "context_tokens": _mean(counted["context_tokens"]),
        "prompts_cut": int(counted["prompt_cut"].sum()),
    }


def whole(count: float) -> float:
    """A count averaged over repeats, as an integer where it is one."""
    rounded = round(count, 9)
    return int(rounded) if rounded.is_integer() else rounded


def _cases_with(cases: pd.DataFrame, status: str) -> int:
    return int(cases["case_id"][cases["status"] == status].nunique())


def _mean(column: pd.Series) -> float | None:
    return float(column.mean()) if column.notna().any() else None


def estimate(values: pd.Series, manifest: Manifest, sliced: bool = False) -> Figures:
    """A rate with both intervals. `interval` is the one to show."""
    if values.empty:
        return {"value": None, "n": 0, "ci": None, "cluster_ci": None, "interval": None}
    sums, sizes = case_values.history_totals(values)
    ci = intervals.rate_interval(values.to_numpy(), manifest.bootstrap_resamples)
    clustered = (intervals.effective_wilson if sliced else intervals.cluster_interval)(sums, sizes)
    return {
        "value": float(values.mean()),
        "n": len(values),
        "ci": ci,
        "cluster_ci": clustered,
        "interval": clustered if clustered and sizes.max() > 1 else ci,
    }


def _dollars(cases: pd.DataFrame, column: str, manifest: Manifest) -> intervals.Floats:
    """Each row's cost: NaN where it is unknown, 0 where the work was never done."""
    usd = floats(cases[column])
    if manifest.origin == "imported":
        return usd
    never_done = (
        cases["ingest_ms"].isna() if column == "ingest_usd" else cases["status"] == "pending"
    )
    return np.where(never_done.to_numpy(bool) & np.isnan(usd), 0.0, usd)


def _cost(cases: pd.DataFrame, correctness: pd.Series | None, manifest: Manifest) -> Figures:
    ingest, answer, judge = (
        _dollars(cases, f"{part}_usd", manifest) for part in ("ingest", "answer", "judge")
    )
    listed = ingest + answer

    def per_repeat(usd: intervals.Floats) -> float | None:
        known = len(usd) and not np.isnan(usd).any()
        return float(usd.sum()) / manifest.repeats if known else None

    usd = per_repeat(listed)
    per_correct = interval = None
    if usd is not None and correctness is not None and correctness.any():
        per_correct = usd / float(correctness.sum())
        interval = intervals.bootstrap_ratio(
            case_values.per_case(cases, listed).to_numpy(),
            correctness.to_numpy(),
            manifest.bootstrap_resamples,
        )
    return {
        "usd": usd,
        "ingest_usd": per_repeat(ingest),
        "answer_usd": per_repeat(answer),
        "judge_usd": per_repeat(judge),
        "usd_per_correct": per_correct,
        "usd_per_correct_ci": interval,
    }


def _latency(cases: pd.DataFrame, manifest: Manifest) -> Figures:
    timed = cases[(cases["status"] == "ok") & cases["latency_ms"].notna()]
    times = floats(timed["latency_ms"])
    result: Figures = {"mean_ms": _mean(timed["latency_ms"])}
    for name, quantile, least in (("p50", 0.5, 2), ("p95", 0.95, _P95_INTERVAL_MIN_CASES)):
        result[f"{name}_ms"] = float(np.quantile(times, quantile)) if len(times) else None
        result[f"{name}_ci"] = (
            intervals.bootstrap_quantile(times, quantile, manifest.bootstrap_resamples)
            if timed["case_id"].nunique() >= least
            else None
        )
    for column in ("ingest_ms", "index_wait_ms"):
        measured = cases[column].notna().any()
        result[column] = float(cases[column].sum()) / manifest.repeats if measured else None
    return result


def _retrieval(cases: pd.DataFrame, manifest: Manifest) -> Figures:
    if manifest.top_k is None or not case_values.has_ranks(cases):
        return {"recall": None, "retrieval": None}
    turn = _rank_metrics(cases, "turn", manifest.top_k)
    session = _rank_metrics(cases, "session", manifest.top_k)
    no_evidence = int(cases["case_id"][cases["gold_turns"].fillna(0) == 0].nunique())
    return {
        "recall": turn["recall"] if turn else None,
        "retrieval": {"turn": turn, "session": session, "no_evidence": no_evidence},
    }


def _rank_metrics(cases: pd.DataFrame, level: Level, top_k: int) -> Figures | None:
    # Most cases share their pattern of ranks, so each pattern is scored once.
    patterns = Counter(each for each in case_values.ranks_and_gold(cases, level) if each[1])
    rows = patterns.total()
    if not rows:
        return None
    result: Figures = {"n": int(cases["case_id"][cases[f"gold_{level}s"].fillna(0) > 0].nunique())}
    for name, metric in retrieval.RANK_METRICS.items():
        result[name] = {
            str(k): sum(metric(*pattern, k) * count for pattern, count in patterns.items()) / rows
            for k in retrieval.cutoffs(top_k)
        }
    return result
