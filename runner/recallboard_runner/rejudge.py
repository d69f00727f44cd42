"""Grades a run's stored answers with another judge. The result is a child run."""

import json
import re
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import fields
from os import PathLike
from typing import Any, Unpack

from recallboard_runner import judging
from recallboard_runner.contracts.benchmark import Benchmark, Case, Response, Verdict
from recallboard_runner.judges.matching import abstains
from recallboard_runner.judging import Calling, Done, StoredAnswers, apply_verdict, missed_metrics
from recallboard_runner.llm.session import describe_models
from recallboard_runner.options import dump_options
from recallboard_runner.plugins.components import Judge, load_judge
from recallboard_runner.spec import NONE, parse_spec
from recallboard_store.audit.labels import copy_labels
from recallboard_store.errors import InputError
from recallboard_store.format.journal import Row
from recallboard_store.format.manifest import (
    MANIFEST_FILE,
    OPERATIONAL_SETTINGS,
    Manifest,
    content_hash,
    now,
)
from recallboard_store.format.records import CaseRecord
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.format.writer import RunWriter, new_run_id
from recallboard_store.results import Summary
from recallboard_store.store import Store, open_run

_EVIDENCE_ROWS_AT_ONCE = 200
_ABOUT_THE_JUDGE = re.compile("recallboard rejudge|has no prompt for|^The local judge")


def rejudge(
    run: str,
    judge: str | type,
    store: Store | str | PathLike[str] | None = None,
    *,
    judge_options: Mapping[str, Any] | None = None,
    benchmark_options: Mapping[str, Any] | None = None,
    name: str | None = None,
    **calling: Unpack[Calling],
) -> Summary:
    """Grade a run's answers again, and return the summary of the child run that holds the result.

    Nothing is recalled or read again. After a stop, call it again to continue.
    """
    parse_spec({"benchmark": "", "name": name})
    opened = store if isinstance(store, Store) else Store(store)
    if judge == NONE:
        raise InputError("Name a judge: a model, match or f1.")
    parent = open_run(opened, run)
    benchmark = judging.benchmark_of(parent, benchmark_options)
    grader = load_judge(judge, dict(judge_options or {}), benchmark)
    answers, records = StoredAnswers(parent), _records(parent)
    graded, work = [], []
    for record in filter(_reached_the_judge, records):
        case, response = answers.case(vars(record)), answers.response(vars(record))
        _clear_verdict(record, benchmark, case, response)
        if record.auxiliary and not _can_grade_check(grader, record, response):
            record.status = "unsupported"
            record.metrics = missed_metrics(benchmark, grader, case, record.status) | record.metrics
        else:
            graded.append((record, case))
            work.append(judging.grading(grader, case, response, vars(record)))
    if not graded:
        raise InputError(f"Run {parent.run_id} holds no answers to grade.")

    with judging.job_on(parent, "rejudge", grader.id, calling) as job:
        job.try_models(grader.models())
        results = job.do_all(work, "answer")
        for (record, case), done in zip(graded, results, strict=True):
            _record_verdict(record, done, benchmark, grader, case)
        manifest = _child_manifest(parent, grader, benchmark, name)
        manifest.models |= describe_models(job.client)
        manifest.run_id = job.remember("child", new_run_id(manifest.name))
        listed = {call_id for done in results for call_id in done.tally.call_ids}
        calls = [call | {"listed": call["call_id"] in listed} for call in job.calls()]
        _write(parent, manifest, records, calls)
    return opened.summary(manifest.run_id)


def _records(run: StoredRun) -> list[CaseRecord]:
    names = [each.name for each in fields(CaseRecord)]
    return [
        CaseRecord(**row | {"metrics": row["metrics"] or {}, "tags": row["tags"] or {}})
        for table in ("cases", "checks")
        for row in run.table(table).select(names).to_pylist(maps_as_pydicts="lossy")
    ]


def _reached_the_judge(record: CaseRecord) -> bool:
    """Also where the old judge failed on the answer, or could not grade its kind."""
    has_answer = (record.recalled if record.auxiliary else record.answer) is not None
    if record.status == "ok" and not has_answer and not record.auxiliary:
        raise InputError(f"Case '{record.case_id}' has a verdict but no answer to grade again.")
    return has_answer and (record.status in ("ok", "unsupported") or record.error_stage == "judge")


