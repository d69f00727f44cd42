"""Plug-ins that cite, describe themselves or fail in unusual ways."""

import asyncio
import os
import random
import sqlite3
import threading
import time
from pathlib import Path

from recallboard import Answer, Recalled


class Citing:
    """Returns every session, or every turn, in the way that `style` names."""

    def __init__(self, style="turns"):
        self.style, self.sessions = style, []

    def add(self, session):
        self.sessions.append(session)

    def recall(self, query, k):
        return [item for session in self.sessions for item in self._items(session)]

    def _items(self, session):
        lines = "\n".join(turn.line for turn in session.turns)
        return {
            "turns": [Recalled(turn.line, [turn.id]) for turn in session.turns],
            "retold turns": [Recalled("banana", [turn.id]) for turn in session.turns],
            "turns by session": [Recalled(turn.text, [session.id]) for turn in session.turns],
            "unsourced": [turn.line for turn in session.turns],
            "session": [Recalled(lines, [session.id])],
            "reflowed": [Recalled(lines.upper().replace(" ", "\n "), [session.id])],
            "summary": [Recalled("banana", [session.id])],
            "summary by turns": [Recalled("banana", [turn.id for turn in session.turns])],
        }[self.style]


class HiddenCost(Citing):
    def __init__(self):
        super().__init__()
        self.cost_visible = False


class HiddenCostProperty(Citing):
    @property
    def cost_visible(self):
        return False


class Weakened(Citing):
    def add(self, session):
        super().add(session)
        self.missing_parts = {"no reranker": "Its model failed to load."}


class Shuffling(Citing):
    def __init__(self, context):
        super().__init__()
        self.context = context

    def recall(self, query, k):
        self.context.note("seed", self.context.seed)
        return random.Random(self.context.seed).sample(super().recall(query, k), k)


class Faulty(Citing):
    """Fails in `method` for as long as the file `switch` exists."""

    def __init__(self, fault, method="recall", switch=None):
        super().__init__()
        self.fault, self.method, self.switch = fault, method, switch

    def _fail(self, method):
        if method == self.method and (self.switch is None or Path(self.switch).exists()):
            if self.fault == "hang":
                threading.Event().wait(30)
            elif self.fault == "cancel":
                raise asyncio.CancelledError
            elif self.fault == "chdir":
                os.chdir("/")
            else:
                self.version = "1.\ud83d"
                raise RuntimeError("cut \ud83d")

    def add(self, session):
        self._fail("add")
        super().add(session)

    def recall(self, query, k):
        self._fail("recall")
        return super().recall(query, k)

    def close(self):
        self._fail("close")


class CancelledReader:
    async def read(self, query, recalled, models):
        raise asyncio.CancelledError


class ReadsNothing:
    async def read(self, query, recalled, models):
        return Answer("no idea", items_read=0)


class SeededReader:
    def __init__(self, seed):
        self.seed = seed

    async def read(self, query, recalled, models):
        return str(self.seed)


class NeverTheSame(Citing):
    ranked = False

    def recall(self, query, k):
        return [f"{random.random()} {'and so on ' * 1000}"]


class Pooled(Citing):
    """Every history goes into one store."""

    def __init__(self, context):
        super().__init__()
        self.sessions = context.shared("sessions", list)


class NotThreadSafe(Citing):
    """Mostly waits, and keeps one connection for all its histories."""

    def __init__(self, context):
        super().__init__()
        self.state = context.shared("state", lambda: {"db": sqlite3.connect(":memory:")})
        self.state["db"].execute("CREATE TABLE one_history (text)")

    def add(self, session):
        time.sleep(0.05)
        super().add(session)

    def close(self):
        self.state["db"].execute("DROP TABLE one_history")


class Waiting(Citing):
    """Returns only once two histories are open."""

    max_parallel = 2

    def __init__(self, context):
        super().__init__()
        context.shared("both", lambda: threading.Barrier(2)).wait(20)


class OutOfCredit(Citing):
    """Refuses in `method` after `credit` calls, for as long as the file `switch` exists."""

    def __init__(self, context, method, credit):
        super().__init__()
        self.method, self.credit, self.calls = method, credit, context.shared("calls", list)

    def _charge(self, method):
        if method == self.method:
            self.calls.append(method)
            if len(self.calls) > self.credit and Path("switch").exists():
                raise ValueError("400: the key has spent its budget")

    def add(self, session):
        self._charge("add")
        super().add(session)

    def recall(self, query, k):
        self._charge("recall")
        return super().recall(query, k)
