"""A paid session: the client on its own thread, from the trial calls to the last batch or stop.

Runs, rejudging, probing and drafting all pay through one.
"""

import asyncio
import os
import secrets
import shutil
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, fields
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from recallboard_runner import say
from recallboard_runner.contracts.requests import CHAT, ExpectedCalls, Model, trial
from recallboard_runner.llm import forecast, is_openai_model, retired
from recallboard_runner.llm.client import TRIAL, MeteredModels, ModelClient
from recallboard_runner.llm.deployment import check_model
from recallboard_runner.llm.failures import NOT_SENT, CallFailed, Deferred, RunStopped, StopKind
from recallboard_runner.llm.ledger import Ledger, Purpose
from recallboard_runner.spec import ModelSettings
from recallboard_store.cache import REPLIES, Cache
from recallboard_store.credentials import hide_credentials
from recallboard_store.display import count
from recallboard_store.errors import InputError, RecallboardError, Remedy, Setting
from recallboard_store.format.disk import (
    CACHE_FOLDER,
    create_store,
    lock_run,
    private_folder,
    write_cache,
    writing_to,
)
from recallboard_store.format.journal import Journal, Row, encode
from recallboard_store.format.manifest import content_hash, now
from recallboard_store.format.records import CallRecord

T = TypeVar("T")
Described = dict[str, dict[str, Any]]

INTERRUPTED = "Interrupted."

_POLL_SECONDS = 0.02
# After the last reply, for its case to be written down.
_GRACE_SECONDS = 2.0


class LoopThread:
    """An event loop on its own thread. Callers stay synchronous, in a notebook too."""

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


