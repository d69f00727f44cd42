"""An embedder as a memory uses it: cached by content, with every text in the ledger."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from recallboard_runner import say
from recallboard_runner.contracts import MemoryContext, TransientError
from recallboard_runner.contracts.requests import EMBEDDINGS, Model, Reply, embeddings
from recallboard_runner.embeddings import Vectors, hash_words, unit_length
from recallboard_runner.embeddings.minilm import CrossEncoder, MiniLM, Multilingual, StaticVectors
from recallboard_runner.llm import resolve_endpoint
from recallboard_runner.llm.prices import PriceList, Usage
from recallboard_runner.words import batches
from recallboard_store.cache import VECTORS, Cache, Kept

MINILM, MULTILINGUAL, STATIC, HASH = LOCAL = ("minilm", "multilingual", "static", "hash")
STAGE = "embed"
# OpenAI takes 8,192 tokens a text and 300,000 a request, and no token is shorter than a byte.
MAX_TEXT_BYTES = 8_000
MAX_REQUEST_BYTES = 300_000

# Work is cached in parts of this size, so that an interrupted run loses little.
_LOCAL_PART = 2_048
_REQUESTS_AT_ONCE = 8

Embed = Callable[[Sequence[str]], Vectors]
# Some texts, their vectors, and the milliseconds and tokens that they took.
_Part = tuple[Sequence[str], Vectors, float, int | None]


def cache_key(model: str, text: str) -> bytes:
    content = f"{model}\0{text}".encode(errors="surrogatepass")
    return hashlib.blake2b(content, digest_size=16).digest()


def open_embedder(model: Model, batch: int, context: MemoryContext) -> Embed:
    def uncached(texts: Sequence[str]) -> Vectors:
        """These take less time to make than to look up."""
        embed = hash_words if model.name == HASH else context.shared(STATIC, StaticVectors).embed
        with context.timed(STAGE):
            return embed(texts)

    if model.name in (HASH, STATIC):
        return uncached
    if model.name in LOCAL:
        return cached_model(MiniLM if model.name == MINILM else Multilingual, context, STAGE)
    return _cached_endpoint(replace(model, path=EMBEDDINGS), batch, context)


def cached_model(
    kind: type[MiniLM | Multilingual | CrossEncoder], context: MemoryContext, stage: str
) -> Embed:
    """The model is loaded only when a text is new, so a warm run never loads it."""

    def make(texts: Sequence[str]) -> Iterator[_Part]:
        model = context.shared(kind.name, kind)
        for start in range(0, len(texts), _LOCAL_PART):
            with context.timed(stage):
                started = time.perf_counter()
                vectors = model.embed(part := texts[start : start + _LOCAL_PART])
                ms = (time.perf_counter() - started) * 1000
            yield part, vectors, ms, None

    return _cached(kind.name, kind.identity(), make, lambda _: 0.0, context, stage)


def _cached_endpoint(model: Model, batch: int, context: MemoryContext) -> Embed:
    endpoint = resolve_endpoint(model, context.base_url)

    def make(texts: Sequence[str]) -> Iterator[_Part]:
        sent = list(map(_sendable, texts))
        parts = list(batches((len(text.encode()) for text in sent), MAX_REQUEST_BYTES, batch))
        for start in range(0, len(parts), _REQUESTS_AT_ONCE):
            some = parts[start : start + _REQUESTS_AT_ONCE]
            replies = context.send_all(
                [embeddings(model, sent[part], stage=STAGE) for part in some]
            )
            for part, reply in zip(some, replies, strict=True):
                yield texts[part], _vectors_in(reply, model), reply.ms, reply.tokens_in

    def price(tokens: int | None) -> float | None:
        return PriceList(context.prices).cost(model, endpoint, Usage(tokens, 0))

    return _cached(model.name, f"{endpoint.base_url}/{endpoint.model}", make, price, context, STAGE)


def _cached(
    name: str,
    identity: str,
    make: Callable[[Sequence[str]], Iterator[_Part]],
    price: Callable[[int | None], float | None],
    context: MemoryContext,
    stage: str,
) -> Embed:
    """`identity` is all but the text that decides a vector. A hit keeps its time and list cost."""
    folder, user = context.cache_folder, getattr(context, "data_id", "")
    cache = context.shared(VECTORS, lambda: Cache(folder / VECTORS, user, say) if folder else None)

    def embed(texts: Sequence[str]) -> Vectors:
        keys = {text: cache_key(identity, text) for text in texts}
        if found := cache.get(list(keys.values())) if cache else {}:
            _, times, counts = zip(*found.values(), strict=True)
            tokens = None if None in counts else round(sum(counts))
            context.reused(stage, name, ms=sum(times), usd=price(tokens), tokens=tokens or 0)
        new = [text for text, key in keys.items() if key not in found]
        for part in make(new) if new else ():
            made = {keys[text]: kept for text, kept in _shared_out(*part)}
            found |= made
            if cache:
                cache.put(made)
        rows = [np.frombuffer(found[keys[text]].content, np.float32) for text in texts]
        return np.array(rows, np.float32)

    return embed


def _shared_out(
    texts: Sequence[str], vectors: Vectors, ms: float, tokens: int | None
) -> Iterator[tuple[str, Kept]]:
    """A call reports only totals, so each text takes a share by its length."""
    total = sum(len(text) + 1 for text in texts)
    for text, vector in zip(texts, vectors, strict=True):
        share = (len(text) + 1) / total
        yield text, Kept(vector.tobytes(), ms * share, tokens and tokens * share)


def _vectors_in(reply: Reply, model: Model) -> Vectors:
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        items = sorted(reply.body["data"], key=lambda item: item.get("index", 0))
        rows = np.array([item["embedding"] for item in items], dtype=np.float32)
        if rows.ndim == 2 and rows.size and np.isfinite(rows).all():
            return unit_length(rows)
    raise TransientError(f"the reply of {model.name} does not hold a vector for each text")


def _sendable(text: str) -> str:
    """Within the limit, and never empty, which endpoints refuse."""
    return text.encode(errors="replace")[:MAX_TEXT_BYTES].decode(errors="ignore").strip() or "-"
