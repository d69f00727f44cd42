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
    lifted = scores.copy()
    for seed in best_first(scores, _SEEDS):
        held = index.chunks[seed].terms
        missing = [term for term in known if term not in held]
        if not 0 < len(missing) < len(known) or scores[seed] <= 0:
            continue
        lacking = sum(rarity[term] for term in missing)
        supplied = np.zeros(index.size)
        for term in missing:
            supplied[postings.holding(term)] += rarity[term]
        links = [term for term in held.difference(known) if term in postings]
        frequencies = zip(links, postings.frequencies(links).tolist(), strict=True)
        places = postings.holding(*(link for link, n in frequencies if 1 < n <= _MOST_LINKED))
        for place in set(places[supplied[places] > 0].tolist()):
            if 0 <= scores[place] < scores[seed]:
                together = 1 - (lacking - supplied[place]) / whole
                pull = weight * together**2 * supplied[place] / lacking
                moved = scores[place] + pull * (scores[seed] - scores[place])
                lifted[place] = max(lifted[place], moved)
    return lifted
