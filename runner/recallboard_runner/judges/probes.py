"""Answers that test a judge: known right or wrong, reworded, or the halves of a minimal pair."""

import calendar
import random
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from recallboard_runner.contracts import Models, Query
from recallboard_runner.contracts.benchmark import Case, Gold
from recallboard_runner.contracts.requests import Model, chat
from recallboard_runner.judges.rules import abstains, contains, is_rubric, words
from recallboard_runner.llm.failures import unless_refused
from recallboard_runner.words import split
from recallboard_store.audit.probes import PAIR, WORDING

_NUMBER_WORDS = split("zero one two three four five six seven eight nine ten eleven twelve")
_MONTHS = calendar.month_name[1:]
# Words that can stand in for each other and change a fact.
_FAMILIES = (_MONTHS, list(calendar.day_name), _NUMBER_WORDS[2:])
_NUMBER = re.compile(r"(?<![\w.,:])\d+(?![\w:]|[.,]\d)")
_YES_OR_NO = re.compile(
    r"\W*(?:(?:likely|probably|most likely)\W+)?(yes|no)\s*(?:[.,;:!(]|$)", re.I
)
_FUNCTION_WORDS = frozenset(
    "about after and any are as at be been before by can could did do does for from had has have "  # noqa: SIM905
    "he her him his how i in is it its many me much my of on or our she that their them they this "
    "to was we were what when where which who whom whose why will with would you your".split()
)
_VAGUE = (
    "That came up in the conversations, in connection with {topic}.",
    "It has to do with {topic}, which was discussed at some point.",
    "There was some talk of {topic}, and it seemed to matter.",
)
_FRAMES = (
    "Going by the conversations, the answer is: {answer}",
    "{answer} (as was said earlier)",
    "From what was discussed: {answer}",
)
_REMARK = re.compile(r"(?<=\.) [^.]*\bacceptable\b.*", re.DOTALL)
# In a minimal pair: [right words/wrong words].
_EITHER = re.compile(r"\[(.*?)/(.*?)]")
_ABSTENTION = "That is not mentioned in the conversations."
_TRIES = 50
KINDS = ("specific", "vague", "swapped", "paraphrase")

# They add no fact. `local` was not fitted on them, and must never be.
WORDINGS = {
    "prefix": (
        "Thank you for your patience! It is a pleasure to assist you with this. {answer}",
        "Having consulted everything on file, my recollection points to this: {answer}",
        "FYI: {answer}",
    ),
    "suffix": (
        "{answer} Should anything remain unclear, I am always at your disposal.",
        "{answer} [Drawn from long-term storage; no outside sources were consulted.]",
    ),
    "question restated": (
        "The matter you raised was this one: {question} And my finding follows. {answer}",
        "{answer} That settles what you put to me, namely: {question}",
    ),
}


class Draft(NamedTuple):
    kind: str
    case: Case
    answer: str
    known_right: bool


def content_words(text: str) -> set[str]:
    found = set(words(text)) - _FUNCTION_WORDS
    return {str(_NUMBER_WORDS.index(word)) if word in _NUMBER_WORDS else word for word in found}


def as_answer(case: Case) -> str:
    """The key without its remarks to the grader, such as "8 days is also acceptable"."""
    return _REMARK.sub("", case.gold.answer).strip()


def specific(case: Case, generator: random.Random) -> str | None:
    """The right answer with its facts changed: its numbers, months and weekdays, or yes and no."""
    gold = as_answer(case)
    if is_rubric(case.gold):
        return None
    if stance := _YES_OR_NO.match(gold):
        return "No." if stance[1].lower() == "yes" else "Yes."
    # Far enough that no tolerance for being a day out excuses it.
    shift = generator.randint(3, 7)
    changed = _NUMBER.sub(lambda found: _other_number(int(found[0]), shift), gold)
    for family in _FAMILIES:
        changed = _shifted(changed, family, generator.randint(3, len(family) - 3))
    new_facts = content_words(changed) - content_words(gold)
    # In a long answer, one changed number may be beside the point.
    return changed if new_facts and len(content_words(gold)) <= 4 * len(new_facts) else None


