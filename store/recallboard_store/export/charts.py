"""Charts for print, as SVG or PDF. Matplotlib draws them, so no browser is needed."""

import io
import textwrap
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from recallboard_store import display
from recallboard_store.errors import InputError, unknown_name
from recallboard_store.results import Comparison, Interval, RankedSummary
from recallboard_store.sql import comparison_parts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CHART_FORMATS = {"svg": "image/svg+xml", "pdf": "application/pdf"}

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_SHAPES = "oD^sv"
_GREY = "#6b7280"
_WIDTH_INCHES = 6.5
_LOG_SCALE_RATIO = 30
_MOST_POINTS_NAMED = 12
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


@dataclass(frozen=True)
class Chart:
    title: str
    height_inches: float
    draw: Callable[["Axes"], None]

    def to_bytes(self, format_name: str, *, titled: bool = True) -> bytes:
        if format_name not in CHART_FORMATS:
            raise unknown_name("chart format", format_name, CHART_FORMATS)
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        output = io.BytesIO()
        with _drawing, rc_context(_STYLE), warnings.catch_warnings():
            # An SVG viewer supplies its own fonts.
            warnings.filterwarnings("ignore" if format_name == "svg" else "once", "Glyph")
            size = _WIDTH_INCHES, self.height_inches + 0.3 * titled
            figure = Figure(size, layout="constrained")
            self.draw(figure.add_subplot())
            if titled:
                figure.suptitle(_wrapped(self.title, 90), fontsize=9)
            undated = {"Date" if format_name == "svg" else "CreationDate": None}
            figure.savefig(output, format=format_name, metadata=undated)
        return output.getvalue()


class Estimate(NamedTuple):
    label: str
    value: float
    interval: Interval | None
    # Grey and hollow: a control, an unfinished run or a reported figure.
    unranked: bool = False


def board_chart(kind: str, board: Sequence[RankedSummary]) -> Chart:
    """`kind` is a key of BOARD_CHARTS, and `board` the rows of one ranking group."""
    if kind not in BOARD_CHARTS:
        raise unknown_name("chart", kind, BOARD_CHARTS)
    runs = [run for run in board if run["primary"]["value"] is not None]
    if not runs:
        raise InputError("None of these runs has a result to draw.")
    return BOARD_CHARTS[kind](runs)


def interval_chart(title: str, metric: str, estimates: Sequence[Estimate]) -> Chart:
    def draw(axes: "Axes") -> None:
        _label_rows(axes, [each.label for each in estimates])
        for place, each in enumerate(estimates):
            _draw_estimate(axes, each, place, _GREY if each.unranked else _COLOURS[0])
        values = axes.secondary_yaxis("right")
        values.set_ticks(range(len(estimates)), [display.percent(e.value) for e in estimates])
        values.tick_params(length=0)
        values.spines[:].set_visible(False)
        low, high = axes.get_xlim()
        axes.set_xlim(max(low, -0.01), min(high, 1.01))
        axes.xaxis.set_major_formatter(_percent_tick)
        axes.set_xlabel(f"{display.metric_name(metric)}, with 95% interval")

    return Chart(title, 0.7 + 0.3 * len(estimates), draw)


