"""One small trial call to each chat model, so that a bad key or name costs nothing."""

import asyncio
import secrets
import shutil
import time
import warnings
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

from recallboard_runner.contracts.requests import CHAT, Model, chat
from recallboard_runner.llm.client import LoopThread, MeteredModels, ModelClient, open_client
from recallboard_runner.llm.failures import NOT_SENT, CallFailed, Deferred, RunStopped
from recallboard_runner.llm.ledger import Ledger, Purpose
from recallboard_runner.notices import say
from recallboard_runner.secrets import load_environment
from recallboard_runner.spec import parse_spec
from recallboard_store.display import count
from recallboard_store.errors import InputError, RecallboardError, Remedy, Setting
from recallboard_store.format.disk import CACHE_FOLDER, lock_run, writing_to
from recallboard_store.format.journal import Journal, Row
from recallboard_store.format.manifest import content_hash
from recallboard_store.format.records import CallRecord

Described = dict[str, dict[str, Any]]


async def preflight(client: ModelClient, models: Iterable[Model], known: Described) -> None:
    """A model that replied before a stop, by the journal or by `known`, is not called again."""
    trials = []
    for model in dict.fromkeys(models):
        served = client.serve(model)
        earlier = known.get(f"{model.name} at {served.endpoint.base_url}") or known.get(model.name)
        if served.has_replied:
            continue
        if earlier and earlier["served_as"]:
            served.restore(earlier)
        elif model.path == CHAT:
            trials.append(_try_out(client, model))
    for outcome in await asyncio.gather(*trials, return_exceptions=True):
        if outcome:
            raise outcome


async def _try_out(client: ModelClient, model: Model) -> None:
    request = chat(model, "Reply with the word yes.", stage="preflight", max_tokens=16)
    endpoint = client.served[model].endpoint
    try:
        await client.send(request, Purpose("preflight"))
    except CallFailed as failure:
        if failure.status == NOT_SENT:
            remedy = Remedy("Start the server, or check {}.", Setting("base-url"))
        elif failure.retryable or not failure.status:
            return  # A busy server is no fault of the input: the run's own retries deal with it.
        elif failure.status in (401, 403):
            verb = "Check" if endpoint.key else "Set"
            remedy = Remedy("{} {} in the environment or in .env.", verb, endpoint.key_variable)
        else:
            remedy = Remedy("Check the model's name, and the address {}.", endpoint.base_url)
        cause = f"The model '{endpoint.model}' cannot be used: {failure}."
        raise InputError(cause, remedy=remedy) from None


def describe_models(client: ModelClient) -> Described:
    """For the manifest. A name that is served at two addresses gets two entries."""
    described: Described = {}
    for model, served in client.served.items():
        url = served.endpoint.base_url
        name = f"{model.name} at {url}" if model.name in described else model.name
        described[name] = {"base_url": url, **served.describe()}
    return described


INTERRUPTED = "Interrupted."

_POLL_SECONDS = 0.02
# After the last reply, for its case to be written down.
_GRACE_SECONDS = 2.0


def wait_for_calls(
    client: ModelClient, loop: LoopThread, busy: Callable[[], bool] = lambda: False
) -> bool:
    """Start no more calls, and wait for those in flight. False if a second Ctrl-C ended that."""
    try:
        loop.call_soon(client.stop, INTERRUPTED)
        told, give_up = False, time.monotonic() + _GRACE_SECONDS
        while client.in_flight or (
            (busy() or not client.stop_reason) and time.monotonic() < give_up
        ):
            if calls := client.in_flight:
                give_up = time.monotonic() + _GRACE_SECONDS
                if not told:
                    told = True
                    waited_for = f"{count(calls, 'call')} already paid for"
                    say(f"Waiting for {waited_for}. Press Ctrl-C again to abandon them.")
            time.sleep(_POLL_SECONDS)
    except KeyboardInterrupt:
        return False
    return True


def wait_for_batches(client: ModelClient, loop: LoopThread) -> None:
    """Submit the queued requests, and wait for every batch. Trouble or Ctrl-C stops the client."""
    if client.stop_reason or not (client.batches.queued or client.batches.unfinished()):
        return

    async def stop(reason: str) -> None:
        client.stop(reason)

    try:
        loop.run(client.batches.finish_round())
    except RunStopped as error:
        loop.run(stop(str(error)))
    except KeyboardInterrupt:
        loop.cancel_all()
        loop.run(stop(INTERRUPTED))
        say("Batches go on at the provider. Resume to collect them; add --no-batch to cancel them.")


T = TypeVar("T")
Task = tuple[Purpose, Callable[[MeteredModels], Awaitable[T]]]

JOBS_FOLDER = ".jobs"

_REPORT_EVERY_SECONDS = 5.0
_SYNC_EVERY_SECONDS = 0.5
_CONTINUE = Remedy("Run the same command again to go on: nothing is bought twice.")


