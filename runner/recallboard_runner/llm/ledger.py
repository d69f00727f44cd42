"""Where calls are written down, what they add up to, and the cap that they must fit under."""

import asyncio
import os
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from math import ceil, floor, fsum, log10
from typing import Any

from recallboard_runner.contracts.requests import Reply
from recallboard_runner.llm.failures import CallFailed, RunStopped, gist
from recallboard_runner.llm.prices import Usage
from recallboard_store.display import dollars
from recallboard_store.errors import InputError, Remedy, Setting
from recallboard_store.format.journal import Journal, Row, encode
from recallboard_store.format.records import CallRecord, Phase
from recallboard_store.metrics.spending import NO_REPLY, paid_text


@dataclass(frozen=True)
class Purpose:
    """What a call is for. It goes to the ledger, never to a model."""

    phase: Phase
    history_id: str | None = None
    case_id: str | None = None
    repeat: int = 0

    def record(self, stage: str, **more: Any) -> CallRecord:
        return CallRecord(call_id=os.urandom(8).hex(), stage=stage, **vars(self), **more)


def total(amounts: Iterable[float | None]) -> float | None:
    """None if any part is unknown."""
    parts = list(amounts)
    return None if None in parts else sum(filter(None, parts), 0.0)


@dataclass
class Tally:
    """The calls behind one ingest, recall, reading or verdict."""

    call_ids: list[str] = field(default_factory=list)
    usd: float | None = 0.0
    ms: float = 0.0
    prompt_cut: bool = False
    timed: bool = True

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
        self.timed &= reply.timed


class Ledger:
    """Writes calls to a journal, after those that it already holds. Without one it keeps them.

    A call is written down before it starts, and again under the same id when it ends. The first
    row is all that a kill leaves, so such a call is still counted, at its worst case.
    """

    def __init__(self, journal: Journal | None = None) -> None:
        self._held: list[Row] = []
        self.journal = journal
        # Memories enter calls from their own threads.
        self._lock = threading.Lock()
        self.reload()

    def reload(self) -> None:
        """Count afresh from the journal, whose replies can then be taken again."""
        # The known amount. None once a reply has come that could not be priced.
        self.paid: float | None = 0.0
        # What counts against the cap: what was paid, and the worst case of what may have been.
        self.budget_usd = 0.0
        self._unknown_bounds: list[float] = []
        # By model: what its replies have shown of its real cost.
        self.replies: Counter[str] = Counter()
        self.longest_reply: Counter[str] = Counter()
        self.dearest_call: dict[str, float] = defaultdict(float)
        self.dialects: dict[str, Row] = {}
        self.declined_before: set[str] = set()
        self.earlier_refusals: set[str] = set()
        self._case_costs: dict[str, dict[tuple[str, int], float]] = defaultdict(dict)
        # Where the journal holds replies that were bought before a stop.
        self._earlier_replies: dict[tuple[Any, ...], list[int]] = defaultdict(list)
        self.unanswered: dict[str, Row] = {}
        if self.journal:
            self._read(self.journal)

    @property
    def figures(self) -> dict[str, Any]:
        """As `spending.paid` gives them for a stored run."""
        bounds = self._unknown_bounds
        bound = fsum(bounds) if all(bounds) else None
        return {"paid_usd": self.paid, "unknown_calls": len(bounds), "unknown_usd": bound}

    @property
    def paid_text(self) -> str:
        return paid_text(self.figures)

    def calls(self) -> list[Row]:
        """Those of every attempt, with the fields of `CallRecord`."""
        if self.journal is None:
            return self._held
        names, rows = [each.name for each in fields(CallRecord)], self.journal.rows("calls")
        return list({row["call_id"]: {key: row.get(key) for key in names} for row in rows}.values())

    def usd_per_case(self) -> float:
        """The mean list cost of answering and judging a case, so far."""
        return sum(fsum(costs.values()) / len(costs) for costs in self._case_costs.values())

    def _read(self, journal: Journal) -> None:
        unanswered = self.unanswered
        discarded = max((row["before"] for row in journal.rows("discarded")), default=0)
        for offset, row in journal.located_rows("calls"):
            unanswered.pop(row["call_id"], None)
            if row["error"] == NO_REPLY:
                unanswered[row["call_id"]] = row
                continue
            self._count(row)
            if row["error"]:
                self.earlier_refusals.add(gist(row["error"]))
            if "reply" in row and offset >= discarded:
                place = row["history_id"], row["case_id"], row["repeat"], row["key"]
                self._earlier_replies[place].append(offset)
            elif "key" in row and "reply" not in row:
                self.declined_before.add(row["key"])
        for row in unanswered.values():
            self._count(row)
        self.dialects = {row["model"]: row for row in journal.rows("dialects")}
        # Version 0.1 kept calls in flight in a table of their own.
        self.budget_usd += max(0.0, fsum(row["usd"] for row in journal.rows("holds")))

    def announce(self, call: CallRecord) -> None:
        if self.journal:
            self.journal.append("calls", call)

    def append(self, call: CallRecord, **journal_only: Any) -> None:
        row = vars(call) | journal_only
        with self._lock:
            self._count(row)
        if self.journal:
            self.journal.append("calls", row)
        else:
            self._held.append(vars(call))

    def note_dialect(self, row: Row) -> None:
        if self.journal and self.dialects.get(row["model"]) != row:
            self.dialects[row["model"]] = row
            self.journal.append("dialects", row)

    def take_earlier_reply(self, purpose: Purpose, key: str) -> Row | None:
        place = purpose.history_id, purpose.case_id, purpose.repeat, key
        offsets = self._earlier_replies.get(place)
        return self.journal.row_at("calls", offsets.pop(0)) if self.journal and offsets else None

    def discard_replies(self) -> None:
        """Have a later attempt ask again. What the replies cost stays in the ledger."""
        if self.journal and (path := self.journal.path("calls")).exists():
            self.journal.append("discarded", {"before": path.stat().st_size})

    def _count(self, row: Row) -> None:
        model, paid = row["model"], row["paid_usd"]
        self.budget_usd += row["budget_usd"]
        if paid is None and row["error"]:
            self._unknown_bounds.append(row["budget_usd"])
            return
        self.paid = total([self.paid, paid])
        if model is None:
            return
        self.dearest_call[model] = max(self.dearest_call[model], paid or 0.0)
        self.longest_reply[model] = max(self.longest_reply[model], row["tokens_out"] or 0)
        if row["phase"] != "preflight" and not (row["error"] or row["cached"]):
            self.replies[model] += 1
        if row["case_id"] is not None and row["usd"]:
            costs, case = self._case_costs[row["phase"]], (row["case_id"], row["repeat"])
            costs[case] = costs.get(case, 0.0) + row["usd"]


