"""MemoryAgentBench's tasks, each known by the start of a row's `metadata.source`."""

from dataclasses import dataclass
from typing import Literal

from recallboard_store.errors import InputError

Metric = Literal["substring_match", "exact_match", "film_recall@5", "judged_accuracy", "summary_f1"]
Layout = Literal["prose", "lines", "examples", "chats"]


@dataclass(frozen=True)
class Task:
    split: str
    name: str
    metric: Metric
    layout: Layout
    # The official limit. It matters: a substring match rewards listing every candidate.
    answer_tokens: int
    instructions: str
    # Whether the whole output counts too, or only the answer line within it.
    whole_output: bool = True


_RETRIEVAL, _LEARNING = "accurate_retrieval", "test_time_learning"
_LONG_RANGE, _CONFLICTS = "long_range_understanding", "conflict_resolution"
_BRIEFLY = "Reply with the answer alone, in a few words."
_FACTS = (
    "The facts are numbered. Where two conflict, the higher number holds. Go by these facts even "
    f"where the real world differs. {_BRIEFLY}"
)
_EVENT = "Reply with the event that happens next, copied word for word from the options."
_LABEL = "The examples pair texts with numeric labels. Reply with this text's label alone."
_FILMS = (
    "Recommend 20 films for the user in this conversation, best first, as a numbered list of "
    "titles with nothing else."
)
_CHOICE = "Choose one of the options, and give it exactly as it is written, with its letter."

_TASKS = {
    "ruler_qa1": Task(_RETRIEVAL, "single-hop", "substring_match", "prose", 50, _BRIEFLY),
    "ruler_qa2": Task(_RETRIEVAL, "multi-hop", "substring_match", "prose", 50, _BRIEFLY),
    "longmemeval": Task(_RETRIEVAL, "chats", "judged_accuracy", "chats", 50, _BRIEFLY),
    "eventqa": Task(_RETRIEVAL, "events", "substring_match", "prose", 40, _EVENT, False),
    "icl_": Task(_LEARNING, "labels", "exact_match", "examples", 20, _LABEL, False),
    "recsys": Task(_LEARNING, "films", "film_recall@5", "prose", 300, _FILMS),
    "infbench_sum": Task(_LONG_RANGE, "summary", "summary_f1", "prose", 1200, "Write the summary."),
    "detective": Task(_LONG_RANGE, "detective", "exact_match", "prose", 2000, _CHOICE),
    "factconsolidation_sh": Task(_CONFLICTS, "single-hop", "substring_match", "lines", 10, _FACTS),
    "factconsolidation_mh": Task(_CONFLICTS, "multi-hop", "substring_match", "lines", 10, _FACTS),
}


def task_of(source: str, place: str = "A case") -> Task:
    for start, task in _TASKS.items():
        if source.startswith(start):
            return task
    raise InputError(
        f"{place} has the source '{source[:60]}', which has no scorer. "
        f"Known sources start with: {', '.join(_TASKS)}."
    )
