"""A run's cases as NumPy columns, and the per-case values that every figure is computed from."""

import base64
import hashlib
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypedDict, TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recallboard_store.format.manifest import Manifest
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.metrics import retrieval
from recallboard_store.results import Level
from recallboard_store.stats.intervals import Floats, cluster_totals

T = TypeVar("T")
Flags = NDArray[np.bool_]
Places = NDArray[np.intp]


class Cases:
    """Some rows of a cases table. Slices share the columns, so each is converted only once."""

    def __init__(self, table: pa.Table, manifest: Manifest, by_session: bool = False) -> None:
        """`by_session` ranks recall at session level, whatever the memory cites."""
        self.table, self.manifest, self.by_session = table, manifest, by_session
        self.rows: Places = np.arange(len(table))
        self._columns: dict[object, Any] = {}

    @classmethod
    def of(cls, run: StoredRun, table: str = "cases") -> Self:
        return cls(run.table(table), run.manifest)

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, *names: str) -> pa.Table:
        return self.table.select(names).take(self.rows)

    def where(self, keep: Flags | Places) -> Self:
        part = type(self)(self.table, self.manifest, self.by_session)
        part.rows, part._columns = self.rows[keep], self._columns
        return part

    def _once(self, key: object, make: Callable[[], T]) -> T:
        if key not in self._columns:
            self._columns[key] = make()
        return cast(T, self._columns[key])

    def _column(self, name: str) -> Floats:
        """Of the whole run, whichever rows these are."""
        return self._once(
            name, lambda: cast(Floats, self.table[name].cast(pa.float64()).to_numpy())
        )

    def floats(self, name: str) -> Floats:
        """NaN where null."""
        return self._column(name)[self.rows]

    def flags(self, name: str) -> Flags:
        return np.asarray(self.floats(name) == 1)

    def _coded(self, name: str) -> tuple[list[str], Places]:
        def code() -> tuple[list[str], Places]:
            column = self.table[name].combine_chunks()
            names = pc.unique(column).sort()
            return names.to_pylist(), pc.index_in(column, names).to_numpy().astype(np.intp)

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

    def lengths(self, name: str) -> Floats:
        """Of a list column. NaN where null."""
        column: Floats = pc.list_value_length(self.table[name]).cast(pa.float64()).to_numpy()
        return column[self.rows]

    def distinct(self, name: str = "case_id") -> int:
        return int(np.count_nonzero(np.bincount(self.codes(name))))

    def by_category(self) -> dict[str, Self]:
        names, codes = self._coded("category")
        return {names[code]: self.where(codes == code) for code in np.unique(codes).tolist()}

    @cached_property
    def scored(self) -> Self:
        """Without the cases that need an ability the memory lacks."""
        return self.where(~self.having("unsupported"))

    @property
    def judged(self) -> bool:
        """False for a retrieval-only run, and for an import that holds no verdicts."""
        return self.manifest.primary != "recall" and self.manifest.has_verdicts

    @property
    def ranked(self) -> bool:
        """False for a run whose memory returns no source ids, or one unranked text."""

        def cites_turns() -> bool:
            returned = self._column("turns_returned")[~np.isnan(self._column("recalled"))]
            return bool((returned > 0).any() or (len(returned) and not np.isnan(returned).any()))

        has_sources = self.cites_sessions or self._once("ranked", cites_turns)
        return self.manifest.top_k is not None and has_sources

    @property
    def cites_sessions(self) -> bool:
        """Whether the run recalled texts that name a session but hold none of its turns."""
        return bool((self._column("session_only") > 0).any())

    @property
    def cluster(self) -> str:
        """The column whose values the statistics take as independent of each other."""
        named = "cluster_id" in self.table.column_names and not self.table["cluster_id"].null_count
        return "cluster_id" if named else "history_id"

    @property
    def metric(self) -> str:
        """What the run is ranked and compared by."""
        if self.manifest.primary != "recall":
            return self.manifest.primary
        by_session = self.by_session or self.cites_sessions
        return primary_name(self.manifest, "session" if by_session else "turn")

    def rank_metric(self, name: str, k: int, level: Level = "turn") -> Floats:
        """A retrieval metric of each row. NaN where there is no gold evidence or no ranking."""

        def patterns() -> tuple[list[tuple[tuple[int, ...], int]], Places]:
            # Most rows share their pattern of ranks, so each pattern is scored once.
            seen: dict[tuple[tuple[int, ...], int], int] = {}
            columns = (
                self.table[each].to_pylist() for each in (f"{level}_ranks", f"gold_{level}s")
            )
            codes = [
                seen.setdefault((tuple(ranks or ()), gold or 0), len(seen))
                for ranks, gold in zip(*columns, strict=True)
            ]
            return list(seen), np.array(codes, dtype=np.intp)

        def scores() -> Floats:
            known, codes = self._once(level, patterns)
            metric = retrieval.RANK_METRICS[name]
            ranked = self.ranked and not (level == "turn" and self.cites_sessions)
            found = [metric(ranks, gold, k) if gold and ranked else np.nan for ranks, gold in known]
            return np.array(found, dtype=np.float64)[codes]

        return self._once((level, name, k), scores)[self.rows]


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


def primary_name(manifest: Manifest, level: Level = "turn") -> str:
    if manifest.primary == "recall":
        return retrieval.recall_name(level, retrieval.headline_cutoff(manifest.top_k))
    return manifest.primary


def row_values(cases: Cases, metric: str) -> Floats:
    """`accuracy`, `score` or `recall@K`: 0 for an error or a pending case; NaN if it has none."""
    if recall := retrieval.parse_recall(metric):
        values = cases.rank_metric("recall", recall[1], recall[0])
    elif metric == "score":
        values = np.nan_to_num(cases.floats("score"))
    else:
        values = np.nan_to_num(cases.floats("correct"))
        values = values if cases.judged else np.full(len(cases), np.nan)
    return np.where(cases.having("unsupported"), np.nan, values)


def values_of(cases: Cases, metric: str | None = None) -> CaseValues:
    """Of the primary metric, unless another is named."""
    return per_case(cases, row_values(cases, metric or cases.metric))


class Totals(TypedDict):
    # Equal for runs of one case set whose cases fall into the same histories: their sums line up.
    pairing: str
    # Compressed, so that thousands of cached runs load quickly.
    sums: str
    sizes: str


def pack_totals(cases: Cases) -> Totals:
    values = values_of(cases)
    sums, sizes = (
        base64.b64encode(zlib.compress(each.tobytes())).decode() for each in values.history_totals()
    )
    layout = np.stack([values.cases.codes("case_id"), values.cases.codes(cases.cluster)])
    return Totals(pairing=hashlib.sha256(layout.tobytes()).hexdigest()[:16], sums=sums, sizes=sizes)


def unpack(packed: str) -> Floats:
    return np.frombuffer(zlib.decompress(base64.b64decode(packed)), dtype=np.float64)
