"""Follows a link from a fact that fits part of a question to one that fits the rest."""

from collections.abc import Iterable

import numpy as np

from recallboard_runner.memories.hybrid.fusion import best_first
from recallboard_runner.memories.hybrid.index import Index
from recallboard_runner.memories.hybrid.postings import Scores

_SEEDS = 3
# A term in more chunks than this is a topic, not a link.
_MOST_LINKED = 8


def associate(index: Index, scores: Scores, asked: Iterable[str], weight: float) -> Scores:
    """A linked chunk moves towards its seed's score, and never passes it."""
    postings, vocabulary = index.postings, index.vocabulary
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
            supplied[postings.holding(vocabulary[term])] += rarity[term]
        for link in index.numbers(held.difference(known)):
            if not 1 < postings.frequencies[link] <= _MOST_LINKED:
                continue
            places = postings.holding(link)
            for place in places[supplied[places] > 0].tolist():
                if 0 <= scores[place] < scores[seed] and place != seed:
                    together = 1 - (lacking - supplied[place]) / whole
                    pull = weight * together**2 * supplied[place] / lacking
                    moved = scores[place] + pull * (scores[seed] - scores[place])
                    lifted[place] = max(lifted[place], moved)
    return lifted