class Session:
    def __init__(
        self,
        settings: ModelSettings,
        client: ModelClient,
        loop: LoopThread,
        warn: Callable[[str], None],
    ) -> None:
        self.settings, self.client, self.loop, self.ledger = settings, client, loop, client.ledger
        self._warn = warn

    @property
    def stop_reason(self) -> str | None:
        if self.client.stopped is None or self.stop_kind == "interrupted":
            return INTERRUPTED if self.client.stopped else None
        # Worded only now, since the calls that were in flight at the stop have added to the bill.
        budget = self.client.budget
        if self.stop_kind == "cap":
            return str(budget.refusal())
        return f"{self.client.stopped} {budget.overrun}".rstrip()

    @property
    def stop_kind(self) -> StopKind | None:
        if (stopped := self.client.stopped) is None:
            return None
        return "interrupted" if str(stopped) == INTERRUPTED else stopped.kind

    def stop(self, reason: RunStopped | str) -> None:
        """From any thread. Calls in flight finish, since they are paid for."""
        stopped = RunStopped(reason) if isinstance(reason, str) else reason
        self.client.stopped = self.client.stopped or stopped
        self.loop.call_soon(self.client.stop, stopped)

    def try_models(
        self,
        models: Iterable[Model],
        known: Described | None = None,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> None:
        """One small call to each chat model, so that a bad key or name raises InputError early.

        A model that replied before a stop, by the journal or by `known`, is not called again.
        """
        try:
            # The SDK is imported here, so that it cannot race with what `meanwhile` imports.
            untried = [
                each for each in dict.fromkeys(models) if self._is_untried(each, known or {})
            ]
            if self.client.deployments:
                import_module("tenacity")
            trials = [self.loop.submit(self._try_out(model)) for model in untried]
            meanwhile()
            for error in [each.exception() for each in trials]:
                if error and not isinstance(error, RunStopped):
                    raise error
        except KeyboardInterrupt:
            if not self.wait_for_calls():
                self.loop.cancel_all()

    def _is_untried(self, model: Model, known: Described) -> bool:
        deployment = self.client.deployment(model)
        url = hide_credentials(deployment.endpoint.base_url)
        earlier = known.get(f"{model.name} at {url}") or known.get(model.name)
        if earlier and earlier["served_as"] and not deployment.has_replied:
            deployment.restore(earlier)
            return False
        return model.path == CHAT and not deployment.has_replied

    async def _try_out(self, model: Model) -> None:
        endpoint, preset = self.client.deployments[model].endpoint, self._preset
        ends = None
        if is_openai_model(endpoint):
            ends = await self.client.transport.shutdown_date(endpoint)
        if ends and ends <= ends.today():
            raise retired(endpoint.model, f"was shut down on {ends}", preset)
        if ends:
            self._warn(f"{endpoint.model} shuts down on {ends}, so this cannot be run after that.")
        try:
            await self.client.send(trial(model), TRIAL)
        except CallFailed as failure:
            if failure.status == NOT_SENT:
                remedy = Remedy("Start the server, or check {}.", Setting("base-url"))
            elif failure.retryable or not failure.status:
                return  # A busy server is no fault of the input: the run's retries deal with it.
            elif failure.says_retired:
                raise retired(endpoint.model, f"is gone ({failure})", preset) from None
            elif failure.status in (401, 403):
                verb = "Check" if endpoint.key else "Set"
                remedy = Remedy("{} {} in the environment or in .env.", verb, endpoint.key_variable)
            else:
                remedy = Remedy("Check the model's name, and the address {}.", endpoint.base_url)
            cause = f"The model '{endpoint.model}' cannot be used: {failure}."
            raise InputError(cause, remedy=remedy) from None

    @property
    def _preset(self) -> str | None:
        return getattr(self.settings, "preset", None)

    def describe_models(self) -> Described:
        """For the manifest. A name that is served at two addresses gets two entries."""
        described: Described = {}
        for model, deployment in self.client.deployments.items():
            url = hide_credentials(deployment.endpoint.base_url)
            name = f"{model.name} at {url}" if model.name in described else model.name
            described[name] = {"base_url": url, **deployment.describe()}
        return described

    def rounds(self) -> Iterator[None]:
        """Do the work once in each. With batches, a round queues what the next one will find."""
        while True:
            self._wait_for_batches()
            yield
            if self.client.stopped:
                return
            if not self.client.batches.queued:
                break
        if overrun := self.client.budget.overrun:
            self._warn(overrun)

    def _wait_for_batches(self) -> None:
        batches = self.client.batches
        if self.client.stopped or not (batches.queued or batches.unfinished()):
            return
        try:
            self.loop.run(batches.finish_round())
        except RunStopped as reason:
            self.stop(reason)
        except KeyboardInterrupt:
            self.loop.cancel_all()
            self.stop(INTERRUPTED)
            say("Batches go on at the provider. Resume to collect them; add --no-batch to cancel.")

    def wait_for_calls(self, busy: Callable[[], bool] = lambda: False) -> bool:
        """Start no more calls, and wait for those in flight. False if another Ctrl-C ends that."""
        with suppress(KeyboardInterrupt):
            self.stop(INTERRUPTED)
            self.loop.run(asyncio.sleep(0))  # A call that was about to start is now counted.
            told, give_up = False, time.monotonic() + _GRACE_SECONDS
            while (calls := self.client.budget.in_flight) or (
                busy() and time.monotonic() < give_up
            ):
                if calls:
                    give_up = time.monotonic() + _GRACE_SECONDS
                if calls and not told:
                    told, waited_for = True, f"{count(calls, 'call')} already paid for"
                    say(f"Waiting for {waited_for}. Press Ctrl-C again to abandon them.")
                time.sleep(_POLL_SECONDS)
            return True
        return False


@contextmanager
def open_session(
    settings: ModelSettings,
    journal: Journal | None = None,
    cache_folder: Path | None = None,
    *,
    user: str = "",
    warn: Callable[[str], None] = say,
) -> Iterator[Session]:
    """Cached replies stay until their `user` is deleted. Calls still in flight are abandoned."""
    cache = Cache(cache_folder / REPLIES, user, warn) if cache_folder and settings.cache else None
    client = ModelClient(settings, Ledger(journal), cache)
    with closing(LoopThread()) as loop:
        try:
            yield Session(settings, client, loop, warn)
        finally:
            loop.cancel_all()
            loop.run(client.close())


Task = tuple[Purpose, Callable[[MeteredModels], Awaitable[T]]]

JOBS_FOLDER = ".jobs"
# Names a file in which a job keeps its progress, as a run does in progress.json.
PROGRESS_FILE_VARIABLE = "RECALLBOARD_PROGRESS_FILE"

_REPORT_EVERY_SECONDS = 5.0
_TICK_SECONDS = 0.5
_CONTINUE = Remedy("Run the same command again to go on: nothing is bought twice.")


class JobInterrupted(KeyboardInterrupt):
    """Ctrl-C, raised again once the job's calls are in its journal."""


@dataclass(frozen=True)
class Order:
    """What a job is to do. `identity` is whatever tells it from other jobs of its kind."""

    kind: str
    identity: object
    settings: ModelSettings
    models: Sequence[Model]
    expected: Sequence[ExpectedCalls]

    def stages(self) -> list[forecast.Stage]:
        settings, counted = self.settings, {each.model for each in self.expected}
        return [
            *(forecast.priced(each, settings, batched=settings.batch) for each in self.expected),
            *(forecast.unforeseen(each, settings) for each in self.models if each not in counted),
        ]

    def check(self) -> None:
        for model in self.models:
            check_model(model, self.settings)

    def dry_run(self, *notes: str) -> dict[str, Any]:
        problems = []
        try:
            self.check()
        except InputError as error:
            problems.append(error)
        return forecast.dry_run(self.stages(), self.settings, notes, problems)


class Job:
    def __init__(self, session: Session, journal: Journal, user: str) -> None:
        self.session, self.ledger, self.user = session, session.ledger, user
        self._journal = journal

    def do_all(self, tasks: Sequence[Task[T]], noun: str) -> list[T]:
        """All of the work, or an error: a figure from the part that got through would be biased."""
        session = self.session
        for _ in session.rounds():
            if session.stop_kind == "interrupted":
                raise KeyboardInterrupt
            outcomes = self._do_once(tasks, noun)
        done = [each for each in outcomes if not isinstance(each, BaseException)]
        if len(done) == len(tasks):
            return done
        errors = (each for each in outcomes if isinstance(each, BaseException))
        cause = min(errors, key=lambda error: isinstance(error, Deferred))
        if session.stop_kind == "cap":
            budget = session.client.budget
            left = (len(tasks) - len(done)) * (self.ledger.usd_per_case() or budget.refused)
            stop = budget.refusal()
            reason, remedies = stop.cause, [*stop.remedies, Remedy(budget.advice(left))]
        else:
            why = (session.stop_reason or str(cause)).rstrip(".")
            reason, remedies = f"{why}. Paid so far: {self.ledger.paid_text}.", []
        kind = InputError if isinstance(cause, InputError) else RecallboardError
        done_of = f"{len(done):,} of {count(len(tasks), noun)}"
        raise kind(f"Stopped after {done_of}: {reason}", remedy=[*remedies, _CONTINUE]) from cause

    def calls(self) -> list[Row]:
        """The ledger of every attempt, to be stored with the result."""
        names = [each.name for each in fields(CallRecord)]
        rows = self._journal.rows("calls")
        return list({row["call_id"]: {key: row.get(key) for key in names} for row in rows}.values())

    def _do_once(self, tasks: Sequence[Task[T]], noun: str) -> list[T | BaseException]:
        done, started = 0, time.monotonic()

        async def do(purpose: Purpose, task: Callable[[MeteredModels], Awaitable[T]]) -> T:
            nonlocal done
            result = await task(MeteredModels(self.session.client, purpose))
            done += 1
            return result

        async def do_each() -> list[T | BaseException]:
            return await asyncio.gather(*(do(*each) for each in tasks), return_exceptions=True)

        future, reported = self.session.loop.submit(do_each()), started
        while not wait([future], _TICK_SECONDS).done:
            self._journal.sync()
            moment = time.monotonic()
            if path := os.environ.get(PROGRESS_FILE_VARIABLE):
                eta = (len(tasks) - done) * (moment - started) / done if done else None
                state = {"done": done, "total": len(tasks), "errors": 0, "eta_s": eta}
                process = {"pid": os.getpid(), "updated_at": now()}
                write_cache(Path(path), encode(state | process | self.ledger.figures))
            if moment - reported >= _REPORT_EVERY_SECONDS:
                reported = moment
                say(f"{done:,}/{count(len(tasks), noun)} · paid {self.ledger.paid_text}")
        return future.result()


@contextmanager
def open_job(store: Path, order: Order, user: str) -> Iterator[Job]:
    """Store the result and `calls()` inside the block: when it succeeds, the journal is removed.

    `user` holds the replies in the cache. A continued job keeps the user that it began with.
    """
    folder = store / JOBS_FOLDER / f"{order.kind}-{content_hash(order.identity)}"
    journal, settings = Journal(folder), order.settings
    for attempt in journal.rows("attempts") if folder.is_dir() else ():
        user = attempt.get("user", user)
        if order.settings.max_usd is None and attempt.get("max_usd") is not None:
            settings = settings.model_copy(update={"max_usd": float(attempt["max_usd"])})
    order.check()
    forecast.approve(order.stages(), settings)
    with ExitStack() as stack:
        with writing_to(store):
            create_store(store)
            private_folder(folder)
            stack.callback(lock_run(folder).release)
        stack.callback(journal.close)
        cap = None if settings.max_usd is None else str(settings.max_usd)  # JSON has no infinity.
        about = {"kind": order.kind, "identity": order.identity, "user": user, "max_usd": cap}
        journal.append("attempts", about)
        with open_session(settings, journal, store / CACHE_FOLDER, user=user) as session:
            try:
                session.try_models(order.models)
                yield Job(session, journal, user)
            except KeyboardInterrupt:
                if not session.wait_for_calls():
                    session.loop.cancel_all()
                paid = f"Paid so far: {session.ledger.paid_text}."
                raise JobInterrupted(f"Interrupted. {paid} {_CONTINUE}") from None
        journal.close()
        # Renamed first, so that a kill cannot leave half a ledger to be continued.
        with writing_to(store):
            finished = folder.rename(folder.with_name(f".finished-{secrets.token_hex(4)}"))
    shutil.rmtree(finished, ignore_errors=True)
