"""SQL over a store, and summaries as flat tables.

Arrow streams the runs' files to a DuckDB that can open no file itself.
"""

import itertools
import json
import re
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyarrow.fs import LocalFileSystem

from recallboard_store.errors import InputError, StoreError
from recallboard_store.facts import FACTORS, cases_with_facts, has_facts
from recallboard_store.format.records import TABLES
from recallboard_store.format.stored_run import StoredRun, schema
from recallboard_store.results import Summary

_TABLE_NAMES = ", ".join(["runs", *TABLES])
_FACTS = re.compile(rf"\b(evidence_\w+|{'|'.join(FACTORS)})\b", re.IGNORECASE)
_SEALED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "lock_configuration": True,
}
_CHECKED = ds.ParquetFragmentScanOptions(pre_buffer=False, page_checksum_verification=True)
_PARQUET = ds.ParquetFileFormat(default_fragment_scan_options=_CHECKED)


def with_run_id(table: pa.Table, run_id: str) -> pa.Table:
    return table.add_column(0, "run_id", pa.repeat(run_id, len(table)))


def columns_of(name: str) -> str:
    """As SQL. `cases` has a column for each factor too."""
    factors = (f'{each.sql} AS "{factor}"' for factor, each in FACTORS.items())
    return ", ".join(["*", *factors]) if name == "cases" else "*"


def _part_of(run: StoredRun, name: str, query: str) -> ds.Dataset:
    """A run's table, which stays on disk until it is scanned. Raises if it is damaged."""
    columns, path = schema(name).insert(0, pa.field("run_id", pa.string())), str(run.path(name))
    derived = name == "cases" and _FACTS.search(query) and not has_facts(run)
    if run.is_as_written() and not derived:
        with suppress(OSError, pa.ArrowException):
            pq.read_metadata(path)
            about = [ds.field("run_id") == run.run_id]
            return ds.FileSystemDataset.from_paths(
                [path], columns, _PARQUET, LocalFileSystem(), partitions=about
            )
    return ds.dataset(
        with_run_id(cases_with_facts(run) if derived else run.table(name), run.run_id)
    )


def _dataset(name: str, query: str, folders: list[Path], problems: dict[str, str]) -> ds.Dataset:
    parts = []
    # Tables that the query does not name stay empty, so that SHOW TABLES still lists them.
    for folder in folders if mentions(query, name) else ():
        try:
            parts.append(_part_of(StoredRun(folder), name, query))
        except StoreError as error:
            problems[folder.name] = str(error)
    return ds.dataset(parts or with_run_id(schema(name).empty_table(), ""))


def mentions(query: str, table: str) -> bool:
    return table in re.findall(r"\w+", query.lower())


def run_query(
    query: str, runs: Sequence[Summary], folders: list[Path], problems: dict[str, str]
) -> pa.Table:
    """A run that cannot be read is left out, and `problems` says why."""
    try:
        # What does not fit in memory is spilled to a private folder, which goes with the query.
        with (
            tempfile.TemporaryDirectory(prefix="recallboard-") as spill,
            duckdb.connect(config=_SEALED | {"temp_directory": spill}) as connection,
        ):
            connection.register("runs", runs_table(runs))
            for name in TABLES:
                rows = connection.from_arrow(_dataset(name, query, folders, problems))
                rows.project(columns_of(name)).create_view(name)
            statements = connection.extract_statements(query)
            if [each.type for each in statements] != [duckdb.StatementType.SELECT]:
                raise InputError("Give one query that only reads, such as SELECT or DESCRIBE.")
            return _with_unique_names(connection.sql(statements[0].query).to_arrow_table())
    except duckdb.PermissionException as error:
        raise InputError(f"Queries cannot open files. Use these tables: {_TABLE_NAMES}.") from error
    except duckdb.Error as error:
        raise InputError(f"{error}\nTables: {_TABLE_NAMES}.") from error


def _with_unique_names(table: pa.Table) -> pa.Table:
    names: list[str] = []
    for name in table.column_names:
        spellings = (f"{name}_{number}" if number else name for number in itertools.count())
        names.append(next(each for each in spellings if each not in names))
    return table.rename_columns(names)


def runs_table(summaries: Sequence[Summary]) -> pa.Table:
    table = pa.Table.from_pandas(summary_table(summaries), preserve_index=False)
    added = {
        "config": pa.array([json.dumps(run["config"]) for run in summaries], pa.string()),
        "project_commit": pa.array([run["project_commit"] for run in summaries], pa.string()),
        "project_dirty": pa.array([run["project_dirty"] for run in summaries], pa.bool_()),
        "project_branch": pa.array([run["project_branch"] for run in summaries], pa.string()),
        "tags": pa.array([run["run_tags"] for run in summaries], pa.map_(pa.string(), pa.string())),
    }
    for name, column in added.items():
        table = table.append_column(name, column)
    return table


_IDENTITY = (
    "rank", "band", "pareto", "name", "label", "run_id", "origin", "status", "benchmark",
    "synthetic", "subset", "memory", "reader", "judge_id", "control",
)  # fmt: skip
_FIGURES = (
    "n", "correct", "errors", "accuracy", "score", "usd", "usd_per_correct", "judge_usd",
    "paid_usd", "unknown_calls", "unknown_usd", "p50_ms", "p95_ms", "context_tokens",
    "judge_fpr", "audited_accuracy", "corrected_accuracy",
)  # fmt: skip
_TEXT = set(_IDENTITY) - {"rank", "band", "pareto", "synthetic"}
_RANKING_TYPES = {"rank": "Int64", "band": "Int64", "pareto": "boolean"}


def _bounds(name: str, interval: list[float] | None) -> dict[str, float | None]:
    low, high = interval or (None, None)
    return {f"{name}_low": low, f"{name}_high": high}


def _session_recall(summary: Summary) -> dict[str, float]:
    """Only where it stands in for turn recall."""
    session = summary["retrieval"]["session"] if summary["retrieval"] else None
    return session["recall"] if session and summary["retrieval_level"] == "session" else {}


def _summary_row(summary: Summary) -> dict[str, Any]:
    primary = summary["primary"]
    return {
        **{key: summary.get(key) for key in _IDENTITY if key in summary},
        "metric": primary["metric"],
        "value": primary["value"],
        **_bounds("interval", primary["interval"]),
        **{key: summary.get(key) for key in _FIGURES},
        **_bounds("ci", summary["ci"]),
        **_bounds("cluster_ci", summary["cluster_ci"]),
        **({"baseline_ratio": summary["baseline_ratio"]} if summary.get("baseline_ms") else {}),
        **{f"recall@{k}": value for k, value in (summary["recall"] or {}).items()},
        **{f"session_recall@{k}": value for k, value in _session_recall(summary).items()},
        **summary["metrics"],
        "group": summary["group"],
        "created_at": summary["created_at"],
    }


def summary_table(summaries: Iterable[Summary]) -> pd.DataFrame:
    """Column types do not depend on which values happen to be null."""
    rows = [_summary_row(summary) for summary in summaries]
    table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=[*_IDENTITY, *_FIGURES])
    empty = table.columns[table.isna().all()]
    types = {name: "str" if name in _TEXT else "float64" for name in empty}
    return table.astype(types | (_RANKING_TYPES if "rank" in table else {}))
