"""Builds small hybrid memories. They hash words, so that no model is loaded."""

from datetime import datetime, timedelta
from itertools import count

from recallboard import Query, Session, Turn
from recallboard_runner.memories.hybrid import Hybrid

NOW = datetime(2025, 3, 1, 12)
FILLER = (
    "The ferry leaves from the north pier.",
    "Basil grows best on a sunny sill.",
    "Chess openings take years to learn.",
    "Fresh snow closed the mountain road.",
)
_ids = count()


def said(text, days_ago=0, speaker="Ada", **meta):
    number = next(_ids)
    turn = Turn(f"t{number}", speaker, text, meta=meta)
    return Session(f"s{number}", [turn], NOW - timedelta(days=days_ago))


def talk(*lines, days_ago=0):
    """Each line is "Speaker: text". A speaker called user or assistant has that role."""
    turns = []
    for line in lines:
        speaker, _, text = line.partition(": ")
        role = speaker if speaker == "assistant" else "user"
        turns.append(Turn(f"t{next(_ids)}", speaker, text, role))
    return Session(f"s{next(_ids)}", turns, NOW - timedelta(days=days_ago))


def holding(context, *sessions, **options):
    memory = Hybrid(Hybrid.Options(**{"embedder": "hash", **options}), context)
    for session in (*(said(text, 400) for text in FILLER), *sessions):
        memory.add(session)
    return memory


def recalled(memory, question, k=3):
    return [item.text for item in memory.recall(Query(question, NOW), k)]
