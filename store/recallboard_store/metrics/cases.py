"""One run's rows as NumPy columns, for work on single cases. `slices` has the totals."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from recallboard_store.facts import cases_with_facts
from recallboard_store.format.manifest import Manifest
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.metrics.view import CITING, View, querying
from recallboard_store.metrics.view import primary_name as primary_name
from recallboard_store.slices import Totals, slices
from recallboard_store.stats.intervals import Floats, cluster_totals

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")
Flags = NDArray[np.bool_]
Places = NDArray[np.intp]


class Cases:
    """Some rows of a cases table. Slices share the columns, so each is converted only once."""

    def __init__(self, table: "pa.Table", manifest: Manifest) -> None:
        self.table, self.manifest = table, manifest
        self.rows: Places = np.arange(len(table))
        self._columns: dict[object, Any] = {}

    @classmethod
    def of(cls, run: StoredRun, table: str = "cases", *, with_facts: bool = False) -> Self:
        return cls(cases_with_facts(run) if with_facts else run.table(table), run.manifest)

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, *names: str) -> "pa.Table":
        return self.table.select(names).take(self.rows)

    def where(self, keep: Flags | Places) -> Self:
        part = type(self)(self.table, self.manifest)
        part.rows, part._columns = self.rows[keep], self._columns
        return part

    def _once(self, key: object, make: Callable[[], T]) -> T:
        if key not in self._columns:
            self._columns[key] = make()
        return cast(T, self._columns[key])

    def _column(self, name: str) -> Floats:
        """Of the whole run, whichever rows these are."""
        return self._once(name, lambda: cast(Floats, self.table[name].cast("float64").to_numpy()))

    def floats(self, name: str) -> Floats:
        """NaN where null."""
        return self._column(name)[self.rows]

    def flags(self, name: str) -> Flags:
        return np.asarray(self.floats(name) == 1)

    def _coded(self, name: str) -> tuple[list[str], Places]:
        def code() -> tuple[list[str], Places]:
            coded = self.table[name].combine_chunks().dictionary_encode()
            names, places = np.unique(np.array(coded.dictionary, object), return_inverse=True)
            return names.tolist(), places[coded.indices.to_numpy()]

        names, codes = self._once(("coded", name), code)
        return names, codes[self.rows]

    def codes(self, name: str) -> Places:
        """A text column as numbers that keep its alphabetical order."""
        return self._coded(name)[1]

    def texts(self, name: str) -> list[str]:
        names, codes = self._coded(name)
        return [names[code] for code in codes.tolist()]

    def among(self, name: str, wanted: Collection[str]) -> Flags:
        if not wanted:
            return np.zeros(len(self), dtype=np.bool_)
        names, codes = self._coded(name)
        return np.array([each in wanted for each in names], dtype=np.bool_)[codes]

    def having(self, status: str) -> Flags:
        return self.among("status", (status,))

    def entries(self, name: str) -> Iterator[tuple[int, str, Any]]:
        """Each (place, key, value) of a map column."""
        if self._once(("filled", name), lambda: any(len(m.keys) for m in self.table[name].chunks)):
            maps = self._once(name, self.table[name].to_pylist)
            for place, row in enumerate(self.rows.tolist()):
                yield from ((place, key, value) for key, value in maps[row] or ())

    def distinct(self, name: str = "case_id") -> int:
        return int(np.count_nonzero(np.bincount(self.codes(name))))

    def by_category(self) -> dict[str, Self]:
        names, codes = self._coded("category")
        return {names[code]: self.where(codes == code) for code in np.unique(codes).tolist()}

    @cached_property
    def scored(self) -> Self:
        """Without the cases that need an ability the memory lacks."""
        return self.where(~self.having("unsupported"))

    @cached_property
    def view(self) -> View:
        """Of the whole run, whichever rows these are."""

        def read() -> View:
            query = f"SELECT {', '.join(CITING.values())} FROM stored"
            with querying(self.table, "cases", query) as result:
                return View.of(self.manifest, dict(zip(CITING, result.fetchall()[0], strict=True)))

        return self._once("view", read) if self.manifest.top_k else View.of(self.manifest)

    def viewed(self, view: View, *names: str) -> dict[str, NDArray[Any]]:
        """Columns of the view, masked where they are null."""

        def read() -> dict[str, Any]:
            query = f"SELECT {', '.join(names)} FROM ({view.sql()})"
            with querying(self.table, "cases", query) as result:
                return result.fetchnumpy()

        return {name: each[self.rows] for name, each in self._once((view, names), read).items()}

    @property
    def judged(self) -> bool:
        return View.of(self.manifest).judged

    @property
    def cluster(self) -> str:
        """The column whose values the statistics take as independent of each other."""
        named = "cluster_id" in self.table.column_names and not self.table["cluster_id"].null_count
        return "cluster_id" if named else "history_id"


@dataclass(frozen=True)
class CaseValues:
    """One value per case, averaged over repeats, in the order of the case ids."""

    values: Floats
    # Each case's first row.
    cases: Cases

    def __len__(self) -> int:
        return len(self.values)

    @property
    def mean(self) -> float | None:
        return float(self.values.mean()) if len(self) else None

    def history_totals(self) -> tuple[Floats, Floats]:
        """Each history's, or cluster's, sum and number of cases, in the order of their ids."""
        return cluster_totals(self.values, self.cases.codes(self.cases.cluster))


def per_case(cases: Cases, by_row: Floats) -> CaseValues:
    """Rows that are NaN are left out."""
    known = ~np.isnan(by_row)
    cases = cases.where(known)
    _, first, codes = np.unique(cases.codes("case_id"), return_index=True, return_inverse=True)
    return CaseValues(np.bincount(codes, by_row[known]) / np.bincount(codes), cases.where(first))


def row_values(cases: Cases, metric: str | None = None) -> Floats:
    """Of the primary metric, unless another is named. NaN for a row that has none."""
    view = cases.view._replace(metric=metric) if metric else cases.view
    return cast(Floats, np.ma.filled(cases.viewed(view, "value")["value"], np.nan))


def values_of(cases: Cases, metric: str | None = None) -> CaseValues:
    return per_case(cases, row_values(cases, metric))


def pack_totals(cases: Cases) -> Totals:
    return slices(cases.table.take(cases.rows), cases.view, "NULL")[0].packed()
