"""A store's summaries, and their disposable cache. Parquet stays the truth."""

import hashlib
import os
import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, cast
from weakref import WeakKeyDictionary

import orjson

from recallboard_store import facts
from recallboard_store.audit import AUDIT_FOLDER, listing
from recallboard_store.audit.annotations import errata_listing
from recallboard_store.audit.probes import JudgeAudits, judge_key
from recallboard_store.errors import StoreError
from recallboard_store.format import names
from recallboard_store.format.disk import CACHE_FOLDER, MANIFEST_FILE, private_folder, write_cache
from recallboard_store.format.journal import encode, without_collecting
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.metrics.batches import read_totals
from recallboard_store.metrics.summary import Reading, Summariser
from recallboard_store.results import Figures, Summary, copied
from recallboard_store.slices import Totals

_SUMMARIES = f"{CACHE_FOLDER}/summaries"


@dataclass(frozen=True, eq=False)
class RunEntry:
    """A run, or a slice of it. Shared between callers: copy `summary` to change it."""

    summary: Summary
    totals: Totals
    category_totals: dict[str, Totals] = field(default_factory=dict)
    # Of the code, the run's files, and the errata and labels that `summary` rests on.
    revision: Sequence[object] = ()
    brief: bool = False
    # Of a published run: its answers under a second judge.
    second: "RunEntry | None" = None


_remembered: dict[tuple[str, bool, Collection[str]], RunEntry] = {}
# Copying thousands of summaries afresh would take a third of a leaderboard's time.
_last_completed: WeakKeyDictionary[RunEntry, tuple[object, RunEntry]] = WeakKeyDictionary()
_judge_audits = lru_cache(maxsize=4)(JudgeAudits)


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
        self._shared_revision = f"{_code_version()} {errata_listing(store)}"
        self._audit_files = cache(lambda id: listing(f"{store}/{id}/{AUDIT_FOLDER}"))

    @without_collecting()
    def entries(
        self, run_ids: Collection[str], reading: Reading, wholes: Mapping[str, RunEntry] = {}
    ) -> dict[str, RunEntry]:
        """A reading of a slice needs the entries of the whole runs."""
        found, stale, runs, variant = {}, {}, [], (reading.by_session, reading.categories)
        # Only whole runs, as they rank by themselves, are kept on disk.
        on_disk = not any(variant)
        for run_id in run_ids:
            key, revision = (f"{self._root}/{run_id}", *variant), self._revision(run_id)
            entry = _remembered.get(key)
            if on_disk and not _serves(entry, revision, reading):
                entry = self._cached(run_id)
            if entry and _serves(entry, revision, reading):
                found[run_id] = _remembered[key] = entry
                continue
            try:
                runs.append(Summariser(StoredRun(self._store / run_id), reading))
                stale[run_id] = key, revision
            except StoreError as error:
                self.problems[run_id] = str(error)

        def compute(read: Summariser) -> None:
            key, revision = stale[run_id := read.run.run_id]
            found[run_id] = entry = _entry(read, wholes.get(run_id), revision)
            # A run that is being written changes without a new revision.
            if read.run.manifest.status != "running":
                _remembered[key] = entry
                if on_disk:
                    write_cache(self._store / _SUMMARIES / f"{run_id}.json", encode(entry))

        if runs:
            with suppress(OSError):
                private_folder(self._store / CACHE_FOLDER)
                forget(self._store)
            self.problems |= read_totals(runs, compute)
        return {run_id: found[run_id] for run_id in run_ids if run_id in found}

    def narrowed(self, wholes: Mapping[str, RunEntry], reading: Reading) -> list[RunEntry]:
        """The reading's slice of each run. A run with no case in it is left out."""
        if not reading.categories:
            return list(wholes.values())
        found, to_read, by_facts = [], [], facts.levels_in(reading.categories)
        for run_id, whole in wholes.items():
            parts = whole.summary["by_category"]
            present = {name: part for name, part in parts.items() if name in reading.categories}
            if by_facts or 1 < len(present) < len(parts):
                to_read.append(run_id)
            elif len(present) == len(parts):
                found.append(whole)
            elif present:
                [(name, part)] = present.items()
                summary = _sliced(whole.summary, part, present, [name])
                found.append(RunEntry(summary, whole.category_totals[name]))
        read = self.entries(to_read, reading, wholes).values()
        return found + [each for each in read if each.summary["by_category"]]

    def judge_audits(self) -> JudgeAudits:
        listings = ((name, self._audit_files(name)) for name in names.folders(self._store))
        return _judge_audits(self._store, tuple(each for each in listings if each[1]))

    def completed(self, entries: Collection[RunEntry]) -> list[RunEntry]:
        """Adds what depends on the store's other runs, and so cannot be cached with one."""
        if not entries:
            return []
        labels = names.run_labels(self._store, names.titles_of(each.summary for each in entries))
        # Older runs on a gzipped dataset join the group of newer runs on the same file.
        groups = {each.summary["former_group"]: each.summary["group"] for each in entries}
        audits, renamed, completed = self.judge_audits(), names.renamed(self._store), []
        for entry in entries:
            own = entry.summary
            name = renamed.get(run_id := own["run_id"], own["name"])
            about = name, labels.get(run_id, name), groups.get(own["group"], own["group"]), audits
            last = _last_completed.get(entry)
            if last is None or last[0] != about:
                last = _last_completed[entry] = about, _complete(entry, *about)
            completed.append(last[1])
        return completed

    def _revision(self, run_id: str) -> list[object]:
        revision: list[object] = [self._shared_revision, str(self._audit_files(run_id))]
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


