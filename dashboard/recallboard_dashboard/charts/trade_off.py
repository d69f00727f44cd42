"""The primary metric against what it costs, with the Pareto front."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import plotly.graph_objects as go

from recallboard_dashboard.charts.canvas import Bound, canvas, draw_bounds, inert, marker, one_line
from recallboard_dashboard.palette import NEUTRAL, Mark
from recallboard_store import display

_LOG_SCALE_RATIO = 30
_LABEL_HEIGHT = 16
_MOST_LABELS = 30
_AXES_HEIGHT = 80


@dataclass(frozen=True)
class Point:
    name: str
    cost: float
    value: float
    on_front: bool
    mark: Mark
    address: str


def spread_axis(figure: go.Figure, values: Sequence[float], title: str) -> None:
    """A log scale when the values span orders of magnitude."""
    if min(values) > 0 and max(values) / min(values) > _LOG_SCALE_RATIO:
        title = inert(f"{title}, log scale")
        figure.update_xaxes(type="log", dtick=1, tickformat=",~g", title_text=title)
    else:
        figure.update_xaxes(rangemode="tozero", tickformat=",~g", title_text=inert(title), nticks=6)


def trade_off_plot(
    points: Sequence[Point],
    bounds: Sequence[Bound],
    metric: str,
    cost_title: str,
    cost_text: Callable[[float], str],
) -> go.Figure:
    named = sorted(points, key=lambda each: not each.on_front)[:_MOST_LABELS]
    height = max(280, _LABEL_HEIGHT * (len(named) + 2))
    figure = canvas(height + _AXES_HEIGHT, y_title=metric)
    front = sorted((each for each in points if each.on_front), key=lambda each: each.cost)
    figure.add_scatter(
        x=[each.cost for each in front],
        y=[each.value for each in front],
        mode="lines",
        line={"color": NEUTRAL, "width": 1.5, "dash": "dot", "shape": "hv"},
        hoverinfo="skip",
    )
    behind = [each for each in points if not each.on_front]
    for part, size, opacity in ((behind, 9, 0.8), (front, 13, 1)):
        figure.add_scatter(
            x=[each.cost for each in part],
            y=[each.value for each in part],
            mode="markers",
            marker=marker([each.mark for each in part], size),
            opacity=opacity,
            cliponaxis=False,
            hovertext=[
                f"{inert(each.name)}<br>{display.percent(each.value)}, "
                + inert(cost_text(each.cost))
                for each in part
            ],
            hoverinfo="text",
            customdata=[each.address for each in part],
        )
    spread_axis(figure, [each.cost for each in points], cost_title)
    values = [each.value for each in points] + [each.value for each in bounds]
    margin = (max(values) - min(values)) * 0.07 or 0.05
    low, high = max(min(values) - margin, -0.01), min(max(values) + margin, 1.01)
    draw_bounds(figure, bounds, "y")
    _label(figure, named, lambda value: (high - value) / (high - low) * height, height)
    return figure.update_yaxes(tickformat=".1~%", range=[low, high])


def _label(
    figure: go.Figure, points: Sequence[Point], depth: Callable[[float], float], height: int
) -> None:
    """Each name gets a line of its own, so that none overlap at any width."""
    points = sorted(points, key=lambda each: -each.value)
    lines = spread_out([depth(each.value) for each in points], _LABEL_HEIGHT, height)
    logarithmic = figure.layout.xaxis.type == "log"
    xs = [math.log10(each.cost) if logarithmic else each.cost for each in points]
    middle = (max(xs) + (min(xs) if logarithmic else 0)) / 2
    labels = [
        {
            "x": x,
            "y": point.value,
            "text": ("<b>{}</b>" if point.on_front else "{}").format(one_line(point.name, 28)),
            "ax": -16 if x > middle else 16,
            "ay": line - depth(point.value),
            "xanchor": "right" if x > middle else "left",
            "arrowcolor": NEUTRAL,
            "arrowwidth": 1,
            "standoff": 7,
            "font": {"size": 12},
        }
        for point, x, line in zip(points, xs, lines, strict=True)
    ]
    # All at once, since `add_annotation` validates the earlier ones again.
    figure.layout.annotations += tuple(labels)


def spread_out(wanted: Sequence[float], gap: float, limit: float) -> list[float]:
    """Places near the ascending `wanted` ones, at least `gap` apart and within `limit`."""
    places: list[float] = []
    for place in wanted:
        places.append(max(place, places[-1] + gap if places else gap / 2))
    return [min(place, limit - gap * (len(places) - at - 0.5)) for at, place in enumerate(places)]
