"""The fitted ranker: each chunk's features for a question, and their weights."""

import hashlib
import json
import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recallboard_runner.embeddings import Vectors, similarities, unit_length
from recallboard_runner.embeddings.embedder import Embed
from recallboard_runner.memories.bm25 import Column, Postings, Scores
from recallboard_runner.memories.hybrid import cues
from recallboard_runner.memories.hybrid.index import Chunk, Index, standardised, terms
from recallboard_runner.memories.hybrid.options import FIRST_WEIGHTS, HybridOptions

# Below this cosine, taken about a mean vector, two words are unrelated.
_UNRELATED = 0.25
_LONGEST_WORD = 24
_MOST_REMEMBERED_SCORES = 4_000_000


class SimilarWords:
    def __init__(self, postings: Postings, embed: Embed, *, centred: bool) -> None:
        """Vectors that do not come `centred` are taken about the vocabulary's mean."""
        self._postings, self._embed, self._centred = postings, embed, centred
        self._rows: dict[str, int] = {}
        self._terms: list[str] = []
        self._vectors = Column(np.float32)
        self._about_mean: tuple[Vectors, Vectors] | None = None
        self._remembered: dict[str, Scores] = {}

    def embed_new(self, spellings: Mapping[str, str]) -> dict[str, Vectors]:
        """Vectors for the terms that have none. Codes and numbers match exactly or not at all."""
        new = {
            term: word
            for term, word in spellings.items()
            if term not in self._rows and word.isalpha() and len(word) <= _LONGEST_WORD
        }
        return dict(zip(new, self._embed(list(new.values())), strict=True)) if new else {}

    def learn(self, vectors: Mapping[str, Vectors]) -> None:
        """Call it whenever the postings have grown."""
        self._rows |= {term: row for row, term in enumerate(vectors, len(self._rows))}
        self._terms += vectors
        self._vectors.extend(list(vectors.values()))
        self._about_mean, self._remembered = None, {}

    def matches(self, term: str, vector: Vectors | None) -> Scores:
        """For each chunk, 1 if it has the term, else how like it its closest word is."""
        if term in self._remembered:
            return self._remembered[term]
        postings = self._postings
        best = np.zeros(postings.size)
        own = self._vectors.values[self._rows[term]] if term in self._rows else vector
        if own is not None and self._rows:
            likeness = self._likeness(own)
            rows = np.flatnonzero(likeness > _UNRELATED)
            alike = [self._terms[row] for row in rows.tolist()]
            strengths = (likeness[rows].astype(np.float64) - _UNRELATED) / (1 - _UNRELATED)
            spread = strengths.repeat(postings.frequencies(alike))
            np.maximum.at(best, postings.holding(*alike), spread)
        if term in postings:
            best[postings.holding(term)] = 1
        # A word from outside the vocabulary has a vector for each spelling, so it is not kept.
        if vector is None and len(self._remembered) * postings.size < _MOST_REMEMBERED_SCORES:
            self._remembered[term] = best
        return best

    def _likeness(self, vector: Vectors) -> Vectors:
        if self._centred:
            return similarities(self._vectors.values, vector)
        if self._about_mean is None:
            mean = self._vectors.values.mean(axis=0)
            self._about_mean = mean, unit_length(self._vectors.values - mean)
        mean, vocabulary = self._about_mean
        return similarities(vocabulary, unit_length(vector - mean))


