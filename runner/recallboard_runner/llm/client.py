"""An event loop on its own thread. Callers stay synchronous, in a notebook too."""

import asyncio
import re
import threading
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from recallboard_runner.contracts.requests import CHAT, EMBEDDINGS, Model, Reply, Request
from recallboard_runner.llm.batch import Batches
from recallboard_runner.llm.budget import Budget, Claim
from recallboard_runner.llm.cache import ReplyCache
from recallboard_runner.llm.deployment import ServedModel
from recallboard_runner.llm.dialect import looks_cut
from recallboard_runner.llm.failures import (
    NOT_SENT,
    CallFailed,
    Declined,
    NoReply,
    RunStopped,
    backoff,
)
from recallboard_runner.llm.ledger import Ledger, Purpose, Tally
from recallboard_runner.llm.pacing import SharedPrefixes, Ticket, cost_of
from recallboard_runner.llm.transport import Transport
from recallboard_runner.spec import RunSpec
from recallboard_store.format.records import CallRecord

T = TypeVar("T")


class LoopThread:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return self.submit(coroutine).result()

    def call_soon(self, function: Callable[..., object], *arguments: object) -> None:
        self._loop.call_soon_threadsafe(function, *arguments)

    def cancel_all(self) -> None:
        async def cancel() -> None:
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        self.run(cancel())

    def close(self) -> None:
        self.cancel_all()
        self.run(self._loop.shutdown_asyncgens())
        self.call_soon(self._loop.stop)
        self._thread.join()
        self._loop.close()


_LONGEST_RETRY_AFTER_SECONDS = 900.0
_DEAD_AFTER_FAILED_CALLS = 3
_RECHECK_SECONDS = 0.05
_MOST_ADAPTATIONS = 8
_ABOUT_THE_PROMPT = re.compile("moderat|flagged|content.(policy|filter)", re.IGNORECASE)


