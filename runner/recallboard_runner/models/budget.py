"""The spending cap. A call starts only if its worst case still fits."""

import asyncio
from collections.abc import Mapping
from typing import Any

from recallboard_runner.models.failures import RunStopped
from recallboard_runner.models.prices import Usage
from recallboard_store.display import dollars
from recallboard_store.journal import encode

# The most that a request which sets no limit is taken to be able to write.
_UNLIMITED_REPLY_TOKENS = 32_768


class Budget:
    def __init__(self, cap: float | None, spent: float = 0.0) -> None:
        self.cap = cap
        self.spent = spent
        self._held = 0.0
        self._holders = 0
        self._settled = asyncio.Event()

    async def reserve(self, worst_case: float) -> None:
        while self.cap is not None and worst_case and self._would_pass(self.cap, worst_case):
            if not self._holders:
                raise RunStopped(
                    f"The next call could pass the cap of {dollars(self.cap)}, with "
                    f"{dollars(self.spent)} spent. Resume with a higher --max-usd."
                )
            # Calls in flight usually cost less than they hold, which may make room.
            self._settled.clear()
            await self._settled.wait()
        self._held += worst_case
        self._holders += 1

    def settle(self, worst_case: float, cost: float) -> None:
        self._holders -= 1
        self._held = self._held - worst_case if self._holders else 0.0
        self.spent += cost
        self._settled.set()

    def _would_pass(self, cap: float, worst_case: float) -> bool:
        return self.spent + self._held + worst_case > cap


def largest_usage(sent: Mapping[str, Any]) -> Usage:
    """No tokenizer makes more tokens than there are bytes."""
    size = len(encode(sent))
    limit = sent.get("max_completion_tokens") or sent.get("max_tokens") or _UNLIMITED_REPLY_TOKENS
    tokens_out = int(limit) * int(sent.get("n") or 1) if "messages" in sent else 0
    # A search covers 100 pieces, and a long document counts as one piece per 500 tokens.
    pieces = len(sent.get("documents", ())) + size // 500
    return Usage(size, tokens_out, search_units=pieces // 100 + 1)


def unpriced_message(model: str) -> str:
    return (
        f"--max-usd cannot be kept, because the price of '{model}' is unknown. Give it with "
        f"--price {model}=IN,OUT in dollars per million tokens (0,0 for a local model)."
    )
