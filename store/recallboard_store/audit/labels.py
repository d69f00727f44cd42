"""People's verdicts on a run's answers, and the accuracy that a random sample of them implies."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np
import orjson

from recallboard_store import audit as files
from recallboard_store.cases import Cases
from recallboard_store.errors import InputError, StoreError, unknown_name
from recallboard_store.format.disk import writing_to
from recallboard_store.format.manifest import MANIFEST_FILE, now
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.stats import intervals

LABELS = ("right", "wrong", "bad_key", "unsure")
MIN_LABELS = 20
QUEUE_COLUMNS = ("case_id", "category", "question", "gold", "answer")
_FILE = f"{files.AUDIT_FOLDER}/labels.json"

# By case id. A label is about the answer of the first repeat.
Labels = dict[str, dict[str, Any]]


class Change(NamedTuple):
    """What is not given stays as it is. A label of None removes the label."""

    case_id: str
    label: str | EllipsisType | None = ...
    note: str | None = None
    # The note that the user edited. If someone has written another since, both are kept.
    note_seen: str | None = None
    # The label that the user saw. If someone has given another since, that one stays.
    label_seen: str | EllipsisType | None = ...

    def applied_to(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        before = stored.get("note", "")
        note = before if self.note is None else self.note
        if self.note_seen not in (None, before) and before not in note:
            note = " / ".join(filter(None, [before, note]))
        current = stored.get("label")
        label = current if self.label is ... else self.label
        if self.label_seen is not ... and current not in (self.label_seen, label):
            since = f"was labelled '{current}'" if current else "lost its label"
            yours = f"Yours, '{label}', was not saved" if label else "It was not removed"
            raise InputError(
                f"Case {self.case_id} {since} elsewhere after this page was drawn. {yours}."
            )
        return {"label": label, "note": note, "at": now()}


def read_marks(run: StoredRun) -> Labels:
    """Labels, and notes without one, whose `label` is None."""
    return _read(run.folder)


def read_labels(run: StoredRun) -> Labels:
    return {case: row for case, row in read_marks(run).items() if row["label"]}


def save_marks(run: StoredRun, marks: Labels) -> None:
    """In place of those that the run has."""
    _save(run.folder, marks)


def _read(folder: Path) -> Labels:
    if not (folder / _FILE).exists():
        return {}
    with files.reading(folder / _FILE) as content:
        stored = (content.get("notes", {}) | content["labels"]).items()
        return {case: {key: row[key] for key in ("label", "note", "at")} for case, row in stored}


def _save(folder: Path, marks: Labels) -> None:
    labels = {case: row for case, row in marks.items() if row["label"]}
    notes = {case: row for case, row in marks.items() if row["note"] and not row["label"]}
    files.save(folder / _FILE, {"labels": labels, "notes": notes})


def write_labels(run: StoredRun, changes: Iterable[Change | tuple[str, str | None, str]]) -> None:
    """Apply all of the changes or none. Runs that hold the same answers get them too."""
    from filelock import FileLock  # Slow to import, and listings read labels too.

    store, cases = run.folder.parent, Cases.of(run)
    first = cases.where(cases.floats("repeat") == 0)
    statuses = dict(zip(first.texts("case_id"), first.texts("status"), strict=True))
    checked = [Change(*each) for each in changes]
    for case_id, label, *_ in checked:
        if case_id not in statuses:
            raise InputError(f"Run {run.run_id} has no case '{case_id}'. Check the case id.")
        if label not in (*LABELS, None, ...):
            raise unknown_name("label", str(label), LABELS)
        if label in ("right", "wrong") and statuses[case_id] != "ok":
            raise InputError(f"Case '{case_id}' has no graded answer to label {label}.")
    with writing_to(store), FileLock(store / ".labels.lock"):
        found = {run.folder: read_marks(run)}
        for folder in _same_answers(run):
            # A relative's damaged file is reported with that run, and is not written over.
            with suppress(StoreError):
                found.setdefault(folder, _read(folder))
        everywhere = (pair for marks in found.values() for pair in marks.items())
        marks = dict(sorted(everywhere, key=lambda pair: pair[1]["at"]))
        for change in checked:
            marks[change.case_id] = change.applied_to(marks.get(change.case_id, {}))
        for folder in found:
            _save(folder, marks)


def _same_answers(run: StoredRun) -> list[Path]:
    """The folders of the runs that rejudging links to this one."""
    parents = {}
    for path in run.folder.parent.glob(f"[!.]*/{MANIFEST_FILE}"):
        with suppress(OSError, ValueError, AttributeError):
            parents[path.parent.name] = orjson.loads(path.read_bytes()).get("parent_run")
    family, known = {run.run_id}, 0
    while len(family) > known:
        known = len(family)
        for pair in parents.items():
            if pair[1] and not family.isdisjoint(pair):
                family.update(pair)
    return [run.folder.with_name(run_id) for run_id in sorted(family & parents.keys())]


def _graded(cases: Cases) -> Cases:
    return cases.where(cases.having("ok") & ~np.isnan(cases.floats("correct")))


def _random_order(cases: Cases) -> Cases:
    """The graded answers, in an order that depends on nothing but the case ids."""
    first = _graded(cases.where(cases.floats("repeat") == 0))
    draws = [hashlib.sha256(f"label {id}".encode()).hexdigest() for id in first.texts("case_id")]
    return first.where(np.argsort(draws))


def blind_queue(run: StoredRun, count: int) -> list[dict[str, Any]]:
    """The next unlabelled answers of the random order, without the judge's verdict."""
    ordered = _random_order(Cases.of(run))
    waiting = ordered.where(np.flatnonzero(~ordered.among("case_id", read_labels(run)))[:count])
    rows: list[dict[str, Any]] = waiting.select(*QUEUE_COLUMNS).to_pylist()
    return rows


