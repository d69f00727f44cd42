"""Two runs, paired case by case."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from recallboard_store import display
from recallboard_store.errors import Command, InputError, Remedy, unknown_name
from recallboard_store.format.manifest import Manifest
from recallboard_store.format.names import identities
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.metrics import retrieval
from recallboard_store.metrics import summary as outdated
from recallboard_store.metrics.cases import Cases, values_of
from recallboard_store.metrics.summary import configuration
from recallboard_store.results import Comparison, Difference
from recallboard_store.stats import intervals, paired

# The ratio of two contexts from which a difference in results may be one of budget.
_UNEQUAL_CONTEXTS = 1.5
EQUAL_BUDGET = "More text can help, so run them at one budget with --context-tokens."


def unequal_contexts(tokens: Iterable[float | None]) -> tuple[float, float] | None:
    """The smallest and largest, if they differ widely. An empty context is a control's."""
    known = [each for each in tokens if each]
    wide = known and max(known) >= _UNEQUAL_CONTEXTS * min(known)
    return (min(known), max(known)) if wide else None


def compare(
    a: StoredRun, b: StoredRun, metric: str | None = None, categories: Collection[str] = ()
) -> Comparison:
    """B against A on the cases that both have attempted."""
    return _compare(a, b, metric, categories)[0]


def compare_with_base(
    base: StoredRun,
    variants: Sequence[StoredRun],
    metric: str | None = None,
    categories: Collection[str] = (),
) -> list[Comparison]:
    """Each variant against one base. Verdicts use `p_adjusted`: paired cluster t with Holm."""
    results, p_values = [], []
    for variant in variants:
        result, pairs = _compare(base, variant, metric, categories)
        changes = (pairs["b"] - pairs["a"]).to_numpy()
        differences, sizes = intervals.cluster_totals(changes, pairs["history_id"])
        results.append(result)
        p_values.append(paired.cluster_t_p(differences[None, :], sizes)[0])
    _adjust(results, p_values)
    for result in results:
        result["sentence"] = _sentence(result)
    return results


def _compare(
    a: StoredRun, b: StoredRun, metric: str | None, categories: Collection[str]
) -> tuple[Comparison, pd.DataFrame]:
    metric, chosen = metric or shared_metric(a, b), sorted(set(categories))
    pairs, notes = _pair(a, b, metric, categories)
    flipped = pairs[(pairs["b"] - pairs["a"]).abs() > paired.TIE]
    first, second = identities(a, b)
    tokens_a, tokens_b = (
        None if pairs[column].isna().all() else float(pairs[column].mean())
        for column in ("context_tokens", "context_tokens_b")
    )
    if unequal_contexts([tokens_a, tokens_b]):
        notes.append(
            f"The contexts differ widely: about {tokens_a:,.0f} tokens a case in A and "
            f"{tokens_b:,.0f} in B. {EQUAL_BUDGET}"
        )
    result = Comparison(
        a=first,
        b=second,
        metric=metric,
        slice=chosen or None,
        scope=", ".join(chosen) or "overall",
        **pair_figures(pairs),
        sentence="",
        context_tokens_a=tokens_a,
        context_tokens_b=tokens_b,
        by_category=_by_category(pairs),
        settings=_settings(a.manifest, b.manifest),
        notes=notes + _caveats(a, b, metric),
        flipped=flipped[["case_id", "category", "a", "b"]].to_dict("records"),
    )
    result["sentence"] = _sentence(result)
    return result, pairs


def case_table(run: StoredRun, metric: str) -> pd.DataFrame:
    """Each tried case's history (or cluster), category, question, context tokens and `value`."""
    cases = Cases.of(run)
    _check_metric(cases, metric)
    # A case that has not been tried says nothing about the configuration; an error does.
    values = values_of(cases.where(~cases.having("pending")), metric)
    about = values.cases.select("case_id", "category", "question", "context_tokens").to_pandas()
    about["history_id"] = values.cases.texts(cases.cluster)
    return about.assign(value=values.values).iloc[np.argsort(values.cases.rows)]


def pair_figures(pairs: pd.DataFrame) -> Difference:
    return paired.paired_figures(pairs["a"].to_numpy(), pairs["b"].to_numpy(), pairs["history_id"])


def shared_metric(*runs: StoredRun) -> str:
    primaries = {run.manifest.primary for run in runs}
    if "recall" not in primaries:
        return primaries.pop() if len(primaries) == 1 else "accuracy"
    by_session = any(
        (cases := Cases.of(run)).cites_sessions or outdated.has_unearned_turns(run, cases)
        for run in runs
    )
    cutoff = min(retrieval.headline_cutoff(run.manifest.top_k) for run in runs)
    return retrieval.recall_name("session" if by_session else "turn", cutoff)


def _check_metric(cases: Cases, metric: str) -> None:
    manifest = cases.manifest
    run = f"Run {manifest.run_id}"
    if recall := retrieval.parse_recall(metric):
        level, cutoff = recall
        if not cases.ranked:
            raise InputError(f"{run} has no ranked retrieval, so it has no {metric} to compare.")
        if level == "turn" and cases.cites_sessions:
            raise InputError(f"{run} cites sessions, so it has no {metric}. Use session_{metric}.")
        if cutoff > (manifest.top_k or 0):
            raise InputError(f"{run} recalled {manifest.top_k} items. Use a cutoff up to that.")
    elif metric not in ("accuracy", "score"):
        raise InputError(
            f"Unknown metric '{metric}'. Use accuracy, score, recall@K or session_recall@K."
        )
    elif manifest.primary == "recall":
        raise InputError(f"{run} is retrieval only, so it has no {metric}. Use recall@K.")
    elif metric == "accuracy" and not cases.judged:
        raise InputError(
            f"{run} has no verdicts.", remedy=[Remedy("Run {} on it first.", Command("rejudge"))]
        )
    elif (
        metric == "score" and manifest.primary != "score" and np.isnan(cases.floats("score")).all()
    ):
        raise InputError(f"{run} has no scores. Compare by accuracy.")


