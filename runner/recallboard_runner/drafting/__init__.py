"""Drafts questions from chat logs. docs/guides/logs.md shows the way."""

import math
import random
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property

from recallboard_runner.chatlogs import Transcript
from recallboard_runner.chatlogs.batches import Message
from recallboard_runner.judges.rules import contains
from recallboard_runner.words import COMMON_WORDS, stems
from recallboard_store.format.manifest import content_hash


@cache
def _function_words() -> frozenset[str]:
    return frozenset(stems(" ".join(COMMON_WORDS)))


def terms(text: str) -> frozenset[str]:
    """The content words, stemmed as keyword search stems them."""
    return frozenset(stems(text)) - _function_words()


def share_in(words: frozenset[str], others: frozenset[str]) -> float:
    return len(words & others) / len(words) if words else 0.0


def states(reply: str, answer: str, share: float) -> bool:
    """Whether the reply has the answer, or at least `share` of its content words."""
    return contains(reply, answer) or share_in(terms(answer), terms(reply)) >= share


FACT, ACROSS, TIME = "single-fact", "across-sessions", "time"
CHANGED, UNANSWERABLE = "changed-fact", "unanswerable"
CATEGORIES = (FACT, ACROSS, TIME, CHANGED, UNANSWERABLE)
_MIX = (FACT, TIME, ACROSS, FACT, UNANSWERABLE, FACT, TIME, CHANGED)

_LONGEST_EXCERPT = 200
_LONGEST_SHOWN = 1000
_SENTENCE_END = re.compile(r"(?<=[.!?]) |(?<=[。！？])")  # noqa: RUF001
_FEWEST_TERMS = 3
# Of a long log, only this many messages are weighed as passages.
_MOST_WEIGHED = 5000
# These only favour a passage, so logs in other languages lose nothing.
_ABOUT_ONESELF = re.compile(r"\b(I|my|we|our)\b", re.IGNORECASE)
_PARTICULAR = re.compile(r"\d+|(?<=[a-z,] )[A-Z][a-z]+")
_CHANGE = re.compile(
    r"\b(now|instead|no longer|any ?more|switched|moved|changed?|quit|stopped|new)\b", re.IGNORECASE
)


@dataclass(frozen=True, eq=False)
class Line:
    message: Message
    session: int
    date: datetime | None

    @property
    def who(self) -> str:
        anonymous = self.message.speaker.casefold() in ("user", "human", "customer")
        return f"the {self.message.speaker.casefold()}" if anonymous else self.message.speaker

    @cached_property
    def terms(self) -> frozenset[str]:
        return terms(self.message.text)

    @property
    def day(self) -> str:
        return f"{self.date.day} {self.date:%B %Y}" if self.date else ""

    @cached_property
    def excerpt(self) -> str:
        """The most informative sentence, and any telling neighbour that fits beside it."""
        sentences = _SENTENCE_END.split(" ".join(self.message.text[:5000].split()))
        weights = list(map(_sentence_weight, sentences))
        start = end = weights.index(max(weights))
        for at in (start - 1, start + 1):
            if 0 <= at < len(sentences) and weights[at] >= _FEWEST_TERMS:
                wider = min(start, at), max(end, at)
                if sum(map(len, sentences[wider[0] : wider[1] + 1])) <= _LONGEST_EXCERPT:
                    start, end = wider
        return " ".join(sentences[start : end + 1])

    def shown(self, *, dated: bool = False, whole: bool = False) -> str:
        text = " ".join(self.message.text.split()) if whole else self.excerpt
        if len(text) > _LONGEST_SHOWN:
            text = text[:_LONGEST_SHOWN].rsplit(" ", 1)[0] + " …"
        return (f"[{self.day}] " if dated and self.date else "") + f"{self.who}: {text}"


def _sentence_weight(sentence: str) -> float:
    """A greeting, or a question to the other side, seldom holds a fact."""
    weight = min(len(terms(sentence)), 8) * (1 if _ABOUT_ONESELF.search(sentence) else 0.5)
    return weight / 2 if sentence.endswith("?") else weight


