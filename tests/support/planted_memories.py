"""Memories with one planted trait each. Tests name them as `planted("Class")`."""

import json
import os
import signal
import time
from dataclasses import asdict
from pathlib import Path

from recallboard import Recalled, TransientError
from recallboard_runner.contracts.requests import Model, chat


def planted(name):
    return f"{__file__}:{name}"


class Latest:
    """Returns the most recent turns, whatever is asked."""

    def __init__(self):
        self.turns = []

    def add(self, session):
        self.turns += [Recalled(turn.line, [turn.id], date=session.date) for turn in session.turns]

    def recall(self, query, k):
        return self.turns[::-1][:k]

    def close(self):
        pass


class Spy(Latest):
    """Writes down everything that it is given."""

    max_parallel = 1

    def __init__(self, log):
        super().__init__()
        self.log = Path(log)

    def _note(self, kind, value):
        with self.log.open("a") as file:
            print(json.dumps({kind: value}, default=str), file=file)

    def add(self, session):
        self._note("add", asdict(session))
        super().add(session)

    def recall(self, query, k):
        self._note("recall", asdict(query))
        return super().recall(query, k)

    def close(self):
        self._note("close", None)


class Greedy(Latest):
    def recall(self, query, k):
        return self.turns


class WholeSessions(Latest):
    def add(self, session):
        self.turns.append(Recalled(" ".join(turn.line for turn in session.turns), [session.id]))


class PlainText(Latest):
    def recall(self, query, k):
        print("A library that prints.")
        return [item.text for item in super().recall(query, k)]


class Switchable(Latest):
    """Misbehaves for as long as the file `switch` exists."""

    def __init__(self, switch, fault):
        super().__init__()
        self.fault = fault if Path(switch).exists() else None

    def add(self, session):
        if self.fault == "ingest":
            raise TransientError("the database is restarting")
        super().add(session)

    def recall(self, query, k):
        if self.fault == "bug" and query.text.startswith("When"):
            raise ValueError("a bug")
        return [] if self.fault == "empty" else super().recall(query, k)


class Paying(Latest):
    """Calls a model for each session and each question, and swallows its failures."""

    @classmethod
    def models(cls, options):
        return [Model("helper")]

    def __init__(self, context):
        super().__init__()
        self.context = context

    def add(self, session):
        text = " ".join(turn.text for turn in session.turns)
        self.context.send(chat(Model("helper"), f"Note: {text}", stage="note", max_tokens=8))
        super().add(session)

    def recall(self, query, k):
        try:
            self.context.send(chat(Model("helper"), query.text, stage="expand", max_tokens=8))
        except Exception:
            return self.turns[:1]
        return super().recall(query, k)


class KillsItsProcess(Latest):
    """The first process to be asked a sixth question dies, after reporting five."""

    def __init__(self, marker):
        super().__init__()
        self.marker, self.asked = Path(marker), 0

    def recall(self, query, k):
        self.asked += 1
        if self.asked == 5 and not self.marker.exists():
            time.sleep(0.6)
        if self.asked == 6 and not self.marker.exists():
            self.marker.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return super().recall(query, k)


class Busy(Latest):
    def add(self, session):
        sum(number * number for number in range(2_500_000))
        super().add(session)


class Exits(Latest):
    def recall(self, query, k):
        raise SystemExit(0)

    async def read(self, query, recalled, models):
        raise SystemExit(0)