def _pair(
    a: StoredRun, b: StoredRun, metric: str, categories: Collection[str]
) -> tuple[pd.DataFrame, list[str]]:
    left, right = case_table(a, metric), case_table(b, metric)
    if categories:
        known = {*left["category"], *right["category"]}
        if unknown := set(categories) - known:
            raise unknown_name("category", min(unknown), known)
        left, right = (each[each["category"].isin(list(categories))] for each in (left, right))
    pairs = left.rename(columns={"value": "a"}).merge(
        right.rename(columns={"value": "b"}), on="case_id", suffixes=("", "_b")
    )
    notes = []
    ours, theirs = (
        {m.dataset_checksum, m.packed_checksum} - {None} for m in (a.manifest, b.manifest)
    )
    if ours and theirs and ours.isdisjoint(theirs):
        asked, asked_b = pairs["question"].str.strip(), pairs["question_b"].str.strip()
        other = asked.notna() & asked_b.notna() & (asked != asked_b)
        pairs = pairs[~other]
        notes.append("The runs used different dataset files.")
        if other.any():
            notes.append(f"{other.sum():,} cases share an id but not a question, and are left out.")
    if pairs.empty:
        within = f" in {', '.join(categories)}" if categories else ""
        raise InputError(
            f"Runs {a.run_id} and {b.run_id} have no finished case in common{within}. "
            "Compare runs of the same dataset."
        )
    if len(pairs) < max(len(left), len(right)):
        notes.append(
            f"The case sets differ: this compares the {len(pairs):,} shared cases, of "
            f"{len(left):,} in A and {len(right):,} in B."
        )
    # An import may not know which cases share a history, or their category; the other run may.
    if pairs["history_id_b"].nunique() < pairs["history_id"].nunique():
        pairs["history_id"] = pairs["history_id_b"]
    if pairs["category_b"].nunique() > pairs["category"].nunique():
        pairs["category"] = pairs["category_b"]
    return pairs, notes


def _by_category(pairs: pd.DataFrame) -> dict[str, Difference]:
    parts = {name: pair_figures(part) for name, part in pairs.groupby("category")}
    _adjust(list(parts.values()), [each["p_value"] for each in parts.values()])
    return parts


def _adjust(results: Sequence[Difference], p_values: Sequence[float]) -> None:
    for result, adjusted in zip(results, paired.holm(np.array(p_values)).tolist(), strict=True):
        result["p_adjusted"] = adjusted
        result["verdict"] = paired.verdict(result["difference"], adjusted, result["histories"])


def _settings(a: Manifest, b: Manifest) -> dict[str, dict[str, Any]]:
    left, right = configuration(a), configuration(b)
    return {
        key: {"a": left.get(key), "b": right.get(key)}
        for key in sorted(left | right)
        if left.get(key) != right.get(key)
    }


def _caveats(a: StoredRun, b: StoredRun, metric: str) -> list[str]:
    notes = []
    if a.manifest.benchmark != b.manifest.benchmark:
        notes.append(f"The benchmarks differ: {a.manifest.benchmark} and {b.manifest.benchmark}.")
    judges = a.manifest.judge_id, b.manifest.judge_id
    if metric.startswith("session"):
        notes.append(
            "Compared at session level: a case counts when a gold session was cited, whatever the "
            "recalled text holds."
        )
    if not retrieval.is_retrieval(metric) and a.run_id != b.run_id:
        if None in judges:
            notes.append("A judge is unknown, so part of the difference may be the judges'.")
        elif judges[0] != judges[1]:
            notes.append(
                f"The judges differ ({judges[0]} and {judges[1]}), so part of the difference may "
                "be theirs. `recallboard rejudge` grades both runs alike."
            )
    for side, run in (("A", a), ("B", b)):
        if run.status != "complete":
            notes.append(f"{side} is {run.status}; its pending cases are left out.")
        cases = Cases.of(run)
        if not retrieval.is_retrieval(metric):
            notes += [f"{side}: {each}" for each in outdated.judge_warnings(run.manifest)]
        elif metric.startswith("recall") and outdated.has_unearned_turns(run, cases):
            notes.append(f"{side}: {outdated.UNEARNED_TURNS}")
        if errors := cases.where(cases.having("error")).distinct():
            notes.append(f"{side} has {display.count(errors, 'failed case')}, scored as 0.")
    return notes


def _sentence(figures: Comparison) -> str:
    a, b, metric = figures["a"]["label"], figures["b"]["label"], figures["metric"].replace("_", " ")
    metric += f" in {figures['scope']}" if figures["slice"] else ""
    verdict, difference = figures["verdict"], figures["difference"]
    change = f"{metric} {display.points(difference)} points"
    if figures["detectable"] is None:
        return (
            f"Too few histories to tell {b} from {a}: {change} on "
            f"{display.count(figures['histories'], 'history', 'histories')}, and the test needs "
            f"{paired.MIN_HISTORIES}."
        )
    p_value = display.p_value(figures.get("p_adjusted", figures["p_value"]))
    p_name = "adjusted p" if "p_adjusted" in figures else "p"
    evidence = f"{change} (95% interval {display.points_range(figures['ci'])}, {p_name} {p_value})"
    if verdict == "undecided":
        return (
            f"{b} and {a} cannot be told apart: {evidence}; this sample could detect about "
            f"{figures['detectable'] * 100:.1f} points."
        )
    return f"{b} is {verdict} than {a}: {evidence}."
