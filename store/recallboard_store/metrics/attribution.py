"""One cause for each miss, from what the run stored about it."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from recallboard_store.metrics.cases import Cases, Flags, row_values
from recallboard_store.metrics.figures import whole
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
    return row_values(cases, cases.metric if cases.manifest.primary == "recall" else "accuracy")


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
        found, shown, cut = _evidence(cases)
        unanswerable, abstained = cases.flags("unanswerable"), cases.flags("abstained")
        rules += [
            (cases.among("case_id", bad_keys), "bad_key"),
            (unanswerable & ~abstained, "should_have_abstained"),
            (unanswerable, "unknown"),
            ((found == 0) | (cases.floats("recalled") == 0), "not_retrieved"),
            (found < 1, "partly_retrieved"),
            (cut, "cut_from_prompt"),
            (_may_lack_evidence(cases, shown), "unknown"),
            (cases.flags("prompt_cut"), "cut_from_prompt"),
            (abstained, "wrongly_abstained"),
            (shown == 1, "reader_wrong"),
        ]
    fits, names = zip(*rules, (missed, "unknown"), strict=True)
    return np.array(names)[np.argmax(fits, axis=0)]  # type: ignore[no-any-return]


def _evidence(cases: Cases) -> tuple[Floats, Floats, Flags]:
    """The shares of each row's gold evidence recalled and in the prompt, and whether any was cut.

    A share is NaN where the stored evidence cannot tell.
    """

    def share(part: Floats, total: str) -> Floats:
        totals = cases.floats(total)
        return part / np.where(totals > 0, totals, np.nan)

    turns = share(cases.floats("gold_turns_recalled"), "gold_turns")
    shown = share(cases.floats("gold_turns_in_prompt"), "gold_turns")
    # Sessions can show that evidence is missing, but not that the right turn was in hand.
    sessions = share(cases.lengths("session_ranks"), "gold_sessions")
    found = np.where(np.isnan(turns) | (cases.floats("session_only") > 0), sessions, turns)
    # Text that reached the prompt was retrieved, whatever ids came with it.
    found = np.where((shown > found) & (cases.floats("session_only") >= 0), shown, found)
    dropped = cases.floats("gold_turns_cut")
    # Older runs counted turns in the prompt by their ids, so there a shortfall is a cut.
    cut = np.where(np.isnan(dropped), shown < turns, dropped > 0) & ~(shown >= 1)
    return found, shown, cut


def _may_lack_evidence(cases: Cases, shown: Floats) -> Flags:
    """Where the recalled text does not show that the reader had the gold turns."""
    checked = (cases.floats("gold_turns") > 0) & ~np.isnan(cases.floats("session_only"))
    return (checked | (cases.floats("session_only") > 0)) & ~(shown >= 1)


def cause_counts(by_row: Texts, repeats: int) -> dict[str, float]:
    """Misses by cause, averaged over repeats."""
    counts = {cause: int(np.count_nonzero(by_row == cause)) for cause in CAUSES}
    return {cause: whole(count / repeats) for cause, count in counts.items() if count}
