"""What each chart shows. Plotly paints it on a page and Matplotlib for print; neither decides."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from recallboard_store import display
from recallboard_store.caveats import marked_label, marks_of, with_marks
from recallboard_store.display import amount, percent, with_interval
from recallboard_store.errors import InputError
from recallboard_store.figures import FIGURES, Row
from recallboard_store.history import Point as Commit
from recallboard_store.metrics.figures import timed
from recallboard_store.reported import ReportedRow
from recallboard_store.results import Comparison, RankedSummary, SettingGroup, Summary
from recallboard_store.stats.paired import pareto_front
from recallboard_store.store import Store
from recallboard_store.tables import Table
from recallboard_store.tables.comparisons import commit_label, comparison_parts
from recallboard_store.tables.details import chosen_cases
from recallboard_store.tables.runs import by_category_table, setting_label
from recallboard_store.view import CAUSES

# Okabe and Ito's palette, which colour-blind readers can tell apart. Black and yellow vanish on
# one ground each, so a violet and an olive stand in their place.
COLOURS = ("#1f7fc4", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#7f5fd0", "#999933")
NEUTRAL = "#8a93a3"
# Kind → the figure that the result is drawn against, and the title of its axis.
TRADE_OFFS = {
    "cost": ("share_usd", "List cost of these cases, in dollars"),
    "latency": ("p50_ms", "Median latency, in ms"),
    "context": ("context_tokens", "Context tokens a case"),
}
BOARD_CHARTS = ("intervals", "categories", *TRADE_OFFS)

_LOG_SCALE_RATIO = 30
_MOST_STEPS = 5
_MOST_NAMED = 30
_MOST_COMMITS_NAMED = 8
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


class Point(NamedTuple):
    name: str
    # Its figures in words.
    text: str
    # Points of one series share a colour. It is a run's id where there is one, and grey if empty.
    series: str
    x: float
    y: float = 0
    # A thin line and a thick one through the point, along the axis of its value.
    interval: Sequence[float] | None = None
    box: Sequence[float] | None = None
    strong: bool = False
    # The y at which its name stands, if it is named in the plot.
    label_y: float | None = None
    # What a link from it needs, such as `run_id` and `category`.
    about: Row = {}


class Chart(NamedTuple):
    title: str
    x: Axis
    y: Axis
    points: Sequence[Point]
    # Of the plot, in a page's pixels.
    height: int = 300
    # The corners of a line, by series. That of no series is dotted.
    lines: Mapping[str, Sequence[tuple[float, float]]] = {}
    # Values to draw across the plot, by name: a control's result, or zero.
    bounds: Mapping[str, float] = {}
    # The names of the series that no axis or label names.
    legend: Mapping[str, str] = {}
    notes: Sequence[str] = ()

    def along(self, point: Point, span: Sequence[float]) -> list[tuple[float, float]]:
        """The ends of a point's interval or box. Values are on the y axis unless that is named."""
        return [(end, point.y) if self.y.named else (point.x, end) for end in span]


def amounts(
    title: str, values: Sequence[float], write: Callable[[float], str] = amount, zero: bool = False
) -> Axis:
    """Two ticks at least. With `zero` it starts at 0, or is logarithmic if the range is wide."""
    low, high = min(values), max(values)
    if zero and low > 0 and high / low > _LOG_SCALE_RATIO:
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        return _logarithmic(title, [10.0**power for power in powers])
    low, high = (min(low, 0), max(high, 0)) if zero else (low, high)
    least = (high - low) / _MOST_STEPS or 0.05
    unit = 10.0 ** math.floor(math.log10(least))
    step = next(unit * each for each in (1, 2, 5, 10) if unit * each >= least * 0.999)
    first = math.floor(round(low / step, 9))
    last = max(math.ceil(high / step), first + 1)
    ticks = {at * step: write(round(at * step, 12)) for at in range(first, last + 1)}
    margin = (last - first) * step * 0.025
    return Axis(title, ticks, (first * step - margin, last * step + margin))


def _logarithmic(title: str, ticks: Sequence[float]) -> Axis:
    ends = ticks[0] / 1.2, ticks[-1] * 1.2
    return Axis(f"{title}, log scale", {tick: amount(tick) for tick in ticks}, ends, log=True)


def _rates(title: str, values: Sequence[float]) -> Axis:
    return amounts(title, values, lambda rate: f"{rate * 100:z.4g}%")


