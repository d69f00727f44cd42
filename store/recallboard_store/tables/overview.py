"""A paper's main table: a row for each method, and a column for each benchmark or category."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any, Literal, TypedDict

import numpy as np

from recallboard_store import display
from recallboard_store.caveats import marks_of, ranking_caveats, run_caveats, with_marks
from recallboard_store.errors import unknown_name
from recallboard_store.figures import Column, Row
from recallboard_store.format.manifest import content_hash
from recallboard_store.index import RunEntry
from recallboard_store.leaderboard import ranked_value, ranking_groups
from recallboard_store.reported import ReportedRow, reported_rows
from recallboard_store.results import Figures
from recallboard_store.slices import Totals, unpack
from recallboard_store.stats import paired
from recallboard_store.store import Store, ranked_entries
from recallboard_store.tables import Table
from recallboard_store.view import is_retrieval

TIED = "†"
_PUBLISHED = "Published figures, not rerun"
_SEED_SUFFIX = re.compile(r" \(seed \d+\)")
# Settings that say what a method was run on, and not what it is.
_NOT_THE_METHOD = {
    *("benchmark", "judge", "seed", "method_seed", "sample", "categories", "repeat", "prices"),
}
_FOR_PROGRAMS = (
    *("method", "kind", "marks", "title", "benchmark", "category", "metric", "n", "mean", "sd"),
    *("seeds", "mark", "run_ids", "source"),
)

# Method → its runs, one for each seed.
Runs = Mapping[str, Sequence[RunEntry]]


class Benchmark(TypedDict):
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


class Method(TypedDict):
    name: str
    kind: Literal["measured", "imported", "control"]
    # What sets its runs apart, such as "run by a rival".
    marks: list[str]
    cells: list[Cell | None]


class PublishedRow(TypedDict):
    name: str
    source: str
    cells: list[float | None]


class MainTable(TypedDict):
    columns: list[Benchmark]
    rows: list[Method]
    reported: list[PublishedRow]
    notes: list[str]


def main_table(
    runs: Mapping[str, Runs],
    *,
    by_category: bool = False,
    order: Sequence[str] = (),
) -> MainTable:
    """`runs` is by column title. Unfinished runs are left out. `order` is that of the rows."""
    columns: list[Benchmark] = []
    cells: list[dict[str, Cell]] = []
    kinds: dict[str, Literal["measured", "imported", "control"]] = {}
    marks: dict[str, list[str]] = defaultdict(list)
    notes: list[str] = []
    for title, given in runs.items():
        scored = {
            name: [e for e in each if ranked_value(e) is not None] for name, each in given.items()
        }
        if not (methods := {name: each for name, each in scored.items() if each}):
            continue
        kinds |= {name: _kind(each[0]) for name, each in methods.items()}
        for name, entries in methods.items():
            found = (mark for entry in entries for mark in marks_of(entry.summary))
            marks[name] = list(dict.fromkeys([*marks[name], *found]))
        [(group, _)] = Counter(each[0].summary["group"] for each in methods.values()).most_common(1)
        usual = next(each[0] for each in methods.values() if each[0].summary["group"] == group)
        for category in (None, *(usual.summary["by_category"] if by_category else ())):
            if (figures := _figures(usual, category)) is None:
                continue
            columns.append(
                Benchmark(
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
        Method(name=name, kind=kinds[name], marks=marks[name], cells=[at.get(name) for at in cells])
        for name in names
    ]
    return MainTable(columns=columns, rows=rows, reported=[], notes=list(dict.fromkeys(notes)))


def _kind(entry: RunEntry) -> Literal["measured", "imported", "control"]:
    return "control" if entry.summary["control"] else entry.summary["origin"]


def _figures(entry: RunEntry, category: str | None) -> Figures | None:
    found = entry.summary if category is None else entry.summary["by_category"].get(category)
    return found if found and found["primary"]["value"] is not None else None


def _totals(entry: RunEntry, category: str | None) -> Totals:
    return entry.totals if category is None else entry.category_totals[category]


def _cells(methods: Runs, column: Benchmark, usual: RunEntry, notes: list[str]) -> dict[str, Cell]:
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
        bands = paired.bands(np.stack([sums[name] for name in ranked]), sizes)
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


def overview(store: Store, runs: Sequence[str] = (), by_category: bool = False) -> MainTable:
    """A column for each leaderboard. Runs with one name and method share a row, seed by seed."""
    groups = ranking_groups(ranked_entries(store, runs)) if runs or store.run_ids() else []
    groups.sort(key=lambda group: any(each.summary["published"] for each in group))
    titles = Counter(group[0].summary["benchmark"] for group in groups)
    names: dict[str, str] = {}
    columns: dict[str, Runs] = {}
    for group in groups:
        newest: dict[str, dict[Any, RunEntry]] = defaultdict(dict)
        scored = [entry for entry in group if ranked_value(entry) is not None]
        for entry in sorted(scored, key=lambda entry: entry.summary["created_at"]):
            run = entry.summary
            seed = run["config"].get("method_seed")
            newest[_row_name(entry, names)][run["seed"] if seed is None else seed] = entry
        first = group[0].summary
        title = (
            first["benchmark"] if titles[first["benchmark"]] == 1 else display.group_title(first)
        )
        title += f" ({first['group'][:4]})" if title in columns else ""
        columns[title] = {name: list(seeds.values()) for name, seeds in newest.items()}
    order = [_row_name(entry, names) for group in groups for entry in group]
    return _with_notes(columns, reported_rows(store.path), by_category, order)


def _row_name(entry: RunEntry, names: dict[str, str]) -> str:
    run = entry.summary
    name = _SEED_SUFFIX.sub("", run["name"])
    method = {
        key: value
        for key, value in run["config"].items()
        if key.split(".")[0] not in _NOT_THE_METHOD and value is not None
    }
    if (key := content_hash([name, method, run["origin"]])) not in names:
        names[key] = f"{name} ({run['run_id'][-4:]})" if name in names.values() else name
    return names[key]


def suite_table(
    store: Store,
    run_ids: Mapping[str, Mapping[str, Sequence[str]]],
    *,
    by_category: bool = False,
    published: bool | Sequence[str] = True,
) -> MainTable:
    """`run_ids` is by column, then by row. `published` may name the published rows to show."""
    columns: dict[str, Runs] = {}
    stored = {*store.run_ids(), *store.run_ids(archived=True)}
    for title, methods in run_ids.items():
        started = [run for each in methods.values() for run in each if run in stored]
        found = ranked_entries(store, list(dict.fromkeys(started))) if started else []
        entries = {entry.summary["run_id"]: entry for entry in found}
        columns[title] = {
            name: [entries[run] for run in each if run in entries] for name, each in methods.items()
        }
    order = [name for methods in run_ids.values() for name in methods]
    return _with_notes(columns, chosen_rows(store, published), by_category, order)


def chosen_rows(store: Store, published: bool | Sequence[str]) -> list[ReportedRow]:
    rows = reported_rows(store.path) if published else []
    if isinstance(published, bool):
        return rows
    known = {row.name for row in rows}
    if unknown := set(published) - known:
        raise unknown_name("published row", min(unknown), known)
    return [row for row in rows if row.name in published]


def _with_notes(
    columns: Mapping[str, Runs], rows: list[ReportedRow], by_category: bool, order: list[str]
) -> MainTable:
    table = main_table(columns, by_category=by_category, order=order)
    table["reported"] = list(_published(table["columns"], rows))
    cells = [cell for row in table["rows"] for cell in row["cells"] if cell]
    legend: list[str] = []
    if seeds := sorted({cell["seeds"] for cell in cells} - {1}):
        counts = " or ".join(map(str, seeds))
        legend.append(f"A figure with ± is the mean and standard deviation over {counts} seeds.")
    if any(cell["mark"] for cell in cells):
        legend.append(
            f"Each column's best is bold or starred. {TIED} marks a method that cannot be told "
            "apart from it (paired over histories, on the seeds' mean, with Holm's correction)."
        )
    notes = legend + table["notes"]
    if table["reported"]:
        notes.append(
            "Published figures are quoted from their sources. Their readers, judges or cases "
            "differ from those above, so they cannot be ranked with them."
        )
        notes += [
            f"{column['title']}: the published figures are each source's own measure, mostly a "
            "model judge's accuracy, and need not be the score of the rows above."
            for at, column in enumerate(table["columns"])
            if column["metric"] == "score"
            and column["category"] is None
            and any(row["cells"][at] is not None for row in table["reported"])
        ]
    for title, methods in columns.items():
        summaries = [entry.summary for entries in methods.values() for entry in entries]
        caveats = ranking_caveats(summaries) + run_caveats(summaries, brief=True)
        notes += [f"{title}: {caveat}" for caveat in caveats]
    table["notes"] = notes
    return table


def _published(columns: list[Benchmark], rows: Sequence[ReportedRow]) -> Iterator[PublishedRow]:
    """Published figures are of answers, so none stands under a column of recall."""
    merged: dict[tuple[str, str, int], list[float | None]] = {}
    seen: Counter[tuple[str, str, str]] = Counter()
    for row in rows:
        name = (
            f"{row.name}, {row.reader}" if row.reader and row.reader not in row.name else row.name
        )
        seen[name, row.source, row.benchmark] += 1
        key = name, row.source, seen[name, row.source, row.benchmark]
        for at, column in enumerate(columns):
            if column["benchmark"] == row.benchmark and not is_retrieval(column["metric"]):
                value = (
                    row.by_category.get(column["category"]) if column["category"] else row.accuracy
                )
                merged.setdefault(key, [None] * len(columns))[at] = value
    for (name, source, _), cells in merged.items():
        yield PublishedRow(name=name, source=source, cells=cells)


def overview_table(main: MainTable, title: str = "Overview") -> Table:
    """A row's cells are under their column's place, as "0", "1" and so on."""
    several = len({column["title"] for column in main["columns"]}) > 1
    shown = [Column("method")] + [
        Column(
            str(at),
            f"{each['title']}: " * several + each["category"]
            if each["category"]
            else f"{each['title']} ({display.metric_name(each['metric']).lower()})",
            _cell_text,
            f"On {display.count(each['n'], 'case')}.",
        )
        for at, each in enumerate(main["columns"])
    ]
    rows: list[dict[str, Any]] = [
        {"method": with_marks(row["name"], row["marks"]), **row} for row in main["rows"]
    ] + [
        {
            **row,
            "method": f"{row['name']} ({row['source']})",
            "kind": "reported",
            "section": None if at else _PUBLISHED,
            "cells": [None if rate is None else {"mean": rate, "n": None} for rate in row["cells"]],
        }
        for at, row in enumerate(main["reported"])
    ]
    rows = [row | {str(at): cell for at, cell in enumerate(row["cells"])} for row in rows]
    records = [
        {key: {**row, **column, **cell, "method": row["name"]}.get(key) for key in _FOR_PROGRAMS}
        for row in rows
        for column, cell in zip(main["columns"], row["cells"], strict=True)
        if cell
    ]
    return Table(title, shown, rows, main["notes"], data=lambda: records)


def _cell_text(cell: Row) -> str:
    spread, mark = cell.get("sd"), cell.get("mark")
    text = display.percent(cell["mean"]) + ("" if spread is None else f" ± {spread * 100:.1f}")
    return display.Strong(text) if mark == "best" else text + TIED * (mark == "tied")
