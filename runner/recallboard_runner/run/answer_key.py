"""A history as a memory gets it, with opaque ids and no gold, and the way back from those ids.

A recalled turn's id is taken on trust. A session's id earns the session, and only those of its
turns whose text the item holds.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache, partial

from recallboard_runner.contracts import Query, Recalled, Session, Turn
from recallboard_runner.contracts.benchmark import Action, Case, History

# Room for a date or a heading around a short quotation.
_HEADING_CHARACTERS = 80
_OPAQUE_ID = re.compile(r"h[0-9a-f]{8}s\d+(?:t\d+)?")
_PART_OF_A_WORD = re.compile(r"[0-9A-Za-zÀ-ɏЀ-ӿ]{2}")


class SearchableText:
    """Finds turns in a text, whatever their case and spacing."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0

    @cached_property
    def _folded(self) -> str:
        return _fold(self._text)

    def holds(self, turn: Turn) -> bool:
        if not (wanted := turn.text.strip()):
            return False
        # Turns mostly stand in order, so searching on from the last keeps a long text linear.
        if (at := _find_whole(self._text, wanted, self._position)) >= 0:
            self._position = at
            return True
        return _find_whole(self._folded, _fold(wanted), 0) >= 0


def _fold(text: str) -> str:
    return " ".join(text.casefold().split())


def _find_whole(text: str, part: str, start: int) -> int:
    """Like `str.find`, but "no" is not found in "nothing"."""
    at = text.find(part, start)
    while at >= 0:
        edges = (edge for edge in (at, at + len(part)) if edge)
        if not any(_PART_OF_A_WORD.match(text, edge - 1) for edge in edges):
            break
        at = text.find(part, at + 1)
    return at


@dataclass(frozen=True, slots=True)
class Citation:
    """What one item stands for, in the dataset's ids."""

    turn_ids: Sequence[str] = ()
    session_ids: Sequence[str] = ()
    # It cites a session without being an excerpt of it, so it may retell any of its turns.
    session_only: bool = False


@dataclass(frozen=True)
class _Given:
    """The dataset's own turns and sessions, by the ids that a memory was given."""

    turns: dict[str, tuple[Turn, Session]]
    sessions: dict[str, Session]


class Citations:
    """Resolves the ids that a memory was given for one history."""

    def __init__(self) -> None:
        self._given = _Given({}, {})
        # A memory that returns whole sessions returns the same ones for many questions.
        # Not a bound method, whose cycle would keep the history alive until a full collection.
        self._of_sessions = lru_cache(maxsize=64)(partial(_search, self._given))

    def register(self, given: Session, original: Session) -> None:
        self._given.sessions[given.id] = original
        for opaque, turn in zip(given.turns, original.turns, strict=True):
            self._given.turns[opaque.id] = turn, original

    def of(self, item: Recalled) -> Citation:
        """Ids that we never gave out stand for nothing."""
        sources = item.source_ids
        if len(sources) == 1 and (named := self._given.turns.get(sources[0])):
            return Citation((named[0].id,), (named[1].id,))
        if any(id in self._given.sessions for id in sources):
            return self._of_sessions(item.text, tuple(sources))
        return _search(self._given, item.text, tuple(sources))


def _search(given: _Given, text: str, sources: tuple[str, ...]) -> Citation:
    searchable = SearchableText(text)
    known = [id for id in dict.fromkeys(sources) if id in given.turns or id in given.sessions]
    named = Counter(given.turns[id][1].id for id in known if id in given.turns)
    earned: dict[str, Turn] = {}
    sessions: dict[str, None] = {}
    unquoted = False
    for id in known:
        if session := given.sessions.get(id):
            turns, trusted = session.turns, False
        else:
            turn, session = given.turns[id]
            # Naming every turn of a session says no more than naming the session.
            turns, trusted = [turn], not 1 < len(session.turns) == named[session.id]
        sessions[session.id] = None
        for turn in turns:
            if trusted or searchable.holds(turn):
                earned[turn.id] = turn
            elif turn.text.strip():
                unquoted = True
    quoted = sum(len(turn.line) for turn in earned.values())
    is_excerpt = bool(earned) and 2 * quoted + _HEADING_CHARACTERS >= len(text)
    return Citation(list(earned), list(sessions), unquoted and not is_excerpt)