def forget(store: Path, *run_ids: str) -> None:
    """Remove these runs' summaries, and the folders in which earlier releases kept theirs."""
    for run_id in run_ids:
        (store / _SUMMARIES / f"{run_id}.json").unlink(missing_ok=True)
    for folder in (store / _SUMMARIES).glob("*/"):
        shutil.rmtree(folder, ignore_errors=True)


def _serves(entry: RunEntry | None, revision: list[object], reading: Reading) -> bool:
    return entry is not None and entry.revision == revision and (reading.brief or not entry.brief)


def _entry(summariser: Summariser, whole: RunEntry | None, revision: list[object]) -> RunEntry:
    reading, cases = summariser.reading, summariser.totals.in_parts()
    parts = {} if reading.brief else cases.parts()
    levels = sorted(set(reading.categories) - set(facts.categories_in(reading.categories)))
    by_category = {name: summariser.figures(part, [name, *levels]) for name, part in parts.items()}
    if whole is None:
        summary = summariser.summary(by_category)
    else:
        chosen = [name for name in parts if name in reading.categories] + levels
        summary = _sliced(whole.summary, summariser.figures(cases, chosen), by_category, chosen)
    totals = {name: part.packed() for name, part in parts.items()}
    return RunEntry(summary, cases.packed(), totals, revision, reading.brief)


def _sliced(
    summary: Summary, part: Figures, by_category: dict[str, Figures], chosen: list[str]
) -> Summary:
    """Figures that describe only the whole run are dropped. Its warnings and findings stay."""
    subset = "; ".join(filter(None, [summary["subset"], ", ".join(chosen)]))
    own = {"subset": subset, "slice": chosen, "by_category": by_category}
    unknown = dict.fromkeys(("paid_usd", "unknown_usd", "variation", "routing", "confusion"))
    return cast(Summary, {**summary, **part, **own, **unknown, "unknown_calls": 0, "stages": []})


def _complete(entry: RunEntry, name: str, label: str, group: str, audits: JudgeAudits) -> RunEntry:
    run = copied(Summary, entry.summary)
    run["name"], run["label"], run["group"] = name, label, group
    run["warnings"] = [*run["warnings"], *audits.problems.get(run["run_id"], ())]
    key = judge_key(run["benchmark"], run["judge_id"], run["run_id"])
    run["judge_audit"] = audit = audits.figures(key, tuple(facts.categories_in(run["slice"] or ())))
    if audit:
        run["by_category"] = {each: part.copy() for each, part in run["by_category"].items()}
        _add_judge_rates(run, audit)
        for category, part in run["by_category"].items():
            _add_judge_rates(part, audit["by_category"].get(category))
    return replace(entry, summary=run)


def _add_judge_rates(figures: Figures, audit: dict[str, Any] | None) -> None:
    if audit:
        figures["judge_fpr"], figures["judge_fnr"] = audit["fpr"]["rate"], audit["fnr"]["rate"]
