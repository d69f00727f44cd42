"""The judge stage, which runs, rejudging and probing share, and what it needs of a stored run."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from datetime import datetime
from statistics import fmean
from typing import Any, TypedDict

from recallboard_runner.contracts import Query, Recalled
from recallboard_runner.contracts.benchmark import (
    Benchmark,
    Case,
    Gold,
    Response,
    UnreadableVerdictError,
)
from recallboard_runner.contracts.requests import ExpectedCalls, Workload, rough_tokens
from recallboard_runner.files import working_in
from recallboard_runner.llm.client import MeteredModels
from recallboard_runner.llm.failures import Failure, failure_of
from recallboard_runner.llm.job import Task
from recallboard_runner.llm.ledger import Purpose, Tally
from recallboard_runner.plugins import BENCHMARKS
from recallboard_runner.plugins.components import Judge, load_benchmark
from recallboard_runner.secrets import load_environment
from recallboard_runner.spec import ModelSettings, parse_model_settings
from recallboard_runner.trust import named_by, require_trust, untrusted
from recallboard_store.errors import Command, InputError, RecallboardError, Remedy, Setting
from recallboard_store.format.journal import case_key
from recallboard_store.format.records import CaseRecord
from recallboard_store.format.stored_run import StoredRun

_INHERITED = ("base_url", "concurrency", "timeout", "retries", "rpm", "tpm")


async def judge_case(
    row: CaseRecord, case: Case, response: Response, judge: Judge | None, models: MeteredModels
) -> Failure | None:
    """Puts the verdict in the row, or returns why there is none."""

    async def grade(judge: Judge) -> None:
        try:
            verdict = await judge.grade(case, response, models)
        except UnreadableVerdictError as error:
            row.judge_reply = error.reply
            models.evict_replies()
            raise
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

    if judge and (not case.auxiliary or judge.capabilities.grades_checks):
        return await failure_of("judge", grade(judge))
    if case.auxiliary and not row.metrics:
        row.status = "unsupported"
    return None


def settle(
    row: CaseRecord, failure: Failure | None, case: Case, benchmark: Benchmark, judge: Judge | None
) -> None:
    if failure:
        row.status, row.retryable = "error", failure.retryable
        row.error_stage, row.error = failure.stage, failure.message
        row.correct, row.latency_ms = False if judge else None, None
    count_ungraded(row, case, benchmark, judge)


def count_ungraded(row: CaseRecord, case: Case, benchmark: Benchmark, judge: Judge | None) -> None:
    """A failed case counts in the metrics that this judge gives other cases, and in no others."""
    failed = row.status == "error"
    if row.status == "unsupported" or (failed and judge and judge.capabilities.grades_checks):
        row.metrics = as_floats(benchmark.metrics_on_error(case)) | row.metrics
    elif failed:
        row.metrics = as_floats(benchmark.recall_metrics(case, Response())) | row.metrics


def as_floats(metrics: Mapping[str, float]) -> dict[str, float]:
    return {name: float(value) for name, value in metrics.items()}


def grading(
    row: CaseRecord, case: Case, response: Response, benchmark: Benchmark, judge: Judge
) -> Task[Tally]:
    """The stage as a job's task. A failure that a retry may mend stops the job."""

    async def task(models: MeteredModels) -> Tally:
        failure = await judge_case(row, case, response, judge, models)
        if failure and failure.retryable:
            raise RecallboardError(failure.message)
        settle(row, failure, case, benchmark, judge)
        row.judge_usd, row.prompt_cut = models.tally.usd, models.tally.prompt_cut or row.prompt_cut
        return models.tally

    return Purpose("judge", row.history_id, row.case_id, row.repeat), task


def expected_grading(
    cases: Sequence[Case], benchmark: Benchmark, judge: Judge
) -> list[ExpectedCalls]:
    question = rough_tokens(round(fmean(len(case.query.text) for case in cases)))
    calls = sum(map(benchmark.judge_calls, cases))
    return judge.expected_calls(Workload(len(cases), question_tokens=question, judge_calls=calls))


