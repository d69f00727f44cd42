"""A disposable cache of run summaries. Parquet stays the truth: delete it and nothing is lost."""

import hashlib
import os
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import orjson

from recallboard_store import facts
from recallboard_store.audit import annotations as errata
from recallboard_store.audit import files
from recallboard_store.errors import StoreError
from recallboard_store.format.disk import CACHE_FOLDER, MANIFEST_FILE, private_folder, write_cache
from recallboard_store.format.journal import encode
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.metrics.batches import Read, Reading, read_runs
from recallboard_store.metrics.summary import Summariser
from recallboard_store.results import Figures, Summary
from recallboard_store.slices import Totals

_SUMMARIES = f"{CACHE_FOLDER}/summaries"


@dataclass(frozen=True, eq=False)
class RunEntry:
    """A run, or some of its categories. Shared between callers: copy `summary` to change it."""

    summary: Summary
    totals: Totals
    category_totals: dict[str, Totals] = field(default_factory=dict)
    # Of the code, the run's files, and the errata and labels that `summary` rests on.
    revision: Sequence[object] = ()
    brief: bool = False
    # Of a published run: its answers under a second judge.
    second: "RunEntry | None" = None


_remembered: dict[tuple[str, bool, Collection[str]], RunEntry] = {}


@cache
def _code_version() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


class Index:
    """One look at a store. Make a new one to see errata, labels and probes added since.

    A run that cannot be read is left out, and `problems` says why.
    """

    def __init__(self, store: Path, problems: dict[str, str]) -> None:
        self._store, self._root, self.problems = store, str(store), problems
        self._shared_revision = f"{_code_version()} {errata.errata_listing(store)}"
        self._audits: dict[str, files.Listing] = {}

    def audit_listing(self, run_id: str) -> files.Listing:
        if run_id not in self._audits:
            self._audits[run_id] = files.listing(f"{self._root}/{run_id}/{files.AUDIT_FOLDER}")
        return self._audits[run_id]

    def entries(
        self,
        run_ids: Collection[str],
        reading: Reading,
        wholes: Mapping[str, RunEntry] = {},
    ) -> dict[str, RunEntry]:
        """A reading of some categories needs the entries of the whole runs."""
        found, stale, variant = {}, {}, (reading.by_session, reading.categories)
        # Only whole runs, as they rank by themselves, are kept on disk.
        on_disk = not any(variant)
        for run_id in run_ids:
            key, revision = (f"{self._root}/{run_id}", *variant), self._revision(run_id)
            entry = _remembered.get(key)
            if on_disk and not _serves(entry, revision, reading):
                entry = self._cached(run_id)
            if entry and _serves(entry, revision, reading):
                found[run_id] = _remembered[key] = entry
            else:
                stale[run_id] = key, revision

        def compute(read: Read) -> RunEntry:
            key, revision = stale[run_id := read.run.run_id]
            entry = replace(_entry(read, reading, wholes.get(run_id)), revision=revision)
            # A run that is being written changes without a new revision.
            if read.run.manifest.status != "running":
                _remembered[key] = entry
                if on_disk:
                    write_cache(_cache_file(self._store, run_id), encode(entry))
            return entry

        if stale:
            self._tidy()
            for run_id, result in read_runs(self._open(stale), reading, compute).items():
                if isinstance(result, StoreError):
                    self.problems[run_id] = str(result)
                else:
                    found[run_id] = result
        return {run_id: found[run_id] for run_id in run_ids if run_id in found}

    def narrowed(
        self, wholes: Mapping[str, RunEntry], by_session: bool, categories: Collection[str]
    ) -> dict[str, RunEntry]:
        """Some categories or levels of each run. A run that has none of them is left out."""
        found, several, by_facts = {}, [], facts.levels_in(categories)
        for run_id, whole in wholes.items():
            parts = whole.summary["by_category"]
            present = {name: part for name, part in parts.items() if name in categories}
            if by_facts:
                several.append(run_id)
            elif len(present) == len(parts):
                found[run_id] = whole
            elif len(present) == 1:
                [(name, part)] = present.items()
                summary = _sliced(whole.summary, part, present, [name])
                found[run_id] = RunEntry(summary, whole.category_totals[name])
            elif present:
                several.append(run_id)
        reading = Reading(by_session=by_session, categories=frozenset(categories))
        computed = self.entries(several, reading, wholes)
        return found | {id: each for id, each in computed.items() if each.summary["by_category"]}

    def _revision(self, run_id: str) -> list[object]:
        revision: list[object] = [self._shared_revision, str(self.audit_listing(run_id))]
        for name in (MANIFEST_FILE, "cases.parquet", "calls.parquet"):
            try:
                status = os.stat(f"{self._root}/{run_id}/{name}")  # noqa: PTH116 - thousands a page
            except OSError:
                continue
            revision += [status.st_mtime_ns, status.st_size]
        return revision

    def _cached(self, run_id: str) -> RunEntry | None:
        path = f"{self._root}/{_SUMMARIES}/{run_id}.json"
        with suppress(OSError, ValueError, TypeError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return RunEntry(**orjson.loads(file.read()))
        return None

    def _open(self, run_ids: Iterable[str]) -> list[StoredRun]:
        runs = []
        for run_id in run_ids:
            try:
                runs.append(StoredRun(self._store / run_id))
            except StoreError as error:
                self.problems[run_id] = str(error)
        return runs

    def _tidy(self) -> None:
        with suppress(OSError):
            private_folder(self._store / CACHE_FOLDER)
            _remove_former_caches(self._store)


def forget(store: Path, run_id: str) -> None:
    _cache_file(store, run_id).unlink(missing_ok=True)
    _remove_former_caches(store)


def _cache_file(store: Path, run_id: str) -> Path:
    return store / _SUMMARIES / f"{run_id}.json"


def _remove_former_caches(store: Path) -> None:
    """Earlier releases kept a folder of summaries for each version of the code."""
    for folder in (store / _SUMMARIES).glob("*/"):
        shutil.rmtree(folder, ignore_errors=True)


def _serves(entry: RunEntry | None, revision: list[object], reading: Reading) -> bool:
    return entry is not None and entry.revision == revision and (reading.brief or not entry.brief)


def _entry(read: Read, reading: Reading, whole: RunEntry | None) -> RunEntry:
    summariser = Summariser(read, reading)
    parts = {} if reading.brief else read.cases.parts()
    levels = sorted(set(reading.categories) - set(facts.categories_in(reading.categories)))
    by_category = {name: summariser.figures(part, [name, *levels]) for name, part in parts.items()}
    if whole is None:
        cases, summary = read.cases, summariser.summary(by_category)
    else:
        cases = read.cases.in_parts()
        chosen = [name for name in parts if name in reading.categories] + levels
        summary = _sliced(whole.summary, summariser.figures(cases, chosen), by_category, chosen)
    totals = {name: part.packed() for name, part in parts.items()}
    return RunEntry(summary, cases.packed(), totals, brief=reading.brief)


def _sliced(
    summary: Summary, part: Figures, by_category: dict[str, Figures], chosen: list[str]
) -> Summary:
    """Figures that describe only the whole run are dropped. Its warnings and findings stay."""
    return {
        **summary,
        **part,
        "subset": "; ".join(filter(None, [summary["subset"], ", ".join(chosen)])),
        "slice": chosen,
        "by_category": by_category,
        "paid_usd": None,
        "unknown_calls": 0,
        "unknown_usd": None,
        "stages": [],
        "variation": None,
        "routing": None,
        "confusion": None,
    }