class Chats:
    """All that one memory will be given, searchable by words."""

    def __init__(self, name: str, transcript: Transcript) -> None:
        self.name = name
        self.lines = [
            Line(message, number, message.date or sitting.date)
            for number, sitting in enumerate(transcript)
            for message in sitting.messages
        ]

    @cached_property
    def _holders(self) -> Mapping[str, list[Line]]:
        holders: dict[str, list[Line]] = defaultdict(list)
        for line in self.lines:
            for term in terms(line.message.text):
                holders[term].append(line)
        return holders

    @cached_property
    def names(self) -> frozenset[str]:
        return terms(" ".join({line.who for line in self.lines}))

    def _rarity(self, term: str) -> float:
        return math.log((len(self.lines) + 1) / len(self._holders[term]))

    def similar(self, words: frozenset[str]) -> Counter[Line]:
        """The lines that have any of these words, by the rarity of those that they have."""
        scores: Counter[Line] = Counter()
        for term in sorted(words - self.names):
            if 0 < len(holders := self._holders.get(term, ())) <= _MOST_WEIGHED:
                scores.update(dict.fromkeys(holders, self._rarity(term)))
        return scores

    def telling(self, chance: random.Random) -> list[Line]:
        """The users' messages: in random order within bands, the most informative band first."""
        lines = [line for line in self.lines if line.message.role == "user"]
        lines = chance.sample(lines, min(len(lines), _MOST_WEIGHED))
        lines = [line for line in lines if len(line.terms) >= _FEWEST_TERMS]
        ranks = {line: rank for rank, line in enumerate(sorted(lines, key=self._weight))}
        return sorted(lines, key=lambda line: -(ranks[line] * 8 // len(lines)))

    def _weight(self, line: Line) -> float:
        text = line.excerpt
        rarest = sorted(map(self._rarity, self._subject(line)))[-4:]
        particulars = {each for each in _PARTICULAR.findall(text) if not terms(each) & self.names}
        bonus = 0.5 * bool(_ABOUT_ONESELF.search(text)) + 0.1 * min(len(particulars), 3)
        return sum(rarest) * (1 + bonus)

    def _subject(self, line: Line) -> frozenset[str]:
        rarest = sorted(sorted(terms(line.excerpt) & line.terms - self.names), key=self._rarity)
        return frozenset(rarest[-6:])

    def partner(self, line: Line, *, earlier: bool) -> Line | None:
        """The same speaker on the same subject, in another session."""
        subject = self._subject(line)
        for other, _ in self.similar(subject).most_common(20):
            apart = other.session < line.session if earlier else other.session != line.session
            shared = len(terms(other.excerpt) & subject)
            if apart and other.who == line.who and other.terms != line.terms and shared > 1:
                return other
        return None


@dataclass(frozen=True)
class Passage:
    category: str
    chats: Chats
    # In the order in which they were said.
    lines: Sequence[Line]

    @property
    def id(self) -> str:
        places = [(line.message.turn_id, line.message.text) for line in self.lines]
        return f"{self.category}-{content_hash([self.chats.name, places])[:10]}"


def choose(
    transcripts: Mapping[str, Transcript], categories: Sequence[str], count: int, seed: int
) -> list[Passage]:
    """Users take turns. A larger `count` gives the same passages first."""
    names = list(transcripts)
    random.Random(seed).shuffle(names)
    mix = [category for category in _MIX if category in categories]
    # Each user starts at another category, so that few passages per user still give all.
    waiting = deque(
        _passages(name, transcripts[name], mix[at % len(mix) :] + mix[: at % len(mix)], seed)
        for at, name in enumerate(names)
    )
    chosen: list[Passage] = []
    while waiting and len(chosen) < count:
        if passage := next(passages := waiting.popleft(), None):
            chosen.append(passage)
            waiting.append(passages)
    return chosen


def _passages(name: str, transcript: Transcript, mix: list[str], seed: int) -> Iterator[Passage]:
    chats = Chats(name, transcript)
    telling = chats.telling(random.Random(f"{seed} {name}"))
    used: set[frozenset[str]] = set()

    def of(category: str) -> Iterator[Passage]:
        lines = telling
        if category == CHANGED:
            lines = sorted(telling, key=lambda line: not _CHANGE.search(line.message.text))
        for line in lines:
            if line.terms in used or (category == TIME and not line.date):
                continue
            group = [line]
            if category in (ACROSS, CHANGED):
                if not (other := chats.partner(line, earlier=category == CHANGED)):
                    continue
                group = sorted([line, other], key=lambda each: each.session)
            used.add(line.terms)
            yield Passage(category, chats, group)

    sources = {category: of(category) for category in mix}
    while found := [each for category in mix if (each := next(sources[category], None))]:
        yield from found
