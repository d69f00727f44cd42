"""A rate for every configuration and category."""

from collections.abc import Mapping, Sequence

import plotly.graph_objects as go

from recallboard_dashboard.charts.canvas import inert, rows_canvas, wrapped
from recallboard_store import display

_SCALE = [[0, "#eef3fb"], [0.5, "#7fb0e0"], [1, "#123f86"]]
_UPRIGHT_COLUMNS = 6


def heat_map(rows: Sequence[tuple[str, Mapping[str, float | None]]]) -> go.Figure:
    categories = sorted({category for _, rates in rows for category in rates})
    cells = [[rates.get(category) for category in categories] for _, rates in rows]
    figure = rows_canvas([name for name, _ in rows], "")
    figure.add_heatmap(
        z=cells,
        text=[["" if rate is None else f"{rate:.0%}" for rate in row] for row in cells],
        texttemplate="%{text}",
        textfont={"size": 13},
        hovertext=[
            [
                f"{inert(name)}<br>{inert(category)}: {display.percent(rates.get(category))}"
                for category in categories
            ]
            for name, rates in rows
        ],
        hoverinfo="text",
        colorscale=_SCALE,
        zmin=0,
        zmax=1,
        showscale=False,
        xgap=3,
        ygap=3,
    )
    crowded = len(categories) > _UPRIGHT_COLUMNS
    names = [category.replace("_", " ") for category in categories]
    figure.update_xaxes(
        tickvals=list(range(len(categories))),
        ticktext=[wrapped(name, 16) if crowded else wrapped(name, 11, 3) for name in names],
        tickangle=-90 if crowded else 0,
        side="top",
        showgrid=False,
    )
    return figure.update_layout(height=figure.layout.height + 60 * crowded)
