"""Gives each configuration of a sweep a run id that follows from what it measures.

A sweep keeps no state of its own: the runs in the store say how far it has got.
"""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from recallboard_runner.benchmarks.inventory import load_inventory
from recallboard_runner.benchmarks.locate import find_data
from recallboard_runner.benchmarks.selection import select
from recallboard_runner.estimate import estimate
from recallboard_runner.llm.ledger import total
from recallboard_runner.llm.session import INTERRUPTED
from recallboard_runner.notices import say
from recallboard_runner.plugins.loading import file_hash, module_sources
from recallboard_runner.plugins.setup import Setup, resolve
from recallboard_runner.run.api import Interrupted, resume_run, start_run
from recallboard_runner.run.manifest import new_manifest
from recallboard_runner.secrets import load_environment
from recallboard_runner.spec import RunSpec
from recallboard_runner.sweep_file import BASE, Sweep, Variant, load_sweep
from recallboard_store.display import dollars
from recallboard_store.errors import InputError
from recallboard_store.export import sweep_report
from recallboard_store.export.main_table import chosen_rows
from recallboard_store.export.sweep_report import Stage
from recallboard_store.format import disk as location
from recallboard_store.format.manifest import OPERATIONAL_SETTINGS, content_hash
from recallboard_store.store import Store, open_run

_HASH_LENGTH = 10


@dataclass(frozen=True)
class PlannedRun:
    variant: str
    spec: RunSpec
    run_id: str
    source_hashes: Mapping[str, str]
    warnings: Sequence[str]
    column: str | None


@dataclass(frozen=True)
class SweepPlan:
    """Each list has the base first. `screen` is empty if there is no screening."""

    screen: list[PlannedRun]
    full: list[PlannedRun]


def as_stage(runs: list[PlannedRun]) -> Stage:
    return Stage(runs[0].run_id, {run.variant: run.run_id for run in runs[1:]})


def distinct(runs: Iterable[PlannedRun]) -> list[PlannedRun]:
    """Configurations that come to the same thing are run once, under the first one's name."""
    first: dict[str, PlannedRun] = {}
    for run in runs:
        first.setdefault(run.run_id, run)
    return list(first.values())


def belongs_to(sweep: Sweep, run_id: str) -> bool:
    return run_id[:-_HASH_LENGTH] == _prefix(sweep)


def plan_sweep(sweep: Sweep) -> SweepPlan:
    variants = [sweep.base, *sweep.variants]
    full = [_planned(sweep, variant, None) for variant in variants]
    size = sweep.settings.screen
    if size is None or size >= _cases(sweep.base.spec):
        return SweepPlan([], full)
    return SweepPlan([_planned(sweep, variant, size) for variant in variants], full)


def check_plan(runs: Iterable[PlannedRun]) -> None:
    """So that a missing key or price in the last variant is found before the first is paid for."""
    for run in runs:
        with _blaming(run.variant, run.column):
            resolve(run.spec).check()


def code_changed(run: PlannedRun) -> bool:
    """If so, the run's id no longer says what it would measure."""
    with _blaming(run.variant, run.column):
        return resolve(run.spec).source_hashes != run.source_hashes


def estimate_sweep(sweep: Sweep) -> dict[str, Any]:
    plan = plan_sweep(sweep)
    runs, problems = [], []
    for run in distinct([*plan.screen, *plan.full]):
        each = estimate(run.spec)
        name = f"{run.column}: {run.spec.name}" if run.column else run.spec.name
        runs.append({"name": name, **{key: each[key] for key in ("n", "calls", "usd")}})
        problems += each["problems"]
    return {
        "dry_run": True,
        "name": sweep.settings.name,
        "calls": sum(run["calls"] for run in runs),
        "usd": total(run["usd"] for run in runs),
        "runs": runs,
        "problems": list(dict.fromkeys(problems)),
    }


def _prefix(sweep: Sweep) -> str:
    name = sweep.settings.name
    slug = re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-")
    # Names that differ only in what the slug drops must not share a budget.
    return f"sweep-{slug}-" if slug == name else f"sweep-{slug}-{content_hash(name)[:4]}-"


def _cases(spec: RunSpec) -> int:
    setup = resolve(spec)
    data = find_data(spec.benchmark, setup.benchmark, setup.spec.data)
    plan = load_inventory(spec.benchmark, setup.benchmark, data)
    return len(select(plan, setup.benchmark, setup.spec).counted)


def _planned(sweep: Sweep, variant: Variant, sample: int | None) -> PlannedRun:
    name = f"{sweep.settings.name}: {variant.name}"[:190] + (" (screen)" if sample else "")
    changes: dict[str, Any] = {"name": variant.spec.name or name} | (
        {"sample": sample} if sample else {}
    )
    if sweep.settings.max_usd is not None:
        changes["max_usd"] = sweep.settings.max_usd
    spec = variant.spec.model_copy(update=changes)
    with _blaming(variant.name, variant.column):
        setup = resolve(spec)
        data = find_data(spec.benchmark, setup.benchmark, setup.spec.data)
        plan = load_inventory(spec.benchmark, setup.benchmark, data)
        selection = select(plan, setup.benchmark, setup.spec)
    manifest = new_manifest(spec, setup, data, plan, selection)
    ignored = {*OPERATIONAL_SETTINGS, "preset"}
    measured = [
        {key: value for key, value in manifest.spec.items() if key not in ignored},
        manifest.model_dump(include={"dataset_checksum", "judge_id", "prompt_hashes", "versions"}),
        setup.source_hashes,
        _built_in_code(setup),
    ]
    run_id = _prefix(sweep) + content_hash(measured)[:_HASH_LENGTH]
    return PlannedRun(
        variant.name, spec, run_id, setup.source_hashes, setup.warnings, variant.column
    )


