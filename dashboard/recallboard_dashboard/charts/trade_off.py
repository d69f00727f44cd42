"""The primary metric against what it costs, with the Pareto front."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import plotly.graph_objects as go

from recallboard_dashboard.charts.canvas import canvas, inert, marker
from recallboard_dashboard.palette import NEUTRAL, Mark
from recallboard_store import display

_LOG_SCALE_RATIO = 30


@dataclass(frozen=True)
class Point:
    name: str
    cost: float
    value: float
    on_front: bool
    mark: Mark


def spread_axis(figure: go.Figure, values: Sequence[float], title: str) -> None:
    """A log scale when the values span orders of magnitude."""
    if min(values) > 0 and max(values) / min(values) > _LOG_SCALE_RATIO:
        title = inert(f"{title}, log scale")
        figure.update_xaxes(type="log", dtick=1, tickformat=",~g", title_text=title)
    else:
        figure.update_xaxes(rangemode="tozero", tickformat=",~g", title_text=inert(title), nticks=6)


def trade_off_plot(
    points: Sequence[Point], metric: str, cost_title: str, cost_text: Callable[[float], str]
) -> go.Figure:
    figure = canvas(300, y_title=metric)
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
        )
    spread_axis(figure, [each.cost for each in points], cost_title)
    if len({each.value for each in points}) == 1:
        # Plotly would centre a lone value in a range that passes 100%.
        figure.update_yaxes(range=[0, 1])
    return figure.update_yaxes(tickformat=".1~%")
