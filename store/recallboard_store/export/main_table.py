"""The main table of a store or a suite, and its layout for reading."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from recallboard_store import display
from recallboard_store.analysis.main_table import (
    Cell,
    Column,
    MainTable,
    PublishedRow,
    Runs,
    main_table,
)
from recallboard_store.errors import unknown_name
from recallboard_store.export.caveats import run_warnings
from recallboard_store.export.sheet import Heading, Strong
from recallboard_store.export.views import View
from recallboard_store.format.manifest import content_hash
from recallboard_store.index import RunEntry
from recallboard_store.leaderboard import ranked_value, ranking_groups
from recallboard_store.metrics.retrieval import is_retrieval
from recallboard_store.reported import ReportedRow, reported_rows
from recallboard_store.store import Store, ranked_entries

TIED = "†"
PUBLISHED = "Published figures, not rerun"
_LEGEND = "Figures are percentages."
_SEED_SUFFIX = re.compile(r" \(seed \d+\)")
# Settings that say what a method was run on, and not what it is.
_NOT_THE_METHOD = {
    "benchmark",
    "judge",
    "seed",
    "method_seed",
    "sample",
    "categories",
    "repeat",
    "prices",
}


def overview(store: Store, runs: Sequence[str] = (), by_category: bool = False) -> MainTable:
    """A column for each leaderboard. Runs with one name and method share a row, seed by seed."""
    groups = ranking_groups(ranked_entries(store, runs)) if runs or store.run_ids() else []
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
    legend = [_LEGEND]
    if seeds := sorted({cell["seeds"] for cell in cells} - {1}):
        counts = " or ".join(map(str, seeds))
        legend.append(f"A figure with ± is the mean and standard deviation over {counts} seeds.")
    if any(cell["mark"] for cell in cells):
        legend.append(
            f"Each column's best is in bold. {TIED} marks a method that cannot be told apart from "
            "it (paired t-test over histories, on the mean of the seeds, with Holm's correction)."
        )
    notes = [" ".join(legend), *table["notes"]]
    if any(row["kind"] == "control" for row in table["rows"]):
        notes.append("A control shows a floor or a ceiling, so it is never marked as the best.")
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
        notes += [f"{title}: {warning}" for warning in run_warnings(summaries)]
        notes += [
            f"{title}: {run['label']} failed on {display.count(run['errors'], 'case')}."
            for run in summaries
            if run["errors"]
        ]
    table["notes"] = notes
    return table


def _published(columns: list[Column], rows: Sequence[ReportedRow]) -> Iterator[PublishedRow]:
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


def main_view(title: str, table: MainTable) -> View:
    page = View(title, main_sheet(table), table["notes"])
    return View(
        title,
        _records(table),
        [note for note in table["notes"] if not note.startswith(_LEGEND)],
        [page],
    )


def main_sheet(table: MainTable) -> pd.DataFrame:
    """For people: rounded, with the marks, and the published rows under a heading."""
    lines: list[list[str]] = [
        [
            row["name"] + ("" if row["kind"] == "measured" else f" ({row['kind']})"),
            *map(_cell_text, row["cells"]),
        ]
        for row in table["rows"]
    ]
    if table["reported"]:
        lines.append([Heading(PUBLISHED), *[""] * len(table["columns"])])
    lines += [
        [f"{row['name']} ({row['source']})", *map(_figure, row["cells"])]
        for row in table["reported"]
    ]
    return pd.DataFrame(lines, columns=["Method", *_headings(table["columns"])], dtype=object)


def _records(table: MainTable) -> pd.DataFrame:
    """For programs: one line for each cell, with every digit."""
    records = [
        {"method": row["name"], "kind": row["kind"], **column, **cell}
        for row in table["rows"]
        for column, cell in zip(table["columns"], row["cells"], strict=True)
        if cell
    ] + [
        {
            "method": row["name"],
            "kind": "reported",
            **column,
            "n": None,
            "mean": value,
            "source": row["source"],
        }
        for row in table["reported"]
        for column, value in zip(table["columns"], row["cells"], strict=True)
        if value is not None
    ]
    names = [
        "method",
        "kind",
        "title",
        "benchmark",
        "category",
        "metric",
        "n",
        "mean",
        "sd",
        "seeds",
        "mark",
        "run_ids",
        "source",
    ]
    return pd.DataFrame(
        [[each.get(name) for name in names] for each in records], columns=names, dtype=object
    )


def _headings(columns: Sequence[Column]) -> list[str]:
    several = len({column["title"] for column in columns}) > 1
    return [
        (f"{each['title']}: " if several else "") + each["category"]
        if each["category"]
        else f"{each['title']} ({each['metric'].replace('_', ' ')})"
        for each in columns
    ]


def _figure(rate: float | None) -> str:
    return display.MISSING if rate is None else f"{rate * 100:.1f}"


def _cell_text(cell: Cell | None) -> str:
    if cell is None:
        return display.MISSING
    text = _figure(cell["mean"]) + ("" if cell["sd"] is None else f" ± {_figure(cell['sd'])}")
    return Strong(text) if cell["mark"] == "best" else text + TIED * (cell["mark"] == "tied")