def _built_in_code(setup: Setup) -> list[str]:
    """A checkout can be edited without a change of version."""
    used = [setup.benchmark, *(each.target for each in setup.components)]
    modules = {each.__module__ for each in used if each.__module__.startswith("recallboard_runner")}
    return [_module_hash(module) for module in sorted(modules)]


@cache
def _module_hash(module: str) -> str:
    return content_hash({name: file_hash(path) for name, path in module_sources(module).items()})


@contextmanager
def _blaming(variant: str, column: str | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        place = "The base" if variant == BASE else f"Variant '{variant}'"
        place += f" on {column}" if column else ""
        raise InputError(f"{place}: {error}") from None


# How a run is carried out may be changed in the file between one go and the next.
_CHANGEABLE = {"data", "concurrency", "timeout", "retries", "workers", "scheduler"}


def sweep(
    file: str | os.PathLike[str],
    store: str | os.PathLike[str] | None = None,
    *,
    data: str | os.PathLike[str] | None = None,
    max_usd: float | None = None,
    name: str | None = None,
    progress: bool = False,
) -> sweep_report.Report:
    """Run a sweep file, or continue it, and return its report. Check the report's `status`."""
    load_environment()
    loaded = load_sweep(Path(file), Path(data) if data else None, name=name, max_usd=max_usd)
    return run_sweep(loaded, location.store_path(store), progress=progress)


def run_sweep(sweep: Sweep, store_path: Path, *, progress: bool = False) -> sweep_report.Report:
    """Finished runs are kept and unfinished ones resumed, so calling it again continues."""
    store, plan, metric = Store(store_path), plan_sweep(sweep), sweep.settings.metric
    driver = _Driver(sweep, store, progress)
    if sweep.settings.is_suite:
        return _run_suite(sweep, store, plan.full, driver)
    screen = as_stage(plan.screen) if plan.screen else None
    stop_reason = driver.carry_out(plan.screen)
    dropped: dict[str, sweep_report.Verdict] = {}
    if screen is None or sweep_report.is_done(store, screen):
        dropped = sweep_report.screened_out(store, screen, metric) if screen else {}
        stop_reason = driver.carry_out([run for run in plan.full if run.variant not in dropped])
    report = sweep_report.sweep_report(
        store, sweep.settings.name, as_stage(plan.full), screen, dropped, metric
    )
    unused = dict.fromkeys(warning for run in plan.full for warning in run.warnings)
    notes = report["notes"] + [each for each in unused if each not in "".join(report["notes"])]
    return {**report, "notes": notes, "stop_reason": stop_reason}


def _run_suite(
    suite: Sweep, store: Store, runs: list[PlannedRun], driver: "_Driver"
) -> sweep_report.Report:
    settings = suite.settings
    chosen_rows(store, settings.published)  # So that a misspelt name does not wait for the runs.
    stop_reason = driver.carry_out(runs)
    run_ids: dict[str, dict[str, list[str]]] = {}
    for run in runs:
        run_ids.setdefault(run.column or "", {}).setdefault(run.variant, []).append(run.run_id)
    report = sweep_report.suite_report(store, settings.name, run_ids, settings.published)
    return {**report, "stop_reason": stop_reason}


class _Driver:
    def __init__(self, sweep: Sweep, store: Store, progress: bool) -> None:
        self._store = store
        self._cap = sweep.settings.max_usd
        self._progress = progress
        # Runs of variants that have since left the file were paid for too.
        stored = [*store.run_ids(), *store.run_ids(archived=True)]
        earlier = [run_id for run_id in stored if belongs_to(sweep, run_id)]
        self._used = {run_id: sweep_report.budget_used(store, run_id) for run_id in earlier}

    def carry_out(self, runs: list[PlannedRun]) -> str | None:
        """Why it stopped early, if it did. Cases that merely failed do not hold up other runs."""
        waiting = [run for run in distinct(runs) if not self._complete(run.run_id)]
        check_plan(waiting)
        for number, run in enumerate(waiting, 1):
            if run.source_hashes and code_changed(run):
                return f"A plug-in of '{run.variant}' was edited while the sweep ran."
            if self._progress:
                place = f" on {run.column}" if run.column else ""
                say(f"[{number}/{len(waiting)}] {run.spec.name}{place}")
            try:
                self._start_or_resume(run)
            except Interrupted:
                return INTERRUPTED
            self._used[run.run_id] = sweep_report.budget_used(self._store, run.run_id)
            if reason := open_run(self._store, run.run_id).manifest.stop_reason:
                return self._in_sweep_terms(reason)
        return None

    def _complete(self, run_id: str) -> bool:
        return run_id in self._used and open_run(self._store, run_id).status == "complete"

    def _start_or_resume(self, run: PlannedRun) -> None:
        store, progress = self._store.path, self._progress
        by_others = sum(usd for run_id, usd in self._used.items() if run_id != run.run_id)
        cap = None if self._cap is None else max(0.0, self._cap - by_others)
        if run.run_id not in self._used:
            spec = run.spec if cap is None else run.spec.model_copy(update={"max_usd": cap})
            start_run(spec, store, progress=progress, run_id=run.run_id)
            return
        changes = run.spec.model_dump(include=_CHANGEABLE, exclude_unset=True)
        resume_run(
            run.run_id,
            store,
            changes | {"max_usd": math.inf if cap is None else cap},
            progress=progress,
        )

    def _in_sweep_terms(self, reason: str) -> str:
        if "--max-usd" not in reason or self._cap is None:
            return reason
        return (
            f"The sweep has used {dollars(sum(self._used.values()))} of its {dollars(self._cap)}, "
            "and the next call might pass that. Raise --max-usd."
        )
