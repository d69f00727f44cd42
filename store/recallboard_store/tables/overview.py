"""A paper's main table: a row for each method, and a column for each benchmark or category.

It is a dict of `columns`, `rows`, `reported` and `notes`, as a suite's JSON shows it. A row has a
cell for each column, with the mean and standard deviation over its seeds.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np

from recallboard_store import display
from recallboard_store.caveats import marks_of, ranking_caveats, run_caveats, with_marks
from recallboard_store.errors import unknown_name
from recallboard_store.figures import Column, Row, at
from recallboard_store.format.manifest import content_hash
from recallboard_store.index import RunEntry
from recallboard_store.leaderboard import ranked_value, ranking_groups
from recallboard_store.reported import ReportedRow, reported_rows
from recallboard_store.slices import unpack
from recallboard_store.stats import paired
from recallboard_store.store import Store, ranked_entries
from recallboard_store.tables import Table

# Method → its runs, one for each seed.
Methods = Mapping[str, Sequence[RunEntry]]

_SEED_SUFFIX = re.compile(r" \(seed \d+\)")
# Settings that say what a method was run on, and not what it is.
_NOT_THE_METHOD = re.compile(
    r"(benchmark|judge|seed|method_seed|sample|categories|repeat|prices)\b"
)
_JUDGED = ("accuracy", "score")
_FOR_PROGRAMS = (
    "method", "kind", "marks", "title", "benchmark", "category", "metric", "n", "mean", "sd",
    "seeds", "mark", "run_ids", "source",
)  # fmt: skip
_MARKS = (
    "Each column's best is bold or starred. † marks a method that cannot be told apart from it "
    "(paired over histories, on the seeds' mean, with Holm's correction)."
)
_QUOTED = (
    "Published figures are quoted from their sources. Their readers, judges, cases or measures "
    "differ from those above, so they cannot be ranked with them."
)


def overview(store: Store, runs: Sequence[str] = (), by_category: bool = False) -> dict[str, Any]:
    """A column for each leaderboard. Runs with one name and method share a row, seed by seed."""
    groups = ranking_groups(ranked_entries(store, runs)) if runs or store.run_ids() else []
    groups.sort(key=lambda group: any(each.summary["published"] for each in group))
    boards = Counter(group[0].summary["benchmark"] for group in groups)
    names: dict[str, str] = {}
    columns: dict[str, Methods] = {}
    for group in groups:
        newest: dict[str, dict[Any, RunEntry]] = {_row_name(each, names): {} for each in group}
        for entry in sorted(group, key=lambda entry: entry.summary["created_at"]):
            if ranked_value(entry) is not None:
                run, seed = entry.summary, entry.summary["config"].get("method_seed")
                newest[_row_name(entry, names)][run["seed"] if seed is None else seed] = entry
        first = group[0].summary
        title = display.group_title(first) if boards[first["benchmark"]] > 1 else first["benchmark"]
        title += f" ({first['group'][:4]})" if title in columns else ""
        columns[title] = {name: list(seeds.values()) for name, seeds in newest.items()}
    return _main_table(columns, reported_rows(store.path), by_category)


def _row_name(entry: RunEntry, names: dict[str, str]) -> str:
    run, name = entry.summary, _SEED_SUFFIX.sub("", entry.summary["name"])
    settings = ((key, value) for key, value in run["config"].items() if value is not None)
    method = {key: value for key, value in settings if not _NOT_THE_METHOD.match(key)}
    if (key := content_hash([name, method, run["origin"]])) not in names:
        names[key] = f"{name} ({run['run_id'][-4:]})" if name in names.values() else name
    return names[key]


def suite_table(
    store: Store,
    run_ids: Mapping[str, Mapping[str, Sequence[str]]],
    *,
    by_category: bool = False,
    published: bool | Sequence[str] = True,
) -> dict[str, Any]:
    """`run_ids` is by column, then by row. `published` may name the published rows to show."""
    columns: dict[str, Methods] = {}
    stored = {*store.run_ids(), *store.run_ids(archived=True)}
    for title, methods in run_ids.items():
        started = stored.intersection(run for each in methods.values() for run in each)
        found = ranked_entries(store, list(started)) if started else []
        done = {each.summary["run_id"]: each for each in found if ranked_value(each) is not None}
        columns[title] = {key: [done[r] for r in its if r in done] for key, its in methods.items()}
    return _main_table(columns, chosen_rows(store, published), by_category)


def chosen_rows(store: Store, published: bool | Sequence[str]) -> list[ReportedRow]:
    rows = reported_rows(store.path) if published else []
    if isinstance(published, bool):
        return rows
    if unknown := set(published) - {row.name for row in rows}:
        raise unknown_name("published row", min(unknown), {row.name for row in rows})
    return [row for row in rows if row.name in published]


def _main_table(
    runs: Mapping[str, Methods], claims: Sequence[ReportedRow], by_category: bool
) -> dict[str, Any]:
    columns, cells = [], []
    notes: list[str] = []
    by_method: dict[str, list[Row]] = defaultdict(list)
    for title, given in runs.items():
        for name, entries in given.items():
            by_method[name] += [entry.summary for entry in entries]
        if not (methods := {name: entries for name, entries in given.items() if entries}):
            continue
        groups = Counter(entries[0].summary["group"] for entries in methods.values())
        usual = max((its[0] for its in methods.values()), key=lambda e: groups[e.summary["group"]])
        about = {"key": usual.summary["group"], "benchmark": usual.summary["benchmark"]}
        for category in (None, *(usual.summary["by_category"] if by_category else ())):
            if primary := _primary(usual, category):
                size = {"metric": primary["metric"], "n": primary["n"]}
                columns.append({"title": title, "category": category, **about, **size})
                cells.append(_cells(methods, columns[-1], usual, notes))
        summaries = [entry.summary for entries in methods.values() for entry in entries]
        caveats = ranking_caveats(summaries) + run_caveats(summaries, brief=True)
        notes += [f"{title}: {caveat}" for caveat in caveats]
    rows: list[dict[str, Any]] = [
        {
            "name": name,
            "kind": "control" if its[0]["control"] else its[0]["origin"],
            "marks": list(dict.fromkeys(mark for run in its for mark in marks_of(run))),
            "cells": [column.get(name) for column in cells],
        }
        for name, its in by_method.items()
        if its
    ]
    rows.sort(key=lambda row: row["kind"] == "control")
    reported = list(_published(columns, claims))
    filled = [cell for column in cells for cell in column.values()]
    legend = [_MARKS] if any(cell["mark"] for cell in filled) else []
    legend += [_QUOTED] if reported else []
    if seeds := " or ".join(map(str, sorted({cell["seeds"] for cell in filled} - {1}))):
        legend.insert(0, f"A figure with ± is the mean and standard deviation over {seeds} seeds.")
    notes = list(dict.fromkeys(legend + notes))
    return {"columns": columns, "rows": rows, "reported": reported, "notes": notes}


def _primary(entry: RunEntry, category: str | None) -> Row | None:
    found = at(*(("by_category", category) if category else ()), "primary")(entry.summary)
    return found if found and found["value"] is not None else None


def _cells(methods: Methods, column: Row, usual: RunEntry, notes: list[str]) -> dict[str, Any]:
    category, title = column["category"], column["title"]
    like = usual.category_totals[category] if category else usual.totals
    cells: dict[str, Any] = {}
    sums = {}
    for name, entries in methods.items():
        primaries = [each for entry in entries if (each := _primary(entry, category))]
        if len(primaries) < len(entries):
            continue
        if (metric := primaries[0]["metric"]) != column["metric"]:
            notes.append(f"{name} is left out of {title}, because it is scored by {metric}.")
            continue
        values, run_ids = [p["value"] for p in primaries], [e.summary["run_id"] for e in entries]
        spread = {"mean": fmean(values), "sd": stdev(values) if values[1:] else None}
        cells[name] = {**spread, "seeds": len(values), "run_ids": run_ids, "mark": None}
        totals = [each.category_totals[category] if category else each.totals for each in entries]
        same_cases = all(each["pairing"] == like["pairing"] for each in totals)
        if not same_cases or any(each.summary["group"] != column["key"] for each in entries):
            notes.append(f"{name} is not ranked in {title}, because its cases or its judge differ.")
        elif not entries[0].summary["control"]:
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


def _published(columns: Sequence[Row], claims: Sequence[ReportedRow]) -> Iterator[Row]:
    """Published figures are of judged answers, so none stands under a column of recall or F1."""
    merged: dict[tuple[str, str, int], list[float | None]] = {}
    seen: Counter[tuple[str, str, str]] = Counter()
    for claim in claims:
        name, reader = claim.name, claim.reader or ""
        name += "" if reader in name else f", {reader}"
        seen[name, claim.source, claim.benchmark] += 1
        key = name, claim.source, seen[name, claim.source, claim.benchmark]
        rates: dict[Any, float] = {None: claim.accuracy, **claim.by_category}
        for place, column in enumerate(columns):
            if column["benchmark"] == claim.benchmark and column["metric"] in _JUDGED:
                merged.setdefault(key, [None] * len(columns))[place] = rates.get(column["category"])
    return ({"name": name, "source": by, "cells": cells} for (name, by, _), cells in merged.items())


def overview_table(main: Row, title: str = "Overview") -> Table:
    """A row's cells are under their column's place, as "0", "1" and so on."""
    several, shown = len({column["title"] for column in main["columns"]}) > 1, [Column("method")]
    for place, each in enumerate(main["columns"]):
        heading = f"{each['title']} ({each['metric'].replace('_', ' ').replace('f1', 'F1')})"
        if category := each["category"]:
            heading = f"{each['title']}: {category}" if several else category
        shown.append(Column(str(place), heading, _cell_text, f"On {each['n']:,} cases."))
    rows = [{"method": with_marks(row["name"], row["marks"]), **row} for row in main["rows"]]
    for place, row in enumerate(main["reported"]):
        cells = [None if rate is None else {"mean": rate, "n": None} for rate in row["cells"]]
        quoted = {"method": f"{row['name']} ({row['source']})", "kind": "reported", "cells": cells}
        rows.append(row | quoted | {"section": None if place else "Published figures, not rerun"})
    rows = [row | {str(place): cell for place, cell in enumerate(row["cells"])} for row in rows]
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
    return display.Strong(text) if mark == "best" else f"{text}†" if mark == "tied" else text
