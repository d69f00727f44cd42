"""What each chart shows. Plotly paints it on a page and Matplotlib for print; neither decides."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from recallboard_store import display
from recallboard_store.caveats import marked_label, marks_of, with_marks
from recallboard_store.display import percent, with_interval
from recallboard_store.errors import InputError, unknown_name
from recallboard_store.figures import FIGURES, Column, Row, result
from recallboard_store.history import Point as Commit
from recallboard_store.metrics.figures import timed
from recallboard_store.reported import ReportedRow
from recallboard_store.results import Comparison, RankedSummary, SettingGroup, Summary
from recallboard_store.stats.paired import pareto_front
from recallboard_store.store import Store
from recallboard_store.tables.comparisons import commit_label, comparison_parts
from recallboard_store.tables.details import chosen_cases
from recallboard_store.tables.runs import setting_label
from recallboard_store.view import CAUSES

# Okabe and Ito's palette, which colour-blind readers can tell apart. Black and yellow vanish on
# one ground each, so a violet and an olive stand in their place.
COLOURS = ("#1f7fc4", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#7f5fd0", "#999933")
NEUTRAL = "#8a93a3"

_LOG_SCALE_RATIO = 30
_MOST_STEPS = 6
_LABEL_HEIGHT = 17


class Axis(NamedTuple):
    title: str
    ticks: Mapping[float, str]
    # From the left, or from the bottom.
    ends: tuple[float, float]
    log: bool = False
    # Its ticks name rows or columns, and are not amounts.
    named: bool = False

    def share(self, value: float) -> float:
        """How far along the axis a value lies, from 0 to 1."""
        start, end, at = (math.log(each) if self.log else each for each in (*self.ends, value))
        return (at - start) / (end - start)


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    name: str
    # Its figures in words.
    text: str
    # Points of one series share a colour. It is a run's id where there is one, and grey if empty.
    series: str = ""
    # A thin line and a thick one through the point, along the axis of its value.
    interval: Sequence[float] | None = None
    box: Sequence[float] | None = None
    hollow: bool = False
    strong: bool = False
    # The y at which its name stands, if it is named in the plot.
    label_y: float | None = None
    # What a link from it needs, such as `run_id` and `category`.
    about: Mapping[str, Any] = field(default_factory=dict)


class Line(NamedTuple):
    xs: Sequence[float]
    ys: Sequence[float]
    # Dotted and grey if empty.
    series: str = ""


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    points: Sequence[Point]
    # Of the plot, in a page's pixels.
    height: int = 300
    lines: Sequence[Line] = ()
    # Values to draw across the plot, by name: a control's result, or zero.
    bounds: Mapping[str, float] = field(default_factory=dict)
    # The names of the series that no axis or label names.
    legend: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()

    @property
    def upright(self) -> bool:
        """Whether the values, and so the intervals and bounds, are on the y axis."""
        return not self.y.named

    def along(self, point: Point, span: Sequence[float]) -> tuple[Sequence[float], Sequence[float]]:
        """The xs and ys of a point's interval or box."""
        return ([point.x] * 2, span) if self.upright else (span, [point.y] * 2)


def amounts(
    title: str, values: Sequence[float], write: Callable[[float], str], *, zero: bool = False
) -> Axis:
    """Two ticks at least. With `zero` it starts at 0, or is logarithmic if the range is wide."""
    low, high = min(values), max(values)
    if zero and low > 0 and high / low > _LOG_SCALE_RATIO:
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        ticks = [10.0**power for power in powers]
        labels = {tick: write(tick) for tick in ticks}
        return Axis(f"{title}, log scale", labels, (ticks[0] / 1.2, ticks[-1] * 1.2), log=True)
    low, high = (min(low, 0), max(high, 0)) if zero else (low, high)
    least = (high - low) / (_MOST_STEPS - 1) or 0.05
    unit = 10.0 ** math.floor(math.log10(least))
    step = next(unit * each for each in (1, 2, 5, 10) if unit * each >= least * 0.999)
    first = math.floor(round(low / step, 9))
    ticks = [
        round(at * step, 12) for at in range(first, max(math.ceil(high / step), first + 1) + 1)
    ]
    margin = (ticks[-1] - ticks[0]) * 0.025
    return Axis(
        title, {tick: write(tick) for tick in ticks}, (ticks[0] - margin, ticks[-1] + margin)
    )


