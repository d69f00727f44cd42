"""One run's rows as NumPy columns, for work on single cases. `slices` has the totals."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from recallboard_store import facts
from recallboard_store.format.manifest import Manifest
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.slices import Totals, slices
from recallboard_store.stats.intervals import Floats, cluster_totals
from recallboard_store.view import CITING, View, querying
from recallboard_store.view import primary_name as primary_name

if TYPE_CHECKING:
    import pyarrow as pa

Flags = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Cases:
    table: "pa.Table"
    manifest: Manifest
    # All of the run's rows, where these are only some.
    whole: "Cases | None" = None

    @classmethod
    def of(cls, run: StoredRun, table: str = "cases", *, with_facts: bool = False) -> Self:
        return cls(facts.cases_with_facts(run) if with_facts else run.table(table), run.manifest)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def _all(self) -> "Cases":
        return self if self.whole is None else self.whole

    def select(self, *names: str) -> "pa.Table":
        return self.table.select(names)

    def where(self, keep: Flags | NDArray[np.intp]) -> Self:
        rows = self.table.take(np.arange(len(self))[keep])
        return type(self)(rows, self.manifest, self._all)

    def floats(self, name: str) -> Floats:
        """NaN where null."""
        return cast(Floats, self.table[name].cast("float64").to_numpy())

    def flags(self, name: str) -> Flags:
        return np.asarray(self.floats(name) == 1)

    def texts(self, name: str) -> list[str]:
        return cast(list[str], self.table[name].to_pylist())

    def among(self, name: str, wanted: Collection[str]) -> Flags:
        return np.fromiter(map(set(wanted).__contains__, self.texts(name)), np.bool_, len(self))

    def having(self, status: str) -> Flags:
        return self.among("status", (status,))

    def entries(self, name: str) -> Iterator[tuple[int, str, Any]]:
        """Each (place, key, value) of a map column."""
        for place, pairs in enumerate(self.table[name].to_pylist()):
            yield from ((place, key, value) for key, value in pairs or ())

    def by_category(self) -> dict[str, Self]:
        names = sorted(set(self.texts("category")))
        return {name: self.where(self.among("category", [name])) for name in names}

    @property
    def failed(self) -> list[str]:
        """The ids of the cases with an error in any repeat."""
        return list(dict.fromkeys(self.where(self.having("error")).texts("case_id")))

    @cached_property
    def scored(self) -> Self:
        """Without the cases that need an ability that the memory or the judge lacks."""
        return self.where(~self.having("unsupported"))

    @cached_property
    def view(self) -> View:
        """Of the whole run, whichever rows these are."""
        if self.whole is not None:
            return self.whole.view
        if not self.manifest.top_k:
            return View.of(self.manifest)
        query = f"SELECT {', '.join(CITING.values())} FROM stored"
        with querying(self.table, "cases", query) as result:
            return View.of(self.manifest, dict(zip(CITING, result.fetchall()[0], strict=True)))

    def viewed(self, view: View, *columns: str) -> list[Any]:
        """Columns of the view as arrays, masked where they are null."""
        query = f"SELECT {', '.join(columns)} FROM ({view.sql()})"
        with querying(self.table, "cases", query) as result:
            return list(result.fetchnumpy().values())

    @property
    def judged(self) -> bool:
        return View.of(self.manifest).judged

    @property
    def cluster(self) -> str:
        """The column whose values the statistics take as independent of each other."""
        table = self._all.table
        named = "cluster_id" in table.column_names and not table["cluster_id"].null_count
        return "cluster_id" if named else "history_id"


@dataclass(frozen=True)
class CaseValues:
    """One value per case, averaged over repeats, in the order of the case ids."""

    values: Floats
    # Each case's first row.
    cases: Cases

    def history_totals(self) -> tuple[Floats, Floats]:
        """Each history's, or cluster's, sum and number of cases, in the order of their ids."""
        return cluster_totals(self.values, self.cases.texts(self.cases.cluster))


def per_case(cases: Cases, by_row: Floats) -> CaseValues:
    """Rows that are NaN are left out."""
    known = ~np.isnan(by_row)
    cases = cases.where(known)
    _, first, codes = np.unique(cases.texts("case_id"), return_index=True, return_inverse=True)
    return CaseValues(np.bincount(codes, by_row[known]) / np.bincount(codes), cases.where(first))


def row_values(cases: Cases, metric: str | None = None) -> Floats:
    """Of the primary metric, unless another is named. NaN for a row that has none."""
    [values] = cases.viewed(cases.view._replace(metric=metric or cases.view.metric), "value")
    return cast(Floats, np.ma.filled(values, np.nan))


def values_of(cases: Cases, metric: str | None = None) -> CaseValues:
    return per_case(cases, row_values(cases, metric))


def pack_totals(cases: Cases) -> Totals:
    return slices(cases.table, cases.view, "NULL")[0].packed()