def _names(labels: Sequence[str], *, downwards: bool = True) -> Axis:
    """The first is at 0, the next at 1, and so on."""
    ticks = {float(at): display.one_line(label) for at, label in enumerate(labels)}
    ends = (len(labels) - 0.5, -0.5) if downwards else (-0.5, len(labels) - 0.5)
    return Axis("", ticks, ends, named=True)


def _heights(points: Sequence[Point]) -> list[float]:
    return [y for point in points for y in (point.y, *(point.interval or ()))]


def _in_rows(
    title: str, rows: Sequence[Sequence[Point]], axis: Callable[[list[float]], Axis]
) -> Chart:
    """A row is named after its first point, and its points are set slightly apart."""
    most = max(map(len, rows))
    points = [
        point._replace(y=place + (at - (len(row) - 1) / 2) * 0.75 / most)
        for place, row in enumerate(rows)
        for at, point in enumerate(row)
    ]
    x = axis([value for point in points for value in (point.x, *(point.interval or ()))])
    y = _names([row[0].name for row in rows])
    return Chart(title, x, y, points, (24 + 12 * most) * len(rows))


def _by_name(points: Iterable[Point]) -> list[list[Point]]:
    rows = defaultdict(list)
    for point in points:
        rows[point.name].append(point)
    return list(rows.values())


def labelled(chart: Chart) -> Chart:
    """Gives each name a line of its own near its point, so that none overlap at any width."""
    points = sorted(chart.points, key=lambda point: not point.strong)
    named = sorted(points[:_MOST_NAMED], key=lambda point: -point.y)
    height, (bottom, top) = max(chart.height, _LABEL_HEIGHT * (len(named) + 2)), chart.y.ends
    gap = (top - bottom) * _LABEL_HEIGHT / height
    y = top + gap / 2
    for at, point in enumerate(named):
        y = min(point.y, y - gap)
        named[at] = point._replace(label_y=max(y, bottom + gap * (len(named) - at - 0.5)))
    return chart._replace(points=named + points[_MOST_NAMED:], height=height)


def board_chart(
    kind: str,
    board: Sequence[RankedSummary],
    groups: Sequence[SettingGroup] = (),
    quoted: Sequence[ReportedRow] = (),
    most: float = math.inf,
) -> Chart:
    """Of one ranking group. With `groups`, intervals and categories are theirs.

    A trade-off among more than `most` runs draws only as many as it can name.
    """
    if not (runs := [run for run in board if run["primary"]["value"] is not None]):
        raise InputError("None of these runs has a result to draw.")
    metric, scope = display.words(runs[0]["primary"]["metric"]), display.group_title(runs[0])
    if kind in TRADE_OFFS:
        chart = _trade_off(kind, runs, metric, most)
        return chart._replace(title=f"{metric} against {kind}: {scope}")
    if kind == "categories":
        return _heat_map(by_category_table(runs, groups), scope)
    points = [
        _estimate(setting_label(each), "" if each["control"] else "group", each, each["runs"])
        for each in groups
    ] or list(map(_result, runs))
    for claim in quoted:
        stated = {"value": claim.accuracy, "interval": claim.ci}
        points.append(_estimate(f"{claim.name} [reported]", "", stated, []))
    axis = partial(_rates, f"{metric}, with 95% interval")
    return _in_rows(f"{metric}: {scope}", [[point] for point in points], axis)


def _estimate(name: str, series: str, rate: Row, runs: Sequence[str]) -> Point:
    value, ci = rate["value"], rate["interval"]
    return Point(name, with_interval(value, ci), series, value, interval=ci, about={"runs": runs})


def _result(run: Row) -> Point:
    series = run["run_id"] if run["rank"] else ""
    return _estimate(marked_label(run), series, run["primary"], [run["run_id"]])


def _heat_map(table: Table, scope: str) -> Chart:
    """Both axes are named, so each point is a cell, shaded by its `rate`."""
    (first, *columns), rows = table.columns, table.some_rows()
    cells = [
        Point("", percent(rate), "", x, y, about={"rate": rate})
        for y, row in enumerate(rows)
        for x, column in enumerate(columns)
        if (rate := column.value(row)) is not None
    ]
    x, y = _names([each.key for each in columns], downwards=False), _names([*map(first.text, rows)])
    return Chart(f"{table.title}: {scope}", x, y, cells, 36 * len(rows))


