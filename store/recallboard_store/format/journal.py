"""Append-only JSON lines that hold a run until it is complete, and the tables that they add up to.

Each row is one unbuffered write, so a killed process loses at most the row it was writing.
"""

import gc
import json
import os
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import orjson

from recallboard_store.format.disk import open_private, writing_to

JOURNAL_FOLDER = "journal"

Row = dict[str, Any]
CaseKey = tuple[str, int]


@contextmanager
def without_collecting() -> Iterator[None]:
    """Rows and summaries have no cycles, and looking for some doubles the time to load them."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def case_key(row: Row) -> CaseKey:
    return row["case_id"], row["repeat"]


def encode(row: Any) -> bytes:
    """JSON for a row or a record."""
    try:
        return orjson.dumps(row, option=orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError:
        # Lone surrogates, from cut emoji in datasets and replies, are not valid UTF-8.
        text = json.dumps(row, default=vars, ensure_ascii=False)
        return orjson.dumps(json.loads(text.encode(errors="replace")))


class Journal:
    def __init__(self, run_folder: Path) -> None:
        self._run_folder, self.folder = run_folder, run_folder / JOURNAL_FOLDER
        self._files: dict[str, BinaryIO] = {}
        self._lock = threading.Lock()

    def path(self, table: str) -> Path:
        return self.folder / f"{table}.jsonl"

    def append(self, table: str, *rows: Any) -> None:
        lines = memoryview(b"".join([encode(row) + b"\n" for row in rows]))
        with self._lock, writing_to(self._run_folder):
            file = self._files.get(table) or self._open(table)
            try:
                while lines:
                    lines = lines[file.write(lines) :]
            except OSError:
                self._files.pop(table).close()
                raise

    def _open(self, table: str) -> BinaryIO:
        self.folder.mkdir(exist_ok=True)
        file = open(self.path(table), "ab", buffering=0, opener=open_private)  # noqa: SIM115
        if file.tell():
            file.write(b"\n")  # Ends a torn row, so that it cannot swallow the next one.
        self._files[table] = file
        return file

    def discard(self, table: str) -> None:
        """Only before the table has been appended to."""
        with writing_to(self._run_folder):
            self.path(table).unlink(missing_ok=True)

    def rows(self, table: str) -> Iterator[Row]:
        return (row for _, row in self.located_rows(table))

    def located_rows(self, table: str) -> Iterator[tuple[int, Row]]:
        """Every whole row with its offset, oldest first."""
        try:
            file = self.path(table).open("rb")
        except FileNotFoundError:
            return
        with file:
            offset = 0
            for line in file:
                start, offset = offset, offset + len(line)
                try:
                    row = orjson.loads(line)
                except orjson.JSONDecodeError:
                    continue
                if isinstance(row, dict):
                    yield start, row

    def row_at(self, table: str, offset: int) -> Row:
        with self.path(table).open("rb") as file:
            file.seek(offset)
            row: Row = orjson.loads(file.readline())
        return row

    def sync(self) -> None:
        """Reach the disk itself, which bounds what a power cut can lose."""
        with writing_to(self._run_folder):
            for file in list(self._files.values()):
                if not file.closed:
                    os.fsync(file.fileno())

    def close(self) -> None:
        with self._lock:
            while self._files:
                self._files.popitem()[1].close()


_INGEST_SHARES = {"ingest_usd": "usd", "ingest_ms": "ms", "index_wait_ms": "index_wait_ms"}
# Rows past this are read again when their turn comes, which keeps memory flat.
_EVIDENCE_BYTES_HELD = 16_000_000


def latest_cases(journal: Journal) -> dict[CaseKey, Row]:
    return {case_key(row): row for row in journal.rows("cases")}


def first_ingests(journal: Journal) -> dict[tuple[str, int], Row]:
    ingests: dict[tuple[str, int], Row] = {}
    for row in journal.rows("ingests"):
        key = row["history_id"], row["repeat"]
        # A partial ingest failed, and gives way to its retry.
        if key not in ingests or ingests[key].get("partial"):
            ingests[key] = row
    return ingests


def case_rows(journal: Journal) -> list[Row]:
    """All cases in plan order, auxiliary ones included."""
    latest = latest_cases(journal)
    rows = [latest.get(case_key(planned), planned) for planned in journal.rows("plan")]
    counted = [row for row in rows if not row["auxiliary"]]
    sizes = Counter((row["history_id"], row["repeat"]) for row in counted)
    ingests = first_ingests(journal)
    for row in counted:
        history = row["history_id"], row["repeat"]
        if ingest := ingests.get(history):
            for column, total in _INGEST_SHARES.items():
                row[column] = None if ingest[total] is None else ingest[total] / sizes[history]
            if ingest["usd"] is not None and (questions := row.get("history_questions")):
                row["ingest_share_usd"] = ingest["usd"] / questions
    return rows


def call_rows(journal: Journal, cases: list[Row]) -> list[Row]:
    """The ledger, with the calls marked that a final result rests on."""
    results = [*cases, *first_ingests(journal).values()]
    listed = {call_id for row in results for call_id in row.get("call_ids", ())}
    calls = {row["call_id"]: row for row in journal.rows("calls")}
    return [{**row, "listed": row["listed"] or call_id in listed} for call_id, row in calls.items()]


def evidence_rows(journal: Journal, case_id: str | None = None) -> Iterator[Row]:
    """Each case's evidence, merged from the parts written after recall and after reading."""
    cases: dict[CaseKey, list[Row | int]] = defaultdict(list)
    for offset, row in journal.located_rows("evidence"):
        if case_id in (None, row["case_id"]):
            cases[case_key(row)].append(row if offset < _EVIDENCE_BYTES_HELD else offset)
    for parts in cases.values():
        merged: Row = {}
        for part in parts:
            merged |= journal.row_at("evidence", part) if isinstance(part, int) else part
        yield merged
