"""Checks a run for CI, against thresholds and against a baseline."""

from collections.abc import Mapping
from typing import Any

from recallboard_store import display
from recallboard_store.baseline import Baseline, Changes, changes_since, failed_cases
from recallboard_store.errors import InputError, unknown_name
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.metrics import retrieval
from recallboard_store.metrics.cases import Cases
from recallboard_store.results import Summary
from recallboard_store.stats import paired

WARN_RATIO = 1.10
FAIL_RATIO = 1.25
# A handful of cases cannot give a small p, so a drop this large fails without one.
LARGE_DROP = 0.2

_RATES = ("accuracy", "score", "audited_accuracy", "corrected_accuracy", "judge_fpr", "judge_fnr")
_AMOUNTS = (
    *("n", "correct", "errors", "usd", "usd_per_correct", "mean_ms", "p50_ms", "p95_ms"),
    *("context_tokens", "baseline_ratio"),
)

# {check, status: pass | warn | fail, message}, and the figures behind it.
Check = dict[str, Any]


def gate(
    run: StoredRun,
    summary: Summary,
    *,
    floors: Mapping[str, float],
    ceilings: Mapping[str, float],
    baseline: Baseline | None = None,
    saving: bool = False,
    warn_ratio: float = WARN_RATIO,
    fail_ratio: float = FAIL_RATIO,
) -> dict[str, Any]:
    """`saving` says that the run is to be a baseline, whose errors would hide later drops."""
    if not 0 < warn_ratio <= fail_ratio:
        raise InputError("--warn-ratio must be above 0 and at most --fail-ratio.")
    status = summary["status"]
    checks = [_check("complete", status == "complete", f"The run is {status}.")]
    checks += [_threshold(summary, name, limit, floor=True) for name, limit in floors.items()]
    checks += [_threshold(summary, name, limit, floor=False) for name, limit in ceilings.items()]
    changes = changes_since(baseline, run, summary) if baseline else None
    if (baseline or saving) and "errors" not in ceilings:
        checks += _errors(run, changes)
    if baseline and changes:
        checks += _against_baseline(summary, baseline, changes)
        checks.append(_latency(run, summary, baseline, warn_ratio, fail_ratio))
    found = {check["status"] for check in checks}
    return {
        "run_id": summary["run_id"],
        "name": summary["name"],
        "baseline": baseline.run_id if baseline else None,
        "passed": "fail" not in found,
        "status": next(status for status in ("fail", "warn", "pass") if status in found),
        "latency_baseline": summary["latency_baseline"],
        "checks": checks,
        "worse": [each for each in changes.flipped if each["after"] < each["before"]]
        if changes
        else [],
    }


def _check(name: str, passed: bool, message: str, *, warn: bool = False, **figures: Any) -> Check:
    status = ("warn" if warn else "pass") if passed else "fail"
    return {"check": name, "status": status, "message": message, **figures}


def _gauges(figures: Mapping[str, Any]) -> dict[str, float | None]:
    recalls = {
        retrieval.recall_name(level, int(k)): value
        for level in ("turn", "session")
        for k, value in ((figures["retrieval"] or {}).get(level) or {}).get("recall", {}).items()
    }
    primary = {figures["primary"]["metric"]: figures["primary"]["value"]}
    return {
        **primary,
        **figures["metrics"],
        **recalls,
        **{key: figures[key] for key in _RATES + _AMOUNTS},
    }


