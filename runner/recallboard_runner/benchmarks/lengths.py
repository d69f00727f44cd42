"""`--history-tokens`: the same questions on shorter or longer histories.

Questions that need different sessions get different histories, which the statistics still count
as one. What a question gets depends on no other question, and on no seed.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from recallboard_runner.benchmarks.inventory import session_of_turns
from recallboard_runner.contracts import Session
from recallboard_runner.contracts.benchmark import Benchmark, Case, History
from recallboard_runner.contracts.requests import CHARACTERS_PER_TOKEN, rough_tokens
from recallboard_runner.words import COMMON_WORDS
from recallboard_store.errors import InputError, Remedy, Setting

# A borrowed length may fall short by this share.
_TOLERANCE = 0.1
# Of a history's questions, for it to count as being about named people.
_SHARE_THAT_NAMES_A_SPEAKER = 0.8
_SPARE_CHARACTERS = 12_000_000
_ROLES = {"user", "assistant", "system", "tool", "human", "ai", "bot", "agent", "customer"}

Sessions = list[Session]


class Resizer:
    def __init__(self, benchmark: Benchmark, read: Callable[[], Iterator[History]], tokens: int):
        self._benchmark, self._read, self._tokens = benchmark, read, tokens
        self._room = tokens * CHARACTERS_PER_TOKEN

    def histories(self, case_ids: Collection[str]) -> Iterator[History]:
        for history in self._read():
            if not any(case.id in case_ids for case in history.cases):
                continue
            session_of, people = session_of_turns(history), _people(history)
            count = length = 0
            # By the number of sessions before them, and the sessions to keep or words to avoid.
            groups: dict[tuple[int, bool, frozenset[str]], list[Case]] = defaultdict(list)
            for step in history.steps:
                if isinstance(step, Session):
                    count, length = count + 1, length + _characters(step)
                elif not isinstance(step, Case) or step.action != "recall" or step.auxiliary:
                    raise InputError(
                        "This benchmark tests the order of its steps, so it cannot be resized.",
                        remedy=Remedy("Leave out {}.", Setting("history-tokens")),
                    )
                elif step.id in case_ids:
                    too_long = length > self._room
                    needs = _evidence(step, session_of) if too_long else _topic(step, people)
                    groups[count, too_long, needs].append(step)
            for (count, too_long, needs), asked in groups.items():
                resize = self._shortened if too_long else self._lengthened
                resized = resize(history, history.sessions[:count], needs)
                own_id = f"{history.id}~{lot(str(count), *sorted(needs)).hex()[:8]}"
                yield History(own_id, [*resized, *asked], history.cluster or history.id)

    def _shortened(self, history: History, own: Sessions, needs: frozenset[str]) -> Sessions:
        kept = [each for each in own if each.id in needs]
        others = [each for each in own if each.id not in needs]
        chosen = {each.id for each in (*kept, *self._filling(history, kept, others))}
        return [each for each in own if each.id in chosen]

    def _lengthened(self, history: History, own: Sessions, needs: frozenset[str]) -> Sessions:
        """Here `needs` is a topic that borrowed sessions must stay off."""
        enough = (1 - _TOLERANCE) * self._room
        if not own or sum(map(_characters, own)) >= enough:
            return own
        people, texts = _people(history), set(map(_text, own))
        naming = fmean(bool(people & _words(case.query.text)) for case in history.cases)
        if naming < _SHARE_THAT_NAMES_A_SPEAKER:
            people = set()
        harmless = (spare for spare in self._spares if spare.is_harmless(people, needs))
        safe = [spare.session for spare in harmless if spare.text not in texts]
        if (most := sum(map(_characters, [*own, *safe]))) < enough:
            limit = Setting("history-tokens", str(rough_tokens(most)))
            raise InputError(
                f"The history {history.id!r} cannot be lengthened to {self._tokens:,} tokens. Too "
                "few other sessions are sure not to answer or contradict its questions.",
                remedy=Remedy("Give at most {}.", limit),
            )
        # Each borrowed session follows one of the history's own, whose date it takes.
        groups = [[session] for session in own]
        for session in self._filling(history, own, safe):
            groups[int.from_bytes(lot(session.id, history.id)) % len(own)].append(session)
        return [replace(session, date=group[0].date) for group in groups for session in group]

    def _filling(self, history: History, kept: Sessions, offered: Sessions) -> Iterator[Session]:
        room = self._room - sum(map(_characters, kept))
        for session in sorted(offered, key=lambda each: lot(history.id, each.id)):
            if (size := _characters(session)) <= room:
                room -= size
                yield session

    @cached_property
    def _spares(self) -> list["_Spare"]:
        spares: dict[str, _Spare] = {}
        room = _SPARE_CHARACTERS + 2 * self._room
        for history in self._read():
            people = _people(history)
            for session in history.sessions:
                is_neutral, text = self._benchmark.is_neutral(session), _text(session)
                if (is_neutral or people) and text not in spares:
                    turns = [replace(turn, id=f"{history.id}/{turn.id}") for turn in session.turns]
                    lent = Session(f"{history.id}/{session.id}", turns)
                    spares[text] = _Spare(lent, text, None if is_neutral else people)
                    room -= len(text)
            if room < 0:
                break
        return list(spares.values())


@dataclass(frozen=True)
class _Spare:
    """A session that other histories may borrow."""

    session: Session
    text: str
    # Those who speak anywhere in its own history. None if it is about nobody.
    people: set[str] | None

    @cached_property
    def _words(self) -> set[str]:
        return _words(self.text)

    def is_harmless(self, people: set[str], topic: frozenset[str]) -> bool:
        """To questions about these people, or to one that has only a topic."""
        if self.people is None:
            return True
        strangers = people.isdisjoint(self.people) and people.isdisjoint(self._words)
        return bool(people) and strangers and 2 * len(topic & self._words) <= len(topic)


def _evidence(case: Case, session_of: dict[str, str]) -> frozenset[str]:
    """The sessions that a case needs: all of them, if the data does not say."""
    holding = (session_of[id] for id in case.gold.turn_ids if id in session_of)
    named = frozenset((*case.gold.session_ids, *holding))
    return named if named or case.gold.unanswerable else frozenset(session_of.values())


def _topic(case: Case, people: set[str]) -> frozenset[str]:
    """Of a question that names no speaker, and so could be about anyone."""
    words = _words(case.query.text)
    return frozenset(words - COMMON_WORDS if people and people.isdisjoint(words) else ())


def _people(history: History) -> set[str]:
    speakers = {turn.speaker for each in history.sessions for turn in each.turns}
    return _words(" ".join(speakers)) - _ROLES


def _characters(session: Session) -> int:
    return sum(len(turn.speaker) + len(turn.text) for turn in session.turns)


def _text(session: Session) -> str:
    return " ".join(turn.text for turn in session.turns)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def lot(*names: str) -> bytes:
    """A place in an order that looks random, but is the same on every machine."""
    return hashlib.sha256("\0".join(names).encode(errors="replace")).digest()