def _trade_off(kind: str, runs: Sequence[RankedSummary], metric: str, most: float) -> Chart:
    key, title = TRADE_OFFS[kind]
    figure, ranked = FIGURES[key], [run for run in runs if run["rank"]]
    known: list[Row] = [run for run in ranked if figure.value(run) is not None]
    if not any(map(figure.value, known)):
        raise InputError(f"There is no {kind} chart, as no ranked run has a known {kind} above 0.")
    # A published figure that covers other work than ours cannot beat ours, or be beaten.
    alike = [run for run in known if not run.get(f"{kind}_covers")]
    costs = np.array([(run[key], -run["primary"]["value"]) for run in alike]).round(12)
    front = {run["run_id"] for run in compress(alike, pareto_front(costs) if alike else ())}
    drawn, points = known, []
    if len(known) > most:
        drawn = sorted(known, key=lambda run: run["run_id"] not in front)[:_MOST_NAMED]
    for run in drawn:
        point = _result(run)
        point = point._replace(x=run[key], y=point.x, text=f"{point.text}, {figure.text(run)}")
        interval = point.interval if len(known) <= _MOST_NAMED else None
        points.append(point._replace(strong=run["run_id"] in front, interval=interval))
    best = sorted((point.x, point.y) for point in points if point.strong)
    steps = [*best[:1], *(at for (_, y), end in pairwise(best) for at in ((end[0], y), end))]
    controls = (run for run in runs if run["control"] and run["status"] == "complete")
    bounds = {marked_label(run): run["primary"]["value"] or 0 for run in controls}
    notes = ["A dotted line joins the runs, in bold, that no other beats on both."] if front else []
    if covers := {each for run in known if (each := run.get(f"{kind}_covers"))}:
        notes.append(f"A published {kind} covers {'; or '.join(sorted(covers))}.")
    if len(drawn) < len(known):
        notes.append(f"Only {len(drawn)} of {len(known):,} runs are drawn.")
    if unknown := len(ranked) - len(known):
        notes.append(f"Left out, as the {kind} is unknown: {display.count(unknown, 'run')}.")
    x = amounts(title, [point.x for point in points], zero=True)
    y = _rates(metric, [*_heights(points), *bounds.values()])
    lines = {"": steps} if steps else {}
    return labelled(Chart("", x, y, points, lines=lines, bounds=bounds, notes=notes))


def difference_chart(results: Sequence[Comparison]) -> Chart:
    """Runs against one base, overall and by category."""
    base, legend = results[0], {each["b"]["run_id"]: each["b"]["label"] for each in results}
    points = []
    for each in results:
        run_id = each["b"]["run_id"]
        for name, part in comparison_parts(each):
            x, ci = part["difference"], part["ci"]
            text = f"{display.points(x)} points ({display.points_range(ci)})"
            text = f"{legend[run_id]}: {text}" if len(results) > 1 else text
            about = {"run_id": run_id, "category": name}
            points.append(Point(name, text, run_id, x, interval=ci, about=about))

    def axis(values: list[float]) -> Axis:
        title = f"{display.words(base['metric'])}: difference in points"
        return amounts(title, [0, *values], lambda each: f"{round(each * 100, 6):z.4g}")

    only = f", only {base['scope']}" if base["slice"] else ""
    note = "Right of the line is better. Bars are 95% intervals, not adjusted for their number."
    chart = _in_rows(f"Difference from {base['a']['label']}{only}", _by_name(points), axis)
    return chart._replace(bounds={"": 0}, legend=legend, notes=[note])


def latency_chart(store: Store, runs: Sequence[Summary], categories: Collection[str] = ()) -> Chart:
    rows, notes = [], ["The median, the middle half, and the 5th to the 95th percentile."]
    for run in runs:
        if not len(times := timed(chosen_cases(store, run, categories)).floats("latency_ms")):
            notes.append(f"No timings were recorded for {run['label']}.")
            continue
        p5, p25, p50, p75, p95 = np.quantile(times, [0.05, 0.25, 0.5, 0.75, 0.95]).tolist()
        text = f"p50 {display.duration(p50)}, p95 {display.duration(p95)}"
        point = Point(marked_label(run), text, run["run_id"], p50)
        rows.append([point._replace(interval=(p5, p95), box=(p25, p75))])
    if not rows:
        raise InputError("None of these runs has a timed answer to draw.")
    axis = partial(amounts, "Milliseconds a question", zero=True)
    return _in_rows("Latency", rows, axis)._replace(notes=notes)


