"""The figures of a slice: a whole run, a category, or any other part of it."""

from collections.abc import Mapping
from itertools import product
from statistics import fmean, stdev
from typing import cast

import numpy as np

from recallboard_store import results
from recallboard_store.cases import Cases
from recallboard_store.format.manifest import Manifest
from recallboard_store.metrics.benchmark_metrics import longmemeval_figures, own_metrics, tag_counts
from recallboard_store.results import Estimate, Figures, Level, Variation
from recallboard_store.slices import Rates, Slice, cases_where, numbers, rows_where, slices
from recallboard_store.stats import intervals
from recallboard_store.stats.intervals import Interval
from recallboard_store.stats.paired import MIN_HISTORIES
from recallboard_store.view import (
    CAUSES,
    CITING,
    F1,
    RANK_METRICS,
    Source,
    View,
    cutoffs,
    metric_sql,
)

_MOST_CV = 0.05
_P95_INTERVAL_MIN_CASES = 200
TIMES = numbers("if(status = 'ok', latency_ms, NULL)")


def figure_slices(
    source: Source,
    view: View,
    by: str,
    *,
    brief: bool = False,
    sums: Mapping[str, str] = {},
    lists: Mapping[str, str] = {},
) -> list[Slice]:
    """Slices with the totals that `figures_of` reads, and any further `sums` and `lists`."""
    counts = {
        "errors": "status = 'error'",
        "pending": "status = 'pending'",
        "unsupported": "NOT counted",
        "timed": "status = 'ok' AND latency_ms IS NOT NULL",
        "excluded": "in_errata",
        "no_evidence": "searched AND coalesce(gold_turns, 0) = 0",
    }
    totals = {
        "tried": "status <> 'pending'",
        "scores": "score IS NOT NULL",
        "prompts_cut": "prompt_cut",
        "asked": "recall_wanted > 0 AND recalled >= 0",
        "empty": "recall_wanted > 0 AND recalled = 0",
        "short": "recalled > 0 AND recalled < recall_wanted",
        "unanswerable": "unanswerable",
        "abstentions": "unanswerable AND correct",
        **{cause: f"cause = '{cause}'" for cause in CAUSES if not brief},
    }
    for column in ("ingest_ms", "index_wait_ms", "context_tokens"):
        totals |= {column: column, f"{column}_n": f"{column} IS NOT NULL"}
    for part in ("ingest", "answer", "judge"):
        # A null cost is unknown, unless the work was never done.
        done = "ingest_ms IS NOT NULL" if part == "ingest" else "status <> 'pending'"
        totals[f"{part}_usd"] = f"{part}_usd"
        totals[f"{part}_unknown"] = f"{part}_usd IS NULL AND ({view.imported} OR {done})"
    totals["ingest_share_usd"] = "coalesce(ingest_share_usd, ingest_usd)"
    needed = {name: f"sum(if(counted, ({sql})::DOUBLE, 0))" for name, sql in totals.items()}
    for level in _levels(view, brief):
        counts[level] = f"searched AND gold_{level}s > 0"
        needed[f"{level}_rows"] = rows_where(counts[level])
        needed |= {
            f"{level} {name} {k}": f"sum(if(searched, {metric_sql(name, level, k)}, 0))"
            for name in RANK_METRICS[: 1 if brief else None]
            for k in cutoffs(view.top_k or 0)
        }
    needed |= {name: cases_where(view, sql) for name, sql in counts.items()}
    return slices(source, view, by, {**needed, **CITING, **sums}, {"times": TIMES, **lists})


def _levels(view: View, brief: bool) -> list[Level]:
    if view.top_k is None:
        return []
    if view.cites_sessions:
        return ["session"]
    return ["turn"] if brief and not view.metric.startswith("session") else ["turn", "session"]


