"""Two runs, paired case by case."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from recallboard_store import display, facts
from recallboard_store.cases import Cases
from recallboard_store.caveats import EQUAL_BUDGET, unequal_contexts
from recallboard_store.errors import Command, InputError, Remedy
from recallboard_store.format.manifest import Manifest
from recallboard_store.format.names import identities
from recallboard_store.format.stored_run import StoredRun, records_of
from recallboard_store.metrics import summary
from recallboard_store.results import Comparison, Difference
from recallboard_store.stats import intervals, paired
from recallboard_store.view import F1, headline_cutoff, is_retrieval, parse_recall, recall_name

if TYPE_CHECKING:
    import pandas as pd

DIFFERENT_JUDGES = "different judges"

# Stands for the primary metric of each run, where F1 meets a judge that has none.
_OWN = "result"
_DECIDED = ("better", "worse")
_FLIPPED = ["case_id", "category", "a", "b"]
_FLIPPED_TEXTS = ["question", "gold", "answer_a", "repeat_a", "answer_b", "repeat_b"]


class _Side:
    """A run in a comparison, whose rows are read once."""

    def __init__(self, run: StoredRun, with_facts: bool = False) -> None:
        self.run, self.cases = run, Cases.of(run, with_facts=with_facts)
        self.manifest = run.manifest
        self.checksums = {run.manifest.dataset_checksum, run.manifest.packed_checksum} - {None}
        scored_the_old_way = np.isnan(self.cases.floats("session_only"))
        cited_several = self.cases.floats("turns_returned") > 1
        suspect = bool((scored_the_old_way & cited_several).any())
        self.unearned = suspect and summary.has_unearned_turns(run)


def compare(
    a: StoredRun, b: StoredRun, metric: str | None = None, categories: Collection[str] = ()
) -> Comparison:
    """B against A on the cases that both have attempted."""
    return compare_with_base(a, [b], metric, categories)[0]


def compare_with_base(
    base: StoredRun,
    variants: Sequence[StoredRun],
    metric: str | None = None,
    categories: Collection[str] = (),
    *,
    texts: bool = False,
) -> list[Comparison]:
    """Each variant against one base, by one metric. Several get a `p_adjusted`.

    With `texts`, each flipped case has its question, its key and a typical answer of each run.
    """
    a, *others = (_Side(run, bool(facts.levels_in(categories))) for run in (base, *variants))
    metric = metric or _shared_metric([a, *others])
    results, interval_p_values = [], []
    for b in others:
        pairs, notes = _pair_runs(a, b, metric, categories)
        results.append(_comparison(a, b, metric, sorted(set(categories)), pairs, notes, texts))
        changes = (pairs["b"] - pairs["a"]).to_numpy()
        sums, sizes = intervals.cluster_totals(changes, pairs["history_id"])
        interval_p_values.append(paired.cluster_t_p(sums[None, :], sizes)[0])
    if len(results) > 1:
        p_values = np.array([each["p_value"] for each in results])
        _decide(results, paired.adjusted_p(p_values, np.array(interval_p_values)))
    for result in results:
        if result["judges_differ"]:
            for part in (result, *result["by_category"].values()):
                part["verdict"] = DIFFERENT_JUDGES
        result["sentence"] = _sentence(result)
    return results


def hold_to_second_judge(
    results: Sequence[Comparison],
    base: StoredRun,
    variants: Sequence[StoredRun],
    categories: Collection[str],
) -> None:
    """A lead between published runs stands only if it holds when their answers are graded again."""
    try:
        seconds = compare_with_base(base, variants, None, categories)
    except InputError:
        return  # The second judge graded none of these cases.
    for result, second in zip(results, seconds, strict=True):
        for name, part in result["by_category"].items():
            again = second["by_category"].get(name, part)
            if part["verdict"] in _DECIDED and again["verdict"] != part["verdict"]:
                part["verdict"] = "undecided"
        if result["verdict"] in _DECIDED and second["verdict"] != result["verdict"]:
            result["sentence"] = (
                f"By the publisher's judge alone, {result['sentence']} The lead does not hold "
                f"under a second judge ({display.points(second['difference'])} points), so it is "
                "undecided."
            )
            result["verdict"] = "undecided"


def _comparison(
    a: _Side,
    b: _Side,
    metric: str,
    chosen: list[str],
    pairs: "pd.DataFrame",
    notes: list[str],
    texts: bool,
) -> Comparison:
    flipped = flipped_cases(pairs).rename(columns={"answer": "answer_a", "repeat": "repeat_a"})
    first, second = identities(a.run, b.run)
    tokens_a, tokens_b = (
        None if pairs[column].isna().all() else float(pairs[column].mean())
        for column in ("context_tokens", "context_tokens_b")
    )
    if unequal_contexts([tokens_a, tokens_b]):
        notes.append(
            f"The contexts differ widely: about {tokens_a:,.0f} tokens a case in A and "
            f"{tokens_b:,.0f} in B. {EQUAL_BUDGET}"
        )
    judges = {a.manifest.judge_id, b.manifest.judge_id}
    judges_differ = False
    if not is_retrieval(metric) and a.run.run_id != b.run.run_id:
        # An unknown judge shows itself when verdicts are all that differ.
        same_answers = len(flipped) and (flipped["answer_a"] == flipped["answer_b"]).all()
        judges_differ = bool(same_answers) if None in judges else len(judges) > 1
        if judges_differ:
            notes.append("The judges differ, so the figures are not like for like.")
        elif None in judges:
            notes.append("A judge is unknown, so part of the difference may be the judges'.")
    by_category = {name: pair_figures(part) for name, part in pairs.groupby("category")}
    parts = list(by_category.values())
    _decide(parts, paired.holm(np.array([each["p_value"] for each in parts])))
    return Comparison(
        a=first,
        b=second,
        metric=metric,
        slice=chosen or None,
        scope=", ".join(chosen) or "overall",
        **pair_figures(pairs),
        sentence="",
        judges_differ=judges_differ,
        context_tokens_a=tokens_a,
        context_tokens_b=tokens_b,
        by_category=by_category,
        settings=_settings(a.manifest, b.manifest),
        notes=notes + _caveats(a, b, metric),
        flipped=records_of(flipped[_FLIPPED + _FLIPPED_TEXTS if texts else _FLIPPED]),
    )


def case_table(run: StoredRun, metric: str) -> "pd.DataFrame":
    """As `Cases.by_case` gives, of a metric that a user may have named."""
    return _case_table(Cases.of(run), metric)


def _case_table(cases: Cases, metric: str) -> "pd.DataFrame":
    metric = cases.view.metric if metric == _OWN else metric
    _check_metric(cases, metric)
    return cases.by_case(metric)


def paired_cases(a: StoredRun, b: StoredRun, metric: str) -> "pd.DataFrame":
    """The pairs that `compare` tests."""
    return _pair_runs(_Side(a), _Side(b), metric, ())[0]


def pair(a: "pd.DataFrame", b: "pd.DataFrame", on: str = "case_id") -> "pd.DataFrame":
    """The cases in both tables, with their values as `a` and `b`. B's other columns end in `_b`."""
    a, b = a.rename(columns={"value": "a"}), b.rename(columns={"value": "b"})
    return a.merge(b, on=on, suffixes=("", "_b"))


