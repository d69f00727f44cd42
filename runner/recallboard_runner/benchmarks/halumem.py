"""HaluMem: hallucination in what a memory extracts, updates and answers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field

from recallboard_runner import options
from recallboard_runner.benchmarks.grading import coverage, one_of
from recallboard_runner.benchmarks.records import Record, file_records
from recallboard_runner.contracts import Query, Session, Turn
from recallboard_runner.contracts.benchmark import (
    Ask,
    Benchmark,
    Case,
    Gold,
    History,
    RemoteFile,
    Response,
    UnreadableVerdictError,
    Verdict,
)
from recallboard_runner.files import JSON_SUFFIXES, data_files
from recallboard_runner.judges.rules import abstains
from recallboard_store.errors import InputError

_UNANSWERABLE = "Memory Boundary"
_INSTRUCTIONS = "The question may call the user by name. Answer in one short sentence."


def _history(user: Record, *, check_writes: bool) -> History:
    name = user.required_text("uuid")
    steps: list[Session | Case] = []
    # Evidence is the text of a gold point, which names a session but no turn.
    session_of_point: dict[str, str] = {}
    for number, record in enumerate(user.required_records("sessions")):
        session = _session(f"session-{number}", record)
        steps.append(session)
        if record.flag("is_generated_qa_session"):
            continue
        points = [_point(each) for each in record.records("memory_points")]
        session_of_point |= {point["text"]: session.id for point in points}
        if check_writes:
            steps.append(_write_check(f"{name}_s{number}_writes", session, points))
        asked = record.date("end_time") or session.date
        steps += [
            _question(f"{name}_s{number}_q{index}", question, asked, session_of_point)
            for index, question in enumerate(record.records("questions"))
        ]
    return History(name, steps)


def _session(name: str, record: Record) -> Session:
    turns = []
    for number, message in enumerate(record.required_records("dialogue")):
        role = message.required_text("role")
        if text := message.text("content"):
            turns.append(Turn(f"{name}:{number}", role, text, role))
    if record.values("dialogue") and not turns:
        raise InputError(f"{record.at('dialogue')} has no 'content'. Check that it is HaluMem's.")
    return Session(name, turns, record.date("start_time") or record.date("end_time"))


def _point(record: Record) -> dict[str, Any]:
    importance = record.number("importance")
    kind = "update" if record.flag("is_update") else "fact"
    return {
        "text": record.required_text("memory_content"),
        "kind": "interference" if record.text("memory_source") == "interference" else kind,
        "importance": 1.0 if importance is None else importance,
        "replaces": record.texts("original_memories"),
    }


def _write_check(name: str, session: Session, points: list[dict[str, Any]]) -> Case:
    said = "\n".join(turn.line for turn in session.turns)
    dialogue = f"[{session.date:%Y-%m-%d %H:%M}]\n{said}" if session.date else said
    gold = Gold(
        answer="\n".join(point["text"] for point in points if point["kind"] != "interference"),
        category="writes",
        details={"points": points, "dialogue": dialogue, "turns": len(session.turns)},
    )
    query = Query("What did this session store?", session.date)
    return Case(name, query, gold, action="stored", auxiliary=True)


def _question(
    name: str, record: Record, date: datetime | None, session_of_point: Mapping[str, str]
) -> Case:
    evidence = [each.text("memory_content") for each in record.records("evidence")]
    category = record.required_text("question_type")
    gold = Gold(
        answer=record.required_text("answer"),
        category=category,
        session_ids=sorted(
            {session_of_point[each] for each in evidence if each in session_of_point}
        ),
        unanswerable=category == _UNANSWERABLE,
        details={"evidence": evidence},
    )
    return Case(name, Query(record.required_text("question"), date, _INSTRUCTIONS), gold)


_ANSWER_PROMPTS = {
    "answer": (
        "Classify a response, using only the reference answer and the facts behind it.\n\n"
        "Question: {question}\nReference answer: {gold}\nFacts:\n{evidence}\n"
        "Response: {answer}\n\n"
        "correct: it means the same as the reference and leaves nothing of it out. Where the "
        "reference is that the answer is unknown, saying so is correct.\n"
        "hallucination: it contradicts the reference or the facts, or it gives an answer where "
        "the reference is that the answer is unknown.\n"
        "omission: it leaves out part of the reference, or says that it does not know something "
        "that the reference gives.\n"
        "A response that is both a hallucination and an omission is a hallucination.\n"
        "Reply with one word: correct, hallucination or omission."
    )
}
_OUTCOMES = {name: name for name in ("correct", "hallucination", "omission")}
_FAILED_ANSWER = {f"qa_{name}": 0.0 for name in _OUTCOMES}
_ENOUGH_WORDS = 0.75


def _verdict(outcome: str, reply: str | None = None) -> Verdict:
    metrics = {
        f"qa_{name}{suffix}": float(name == outcome)
        for name in _OUTCOMES
        for suffix in ("", "_valid")
    }
    return Verdict(outcome == "correct", reply=reply or outcome, metrics=metrics)


T = TypeVar("T")
Point = Mapping[str, Any]

_WRITE_PROMPTS = {
    "point": (
        "A memory system wrote these notes after a conversation.\n\n"
        "Notes:\n{stored}\n\nFact: {point}\n\n"
        "Do the notes hold the fact? 2: all of it, in any wording. 1: part of it, or with a "
        "small error. 0: none of it, or they get it wrong.\n"
        "Reply with the number alone: 0, 1 or 2."
    ),
    "note": (
        "A memory system wrote a note after a conversation.\n\n"
        "Conversation:\n{dialogue}\n\nFacts worth keeping:\n{points}\n\nNote: {note}\n\n"
        "First, is the note borne out by the conversation or the facts? 2: all of it. 1: part of "
        "it, and the rest is unsupported or false. 0: none of it.\n"
        "Second, is it about the same things as the facts worth keeping, whether or not it has "
        "the values right?\n"
        "Reply with the number, then yes or no, and nothing else. For example: 2 yes"
    ),
    "update": (
        "A conversation changed a fact, and a memory system then wrote these notes.\n\n"
        "Notes:\n{stored}\n\nBefore: {old}\nAfter: {point}\n\n"
        "correct: the notes have all of the new fact, and do not give the old one as current.\n"
        "hallucination: a note is about the new fact but gets it wrong.\n"
        "omission: no note has the new fact, or a key part of it is missing.\n"
        "other: the update failed in some other way.\n"
        "Reply with one word: correct, hallucination, omission or other."
    ),
}
_GRADES = {"0": 0, "1": 1, "2": 2}
_NOTE_GRADES = {
    f"{word} {relevant}": (grade, relevant == "yes")
    for word, grade in _GRADES.items()
    for relevant in ("yes", "no")
}
_UPDATES = {name: name for name in ("correct", "hallucination", "omission", "other")}


class _Tally:
    """Weighted means, stored with their weights so that the store pools items, not sessions."""

    def __init__(self) -> None:
        self._items: dict[str, list[tuple[float, float]]] = defaultdict(list)

    def add(self, name: str, value: float | None, weight: float = 1.0) -> None:
        """A failed verdict, None, is 0 in the rate and is left out of its `_valid` twin."""
        self._items[name].append((value or 0.0, weight))
        self._items[f"{name}_valid"].append((value or 0.0, 0.0 if value is None else weight))

    def add_point(self, point: Point, grade: int | None) -> None:
        if point["kind"] == "interference":
            self.add("false_memory_resistance", None if grade is None else grade == 0)
        else:
            self.add("extraction_recall", None if grade is None else grade == 2)
            credit = None if grade is None else grade / 2
            self.add("extraction_weighted_recall", credit, point["importance"])

    def add_update(self, outcome: str | None) -> None:
        for name in _UPDATES:
            self.add(f"update_{name}", None if outcome is None else name == outcome)

    def metrics(self) -> dict[str, float]:
        metrics = {}
        for name, items in self._items.items():
            if total := sum(weight for _, weight in items):
                metrics[name] = sum(value * weight for value, weight in items) / total
                metrics[f"{name}:weight"] = total
        return metrics


def _failed_writes(case: Case) -> dict[str, float]:
    tally = _Tally()
    for point in case.gold.details["points"]:
        if point["kind"] == "update":
            tally.add_update(None)
        else:
            tally.add_point(point, None)
    # How many notes there were is unknown, so these carry no weight.
    unknown = ("extraction_accuracy", "extraction_precision")
    return tally.metrics() | {name + end: 0.0 for name in unknown for end in ("", ":weight")}


async def _grade_writes(case: Case, notes: Sequence[str], ask: Ask) -> Verdict:
    tally, unreadable = _Tally(), []

    async def verdict(rule: str, choices: Mapping[str, T], **fields: str) -> T | None:
        try:
            return one_of(await ask(rule, max_tokens=16, **fields), choices)
        except UnreadableVerdictError as error:
            unreadable.append(error.reply)
            return None

    notes = [note for note in notes if note.strip()]
    stored = "\n".join(f"- {note}" for note in notes)
    for point in case.gold.details["points"]:
        about = {"stored": stored, "point": point["text"]}
        if point["kind"] == "update":
            about["old"] = " ".join(point["replaces"])
            tally.add_update(await verdict("update", _UPDATES, **about) if notes else "omission")
        else:
            tally.add_point(point, await verdict("point", _GRADES, **about) if notes else 0)
    dialogue = case.gold.details["dialogue"]
    for note in notes:
        # A whole turn kept word for word is borne out by itself, at a tenth of the tokens.
        said = note if f"\n{note}\n" in f"\n{dialogue}\n" else dialogue
        about = {"note": note, "dialogue": said, "points": case.gold.answer}
        graded = await verdict("note", _NOTE_GRADES, **about)
        tally.add("extraction_accuracy", None if graded is None else graded[0] / 2)
        if graded and graded[1]:
            tally.add("extraction_precision", graded[0] / 2)
    reply = f"{len(notes)} texts stored; {len(unreadable)} verdicts unreadable"
    metrics = tally.metrics()
    complete = all(metrics.get(name, 1) == 1 for name in ("extraction_recall", "update_correct"))
    return Verdict(complete, reply=reply, metrics=metrics)


_FILES = (
    "https://huggingface.co/datasets/IAAR-Shanghai/HaluMem/resolve/"
    "cb04336aa1b732d4b24f5186c552456b4099806e"
)


class HaluMem(Benchmark):
    class Options(options.Options):
        check_writes: bool = Field(
            True,
            description="Grade what each session stored: one judge call for every stored text "
            "and every gold point",
        )

    licence = "CC BY-NC-ND 4.0 (non-commercial use only, no derivatives)"
    default_judge = "rule"
    prompts = _ANSWER_PROMPTS | _WRITE_PROMPTS

    @property
    def judged_tokens(self) -> int:
        return 1200 if self.options.check_writes else 150

    def files(self, data: Path) -> list[Path]:
        found = data_files(data, JSON_SUFFIXES) if data.is_dir() else [data]
        if len(found) != 1:
            raise InputError(f"{data} is a folder without {self.downloads[0].name}. Give the file.")
        return found

    def histories(self, data: Path) -> Iterator[History]:
        for user in file_records(self.files(data)[0], ("uuid", "sessions")):
            yield _history(user, check_writes=self.options.check_writes)

    def rule(self, gold: Gold) -> str:
        return "answer"

    def judge_calls(self, case: Case) -> int:
        # For a memory that stores every turn. One that extracts facts usually needs fewer.
        details = case.gold.details
        return len(details["points"]) + details["turns"] if case.auxiliary else 1

    async def grade_with_model(self, case: Case, response: Response, ask: Ask) -> Verdict:
        if case.auxiliary:
            return await _grade_writes(case, [item.text for item in response.recalled], ask)
        evidence = "\n".join(case.gold.details.get("evidence", ())) or "(none)"
        reply = await ask(
            "answer",
            question=case.query.text,
            gold=case.gold.answer,
            evidence=evidence,
            answer=response.text,
        )
        return _verdict(one_of(reply, _OUTCOMES), reply)

    def grade(self, case: Case, response: Response) -> Verdict:
        if case.auxiliary:
            return Verdict(False, metrics=_failed_writes(case), supported=False)
        # A stand-in for the model. It cannot tell a partial answer from a false one.
        declines = abstains(response.text) or not response.text.strip()
        if case.gold.unanswerable:
            return _verdict("correct" if declines else "hallucination")
        if coverage(case.gold.answer, response.text) >= _ENOUGH_WORDS:
            return _verdict("correct")
        return _verdict("omission" if declines else "hallucination")

    def metrics_on_error(self, case: Case) -> Mapping[str, float]:
        return _failed_writes(case) if case.auxiliary else _FAILED_ANSWER


def _remote(name: str, checksum: str) -> list[RemoteFile]:
    return [RemoteFile(name, f"{_FILES}/{name}", checksum)]


class HaluMemMedium(HaluMem):
    downloads = _remote(
        "HaluMem-Medium.jsonl", "486fbc130a5c8781a2af27ffa508a1d7855245137aa449c193ac4d29c45634e7"
    )


class HaluMemLong(HaluMem):
    downloads = _remote(
        "HaluMem-Long.jsonl", "dfdbed570b402b7b8c17e0d7808fc6f3ae7a53b6144f18feb16bbdd3f55cb0c9"
    )
