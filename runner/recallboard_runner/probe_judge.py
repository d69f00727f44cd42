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
from recallboard_runner.judging import Calling, StoredAnswers
from recallboard_runner.llm.client import MeteredModels
from recallboard_runner.llm.failures import CallFailed
from recallboard_runner.llm.ledger import Purpose
from recallboard_runner.llm.session import Job, Order, open_job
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
    return Probing(run, store, writer, sample, seed, calling, trust).do()


class Probing:
    """Making one does all that can go wrong before anything is paid."""

    def __init__(
        self,
        run: str,
        store: Store | str | PathLike[str] | None,
        writer: str,
        sample: int,
        seed: int,
        calling: Calling,
        trust: bool,
    ) -> None:
        self._store = store if isinstance(store, Store) else Store(store)
        self._run = stored = open_run(self._store, run)
        self._writer, self._seed = writer, seed
        judging.require_trust_in(stored, ["benchmark", "judge"], trust)
        self._benchmark, self._judge = _judge_of(stored)
        # In id order, so that runs of the same cases get the same probes.
        rows = stored.table("cases").sort_by("case_id").to_pylist()
        rows = [row for row in rows if row["repeat"] == 0 and row["status"] == "ok"]
        self._histories = {row["case_id"]: row["history_id"] for row in rows}
        cases = list(map(StoredAnswers(stored).case, rows))
        random.Random(seed).shuffle(cases)
        by_model = [] if writer == RULES else list(probes.TASKS)
        answered = (row for row in rows if row["answer"] and row["correct"] is not None)
        graded = {row["case_id"]: (row["answer"], row["correct"]) for row in answered}
        self._drafts = probes.drafts(cases, graded, sample, seed, skip=by_model)
        answerable = [case for case in cases if not case.gold.unanswerable][:sample]
        self._to_write = [(kind, case) for kind in by_model for case in answerable]
        self._cases = [*(each.case for each in self._drafts), *(case for _, case in self._to_write)]
        if not self._cases:
            raise InputError(f"No probe could be written for the cases of run {stored.run_id}.")
        models = self._judge.models()
        expected = judging.expected_grading(self._cases, self._benchmark, self._judge)
        if self._to_write:
            models.append(Model(writer))
            expected.append(
                ExpectedCalls("write probe", Model(writer), len(self._to_write), *_WRITING_TOKENS)
            )
        settings = judging.settings_for(stored, calling, pays=bool(models), trust=trust)
        self._order = Order("probe", [stored.run_id, [writer, seed]], settings, models, expected)

    def estimate(self) -> dict[str, Any]:
        histories = len({self._histories.get(case.id) for case in self._cases})
        size = {"n": len(self._cases), "histories": histories}
        return self._order.dry_run() | size | {"benchmark": self._run.manifest.benchmark}

    def do(self) -> dict[str, Any]:
        run = self._run
        check_writable(run)
        with open_job(run.folder.parent, self._order, user=run.run_id) as job:
            graded = self._grade(job, self._drafts + self._written_by_model(job))
            if all(probe.accepted is None for probe in graded):
                job.ledger.discard_replies()
                raise RecallboardError(
                    f"The judge graded none of the probes: {graded[0].error}. Paid so far: "
                    f"{job.ledger.paid_text}."
                )
            paid = job.ledger.figures
            if not self._judge.capabilities.cost_visible:
                paid["paid_usd"] = None
            save_probes(
                run, graded, self._writer, {"seed": self._seed, **paid, "calls": job.calls()}
            )
        summary: Mapping[str, Any] = self._store.summary(run.run_id)
        shown = ("run_id", "benchmark", "judge_id", "judge_fpr", "judge_fnr")
        return {key: summary[key] for key in shown} | dict(summary["judge_audit"]) | paid

    def _written_by_model(self, job: Job) -> list[Draft]:
        async def write(kind: str, case: Case, models: MeteredModels) -> Draft | None:
            try:
                answer = await probes.write_probe(
                    kind, case, Model(self._writer), self._seed, models
                )
            except CallFailed as failure:
                if failure.retryable:
                    raise
                return None
            return Draft(kind, case, answer, kind == "paraphrase") if answer else None

        tasks = [
            (Purpose("answer", case_id=case.id), partial(write, kind, case))
            for kind, case in self._to_write
        ]
        drafts = [each for each in job.do_all(tasks, "draft") if each]
        if dropped := len(tasks) - len(drafts):
            say(f"Dropped {count(dropped, 'draft')} that failed, refused or gave the answer away.")
        if not (drafts or self._drafts):
            raise InputError(f"No probe could be written for the cases of run {self._run.run_id}.")
        return drafts

    def _grade(self, job: Job, drafts: Sequence[Draft]) -> list[Probe]:
        rows, tasks = [], []
        for case, answer in ((each.case, each.answer) for each in drafts):
            place = {"case_id": case.id, "history_id": self._histories.get(case.id, "")}
            rows.append(row := CaseRecord(**place, category=case.gold.category, status="ok"))
            tasks.append(judging.grading(row, case, Response(answer), self._benchmark, self._judge))
        job.do_all(tasks, "probe")
        return list(map(_probe, drafts, rows))


def _judge_of(run: StoredRun) -> tuple[Benchmark, Judge]:
    manifest = run.manifest
    remedy = Remedy("Grade it with {}, and probe the new run.", Command("rejudge"))
    if manifest.origin == "imported" and not manifest.parent_run:
        raise InputError(
            f"Run {run.run_id} was judged by another tool, which cannot be called from here.",
            remedy=[remedy, Remedy("Or bring in its own probes with {}.", _IMPORT_PROBES)],
        )
    with working_in(manifest.working_folder):
        benchmark = judging.benchmark_of(run)
        name = manifest.spec.get("judge") or ""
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
