"""The figures of a set of cases: a whole run, a category, or any other slice."""

from statistics import fmean, stdev
from typing import cast

import numpy as np

from recallboard_store.format.manifest import Manifest
from recallboard_store.metrics import retrieval
from recallboard_store.metrics.benchmark_metrics import own_metrics, tag_counts
from recallboard_store.metrics.cases import Cases, CaseValues, per_case, row_values, values_of
from recallboard_store.results import (
    Cost,
    Estimate,
    Figures,
    Latency,
    LatencyBaseline,
    Level,
    RankMetrics,
    Recalls,
    Retrieval,
    Variation,
)
from recallboard_store.stats import intervals
from recallboard_store.stats.intervals import Floats, Interval
from recallboard_store.stats.paired import MIN_HISTORIES

_P95_INTERVAL_MIN_CASES = 200


def figures(cases: Cases, checks: Cases, *, sliced: bool) -> Figures:
    """`sliced` marks part of a run, whose cluster interval is Wilson on the effective size."""
    counted, manifest = cases.scored, cases.manifest
    correctness = values_of(counted, "accuracy")
    accuracy = estimate(correctness, sliced)
    primary = accuracy if manifest.primary == "accuracy" else estimate(values_of(counted), sliced)
    graded = manifest.primary == "score" or not np.isnan(counted.floats("score")).all()
    retrieved = _retrieval(counted) if cases.ranked else None
    return {
        "n": counted.distinct(),
        "histories": counted.distinct("history_id"),
        "clusters": counted.distinct(counted.cluster),
        "correct": whole(float(correctness.values.sum())) if cases.judged else None,
        "errors": cases.where(cases.having("error")).distinct(),
        "pending": cases.where(cases.having("pending")).distinct(),
        "unsupported": cases.where(cases.having("unsupported")).distinct(),
        "accuracy": accuracy["value"],
        "ci": accuracy["ci"],
        "cluster_ci": accuracy["cluster_ci"],
        "score": values_of(counted, "score").mean if graded else None,
        "primary": {"metric": cases.metric, **primary},
        **_cost(counted, correctness),
        **_latency(counted),
        "recall": retrieved["turn"]["recall"] if retrieved and retrieved["turn"] else None,
        "retrieval": retrieved,
        "recalls": _recalls(counted),
        "context_tokens": _mean(counted.floats("context_tokens")),
        "prompts_cut": int(counted.flags("prompt_cut").sum()),
        "metrics": own_metrics(cases, checks),
        "tags": tag_counts(cases),
        # These rest on errata, labels and probes, which can change, so they are added later.
        "causes": {},
        "audited_accuracy": None,
        "audited": None,
        "corrected_accuracy": None,
        "corrected": None,
        "judge_fpr": None,
        "judge_fnr": None,
    }


def whole(count: float) -> float:
    """A count averaged over repeats, as an integer where it is one."""
    rounded = round(count, 9)
    return int(rounded) if rounded.is_integer() else rounded


def _mean(values: Floats) -> float | None:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else None


def estimate(values: CaseValues, sliced: bool = False) -> Estimate:
    """A rate with both intervals. `interval` is the one to show."""
    if not len(values):
        return {"value": None, "n": 0, "ci": None, "cluster_ci": None, "interval": None}
    sums, sizes = values.history_totals()
    ci = intervals.rate_interval(values.values, values.cases.manifest.bootstrap_resamples)
    clustered = (intervals.effective_wilson if sliced else intervals.cluster_interval)(sums, sizes)
    return {
        "value": values.mean,
        "n": len(values),
        "ci": ci,
        "cluster_ci": clustered,
        "interval": _shown(values, sizes, ci, clustered, sliced),
    }


def _shown(
    values: CaseValues, sizes: Floats, ci: Interval, clustered: Interval | None, sliced: bool
) -> Interval:
    if clustered and sizes.max() > 1:
        if sliced or len(sizes) >= MIN_HISTORIES:
            return clustered
        # A handful of histories can agree by luck, which would promise more than the cases do.
        return [min(ci[0], clustered[0]), max(ci[1], clustered[1])]
    # Slices are often small, and there the bootstrap of a share is too narrow.
    if sliced and np.isin(values.values, (0, 1)).all():
        return intervals.wilson(float(values.values.sum()), len(values))
    return ci


def _dollars(cases: Cases, column: str) -> Floats:
    """Each row's cost: NaN where it is unknown, 0 where the work was never done."""
    usd = cases.floats(column)
    if cases.manifest.origin == "imported":
        return usd
    never_done = (
        np.isnan(cases.floats("ingest_ms")) if column == "ingest_usd" else cases.having("pending")
    )
    return np.where(never_done & np.isnan(usd), 0.0, usd)


