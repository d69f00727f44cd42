"""A paid session: the client on its own thread, from the trial calls to the last batch or stop.

Runs pay through one, and so do jobs: rejudging, probing and drafting.
"""

import asyncio
import os
import secrets
import shutil
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Generic, TypeVar

from recallboard_runner import say
from recallboard_runner.contracts.requests import CHAT, ExpectedCalls, Model, Reply, Request, trial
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
from recallboard_store.format.journal import Journal, encode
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
            await _outcomes(others)

        self.run(cancel())

    def close(self) -> None:
        self.cancel_all()
        self.run(self._loop.shutdown_asyncgens())
        self.call_soon(self._loop.stop)
        self._thread.join()
        self._loop.close()


@dataclass
class Session:
    settings: ModelSettings
    client: ModelClient
    loop: LoopThread
    ledger: Ledger
    user: str
    warn: Callable[[str], None]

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
            untried = [one for one in dict.fromkeys(models) if self._is_untried(one, known or {})]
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
        endpoint, transport = self.client.deployments[model].endpoint, self.client.transport
        preset = getattr(self.settings, "preset", None)
        ends = await transport.shutdown_date(endpoint) if is_openai_model(endpoint) else None
        if ends and ends <= ends.today():
            raise retired(endpoint.model, f"was shut down on {ends}", preset)
        if ends:
            self.warn(f"{endpoint.model} shuts down on {ends}, so this cannot be run after that.")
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
        client, batches = self.client, self.client.batches
        while True:
            try:
                if not client.stopped and (batches.queued or batches.unfinished()):
                    self.loop.run(batches.finish_round())
            except RunStopped as reason:
                self.stop(reason)
            except KeyboardInterrupt:
                self.loop.cancel_all()
                self.stop(INTERRUPTED)
                say("Batches go on at the provider. Resume collects them; --no-batch to cancel.")
            yield
            if client.stopped or not batches.queued:
                break
        if client.budget.overrun and not client.stopped:
            self.warn(client.budget.overrun)

    def send_all(self, requests: Sequence[Request], purpose: Purpose) -> list[Reply]:
        """For a memory's thread. All of the calls end before the first failure is raised."""
        calls = (self.client.send(request, purpose) for request in requests)
        outcomes = self.loop.run(_outcomes(calls))
        for error in (each for each in outcomes if isinstance(each, BaseException)):
            raise error
        return outcomes

    def record(self, call: CallRecord) -> None:
        self.ledger.append(call)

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


