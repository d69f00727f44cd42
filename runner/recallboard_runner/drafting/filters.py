"""Asks for a draft and decides whether it is kept. Examples let small models follow the form."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from recallboard_runner import drafting as passages
from recallboard_runner.benchmarks.custom import plain
from recallboard_runner.contracts import NOT_MENTIONED
from recallboard_runner.contracts.requests import Model, Request
from recallboard_runner.drafting import Line, Passage, share_in, states, terms
from recallboard_runner.judges.rules import abstains


class Prompt(NamedTuple):
    instructions: str
    # What the model is given, and the reply that is wanted.
    examples: dict[str, str]
    max_tokens: int
    stage: str = "write"

    def request(self, model: Model, text: str) -> Request:
        messages = [{"role": "system", "content": self.instructions}]
        for given, wanted in self.examples.items():
            messages += [{"role": "user", "content": given}]
            messages += [{"role": "assistant", "content": wanted}]
        messages.append({"role": "user", "content": text})
        body = {"messages": messages, "max_tokens": self.max_tokens, "temperature": 0.0}
        return Request(model, self.stage, body)


_RULES = (
    " Copy quotes exactly. Name the person, and ask in other words than the message uses, in its "
    "language. If there is nothing to ask, reply NONE."
)
_BEAGLE = "Tariq: Thanks! Busy week. We adopted a beagle and called him Biscuit. How are you?"
_BAKERY = "Ines: I know, right? I start at the bakery next month, so no more night shifts."
_LISBON = "Wen: Sounds fun. I flew to Lisbon with my sister and we ate sardines every night."
_TWO_PETS = f"{_BEAGLE}\nTariq: The new parrot keeps copying the doorbell."
_TWO_CITIES = f"{_LISBON}\nWen: Just back from Oslo, and still cold."
_NEW_JOB = f"{_BAKERY}\nInes: I left that place, and I am at the library these days."
# A small model may carry these over into its own question.
EXAMPLE_NAMES = terms("Tariq Biscuit beagle Ines Wen Lisbon Portugal Oslo sardines")

WRITE = {
    passages.FACT: Prompt(
        "Write a quiz question about one fact in the message. The answer is one to four words "
        "from the quote." + _RULES,
        {
            _BEAGLE: "Quote: called him Biscuit\nAnswer: Biscuit\n"
            "Question: What is the name of Tariq's dog?",
            _BAKERY: "Quote: I start at the bakery\nAnswer: the bakery\n"
            "Question: Where is Ines's new job?",
            _LISBON: "Quote: we ate sardines\nAnswer: sardines\n"
            "Question: Which food did Wen enjoy in Portugal?",
        },
        max_tokens=120,
    ),
    passages.TIME: Prompt(
        "Quote the piece of news in the message exactly. Then name its topic in other words than "
        "the message uses. If there is no news, reply NONE.",
        {
            _BEAGLE: "Quote: We adopted a beagle\nTopic: getting a new dog",
            _BAKERY: "Quote: I start at the bakery\nTopic: a new job making bread",
            _LISBON: "Quote: I flew to Lisbon with my sister\nTopic: a family trip to Portugal",
        },
        max_tokens=80,
    ),
    passages.ACROSS: Prompt(
        "Write a quiz question that needs both messages. The answer joins a few words from each."
        + _RULES,
        {
            _TWO_PETS: "Quote: adopted a beagle\nQuote: The new parrot\n"
            "Answer: a beagle and a parrot\nQuestion: Which pets does Tariq have?",
            _TWO_CITIES: "Quote: flew to Lisbon\nQuote: back from Oslo\n"
            "Answer: Lisbon and Oslo\nQuestion: Which cities has Wen visited?",
        },
        max_tokens=160,
    ),
    passages.CHANGED: Prompt(
        "If the second message changes a fact of the first, write a quiz question about how it is "
        "now. The answer is a few words from the second." + _RULES,
        {
            _NEW_JOB: "Quote: I start at the bakery\nQuote: I am at the library\n"
            "Answer: the library\nQuestion: Where does Ines work now?",
            f"{_BEAGLE}\nTariq: Biscuit loves the park.": "NONE",
        },
        max_tokens=160,
    ),
    passages.UNANSWERABLE: Prompt(
        "Write a quiz question about a detail that the message does not give." + _RULES,
        {
            _BEAGLE: "Question: How much did Tariq pay for his dog?",
            _LISBON: "Question: Which hotel did Wen stay at in Portugal?",
        },
        max_tokens=60,
    ),
}
READ = Prompt(
    "Answer the question with a few words from the messages. The question may put things in other "
    "words. Only if the messages hold no answer, reply: Not mentioned.",
    # With the refusal last, a small model refuses most questions that do have an answer.
    {
        "Bo: I sold my van.\nQuestion: Who is Bo's dentist?": "Not mentioned.",
        "[4 June 2021] Wen: Off to Oslo!\n"
        "Question: On what date did Wen mention a trip?": "4 June 2021",
        "Tariq: We adopted a beagle.\nQuestion: What kind of pet does Tariq have?": "a beagle",
        "Ines: I start at the bakery.\nQuestion: Where is Ines's new job?": "the bakery",
    },
    max_tokens=40,
    stage="check",
)
GUESS = Prompt(
    "Give your best guess, in a few words. Always guess.",
    {"Question: Which drink does Tariq have each morning?": "coffee"},
    max_tokens=20,
    stage="guess",
)


# Why a draft is dropped, in the order of the checks. The last four need the model.
REASONS = {
    "nothing_to_ask": "The model found nothing to ask",
    "unreadable": "The reply was not in the form asked for",
    "quote_not_in_log": "The quoted evidence is not in the log",
    "answer_not_in_evidence": "The answer's words are not in the evidence",
    "not_standalone": "The question is vague, or gives its answer away",
    "repeats_evidence": "The question repeats the evidence's words",
    "ambiguous": "Another day fits the question as well",
    "duplicate": "Another question asks the same",
    "does_not_follow": "Shown the evidence, the model gave another answer",
    "answerable": "Meant to be unanswerable, but the model answered it from the log",
    "wrong_category": "One message is enough, or the fact did not change",
    "guessable": "The model answered without the evidence",
}
# The most of a question's content words that may come from its evidence.
MOST_REPEATED = 0.5
# Agreement must be close to keep a draft, and a loose guess is enough to drop one.
_AGREES, _GUESSES = 0.75, 0.5
_MOST_ANSWER_WORDS = 12
_NEAREST_LINES = 4
_FIELD = re.compile(r"^\W*(quote|answer|question|topic)[ \d*_]*:[ *_]*(.+)$", re.I | re.MULTILINE)
# A question must make sense to someone who has not seen the prompt.
_NEEDS_THE_PROMPT = re.compile(
    r"\b((the|this|that) (\w+ )?(message|quote|speaker)s?|your?)\b", re.I
)


@dataclass
class Draft:
    passage: Passage
    question: str = ""
    answer: str = ""
    quotes: list[str] = field(default_factory=list)
    # The part of the question that the model worded.
    worded: str = ""
    dropped: str | None = None

    @property
    def evidence(self) -> Sequence[Line]:
        lines, category = self.passage.lines, self.passage.category
        return {passages.UNANSWERABLE: (), passages.CHANGED: lines[-1:]}.get(category, lines)


def read_draft(passage: Passage, reply: str) -> Draft:
    """With the checks that cost nothing applied."""
    found = [(name.lower(), text.strip(' \t\r"“”*')) for name, text in _FIELD.findall(reply)]
    first = dict(reversed(found))
    quotes = [text for name, text in found if name == "quote"][: len(passage.lines)]
    answer, worded = first.get("answer", "").rstrip("."), first.get("question", "")
    draft = Draft(passage, worded, answer, quotes, worded)
    if passage.category == passages.TIME:
        # Asked this way the date is known, where "last week" would need the model's arithmetic.
        [line], draft.worded = passage.lines, first.get("topic", "").rstrip(".")
        draft.question = f"On what date did {line.who} mention {draft.worded}?"
        draft.answer = line.day
    elif passage.category == passages.UNANSWERABLE:
        draft.answer, draft.quotes = NOT_MENTIONED, []
    declined = not found and "none" in reply.casefold()
    draft.dropped = "nothing_to_ask" if declined else next(_faults(draft), None)
    return draft


def _faults(draft: Draft) -> Iterator[str]:
    category, lines, chats = draft.passage.category, draft.passage.lines, draft.passage.chats
    quoted = () if category == passages.UNANSWERABLE else lines
    too_long = len(draft.answer.split()) > _MOST_ANSWER_WORDS
    if not draft.worded or not draft.answer or too_long or len(draft.quotes) < len(quoted):
        yield "unreadable"
    for quote, line in zip(draft.quotes, quoted, strict=True):
        if not terms(quote) or plain(quote).strip(".!?,…") not in plain(line.message.text):
            yield "quote_not_in_log"
    answer, asked = terms(draft.answer), terms(draft.worded) - chats.names
    if quoted and category != passages.TIME:
        said = frozenset().union(*(line.terms for line in draft.evidence))
        if share_in(answer, said) < _AGREES:
            yield "answer_not_in_evidence"
        if states(draft.question, draft.answer, _GUESSES):
            yield "not_standalone"
    borrowed = (asked & EXAMPLE_NAMES).difference(*(line.terms for line in lines))
    if not asked or borrowed or _NEEDS_THE_PROMPT.search(draft.question):
        yield "not_standalone"
    if any(share_in(asked, line.terms) > MOST_REPEATED for line in lines):
        yield "repeats_evidence"
    if category == passages.TIME and any(
        other.day != lines[0].day and other.who == lines[0].who and asked <= other.terms
        for other in chats.similar(asked)
    ):
        yield "ambiguous"
    if category == passages.CHANGED and share_in(answer, lines[0].terms) >= _AGREES:
        yield "wrong_category"


class Check(NamedTuple):
    """One question to the model, which never sees the draft's answer."""

    prompt: Prompt
    text: str
    reason: str
    fails: Callable[[str], bool]


