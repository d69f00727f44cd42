"""A local reranker that reads the question and a text together, without PyTorch."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from recallboard_runner.embeddings import Vectors
from recallboard_runner.embeddings.runtime import (
    load_session,
    load_tokenizer,
    model_file,
    thread_for_each_core,
)

NAME = "cross-encoder/ms-marco-MiniLM-L6-v2"
_REVISION = "233902d25c440f23af6f7d6e94d2946bac0bee0a"
_HEADS = 12
_MAX_TOKENS = 320
_SEPARATOR = "\0"
IDENTITY = f"{NAME}@{_REVISION}/int8/{_MAX_TOKENS}"


def pair(question: str, text: str) -> str:
    """One string, so that scores are cached by content as embeddings are."""
    return question.replace(_SEPARATOR, " ") + _SEPARATOR + text


def tokenizer_folder() -> Path:
    names = ("config.json", "tokenizer_config.json", "tokenizer.json")
    return [model_file(NAME, _REVISION, name) for name in names][-1].parent


def onnx_model(*, int8: bool = True) -> bytes:
    from safetensors.numpy import load_file

    from recallboard_runner.embeddings.bert_graph import pair_scorer

    weights = load_file(model_file(NAME, _REVISION, "model.safetensors"))
    return pair_scorer(weights, _HEADS, int8=int8)


class CrossEncoder:
    def __init__(self, *, int8: bool = True) -> None:
        self._token_ids = load_tokenizer(tokenizer_folder() / "tokenizer.json", _MAX_TOKENS)
        self._session = load_session(onnx_model(int8=int8))
        self._threads = thread_for_each_core("cross-encoder")

    def score(self, pairs: Sequence[str]) -> Vectors:
        return np.array(list(self._threads.map(self._score_one, pairs)), np.float32).reshape(-1, 1)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _score_one(self, joined: str) -> float:
        question, text = map(self._token_ids, joined.split(_SEPARATOR, 1))
        # Each comes as [CLS] … [SEP], and the model reads [CLS] question [SEP] text [SEP].
        end = question[-1]
        first = [*question[:-1][: _MAX_TOKENS // 2], end]
        second = [*text[1:-1][: _MAX_TOKENS - len(first) - 1], end]
        inputs = {
            "input_ids": np.array([first + second], np.int64),
            "token_type_ids": np.array([[0] * len(first) + [1] * len(second)], np.int64),
        }
        return float(self._session.run(None, inputs)[0].item())
