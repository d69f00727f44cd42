"""A memory that writes down all that it is told, and keeps every turn as it came."""

from pathlib import Path

from recallboard_runner.contracts import Recalled


class ListeningMemory:
    def __init__(self, log):
        self._log = Path(log)
        self._kept = []

    def _hear(self, told):
        with self._log.open("a", encoding="utf-8") as file:
            file.write(f"{told!r}\n")

    def add(self, session):
        self._hear(session)
        self._kept += [Recalled(turn.text, [turn.id]) for turn in session.turns]

    def recall(self, query, k):
        self._hear(query)
        return self._kept[::-1][:k]

    def stored(self):
        return self._kept