def difference_chart(comparisons: Sequence[Comparison]) -> Chart:
    """Runs against one base, overall and by category."""
    parts = [dict(comparison_parts(each)) for each in comparisons]
    rows, base = list(dict.fromkeys(name for each in parts for name in each)), comparisons[0]

    def draw(axes: "Axes") -> None:
        _label_rows(axes, rows)
        axes.axvline(0, color=_GREY, linewidth=1)
        for number, (comparison, by_name) in enumerate(zip(comparisons, parts, strict=True)):
            colour, shape = _COLOURS[number % len(_COLOURS)], _SHAPES[number % len(_SHAPES)]
            shift = (number - (len(parts) - 1) / 2) * 0.7 / len(parts)
            for name, part in by_name.items():
                estimate = Estimate(name, part["difference"], part["ci"])
                _draw_estimate(axes, estimate, rows.index(name) + shift, colour, shape)
            # A leading space, because a legend skips labels that start with an underscore.
            axes.plot([], [], shape, color=colour, label=" " + _wrapped(comparison["b"]["label"]))
        axes.xaxis.set_major_formatter(lambda value, _: f"{round(value * 100, 6):z.4g}")
        axes.set_xlabel(f"{display.metric_name(base['metric'])} in points, with 95% interval")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))

    only = f", only {base['scope']}" if base["slice"] else ""
    height = 0.8 + len(rows) * (0.2 + 0.12 * len(parts))
    return Chart(f"Difference from {base['a']['label']}{only}", max(height, 0.3 * len(parts)), draw)


def latency_spread_chart(times: Mapping[str, Sequence[float]]) -> Chart:
    """Each run's milliseconds a question, by its label."""
    if not (times := {label: each for label, each in times.items() if len(each)}):
        raise InputError("None of these runs has a timed answer to draw.")

    def draw(axes: "Axes") -> None:
        axes.boxplot(
            list(times.values()),
            positions=range(len(times)),
            orientation="horizontal",
            whis=(5, 95),
            widths=0.5,
            showfliers=False,
            medianprops={"color": _COLOURS[0], "linewidth": 2},
        )
        _label_rows(axes, list(times))
        _amount_axis(
            axes, [float(np.median(each)) for each in times.values()], "Milliseconds a question"
        )

    title = "Latency: median, quartiles, and 5th to 95th percentile"
    return Chart(title, 0.7 + 0.36 * len(times), draw)


def heat_map(title: str, rows: Mapping[str, Mapping[str, float | None]]) -> Chart:
    """Rates by row label and category."""
    names = sorted({name for row in rows.values() for name in row})
    rates = np.array([[row.get(name) for name in names] for row in rows.values()], dtype=float)

    def draw(axes: "Axes") -> None:
        # The scale stops short of its darkest blues, so that black text is readable on every cell.
        axes.pcolormesh(rates, cmap="Blues", vmin=0, vmax=1.7, edgecolors="white")
        size = 8.5 if len(names) <= 8 else 6
        for (row, column), rate in np.ndenumerate(rates):
            text = display.percent(None if np.isnan(rate) else float(rate))
            axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", fontsize=size)
        axes.set_yticks(np.arange(len(rows)) + 0.5, map(_wrapped, rows))
        axes.set_xticks(np.arange(len(names)) + 0.5, names, rotation=30, ha="right")
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)

    return Chart(title, 1.1 + 0.3 * len(rows), draw)


def _title(runs: Sequence[RankedSummary], what: str) -> str:
    metric = display.metric_name(runs[0]["primary"]["metric"])
    return f"{metric}{what}: {display.group_title(runs[0])}"


def _estimate(run: RankedSummary) -> Estimate:
    primary = run["primary"]
    return Estimate(
        display.marked_label(run), primary["value"] or 0, primary["interval"], not run["rank"]
    )


def _intervals(runs: Sequence[RankedSummary]) -> Chart:
    return interval_chart(
        _title(runs, ""), runs[0]["primary"]["metric"], list(map(_estimate, runs))
    )


def _categories(runs: Sequence[RankedSummary]) -> Chart:
    rows = {
        display.marked_label(run): {
            name: part["primary"]["value"] for name, part in run["by_category"].items()
        }
        for run in runs
    }
    return heat_map(_title(runs, " by category"), rows)


