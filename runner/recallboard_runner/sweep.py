"""Carries out a sweep's runs, one after another, under one budget.

A run's id ends in a hash of what it measures, so the runs in the store say how far a sweep has got.
"""

import itertools
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from recallboard_runner import say
from recallboard_runner.benchmarks.selection import Prepared, prepare
from recallboard_runner.estimate import estimate, forecast
from recallboard_runner.llm.forecast import approve
from recallboard_runner.llm.ledger import total
from recallboard_runner.llm.session import INTERRUPTED
from recallboard_runner.plugins.loading import file_hash, module_sources
from recallboard_runner.plugins.setup import Setup, resolve
from recallboard_runner.run import resume_run, start_run
from recallboard_runner.run.manifest import changed_files, new_manifest, watch_opened_files
from recallboard_runner.secrets import load_environment
from recallboard_runner.spec import RunSpec, parse_model_settings
from recallboard_runner.sweep_file import BASE, Sweep, Variant, load_sweep
from recallboard_store.display import dollars
from recallboard_store.errors import InputError
from recallboard_store.format.disk import create_store, store_path, write_bytes, writing_to
from recallboard_store.format.manifest import OPERATIONAL_SETTINGS, Manifest, content_hash
from recallboard_store.store import Store
from recallboard_store.tables import sweeps as reports
from recallboard_store.tables.overview import chosen_rows
from recallboard_store.tables.sweeps import Report, Stage

_CAPS_FOLDER = ".sweeps"
_HASH_LENGTH = 10
_CURVE_FIGURES = ("run_id", "primary", "usd", "usd_per_correct", "p50_ms", "context_tokens")
# How a run is carried out may be changed in the file between one go and the next.
_CHANGEABLE = {"data", "concurrency", "timeout", "retries", "workers", "scheduler"}


def sweep(
    file: str | os.PathLike[str],
    store: str | os.PathLike[str] | None = None,
    *,
    data: str | os.PathLike[str] | None = None,
    max_usd: float | None = None,
    name: str | None = None,
    confirm: bool = False,
    progress: bool = False,
    trust: bool = False,
) -> Report:
    """Run a sweep file, or continue it, and return its report. Check the report's `status`."""
    load_environment()
    loaded = load_sweep(
        Path(file), Path(data) if data else None, name=name, confirm=confirm or None
    )
    return run_sweep(loaded, store_path(store), max_usd=max_usd, progress=progress, trust=trust)


def run_sweep(
    sweep: Sweep,
    path: Path,
    *,
    max_usd: float | None = None,
    progress: bool = False,
    trust: bool = False,
) -> Report:
    """Finished runs are kept and unfinished ones resumed, so calling it again continues."""
    store = Store(path)
    planner = _Planner(sweep, store, _cap(sweep, path, max_usd))
    driver = _Driver(planner, progress, trust)
    report = (_run_suite if sweep.settings.is_suite else _run_variants)(planner, driver)
    # The last run may have completed as the stop came.
    return {**report, "stop_reason": None if report["status"] == "complete" else driver.stop_reason}


def estimate_sweep(sweep: Sweep, path: Path, max_usd: float | None = None) -> dict[str, Any]:
    planner = _Planner(sweep, Store(path), _cap(sweep, path, max_usd))
    runs, problems = [], []
    for run in _distinct([*planner.screen(), *planner.full, *planner.dearest_confirmation()]):
        each = estimate(run.spec)
        runs.append({"name": run.title, **{key: each[key] for key in ("n", "calls", "usd")}})
        problems += each["problems"]
    return {
        "dry_run": True,
        "name": sweep.settings.name,
        "calls": sum(run["calls"] for run in runs),
        "usd": total(run["usd"] for run in runs),
        "runs": runs,
        "problems": list(dict.fromkeys(problems)),
    }


