"""One cause for each miss, from what the run stored about it."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from recallboard_store.case_values import Cases, primary_name, row_values
from recallboard_store.figures import whole
from recallboard_store.stats.intervals import Floats

Texts = NDArray[np.str_]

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


def _marks(cases: Cases) -> Floats:
    """A retrieval-only case is correct when all its gold turns are within the ranked cutoff."""
    manifest = cases.manifest
    return row_values(cases, primary_name(manifest) if manifest.primary == "recall" else "accuracy")


def outcomes(cases: Cases) -> Texts:
    marks = _marks(cases)
    graded = np.select([np.isnan(marks), marks == 1], ["unscored", "correct"], "wrong")
    return np.where(cases.having("ok"), graded, np.array(cases.texts("status"), dtype=np.str_))


def causes(cases: Cases, bad_keys: Collection[str] = ()) -> Texts:
    """The first rule that fits each missed row; empty for every other row."""
    marks = _marks(cases)
    missed = cases.having("ok") & (marks < 1)
    rules = [(cases.having("error"), "infrastructure_error"), (~missed, "")]
    if cases.manifest.primary == "recall":
        rules += [(marks == 0, "not_retrieved"), (marks < 1, "partly_retrieved")]
    else:
        found, shown = _evidence_shares(cases)
        unanswerable, abstained = cases.flags("unanswerable"), cases.flags("abstained")
        rules += [
            (cases.among("case_id", bad_keys), "bad_key"),
            (unanswerable & ~abstained, "should_have_abstained"),
            (unanswerable, "unknown"),
            ((found == 0) | (cases.floats("recalled") == 0), "not_retrieved"),
            (found < 1, "partly_retrieved"),
            ((shown < 1) | cases.flags("prompt_cut"), "cut_from_prompt"),
            (abstained, "wrongly_abstained"),
            (shown == 1, "reader_wrong"),
        ]
    fits, names = zip(*rules, (missed, "unknown"), strict=True)
    return np.array(names)[np.argmax(fits, axis=0)]  # type: ignore[no-any-return]


def _evidence_shares(cases: Cases) -> tuple[Floats, Floats]:
    """The share of each row's gold evidence recalled, and shown to the reader. NaN if unknown."""

    def share(part: Floats, total: str) -> Floats:
        totals = cases.floats(total)
        return part / np.where(totals > 0, totals, np.nan)

    turns = share(cases.floats("gold_turns_recalled"), "gold_turns")
    # Sessions can show that evidence is missing, but not that the right turn was in hand.
    sessions = share(cases.lengths("session_ranks"), "gold_sessions")
    shown = share(cases.floats("gold_turns_in_prompt"), "gold_turns")
    return np.where(np.isnan(turns), sessions, turns), shown


def cause_counts(by_row: Texts, repeats: int) -> dict[str, float]:
    """Misses by cause, averaged over repeats."""
    counts = {cause: int(np.count_nonzero(by_row == cause)) for cause in CAUSES}
    return {cause: whole(count / repeats) for cause, count in counts.items() if count}
