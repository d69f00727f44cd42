"""Sends model requests: cache, cap, rate limits, retries and the ledger, in one place."""

import asyncio
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import orjson

from recallboard_runner.contracts.requests import CHAT, EMBEDDINGS, Model, Reply, Request, trial
from recallboard_runner.llm import failures
from recallboard_runner.llm.batch import Batches
from recallboard_runner.llm.deployment import REASONING_ROOM, Deployment
from recallboard_runner.llm.failures import CallFailed, Declined, NoReply, Retries, RunStopped
from recallboard_runner.llm.ledger import Budget, Claim, Ledger, Purpose, Tally
from recallboard_runner.llm.pacing import SharedPrefixes, Ticket, cost_of
from recallboard_runner.llm.replies import looks_cut
from recallboard_runner.spec import ModelSettings
from recallboard_store.cache import Cache, Kept
from recallboard_store.format.journal import encode
from recallboard_store.format.records import CallRecord

TRIAL = Purpose("preflight")

_LONGEST_RETRY_AFTER_SECONDS = 900.0
_DEAD_AFTER_FAILED_CALLS = 3
_RECHECK_SECONDS = 0.05
_MOST_ADAPTATIONS = 12
_LEAST_ROOM = 256
# Enough to think about the trial's question, and little for a small model to ramble in.
_TRIAL_ROOM = 1024
# A reply that is cut at a lower limit than this is no sign of thinking.
_LONG_REPLY_TOKENS = 256


@dataclass
class _Call:
    """A request on its way through its tries."""

    request: Request
    purpose: Purpose
    key: str
    deployment: Deployment
    retries: Retries
    # Of the model, when this call last had all its retries.
    successes: int
    room: int = REASONING_ROOM
    silences: int = 0
    waiting_since: float = field(default_factory=time.monotonic)

    @property
    def body(self) -> dict[str, Any]:
        return self.deployment.body_for(self.request, self.room)


