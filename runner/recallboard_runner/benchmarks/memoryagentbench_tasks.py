"""MemoryAgentBench's tasks, and how each is scored."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Literal

from recallboard_runner.benchmarks.grading import numbered, numbers_up_to, together
from recallboard_runner.benchmarks.records import whole_file
from recallboard_runner.contracts import Recalled
from recallboard_runner.contracts.benchmark import Ask, Case, Verdict, yes_or_no
from recallboard_runner.judges.rules import abstains, contains, normalise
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


CATALOGUE = "entity2id.json"

_BRACKETED = re.compile(r"\([^()]*\)")
_LIST_ITEM = re.compile(r"^[ \t]*(?:\d+[.)]|[-*•][ \t])(.*)", re.MULTILINE)
_CUTOFF = 5


def catalogue_beside(split: Path) -> Path | None:
    folders = [split.parent, *([split.parent.parent] if split.parent.name == "data" else [])]
    return next((each / CATALOGUE for each in folders if (each / CATALOGUE).is_file()), None)


def titles_of(ids: Sequence[str], catalogue: Path) -> list[str]:
    titles = _titles(catalogue)
    if missing := [each for each in ids if each not in titles]:
        raise InputError(f"{catalogue} has no film with the id {missing[0][:40]}. Fetch it again.")
    return [titles[each] for each in ids]


def recall(answer: str, wanted: Sequence[str], catalogue: Path) -> float:
    """The share of the wanted films that are among the first five recommended."""
    from rapidfuzz.distance import Levenshtein
    from rapidfuzz.process import extractOne

    known = [title.lower() for title in _titles(catalogue).values()]
    listed = _LIST_ITEM.findall(answer) or answer.split("\n" if "\n" in answer.strip() else ",")
    given = [title for each in listed if (title := _tidy(each).lower())][:_CUTOFF]
    matches = (extractOne(title, known, scorer=Levenshtein.distance) for title in given)
    nearest = {match[0] for match in matches if match}
    return sum(title.lower() in nearest for title in wanted) / len(wanted)


@lru_cache(maxsize=1)
def _titles(catalogue: Path) -> dict[str, str]:
    """Entities are addresses, such as <http://dbpedia.org/resource/Some_Title_(1999_film)>."""
    return {
        str(number): _tidy(re.sub(r"[_>-]", " ", entity.rpartition("/")[2]))
        for entity, number in whole_file(catalogue).fields().items()
    }


def _tidy(title: str) -> str:
    return " ".join(_BRACKETED.sub("", title).split())


_AFTER_ANSWER = re.compile(r"answer:(?:\s*?answer:)?(.*)", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
# Formats that the official prompts ask for, and that its exact match then fails.
_ASKED_FOR = re.compile(r'^\W*label:(.*)|"answer"\s*:\s*"([^"]*)"', re.IGNORECASE)


def verdict(case: Case, score: float, reply: str | None = None, supported: bool = True) -> Verdict:
    task, score = task_of(case.gold.category), float(score)
    metrics = {task.metric: score, f"{task.split}/{task.name}": score}
    return Verdict(score == 1, score, reply, metrics, supported=supported)


def grade(case: Case, output: str, *, upstream: bool) -> Verdict:
    task, details = task_of(case.gold.category), case.gold.details
    accepted = details.get("answers") or [case.gold.answer]
    if task.metric in ("judged_accuracy", "summary_f1"):
        return verdict(case, 0, "This task needs a model as its judge.", supported=False)
    if task.metric == "film_recall@5":
        catalogue = Path(details.get("catalogue", ""))
        if not catalogue.is_file():
            reason = f"This task needs {CATALOGUE} beside the data."
            return verdict(case, 0, reason, supported=False)
        return verdict(case, recall(output, accepted, catalogue))
    marked = _AFTER_ANSWER.search(output)
    answer_line = marked[1] if marked else output.partition("\n")[0]
    candidates = [answer_line, output] if task.whole_output else [answer_line]
    exact = task.metric == "exact_match"
    if not exact and not upstream:
        return verdict(case, any(_states(each, gold) for each in candidates for gold in accepted))
    if not upstream and (asked_for := _ASKED_FOR.search(output)):
        candidates.append(asked_for[1] or asked_for[2] or "")
    pairs = product(map(normalise, accepted), map(normalise, candidates))
    return verdict(case, any(gold == said if exact else gold in said for gold, said in pairs))


def answer_recalled(case: Case, recalled: Sequence[Recalled]) -> dict[str, float]:
    """The data names no evidence, so this is what a retrieval-only run can show."""
    task = task_of(case.gold.category)
    # An event's answer is a paraphrase, which the text does not contain.
    if task.metric != "substring_match" or not task.whole_output:
        return {}
    accepted = case.gold.details.get("answers") or [case.gold.answer]
    found = any(contains(item.text, gold) for item in recalled for gold in accepted)
    return {"answer_recalled": float(found)}


def _states(answer: str, gold: str) -> bool:
    """In whole words, and outside any refusal: "No information is given" does not answer "no"."""
    if abstains(answer) and not abstains(gold):
        answer = " ".join(each for each in _SENTENCE_END.split(answer) if not abstains(each))
        # A refusal may begin with a bare "No."
        if normalise(gold) == "no":
            return False
    return contains(answer, gold)


_NUMBERS_ONLY = "Reply with their numbers alone, separated by commas, or with the word none."
PROMPTS = {
    "summary_fluency": (
        "Text: {answer}\n\n"
        "Is the text coherent and readable, with no gibberish and no needless repetition? A last "
        "sentence that is cut short does not count against it.\nReply with one word, yes or no."
    ),
    "summary_recall": (
        "Here are the key points of a book, and a summary of it.\n\n"
        "Key points:\n{points}\n\nSummary: {answer}\n\n"
        f"Which key points does the summary convey, at least for the most part? {_NUMBERS_ONLY}"
    ),
    "summary_precision": (
        "Here is a reference summary of a book, and the sentences of another summary.\n\n"
        "Reference: {gold}\n\nSentences:\n{sentences}\n\n"
        "Which sentences does the reference bear out? Minor details that it lacks do not matter; "
        f"major events that it lacks or contradicts do. {_NUMBERS_ONLY}"
    ),
}
_SUMMARY_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!\bMr\.)(?<!\bMrs\.)(?<!\bDr\.)(?<!\bSt\.)\s+|\n+"
)


async def grade_summary(case: Case, summary: str, ask: Ask) -> Verdict:
    sentences = [each for each in _SUMMARY_SENTENCE_END.split(summary) if each.strip()]
    if not sentences:
        return verdict(case, 0, "The summary is empty.")

    async def fluency() -> float:
        return yes_or_no(await ask("summary_fluency", answer=summary))

    async def share(rule: str, field: str, items: list[str], **fields: str) -> float:
        fields[field] = numbered(items)
        reply = await ask(rule, max_tokens=16 + 4 * len(items), **fields)
        return len(numbers_up_to(reply, len(items))) / len(items)

    conveyed = share("summary_recall", "points", case.gold.details["keypoints"], answer=summary)
    borne_out = share("summary_precision", "sentences", sentences, gold=case.gold.answer)
    fluent, recall, precision = await together([fluency(), conveyed, borne_out])
    f1 = 2 * precision * recall / (precision + recall) if precision else 0.0
    reply = f"Fluent: {'yes' if fluent else 'no'}. Recall {recall:.2f}, precision {precision:.2f}."
    return verdict(case, f1 * fluent, reply)