def _can_grade_check(judge: Judge, record: CaseRecord, response: Response) -> bool:
    """A check grades what the memory listed, of which a run keeps only so much."""
    return judge.capabilities.grades_checks and len(response.recalled) == (record.recalled or 0)


def _clear_verdict(
    record: CaseRecord, benchmark: Benchmark, case: Case, response: Response
) -> None:
    kept = benchmark.recall_metrics(case, response)
    record.metrics = {name: value for name, value in record.metrics.items() if name in kept}
    if record.status == "error" and record.latency_ms is None and record.recall_ms is not None:
        record.latency_ms = record.recall_ms + (record.read_ms or 0.0)
    if record.abstained is None and record.answer is not None:
        record.abstained = abstains(record.answer)
    record.status, record.judge_usd = "ok", 0.0
    record.correct = record.score = record.judge_reply = record.verdicts = None
    record.error = record.error_stage = None


def _record_verdict(
    record: CaseRecord, done: Done[Verdict], benchmark: Benchmark, judge: Judge, case: Case
) -> None:
    record.judge_usd = done.tally.usd
    record.prompt_cut = done.tally.prompt_cut or record.prompt_cut
    if done.result:
        apply_verdict(record, done.result)
    elif done.failure:
        record.status, record.correct, record.judge_reply = "error", False, done.reply
        record.error_stage, record.error = done.failure.stage, done.failure.message
    if record.status != "ok":
        record.metrics = {**benchmark.metrics_on_error(case), **record.metrics}


def _child_manifest(
    parent: StoredRun, judge: Judge, benchmark: Benchmark, name: str | None
) -> Manifest:
    old = parent.manifest
    spec = old.spec | {"judge": judge.name, "judge_options": dump_options(judge.options)}
    if options := dump_options(benchmark.options):
        spec["benchmark_options"] = options
    prompts = {key: each for key, each in old.prompt_hashes.items() if not key.startswith("judge.")}
    changes = {
        "run_id": "",
        "name": name or f"{old.name} (judged by {judge.name})",
        "status": "running",
        "created_at": now(),
        "finished_at": None,
        "parent_run": parent.run_id,
        "judge_id": judge.id,
        "primary": judge.primary,
        "has_verdicts": True,
        "spec": spec,
        "spec_hash": content_hash({k: v for k, v in spec.items() if k not in OPERATIONAL_SETTINGS}),
        "command": _command(parent.run_id, judge, old, benchmark),
        "prompt_hashes": prompts | judge.prompt_hashes,
        "warnings": [
            *(each for each in old.warnings if not _ABOUT_THE_JUDGE.search(each)),
            *judge.warnings,
        ],
    }
    return Manifest.model_validate(old.model_dump() | changes)


def _command(parent: str, judge: Judge, old: Manifest, benchmark: Benchmark) -> str:
    words = ["recallboard", "rejudge", parent, "--judge", judge.name]
    before = {"benchmark": old.spec.get("benchmark_options", {})}
    for role, options in (("judge", judge.options), ("benchmark", benchmark.options)):
        given = options.model_fields_set if hasattr(options, "model_fields_set") else options
        for key, value in dump_options(options).items():
            if key in given and value != before.get(role, {}).get(key):
                text = value if isinstance(value, str) else json.dumps(value)
                words += ["--set", f"{role}.{key}={text}"]
    return shlex.join(words)


def _write(
    parent: StoredRun, manifest: Manifest, records: list[CaseRecord], calls: list[Row]
) -> None:
    # An earlier attempt may have been stopped while it wrote the child, or just after.
    folder = parent.folder.parent / manifest.run_id
    if (folder / MANIFEST_FILE).exists() and Manifest.load(folder).status == "complete":
        return
    shutil.rmtree(folder, ignore_errors=True)
    # The parent paid for ingest and answers; the child lists them at their price, as unpaid.
    inherited = [
        call | {"paid_usd": 0.0, "budget_usd": 0.0}
        for call in parent.table("calls").to_pylist()
        if call["listed"] and call["phase"] != "judge"
    ]
    with RunWriter.create(parent.folder.parent, manifest, records) as writer:
        writer.journal.append("calls", *inherited, *calls)
        for batch in parent.table("evidence").to_batches(_EVIDENCE_ROWS_AT_ONCE):
            rows = [row | {"recalled": row["recalled"] or []} for row in batch.to_pylist()]
            writer.journal.append("evidence", *rows)
        copy_labels(parent, writer.folder)
        writer.finish()
