"""Orders runs within the groups that may be ranked together."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, cast

import numpy as np

from recallboard_store.display import count
from recallboard_store.metrics.history_totals import unpack
from recallboard_store.metrics.retrieval import is_retrieval
from recallboard_store.metrics.summary import control_of
from recallboard_store.query.index import RunEntry
from recallboard_store.results import Control, Place, RankedSummary, Summary, copied
from recallboard_store.stats import ranking
from recallboard_store.stats.paired import MIN_HISTORIES

# What each front weighs against the primary metric.
_FRONTS = {"pareto": ("usd", "p50_ms"), "pareto_cost": ("usd",), "pareto_latency": ("p50_ms",)}
_UNRANKED = cast(RankedSummary, dict.fromkeys(Place.__annotations__))


def to_rank_by_session(summaries: Iterable[Summary]) -> set[str]:
    """The ids of the retrieval-only runs that share a group with one that has no turn recall."""
    runs = [run for run in summaries if is_retrieval(run["primary"]["metric"])]
    groups = {run["group"] for run in runs if run["retrieval_level"] == "session"}
    return {run["run_id"] for run in runs if run["group"] in groups}


def ranking_groups(entries: Iterable[RunEntry]) -> list[list[RunEntry]]:
    """Group by group, best first, and then the controls and unfinished runs."""
    groups: dict[str, list[RunEntry]] = defaultdict(list)
    for entry in entries:
        groups[entry.summary["group"]].append(entry)
    return [sorted(group, key=_run_order) for group in sorted(groups.values(), key=_group_order)]


def rank(entries: Iterable[RunEntry]) -> list[RankedSummary]:
    """Summaries with their `rank`, `band` and Pareto marks, which are null when unranked."""
    return [row for group in ranking_groups(entries) for row in _rank_group(group)]


def ranked_value(entry: RunEntry) -> float | None:
    value = entry.summary["primary"]["value"]
    return round(value, 12) if value is not None and entry.summary["status"] == "complete" else None


def pairable(entries: Sequence[RunEntry]) -> list[RunEntry]:
    """The largest set of runs that agree on which cases share a history; nearly always all."""
    [(usual, _)] = Counter(entry.totals["pairing"] for entry in entries).most_common(1)
    return [entry for entry in entries if entry.totals["pairing"] == usual]


def _group_order(group: list[RunEntry]) -> tuple[str, int, int, str]:
    first = group[0].summary
    return first["benchmark"], -len(group), -first["n"], first["group"]


def _run_order(entry: RunEntry) -> tuple[bool, bool, float, str]:
    value = ranked_value(entry)
    return value is None, bool(_control(entry.summary)), -(value or 0), entry.summary["run_id"]


def _control(summary: Summary) -> Control | None:
    """Summaries that earlier releases published do not say."""
    return summary.get("control") or control_of(summary["memory"], summary["origin"])


def _unranked(summary: Summary) -> RankedSummary:
    row = copied(RankedSummary, summary)
    row.update(_UNRANKED)
    row["control"] = _control(summary)
    return row


def _rank_group(group: list[RunEntry]) -> list[RankedSummary]:
    rows = {entry: _unranked(entry.summary) for entry in group}
    scored = {entry: value for entry in group if (value := ranked_value(entry)) is not None}
    ranked = [entry for entry in scored if not rows[entry]["control"]]
    if not ranked:
        return list(rows.values())
    bands, why_none = _banded(ranked)
    first_place: dict[float, int] = {}
    leaders: dict[int, str] = {}
    for place, entry in enumerate(ranked, 1):
        row = rows[entry]
        row["rank"] = first_place.setdefault(scored[entry], place)
        if band := bands.get(entry):
            row["band"], row["band_leader"] = band, leaders.setdefault(band, row["run_id"])
        else:
            row["band_note"] = why_none
    _mark_fronts([rows[entry] for entry in scored], list(scored.values()))
    return list(rows.values())


def _banded(ranked: Sequence[RunEntry]) -> tuple[dict[RunEntry, int], str]:
    """The band of each run that has one, and why the others have none."""
    paired = pairable(ranked)
    sizes = paired[0].totals["sizes"]
    if (histories := len(unpack(sizes))) < MIN_HISTORIES:
        return {}, (
            f"No bands: the test needs {MIN_HISTORIES} histories, and these cases have "
            f"{count(histories, 'history')}. The order is untested."
        )
    found = _bands(tuple(entry.totals["sums"] for entry in paired), sizes)
    why_none = "No band: its cases fall into other histories than those of the other runs."
    return dict(zip(paired, found, strict=True)), why_none


@lru_cache(maxsize=64)
def _bands(sums: tuple[str, ...], sizes: str) -> list[int]:
    return ranking.bands(np.stack([unpack(each) for each in sums]), unpack(sizes))


def _mark_fronts(rows: list[Any], values: list[float]) -> None:
    """A run with an unknown figure is neither on nor off a front that weighs that figure."""
    columns = {key: np.array([row[key] for row in rows], dtype=float) for key in _FRONTS["pareto"]}
    # A control costs next to nothing, and would push real memories off the front.
    usable = np.array([not row["control"] for row in rows])
    for name, keys in _FRONTS.items():
        weighed = [columns[key].round(12) for key in keys if not np.isnan(columns[key]).all()]
        if weighed:
            costs = np.column_stack([np.negative(values), *weighed])
            known = ~np.isnan(costs).any(axis=1)
            front = np.zeros(len(rows), dtype=np.bool_)
            front[known & usable] = ranking.pareto_front(costs[known & usable])
            for place in np.flatnonzero(known).tolist():
                rows[place][name] = bool(front[place])
