"""all-MiniLM-L6-v2 on the CPU, without PyTorch."""

import json
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from recallboard_runner.embedding.hub import model_file
from recallboard_runner.embedding.vectors import Vectors, unit_length

_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_MAX_TOKENS = 256
# Far more than 256 tokens take, so that a huge text is not tokenised only to be cut.
_MAX_CHARACTERS = 8192
_MAX_THREADS = 16


class MiniLM:
    """Texts run one to a thread, never in a batch.

    The int8 model scales its activations by the range of the whole input, so in a batch a text's
    vector would depend on its neighbours, and a run's ranking on what was already cached.
    """

    name = "all-MiniLM-L6-v2"
    identity = f"{_REPOSITORY}@{_REVISION}/int8/{_MAX_TOKENS}"
    dimensions = 384

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._session: Any = None
        self._tokenizer: Any = None
        self._threads = ThreadPoolExecutor(min(_cores(), _MAX_THREADS), "minilm")

    def load(self) -> None:
        with self._lock:
            if self._session is None:
                self._tokenizer = _load_tokenizer()
                self._session = _load_session()

    def embed(self, texts: Sequence[str]) -> Vectors:
        self.load()
        spread = self._threads.map if len(texts) > 1 else map
        rows = np.array(list(spread(self._embed_one, texts))).reshape(-1, self.dimensions)
        return unit_length(rows)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _embed_one(self, text: str) -> Any:
        # The tokenizer refuses lone surrogates, which JSON files can hold.
        readable = text[:_MAX_CHARACTERS].encode(errors="replace").decode()
        ids = np.array([self._tokenizer.encode(readable).ids], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
        return self._session.run(None, inputs)[0][0].mean(axis=0)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _load_tokenizer() -> Any:
    from tokenizers import Tokenizer

    settings = json.loads(model_file(_REPOSITORY, _REVISION, "tokenizer.json").read_bytes())
    settings["padding"] = None
    settings["truncation"]["max_length"] = _MAX_TOKENS
    tokenizer = Tokenizer.from_str(json.dumps(settings))
    # From version 1.0, only a compiled tokenizer encodes.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _load_session() -> Any:
    # ONNX Runtime reports usage unless this is set before it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    path = model_file(_REPOSITORY, _REVISION, "onnx/model_quantized.onnx")
    return onnxruntime.InferenceSession(str(path), settings, providers=["CPUExecutionProvider"])
