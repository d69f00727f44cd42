"""Tables with a row for each run: leaderboards, listings, groups and quoted figures."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from recallboard_store import display
from recallboard_store.caveats import marked_label, marks_of, ranking_caveats, with_marks
from recallboard_store.display import dotted, group_title, percent
from recallboard_store.figures import FIGURES, Column, Row, at, columns, interval, recall, result
from recallboard_store.leaderboard import conclusion
from recallboard_store.results import RankedSummary, SettingGroup, Summary
from recallboard_store.tables import Rows, Table
from recallboard_store.view import headline_cutoff, is_retrieval

if TYPE_CHECKING:
    from recallboard_store.reported import ReportedRow

_MOST_METRIC_COLUMNS = 4
# Every leaderboard has these beside its result. Where one is unknown, its cell says why.
_PROMISED = columns("usd_per_correct", "p50_ms", "p95_ms", "judge_fpr")
_NAME = replace(FIGURES["run"], below=None)


def by_group(runs: Sequence[RankedSummary]) -> list[list[RankedSummary]]:
    """Each leaderboard's runs. A study's title says whose verdicts it shows, so they need not."""
    groups = defaultdict(list)
    for run in runs:
        groups[run["group"]].append(run | {"label": run["label"].removesuffix(" (as published)")})
    return list(groups.values())


def figure_columns(runs: Sequence[Summary]) -> list[Column]:
    """What follows the primary metric, for runs that share it."""
    metric = runs[0]["primary"]["metric"]
    last = columns("baseline_ratio", "context_tokens", "short_recalls", "errors")
    if is_retrieval(metric):
        return [replace(FIGURES["usd"], usual="$0"), *_PROMISED, *last]
    rates = [key for key in ("accuracy", "audited_accuracy", "corrected_accuracy") if key != metric]
    shown = [*(replace(column, below=None) for column in columns(*rates)), *_PROMISED]
    if ranking := [run for run in runs if run["retrieval"]]:
        by_session = any(run.get("retrieval_level") == "session" for run in ranking)
        k = min(headline_cutoff(run["top_k"]) for run in ranking)
        shown.append(recall(k, "session" if by_session else "turn"))
    return shown + last


def leaderboard_table(ranked: Sequence[RankedSummary], scope: str = "") -> Table:
    """In the order given. `scope` says how the runs were chosen or sorted."""
    groups = by_group(ranked)
    parts = [part for group in groups for part in _board(group, scope)]
    only = ", ".join(ranked[0]["slice"] or ())
    title = dotted("Leaderboard", only and f"only {only}", scope)
    whole = Table(title, [], ranked, ranking_caveats(ranked), ranked) if groups[1:] else parts[0]
    return replace(whole, data=partial(run_records, ranked), parts=parts)


def _board(runs: Sequence[RankedSummary], scope: str) -> list[Table]:
    several = len(runs) > 1
    shown = [
        *(columns("rank") if several else ()),
        FIGURES["run"],
        result(runs[0]["primary"]["metric"]),
        *(columns("band") if several else ()),
        *columns("second_opinion", "repeats"),
        # Published runs differ in their readers, and their names do not say so.
        *(columns("reader") if any(run.get("published") for run in runs) else ()),
        *figure_columns(runs),
        *columns("correct", "pareto"),
    ]
    lead = " ".join(conclusion(runs)["sentences"]) if several else ""
    title = dotted(group_title(runs[0]), scope)
    board = Table(title, shown, runs, ranking_caveats(runs), runs, lead)
    return [board, own_metrics_table(runs)] if any(run["metrics"] for run in runs) else [board]


def run_records(runs: Sequence[Summary]) -> Rows:
    """For programs: every figure, who ran each run, and why a promised figure is unknown."""
    from recallboard_store.sql import summary_table

    def about(run: Row) -> dict[str, Any]:
        unknown = (f"{each.key}: {each.text(run)}" for each in _PROMISED if each.value(run) is None)
        return {
            **{key: at("published", key)(run) for key in ("study", "run_by", "disputed")},
            **{key: run.get(key) for key in ("cost_covers", "latency_covers", "tuned_on")},
            "second_opinion": FIGURES["second_opinion"].value(run),
            "marks": "; ".join(marks_of(run)) or None,
            "unknown": "; ".join(unknown) or None,
        }

    abouts = list(map(about, runs))
    return summary_table(runs).assign(**{key: [each[key] for each in abouts] for key in abouts[0]})


def runs_table(runs: Sequence[Summary]) -> Table:
    metric = Column("metric", read=lambda run: display.words(run["primary"]["metric"]))
    shown = [
        FIGURES["run"],
        Column("run_id", "Id"),
        Column("benchmark", below=Column("subset")),
        replace(result(""), heading="Result", help="The run's primary metric.", below=metric),
        *columns("n", "errors", "paid_usd"),
        Column("created_at", "Started", display.moment),
    ]
    return Table("Runs", shown, runs, (), runs, data=partial(run_records, runs))


def _own_metric(name: str, part: Row) -> str | None:
    """Most are rates, but not all, so none is a percentage."""
    if (value := part["metrics"].get(name)) is None:
        return "not supported" if name in part["metrics"] else None
    if name.endswith("_ms"):
        return display.duration(value)
    return f"{value:z.3f}" if abs(value) < 100 else f"{value:,.0f}"


def own_metrics_table(parts: Sequence[Row], first: Column = _NAME) -> Table:
    """The table grows downwards when it has more metrics than runs or categories."""
    names, rows = sorted({name for part in parts for name in part["metrics"]}), parts
    shown = [first, *(Column(name, name, str, read=partial(_own_metric, name)) for name in names)]
    if len(names) > max(len(parts), _MOST_METRIC_COLUMNS):
        labels = {first.text(part): part for part in parts}
        shown = [Column("metric"), *(Column(label, label, str) for label in labels)]
        rows = [{"metric": n} | {k: _own_metric(n, v) for k, v in labels.items()} for n in names]
    records = [{first.key: first.text(part), **part["metrics"]} for part in parts]
    return Table("The benchmark's own metrics", shown, rows, data=lambda: records)


def by_category_table(runs: Sequence[Summary], groups: Sequence[SettingGroup] = ()) -> Table:
    """The primary metric of each run, or else of each group, with a column for each category."""
    parts = {name: part for run in runs for name, part in run["by_category"].items()}
    shown = [Column("setting", groups[0]["field"], read=setting_label) if groups else _NAME]
    for name, part in sorted(parts.items()):
        rate = at("by_category", name, *(() if groups else ("primary", "value")))
        column = Column(name, f"{name} (n = {part['primary']['n']:,})", percent, read=rate)
        ungraded = part["unsupported"] and not part["n"]
        shown.append(replace(column, unknown=lambda _: "not supported") if ungraded else column)
    title = f"{display.words(runs[0]['primary']['metric'])} by category"
    return Table(title, shown, groups or runs)


def groups_table(groups: Sequence[SettingGroup], runs: Sequence[Summary], scope: str = "") -> Table:
    """From `Store.grouped`, and the runs that it averaged."""
    metric, field = runs[0]["primary"]["metric"], groups[0]["field"]
    shown = [
        Column("setting", field, read=setting_label),
        Column("runs", "Runs", lambda ids: f"{len(ids):,}", "Complete runs with this value."),
        Column("value", f"Mean {metric.replace('_', ' ')}", percent, below=interval("interval")),
        Column("worst", write=percent, help="The lowest of these runs."),
        Column("best", write=percent, help="The highest of these runs."),
        *columns("usd" if is_retrieval(metric) else "usd_per_correct"),
        *columns("p50_ms", "p95_ms", "n", "errors"),
    ]
    note = (
        "Other settings vary within a row, so it does not isolate this one. Its latencies are the "
        "medians of its runs'. Controls stand apart, and count in no setting's mean."
    )
    title = dotted(group_title(runs[0]), scope, f"by {field}")
    return Table(title, shown, groups, [note], runs, data=lambda: groups)


def setting_label(group: Row) -> str:
    marks = [f"control: {group['control']}"] if group["control"] else []
    return with_marks(display.setting_text(group["setting"]), marks)


def reported_table(claims: Sequence["ReportedRow"], beside: Sequence[Summary] = ()) -> Table:
    """Quoted figures, under the runs that they are to stand `beside`."""
    from recallboard_store import reported

    rows: list[Row] = [
        {**run, "system": marked_label(run), "ci": run["primary"]["interval"]}
        | {"judge": (run["judge_id"] or "").partition("@")[0] or None}
        for run in beside
    ]
    notes = reported.reported_caveats(claims)
    for claim in claims:
        name, about = f"{claim.name} [reported]", f"{claim.source}. {claim.note or ''}".strip()
        # Two kinds of row leave no room for long cells.
        notes += [f"{name}: {about}"] if beside else []
        row = {"system": name, "origin": "imported", "about": None if beside else about}
        rows.append(claim.model_dump() | row)
    stated = _PROMISED + (columns("mean_ms") if any(claim.mean_ms for claim in claims) else [])
    benchmarks = sorted({claim.benchmark for claim in claims})
    shown = [
        Column("system", below=Column("about", "Source")),
        *([Column("benchmark")] if len(benchmarks) > 1 else []),
        replace(FIGURES["accuracy"], below=interval("ci")),
        *(each if beside else replace(each, unknown=None) for each in stated),
        FIGURES["reader"],
        Column("judge", unknown=lambda _: "not stated"),
        Column("not_comparable", "Not comparable on", help="How it differs from a run made here."),
    ]
    title = "Beside quoted claims" if beside else "Reported by others"
    title += f" on {benchmarks[0]}" if len(benchmarks) == 1 else ""
    return Table(title, shown, rows, notes, beside, data=partial(reported.reported_table, claims))
