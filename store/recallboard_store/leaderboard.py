"""Orders runs within the groups that may be ranked together."""

from collections import defaultdict
from collections.abc import Iterable

from recallboard_store.index import RunEntry
from recallboard_store.summary import Summary


def rank(entries: Iterable[RunEntry]) -> list[Summary]:
    """Summaries group by group, best first, each with its `rank` (null when unranked)."""
    groups: dict[str, list[RunEntry]] = defaultdict(list)
    for entry in entries:
        groups[entry.summary["group"]].append(entry)
    ordered = sorted(groups.values(), key=_group_order)
    return [row for group in ordered for row in _rank_group(group)]


def _group_order(group: list[RunEntry]) -> tuple[str, int, int, str]:
    first = group[0].summary
    return first["benchmark"], -len(group), -first["n"], first["group"]


def _ranked_value(entry: RunEntry) -> float | None:
    value: float | None = entry.summary["primary"]["value"]
    return round(value, 12) if value is not None and entry.summary["status"] == "complete" else None


def _rank_group(group: list[RunEntry]) -> list[Summary]:
    valued = [(_ranked_value(entry), entry) for entry in group]
    valued.sort(key=lambda pair: (pair[0] is None, -(pair[0] or 0), pair[1].summary["run_id"]))
    first_place: dict[float | None, int | None] = {None: None}
    return [
        {**entry.summary, "rank": first_place.setdefault(value, place)}
        for place, (value, entry) in enumerate(valued, 1)
    ]
