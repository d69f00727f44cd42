"""Amounts and spreads, a row for each and a colour for each run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import plotly.graph_objects as go

from recallboard_dashboard.charts.canvas import inert, rows_canvas
from recallboard_dashboard.charts.trade_off import spread_axis
from recallboard_dashboard.palette import Mark


@dataclass(frozen=True)
class Series:
    name: str
    mark: Mark
    amounts: Mapping[str, float]


def bar_chart(
    rows: Mapping[str, str], series: Sequence[Series], title: str, text: Callable[[float], str]
) -> go.Figure:
    """`rows` maps the keys of the amounts to their labels."""
    figure = rows_canvas(list(rows.values()), title, row_height=16 + 17 * len(series))
    for each in series:
        amounts = [each.amounts.get(key) for key in rows]
        labels = ["" if amount is None else inert(text(amount)) for amount in amounts]
        figure.add_bar(
            x=amounts,
            y=list(range(len(rows))),
            orientation="h",
            marker_color=each.mark.colour,
            text=labels,
            textposition="outside",
            constraintext="none",
            cliponaxis=False,
            hovertext=[f"{inert(each.name)}<br>{label}" for label in labels],
            hoverinfo="text",
        )
    longest = max(amount for each in series for amount in (0, *each.amounts.values()))
    figure.update_xaxes(range=[0, longest * 1.2 or 1], showticklabels=False, showgrid=False)
    return figure.update_layout(barmode="group", bargap=0.3, barcornerradius=3)


def latency_boxes(runs: Sequence[tuple[str, Mark, Sequence[float]]]) -> go.Figure:
    figure = rows_canvas([name for name, *_ in runs], "", row_height=46)
    for place, (name, mark, times) in enumerate(runs):
        figure.add_box(
            x=list(times),
            y0=place,
            orientation="h",
            name=inert(name),
            marker={"color": mark.colour, "size": 3, "opacity": 0.5},
            line_width=1.5,
            width=0.55,
            hoverinfo="x",
            xhoverformat=",.3~r",
        )
    spread_axis(figure, [time for *_, times in runs for time in times], "Milliseconds a question")
    return figure