def rates(title: str, values: Sequence[float]) -> Axis:
    return amounts(title, values, lambda rate: f"{rate * 100:z.4g}%")


def names(labels: Sequence[str], *, downwards: bool = True) -> Axis:
    """The first is at 0, the next at 1, and so on."""
    ticks = {float(at): display.one_line(label) for at, label in enumerate(labels)}
    ends = (len(labels) - 0.5, -0.5) if downwards else (-0.5, len(labels) - 0.5)
    return Axis("", ticks, ends, named=True)


def in_rows(
    title: str,
    rows: Sequence[tuple[str, Sequence[Point]]],
    axis: Callable[[list[float]], Axis],
    **more: Any,
) -> Chart:
    """A row for each name, whose points are set slightly apart. Their `y` is filled in."""
    most = max(len(points) for _, points in rows)
    points = [
        replace(point, y=place + (at - (len(row) - 1) / 2) * 0.75 / most)
        for place, (_, row) in enumerate(rows)
        for at, point in enumerate(row)
    ]
    values = [value for point in points for value in (point.x, *(point.interval or ()))]
    x = axis([*values, *more.get("bounds", {}).values()])
    return Chart(
        title, x, names([name for name, _ in rows]), points, (24 + 12 * most) * len(rows), **more
    )


def labelled(chart: Chart, named: Sequence[Point]) -> Chart:
    """Gives each name a line of its own near its point, so that none overlap at any width."""
    height = max(chart.height, _LABEL_HEIGHT * (len(named) + 2))
    bottom, top = chart.y.ends
    gap, named = (top - bottom) * _LABEL_HEIGHT / height, sorted(named, key=lambda each: -each.y)
    places, y = {}, top + gap / 2
    for at, point in enumerate(named):
        y = min(point.y, y - gap)
        places[id(point)] = max(y, bottom + gap * (len(named) - at - 0.5))
    points = [replace(point, label_y=places.get(id(point))) for point in chart.points]
    return replace(chart, points=points, height=height)


# Kind → the figure that the result is drawn against, and the title of its axis.
TRADE_OFFS = {
    "cost": ("share_usd", "List cost of these cases, in dollars"),
    "latency": ("p50_ms", "Median latency, in ms"),
    "context": ("context_tokens", "Context tokens a case"),
}
BOARD_CHARTS = ("intervals", "categories", *TRADE_OFFS)

_MOST_NAMED = 30
_MOST_TICKS = 8


def board_chart(
    kind: str,
    board: Sequence[RankedSummary],
    groups: Sequence[SettingGroup] = (),
    quoted: Sequence[ReportedRow] = (),
) -> Chart:
    """Of one ranking group. With `groups`, intervals and categories are theirs."""
    if kind not in BOARD_CHARTS:
        raise unknown_name("chart", kind, BOARD_CHARTS)
    if not (runs := [run for run in board if run["primary"]["value"] is not None]):
        raise InputError("None of these runs has a result to draw.")
    if kind in TRADE_OFFS:
        return _trade_off(kind, runs)
    rows: list[Row] = [
        {**group, "name": setting_label(group), "series": "" if group.get("control") else "group"}
        for group in groups
    ] or list(map(_as_group, runs))
    metric, scope = display.metric_name(runs[0]["primary"]["metric"]), display.group_title(runs[0])
    if kind == "categories":
        return _heat_map(f"{metric} by category: {scope}", rows)
    rows += [
        {"name": f"{row.name} [reported]", "value": row.accuracy, "interval": row.ci, "series": ""}
        for row in quoted
    ]
    axis = partial(rates, f"{metric}, with 95% interval")
    return in_rows(f"{metric}: {scope}", [(row["name"], [_estimate(row)]) for row in rows], axis)


