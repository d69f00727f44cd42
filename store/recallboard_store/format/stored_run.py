"""Reads one run's folder, finished or not. Arrow and pandas load only when rows are asked for."""

import zlib
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args, get_origin, get_type_hints

from recallboard_store.errors import StoreError
from recallboard_store.format.disk import has_writer
from recallboard_store.format.journal import (
    Journal,
    Row,
    call_rows,
    case_rows,
    encode,
    evidence_rows,
)
from recallboard_store.format.manifest import Manifest, RunStatus
from recallboard_store.format.records import TABLES, plain_type

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    import pyarrow.parquet as pq


class StoredRun:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = Manifest.load(folder)

    @property
    def run_id(self) -> str:
        return self.folder.name

    @property
    def status(self) -> RunStatus:
        """As in the manifest, except that a run whose process died is incomplete."""
        if self.manifest.status == "running" and not has_writer(self.folder):
            # It may have finished a moment ago.
            self.manifest = Manifest.load(self.folder)
            return "complete" if self.manifest.status == "complete" else "incomplete"
        return self.manifest.status

    def cases(self) -> "pd.DataFrame":
        return to_frame(self.table("cases"))

    def calls(self) -> "pd.DataFrame":
        return to_frame(self.table("calls"))

    def evidence(self, case_id: str, repeat: int = 0) -> Row | None:
        rows: list[Row] = self.table("evidence", case_id).to_pylist()
        return next((row for row in rows if row["repeat"] == repeat), None)

    def path(self, table: str) -> Path:
        return self.folder / f"{table}.parquet"

    def is_as_written(self) -> bool:
        """Whether its files hold its rows, and match any checksums that the manifest has."""
        with suppress(OSError):
            return self.manifest.status != "running" and all(
                zlib.crc32(self.path(table).read_bytes()) == checksum
                for table, checksum in self.manifest.table_checksums.items()
            )
        return False

    def table(
        self, name: str, case_id: str | None = None, *, columns: Collection[str] = ()
    ) -> "pa.Table":
        """A whole table, or one case's rows of it. Naming `columns` saves reading the others."""
        wanted = [each for each in schema(name) if not columns or each.name in columns]
        if self.manifest.status == "running":
            rows = []
            with suppress(FileNotFoundError):
                rows = self._journal_rows(name, case_id)
            # Finishing removes the journal, so what was read counts only if that has not begun.
            self.manifest = Manifest.load(self.folder)
            if self.manifest.status == "running":
                return to_table(name, rows)
        if name == "checks" and not self.path(name).exists():
            return to_table(name, [])
        return read_table(self.path(name), wanted, case_id)

    def _journal_rows(self, name: str, case_id: str | None) -> list[Row]:
        journal = Journal(self.folder)
        if name == "evidence":
            return list(evidence_rows(journal, case_id))
        cases = case_rows(journal)
        rows = call_rows(journal, cases) if name == "calls" else rows_of(name, cases)
        return [row for row in rows if case_id in (None, row["case_id"])]


def rows_of(name: str, cases: Iterable[Row]) -> list[Row]:
    """Auxiliary cases are `checks`: they feed a benchmark's own metrics, but not n or accuracy."""
    return [row for row in cases if row["auxiliary"] == (name == "checks")]


@cache
def schema(table: str) -> "pa.Schema":
    import pyarrow as pa

    def arrow_type(hint: Any) -> pa.DataType:
        hint = plain_type(hint)
        if is_dataclass(hint):
            return pa.struct({k: arrow_type(each) for k, each in get_type_hints(hint).items()})
        if inner := list(map(arrow_type, get_args(hint))):
            return pa.list_(*inner) if get_origin(hint) is list else pa.map_(*inner)
        return {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}[hint]

    return pa.schema(arrow_type(TABLES[table]).fields)


def to_table(name: str, rows: Sequence[Row]) -> "pa.Table":
    """By way of JSON, because `pa.array` imports pandas, which would delay the end of every run."""
    import pyarrow as pa
    from pyarrow.json import ParseOptions, ReadOptions, read_json

    # Arrow reads no map from JSON, but it lays one out as it does a list of pairs.
    maps = [each.name for each in schema(name) if pa.types.is_map(each.type)]
    listed = pa.schema(
        each.with_type(pa.list_(each.type.field(0))) if each.name in maps else each
        for each in schema(name)
    )

    def pairs(values: Row | None) -> list[Row] | None:
        return None if values is None else [{"key": k, "value": v} for k, v in values.items()]

    if not rows:
        return pa.Table.from_batches([], schema(name))
    lines = b"\n".join(encode(row | {key: pairs(row.get(key)) for key in maps}) for row in rows)
    whole = ReadOptions(use_threads=False, block_size=len(lines))
    known = ParseOptions(explicit_schema=listed, unexpected_field_behavior="ignore")
    try:
        columns = read_json(pa.BufferReader(lines), whole, known).columns
    except pa.ArrowInvalid:  # A plug-in gave True for a score, or 3.0 for a count.
        return pa.Table.from_pylist(rows, schema=schema(name))
    arrays = [
        each.chunk(0).view(kind) for each, kind in zip(columns, schema(name).types, strict=True)
    ]
    return pa.Table.from_arrays(arrays, schema=schema(name))


def to_frame(table: "pa.Table") -> "pd.DataFrame":
    import pandas as pd
    import pyarrow as pa

    nullable = {pa.bool_(): pd.BooleanDtype(), pa.int64(): pd.Int64Dtype()}
    return table.to_pandas(types_mapper=nullable.get, maps_as_pydicts="lossy", use_threads=False)


def records_of(frame: "pd.DataFrame") -> list[Any]:
    """Its rows as dicts, with None for every kind of missing."""
    return list(frame.astype(object).where(frame.notna(), None).to_dict("records"))


def read_table(
    path: Path, columns: "Collection[pa.Field]", case_id: str | None = None
) -> "pa.Table":
    """Read a table, or only one case's rows. What an older file lacks comes back null."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    names = [each.name for each in columns]
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            whole = case_id is None
            table = file.read(names, use_threads=False) if whole else _one_case(file, case_id)
        for column in columns:
            if column.name not in table.column_names:
                table = table.append_column(column, pa.nulls(len(table), column.type))
        # The cast adds the fields that an older file's recalled items lack.
        return table.select(names).cast(pa.schema(columns))
    except (OSError, pa.ArrowException) as error:
        raise StoreError(
            f"{path} is damaged or missing ({error}). Restore it from a copy, or delete the run."
        ) from error


def _one_case(file: "pq.ParquetFile", case_id: str | None) -> "pa.Table":
    import pyarrow.compute as pc

    def wanted(table: "pa.Table") -> "pa.Table":
        return table.filter(pc.equal(table["case_id"], case_id))

    groups = [
        group
        for group in range(file.num_row_groups)
        if len(wanted(file.read_row_group(group, columns=["case_id"])))
    ]
    return wanted(file.read_row_groups(groups))