class Traits:
    """What can be said of each chunk before any question is asked."""

    def __init__(self, index: Index, *, reads_replies: bool) -> None:
        """Cues take long to find in an assistant's replies, and say little about them."""
        self._index, self._reads_replies = index, reads_replies
        # Signs that a chunk states something worth asking about.
        self._priors: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
        self._echoed_terms: list[str] = []
        self._echoed_places = array("q")
        self.years: set[int] = set()
        self.by_speaker: defaultdict[str, array[int]] = defaultdict(partial(array, "q"))
        self.by_role: defaultdict[str, array[int]] = defaultdict(partial(array, "q"))
        # Term → the speakers with it in their name.
        self.named: defaultdict[str, list[str]] = defaultdict(list)
        # Term → the chunks that have it only in a question.
        self.asking: defaultdict[str, list[int]] = defaultdict(list)

    def add(self, counts: Sequence[Counter[str]], new_words: Sequence[int]) -> None:
        """For the session that the index has just been given."""
        index, start = self._index, self._index.size - len(counts)
        for position, chunk in enumerate(index.chunks[start:]):
            self._note_speaker(chunk, start + position)
            said = chunk.said if self._reads_replies or chunk.role != "assistant" else ""
            for term in cues.asked_terms(said):
                self.asking[term].append(start + position)
            priors = cues.tone(said) | {
                "names": cues.few(len(set(cues.names_in(said)) - index.speaker_terms)),
                "length": math.log1p(counts[position].total()),
                "position": math.log1p(min(position, 30)),
                "new_words": math.log1p(min(new_words[position], 2 * cues.ENOUGH)),
            }
            for name, value in priors.items():
                self._priors[name].append(value)
        self._note_echoes(counts, start)
        if date := index.chunks[start].date:
            self.years.add(date.year)

    def priors(self) -> dict[str, Scores]:
        postings = self._index.postings
        rarity = postings.rarity(postings.frequencies(self._echoed_terms))
        echoed = np.bincount(self._echoed_places, rarity, postings.size)
        priors = {name: np.array(values) for name, values in self._priors.items()}
        return priors | {"echoed": np.log1p(np.minimum(echoed, 4 * cues.ENOUGH))}

    def _note_speaker(self, chunk: Chunk, place: int) -> None:
        if chunk.speaker not in self.by_speaker:
            for term in self._index.speaker_terms.intersection(terms(chunk.speaker)):
                self.named[term].append(chunk.speaker)
        self.by_speaker[chunk.speaker].append(place)
        self.by_role[chunk.role].append(place)

    def _note_echoes(self, counts: Sequence[Counter[str]], start: int) -> None:
        """Terms that a chunk brings into its session, and that the next chunk repeats."""
        seen: set[str] = set()
        for place, (one, following) in enumerate(pairwise(counts), start):
            echoed = sorted((one.keys() - seen) & following.keys())
            self._echoed_terms += echoed
            self._echoed_places.extend([place] * len(echoed))
            seen.update(one)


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


