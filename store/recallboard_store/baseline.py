"""What a later run is held to, and what has changed since.

A baseline holds no dataset text, so it can be committed.
"""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict

from pydantic import BaseModel, FiniteFloat, ValidationError

from recallboard_store.compare import case_table, flipped_cases, pair, pair_figures
from recallboard_store.errors import InputError
from recallboard_store.format.disk import write_bytes
from recallboard_store.format.manifest import content_hash
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.metrics import retrieval
from recallboard_store.metrics.cases import Cases
from recallboard_store.metrics.view import F1
from recallboard_store.results import Difference, Summary
from recallboard_store.stats import paired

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
        for row in run.table("evidence").select(columns).to_pylist()
    }
    hashes: dict[str, str] = {}
    seen: Counter[str] = Counter()
    for row in run.table("cases").select(["case_id", *_DEFINING]).to_pylist():
        if (case_id := row.pop("case_id")) not in hashes:
            content = content_hash([row, evidence.get(case_id)])
            seen[content] += 1  # The same question may be asked twice.
            hashes[case_id] = content_hash([content, seen[content]])
    return hashes


def failed_cases(run: StoredRun) -> list[str]:
    cases = Cases.of(run)
    return list(dict.fromkeys(cases.where(cases.having("error")).texts("case_id")))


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
            errors=failed_cases(run),
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            content = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
            if _Format.model_validate_json(content).baseline_format > BASELINE_FORMAT:
                raise InputError(f"{path} is from a newer Recallboard. Upgrade to read it.")
            return cls.model_validate_json(content)
        except OSError as error:
            raise InputError(f"Cannot read the baseline {path}: {error.strerror}.") from error
        except ValidationError as error:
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


class _Format(BaseModel):
    baseline_format: int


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
    shown = flipped[list(Flip.__annotations__)].astype(object)
    return Changes(
        None if pairs.empty else _among_fixed_cases(pairs),
        shown.where(shown.notna(), None).to_dict("records"),
        new=len(now) - len(pairs),
        missing=len(then) - len(pairs),
        data_differs=data_differs,
        new_errors=[each for each in failed_cases(run) if each not in known_errors],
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
    pairs: dict[str, tuple[str | None, str | None]] = {
        "benchmark": (summary["benchmark"], baseline.benchmark)
    }
    if summary["synthetic"] and not same_data(summary, baseline.dataset_checksum):
        pairs["dataset"] = summary["dataset_checksum"], baseline.dataset_checksum
    if not (retrieval.is_retrieval(baseline.metric) or retrieval.is_retrieval(metric)):
        pairs["judge"] = summary["judge_id"], baseline.judge_id
    # Older baselines call F1 a score.
    if (metric, baseline.metric) != (F1, "score"):
        pairs["metric"] = metric, baseline.metric
    for name, (ours, theirs) in pairs.items():
        if ours != theirs:
            raise _not_the_baselines(name, ours, theirs)


def _not_the_baselines(name: str, ours: str | None, theirs: str | None) -> InputError:
    how = "with the baseline's --judge" if name == "judge" else "as the baseline was"
    return InputError(
        f"The run's {name} ({ours or 'unknown'}) is not the baseline's ({theirs or 'unknown'}). "
        f"Run it {how}, or save a new baseline."
    )
