"""MemoryAgentBench: retrieval, test-time learning, long-range understanding and conflicts."""

import hashlib
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from recallboard_runner import options
from recallboard_runner.benchmarks import memoryagentbench_tasks as tasks
from recallboard_runner.benchmarks import on_hugging_face
from recallboard_runner.benchmarks.longmemeval import LongMemEval
from recallboard_runner.benchmarks.memoryagentbench_tasks import Layout, task_of
from recallboard_runner.benchmarks.records import Node, file_records, unique
from recallboard_runner.contracts import Query, Session, Turn
from recallboard_runner.contracts.benchmark import (
    Ask,
    Benchmark,
    Case,
    Gold,
    History,
    Response,
    Verdict,
    yes_or_no,
)
from recallboard_runner.files import JSON_SUFFIXES, data_files
from recallboard_runner.files.values import parse_date
from recallboard_store.errors import InputError

_CHARACTERS_PER_TOKEN = 4
# The official harness feeds a context in chunks of this size.
_SESSION_TOKENS = 4096
_PASSAGE_TOKENS = 256

# A unit keeps its ending, so that joining units loses nothing.
_UNIT_ENDS = {
    "lines": re.compile(r"\n"),
    "examples": re.compile(r"^label: *\S+\s*", re.MULTILINE),
    "prose": re.compile(r"[.!?][\"'”’)]*\s+|\n\s*\n"),
}


def _sessions(context: Node, layout: Layout, turn_tokens: int | None) -> Iterator[Session]:
    if layout == "chats" and context.text().startswith("["):
        yield from _chats(context)
        return
    layout = "prose" if layout == "chats" else layout
    size = turn_tokens or (_PASSAGE_TOKENS if layout == "prose" else 0)
    passages = ("".join(units).strip() for units in _packed(_units(context.text(), layout), size))
    for number, chunk in enumerate(_packed(filter(None, passages), _SESSION_TOKENS)):
        turns = [Turn(f"chunk-{number}:{at}", "", text) for at, text in enumerate(chunk)]
        yield Session(f"chunk-{number}", turns)


def _units(context: str, layout: str) -> Iterator[str]:
    longest = _SESSION_TOKENS * _CHARACTERS_PER_TOKEN
    start = 0
    for end in [*(match.end() for match in _UNIT_ENDS[layout].finditer(context)), len(context)]:
        unit, start = context[start:end], end
        if len(unit) <= longest:
            yield unit
        else:
            width = _PASSAGE_TOKENS * _CHARACTERS_PER_TOKEN
            yield from textwrap.wrap(unit, width, drop_whitespace=False, replace_whitespace=False)


def _packed(texts: Iterable[str], tokens: int) -> Iterator[list[str]]:
    """Neighbours in groups of up to `tokens`. A longer text is a group of its own."""
    group: list[str] = []
    size = 0
    for text in texts:
        if group and size + len(text) > tokens * _CHARACTERS_PER_TOKEN:
            yield group
            group, size = [], 0
        group.append(text)
        size += len(text)
    if group:
        yield group


def _chats(context: Node) -> Iterator[Session]:
    """A printed list in which "Chat Time: …" alternates with that chat's messages."""
    items = list(context.decoded())
    if len(items) % 2:
        raise context.fault("must have a time before each chat")
    for number, (time, messages) in enumerate(zip(items[::2], items[1::2], strict=True)):
        turns = [
            Turn(f"chat-{number}:{index}", each["role"].text(), text, each["role"].text())
            for index, each in enumerate(messages)
            if (text := each.get("content").text())
        ]
        if turns:
            date = parse_date(time.text().removeprefix("Chat Time:"), time.place)
            yield Session(f"chat-{number}", turns, date)


def _splits(data: Path) -> list[Path]:
    if not data.is_dir():
        return [data]
    folder = data / "data" if (data / "data").is_dir() else data
    found = data_files(folder, [".parquet"]) or data_files(folder, JSON_SUFFIXES)
    if not (found := [path for path in found if path.name != tasks.CATALOGUE]):
        raise InputError(f"{data} has no Parquet or JSON files. Give a split, or their folder.")
    return found


def _context_key(row: Node) -> bytes:
    return hashlib.sha256(row["context"].text().encode(errors="replace")).digest()


