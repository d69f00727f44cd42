"""Paints a `Chart` on a page with Plotly. Its legend is HTML beside it, where it can wrap."""

import html
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import plotly.graph_objects as go
import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.ui import footnotes, show, tag
from recallboard_dashboard.ui.controls import glyph
from recallboard_dashboard.ui.tables import download_menu
from recallboard_store import display
from recallboard_store.charts import NEUTRAL, Axis, Chart, Point
from recallboard_store.figures import Row

Link = Callable[[Row], str | None]

_GRID = "rgba(138,147,163,0.2)"
_AXES_HEIGHT = 76
_GAP = None, None
_BEHIND: dict[str, Any] = {"mode": "lines", "hoverinfo": "skip", "opacity": 0.6}
_FORMATS = {"svg": ("SVG", ".svg", "image/svg+xml"), "pdf": ("PDF", ".pdf", "application/pdf")}


def show_chart(board: Board, chart: Chart, name: str, link: Link = lambda _: None) -> None:
    """`link` takes a point's `about`, and says where a click on it leads."""
    settings = {"displayModeBar": False, "showAxisDragHandles": False}
    figure = go.Figure(_traces(board, chart, link), _layout(chart))
    st.plotly_chart(figure, key=f"chart_{name}", config=settings, alt=chart.title)
    if chart.legend:
        names = (tag("span", glyph(board, k), text, css="run") for k, text in chart.legend.items())
        show(tag("div", *names, css="line legend"))
    with st.container(horizontal=True, wrap=False, horizontal_alignment="right"):
        footnotes(chart.notes)
        save_menu(chart, name)


def save_menu(chart: Chart, name: str) -> None:
    def make(format_name: str) -> bytes:
        from recallboard_store.printing import chart_bytes

        return chart_bytes(chart, format_name=format_name)

    download_menu("Save chart", f"{name}-chart", _FORMATS, make)


def _inert(text: str) -> str:
    """Plotly reads tags in labels, and TeX between dollar signs."""
    return html.escape(text, quote=False).replace("$", "&#36;")


def _wrapped(text: str, width: int, lines: int) -> str:
    return "<br>".join(map(_inert, display.wrapped(text, width, lines)))


def _traces(board: Board, chart: Chart, link: Link) -> list[dict[str, Any]]:
    marks = [board.mark(point.series) for point in chart.points]
    # One trace a colour, not one an interval: traces are what make a chart slow.
    lines: dict[tuple[str, float, str], list[Any]] = defaultdict(list)
    for series, corners in chart.lines.items():
        lines[board.mark(series).colour, 1.5, "solid" if series else "dot"] += [*corners, _GAP]
    for point, mark in zip(chart.points, marks, strict=True):
        for span, width in ((point.interval, 2), (point.box, 11)):
            if span:
                lines[mark.colour, width, "solid"] += [*chart.along(point, span), _GAP]
    traces = []
    for (colour, thickness, dash), corners in lines.items():
        x, y = zip(*corners, strict=True)
        line = {"color": colour, "width": thickness, "dash": dash}
        traces.append(_BEHIND | {"x": x, "y": y, "line": line})
    colours, symbols = [mark.colour for mark in marks], [mark.symbol for mark in marks]
    points = {
        "x": [point.x for point in chart.points],
        "y": [point.y for point in chart.points],
        "mode": "markers",
        "marker": {
            "color": colours,
            "symbol": symbols,
            "size": [14 if point.strong else 10 for point in chart.points],
            "opacity": 1,
            "line": {"color": colours, "width": [2 if "open" in each else 0 for each in symbols]},
        },
        "hovertext": [f"{_inert(point.name)}<br>{_inert(point.text)}" for point in chart.points],
        "hoverinfo": "text",
        "customdata": [link(point.about) for point in chart.points],
    }
    return [*traces, points]


def _layout(chart: Chart) -> dict[str, Any]:
    value, other = ("x", "y") if chart.y.named else ("y", "x")
    dashes = {"type": "line", "line": {"color": NEUTRAL, "width": 1, "dash": "dash"}}
    line = dashes | {f"{other}ref": "paper", f"{other}0": 0, f"{other}1": 1}
    corner = {"x": 1, "xref": "paper", "xanchor": "right", "yanchor": "bottom", "showarrow": False}
    names = [corner | {"text": _wrapped(k, 40, 1), "y": y} for k, y in chart.bounds.items() if k]
    return {
        "height": chart.height + _AXES_HEIGHT,
        "margin": {"l": 8, "r": 20, "t": 20, "b": 8},
        "showlegend": False,
        "dragmode": False,
        "hoverlabel": {"align": "left"},
        "xaxis": _axis(chart.x),
        "yaxis": _axis(chart.y),
        "shapes": [line | {f"{value}0": at, f"{value}1": at} for at in chart.bounds.values()],
        "annotations": names + [_label(chart, p) for p in chart.points if p.label_y is not None],
    }


def _axis(axis: Axis) -> dict[str, Any]:
    return {
        "title": {"text": _inert(axis.title), "standoff": 12, "font": {"size": 13}},
        "type": "log" if axis.log else "linear",
        "range": [math.log10(end) if axis.log else end for end in axis.ends],
        "tickvals": list(axis.ticks),
        "ticktext": [_wrapped(text, 26, 2) for text in axis.ticks.values()],
        "tickfont": {"size": 13},
        "gridcolor": _GRID,
        "showgrid": not axis.named,
        "zeroline": False,
        "automargin": True,
    }


def _label(chart: Chart, point: Point) -> dict[str, Any]:
    leftwards = chart.x.share(point.x) > 0.5
    return {
        "x": math.log10(point.x) if chart.x.log else point.x,
        "y": point.y,
        "text": ("<b>{}</b>" if point.strong else "{}").format(_wrapped(point.name, 22, 1)),
        "ax": -16 if leftwards else 16,
        "ay": point.label_y,
        "ayref": "y",
        "xanchor": "right" if leftwards else "left",
        "arrowcolor": NEUTRAL,
        "arrowwidth": 1,
        "standoff": 7,
        "font": {"size": 12},
    }
