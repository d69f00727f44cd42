"""Ranking by links, time, use and importance. A score of minus infinity rules a chunk out."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from recallboard_runner.memories.bm25 import Column, Scores, best_first
from recallboard_runner.memories.hybrid.index import Chunk, Index, day_number, terms, word_terms
from recallboard_runner.memories.hybrid.options import HybridOptions
from recallboard_runner.words import WORD

_SEEDS = 3
# A term in more chunks than this is a topic, not a link.
_MOST_LINKED = 8
# The uses at which salience reaches half its weight.
_HALF_SALIENCE = 3
# Between near-duplicates, a gap in relevance is mere wording. This share stays to break ties.
_DUPLICATE_GAP = 0.02
# "Ana's", "for Ana", "of Ana", and "Ana has" at the start of a sentence.
_OWNER = re.compile(
    r"([A-Z][a-z]+)['’]s\b|\b(?:for|of) ([A-Z][a-z]+)\b|(?:^|[.!?:] )([A-Z][a-z]+) [a-z]+s\b"
)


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


def duplicate_groups(index: Index, places: Sequence[int], asked: frozenset[str]) -> list[list[int]]:
    """Near-duplicates have one speaker, read alike, and hold the same words of the question:
    at least half of them, by count and by rarity.
    """
    chunks, rarity = index.chunks, index.rarities(sorted(asked))
    by_match = defaultdict(list)
    # The postings rule out most chunks, without the cost of reading their text again.
    held = np.bincount(index.postings.holding(*rarity), minlength=index.size)
    for place in (place for place in places if 2 * held[place] >= len(asked)):
        matched = chunks[place].terms & asked
        if matched and 2 * len(matched) >= len(asked):
            by_match[chunks[place].speaker, matched].append(place)
    found = []
    for (_, matched), members in by_match.items():
        if 2 * sum(each for term, each in rarity.items() if term in matched) < sum(rarity.values()):
            continue
        groups: list[list[int]] = []
        for place in members:
            alike = (each for each in groups if _alike(chunks[place], chunks[each[0]]))
            if group := next(alike, None):
                group.append(place)
            else:
                groups.append([place])
        found += [group for group in groups if len(group) > 1]
    return found


def restatements(
    chunks: Sequence[Chunk], group: Iterable[int], asked: frozenset[str]
) -> list[list[int]]:
    """Near-duplicates that qualify the question's words alike are about the same thing.

    For "the door code", "the garage door code" and "Ana's door code" are two other facts.
    A chunk with a stated key says for itself what it is about.
    """
    by_subject = defaultdict(list)
    for place in group:
        if chunks[place].stated.key is None:
            by_subject[_qualifiers(chunks[place].said, asked)].append(place)
    return [places for places in by_subject.values() if len(places) > 1]


def _alike(one: Chunk, other: Chunk) -> bool:
    """A Dice coefficient of at least a half."""
    return 4 * len(one.terms & other.terms) >= len(one.terms) + len(other.terms)


def _qualifiers(text: str, asked: frozenset[str]) -> frozenset[str]:
    """Owners, and content words directly before a word of the question that is not a name."""
    found = {term for names in _OWNER.findall(text) for term in terms("".join(names))}
    before: tuple[str, ...] = ()
    end = 0
    for match in WORD.finditer(text):
        current = word_terms(match[0])
        if match[0].islower() and asked.intersection(current) and text[end : match.start()] == " ":
            found.update(before)
        before, end = current, match.end()
    return frozenset(found - asked)


class Ranking:
    def __init__(self, index: Index, options: HybridOptions) -> None:
        self._index, self._weights = index, options.signals
        self._half_life_days = options.half_life_days.model_dump()
        self._half_lives, self._importance = Column(), Column()
        # `_since` is when each fact took effect.
        self._from, self._until, self._since = Column(), Column(), Column()
        self._latest = np.nan
        self._keyed: defaultdict[str, list[int]] = defaultdict(list)
        self._uses = Column()

    def catch_up(self) -> None:
        """Takes in the chunks that the index has gained."""
        start = len(self._uses.values)
        stated = [chunk.stated for chunk in self._index.chunks[start:]]
        days = self._index.days.values[start:]
        valid_from = np.array([day_number(each.valid_from) for each in stated])
        self._half_lives.extend([self._half_life_days[each.horizon] for each in stated])
        self._importance.extend([each.importance - 0.5 for each in stated])
        self._from.extend(valid_from)
        self._until.extend([day_number(each.valid_until) for each in stated])
        self._since.extend(np.where(np.isnan(valid_from), days, valid_from))
        self._uses.extend(np.zeros(len(stated)))
        self._latest = float(np.fmax.reduce(days, initial=self._latest))
        for place, each in enumerate(stated, start):
            if each.key is not None:
                self._keyed[each.key].append(place)

    def count_use(self, place: int) -> None:
        self._uses.values[place] += 1

    def now(self, day: float) -> float:
        return self._latest if np.isnan(day) else day

    def validity(self, now: float, as_of: bool) -> Scores:
        """A factor for each chunk. A session's date rules it out only when the past is asked for:
        a question may well be dated a little before the session that it is about.
        """
        start = self._since if as_of else self._from
        invalid = (self._until.values <= now) | (start.values > now)
        return np.where(invalid, 1 - self._weights.validity, 1.0)

    def boosts(self, now: float, as_of: bool) -> Scores:
        """A factor for each chunk, so that no signal can lift what is irrelevant."""
        weights = self._weights
        boosts: Scores = 1 + weights.importance * self._importance.values
        if weights.recency:
            age = np.maximum(now - self._index.days.values, 0)
            boosts += weights.recency * np.fmax(np.exp2(-age / self._half_lives.values), 0)
        if weights.salience and not as_of:
            uses = self._uses.values
            boosts += weights.salience * uses / (uses + _HALF_SALIENCE)
        return boosts

    def settle(
        self, relevance: dict[int, float], asked: frozenset[str], boosts: Scores, valid: Scores
    ) -> dict[int, float]:
        """The final scores of the candidates, and of any later fact that replaces one."""
        weights, chunks = self._weights, self._index.chunks
        level = dict(relevance)
        groups = []
        if weights.recency or weights.salience or weights.supersession:
            ordered = sorted(relevance, key=relevance.__getitem__, reverse=True)
            groups = duplicate_groups(self._index, ordered, asked)
        for group in groups:
            best = relevance[group[0]]
            level |= {place: best - _DUPLICATE_GAP * (best - relevance[place]) for place in group}
        scores = {place: score * boosts[place] * valid[place] for place, score in level.items()}
        if weights.supersession:
            chains = [chain for group in groups for chain in restatements(chunks, group, asked)]
            if self._keyed:
                keys = dict.fromkeys(chunks[place].stated.key for place in scores)
                chains += [self._keyed[key] for key in keys if key is not None]
            for chain in chains:
                self._supersede(scores, [place for place in chain if valid[place] == 1])
        return scores

    def _supersede(self, scores: dict[int, float], chain: Sequence[int]) -> None:
        """The latest takes the best score of the chain. The rest follow, later before earlier."""
        if len(chain) < 2 or not any(place in scores for place in chain):
            return
        latest, *earlier = sorted(chain, key=self._order, reverse=True)
        scores[latest] = ceiling = max(scores[place] for place in chain if place in scores)
        ceiling *= 1 - self._weights.supersession
        for place in earlier:
            if place in scores:
                scores[place] = ceiling = min(scores[place], float(np.nextafter(ceiling, -1)))

    def _order(self, place: int) -> tuple[float, int]:
        since = self._since.values[place]
        return -np.inf if np.isnan(since) else since, place
