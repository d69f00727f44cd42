"""Reading and judging through the Batch API, in rounds.

In a round, each request that has no reply yet is queued, and its case stays pending. The queue is
then submitted and the results are written to the journal, where the next round finds them as a
resumed run would. A batch is journalled before it is started, so a kill cannot start it twice.
"""

import asyncio
import itertools
import secrets
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from math import inf
from typing import IO, TYPE_CHECKING, Any, Final, NoReturn, TypeVar

from recallboard_runner import say
from recallboard_runner.contracts.requests import CHAT, Model, Request
from recallboard_runner.llm import failures
from recallboard_runner.llm.deployment import Deployment
from recallboard_runner.llm.failures import CallFailed, Declined, Deferred, Retries, RunStopped
from recallboard_runner.llm.ledger import UNLIMITED_REPLY_TOKENS, Budget, Claim, Ledger, Purpose
from recallboard_runner.spec import ModelSettings
from recallboard_store.display import count
from recallboard_store.format.disk import writing_to
from recallboard_store.format.journal import Journal, Row, encode
from recallboard_store.format.records import CallRecord

if TYPE_CHECKING:
    from openai.types import Batch

T = TypeVar("T")

ROUTE: Final = "/v1/chat/completions"
ENDED = ("completed", "failed", "expired", "cancelled")

_TRANSFER_SECONDS = 1800.0
_FIRST_POLL_SECONDS = 0.2
_LONGEST_POLL_SECONDS = 60.0
# How far the server's clock may be behind ours.
_CLOCK_SKEW_SECONDS = 86_400
# OpenAI's limits on one file.
MOST_REQUESTS = 50_000
MOST_BYTES = 200_000_000


class BatchApi:
    """Through the SDK: upload a file of requests, start it, watch it, read it."""

    def __init__(self, deployment: Deployment, settings: ModelSettings) -> None:
        self.connection, self.settings = deployment.connection, settings
        self.sdk = self.connection.sdk

    async def upload(self, name: str, content: bytes) -> str:
        file = (f"recallboard-{name}.jsonl", content)
        create = partial(self.sdk.files.create, file=file, purpose="batch")
        return (await self._call(create, _TRANSFER_SECONDS)).id

    async def find(self, batch: Row) -> str | None:
        """Its id, if a request to start it arrived but the reply was lost."""

        async def search() -> str | None:
            async for each in self.sdk.batches.list(limit=100):
                if each.input_file_id == batch["file_id"]:
                    return each.id
                if each.created_at < batch["uploaded_at"] - _CLOCK_SKEW_SECONDS:
                    break
            return None

        return await self._call(search)

    async def start(self, batch: Row) -> str:
        tries = itertools.count()

        async def create() -> str:
            if next(tries) and (found := await self.find(batch)):
                return found
            started = await self.sdk.batches.create(
                input_file_id=batch["file_id"], endpoint=ROUTE, completion_window="24h"
            )
            return started.id

        return await self._call(create)

    async def wait(self, batch_id: str) -> "Batch":
        """Without --batch, it is cancelled first."""
        pause, shown, cancel = _FIRST_POLL_SECONDS, "", not self.settings.batch
        retrieve = partial(self.sdk.batches.retrieve, batch_id)
        while (batch := await self._call(retrieve)).status not in ENDED:
            if cancel and batch.status in ("validating", "in_progress"):
                try:
                    await self._call(partial(self.sdk.batches.cancel, batch_id))
                except CallFailed as failure:
                    if failure.status not in (400, 409):  # It has just ended by itself.
                        raise
                cancel = False
            done = counts.completed + counts.failed if (counts := batch.request_counts) else 0
            line = f"{batch_id} is {batch.status.replace('_', ' ')}: {done:,} requests done."
            if line != shown:
                say(shown := line)
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_POLL_SECONDS)
        return batch

    async def results(self, batch: "Batch") -> dict[str, Row]:
        """The lines of the output and error files, by `custom_id`: their order means nothing."""

        async def download() -> list[Row]:
            files = filter(None, (batch.output_file_id, batch.error_file_id))
            content = b"\n".join([(await self.sdk.files.content(id)).content for id in files])
            return [failures.decode(line) for line in content.splitlines() if line.strip()]

        lines = await self._call(download, _TRANSFER_SECONDS)
        return {str(line.get("custom_id")): line for line in lines}

    async def _call(self, work: Callable[[], Awaitable[T]], timeout: float = 0.0) -> T:
        async def attempt() -> T:
            async with self.connection.attempt(max(timeout, self.settings.timeout)):
                return await work()

        return await Retries(self.settings.retries).run(attempt, lambda failure: failure.retryable)


