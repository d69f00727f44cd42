"""An embedder as a memory uses it: cached by content, with every text in the ledger."""

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from recallboard_runner import say
from recallboard_runner.contracts import MemoryContext, TransientError
from recallboard_runner.contracts.requests import Model, Reply, embeddings
from recallboard_runner.embeddings import Vectors, hash_words, unit_length
from recallboard_runner.embeddings.minilm import MiniLM, Multilingual, StaticVectors
from recallboard_runner.llm import resolve_endpoint
from recallboard_runner.llm.prices import PriceList, Usage
from recallboard_store.cache import VECTORS, Cache, Kept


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
        self._cache.put(
            {
                _key(model, text): Kept(vector.tobytes(), ms, tokens)
                for text, (vector, ms, tokens) in entries.items()
            }
        )


def _key(model: str, text: str) -> bytes:
    content = f"{model}\0{text}".encode(errors="surrogatepass")
    return hashlib.blake2b(content, digest_size=16).digest()


# OpenAI takes 8,192 tokens a text and 300,000 a request, and no token is shorter than a byte.
MAX_TEXT_BYTES = 8_000
MAX_REQUEST_BYTES = 300_000
# Work is cached in parts of this size, so that an interrupted run loses little.
_LOCAL_PART = 2_048
_REQUESTS_AT_ONCE = 8


class Source(Protocol):
    name: str
    # Everything but the text that decides a vector.
    identity: str

    def make(self, texts: Sequence[str]) -> Iterator[dict[str, Entry]]:
        """Compute and meter the vectors, a part at a time."""

    def price(self, tokens: int | None) -> float | None: ...


class LocalSource:
    def __init__(
        self,
        name: str,
        identity: str,
        load: Callable[[], Callable[[Sequence[str]], Vectors]],
        context: MemoryContext,
        stage: str,
    ) -> None:
        """`load` is called only when a text is new, so a warm run never loads the model."""
        self.name, self.identity = name, identity
        self._load, self._context, self._stage = load, context, stage

    def make(self, texts: Sequence[str]) -> Iterator[dict[str, Entry]]:
        compute = self._load()
        for start in range(0, len(texts), _LOCAL_PART):
            part = texts[start : start + _LOCAL_PART]
            with self._context.timed(self._stage):
                started = time.perf_counter()
                vectors = compute(part)
                ms = (time.perf_counter() - started) * 1000
            yield _shared_out(part, vectors, ms, None)

    def price(self, tokens: int | None) -> float:
        return 0.0


class EndpointSource:
    def __init__(self, model: Model, batch: int, context: MemoryContext, stage: str) -> None:
        self._model = embeddings(model, []).model
        self._endpoint = resolve_endpoint(self._model, context.base_url)
        self._batch, self._context, self._stage = batch, context, stage
        self.name = model.name
        self.identity = f"{self._endpoint.base_url}/{self._endpoint.model}"

    def make(self, texts: Sequence[str]) -> Iterator[dict[str, Entry]]:
        batches = list(_batches(texts, self._batch))
        for start in range(0, len(batches), _REQUESTS_AT_ONCE):
            some = batches[start : start + _REQUESTS_AT_ONCE]
            requests = [
                embeddings(self._model, list(map(_sendable, batch)), stage=self._stage)
                for batch in some
            ]
            for batch, reply in zip(some, self._context.send_all(requests), strict=True):
                yield _shared_out(batch, self._vectors(reply), reply.ms, reply.tokens_in)

    def price(self, tokens: int | None) -> float | None:
        return PriceList(self._context.prices).cost(self._model, self._endpoint, Usage(tokens, 0))

    def _vectors(self, reply: Reply) -> Vectors:
        try:
            items = sorted(reply.body["data"], key=lambda item: item.get("index", 0))
            rows = np.array([item["embedding"] for item in items], dtype=np.float32)
        except (AttributeError, KeyError, TypeError, ValueError):
            rows = np.empty(0, np.float32)
        if rows.ndim != 2 or not rows.size or not np.isfinite(rows).all():
            raise TransientError(f"the reply of {self.name} does not hold a vector for each text")
        return unit_length(rows)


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


MINILM = "minilm"
MULTILINGUAL = "multilingual"
STATIC = "static"
HASH = "hash"
LOCAL = (MINILM, MULTILINGUAL, STATIC, HASH)
_MODELS: dict[str, type[MiniLM]] = {MINILM: MiniLM, MULTILINGUAL: Multilingual}
STAGE = "embed"

Embed = Callable[[Sequence[str]], Vectors]


class Cached:
    """A text found in the cache keeps its original time and its list cost."""

    def __init__(self, source: Source, context: MemoryContext, stage: str) -> None:
        self._source, self._context, self._stage = source, context, stage
        folder, user = context.cache_folder, getattr(context, "data_id", "")
        self._cache = context.shared(
            "vectors", lambda: VectorCache(folder, user) if folder else None
        )

    def __call__(self, texts: Sequence[str]) -> Vectors:
        distinct = list(dict.fromkeys(texts))
        found = self._cache.get(self._source.identity, distinct) if self._cache else {}
        if found:
            self._enter(list(found.values()))
        if new := [text for text in distinct if text not in found]:
            for entries in self._source.make(new):
                found |= entries
                if self._cache:
                    self._cache.put(self._source.identity, entries)
        return np.array([found[text].vector for text in texts], dtype=np.float32)

    def _enter(self, entries: Sequence[Entry]) -> None:
        counts = [entry.tokens for entry in entries if entry.tokens is not None]
        tokens = round(sum(counts)) if len(counts) == len(entries) else None
        ms, usd = sum(entry.ms for entry in entries), self._source.price(tokens)
        self._context.reused(self._stage, self._source.name, ms=ms, usd=usd, tokens=tokens or 0)


def open_embedder(model: Model, batch: int, context: MemoryContext, stage: str = STAGE) -> Embed:
    name = model.name

    def uncached(texts: Sequence[str]) -> Vectors:
        """These take less time to make than to look up."""
        embed = hash_words if name == HASH else context.shared(name, StaticVectors).embed
        with context.timed(stage):
            return embed(texts)

    def load() -> Embed:
        local = context.shared(name, _MODELS[name])
        context.shared(f"{name}-loaded", local.load)  # Through `shared`, to be off the clock.
        return local.embed

    if name in (HASH, STATIC):
        return uncached
    if kind := _MODELS.get(name):
        return Cached(LocalSource(kind.name, kind.identity, load, context, stage), context, stage)
    return Cached(EndpointSource(model, batch, context, stage), context, stage)
