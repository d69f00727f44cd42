"""The look that all charts share. Legends are HTML beside them, where they can wrap."""

import html
import textwrap
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import plotly.graph_objects as go
import streamlit as st

from recallboard_dashboard.palette import NEUTRAL, Mark

_GRID = "rgba(138,147,163,0.2)"
_ROW_HEIGHT = 34
_AXIS_HEIGHT = 64
_LINE_HEIGHT = 14


class Bound(NamedTuple):
    """A control's result: the ceiling or the floor for the real runs."""

    title: str
    value: float


def inert(text: str) -> str:
    """Plotly reads tags in labels, and TeX between dollar signs."""
    return html.escape(text, quote=False).replace("$", "&#36;")


def wrapped(text: str, width: int = 30, lines: int = 2) -> str:
    parts = textwrap.wrap(text, width)
    if len(parts) > lines:
        # Names of related runs tend to differ at the end, so that is kept.
        parts = [*parts[: lines - 1], f"…{text[1 - width :]}"]
    return "<br>".join(map(inert, parts))


def marker(marks: Sequence[Mark], size: int = 11) -> dict[str, Any]:
    colours = [mark.colour for mark in marks]
    return {
        "color": colours,
        "symbol": [mark.symbol for mark in marks],
        "size": size,
        "line": {"color": colours, "width": [2 * ("open" in mark.symbol) for mark in marks]},
    }


def canvas(height: int, x_title: str = "", y_title: str = "") -> go.Figure:
    def axis(title: str, standoff: int) -> dict[str, Any]:
        return {
            "title": {"text": inert(title), "standoff": standoff, "font": {"size": 13}},
            "gridcolor": _GRID,
            "showgrid": True,
            "zeroline": False,
            "automargin": True,
            "tickfont": {"size": 13},
        }

    return go.Figure(
        layout={
            "height": height,
            "margin": {"l": 8, "r": 20, "t": 10, "b": 8},
            "showlegend": False,
            "dragmode": False,
            "hoverlabel": {"align": "left"},
            "xaxis": axis(x_title, 8),
            "yaxis": axis(y_title, 20),
        }
    )


def rows_canvas(labels: Sequence[str], x_title: str, row_height: int = _ROW_HEIGHT) -> go.Figure:
    """One row per label, the first on top, at y = 0, 1, 2…"""
    figure = canvas(_AXIS_HEIGHT + row_height * len(labels), x_title)
    figure.update_yaxes(
        tickvals=list(range(len(labels))),
        ticktext=[wrapped(label) for label in labels],
        range=[len(labels) - 0.5, -0.5],
        showgrid=False,
        ticklabelstandoff=8,
    )
    return figure


def one_line(text: str, width: int = 34) -> str:
    """Names of related runs tend to differ at the end, so a long one loses its middle."""
    half = width // 2
    return inert(text if len(text) <= width else f"{text[:half]}…{text[1 - half :]}")


def draw_bounds(figure: go.Figure, bounds: Sequence[Bound], axis: Literal["x", "y"]) -> None:
    middle = 0.5
    for line, (title, value) in enumerate(bounds):
        across = {"x0": value, "x1": value, "y0": 0, "y1": 1, "yref": "paper"}
        place = {"x": value, "y": 1, "yref": "paper"}
        place |= {"xanchor": "right" if value > middle else "left", "yshift": line * _LINE_HEIGHT}
        if axis == "y":
            across = {"y0": value, "y1": value, "x0": 0, "x1": 1, "xref": "paper"}
            place = {"y": value, "x": 1, "xref": "paper", "xanchor": "right"}
        figure.add_shape(type="line", line={"color": NEUTRAL, "width": 1, "dash": "dash"}, **across)
        figure.add_annotation(text=one_line(title), showarrow=False, yanchor="bottom", **place)
    if bounds:
        figure.update_layout(margin_t=24 + _LINE_HEIGHT * (len(bounds) - 1) * (axis == "x"))


def show_chart(figure: go.Figure, key: str, description: str) -> None:
    settings = {"displayModeBar": False, "showAxisDragHandles": False}
    st.plotly_chart(figure, key=f"chart_{key}", config=settings, alt=description)
