"""A paper's main table: a row for each method, and a column for each benchmark or category."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Literal, TypedDict

import numpy as np

from recallboard_store.index import RunEntry
from recallboard_store.leaderboard import ranked_value
from recallboard_store.metrics.cases import Totals, unpack
from recallboard_store.results import Figures
from recallboard_store.stats import paired
from recallboard_store.stats import paired as ranking

# Method → its runs, one for each seed.
Runs = Mapping[str, Sequence[RunEntry]]


class Column(TypedDict):
    # The leaderboard's group.
    key: str
    title: str
    benchmark: str
    category: str | None
    metric: str
    n: int


class Cell(TypedDict):
    mean: float
    # The sample standard deviation over seeds. None with one seed.
    sd: float | None
    seeds: int
    run_ids: list[str]
    mark: Literal["best", "tied"] | None


class Row(TypedDict):
    name: str
    kind: Literal["measured", "imported", "control"]
    cells: list[Cell | None]


class PublishedRow(TypedDict):
    name: str
    source: str
    cells: list[float | None]


class MainTable(TypedDict):
    columns: list[Column]
    rows: list[Row]
    reported: list[PublishedRow]
    notes: list[str]


def main_table(
    runs: Mapping[str, Runs],
    *,
    by_category: bool = False,
    order: Sequence[str] = (),
) -> MainTable:
    """`runs` is by column title. Unfinished runs are left out. `order` is that of the rows."""
    columns: list[Column] = []
    cells: list[dict[str, Cell]] = []
    kinds: dict[str, Literal["measured", "imported", "control"]] = {}
    notes: list[str] = []
    for title, given in runs.items():
        scored = {
            name: [e for e in each if ranked_value(e) is not None] for name, each in given.items()
        }
        if not (methods := {name: each for name, each in scored.items() if each}):
            continue
        kinds |= {name: _kind(each[0]) for name, each in methods.items()}
        [(group, _)] = Counter(each[0].summary["group"] for each in methods.values()).most_common(1)
        usual = next(each[0] for each in methods.values() if each[0].summary["group"] == group)
        for category in (None, *(usual.summary["by_category"] if by_category else ())):
            if (figures := _figures(usual, category)) is None:
                continue
            columns.append(
                Column(
                    key=group,
                    title=title,
                    benchmark=usual.summary["benchmark"],
                    category=category,
                    metric=figures["primary"]["metric"],
                    n=figures["primary"]["n"],
                )
            )
            cells.append(_cells(methods, columns[-1], usual, notes))
    names = [name for name in dict.fromkeys([*order, *kinds]) if name in kinds]
    names.sort(key=lambda name: kinds[name] == "control")
    rows = [
        Row(name=name, kind=kinds[name], cells=[at.get(name) for at in cells]) for name in names
    ]
    return MainTable(columns=columns, rows=rows, reported=[], notes=list(dict.fromkeys(notes)))


def _kind(entry: RunEntry) -> Literal["measured", "imported", "control"]:
    return "control" if entry.summary["control"] else entry.summary["origin"]


def _figures(entry: RunEntry, category: str | None) -> Figures | None:
    found = entry.summary if category is None else entry.summary["by_category"].get(category)
    return found if found and found["primary"]["value"] is not None else None


def _totals(entry: RunEntry, category: str | None) -> Totals:
    return entry.totals if category is None else entry.category_totals[category]


def _cells(methods: Runs, column: Column, usual: RunEntry, notes: list[str]) -> dict[str, Cell]:
    category, title = column["category"], column["title"]
    like = _totals(usual, category)
    cells, sums = {}, {}
    for name, entries in methods.items():
        primaries = [each["primary"] for entry in entries if (each := _figures(entry, category))]
        if len(primaries) < len(entries):
            continue
        if (metric := primaries[0]["metric"]) != column["metric"]:
            notes.append(f"{name} is left out of {title}, because it is scored by {metric}.")
            continue
        values = [each["value"] or 0.0 for each in primaries]
        cells[name] = Cell(
            mean=fmean(values),
            sd=stdev(values) if len(values) > 1 else None,
            seeds=len(values),
            run_ids=[entry.summary["run_id"] for entry in entries],
            mark=None,
        )
        totals = [_totals(entry, category) for entry in entries]
        same_cases = all(each["pairing"] == like["pairing"] for each in totals)
        if not same_cases or any(each.summary["group"] != column["key"] for each in entries):
            notes.append(f"{name} is not ranked in {title}, because its cases or its judge differ.")
        elif _kind(entries[0]) != "control":
            sums[name] = np.mean([unpack(each["sums"]) for each in totals], axis=0)
    if len(sums) < 2 or not any(cells[name]["mean"] for name in sums):
        return cells
    ranked, sizes = sorted(sums, key=lambda name: -cells[name]["mean"]), unpack(like["sizes"])
    if len(sizes) >= paired.MIN_HISTORIES:
        bands = ranking.bands(np.stack([sums[name] for name in ranked]), sizes)
    else:
        bands = [0] * len(ranked)
        # A category has no more histories than its benchmark, whose note then covers it.
        whole_is_tested = len(unpack(usual.totals["sizes"])) >= paired.MIN_HISTORIES
        place = f"{title}, {category}" if category and whole_is_tested else title
        notes.append(f"{place} has too few histories to test, so its best may be best by chance.")
    for name, band in zip(ranked, bands, strict=True):
        is_best = cells[ranked[0]]["mean"] - cells[name]["mean"] <= paired.TIE
        cells[name]["mark"] = "best" if is_best else "tied" if band == 1 else None
    return cells