def _run_variants(planner: "_Planner", driver: "_Driver") -> Report:
    store, settings = planner.store, planner.sweep.settings
    screening, full = planner.screen(), planner.full
    screen = _as_stage(screening) if screening else None
    at_most = planner.dearest_confirmation()
    driver.carry_out(screening, later=[*full, *at_most])
    dropped: dict[str, reports.Verdict] = {}
    if screen is None or reports.is_done(store, screen):
        dropped = reports.screened_out(store, screen, settings.metric) if screen else {}
        driver.carry_out([run for run in full if run.variant.name not in dropped], later=at_most)
    confirming = _confirmation(planner, dropped) if settings.confirm else []
    driver.carry_out(confirming)
    confirm = _as_stage(confirming) if confirming else None
    report = reports.sweep_report(
        store, settings.name, _as_stage(full), screen, dropped, settings.metric, confirm
    )
    unused = dict.fromkeys(warning for run in full for warning in run.warnings)
    notes = report["notes"] + [each for each in unused if each not in "".join(report["notes"])]
    if settings.confirm and not confirm and report["status"] == "complete":
        notes.append("No variant beat the base on the dev split, so the test split is unused.")
    return {**report, "notes": notes}


def _confirmation(planner: "_Planner", dropped: Collection[str]) -> list["_PlannedRun"]:
    """The base and the best variant on the test split, once the dev split has chosen it."""
    base, *others = (run for run in planner.full if run.variant.name not in dropped)
    store, stage = planner.store, _as_stage([base, *others])
    if not reports.is_done(store, stage):
        return []
    verdicts = reports.stage_verdicts(store, stage, planner.sweep.settings.metric)
    gains = {
        run.variant.name: verdicts[run.variant.name].get("difference") or 0.0
        for run in others
        if not store.summary(run.run_id)["control"]
    }
    best = max(others, key=lambda run: gains.get(run.variant.name, 0.0), default=base)
    return planner.on_test(base, best) if gains.get(best.variant.name, 0.0) > 0 else []


def _run_suite(planner: "_Planner", driver: "_Driver") -> Report:
    store, settings = planner.store, planner.sweep.settings
    published = False if settings.history_tokens else settings.published
    chosen_rows(store, published)  # So that a misspelt name does not wait for the runs.
    driver.carry_out(planner.full)
    run_ids: dict[str, dict[str, list[str]]] = {}
    for run in planner.full:
        rows = run_ids.setdefault(run.variant.column or "", {})
        rows.setdefault(run.variant.name, []).append(run.run_id)
    report = reports.suite_report(store, settings.name, run_ids, published)
    if settings.history_tokens:
        finished = (run for run in planner.full if run.run_id in report["run_ids"])
        report["curve"] = [_point(run, store.summary(run.run_id)) for run in finished]
    return report


def _point(run: "_PlannedRun", summary: Mapping[str, Any]) -> dict[str, Any]:
    place = {"name": run.variant.name, "history_tokens": run.spec.history_tokens}
    return place | {key: summary[key] for key in _CURVE_FIGURES}


def _cap(sweep: Sweep, store: Path, flag: float | None) -> float | None:
    """The cap stays as it was, until the flag gives another or the file's is changed."""
    in_file, cap, in_file_before = sweep.settings.max_usd, None, None
    with suppress(FileNotFoundError):
        cap, in_file_before = json.loads(_cap_path(sweep, store).read_bytes())
    if flag is not None:
        return parse_model_settings({"max_usd": flag}).max_usd
    return cap if in_file in (None, in_file_before) else in_file


def _cap_path(sweep: Sweep, store: Path) -> Path:
    return store / _CAPS_FOLDER / f"{_slug_of(sweep)}.json"


@dataclass(frozen=True)
class _PlannedRun:
    variant: Variant
    spec: RunSpec
    run_id: str
    cases: int
    source_hashes: dict[str, str]
    warnings: Sequence[str]

    @property
    def title(self) -> str:
        name, column = self.spec.name or "", self.variant.column or ""
        return name if f"({column}" in name or not column else f"{column}: {name}"


