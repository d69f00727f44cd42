"""Memories that each break the contract in one way."""

import threading
import time
from dataclasses import replace
from datetime import datetime

from recallboard import Recalled
from tests.support.fake_systems.server import best


class Sound:
    def __init__(self):
        self.items = []

    def add(self, session):
        self.items += [self.item(turn, session) for turn in session.turns]

    def item(self, turn, session):
        return Recalled(turn.line, [turn.id], date=session.date)

    def recall(self, query, k):
        return best(self.items, query.text, k, lambda item: item.text)


class Leaks(Sound):
    def __init__(self, context):
        self.items = context.shared("items", list)


class IsNotThreadSafe(Sound):
    """Like a client that must not be built in two threads at once."""

    building = threading.Lock()

    def __init__(self):
        super().__init__()
        if not self.building.acquire(blocking=False):
            raise RuntimeError("Could not connect to tenant")
        time.sleep(0.05)
        self.building.release()

    def add(self, session):
        time.sleep(0.05)
        super().add(session)


class ClaimsToBeThreadSafe(IsNotThreadSafe):
    max_parallel = 4


class ErasesItsNeighbour(Sound):
    max_parallel = 2

    def __init__(self, context):
        super().__init__()
        self.everyones = context.shared("everyone's", list)
        self.everyones.append(self.items)

    def close(self):
        if threading.current_thread() is threading.main_thread():  # Else "several at once" races.
            for items in self.everyones:
                items.clear()


class DropsDates(Sound):
    def item(self, turn, session):
        return Recalled(turn.line, [turn.id])


class StampsToday(Sound):
    def item(self, turn, session):
        return Recalled(turn.line, [turn.id], date=datetime.now())


class IndexesLate(Sound):
    reads_to_go = 0

    def add(self, session):
        self.reads_to_go = 2 * (not self.items)
        super().add(session)

    def recall(self, query, k):
        self.reads_to_go -= 1
        return [] if self.reads_to_go >= 0 else super().recall(query, k)


class WaitsForItsIndex(IndexesLate):
    def wait_until_indexed(self, timeout):
        self.reads_to_go = 0


class IgnoresK(Sound):
    def recall(self, query, k):
        return super().recall(query, 30)


class MixesUpIds(Sound):
    def item(self, turn, session):
        return replace(super().item(turn, session), source_ids=["s0t0"])


class ReturnsStrings(Sound):
    def recall(self, query, k):
        return [f"{item.date} {item.text}" for item in super().recall(query, k)]


class StripsAccents(Sound):
    def item(self, turn, session):
        return super().item(
            replace(turn, text=turn.text.encode("ascii", "ignore").decode()), session
        )


class CutsLongText(Sound):
    def item(self, turn, session):
        return super().item(replace(turn, text=turn.text[:4096]), session)


class LearnsFromReads(Sound):
    def recall(self, query, k):
        found = super().recall(query, k)
        self.items.sort(key=lambda item: item not in found[:1])
        return found


class FailsWhenEmpty(Sound):
    def recall(self, query, k):
        if not self.items:
            raise KeyError("no such user")
        return super().recall(query, k)
