"""Memories. Here are the controls: the floor, and two ceilings."""

from collections.abc import Collection

from recallboard_runner.contracts import Capabilities, Query, Recalled, Session
from recallboard_runner.readers import format_date


class NoMemory:
    """What the reader scores by guessing."""

    capabilities = Capabilities(max_parallel=1, may_be_empty=True)

    def add(self, session: Session) -> None:
        pass

    def recall(self, query: Query, k: int) -> list[Recalled]:
        return []


class FullContext:
    """The whole history so far as one text. It ranks nothing, so it has no rank metrics."""

    capabilities = Capabilities(max_parallel=1, ranked=False)

    def __init__(self) -> None:
        self._sessions: dict[str, str] = {}

    def add(self, session: Session) -> None:
        heading = [f"[{format_date(session.date)}]"] if session.date else []
        self._sessions[session.id] = "\n".join([*heading, *(turn.line for turn in session.turns)])

    def recall(self, query: Query, k: int) -> list[Recalled]:
        whole = Recalled("\n\n".join(self._sessions.values()), list(self._sessions))
        return [whole] if self._sessions else []


class Oracle:
    """Returns the gold turns: the one memory that the engine tells anything about the gold."""

    capabilities = Capabilities(max_parallel=1, may_be_empty=True, sees_gold=True)

    def __init__(self) -> None:
        self._turns: list[Recalled] = []
        self._places: dict[str, int] = {}

    def add(self, session: Session) -> None:
        for turn in session.turns:
            self._places[turn.id] = len(self._turns)
            self._turns.append(Recalled(turn.line, [turn.id], date=session.date))

    def recall(self, query: Query, k: int, evidence: Collection[str]) -> list[Recalled]:
        places = sorted({self._places[id] for id in evidence if id in self._places})
        return [self._turns[place] for place in places[:k]]
