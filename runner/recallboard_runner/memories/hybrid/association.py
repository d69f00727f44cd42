"""Follows a link from a fact that fits part of a question to one that fits the rest."""

from collections.abc import Iterable

import numpy as np

from recallboard_runner.memories.hybrid.index import Index
from recallboard_runner.memories.postings import Scores, best_first

_SEEDS = 3
# A term in more chunks than this is a topic, not a link.
_MOST_LINKED = 8


def associate(index: Index, scores: Scores, asked: Iterable[str], weight: float) -> Scores:
    """A linked chunk moves towards its seed's score, and never passes it."""
    postings = index.postings
    rarity = index.rarities(term for term in asked if term not in index.speaker_terms)
    known, whole = list(rarity), sum(rarity.values())
    holders = {term: postings.holding(term) for term in known}
    lifted = scores.copy()
    for seed in best_first(scores, _SEEDS).tolist():
        held, top = index.chunks[seed].terms, scores.item(seed)
        missing = [term for term in known if term not in held]
        if not 0 < len(missing) < len(known) or top <= 0:
            continue
        lacking = sum(rarity[term] for term in missing)
        supplied = np.zeros(index.size)
        for term in missing:
            supplied[holders[term]] += rarity[term]
        links = [t for t in held.difference(known) if 1 < postings.frequency(t) <= _MOST_LINKED]
        for place in set(postings.holding(*links).tolist()):
            if (share := supplied.item(place)) > 0 and 0 <= (own := scores.item(place)) < top:
                together = 1 - (lacking - share) / whole
                pull = weight * together**2 * share / lacking
                lifted[place] = max(lifted.item(place), own + pull * (top - own))
    return lifted
