"""Grades a run's stored answers with another judge. The result is a child run."""

import re
import shlex
import shutil
from collections.abc import Mapping
from os import PathLike
from typing import Any, Unpack

from recallboard_runner import judging
from recallboard_runner import trust as trusting
from recallboard_runner.judges.rules import abstains
from recallboard_runner.judging import Calling, stored_records
from recallboard_runner.llm.job import Job, do_all
from recallboard_runner.llm.session import Session
from recallboard_runner.plugins.components import Judge, load_judge
from recallboard_runner.spec import NONE, RunSpec, parse_spec, run_arguments
from recallboard_store.audit.labels import read_marks, save_marks
from recallboard_store.errors import InputError
from recallboard_store.format.disk import MANIFEST_FILE
from recallboard_store.format.journal import Row
from recallboard_store.format.manifest import OPERATIONAL_SETTINGS, Manifest, content_hash, now
from recallboard_store.format.records import CaseRecord
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.format.writer import RunWriter, new_run_id
from recallboard_store.results import Summary
from recallboard_store.store import Store, open_run

_CHANGES = ("judge_options", "benchmark_options", "name")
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
    trust: bool = False,
    **calling: Unpack[Calling],
) -> Summary:
    """Grade a run's answers again, and return the summary of the child run that holds the result.

    Nothing is recalled or read again. After a stop, call it again to continue.
    """
    given = {"judge_options": judge_options, "benchmark_options": benchmark_options, "name": name}
    opened = store if isinstance(store, Store) else Store(store)
    return opened.summary(rejudging(open_run(opened, run), judge, given | calling, trust).do())


def rejudging(parent: StoredRun, judge: Any, given: Mapping[str, Any], trust: bool) -> Job[str]:
    """Its result is the child's id. `given` has spec fields: those of `_CHANGES`, or `Calling`."""
    changes = {key: given[key] for key in _CHANGES if given.get(key) is not None}
    calling = {key: value for key, value in given.items() if key not in _CHANGES}
    asked, store = parse_spec({"benchmark": "", **changes}), parent.folder.parent
    if judge == NONE:
        raise InputError("Name a judge: a model, or one from `recallboard list`.")
    judging.require_trust_in(parent, ["benchmark"], trust)
    benchmark = judging.benchmark_of(parent, asked.benchmark_options)
    grader = load_judge(judge, asked.judge_options, benchmark)
    records = stored_records(parent, "cases") + stored_records(parent, "checks")
    cases, tasks = [], []
    changed = [each for each in records if _reached_the_judge(each) or _is_known_failure(each)]
    for record, (case, response) in zip(changed, judging.as_judged(parent, changed), strict=True):
        kept = benchmark.recall_metrics(case, response)
        record.metrics = {name: value for name, value in record.metrics.items() if name in kept}
        if _reached_the_judge(record):
            _clear_verdict(record)
            # A check grades what the memory listed, of which a run keeps only so much.
            is_partial = record.auxiliary and len(response.recalled) != record.recalled
            if is_partial and grader.capabilities.grades_checks:
                record.status = "unsupported"
        if record.status == "ok":
            cases.append(case)
            tasks.append(judging.grading(record, case, response, benchmark, grader))
        else:
            judging.count_ungraded(record, case, benchmark, grader)
    if not cases:
        raise InputError(f"Run {parent.run_id} holds no answers to grade.")
    manifest, models = _child_manifest(parent, grader, asked), grader.models()

    def work(session: Session) -> str:
        listed = {id for tally in do_all(session, tasks, "answer") for id in tally.call_ids}
        calls = [call | {"listed": call["call_id"] in listed} for call in session.ledger.calls()]
        manifest.run_id = session.user
        manifest.models |= session.describe_models()
        if not trusting.untrusted(store, parent.manifest):
            trusting.trust(store, manifest)
        _write(parent, manifest, records, calls)
        return manifest.run_id

    settings = judging.settings_for(parent, calling, pays=bool(models), trust=trust)
    expected, child = judging.expected_grading(cases, benchmark, grader), new_run_id(manifest.name)
    identity, size = [parent.run_id, grader.id], judging.size_of(parent, len(cases))
    return Job(store, "rejudge", identity, child, settings, models, expected, work, size)


def _reached_the_judge(record: CaseRecord) -> bool:
    """Also where the old judge failed on the answer, or could not grade its kind."""
    has_answer = (record.recalled if record.auxiliary else record.answer) is not None
    if record.status == "ok" and not has_answer and not record.auxiliary:
        raise InputError(f"Case '{record.case_id}' has a verdict but no answer to grade again.")
    return has_answer and (record.status in ("ok", "unsupported") or record.error_stage == "judge")


def _is_known_failure(record: CaseRecord) -> bool:
    """An import may hold failures of which nothing else is known."""
    return record.status == "error" and None not in (record.question, record.gold)


def _clear_verdict(record: CaseRecord) -> None:
    if record.status == "error" and record.latency_ms is None and record.recall_ms is not None:
        record.latency_ms = record.recall_ms + (record.read_ms or 0.0)
    if record.abstained is None and record.answer is not None:
        record.abstained = abstains(record.answer)
    record.status, record.judge_usd = "ok", 0.0
    record.correct = record.score = record.judge_reply = record.verdicts = None
    record.error = record.error_stage = None


def _child_manifest(parent: StoredRun, judge: Judge, asked: RunSpec) -> Manifest:
    old = parent.manifest
    spec = old.spec | {"judge": judge.name, "judge_options": judge.stored_options}
    if asked.benchmark_options:
        spec["benchmark_options"] = old.spec.get("benchmark_options", {}) | asked.benchmark_options
    prompts = {key: each for key, each in old.prompt_hashes.items() if not key.startswith("judge.")}
    warnings = [each for each in old.warnings if not _ABOUT_THE_JUDGE.search(each)]
    flags = ["--judge", judge.name, *run_arguments(asked)[2:]]  # Those after `run BENCHMARK`.
    changes = {
        "run_id": "",
        "name": asked.name or f"{old.name} (judged by {judge.name})",
        "status": "running",
        "created_at": now(),
        "finished_at": None,
        "parent_run": parent.run_id,
        "judge_id": judge.id,
        "primary": judge.primary,
        "has_verdicts": True,
        "spend_visible": old.spend_visible and judge.capabilities.cost_visible,
        "spec": spec,
        "spec_hash": content_hash({k: v for k, v in spec.items() if k not in OPERATIONAL_SETTINGS}),
        "command": shlex.join(["recallboard", "rejudge", parent.run_id, *flags]),
        "prompt_hashes": prompts | judge.prompt_hashes,
        "warnings": [*warnings, *judge.warnings],
    }
    return Manifest.model_validate(old.model_dump() | changes)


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
        if marks := read_marks(parent):  # A label is about the answer, whoever judges it.
            save_marks(StoredRun(writer.folder), marks)
        writer.finish()
