"""Checks a run for CI: against thresholds, and against a baseline that holds no dataset text."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict

from pydantic import BaseModel, FiniteFloat

from recallboard_store import display
from recallboard_store.cases import Cases
from recallboard_store.compare import case_table, flipped_cases, pair, pair_figures
from recallboard_store.errors import InputError, unknown_name
from recallboard_store.figures import at
from recallboard_store.format.disk import write_bytes
from recallboard_store.format.manifest import content_hash
from recallboard_store.format.stored_run import StoredRun, records_of
from recallboard_store.results import Difference, Summary
from recallboard_store.stats import paired
from recallboard_store.view import F1, is_retrieval, recall_name

if TYPE_CHECKING:
    import pandas as pd


BASELINE_FORMAT = 1

_DEFINING = ("history_id", "question", "gold", "unanswerable")


def question_hashes(run: StoredRun) -> dict[str, str]:
    """By case id. A hash changes with the question, its date, its gold answer or its evidence."""
    columns = ["case_id", "question_date", "gold_evidence", "gold_details"]
    evidence = {
        row["case_id"]: [
            row["question_date"],
            row["gold_details"],
            sorted(turn["text"] for turn in row["gold_evidence"] or ()),
        ]
        for row in run.table("evidence", columns=columns).to_pylist()
    }
    hashes: dict[str, str] = {}
    seen: Counter[str] = Counter()
    for row in run.table("cases").select(["case_id", *_DEFINING]).to_pylist():
        if (case_id := row.pop("case_id")) not in hashes:
            content = content_hash([row, evidence.get(case_id)])
            seen[content] += 1  # The same question may be asked twice.
            hashes[case_id] = content_hash([content, seen[content]])
    return hashes


class Baseline(BaseModel):
    baseline_format: int
    run_id: str
    name: str
    benchmark: str
    dataset_checksum: str | None
    judge_id: str | None
    metric: str
    p50_ms: FiniteFloat | None
    # Why the latency is no baseline; null when it is eligible.
    one_off: str | None
    # Case id → the primary metric, averaged over repeats.
    values: dict[str, FiniteFloat]
    # Case id → a hash of its question. Files from the first release have neither of these.
    questions: dict[str, str] | None = None
    subset: str | None = None
    # The ids of the cases that failed. Older files do not say.
    errors: list[str] | None = None

    @classmethod
    def of(cls, run: StoredRun, summary: Summary, *, hashes: bool = True) -> Self:
        if summary["status"] != "complete" or summary["primary"]["value"] is None:
            raise InputError(
                f"Run {run.run_id} cannot be a baseline: it must be complete and have a "
                f"{summary['primary']['metric']} figure. Resume it, or choose another."
            )
        cases = case_table(run, summary["primary"]["metric"]).sort_values("case_id")
        shared = ("run_id", "name", "benchmark", "dataset_checksum", "judge_id", "p50_ms", "subset")
        copied: dict[str, Any] = {key: summary.get(key) for key in shared}
        return cls(
            baseline_format=BASELINE_FORMAT,
            **copied,
            questions=question_hashes(run) if hashes else None,
            metric=summary["primary"]["metric"],
            one_off=summary["latency_baseline"]["reason"],
            values=dict(zip(cases["case_id"], cases["value"], strict=True)),
            errors=Cases.of(run).failed,
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            fields = json.loads(path.read_bytes())
            if int(fields["baseline_format"]) > BASELINE_FORMAT:
                raise InputError(f"{path} is from a newer Recallboard. Upgrade to read it.")
            return cls.model_validate(fields)
        except OSError as error:
            raise InputError(f"Cannot read the baseline {path}: {error.strerror}.") from error
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            raise InputError(
                f"{path} is not a baseline file. `recallboard gate RUN --save-baseline FILE` "
                "writes one."
            ) from error

    def save(self, path: Path) -> None:
        try:
            if path.exists() and b'"baseline_format"' not in path.read_bytes()[:100]:
                raise InputError(f"{path} exists and is not a baseline. Choose another name.")
            path.parent.mkdir(parents=True, exist_ok=True)
            write_bytes(path, self.model_dump_json(indent=1).encode() + b"\n", shared=True)
        except OSError as error:
            raise InputError(f"Cannot write the baseline {path}: {error.strerror}.") from error


class Flip(TypedDict):
    case_id: str
    question: str | None
    gold: str | None
    answer: str | None
    before: float
    after: float


@dataclass(frozen=True)
class Changes:
    # None if no case is shared.
    difference: Difference | None
    # The largest drop first.
    flipped: list[Flip]
    # Cases that only the run has, and that only the baseline has. An edited one is in both.
    new: int
    missing: int
    data_differs: bool
    # The ids of the cases that failed, but did not in the baseline.
    new_errors: list[str]


def same_data(summary: Summary, checksum: str | None) -> bool:
    ours = summary["dataset_checksum"], summary["packed_checksum"]
    return ours[0] is None or checksum is None or checksum in ours


def changes_since(baseline: Baseline, run: StoredRun, summary: Summary) -> Changes:
    import pandas as pd

    _check_comparable(summary, baseline)
    now = case_table(run, baseline.metric)
    then = pd.DataFrame({"was": list(baseline.values), "value": list(baseline.values.values())})
    then["key"], now["key"] = then["was"], now["case_id"]
    if data_differs := not same_data(summary, baseline.dataset_checksum):
        # By content, because ids that are row numbers shift when a question is inserted.
        then["key"] = then["key"].map(baseline.questions or {}).astype("str")
        now["key"] = now["key"].map(question_hashes(run))
    pairs = pair(then, now, on="key")
    if data_differs and pairs.empty:
        raise _not_the_baselines("dataset", summary["dataset_checksum"], baseline.dataset_checksum)
    # Of an older baseline's cases, only those that scored nothing can have been errors.
    excused = pairs["a"] == 0 if baseline.errors is None else pairs["was"].isin(baseline.errors)
    known_errors = set(pairs["case_id"][excused])
    flipped = flipped_cases(pairs).assign(move=lambda each: each["b"] - each["a"])
    flipped = flipped.sort_values(["move", "case_id"]).rename(columns={"a": "before", "b": "after"})
    return Changes(
        None if pairs.empty else _among_fixed_cases(pairs),
        records_of(flipped[list(Flip.__annotations__)]),
        new=len(now) - len(pairs),
        missing=len(then) - len(pairs),
        data_differs=data_differs,
        new_errors=[each for each in Cases.of(run).failed if each not in known_errors],
    )


def _among_fixed_cases(pairs: "pd.DataFrame") -> Difference:
    """These cases are all that is asked about, and no sample of histories.

    So where the test over histories cannot tell, the same test decides case by case.
    """
    result = pair_figures(pairs)
    if result["verdict"] not in ("better", "worse"):
        by_case = pair_figures(pairs.assign(history_id=pairs["case_id"]))
        if by_case["p_value"] <= paired.ALPHA or result["histories"] < paired.MIN_HISTORIES:
            result["p_value"] = by_case["p_value"]
            result["verdict"] = by_case["verdict"].replace("histories", "cases")
    return result


def _check_comparable(summary: Summary, baseline: Baseline) -> None:
    metric = summary["primary"]["metric"]
    if summary["benchmark"] != baseline.benchmark:
        raise _not_the_baselines("benchmark", summary["benchmark"], baseline.benchmark)
    if summary["synthetic"] and not same_data(summary, baseline.dataset_checksum):
        raise _not_the_baselines("dataset", summary["dataset_checksum"], baseline.dataset_checksum)
    judged = not (is_retrieval(baseline.metric) or is_retrieval(metric))
    if judged and summary["judge_id"] != baseline.judge_id:
        raise _not_the_baselines("judge", summary["judge_id"], baseline.judge_id)
    # Older baselines call F1 a score.
    if metric != baseline.metric and (metric, baseline.metric) != (F1, "score"):
        raise _not_the_baselines("metric", metric, baseline.metric)


def _not_the_baselines(name: str, ours: str | None, theirs: str | None) -> InputError:
    how = "with the baseline's --judge" if name == "judge" else "as the baseline was"
    return InputError(
        f"The run's {name} ({ours or 'unknown'}) is not the baseline's ({theirs or 'unknown'}). "
        f"Run it {how}, or save a new baseline."
    )


WARN_RATIO = 1.10
FAIL_RATIO = 1.25
# A handful of cases cannot give a small p, so a drop this large fails without one.
LARGE_DROP = 0.2

_RATES = ("accuracy", "score", "audited_accuracy", "corrected_accuracy", "judge_fpr", "judge_fnr")
_AMOUNTS = (
    "n", "correct", "errors", "usd", "usd_per_correct", "mean_ms", "p50_ms", "p95_ms",
    "context_tokens", "baseline_ratio",
)  # fmt: skip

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
    found, flipped = {check["status"] for check in checks}, changes.flipped if changes else []
    return {
        "run_id": summary["run_id"],
        "name": summary["name"],
        "baseline": baseline.run_id if baseline else None,
        "passed": "fail" not in found,
        "status": next(status for status in ("fail", "warn", "pass") if status in found),
        "latency_baseline": summary["latency_baseline"],
        "checks": checks,
        "worse": [each for each in flipped if each["after"] < each["before"]],
    }


def _check(name: str, passed: bool, message: str, *, warn: bool = False, **figures: Any) -> Check:
    status = ("warn" if warn else "pass") if passed else "fail"
    return {"check": name, "status": status, "message": message, **figures}


def _gauges(figures: Mapping[str, Any]) -> dict[str, float | None]:
    gauges = {figures["primary"]["metric"]: figures["primary"]["value"], **figures["metrics"]}
    for level in ("turn", "session"):
        recalls = at("retrieval", level, "recall")(figures) or {}
        gauges |= {recall_name(level, int(k)): value for k, value in recalls.items()}
    return gauges | {key: figures[key] for key in _RATES + _AMOUNTS}


def _threshold(summary: Summary, name: str, limit: float, *, floor: bool) -> Check:
    """`name` is a figure, or CATEGORY:FIGURE."""
    gauges, figure = _gauges(summary), name
    if name not in gauges and ":" in name:
        category, figure = name.rsplit(":", 1)
        if category not in summary["by_category"]:
            raise unknown_name("category", category, summary["by_category"])
        gauges = dict.fromkeys(gauges) | _gauges(summary["by_category"][category])
    if figure not in gauges:
        raise unknown_name("figure", figure, gauges)
    if (figure in (*_RATES, "f1") or is_retrieval(figure)) and not 0 <= limit <= 1:
        raise InputError(f"{figure} runs from 0 to 1, so {limit:g} is no limit. Write 0.8 or 80%.")
    value, side = gauges[figure], "floor" if floor else "ceiling"
    if value is None:
        passed, message = False, f"{name} is unknown for this run; the {side} is {limit:g}."
    else:
        passed = (value - limit if floor else limit - value) >= -paired.TIE
        message = f"{name} is {value:.6g}; the {side} is {limit:g}."
    return _check(f"{'min' if floor else 'max'} {name}", passed, message, value=value, limit=limit)


def _errors(run: StoredRun, changes: Changes | None) -> list[Check]:
    if not (failed := changes.new_errors if changes else Cases.of(run).failed):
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
    # A drop that the test cannot confirm may still be real.
    few = result["histories"] < paired.MIN_HISTORIES
    doubtful = result["difference"] < -paired.TIE and (few or not result["wins"])
    checks = [_check("paired drop", result["verdict"] != "worse", message, warn=doubtful, **result)]
    if changes.data_differs or changes.new:
        counts = {"unchanged": result["n"], "new": changes.new, "gone": changes.missing}
        message = (
            f"{'The data has changed. ' if changes.data_differs else ''}Compared "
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
