"""The optional stages (drafted answers, summaries, reranking), and the model calls to expect."""

from collections.abc import Sequence
from math import ceil

import numpy as np

from recallboard_runner.contracts import MemoryContext, Query, TransientError, requests
from recallboard_runner.contracts.requests import ExpectedCalls, Model, Workload, rough_tokens
from recallboard_runner.embeddings import embedder
from recallboard_runner.embeddings.embedder import MAX_REQUEST_BYTES, cached_model
from recallboard_runner.embeddings.minilm import CrossEncoder
from recallboard_runner.memories.bm25 import Scores, best_first
from recallboard_runner.memories.hybrid.cues import entities_in
from recallboard_runner.memories.hybrid.index import Chunk, from_0_to_1, spell_date, terms
from recallboard_runner.memories.hybrid.options import HybridOptions, ModelStage, Rerank

HYDE, HYDE_TOKENS = "hyde", 150
SUMMARISE, SUMMARY_TOKENS = "summarise", 140
MOST_SUMMARISED_CHARS = 48_000
CROSS_ENCODER = "cross-encoder"
STAGE = "rerank"
# One place in this many is kept for the best keyword hits, which fusion can bury.
_KEYWORD_SHARE = 5
_DATE_TOKENS = 6

HYDE_PROMPT = (
    "Someone is searching their past conversations to answer the question below. Write two or "
    "three sentences that could have been said in such a conversation and that would answer it. "
    "Invent plausible details, and write nothing else.\n\n{today}Question: {question}"
)
SUMMARY_PROMPT = (
    "Summarise this conversation in at most 80 words, for a search index. Say who takes part and "
    "what it covers, and keep names, numbers and dates. Write only the summary.\n\n"
    "{date}{conversation}"
)


def draft_request(stage: ModelStage, query: Query) -> requests.Request:
    assert stage.model
    today = f"Today is {spell_date(query.date)}.\n" if query.date else ""
    prompt = HYDE_PROMPT.format(today=today, question=query.text)
    model = stage.at_endpoint(stage.model)
    return requests.chat(model, prompt, stage=HYDE, max_tokens=HYDE_TOKENS, temperature=0.3)