def checks(draft: Draft) -> list[Check]:
    """A draft is dropped at the first that fails, so the later ones are not paid for."""
    category, lines = draft.passage.category, draft.passage.lines
    dated = category in (passages.TIME, passages.CHANGED)
    whole = category == passages.UNANSWERABLE

    def reading(shown: Sequence[Line], reason: str, fails: Callable[[str], bool]) -> Check:
        text = "".join(f"{line.shown(dated=dated, whole=whole)}\n" for line in shown)
        return Check(READ, f"{text}Question: {draft.question}", reason, fails)

    def agrees(reply: str) -> bool:
        return not abstains(reply) and states(reply, draft.answer, _AGREES)

    def guessed(reply: str) -> bool:
        return states(reply, draft.answer, 1 if category == passages.TIME else _GUESSES)

    if category == passages.UNANSWERABLE:
        nearest = draft.passage.chats.similar(terms(draft.question)).most_common(_NEAREST_LINES)
        shown = list(dict.fromkeys([*lines, *(line for line, _ in nearest)]))
        return [reading(shown, "answerable", lambda reply: not abstains(reply))]
    found = [reading(lines, "does_not_follow", lambda reply: not agrees(reply))]
    if category == passages.ACROSS:
        found += [reading([line], "wrong_category", agrees) for line in lines]
    if category == passages.CHANGED:
        found += [reading(lines[:1], "wrong_category", lambda old: abstains(old) or agrees(old))]
    return [*found, Check(GUESS, f"Question: {draft.question}", "guessable", guessed)]