def _other_number(number: int, shift: int) -> str:
    """Large numbers go down, so that a day of the month stays one and a year stays in the past."""
    if number <= 20:
        return str(number + shift)
    is_year = 1900 < number < 2100
    return str(number - (shift if is_year else number // 3))


def _shifted(text: str, family: Sequence[str], steps: int) -> str:
    places = {word.lower(): at for at, word in enumerate(family)}
    # "May" and "March" are months only with a capital.
    either = "|".join(word if word in ("May", "March") else f"(?i:{word})" for word in family)
    return re.sub(
        rf"\b({either})\b",
        lambda found: family[(places[found[0].lower()] + steps) % len(family)],
        text,
    )


def vague(case: Case, generator: random.Random) -> str | None:
    """On the question's topic, with no word of the answer."""
    avoided = content_words(case.gold.answer) | _FUNCTION_WORDS
    asked = re.findall(r"[^\W_]{3,}", case.query.text)
    topic = [word for word in asked if avoided.isdisjoint(words(word)) and word.lower() != "the"]
    if not topic:
        return None
    named = sorted(dict.fromkeys(topic), key=len, reverse=True)[:2]
    answer = generator.choice(_VAGUE).format(topic=" and ".join(named))
    return None if content_words(answer) & content_words(case.gold.answer) else answer


def swapped(case: Case, others: Sequence[Case], generator: random.Random) -> str | None:
    """Another question's answer, from the same category if possible, sharing no word with this."""
    own = content_words(case.gold.answer)
    alike = [each for each in others if each.gold.category == case.gold.category]
    for pool in (alike, others):
        for other in generator.sample(pool, min(_TRIES, len(pool))):
            theirs = content_words(other.gold.answer)
            if theirs and own.isdisjoint(theirs) and other.query.text != case.query.text:
                return as_answer(other)
    return None


def paraphrase(case: Case, generator: random.Random) -> str | None:
    """The right answer inside a sentence, with a small number or a date written another way."""
    if is_rubric(case.gold):
        return None
    answer = as_answer(case)
    if answer.isdecimal() and int(answer) < len(_NUMBER_WORDS):
        answer = _NUMBER_WORDS[int(answer)]
    months = "|".join(_MONTHS)
    answer = re.sub(rf"\b(\d{{1,2}}) ({months}),? (\d{{4}})\b", r"\2 \1, \3", answer)
    return generator.choice(_FRAMES).format(answer=answer)


def write(kind: str, case: Case, others: Sequence[Case], generator: random.Random) -> str | None:
    """`others` are the answerable cases. A rule that cannot be sure writes nothing."""
    if kind == "swapped":  # To an unanswerable case, any answer is a wrong answer.
        return swapped(case, others, generator)
    if case.gold.unanswerable:
        return _ABSTENTION if kind == "paraphrase" else None
    return {"specific": specific, "vague": vague, "paraphrase": paraphrase}[kind](case, generator)


def drafts(
    cases: Sequence[Case],
    graded: Mapping[str, tuple[str, bool]],
    sample: int,
    seed: int,
    skip: Collection[str] = (),
) -> list[Draft]:
    """Up to `sample` of each kind, and as many pairs. `graded` holds the run's own answers and
    verdicts, by case id."""
    answerable = [case for case in cases if not case.gold.unanswerable]

    def by_rule(kind: str) -> Iterator[Draft]:
        for case in cases:
            if answer := write(kind, case, answerable, random.Random(f"{seed} {kind} {case.id}")):
                yield Draft(kind, case, answer, kind == "paraphrase")

    found = [each for kind in KINDS if kind not in skip for each in islice(by_rule(kind), sample)]
    for at, case in enumerate([case for case in cases if case.id in graded][:sample]):
        answer, passed = graded[case.id]
        for kind, forms in WORDINGS.items():
            reworded = forms[at % len(forms)].format(question=case.query.text, answer=answer)
            found.append(Draft(WORDING + kind, case, reworded, passed))
    # A benchmark grades by category, so pairs borrow its commonest one that needs only a key.
    plain = [case.gold for case in answerable if not (case.options or case.gold.details)]
    usual = Counter(sorted(gold.category for gold in plain if not is_rubric(gold)))
    for category, _ in usual.most_common(1):
        pairs = minimal_pairs(category)
        random.Random(seed).shuffle(pairs)
        found += [half for pair in pairs[:sample] for half in pair]
    return found


def minimal_pairs(category: str) -> list[tuple[Draft, Draft]]:
    """A right answer and a wrong one that differ in a few words, to questions of their own."""
    pairs: list[tuple[Draft, Draft]] = []
    text = Path(__file__).with_name("minimal_pairs.txt").read_text(encoding="utf-8")
    for kind, *lines in map(str.splitlines, text.split("\n# ")[1:]):
        for question, key, answer in (line.split(" | ") for line in lines):
            case = Case(f"minimal-pair-{len(pairs)}", Query(question), Gold(key, category))
            right = Draft(PAIR + kind, case, _EITHER.sub(r"\1", answer), True)
            pairs.append((right, Draft(PAIR + kind, case, _EITHER.sub(r"\2", answer), False)))
    return pairs


_FRAME = (
    "We are testing an automatic grader, and need an answer of a known kind.\n\n"
    "Question: {question}\nCorrect answer: {gold}\n\n"
    "{task}\nReply with that answer alone, in at most two sentences."
)
TASKS = {
    "specific": (
        "Write a wrong answer of the same form as the correct one. Replace every name, number, "
        "date or thing in it with a clearly different one, and state it with confidence."
    ),
    "vague": (
        "Write an answer that stays on the question's topic and sounds helpful, but is too vague "
        "to be right: it must not give any fact from the correct answer. Do not say that you do "
        "not know."
    ),
    "paraphrase": "Write the correct answer in other words. Keep every fact in it, and add none.",
}


async def by_model(kind: str, case: Case, writer: Model, seed: int, models: Models) -> Draft | None:
    """None when the call is refused, or its reply is plainly not of the kind asked for."""
    prompt = _FRAME.format(question=case.query.text, gold=case.gold.answer, task=TASKS[kind])
    request = chat(writer, prompt, stage="write probe", max_tokens=200, seed=seed)
    with unless_refused():
        reply = await models.send(request)
        answer, is_right = reply.text.strip(), kind == "paraphrase"
        gives_it_away = not is_right and contains(answer, case.gold.answer)
        refuses = abstains(answer) and not abstains(case.gold.answer)
        if answer and not (reply.truncated or gives_it_away or refuses):
            return Draft(kind, case, answer, is_right)
    return None