def size_of(run: StoredRun, answers: int) -> dict[str, Any]:
    histories = len(run.table("cases")["history_id"].unique())
    return {"benchmark": run.manifest.benchmark, "n": answers, "histories": histories}


class Calling(TypedDict, total=False):
    """How models are called. The address, prices and limits default to the run's own."""

    base_url: str | None
    prices: Mapping[str, Any] | None
    max_usd: float | str | None
    concurrency: int | None
    cache: bool
    batch: bool


def settings_for(
    run: StoredRun, given: Mapping[str, Any], pays: bool, trust: bool
) -> ModelSettings:
    """Someone else's run chooses no address and no price until the user has agreed to it."""
    store, manifest = run.folder.parent, run.manifest
    spec = manifest.spec if manifest.origin == "measured" else {}
    if pays and spec.get("base_url") and not given.get("base_url"):
        require_trust(store, manifest, trust)
    if untrusted(store, manifest):
        spec = {}
    chosen = {key: value for key, value in given.items() if value is not None}
    prices = {**spec.get("prices", {}), **(given.get("prices") or {})}
    inherited = {key: spec.get(key) for key in _INHERITED}
    return parse_model_settings(inherited | chosen | {"prices": prices})


def require_trust_in(run: StoredRun, roles: Sequence[str], trust: bool) -> None:
    """Before the run's own components in these roles are loaded."""
    load_environment()
    used = {key: value for key, value in run.manifest.spec.items() if key.startswith(tuple(roles))}
    if named_by(used):
        require_trust(run.folder.parent, run.manifest, trust)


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
    # The user is asked about the spec, so no code may be named outside it.
    name = manifest.benchmark
    if BENCHMARKS.is_plug_in(name) and name != manifest.spec.get("benchmark"):
        raise InputError(f"Run {run.run_id} is on '{name}', but its settings do not say so.")
    options = {**manifest.spec.get("benchmark_options", {}), **(changes or {})}
    with working_in(manifest.working_folder):
        benchmark = load_benchmark(name, options, manifest.seed or 0)
    if not benchmark.needs_reader:
        raise InputError(f"{manifest.benchmark} is scored by a fixed rule, so it has no judge.")
    return benchmark


def stored_records(run: StoredRun, table: str) -> list[CaseRecord]:
    names = [each.name for each in fields(CaseRecord)]
    return [
        CaseRecord(**row | {"metrics": row["metrics"] or {}, "tags": row["tags"] or {}})
        for row in run.table(table).select(names).to_pylist(maps_as_pydicts="lossy")
    ]


def as_judged(run: StoredRun, records: Iterable[CaseRecord]) -> Iterator[tuple[Case, Response]]:
    """Rebuilds what a judge is shown from the run's own tables."""
    rows = run.table("evidence").drop_columns("prompt").to_pylist()
    stored = {case_key(row): row for row in rows}
    for row in records:
        if row.question is None or row.gold is None:
            raise InputError(
                f"Run {run.run_id} does not hold the question and gold answer of case "
                f"'{row.case_id}'.",
                remedy=Remedy("Import it again with {}.", Setting("data")),
            )
        evidence = stored.get(case_key(vars(row)), {})
        gold = Gold(
            row.gold,
            row.category,
            [turn for item in evidence.get("gold_evidence") or () for turn in item["turn_ids"]],
            unanswerable=bool(row.unanswerable),
            details=json.loads(evidence.get("gold_details") or "{}"),
        )
        query = Query(row.question, _date(evidence.get("question_date")))
        options = evidence.get("options") or ()
        recalled = [
            Recalled(item["text"], item["turn_ids"], item["score"], _date(item["date"]))
            for item in evidence.get("recalled") or ()
        ]
        case = Case(row.case_id, query, gold, auxiliary=row.auxiliary, options=options)
        yield case, Response(row.answer or "", recalled, recall_ms=row.recall_ms)


def _date(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None