@dataclass(frozen=True)
class _Queued:
    call: CallRecord
    key: str
    claim: Claim
    # The names of the request's parameters, and where its line is in the spool file.
    parameters: list[str]
    offset: int
    size: int


class Batches:
    def __init__(
        self,
        settings: ModelSettings,
        ledger: Ledger,
        budget: Budget,
        deployment: Callable[[Model], Deployment],
    ) -> None:
        self.queued: dict[Model, list[_Queued]] = defaultdict(list)
        self._settings, self._ledger, self._budget = settings, ledger, budget
        self._deployment = deployment
        self._spool: IO[bytes] | None = None
        # An account may have only so many tokens waiting. A refusal shows roughly how many.
        self._round_bytes: dict[Model, float] = defaultdict(lambda: inf)
        self._failures: dict[tuple[Any, ...], list[CallFailed]] = defaultdict(list)

    @property
    def _journal(self) -> Journal:
        assert self._ledger.journal
        return self._ledger.journal

    def takes(self, request: Request) -> bool:
        is_wanted = self._settings.batch and self._ledger.journal and request.model.path == CHAT
        return bool(is_wanted) and self._deployment(request.model).endpoint.has_batch_api

    def defer(self, request: Request, purpose: Purpose, key: str) -> NoReturn:
        failed = self._failures[purpose.case_id, purpose.repeat, key]
        if failed and (len(failed) > self._settings.retries or isinstance(failed[-1], Declined)):
            raise failed[-1]
        deployment = self._deployment(request.model)
        sent = deployment.body_for(request)
        claim = deployment.claim(sent, capped=self._budget.cap is not None, batched=True)
        call = deployment.new_call(request.stage, purpose, claim)
        line = {"custom_id": call.call_id, "method": "POST", "url": ROUTE, "body": sent}
        with writing_to(self._journal.folder):
            # Full contexts can add up to gigabytes.
            self._spool = self._spool or tempfile.TemporaryFile(dir=self._journal.folder)  # noqa: SIM115
            offset, size = self._spool.tell(), self._spool.write(encode(line) + b"\n")
        self.queued[request.model].append(_Queued(call, key, claim, list(sent), offset, size))
        raise Deferred

    def close(self) -> None:
        self.queued.clear()
        if self._spool:
            self._spool.close()
            self._spool = None

    def unfinished(self) -> list[Row]:
        batches: dict[str, Row] = defaultdict(dict)
        for row in self._journal.rows("batches") if self._ledger.journal else ():
            batches[row["name"]] |= row
        return [each for each in batches.values() if "ended" not in each]

    async def finish_round(self) -> None:
        """Submit what is queued, and wait for every batch. Without --batch, cancel them first."""
        try:
            for model, part in list(self._files()):
                await self._submit(model, part)
            self._ledger.reload()
            collecting = map(self._collect, self.unfinished())
            for error in filter(None, await asyncio.gather(*collecting, return_exceptions=True)):
                raise error
        except CallFailed as failure:
            raise RunStopped(
                f"The Batch API failed ({failure}). Resume to try again, or with --no-batch to "
                "call the models directly."
            ) from None
        finally:
            self.close()
            self._ledger.reload()

    def _files(self) -> Iterator[tuple[Model, list[_Queued]]]:
        """One model to a file. What the cap or the account has no room for waits a round."""
        held = 0.0
        for model, queue in self.queued.items():
            part: list[_Queued] = []
            in_file = in_round = 0
            # Under a cap, one request first shows whether the model keeps to the token limit.
            is_unproven = self._budget.cap is not None and not self._ledger.replies[model.name]
            for each in queue[:1] if is_unproven else queue:
                if in_round and in_round + each.size > self._round_bytes[model]:
                    break
                if not self._budget.fits(each.claim, beside=held):
                    break
                if part and (len(part) == MOST_REQUESTS or in_file + each.size > MOST_BYTES):
                    yield model, part
                    part, in_file = [], 0
                part.append(each)
                in_file, in_round = in_file + each.size, in_round + each.size
                held += each.claim.cautious
            if part:
                yield model, part

    async def _submit(self, model: Model, part: list[_Queued]) -> None:
        assert self._spool
        lines = []
        for each in part:
            self._spool.seek(each.offset)
            lines.append(self._spool.read(each.size))
        api, name = BatchApi(self._deployment(model), self._settings), secrets.token_hex(8)
        file_id = await api.upload(name, b"".join(lines))
        batch: Row = {"name": name, "file_id": file_id, "uploaded_at": time.time()}
        batch |= {"model": asdict(model), "bytes": sum(map(len, lines))}
        batch["dialect"] = self._deployment(model).dialect.parameters()
        batch["tokens_out"] = max(each.claim.tokens_out for each in part)
        batch["calls"] = [[vars(each.call), each.key, each.parameters] for each in part]
        self._journal.append("batches", batch)
        for each in part:
            self._ledger.announce(each.call)
        self._journal.sync()
        try:
            batch_id = await api.start(batch)
        except CallFailed as failure:
            if failure.status and not failure.retryable:
                self._ledger.reload()
                self._enter(batch, {}, "the batch was refused")
            raise
        self._journal.append("batches", {"name": name, "id": batch_id})
        say(f"Submitted {batch_id}: {count(len(part), 'request')} to {model.name}.")

    async def _collect(self, batch: Row) -> None:
        model = Model(**batch["model"])
        api = BatchApi(self._deployment(model), self._settings)
        batch_id = batch.get("id") or await api.find(batch)
        if batch_id is None:
            self._enter(batch, {}, "the batch was never started")
            return
        try:
            ended = await api.wait(batch_id)
            results = await api.results(ended)
        except CallFailed as failure:
            if self._settings.batch or failure.status != 404:
                raise
            # The provider has lost or deleted it. Its calls stay counted as unknown.
            self._enter(batch, {}, None)
            return
        self._enter(
            batch, results, None if ended.status == "completed" else f"batch {ended.status}"
        )
        errors = (ended.errors.data if ended.errors else None) or []
        if any(each.code == "token_limit_exceeded" for each in errors) and batch["calls"][1:]:
            self._round_bytes[model] = min(self._round_bytes[model], batch["bytes"]) / 2
        elif ended.status == "failed":
            raise CallFailed(f"{batch_id}: {errors[0].message if errors else 'no reason given'}")
        elif ended.status == "cancelled" and self._settings.batch:
            raise RunStopped(f"{batch_id} was cancelled. Resume to submit what it left undone.")

    def _enter(self, batch: Row, results: dict[str, Row], cut_short: str | None) -> None:
        """Write a batch's results to the ledger. After a kill, some may be there already."""
        model = Model(**batch["model"])
        deployment, outcomes = self._deployment(model), Counter[bool]()
        stop: RunStopped | None = None
        rejected = (each for each in results.values() if _status(each) in failures.REJECTED)
        refusals = Counter(failures.gist(_failure(each, None)) for each in rejected)
        series = {gist for gist, times in refusals.items() if times >= failures.LONG_SERIES}
        series -= self._ledger.earlier_refusals
        for fields, key, parameters in batch["calls"]:
            call = CallRecord(**fields)
            if call.call_id not in self._ledger.unanswered:
                continue
            result = results.get(call.call_id, {})
            status, body = _status(result), (result.get("response") or {}).get("body")
            failure: CallFailed | None
            if status == 200 and isinstance(body, dict):
                deployment.read_reply(call, body, batched=True)
                outdated = deployment.dialect.parameters() != batch["dialect"]
                request = Request(model, call.stage, {})
                failure = deployment.enter(request, call, key, body, outdated)
                allowed = batch.get("tokens_out", UNLIMITED_REPLY_TOKENS)
                stop = stop or deployment.reason_to_stop(call, allowed)
                if isinstance(failure, Declined):
                    failure.retryable = key not in self._ledger.declined_before
            else:
                failure = _failure(result, cut_short)
                if status in failures.REJECTED:
                    deployment.dialect.learn_from_rejection(parameters, str(failure))
                    failure.retryable = deployment.dialect.parameters() != batch["dialect"]
                if not failure.retryable and failures.gist(failure) in series:
                    failure.retryable, stop = True, failures.refused_throughout(model.name, failure)
                # A bad key or an empty account is no fault of the request.
                failure.retryable |= failure.status in (401, 402, 403, 404)
                final = {} if failure.retryable else {"key": key, "reply": None}
                deployment.enter_failure(call, failure, **final)
            outcomes[failure is None] += 1
            # An untried request keeps its retries, except on expiry, which might never end.
            if failure and (result or cut_short in (None, "batch expired")):
                self._failures[call.case_id, call.repeat, key].append(failure)
        deployment.save()
        self._journal.append("batches", {"name": batch["name"], "ended": time.time()})
        if results:
            say(f"{model.name}: {outcomes[True]:,} of {outcomes.total():,} replies came back.")
        if stop:
            raise stop


def _status(result: Row) -> Any:
    return (result.get("response") or {}).get("status_code")


def _failure(result: Row, cut_short: str | None) -> CallFailed:
    response = result.get("response") or {}
    with suppress(KeyError, TypeError, ValueError):
        status, text = int(response["status_code"]), encode(response["body"]).decode()
        return failures.rejection(status, text, {})
    reason = (result.get("error") or {}).get("message") or cut_short
    if reason is None:
        return CallFailed("the batch has no result for it", retryable=True)  # It may be billed.
    return CallFailed(str(reason), retryable=True, status=408)