class Sample(NamedTuple):
    """How far the random order has been labelled without a gap."""

    last: str | None
    next: str | None
    # Labels straight after the next case. They count only once it has one.
    waiting: int


def blind_sample(run: StoredRun) -> Sample:
    labels, order = read_labels(run), list(_random_order(Cases.of(run)).texts("case_id"))
    done = len(list(takewhile(labels.__contains__, order)))
    waiting = len(list(takewhile(labels.__contains__, order[done + 1 :])))
    return Sample(order[done - 1] if done else None, next(iter(order[done:]), None), waiting)


def label_figures(cases: Cases, labels: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Accuracy corrected for the judge's errors.

    Only the unbroken start of the random order calibrates, since cases that someone chose to label
    are no random sample.
    """
    ordered = _random_order(cases)
    verdicts = zip(ordered.texts("case_id"), ordered.flags("correct"), strict=True)
    sample = Counter(
        (bool(accepted), labels[case_id]["label"])
        for case_id, accepted in takewhile(lambda pair: pair[0] in labels, verdicts)
    )
    of_accepted = sample[True, "right"], sample[True, "right"] + sample[True, "wrong"]
    of_rejected = sample[False, "right"], sample[False, "right"] + sample[False, "wrong"]
    n = of_accepted[1] + of_rejected[1]
    result: dict[str, Any] = {
        "accuracy": None,
        "ci": None,
        "labels": len(labels),
        "n": n,
        "needed": max(0, MIN_LABELS - n),
        "set_aside": sample.total() - n,
        "wrongly_accepted": sample[True, "wrong"],
        "wrongly_rejected": sample[False, "right"],
    }
    if n >= MIN_LABELS:
        graded = _graded(cases)
        rate = float(graded.floats("correct").mean())
        tried = graded.by_case("accuracy")
        totals = intervals.cluster_totals(tried["value"].to_numpy(), tried["history_id"])
        size = intervals.effective_size(*totals)
        value, interval = intervals.corrected_rate(rate, size, of_accepted, of_rejected)
        # Errors stay not correct: no label can speak for an answer that was never graded.
        answered = len(graded) / len(cases.scored)
        result |= {"accuracy": value * answered, "ci": [bound * answered for bound in interval]}
    return result