def _as_group(run: RankedSummary) -> Row:
    rates = {name: part["primary"]["value"] for name, part in run["by_category"].items()}
    about = {"name": marked_label(run), "series": run["run_id"] if run["rank"] else ""}
    return {**run["primary"], **about, "runs": [run["run_id"]], "by_category": rates}


def _estimate(row: Row) -> Point:
    text, series = with_interval(row["value"], row["interval"]), row["series"]
    about = {"run_id": row.get("runs")}
    return Point(
        row["value"], 0, row["name"], text, series, row["interval"], None, not series, about=about
    )


def _heat_map(title: str, rows: Sequence[Row]) -> Chart:
    """Both axes are named, so each point is a cell, shaded by its `rate`."""
    categories = sorted({name for row in rows for name in row["by_category"]})
    cells = [
        Point(x, y, row["name"], percent(rate), about={"rate": rate})
        for y, row in enumerate(rows)
        for x, name in enumerate(categories)
        if (rate := row["by_category"].get(name)) is not None
    ]
    across, down = names(categories, downwards=False), names([row["name"] for row in rows])
    return Chart(title, across, down, cells, 36 * len(rows))


def _trade_off(kind: str, runs: Sequence[RankedSummary]) -> Chart:
    key, title = TRADE_OFFS[kind]
    figure, ranked = FIGURES[key], [run for run in runs if run["rank"]]
    known = [run for run in ranked if figure.value(run) is not None]
    if not any(map(figure.value, known)):
        raise InputError(f"There is no {kind} chart, as no ranked run has a known {kind} above 0.")
    pairs = np.array([(figure.value(run), run["primary"]["value"]) for run in known]).round(12)
    # A published figure that covers other work than ours cannot beat ours, or be beaten.
    alike = np.array([not run.get(f"{kind}_covers") for run in known])
    front_marks = np.zeros(len(known), dtype=bool)
    front_marks[alike] = pareto_front(pairs[alike] * (1, -1)) if alike.any() else []
    points = [
        Point(
            x,
            y,
            marked_label(run),
            f"{with_interval(y, run['primary']['interval'])}, {figure.text(run)}",
            run["run_id"],
            run["primary"]["interval"] if len(known) <= _MOST_NAMED else None,
            strong=bool(on_front),
            about={"run_id": run["run_id"]},
        )
        for run, (x, y), on_front in zip(known, pairs.tolist(), front_marks, strict=True)
    ]
    front = sorted((point.x, point.y) for point in points if point.strong)
    steps = [*front[:1], *(at for (_, y), end in pairwise(front) for at in ((end[0], y), end))]
    bounds = {
        marked_label(run): run["primary"]["value"] or 0
        for run in runs
        if run["control"] and run["status"] == "complete"
    }
    metric = display.metric_name(runs[0]["primary"]["metric"])
    heights = [y for point in points for y in (point.y, *(point.interval or ()))]
    notes = ["A dotted line joins the runs, in bold, that no other beats on both axes."] * bool(
        front
    )
    if covers := {str(each) for run in known if (each := run.get(f"{kind}_covers"))}:
        notes.append(f"A published {kind} covers {'; or '.join(sorted(covers))}.")
    if unknown := len(ranked) - len(known):
        notes.append(f"Left out, as the {kind} is unknown: {display.count(unknown, 'run')}.")
    chart = Chart(
        f"{metric} against {kind}: {display.group_title(runs[0])}",
        amounts(title, [point.x for point in points], display.amount, zero=True),
        rates(metric, [*heights, *bounds.values()]),
        points,
        lines=[Line([x for x, _ in steps], [y for _, y in steps])],
        bounds=bounds,
        notes=notes,
    )
    return labelled(chart, sorted(points, key=lambda point: not point.strong)[:_MOST_NAMED])


