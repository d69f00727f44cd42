"""Per-case values: what every mean, interval and comparison is computed from.

Each function returns one value per case, indexed by (history id, case id) and averaged over
repeats. An error or a pending case is 0; a case that the metric does not apply to is left out.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from recallboard_store import retrieval
from recallboard_store.manifest import Manifest
from recallboard_store.stats.intervals import Floats, cluster_totals

Level = Literal["turn", "session"]


def floats(column: pd.Series) -> Floats:
    values: Floats = column.to_numpy(dtype=np.float64, na_value=np.nan)
    return values


def plain_rows(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows as JSON values: no NaN, NA or arrays."""
    maps = [name for name in ("metrics", "tags") if name in frame]
    rows: list[dict[str, Any]] = pa.Table.from_pandas(
        frame.drop(columns=maps), preserve_index=False
    ).to_pylist()
    for name in maps:
        for row, value in zip(rows, frame[name], strict=True):
            row[name] = dict(value or {})
    return rows


def scored(cases: pd.DataFrame) -> pd.DataFrame:
    """Without the cases that need an ability the memory lacks."""
    supported = cases["status"] != "unsupported"
    return cases if supported.all() else cases[supported]


def per_case(cases: pd.DataFrame, values: Floats) -> pd.Series:
    index = pd.MultiIndex.from_arrays([cases["history_id"], cases["case_id"]])
    series = pd.Series(values, index=index).dropna()
    return series.groupby(level=[0, 1], sort=False).mean() if cases["repeat"].any() else series


def history_totals(values: pd.Series) -> tuple[Floats, Floats]:
    """Each history's sum and number of cases, in the order of the history ids."""
    histories = values.index.levels[0]
    alphabetical = np.argsort(np.argsort(histories.to_numpy()))
    return cluster_totals(values.to_numpy(), alphabetical[values.index.codes[0]])


def correctness(cases: pd.DataFrame) -> pd.Series:
    cases = scored(cases)
    return per_case(cases, np.nan_to_num(floats(cases["correct"])))


def scores(cases: pd.DataFrame) -> pd.Series:
    cases = scored(cases)
    return per_case(cases, np.nan_to_num(floats(cases["score"])))


def has_ranks(cases: pd.DataFrame) -> bool:
    """False for a memory that returns no source ids, or one unranked text."""
    returned = floats(cases["turns_returned"])[cases["recalled"].notna().to_numpy(bool)]
    return bool((returned > 0).any() or (len(returned) and not np.isnan(returned).any()))


def ranks_and_gold(cases: pd.DataFrame, level: Level) -> Iterator[tuple[Sequence[int], int]]:
    gold_counts = np.nan_to_num(floats(cases[f"gold_{level}s"])).astype(int).tolist()
    for ranks, gold in zip(cases[f"{level}_ranks"].tolist(), gold_counts, strict=True):
        yield (tuple(ranks.tolist()) if isinstance(ranks, np.ndarray) else ()), gold


def recall_by_row(cases: pd.DataFrame, k: int) -> Floats:
    ranked = has_ranks(cases)
    values = [
        retrieval.recall(ranks, gold, k) if gold and ranked else np.nan
        for ranks, gold in ranks_and_gold(cases, "turn")
    ]
    return np.array(values, dtype=np.float64)


def recalls(cases: pd.DataFrame, k: int) -> pd.Series:
    cases = scored(cases)
    return per_case(cases, recall_by_row(cases, k))


def primary_name(manifest: Manifest) -> str:
    if manifest.primary == "recall":
        return f"recall@{retrieval.headline_cutoff(manifest.top_k)}"
    return manifest.primary


def primary_values(cases: pd.DataFrame, manifest: Manifest) -> pd.Series:
    """The values that a run is ranked and compared by."""
    if manifest.primary == "recall":
        return recalls(cases, retrieval.headline_cutoff(manifest.top_k))
    return scores(cases) if manifest.primary == "score" else correctness(cases)
