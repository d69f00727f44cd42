"""LoCoMo (Maharana et al. 2024): long conversations between two people."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from recallboard_runner.benchmarks.records import list_field, text_field
from recallboard_runner.contracts import Query, Session, Turn
from recallboard_runner.contracts.benchmark import Benchmark, Case, Gold, History, RemoteFile
from recallboard_runner.files import iter_records
from recallboard_runner.files.values import parse_date

# By the upstream scorer. Other harnesses permute these names, so join by number only.
CATEGORIES = {1: "multi-hop", 2: "temporal", 3: "open-domain", 4: "single-hop", 5: "adversarial"}

_CHECKSUM = "79fa87e90f04081343b8c8debecb80a9a6842b76a7aa537dc9fdf651ea698ff4"
_REVISION = "3eb6f2c585f5e1699204e3c3bdf7adc5c28cb376"
_URL = f"https://raw.githubusercontent.com/snap-research/locomo/{_REVISION}/data/locomo10.json"
_SESSION_KEY = re.compile(r"session_(\d+)")
# Also finds ids that were run together or mistyped, such as "D:1:2" and "D1:02".
_TURN_ID = re.compile(r"D:?(\d+):(\d+)")

_PROMPT = (
    "Grade a response against a reference answer.\n\n"
    "Question: {question}\nReference answer: {gold}\nResponse: {answer}\n\n"
    "%s Extra detail is fine unless it contradicts the reference. A response that only touches "
    "the same topic fails.\n"
    "Does the response pass? Reply with one word, yes or no."
)


class Locomo(Benchmark):
    family = "locomo"
    licence = "CC BY-NC 4.0 (non-commercial use only)"
    downloads = (RemoteFile("locomo10.json", _URL, _CHECKSUM, verified=True),)
    releases = {_CHECKSUM: "locomo10"}
    default_categories = tuple(CATEGORIES[number] for number in (1, 2, 3, 4))
    category_aliases = {str(number): name for number, name in CATEGORIES.items()}
    default_judge = "local"
    prompts = {
        "single-hop": _PROMPT % "The response passes if it states the reference, in any wording.",
        "multi-hop": _PROMPT % "The response passes if it states every part of the reference.",
        "temporal": _PROMPT
        % "The response passes if it points to the same date or period, in any format.",
        "open-domain": _PROMPT
        % "The response passes if it reaches the same conclusion; reasons are not required.",
        "abstention": Benchmark.prompts["abstention"],
    }

    def rule(self, gold: Gold) -> str:
        if gold.unanswerable:
            return "abstention"
        return gold.category if gold.category in self.prompts else "single-hop"

    def histories(self, data: Path) -> Iterator[History]:
        for path in self.files(data):
            for record in iter_records(path):
                # The 2024 release has one flat file per conversation, named by its number.
                flat = "conversation" not in record and "speaker_a" in record
                history_id = f"conv-{path.stem}" if flat else text_field(record, "sample_id")
                sessions = list(_sessions(record if flat else record["conversation"], path))
                turn_ids = {turn.id for session in sessions for turn in session.turns}
                cases = [
                    _case(f"{history_id}_q{position}", question, turn_ids)
                    for position, question in enumerate(list_field(record, "qa"))
                ]
                yield History(history_id, [*sessions, *cases])

    def files(self, data: Path) -> list[Path]:
        return sorted(data.glob("*.json")) if data.is_dir() else [data]


def _sessions(conversation: dict[str, Any], path: Path) -> Iterator[Session]:
    keys = (_SESSION_KEY.fullmatch(key) for key in conversation)
    for number in sorted(int(key[1]) for key in keys if key):
        key = f"session_{number}"
        date = parse_date(conversation[f"{key}_date_time"], f"{path}, {key}_date_time")
        yield Session(f"D{number}", [_turn(turn) for turn in list_field(conversation, key)], date)


def _turn(turn: dict[str, Any]) -> Turn:
    text = text_field(turn, "text")
    if caption := turn.get("blip_caption"):
        text = f"{text} [shares {caption}]"
    return Turn(text_field(turn, "dia_id"), text_field(turn, "speaker"), text)


def _case(case_id: str, question: dict[str, Any], turn_ids: Collection[str]) -> Case:
    number = int(question["category"])
    if number not in CATEGORIES:
        raise ValueError(f"category {number} is not one of 1 to 5")
    cited = _TURN_ID.findall(str(question.get("evidence") or ""))
    evidence = dict.fromkeys(f"D{int(session)}:{int(turn)}" for session, turn in cited)
    adversarial = CATEGORIES[number] == "adversarial"
    # An adversarial row's `adversarial_answer` is the trap, not the gold.
    answer = "The conversation does not say." if adversarial else text_field(question, "answer")
    gold = Gold(
        answer,
        CATEGORIES[number],
        [turn_id for turn_id in evidence if turn_id in turn_ids],
        unanswerable=adversarial,
    )
    return Case(case_id, Query(text_field(question, "question")), gold)
