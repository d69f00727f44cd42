"""Audits of a judge: probing it with known answers, and grading stored answers again."""

import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, Generic, TypedDict, TypeVar

from recallboard_runner.contracts import Query, Recalled
from recallboard_runner.contracts.benchmark import (
    Benchmark,
    Case,
    Gold,
    Response,
    UnreadableVerdictError,
    Verdict,
)
from recallboard_runner.llm.client import MeteredModels
from recallboard_runner.llm.ledger import Purpose, Tally
from recallboard_runner.llm.session import Job, Task, open_job
from recallboard_runner.plugins.components import Judge, load_benchmark
from recallboard_runner.plugins.registry import BENCHMARKS
from recallboard_runner.run.history import Failure
from recallboard_store.errors import Command, InputError, RecallboardError, Remedy, Setting
from recallboard_store.format.journal import CaseKey, Row, case_key
from recallboard_store.format.records import CaseRecord
from recallboard_store.format.stored_run import StoredRun


def apply_verdict(row: CaseRecord, verdict: Verdict) -> None:
    row.metrics |= as_floats(verdict.metrics)
    row.tags |= {name: str(value) for name, value in verdict.tags.items()}
    row.judge_reply = None if verdict.reply is None else str(verdict.reply)
    if row.answer is None and verdict.answer is not None:
        row.answer = str(verdict.answer)
    if verdict.supported:
        row.correct = bool(verdict.correct)
        row.score = None if verdict.score is None else float(verdict.score)
    else:
        row.status = "unsupported"


def missed_metrics(
    benchmark: Benchmark, judge: Judge | None, case: Case, status: str
) -> dict[str, float]:
    """A failed case counts in the metrics that this judge gives other cases, and in no others."""
    if status == "unsupported" or (judge and judge.capabilities.grades_checks):
        return as_floats(benchmark.metrics_on_error(case))
    return as_floats(benchmark.recall_metrics(case, Response()))


def as_floats(metrics: Mapping[str, float]) -> dict[str, float]:
    return {name: float(value) for name, value in metrics.items()}


T = TypeVar("T")

_INHERITED = ("base_url", "concurrency", "timeout", "retries", "rpm", "tpm")


class Calling(TypedDict, total=False):
    """How models are called. The address, prices and concurrency default to the run's own."""

    base_url: str | None
    prices: Mapping[str, Any] | None
    max_usd: float | None
    concurrency: int | None
    cache: bool
    batch: bool


@dataclass(frozen=True)
class Done(Generic[T]):
    """One piece of work: its result, or the failure that a retry would not mend."""

    result: T | None
    tally: Tally
    failure: Failure | None = None
    # A judge's reply that could not be read.
    reply: str | None = None


def benchmark_of(run: StoredRun, changes: Mapping[str, Any] | None = None) -> Benchmark:
    """The run's benchmark, for its grading rules. Its data is not read."""
    manifest = run.manifest
    if manifest.primary == "recall":
        raise InputError(f"Run {run.run_id} is retrieval only, so it has no answers to judge.")
    if run.status != "complete":
        raise InputError(
            f"Run {run.run_id} is {run.status}.",
            remedy=Remedy("Finish it with {}.", Command("resume")),
        )
    if manifest.origin == "imported" and manifest.benchmark not in BENCHMARKS:
        return Benchmark(Benchmark.Options(), 0)
    options = {**manifest.spec.get("benchmark_options", {}), **(changes or {})}
    benchmark = load_benchmark(manifest.benchmark, options, manifest.seed or 0)
    if not benchmark.needs_reader:
        raise InputError(f"{manifest.benchmark} is scored by a fixed rule, so it has no judge.")
    return benchmark


class StoredAnswers:
    """Rebuilds what a judge is shown from a run's own tables."""

    def __init__(self, run: StoredRun) -> None:
        self._run_id = run.run_id
        rows = run.table("evidence").drop_columns("prompt").to_pylist()
        self._evidence: dict[CaseKey, Row] = {case_key(row): row for row in rows}

    def case(self, row: Row) -> Case:
        if row["question"] is None or row["gold"] is None:
            raise InputError(
                f"Run {self._run_id} does not hold the question and gold answer of case "
                f"'{row['case_id']}'.",
                remedy=Remedy("Import it again with {}.", Setting("data")),
            )
        evidence = self._evidence.get(case_key(row), {})
        gold = Gold(
            row["gold"],
            row["category"],
            [turn for item in evidence.get("gold_evidence") or () for turn in item["turn_ids"]],
            unanswerable=bool(row["unanswerable"]),
            details=json.loads(evidence.get("gold_details") or "{}"),
        )
        query = Query(row["question"], _date(evidence.get("question_date")))
        options = evidence.get("options") or ()
        return Case(row["case_id"], query, gold, auxiliary=row["auxiliary"], options=options)

    def response(self, row: Row) -> Response:
        items = self._evidence.get(case_key(row), {}).get("recalled") or ()
        recalled = [
            Recalled(item["text"], item["turn_ids"], item["score"], _date(item["date"]))
            for item in items
        ]
        return Response(row["answer"] or "", recalled, recall_ms=row["recall_ms"])


def _date(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def job_on(
    run: StoredRun, kind: str, identity: object, calling: Calling
) -> AbstractContextManager[Job]:
    given: dict[str, Any] = dict(calling)
    spec = run.manifest.spec if run.manifest.origin == "measured" else {}
    for key in _INHERITED:
        given[key] = spec.get(key) if given.get(key) is None else given[key]
    given["prices"] = {**spec.get("prices", {}), **(calling.get("prices") or {})}
    return open_job(run.folder.parent, kind, [run.run_id, identity], **given)


def grading(judge: Judge, case: Case, response: Response, row: Row) -> Task[Done[Verdict]]:
    async def grade(models: MeteredModels) -> Verdict:
        try:
            verdict = await judge.grade(case, response, models)
        except UnreadableVerdictError:
            # The cache would repeat this failure for ever, even after the server is mended.
            if not models.evict_last_reply():
                raise
            verdict = await judge.grade(case, response, models)
        return Verdict(verdict) if isinstance(verdict, bool) else verdict

    return Purpose("judge", row["history_id"], case.id, row["repeat"]), partial(attempt, grade)


async def attempt(work: Callable[[MeteredModels], Awaitable[T]], models: MeteredModels) -> Done[T]:
    """A failure that a retry may mend stops the job. Any other is part of its result."""
    try:
        return Done(await work(models), models.tally)
    except RecallboardError:
        raise
    except Exception as error:
        failure = Failure.of("judge", error)
        if failure.retryable:
            raise RecallboardError(failure.message) from error
        reply = error.reply if isinstance(error, UnreadableVerdictError) else None
        return Done(None, models.tally, failure, reply)
