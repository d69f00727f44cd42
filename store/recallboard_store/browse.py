"""Finding, opening and labelling cases."""

import json
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from recallboard_store.audit.annotations import Annotations, explained_cases
from recallboard_store.audit.labels import read_marks
from recallboard_store.cases import Cases
from recallboard_store.errors import InputError, StoreError
from recallboard_store.facts import levels_in
from recallboard_store.figures import Row
from recallboard_store.format.stored_run import StoredRun, to_frame
from recallboard_store.results import Summary
from recallboard_store.store import Store, open_run
from recallboard_store.view import is_retrieval

_SEARCHED = ("case_id", "question", "gold", "answer", "note")
_STRAIGHT = str.maketrans("‘’ʼ“”„«»–—−", '\'\'\'"""""---')  # noqa: RUF001
# A phrase in double or single quotes, or a word.
_TERM = re.compile(r"""\"([^"]+)"|(?<!\S)'(.+?)'(?!\S)|([^\s"]+)""")
_ASKED = ("case_id", "category", "question", "gold")
_ANSWERED = ("outcome", "cause", "label", "answer", "score", "latency_ms", "error")
_LISTED = ("run_id", "name", "repeat", *_ASKED, *_ANSWERED)


def matcher(search: str) -> Callable[[str], bool]:
    """Whether a text holds every word of `search`, and every phrase that it puts in quotes."""
    terms = ["".join(groups).strip() for groups in _TERM.findall(_one_spelling(search))]
    return lambda text: all(map(_one_spelling(text).__contains__, terms))


def _one_spelling(text: str) -> str:
    """For texts that differ only in case, encoding, spacing, or the shape of their quotes."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().translate(_STRAIGHT).split())


def _notes(run: StoredRun) -> dict[str, str]:
    # A damaged file is reported with the run.
    with suppress(StoreError):
        return {case: row["note"] for case, row in read_marks(run).items() if row["note"]}
    return {}


def find_cases(
    store: Store,
    runs: Sequence[str],
    *,
    outcomes: Collection[str] = (),
    causes: Collection[str] = (),
    categories: Collection[str] = (),
    labels: Collection[str] = (),
) -> pd.DataFrame:
    """A row for each case and repeat that matches. The label "note" means that it has one."""
    parts = []
    for run in runs:
        stored = open_run(store, run)
        cases = to_frame(explained_cases(stored).select(_LISTED))
        notes = cases["case_id"].map(_notes(stored))
        cases["note"] = notes.where(cases["repeat"] == 0).astype("string")
        if outcomes:
            cases = cases[cases["outcome"].isin(outcomes)]
        if causes:
            cases = cases[cases["cause"].isin(causes)]
        if categories:
            whole = Cases.of(stored, with_facts=bool(levels_in(categories)))
            cases = cases[cases["case_id"].isin(whole.in_categories(categories).texts("case_id"))]
        if labels:
            noted = cases["note"].notna() & ("note" in labels)
            cases = cases[cases["label"].isin(labels) | noted]
        parts.append(cases)
    return pd.concat(parts, ignore_index=True)


def searched(cases: pd.DataFrame, search: str) -> pd.DataFrame:
    """The rows of `find_cases` whose id, question, gold, answer and note match."""
    if not search.strip() or cases.empty:
        return cases
    texts = cases[list(_SEARCHED)].fillna("").itertuples(index=False)
    return cases.loc[list(map(matcher(search), map(" | ".join, texts)))]


def has_answers(store: Store, run: str) -> bool:
    """Some imports hold verdicts and no text."""
    answers = open_run(store, run).table("cases", columns=["answer"])["answer"]
    return bool(answers.null_count < len(answers))


def case_detail(
    store: Store, run: str, case_id: str, repeat: int = 0, gold: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Everything known about one case. `gold` stands in for evidence that the run lacks."""
    stored = open_run(store, run)
    rows = explained_cases(stored, case_id).to_pylist(maps_as_pydicts="lossy")
    found = [row for row in rows if row["repeat"] == repeat]
    if not found:
        raise InputError(f"Run {stored.run_id} has no case '{case_id}' in repeat {repeat}.")
    findings, evidence = Annotations.of(stored), stored.evidence(case_id, repeat) or gold
    [case] = found
    # An import may hold the gold evidence and nothing about what was recalled.
    recorded = case["recalled"] is not None or bool(evidence and evidence["recalled"])
    return {
        **case,
        "note": _notes(stored).get(case_id) if repeat == 0 else None,
        "erratum": findings.errata.get(case_id),
        "evidence": evidence,
        "gold_details": _gold_details(evidence),
        "why_unknown": _why_unknown(case, recorded) if case["cause"] == "unknown" else None,
        "recall_recorded": recorded,
        "missed_evidence": _missed_evidence(case, evidence) if evidence and recorded else None,
    }


