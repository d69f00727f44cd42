"""Keyword and dense retrieval, in stages that switch on and off."""

from contextlib import ExitStack
from datetime import datetime

import numpy as np

from recallboard_runner.contracts import MemoryContext, Query, Recalled, Session
from recallboard_runner.contracts.requests import ExpectedCalls, Model, Workload
from recallboard_runner.embeddings.embedder import MINILM, MULTILINGUAL, STATIC
from recallboard_runner.memories.bm25 import Scores
from recallboard_runner.memories.hybrid import model_stages
from recallboard_runner.memories.hybrid.cues import is_not_english
from recallboard_runner.memories.hybrid.index import Chunk, cut, day_number, terms
from recallboard_runner.memories.hybrid.model_stages import pick_pool, reranked, with_entities
from recallboard_runner.memories.hybrid.options import HybridOptions
from recallboard_runner.memories.hybrid.ranker import weights_version
from recallboard_runner.memories.hybrid.search import Search
from recallboard_runner.memories.hybrid.signals import Ranking, associate

# Candidates that the signals choose among when there is no reranker.
_POOL = 50
_GROWTH_BETWEEN_SAMPLES = 1.25


class Hybrid:
    Options = HybridOptions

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
        self._sampled_at, self._is_not_english = 0, False

    @classmethod
    def max_parallel(cls, options: HybridOptions) -> int:
        return 4 if model_stages.hosted_models(options) else 1

    @classmethod
    def version(cls, options: HybridOptions) -> str | None:
        fusion = options.fusion
        return weights_version(fusion.weights) if fusion.method == "fitted" else None

    @classmethod
    def models(cls, options: HybridOptions) -> list[Model]:
        return list(model_stages.hosted_models(options).values())

    @classmethod
    def expected_calls(cls, options: HybridOptions, workload: Workload) -> list[ExpectedCalls]:
        return model_stages.expected_calls(options, workload)

    @classmethod
    def expected_context_tokens(cls, options: HybridOptions, workload: Workload) -> int:
        return model_stages.context_tokens(options, workload)

    @property
    def missing_parts(self) -> dict[str, str]:
        if not (self._options.fusion.dense and self._options.embedder.model in (MINILM, STATIC)):
            return {}
        chunks = self._search.index.chunks
        # This is read after every recall, so the text is sampled only as it grows.
        if len(chunks) > _GROWTH_BETWEEN_SAMPLES * self._sampled_at:
            sample = " ".join(each.said[:200] for each in chunks[:: len(chunks) // 100 + 1])
            self._sampled_at, self._is_not_english = len(chunks), is_not_english(sample)
        advice = f"The text is not English, but the embedder is. Set embedder={MULTILINGUAL}."
        return {"English embedder": advice} if self._is_not_english else {}

    def add(self, session: Session) -> None:
        """Indexing waits for the next read, so that many sessions share a batch."""
        if chunks := cut(session, self._options.chunk, self._options.max_chars):
            self._waiting.append(chunks)

    def wait_until_indexed(self, timeout: float = 0) -> None:
        if not self._waiting:
            return
        if self._options.summaries.model:
            asked = [
                model_stages.summary_request(self._options.summaries, s) for s in self._waiting
            ]
            for chunks, reply in zip(self._waiting, self._context.send_all(asked), strict=True):
                for chunk in chunks:
                    chunk.summary = reply.text
        self._search.extend(self._waiting)
        self._waiting = []
        self._ranking.catch_up()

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
