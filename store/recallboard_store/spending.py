"""What a run's ledger adds up to."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from recallboard_store.manifest import Manifest

_STAGE = ["phase", "stage", "model"]
_COUNTS = ("calls", "cached", "failed", "tokens_in", "tokens_out")
# One unknown price makes the total unknown.
_STRICT = pc.ScalarAggregateOptions(skip_nulls=False, min_count=0)
_LENIENT = pc.ScalarAggregateOptions(min_count=0)


def paid_usd(calls: pa.Table, manifest: Manifest) -> float | None:
    visible = manifest.origin == "measured" and manifest.spend_visible
    return pc.sum(calls["paid_usd"], options=_STRICT).as_py() if visible else None


def stages(calls: pa.Table, manifest: Manifest) -> list[dict[str, Any]]:
    """The ledger by stage and model. `usd` is per repeat; the other figures are totals."""
    columns = {name: calls[name] for name in calls.column_names} | {
        "calls": pc.is_valid(calls["call_id"]),
        "failed": pc.is_valid(calls["error"]),
        "usd": pc.divide(pc.if_else(calls["listed"], calls["usd"], 0.0), float(manifest.repeats)),
    }
    sums = [(name, "sum", _LENIENT) for name in (*_COUNTS, "ms")]
    sums += [(name, "sum", _STRICT) for name in ("usd", "paid_usd")]
    totals = pa.table(columns).group_by(_STAGE, use_threads=False).aggregate(sums)
    named = totals.rename_columns([name.removesuffix("_sum") for name in totals.column_names])
    rows: list[dict[str, Any]] = named.sort_by([(key, "ascending") for key in _STAGE]).to_pylist()
    return rows
