"""What the memory holds: sessions cut into chunks, their terms and vectors, and score fusion."""

import math
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from itertools import chain
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from recallboard_runner.contracts import Recalled, Session, Turn
from recallboard_runner.embeddings import Vectors
from recallboard_runner.memories.bm25 import Column, Postings, Scores
from recallboard_runner.memories.hybrid.options import Fusion
from recallboard_runner.options import validated
from recallboard_runner.words import batches, split, stems

_FUNCTION_WORDS = """
    i me my mine myself we us our ours ourselves you your yours yourself he him his himself she her
    hers herself its itself them theirs themselves what which who whom whose when where why how
    those here am were been being have has had having do does did doing can could would should
    don didn doesn isn wasn aren weren hasn haven couldn wouldn ll ve re about above after again
    against before below between down during from off out over through under until up while
    because nor so than too very just now once only also all any both each few more most other own
    same some
"""
_SKIPPED = frozenset(_FUNCTION_WORDS.split())


@lru_cache(maxsize=400_000)
def word_terms(word: str) -> tuple[str, ...]:
    """None for a function word, and several for a run of Chinese or Japanese characters."""
    is_acronym = word.isupper()  # US, WHO
    return () if word.lower() in _SKIPPED and not is_acronym else tuple(stems(word))


def terms(text: str) -> list[str]:
    return list(chain.from_iterable(map(word_terms, split(text))))


def spellings(words: Iterable[str]) -> dict[str, str]:
    """Each term → the first of the words that has it."""
    found: dict[str, str] = {}
    for word in dict.fromkeys(words):
        for term in word_terms(word):
            found.setdefault(term, word.lower())
    return found


