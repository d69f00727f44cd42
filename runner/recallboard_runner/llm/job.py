"""Paid work that is not a run: rejudging, probing and drafting.

Doing a stopped job again continues it. Its replies are not bought twice, and its cap stays and
counts what it has already spent.
"""

import os
import secrets
import shutil
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from recallboard_runner.contracts.requests import ExpectedCalls, Model
from recallboard_runner.llm import forecast
from recallboard_runner.llm.client import MeteredModels
from recallboard_runner.llm.deployment import check_model
from recallboard_runner.llm.failures import Deferred
from recallboard_runner.llm.ledger import Purpose
from recallboard_runner.llm.progress import PROGRESS_FILE_VARIABLE, Progress
from recallboard_runner.llm.session import Session, open_session, outcomes_of
from recallboard_runner.spec import ModelSettings
from recallboard_store.display import count
from recallboard_store.errors import InputError, RecallboardError, Remedy
from recallboard_store.format.disk import (
    CACHE_FOLDER,
    create_store,
    lock_run,
    private_folder,
    writing_to,
)
from recallboard_store.format.journal import Journal
from recallboard_store.format.manifest import content_hash

T = TypeVar("T")

Task = tuple[Purpose, Callable[[MeteredModels], Awaitable[T]]]

JOBS_FOLDER = ".jobs"

_CONTINUE = Remedy("Run the same command again to go on: nothing is bought twice.")


class JobInterrupted(KeyboardInterrupt):
    """Ctrl-C, raised again once the job's calls are in its journal."""


@dataclass(frozen=True)
class Job(Generic[T]):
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
    file = os.environ.get(PROGRESS_FILE_VARIABLE)
    progress = Progress(session.ledger, Path(file) if file else None, len(tasks), noun)

    async def do(purpose: Purpose, task: Callable[[MeteredModels], Awaitable[T]]) -> T:
        result = await task(MeteredModels(session.client, purpose))
        progress.done += 1
        return result

    with progress:
        return session.loop.run(outcomes_of(do(*each) for each in tasks))
