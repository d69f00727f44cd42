"""Seeded, generated conversations. They show the harness at work; they measure little else."""

import random
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from pydantic import Field

from recallboard_runner import options
from recallboard_runner.contracts import Query, Session, Turn
from recallboard_runner.contracts.benchmark import Benchmark, Case, Gold, History


class Topic(NamedTuple):
    # As it is first said, and as it is corrected.
    statements: tuple[str, str]
    # The second shares no content word with the statements.
    questions: tuple[str, str]
    aside: str
    values: str


_TOPICS = (
    Topic(
        ("I live in {}.", "I have moved, so I live in {} these days."),
        ("Where does {} live?", "Which city is home for {}?"),
        "Some people could live anywhere at all.",
        "Porto,Tallinn,Ghent,Osaka,Quito,Leeds,Tartu,Cusco",
    ),
    Topic(
        ("I work as a {}.", "I changed careers and work as a {} instead."),
        ("What does {} work as?", "What is the profession of {}?"),
        "The lift at the station did not work again.",
        "baker,surveyor,midwife,locksmith,translator,florist,pilot",
    ),
    Topic(
        ("I practise the {} every evening.", "I gave that up and practise the {} instead."),
        ("What does {} practise?", "Which musical instrument does {} play?"),
        "They say you must practise for years to get good.",
        "cello,banjo,oboe,harp,trumpet,accordion,ukulele",
    ),
    Topic(
        ("I drive a {}.", "I sold the old one and drive a {} instead."),
        ("What does {} drive?", "Which vehicle does {} own?"),
        "It is a long drive to the coast.",
        "hatchback,camper van,pickup,convertible,minibus,jeep",
    ),
    Topic(
        ("I am learning {}.", "I switched classes and am learning {} instead."),
        ("What is {} learning?", "Which foreign language does {} study?"),
        "Learning to be patient is the hard part.",
        "Welsh,Korean,Swahili,Finnish,Basque,Hindi,Greek",
    ),
    Topic(
        ("I keep a {} at the flat.", "I rehomed it and keep a {} instead."),
        ("What does {} keep at the flat?", "Which pet animal does {} have?"),
        "I keep losing my gloves.",
        "tortoise,parrot,ferret,rabbit,gecko,hamster",
    ),
    Topic(
        ("I grow {} on the balcony.", "They died, so I grow {} on the balcony instead."),
        ("What does {} grow on the balcony?", "Which vegetables does {} cultivate?"),
        "The days grow shorter so quickly.",
        "radishes,chillies,courgettes,leeks,beans,tomatoes",
    ),
    Topic(
        ("I collect {}.", "I lost interest and collect {} instead."),
        ("What does {} collect?", "What objects does {} gather as a hobby?"),
        "Remind me to collect the parcel.",
        "postcards,fossils,teapots,maps,buttons,coins",
    ),
)
_NAMES = ("Amara", "Bao", "Chidi", "Dalia", "Emre", "Freya", "Goran", "Hana", "Ines", "Jomo")
_OUTINGS = ("lighthouse", "planetarium", "cheese market", "botanical garden", "salt mine", "zoo")
_SMALL_TALK = (
    "How has your week been?",
    "Busy, but I cannot complain.",
    "The rain has not let up.",
    "That sounds like a good plan.",
    "I slept badly last night.",
    "We should meet up soon.",
    "The bus was late again.",
    "I finally cleared out the cupboard.",
    "Tell me more next time.",
)
_KINDS = ("single-hop",) * 3 + ("paraphrase",) * 2 + ("knowledge-update",) * 2 + ("abstention",)


class Synthetic(Benchmark):
    class Options(options.Options):
        histories: int = Field(12, ge=1, le=100_000, description="Conversations to generate")
        sessions: int = Field(10, ge=2, le=10_000, description="Sessions in each")

    licence = "Apache-2.0"
    synthetic = True

    def histories(self, data: Path) -> Iterator[History]:
        for number in range(self.options.histories):
            chance = random.Random(f"{self.seed}:{number}")
            yield _conversation(f"chat-{number + 1:02d}", self.options.sessions, chance)


def _conversation(name: str, length: int, chance: random.Random) -> History:
    people = chance.sample(_NAMES, 2)
    start = datetime(2024, 1, 8, 18) + timedelta(days=chance.randrange(200))
    dates = [start + timedelta(weeks=2 * number) for number in range(length)]
    said: list[list[Turn]] = [[] for _ in dates]
    cases: list[Case] = []

    def say(session: int, person: str, text: str) -> str:
        said[session].append(Turn(f"week-{session}:{len(said[session])}", person, text))
        return said[session][-1].id

    def ask(question: str, gold: Gold) -> None:
        query = Query(question, dates[-1] + timedelta(days=1))
        cases.append(Case(f"{name}_q{len(cases)}", query, gold))

    for session in range(length):
        for text in [*chance.sample(_SMALL_TALK, 5), chance.choice(_TOPICS).aside]:
            say(session, chance.choice(people), text)
    for person, outing in zip(people, chance.sample(_OUTINGS, 2), strict=True):
        for topic, kind in zip(_TOPICS, chance.sample(_KINDS, len(_KINDS)), strict=True):
            question = topic.questions[1 if kind == "paraphrase" else 0].format(person)
            if kind == "abstention":
                ask(question, Gold(f"{person} never says.", kind, unanswerable=True))
                continue
            early, late = sorted(chance.sample(range(length), 2))
            value, newer = chance.sample(topic.values.split(","), 2)
            turn = say(early, person, topic.statements[0].format(value))
            if kind == "knowledge-update":
                value, turn = newer, say(late, person, topic.statements[1].format(newer))
            ask(question, Gold(value, kind, [turn]))
        session = chance.randrange(length)
        turn = say(session, person, f"I visited the {outing} today.")
        day = f"{dates[session].day} {dates[session]:%B %Y}"
        ask(f"When did {person} visit the {outing}?", Gold(day, "temporal", [turn]))
    sessions = [
        Session(f"week-{number}", chance.sample(turns, len(turns)), dates[number])
        for number, turns in enumerate(said)
    ]
    return History(name, [*sessions, *cases])
