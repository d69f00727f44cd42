"""Arrow schemas of the record classes, and Parquet reading that tolerates added columns."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from recallboard_store.errors import StoreError
from recallboard_store.format import journal as assembly
from recallboard_store.format.disk import has_writer
from recallboard_store.format.journal import Journal, Row
from recallboard_store.format.manifest import Manifest, RunStatus
from recallboard_store.format.records import CallRecord, CaseRecord, EvidenceRecord

_SCALARS = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
_NULLABLE = {pa.bool_(): pd.BooleanDtype(), pa.int64(): pd.Int64Dtype()}


def _arrow_type(hint: Any) -> pa.DataType:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return _arrow_type(next(each for each in arguments if each is not NoneType))
    if origin is Literal:
        return pa.string()
    if origin is list:
        return pa.list_(_arrow_type(arguments[0]))
    if origin is dict:
        return pa.map_(*map(_arrow_type, arguments))
    if dataclasses.is_dataclass(hint):
        return pa.struct(schema_of(hint))
    return _SCALARS[hint]


def schema_of(record: Any) -> pa.Schema:
    return pa.schema([(name, _arrow_type(hint)) for name, hint in get_type_hints(record).items()])


CASES = schema_of(CaseRecord)
SCHEMAS = {
    "cases": CASES,
    "checks": CASES,
    "calls": schema_of(CallRecord),
    "evidence": schema_of(EvidenceRecord),
}


def to_table(name: str, rows: Iterable[Mapping[str, Any]]) -> pa.Table:
    return pa.Table.from_pylist(list(rows), schema=SCHEMAS[name])


def to_frame(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(types_mapper=_NULLABLE.get, maps_as_pydicts="lossy", use_threads=False)


def read_table(path: Path, schema: pa.Schema, case_id: str | None = None) -> pa.Table:
    """Read a table, or only one case's rows. Columns that an older file lacks come back null."""
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            table = file.read(use_threads=False) if case_id is None else _rows_of(file, case_id)
    except (OSError, pa.ArrowException) as error:
        raise StoreError(
            f"{path} is damaged or missing ({error}). Restore it from a copy, or remove the "
            "run's folder."
        ) from error
    for column in schema:
        if column.name not in table.column_names:
            table = table.append_column(column, pa.nulls(len(table), column.type))
    return table


def _rows_of(file: pq.ParquetFile, case_id: str) -> pa.Table:
    def places(table: pa.Table) -> list[int]:
        return [at for at, each in enumerate(table["case_id"].to_pylist()) if each == case_id]

    groups = [
        group
        for group in range(file.num_row_groups)
        if places(file.read_row_group(group, columns=["case_id"]))
    ]
    table = file.read_row_groups(groups)
    return table.take(pa.array(places(table), pa.int64()))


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

    def cases(self) -> pd.DataFrame:
        return to_frame(self.table("cases"))

    def checks(self) -> pd.DataFrame:
        """Auxiliary cases: they feed a benchmark's own metrics, but not n or accuracy."""
        return to_frame(self.table("checks"))

    def calls(self) -> pd.DataFrame:
        return to_frame(self.table("calls"))

    def evidence(self, case_id: str, repeat: int = 0) -> Row | None:
        rows: list[Row] = self.table("evidence", case_id).to_pylist()
        return next((row for row in rows if row["repeat"] == repeat), None)

    def table(self, name: str, case_id: str | None = None) -> pa.Table:
        """A whole table, or one case's rows of it."""
        if self.manifest.status == "running":
            try:
                rows = self._journal_rows(name, case_id)
            except FileNotFoundError:
                rows = []
            # Finishing removes the journal, so what was read counts only if that has not begun.
            self.manifest = Manifest.load(self.folder)
            if self.manifest.status == "running":
                return to_table(name, rows)
        path = self.folder / f"{name}.parquet"
        if name == "checks" and not path.exists():
            return to_table(name, [])
        return read_table(path, SCHEMAS[name], case_id)

    def _journal_rows(self, name: str, case_id: str | None) -> list[Row]:
        journal = Journal(self.folder)
        if name == "evidence":
            return list(assembly.evidence_rows(journal, case_id))
        if name == "calls":
            rows = assembly.call_rows(journal)
        else:
            auxiliary = name == "checks"
            rows = [row for row in assembly.case_rows(journal) if row["auxiliary"] == auxiliary]
        return [row for row in rows if case_id in (None, row["case_id"])]
