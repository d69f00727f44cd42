"""Published figures that have no per-case file. They are quoted, never ranked."""

import json
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

import pandas as pd
from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field

from recallboard_store.errors import StoreError, unknown_name
from recallboard_store.format.disk import write_bytes, writing_to

Rate = Annotated[float, Field(ge=0, le=1)]

Dimension = Literal[
    "dataset", "reader", "judge", "metric", "pipeline", "provenance", "tuning", "cost", "latency"
]
DIMENSIONS: dict[Dimension, str] = {
    "dataset": "another release, subset or set of categories, or one that is not stated",
    "reader": "another answering model or prompt, or one that is not stated",
    "judge": "another judge model, rubric or harness, or one that is not stated",
    "metric": "the figure is not the benchmark's own metric, or is not plain accuracy",
    "pipeline": "a managed or closed system, or models and settings that are not stated",
    "provenance": "reported by the system's makers or by a rival, and not rerun",
    "tuning": "settings were chosen on the questions that were scored",
    "cost": "the cost covers other stages than ours does",
    "latency": "the time covers other stages than ours does",
}


class ReportedRow(BaseModel):
    """Null means that the source does not say."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    benchmark: str
    accuracy: Rate
    ci: tuple[Rate, Rate] | None = None
    n: Annotated[int, Field(gt=0)] | None = None
    usd_per_correct: Annotated[float, Field(ge=0)] | None = None
    mean_ms: Annotated[float, Field(ge=0)] | None = None
    p50_ms: Annotated[float, Field(ge=0)] | None = None
    p95_ms: Annotated[float, Field(ge=0)] | None = None
    judge_fpr: Rate | None = None
    by_category: dict[str, Rate] = Field(default_factory=dict)
    reader: str | None = None
    judge: str | None = None
    source: str
    url: str | None = None
    # Where the figure was read, when that is not the source itself.
    quoted_from: str | None = None
    not_comparable: tuple[Dimension, ...] = ("dataset", "reader", "judge", "provenance")
    note: str | None = None
    added_by_user: bool = False


USER_FILE = "reported.json"

# Of the rows as data, with their types.
_COLUMNS = dict.fromkeys(("name", "origin", "benchmark"), "str")
_COLUMNS |= dict.fromkeys(("accuracy", "ci_low", "ci_high"), "float") | {"n": "Int64"}
_COLUMNS |= dict.fromkeys(("usd_per_correct", "mean_ms", "p50_ms", "p95_ms", "judge_fpr"), "float")
_COLUMNS |= dict.fromkeys(("reader", "judge", "not_comparable", "note", "source", "url"), "str")
_COLUMNS |= {"quoted_from": "str"}


@cache
def shipped_rows() -> tuple[ReportedRow, ...]:
    """In the files, a table's fields are defaults for its rows, and its note precedes theirs."""
    rows = []
    for file in sorted(Path(__file__).parent.glob("*.toml")):
        for shared in tomllib.loads(file.read_text("utf-8"))["table"]:
            for own in shared.pop("row"):
                note = " ".join(filter(None, [shared.get("note"), own.get("note")]))
                rows.append(ReportedRow(**{**shared, **own, "note": note or None}))
    return tuple(rows)


def user_rows(store: Path) -> list[ReportedRow]:
    path = store / USER_FILE
    try:
        return [ReportedRow(**row, added_by_user=True) for row in json.loads(path.read_bytes())]
    except FileNotFoundError:
        return []
    except (OSError, ValueError, TypeError) as error:
        cause = str(error).splitlines()[0]
        raise StoreError(f"{path} is damaged ({cause}). Restore it, or remove it.") from error


def reported_rows(store: Path, benchmark: str | None = None) -> list[ReportedRow]:
    """By benchmark, highest first."""
    rows = [e for e in (*shipped_rows(), *user_rows(store)) if benchmark in (None, e.benchmark)]
    return sorted(rows, key=lambda row: (row.benchmark, -row.accuracy, row.name))


def add_rows(store: Path, rows: Iterable[ReportedRow]) -> None:
    """A row replaces the user's earlier one of the same name and benchmark."""
    with _editing(store) as kept:
        kept[:] = {(row.benchmark, row.name): row for row in (*kept, *rows)}.values()


def remove_rows(store: Path, name: str, benchmark: str | None = None) -> int:
    with _editing(store) as kept:
        removable = [row for row in kept if benchmark in (None, row.benchmark)]
        removed = [row for row in removable if row.name == name]
        if not removed:
            raise unknown_name("reported row of yours", name, {row.name for row in removable})
        kept[:] = [row for row in kept if row not in removed]
    return len(removed)


@contextmanager
def _editing(store: Path) -> Iterator[list[ReportedRow]]:
    with writing_to(store):
        store.mkdir(parents=True, exist_ok=True)
        with FileLock(store / f".{USER_FILE}.lock"):
            rows = user_rows(store)
            yield rows
            stored = [row.model_dump(exclude={"added_by_user"}) for row in rows]
            write_bytes(store / USER_FILE, json.dumps(stored, indent=2).encode())


def reported_table(rows: Sequence[ReportedRow]) -> pd.DataFrame:
    records = [
        row.model_dump()
        | dict(zip(("ci_low", "ci_high"), row.ci or (None, None), strict=True))
        | {"origin": "reported", "not_comparable": ", ".join(row.not_comparable)}
        for row in rows
    ]
    return pd.DataFrame(records, columns=list(_COLUMNS)).astype(_COLUMNS)


def reported_caveats(rows: Sequence[ReportedRow]) -> list[str]:
    used = {dimension for row in rows for dimension in row.not_comparable}
    quoted = "Reported rows are quoted from their sources. None was rerun, and none is ranked."
    return [quoted, *(f"Not comparable on {e}: {DIMENSIONS[e]}." for e in DIMENSIONS if e in used)]
