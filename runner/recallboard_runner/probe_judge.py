"""Feeds a run's judge answers whose truth is known, and keeps its verdicts beside the run."""

import random
from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike
from typing import Any, Unpack

from recallboard_runner import judging, say
from recallboard_runner.contracts.benchmark import Benchmark, Case, Response
from recallboard_runner.contracts.requests import ExpectedCalls, Model
from recallboard_runner.files import working_in
from recallboard_runner.judges import probes
from recallboard_runner.judges.probes import Draft
from recallboard_runner.judging import Calling
from recallboard_runner.llm.job import Job, do_all
from recallboard_runner.llm.ledger import Purpose
from recallboard_runner.llm.session import Session
from recallboard_runner.plugins.components import Judge, load_judge
from recallboard_store.audit.probes import Probe, check_writable, save_probes
from recallboard_store.display import count
from recallboard_store.errors import Command, InputError, RecallboardError, Remedy
from recallboard_store.format.records import CaseRecord
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.store import Store, open_run

RULES = "rules"
_IMPORT_PROBES = Command("import", "FILE --probe-of RUN")
# Of a prompt for writing a probe, and of its reply.
_WRITING_TOKENS = 150, 30


def probe_judge(
    run: str,
    store: Store | str | PathLike[str] | None = None,
    *,
    writer: str = RULES,
    sample: int = 100,
    seed: int = 42,
    trust: bool = False,
    **calling: Unpack[Calling],
) -> dict[str, Any]:
    """Judge up to `sample` probes of each kind. Returns the judge's error rates, and the cost.

    After a stop, call it again to continue.
    """
    opened = store if isinstance(store, Store) else Store(store)
    return probing(open_run(opened, run), writer, sample, seed, calling, trust).do()


def probing(
    run: StoredRun, writer: str, sample: int, seed: int, calling: Mapping[str, Any], trust: bool
) -> Job[dict[str, Any]]:
    store = Store(run.folder.parent)
    judging.require_trust_in(run, ["benchmark", "judge"], trust)
    benchmark, judge = _judge_of(run)
    # In id order, so that runs of the same cases get the same probes.
    rows = sorted(judging.stored_records(run, "cases"), key=lambda row: row.case_id)
    rows = [row for row in rows if row.repeat == 0 and row.status == "ok"]
    histories = {row.case_id: row.history_id for row in rows}
    cases = [case for case, _ in judging.as_judged(run, rows)]
    random.Random(seed).shuffle(cases)
    graded = {r.case_id: (r.answer, r.correct) for r in rows if r.answer and r.correct is not None}
    by_model = [] if writer == RULES else list(probes.TASKS)
    by_rule = probes.drafts(cases, graded, sample, seed, skip=by_model)
    answerable = [case for case in cases if not case.gold.unanswerable][:sample]
    to_write = [(kind, case) for kind in by_model for case in answerable]
    if not (asked := [each.case for each in by_rule] + [case for _, case in to_write]):
        raise InputError(f"No probe could be written for the cases of run {run.run_id}.")
    models, expected = judge.models(), judging.expected_grading(asked, benchmark, judge)
    if to_write:
        models.append(Model(writer))
        expected.append(ExpectedCalls("write probe", models[-1], len(to_write), *_WRITING_TOKENS))
    check_writable(run)

    def work(session: Session) -> dict[str, Any]:
        drafts, ledger = by_rule + _written(session, to_write, Model(writer), seed), session.ledger
        records, tasks = [], []
        for _, case, answer, _ in drafts:
            history, category = histories.get(case.id, ""), case.gold.category
            row = CaseRecord(case_id=case.id, history_id=history, category=category, status="ok")
            records.append(row)
            tasks.append(judging.grading(row, case, Response(answer), benchmark, judge))
        do_all(session, tasks, "probe")
        found = list(map(_probe, drafts, records))
        if all(probe.accepted is None for probe in found):
            ledger.discard_replies()
            why = found[0].error if found else "none could be written"
            raise RecallboardError(
                f"The judge graded none of the probes: {why}. Paid so far: {ledger.paid_text}."
            )
        paid = ledger.figures | ({} if judge.capabilities.cost_visible else {"paid_usd": None})
        save_probes(run, found, writer, {"seed": seed, **paid, "calls": ledger.calls()})
        summary: Mapping[str, Any] = store.summary(run.run_id)
        shown = ("run_id", "benchmark", "judge_id", "judge_fpr", "judge_fnr")
        return {key: summary[key] for key in shown} | dict(summary["judge_audit"]) | paid

    settings = judging.settings_for(run, calling, pays=bool(models), trust=trust)
    identity, size = [run.run_id, [writer, seed]], judging.size_of(run, len(asked))
    return Job(store.path, "probe", identity, run.run_id, settings, models, expected, work, size)


def _written(
    session: Session, wanted: Sequence[tuple[str, Case]], writer: Model, seed: int
) -> list[Draft]:
    tasks = [
        (Purpose("answer", None, case.id), partial(probes.by_model, kind, case, writer, seed))
        for kind, case in wanted
    ]
    drafts = [each for each in do_all(session, tasks, "draft") if each]
    if dropped := len(tasks) - len(drafts):
        say(f"Dropped {count(dropped, 'draft')} that failed, refused or gave the answer away.")
    return drafts


def _judge_of(run: StoredRun) -> tuple[Benchmark, Judge]:
    manifest = run.manifest
    remedy = Remedy("Grade it with {}, and probe the new run.", Command("rejudge"))
    if manifest.origin == "imported" and not manifest.parent_run:
        raise InputError(
            f"Run {run.run_id} was judged by another tool, which cannot be called from here.",
            remedy=[remedy, Remedy("Or bring in its own probes with {}.", _IMPORT_PROBES)],
        )
    benchmark, name = judging.benchmark_of(run), manifest.spec.get("judge") or ""
    with working_in(manifest.working_folder):
        judge = load_judge(name, manifest.spec.get("judge_options"), benchmark)
    if judge.id != manifest.judge_id:
        raise InputError(f"The judge of run {run.run_id} has changed since it ran.", remedy=remedy)
    return benchmark, judge


def _probe(draft: Draft, row: CaseRecord) -> Probe:
    is_graded = row.status == "ok"
    return Probe(
        case_id=draft.case.id,
        category=draft.case.gold.category,
        kind=draft.kind,
        answer=draft.answer,
        accepted=row.correct if is_graded else None,
        known_right=draft.known_right,
        question=draft.case.query.text,
        gold=draft.case.gold.answer,
        judge_reply=row.judge_reply,
        error=None if is_graded else row.error or "the judge cannot grade this case",
    )
