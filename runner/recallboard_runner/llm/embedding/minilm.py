"""all-MiniLM-L6-v2 on the CPU, without PyTorch."""

import threading
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from recallboard_runner.llm.embedding.hub import model_file
from recallboard_runner.llm.embedding.runtime import (
    load_session,
    load_tokenizer,
    thread_for_each_core,
)
from recallboard_runner.llm.embedding.vectors import Vectors, unit_length

_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_MAX_TOKENS = 256
_VOCABULARY = 30_522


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
        self._threads = thread_for_each_core("minilm")

    def load(self) -> None:
        with self._lock:
            if self._session is None:
                self._tokenizer, self._session = self._open()
                self._inputs = [each.name for each in self._session.get_inputs()]

    def _open(self) -> tuple[Any, Any]:
        return tokenizer(), load_session(_file("onnx/model_quantized.onnx"))

    def embed(self, texts: Sequence[str]) -> Vectors:
        self.load()
        spread = self._threads.map if len(texts) > 1 else map
        rows = np.array(list(spread(self._embed_one, texts))).reshape(-1, self.dimensions)
        return unit_length(rows)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def token_vectors(self) -> Vectors:
        """For each token of the vocabulary, read as a text of its own."""
        self.load()
        start, end = self._tokenizer("")
        ids = np.array([[start, token, end] for token in range(_VOCABULARY)], dtype=np.int64)
        return np.concatenate(list(self._threads.map(self._run, np.array_split(ids, 240))))

    def _embed_one(self, text: str) -> Any:
        return self._run(np.array([self._tokenizer(text)], dtype=np.int64))[0]

    def _run(self, ids: Any) -> Any:
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
        return self._session.run(None, {name: inputs[name] for name in self._inputs})[0].mean(
            axis=1
        )


@cache
def tokenizer() -> Callable[[str], list[int]]:
    return load_tokenizer(_file("tokenizer.json"), _MAX_TOKENS)


def _file(name: str) -> Path:
    return model_file(_REPOSITORY, _REVISION, name)
