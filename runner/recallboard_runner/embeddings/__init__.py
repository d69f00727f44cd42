"""Text to vectors: word hashing, and what any local model needs to be fetched and run."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any
from zlib import crc32

import numpy as np
import orjson
from numpy.typing import ArrayLike, NDArray

from recallboard_runner.words import fold, split
from recallboard_store.errors import RecallboardError

Vectors = NDArray[np.float32]

_BUCKETS = 128
_MAX_THREADS = 16
# Far more than a token takes, so that a huge text is not tokenised only to be cut.
_CHARACTERS_PER_TOKEN = 32


def unit_length(vectors: ArrayLike) -> Vectors:
    """Rows scaled to length 1, so that a dot product is a cosine. A zero row stays zero."""
    rows = np.asarray(vectors, dtype=np.float32)
    scaled: Vectors = rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12)
    return scaled


def similarities(rows: Vectors, vector: Vectors) -> Vectors:
    """Not `@`: its threads fight the embedder's for cores, and cost more than they save here."""
    products: Vectors = np.vecdot(rows, vector)
    return products


def hash_words(texts: Sequence[str]) -> Vectors:
    counts = np.zeros((len(texts), _BUCKETS), np.float32)
    for row, text in zip(counts, texts, strict=True):
        for word in split(fold(text)):
            row[crc32(word.encode()) % _BUCKETS] += 1
    return unit_length(counts)


def model_file(repository: str, revision: str, name: str) -> Path:
    """A commit's file that is already on disk needs no network, nor the Hub's slow imports."""
    folder = f"models--{repository.replace('/', '--')}"
    if (path := Path(hub_settings().HF_HUB_CACHE, folder, "snapshots", revision, name)).is_file():
        return path
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, name, revision=revision))
    except Exception as error:
        raise RecallboardError(
            f"Cannot download {name} of the model {repository} ({type(error).__name__}). "
            "Check the connection to huggingface.co, or point HF_HOME at a cache that holds it."
        ) from error


def hub_settings() -> ModuleType:
    # The library reports on its caller unless this is set before it is imported.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import constants

    return constants


def cores() -> int:
    found = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(found or 1, _MAX_THREADS)


def load_tokenizer(path: Path, max_tokens: int) -> Callable[[str], list[int]]:
    from tokenizers import Tokenizer

    settings = orjson.loads(path.read_bytes())
    cut = {"max_length": max_tokens, "direction": "Right", "strategy": "LongestFirst", "stride": 0}
    settings |= {"padding": None, "truncation": cut}
    tokenizer: Any = Tokenizer.from_str(orjson.dumps(settings).decode())
    # From version 1.0, only a compiled tokenizer encodes.
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer

    def token_ids(text: str) -> list[int]:
        # The tokenizer refuses lone surrogates, which JSON files can hold.
        readable = text[: max_tokens * _CHARACTERS_PER_TOKEN].encode(errors="replace").decode()
        return list(tokenizer.encode(readable).ids)

    return token_ids


def load_session(model: Path | bytes) -> Any:
    # ONNX Runtime reports usage unless this is set before it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])
