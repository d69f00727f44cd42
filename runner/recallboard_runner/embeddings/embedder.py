"""Vectors kept by content across histories and runs. Disposable: a fault costs only time."""

import hashlib
import sqlite3
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from recallboard_runner.contracts import MemoryContext, TransientError
from recallboard_runner.contracts.requests import Model, Reply, embeddings
from recallboard_runner.embeddings import Vectors, hash_words, unit_length
from recallboard_runner.embeddings.minilm import MiniLM, Multilingual, StaticVectors
from recallboard_runner.llm.endpoints import resolve_endpoint
from recallboard_runner.llm.prices import PriceList, Usage

FILE = "embeddings.sqlite"
_KEYS_PER_QUERY = 500
_SCHEMA = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB, ms REAL, tokens REAL);
"""


class Entry(NamedTuple):
    """A vector, and its text's share of the call that made it."""

    vector: Vectors
    ms: float
    tokens: float | None


class VectorCache:
    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        with self._forgiving():
            folder.mkdir(parents=True, exist_ok=True)
        self._broken = not folder.is_dir()

    def get(self, model: str, texts: Sequence[str]) -> dict[str, Entry]:
        wanted = {_key(model, text): text for text in texts}
        keys, found = list(wanted), {}
        with self._forgiving():
            for start in range(0, 0 if self._broken else len(keys), _KEYS_PER_QUERY):
                some = keys[start : start + _KEYS_PER_QUERY]
                select = f"SELECT * FROM vectors WHERE key IN ({','.join('?' * len(some))})"
                for key, vector, ms, tokens in self._connect().execute(select, some):
                    found[wanted[key]] = Entry(np.frombuffer(vector, np.float32), ms, tokens)
        return found

    def put(self, model: str, entries: Mapping[str, Entry]) -> None:
        if self._broken:
            return
        rows = [
            (_key(model, text), entry.vector.tobytes(), entry.ms, entry.tokens)
            for text, entry in entries.items()
        ]
        with self._forgiving(), self._connect() as connection:
            connection.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?, ?, ?)", rows)

    def close(self) -> None:
        with self._forgiving():
            if self._connection:
                self._connection.close()
                self._connection = None

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            connection = sqlite3.connect(self._path, timeout=5, check_same_thread=False)
            try:
                connection.executescript(_SCHEMA)
            except sqlite3.Error:
                connection.close()
                raise
            self._connection = connection
        return self._connection

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (sqlite3.Error, OSError) as error:
                if "locked" not in str(error):  # Another run's turn: only this call is affected.
                    self._broken = True
                    warnings.warn(
                        f"The embedding cache cannot be used ({error}), so the work goes on "
                        f"without it. Delete {self._path} to start a new one.",
                        stacklevel=1,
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
    def __init__(self, model: Model, batch: int, context: MemoryContext) -> None:
        self._model = embeddings(model, []).model
        self._endpoint = resolve_endpoint(self._model, context.base_url)
        self._batch, self._context = batch, context
        self.name = model.name
        self.identity = f"{self._endpoint.base_url}/{self._endpoint.model}"

    def make(self, texts: Sequence[str]) -> Iterator[dict[str, Entry]]:
        batches = list(_batches(texts, self._batch))
        for start in range(0, len(batches), _REQUESTS_AT_ONCE):
            some = batches[start : start + _REQUESTS_AT_ONCE]
            requests = [embeddings(self._model, list(map(_sendable, batch))) for batch in some]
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
        folder = context.cache_folder
        self._cache = context.shared("vectors", lambda: VectorCache(folder) if folder else None)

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


def open_embedder(model: Model, batch: int, context: MemoryContext) -> Embed:
    name = model.name

    def uncached(texts: Sequence[str]) -> Vectors:
        """These take less time to make than to look up."""
        embed = hash_words if name == HASH else context.shared(name, StaticVectors).embed
        with context.timed(STAGE):
            return embed(texts)

    def load() -> Embed:
        local = context.shared(name, _MODELS[name])
        context.shared(f"{name}-loaded", local.load)  # Through `shared`, to be off the clock.
        return local.embed

    if name in (HASH, STATIC):
        return uncached
    if kind := _MODELS.get(name):
        return Cached(LocalSource(kind.name, kind.identity, load, context, STAGE), context, STAGE)
    return Cached(EndpointSource(model, batch, context), context, STAGE)
