"""Carries out a sweep's runs, one after another, under one budget.

A run's id ends in a hash of what it measures, so the runs in the store say how far a sweep has got.
"""

import itertools
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from recallboard_runner import say
from recallboard_runner.benchmarks.selection import Prepared, prepare
from recallboard_runner.estimate import estimate, forecast
from recallboard_runner.llm.forecast import approve
from recallboard_runner.llm.ledger import total
from recallboard_runner.llm.session import INTERRUPTED
from recallboard_runner.plugins.loading import file_hash, module_sources
from recallboard_runner.plugins.setup import Setup, resolve
from recallboard_runner.run import StoreLike, resume_run, start_run
from recallboard_runner.run.manifest import new_manifest
from recallboard_runner.run.plug_in_data import changed_files, watch_opened_files
from recallboard_runner.secrets import load_environment
from recallboard_runner.spec import RunSpec, parse_model_settings
from recallboard_runner.sweep_file import Sweep, Variant, blaming, load_sweep
from recallboard_store.display import dollars
from recallboard_store.format.disk import create_store, store_path, write_bytes, writing_to
from recallboard_store.format.manifest import OPERATIONAL_SETTINGS, Manifest, content_hash
from recallboard_store.store import Store
from recallboard_store.tables import sweeps as reports
from recallboard_store.tables.overview import chosen_rows

_HASH_LENGTH = 10
_CURVE_FIGURES = ("run_id", "primary", "usd", "usd_per_correct", "p50_ms", "context_tokens")
# How a run is carried out may be changed in the file between one go and the next.
_CHANGEABLE = {"concurrency", "timeout", "retries", "rpm", "tpm", "batch"}
_CHANGEABLE |= {"data", "workers", "scheduler"}


def sweep(
    file: str | PathLike[str],
    store: StoreLike = None,
    *,
    data: StoreLike = None,
    max_usd: float | None = None,
    name: str | None = None,
    confirm: bool = False,
    progress: bool = False,
    trust: bool = False,
) -> reports.Report:
    """Run a sweep file, or continue it, and return its report. Check the report's `status`."""
    load_environment()
    loaded = load_sweep(Path(file), Path(data) if data else None, name=name, confirm=confirm)
    return Sweeper(loaded, store_path(store), max_usd, progress=progress, trust=trust).run()


class _Run(NamedTuple):
    variant: Variant
    spec: RunSpec
    run_id: str
    cases: int
    source_hashes: dict[str, str]
    warnings: Sequence[str]

    @property
    def title(self) -> str:
        name, column = self.spec.name or "", self.variant.column
        return name if not column or f"({column}" in name else f"{column}: {name}"