@dataclass(frozen=True, slots=True)
class Question:
    """A case without its gold."""

    # For the ledger only.
    case_id: str
    query: Query
    action: Action
    as_of: datetime | None
    k: int
    # Filled only for a control that declares `sees_gold`.
    evidence: frozenset[str] = frozenset()


HistoryStep = Session | Query | Question


@dataclass(frozen=True)
class Task:
    """One history in one repeat. Even finished questions are asked: a read can change a memory."""

    history_id: str
    repeat: int
    seed: int
    steps: Sequence[HistoryStep]


def seed_of_repeat(seed: int, repeat: int) -> int:
    """The first repeat has the run's seed, so it equals a run without repeats."""
    digest = hashlib.sha256(f"{seed}:{repeat}".encode()).digest()
    return int.from_bytes(digest[:4]) if repeat else seed


class AnswerKey:
    """What a memory is not given: the gold, and the way back to the dataset's ids."""

    def __init__(self, history: History, selected: Collection[str]) -> None:
        self.history_id = history.id
        # Starts every id, so that one history's ids mean nothing in another. The same in every run.
        self.prefix = f"h{hashlib.sha256(history.id.encode(errors='replace')).hexdigest()[:8]}"
        self.cases = {
            step.id: step
            for step in history.steps
            if isinstance(step, Case) and step.id in selected
        }
        self.turns: dict[str, tuple[Turn, Session]] = {}
        self.citations = Citations()
        self.positions: dict[str, int] = {}
        self.characters = 0
        # Per case: how much the memory has been given when it is asked.
        self.turns_before: dict[str, int] = {}
        self.characters_before: dict[str, int] = {}
        self._opaque: dict[str, str] = {}
        self._steps: list[Session | Query | Case] = []
        sessions = 0
        for step in history.steps:
            if isinstance(step, Session):
                self._steps.append(self._relabel(step, f"{self.prefix}s{sessions}"))
                sessions += 1
            elif isinstance(step, Query) or step.id in selected:
                self._steps.append(step)
                if isinstance(step, Case):
                    self.turns_before[step.id] = len(self.turns)
                    self.characters_before[step.id] = self.characters

    def _relabel(self, session: Session, opaque_id: str) -> Session:
        turns = []
        for number, turn in enumerate(session.turns):
            turns.append(
                Turn(f"{opaque_id}t{number}", turn.speaker, turn.text, turn.role, turn.meta)
            )
            self.positions[turn.id] = len(self.turns)
            self.turns[turn.id] = turn, session
            self.characters += len(turn.speaker) + len(turn.text)
            self._opaque[turn.id] = turns[-1].id
        relabelled = Session(opaque_id, turns, session.date)
        self.citations.register(relabelled, session)
        return relabelled

    def role_of(self, turn: Turn) -> str:
        """In words that mean the same in every history."""
        if (name := turn.speaker.lower() or turn.role) in ("user", "assistant"):
            return name
        return f"speaker {self._speakers.index(turn.speaker) + 1}"

    @cached_property
    def _speakers(self) -> list[str]:
        return list(dict.fromkeys(turn.speaker for turn, _ in self.turns.values()))

    def names_another_history(self, items: Sequence[Recalled]) -> bool:
        foreign = (id for item in items for id in item.source_ids if not id.startswith(self.prefix))
        return any(map(_OPAQUE_ID.fullmatch, foreign))

    def steps(self, wanted: Collection[str], top_k: int, *, with_gold: bool) -> list[HistoryStep]:
        """Up to the last session or wanted case."""

        def ask(case: Case) -> Question:
            told = case.gold.turn_ids if with_gold else ()
            evidence = frozenset(self._opaque[id] for id in told if id in self._opaque)
            return Question(
                case.id, case.query, case.action, case.as_of, case.top_k or top_k, evidence
            )

        steps = list(self._steps)
        while isinstance(last := steps[-1], Case) and last.id not in wanted:
            steps.pop()
        return [ask(step) if isinstance(step, Case) else step for step in steps]
