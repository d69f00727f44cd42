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
from functools import cached_property
from itertools import count

from recallboard_runner.contracts import Query, Recalled, Session, Turn
from recallboard_runner.contracts.benchmark import Action, Case, History

# Room for a date or a heading around a short quotation.
_HEADING_CHARACTERS = 80
_MOST_RECENT_CITATIONS = 64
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


class Citations:
    """Resolves the ids that a memory was given for one history, to the dataset's own."""

    def __init__(self) -> None:
        self._turns: dict[str, tuple[Turn, Session]] = {}
        self._sessions: dict[str, Session] = {}
        # A memory that returns whole sessions returns the same ones for many questions.
        self._recent: dict[tuple[str, ...], Citation] = {}

    def register(self, given: Session, original: Session) -> None:
        self._sessions[given.id] = original
        for opaque, turn in zip(given.turns, original.turns, strict=True):
            self._turns[opaque.id] = turn, original

    def of(self, item: Recalled) -> Citation:
        """Ids that we never gave out stand for nothing."""
        if len(item.source_ids) == 1 and (named := self._turns.get(item.source_ids[0])):
            return Citation((named[0].id,), (named[1].id,))
        if len(self._recent) > _MOST_RECENT_CITATIONS:
            self._recent.clear()
        if (citation := self._recent.get(key := (item.text, *item.source_ids))) is None:
            citation = self._recent[key] = self._search(item.text, item.source_ids)
        return citation

    def _search(self, text: str, sources: Sequence[str]) -> Citation:
        searchable = SearchableText(text)
        known = [id for id in dict.fromkeys(sources) if id in self._turns or id in self._sessions]
        named = Counter(self._turns[id][1].id for id in known if id in self._turns)
        earned: dict[str, Turn] = {}
        sessions: dict[str, None] = {}
        unquoted = False
        for id in known:
            if session := self._sessions.get(id):
                turns, trusted = session.turns, False
            else:
                turn, session = self._turns[id]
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
        self.cases: dict[str, Case] = {}
        self.turns: dict[str, tuple[Turn, Session]] = {}
        self.citations = Citations()
        self.positions: dict[str, int] = {}
        self.characters = 0
        # Per case: how much the memory has been given when it is asked.
        self.turns_before: dict[str, int] = {}
        self.characters_before: dict[str, int] = {}
        self._opaque: dict[str, str] = {}
        self._steps: list[Session | Query | Case] = []
        session_ids = (f"{self.prefix}s{number}" for number in count())
        for step in history.steps:
            if isinstance(step, Session):
                self._steps.append(self._relabel(step, next(session_ids)))
            elif isinstance(step, Query):
                self._steps.append(step)
            elif step.id in selected:
                self._steps.append(step)
                self.cases[step.id] = step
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
