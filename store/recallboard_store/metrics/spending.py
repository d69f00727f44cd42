"""What a run's ledger adds up to."""

from collections.abc import Mapping, Sequence
from typing import Any

from recallboard_store.display import count, dollars
from recallboard_store.format.manifest import Manifest
from recallboard_store.view import Source, querying

# The error of a call's first row in the journal, which stands if no second row follows.
NO_REPLY = "no reply was recorded"

Stage = dict[str, Any]

_BROKE_OFF = "paid_usd IS NULL AND error IS NOT NULL"
_ANSWERS = "count(DISTINCT (case_id, repeat)) FILTER (listed AND stage = 'read' AND {})"
_SHOWN = {
    "calls": "count(call_id)",
    "cached": "count(*) FILTER (cached)",
    "failed": f"count(*) FILTER (error <> '{NO_REPLY}')",
    "tokens_in": "coalesce(sum(tokens_in), 0)",
    "tokens_out": "coalesce(sum(tokens_out), 0)",
    "ms": "coalesce(sum(ms), 0)",
    # One unknown price makes the total unknown.
    "usd": "if(bool_or(listed AND usd IS NULL), NULL, sum(if(listed, usd, 0)))",
    "paid_usd": "if(bool_or(paid_usd IS NULL AND error IS NULL), NULL, sum(coalesce(paid_usd, 0)))",
}
_TOTALS = _SHOWN | {
    "unknown_calls": f"count(*) FILTER ({_BROKE_OFF})",
    "unknown_usd": f"sum(if({_BROKE_OFF}, budget_usd, 0))",
    "unbounded": f"count(*) FILTER ({_BROKE_OFF} AND budget_usd = 0)",
    "cut": _ANSWERS.format("finish_reason = 'length'"),
    "untimed": _ANSWERS.format("ms IS NULL AND error IS NULL"),
}


def ledgers(source: Source) -> dict[int, list[Stage]]:
    """By each run's place in `source`, the totals of its calls by stage and model."""
    totals = ", ".join(_TOTALS.values())
    query = f"SELECT run, phase, stage, model, {totals} FROM stored GROUP BY ALL ORDER BY ALL"
    found: dict[int, list[Stage]] = {}
    with querying(source, "calls", query) as result:
        for run, *row in result.fetchall():
            stage = dict(zip(("phase", "stage", "model", *_TOTALS), row, strict=True))
            found.setdefault(run, []).append(stage)
    return found


def stages(ledger: Sequence[Stage], manifest: Manifest) -> list[Stage]:
    """`usd` is per repeat; the other figures are totals."""
    return [
        {key: stage[key] for key in ("phase", "stage", "model", *_SHOWN)}
        | {"usd": stage["usd"] and stage["usd"] / manifest.repeats}
        for stage in ledger
    ]


def paid(ledger: Sequence[Stage], manifest: Manifest) -> dict[str, Any]:
    """The known amount, and apart from it the calls that broke off and may have been billed."""
    amounts = [stage["paid_usd"] for stage in ledger]
    known = manifest.origin == "measured" and manifest.spend_visible and None not in amounts
    bounded = not _total(ledger, "unbounded")
    return {
        "paid_usd": float(sum(amounts)) if known else None,
        "unknown_calls": _total(ledger, "unknown_calls"),
        "unknown_usd": float(_total(ledger, "unknown_usd")) if bounded else None,
    }


def _total(ledger: Sequence[Stage], key: str) -> Any:
    return sum(stage[key] for stage in ledger)


def paid_text(figures: Mapping[str, Any]) -> str:
    """The figures of `paid`, in words."""
    text = dollars(figures["paid_usd"], "an unknown amount")
    if figures["paid_usd"] is None or not figures.get("unknown_calls"):
        return text
    bound = figures["unknown_usd"]
    more = "an unknown amount" if bound is None else f"at most {dollars(bound)}"
    return f"{text}, and {more} for {count(figures['unknown_calls'], 'call')} with no reply"


def ledger_warnings(ledger: Sequence[Stage]) -> list[str]:
    warnings = []
    if cut := _total(ledger, "cut"):
        warnings.append(
            f"{count(cut, 'answer')} hit the token limit and may be cut short. Raise "
            "reader.max_tokens, or lower reader.reasoning_effort."
        )
    if untimed := _total(ledger, "untimed"):
        warnings.append(
            f"Latency is not measured for {count(untimed, 'answer')} that came from the Batch "
            "API, which does not time its calls. To measure it, run with --no-batch --no-cache."
        )
    return warnings