def _trade_off(
    runs: Sequence[RankedSummary],
    name: str,
    key: Literal["usd", "p50_ms", "context_tokens"],
    axis_title: str,
) -> Chart:
    """The result against an amount. A dotted line joins the runs that no other beats on both."""
    points = [(x, _estimate(run)) for run in runs if run["rank"] and (x := run[key]) is not None]
    if not any(x for x, _ in points):
        raise InputError(f"There is no {name} chart, as no ranked run has a known {name} above 0.")
    front: list[tuple[float, Estimate]] = []
    for x, each in sorted(points, key=lambda point: (point[0], -point[1].value)):
        if not front or each.value > front[-1][1].value:
            front.append((x, each))
    named = points if len(points) <= _MOST_POINTS_NAMED else front[-_MOST_POINTS_NAMED:]

    def draw(axes: "Axes") -> None:
        axes.step([x for x, _ in front], [e.value for _, e in front], ":", where="post", c=_GREY)
        if rest := [(x, each.value) for x, each in points if (x, each) not in named]:
            axes.plot(*zip(*rest, strict=True), ".", color="#b6bcc6", label="Other runs")
        for number, (x, each) in enumerate(named):
            colour, shape = _COLOURS[number % len(_COLOURS)], _SHAPES[number % len(_SHAPES)]
            if each.interval:
                axes.vlines(
                    x, each.interval[0], each.interval[1], color=colour, linewidth=1, alpha=0.6
                )
            axes.plot(
                x, each.value, shape, color=colour, label=" " + _wrapped(each.label), clip_on=False
            )
        for run in runs:
            if run["control"] and run["status"] == "complete":
                dashes = "--" if run["control"] == "ceiling" else "-."
                label = " " + _wrapped(display.marked_label(run))
                axes.axhline(_estimate(run).value, c=_GREY, lw=0.8, ls=dashes, label=label)
        _amount_axis(axes, [x for x, _ in points], axis_title)
        axes.yaxis.set_major_formatter(_percent_tick)
        axes.set_ylabel(display.metric_name(runs[0]["primary"]["metric"]))
        axes.grid()
        axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), fontsize=7.5)

    return Chart(_title(runs, f" against {name}"), max(2.7, 0.8 + 0.24 * len(named)), draw)


BOARD_CHARTS: dict[str, Callable[[Sequence[RankedSummary]], Chart]] = {
    "intervals": _intervals,
    "categories": _categories,
    "cost": lambda runs: _trade_off(runs, "cost", "usd", "List cost of the run, in dollars"),
    "latency": lambda runs: _trade_off(runs, "latency", "p50_ms", "Median latency, in ms"),
    "context": lambda runs: _trade_off(runs, "context", "context_tokens", "Context tokens a case"),
}


def _wrapped(text: str, width: int = 34) -> str:
    """On two lines at most. Names of related runs tend to differ at the end, so that is kept."""
    text = "".join(each if each.isprintable() else " " for each in text)
    lines = textwrap.wrap(text, width)
    return "\n".join(lines if len(lines) <= 2 else [lines[0], f"…{text[1 - width :]}"])


def _percent_tick(rate: float, _: float) -> str:
    return f"{rate * 100:z.4g}%"


def _label_rows(axes: "Axes", labels: Sequence[str]) -> None:
    axes.set_yticks(range(len(labels)), map(_wrapped, labels))
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")


def _draw_estimate(axes: "Axes", each: Estimate, y: float, colour: str, shape: str = "o") -> None:
    if each.interval:
        axes.plot(each.interval, [y, y], "|-", color=colour, linewidth=1.3)
    axes.plot(each.value, y, shape, color=colour, mfc="white" if each.unranked else colour, ms=5)


def _amount_axis(axes: "Axes", amounts: Sequence[float], title: str) -> None:
    """A log scale when the amounts span orders of magnitude."""
    if min(amounts) > 0 and max(amounts) / min(amounts) > _LOG_SCALE_RATIO:
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(lambda *_: "")
        title += ", log scale"
    else:
        axes.set_xlim(0, max(axes.get_xlim()[1], max(amounts) * 1.05))
    axes.xaxis.set_major_formatter(lambda amount, _: f"{amount:,.8g}")
    axes.set_xlabel(title)
