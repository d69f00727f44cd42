"""A paid session: the client on its own thread, from the trial calls to the last batch or stop.

Runs pay through one, and so do jobs: rejudging, probing and drafting.
"""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from recallboard_runner import say
from recallboard_runner.contracts.requests import CHAT, Model, Reply, Request, trial
from recallboard_runner.llm import is_openai_model, retired
from recallboard_runner.llm.client import TRIAL, ModelClient
from recallboard_runner.llm.failures import NOT_SENT, CallFailed, RunStopped, StopKind
from recallboard_runner.llm.ledger import Ledger, Purpose
from recallboard_runner.spec import ModelSettings
from recallboard_store.cache import REPLIES, Cache
from recallboard_store.credentials import hide_credentials
from recallboard_store.display import count
from recallboard_store.errors import InputError, Remedy, Setting
from recallboard_store.format.journal import Journal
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
            await outcomes_of(others)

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
        deployment, preset = self.client.deployments[model], getattr(self.settings, "preset", None)
        endpoint = deployment.endpoint
        ends = await deployment.connection.shutdown_date() if is_openai_model(endpoint) else None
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
        outcomes = self.loop.run(outcomes_of(calls))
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


async def outcomes_of(work: Iterable[Awaitable[object]]) -> list[Any]:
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