def figures_of(part: Slice, manifest: Manifest, *, sliced: bool, brief: bool = False) -> Figures:
    """`sliced` marks part of a run, whose cluster interval is Wilson on the effective size."""
    total, view = part.total, part.view

    def rate(name: str, *, with_ci: bool = True) -> Estimate:
        if not total["tried"]:
            return _no_estimate(int(total[f"{name}_n"]))
        resamples = manifest.bootstrap_resamples
        return estimate(part.rates(name), resamples, sliced=sliced, with_ci=with_ci)

    primary = rate("value", with_ci=view.metric == "accuracy" or not brief)
    judged = view.judged and view.metric != F1
    accuracy = primary
    if view.metric != "accuracy":
        accuracy = rate("accuracy") if judged else _no_estimate(0)
    graded = view.metric in ("score", F1) or (total["scores"] and not view.score_name)
    audited = _audited(total, rate("audited")) if judged and view.errata is not None else None
    retrieved = _retrieval(total, view) if view.top_k else None
    recalls: results.Recalls | None = None
    if n := int(total["asked"]):
        recalls = {"n": n, "empty": total["empty"] / n, "short": total["short"] / n}
    return {
        "n": int(total["n"]),
        "histories": part.distinct("history"),
        "clusters": part.distinct("cluster"),
        "correct": whole(total["accuracy"]) if judged else None,
        "errors": int(total["errors"]),
        "pending": int(total["pending"]),
        "unsupported": int(total["unsupported"]),
        "accuracy": accuracy["value"],
        "ci": accuracy["ci"],
        "cluster_ci": accuracy["cluster_ci"],
        "score": total["grade"] / total["grade_n"] if graded and total["tried"] else None,
        "primary": {"metric": view.metric, **primary},
        **_cost(part, judged, answers_only=bool(manifest.cost_covers)),
        **_latency(part, manifest.spec.get("baseline_ms")),
        "recall": retrieved["turn"]["recall"] if retrieved and retrieved["turn"] else None,
        "retrieval": retrieved,
        "recalls": recalls,
        "context_tokens": _ratio(total["context_tokens"], total["context_tokens_n"]),
        "prompts_cut": int(total["prompts_cut"]),
        "causes": {each: whole(total[each] / view.repeats) for each in CAUSES if total.get(each)},
        "audited_accuracy": audited and audited["accuracy"],
        "audited": audited,
        "metrics": longmemeval_figures(part) if judged else {},
        # These rest on single rows, labels and probes, and are added where a run has them.
        "tags": {},
        "corrected_accuracy": None,
        "corrected": None,
        "judge_fpr": None,
        "judge_fnr": None,
    }


def add_own_metrics(found: Figures, cases: Cases, checks: Cases) -> Figures:
    found["metrics"] = dict(sorted((own_metrics(cases, checks) | found["metrics"]).items()))
    found["tags"] = tag_counts(cases)
    return found


def whole(count: float) -> float:
    """A count averaged over repeats, as an integer where it is one."""
    rounded = round(count, 9)
    return int(rounded) if rounded.is_integer() else rounded


def _ratio(amount: float, count: float) -> float | None:
    return amount / count if count else None


def _no_estimate(n: int) -> Estimate:
    return {"value": None, "n": n, "ci": None, "cluster_ci": None, "interval": None}


def estimate(rates: Rates, resamples: int, *, sliced: bool, with_ci: bool = True) -> Estimate:
    """A rate with both intervals. `interval` is the one to show."""
    values, sums, sizes = rates
    if not (n := len(values)):
        return _no_estimate(0)
    clustered = (intervals.effective_wilson if sliced else intervals.cluster_interval)(sums, sizes)
    shared = clustered if len(sizes) < n else None
    shown = shared if sliced or len(sizes) >= MIN_HISTORIES else None
    ci: Interval | None = None
    if with_ci or not shown:
        ci = intervals.rate_interval(values, resamples)
        if shared and not shown:
            # A handful of histories can agree by luck, which would promise more than the cases do.
            shown = [min(ci[0], shared[0]), max(ci[1], shared[1])]
        elif sliced and not shown and np.isin(values, (0, 1)).all():
            # Slices are often small, and there the bootstrap of a share is too narrow.
            shown = intervals.wilson(float(sums.sum()), n)
    value = float(sums.sum()) / n
    return {"value": value, "n": n, "ci": ci, "cluster_ci": clustered, "interval": shown or ci}


def _audited(total: Mapping[str, float], rate: Estimate) -> results.Audited:
    found = {"accuracy" if key == "value" else key: each for key, each in rate.items()}
    counts = {"correct": whole(total["audited"]), "excluded": int(total["excluded"])}
    return cast(results.Audited, {**found, **counts, "sources": []})


