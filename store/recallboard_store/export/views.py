"""The store's tables, each with the title and caveats that go with it into a file."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from recallboard_store.display import group_title, heading, metric_name, with_interval
from recallboard_store.errors import InputError
from recallboard_store.export.caveats import band_caveats, run_caveats
from recallboard_store.export.formats import table_bytes
from recallboard_store.export.reading import (
    category_rows,
    comparison_rows,
    frame,
    own_metric_rows,
    runs_for_reading,
    setting_group_rows,
    setting_text,
)
from recallboard_store.figures import Column
from recallboard_store.metrics.attribution import CAUSES
from recallboard_store.reported import reported_caveats, reported_rows, reported_table
from recallboard_store.results import Comparison, SettingGroup, Summary
from recallboard_store.sql import comparison_table, summary_row, summary_table
from recallboard_store.store import Store, ranked_runs
from recallboard_store.tables import Table

_FOR_READING = {"markdown", "latex"}
_USUAL = {"Origin": ["measured"], "Errors": ["0"], "$/correct": ["$0"]}
_OF_THE_WHOLE_RUN = ("paid_usd", "unknown_calls", "unknown_usd", "group", "created_at")


class View(NamedTuple):
    title: str
    table: pd.DataFrame
    caveats: list[str]
    # Markdown and LaTeX show these in place of a table that is too wide for a page.
    pages: Sequence["View"] = ()

    def to_bytes(self, format_name: str) -> bytes:
        def table(view: "View") -> Table:
            shown = [Column(str(key)) for key in view.table]
            return Table(view.title, shown, view.table.rename(columns=str), view.caveats)

        return table_bytes(replace(table(self), parts=list(map(table, self.pages))), format_name)


def _narrowed(table: pd.DataFrame) -> pd.DataFrame:
    """A printed page has no room for columns that only say the usual thing on every row."""
    idle = [
        name
        for name, usual in _USUAL.items()
        if name in table and table[name].dropna().isin(usual).all()
    ]
    return table.drop(columns=idle)


def _pages(title: str, tables: Sequence[pd.DataFrame], caveats: list[str]) -> list[View]:
    first, *others = tables
    more = (View(f"{title}: the benchmark's own metrics", table, []) for table in others)
    return [View(title, first, caveats), *more]


def summaries_view(title: str, summaries: Sequence[Summary]) -> View:
    groups: dict[str, list[Summary]] = defaultdict(list)
    for summary in summaries:
        groups[summary["group"]].append(summary)
    pages = []
    for group in groups.values():
        pages += _pages(
            f"{title}: {group_title(group[0])}", runs_for_reading(group), _ranking_caveats(group)
        )
    return View(title, summary_table(summaries), _ranking_caveats(summaries), pages)


def _ranking_caveats(summaries: Sequence[Summary]) -> list[str]:
    return run_caveats(summaries) + band_caveats(summaries)


def leaderboard_view(
    store: Store,
    benchmark: str | None = None,
    categories: Collection[str] = (),
    runs: Sequence[str] = (),
) -> View:
    view = _listing("Leaderboard", store, ranked_runs(store, runs, benchmark, categories))
    return view._replace(title=f"Leaderboard, only {', '.join(categories)}") if categories else view


def runs_view(store: Store, benchmark: str | None = None, runs: Sequence[str] = ()) -> View:
    summaries = [store.summary(run) for run in runs] or store.summaries()
    summaries = [each for each in summaries if benchmark in (None, each["benchmark"])]
    if not summaries:
        raise InputError(f"No run in {store.path} matches. `recallboard runs` lists them.")
    return _listing("Runs", store, summaries)


def _listing(title: str, store: Store, summaries: Sequence[Summary]) -> View:
    view = summaries_view(title, summaries)
    for each in (view, view.pages[-1]):
        each.caveats.extend(f"Run {run} could not be read in full." for run in store.problems)
    return view


def groups_view(title: str, groups: Sequence[SettingGroup], runs: Sequence[Summary]) -> View:
    """From `Store.grouped`, and the runs that it averaged."""
    caveats = ["Other settings vary within a row, so it does not isolate this one."]
    caveats += run_caveats(runs)
    page = View(title, frame(setting_group_rows(groups)), caveats)
    return View(title, pd.DataFrame(groups), caveats, [page])


def categories_view(store: Store, run: str) -> View:
    summary = store.summary(run)
    parts = summary["by_category"]
    rows = [{"category": name} | summary_row({**summary, **part}) for name, part in parts.items()]
    table = pd.DataFrame(rows).drop(columns=list(_OF_THE_WHOLE_RUN), errors="ignore")
    narrow = [
        frame(each) for each in (category_rows(summary), own_metric_rows(parts, "Category")) if each
    ]
    title, caveats = f"{summary['label']}, by category", run_caveats([summary])
    return View(title, table, caveats, _pages(title, narrow, caveats))


def cases_view(store: Store, run: str) -> View:
    summary, cases = store.summary(run), store.cases(run)
    for name in ("metrics", "tags"):
        spread = pd.DataFrame([each or {} for each in cases.pop(name)], index=cases.index)
        cases = cases.join(spread.add_prefix(f"{name}."))
    narrow = cases[["case_id", "category", "question", "gold", "answer", "outcome", "cause"]]
    title, caveats = f"{summary['label']}, cases", run_caveats([summary])
    return View(
        title,
        cases,
        caveats,
        _pages(
            title,
            [narrow.assign(cause=narrow["cause"].map(CAUSES)).rename(columns=heading)],
            caveats,
        ),
    )


def calls_view(store: Store, run: str) -> View:
    summary = store.summary(run)
    title, calls, caveats = f"{summary['label']}, calls", store.calls(run), run_caveats([summary])
    narrow = calls[["case_id", "stage", "model", "tokens_in", "tokens_out", "usd", "ms", "error"]]
    return View(title, calls, caveats, _pages(title, [narrow.rename(columns=heading)], caveats))


def comparison_view(comparison: Comparison) -> View:
    settings = [
        f"Setting {name}: {setting_text(values['a'])} in A, {setting_text(values['b'])} in B."
        for name, values in comparison["settings"].items()
    ]
    title = f"{comparison['b']['label']} (B) minus {comparison['a']['label']} (A)"
    title += f", only {comparison['scope']}" if comparison["slice"] else ""
    imported = [
        f"{side} is imported from another tool's per-case file."
        for side, run in (("A", comparison["a"]), ("B", comparison["b"]))
        if run["origin"] == "imported"
    ]
    caveats = [comparison["sentence"], *comparison["notes"], *imported, *settings]
    page = View(
        f"{metric_name(comparison['metric'])}: {title}", frame(comparison_rows(comparison)), caveats
    )
    return View(title, comparison_table(comparison), caveats, [page])


def comparisons_view(comparisons: Sequence[Comparison]) -> View:
    """Several runs against one base."""
    views, first = list(map(comparison_view, comparisons)), comparisons[0]
    if len(views) == 1:
        return views[0]
    title = f"Against {first['a']['label']}" + (
        f", only {first['scope']}" if first["slice"] else ""
    )
    table = pd.concat([view.table for view in views], ignore_index=True)
    caveats = [f"{view.title}: {caveat}" for view in views for caveat in view.caveats]
    return View(title, table, caveats, [page for view in views for page in view.pages])


def reported_view(store: Store, benchmark: str | None = None) -> View:
    rows = reported_rows(store.path, benchmark)
    readable = [
        {
            "System": row.name,
            "Benchmark": row.benchmark,
            "Accuracy": with_interval(row.accuracy, row.ci and list(row.ci)),
            "Reader": row.reader,
            "Judge": row.judge,
            "Source": row.source,
            "Not comparable on": ", ".join(row.not_comparable),
        }
        for row in rows
    ]
    title, caveats = "Reported figures", reported_caveats(rows)
    return View(title, reported_table(rows), caveats, [View(title, frame(readable), caveats)])
