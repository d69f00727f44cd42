"""Checks a published folder: its figures against its cases, and its cases against a rerun."""

import glob
import json
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from recallboard_runner.benchmarks.locate import find_data
from recallboard_runner.benchmarks.plan import load_plan
from recallboard_runner.config.secrets import load_environment
from recallboard_runner.config.spec import ROLES, parse_spec
from recallboard_runner.engine.api import start_run
from recallboard_runner.files.working_folder import working_in
from recallboard_runner.plugins.components import load_benchmark
from recallboard_runner.workflows.bundle.packing import (
    BUNDLE_FILE,
    BUNDLE_FORMAT,
    FILES,
    Bundle,
    text_hash,
)
from recallboard_store import display
from recallboard_store.errors import InputError, StoreError
from recallboard_store.export.publishing.recomputing import RECORDS_FILE, differing_cases, recompute
from recallboard_store.export.publishing.run_folder import SUMMARY_FILE, is_published
from recallboard_store.export.sweep_report import budget_used
from recallboard_store.store import Store, open_run


class Rerun(TypedDict):
    run_id: str
    value: float | None
    differing_cases: list[str]


class CheckedRun(TypedDict):
    run_id: str
    figures: int
    rerun: Rerun | None
    problems: list[str]


@dataclass
class Rerunning:
    store: Path
    # Files or folders in which to look for what a bundle needs.
    data: Sequence[Path] = ()
    base_url: str | None = None
    # What is left of the cap on all the reruns.
    max_usd: float | None = None


def check_bundle(folder: Path, rerunning: Rerunning | None = None) -> list[CheckedRun]:
    """`folder` is a results folder, or that of one run in it."""
    folder = folder.expanduser().absolute()
    # A summary too damaged to be recognised must not pass for a folder that is not ours.
    runs = [
        at
        for at in (folder, *sorted(folder.glob("*/")))
        if is_published(at) or (at / BUNDLE_FILE).exists()
    ]
    if not runs:
        raise InputError(
            f"{folder} holds no published run. `recallboard publish --bundle` makes one."
        )
    load_environment()
    return [_check(run, rerunning) for run in runs]


def _check(folder: Path, rerunning: Rerunning | None) -> CheckedRun:
    figures, problems = recompute(folder)
    result = CheckedRun(run_id=folder.name, figures=figures, rerun=None, problems=problems)
    try:
        bundle = _load(folder)
        problems += _altered(folder, bundle) if bundle else []
        if rerunning and not problems:
            result["rerun"] = rerun = _rerun(folder, bundle, rerunning)
            if differing := rerun["differing_cases"]:
                problems.append(
                    f"The rerun scores {display.count(len(differing), 'case')} differently, "
                    f"such as {differing[0]}, and comes to {display.percent(rerun['value'])}."
                )
    except (InputError, StoreError) as error:
        problems.append(str(error))
    return result


def _load(folder: Path) -> Bundle | None:
    try:
        fields = json.loads((folder / BUNDLE_FILE).read_bytes())
        if fields["bundle_format"] > BUNDLE_FORMAT:
            raise StoreError("It was bundled by a newer Recallboard. Upgrade to check it.")
        return Bundle.model_validate(fields)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise StoreError(f"{BUNDLE_FILE} is damaged: {str(error).splitlines()[0]}") from None


def _altered(folder: Path, bundle: Bundle) -> list[str]:
    missing = [name for name in (RECORDS_FILE, *bundle.hashes) if not (folder / name).is_file()]
    return [f"{name} is missing." for name in missing] + [
        f"{name} has changed since it was published."
        for name, digest in bundle.hashes.items()
        if name not in missing and text_hash((folder / name).read_bytes()) != digest
    ]


def _rerun(folder: Path, bundle: Bundle | None, rerunning: Rerunning) -> Rerun:
    if bundle is None or bundle.obstacle:
        reason = bundle.obstacle if bundle else "It was published without --bundle."
        raise InputError(f"It cannot be rerun. {reason}")
    found = {name: str(path) for name in bundle.needs if (path := _find(name, rerunning.data))}
    fields = _with_paths(bundle.spec, found)
    if bundle.spec["data"] not in found:
        # The one path given may be the dataset under another name. Else, the usual places.
        fields["data"] = rerunning.data[0] if len(rerunning.data) == 1 and not found else None
    changes = {"base_url": rerunning.base_url, "max_usd": rerunning.max_usd}
    fields |= {key: value for key, value in changes.items() if value is not None}
    # A cached reply would repeat the published one, and so prove nothing.
    spec = parse_spec(fields | {"cache": False})
    with _in_a_copy(folder / FILES):
        benchmark = load_benchmark(spec.benchmark, spec.benchmark_options, spec.seed)
        data = find_data(spec.benchmark, benchmark, spec.data)
        plan = load_plan(spec.benchmark, benchmark, data)
        published = json.loads((folder / SUMMARY_FILE).read_bytes())["dataset_checksum"]
        if published not in (plan.checksum, plan.packed_checksum):
            needed = ", ".join(bundle.needs) or "its data"
            raise InputError(f"{data} is not the data of this run. Give {needed} with --data.")
        run_id = start_run(spec, rerunning.store, progress=sys.stderr.isatty())
    store = Store(rerunning.store)
    if rerunning.max_usd is not None:
        rerunning.max_usd = max(0.0, rerunning.max_usd - budget_used(store, run_id))
    summary = store.summary(run_id)
    if summary["status"] != "complete":
        reason = summary["stop_reason"] or "Some cases failed."
        raise StoreError(f"The rerun, {run_id}, did not finish. {reason}")
    differing = differing_cases(folder, open_run(store, run_id))
    return Rerun(run_id=run_id, value=summary["primary"]["value"], differing_cases=differing)


@contextmanager
def _in_a_copy(files: Path) -> Iterator[None]:
    """So that a rerun leaves nothing in the bundle."""
    with tempfile.TemporaryDirectory() as copy, working_in(copy):
        if files.is_dir():
            shutil.copytree(files, copy, dirs_exist_ok=True)
        yield


def _find(name: str, places: Sequence[Path]) -> Path | None:
    named = (place for place in places if place.name == name)
    within = (path for place in places for path in sorted(place.rglob(glob.escape(name))))
    return next(named, None) or next(within, None)


def _with_paths(value: Any, found: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {
            key: each if key in ("name", *ROLES) else _with_paths(each, found)
            for key, each in value.items()
        }
    if isinstance(value, list):
        return [_with_paths(each, found) for each in value]
    return found.get(value, value) if isinstance(value, str) else value