class ModelClient:
    """Lives on one event loop."""

    def __init__(self, settings: ModelSettings, ledger: Ledger, cache: Cache | None) -> None:
        self.ledger = ledger
        self.budget = Budget(settings.cap, ledger)
        self.deployments: dict[Model, Deployment] = {}
        self.batches = Batches(settings, ledger, self.budget, self.deployment)
        # The first reason to stop.
        self.stopped: RunStopped | None = None
        self._settings, self._cache = settings, cache
        self._prefixes = SharedPrefixes()
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._stopping = asyncio.Event()
        self._trials: dict[Model, asyncio.Task[Reply]] = {}
        self._roomy_calls: dict[tuple[Model, bool], asyncio.Task[Reply]] = {}

    def stop(self, reason: RunStopped | str) -> RunStopped:
        """Start no more calls. Those in flight finish, since they are paid for."""
        self.stopped = self.stopped or (RunStopped(reason) if isinstance(reason, str) else reason)
        self._stopping.set()
        return RunStopped(str(self.stopped))

    async def close(self) -> None:
        self.batches.close()
        for deployment in self.deployments.values():
            await deployment.connection.sdk.close()
        if self._cache:
            self._cache.close()

    def deployment(self, model: Model) -> Deployment:
        if model not in self.deployments:
            from recallboard_runner.llm.transport import Connection

            deployment = Deployment(model, self._settings, self.ledger)
            deployment.connection = Connection(deployment.endpoint, self._settings.timeout)
            self.deployments[model] = deployment
        return self.deployments[model]

    async def send(self, request: Request, purpose: Purpose, *, may_batch: bool = False) -> Reply:
        """The reply from before a stop, or else from the cache, or else from the model."""
        deployment = self.deployment(request.model)
        key, batched = deployment.key(request, purpose), may_batch and self.batches.takes(request)
        # Vectors are cached text by text, by the memory that asks for them.
        uncached = request.verbatim or request.model.path == EMBEDDINGS or purpose == TRIAL
        cache = None if uncached else self._cache
        reply = self._earlier_reply(request, purpose, key)
        if reply is None and cache:
            reply = self._cached_reply(cache, request, purpose, key, batched)
        if reply is None and batched:
            self.batches.defer(request, purpose, key)
        if reply is None:
            reply = await self._send_unless_all_are_refused(request, purpose, key)
        if reply.truncated and not reply.cached and await self._is_thinking(request, purpose):
            return await self.send(request, purpose, may_batch=may_batch)
        # With a larger window, these would come out differently.
        is_sound = not (reply.prompt_cut or (reply.truncated and deployment.dialect.reasons))
        if cache and is_sound and not reply.cached:
            kept = Kept(encode(reply.body), reply.ms if reply.timed else None)
            cache.put({deployment.cache_key(request, key): kept})
        return reply

    def evict(self, request: Request, purpose: Purpose) -> None:
        if self._cache:
            deployment = self.deployments[request.model]
            self._cache.remove(deployment.cache_key(request, deployment.key(request, purpose)))

    def _earlier_reply(self, request: Request, purpose: Purpose, key: str) -> Reply | None:
        while row := self.ledger.take_earlier_reply(purpose, key):
            if row["reply"] is None:
                failure = CallFailed(row["error"])
                if row["tokens_in"]:
                    del row["key"], row["reply"]
                    failure.billed = CallRecord(**row)
                raise failure
            # It may have turned out since that the reply is only thinking.
            if not self.deployments[request.model].fault_in(request, row["reply"]):
                return _reply(request, row, row["reply"])
        return None

    def _cached_reply(
        self, cache: Cache, request: Request, purpose: Purpose, key: str, batched: bool
    ) -> Reply | None:
        deployment = self.deployments[request.model]
        for content, ms, _ in cache.get([deployment.cache_key(request, key)]).values():
            with suppress(orjson.JSONDecodeError):
                body = orjson.loads(content)
                # The model behind a name may have been swapped since.
                if deployment.served_as and body.get("model") not in deployment.served_as:
                    return None
                call = purpose.record(request.stage, model=request.model.name, ms=ms, cached=True)
                deployment.read_reply(call, body)
                call.paid_usd = call.budget_usd = 0.0
                # A later round finds it in the journal, and so does not enter it again.
                self.ledger.append(call, **{"key": key, "reply": body} if batched else {})
                return _reply(request, vars(call), body)
        return None

    async def _is_thinking(self, request: Request, purpose: Purpose) -> bool:
        """For a cut reply. Thinking that has no opening tag shows only when it has room to end."""
        dialect, limit = self.deployments[request.model].dialect, request.body.get("max_tokens", 0)
        if request.verbatim or dialect.reasons or (limit < _LONG_REPLY_TOKENS and purpose != TRIAL):
            return False
        if (which := (request.model, purpose == TRIAL)) not in self._roomy_calls:
            room = _TRIAL_ROOM if purpose == TRIAL else REASONING_ROOM
            roomy = replace(request, body={**request.body, "max_tokens": limit + room})
            # Tried once, since a small model may ramble on past the deadline.
            self._roomy_calls[which] = asyncio.create_task(self._call(roomy, TRIAL, "", once=True))
        with suppress(CallFailed):
            await self._roomy_calls[which]
        return bool(dialect.thinks_first) and purpose != TRIAL

    async def _send_unless_all_are_refused(
        self, request: Request, purpose: Purpose, key: str
    ) -> Reply:
        """A refusal fails its case only if the fault is the request's, and not the account's."""
        model, deployment = request.model, self.deployments[request.model]
        try:
            async with self._prefixes.in_turn(request):
                reply = await self._call(request, purpose, key)
        except CallFailed as failure:
            if purpose == TRIAL or failure.retryable or not failure.status:
                raise
            gist = failures.gist(failure)
            deployment.refusals_in_a_row[gist] += not failure.is_about_the_prompt
            if model not in self._trials or self._trials[model].done():
                self._trials[model] = asyncio.create_task(self._call(trial(model), TRIAL, ""))
            try:
                await self._trials[model]
                # A series that has stopped the work once, with the model answering, is final.
                is_long = deployment.refusals_in_a_row[gist] >= failures.LONG_SERIES
                all_refused = is_long and gist not in self.ledger.earlier_refusals
            except CallFailed as again:
                all_refused = bool(again.status)
            if all_refused:
                raise self.stop(failures.refused_throughout(model.name, failure)) from None
            raise
        deployment.refusals_in_a_row.clear()
        return reply

    async def _call(
        self, request: Request, purpose: Purpose, key: str, once: bool = False
    ) -> Reply:
        deployment = self.deployments[request.model]
        retries = Retries(0 if once else self._settings.retries)
        async with self._slots:
            call = _Call(request, purpose, key, deployment, retries, deployment.successes)
            try:
                attempt, may_pass = partial(self._adapting, call), partial(self._may_pass, call)
                reply = await retries.run(attempt, may_pass, self._sleep)
            except CallFailed as failure:
                self._give_up(call, failure)
                raise
        deployment.successes, deployment.failures_in_a_row = deployment.successes + 1, 0
        return reply

    async def _adapting(self, call: _Call) -> Reply:
        """One try. A request that the model takes only in another form is sent again at once."""
        adaptations = 0
        while True:
            ticket = await self._wait_for_turn(call)
            sent, claim = await self._reserve(call)
            try:
                return await self._post(call, sent, claim, ticket)
            except CallFailed as failure:
                if call.request.model.path == CHAT and failure.status in failures.REJECTED:
                    call.deployment.dialect.learn_from_rejection(sent, str(failure))
                    # A refusal that gives sizes may be of the room to reason, and not the prompt.
                    gives_sizes = re.search(r": .*\d{3}", str(failure))
                    if failure.is_too_long and gives_sizes and call.body == sent:
                        call.room = call.room // 2 if call.room > _LEAST_ROOM else 0
                if call.body == sent or (adaptations := adaptations + 1) > _MOST_ADAPTATIONS:
                    raise
            finally:
                self.budget.release(claim)
                call.waiting_since = time.monotonic()

    def _may_pass(self, call: _Call, failure: CallFailed) -> bool:
        deployment = call.deployment
        # A mistyped or silent address should fail soon, not after every retry.
        call.silences += isinstance(failure, NoReply) or failure.status == failures.NOT_SENT
        unreachable = call.purpose == TRIAL and call.silences > 1
        if reason := _reason_to_stop(call, failure, unreachable):
            raise self.stop(reason) from None
        if failure.status == 429 and deployment.successes > call.successes:
            # Calls are getting through, so this one has only lost its turn.
            call.retries.used, call.successes = 0, deployment.successes
        if failure.retry_after and failure.retryable:
            resume_at = time.monotonic() + failure.retry_after
            deployment.paused_until = max(deployment.paused_until, resume_at)
        return failure.retryable and not unreachable

    def _give_up(self, call: _Call, failure: CallFailed) -> None:
        deployment, endpoint = call.deployment, call.deployment.endpoint
        if isinstance(failure, Declined):
            failure.retryable = call.key not in self.ledger.declined_before
        elif failure.retryable and deployment.successes == call.successes:
            deployment.failures_in_a_row += 1
            if deployment.failures_in_a_row >= _DEAD_AFTER_FAILED_CALLS:
                self.stop(
                    f"{endpoint.model} at {endpoint.base_url} keeps failing ({failure}). "
                    "Resume when it is back."
                )

    async def _wait_for_turn(self, call: _Call) -> Ticket:
        deployment, cost = call.deployment, cost_of(call.body)
        async with deployment.next_to_start:
            # Calls that start together come back together, and would queue while they are timed.
            await asyncio.sleep(0)
            while not self.stopped:
                paced = deployment.pacer.delay(cost)
                if paced > _LONGEST_RETRY_AFTER_SECONDS:
                    paced = 0.0  # The server's refusal will say when to come back.
                if (delay := max(paced, deployment.paused_until - time.monotonic())) <= 0:
                    return deployment.pacer.take(cost)
                # A reply may bring news of more room.
                await self._sleep(min(delay, _RECHECK_SECONDS))
        raise self.stop(self.stopped)

    async def _sleep(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), seconds)

    async def _reserve(self, call: _Call) -> tuple[dict[str, Any], Claim]:
        """Replies that come in while a call waits may change both its form and its worst case."""
        while not self.stopped:
            claim = call.deployment.claim(sent := call.body, capped=self.budget.cap is not None)
            try:
                if self.budget.try_reserve(claim):
                    return sent, claim
            except RunStopped as reason:
                raise self.stop(reason) from None
            await self.budget.wait_for_change()
        raise self.stop(self.stopped)

    async def _post(self, call: _Call, sent: dict[str, Any], claim: Claim, ticket: Ticket) -> Reply:
        request, deployment, pacer = call.request, call.deployment, call.deployment.pacer
        record = deployment.new_call(request.stage, call.purpose, claim)
        record.backoff_ms = (ticket.sent_at - call.waiting_since) * 1000
        self.ledger.announce(record)
        start, observe = time.perf_counter(), partial(pacer.observe, ticket)
        try:
            body = await deployment.connection.post(request.model.path, sent, observe)
        except (CallFailed, asyncio.CancelledError) as error:
            record.ms = (time.perf_counter() - start) * 1000
            deployment.enter_failure(record, error)
            if getattr(error, "status", None) == 429:
                pacer.refused()
            raise
        record.ms = (time.perf_counter() - start) * 1000
        deployment.read_reply(record, body)
        if record.tokens_in:
            pacer.used(ticket, record.tokens_in + (record.tokens_out or 0))
        fault = deployment.enter(request, record, call.key, body, call.body != sent)
        if reason := deployment.reason_to_stop(record, claim.tokens_out):
            raise self.stop(reason)
        if fault:
            raise fault
        return _reply(request, vars(record), body)


