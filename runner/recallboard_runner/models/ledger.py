"""Where calls are written down, and what one piece of work adds up to."""

import itertools
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import fsum
from typing import Any

from recallboard_runner.models.failures import CallFailed
from recallboard_runner.models.requests import Reply
from recallboard_store.journal import Journal, Row
from recallboard_store.records import CallRecord, Phase

_PROCESS = secrets.token_hex(5)
_numbers = itertools.count()


def new_call_id() -> str:
    return f"{_PROCESS}-{next(_numbers)}"


@dataclass(frozen=True)
class Purpose:
    """What a call is for. It goes to the ledger, never to a model."""

    phase: Phase
    history_id: str | None = None
    case_id: str | None = None
    repeat: int = 0

    def record(self, stage: str, **fields: Any) -> CallRecord:
        return CallRecord(call_id=new_call_id(), stage=stage, **vars(self), **fields)


def total(amounts: Iterable[float | None]) -> float | None:
    """None if any part is unknown."""
    known = 0.0
    for amount in amounts:
        if amount is None:
            return None
        known += amount
    return known


@dataclass
class Tally:
    """The calls behind one ingest, recall, reading or verdict."""

    call_ids: list[str] = field(default_factory=list)
    usd: float | None = 0.0
    ms: float = 0.0
    prompt_cut: bool = False

    def add(self, call_id: str, usd: float | None, ms: float) -> None:
        self.call_ids.append(call_id)
        self.usd = total([self.usd, usd])
        self.ms += ms

    def add_failure(self, error: BaseException) -> None:
        """A model that spends its tokens and gives nothing still costs what it spent."""
        if isinstance(error, CallFailed) and error.billed:
            self.add(error.billed.call_id, error.billed.usd, 0.0)

    def add_reply(self, reply: Reply) -> None:
        self.add(reply.call_id, reply.usd, reply.ms)
        self.prompt_cut |= reply.prompt_cut


class Ledger:
    """Holds rows until `write_to` names a journal, since preflights come before the run exists."""

    def __init__(self, earlier: Journal | None = None) -> None:
        self.held: list[Row] = []
        self._journal: Journal | None = None
        self.paid_usd = 0.0
        self.paid_is_known = True
        self.budget_usd = 0.0
        self.dearest_call: dict[str | None, float] = {}
        # Replies that reached the journal before their case did: a resume does not buy them again.
        self._replies: dict[tuple[str, int, str], Row] = {}
        self.refused_before: set[str] = set()
        if earlier:
            self._read(earlier)

    def _read(self, journal: Journal) -> None:
        for row in journal.rows("calls"):
            self._count(row)
            if "reply" in row:
                self._replies[row["case_id"], row["repeat"], row["key"]] = row
            elif "key" in row:
                self.refused_before.add(row["key"])
        self.budget_usd += max(0.0, fsum(row["usd"] for row in journal.rows("holds")))

    def write_to(self, journal: Journal) -> None:
        self._journal = journal
        journal.append("calls", *self.held)
        self.held.clear()

    def append(self, call: CallRecord, **journal_only: Any) -> None:
        row = vars(call) | journal_only
        self._count(row)
        if self._journal:
            self._journal.append("calls", row)
        else:
            self.held.append(row)

    def hold(self, usd: float) -> None:
        """Note a call's worst case before it starts, and the negative when it has been entered.

        What a killed process leaves held may have been billed, so it stays under the cap.
        """
        if usd and self._journal:
            self._journal.append("holds", {"usd": usd})

    def take_earlier_reply(self, purpose: Purpose, key: str) -> Row | None:
        return self._replies.pop((purpose.case_id or "", purpose.repeat, key), None)

    def _count(self, row: Row) -> None:
        self.paid_usd += row["paid_usd"] or 0.0
        self.paid_is_known &= row["paid_usd"] is not None
        self.budget_usd += row["budget_usd"]
        dearest = self.dearest_call.get(row["model"], 0.0)
        self.dearest_call[row["model"]] = max(dearest, row["paid_usd"] or 0.0)
