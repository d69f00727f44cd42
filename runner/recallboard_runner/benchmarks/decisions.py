"""The datasets of agent-memory-sdk: should a memory replay, restore, verify or stay silent?"""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from recallboard_runner import options
from recallboard_runner.benchmarks.grading import similarity
from recallboard_runner.benchmarks.records import Node, file_records
from recallboard_runner.contracts import Query, Recalled, Session, Turn
from recallboard_runner.contracts.benchmark import Benchmark, Case, Gold, History, Response, Verdict
from recallboard_runner.files import JSON_SUFFIXES, bare_name, data_files
from recallboard_runner.files.values import as_texts
from recallboard_store.errors import InputError
from recallboard_store.metrics.benchmark_metrics import ACTIONS

# The SDK compares only this much of an expected query.
_SDK_PREFIX = 20


def _sessions(name: str, dataset: Node) -> Iterator[Session]:
    """A memory outside any session is a session of its own: its neighbours are unrelated."""
    groups = [
        *([event] for event in dataset.get("events")),
        *(list(session.get("events")) for session in dataset.get("sessions")),
        *([memory] for memory in dataset.get("memories")),
    ]
    for number, events in enumerate(groups, 1):
        turns = [_turn(f"{name}:{number}.{at}", event) for at, event in enumerate(events, 1)]
        yield Session(f"{name}:{number}", turns)


def _turn(turn_id: str, event: Node) -> Turn:
    query, response = event.get("query").text(), event.get("response").text()
    if not query and not response:
        raise event.fault("has neither 'query' nor 'response'")
    stated = {
        "query": query,
        "response": response,
        "type": event.get("type").text().lower() or None,
        "scope": event.get("scope").text().lower() or None,
        "tags": as_texts(event.get("tags").value) or None,
        "confidence": event.get("confidence").number(),
        "requires_verification": event.get("requires_verification").flag(),
        "ttl": event.get("ttl").value,
    }
    meta = {key: value for key, value in stated.items() if value is not None}
    return Turn(turn_id, "", f"{query}\n{response}".strip(), meta=meta)


def _case(name: str, question: Node, stored: Sequence[Turn], upstream: bool) -> Case:
    expected = question.get("expected_action")
    if (action := expected.text().lower()) and action not in ACTIONS:
        raise InputError(f"{expected.place} is '{action[:40]}'. Write one of {', '.join(ACTIONS)}.")
    content = question.get("expected_content").text()
    queries = question.get("expected_memory_queries").texts()
    if not (action or content or queries or upstream):
        raise InputError(
            f"{question.place} expects nothing, so it cannot be scored. Give it "
            "'expected_action', 'expected_content' or 'expected_memory_queries'."
        )
    relevant = {
        turn.id: turn.meta["query"] for each in queries for turn in _named(each, stored, upstream)
    }
    gold = Gold(
        answer=action or content or "; ".join(queries),
        category=action or question.get("difficulty").text() or "medium",
        turn_ids=list(relevant),
        details={
            "action": action,
            "content": content,
            "queries": list(relevant.values()) or queries,
            "flagged": [turn.id for turn in stored if turn.meta.get("requires_verification")],
        },
    )
    return Case(name, Query(question["query"].text()), gold, action="decide")


def _named(query: str, stored: Sequence[Turn], upstream: bool) -> list[Turn]:
    """The memories that an expected query means: by all of it if possible, else by its start."""
    wanted = query.lower()

    def starting(start: str) -> list[Turn]:
        return [turn for turn in stored if turn.meta["query"].lower().startswith(start)]

    if upstream:
        return starting(wanted[:_SDK_PREFIX])
    same = [turn for turn in starting(wanted) if turn.meta["query"].lower() == wanted]
    return same or starting(wanted) or starting(wanted[:_SDK_PREFIX])


_LENIENT = {
    "replay": {"replay"},
    "restore": {"restore", "replay", "verify"},
    "verify": {"verify", "restore"},
    "none": {"none"},
}
# The SDK's code accepts more than its manual, above, says.
_SDK_LENIENT = _LENIENT | {"replay": {"replay", "restore"}, "verify": _LENIENT["restore"]}
_CUTOFFS = (1, 3, 5)
# The first of these that a case has says whether it is correct.
_DECIDING = ("exact_accuracy", "content_recall", "mrr")


def _action_by_threshold(case: Case, response: Response, options: Any) -> str:
    """Decides for a memory that only ranks, from its best hit and never from the gold action."""
    if not response.recalled:
        return "none"
    best = response.recalled[0]
    if options.threshold_on == "overlap":
        # Memories score on scales of their own, and overlap runs from 0 to 1 for all of them.
        score = max(similarity(case.query.text, line) for line in best.text.split("\n"))
    elif best.score is None:
        raise InputError("This memory returns no scores. Use benchmark.threshold_on=overlap.")
    else:
        score = best.score
    if score < options.restore_threshold:
        return "none"
    if best.source_ids and set(best.source_ids) <= set(case.gold.details["flagged"]):
        return "verify"
    return "replay" if score >= options.replay_threshold else "restore"