def summary_request(stage: ModelStage, chunks: Sequence[Chunk]) -> requests.Request:
    """In a very long session, each chunk gives its opening."""
    assert stage.model
    texts = [chunk.text for chunk in chunks]
    if sum(map(len, texts)) > MOST_SUMMARISED_CHARS:
        texts = [text[: MOST_SUMMARISED_CHARS // len(texts)] for text in texts]
    date = f"Date: {spell_date(chunks[0].date)}\n" if chunks[0].date else ""
    prompt = SUMMARY_PROMPT.format(date=date, conversation="\n".join(texts))
    model = stage.at_endpoint(stage.model)
    return requests.chat(model, prompt, stage=SUMMARISE, max_tokens=SUMMARY_TOKENS)


def pick_pool(scores: Scores, size: int, keyword: Scores | None) -> list[int]:
    pool = [place for place in best_first(scores, size).tolist() if scores[place] > -np.inf]
    if keyword is None:
        return pool
    allowed = np.where(scores > -np.inf, keyword, 0)
    reserved = best_first(allowed, max(size // _KEYWORD_SHARE, min(size - 1, 1))).tolist()
    return list(dict.fromkeys([*(place for place in reserved if allowed[place] > 0), *pool]))[:size]


def with_entities(question: str, chunks: Sequence[Chunk], scores: Scores, weight: float) -> Scores:
    """Blends in the share of the question's names, numbers and quotes that each chunk holds."""
    wanted = entities_in(question)
    if not wanted:
        return scores
    held: Scores = np.array([len(wanted.intersection(terms(each.text))) for each in chunks], float)
    return (1 - weight) * scores + weight * held / len(wanted)


def reranked(
    question: str, texts: Sequence[str], scores: Scores, options: Rerank, context: MemoryContext
) -> Scores:
    """Every candidate keeps a score: none is dropped for how it was found."""
    assert options.model
    if options.model == CROSS_ENCODER:
        pairs = [CrossEncoder.pair(question, text) for text in texts]
        judged = from_0_to_1(cached_model(CrossEncoder, context, STAGE)(pairs)[:, 0].astype(float))
    else:
        request = requests.rerank(options.at_endpoint(options.model), question, texts)
        judged = _served_scores(context.send(request), len(texts))
    return (1 - options.weight) * scores + options.weight * judged


def _served_scores(reply: requests.Reply, count: int) -> Scores:
    try:
        results = reply.body.get("results", reply.body.get("data", ()))
        found = {each["index"]: each.get("relevance_score", each.get("score")) for each in results}
        scores = np.array([float(found[place]) for place in range(count)])
    except (AttributeError, KeyError, TypeError, ValueError):
        scores = np.array([np.nan])
    if not np.isfinite(scores).all():
        raise TransientError("the reranker's reply does not hold a score for each text")
    # Cohere's scores run from 0 to 1. Other servers give raw logits.
    return scores if scores.min() >= 0 and scores.max() <= 1 else from_0_to_1(scores)


def hosted_models(options: HybridOptions) -> dict[str, Model]:
    """By stage."""
    models = {}
    name = options.embedder.model
    if options.fusion.dense and name not in embedder.LOCAL:
        models[embedder.STAGE] = requests.embeddings(options.embedder.at_endpoint(name), []).model
    if options.rerank.model and options.rerank.model != CROSS_ENCODER:
        model = options.rerank.at_endpoint(options.rerank.model)
        models[STAGE] = requests.rerank(model, "", []).model
    for stage, each in ((HYDE, options.hyde), (SUMMARISE, options.summaries)):
        if each.model:
            models[stage] = each.at_endpoint(each.model)
    return models


def expected_calls(options: HybridOptions, work: Workload) -> list[ExpectedCalls]:
    """At list cost: what the cache saves is not taken off."""
    chunks = _chunks(options, work)
    prefix = _DATE_TOKENS if options.dates else 0
    prefix += SUMMARY_TOKENS if options.summaries.model else 0
    indexed = work.history_tokens + prefix * chunks
    by_size = ceil(indexed / rough_tokens(MAX_REQUEST_BYTES))
    batches = max(work.histories, ceil(chunks / options.embedder.batch), by_size)
    searched = work.question_tokens + (HYDE_TOKENS if options.hyde.model else 0)
    pool = max(options.rerank.pool, work.top_k) * indexed // chunks
    session = min(work.history_tokens // max(work.sessions, 1), rough_tokens(MOST_SUMMARISED_CHARS))
    drafting = rough_tokens(len(HYDE_PROMPT)) + work.question_tokens
    summarising = rough_tokens(len(SUMMARY_PROMPT)) + session
    sizes = [
        (embedder.STAGE, batches, ceil(indexed / batches), 0),
        (embedder.STAGE, work.cases, searched, 0),
        (STAGE, work.cases, work.question_tokens + pool, 0),
        (HYDE, work.cases, drafting, HYDE_TOKENS),
        (SUMMARISE, work.sessions, summarising, SUMMARY_TOKENS),
    ]
    models = hosted_models(options)
    return [ExpectedCalls(stage, models[stage], *size) for stage, *size in sizes if stage in models]


def context_tokens(options: HybridOptions, work: Workload) -> int:
    """What one recall hands to the reader."""
    chunks = _chunks(options, work)
    summary = SUMMARY_TOKENS if options.summaries.model else 0
    returned = min(work.top_k, ceil(chunks / max(work.histories, 1)))
    return returned * (work.history_tokens // chunks + summary)


def _chunks(options: HybridOptions, work: Workload) -> int:
    units = {"turn": work.turns, "round": work.turns // 2, "session": work.sessions}[options.chunk]
    return max(units, work.history_tokens // rough_tokens(options.max_chars), 1)
