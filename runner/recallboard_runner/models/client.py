"""Sends model requests: cache, budget, rate limits, retries and the ledger, in one place."""

import asyncio
import hashlib
import random
import re
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from recallboard_runner.models.budget import Budget, largest_usage, unpriced_message
from recallboard_runner.models.cache import ReplyCache
from recallboard_runner.models.dialect import Dialect, looks_cut, prompt_text
from recallboard_runner.models.endpoints import Endpoint, resolve_endpoint
from recallboard_runner.models.failures import CallFailed, NoReply, RunStopped
from recallboard_runner.models.ledger import Ledger, Purpose
from recallboard_runner.models.prices import PriceList, Usage, read_usage
from recallboard_runner.models.requests import (
    CHAT,
    EMBEDDINGS,
    Model,
    Reply,
    Request,
    finish_reason,
)
from recallboard_runner.models.transport import NOT_SENT, Transport
from recallboard_runner.models.vetting import Declined, fault_in
from recallboard_runner.spec import RunSpec
from recallboard_store.journal import encode
from recallboard_store.records import CallRecord

_FIRST_BACKOFF_SECONDS = 0.25
_LONGEST_BACKOFF_SECONDS = 30.0
_LONGEST_RETRY_AFTER_SECONDS = 900.0
_DEAD_AFTER_FAILED_CALLS = 3
_MOST_ADAPTATIONS = 3


@dataclass
class Served:
    """One model at one endpoint, and what the run has learned about it."""

    endpoint: Endpoint
    dialect: Dialect
    names: set[str] = field(default_factory=set)
    paused_until: float = 0.0
    successes: int = 0