def _cost(cases: Cases, correctness: CaseValues) -> Cost:
    ingest, answer, judge = (
        _dollars(cases, f"{part}_usd") for part in ("ingest", "answer", "judge")
    )
    listed = ingest + answer

    def per_repeat(usd: Floats) -> float | None:
        known = len(usd) and not np.isnan(usd).any()
        return float(usd.sum()) / cases.manifest.repeats if known else None

    usd = per_repeat(listed)
    per_correct = interval = None
    if usd is not None and correctness.values.any():
        per_correct = usd / float(correctness.values.sum())
        interval = intervals.bootstrap_ratio(
            per_case(cases, listed).values, correctness.values, cases.manifest.bootstrap_resamples
        )
    return {
        "usd": usd,
        "ingest_usd": per_repeat(ingest),
        "answer_usd": per_repeat(answer),
        "judge_usd": per_repeat(judge),
        "usd_per_correct": per_correct,
        "usd_per_correct_ci": interval,
    }


def timed(cases: Cases) -> Cases:
    """The rows that count towards latency."""
    return cases.where(cases.having("ok") & ~np.isnan(cases.floats("latency_ms")))


def _latency(cases: Cases) -> Latency:
    answered, manifest = timed(cases), cases.manifest
    times = np.sort(answered.floats("latency_ms"))

    def interval(quantile: float, least_cases: int) -> Interval | None:
        if answered.distinct() < least_cases:
            return None
        return intervals.bootstrap_quantile(times, quantile, manifest.bootstrap_resamples)

    def per_repeat(column: str) -> float | None:
        ms = cases.floats(column)
        return None if np.isnan(ms).all() else float(np.nansum(ms)) / manifest.repeats

    mean, baseline = _mean(times), manifest.spec.get("baseline_ms")
    return {
        "mean_ms": mean,
        "p50_ms": intervals.sorted_quantile(times, 0.5) if len(times) else None,
        "p50_ci": interval(0.5, 2),
        "p95_ms": intervals.sorted_quantile(times, 0.95) if len(times) else None,
        "p95_ci": interval(0.95, _P95_INTERVAL_MIN_CASES),
        "ingest_ms": per_repeat("ingest_ms"),
        "index_wait_ms": per_repeat("index_wait_ms"),
        "baseline_ms": baseline,
        "baseline_ratio": mean / baseline if baseline and mean is not None else None,
    }


def _retrieval(cases: Cases) -> Retrieval:
    return {
        "turn": None if cases.cites_sessions else _rank_metrics(cases, "turn"),
        "session": _rank_metrics(cases, "session"),
        "no_evidence": cases.where(~(cases.floats("gold_turns") > 0)).distinct(),
    }


def _recalls(cases: Cases) -> Recalls | None:
    """The shares of recalls that returned nothing, and that returned less than was asked for."""
    returned, wanted = cases.floats("recalled"), cases.floats("recall_wanted")
    asked = (wanted > 0) & ~np.isnan(returned)
    if not asked.any():
        return None
    returned, wanted = returned[asked], wanted[asked]
    return {
        "n": len(returned),
        "empty": float((returned == 0).mean()),
        "short": float(((returned > 0) & (returned < wanted)).mean()),
    }


def _rank_metrics(cases: Cases, level: Level) -> RankMetrics | None:
    cases = cases.where(cases.floats(f"gold_{level}s") > 0)
    if not len(cases):
        return None
    cutoffs = retrieval.cutoffs(cases.manifest.top_k or 0)
    by_name = {
        name: {str(k): float(cases.rank_metric(name, k, level).mean()) for k in cutoffs}
        for name in retrieval.RANK_METRICS
    }
    return cast(RankMetrics, {"n": cases.distinct(), **by_name})


MAX_LATENCY_CV = 0.05


def variation(cases: Cases) -> Variation | None:
    """None for a run without repeats."""
    if cases.manifest.repeats < 2:
        return None
    numbers = cases.floats("repeat")
    repeats = [cases.where(numbers == number) for number in range(cases.manifest.repeats)]
    values = [mean for part in repeats if (mean := values_of(part).mean) is not None]
    times = [timed(part).floats("latency_ms") for part in repeats]
    medians = [float(np.median(each)) for each in times if len(each)]
    all_timed = len(medians) == len(repeats) and fmean(medians) > 0
    return {
        "values": values,
        "sd": stdev(values) if len(values) > 1 else None,
        "unstable_cases": _unstable_cases(cases),
        "p50_ms": medians,
        "latency_cv": stdev(medians) / fmean(medians) if all_timed else None,
    }


def _unstable_cases(cases: Cases) -> int:
    by_row = row_values(cases, cases.metric)
    known = ~np.isnan(by_row) & ~cases.having("pending")
    results = np.unique(np.column_stack([cases.codes("case_id"), by_row])[known], axis=0)
    return int((np.bincount(results[:, 0].astype(np.intp)) > 1).sum())


def latency_standing(manifest: Manifest, spread: Variation | None) -> LatencyBaseline:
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