def _cost(part: Slice, judged: bool, *, answers_only: bool) -> results.Cost:
    total, repeats = part.total, part.view.repeats
    ingest, answer, judge = (
        None if total[f"{name}_unknown"] or not total["n"] else total[f"{name}_usd"] / repeats
        for name in ("ingest", "answer", "judge")
    )
    usd = share = per_correct = interval = None
    if answer is not None and (ingest is not None or answers_only):
        usd, share = (ingest or 0) + answer, total["ingest_share_usd"] / repeats + answer
    if share is not None and judged and total["accuracy"]:
        per_correct, sizes = share / total["accuracy"], part.by_cluster("accuracy_n")
        costs = (part.by_cluster("ingest_share_usd") + part.by_cluster("answer_usd")) / repeats
        interval = intervals.cost_per_success_interval(
            costs[sizes > 0], part.by_cluster("accuracy")[sizes > 0], sizes[sizes > 0]
        )
    return {
        "usd": usd,
        "ingest_usd": ingest,
        "answer_usd": answer,
        "judge_usd": judge,
        "share_usd": share,
        "usd_per_correct": per_correct,
        "usd_per_correct_ci": interval,
    }


def timed(cases: Cases) -> Cases:
    """The rows that count towards latency."""
    return cases.where(cases.having("ok") & ~np.isnan(cases.floats("latency_ms")))


def _latency(part: Slice, baseline: float | None) -> results.Latency:
    total, lists = part.total, part.columns["times"]
    times = np.concatenate([np.empty(0), *lists])
    # The NaN of each row that was not timed sorts last.
    order = np.argsort(times)[: np.count_nonzero(~np.isnan(times))]
    times, clusters = times[order], np.repeat(part.columns["cluster"], list(map(len, lists)))[order]

    def interval(quantile: float, least_cases: int) -> Interval | None:
        if total["timed"] < least_cases:
            return None
        return intervals.quantile_interval(times, clusters, quantile, total["timed"])

    def per_repeat(name: str) -> float | None:
        return total[name] / part.view.repeats if total[f"{name}_n"] else None

    mean = _ratio(float(times.sum()), len(times))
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


def _retrieval(total: Mapping[str, float], view: View) -> results.Retrieval:
    def at(level: Level) -> results.RankMetrics | None:
        if not (rows := total.get(f"{level}_rows")):
            return None
        by_name: dict[str, dict[str, float]] = {name: {} for name in RANK_METRICS}
        for name, k in product(RANK_METRICS, cutoffs(view.top_k or 0)):
            if (key := f"{level} {name} {k}") in total:
                by_name[name][str(k)] = total[key] / rows
        return cast(results.RankMetrics, {"n": int(total[level]), **by_name})

    return {"turn": at("turn"), "session": at("session"), "no_evidence": int(total["no_evidence"])}


def variation(by_repeat: Slice, unstable_cases: int) -> Variation:
    """How much a run's figures move between its repeats."""
    repeats = [part for _, part in sorted(by_repeat.parts().items(), key=lambda each: int(each[0]))]
    values = [each.total["value"] / n for each in repeats if (n := each.total["value_n"])]
    medians = [float(np.median(times)) for each in repeats if len(times := each.listed("times"))]
    all_timed = len(medians) == by_repeat.view.repeats and fmean(medians) > 0
    return {
        "values": values,
        "sd": stdev(values) if len(values) > 1 else None,
        "unstable_cases": unstable_cases,
        "p50_ms": medians,
        "latency_cv": stdev(medians) / fmean(medians) if all_timed else None,
    }


def latency_standing(manifest: Manifest, spread: Variation | None) -> results.LatencyBaseline:
    """Whether the run's latency is steady enough to be a baseline and, if not, why."""
    reason = None
    if manifest.seed is None:
        reason = "it has no fixed seed"
    elif spread is None:
        reason = "it was not repeated (--repeat)"
    elif (cv := spread["latency_cv"]) is None:
        reason = "not every repeat was timed"
    elif round(cv, 9) > _MOST_CV:
        reason = f"its median latency varied by {cv:.1%} between repeats, above {_MOST_CV:.0%}"
    return {"label": "one-off" if reason else "eligible", "reason": reason}
