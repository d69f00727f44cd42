"""A disposable cache of run summaries. Parquet stays the truth: delete it and nothing is lost."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import cast

import orjson
import pyarrow as pa

from recallboard_store.audit import errata, files, inspection
from recallboard_store.audit.inspection import Findings
from recallboard_store.format.disk import CACHE_FOLDER, write_cache
from recallboard_store.format.journal import encode
from recallboard_store.format.manifest import MANIFEST_FILE, content_hash
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.metrics import attribution
from recallboard_store.metrics.cases import Cases, Totals, pack_totals
from recallboard_store.metrics.figures import figures
from recallboard_store.metrics.summary import in_categories, summarise
from recallboard_store.results import Figures, Summary

Categories = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class RunEntry:
    """A run, or some of its categories. Shared between callers: copy `summary` to change it."""

    summary: Summary
    totals: Totals
    category_totals: dict[str, Totals]
    # Change times and sizes: of the run's files, and of the errata and labels in `summary`.
    revision: list[int]
    findings_revision: str
    by_session: bool = False
    # What is wrong with those errata and labels.
    problems: Sequence[str] = ()


_remembered: dict[tuple[str, Categories, bool], RunEntry] = {}


@cache
def _code_version() -> str:
    """Any change to how numbers are computed starts a new cache."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


def _revision(folder: str) -> list[int]:
    revision = []
    for name in (MANIFEST_FILE, "cases.parquet", "calls.parquet"):
        try:
            status = os.stat(f"{folder}/{name}")  # noqa: PTH116 - thousands of calls a page
        except OSError:
            continue
        revision += [status.st_mtime_ns, status.st_size]
    return revision


class Index:
    """One look at a store. Make a new one to see errata, labels and probes added since."""

    def __init__(self, store: Path) -> None:
        self._store, self._root = store, str(store)
        self._errata = errata.errata_listing(store)
        self._audits: dict[str, files.Listing] = {}

    def audit_listing(self, run_id: str) -> files.Listing:
        if run_id not in self._audits:
            self._audits[run_id] = files.listing(f"{self._root}/{run_id}/{files.AUDIT_FOLDER}")
        return self._audits[run_id]

    def entry(self, run_id: str, categories: Categories = (), by_session: bool = False) -> RunEntry:
        folder = f"{self._root}/{run_id}"
        key, revision = (folder, categories, by_session), _revision(folder)
        entry = _remembered.get(key)
        if entry is None or entry.revision != revision:
            entry = _read_cache(self._cache_file(run_id, categories, by_session), revision)
        if entry is None or entry.findings_revision != self._findings_revision(entry.summary):
            run = StoredRun(Path(folder))
            still_written = run.manifest.status == "running"
            cases = Cases(run.table("cases"), run.manifest, by_session)
            cases = in_categories(cases, categories) if categories else cases
            entry = self._with_findings(
                entry or self._compute(run, cases, categories, revision), run, cases
            )
            if still_written:
                return entry
            write_cache(Path(self._cache_file(run_id, categories, by_session)), encode(entry))
        _remembered[key] = entry
        return entry

    def slice(self, whole: RunEntry, categories: Categories) -> RunEntry | None:
        """Some categories of a run. None when it has none of them."""
        summary = whole.summary
        present = tuple(name for name in summary["by_category"] if name in categories)
        if len(present) in (0, len(summary["by_category"])):
            return whole if present else None
        if len(present) > 1:
            return self.entry(summary["run_id"], present, whole.by_session)
        part = _sliced(summary, present, summary["by_category"][present[0]])
        return replace(whole, summary=part, totals=whole.category_totals[present[0]])

    def _compute(
        self, run: StoredRun, cases: Cases, categories: Categories, revision: list[int]
    ) -> RunEntry:
        if categories:
            checks = in_categories(Cases.of(run, "checks"), categories)
            whole = self.entry(run.run_id, (), cases.by_session).summary
            summary, totals = _sliced(whole, categories, figures(cases, checks, sliced=True)), {}
        else:
            summary = summarise(run, cases)
            totals = {name: pack_totals(part) for name, part in cases.by_category().items()}
        return RunEntry(summary, pack_totals(cases), totals, revision, "", cases.by_session)

    def _with_findings(self, entry: RunEntry, run: StoredRun, cases: Cases) -> RunEntry:
        """Computed apart from the rest, so that adding a label does not redo every interval."""
        revision, findings = self._findings_revision(entry.summary), Findings.of(run)
        by_category = {
            name: {**entry.summary["by_category"][name], **findings.figures(part, sliced=True)}
            for name, part in cases.by_category().items()
        }
        overall = findings.figures(cases, sliced=bool(entry.summary["slice"]))
        summary = cast(Summary, {**entry.summary, **overall, "by_category": by_category})
        # A slice shows the findings of its whole run.
        summary["findings"] = (
            self.entry(run.run_id).summary["findings"]
            if summary["slice"]
            else inspection.brief(inspection.inspect(cases, findings.bad_keys))
        )
        return replace(
            entry, summary=summary, findings_revision=revision, problems=findings.problems
        )

    def _findings_revision(self, summary: Summary) -> str:
        listing = self.audit_listing(summary["run_id"])
        if self._errata:
            for checksum in (summary["dataset_checksum"], summary["packed_checksum"]):
                listing += errata.applying(self._errata, summary["benchmark"], checksum)
        return str(listing) if listing else ""

    def _cache_file(self, run_id: str, categories: Categories, by_session: bool) -> str:
        view = f".{content_hash([categories, by_session])}" if categories or by_session else ""
        return f"{self._root}/{CACHE_FOLDER}/summaries/{_code_version()}/{run_id}{view}.json"


def _read_cache(path: str, revision: list[int]) -> RunEntry | None:
    with suppress(OSError, ValueError, TypeError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
        entry = RunEntry(**orjson.loads(file.read()))
        return entry if entry.revision == revision else None
    return None


def _sliced(summary: Summary, categories: Categories, part: Figures) -> Summary:
    """Figures that describe only the whole run are dropped."""
    return {
        **summary,
        **part,
        "subset": "; ".join(filter(None, [summary["subset"], ", ".join(categories)])),
        "slice": list(categories),
        "by_category": {name: summary["by_category"][name] for name in categories},
        "paid_usd": None,
        "unknown_calls": 0,
        "unknown_usd": None,
        "stages": [],
        "variation": None,
        "routing": None,
        "confusion": None,
    }


def explained_cases(run: StoredRun, case_id: str | None = None) -> pa.Table:
    """All rows, or one case's, with the run, `outcome`, `cause` and the user's `label`."""
    findings, cases = Findings.of(run), Cases.of(run)
    if case_id is not None:
        cases = cases.where(cases.among("case_id", {case_id}))
    keys = zip(cases.texts("case_id"), cases.floats("repeat").tolist(), strict=True)
    added = {
        "run_id": [run.run_id] * len(cases),
        "name": [run.manifest.name] * len(cases),
        "outcome": attribution.outcomes(cases).tolist(),
        "cause": [cause or None for cause in findings.causes(cases).tolist()],
        "label": [None if at else findings.labels.get(case, {}).get("label") for case, at in keys],
    }
    table = cases.select(*cases.table.column_names)
    for name, values in added.items():
        table = table.append_column(name, pa.array(values, pa.string()))
    return table
