"""How numbers are written for people, the same in the terminal and on the pages."""

import json
import re
import textwrap
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

MISSING = "–"
_NOT_PRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


class Strong(str):
    """A cell that is set in bold."""


class Heading(str):
    """The first cell of a row that starts a section of its table."""


def percent(rate: float | None) -> str:
    return MISSING if rate is None else f"{rate:.1%}"


def percent_range(interval: Sequence[float] | None) -> str:
    return MISSING if interval is None else f"{interval[0] * 100:.1f}–{interval[1]:.1%}"


def with_interval(rate: float | None, interval: Sequence[float] | None) -> str:
    return percent(rate) + (f" ({percent_range(interval)})" if interval else "")


def points(difference: float | None) -> str:
    """A difference between rates, in signed percentage points."""
    if difference is None:
        return MISSING
    return f"{difference * 100:+z.1f}".replace("-", "−")


def points_range(interval: Sequence[float] | None) -> str:
    return MISSING if interval is None else f"{points(interval[0])} to {points(interval[1])}"


def p_value(p: float) -> str:
    """With its relation, as in "p = 0.141" and "p < 0.001"."""
    return "< 0.001" if p < 0.001 else f"= {p:.3f}"


def count(n: float, noun: str, plural: str | None = None) -> str:
    plural = plural or re.sub("ry$", "rie", noun) + "s"
    return f"{n:,} {noun if n == 1 else plural}"


def dollars(usd: float | None, missing: str = "unknown") -> str:
    if usd is None:
        return missing
    if usd == 0:
        return "$0"
    if usd >= 1:
        return f"${usd:,.2f}" if usd < 1000 else f"${usd:,.0f}"
    return f"${usd:.4f}" if usd >= 0.001 else f"${usd:.6f}"


def duration(ms: float | None) -> str:
    if ms is None:
        return MISSING
    if ms >= 10_000:
        return f"{ms / 1000:,.1f} s"
    return f"{ms:,.0f} ms" if ms >= 100 else f"{ms:.2g} ms" if ms < 1 else f"{ms:.1f} ms"


def whole(value: float) -> str:
    """A count. One that was averaged over repeats may have a decimal."""
    return f"{round(value, 1):,.12g}"


def amount(value: float) -> str:
    return f"{value:,.10f}".rstrip("0").rstrip(".")


def readable(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    if isinstance(value, list | tuple):
        return ", ".join(map(readable, value))
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else str(value)


def setting_text(value: Any) -> str:
    if value is None or value in ([], {}, ""):
        return "not set"
    if isinstance(value, bool):
        return "on" if value else "off"
    return str(value) if isinstance(value, float) else readable(value)


def moment(timestamp: str | None) -> str:
    """In this machine's time zone."""
    try:
        return f"{datetime.fromisoformat(timestamp or '').astimezone():%d %b %Y, %H:%M}"
    except ValueError:
        return MISSING


def one_line(text: str) -> str:
    return " ".join(_NOT_PRINTABLE.sub(" ", text).split())


def shortened(text: str | None, length: int) -> str:
    line = one_line(text or "")
    return line if len(line) <= length else f"{line[: length - 1].rstrip()}…"


def wrapped(text: str, width: int, lines: int = 2) -> list[str]:
    """Names of related runs tend to differ at the end, so a long one loses its middle."""
    room = width * lines - 8 * (lines - 1)
    if len(text) > room:
        text = f"{text[: room // 2]}…{text[1 - room // 2 :]}"
    return textwrap.wrap(text, width)


def words(name: str) -> str:
    return name.replace("_", " ").capitalize()


def judge_name(judge_id: str | None) -> str:
    """An id is a model, then a hash of its prompts or the tool that ran it."""
    if not judge_id:
        return "unknown"
    return re.sub(r"@([0-9a-f]{8})\b", r" (prompt version \1)", judge_id).replace("@", " in ")


def recalls_text(recalls: Mapping[str, Any]) -> str:
    return (
        f"{percent(recalls['empty'])} of {count(recalls['n'], 'recall')} were empty and "
        f"{percent(recalls['short'])} short"
    )


def group_title(run: Mapping[str, Any]) -> str:
    """What the runs of one ranking group have in common."""
    name, metric, subset = run["benchmark"], run["primary"]["metric"], run["subset"]
    about, cases = run.get("published") or {}, count(run["n"], "case")
    if categories := ", ".join(run["slice"] or ()):
        # The whole run's subset has a count of its own, which would contradict this one.
        cases += f"{'' if subset == categories else ' of a subset'}, only {categories}"
    elif subset:
        cases += f" ({subset})"
    study = about.get("study") if about.get("view") == "as published" else None
    judge = f"judge {about['judge'] if study else judge_name(run['judge_id'])}"
    if "recall@" in metric:
        judge = "retrieval only, by session" if metric.startswith("session") else "retrieval only"
    name += " (synthetic)" if run["synthetic"] and name != "synthetic" else ""
    return dotted(name, study, cases, judge)


def listed(names: Sequence[str], most: int = 5) -> str:
    """A run's name may hold commas."""
    return "; ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def dotted(*parts: str | None) -> str:
    return " · ".join(filter(None, parts))
