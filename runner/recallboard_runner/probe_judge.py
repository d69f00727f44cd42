"""Feeds a run's judge answers whose truth is known, and keeps its verdicts beside the run."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from os import PathLike
from typing import Any, Unpack

from recallboard_runner import judging
from recallboard_runner.contracts.benchmark import Case, Response, Verdict
from recallboard_runner.contracts.requests import Model
from recallboard_runner.files.text import working_in
from recallboard_runner.judges import probes as probe_prompts
from recallboard_runner.judges import probes as probe_rules
from recallboard_runner.judges.retired import judge_that_graded
from recallboard_runner.judging import Calling, Done, StoredAnswers
from recallboard_runner.llm.ledger import Purpose
from recallboard_runner.llm.session import Job
from recallboard_runner.notices import say
from recallboard_runner.plugins.components import Judge, load_judge
from recallboard_store.audit.probes import Probe, check_writable, save_probes
from recallboard_store.display import count
from recallboard_store.errors import Command, InputError, RecallboardError, Remedy
from recallboard_store.format.journal import Row
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.store import Store, open_run

RULES = "rules"
_IMPORT_PROBES = Command("import", "FILE --probe-of RUN")


@dataclass(frozen=True)
class _Draft:
    kind: str
    case: Case
    answer: str


def probe_judge(
    run: str,
    store: Store | str | PathLike[str] | None = None,
    *,
    writer: str = RULES,
    sample: int = 100,
    seed: int = 42,
    **calling: Unpack[Calling],
) -> dict[str, Any]:
    """Judge up to `sample` probes of each kind. Returns the judge's error rates, and the cost.

    After a stop, call it again to continue.
    """
    opened = store if isinstance(store, Store) else Store(store)
    stored = open_run(opened, run)
    judge = _judge_of(stored)
    rows = _questions(stored)
    answers = StoredAnswers(stored)
    cases = [answers.case(row) for row in rows.values()]
    random.Random(seed).shuffle(cases)
    model = None if writer == RULES else Model(writer)
    check_writable(stored)
    with judging.job_on(stored, "probe", [writer, seed], calling) as job:
        job.try_models([*judge.models(), *filter(None, [model])])
        by_rule = [
            kind for kind in probe_rules.RULES if not model or kind not in probe_prompts.TASKS
        ]
        drafts = [each for kind in by_rule for each in islice(_by_rule(kind, cases, seed), sample)]
        if model:
            drafts += _by_model(job, model, cases, sample, seed)
        if not drafts:
            raise InputError(f"No probe could be written for the cases of run {stored.run_id}.")
        work = [
            judging.grading(judge, each.case, Response(each.answer), rows[each.case.id])
            for each in drafts
        ]
        probes = list(map(_probe, drafts, job.do_all(work, "probe")))
        ledger = job.client.ledger
        if all(probe.accepted is None for probe in probes):
            ledger.discard_replies()
            raise RecallboardError(
                f"The judge graded none of the probes: {probes[0].error}. Paid so far: "
                f"{ledger.paid_text}."
            )
        paid = ledger.figures
        save_probes(stored, probes, writer, {"seed": seed, **paid, "calls": job.calls()})
    summary: Mapping[str, Any] = opened.summary(stored.run_id)
    shown = ("run_id", "benchmark", "judge_id", "judge_fpr", "judge_fnr")
    return {key: summary[key] for key in shown} | dict(summary["judge_audit"]) | paid


def _judge_of(run: StoredRun) -> Judge:
    manifest = run.manifest
    remedy = Remedy("Grade it with {}, and probe the new run.", Command("rejudge"))
    if manifest.origin == "imported" and not manifest.parent_run:
        raise InputError(
            f"Run {run.run_id} was judged by another tool, which cannot be called from here.",
            remedy=[remedy, Remedy("Or bring in its own probes with {}.", _IMPORT_PROBES)],
        )
    with working_in(manifest.working_folder):
        benchmark = judging.benchmark_of(run)
        judge = load_judge(
            judge_that_graded(manifest) or "", manifest.spec.get("judge_options"), benchmark
        )
    if judge.id != manifest.judge_id:
        raise InputError(f"The judge of run {run.run_id} has changed since it ran.", remedy=remedy)
    return judge


def _questions(run: StoredRun) -> dict[str, Row]:
    """In id order, so that runs of the same cases get the same probes."""
    rows = run.table("cases").sort_by("case_id").to_pylist()
    return {row["case_id"]: row for row in rows if row["repeat"] == 0 and row["status"] == "ok"}


def _by_rule(kind: str, cases: Sequence[Case], seed: int) -> Iterator[_Draft]:
    answerable = [case for case in cases if not case.gold.unanswerable]
    for case in cases:
        generator = random.Random(f"{seed} {kind} {case.id}")
        if answer := probe_rules.write(kind, case, answerable, generator):
            yield _Draft(kind, case, answer)


def _by_model(
    job: Job, writer: Model, cases: Sequence[Case], sample: int, seed: int
) -> list[_Draft]:
    chosen = [case for case in cases if not case.gold.unanswerable][:sample]
    wanted = [(kind, case) for kind in probe_prompts.TASKS for case in chosen]
    work = [
        (
            Purpose("answer", case_id=case.id),
            partial(judging.attempt, partial(probe_prompts.write_probe, kind, case, writer, seed)),
        )
        for kind, case in wanted
    ]
    written = job.do_all(work, "draft")
    drafts = [
        _Draft(*each, done.result)
        for each, done in zip(wanted, written, strict=True)
        if done.result
    ]
    if dropped := len(wanted) - len(drafts):
        say(f"Dropped {count(dropped, 'draft')} that failed, refused or gave the answer away.")
    return drafts


def _probe(draft: _Draft, done: Done[Verdict]) -> Probe:
    verdict = done.result if done.result and done.result.supported else None
    error = done.failure.message if done.failure else "the judge cannot grade this case"
    return Probe(
        case_id=draft.case.id,
        category=draft.case.gold.category,
        kind=draft.kind,
        answer=draft.answer,
        accepted=bool(verdict.correct) if verdict else None,
        known_right=draft.kind == "paraphrase",
        question=draft.case.query.text,
        gold=draft.case.gold.answer,
        judge_reply=verdict.reply if verdict else done.reply,
        error=None if verdict else error,
    )