class ModelClient:
    """Lives on one event loop."""

    def __init__(self, spec: RunSpec, ledger: Ledger, cache: ReplyCache | None) -> None:
        self.ledger = ledger
        self.budget = Budget(spec.max_usd, ledger)
        self.served: dict[Model, ServedModel] = {}
        self.stop_reason: str | None = None
        self._spec = spec
        self._cache = cache
        self._transport = Transport(spec.timeout)
        self.batches = Batches(spec, ledger, self.budget, self._transport, self.serve)
        self._prefixes = SharedPrefixes()
        self._slots = asyncio.Semaphore(spec.concurrency)
        self._one_start_at_a_time = asyncio.Lock()
        self._stopped = asyncio.Event()

    @property
    def in_flight(self) -> int:
        return self.budget.in_flight

    def stop(self, reason: str) -> RunStopped:
        """Start no more calls. Those in flight finish, since they are paid for."""
        self.stop_reason = self.stop_reason or reason
        self._stopped.set()
        return RunStopped(self.stop_reason)

    async def close(self) -> None:
        self.batches.close()
        await self._transport.close()
        if self._cache:
            self._cache.close()

    def serve(self, model: Model) -> ServedModel:
        if model not in self.served:
            self.served[model] = ServedModel(model, self._spec, self.ledger)
            # Here, so that no call's time includes it.
            self._transport.connect(self.served[model].endpoint)
        return self.served[model]

    async def send(self, request: Request, purpose: Purpose, *, may_batch: bool = False) -> Reply:
        """The reply from before a stop, or else from the cache, or else from the model."""
        served = self.serve(request.model)
        keys, url = served.keys(request, purpose), served.endpoint.base_url
        # Vectors are cached text by text, by the memory that asks for them.
        uncached = request.verbatim or request.model.path == EMBEDDINGS
        cache = None if uncached or purpose.phase == "preflight" else self._cache
        batched = may_batch and self.batches.takes(request)
        if row := self.ledger.take_earlier_reply(purpose, keys):
            reply = _replayed(request, row)
        elif cache and (hit := cache.get(url, keys)):
            call = purpose.record(
                request.stage, model=request.model.name, ms=hit["ms"], cached=True
            )
            served.read_reply(call, hit["body"])
            call.paid_usd = call.budget_usd = 0.0
            # A later round finds it in the journal, and so does not enter it again.
            self.ledger.append(call, **{"key": keys[0], "reply": hit["body"]} if batched else {})
            reply = _reply(request, vars(call), hit["body"])
        elif batched:
            self.batches.defer(request, purpose, keys[0])
        else:
            async with self._prefixes.in_turn(request), self._slots:
                reply = await self._send_with_retries(request, purpose, keys)
        if cache and not reply.cached:
            cache.put(url, keys[0], reply.body, reply.ms if reply.timed else None)
        return reply

    def evict(self, request: Request, purpose: Purpose) -> None:
        if self._cache:
            served = self.served[request.model]
            self._cache.remove(served.endpoint.base_url, served.keys(request, purpose))

    async def _send_with_retries(
        self, request: Request, purpose: Purpose, keys: list[str]
    ) -> Reply:
        served, retries = self.served[request.model], self._spec.retries
        tries = adaptations = silences = 0
        wait, successes = 0.0, served.successes
        while True:
            ticket, waited = await self._wait_for_turn(served, request, wait)
            sent, claim = await self._reserve(request)
            call = served.new_call(request.stage, purpose, claim)
            call.backoff_ms = waited * 1000
            try:
                reply = await self._attempt(request, call, keys[0], sent, ticket)
            except CallFailed as failure:
                if request.model.path == CHAT and failure.status in (400, 422):
                    served.dialect.learn_from_rejection(sent, str(failure))
                if served.body_for(request) != sent and adaptations < _MOST_ADAPTATIONS:
                    adaptations, wait = adaptations + 1, 0.0
                    continue
                # A mistyped or silent address should fail soon, not after every retry.
                silences += isinstance(failure, NoReply) or failure.status == NOT_SENT
                unreachable = purpose.phase == "preflight" and silences > 1
                if reason := _reason_to_stop(served, failure, purpose, unreachable):
                    raise self.stop(reason) from None
                if failure.status == 429 and served.successes > successes and retries:
                    # Calls are getting through, so this one has only lost its turn.
                    tries, successes = 0, served.successes
                if unreachable or not failure.retryable or tries >= retries:
                    self._give_up(served, keys, failure, served.successes == successes)
                    raise
                wait, tries = backoff(tries), tries + 1
                if failure.retry_after:
                    wait, resume_at = 0.0, time.monotonic() + failure.retry_after
                    served.paused_until = max(served.paused_until, resume_at)
            else:
                served.successes, served.failures_in_a_row = served.successes + 1, 0
                return reply
            finally:
                self.budget.release(claim)

    async def _wait_for_turn(
        self, served: ServedModel, request: Request, wait: float
    ) -> tuple[Ticket, float]:
        """Back off, then wait for the model's rate limits. Also returns how long that took."""
        start, cost = time.monotonic(), cost_of(served.body_for(request))
        if wait:
            await self._sleep(wait)
        async with served.next_to_start:
            # Calls that start together come back together, and would queue while they are timed.
            await asyncio.sleep(0)
            while not self.stop_reason:
                paced = served.pacer.delay(cost)
                if paced > _LONGEST_RETRY_AFTER_SECONDS:
                    paced = 0.0  # The server's refusal will say when to come back.
                if (delay := max(paced, served.paused_until - time.monotonic())) <= 0:
                    return served.pacer.take(cost), time.monotonic() - start
                # A reply may bring news of more room.
                await self._sleep(min(delay, _RECHECK_SECONDS))
        raise RunStopped(self.stop_reason)

    async def _sleep(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopped.wait(), seconds)

    async def _reserve(self, request: Request) -> tuple[dict[str, Any], Claim]:
        """Replies that come in while a call waits may change both its form and its worst case."""
        served = self.served[request.model]
        while not self.stop_reason:
            sent = served.body_for(request)
            claim = served.claim(sent, capped=self.budget.cap is not None)
            try:
                if self.budget.try_reserve(claim):
                    return sent, claim
            except RunStopped as error:
                self.stop(str(error))
                raise
            await self.budget.wait_for_change()
        raise RunStopped(self.stop_reason)

    async def _attempt(
        self, request: Request, call: CallRecord, key: str, sent: dict[str, Any], ticket: Ticket
    ) -> Reply:
        served = self.served[request.model]
        self.ledger.announce(call)
        start, observe = time.perf_counter(), partial(served.pacer.observe, ticket)
        try:
            body = await self._transport.post(served.endpoint, request.model.path, sent, observe)
        except (CallFailed, asyncio.CancelledError) as error:
            call.ms = (time.perf_counter() - start) * 1000
            served.enter_failure(call, error)
            if getattr(error, "status", None) == 429:
                served.pacer.refused()
            raise
        call.ms = (time.perf_counter() - start) * 1000
        served.read_reply(call, body)
        if call.tokens_in:
            served.pacer.used(ticket, call.tokens_in + (call.tokens_out or 0))
        if fault := served.enter(request, call, key, body, served.body_for(request) != sent):
            raise fault
        return _reply(request, vars(call), body)

    def _give_up(
        self, served: ServedModel, keys: list[str], failure: CallFailed, nothing_worked: bool
    ) -> None:
        if isinstance(failure, Declined):
            failure.retryable = self.ledger.refused_before.isdisjoint(keys)
        elif failure.retryable and nothing_worked:
            served.failures_in_a_row += 1
            if served.failures_in_a_row >= _DEAD_AFTER_FAILED_CALLS:
                self.stop(
                    f"{served.endpoint.model} at {served.endpoint.base_url} keeps failing "
                    f"({failure}). Resume when it is back."
                )


