"""The first stage: a relevance from 0 to 1 for every chunk."""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime
from itertools import chain

import numpy as np

from recallboard_runner.contracts import MemoryContext
from recallboard_runner.contracts.requests import Model
from recallboard_runner.embeddings import Vectors, similarities, unit_length
from recallboard_runner.embeddings.embedder import MINILM, STATIC, Embed, open_embedder
from recallboard_runner.memories.bm25 import Column, Postings, Scores, best_first
from recallboard_runner.memories.hybrid.index import (
    Chunk,
    Index,
    from_0_to_1,
    fuse,
    spellings,
    word_terms,
)
from recallboard_runner.memories.hybrid.options import FIRST_WEIGHTS, HybridOptions
from recallboard_runner.memories.hybrid.ranker import (
    Features,
    ParsedQuery,
    SimilarWords,
    Traits,
    weights_for,
)
from recallboard_runner.words import split


class Search:
    def __init__(self, options: HybridOptions, context: MemoryContext) -> None:
        self._options, self._context = options, context
        self._fitted = options.fusion.method == "fitted"
        self._first_weights = options.fusion.weights == FIRST_WEIGHTS
        embedder = options.embedder
        self._embed: Embed | None = None
        self._words: SimilarWords | None = None
        self._weights: dict[str, float] = {}
        self.index = Index()
        self.traits = Traits(self.index, reads_replies=self._first_weights)
        self._session_postings, self._session_vectors = Postings(), Column(np.float32)
        if not options.fusion.dense:
            return
        self._embed = open_embedder(embedder.at_endpoint(embedder.model), embedder.batch, context)
        if self._fitted:
            # MiniLM would take as long over a history's vocabulary as over its user's turns.
            static = embedder.model == STATIC or (
                embedder.model == MINILM and not self._first_weights
            )
            embed = open_embedder(Model(STATIC), 1, context) if static else self._embed
            self._words = SimilarWords(self.index.postings, embed, centred=static)
            self._features = Features(self.index, self.traits, self._words)

    def extend(self, sessions: Sequence[Sequence[Chunk]]) -> None:
        texts = [chunk.indexed(self._options.dates) for chunks in sessions for chunk in chunks]
        with self._context.timed("index"):
            words = [split(text) for text in texts]
            # Calls that can fail come first, so that a failure leaves the index as it was.
            vectors = self._vectors(sessions, texts)
            if self._words:
                wanted = chain.from_iterable(words) if self._options.ranker.similar_words else ()
                self._words.learn(self._words.embed_new(spellings(wanted)))
            start = 0
            for chunks in sessions:
                part = slice(start, start := start + len(chunks))
                counts = [Counter(chain(*map(word_terms, each))) for each in words[part]]
                self._add(chunks, counts, None if vectors is None else vectors[part])
        if self._fitted:
            mean_terms, has_assistant = self.index.postings.mean_length, self.traits.has_assistant
            self._weights = weights_for(self._options, mean_terms, has_assistant)

    def _vectors(self, sessions: Sequence[Sequence[Chunk]], texts: list[str]) -> Vectors | None:
        if self._embed is None:
            return None
        # A session's opening is always embedded, so that each session has a vector.
        wanted = [
            self._options.embedder.replies or chunk.role != "assistant" or not position
            for chunks in sessions
            for position, chunk in enumerate(chunks)
        ]
        made = self._embed([text for text, keep in zip(texts, wanted, strict=True) if keep])
        vectors = np.zeros((len(texts), made.shape[1]), np.float32)
        vectors[wanted] = made
        return vectors

    def _add(
        self, chunks: Sequence[Chunk], counts: list[Counter[str]], vectors: Vectors | None
    ) -> None:
        new_words = self.index.add(chunks, counts, vectors)
        if self._fitted:
            self.traits.add(chunks, counts, new_words)
        if self._options.sessions_first.sessions:
            self._session_postings.add([Counter(chain(*(each.elements() for each in counts)))])
            if vectors is not None:
                self._session_vectors.extend([unit_length(vectors.sum(axis=0))])

    def parse(self, question: str, date: datetime | None, draft: str | None = None) -> ParsedQuery:
        """A drafted answer is searched for together with its question."""
        text = f"{question}\n{draft}" if draft else question
        words, new = spellings(split(text)), {}
        if self._words:
            # Who is asked about is a feature of its own.
            words = {t: w for t, w in words.items() if t not in self.index.speaker_terms} or words
            new = self._words.embed_new(words) if self._options.ranker.similar_words else {}
        vector = self._embed([text])[0] if self._embed else None
        date = None if self._first_weights else date
        return ParsedQuery(question, dict.fromkeys(words) | new, vector, date)

    def relevance(self, query: ParsedQuery) -> tuple[Scores, Scores | None]:
        """The fused relevance, and the keyword scores that went into it."""
        with self._context.timed("keyword"):
            keyword = self._keyword(query, self.index.postings)
        dense = None
        if query.vector is not None:
            with self._context.timed("dense"):
                dense = self._dense(query.vector)
        with self._context.timed("fuse"):
            if not self._fitted:
                return from_0_to_1(fuse(keyword, dense, self._options.fusion)), keyword
            assert keyword is not None and dense is not None
            scores = np.zeros(self.index.size)
            for name, values in self._features.of(query, keyword, dense, self._weights).items():
                scores += self._weights[name] * values
            return from_0_to_1(scores), keyword

    def features(self, query: ParsedQuery, wanted: Collection[str]) -> dict[str, Scores]:
        """For fitting the weights."""
        keyword = self._keyword(query, self.index.postings)
        assert keyword is not None and query.vector is not None
        return self._features.of(query, keyword, self._dense(query.vector), wanted)

    def within_best_sessions(self, query: ParsedQuery, scores: Scores) -> Scores:
        """Ranks sessions as whole documents, and keeps the best chunks of the best of them."""
        index, limits = self.index, self._options.sessions_first
        dense = None
        if query.vector is not None:
            dense = similarities(self._session_vectors.values, query.vector).astype(np.float64)
        fused = fuse(self._keyword(query, self._session_postings), dense, self._options.fusion)
        fused[index.session_best(scores) == -np.inf] = -np.inf
        kept = np.full(index.size, -np.inf)
        for session in best_first(fused, limits.sessions):
            places = np.flatnonzero(index.sessions.values == session)
            places = places[best_first(scores[places], limits.chunks)]
            kept[places] = scores[places]
        return kept

    def _keyword(self, query: ParsedQuery, postings: Postings) -> Scores | None:
        fusion = self._options.fusion
        return postings.bm25(query.terms, fusion.k1, fusion.b) if fusion.keyword else None

    def _dense(self, vector: Vectors) -> Scores:
        scores = similarities(self.index.vectors.values, vector).astype(np.float64)
        embedded = self.index.embedded.values
        if not self._options.embedder.replies and embedded.any():
            scores[~embedded] = scores[embedded].mean()  # Neither for nor against.
        return scores