# The most that a request which sets no limit is taken to be able to write.
UNLIMITED_REPLY_TOKENS = 32_768
# Later cases may be dearer than those that a forecast rests on.
FORECAST_MARGIN = 1.5


@dataclass(frozen=True)
class Claim:
    """What one call sets aside while it is in flight."""

    model: str
    worst_case: float
    # The worst case if the server also bills reasoning beyond the request's limit.
    cautious: float
    tokens_out: int
    priced: bool = True


class CapReached(RunStopped):
    kind = "cap"


class Budget:
    def __init__(self, cap: float | None, ledger: Ledger) -> None:
        self.cap = cap
        # The worst case of the dearest call that did not fit.
        self.refused = 0.0
        self._ledger = ledger
        self._held = 0.0
        self.in_flight = 0
        self._by_model: Counter[str] = Counter()
        self._settled = asyncio.Event()

    async def wait_for_change(self) -> None:
        self._settled.clear()
        await self._settled.wait()

    def fits(self, claim: Claim, beside: float) -> bool:
        """Beside what other calls hold. Raises RunStopped if it does not even fit alone."""
        if self.cap is not None and not claim.priced:
            raise RunStopped(str(unpriced(claim.model)))
        if self.cap is None or not claim.worst_case:
            return True
        room = self.cap - self._ledger.budget_usd
        if beside:
            return beside + claim.cautious <= room
        if claim.worst_case > room:
            self.refused = max(self.refused, claim.worst_case)
            raise self.refusal()
        return True

    def try_reserve(self, claim: Claim) -> bool:
        """False while calls in flight leave no room."""
        # A model's first replies show what it really bills, so its calls start slowly.
        unproven = self._by_model[claim.model] > self._ledger.replies[claim.model]
        if not self.fits(claim, self._held) or (unproven and claim.worst_case and self.cap):
            return False
        self._held += claim.cautious
        self._by_model[claim.model] += 1
        self.in_flight += 1
        return True

    def release(self, claim: Claim) -> None:
        self._by_model[claim.model] -= 1
        self.in_flight -= 1
        self._held = max(0.0, self._held - claim.cautious) if self.in_flight else 0.0
        self._settled.set()

    @property
    def overrun(self) -> str:
        """A sentence, if the calls have cost more than the cap."""
        paid = self._ledger.paid or 0.0
        if self.cap is None or paid <= self.cap + 1e-9:
            return ""
        over = f"{dollars(paid - self.cap)} over the cap of {dollars(self.cap)}"
        return f"The calls cost {dollars(paid)}, which is {over}."

    def refusal(self) -> CapReached:
        return CapReached(
            self.overrun
            or f"The next call could cost {dollars(self.refused)} and so pass the cap of "
            f"{dollars(self.cap)}. Paid so far: {self._ledger.paid_text}.",
            remedy=Remedy("Go on with a higher {}.", Setting("max-usd")),
        )

    def advice(self, remaining_usd: float) -> str:
        """After a stop at the cap, given what the remaining work is expected to cost."""
        needed = self._ledger.budget_usd + remaining_usd * FORECAST_MARGIN + 2 * self.refused
        return f"A cap of {dollars(round_up(needed))} should be enough to finish."


def round_up(usd: float) -> float:
    """To two significant digits."""
    if usd <= 0:
        return 0.0
    digits = 1 - floor(log10(usd))
    return round(ceil(usd * 10.0**digits) / 10.0**digits, digits)


def largest_usage(sent: Mapping[str, Any], longest_reply: int = 0) -> Usage:
    """No tokenizer makes more tokens than there are bytes. Not every server keeps to a limit."""
    size = len(encode(sent))
    limit = sent.get("max_completion_tokens") or sent.get("max_tokens") or UNLIMITED_REPLY_TOKENS
    tokens_out = max(int(limit) * int(sent.get("n") or 1), 2 * longest_reply)
    # A search covers 100 pieces, and a long document counts as one piece per 500 tokens.
    pieces = len(sent.get("documents", ())) + size // 500
    return Usage(size, tokens_out if "messages" in sent else 0, search_units=pieces // 100 + 1)


def unpriced(model: str) -> InputError:
    return InputError(
        f"The cap cannot be kept, because the price of '{model}' is unknown.",
        remedy=Remedy(
            "Give it with {} in dollars per million tokens (0,0 for a local model).",
            Setting("price", f"{model}=IN,OUT"),
        ),
    )
