"""Tables with a row for each run: leaderboards, listings, groups and quoted figures."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from recallboard_store import display
from recallboard_store.caveats import marked_label, marks_of, ranking_caveats
from recallboard_store.figures import (
    FIGURES,
    Column,
    Row,
    at,
    columns,
    interval,
    own_metric,
    recall,
    result,
)
from recallboard_store.leaderboard import conclusion
from recallboard_store.results import RankedSummary, SettingGroup, Summary
from recallboard_store.tables import Rows, Table
from recallboard_store.view import headline_cutoff, is_retrieval

if TYPE_CHECKING:
    from recallboard_store.reported import ReportedRow

_MOST_METRIC_COLUMNS = 4
# Every leaderboard has these beside its result. Where one is unknown, its cell says why.
_PROMISED = ("usd_per_correct", "p50_ms", "p95_ms", "judge_fpr")
_RUN = FIGURES["run"]


def by_group(runs: Sequence[RankedSummary]) -> list[list[RankedSummary]]:
    groups = defaultdict(list)
    for run in runs:
        groups[run["group"]].append(run)
    return list(groups.values())


def figure_columns(runs: Sequence[Summary]) -> list[Column]:
    """What follows the primary metric, for runs that share it."""
    metric = runs[0]["primary"]["metric"]
    if is_retrieval(metric):
        chosen = [replace(FIGURES["usd"], usual="$0"), *columns(*_PROMISED)]
    else:
        others = ["accuracy"] * (metric != "accuracy") + ["audited_accuracy", "corrected_accuracy"]
        chosen = [replace(column, below=None) for column in columns(*others)]
        chosen += columns(*_PROMISED)
        ranking = [run for run in runs if run["retrieval"]]
        level = (
            "turn" if all(run.get("retrieval_level") != "session" for run in ranking) else "session"
        )
        if cutoffs := [headline_cutoff(run["top_k"]) for run in ranking]:
            chosen.append(recall(min(cutoffs), level))
    return chosen + columns("baseline_ratio", "context_tokens", "short_recalls", "errors")


def leaderboard_table(ranked: Sequence[RankedSummary], scope: str = "") -> Table:
    """In the order given. `scope` says how the runs were chosen or sorted."""
    boards = [_board(group, scope) for group in by_group(ranked)]
    parts = [part for board in boards for part in board]
    whole = parts[0]
    if len(boards) > 1:
        only = ", ".join(ranked[0]["slice"] or ())
        title = " · ".join(filter(None, ["Leaderboard", only and f"only {only}", scope]))
        whole = Table(title, [], ranked, ranking_caveats(ranked), ranked)
    return replace(whole, data=partial(run_records, ranked), parts=parts)


def _board(runs: Sequence[RankedSummary], scope: str) -> list[Table]:
    # Its title says whose verdicts a study shows.
    runs = [run | {"label": run["label"].removesuffix(" (as published)")} for run in runs]
    title = " · ".join(filter(None, [display.group_title(runs[0]), scope]))
    shown = [
        *columns("rank") * (len(runs) > 1),
        _RUN,
        result(runs[0]["primary"]["metric"]),
        *columns("band") * (len(runs) > 1),
        *columns("second_opinion", "repeats"),
        # Published runs differ in their readers, and their names do not say so.
        *columns("reader") * any(run.get("published") for run in runs),
        *figure_columns(runs),
        *columns("correct", "pareto"),
    ]
    lead = " ".join(conclusion(runs)["sentences"]) if len(runs) > 1 else ""
    board = Table(title, shown, runs, ranking_caveats(runs), runs, lead)
    return [board, own_metrics_table(runs)] if any(run["metrics"] for run in runs) else [board]


def run_records(runs: Sequence[Summary]) -> Rows:
    """For programs: every figure, who ran each run, and why a promised figure is unknown."""
    from recallboard_store.sql import summary_table

    def about(run: Row) -> dict[str, Any]:
        unknown = (each for each in columns(*_PROMISED) if each.value(run) is None)
        return {
            **{key: at("published", key)(run) for key in ("study", "run_by", "disputed")},
            **{key: run.get(key) for key in ("cost_covers", "latency_covers", "tuned_on")},
            "second_opinion": FIGURES["second_opinion"].value(run),
            "marks": "; ".join(marks_of(run)) or None,
            "unknown": "; ".join(f"{each.key}: {each.text(run)}" for each in unknown) or None,
        }

    abouts = list(map(about, runs))
    return summary_table(runs).assign(**{key: [each[key] for each in abouts] for key in abouts[0]})


def runs_table(runs: Sequence[Summary], title: str = "Runs") -> Table:
    metric = Column("metric", read=lambda run: display.metric_name(run["primary"]["metric"]))
    shown = [
        _RUN,
        Column("run_id", "Id"),
        Column("benchmark", below=Column("subset")),
        replace(result(""), heading="Result", help="The run's primary metric.", below=metric),
        *columns("n", "errors", "paid_usd"),
        Column("created_at", "Started", display.moment),
    ]
    return Table(title, shown, runs, (), runs, data=partial(run_records, runs))


def own_metrics_table(parts: Sequence[Row], first: Column = _RUN) -> Table:
    """The table grows downwards when it has more metrics than runs or categories."""
    title = "The benchmark's own metrics"
    metrics = [own_metric(name) for name in sorted({n for part in parts for n in part["metrics"]})]
    if len(metrics) <= max(len(parts), _MOST_METRIC_COLUMNS):
        return Table(title, [replace(first, below=None), *metrics], parts)
    names = [first.text(part) for part in parts]
    rows = [
        {"metric": metric.key, **dict(zip(names, map(metric.text, parts), strict=True))}
        for metric in metrics
    ]
    return Table(
        title,
        [Column("metric"), *(Column(name, name, str) for name in names)],
        rows,
        data=lambda: [{first.key: first.text(part), **part["metrics"]} for part in parts],
    )


def by_category_table(runs: Sequence[Summary], groups: Sequence[SettingGroup] = ()) -> Table:
    """The primary metric of each run, or else of each group, with a column for each category."""
    sizes = {
        name: part["primary"]["n"] for run in runs for name, part in run["by_category"].items()
    }
    value = () if groups else ("primary", "value")
    rates = [
        Column(name, f"{name} (n = {n:,})", display.percent, read=at("by_category", name, *value))
        if n or not any(at("by_category", name, "unsupported")(run) for run in runs)
        else Column(name, name, read=lambda _: "not supported")
        for name, n in sorted(sizes.items())
    ]
    first = Column("setting", groups[0]["field"], read=setting_label) if groups else _RUN
    title = f"{display.metric_name(runs[0]['primary']['metric'])} by category"
    return Table(title, [replace(first, below=None), *rates], groups or runs)


def groups_table(groups: Sequence[SettingGroup], runs: Sequence[Summary], scope: str = "") -> Table:
    """From `Store.grouped`, and the runs that it averaged."""
    metric, field = runs[0]["primary"]["metric"], groups[0]["field"]
    mean = f"Mean {display.metric_name(metric).lower()}"
    shown = [
        Column("setting", field, read=setting_label),
        Column("runs", "Runs", lambda ids: f"{len(ids):,}", "Complete runs with this value."),
        Column("value", mean, display.percent, "Over these runs.", below=interval("interval")),
        Column("worst", write=display.percent, help="The lowest of these runs."),
        Column("best", write=display.percent, help="The highest of these runs."),
        *columns("usd" if is_retrieval(metric) else "usd_per_correct"),
        *columns("p50_ms", "p95_ms", "n", "errors"),
    ]
    title = " · ".join(filter(None, [display.group_title(runs[0]), scope, f"by {field}"]))
    notes = [
        "Other settings vary within a row, so it does not isolate this one. Its latencies are the "
        "medians of its runs'. Controls stand apart, and count in no setting's mean."
    ]
    return Table(title, shown, groups, notes, runs, data=lambda: groups)


def setting_label(group: Row) -> str:
    control = group.get("control")
    return display.setting_text(group["setting"]) + (f" [control: {control}]" if control else "")


def reported_table(rows: Sequence["ReportedRow"], beside: Sequence[Summary] = ()) -> Table:
    """Quoted figures, under the runs that they are to stand `beside`."""
    from recallboard_store import reported

    quotes = [
        row.model_dump()
        | {"system": f"{row.name} [reported]", "origin": "imported"}
        | {"about": " ".join(filter(None, [f"{row.source}.", row.note]))}
        for row in rows
    ]
    own = [
        {**run, "system": marked_label(run), "ci": run["primary"]["interval"]}
        | {"judge": (run["judge_id"] or "").partition("@")[0] or None}
        for run in beside
    ]
    notes = reported.reported_caveats(rows)
    if beside:
        # Two kinds of row leave no room for long cells.
        notes = [f"{quote['system']}: {quote.pop('about')}" for quote in quotes] + notes
    stated = columns(*_PROMISED, *["mean_ms"] * any(row.mean_ms for row in rows))
    shown = [
        Column("system", below=Column("about", "Source")),
        Column("benchmark", usual=rows[0].benchmark if rows else ""),
        replace(FIGURES["accuracy"], below=interval("ci")),
        *(each if beside else replace(each, unknown=None) for each in stated),
        FIGURES["reader"],
        Column("judge", unknown=lambda _: "not stated"),
        Column("not_comparable", "Not comparable on", help="How it differs from a run made here."),
    ]
    benchmarks = {row.benchmark for row in rows}
    title = "Beside quoted claims" if beside else "Reported by others"
    title += f" on {min(benchmarks)}" if len(benchmarks) == 1 else ""
    data = partial(reported.reported_table, rows)
    return Table(title, shown, own + quotes, notes, beside, data=data)


def published_table(runs: Sequence[Any], _: object) -> Table:
    """Use `leaderboard_table`."""
    return runs_table(runs)