class JobInterrupted(KeyboardInterrupt):
    """Ctrl-C, raised again once the job's calls are in its journal."""


class Job:
    def __init__(self, client: ModelClient, loop: LoopThread, journal: Journal) -> None:
        self.client = client
        self._loop = loop
        self._journal = journal

    def try_models(self, models: Iterable[Model]) -> None:
        try:
            self._wait_for(preflight(self.client, models, {}))
        except RunStopped as error:
            raise RecallboardError(error.cause, remedy=[*error.remedies, _CONTINUE]) from None

    def do_all(self, tasks: Sequence[Task[T]], noun: str) -> list[T]:
        """All of the work, or an error: a figure from the part that got through would be biased."""
        while True:
            wait_for_batches(self.client, self._loop)
            if self.client.stop_reason == INTERRUPTED:
                raise KeyboardInterrupt
            outcomes = self._wait_for(self._gather(tasks, noun))
            if self.client.stop_reason or not self.client.batches.queued:
                break
        done = [each for each in outcomes if not isinstance(each, BaseException)]
        if len(done) == len(tasks):
            return done
        cause = next(each for each in outcomes if isinstance(each, BaseException))
        if isinstance(cause, Deferred):
            cause = RunStopped(self.client.stop_reason)
        budget, ledger = self.client.budget, self.client.ledger
        if budget.refused:
            left = (len(tasks) - len(done)) * (ledger.usd_per_case() or budget.refused)
            stop = budget.refusal()
            reason, remedies = stop.cause, [*stop.remedies, Remedy(budget.advice(left))]
        else:
            reason, remedies = f"{str(cause).rstrip('.')}. Paid so far: {ledger.paid_text}.", []
        kind = InputError if isinstance(cause, InputError) else RecallboardError
        done_of = f"{len(done):,} of {count(len(tasks), noun)}"
        raise kind(f"Stopped after {done_of}: {reason}", remedy=[*remedies, _CONTINUE]) from cause

    def calls(self) -> list[Row]:
        """The ledger of every attempt, to be stored with the result."""
        names = [each.name for each in fields(CallRecord)]
        rows = self._journal.rows("calls")
        return list({row["call_id"]: {key: row.get(key) for key in names} for row in rows}.values())

    def remember(self, name: str, value: str) -> str:
        """The value that the first attempt gave this name."""
        for row in self._journal.rows("names"):
            if row["name"] == name:
                return str(row["value"])
        self._journal.append("names", {"name": name, "value": value})
        return value

    def _wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        future = self._loop.submit(work)
        while not wait([future], _SYNC_EVERY_SECONDS).done:
            self._journal.sync()
        return future.result()

    async def _gather(self, tasks: Sequence[Task[T]], noun: str) -> list[T | BaseException]:
        finished, reported = 0, time.monotonic()

        async def do(purpose: Purpose, task: Callable[[MeteredModels], Awaitable[T]]) -> T:
            nonlocal finished, reported
            result = await task(MeteredModels(self.client, purpose))
            finished += 1
            if time.monotonic() - reported >= _REPORT_EVERY_SECONDS:
                reported = time.monotonic()
                say(f"{finished:,}/{count(len(tasks), noun)} · paid {self.client.ledger.paid_text}")
            return result

        return await asyncio.gather(*(do(*each) for each in tasks), return_exceptions=True)


@contextmanager
def open_job(store: Path, kind: str, identity: object, **settings: Any) -> Iterator[Job]:
    """Store the result and `calls()` inside the block: when it succeeds, the journal is removed.

    `identity` is whatever tells this job from others of its kind. `settings` are fields of
    RunSpec, such as base_url, prices, max_usd and cache. None leaves one at its default.
    """
    load_environment()
    given = {key: value for key, value in settings.items() if value is not None}
    spec = parse_spec({"benchmark": "", **given})
    folder = store / JOBS_FOLDER / f"{kind}-{content_hash(identity)}"
    with ExitStack() as stack:
        with writing_to(store):
            folder.mkdir(parents=True, exist_ok=True)
            stack.callback(lock_run(folder).release)
        journal = Journal(folder)
        stack.callback(journal.close)
        journal.append("attempts", {"kind": kind, "identity": identity})
        ledger, cache_folder = Ledger(journal), store / CACHE_FOLDER if spec.cache else None
        try:
            with open_client(spec, ledger, cache_folder, warnings.warn) as (client, loop):
                try:
                    yield Job(client, loop, journal)
                except KeyboardInterrupt:
                    wait_for_calls(client, loop)
                    raise
        except KeyboardInterrupt:
            raise JobInterrupted(
                f"Interrupted. Paid so far: {ledger.paid_text}. {_CONTINUE}"
            ) from None
        journal.close()
        # Renamed first, so that a kill cannot leave half a ledger to be continued.
        with writing_to(store):
            finished = folder.rename(folder.with_name(f".finished-{secrets.token_hex(4)}"))
    shutil.rmtree(finished, ignore_errors=True)