def _metrics(
    case: Case, recalled: Sequence[Recalled], action: str | None, upstream: bool
) -> dict[str, float]:
    """A failed case has no action."""
    expected, metrics = case.gold.details["action"], {}
    if expected:
        accepted = (_SDK_LENIENT if upstream else _LENIENT)[expected]
        metrics["exact_accuracy"] = float(action == expected)
        metrics["lenient_accuracy"] = float(action in accepted)
        for constant in ACTIONS:
            metrics[f"best_constant_exact|{constant}"] = float(constant == expected)
            metrics[f"best_constant_lenient|{constant}"] = float(constant in accepted)
    content, queries = case.gold.details["content"], case.gold.details["queries"]
    if expected and not content and not queries:
        return metrics
    used = action not in (None, "none")
    shown = recalled[: _CUTOFFS[-1]]
    if upstream:  # The SDK scores only what its decision hands over.
        shown = shown[:1] if action in ("replay", "verify") else shown if used else []
    if content:
        found = any(_has_content(content, item.text, upstream) for item in shown)
        metrics |= {"content_recall": float(found), "action_accuracy": float(used)}
    elif upstream:
        metrics |= {"content_recall": float(used), "action_accuracy": float(action is not None)}
    if queries:
        rank = next((at for at, item in enumerate(shown, 1) if _is_expected(case, item)), None)
    elif upstream:
        rank = 1 if metrics["content_recall"] else None
    else:
        return metrics
    metrics["mrr"] = 1 / rank if rank else 0.0
    return metrics | {f"memory_recall@{k}": float(rank is not None and rank <= k) for k in _CUTOFFS}


def _has_content(content: str, text: str, upstream: bool) -> bool:
    # Split on spaces, as the SDK does, "Paris." does not have "Paris".
    word = r"\S+" if upstream else r"\w+"
    wanted, present = (set(re.findall(word, each.lower())) for each in (content, text))
    return bool(wanted) and 2 * len(wanted & present) >= len(wanted)


def _is_expected(case: Case, item: Recalled) -> bool:
    if item.source_ids:
        return not set(item.source_ids).isdisjoint(case.gold.turn_ids)
    return any(query.lower() in item.text.lower() for query in case.gold.details["queries"])


class Decisions(Benchmark):
    class Options(options.Options):
        scoring: Literal["corrected", "upstream"] = Field(
            "corrected", description="upstream: the SDK's wider lenient rule and its recall rules"
        )
        shared_memory: bool = Field(
            False, description="One memory for all the files, as the SDK's own command has"
        )
        threshold_on: Literal["overlap", "score"] = Field(
            "overlap",
            description="For a memory that makes no decisions: the best hit's word overlap with "
            "the query, or the memory's own score for it",
        )
        replay_threshold: float = Field(0.85, description="From here up, the best hit is replayed")
        restore_threshold: float = Field(0.5, description="Below this, the action is none")

        @model_validator(mode="after")
        def _in_order(self) -> Self:
            if self.restore_threshold > self.replay_threshold:
                raise ValueError("restore_threshold cannot be above replay_threshold")
            return self

    licence = "your own files; the SDK's four datasets are MIT"
    local_names = ("decisions",)
    needs_reader = False
    default_judge = "rule"

    @property
    def variant(self) -> str | None:
        chosen = {"upstream": self._upstream, "shared-memory": self.options.shared_memory}
        return "+".join(name for name, on in chosen.items() if on) or None

    @property
    def _upstream(self) -> bool:
        return bool(self.options.scoring == "upstream")

    def files(self, data: Path) -> list[Path]:
        # In plain name order, as the SDK runs them.
        found = sorted(data_files(data, JSON_SUFFIXES)) if data.is_dir() else [data]
        if not found:
            raise InputError(f"{data} has no JSON files. Give a dataset file, or a folder of them.")
        return found

    def histories(self, data: Path) -> Iterator[History]:
        steps: list[Session | Case] = []
        names: set[str] = set()
        for path in self.files(data):
            for dataset in file_records(path):
                name = dataset.get("name").text() or bare_name(path)
                name = f"{name}#{len(names) + 1}" if name in names else name
                names.add(name)
                steps += _sessions(name, dataset)
                stored = [turn for each in History(name, steps).sessions for turn in each.turns]
                if not (questions := list(dataset.get("questions")) or list(dataset.get("cases"))):
                    raise dataset.fault("has neither 'cases' nor 'questions'")
                for index, question in enumerate(questions):
                    steps.append(_case(f"{name}_{index}", question, stored, self._upstream))
                if not self.options.shared_memory:
                    yield History(name, steps)
                    steps = []
        if self.options.shared_memory:
            yield History("all", steps)

    def grade(self, case: Case, response: Response) -> Verdict:
        decision = response.decision
        action = decision.action if decision else _action_by_threshold(case, response, self.options)
        metrics = _metrics(case, response.recalled, action, self._upstream)
        deciding = next(metrics[name] for name in _DECIDING if name in metrics)
        tags = {"action": action, "decided_by": "memory" if decision else "threshold"}
        return Verdict(correct=deciding > 0, metrics=metrics, tags=tags, answer=action)

    def metrics_on_error(self, case: Case) -> Mapping[str, float]:
        return _metrics(case, [], None, self._upstream)
