"""A run's primary metric summed by history: enough to pair runs without opening their cases."""

import base64
import hashlib
import zlib
from typing import TypedDict

import numpy as np
import pandas as pd

from recallboard_store import case_values
from recallboard_store.manifest import Manifest
from recallboard_store.stats.intervals import Floats


class Totals(TypedDict):
    # Equal for runs whose cases fall into the same histories, so that their sums line up.
    pairing: str
    # Compressed, so that thousands of cached runs load quickly.
    sums: str
    sizes: str


def pack_totals(cases: pd.DataFrame, manifest: Manifest) -> tuple[Totals, dict[str, Totals]]:
    """The totals of all the cases, and of each category."""
    values = case_values.primary_values(cases, manifest)
    category_of = dict(zip(cases["case_id"].tolist(), cases["category"].tolist(), strict=True))
    categories = np.array([category_of[case] for case in values.index.get_level_values(1).tolist()])
    by_category = {name: _pack(values[categories == name]) for name in set(category_of.values())}
    return _pack(values), by_category


def _pack(values: pd.Series) -> Totals:
    sums, sizes = (
        base64.b64encode(zlib.compress(each.tobytes())).decode()
        for each in case_values.history_totals(values)
    )
    pairing = hashlib.sha256(repr(sorted(values.index.tolist())).encode()).hexdigest()[:16]
    return Totals(pairing=pairing, sums=sums, sizes=sizes)


def unpack(packed: str) -> Floats:
    return np.frombuffer(zlib.decompress(base64.b64decode(packed)), dtype=np.float64)
