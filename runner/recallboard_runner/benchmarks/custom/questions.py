"""Reads questions, and finds the memory that each one is put to."""

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from pathlib import Path

from recallboard_runner.benchmarks.custom.conversations import Transcript
from recallboard_runner.benchmarks.custom.evidence import EvidenceIndex
from recallboard_runner.benchmarks.custom.logs import Log, in_zone
from recallboard_runner.benchmarks.custom.logs.fields import CONVERSATION, STAMP, USER
from recallboard_runner.contracts import NOT_MENTIONED, Query
from recallboard_runner.contracts.benchmark import Case, Gold
from recallboard_runner.files.dates import DateColumn
from recallboard_runner.files.headers import keyword
from recallboard_runner.files.notes import note
from recallboard_runner.files.tables import Row, read_table, table_of_objects
from recallboard_store import display
from recallboard_store.errors import InputError, unknown_name

_COLUMNS = {
    "question": ("question", "query"),
    "answer": ("answer", "expected_answer", "gold_answer", "gold", "expected", "answers"),
    "id": ("question_id", "case_id", "id"),
    "user": USER,
    "conversation": CONVERSATION,
    "date": ("question_date", "asked_at", "date", *STAMP),
    "time": (),
    "category": ("category", "question_type", "type"),
    "evidence": ("evidence", "evidence_ids", "message_ids"),
    "unanswerable": (),
    # Of drafted questions.
    "drafted_by": (),
    "review": (),
}
REVIEWED = ("accepted", "edited", "rejected")
_REQUIRED = ("question", "answer")


def read_rows(path: Path, log: Log) -> list[Row]:
    if log.questions:
        rows = table_of_objects(path, log.questions, _COLUMNS, _REQUIRED).rows
    else:
        rows = read_table(path, _COLUMNS, _REQUIRED).rows
    drafted = [row for row in rows if row.get("drafted_by")]
    rejected = {row.place for row in drafted if row.text("review") == "rejected"}
    if len(rejected) == len(rows):
        raise InputError(f"Every question in {path} was rejected in review. Draft some more.")
    if rejected:
        note(f"Left out {display.count(len(rejected), 'question')} rejected in review.")
    pending = [row for row in drafted if row.text("review") not in REVIEWED]
    if pending:
        models = ", ".join(sorted({row.required_text("drafted_by") for row in pending}))
        kept = display.count(len(rows) - len(rejected), "question")
        note(
            f"Model-labelled: {len(pending):,} of {kept} "
            f"came from {models}, and nobody has reviewed them."
        )
    return [row for row in rows if row.place not in rejected]


def cases(
    rows: list[Row], transcripts: Mapping[str, Transcript], log: Log
) -> Iterator[tuple[str, Case]]:
    """Each case, with the name of the transcript that it is about."""
    index = EvidenceIndex(transcripts, rows, log.aliases)
    places: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for number, row in enumerate(rows, 1):
        query = Query(row.required_text("question"), in_zone(_asked_at(row), log.zone))
        case_id = row.text("id") or f"q{number}"
        if (first := places.setdefault(case_id, row.place)) != row.place:
            raise InputError(f"{row.place} repeats the id '{case_id}' of {first}. Change one.")
        name, turn_ids, session_ids = index.resolve(row, _candidates(row, transcripts, index))
        unanswerable = bool(row.flag("unanswerable"))
        answer = _answer(row, unanswerable)
        category = row.text("category") or "general"
        category = spellings.setdefault(keyword(category), category)
        gold = Gold(answer, category, turn_ids, session_ids, unanswerable)
        yield name, Case(case_id, query, gold)


def _asked_at(row: Row) -> datetime | None:
    values = [value for name in ("date", "time") if (value := row.get(name)) is not None]
    dates = DateColumn(row.table.day_first("date"), guess=False)
    return dates.moment(values, row.cell("date")) if values else None


def _candidates(
    row: Row, transcripts: Mapping[str, Transcript], index: EvidenceIndex
) -> Collection[str]:
    names: Collection[str] = transcripts
    if user := row.key("user"):
        if user not in index.users:
            raise InputError(f"{row.place}: {unknown_name('user', user, index.users)}")
        names = [user]
    if conversation := row.key("conversation"):
        holders = index.transcripts_of_conversation
        names = [
            name
            for name in holders.get(index.conversation(conversation), ())
            if not user or name == user
        ]
        if not names:
            known = [each for each in holders if not user or user in holders[each]]
            raise InputError(f"{row.place}: {unknown_name('conversation', conversation, known)}")
    return names


def _answer(row: Row, unanswerable: bool) -> str:
    if isinstance(row.get("answer"), list):
        if len(listed := row.texts("answer")) > 1:
            raise InputError(f"{row.cell('answer')} is a list. Write the answer as one text.")
        answer = "".join(listed)
    else:
        answer = row.text("answer") or ""
    if not answer and not unanswerable:
        raise InputError(
            f"{row.cell('answer')} is empty. Fill it in, or set the column 'unanswerable' to true."
        )
    return answer or NOT_MENTIONED
