"""The fitted ranker: each chunk's features for a question, and their weights."""

import hashlib
import json
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recallboard_runner.embeddings import Vectors, similarities, unit_length
from recallboard_runner.embeddings.embedder import Embed
from recallboard_runner.memories.bm25 import Column, Places, Postings, Scores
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


# Signs that a chunk states something worth asking about.
_PRIORS = (
    *("asks", "tells_time", "personal", "past", "number"),
    *("names", "length", "position", "new_words"),
)
_UNREAD = cues.style("")


class Traits:
    def __init__(self, index: Index, *, reads_replies: bool) -> None:
        """Cues take long to find in an assistant's replies, and say little about them."""
        self._index, self._reads_replies = index, reads_replies
        self._columns = Column()
        self._priors: dict[str, Scores] = {}
        self._echoed_terms: list[str] = []
        self._echoed_places = Column(np.intp)
        self.years: set[int] = set()
        self.by_speaker: defaultdict[str, Column] = defaultdict(lambda: Column(np.intp))
        self.by_role: defaultdict[str, Column] = defaultdict(lambda: Column(np.intp))
        # Term → the speakers with it in their name.
        self.named: defaultdict[str, list[str]] = defaultdict(list)
        # Term → the chunks that have it only in a question.
        self.asking: defaultdict[str, list[int]] = defaultdict(list)

    def add(
        self, chunks: Sequence[Chunk], counts: Sequence[Counter[str]], new_words: Sequence[int]
    ) -> None:
        """For the session that the index has just been given."""
        start, rows = self._index.size - len(chunks), []
        for position, chunk in enumerate(chunks):
            read = self._reads_replies or chunk.role != "assistant"
            style = cues.style(chunk.said) if read else _UNREAD
            for term in style.asked:
                self.asking[term].append(start + position)
            names = cues.few(len(style.names - self._index.speaker_terms))
            new = min(new_words[position], 2 * cues.ENOUGH)
            sizes = map(math.log1p, (counts[position].total(), min(position, 30), new))
            tone = style.asks, style.tells_time, style.personal, style.past, style.number
            rows.append((*tone, names, *sizes))
        self._columns.extend(rows)
        self._note_speakers(chunks, start)
        self._note_echoes(counts, start)
        if chunks[0].date:
            self.years.add(chunks[0].date.year)
        self._priors = {}

    def priors(self) -> dict[str, Scores]:
        if not self._priors:
            postings = self._index.postings
            rarity = postings.rarity(postings.frequencies(self._echoed_terms))
            echoed = np.bincount(self._echoed_places.values, rarity, postings.size)
            self._priors = dict(zip(_PRIORS, self._columns.values.T.copy(), strict=True))
            self._priors["echoed"] = np.log1p(np.minimum(echoed, 4 * cues.ENOUGH))
        return self._priors

    @property
    def has_assistant(self) -> bool:
        """Whether this is a user's chat with an assistant, rather than one between people."""
        return 5 * len(self.by_role["assistant"].values) >= self._index.size

    def _note_speakers(self, chunks: Sequence[Chunk], start: int) -> None:
        for speaker, role in dict.fromkeys((each.speaker, each.role) for each in chunks):
            if speaker not in self.by_speaker:
                for term in self._index.speaker_terms.intersection(terms(speaker)):
                    self.named[term].append(speaker)
            places = [
                place
                for place, each in enumerate(chunks, start)
                if (each.speaker, each.role) == (speaker, role)
            ]
            self.by_speaker[speaker].extend(places)
            self.by_role[role].extend(places)

    def _note_echoes(self, counts: Sequence[Counter[str]], start: int) -> None:
        """Terms that a chunk brings into its session, and that the next chunk repeats."""
        seen: set[str] = set()
        places = []
        for place, (one, following) in enumerate(pairwise(counts), start):
            echoed = sorted((one.keys() - seen) & following.keys())
            self._echoed_terms += echoed
            places += [place] * len(echoed)
            seen.update(one)
        self._echoed_places.extend(places)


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
    if has_assistant and "assistant" in sets:
        weights = sets["assistant"]
    else:
        weights = _for_length(sets["people"], mean_terms)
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
