"""Tables that set runs against each other: a comparison, its settings, and a run of commits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from recallboard_store import display
from recallboard_store.caveats import Alert, marked_label
from recallboard_store.credentials import hide_credentials
from recallboard_store.figures import FIGURES, Column, Row, at, columns, interval, result
from recallboard_store.history import Point
from recallboard_store.results import Comparison, Difference, Summary
from recallboard_store.tables import Table

_COMMIT_LENGTH = 7
_FOR_PROGRAMS = (
    "a", "b", "metric", "category", "n", "histories", "value_a", "value_b", "difference", "ci",
    "p_value", "p_adjusted", "wins", "losses", "detectable", "verdict",
)  # fmt: skip


def comparison_parts(comparison: Comparison) -> list[tuple[str, Difference]]:
    """All the compared cases, and then each category."""
    categories = {} if len(comparison["slice"] or ()) == 1 else comparison["by_category"]
    return [(comparison["scope"], comparison), *categories.items()]


def comparison_table(results: Sequence[Comparison], runs: Sequence[Summary]) -> Table:
    """Each result's B against the A that they share. `runs` are the summaries of them all."""
    by_id, first, several = {run["run_id"]: run for run in runs}, results[0], len(results) > 1
    a = by_id[first["a"]["run_id"]]
    rows: list[dict[str, Any]] = []
    for each in results:
        b = by_id[each["b"]["run_id"]]
        pair = {"a": marked_label(a), "b": marked_label(b), "run": b, "against": a["run_id"]}
        for name, part in comparison_parts(each):
            chosen = {"category": name, "categories": each["slice"] if part is each else [name]}
            rows.append({**part, **pair, **chosen, "metric": each["metric"]})
    metric = result(first["metric"])
    shown = [
        *([replace(FIGURES["run"], heading="Run (B)")] if several else []),
        Column("category"),
        replace(FIGURES["verdict"], heading="B is"),
        Column("value_a", "A", display.percent, metric.help),
        Column("value_b", "B", display.percent, metric.help),
        replace(FIGURES["difference"], heading="B − A"),
        *columns("p", "flips"),
        replace(FIGURES["n"], help="The cases that both runs have attempted."),
    ]
    title = f"{metric.heading}: {'each run' if several else rows[0]['b']} (B) minus "
    title += f"{rows[0]['a']} (A)" + (f", only {first['scope']}" if first["slice"] else "")
    notes = [
        f"Paired over {display.count(first['histories'], 'history')}. The categories' p-values are "
        "adjusted for testing them all (Holm); the intervals are not.",
    ]
    for each in results:
        whose = f"With {each['b']['label']} as B: " if several else ""
        notes += [Alert(whose + note) for note in each["notes"]]
    table = Table(title, shown, rows, notes, runs, "\n".join(each["sentence"] for each in results))
    records = [{key: row.get(key) for key in _FOR_PROGRAMS} for row in rows]
    parts = [table, settings] if len((settings := settings_table(results)).rows) else []
    return replace(table, data=lambda: records, parts=parts)


def settings_table(results: Sequence[Comparison]) -> Table:
    """A column for the baseline and for each other run. Among several, what differs is bold."""
    labels, rows = [results[0]["a"]["label"], *(each["b"]["label"] for each in results)], []
    base = {key: pair["a"] for each in results for key, pair in each["settings"].items()}
    for key, usual in sorted(base.items()):
        row, others = {"setting": key}, [each["settings"].get(key) for each in results]
        values = [usual, *(pair["b"] if pair else usual for pair in others)]
        for label, value in zip(labels, values, strict=True):
            text = display.setting_text(hide_credentials({key: value})[key])
            row[label] = display.Strong(text) if value != usual and results[1:] else text
        rows.append(row)
    shown = [Column("setting"), *(Column(label, label) for label in labels)]
    lead = "" if rows else "The recorded settings are the same."
    return Table("Settings that differ", shown, rows, lead=lead)


def commit_label(point: Row) -> str:
    if not point["commit"]:
        return display.moment(point["run"]["created_at"])
    return f"{point['commit'][:_COMMIT_LENGTH]}{'+' if point['dirty'] else ''}"


def history_table(points: Sequence[Point]) -> Table:
    """Each run of one configuration, against the run before it."""
    runs = [point["run"] for point in points]
    rows = [
        {**run, **point, run["primary"]["metric"]: run["primary"]}
        | {"verdict": at("change", "verdict")(point) or point["note"]}
        for run, point in zip(runs, points, strict=True)
    ]
    change = Column("change", write=display.points, read=at("change", "difference"))
    about = "In points, on the questions that did not change."
    shown = [
        Column("commit", read=commit_label, below=Column("about", "Made", read=_made)),
        *map(_result_of, dict.fromkeys(run["primary"]["metric"] for run in runs)),
        replace(change, help=about, below=interval("change", "ci", write=display.points_range)),
        FIGURES["verdict"],
        Column("flipped", write=display.whole, read=lambda row: len(row["flipped"]), usual="0"),
        Column("new_cases", write=display.whole, usual="0"),
        *columns("usd_per_correct" if runs[0]["correct"] is not None else "usd", "p50_ms"),
    ]
    notes = ["A + marks a run with uncommitted changes."] if any(r["dirty"] for r in rows) else []
    named = [point["run"] | {"label": commit_label(point)} for point in points]
    return Table(f"{runs[0]['name']} on {runs[0]['benchmark']}", shown, rows, notes, named)


def _result_of(metric: str) -> Column:
    """A column of its own for each metric, since a new judge can change it along the way."""
    below = interval(metric, "interval")
    return replace(result(metric), key=metric, read=at(metric, "value"), below=below)


def _made(row: Row) -> str:
    tags = (f"{key}={value}" for key, value in row["run_tags"].items())
    when = display.moment(row["at"]) if row["commit"] else "no commit"
    return display.dotted(row["project_branch"], *tags, when)