def _gold_details(evidence: dict[str, Any] | None) -> dict[str, str]:
    """By title, what a grader is given beside the gold answer, such as a rubric."""

    def text(value: Any) -> str:
        if isinstance(value, list):
            return "\n".join(f"• {text(each)}" for each in value)
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    details = json.loads((evidence or {}).get("gold_details") or "{}")
    return {f"Gold {key.replace('_', ' ')}": text(each) for key, each in details.items() if each}


def _why_unknown(case: dict[str, Any], recall_recorded: bool) -> str:
    if case["unanswerable"]:
        return "The question is unanswerable and the reader abstained, yet the judge rejected that."
    if not recall_recorded:
        return "The run does not record what was recalled."
    if not case["gold_turns"]:
        return "The benchmark does not say which turns hold the answer."
    if case["session_only"]:
        return "The memory cites whole sessions, so its text may or may not hold the evidence."
    if case["gold_turns_recalled"] is None:
        return "The memory names no sources, so what it recalled cannot be matched to the evidence."
    return "The memory cites the gold turns, but the reader was not given their own words."


def _missed_evidence(case: dict[str, Any], evidence: dict[str, Any]) -> list[dict[str, Any]] | None:
    """The gold turns that were not recalled, or None if the stored evidence cannot tell."""
    recalled, gold = evidence["recalled"] or [], evidence["gold_evidence"] or []
    returned = {turn for item in recalled for turn in item["turn_ids"] or ()}
    missed = [item for item in gold if returned.isdisjoint(item["turn_ids"])]
    found = case["gold_turns_recalled"]
    if found is None:
        # A memory that names no turns may well have returned the evidence.
        names_turns = returned and not case["session_only"]
        return missed if names_turns or not recalled else None
    # Only the start of a very long recall is stored, so the count decides.
    return [] if found >= len(gold) else missed if len(missed) == len(gold) - found else None


def own_first(runs: Sequence[Summary]) -> list[Summary]:
    """The user's runs before published ones, and otherwise in the same order."""
    return sorted(runs, key=lambda run: run["published"] is not None)


def case_across_runs(store: Store, run: str, case_id: str, limit: int) -> list[Row]:
    """The first `limit` other runs' rows for a case: the user's own first, and newest first."""
    own = store.summary(run)
    found: list[Row] = []
    for other in own_first(store.summaries()):
        if len(found) < limit and other["run_id"] != own["run_id"] and same_dataset(own, other):
            try:
                rows = explained_cases(open_run(store, other["run_id"]), case_id).select(_LISTED)
                found += [{**row, "run": other} for row in rows.to_pylist()[:1]]
            except StoreError as error:
                store.problems[other["run_id"]] = str(error)
    return found


def same_dataset(a: Summary, b: Summary) -> bool:
    checksums = {a["dataset_checksum"], b["dataset_checksum"]} - {None}
    return a["benchmark"] == b["benchmark"] and len(checksums) < 2


def runs_like(store: Store, run: str) -> list[str]:
    """The complete runs of the same dataset that, like this one, answer or only retrieve."""
    own = store.summary(run)
    alike = {
        other["run_id"]
        for other in store.summaries()
        if other["status"] == "complete" and same_dataset(own, other)
        if is_retrieval(other["primary"]["metric"]) == is_retrieval(own["primary"]["metric"])
    }
    return sorted(alike | {own["run_id"]})


def missed_by_all(store: Store, runs: Sequence[str]) -> pd.DataFrame:
    """The cases that were graded and never right, most often tried first. Suspect their keys."""
    cases = find_cases(store, list(dict.fromkeys(map(store.resolve, runs))))
    solved = cases["case_id"][cases["outcome"] == "correct"]
    missed = cases[(cases["outcome"] == "wrong") & ~cases["case_id"].isin(solved)]
    by_case = missed.assign(bad=missed["cause"].isin(["bad_key"])).groupby("case_id", sort=False)
    table = by_case[["category", "question", "gold"]].first()
    table = table.assign(runs=by_case["run_id"].nunique(), bad_key=by_case["bad"].any())
    return table.reset_index().sort_values("runs", ascending=False, kind="stable")
