"""Totals by run, history and any case column, from one query over the runs' Parquet files."""

import base64
import hashlib
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self, TypedDict

import numpy as np
from numpy.typing import NDArray

from recallboard_store.stats.intervals import Floats
from recallboard_store.view import Source, View, querying

# The view's columns that are averaged over a case's repeats before they are added up.
_RATES = ("value", "accuracy", "grade", "audited")


class Rates(NamedTuple):
    """A value for each case, and each cluster's sum and number of cases."""

    values: Floats
    sums: Floats
    sizes: Floats


class Totals(TypedDict):
    """The primary metric by cluster: enough to pair runs without opening their cases."""

    # Equal for runs of one case set whose cases fall into the same clusters: their sums line up.
    pairing: str
    # Compressed, so that thousands of cached runs load quickly.
    sums: str
    sizes: str


def pack(sums: Floats, sizes: Floats, first_cases: Iterable[str]) -> Totals:
    """Of clusters in the order of their first cases' ids."""
    texts = [base64.b64encode(zlib.compress(each.tobytes())).decode() for each in (sums, sizes)]
    pairing = hashlib.sha256("\n".join([texts[1], *first_cases]).encode()).hexdigest()[:16]
    return Totals(pairing=pairing, sums=texts[0], sizes=texts[1])


def unpack(packed: str) -> Floats:
    return np.frombuffer(zlib.decompress(base64.b64decode(packed)), dtype=np.float64)


@dataclass(frozen=True)
class Slice:
    """Some cases of one run, as a row of totals for each history and part."""

    view: View
    names: list[str]
    totals: Floats
    # Each row's `part`, `history` and `cluster`, its `first` case id, and its lists.
    columns: dict[str, NDArray[Any]]

    @cached_property
    def total(self) -> dict[str, float]:
        return dict(zip(self.names, self.totals.sum(axis=0).tolist(), strict=True))

    def where(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> Self:
        columns = {name: column[rows] for name, column in self.columns.items()}
        return type(self)(self.view, self.names, self.totals[rows], columns)

    def parts(self) -> dict[str, Self]:
        """In the order of their names. Rows that belong to no part are left out."""
        part = self.columns["part"]
        return {name: self.where(part == name) for name in sorted(set(part.tolist()) - {None})}

    def in_parts(self) -> Self:
        return self.where(np.array([each is not None for each in self.columns["part"]], np.bool_))

    def column(self, name: str) -> Floats:
        return self.totals[:, self.names.index(name)]

    def by_cluster(self, name: str) -> Floats:
        return np.bincount(self.columns["cluster"], self.column(name)).astype(np.float64)

    def distinct(self, column: str) -> int:
        """How many histories, or clusters, have a case that counts."""
        return int(np.count_nonzero(np.bincount(self.columns[column], self.column("n"))))

    def listed(self, name: str) -> NDArray[Any]:
        values: NDArray[Any] = np.concatenate([*self.columns[name]] or [np.empty(0)])
        return values[~np.isnan(values)] if values.dtype == np.float64 else values

    def rates(self, name: str = "value") -> Rates:
        sizes = self.by_cluster(f"{name}_n")
        return Rates(self.listed(name), self.by_cluster(name)[sizes > 0], sizes[sizes > 0])

    def packed(self) -> Totals:
        _, sums, sizes = self.rates()
        starts = np.unique(self.columns["cluster"], return_index=True)[1]
        return pack(sums, sizes, self.columns["first"][starts])


def rows_where(condition: str) -> str:
    """An aggregate. DuckDB adds this up several times faster than a count with a FILTER."""
    return f"sum(if({condition}, 1, 0)::DOUBLE)"


def cases_where(view: View, condition: str) -> str:
    """An aggregate: how many cases meet the condition in any of their repeats."""
    if view.repeats == 1:
        return rows_where(condition)
    return f"count(DISTINCT case_id) FILTER ({condition})"


def numbers(expression: str) -> str:
    """An aggregate: the values themselves. `Slice.listed` drops the NaN that stands for null."""
    return f"list(coalesce({expression}, 'NaN'))"


def slices(
    source: Source,
    view: View,
    by: str,
    sums: Mapping[str, str] = {},
    lists: Mapping[str, str] = {},
) -> list[Slice]:
    """A slice for each run of `source`, in parts by the SQL expression `by`.

    Beside `n` and the rates, each row holds the aggregates in `sums` and `lists`.
    """
    once, window, varies = "{0}", "", "false"
    if view.repeats > 1:
        once = "if(row_number() OVER repeats = 1, avg({0}) OVER repeats, NULL)"
        window = "WINDOW repeats AS (PARTITION BY run, part, case_id)"
        varies = "count(DISTINCT value) FILTER (status <> 'pending') OVER repeats > 1"
    sums = {"n": cases_where(view, "counted"), "unstable": cases_where(view, "varies"), **sums}
    for name in _RATES:
        sums |= {name: f"sum(case_{name})", f"{name}_n": f"count(case_{name})"}
    resampled = {"value": True, "accuracy": view.metric != "accuracy"}
    resampled["audited"] = view.errata is not None
    lists = {name: numbers(f"case_{name}") for name, needed in resampled.items() if needed} | dict(
        lists
    )
    averaged = ", ".join(f"{once.format(name)} AS case_{name}" for name in _RATES)
    added = [f"coalesce({sql}, 0)::DOUBLE AS sum_{at}" for at, sql in enumerate(sums.values())]
    added += [f"coalesce({sql}, []) AS list_{name}" for name, sql in lists.items()]
    query = f"""
        SELECT run, part, cluster, history_id AS history, min(case_id) AS first, {", ".join(added)}
        FROM (
            SELECT *, {varies} AS varies, {averaged}
            FROM (SELECT *, ({by})::VARCHAR AS part FROM ({view.sql()})) {window}
        )
        GROUP BY run, part, cluster, history_id
    """
    with querying(source, "cases", query) as result:
        found: dict[str, Any] = result.fetchnumpy()
    totals = np.column_stack([found.pop(f"sum_{at}") for at in range(len(sums))])
    found["part"] = np.array(found["part"].tolist(), dtype=object)
    runs, count = found.pop("run"), len(source) if isinstance(source, Sequence) else 1
    columns = {name.removeprefix("list_"): column for name, column in found.items()}
    everything = Slice(view, list(sums), totals, columns)
    return [_in_order(everything.where(runs == run)) for run in range(count)]


def _in_order(run: Slice) -> Slice:
    """By first case and not by name, so that runs pair whatever they call their histories."""
    run = run.where(np.argsort(run.columns["first"], kind="stable"))
    for column in ("cluster", "history"):
        places: dict[str, int] = {}
        numbered = [places.setdefault(name, len(places)) for name in run.columns[column].tolist()]
        run.columns[column] = np.array(numbered, dtype=np.intp)
    return run
