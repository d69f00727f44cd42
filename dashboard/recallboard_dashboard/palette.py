"""Colours that colour-blind readers can tell apart, on a light or a dark ground."""

from dataclasses import dataclass

# Okabe and Ito's palette without black and yellow, which vanish on one ground each, and with a
# violet and an olive in their place.
COLOURS = ("#1f7fc4", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#7f5fd0", "#999933")
NEUTRAL = "#8a93a3"
ACCENT = COLOURS[0]
WARM = COLOURS[4]

# Plotly's symbol, then the same shape as text: filled and hollow.
_SHAPES = (
    ("circle", "●", "○"),
    ("diamond", "◆", "◇"),
    ("triangle-up", "▲", "△"),
    ("square", "■", "□"),
    ("triangle-down", "▼", "▽"),
)


@dataclass(frozen=True)
class Mark:
    colour: str
    symbol: str
    glyph: str


REPORTED = Mark(NEUTRAL, "x", "×")


def mark_at(place: int, *, hollow: bool = False) -> Mark:
    """Once the colours are used up, the shape changes."""
    lap, colour = divmod(place, len(COLOURS))
    symbol, filled, outline = _SHAPES[lap % len(_SHAPES)]
    if hollow:
        return Mark(COLOURS[colour], f"{symbol}-open", outline)
    return Mark(COLOURS[colour], symbol, filled)