def pair_figures(pairs: "pd.DataFrame") -> Difference:
    return paired.paired_figures(pairs["a"].to_numpy(), pairs["b"].to_numpy(), pairs["history_id"])


def flipped_cases(pairs: "pd.DataFrame") -> "pd.DataFrame":
    return pairs[(pairs["b"] - pairs["a"]).abs() > paired.TIE]


def _shared_metric(sides: Sequence[_Side]) -> str:
    primaries = {side.cases.view.metric for side in sides}
    if not any(map(is_retrieval, primaries)):
        return primaries.pop() if len(primaries) == 1 else _OWN if F1 in primaries else "accuracy"
    by_session = any(side.cases.view.cites_sessions or side.unearned for side in sides)
    cutoff = min(headline_cutoff(side.manifest.top_k) for side in sides)
    return recall_name("session" if by_session else "turn", cutoff)


def _check_metric(cases: Cases, metric: str) -> None:
    manifest = cases.manifest
    run, unscored = f"Run {manifest.run_id}", np.isnan(cases.floats("score")).all()
    if metric == cases.view.metric and (manifest.score_name or metric == F1):
        return
    if recall := parse_recall(metric):
        level, cutoff = recall
        if not cases.view.top_k:
            raise InputError(f"{run} has no ranked retrieval, so it has no {metric} to compare.")
        if level == "turn" and cases.view.cites_sessions:
            raise InputError(f"{run} cites sessions, so it has no {metric}. Use session_{metric}.")
        if cutoff > (manifest.top_k or 0):
            raise InputError(f"{run} recalled {manifest.top_k} items. Use a cutoff up to that.")
    elif metric not in ("accuracy", "score"):
        raise InputError(
            f"Unknown metric '{metric}'. Use accuracy, score, recall@K or session_recall@K."
        )
    elif manifest.primary == "recall":
        raise InputError(f"{run} is retrieval only, so it has no {metric}. Use recall@K.")
    elif metric == "accuracy" and (not cases.view.judged or cases.view.metric == F1):
        remedy = Remedy("Run {} on it first.", Command("rejudge"))
        raise InputError(f"{run} has no verdicts.", remedy=remedy)
    elif metric == "score" and manifest.primary != "score" and unscored:
        raise InputError(f"{run} has no scores. Compare by accuracy.")