class _Planner:
    """Gives each configuration the id of the stored run that measured the same, or a new one."""

    def __init__(self, sweep: Sweep, store: Store, cap: float | None) -> None:
        watch_opened_files()
        self.sweep, self.store, self.cap = sweep, store, cap
        slug = _slug_of(sweep)
        # The second form is that of earlier releases.
        own = re.compile(f"({slug}_.*_|sweep-{slug}-)[0-9a-f]{{{_HASH_LENGTH}}}")
        self.stored = list(filter(own.fullmatch, [*store.run_ids(), *store.run_ids(archived=True)]))
        self._ids = {run_id[-_HASH_LENGTH:]: run_id for run_id in self.stored}
        # The base comes first.
        self.full = [self.plan(variant) for variant in (sweep.base, *sweep.variants)]

    def screen(self) -> list[_PlannedRun]:
        size = self.sweep.settings.screen
        if size is None or size >= self.full[0].cases:
            return []
        return [self.plan(run.variant, " (screen)", sample=size) for run in self.full]

    def dearest_confirmation(self) -> list[_PlannedRun]:
        """For the forecast, which is made before the winner is known."""
        if not self.sweep.settings.confirm:
            return []
        base, *others = self.full
        return self.on_test(base, max(others, key=lambda run: estimate(run.spec)["usd"] or 0.0))

    def on_test(self, *runs: _PlannedRun) -> list[_PlannedRun]:
        return [self.plan(run.variant, " (test)", split="test") for run in runs]

    def plan(self, variant: Variant, suffix: str = "", **changes: Any) -> _PlannedRun:
        name = f"{self.sweep.settings.name}: {variant.name}"[:190] + suffix
        changes |= {"name": variant.spec.name or name, "max_usd": self.cap}
        spec = variant.spec.model_copy(update=changes)
        with _blaming(variant):
            prepared = prepare(spec)
        label = (variant.spec.name or variant.name).replace(",", "") + suffix
        start = f"{_slug_of(self.sweep)}_{_slug(spec.benchmark, 24)}_{_slug(label, 34)}"
        measured = _what_is_measured(prepared)
        # A stored run whose plug-ins read other files then is passed over.
        for attempt in itertools.count():
            digest = content_hash([measured, attempt])[:_HASH_LENGTH]
            run_id = self._ids.setdefault(digest, f"{start}_{digest}")
            if run_id not in self.stored or not changed_files(self.manifest(run_id).files_read):
                break
        setup, cases = prepared.setup, len(prepared.selection.counted)
        return _PlannedRun(variant, spec, run_id, cases, setup.source_hashes, setup.warnings)

    def manifest(self, run_id: str) -> Manifest:
        return Manifest.load(self.store.path / run_id)


