"""BEAM: ten abilities, probed on generated chats of 100k to 10M tokens."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from statistics import fmean
from typing import ClassVar, Literal

from pydantic import Field

from recallboard_runner import options
from recallboard_runner.benchmarks import joint_checksum, on_hugging_face
from recallboard_runner.benchmarks.grading import coverage, numbered, one_of, together
from recallboard_runner.benchmarks.records import Node, file_records, unique, whole_file
from recallboard_runner.contracts import Query, Session, Turn
from recallboard_runner.contracts.benchmark import (
    Ask,
    Benchmark,
    Case,
    Gold,
    History,
    Response,
    Verdict,
)
from recallboard_runner.files import bare_name, data_files, in_natural_order
from recallboard_runner.judges.rules import abstains
from recallboard_store.errors import InputError

_SIZES = ("100K", "500K", "1M", "10M")
# The official runner prefers the shortened chat, under this spelling.
_CHAT_NAMES = ("chat_trunecated.json", "chat.json")
_QUESTION_NAMES = ("probing_questions/probing_questions.json", "probing_questions.json")


def _sources(data: Path, size: str) -> list[Path]:
    """Files of rows, or the folders of single conversations."""
    if data.name.removesuffix(".gz") in _CHAT_NAMES:
        data = data.parent
    found = _within(data, size) if data.is_dir() else [data]
    if not found:
        raise InputError(
            f"{data} has no BEAM {size} data. Give its Parquet file, the folder of that size, or "
            "one conversation's folder with chat.json in it."
        )
    stated = _stated_size(found[0])
    if stated in _SIZES and stated != size:
        raise InputError(f"{data} holds BEAM's {stated} chats. Run beam-{stated.lower()} on it.")
    return found


def _within(folder: Path, size: str) -> list[Path]:
    if _first(folder, _CHAT_NAMES):
        return [folder]
    for inner in (size, size.lower(), f"chats/{size}", "data"):
        if (folder / inner).is_dir() and (found := _within(folder / inner, size)):
            return found
    shards = data_files(folder, [".parquet"])
    chats = [each for each in folder.iterdir() if each.is_dir() and _first(each, _CHAT_NAMES)]
    return [each for each in shards if _stated_size(each) == size] or (
        in_natural_order(chats) or shards
    )


def _stated_size(source: Path) -> str:
    name = source.resolve().parent.name if source.is_dir() else bare_name(source).split("-")[0]
    return name.upper()


def _first(folder: Path, names: tuple[str, ...]) -> Path | None:
    paths = (folder / f"{name}{packed}" for name in names for packed in ("", ".gz"))
    return next((path for path in paths if path.is_file()), None)


def _folder_files(folder: Path) -> tuple[Path, Path]:
    chat, questions = _first(folder, _CHAT_NAMES), _first(folder, _QUESTION_NAMES)
    if not chat or not questions:
        raise InputError(f"{folder} has no {_QUESTION_NAMES[0]}. Copy the whole conversation.")
    return chat, questions


# The generator left pointers into its plan in the messages, such as "->-> 1,3" or "->-> 2,N/A".
_MARKER = re.compile(r" ?->->(?:[ \t]*(?:\d+|N/A)(?:[ \t]*,(?:[ \t]*(?:\d+|N/A))?)*)?")
_GOLD_FIELDS = ("answer", "ideal_response", "ideal_answer", "ideal_summary", "expected_compliance")
# The same for every ability, so that it gives none away.
_INSTRUCTIONS = (
    "Answer in full, following any preferences and standing instructions that the user gave. "
    "When asked for a list or an order, write one item on each line and nothing else."
)
_ANSWER_TOKENS = 1024


def without_markers(text: str) -> str:
    return _MARKER.sub("", text).strip()


def _history(name: str, chat: Node, questions: Node) -> History:
    seen: Counter[str] = Counter()
    sessions = []
    for number, (messages, date) in enumerate(_batches(chat), 1):
        turns = []
        for message in messages:
            date = date or message.get("time_anchor").date()
            turn_id, role = unique(message["id"].text(), seen), message["role"].text()
            if text := without_markers(message.get("content").text()):
                turns.append(Turn(turn_id, role, text, role))
        sessions.append(Session(f"batch-{number}", turns, date))
    if not any(session.turns for session in sessions):
        raise chat.fault("has no messages")
    # Questions carry no date. They are asked when the chat ends.
    end = max((each.date for each in sessions if each.date), default=None)
    cases = [
        Case(
            f"{name}_{ability}_{index}",
            Query(without_markers(question["question"].text()), end, _INSTRUCTIONS, _ANSWER_TOKENS),
            _gold(question, ability, seen),
        )
        for ability in questions.fields()
        for index, question in enumerate(questions.get(ability))
    ]
    return History(name, [*sessions, *cases])


def _batches(chat: Node) -> Iterator[tuple[list[Node], datetime | None]]:
    """A batch is a list of messages, or an object with `turns`. 10M groups batches in plans."""
    for batch in chat:
        if isinstance(batch.value, list):
            yield list(batch), None
        elif plans := [name for name in batch.fields() if name.startswith("plan")]:
            for name in plans:
                yield from _batches(batch.get(name))
        else:
            messages = [message for exchange in batch["turns"] for message in exchange]
            yield messages, batch.get("time_anchor").date()


def _gold(question: Node, ability: str, seen: Counter[str]) -> Gold:
    if not (rubric := question.get("rubric").texts()):
        raise question.fault("has no 'rubric', which BEAM is scored by")
    answers = (question.get(name).text() for name in _GOLD_FIELDS)
    cited = re.findall(r"\d+", " ".join(question.get("source_chat_ids").texts()))
    return Gold(
        answer=next(filter(None, answers), "; ".join(rubric)),
        category=ability,
        # An id that names no message, or several, is no evidence.
        turn_ids=[each for each in dict.fromkeys(cited) if seen[each] == 1],
        unanswerable=ability == "abstention",
        details={"rubric": rubric},
    )


_NUGGET = (
    "Requirement: {nugget}\nResponse: {answer}\n\n"
    "Go by meaning, not wording or style. Give 1 if the response meets the requirement in full, "
    "0.5 if it meets part of it or meets it with a small inaccuracy, and 0 if it misses or "
    "contradicts it. A requirement to avoid something is met when the response addresses the "
    "request without that thing.\nReply with the number alone: 0, 0.5 or 1."
)
PROMPTS = {
    "nugget": "Check a response against one requirement.\n\nQuestion: {question}\n" + _NUGGET,
    "nugget_without_question": "Check a response against one requirement.\n\n" + _NUGGET,
    "event": (
        "Here is a numbered list of events, and one line from an answer.\n\n"
        "Events:\n{events}\n\nLine: {line}\n\n"
        "Which event does the line describe? Go by subject alone, whatever position either one "
        "claims. Reply with the event's number alone, or with the word none."
    ),
}
_CREDITS = ("0", "0.0", "0.5", "1", "1.0")
_NUGGET_OPENING = re.compile(r"^LLM response should \w+:\s*", re.IGNORECASE)
_ORDER_METRICS = ("event_order_tau", "event_order_f1", "event_order_tau_x_f1")

# A line of an answer, as the number of the event that it describes or else as its own text.
Line = int | str


def _rubric(case: Case) -> list[str]:
    return list(case.gold.details.get("rubric") or [case.gold.answer])


def _is_ordering(case: Case) -> bool:
    return case.gold.category == "event_ordering"


def order_metrics(events: int, lines: Sequence[Line]) -> dict[str, float]:
    """Both orders are ranked over their union, with absent items tied last.

    The score is (tau-b + 1) / 2. F1 is over events found, whatever their order.
    """
    from scipy.stats import kendalltau

    expected: list[Line] = list(range(1, events + 1))
    union = list(dict.fromkeys([*expected, *lines]))

    def ranks(order: Sequence[Line]) -> list[int]:
        places = {item: place for place, item in enumerate(order)}
        return [places.get(item, len(lines) + events) for item in union]

    if list(lines) == expected or not lines:
        tau = float(bool(lines))  # Tau is undefined for one event, and for no answer.
    else:
        tau = (float(kendalltau(ranks(expected), ranks(lines)).statistic) + 1) / 2
    f1 = 2 * sum(isinstance(line, int) for line in lines) / (events + len(lines))
    return dict(zip(_ORDER_METRICS, (tau, f1, tau * f1), strict=True))


_CHECKSUMS = {
    "100K-00000-of-00001": "c0519be25907005ba873c927c50877471d550873039d96c041554d0075a78ace",
    "500K-00000-of-00001": "af05921c979355038e1761b7cde3d2dd713200dd3071b278de0200f6c7f30122",
    "1M-00000-of-00001": "41b5acbbb55a586b1305514ef9d9fb03365d9b3331b598a1c2dd7603d93ef533",
    "10M-00000-of-00002": "31d96fd47ec56221d202e68792f26c00e49467dd4b36ee105c36ebd19ef78ad5",
    "10M-00001-of-00002": "a4f13fe25af51d57405ae41008689c31d1421377f3efde56a024b441deb2ee65",
}
_UP_TO_1M = "Mohammadta/BEAM", "3205395e897e7318c7b094ef4e6047b9b82dbb03"
_10M = "Mohammadta/BEAM-10M", "9b2096193fe74e2837e4713e483351e19817773c"
# The folders from its repository that results/ was measured on.
_GITHUB_CHATS = {
    "9c915dd73bc8edfa5219c5ad9286e2295ecef409d7135c2845e5eaa5c6412ef0": "100K chats 1, 5 and 13",
    "9a04b6f9d4c07397c3783f7616893dcc9772296cf9ee280d004491037b189592": "500K chat 6",
    "462a4ed639d3afb9cdbaf0a554e31b4a7c41693ac64877d9f1e4411c13306140": "1M chat 9",
}


class Beam(Benchmark):
    class Options(options.Options):
        scoring: Literal["corrected", "upstream"] = Field(
            "corrected",
            description="upstream follows the official scorer before its commit b2da22e: half "
            "credit is dropped, the judge is not shown the question, and blank lines are events",
        )

    size: ClassVar[str]
    licence = "CC BY-SA 4.0, as reported by third parties"
    lists_all_releases = False
    default_judge = "rule"
    primary = "score"
    prompts = PROMPTS
    judged_tokens = 300

    def __init_subclass__(cls) -> None:
        own = {f"data/{k}.parquet": v for k, v in _CHECKSUMS.items() if k.startswith(cls.size)}
        cls.downloads = on_hugging_face(*(_10M if cls.size == "10M" else _UP_TO_1M), own)
        cls.local_names = (cls.size, f"chats/{cls.size}")
        cls.releases = {joint_checksum(list(own.values())): "Hugging Face", **_GITHUB_CHATS}

    @property
    def variant(self) -> str | None:
        return "upstream" if self.options.scoring == "upstream" else None

    def files(self, data: Path) -> list[Path]:
        return [
            path
            for source in _sources(data, self.size)
            for path in (_folder_files(source) if source.is_dir() else [source])
        ]

    def histories(self, data: Path) -> Iterator[History]:
        for source in _sources(data, self.size):
            if source.is_dir():
                yield _history(source.resolve().name, *map(whole_file, _folder_files(source)))
                continue
            for row in file_records(source, ("conversation_id", "chat", "probing_questions")):
                questions = row["probing_questions"].decoded()
                yield _history(row["conversation_id"].text(), row["chat"], questions)

    def rule(self, gold: Gold) -> str:
        return "nugget_without_question" if self.variant else "nugget"

    def judge_calls(self, case: Case) -> int:
        # An answer about order has about one line for each event.
        return len(_rubric(case)) * (2 if _is_ordering(case) else 1)

    async def grade_with_model(self, case: Case, response: Response, ask: Ask) -> Verdict:
        rubric, written = _rubric(case), self._lines(case, response)
        fields = {"question": case.query.text, "answer": response.text}
        asks = [ask(self.rule(case.gold), max_tokens=16, nugget=each, **fields) for each in rubric]
        # Every event stays on the list, so that a repeat is not forced onto another event.
        asks += [ask("event", events=numbered(rubric), line=one) for one in written if one.strip()]
        replies = iter(await together(asks))
        credits = [float(one_of(next(replies), _CREDITS)) for _ in rubric]
        events = {"none": None, **{str(number): number for number in range(1, len(rubric) + 1)}}
        lines: list[Line] = []
        for line in written:
            event = events[one_of(next(replies), events)] if line.strip() else None
            lines.append(event if event and event not in lines else line)
        return self._verdict(case, credits, lines)

    def grade(self, case: Case, response: Response) -> Verdict:
        """A stand-in for the model: a nugget is met by all of its words, and half met by half."""
        nuggets = [_NUGGET_OPENING.sub("", each) for each in _rubric(case)]
        if case.gold.unanswerable:
            return self._verdict(case, [float(abstains(response.text))] * len(nuggets), [])
        credits = [math.floor(2 * coverage(each, response.text)) / 2 for each in nuggets]
        lines: list[Line] = []
        for line in self._lines(case, response):
            met = {at: coverage(one, line) for at, one in enumerate(nuggets, 1) if at not in lines}
            best = max(met, key=met.__getitem__, default=None)
            lines.append(best if best and met[best] >= 0.5 else line)
        return self._verdict(case, credits, lines)

    def _lines(self, case: Case, response: Response) -> list[str]:
        if not _is_ordering(case) or not response.text.strip():
            return []
        return [line for line in response.text.split("\n") if line.strip() or self.variant]

    def _verdict(self, case: Case, credits: list[float], lines: list[Line]) -> Verdict:
        if self.variant == "upstream" and not _is_ordering(case):
            credits = [float(int(each)) for each in credits]
        score = fmean(credits)
        metrics = {"nugget_score": score}
        reply = "Nuggets: " + ", ".join(f"{each:g}" for each in credits)
        if _is_ordering(case):
            metrics |= order_metrics(len(credits), lines)
            score = metrics["event_order_tau"]
            order = ", ".join(str(line) if isinstance(line, int) else "other" for line in lines)
            reply += f". Events in the order given: {order or 'none'}"
        return Verdict(correct=math.isclose(score, 1), score=score, reply=reply, metrics=metrics)

    def metrics_on_error(self, case: Case) -> Mapping[str, float]:
        return dict.fromkeys(("nugget_score", *(_ORDER_METRICS if _is_ordering(case) else ())), 0.0)


class Beam100K(Beam):
    size = "100K"


class Beam500K(Beam):
    size = "500K"


class Beam1M(Beam):
    size = "1M"


class Beam10M(Beam):
    size = "10M"
