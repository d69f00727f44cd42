"""Everything the memory holds. Adding a session costs the same however much is there."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from recallboard_runner.llm.embedding.vectors import Vectors
from recallboard_runner.memories.hybrid.chunks import Chunk, day_number
from recallboard_runner.memories.hybrid.terms import terms
from recallboard_runner.memories.postings import Column, Postings, Scores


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
