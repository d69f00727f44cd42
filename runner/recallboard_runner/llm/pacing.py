"""When a call may start: within the model's rate limits, and after one that shares its prefix."""

import asyncio
import math
import re
import time
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from recallboard_runner.contracts.requests import Model, Request, prompt_text, rough_tokens
from recallboard_store.format.journal import encode

_UNITS = ("requests", "tokens")
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)(ms|h|m|s|$)")
_SECONDS = {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600}
# Calls can reach a server this much closer together than they were sent.
_JITTER_SECONDS = 0.1
_PAUSE_AFTER_REFUSAL_SECONDS = 0.3
_SHARE_OF_GIVEN_RATE = 0.98


@dataclass
class _Bucket:
    """A token bucket: `level` refills at `rate` a second, up to `capacity`."""

    unit: str
    rate: float
    capacity: float
    level: float
    updated: float

    def wait_for(self, cost: float, now: float) -> float:
        # A little is held back for jitter, if the bucket is large enough to spare it.
        spare = min(cost + self.rate * _JITTER_SECONDS, max(0.0, self.capacity - cost) / 4)
        most = max(self.capacity, cost + self.rate * _JITTER_SECONDS / 2)
        self.level = min(most, self.level + self.rate * (now - self.updated))
        self.updated = now
        return (cost + spare - self.level) / self.rate


@dataclass(frozen=True)
class Ticket:
    """One call's place in the order of sending."""

    sent_at: float
    cost: Mapping[str, float]
    # The cost of all calls so far, with this one.
    taken: Mapping[str, float]
    # The cost of the calls sent just before it, which it may have overtaken.
    overtaken: Mapping[str, float]


class Pacer:
    def __init__(self, rpm: float | None, tpm: float | None) -> None:
        # A given limit says nothing of the bursts that are allowed, so calls are spread evenly.
        self._given = [
            _Bucket(unit, limit * _SHARE_OF_GIVEN_RATE / 60, 0.0, limit, time.monotonic())
            for unit, limit in zip(_UNITS, (rpm, tpm), strict=True)
            if limit
        ]
        self._reported: dict[str, _Bucket] = {}
        self._taken = dict.fromkeys(_UNITS, 0.0)
        self._recent: deque[Ticket] = deque()
        self._newest_report = 0.0
        self._counts_reply_limit = False
        self._most_tokens = math.inf

    def delay(self, cost: Mapping[str, float]) -> float:
        now, cost = time.monotonic(), self._counted(cost)
        return max((each.wait_for(cost[each.unit], now) for each in self._buckets()), default=0.0)

    def take(self, cost: Mapping[str, float]) -> Ticket:
        cost = self._counted(cost)
        for bucket in self._buckets():
            bucket.level -= cost[bucket.unit]
        now, before = time.monotonic(), self._taken
        while self._recent and self._recent[0].sent_at < now - _JITTER_SECONDS:
            self._recent.popleft()
        overtaken = dict.fromkeys(_UNITS, 0.0)
        if self._recent:
            first = self._recent[0]
            overtaken = {
                unit: before[unit] - first.taken[unit] + first.cost[unit] for unit in _UNITS
            }
        self._taken = {unit: before[unit] + cost[unit] for unit in _UNITS}
        self._recent.append(Ticket(now, cost, self._taken, overtaken))
        return self._recent[-1]

    def used(self, ticket: Ticket, tokens: int) -> None:
        """Give back the tokens that a call did not use, unless a refusal showed that they count."""
        unused = ticket.cost["tokens"] - tokens
        for bucket in self._given:
            if bucket.unit == "tokens" and (unused < 0 or not self._counts_reply_limit):
                bucket.capacity = 0.0 if self._counts_reply_limit else bucket.rate
                bucket.level += unused

    def refused(self) -> None:
        """The server's bucket is empty, so let it fill a little and send no more bursts."""
        self._counts_reply_limit = True
        for bucket in self._given:
            bucket.capacity = 0.0
            bucket.level = min(bucket.level, -bucket.rate * _PAUSE_AFTER_REFUSAL_SECONDS)

    def observe(self, ticket: Ticket, headers: Mapping[str, str]) -> None:
        """Take the server's word for how much was left when this call reached it."""
        if ticket.sent_at < self._newest_report:
            return
        self._newest_report, now = ticket.sent_at, time.monotonic()
        for unit in _UNITS:
            with suppress(KeyError, ValueError):
                limit = float(headers[f"x-ratelimit-limit-{unit}"])
                remaining = float(headers[f"x-ratelimit-remaining-{unit}"])
                if not 0 <= remaining <= limit or not 0 < limit < 1e15:
                    continue
                if unit == "tokens":
                    self._most_tokens = limit
                # Limits are by the minute, except where a slow reset shows a longer period.
                rate, reset = limit / 60, _seconds(headers.get(f"x-ratelimit-reset-{unit}", ""))
                if reset and remaining < limit:
                    rate = min(rate, (limit - remaining) / reset)
                sent_since = self._taken[unit] - ticket.taken[unit]
                level = remaining + rate * (now - ticket.sent_at) - sent_since
                # The largest burst may be less than the limit.
                capacity = remaining + ticket.cost[unit]
                if earlier := self._reported.get(unit):
                    earlier.wait_for(0, now)
                    level = min(level, max(earlier.level, level - ticket.overtaken[unit]))
                    capacity = max(capacity, earlier.capacity)
                self._reported[unit] = _Bucket(unit, rate, min(capacity, limit), level, now)

    def _counted(self, cost: Mapping[str, float]) -> Mapping[str, float]:
        """No wait makes room for a call above the server's limit: it is refused, and uses none."""
        return {**cost, "tokens": 0} if cost["tokens"] > self._most_tokens else cost

    def _buckets(self) -> list[_Bucket]:
        return [*self._given, *self._reported.values()]


def cost_of(sent: Mapping[str, Any]) -> dict[str, float]:
    """As OpenAI counts a call against its limits: before the reply, so at the longest allowed."""
    limit = sent.get("max_completion_tokens") or sent.get("max_tokens") or 0
    return {"requests": 1, "tokens": rough_tokens(len(encode(sent))) + int(limit)}


def _seconds(duration: str) -> float:
    """Of a duration such as 6m0s or 20ms. 0 for anything else."""
    if _DURATION_PART.sub("", duration):
        return 0.0
    return sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(duration))


# Providers cache from about 1,024 tokens.
_SHORTEST_CACHED_CHARACTERS = 4096
# What follows this share of a prompt may be the question.
_SHARED_PART = 0.9


class SharedPrefixes:
    def __init__(self) -> None:
        self._first_calls: dict[tuple[Model, int], asyncio.Event] = {}

    @asynccontextmanager
    async def in_turn(self, request: Request) -> AsyncIterator[None]:
        """Calls that start together would all miss, since a prefix is cached once it is read."""
        prompt = prompt_text(request.body)
        # A power of two, so that prompts of nearly the same length are cut at the same place.
        length = 1 << int(len(prompt) * _SHARED_PART).bit_length() >> 1
        if length < _SHORTEST_CACHED_CHARACTERS:
            yield
            return
        own = asyncio.Event()
        first = self._first_calls.setdefault((request.model, hash(prompt[:length])), own)
        try:
            if first is not own:
                await first.wait()
            yield
        finally:
            own.set()
