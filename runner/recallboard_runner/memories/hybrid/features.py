"""The features that the fitted ranker weighs, for one question and every chunk."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recallboard_runner.llm.embedding.vectors import Vectors, similarities
from recallboard_runner.memories.hybrid import cues
from recallboard_runner.memories.hybrid.fusion import standardised
from recallboard_runner.memories.hybrid.index import Index
from recallboard_runner.memories.hybrid.similar_words import SimilarWords
from recallboard_runner.memories.hybrid.terms import terms
from recallboard_runner.memories.hybrid.traits import Traits
from recallboard_runner.memories.postings import Places, Scores

_BY_GROUP = {
    None: "keyword dense distinctive",
    "similar_words": "similar_words",
    "neighbours": "words_in_pair words_nearby dense_before dense_two_before dense_after "
    "dense_around answers_question",
    "session": "words_in_session best_in_session dense_in_session",
    "speaker": "only_speaker first_speaker",
    "dates": "in_period near_period tells_when",
    "priors": "gives_name gives_number only_asks length position asks tells_time personal past "
    "number names new_words echoed",
}
# Feature → the `ranker` option that scales it.
GROUPS = {name: group for group, names in _BY_GROUP.items() for name in names.split()}
# How much a word counts when it is this many chunks before (or, if negative, after).
_REACH = {1: 0.9, 2: 0.8, 3: 0.6, 4: 0.5, -1: 0.7, -2: 0.5}
# Things are told some days after they happen, and planned a shorter while before.
_DAYS_AFTER, _DAYS_BEFORE = 10, 3
_SHRINKAGE = 3
_MOST_WHITENING_ROWS = 5000


@dataclass(frozen=True)
class ParsedQuery:
    """A question, ready to be searched for."""

    question: str
    # Term → its vector, if the fitted ranker needs one that the vocabulary lacks.
    terms: dict[str, Vectors | None]
    vector: Vectors | None
    # What "last week" counts from.
    date: datetime | None


class Features:
    def __init__(self, index: Index, traits: Traits, words: SimilarWords) -> None:
        self._index, self._traits, self._words = index, traits, words
        self._whitened: Vectors = np.empty(0, np.float32)
        self._embedded_around: Scores = np.empty(0)

    def of(
        self, query: ParsedQuery, keyword: Scores, dense: Scores, wanted: Collection[str]
    ) -> dict[str, Scores]:
        priors = self._traits.priors()
        found = {
            "keyword": standardised(keyword),
            **self._meaning(dense),
            **self._wording(query),
            **self._who(query.question),
            **self._when(query),
            "tells_when": priors["tells_time"] * cues.asks_when(query.question),
            "gives_name": priors["names"] * cues.asks_name(query.question),
            "gives_number": priors["number"] * cues.asks_number(query.question),
            **priors,
        }
        if "distinctive" in wanted:
            found |= self._distinctive(query)
        return {name: found[name] for name in wanted}

    def _meaning(self, dense: Scores) -> dict[str, Scores]:
        index, dense = self._index, standardised(dense)
        near = {step: index.earlier(dense, step) for step in _REACH}
        if len(self._embedded_around) != index.size:
            counted = np.array(index.embedded.values, np.float64)
            around = sum(index.earlier(counted, step) for step in _REACH)
            self._embedded_around = np.maximum(counted + around, 1)
        return {
            "dense": dense,
            "dense_before": near[1],
            "dense_two_before": near[2],
            "dense_after": near[-1],
            "dense_around": (dense + sum(near.values())) / self._embedded_around,
            "dense_in_session": index.session_best(dense)[index.sessions.values],
        }

    def _wording(self, query: ParsedQuery) -> dict[str, Scores]:
        """Each of the question's words counts by its rarity, and by how well it is matched."""
        index = self._index
        own: NDArray[Any] = np.zeros((len(query.terms), index.size), np.float32)
        for row, (term, vector) in enumerate(query.terms.items()):
            own[row] = self._words.matches(term, vector)
        weights = index.postings.rarity(np.vecdot(own, own))
        weights /= weights.sum()
        asks = np.zeros(index.size)
        for term, weight in zip(query.terms, weights, strict=True):
            if places := self._traits.asking.get(term):
                asks[places] += 5 * weight
        near = {step: index.earlier(own, step) for step in _REACH}
        in_pair, nearby = np.maximum(own, near[1]), own.copy()
        for step, share in _REACH.items():
            np.maximum(nearby, np.multiply(near[step], share, out=near[step]), out=nearby)
        weighed = [np.einsum("i,ij", weights, each) for each in (own, in_pair, nearby)]
        weighed.append(np.einsum("i,ij", weights, index.session_best(own))[index.sessions.values])
        names = "similar_words", "words_in_pair", "words_nearby", "words_in_session"
        return {
            **dict(zip(names, standardised(np.array(weighed)), strict=True)),
            "only_asks": asks,
            "answers_question": index.earlier(asks, 1),
        }

    def _who(self, question: str) -> dict[str, Scores]:
        traits = self._traits
        only, first = np.zeros((2, self._index.size))
        named = (each for term in terms(question) for each in traits.named.get(term, ()))
        if speakers := list(dict.fromkeys(named)):
            (only if len(speakers) == 1 else first)[traits.by_speaker[speakers[0]].values] = 1
        elif role := cues.role_asked_about(question):
            only[traits.by_role[role].values] = 1
        return {"only_speaker": only, "first_speaker": first}

    def _when(self, query: ParsedQuery) -> dict[str, Scores]:
        days = self._index.days.values
        inside, near = np.zeros((2, len(days)))
        periods = cues.period_named(query.question, self._traits.years)
        for start, end in periods or cues.period_ago(query.question, query.date):
            inside[(start <= days) & (days < end)] = 1
            after = np.exp(-np.maximum(days - end, 0) / _DAYS_AFTER)
            before = np.exp(-np.maximum(start - days, 0) / _DAYS_BEFORE) / 2
            near = np.fmax(near, np.where(days < start, before, after))
        return {"in_period": inside, "near_period": near}

    def _distinctive(self, query: ParsedQuery) -> dict[str, Scores]:
        """Only the first weights use this. It is worked out anew whenever the history grows."""
        index, vectors = self._index, self._index.vectors.values
        if len(self._whitened) != index.size:
            speakers = [places.values for places in self._traits.by_speaker.values()]
            self._whitened, self._mean = _whitened(vectors, speakers), vectors.mean(axis=0)
        assert query.vector is not None
        cosines = similarities(self._whitened, query.vector - self._mean)
        scores = standardised(cosines.astype(np.float64))
        best = index.session_best(scores)[index.sessions.values]
        return {"distinctive": scores, "best_in_session": best}


def _whitened(vectors: Vectors, speakers: Sequence[Places]) -> Vectors:
    """Rows for a cosine that plays down what a speaker's turns have in common."""
    centred = vectors.copy()
    for places in speakers:
        centred[places] -= vectors[places if len(places) > 1 else slice(None)].mean(axis=0)
    sample = centred[:: len(centred) // _MOST_WHITENING_ROWS + 1]
    covariance = sample.T @ sample / len(sample)
    ridge = _SHRINKAGE * np.trace(covariance) / len(covariance) + 1e-6
    rows = centred @ np.linalg.inv(covariance + ridge * np.eye(len(covariance), dtype=np.float32))
    lengths = np.sqrt(np.maximum((rows * centred).sum(axis=1, keepdims=True), 1e-9))
    whitened: Vectors = (rows / lengths).astype(np.float32)
    return whitened