def _pair_runs(
    a: _Side, b: _Side, metric: str, categories: Collection[str]
) -> tuple["pd.DataFrame", list[str]]:
    sides = [a.cases, b.cases]
    if categories:
        facts.check_names(categories, {*a.cases.texts("category"), *b.cases.texts("category")})
        # Facts belong to a case, so one run's serve for both.
        inside = {id for each in sides for id in each.in_categories(categories).texts("case_id")}
        sides = [each.where(each.among("case_id", inside)) for each in sides]
    left, right = (_case_table(each, metric) for each in sides)
    pairs, notes = pair(left, right), []
    if a.checksums and b.checksums and a.checksums.isdisjoint(b.checksums):
        asked, asked_b = pairs["question"].str.strip(), pairs["question_b"].str.strip()
        other = asked.notna() & asked_b.notna() & (asked != asked_b)
        pairs = pairs[~other]
        notes.append("The runs used different dataset files.")
        if other.any():
            notes.append(f"{other.sum():,} cases share an id but not a question, and are left out.")
    if pairs.empty:
        within = f" in {', '.join(categories)}" if categories else ""
        raise InputError(
            f"Runs {a.run.run_id} and {b.run.run_id} have no finished case in common{within}. "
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


def _decide(results: Sequence[Difference], adjusted: intervals.Floats) -> None:
    for result, p_value in zip(results, adjusted.tolist(), strict=True):
        result["p_adjusted"] = p_value
        result["verdict"] = paired.verdict(result["difference"], p_value, result["histories"])


def _settings(a: Manifest, b: Manifest) -> dict[str, dict[str, Any]]:
    left, right = summary.configuration(a), summary.configuration(b)
    differing = (key for key in sorted(left | right) if left.get(key) != right.get(key))
    return {key: {"a": left.get(key), "b": right.get(key)} for key in differing}


def _caveats(a: _Side, b: _Side, metric: str) -> list[str]:
    notes = []
    if a.manifest.benchmark != b.manifest.benchmark:
        notes.append(f"The benchmarks differ: {a.manifest.benchmark} and {b.manifest.benchmark}.")
    if metric.startswith("session"):
        notes.append(
            "Compared at session level: a case counts when a gold session was cited, whatever the "
            "recalled text holds."
        )
    for name, side in (("A", a), ("B", b)):
        if (status := side.run.status) != "complete":
            notes.append(f"{name} is {status}; its pending cases are left out.")
        if not is_retrieval(metric):
            notes += [f"{name}: {each}" for each in summary.judge_warnings(side.manifest)]
        elif metric.startswith("recall") and side.unearned:
            notes.append(f"{name}: {summary.UNEARNED_TURNS}")
        if errors := len(side.cases.failed):
            notes.append(f"{name} has {display.count(errors, 'failed case')}, scored as 0.")
    return notes


def _sentence(figures: Comparison) -> str:
    a, b, metric = figures["a"]["label"], figures["b"]["label"], figures["metric"].replace("_", " ")
    metric = "F1" if metric == F1 else metric
    metric += f" in {figures['scope']}" if figures["slice"] else ""
    verdict, difference = figures["verdict"], figures["difference"]
    change = f"{metric} {display.points(difference)} points"
    if figures["judges_differ"]:
        judge_a, judge_b = (figures[side]["judge_id"] or "unknown" for side in ("a", "b"))
        return (
            f"No verdict on {b} against {a}: the judges differ ({judge_b} and {judge_a}), so the "
            f"difference ({change}) may be theirs. `recallboard rejudge` grades both runs alike."
        )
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
