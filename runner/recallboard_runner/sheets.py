"""Tables that people fill in: faulty answer keys, and labels for answers."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from recallboard_runner.files.tables import read_table
from recallboard_runner.files.values import as_flag, folded
from recallboard_runner.importing.dataset import locomo_position
from recallboard_store.audit.annotations import Erratum
from recallboard_store.audit.labels import LABELS, QUEUE_COLUMNS, Change
from recallboard_store.errors import InputError, unknown_name
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.formats import table_bytes
from recallboard_store.tables import Table

_COLUMNS = {
    "case_id": ("case_id", "question_id", "id"),
    "kind": ("kind", "error_type"),
    "note": ("note", "reasoning", "reason"),
    "question": (),
    "correct_answer": (),
    "bad_key": (),
}
# These fault the cited evidence and leave the answer standing.
_SOUND_KEY_KINDS = {folded(kind) for kind in ("wrong_citation", "citation")}


def read_errata_file(path: Path, run: StoredRun) -> list[Erratum]:
    """Under the run's case ids. A case listed twice has a bad key if either row says so."""
    cases = run.table("cases").select(["case_id", "history_id", "question"]).to_pydict()
    questions = dict(zip(cases["case_id"], cases["question"], strict=True))
    histories = list(dict.fromkeys(cases["history_id"]))
    errata: dict[str, Erratum] = {}
    same_question = []
    for row in read_table(path, columns=_COLUMNS, required=["case_id"]):
        case_id, kind, stated = row.required_text("case_id"), row.text("kind"), row.flag("bad_key")
        if run.manifest.benchmark == "locomo" and (place := locomo_position(case_id, histories)):
            case_id = f"{place[0]}_q{place[1]}"
        if (theirs := row.text("question")) and (ours := questions.get(case_id)):
            same_question.append(folded(theirs) == folded(ours))
        bad_key = folded(kind or "") not in _SOUND_KEY_KINDS if stated is None else stated
        if bad_key or case_id not in errata:
            about = {name: row.text(name) for name in ("kind", "note", "correct_answer")}
            errata[case_id] = Erratum(case_id=case_id, bad_key=bad_key, **about)
    if not errata:
        raise InputError(f"{path} lists no cases. Give one row per faulty case, with its case_id.")
    if 2 * sum(same_question) < len(same_question):
        raise InputError(
            f"Under the same ids, {path} and run {run.run_id} have different questions. The file "
            "numbers its cases differently, or it is about another dataset."
        )
    return list(errata.values())


def parse_label(text: str, place: str = "") -> str | None:
    """A spreadsheet's words for yes and no stand for right and wrong."""
    for label in (*LABELS, "none"):
        if folded(text) == folded(label):
            return None if label == "none" else label
    with suppress(InputError):
        if (flag := as_flag(text.strip().rstrip("."), place)) is not None:
            return "right" if flag else "wrong"
    raise InputError(f"{place}{unknown_name('label', text, [*LABELS, 'none'])}")


def blank_sheet(queue: Sequence[Mapping[str, Any]]) -> bytes:
    sheet = pd.DataFrame(queue, columns=QUEUE_COLUMNS).assign(label="", note="")
    return table_bytes(Table("", [], sheet), "csv")


def read_sheet(path: Path) -> list[Change]:
    """The rows that have a label or a note. An empty cell leaves what is stored."""
    columns = {"case_id": ("case_id", "question_id", "id"), "label": (), "note": ("note", "notes")}
    changes: list[Change] = []
    labels: dict[str, str | None] = {}
    for row in read_table(path, columns=columns, required=["case_id", "label"]):
        text, note = row.text("label"), row.text("note") or None
        if text:
            case_id, label = row.required_text("case_id"), parse_label(text, f"{row.place}: ")
            if labels.setdefault(case_id, label) != label:
                raise InputError(f"{row.place}: case '{case_id}' already has another label.")
            changes.append(Change(case_id, label, note))
        elif note:
            changes.append(Change(row.required_text("case_id"), note=note))
    if not changes:
        raise InputError(f"{path} has no labels. Fill in its label column: {', '.join(LABELS)}.")
    return changes