def difference_chart(results: Sequence[Comparison]) -> Chart:
    """Runs against one base, overall and by category."""
    rows: dict[str, list[Point]] = {}
    for each in results:
        run_id = each["b"]["run_id"]
        for name, part in comparison_parts(each):
            text = (
                f"{display.points(part['difference'])} points ({display.points_range(part['ci'])})"
            )
            about = {"run_id": run_id, "against": each["a"]["run_id"], "metric": each["metric"]}
            category = {"category": each["slice"] if part is each else name}
            rows.setdefault(name, []).append(
                Point(
                    part["difference"],
                    0,
                    each["b"]["label"],
                    text,
                    run_id,
                    part["ci"],
                    about=about | category,
                )
            )
    base = results[0]
    title = f"{display.metric_name(base['metric'])}: difference in points"
    return in_rows(
        f"Difference from {base['a']['label']}" + f", only {base['scope']}" * bool(base["slice"]),
        list(rows.items()),
        lambda values: amounts(title, values, lambda each: f"{round(each * 100, 6):z.4g}"),
        bounds={"": 0},
        legend={each["b"]["run_id"]: each["b"]["label"] for each in results},
        notes=[
            "Right of the line is better. Bars are 95% intervals, not adjusted for their number."
        ],
    )


def latency_chart(store: Store, runs: Sequence[Summary], categories: Collection[str] = ()) -> Chart:
    rows, notes = [], ["The median, the middle half, and the 5th to the 95th percentile."]
    for run in runs:
        cases, name = timed(chosen_cases(store, run, categories)), marked_label(run)
        if not len(times := cases.floats("latency_ms")):
            notes.append(f"No timings were recorded for {run['label']}.")
            continue
        p5, p25, p50, p75, p95 = np.quantile(times, [0.05, 0.25, 0.5, 0.75, 0.95]).tolist()
        text, about = (
            f"p50 {display.duration(p50)}, p95 {display.duration(p95)}",
            {"run_id": run["run_id"]},
        )
        rows.append(
            (name, [Point(p50, 0, name, text, run["run_id"], (p5, p95), (p25, p75), about=about)])
        )
    if not rows:
        raise InputError("None of these runs has a timed answer to draw.")
    axis = partial(amounts, "Milliseconds a question", write=display.amount, zero=True)
    return in_rows("Latency", rows, axis, notes=notes)


def history_chart(commits: Sequence[Commit], kind: str) -> Chart:
    """`kind` is result, cost or latency."""
    metric = display.metric_name(commits[-1]["run"]["primary"]["metric"])
    title, key, interval, changed = {
        "result": (metric, "value", "interval", "significant"),
        "cost": (
            "Dollars per correct answer",
            "usd_per_correct",
            "usd_per_correct_ci",
            "cost_changed",
        ),
        "latency": ("Median latency, in ms", "p50_ms", "p50_ci", "latency_changed"),
    }[kind]
    write = percent if kind == "result" else FIGURES[key].write or str
    rows: list[Row] = [{**each["run"], **each["run"]["primary"], **each} for each in commits]
    points = [
        Point(
            at,
            row[key],
            commit_label(row),
            write(row[key]),
            "changed" if row[changed] else "same",
            row[interval],
            strong=row[changed],
            about=row,
        )
        for at, row in enumerate(row for row in rows if row[key] is not None)
    ]
    if not points:
        raise InputError(f"None of these runs has a {kind} to draw.")
    across = names([point.name for point in points], downwards=False)
    ticks = dict(list(across.ticks.items())[:: -math.ceil(len(points) / _MOST_TICKS)])
    values = [y for point in points for y in (point.y, *(point.interval or ()))]
    test = "by a paired test" if kind == "result" else "as the intervals do not overlap"
    return Chart(
        f"{title} over commits",
        across._replace(ticks=ticks),
        rates(title, values) if kind == "result" else amounts(title, values, display.amount),
        points,
        height=240,
        lines=[Line([point.x for point in points], [point.y for point in points], "same")],
        notes=[f"Bars are 95% intervals. A larger point differs from the run before it, {test}."],
    )


