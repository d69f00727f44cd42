"""The fitted ranker's weights. scripts/fit_ranker.py writes weights.json."""

import json
from pathlib import Path

from recallboard_runner.memories.hybrid.features import GROUPS
from recallboard_runner.memories.hybrid.options import Ranker

WEIGHTS_FILE = Path(__file__).with_name("weights.json")
# The weights were fitted on chat, whose turns have fewer terms than this on average.
_SHORT_CHUNK = 30
_FOR_SHORT_CHUNKS = ("similar_words", "neighbours", "session", "priors")
_PLAIN = ("keyword", "dense")


def weights_for(mean_terms: float, scales: Ranker) -> dict[str, float]:
    """Short turns lean on their surroundings, while long ones stand alone and hold most words
    somewhere. So the longer the chunks, the more weight goes back to plain fusion.
    """
    weights: dict[str, float] = json.loads(WEIGHTS_FILE.read_bytes())
    trust = _SHORT_CHUNK / max(mean_terms, _SHORT_CHUNK)
    matching = (None, "similar_words", "neighbours", "session")
    even = sum(weights[name] for name, group in GROUPS.items() if group in matching) / len(_PLAIN)
    for name, group in GROUPS.items():
        if name in _PLAIN:
            weights[name] = trust * weights[name] + (1 - trust) * even
        elif group is None or group in _FOR_SHORT_CHUNKS:
            weights[name] *= trust
        if group:
            weights[name] *= getattr(scales, group)
    return weights