def history_chart(commits: Sequence[Commit], kind: str) -> Chart:
    """`kind` is result, cost or latency."""
    metric = display.words(commits[-1]["run"]["primary"]["metric"])
    title, key, ci, changed = {
        "result": (metric, "value", "interval", "significant"),
        "cost": ("$/correct", "usd_per_correct", "usd_per_correct_ci", "cost_changed"),
        "latency": ("Median latency, in ms", "p50_ms", "p50_ci", "latency_changed"),
    }[kind]
    rows: list[Row] = [{**each["run"], **each["run"]["primary"], **each} for each in commits]
    points = []
    for at, row in enumerate(row for row in rows if row[key] is not None):
        text = percent(row[key]) if kind == "result" else FIGURES[key].text(row)
        point = Point(commit_label(row), text, "changed" if row[changed] else "same", at, row[key])
        points.append(point._replace(interval=row[ci], strong=row[changed], about=row))
    if not points:
        raise InputError(f"None of these runs has a {kind} to draw.")
    x = _names([point.name for point in points], downwards=False)
    x = x._replace(ticks=dict([*x.ticks.items()][:: -math.ceil(len(points) / _MOST_COMMITS_NAMED)]))
    y = _rates(title, _heights(points)) if kind == "result" else amounts(title, _heights(points))
    test = "by a paired test" if kind == "result" else "as the intervals do not overlap"
    note = f"Bars are 95% intervals. A larger point differs from the run before it, {test}."
    line = {"same": [(point.x, point.y) for point in points]}
    return Chart(f"{title} over commits", x, y, points, 240, line, notes=[note])


def length_chart(methods: Mapping[str, Sequence[Summary]]) -> list[Chart]:
    """Three panels: each method's result, cost and latency against the length of the history."""
    runs: list[Row] = [
        {**run, **run["primary"], "method": name, "length": length}
        | {"a_question": run["share_usd"] and run["share_usd"] / run["n"]}
        for name, its in methods.items()
        for run in its
        if (length := run["config"].get("history_tokens")) and run["primary"]["value"] is not None
    ]
    if not runs:
        raise InputError("None of these runs has a result at a set --history-tokens.")
    x = _logarithmic("History tokens", sorted({run["length"] for run in runs}))
    legend = {run["method"]: with_marks(run["method"], marks_of(run)) for run in runs}
    metric, paid = display.words(runs[0]["metric"]), any(run["usd"] for run in runs)
    heading = f"{runs[0]['benchmark']}: {metric}, cost and latency by length of history"

    def panel(key: str, title: str) -> Chart:
        known, rate = [run for run in runs if run[key] is not None], key == "value"
        points = [
            Point("", "", run["method"], run["length"], run[key], run["interval"] if rate else None)
            for run in known
        ]
        heights = _heights(points) or [0]
        y = _rates(title, heights) if rate else amounts(title, heights, zero=True)
        lines = defaultdict(list)
        for point in sorted(points, key=lambda point: point.x):
            lines[point.series].append((point.x, point.y))
        return Chart(heading, x, y, points, 190, lines, legend=legend)

    cost = ("a_question", "Dollars a question") if paid else ("context_tokens", "Context tokens")
    return [panel("value", metric), panel(*cost), panel(*TRADE_OFFS["latency"])]


def judge_errors_chart(audit: Row) -> Chart:
    rows = []
    for kind, each in audit["by_kind"].items():
        if each["n"]:
            mistake = "rejected" if each["known_right"] else "accepted"
            rate = {"value": each["rate"], "interval": each["ci"]}
            point = _estimate(f"{display.words(kind)} ({mistake})", mistake, rate, [])
            rows.append([point._replace(about={"kind": kind})])
    if not rows:
        raise InputError("The judge gave no verdict on any probe.")
    title = "Share misjudged, with 95% interval"
    return _in_rows("Judge errors by kind of probe", rows, lambda rates: _rates(title, [0, *rates]))


def causes_chart(counts: Mapping[str, Mapping[str, float]], labels: Mapping[str, str]) -> Chart:
    """Misses by run id and cause. `labels` names the runs."""
    points = []
    for run_id, by_cause in counts.items():
        for cause, n in by_cause.items():
            text, about = display.whole(n), {"run": run_id, "cause": cause}
            points.append(Point(CAUSES[cause], text, run_id, n, box=(0, n), about=about))
    rows = sorted(_by_name(points), key=lambda row: -sum(point.x for point in row))
    chart = _in_rows("Misses by cause", rows, lambda values: amounts("Cases", [0, 5, *values]))
    return chart._replace(legend=labels if len(counts) > 1 else {})