class FittedRanker:
    """For the history as it stands. A new one is made whenever that grows."""

    def __init__(
        self, index: Index, traits: Traits, words: SimilarWords, options: HybridOptions
    ) -> None:
        self._index, self._traits, self._words = index, traits, words
        self._priors = traits.priors()
        # A user's chat with an assistant has other weights than talk between people.
        has_assistant = 5 * len(traits.by_role["assistant"]) >= index.size
        self._weights = weights_for(options, index.postings.mean_length, has_assistant)
        embedded = index.embedded.values.astype(np.float64)
        around = sum(index.earlier(embedded, step) for step in _REACH)
        self._embedded_around = np.maximum(embedded + around, 1)

    def scores(self, query: ParsedQuery, keyword: Scores, dense: Scores) -> Scores:
        features, scores = self.features(query, keyword, dense), np.zeros(self._index.size)
        for name, weight in self._weights.items():
            scores += weight * features[name]
        return scores

    def features(self, query: ParsedQuery, keyword: Scores, dense: Scores) -> dict[str, Scores]:
        priors, asked = self._priors, query.question.lower()
        return {
            "keyword": standardised(keyword),
            **self._meaning(standardised(dense)),
            **self._wording(query),
            **self._who(query.question),
            **self._when(query),
            **(self._distinctive(query) if "distinctive" in self._weights else {}),
            "tells_when": priors["tells_time"] * bool(cues.ASKS_WHEN.search(asked)),
            "gives_name": priors["names"] * bool(cues.ASKS_NAME.search(asked)),
            "gives_number": priors["number"] * bool(cues.ASKS_NUMBER.search(asked)),
            **priors,
        }

    def _meaning(self, dense: Scores) -> dict[str, Scores]:
        near = {step: self._index.earlier(dense, step) for step in _REACH}
        return {
            "dense": dense,
            "dense_before": near[1],
            "dense_two_before": near[2],
            "dense_after": near[-1],
            "dense_around": (dense + sum(near.values())) / self._embedded_around,
            "dense_in_session": self._index.session_best(dense)[self._index.sessions.values],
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
            (only if len(speakers) == 1 else first)[traits.by_speaker[speakers[0]]] = 1
        elif role := cues.role_asked_about(question):
            only[traits.by_role[role]] = 1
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
        """Only the first weights use this."""
        mean, rows = self._whitened
        scores = standardised(similarities(rows, query.vector - mean).astype(np.float64))
        best = self._index.session_best(scores)[self._index.sessions.values]
        return {"distinctive": scores, "best_in_session": best}

    @cached_property
    def _whitened(self) -> tuple[Any, Vectors]:
        """The mean vector, and rows for a cosine that plays down what a speaker's turns share."""
        vectors = self._index.vectors.values
        centred = vectors.copy()
        for places in self._traits.by_speaker.values():
            centred[places] -= (vectors[places] if len(places) > 1 else vectors).mean(axis=0)
        sample = centred[:: len(centred) // _MOST_WHITENING_ROWS + 1]
        covariance = sample.T @ sample / len(sample)
        ridge = _SHRINKAGE * np.trace(covariance) / len(covariance) + 1e-6
        rows = centred @ np.linalg.inv(covariance + ridge * np.eye(len(covariance), dtype="f4"))
        lengths = np.sqrt(np.maximum((rows * centred).sum(axis=1, keepdims=True), 1e-9))
        return vectors.mean(axis=0), (rows / lengths).astype(np.float32)


# The weights for talk between people were fitted on turns with fewer terms than this on average.
_SHORT_CHUNK = 30
_FOR_SHORT_CHUNKS = ("similar_words", "neighbours", "session", "priors")
_PLAIN = ("keyword", "dense")


def weights_file(name: str) -> Path:
    return Path(__file__).with_name("fitted") / f"{name}.json"


def weights_version(name: str) -> str:
    digest = hashlib.sha256(weights_file(name).read_bytes()).hexdigest()[:12]
    return f"weights {digest}" if name == FIRST_WEIGHTS else f"weights {name} {digest}"


def weights_for(options: HybridOptions, mean_terms: float, has_assistant: bool) -> dict[str, float]:
    sets = _load(options.fusion.weights)
    weights = sets.get("assistant") if has_assistant else None
    weights = weights or _for_length(sets["people"], mean_terms)
    return {
        name: weight * (getattr(options.ranker, group) if (group := GROUPS[name]) else 1)
        for name, weight in weights.items()
    }


@cache
def _load(name: str) -> dict[str, dict[str, float]]:
    found = json.loads(weights_file(name).read_bytes())
    return {"people": found} if name == FIRST_WEIGHTS else dict(found)


def _for_length(fitted: dict[str, float], mean_terms: float) -> dict[str, float]:
    """Short turns lean on their surroundings, while long ones stand alone and hold most words
    somewhere. So the longer the chunks, the more weight goes back to plain fusion.
    """
    trust = _SHORT_CHUNK / max(mean_terms, _SHORT_CHUNK)
    matching = (None, "similar_words", "neighbours", "session")
    even = sum(each for name, each in fitted.items() if GROUPS[name] in matching) / len(_PLAIN)
    weights = dict(fitted)
    for name in fitted:
        if name in _PLAIN:
            weights[name] = trust * fitted[name] + (1 - trust) * even
        elif GROUPS[name] is None or GROUPS[name] in _FOR_SHORT_CHUNKS:
            weights[name] *= trust
    return weights