async def _outcomes(work: Iterable[Awaitable[object]]) -> list[Any]:
    return await asyncio.gather(*work, return_exceptions=True)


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
            yield Session(settings, client, loop, client.ledger, user, warn)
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
class Job(Generic[T]):
    """Paid work that is not a run. Doing a stopped job again continues it: its replies are not
    bought twice, and its cap stays and counts what it has already spent.
    """

    store: Path
    kind: str
    # Whatever tells it from other jobs of its kind.
    identity: object
    # Who holds its replies in the cache. A continued job keeps the user that it began with.
    user: str
    settings: ModelSettings
    models: Sequence[Model]
    expected: Sequence[ExpectedCalls]
    # It stores its result and `ledger.calls()`, since the journal is then removed.
    work: Callable[[Session], T]
    # For a dry run: its benchmark, `n` and histories, and its notes.
    size: dict[str, Any]
    notes: Sequence[str] = ()

    def estimate(self) -> dict[str, Any]:
        problems = []
        try:
            self._check()
        except InputError as error:
            problems.append(error)
        return forecast.dry_run(self._stages(), self.settings, self.notes, problems) | self.size

    def do(self) -> T:
        folder = self.store / JOBS_FOLDER / f"{self.kind}-{content_hash(self.identity)}"
        journal, settings, user = Journal(folder), self.settings, self.user
        for attempt in journal.rows("attempts") if folder.is_dir() else ():
            user = attempt.get("user", user)
            if self.settings.max_usd is None and attempt.get("max_usd") is not None:
                settings = settings.model_copy(update={"max_usd": float(attempt["max_usd"])})
        self._check()
        forecast.approve(self._stages(), settings)
        with writing_to(self.store):
            create_store(self.store)
            private_folder(folder)
            lock = lock_run(folder)
        try:
            with closing(journal):
                cap = None if settings.max_usd is None else str(settings.max_usd)  # It may be inf.
                about = {"kind": self.kind, "identity": self.identity, "user": user, "max_usd": cap}
                journal.append("attempts", about)
                result = self._attempt(settings, journal, user)
            # Renamed first, so that a kill cannot leave half a ledger to be continued.
            with writing_to(self.store):
                finished = folder.rename(folder.with_name(f".finished-{secrets.token_hex(4)}"))
        finally:
            lock.release()
        shutil.rmtree(finished, ignore_errors=True)
        return result

    def _attempt(self, settings: ModelSettings, journal: Journal, user: str) -> T:
        with open_session(settings, journal, self.store / CACHE_FOLDER, user=user) as session:
            try:
                session.try_models(self.models)
                return self.work(session)
            except KeyboardInterrupt:
                if not session.wait_for_calls():
                    session.loop.cancel_all()
                paid = f"Paid so far: {session.ledger.paid_text}."
                raise JobInterrupted(f"Interrupted. {paid} {_CONTINUE}") from None

    def _check(self) -> None:
        for model in self.models:
            check_model(model, self.settings)

    def _stages(self) -> list[forecast.Stage]:
        settings, counted = self.settings, {each.model for each in self.expected}
        stages = [forecast.priced(each, settings, batched=settings.batch) for each in self.expected]
        return stages + [
            forecast.unforeseen(one, settings) for one in self.models if one not in counted
        ]


def do_all(session: Session, tasks: Sequence[Task[T]], noun: str) -> list[T]:
    """All of the work, or an error: a figure from the part that got through would be biased."""
    for _ in session.rounds():
        if session.stop_kind == "interrupted":
            raise KeyboardInterrupt
        outcomes = _do_once(session, tasks, noun)
    if not (errors := [each for each in outcomes if isinstance(each, BaseException)]):
        return outcomes
    cause, ledger = min(errors, key=lambda error: isinstance(error, Deferred)), session.ledger
    if session.stop_kind == "cap":
        budget = session.client.budget
        advice = budget.advice(len(errors) * (ledger.usd_per_case() or budget.refused))
        reason, remedies = budget.refusal().cause, [*budget.refusal().remedies, Remedy(advice)]
    else:
        why = (session.stop_reason or str(cause)).rstrip(".")
        reason, remedies = f"{why}. Paid so far: {ledger.paid_text}.", []
    kind = InputError if isinstance(cause, InputError) else RecallboardError
    done = f"{len(tasks) - len(errors):,} of {count(len(tasks), noun)}"
    raise kind(f"Stopped after {done}: {reason}", remedy=[*remedies, _CONTINUE]) from cause


def _do_once(session: Session, tasks: Sequence[Task[T]], noun: str) -> list[Any]:
    done, started, ledger = 0, time.monotonic(), session.ledger
    assert ledger.journal

    async def do(purpose: Purpose, task: Callable[[MeteredModels], Awaitable[T]]) -> T:
        nonlocal done
        result = await task(MeteredModels(session.client, purpose))
        done += 1
        return result

    future, reported = session.loop.submit(_outcomes(do(*each) for each in tasks)), started
    while not wait([future], _TICK_SECONDS).done:
        ledger.journal.sync()
        moment = time.monotonic()
        if path := os.environ.get(PROGRESS_FILE_VARIABLE):
            eta = (len(tasks) - done) * (moment - started) / done if done else None
            state = {"done": done, "total": len(tasks), "errors": 0, "eta_s": eta}
            process = {"pid": os.getpid(), "updated_at": now()}
            write_cache(Path(path), encode(state | process | ledger.figures))
        if moment - reported >= _REPORT_EVERY_SECONDS:
            reported = moment
            say(f"{done:,}/{count(len(tasks), noun)} · paid {ledger.paid_text}")
    return future.result()