@contextmanager
def open_client(
    spec: RunSpec, ledger: Ledger, cache_folder: Path | None, warn: Callable[[str], None]
) -> Iterator[tuple[ModelClient, LoopThread]]:
    """A client, and the loop that it lives on. Calls still in flight at the end are abandoned."""
    client = ModelClient(spec, ledger, ReplyCache(cache_folder, warn) if cache_folder else None)
    with closing(LoopThread()) as loop:
        try:
            yield client, loop
        finally:
            loop.cancel_all()
            loop.run(client.close())


def _reason_to_stop(
    served: ServedModel, failure: CallFailed, purpose: Purpose, unreachable: bool
) -> str | None:
    """For a failure that every other call would meet too."""
    model, url = served.endpoint.model, served.endpoint.base_url
    if failure.status == 402:
        return f"The quota for {model} is used up ({failure}). Add credit, then resume."
    if (failure.retry_after or 0) > _LONGEST_RETRY_AFTER_SECONDS:
        return f"{model} asks to wait {failure.retry_after:,.0f} s. Resume after that."
    if unreachable and isinstance(failure, NoReply):
        return f"{url} gives {failure}. Resume when it is back, or with a longer --timeout."
    turned_down = failure.status in (401, 403, 404) and not _ABOUT_THE_PROMPT.search(str(failure))
    if turned_down and purpose.phase != "preflight":
        return (
            f"{url} turned {model} down ({failure}). Check the model's name and "
            f"{served.endpoint.key_variable}, then resume."
        )
    return None


def _replayed(request: Request, row: Mapping[str, Any]) -> Reply:
    if row["reply"] is not None:
        return _reply(request, row, row["reply"])
    failure = CallFailed(row["error"])
    if row["tokens_in"]:
        failure.billed = CallRecord(**{k: v for k, v in row.items() if k not in ("key", "reply")})
    raise failure


def _reply(request: Request, call: Mapping[str, Any], body: dict[str, Any]) -> Reply:
    cut = request.model.path == CHAT and looks_cut(request.body, call["tokens_in"])
    fields = {name: call[name] for name in ("call_id", "usd", "tokens_in", "tokens_out", "cached")}
    return Reply(body, ms=call["ms"] or 0.0, timed=call["ms"] is not None, prompt_cut=cut, **fields)


class MeteredModels:
    def __init__(self, client: ModelClient, purpose: Purpose) -> None:
        self._client = client
        self._purpose = purpose
        self.tally = Tally()
        self.replies: list[Reply] = []
        self._last: Request | None = None

    async def send(self, request: Request) -> Reply:
        try:
            reply = await self._client.send(request, self._purpose, may_batch=True)
        except CallFailed as failure:
            self.tally.add_failure(failure)
            raise
        self.tally.add_reply(reply)
        self.replies.append(reply)
        self._last = request
        return reply

    def evict_last_reply(self) -> bool:
        """If the last reply came from the cache, remove it from there and start afresh."""
        if self._last is None or not self.replies[-1].cached:
            return False
        self._client.evict(self._last, self._purpose)
        self.tally, self.replies, self._last = Tally(), [], None
        return True
