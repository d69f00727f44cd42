"""Finding, opening and labelling cases."""

import json
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from recallboard_store.audit.annotations import Annotations, explained_cases
from recallboard_store.audit.labels import Change, Sample, blind_sample, read_marks, write_labels
from recallboard_store.cases import Cases
from recallboard_store.errors import InputError, StoreError
from recallboard_store.facts import levels_in
from recallboard_store.format.stored_run import StoredRun, to_frame
from recallboard_store.metrics.summary import in_categories
from recallboard_store.results import Summary
from recallboard_store.store import Store, open_run
from recallboard_store.view import is_retrieval

_SEARCHED = ("case_id", "question", "gold", "answer", "note")
_STRAIGHT = str.maketrans("‘’ʼ“”„«»–—−", '\'\'\'"""""---')  # noqa: RUF001
# A phrase in double or single quotes, or a word.
_TERM = re.compile(r"""\"([^"]+)"|(?<!\S)'(.+?)'(?!\S)|([^\s"]+)""")
_LISTED = (
    *("run_id", "name", "case_id", "repeat", "category", "outcome", "cause", "label"),
    *("question", "gold", "answer", "score", "latency_ms", "error"),
)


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
        keep = np.ones(len(cases), dtype=bool)
        for column, wanted in (("outcome", outcomes), ("cause", causes)):
            if wanted:
                keep &= cases[column].isin(list(wanted)).to_numpy(bool)
        if categories:
            whole = Cases.of(stored, with_facts=bool(levels_in(categories)))
            inside = in_categories(whole, categories).texts("case_id")
            keep &= cases["case_id"].isin(list(inside)).to_numpy(bool)
        if labels:
            noted = cases["note"].notna() & ("note" in labels)
            keep &= (cases["label"].isin(list(labels)) | noted).to_numpy(bool)
        parts.append(cases[keep])
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=_LISTED)


def searched(cases: pd.DataFrame, search: str) -> pd.DataFrame:
    """The rows of `find_cases` whose id, question, gold, answer and note match."""
    if not search.strip() or cases.empty:
        return cases
    texts = cases[list(_SEARCHED)].fillna("").itertuples(index=False)
    return cases.loc[list(map(matcher(search), map(" | ".join, texts)))]


def has_answers(store: Store, run: str) -> bool:
    """Some imports hold verdicts and no text."""
    answers = explained_cases(open_run(store, run))["answer"]
    return bool(answers.null_count < len(answers))


def mark(store: Store, run: str, change: Change) -> None:
    write_labels(open_run(store, run), [change])


def labelled_sample(store: Store, run: str) -> Sample:
    return blind_sample(open_run(store, run))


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
    return {
        f"Gold {name.replace('_', ' ')}": text(value) for name, value in details.items() if value
    }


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


def case_across_runs(store: Store, run: str, case_id: str, limit: int) -> pd.DataFrame:
    """The first `limit` other runs' rows for a case: the user's own first, and newest first."""
    own = store.summary(run)
    found: list[pa.Table] = []
    for other in own_first(store.summaries()):
        if len(found) < limit and other["run_id"] != own["run_id"] and _same_dataset(own, other):
            try:
                rows = explained_cases(open_run(store, other["run_id"]), case_id)
                found += [rows.select(_LISTED).slice(0, 1)] if len(rows) else []
            except StoreError as error:
                store.problems[other["run_id"]] = str(error)
    return to_frame(pa.concat_tables(found)) if found else pd.DataFrame(columns=_LISTED)


def _same_dataset(a: Summary, b: Summary) -> bool:
    checksums = {a["dataset_checksum"], b["dataset_checksum"]} - {None}
    return a["benchmark"] == b["benchmark"] and len(checksums) < 2


def runs_like(store: Store, run: str) -> list[str]:
    """The complete runs of the same dataset that, like this one, answer or only retrieve."""
    own = store.summary(run)
    alike = {
        other["run_id"]
        for other in store.summaries()
        if other["status"] == "complete" and _same_dataset(own, other)
        if is_retrieval(other["primary"]["metric"]) == is_retrieval(own["primary"]["metric"])
    }
    return sorted(alike | {own["run_id"]})


def missed_by_all(store: Store, runs: Sequence[str]) -> pd.DataFrame:
    """The cases that were graded and never right, most often tried first. Suspect their keys."""
    columns = ["case_id", "category", "question", "gold"]
    missed: dict[str, dict[str, Any]] = {}
    solved: set[str] = set()
    for run_id in dict.fromkeys(map(store.resolve, runs)):
        cases = explained_cases(open_run(store, run_id)).select([*columns, "outcome", "cause"])
        rows = cases.to_pylist()
        solved.update(row["case_id"] for row in rows if row["outcome"] == "correct")
        for row in {row["case_id"]: row for row in rows if row["outcome"] == "wrong"}.values():
            case = missed.setdefault(row["case_id"], {**row, "runs": 0, "bad_key": False})
            case["runs"] += 1
            case["bad_key"] |= row["cause"] == "bad_key"
    rows = [row for case_id, row in missed.items() if case_id not in solved]
    table = pd.DataFrame(rows, columns=[*columns, "runs", "bad_key"])
    return table.sort_values("runs", ascending=False, kind="stable", ignore_index=True)
