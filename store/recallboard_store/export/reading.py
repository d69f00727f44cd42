"""Results as rows for people to read, the same in the terminal, in Markdown and in LaTeX."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import pandas as pd

from recallboard_store import display
from recallboard_store.export.sheet import cell_text
from recallboard_store.metrics.retrieval import headline_cutoff
from recallboard_store.results import Comparison, Figures, SettingGroup, Summary
from recallboard_store.sql import comparison_parts

# Cells by their headings. None means that there is nothing to say.
Row = dict[str, Any]

_MOST_METRIC_COLUMNS = 4


def filled(rows: Sequence[Row]) -> list[Row]:
    """Without the columns that are empty throughout."""
    headings: list[str] = []
    for layout in dict.fromkeys(map(tuple, rows)):
        # A heading that only some rows have goes after the one that it follows there.
        for before, heading in pairwise([None, *layout]):
            if heading is not None and heading not in headings:
                headings.insert(0 if before is None else headings.index(before) + 1, heading)
    used = [each for each in headings if any(row.get(each) is not None for row in rows)]
    return [{heading: row.get(heading) for heading in used} for row in rows]


def frame(rows: Sequence[Row]) -> pd.DataFrame:
    return pd.DataFrame(filled(rows), dtype=object)


def cell(value: float | None, write: Callable[[float], str] = display.percent) -> str | None:
    return None if value is None else write(value)


def figure_row(figures: Figures, top_k: int | None) -> Row:
    primary, k = figures["primary"], headline_cutoff(top_k)
    row = {
        display.metric_name(primary["metric"]): display.percent(primary["value"]),
        "95% interval": display.percent_range(primary["interval"]),
    }
    others = {
        "Accuracy": cell(figures["accuracy"]),
        "Audited": cell(figures["audited_accuracy"]),
        "Corrected": cell(figures["corrected_accuracy"]),
        "Judge FPR": cell(figures["judge_fpr"]),
        f"Recall@{k}": cell((figures["recall"] or {}).get(str(k))),
        "Context tokens": cell(figures["context_tokens"], "{:,.0f}".format),
        "Errors": f"{figures['errors']:,}",
        "$/correct": cell(figures["usd_per_correct"], display.dollars),
        "p50": cell(figures["p50_ms"], display.duration),
        "p95": cell(figures["p95_ms"], display.duration),
        "× baseline": cell(figures["baseline_ratio"], "{:.3g}".format),
    }
    return row | {heading: text for heading, text in others.items() if heading not in row}


def category_rows(summary: Summary) -> list[Row]:
    return [
        {"Category": name, "n": f"{part['n']:,}"} | figure_row(part, summary["top_k"])
        for name, part in summary["by_category"].items()
    ]


def own_metric_rows(parts: Mapping[str, Figures], heading: str = "Run") -> list[Row]:
    """A benchmark's own metrics. The table grows downwards when it has more metrics than parts."""
    names = sorted({name for part in parts.values() for name in part["metrics"]})
    cells = {
        label: {name: display.metric_value(name, part["metrics"]) for name in names}
        for label, part in parts.items()
    }
    if len(names) > max(len(parts), _MOST_METRIC_COLUMNS):
        return [{"Metric": name} | {label: cells[label][name] for label in cells} for name in names]
    return [{heading: label} | row for label, row in cells.items() if row]


def runs_for_reading(group: Sequence[Summary]) -> list[pd.DataFrame]:
    """Runs that share a metric, and then the benchmark's own metrics if it has any."""
    rows = [
        {"Rank": run.get("rank"), "Band": run.get("band"), "Run": run["label"]}
        | {
            "Origin": f"control: {control}" if (control := run.get("control")) else run["origin"],
            **figure_row(run, run["top_k"]),
        }
        | {"Cases": f"{run['n']:,}", "Pareto": run.get("pareto")}
        for run in group
    ]
    own = own_metric_rows({run["label"]: run for run in group})
    return [frame(each) for each in (rows, own) if each]


def categories_for_reading(summaries: Sequence[Summary]) -> pd.DataFrame:
    return frame(rows_by_category(summaries))


def rows_by_category(summaries: Sequence[Summary]) -> list[Row]:
    """Each run's primary metric, with a column for each category."""
    return [
        {"Run": summary["label"]}
        | {
            f"{name} (n = {part['primary']['n']:,})": display.percent(part["primary"]["value"])
            for name, part in summary["by_category"].items()
        }
        for summary in summaries
    ]


def setting_group_rows(groups: Sequence[SettingGroup]) -> list[Row]:
    return [
        {
            display.heading(group["field"]): setting_text(group["setting"]),
            "Runs": len(group["runs"]),
            f"Mean {display.metric_name(group['metric']).lower()}": display.percent(group["value"]),
            "95% interval": display.percent_range(group["interval"]),
            "Best": display.percent(group["best"]),
            "Worst": display.percent(group["worst"]),
            "Errors": f"{group['errors']:,}",
            "$/correct": cell(group["usd_per_correct"], display.dollars),
            "p50": cell(group["p50_ms"], display.duration),
            "p95": cell(group["p95_ms"], display.duration),
        }
        for group in groups
    ]


def setting_text(value: Any) -> str:
    return "not set" if value is None else cell_text(value)


def comparison_rows(comparison: Comparison) -> list[Row]:
    return [
        {
            "Category": name,
            "B is": part["verdict"].removesuffix(" histories to tell"),
            "n": f"{part['n']:,}",
            "A": display.percent(part["value_a"]),
            "B": display.percent(part["value_b"]),
            "B − A": display.points(part["difference"]),
            "95% interval": display.points_range(part["ci"]),
            "p": display.p_value(part.get("p_adjusted", part["p_value"])).removeprefix("= "),
            "Won/lost": f"{part['wins']:,}/{part['losses']:,}",
        }
        for name, part in comparison_parts(comparison, "all")
    ]
