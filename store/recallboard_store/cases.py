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
from recallboard_store.stats.intervals import Floats
from recallboard_store.view import CITING, View, querying

if TYPE_CHECKING:
    import pandas as pd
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

    def in_categories(self, chosen: Collection[str]) -> Self:
        """`chosen` may name levels of facts too."""
        if not facts.levels_in(chosen):
            return self.where(self.among("category", chosen))
        return self.where(*self.viewed(self.view, f"({facts.condition(chosen)}) IS TRUE"))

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

    def values(self, metric: str | None = None) -> Floats:
        """Of the primary metric, unless another is named. NaN for a row that has none."""
        [values] = self.viewed(self.view._replace(metric=metric or self.view.metric), "value")
        return cast(Floats, np.ma.filled(values, np.nan))

    @property
    def cluster(self) -> str:
        """The column whose values the statistics take as independent of each other."""
        return "history_id" if self._all.table["cluster_id"].null_count else "cluster_id"

    def by_case(self, metric: str | None = None) -> "pd.DataFrame":
        """Each tried case with its cluster as `history_id`, and its `value` averaged over repeats.

        `answer` and `repeat` are those of the repeat that lies nearest to that value.
        """
        # A case that has not been tried says nothing about the configuration; an error does.
        tried = self.where(~self.having("pending"))
        about = "case_id", "category", "question", "gold", "answer", "repeat", "context_tokens"
        rows = tried.select(*about).to_pandas()
        rows = rows.assign(history_id=tried.texts(self.cluster), own=tried.values(metric))
        rows = rows.dropna(subset="own")
        rows["value"] = rows.groupby("case_id")["own"].transform("mean")
        nearest = (rows["own"] - rows["value"]).abs().groupby(rows["case_id"], sort=False).idxmin()
        return rows.loc[nearest].drop(columns="own")
