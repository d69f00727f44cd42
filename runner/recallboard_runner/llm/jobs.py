"""Paid work that is not a run, such as rejudging: forecast, journalled, capped and resumable.

A job is named after what it does. Opening the same job again continues it: its replies are not
bought twice, and its cap stays and counts what it has already spent.
"""

import asyncio
import os
import secrets
import shutil
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

from recallboard_runner import say
from recallboard_runner.contracts.requests import ExpectedCalls, Model
from recallboard_runner.llm import forecast
from recallboard_runner.llm.client import MeteredModels
from recallboard_runner.llm.deployment import check_model
from recallboard_runner.llm.failures import Deferred
from recallboard_runner.llm.ledger import Purpose
from recallboard_runner.llm.session import Session, open_session
from recallboard_runner.spec import ModelSettings
from recallboard_store.display import count
from recallboard_store.errors import InputError, RecallboardError, Remedy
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
