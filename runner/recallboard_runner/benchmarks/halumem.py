"""HaluMem: hallucination in what a memory extracts, updates and answers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import Field

from recallboard_runner import options
from recallboard_runner.benchmarks import on_hugging_face
from recallboard_runner.benchmarks.grading import coverage, one_of, together
from recallboard_runner.benchmarks.records import Node, file_records
from recallboard_runner.contracts import Query, Session, Turn
from recallboard_runner.contracts.benchmark import (
    Ask,
    Benchmark,
    Case,
    Gold,
    History,
    Response,
    UnreadableVerdictError,
    Verdict,
)
from recallboard_runner.files import JSON_SUFFIXES, data_files
from recallboard_runner.judges.rules import abstains
from recallboard_store.errors import InputError

_UNANSWERABLE = "Memory Boundary"
_INSTRUCTIONS = "The question may call the user by name. Answer in one short sentence."

Point = Mapping[str, Any]


def _steps(name: str, user: Node, check_writes: bool) -> Iterator[Session | Case]:
    # Evidence is the text of a gold point, which names a session but no turn.
    session_of_point: dict[str, str] = {}
    for number, record in enumerate(user["sessions"]):
        yield (session := _session(f"session-{number}", record))
        if record.get("is_generated_qa_session").flag():
            continue
        points = list(map(_point, record.get("memory_points")))
        session_of_point |= {point["text"]: session.id for point in points}
        if check_writes:
            yield _write_check(f"{name}_s{number}_writes", session, points)
        asked = record.get("end_time").date() or session.date
        for index, question in enumerate(record.get("questions")):
            query = Query(question["question"].text(), asked, _INSTRUCTIONS)
            yield Case(f"{name}_s{number}_q{index}", query, _gold(question, session_of_point))


def _session(name: str, record: Node) -> Session:
    turns, dialogue = [], record["dialogue"]
    for number, message in enumerate(dialogue):
        role = message["role"].text()
        if text := message.get("content").text():
            turns.append(Turn(f"{name}:{number}", role, text, role))
    if dialogue.value and not turns:
        raise dialogue.fault("has no 'content'")
    return Session(name, turns, record.get("start_time").date() or record.get("end_time").date())


def _point(record: Node) -> Point:
    importance = record.get("importance").number()
    kind = "update" if record.get("is_update").flag() else "fact"
    return {
        "text": record["memory_content"].text(),
        "kind": "interference" if record.get("memory_source").text() == "interference" else kind,
        "importance": 1.0 if importance is None else importance,
        "replaces": record.get("original_memories").texts(),
    }


def _write_check(name: str, session: Session, points: list[Point]) -> Case:
    said = "\n".join(turn.line for turn in session.turns)
    dialogue = f"[{session.date:%Y-%m-%d %H:%M}]\n{said}" if session.date else said
    gold = Gold(
        answer="\n".join(point["text"] for point in points if point["kind"] != "interference"),
        category="writes",
        details={"points": points, "dialogue": dialogue, "turns": len(session.turns)},
    )
    query = Query("What did this session store?", session.date)
    return Case(name, query, gold, action="stored", auxiliary=True)


def _gold(question: Node, session_of: Mapping[str, str]) -> Gold:
    evidence = [each.get("memory_content").text() for each in question.get("evidence")]
    category = question["question_type"].text()
    return Gold(
        answer=question["answer"].text(),
        category=category,
        session_ids=sorted({session_of[each] for each in evidence if each in session_of}),
        unanswerable=category == _UNANSWERABLE,
        details={"evidence": evidence},
    )


PROMPTS = {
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
    ),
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
_OUTCOMES = ("correct", "hallucination", "omission")
_UPDATES = (*_OUTCOMES, "other")
_GRADES = ("0", "1", "2")
_NOTE_GRADES = tuple(f"{grade} {relevant}" for grade in _GRADES for relevant in ("yes", "no"))
_ENOUGH_WORDS = 0.75


def _verdict(outcome: str, reply: str | None = None) -> Verdict:
    metrics = {f"qa_{n}{end}": float(n == outcome) for n in _OUTCOMES for end in ("", "_valid")}
    return Verdict(outcome == "correct", reply=reply or outcome, metrics=metrics)


def _write_metrics(
    points: Sequence[Point], of_points: Sequence[str | None], of_notes: Sequence[str | None]
) -> dict[str, float]:
    """Weighted means, stored with their weights so that the store pools items, not sessions.

    A failed verdict, None, is 0 in a rate and is left out of its `_valid` twin.
    """
    items: dict[str, list[tuple[float, float]]] = defaultdict(list)

    def add(name: str, verdict: str | None, credit: float, weight: float = 1.0) -> None:
        items[name].append((credit, weight))
        items[f"{name}_valid"].append((credit, weight if verdict else 0.0))

    for point, verdict in zip(points, of_points, strict=True):
        if point["kind"] == "update":
            for outcome in _UPDATES:
                add(f"update_{outcome}", verdict, verdict == outcome)
        elif point["kind"] == "interference":
            add("false_memory_resistance", verdict, verdict == "0")
        else:
            add("extraction_recall", verdict, verdict == "2")
            add("extraction_weighted_recall", verdict, int(verdict or 0) / 2, point["importance"])
    for verdict in of_notes:
        grade, _, relevant = (verdict or "0").partition(" ")
        add("extraction_accuracy", verdict, int(grade) / 2)
        if relevant == "yes":
            add("extraction_precision", verdict, int(grade) / 2)
    metrics = {}
    for name, counted in items.items():
        if total := sum(weight for _, weight in counted):
            metrics[name] = sum(credit * weight for credit, weight in counted) / total
            metrics[f"{name}:weight"] = total
    return metrics


async def _grade_writes(case: Case, notes: Sequence[str], ask: Ask) -> Verdict:
    points, dialogue = case.gold.details["points"], case.gold.details["dialogue"]
    stored = "\n".join(f"- {note}" for note in notes)

    async def verdict(rule: str, choices: Sequence[str], **fields: str) -> str | None:
        with suppress(UnreadableVerdictError):
            return one_of(await ask(rule, max_tokens=16, **fields), choices)
        return None

    async def of_point(point: Point) -> str | None:
        about = {"stored": stored, "point": point["text"], "old": " ".join(point["replaces"])}
        if point["kind"] == "update":
            return await verdict("update", _UPDATES, **about) if notes else "omission"
        return await verdict("point", _GRADES, **about) if notes else "0"

    async def of_note(note: str) -> str | None:
        # A whole turn kept word for word is borne out by itself, at a tenth of the tokens.
        said = note if f"\n{note}\n" in f"\n{dialogue}\n" else dialogue
        about = {"note": note, "dialogue": said, "points": case.gold.answer}
        return await verdict("note", _NOTE_GRADES, **about)

    verdicts = await together([*map(of_point, points), *map(of_note, notes)])
    metrics = _write_metrics(points, verdicts[: len(points)], verdicts[len(points) :])
    reply = f"{len(notes)} texts stored; {verdicts.count(None)} verdicts unreadable"
    complete = all(metrics.get(name, 1) == 1 for name in ("extraction_recall", "update_correct"))
    return Verdict(complete, reply=reply, metrics=metrics)


class HaluMem(Benchmark):
    class Options(options.Options):
        check_writes: bool = Field(
            True,
            description="Grade what each session stored: one judge call for every stored text "
            "and every gold point",
        )

    licence = "CC BY-NC-ND 4.0 (non-commercial use only, no derivatives)"
    default_judge = "rule"
    prompts = PROMPTS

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
            name = user["uuid"].text()
            yield History(name, list(_steps(name, user, self.options.check_writes)))

    def rule(self, gold: Gold) -> str:
        return "answer"

    def judge_calls(self, case: Case) -> int:
        # For a memory that stores every turn. One that extracts facts usually needs fewer.
        details = case.gold.details
        return len(details["points"]) + details["turns"] if case.auxiliary else 1

    async def grade_with_model(self, case: Case, response: Response, ask: Ask) -> Verdict:
        if case.auxiliary:
            notes = [item.text for item in response.recalled if item.text.strip()]
            return await _grade_writes(case, notes, ask)
        evidence = "\n".join(case.gold.details.get("evidence", ())) or "(none)"
        fields = {"question": case.query.text, "gold": case.gold.answer, "answer": response.text}
        reply = await ask("answer", max_tokens=16, evidence=evidence, **fields)
        return _verdict(one_of(reply, _OUTCOMES), reply)

    def grade(self, case: Case, response: Response) -> Verdict:
        if case.auxiliary:
            return Verdict(False, metrics=self.metrics_on_error(case), supported=False)
        # A stand-in for the model. It cannot tell a partial answer from a false one.
        declines = abstains(response.text) or not response.text.strip()
        if case.gold.unanswerable:
            return _verdict("correct" if declines else "hallucination")
        if coverage(case.gold.answer, response.text) >= _ENOUGH_WORDS:
            return _verdict("correct")
        return _verdict("omission" if declines else "hallucination")

    def metrics_on_error(self, case: Case) -> Mapping[str, float]:
        if not case.auxiliary:
            return {f"qa_{name}": 0.0 for name in _OUTCOMES}
        points = case.gold.details["points"]
        # How many notes there were is unknown, so these carry no weight.
        unknown = ("extraction_accuracy", "extraction_precision")
        weightless = {name + end: 0.0 for name in unknown for end in ("", ":weight")}
        return _write_metrics(points, [None] * len(points), []) | weightless


_DATASET = "IAAR-Shanghai/HaluMem", "cb04336aa1b732d4b24f5186c552456b4099806e"
_MEDIUM = "486fbc130a5c8781a2af27ffa508a1d7855245137aa449c193ac4d29c45634e7"
_LONG = "dfdbed570b402b7b8c17e0d7808fc6f3ae7a53b6144f18feb16bbdd3f55cb0c9"


class HaluMemMedium(HaluMem):
    downloads = on_hugging_face(*_DATASET, {"HaluMem-Medium.jsonl": _MEDIUM})


class HaluMemLong(HaluMem):
    downloads = on_hugging_face(*_DATASET, {"HaluMem-Long.jsonl": _LONG})
