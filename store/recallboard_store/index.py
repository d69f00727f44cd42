"""A disposable cache of run summaries. Parquet stays the truth: delete it and nothing is lost."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import orjson

from recallboard_store import case_values
from recallboard_store.atomic import write_cache
from recallboard_store.journal import encode
from recallboard_store.location import CACHE_FOLDER
from recallboard_store.manifest import MANIFEST_FILE
from recallboard_store.stored_run import StoredRun
from recallboard_store.summary import Summary, summarise


@dataclass(frozen=True)
class RunEntry:
    """Shared between callers: copy `summary` before changing it."""

    summary: Summary
    # The primary metric by history, in id order: enough to pair runs on the same cases.
    history_sums: list[float]
    history_sizes: list[float]
    revision: list[int]


_remembered: dict[str, RunEntry] = {}


@cache
def _code_version() -> str:
    """Any change to how numbers are computed starts a new cache."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


def _revision(folder: str) -> list[int]:
    revision = []
    for name in (MANIFEST_FILE, "cases.parquet", "calls.parquet"):
        with suppress(OSError):
            status = os.stat(f"{folder}/{name}")  # noqa: PTH116 - thousands of calls a page
            revision += [status.st_mtime_ns, status.st_size]
    return revision


def run_entry(store: Path, run_id: str) -> RunEntry:
    folder = f"{store}/{run_id}"
    revision = _revision(folder)
    entry = _remembered.get(folder)
    if entry and entry.revision == revision:
        return entry
    path = store / CACHE_FOLDER / "summaries" / _code_version() / f"{run_id}.json"
    with suppress(OSError, ValueError, TypeError):
        entry = RunEntry(**orjson.loads(path.read_bytes()))
    if not entry or entry.revision != revision:
        run = StoredRun(Path(folder))
        still_written = run.manifest.status == "running"
        cases = run.cases()
        sums, sizes = case_values.history_totals(case_values.primary_values(cases, run.manifest))
        entry = RunEntry(summarise(run, cases), sums.tolist(), sizes.tolist(), revision)
        if still_written:
            return entry
        write_cache(path, encode(entry))
    _remembered[folder] = entry
    return entry
