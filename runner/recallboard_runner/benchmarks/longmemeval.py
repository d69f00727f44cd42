"""LongMemEval (Wu et al. 2025): 500 questions, each with its own chat history."""

import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from recallboard_runner.benchmarks import on_hugging_face
from recallboard_runner.benchmarks.records import list_field, text_field
from recallboard_runner.contracts import Query, Session, Turn
from recallboard_runner.contracts.benchmark import Benchmark, Case, Gold, History
from recallboard_runner.files import iter_records
from recallboard_runner.files.values import as_flag, parse_date
from recallboard_store.errors import InputError

_DATASET = "xiaowu0162/longmemeval-cleaned", "98d7416c24c778c2fee6e6f3006e7a073259d48f"
_ORACLE = "821a2034d219ab45846873dd14c14f12cfe7776e73527a483f9dac095d38620c"
_S = "d6f21ea9d60a0d56f34a05b609c79c88a451d2ae03597821ea3d5a9678c3a442"
_M = "9d79e5524794a2e6900a3aa9cb7d9152c5a3e8319c9a87c25494ba1eacee495f"
_S_BEFORE_CLEANING = "08d8dad4be43ee2049a22ff5674eb86725d0ce5ff434cde2627e5e8e7e117894"

_DATE = re.compile(r"(\d{4})/(\d\d)/(\d\d) \(\w+\) (\d\d):(\d\d)")

_PROMPT = (
    "Grade a response against a reference answer.\n\n"
    "Question: {question}\nReference answer: {gold}\nResponse: {answer}\n\n"
    "The response passes if it gives the reference answer, an equivalent, or every step that "
    "leads to it. It fails if it gives only part of what the reference requires.%s\n"
    "Does the response pass? Reply with one word, yes or no."
)
_RULES = {
    "temporal-reasoning": "temporal",
    "knowledge-update": "update",
    "single-session-preference": "preference",
}


class LongMemEval(Benchmark):
    family = "longmemeval"
    licence = "MIT"
    default_judge = "local"
    prompts = {
        "default": _PROMPT % "",
        "temporal": _PROMPT % " A count of days, weeks or months that is off by one still passes.",
        "update": _PROMPT
        % " It may mention an older value too, provided that it answers with the newer one.",
        "preference": (
            "Grade how well a response is tailored to its user.\n\n"
            "Request: {question}\nWhat a good response does: {gold}\nResponse: {answer}\n\n"
            "The response passes if it remembers facts about this user and puts them to proper "
            "use. It need not cover every point above.\n"
            "Does the response pass? Reply with one word, yes or no."
        ),
        "abstention": Benchmark.prompts["abstention"],
    }

    def rule(self, gold: Gold) -> str:
        return "abstention" if gold.unanswerable else _RULES.get(gold.category, "default")

    def is_neutral(self, session: Session) -> bool:
        """Its filler comes from public chats, and says nothing of any question's user."""
        return session.id.startswith(("sharegpt_", "ultrachat_"))

    def histories(self, data: Path) -> Iterator[History]:
        if data.is_dir():
            raise InputError(f"{data} is a folder without {self.downloads[0].name}. Give the file.")
        return (_history(record, data) for record in iter_records(data))

    def files(self, data: Path) -> list[Path]:
        return [] if data.is_dir() else [data]


class LongMemEvalS(LongMemEval):
    downloads = on_hugging_face(*_DATASET, {"longmemeval_s_cleaned.json": _S})
    local_names = ("longmemeval_s.json",)
    releases = {_S: "cleaned, 2025-09", _S_BEFORE_CLEANING: "before cleaning"}


class LongMemEvalM(LongMemEval):
    downloads = on_hugging_face(*_DATASET, {"longmemeval_m_cleaned.json": _M})
    local_names = ("longmemeval_m.json",)
    releases = {_M: "cleaned, 2025-09"}


class LongMemEvalOracle(LongMemEval):
    downloads = on_hugging_face(*_DATASET, {"longmemeval_oracle.json": _ORACLE})
    releases = {_ORACLE: "cleaned, 2025-09"}


def _date(value: Any, place: str) -> datetime:
    if usual := _DATE.fullmatch(str(value)):  # The M file has 250,000 of these.
        year, month, day, hour, minute = map(int, usual.groups())
        return datetime(year, month, day, hour, minute)
    return parse_date(value, place)


def _history(record: dict[str, Any], path: Path) -> History:
    question_id = text_field(record, "question_id")
    place = f"{path}, question {question_id}"
    columns = [
        list_field(record, f"haystack_{key}") for key in ("session_ids", "dates", "sessions")
    ]
    if len(set(map(len, columns))) > 1:
        raise ValueError("its haystack lists differ in length")
    unanswerable = "_abs" in question_id
    sessions, gold_turns = [], []
    for position, (name, date, messages) in enumerate(zip(*columns, strict=True)):
        session_id = f"{name}#{position}"  # A few histories repeat a session's id.
        turns = []
        for number, message in enumerate(messages):
            role = text_field(message, "role")
            turns.append(Turn(f"{session_id}:{number}", role, text_field(message, "content"), role))
            if (marked := message.get("has_answer")) and as_flag(marked, place):
                gold_turns.append(turns[-1].id)
        if turns:
            sessions.append(Session(session_id, turns, _date(date, place)))
    # As they happened. The files are not always in that order, and some put evidence first.
    sessions.sort(key=lambda session: session.date or datetime.min)
    query = Query(text_field(record, "question"), _date(record["question_date"], place))
    answer, category = text_field(record, "answer"), text_field(record, "question_type")
    gold = Gold(answer, category, [] if unanswerable else gold_turns, unanswerable=unanswerable)
    return History(question_id, [*sessions, Case(question_id, query, gold)])