class Sweeper:
    def __init__(
        self, sweep: Sweep, store: Path, max_usd: float | None, *, progress: bool, trust: bool
    ) -> None:
        watch_opened_files()
        self._settings, self._store = sweep.settings, Store(store)
        self._progress, self._trust = progress, trust
        self._approved = False
        self._stop_reason: str | None = None
        # Names that differ only in what a slug drops must not share a budget.
        self._slug = _slug(name := sweep.settings.name, 40)
        if self._slug != name:
            self._slug = f"{self._slug or 'sweep'}-{content_hash(name)[:4]}"
        self._cap_file = store / ".sweeps" / f"{self._slug}.json"
        self._cap = parse_model_settings({"max_usd": max_usd}).max_usd
        if max_usd is None:
            self._cap = self._kept_cap()
        # Variants that have left the file count too. The second form is of earlier releases.
        own = re.compile(f"({self._slug}_.*_|sweep-{self._slug}-)[0-9a-f]{{{_HASH_LENGTH}}}")
        stored = filter(own.fullmatch, self._store.run_ids() + self._store.run_ids(archived=True))
        self._used = {run_id: reports.budget_used(self._store, run_id) for run_id in stored}
        self._ids = {run_id[-_HASH_LENGTH:]: run_id for run_id in self._used}
        # Each stage has the base first.
        self._full = base, *others = [self._plan(each) for each in (sweep.base, *sweep.variants)]
        self._screen, self._dearest_test = list[_Run](), list[_Run]()
        if (size := sweep.settings.screen) and size < base.cases:
            self._screen = [self._plan(run.variant, " (screen)", sample=size) for run in self._full]
        if sweep.settings.confirm:  # The forecast is made before the winner is known.
            dearest = max(others, key=lambda run: estimate(run.spec)["usd"] or 0.0)
            self._dearest_test = self._on_test(dearest)

    def estimate(self) -> dict[str, Any]:
        runs, problems = [], []
        for run in _distinct([*self._screen, *self._full, *self._dearest_test]):
            each = estimate(run.spec)
            runs.append({"name": run.title, **{key: each[key] for key in ("n", "calls", "usd")}})
            problems += each["problems"]
        return {
            "dry_run": True,
            "name": self._settings.name,
            "calls": sum(run["calls"] for run in runs),
            "usd": total(run["usd"] for run in runs),
            "runs": runs,
            "problems": list(dict.fromkeys(problems)),
        }

    def run(self) -> reports.Report:
        """Finished runs are kept and unfinished ones resumed, so calling it again continues."""
        report = self._run_suite() if self._settings.is_suite else self._run_variants()
        # The last run may have completed as the stop came.
        reason = None if report["status"] == "complete" else self._stop_reason
        return report | {"stop_reason": reason}

    def _run_variants(self) -> reports.Report:
        store, name, metric = self._store, self._settings.name, self._settings.metric
        self._carry_out(self._screen, later=[*self._full, *self._dearest_test])
        screen, dropped, test = _stage(self._screen) if self._screen else None, {}, []
        if screen is None or reports.is_done(store, screen):
            dropped = reports.screened_out(store, screen, metric) if screen else {}
            kept = [run for run in self._full if run.variant.name not in dropped]
            self._carry_out(kept, later=self._dearest_test)
            if self._settings.confirm and reports.is_done(store, _stage(kept)):
                self._carry_out(test := self._confirmation(kept))
        full, confirm = _stage(self._full), _stage(test) if test else None
        report = reports.sweep_report(store, name, full, screen, dropped, metric, confirm)
        notes = report["notes"]
        unused = dict.fromkeys(warning for run in self._full for warning in run.warnings)
        notes += [each for each in unused if each not in "".join(notes)]
        if self._settings.confirm and not test and report["status"] == "complete":
            notes.append("No variant beat the base on the dev split, so the test split is unused.")
        return report

    def _confirmation(self, on_dev: Sequence[_Run]) -> list[_Run]:
        """The runs that test the best variant, if any beat the base. A control cannot win."""
        verdicts = reports.stage_verdicts(self._store, _stage(on_dev), self._settings.metric)
        gains = [
            (verdicts[run.variant.name].get("difference") or 0.0, run)
            for run in on_dev[1:]
            if not self._store.summary(run.run_id)["control"]
        ]
        gain, best = max(gains, key=lambda each: each[0], default=(0.0, on_dev[0]))
        return self._on_test(best) if gain > 0 else []

    def _on_test(self, run: _Run) -> list[_Run]:
        return [self._plan(each.variant, " (test)", split="test") for each in (self._full[0], run)]

    def _run_suite(self) -> reports.Report:
        store, settings = self._store, self._settings
        published = False if settings.history_tokens else settings.published
        chosen_rows(store, published)  # So that a misspelt name does not wait for the runs.
        self._carry_out(self._full)
        run_ids: dict[str, dict[str, list[str]]] = {}
        for run in self._full:
            column = run_ids.setdefault(run.variant.column or "", {})
            column.setdefault(run.variant.name, []).append(run.run_id)
        report = reports.suite_report(store, settings.name, run_ids, published)
        if settings.history_tokens:
            report["curve"] = [self._point(run) for run in self._full if self._is_complete(run)]
        return report

    def _point(self, run: _Run) -> dict[str, Any]:
        summary: Any = self._store.summary(run.run_id)
        place = {"name": run.variant.name, "history_tokens": run.spec.history_tokens}
        return place | {key: summary[key] for key in _CURVE_FIGURES}

    def _kept_cap(self) -> float | None:
        """The cap stays as it was, unless the file's has been changed."""
        cap: float | None = None
        in_file, in_file_before = self._settings.max_usd, None
        with suppress(FileNotFoundError):
            cap, in_file_before = json.loads(self._cap_file.read_bytes())
        return cap if in_file in (None, in_file_before) else in_file

    def _plan(self, variant: Variant, suffix: str = "", **changes: Any) -> _Run:
        """Its id is that of the stored run that measured the same, or else a new one."""
        name = variant.spec.name or f"{self._settings.name}: {variant.name}"[:190] + suffix
        spec = variant.spec.model_copy(update=changes | {"name": name, "max_usd": self._cap})
        with blaming(variant.name, variant.column):
            run = prepare(spec)
        label = (variant.spec.name or variant.name).replace(",", "") + suffix
        start = f"{self._slug}_{_slug(spec.benchmark, 24)}_{_slug(label, 34)}"
        measured = _what_is_measured(run)
        # A stored run is passed over if the files that its plug-ins read have changed.
        for attempt in itertools.count():
            digest = content_hash([measured, attempt])[:_HASH_LENGTH]
            run_id = self._ids.setdefault(digest, f"{start}_{digest}")
            if run_id not in self._used or not changed_files(self._manifest(run_id), Path()):
                break
        cases = len(run.selection.counted)
        return _Run(variant, spec, run_id, cases, run.setup.source_hashes, run.setup.warnings)

    def _manifest(self, run_id: str) -> Manifest:
        return Manifest.load(self._store.path / run_id)

    def _is_complete(self, run: _Run) -> bool:
        return run.run_id in self._used and self._manifest(run.run_id).status == "complete"

    def _carry_out(self, runs: Sequence[_Run], later: Sequence[_Run] = ()) -> None:
        """Cases that merely failed do not hold up other runs. `later` counts in the forecast."""
        waiting = [run for run in _distinct(runs) if not self._is_complete(run)]
        if waiting and not self._approved:
            self._approve([run for run in _distinct([*runs, *later]) if not self._is_complete(run)])
        try:
            for number, run in enumerate(waiting, 1):
                if self._stop_reason:
                    return
                if self._progress:
                    say(f"[{number}/{len(waiting)}] {run.title}")
                self._stop_reason = self._start_or_resume(run)
        except KeyboardInterrupt:
            self._stop_reason = INTERRUPTED

    def _approve(self, runs: Sequence[_Run]) -> None:
        """So that a missing key in the last variant is found before the first is paid for."""
        stages = []
        for run in runs:
            with blaming(run.variant.name, run.variant.column):
                stages += forecast(prepare(run.spec, check=Setup.check))
        approve(stages, runs[0].spec)
        self._approved = True
        if self._cap is not None:
            caps = json.dumps([self._cap, self._settings.max_usd])
            with writing_to(self._store.path):
                create_store(self._store.path)
                self._cap_file.parent.mkdir(exist_ok=True)
                write_bytes(self._cap_file, caps.encode())

    def _start_or_resume(self, run: _Run) -> str | None:
        """Why the sweep must stop, if it must."""
        store, cap, run_id = self._store.path, self._cap, run.run_id
        with blaming(run.variant.name, run.variant.column):
            if run.source_hashes and resolve(run.spec).source_hashes != run.source_hashes:
                return f"A plug-in of '{run.variant.name}' was edited while the sweep ran."
        by_others = sum(usd for other, usd in self._used.items() if other != run_id)
        left = {"max_usd": cap and max(0.0, cap - by_others)}
        how = {"progress": self._progress, "approved": True}
        if run_id in self._used:
            changes = run.spec.model_dump(include=_CHANGEABLE, exclude_unset=True) | left
            resume_run(run_id, store, changes, trust=self._trust, **how)
        else:
            start_run(run.spec.model_copy(update=left), store, run_id=run_id, **how)
        self._used[run_id] = reports.budget_used(self._store, run_id)
        manifest, used = self._manifest(run_id), sum(self._used.values())
        if manifest.stop_kind != "cap" or cap is None:
            return manifest.stop_reason
        risk = ", and the next call might pass that" if used <= cap else ""
        return f"The sweep has used {dollars(used)} of its {dollars(cap)}{risk}. Raise --max-usd."


def _stage(runs: Sequence[_Run]) -> reports.Stage:
    return reports.Stage(runs[0].run_id, {run.variant.name: run.run_id for run in runs[1:]})


def _distinct(runs: Iterable[_Run]) -> list[_Run]:
    """Configurations that come to the same thing are run once, under the first one's name."""
    first: dict[str, _Run] = {}
    return [run for run in runs if first.setdefault(run.run_id, run) is run]


def _slug(text: str, length: int) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:length].strip("-")


def _what_is_measured(run: Prepared) -> list[Any]:
    manifest, setup, ignored = new_manifest(run), run.setup, {*OPERATIONAL_SETTINGS, "preset"}
    modules = {each.__module__ for each in (setup.benchmark, *(c.target for c in setup.components))}
    return [
        {key: value for key, value in manifest.spec.items() if key not in ignored},
        manifest.model_dump(include={"dataset_checksum", "judge_id", "prompt_hashes", "versions"}),
        setup.source_hashes,
        # A checkout can be edited without a change of version.
        [_module_hash(each) for each in sorted(modules) if each.startswith("recallboard_runner")],
    ]


@cache
def _module_hash(module: str) -> str:
    return content_hash({name: file_hash(path) for name, path in module_sources(module).items()})
