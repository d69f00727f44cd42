"""Writes one run: a journal while it runs, Parquet files when it ends."""

import re
import secrets
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from recallboard_store.errors import InputError
from recallboard_store.format import disk, journal
from recallboard_store.format.journal import Journal, Row, without_collecting
from recallboard_store.format.manifest import MANIFEST_FILE, Manifest, now
from recallboard_store.format.records import CaseRecord
from recallboard_store.format.stored_run import rows_of, schema, to_table

# Small groups keep memory flat while finishing, and make one case quick to open.
_EVIDENCE_GROUP_CHARACTERS = 4_000_000
_LEFT_BY_A_KILL = (".lock", ".gitignore", "plan.jsonl")


def slug(name: str) -> str:
    """Safe in a folder's name, whatever the run is called."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:48].strip("-") or "run"


def new_run_id(name: str) -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{slug(name)}-{secrets.token_hex(2)}"


def _is_unused(folder: Path) -> bool:
    """True if it holds only what a process killed before its manifest left."""
    files = (path for path in folder.rglob("*") if not path.is_dir())
    return all(path.name in _LEFT_BY_A_KILL or path.match(".*.tmp") for path in files)


class RunWriter:
    """Holds a run's lock. Append rows to `journal`, then call `finish`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with disk.writing_to(folder):
            self._lock = disk.lock_run(folder)
        self.journal = Journal(folder)
        self.manifest: Manifest

    @classmethod
    def create(cls, store: Path, manifest: Manifest, plan: Iterable[CaseRecord]) -> Self:
        """Start a run. `plan` has a row per case and repeat; rows may already hold results."""
        manifest.run_id = manifest.run_id or new_run_id(manifest.name)
        folder = store / manifest.run_id
        with disk.writing_to(store):
            disk.create_store(store)
            disk.private_folder(folder)
        writer = cls(folder)
        if not _is_unused(folder):
            writer.close()
            raise InputError(f"Run {manifest.run_id} already exists in {store}.")
        try:
            writer.manifest = manifest
            writer.journal.discard("plan")
            writer.journal.append("plan", *plan)
            writer.journal.sync()
            # Last, because a folder without a manifest is not a run.
            writer.save_manifest()
        except BaseException:
            writer.discard()
            raise
        return writer

    @classmethod
    def reopen(cls, folder: Path) -> Self:
        writer = cls(folder)
        try:
            writer.manifest = Manifest.load(folder)
        except BaseException:
            writer.close()
            raise
        return writer

    def save_manifest(self) -> None:
        with disk.writing_to(self.folder):
            self.manifest.save(self.folder)

    def mark_running(self) -> None:
        self.manifest.status = "running"
        self.manifest.stop_reason = self.manifest.stop_kind = self.manifest.finished_at = None
        self.save_manifest()

    @without_collecting()
    def finish(self, stop_reason: str | None = None) -> None:
        """Write the tables. The run is complete unless a case is pending or can be retried."""
        self.journal.close()
        rows = journal.case_rows(self.journal)
        unfinished = any(row["status"] == "pending" or row["retryable"] for row in rows)
        with disk.writing_to(self.folder):
            for leftover in self.folder.glob(".*.tmp"):
                leftover.unlink(missing_ok=True)
            self._write("cases", [rows_of("cases", rows)])
            if checks := rows_of("checks", rows):
                self._write("checks", [checks])
            self._write("calls", [journal.call_rows(self.journal, rows)])
            self._write("evidence", _groups(journal.evidence_rows(self.journal)))
        self.manifest.status = "incomplete" if unfinished else "complete"
        self.manifest.stop_reason = stop_reason if unfinished else None
        self.manifest.stop_kind = self.manifest.stop_kind if unfinished else None
        self.manifest.finished_at = now()
        self.save_manifest()
        if not unfinished:
            shutil.rmtree(self.journal.folder, ignore_errors=True)

    def _write(self, name: str, groups: Iterable[list[Row]]) -> None:
        import pyarrow.parquet as pq

        with disk.replacing(self.folder / f"{name}.parquet") as path:
            options = {"compression": "zstd", "write_page_checksum": True}
            with pq.ParquetWriter(path, schema(name), **options) as parquet:
                for rows in groups:
                    parquet.write_table(to_table(name, rows))
            if name in ("cases", "calls"):
                self.manifest.table_checksums[name] = zlib.crc32(path.read_bytes())

    def discard(self) -> None:
        """Remove a run that never began."""
        with suppress(OSError):
            (self.folder / MANIFEST_FILE).unlink()
        self.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def close(self) -> None:
        self.journal.close()
        self._lock.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _groups(evidence: Iterable[Row]) -> Iterator[list[Row]]:
    group: list[Row] = []
    size = 0
    for row in evidence:
        group.append(row)
        size += len(row.get("prompt") or "")
        size += sum(len(item["text"]) for item in row.get("recalled", ()))
        if size >= _EVIDENCE_GROUP_CHARACTERS:
            yield group
            group, size = [], 0
    if group:
        yield group
