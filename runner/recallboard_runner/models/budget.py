"""The spending cap. A call starts only if its worst case still fits."""

import asyncio

from recallboard_runner.models.failures import RunStopped
from recallboard_store.display import dollars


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