def length_chart(methods: Mapping[str, Sequence[Summary]]) -> list[Chart]:
    """Three panels: each method's result, cost and latency against the length of the history."""
    runs = [
        (name, run["config"]["history_tokens"], run)
        for name, its in methods.items()
        for run in sorted(its, key=lambda run: run["config"].get("history_tokens") or 0)
        if run["config"].get("history_tokens") and run["primary"]["value"] is not None
    ]
    if not runs:
        raise InputError("None of these runs has a result at a set --history-tokens.")
    lengths = sorted({length for _, length, _ in runs})
    ticks = {length: f"{length:,}" for length in lengths}
    x = Axis("History tokens, log scale", ticks, (lengths[0] / 1.2, lengths[-1] * 1.2), log=True)
    metric = result(runs[0][2]["primary"]["metric"])
    cost = Column(
        "Dollars a question", read=lambda run: run["share_usd"] and run["share_usd"] / run["n"]
    )
    if not any(run["usd"] for *_, run in runs):
        cost = FIGURES["context_tokens"]

    def panel(figure: Column, title: str) -> Chart:
        points = [
            Point(
                length, y, name, "", name, run["primary"]["interval"] if figure is metric else None
            )
            for name, length, run in runs
            if (y := figure.value(run)) is not None
        ]
        values = [y for point in points for y in (point.y, *(point.interval or ()))] or [0]
        y = (
            rates(title, values)
            if figure is metric
            else amounts(title, values, display.amount, zero=True)
        )
        series = ([point for point in points if point.series == name] for name in methods)
        lines = [
            Line([p.x for p in its], [p.y for p in its], its[0].series) for its in series if its
        ]
        return Chart(title, x, y, points, 190, lines, legend=legend)

    legend = {name: with_marks(name, marks_of(run)) for name, _, run in runs}
    first = panel(metric, f"{metric.heading}, with 95% interval")
    title = f"{runs[0][2]['benchmark']}: {metric.heading}, cost and latency by length of history"
    others = panel(cost, cost.heading), panel(FIGURES["p50_ms"], "Median latency, in ms")
    return [replace(first, title=title), *others]


def judge_errors_chart(audit: Mapping[str, Any]) -> Chart:
    rows = []
    for kind, each in audit["by_kind"].items():
        if each["n"]:
            mistake = "rejected" if each["known_right"] else "accepted"
            name, text = (
                f"{display.words(kind)} ({mistake})",
                with_interval(each["rate"], each["ci"]),
            )
            rows.append(
                (
                    name,
                    [Point(each["rate"], 0, name, text, mistake, each["ci"], about={"kind": kind})],
                )
            )
    if not rows:
        raise InputError("The judge gave no verdict on any probe.")
    title = "Share misjudged, with 95% interval"
    return in_rows("Judge errors by kind of probe", rows, lambda values: rates(title, [0, *values]))


def causes_chart(counts: Mapping[str, Mapping[str, float]], labels: Mapping[str, str]) -> Chart:
    """Misses by run id and cause. `labels` names the runs."""
    rows: dict[str, list[Point]] = {}
    for run_id, by_cause in counts.items():
        for cause, n in by_cause.items():
            about = {"run_id": run_id, "cause": cause}
            point = Point(n, 0, labels[run_id], display.whole(n), run_id, box=(0, n), about=about)
            rows.setdefault(CAUSES[cause], []).append(point)
    return in_rows(
        "Misses by cause",
        sorted(rows.items(), key=lambda row: -sum(point.x for point in row[1])),
        lambda values: amounts("Cases", [0, 5, *values], display.amount),
        legend={run_id: labels[run_id] for run_id in counts} if len(counts) > 1 else {},
    )
