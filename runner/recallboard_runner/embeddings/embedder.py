"""An embedder as a memory uses it: cached by content, with every text in the ledger."""

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

import numpy as np

from recallboard_runner import say
from recallboard_runner.contracts import MemoryContext, TransientError
from recallboard_runner.contracts.requests import Model, Reply, embeddings
from recallboard_runner.embeddings import Vectors, hash_words, unit_length
from recallboard_runner.embeddings.minilm import LocalModel, MiniLM, Multilingual, StaticVectors
from recallboard_runner.llm import resolve_endpoint
from recallboard_runner.llm.prices import PriceList, Usage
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


class Entry(NamedTuple):
    """A vector, and its text's share of the call that made it."""

    vector: Vectors
    ms: float
    tokens: float | None


class VectorCache:
    def __init__(self, folder: Path, user: str) -> None:
        self._cache = Cache(folder / VECTORS, user, say)
        self.close = self._cache.close

    def get(self, model: str, texts: Sequence[str]) -> dict[str, Entry]:
        wanted = {_key(model, text): text for text in texts}
        return {
            wanted[key]: Entry(np.frombuffer(vector, np.float32), ms or 0.0, tokens)
            for key, (vector, ms, tokens) in self._cache.get(list(wanted)).items()
        }

    def put(self, model: str, entries: Mapping[str, Entry]) -> None:
        kept = (Kept(vector.tobytes(), ms, tokens) for vector, ms, tokens in entries.values())
        self._cache.put(dict(zip((_key(model, text) for text in entries), kept, strict=True)))


def _key(model: str, text: str) -> bytes:
    content = f"{model}\0{text}".encode(errors="surrogatepass")
    return hashlib.blake2b(content, digest_size=16).digest()


def open_embedder(model: Model, batch: int, context: MemoryContext, stage: str = STAGE) -> Embed:
    name = model.name

    def uncached(texts: Sequence[str]) -> Vectors:
        """These take less time to make than to look up."""
        embed = hash_words if name == HASH else context.shared(name, StaticVectors).embed
        with context.timed(stage):
            return embed(texts)

    if name in (HASH, STATIC):
        return uncached
    if name in LOCAL:
        return cached_model(MiniLM if name == MINILM else Multilingual, context, stage)
    return _cached_endpoint(embeddings(model, []).model, batch, context, stage)


def cached_model(kind: type[LocalModel], context: MemoryContext, stage: str) -> Embed:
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


def _cached_endpoint(model: Model, batch: int, context: MemoryContext, stage: str) -> Embed:
    endpoint = resolve_endpoint(model, context.base_url)

    def make(texts: Sequence[str]) -> Iterator[_Part]:
        batches = list(_batches(texts, batch))
        for start in range(0, len(batches), _REQUESTS_AT_ONCE):
            some = batches[start : start + _REQUESTS_AT_ONCE]
            asked = [embeddings(model, list(map(_sendable, part)), stage=stage) for part in some]
            for part, reply in zip(some, context.send_all(asked), strict=True):
                yield part, _vectors_in(reply, model), reply.ms, reply.tokens_in

    def price(tokens: int | None) -> float | None:
        return PriceList(context.prices).cost(model, endpoint, Usage(tokens, 0))

    return _cached(model.name, f"{endpoint.base_url}/{endpoint.model}", make, price, context, stage)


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
    cache = context.shared("vectors", lambda: VectorCache(folder, user) if folder else None)

    def embed(texts: Sequence[str]) -> Vectors:
        distinct = list(dict.fromkeys(texts))
        if found := cache.get(identity, distinct) if cache else {}:
            _, times, counts = zip(*found.values(), strict=True)
            tokens = None if None in counts else round(sum(counts))
            context.reused(stage, name, ms=sum(times), usd=price(tokens), tokens=tokens or 0)
        if new := [text for text in distinct if text not in found]:
            for entries in starmap(_shared_out, make(new)):
                found |= entries
                if cache:
                    cache.put(identity, entries)
        return np.array([found[text].vector for text in texts], dtype=np.float32)

    return embed


def _shared_out(
    texts: Sequence[str], vectors: Vectors, ms: float, tokens: int | None
) -> dict[str, Entry]:
    """A call reports only totals, so each text takes a share by its length."""
    total = sum(len(text) + 1 for text in texts)
    shares = ((len(text) + 1) / total for text in texts)
    return {
        text: Entry(vector, ms * share, None if tokens is None else tokens * share)
        for text, vector, share in zip(texts, vectors, shares, strict=True)
    }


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


def _batches(texts: Sequence[str], most: int) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for text in texts:
        length = len(_sendable(text).encode())
        if len(batch) == most or size + length > MAX_REQUEST_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(text)
        size += length
    if batch:
        yield batch
