"""One cause for each miss, from what the run stored about it."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from recallboard_store import case_values, retrieval
from recallboard_store.case_values import floats
from recallboard_store.figures import whole
from recallboard_store.manifest import Manifest
from recallboard_store.stats.intervals import Floats

CAUSES = {
    "infrastructure_error": "Infrastructure error",
    "bad_key": "Bad answer key",
    "not_retrieved": "Evidence not retrieved",
    "partly_retrieved": "Evidence partly retrieved",
    "cut_from_prompt": "Evidence cut from the prompt",
    "reader_wrong": "Reader wrong with the evidence in hand",
    "wrongly_abstained": "Wrongly abstained",
    "should_have_abstained": "Should have abstained",
    "unknown": "Unknown",
}
OUTCOMES = ("correct", "wrong", "error", "pending", "unsupported", "unscored")


def outcomes(cases: pd.DataFrame, manifest: Manifest) -> NDArray[np.str_]:
    """A retrieval-only case is correct when all its gold turns are within the ranked cutoff."""
    if manifest.primary == "recall":
        values = case_values.recall_by_row(cases, retrieval.headline_cutoff(manifest.top_k))
    else:
        values = np.nan_to_num(floats(cases["correct"]))
    status = cases["status"].to_numpy(str)
    graded = np.select([np.isnan(values), values == 1], ["unscored", "correct"], "wrong")
    return np.where(status == "ok", graded, status)


def causes(cases: pd.DataFrame, manifest: Manifest, bad_keys: Collection[str] = ()) -> pd.Series:
    """The first rule that fits each missed row; null for every other row."""

    def flag(name: str) -> NDArray[np.bool_]:
        return np.asarray(floats(cases[name]) == 1)

    outcome = outcomes(cases, manifest)
    rules = [(outcome == "error", "infrastructure_error"), (outcome != "wrong", "")]
    if manifest.primary == "recall":
        found = case_values.recall_by_row(cases, retrieval.headline_cutoff(manifest.top_k))
        rules += [(found == 0, "not_retrieved"), (found < 1, "partly_retrieved")]
    else:
        found, shown = _evidence_shares(cases)
        rules += [
            (cases["case_id"].isin(list(bad_keys)).to_numpy(bool), "bad_key"),
            (flag("unanswerable") & ~flag("abstained"), "should_have_abstained"),
            (flag("unanswerable"), "unknown"),
            ((found == 0) | (floats(cases["recalled"]) == 0), "not_retrieved"),
            (found < 1, "partly_retrieved"),
            ((shown < 1) | flag("prompt_cut"), "cut_from_prompt"),
            (flag("abstained"), "wrongly_abstained"),
            (shown == 1, "reader_wrong"),
        ]
    chosen = np.select([fits for fits, _ in rules], [cause for _, cause in rules], "unknown")
    return pd.Series(chosen, index=cases.index, dtype="str").where(chosen != "")


def _evidence_shares(cases: pd.DataFrame) -> tuple[Floats, Floats]:
    """The share of each row's gold evidence recalled, and shown to the reader. NaN if unknown."""

    def share(part: Floats, total: str) -> Floats:
        totals = floats(cases[total])
        return part / np.where(totals > 0, totals, np.nan)

    turns = share(floats(cases["gold_turns_recalled"]), "gold_turns")
    ranks = [
        len(each) if isinstance(each, np.ndarray) else np.nan for each in cases["session_ranks"]
    ]
    # Sessions can show that evidence is missing, but not that the right turn was in hand.
    sessions = share(np.array(ranks, dtype=np.float64), "gold_sessions")
    shown = share(floats(cases["gold_turns_in_prompt"]), "gold_turns")
    return np.where(np.isnan(turns), sessions, turns), shown


def cause_counts(by_row: pd.Series, repeats: int) -> dict[str, float]:
    """Misses by cause, averaged over repeats."""
    counts = by_row.value_counts()
    return {cause: whole(int(counts[cause]) / repeats) for cause in CAUSES if cause in counts}
