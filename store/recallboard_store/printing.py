"""Paints charts as SVG or PDF with Matplotlib, so that no browser is needed."""

import io
import textwrap
import threading
import warnings
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from recallboard_store import display
from recallboard_store.charts import COLOURS, NEUTRAL, Chart
from recallboard_store.scrub import scrub

_SHAPES = "oD^sv"
_LEADER: dict[str, Any] = {"arrowstyle": "-", "color": NEUTRAL, "lw": 0.5}
_WIDTH_INCHES = 6.5
_PIXELS_AN_INCH = 115
_STYLE: dict[Any, Any] = {
    "font.size": 8.5,
    # Names are text, also between dollar signs, and stay text in the file.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    # The same figures give the same bytes.
    "svg.hashsalt": "recallboard",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e5e7eb",
    "legend.frameon": False,
}
# Matplotlib's style is global, and the dashboard draws from several threads.
_drawing = threading.Lock()


def chart_bytes(*charts: Chart, format_name: str, titled: bool = True) -> bytes:
    """Several charts stand one above the other, under the first one's title."""
    output, heights = io.BytesIO(), [chart.height / _PIXELS_AN_INCH + 0.7 for chart in charts]
    notes = textwrap.wrap(_text(" ".join(charts[-1].notes)), 115) if titled else []
    with _drawing, rc_context(_STYLE), warnings.catch_warnings():
        # An SVG viewer supplies its own fonts.
        warnings.filterwarnings("ignore" if format_name == "svg" else "once", "Glyph")
        size = _WIDTH_INCHES, sum(heights) + 0.3 * titled + 0.15 * len(notes)
        figure = Figure(size, layout="constrained")
        panels = figure.subplots(len(charts), squeeze=False, height_ratios=heights)
        for chart, [axes] in zip(charts, panels, strict=True):
            _paint(chart, axes)
        if charts[0].legend:
            panels[0][0].legend(loc="upper left", bbox_to_anchor=(1, 1))
        if titled:
            figure.suptitle(_wrapped(charts[0].title, 90), fontsize=9)
            figure.supxlabel("\n".join(notes), fontsize=7.5)
        undated = {"Date" if format_name == "svg" else "CreationDate": None}
        figure.savefig(output, format=format_name, metadata=undated)
    return output.getvalue()


def _text(text: str) -> str:
    return display.one_line(scrub(text))


def _wrapped(text: str, width: int = 34, lines: int = 2) -> str:
    return "\n".join(display.wrapped(_text(text), width, lines))


def _paint(chart: Chart, axes: Axes) -> None:
    series = dict.fromkeys([*chart.legend, *(each.series for each in chart.points if each.series)])
    styles = {
        name: (COLOURS[at % len(COLOURS)], _SHAPES[at % len(_SHAPES)] if chart.legend else "o")
        for at, name in enumerate(series)
    } | {"": (NEUTRAL, "o")}
    for name, corners in chart.lines.items():
        colour = styles.get(name, styles[""])[0]
        axes.plot(*zip(*corners, strict=True), "-" if name else ":", color=colour, linewidth=1)
    for name, value in chart.bounds.items():
        (axes.axvline if chart.y.named else axes.axhline)(value, c=NEUTRAL, lw=0.8, ls="--")
        if name:
            place = axes.get_yaxis_transform()
            axes.text(1, value, _wrapped(name, 60, 1), ha="right", va="bottom", transform=place)
    for point in chart.points:
        colour, shape = styles[point.series]
        if chart.x.named and chart.y.named:
            # Short of the darkest blue, so that black text is readable on every cell.
            corner, shade = (point.x - 0.5, point.y - 0.5), 0.7 * point.about["rate"]
            axes.add_patch(Rectangle(corner, 1, 1, fc=(COLOURS[0], shade), ec="white"))
            size = 8.5 if len(chart.x.ticks) <= 8 else 6
            axes.text(point.x, point.y, point.text, ha="center", va="center", fontsize=size)
            continue
        for span, width in ((point.interval, 1.2), (point.box, 7)):
            if span:
                xs, ys = zip(*chart.along(point, span), strict=True)
                axes.plot(xs, ys, c=colour, lw=width, alpha=0.55, solid_capstyle="butt")
        fill = colour if point.series else "white"
        axes.plot(point.x, point.y, shape, color=colour, mfc=fill, ms=7 if point.strong else 5)
        if point.label_y is not None:
            share = chart.x.share(point.x)
            axes.annotate(
                _wrapped(point.name, 44, 1),
                (point.x, point.y),
                (share + (-0.03 if share > 0.5 else 0.03), point.label_y),
                textcoords=("axes fraction", "data"),
                ha="right" if share > 0.5 else "left",
                va="center",
                fontsize=7.5,
                fontweight="bold" if point.strong else "normal",
                arrowprops=_LEADER | {"relpos": (share > 0.5, 0.5)},
            )
    _paint_axes(chart, axes)
    for name, label in chart.legend.items():
        # A leading space, because a legend skips labels that start with an underscore.
        axes.plot([], [], styles[name][1], color=styles[name][0], label=f" {_wrapped(label)}")


def _paint_axes(chart: Chart, axes: Axes) -> None:
    x, y = chart.x, chart.y
    axes.set(xscale="log" if x.log else "linear", yscale="log" if y.log else "linear")
    slanted: dict[str, Any] = {"rotation": 30, "ha": "right"} if x.named else {}
    axes.set_xticks(list(x.ticks), map(_wrapped, x.ticks.values()), **slanted)
    axes.set_yticks(list(y.ticks), map(_wrapped, y.ticks.values()))
    axes.minorticks_off()
    axes.set(xlim=x.ends, ylim=y.ends, xlabel=_text(x.title), ylabel=_text(y.title))
    axes.xaxis.grid(not x.named)
    axes.yaxis.grid(not y.named)
    if y.named and not x.named and len(chart.points) == len(y.ticks):
        values = axes.secondary_yaxis("right")
        values.set_ticks(list(y.ticks), [point.text for point in chart.points])
        values.tick_params(length=0)
        values.spines[:].set_visible(False)