def _cases(row: Node, catalogue: Path | None, seen: Counter[str]) -> Iterator[Case]:
    metadata, questions = row["metadata"], row["questions"].texts()
    task = task_of(source := metadata["source"].text(), row.place)
    given = row.get("answers")
    answers = [each.texts() for each in ([given] if len(questions) == 1 else given)]
    if len(answers) != len(questions) or not all(answers):
        raise row.fault("must have one answer for each question")
    names = ("qa_pair_ids", "question_ids", "question_types", "question_dates")
    listed = [list(metadata.get(name)) for name in names]
    for index, (question, accepted) in enumerate(zip(questions, answers, strict=True)):
        case_id, question_id, kind, date = (
            items[index] if index < len(items) else Node(None, "") for items in listed
        )
        details: dict[str, Any] = {"answers": accepted}
        shown = accepted[0]
        if task.metric == "judged_accuracy":
            details["type"] = kind.text()
        elif task.metric == "summary_f1":
            details["keypoints"] = metadata["keypoints"].texts()
        elif task.metric == "film_recall@5" and catalogue:
            titles = tasks.titles_of(accepted, catalogue)
            details, shown = {"answers": titles, "catalogue": str(catalogue)}, "; ".join(titles)
        yield Case(
            unique(case_id.text() or f"{source}_no{index}", seen),
            Query(question, date.date(), task.instructions, task.answer_tokens),
            Gold(shown, source, unanswerable="_abs" in question_id.text(), details=details),
        )


_COLUMNS = ("context", "questions", "answers", "metadata")
_DATASET = "ai-hyz/MemoryAgentBench", "7ea066982b140a19337e17e60d45d4076e042faf"
_CHECKSUMS = {
    "Accurate_Retrieval": "56c3cd80fb6731a3e53cd1a6be3148f54df60ff2d290ee50e28f8acebf9655c1",
    "Test_Time_Learning": "5338753be48f925d03318eed66117286e3489025fabe050a547bd086cd7d79c0",
    "Long_Range_Understanding": "5ab175461954db67770d4a4cb69e569b513ebb96aceb9ee79b57f67488bcd539",
    "Conflict_Resolution": "24d5c3f09ce0ce15625cb9f8a98f44f0d864ca6c94d7b4ad04eb697ca3a5ff45",
}
_SPLITS = {f"data/{name}-00000-of-00001.parquet": each for name, each in _CHECKSUMS.items()}
_LONGMEMEVAL = LongMemEval(options.Options(), seed=0)


class MemoryAgentBench(Benchmark):
    class Options(options.Options):
        scoring: Literal["corrected", "upstream"] = Field(
            "corrected",
            description='upstream: "no" is found inside "Not mentioned", and "label: 43" is not '
            'an exact match for "43"',
        )
        turn_tokens: int | None = Field(
            None,
            ge=1,
            description="Join facts, examples and sentences into turns of about this size. "
            "The official retrieval unit is 4096",
        )

    licence = "MIT"
    downloads = on_hugging_face(*_DATASET, {**_SPLITS, tasks.CATALOGUE: None})
    local_names = ("memoryagentbench", "MemoryAgentBench")
    default_judge = "rule"
    primary = "score"
    prompts = {**LongMemEval.prompts, **tasks.PROMPTS}

    @property
    def variant(self) -> str | None:
        # Runs with no variant in their judge's id matched parts of words, and so rank apart.
        return "upstream" if self.options.scoring == "upstream" else "whole-words"

    def files(self, data: Path) -> list[Path]:
        splits = _splits(data)
        catalogue = tasks.catalogue_beside(splits[0])
        return [*splits, catalogue] if catalogue else splits

    def histories(self, data: Path) -> Iterator[History]:
        seen: Counter[str] = Counter()
        for path in _splits(data):
            # Questions first, so that only one context is held at a time.
            cases: dict[bytes, list[Case]] = defaultdict(list)
            for row in file_records(path, _COLUMNS):
                cases[_context_key(row)] += _cases(row, tasks.catalogue_beside(path), seen)
            for row in file_records(path, _COLUMNS):
                if asked := cases.pop(_context_key(row), None):
                    source = row["metadata"]["source"].text()
                    layout = task_of(source).layout
                    sessions = _sessions(row["context"], layout, self.options.turn_tokens)
                    yield History(unique(source, seen), [*sessions, *asked])

    def rule(self, gold: Gold) -> str:
        kind = gold.details.get("type", "")
        return _LONGMEMEVAL.rule(Gold(gold.answer, kind, unanswerable=gold.unanswerable))

    def judge_calls(self, case: Case) -> int:
        return {"judged_accuracy": 1, "summary_f1": 3}.get(task_of(case.gold.category).metric, 0)

    async def grade_with_model(self, case: Case, response: Response, ask: Ask) -> Verdict:
        metric = task_of(case.gold.category).metric
        if metric == "summary_f1":
            return await tasks.grade_summary(case, response.text, ask)
        if metric != "judged_accuracy":
            return self.grade(case, response)
        fields = {"question": case.query.text, "gold": case.gold.answer, "answer": response.text}
        reply = await ask(self.rule(case.gold), max_tokens=16, **fields)
        return tasks.verdict(case, yes_or_no(reply), reply)

    def grade(self, case: Case, response: Response) -> Verdict:
        return tasks.grade(case, response.text, upstream=self.variant == "upstream")

    def recall_metrics(self, case: Case, response: Response) -> Mapping[str, float]:
        return tasks.answer_recalled(case, response.recalled)

    def metrics_on_error(self, case: Case) -> Mapping[str, float]:
        return {**tasks.verdict(case, 0).metrics, **tasks.answer_recalled(case, [])}
