"""Invented people and facts for the probes. Every fact ends in a code that occurs nowhere else."""

import re
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import islice
from random import Random
from typing import Any, NamedTuple

from recallboard_runner.contracts import Query, Session, Turn
from recallboard_runner.contracts.benchmark import Case, Gold

NOW = datetime(2025, 6, 1, 12)
SPEAKER = "User"
# Fixed, so that --top-k cannot change what a probe measures.
TOP_K = 10

# Attribute → another name for it that shares no word with it.
ATTRIBUTES = {
    "locker code": "cabinet combination",
    "badge number": "identity card",
    "booking reference": "reservation confirmation",
    "parking permit": "car pass",
    "wifi password": "wireless network key",
    "invoice number": "bill identifier",
    "insurance policy": "coverage plan",
    "bicycle serial": "bike frame marking",
    "parcel label": "package tracking tag",
    "discount voucher": "money-off coupon",
}
PLACES = ("gym", "office", "library", "clinic", "studio", "school", "hotel", "harbour")
DISTRICTS = ("north", "south", "east", "west", "central", "riverside", "uptown", "airport")

STATEMENTS = (
    "{person}'s {attribute} is {code}.",
    "The {attribute} for {person} is {code}.",
    "{person} has the {attribute} {code}.",
)

_CODE = re.compile(r"(?<![A-Z0-9])[A-Z]{2}\d{5}(?![A-Z0-9])")
_CODE_LETTERS = "BCDFGHJKLMNPRTVWXZ"
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprtvz" for vowel in "aeiou"]
# No stemmer removes these endings, so two names never fold into one.
_NAME_ENDINGS = "kmnxz"


def codes_in(texts: Iterable[str]) -> list[str]:
    """The distinct codes, in the order a reader would meet them."""
    return list(dict.fromkeys(code for text in texts for code in _CODE.findall(text.upper())))


class Fact(NamedTuple):
    turn: Turn
    person: str
    attribute: str
    code: str
    date: datetime

    @property
    def question(self) -> str:
        return question(self.person, self.attribute)


def question(person: str, attribute: str) -> str:
    return f"What is {person}'s {attribute}?"


def by_date(facts: Iterable[Fact]) -> list[Fact]:
    return sorted(facts, key=lambda fact: fact.date)


class World:
    """One history as it is written. Its cases come last, whenever they are made."""

    def __init__(self, seed: str, category: str, number: int) -> None:
        self.random = Random(seed)
        self.id, self._category = f"{category}-{number}", category
        self.facts: list[Fact] = []
        self.steps: list[Session | Query] = []
        self.cases: list[Case] = []
        self._taken: set[str] = set()

    def person(self) -> str:
        name = "".join(self.random.choices(_SYLLABLES, k=3)) + self.random.choice(_NAME_ENDINGS)
        return name.capitalize() if self._claim(name) else self.person()

    def attribute(self) -> str:
        return self.random.choice(list(ATTRIBUTES))

    def siblings(self, attribute: str, count: int) -> list[str]:
        """Different attributes that all fit a question about `attribute`."""
        return [f"{place} {attribute}" for place in self.random.sample(PLACES, count)]

    def days_ago(self, least: float, most: float | None = None) -> datetime:
        days = least if most is None else self.random.uniform(least, most)
        return NOW - timedelta(minutes=round(days * 24 * 60))

    def wording(self) -> str:
        return self.random.choice(STATEMENTS)

    def fact(
        self,
        person: str,
        attribute: str,
        date: datetime,
        wording: str | None = None,
        *,
        code: str | None = None,
        importance: float | None = None,
    ) -> Fact:
        code = code or self._code()
        text = (wording or self.wording()).format(person=person, attribute=attribute, code=code)
        meta = {} if importance is None else {"importance": importance}
        turn = Turn(f"fact-{len(self.facts) + 1}", SPEAKER, text, meta=meta)
        self.facts.append(Fact(turn, person, attribute, code, date))
        return self.facts[-1]

    def profile(self, oldest: float, newest: float = 0) -> list[Fact]:
        """Six facts about a new person, dated between so many days ago."""
        person = self.person()
        return [
            self.fact(person, attribute, self.days_ago(newest, oldest))
            for attribute in self.random.sample(list(ATTRIBUTES), 6)
        ]

    def distractors(self, count: int, oldest: float, newest: float = 0) -> list[Fact]:
        profiles = (self.profile(oldest, newest) for _ in range(-(-count // 6)))
        return [fact for profile in profiles for fact in profile][:count]

    def write_all(self, distractors: int, oldest: float, *, shuffled: bool = False) -> None:
        """Every fact so far, among new distractors, by date or else in no order."""
        facts = list(self.facts) + self.distractors(distractors, oldest)
        if shuffled:
            self.random.shuffle(facts)
        self.write(facts if shuffled else by_date(facts))

    def write(self, facts: Iterable[Fact], per_session: int = 1) -> None:
        waiting = iter(facts)
        while together := list(islice(waiting, per_session)):
            turns = [fact.turn for fact in together]
            self.steps.append(Session(f"session-{turns[0].id}", turns, together[-1].date))

    def read(self, text: str, date: datetime) -> None:
        """A read that is not scored."""
        self.steps.append(Query(text, date))

    def ask(self, text: str, *wanted: Fact, as_of: datetime | None = None, **details: Any) -> None:
        """`details` go to the scoring rule."""
        codes = [fact.code for fact in wanted]
        turn_ids, details = [fact.turn.id for fact in wanted], {"wanted": codes, **details}
        gold = Gold(", ".join(codes), self._category, turn_ids, details=details)
        case = Case(f"{self.id}-{len(self.cases) + 1}", Query(text, NOW), gold, top_k=TOP_K)
        self.cases.append(replace(case, action="as_of", as_of=as_of) if as_of else case)

    def _code(self) -> str:
        letters = "".join(self.random.choices(_CODE_LETTERS, k=2))
        code = f"{letters}{self.random.randrange(10_000, 100_000)}"
        return code if self._claim(code) else self._code()

    def _claim(self, word: str) -> bool:
        free = word not in self._taken
        self._taken.add(word)
        return free
