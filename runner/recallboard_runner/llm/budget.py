"""The spending cap. A call starts only if its worst case still fits."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil, floor, log10
from typing import Any

from recallboard_runner.llm.failures import RunStopped
from recallboard_runner.llm.ledger import Ledger
from recallboard_runner.llm.prices import Usage
from recallboard_store.display import dollars
from recallboard_store.errors import InputError, Remedy, Setting
from recallboard_store.format.journal import encode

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