def _reason_to_stop(call: _Call, failure: CallFailed, unreachable: bool) -> str | None:
    """For a failure that every other call would meet too."""
    endpoint = call.deployment.endpoint
    model, url = endpoint.model, endpoint.base_url
    if failure.status == 402:
        return f"The quota for {model} is used up ({failure}). Add credit, then resume."
    if (failure.retry_after or 0) > _LONGEST_RETRY_AFTER_SECONDS:
        return f"{model} asks to wait {failure.retry_after:,.0f} s. Resume after that."
    if unreachable and isinstance(failure, NoReply):
        return f"{url} gives {failure}. Resume when it is back, or with a longer --timeout."
    turned_down = failure.status in (401, 403, 404) and not failure.is_about_the_prompt
    if turned_down and call.purpose != TRIAL:
        return (
            f"{url} turned {model} down ({failure}). Check the model's name and "
            f"{endpoint.key_variable}, then resume."
        )
    return None


def _reply(request: Request, call: Mapping[str, Any], body: dict[str, Any]) -> Reply:
    cut = request.model.path == CHAT and looks_cut(request.body, call["tokens_in"])
    fields = {name: call[name] for name in ("call_id", "usd", "tokens_in", "tokens_out", "cached")}
    return Reply(body, ms=call["ms"] or 0.0, timed=call["ms"] is not None, prompt_cut=cut, **fields)


class MeteredModels:
    """The client as one reading or verdict gets it."""

    def __init__(self, client: ModelClient, purpose: Purpose) -> None:
        self._client, self._purpose = client, purpose
        self.tally = Tally()
        self.replies: list[Reply] = []
        self._requests: list[Request] = []

    async def send(self, request: Request) -> Reply:
        try:
            reply = await self._client.send(request, self._purpose, may_batch=True)
        except CallFailed as failure:
            self.tally.add_failure(failure)
            raise
        self.tally.add_reply(reply)
        self.replies.append(reply)
        self._requests.append(request)
        return reply

    def evict_replies(self) -> None:
        """Take them out of the cache, which would repeat a fault after the server is mended."""
        for request in self._requests:
            self._client.evict(request, self._purpose)
