"""What each chart shows. Plotly paints it on a page and Matplotlib for print; neither decides."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from recallboard_store import display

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