class _Driver:
    def __init__(self, planner: _Planner, progress: bool, trust: bool) -> None:
        self.stop_reason: str | None = None
        self._planner, self._store, self._cap = planner, planner.store, planner.cap
        self._progress, self._trust = progress, trust
        self._approved = False
        # Runs of variants that have since left the file were paid for too.
        self._used = {each: reports.budget_used(self._store, each) for each in planner.stored}

    def carry_out(self, runs: Sequence[_PlannedRun], later: Sequence[_PlannedRun] = ()) -> None:
        """Cases that merely failed do not hold up other runs. `later` counts in the forecast."""
        waiting = [] if self.stop_reason else self._unfinished(runs)
        if waiting and not self._approved:
            self._approve(self._unfinished([*runs, *later]))
        try:
            for number, run in enumerate(waiting, 1):
                if self._progress:
                    say(f"[{number}/{len(waiting)}] {run.title}")
                if reason := self._start_or_resume(run):
                    self.stop_reason = reason
                    return
        except KeyboardInterrupt:
            self.stop_reason = INTERRUPTED

    def _unfinished(self, runs: Iterable[_PlannedRun]) -> list[_PlannedRun]:
        return [
            run
            for run in _distinct(runs)
            if run.run_id not in self._used
            or self._planner.manifest(run.run_id).status != "complete"
        ]

    def _approve(self, runs: Sequence[_PlannedRun]) -> None:
        """So that a missing key in the last variant is found before the first is paid for."""
        stages = []
        for run in runs:
            with _blaming(run.variant):
                each = prepare(run.spec, check=Setup.check)
                stages += forecast(each.setup, each.inventory, each.selection)
        approve(stages, runs[0].spec)
        self._approved = True
        if self._cap is not None:
            sweep, store = self._planner.sweep, self._store.path
            with writing_to(store):
                create_store(store)
                (path := _cap_path(sweep, store)).parent.mkdir(exist_ok=True)
                write_bytes(path, json.dumps([self._cap, sweep.settings.max_usd]).encode())

    def _start_or_resume(self, run: _PlannedRun) -> str | None:
        """Why the sweep must stop, if it must."""
        store, progress, code = self._store.path, self._progress, run.source_hashes
        with _blaming(run.variant):
            if code and resolve(run.spec).source_hashes != code:
                return f"A plug-in of '{run.variant.name}' was edited while the sweep ran."
        by_others = sum(usd for run_id, usd in self._used.items() if run_id != run.run_id)
        left = {"max_usd": None if self._cap is None else max(0.0, self._cap - by_others)}
        if run.run_id in self._used:
            changes = run.spec.model_dump(include=_CHANGEABLE, exclude_unset=True) | left
            resume_run(
                run.run_id, store, changes, progress=progress, trust=self._trust, approved=True
            )
        else:
            spec = run.spec.model_copy(update=left)
            start_run(spec, store, progress=progress, run_id=run.run_id, approved=True)
        self._used[run.run_id] = reports.budget_used(self._store, run.run_id)
        manifest = self._planner.manifest(run.run_id)
        if manifest.stop_kind != "cap" or self._cap is None:
            return manifest.stop_reason
        used = sum(self._used.values())
        spent = f"The sweep has used {dollars(used)} of its {dollars(self._cap)}"
        risk = ", and the next call might pass that" if used <= self._cap else ""
        return f"{spent}{risk}. Raise --max-usd."


def _as_stage(runs: Sequence[_PlannedRun]) -> Stage:
    return Stage(runs[0].run_id, {run.variant.name: run.run_id for run in runs[1:]})


def _distinct(runs: Iterable[_PlannedRun]) -> list[_PlannedRun]:
    """Configurations that come to the same thing are run once, under the first one's name."""
    first: dict[str, _PlannedRun] = {}
    for run in runs:
        first.setdefault(run.run_id, run)
    return list(first.values())


def _slug(text: str, length: int) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:length].strip("-")


def _slug_of(sweep: Sweep) -> str:
    """Names that differ only in what a slug drops must not share a budget."""
    name = sweep.settings.name
    return (
        name if (slug := _slug(name, 40)) == name else f"{slug or 'sweep'}-{content_hash(name)[:4]}"
    )


def _what_is_measured(run: Prepared) -> list[Any]:
    manifest, ignored = new_manifest(run), {*OPERATIONAL_SETTINGS, "preset"}
    return [
        {key: value for key, value in manifest.spec.items() if key not in ignored},
        manifest.model_dump(include={"dataset_checksum", "judge_id", "prompt_hashes", "versions"}),
        run.setup.source_hashes,
        _built_in_code(run.setup),
    ]


def _built_in_code(setup: Setup) -> list[str]:
    """A checkout can be edited without a change of version."""
    used = [setup.benchmark, *(each.target for each in setup.components)]
    modules = {each.__module__ for each in used if each.__module__.startswith("recallboard_runner")}
    return [_module_hash(module) for module in sorted(modules)]


@cache
def _module_hash(module: str) -> str:
    return content_hash({name: file_hash(path) for name, path in module_sources(module).items()})


@contextmanager
def _blaming(variant: Variant) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        place = "The base" if variant.name == BASE else f"Variant '{variant.name}'"
        place += f" on {variant.column}" if variant.column else ""
        raise InputError(f"{place}: {error}") from None
