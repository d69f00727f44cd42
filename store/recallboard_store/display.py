"""How numbers are written for people, the same in the terminal and on the pages."""

from recallboard_store.summary import Summary

MISSING = "–"


def percent(rate: float | None) -> str:
    return MISSING if rate is None else f"{rate:.1%}"


def percent_range(interval: list[float] | None) -> str:
    return MISSING if interval is None else f"{interval[0] * 100:.1f}–{interval[1]:.1%}"


def dollars(usd: float | None, missing: str = "unknown") -> str:
    if usd is None:
        return missing
    if usd == 0:
        return "$0"
    if usd >= 1:
        return f"${usd:,.2f}"
    return f"${usd:.4f}" if usd >= 0.001 else f"${usd:.6f}"


def duration(ms: float | None) -> str:
    if ms is None:
        return MISSING
    if ms >= 10_000:
        return f"{ms / 1000:,.1f} s"
    return f"{ms:,.0f} ms" if ms >= 100 else f"{ms:.2g} ms" if ms < 1 else f"{ms:.1f} ms"


def group_title(summary: Summary) -> str:
    """What the runs of one ranking group have in common."""
    parts = [summary["benchmark"] + (" (synthetic)" if summary["synthetic"] else "")]
    parts.append(
        f"{summary['n']:,} cases" + (f" ({summary['subset']})" if summary["subset"] else "")
    )
    if summary["primary"]["metric"].startswith("recall"):
        parts.append("retrieval only")
    else:
        parts.append(f"judge {summary['judge_id'] or 'unknown'}")
    return " · ".join(parts)