class Stated(BaseModel):
    """What an application may say about a turn in `Turn.meta`."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    importance: float = Field(0.5, ge=0, le=1)
    horizon: Literal["volatile", "medium", "stable"] = "medium"
    key: str | None = None
    valid_from: datetime | None = None
    valid_until: datetime | None = None


_UNSTATED = Stated()
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass
class Chunk:
    text: str
    # The text without speakers' names.
    said: str
    turn_ids: Sequence[str]
    date: datetime | None
    # Empty when several people speak.
    speaker: str
    role: str
    stated: Stated
    summary: str = ""

    @cached_property
    def terms(self) -> frozenset[str]:
        return frozenset(terms(self.said))

    @property
    def shown(self) -> str:
        return f"(Session summary: {self.summary})\n{self.text}" if self.summary else self.text

    def indexed(self, dated: bool) -> str:
        return f"[{spell_date(self.date)}] {self.shown}" if dated and self.date else self.shown

    def recalled(self, score: float | None = None) -> Recalled:
        return Recalled(self.shown, self.turn_ids, score, self.date)


def spell_date(date: datetime) -> str:
    return f"{date.day} {date:%B} {date.year}"


def day_number(date: datetime | None) -> float:
    """Days since 1970, or NaN. A date without a zone counts as UTC."""
    if date is None:
        return math.nan
    return ((date if date.tzinfo else date.replace(tzinfo=UTC)) - _EPOCH).total_seconds() / 86400


def cut(session: Session, unit: str, max_chars: int) -> list[Chunk]:
    turns = [turn for turn in session.turns if turn.text.strip()]
    groups = [[turn] for turn in turns] if unit == "turn" else [turns]
    chunks = []
    for group in _rounds(turns) if unit == "round" else groups:
        pieces = [piece for turn in group for piece in _pieces(turn, max_chars)]
        for part in batches((len(piece.text) for piece in pieces), max_chars):
            chunks.append(_chunk(pieces[part], session.date))
    return chunks


def _rounds(turns: Sequence[Turn]) -> Iterator[list[Turn]]:
    """A round runs until its opener speaks again: the user if there is one."""
    opener = next((turn for turn in turns if turn.role == "user"), None)
    one_voice = len({(turn.speaker, turn.role) for turn in turns}) == 1
    current: list[Turn] = []
    opened = False
    for turn in turns:
        opens = opener is None or (turn.speaker, turn.role) == (opener.speaker, opener.role)
        if current and opens and (one_voice or opener is None or not opened):
            yield current
            current = []
        current.append(turn)
        opened = opens
    yield current


def _pieces(turn: Turn, max_chars: int) -> list[Turn]:
    if len(turn.text) <= max_chars:
        return [turn]
    texts = textwrap.wrap(turn.text, max_chars, expand_tabs=False, replace_whitespace=False)
    return [replace(turn, text=text) for text in texts]


def _chunk(turns: Sequence[Turn], date: datetime | None) -> Chunk:
    first = turns[0]
    alone = all((turn.speaker, turn.role) == (first.speaker, first.role) for turn in turns)
    stated = [validated(Stated, turn.meta, "turn meta") for turn in turns if turn.meta]
    return Chunk(
        text="\n".join(turn.line for turn in turns),
        said="\n".join(turn.text for turn in turns),
        turn_ids=tuple(dict.fromkeys(turn.id for turn in turns)),
        date=date,
        speaker=first.speaker if alone else "",
        role=first.role if alone else "",
        stated=max(stated, key=lambda each: each.importance, default=_UNSTATED),
    )


class Index:
    def __init__(self) -> None:
        self.chunks: list[Chunk] = []
        self.postings = Postings()
        # One row for each chunk. A chunk that was not embedded has a vector of zeros.
        self.vectors = Column(np.float32)
        self.embedded = Column(bool)
        self.days = Column()
        self.sessions = Column(np.intp)
        self.positions = Column(np.intp)
        # One row for each session.
        self.session_starts = Column(np.intp)
        # Of people's names. "user" and "assistant" are roles, and ordinary words in a question.
        self.speaker_terms: set[str] = set()
        # Gap → for each chunk from that place on, 1 if the one so far before is in its session.
        self._same_session: dict[int, Vectors] = {}

    @property
    def size(self) -> int:
        return len(self.chunks)

    def add(
        self, chunks: Sequence[Chunk], counts: Sequence[Counter[str]], vectors: Vectors | None
    ) -> list[int]:
        """Adds one session. Returns how many terms each chunk was the first to hold."""
        self.sessions.extend([len(self.session_starts.values)] * len(chunks))
        self.session_starts.extend([self.size])
        self.positions.extend(range(len(chunks)))
        self.days.extend([day_number(chunks[0].date)] * len(chunks))
        if vectors is not None:
            self.vectors.extend(vectors)
            self.embedded.extend(vectors.any(axis=1))
        for name in {each.speaker for each in chunks if each.speaker.lower() != each.role}:
            self.speaker_terms.update(terms(name))
        self.chunks += chunks
        self._same_session = {}
        return self.postings.add(counts)

    def rarities(self, wanted: Iterable[str]) -> dict[str, float]:
        """Of those terms that occur anywhere."""
        known = [term for term in dict.fromkeys(wanted) if term in self.postings]
        rarities = self.postings.rarity(self.postings.frequencies(known))
        return dict(zip(known, rarities.tolist(), strict=True))

    def earlier(self, scores: Scores, step: int) -> Scores:
        """For each chunk, the score of the one `step` places before it (after it, if negative).
        Zero where its session has none there. Chunks run along the last axis.
        """
        shifted, gap = np.zeros(scores.shape, scores.dtype), abs(step)
        if (same_session := self._same_session.get(gap)) is None:
            same_session = (self.positions.values[gap:] >= gap).astype(np.float32)
            self._same_session[gap] = same_session
        if step > 0:
            np.multiply(scores[..., :-gap], same_session, out=shifted[..., gap:])
        else:
            np.multiply(scores[..., gap:], same_session, out=shifted[..., :-gap])
        return shifted

    def session_best(self, scores: Scores) -> Scores:
        """One for each session."""
        return np.maximum.reduceat(scores, self.session_starts.values, axis=-1)


def standardised(scores: Scores) -> Scores:
    """Z-scores along the last axis."""
    centred = scores - scores.sum(axis=-1, keepdims=True) / scores.shape[-1]
    spread = np.sqrt((centred * centred).sum(axis=-1, keepdims=True) / scores.shape[-1])
    standard: Scores = centred / (spread + 1e-9)
    return standard


def from_0_to_1(scores: Scores) -> Scores:
    low, high = scores.min(), scores.max()
    return (scores - low) / (high - low) if high > low else np.ones(len(scores))


def fuse(keyword: Scores | None, dense: Scores | None, options: Fusion) -> Scores:
    parts = []
    for scores, weight in ((keyword, options.keyword), (dense, options.dense)):
        if scores is None:
            continue
        if options.method != "rrf":
            parts.append(weight * standardised(scores))
            continue
        # Equal scores share a rank, so that the order of writing cannot decide.
        ranks = len(scores) - np.searchsorted(np.sort(scores), scores, side="right") + 1
        found = scores > 0 if scores is keyword else True
        parts.append(weight * found / (options.rrf_k + ranks))
    fused: Scores = np.sum(parts, axis=0)
    return fused