def _threshold(summary: Summary, name: str, limit: float, *, floor: bool) -> Check:
    """`name` is a figure, or CATEGORY:FIGURE."""
    gauges = _gauges(summary)
    if name not in gauges and ":" in name:
        category, figure = name.rsplit(":", 1)
        if category not in summary["by_category"]:
            raise unknown_name("category", category, summary["by_category"])
        gauges = dict.fromkeys(gauges) | _gauges(summary["by_category"][category])
    else:
        figure = name
    if figure not in gauges:
        raise unknown_name("figure", figure, gauges)
    if (figure in (*_RATES, "f1") or retrieval.is_retrieval(figure)) and not 0 <= limit <= 1:
        raise InputError(f"{figure} runs from 0 to 1, so {limit:g} is no limit. Write 0.8 or 80%.")
    value, side = gauges[figure], "floor" if floor else "ceiling"
    if value is None:
        passed, message = False, f"{name} is unknown for this run; the {side} is {limit:g}."
    else:
        passed = (value - limit if floor else limit - value) >= -paired.TIE
        message = f"{name} is {value:.6g}; the {side} is {limit:g}."
    return _check(f"{'min' if floor else 'max'} {name}", passed, message, value=value, limit=limit)


def _errors(run: StoredRun, changes: Changes | None) -> list[Check]:
    if not (failed := changes.new_errors if changes else failed_cases(run)):
        return []
    message = (
        f"{display.count(len(failed), 'case')} failed with an error"
        f"{' that the baseline does not have' if changes else ''}, such as {failed[0]}. "
        "Resume the run, or allow some with --max errors=N."
    )
    return [_check("errors", False, message, value=len(failed))]


def _against_baseline(summary: Summary, baseline: Baseline, changes: Changes) -> list[Check]:
    result = changes.difference
    # Questions may leave the file, but asking fewer of those in it is no way through the gate.
    edited = changes.data_differs and summary["subset"] == baseline.subset
    if result is None or (changes.missing and not edited):
        total = display.count(len(baseline.values), "case")
        lacking = (
            f"The run lacks {changes.missing:,} of the baseline's {total}. Run the same cases."
        )
        return [_check("paired drop", False, lacking)]
    if result["difference"] <= paired.TIE - LARGE_DROP:
        result = {**result, "verdict": "worse"}
    message = (
        f"{summary['primary']['metric']} {display.points(result['difference'])} points against "
        f"the baseline ({display.count(result['losses'], 'case')} worse, {result['wins']:,} "
        f"better, p {display.p_value(result['p_value'])}): {result['verdict']}."
    )
    # So small a sample can hide a real drop.
    untestable = result["histories"] < paired.MIN_HISTORIES and result["difference"] < -paired.TIE
    checks = [
        _check("paired drop", result["verdict"] != "worse", message, warn=untestable, **result)
    ]
    if changes.data_differs or changes.new:
        counts = {"unchanged": result["n"], "new": changes.new, "gone": changes.missing}
        message = (
            f"{'The data has changed. ' * changes.data_differs}Compared "
            f"{display.count(result['n'], 'unchanged question')}. New or edited: {changes.new:,}. "
            f"Edited or removed since the baseline: {changes.missing:,}."
        )
        # With no question added, it is the conversations that have changed.
        doubtful = changes.missing > 0 or not changes.new
        checks.append(_check("questions", True, message, warn=doubtful, **counts))
    return checks


def _latency(
    run: StoredRun, summary: Summary, baseline: Baseline, warn_ratio: float, fail_ratio: float
) -> Check:
    if not baseline.p50_ms or baseline.one_off:
        why = f"is one-off, as {baseline.one_off}" if baseline.p50_ms else "has no latency"
        return _check("latency", True, f"Not checked: the baseline {why}.", warn=True, ratio=None)
    if summary["p50_ms"] is None:
        return _check("latency", False, "The run has no latency to check.", ratio=None)
    ratio = round(summary["p50_ms"] / baseline.p50_ms, 9)
    message = (
        f"Median latency is {ratio:.2f} times the baseline's ({display.duration(summary['p50_ms'])}"
        f" against {display.duration(baseline.p50_ms)}); warn above {warn_ratio:.2f}, fail above "
        f"{fail_ratio:.2f}."
    )
    if replayed := bool(Cases.of(run).flags("cached").any()):
        message += " Cached replies kept their old timings: run with --no-cache."
    slow = ratio > warn_ratio
    return _check("latency", ratio <= fail_ratio, message, warn=slow or replayed, ratio=ratio)
