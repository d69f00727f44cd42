"""A file of drafted questions, and a person's verdicts on them. One JSON object to a line."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, ValidationError

from recallboard_runner.benchmarks import user_cache
from recallboard_runner.contracts import NOT_MENTIONED
from recallboard_runner.files import numbered_records
from recallboard_store.errors import InputError
from recallboard_store.format.disk import write_bytes, writing_to
from recallboard_store.format.manifest import content_hash

FORMAT_VERSION = 1
# In a store: a report and a ledger for each time that `draft` finished.
DRAFTS_FOLDER = ".drafts"
EDITABLE = ("question", "answer", "category", "unanswerable")

Review = Literal["pending", "accepted", "edited", "rejected"]


class DraftedQuestion(BaseModel):
    """A question that a person adds to the file needs only an id, a question and an answer."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    id: str
    user_id: str | None = None
    question: str
    answer: str = ""
    category: str = "general"
    date: str | None = None
    unanswerable: bool = False
    evidence: list[str] | str = []
    quotes: list[str] = []
    # The messages that the question was written from, as "[date] speaker: text".
    context: list[str] = []
    drafted_by: str | None = None
    review: Review = "pending"
    # The fields that a review changed, as they were drafted.
    before_review: dict[str, str | bool] | None = None
    format_version: int = FORMAT_VERSION


def read_questions(path: Path) -> list[DraftedQuestion]:
    questions = []
    for line, record in numbered_records(path):
        version = record.get("format_version") if isinstance(record, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer Recallboard. Upgrade to open it.")
        try:
            questions.append(DraftedQuestion.model_validate(record))
        except ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(map(str, fault["loc"]))
            raise InputError(
                f"{path}, line {line} is not a drafted question ({where}: {fault['msg']})."
            ) from None
    return questions


def drafted_files(store: Path) -> list[Path]:
    """The files that `draft` wrote with this store and that still exist, newest first."""
    paths = []
    for report in sorted((store / DRAFTS_FOLDER).glob("*.json"), reverse=True):
        with suppress(OSError, ValueError, KeyError, TypeError):
            paths.append(Path(json.loads(report.read_bytes())["out"]))
    return [path for path in dict.fromkeys(paths) if path.is_file()]


def review(
    path: Path,
    question_id: str,
    verdict: Review,
    *,
    seen: DraftedQuestion | None = None,
    **edits: str | bool,
) -> DraftedQuestion:
    """Saves a verdict. Only accepting saves `edits`, and "pending" takes every edit back.

    `seen` is the question as the reviewer saw it. Nothing is saved if it has changed since.
    """
    with _rewriting(path) as questions:
        at = next((at for at, each in enumerate(questions) if each.id == question_id), None)
        if at is None:
            raise InputError(f"{path} no longer has the question '{question_id}'.")
        old = questions[at]
        if seen not in (None, old):
            raise InputError(
                f"This question was changed elsewhere. It is now {old.review}, and reads: "
                f"“{old.question}”, with the answer “{old.answer}”. Your review was not saved. "
                "Give it again to replace that one."
            )
        if verdict == "accepted":
            new = _accepted(old, edits)
        elif verdict == "pending":
            undone = (old.before_review or {}) | {"review": verdict, "before_review": None}
            new = old.model_copy(update=undone)
        else:
            new = old.model_copy(update={"review": verdict})
        questions[at] = new
    return new


def _accepted(old: DraftedQuestion, edits: dict[str, str | bool]) -> DraftedQuestion:
    edits = {name: each.strip() if isinstance(each, str) else each for name, each in edits.items()}
    if edits.get("answer", old.answer) != old.answer:
        edits.setdefault("unanswerable", edits["answer"] == NOT_MENTIONED)
    new = old.model_copy(update=edits)
    if new.unanswerable and not (old.unanswerable and new.answer):
        new.answer = NOT_MENTIONED
    if new.answer == NOT_MENTIONED and not new.unanswerable:
        raise InputError("Give the answer, or mark the question as unanswerable.")
    for name in (name for name in edits if getattr(new, name) == ""):
        raise InputError(f"The {name} is empty. Fill it in, or reject the question.")
    drafted = {name: getattr(old, name) for name in EDITABLE} | (old.before_review or {})
    changed = {name: each for name, each in drafted.items() if getattr(new, name, each) != each}
    # Files written before drafts were kept say "edited" and no more.
    edited = changed or (old.review == "edited" and not old.before_review)
    new.review, new.before_review = "edited" if edited else "accepted", changed or None
    return new


def add_questions(path: Path, drafted: Sequence[DraftedQuestion]) -> int:
    """Those in the file already keep their reviews and edits. Returns how many were new."""
    with _rewriting(path) as questions:
        known = {each.id for each in questions}
        questions += (new := [each for each in drafted if each.id not in known])
    return len(new)


@contextmanager
def _rewriting(path: Path) -> Iterator[list[DraftedQuestion]]:
    """Under a lock, so that two browser tabs cannot undo each other's reviews."""
    lock = user_cache() / "locks" / content_hash(str(path.resolve()))
    with writing_to(path.parent), FileLock(lock):
        questions = read_questions(path) if path.exists() else []
        yield questions
        lines = (each.model_dump_json(exclude_none=True) + "\n" for each in questions)
        write_bytes(path, "".join(lines).encode())