class ModelClient:
    """Lives on one event loop."""

    def __init__(self, spec: RunSpec, ledger: Ledger, cache: ReplyCache | None) -> None:
        self.ledger = ledger
        self.budget = Budget(spec.max_usd, ledger.budget_usd)
        self.served: dict[Model, Served] = {}
        self.stop_reason: str | None = None
        self._spec = spec
        self._cache = cache
        self._prices = PriceList(spec.prices)
        self._transport = Transport(spec.timeout, spec.concurrency)
        self._slots = asyncio.Semaphore(spec.concurrency)
        self._turnstile = asyncio.Lock()
        self._stopped = asyncio.Event()
        self._failed_in_a_row: Counter[Model] = Counter()

    def stop(self, reason: str) -> RunStopped:
        """Start no more calls. Those in flight finish, since they are paid for."""
        self.stop_reason = self.stop_reason or reason
        self._stopped.set()
        return RunStopped(self.stop_reason)

    async def close(self) -> None:
        await self._transport.close()
        if self._cache:
            self._cache.close()

    def serve(self, model: Model) -> Served:
        if model not in self.served:
            endpoint = resolve_endpoint(model, self._spec.base_url)
            endpoint.require_key()
            self._transport.connect(endpoint)  # Here, so that no call's time includes it.
            self.served[model] = Served(endpoint, Dialect.guess(endpoint))
        return self.served[model]

    async def send(self, request: Request, purpose: Purpose) -> Reply:
        served = self.serve(request.model)
        key = _key(served, request, purpose)
        if row := self.ledger.take_earlier_reply(purpose, key):
            return _reply(request, row, row["reply"])
        # Vectors are cached text by text, by the memory that asks for them.
        uncached = request.verbatim or request.model.path == EMBEDDINGS
        cache = None if uncached or purpose.phase == "preflight" else self._cache
        if cache and (hit := cache.get(f"{served.endpoint.base_url} {key}")):
            call = self._entry(request, purpose, hit["body"], hit["ms"])
            call.cached, call.paid_usd = True, 0.0
            self.ledger.append(call)
            return _reply(request, vars(call), hit["body"])
        async with self._slots:
            reply = await self._send_with_retries(request, purpose)
        if cache:
            key = _key(served, request, purpose)  # The model's dialect may have changed since.
            cache.put(f"{served.endpoint.base_url} {key}", reply.body, reply.ms)
        return reply

    async def _send_with_retries(self, request: Request, purpose: Purpose) -> Reply:
        served = self.served[request.model]
        retries = self._spec.retries
        tries = adaptations = silences = 0
        wait = 0.0
        successes = served.successes
        while True:
            await self._take_turn()
            waited = await self._pause(served, wait)
            sent = _translated(served, request)
            try:
                reply = await self._attempt(request, purpose, sent, waited)
            except CallFailed as failure:
                if (
                    self._adapted(served, request, sent, failure)
                    and adaptations < _MOST_ADAPTATIONS
                ):
                    adaptations, wait = adaptations + 1, 0.0
                    continue
                self._stop_if_hopeless(served, failure, purpose)
                # A mistyped or silent address should fail soon, not after every retry.
                silences += isinstance(failure, NoReply) or failure.status == NOT_SENT
                unreachable = purpose.phase == "preflight" and silences > 1
                if unreachable and isinstance(failure, NoReply):
                    raise self.stop(
                        f"{served.endpoint.base_url} gives {failure}. Resume when it is back, or "
                        "with a longer --timeout."
                    ) from None
                if unreachable or not failure.retryable or tries >= retries:
                    self._give_up(request, purpose, failure, served.successes == successes)
                    raise
                wait, tries = _backoff(tries), tries + 1
                if failure.retry_after is not None:
                    wait, resume_at = 0.0, time.monotonic() + failure.retry_after
                    served.paused_until = max(served.paused_until, resume_at)
            else:
                served.successes += 1
                self._failed_in_a_row[request.model] = 0
                return reply

    async def _take_turn(self) -> None:
        """Calls that start together come back together, and queue here while they are timed."""
        async with self._turnstile:
            await asyncio.sleep(0)

    async def _pause(self, served: Served, seconds: float) -> float:
        """Back off, and wait out any Retry-After that this model has given to any call."""
        start = time.monotonic()
        while not self.stop_reason:
            remaining = max(start + seconds, served.paused_until) - time.monotonic()
            if remaining <= 0:
                return max(seconds, served.paused_until - start)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopped.wait(), remaining)
        raise RunStopped(self.stop_reason)

    async def _attempt(
        self, request: Request, purpose: Purpose, sent: dict[str, Any], waited: float
    ) -> Reply:
        served = self.served[request.model]
        worst_case = await self._reserve(request, sent)
        call: CallRecord | None = None
        try:
            if self.stop_reason:
                raise RunStopped(self.stop_reason)
            self.ledger.hold(worst_case)
            start = time.perf_counter()
            try:
                body = await self._transport.post(served.endpoint, request.model.path, sent)
            except (CallFailed, asyncio.CancelledError) as error:
                call = self._failed_entry(request, purpose, error, worst_case)
                call.ms, call.backoff_ms = _ms_since(start), waited * 1000
                self.ledger.append(call)
                raise
            call = self._entry(request, purpose, body, _ms_since(start))
            call.backoff_ms = waited * 1000
            call.budget_usd = worst_case if call.usd is None else call.usd
            return self._accept(request, purpose, call, body)
        finally:
            self.budget.settle(worst_case, call.budget_usd if call else 0.0)
            if call:
                self.ledger.hold(-worst_case)

    async def _reserve(self, request: Request, sent: Mapping[str, Any]) -> float:
        worst_case: float | None = 0.0
        if self.budget.cap is not None:
            served = self.served[request.model]
            worst_case = self._prices.cost(request.model, served.endpoint, largest_usage(sent))
        if worst_case is None:
            raise self.stop(unpriced_message(request.model.name))
        if worst_case:
            worst_case = max(worst_case, self.ledger.dearest_call.get(request.model.name, 0.0))
        try:
            await self.budget.reserve(worst_case)
        except RunStopped as error:
            raise self.stop(str(error)) from None
        return worst_case

    def _entry(
        self, request: Request, purpose: Purpose, body: dict[str, Any], ms: float
    ) -> CallRecord:
        served = self.served[request.model]
        usage = read_usage(body, request.model.path)
        usd = self._prices.cost(request.model, served.endpoint, usage)
        if served_name := body.get("model"):
            served.names.add(str(served_name))
        return purpose.record(
            request.stage,
            model=request.model.name,
            served_model=str(served_name) if served_name else None,
            usd=usd,
            paid_usd=usd,
            ms=ms,
            finish_reason=finish_reason(body),
            **vars(usage),
        )

    def _failed_entry(
        self, request: Request, purpose: Purpose, error: BaseException, worst_case: float
    ) -> CallRecord:
        """A rejected call is free. One that broke off may have been billed."""
        rejected = getattr(error, "status", None) is not None
        endpoint = self.served[request.model].endpoint
        usd = 0.0 if rejected else self._prices.cost(request.model, endpoint, Usage())
        return purpose.record(
            request.stage,
            model=request.model.name,
            usd=usd,
            paid_usd=usd,
            budget_usd=0.0 if rejected else worst_case,
            error=str(error) or "cancelled",
        )

    def _accept(
        self, request: Request, purpose: Purpose, call: CallRecord, body: dict[str, Any]
    ) -> Reply:
        served = self.served[request.model]
        if request.model.path == CHAT and not request.verbatim:
            served.dialect.learn_from_reply(body, call.tokens_reasoning)
        if fault := fault_in(request, body):
            call.error, fault.billed = str(fault), call
            declined = isinstance(fault, Declined)
            self.ledger.append(call, **{"key": _key(served, request, purpose)} if declined else {})
            raise fault
        if purpose.case_id is not None and request.model.path == CHAT and not request.verbatim:
            self.ledger.append(call, key=_key(served, request, purpose), reply=body)
        else:
            self.ledger.append(call)
        return _reply(request, vars(call), body)

    def _adapted(
        self, served: Served, request: Request, sent: dict[str, Any], failure: CallFailed
    ) -> bool:
        if request.verbatim or request.model.path != CHAT:
            return False
        if failure.status in (400, 422):
            served.dialect.learn_from_rejection(sent, str(failure))
        return _translated(served, request) != sent

    def _stop_if_hopeless(self, served: Served, failure: CallFailed, purpose: Purpose) -> None:
        endpoint = served.endpoint
        if failure.status == 402:
            raise self.stop(
                f"The quota for {endpoint.model} is used up ({failure}). Add credit, then resume."
            )
        if (failure.retry_after or 0) > _LONGEST_RETRY_AFTER_SECONDS:
            raise self.stop(
                f"{endpoint.model} asks to wait {failure.retry_after:,.0f} s. Resume after that."
            )
        about_the_prompt = re.search("moderat|flagged|content.(policy|filter)", str(failure), re.I)
        turned_down = failure.status in (401, 403, 404) and not about_the_prompt
        if turned_down and purpose.phase != "preflight":
            raise self.stop(
                f"{endpoint.base_url} turned {endpoint.model} down ({failure}). Check the model's "
                f"name and {endpoint.key_variable}, then resume."
            )

    def _give_up(
        self, request: Request, purpose: Purpose, failure: CallFailed, nothing_worked: bool
    ) -> None:
        served = self.served[request.model]
        if isinstance(failure, Declined):
            failure.retryable = _key(served, request, purpose) not in self.ledger.refused_before
        elif failure.retryable and nothing_worked:
            self._failed_in_a_row[request.model] += 1
            if self._failed_in_a_row[request.model] >= _DEAD_AFTER_FAILED_CALLS:
                self.stop(
                    f"{served.endpoint.model} at {served.endpoint.base_url} keeps failing "
                    f"({failure}). Resume when it is back."
                )


def _translated(served: Served, request: Request) -> dict[str, Any]:
    as_written = request.verbatim or request.model.path != CHAT
    body = request.body if as_written else served.dialect.translate(request.body)
    return {**body, "model": served.endpoint.model}


def _key(served: Served, request: Request, purpose: Purpose) -> str:
    """The whole request. With the repeat in it, repeats are real samples and not replays."""
    whole = [request.model.path, _translated(served, request), purpose.repeat]
    return hashlib.sha256(encode(whole)).hexdigest()


def _reply(request: Request, call: Mapping[str, Any], body: dict[str, Any]) -> Reply:
    cut = request.model.path == CHAT and looks_cut(prompt_text(request.body), call["tokens_in"])
    fields = ("call_id", "ms", "usd", "tokens_in", "tokens_out", "cached")
    return Reply(body, **{name: call[name] for name in fields}, prompt_cut=cut)


def _backoff(tries: int) -> float:
    longest = min(_FIRST_BACKOFF_SECONDS * 2.0**tries, _LONGEST_BACKOFF_SECONDS)
    return random.uniform(longest / 2, longest)


def _ms_since(start: float) -> float:
    return (time.perf_counter() - start) * 1000
