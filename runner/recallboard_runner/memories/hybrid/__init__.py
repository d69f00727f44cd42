"""Keyword and dense retrieval, in stages that switch on and off."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import datetime
from itertools import chain
from typing import Any

import numpy as np

from recallboard_runner.contracts import MemoryContext, Query, Recalled, Session
from recallboard_runner.contracts.requests import Model
from recallboard_runner.embeddings import Vectors, similarities, unit_length
from recallboard_runner.embeddings.embedder import MINILM, STATIC, Embed, open_embedder
from recallboard_runner.memories.bm25 import Column, Postings, Scores, best_first
from recallboard_runner.memories.hybrid import model_stages, ranker
from recallboard_runner.memories.hybrid.cues import is_not_english
from recallboard_runner.memories.hybrid.index import (
    Chunk,
    Index,
    cut,
    day_number,
    from_0_to_1,
    fuse,
    spellings,
    terms,
    word_terms,
)
from recallboard_runner.memories.hybrid.model_stages import pick_pool, reranked, with_entities
from recallboard_runner.memories.hybrid.options import FIRST_WEIGHTS, HybridOptions
from recallboard_runner.memories.hybrid.ranker import (
    FittedRanker,
    ParsedQuery,
    SimilarWords,
    Traits,
)
from recallboard_runner.memories.hybrid.signals import Ranking, associate
from recallboard_runner.words import split

# Candidates that the signals choose among when there is no reranker.
_POOL = 50
_GROWTH_BETWEEN_SAMPLES = 1.25


class Search:
    """The first stage: a relevance from 0 to 1 for every chunk."""

    def __init__(self, options: HybridOptions, context: MemoryContext) -> None:
        self._options, self._context = options, context
        self._first_weights = options.fusion.weights == FIRST_WEIGHTS
        self.index = Index()
        self._session_postings, self._session_vectors = Postings(), Column(np.float32)
        self._embed: Embed | None = None
        # These three are the fitted ranker's.
        self._words: SimilarWords | None = None
        self._traits = Traits(self.index, reads_replies=self._first_weights)
        self.ranker: FittedRanker | None = None
        if not options.fusion.dense:
            return
        embedder, name = options.embedder, options.embedder.model
        self._embed = open_embedder(embedder.at_endpoint(name), embedder.batch, context)
        if options.fusion.method == "fitted":
            # MiniLM would take as long over a history's vocabulary as over its user's turns.
            static = name == STATIC or (name == MINILM and not self._first_weights)
            embed = open_embedder(Model(STATIC), 1, context) if static else self._embed
            self._words = SimilarWords(self.index.postings, embed, centred=static)

    def extend(self, sessions: Sequence[Sequence[Chunk]]) -> None:
        texts = [chunk.indexed(self._options.dates) for chunks in sessions for chunk in chunks]
        with self._context.timed("index"):
            words = [split(text) for text in texts]
            # Calls that can fail come first, so that a failure leaves the index as it was.
            vectors = self._vectors(sessions, texts)
            if self._words:
                wanted = chain.from_iterable(words) if self._options.ranker.similar_words else ()
                self._words.learn(self._words.embed_new(spellings(wanted)))
            end = 0
            for chunks in sessions:
                start, end = end, end + len(chunks)
                counts = [Counter(chain(*map(word_terms, each))) for each in words[start:end]]
                self._add(chunks, counts, None if vectors is None else vectors[start:end])
            if self._words:
                self.ranker = FittedRanker(self.index, self._traits, self._words, self._options)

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
        if self._words:
            self._traits.add(counts, new_words)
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

    def scores(self, query: ParsedQuery) -> tuple[Any, Any]:
        """By keyword and by vector. One that is switched off is None."""
        with self._context.timed("keyword"):
            keyword = self._keyword(query, self.index.postings)
        if query.vector is None:
            return keyword, None
        with self._context.timed("dense"):
            dense = similarities(self.index.vectors.values, query.vector).astype(np.float64)
            embedded = self.index.embedded.values
            if not self._options.embedder.replies and embedded.any():
                dense[~embedded] = dense[embedded].mean()  # Neither for nor against.
        return keyword, dense

    def relevance(self, query: ParsedQuery) -> tuple[Scores, Scores | None]:
        """The fused relevance, and the keyword scores that went into it."""
        keyword, dense = self.scores(query)
        with self._context.timed("fuse"):
            if self.ranker:
                return from_0_to_1(self.ranker.scores(query, keyword, dense)), keyword
            return from_0_to_1(fuse(keyword, dense, self._options.fusion)), keyword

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


class Hybrid:
    Options = HybridOptions
    expected_calls = staticmethod(model_stages.expected_calls)
    expected_context_tokens = staticmethod(model_stages.context_tokens)

    def __init__(
        self, options: HybridOptions | None = None, context: MemoryContext | None = None
    ) -> None:
        """Without a context, it opens one of its own, which `close` closes."""
        self._options = options or HybridOptions()
        self._cleanup = ExitStack()
        if context is None:
            from recallboard_runner.llm.context import open_context

            context = self._cleanup.enter_context(open_context())
        self._context = context
        self._search = Search(self._options, context)
        self._waiting: list[list[Chunk]] = []
        self._ranking = Ranking(self._search.index, self._options)
        self._sampled_at = 0
        self.missing_parts: dict[str, str] = {}

    @classmethod
    def max_parallel(cls, options: HybridOptions) -> int:
        return 4 if model_stages.hosted_models(options) else 1

    @classmethod
    def version(cls, options: HybridOptions) -> str | None:
        fusion = options.fusion
        return ranker.weights_version(fusion.weights) if fusion.method == "fitted" else None

    @classmethod
    def models(cls, options: HybridOptions) -> list[Model]:
        return list(model_stages.hosted_models(options).values())

    def add(self, session: Session) -> None:
        """Indexing waits for the next read, so that many sessions share a batch."""
        if chunks := cut(session, self._options.chunk, self._options.max_chars):
            self._waiting.append(chunks)

    def wait_until_indexed(self, timeout: float = 0) -> None:
        if not self._waiting:
            return
        if (summaries := self._options.summaries).model:
            asked = [model_stages.summary_request(summaries, each) for each in self._waiting]
            for chunks, reply in zip(self._waiting, self._context.send_all(asked), strict=True):
                for chunk in chunks:
                    chunk.summary = reply.text
        self._search.extend(self._waiting)
        self._waiting = []
        self._ranking.catch_up()
        self._check_language()

    def recall(self, query: Query, k: int) -> list[Recalled]:
        best = self._best(query, k, query.date, as_of=False)
        # Only the first counts as used: the rest fill the list whether they fit or not.
        if best:
            self._ranking.count_use(next(iter(best)))
        return self._recalled(best)

    def recall_as_of(self, query: Query, k: int, moment: datetime) -> list[Recalled]:
        return self._recalled(self._best(query, k, moment, as_of=True))

    def stored(self) -> list[Recalled]:
        self.wait_until_indexed()
        return [chunk.recalled() for chunk in self._search.index.chunks]

    def close(self) -> None:
        self._cleanup.close()

    def _check_language(self) -> None:
        options, chunks = self._options, self._search.index.chunks
        is_english_embedder = options.fusion.dense and options.embedder.model in (MINILM, STATIC)
        if is_english_embedder and len(chunks) > _GROWTH_BETWEEN_SAMPLES * self._sampled_at:
            self._sampled_at = len(chunks)
            sample = " ".join(each.said[:200] for each in chunks[:: len(chunks) // 100 + 1])
            advice = "The text is not English, but the embedder is. Set embedder=multilingual."
            self.missing_parts = {"English embedder": advice} if is_not_english(sample) else {}

    def _recalled(self, scores: dict[int, float]) -> list[Recalled]:
        chunks = self._search.index.chunks
        return [chunks[place].recalled(float(score)) for place, score in scores.items()]

    def _best(self, query: Query, k: int, moment: datetime | None, as_of: bool) -> dict[int, float]:
        self.wait_until_indexed()
        options, context, index = self._options, self._context, self._search.index
        if not index.size or k < 1:
            return {}
        draft = None
        if options.hyde.model:
            draft = context.send(model_stages.draft_request(options.hyde, query)).text
        parsed = self._search.parse(query.text, moment, draft)
        scores, keyword = self._search.relevance(parsed)
        if parsed.vector is None and keyword is not None:
            scores[keyword == 0] = -np.inf
        now = self._ranking.now(day_number(moment))
        valid = self._ranking.validity(now, as_of)
        scores[valid == 0] = -np.inf
        if options.sessions_first.sessions:
            with context.timed("sessions"):
                scores = self._search.within_best_sessions(parsed, scores)

        with context.timed("signals"):
            asked = dict.fromkeys(terms(query.text))
            if options.signals.association:
                scores = associate(index, scores, asked, options.signals.association)
            boosts = self._ranking.boosts(now, as_of)
            size = max(k, options.rerank.pool if options.rerank.model else _POOL)
            factors = np.where(valid > 0, boosts * valid, 1)
            pool = pick_pool(scores * factors, size, keyword if options.rerank.model else None)
            if not pool:
                return {}
            rescored = self._rescored(query.text, [index.chunks[at] for at in pool], scores[pool])
            relevance = dict(zip(pool, rescored.tolist(), strict=True))
            topic = frozenset(asked) - index.speaker_terms
            final = self._ranking.settle(relevance, topic, boosts, valid)
        return dict(sorted(final.items(), key=lambda item: -item[1])[:k])

    def _rescored(self, question: str, chunks: list[Chunk], scores: Scores) -> Scores:
        options = self._options
        if options.entities:
            with self._context.timed("entities"):
                scores = with_entities(question, chunks, scores, options.entities)
        if options.rerank.model:
            texts = [chunk.indexed(options.dates) for chunk in chunks]
            scores = reranked(question, texts, scores, options.rerank, self._context)
        return scores
