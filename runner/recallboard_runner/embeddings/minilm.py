"""The MiniLM models on the CPU, without PyTorch, and static vectors made from the English one."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from recallboard_runner.embeddings import (
    Vectors,
    derived_file,
    load_session,
    load_tokenizer,
    model_file,
    thread_for_each_core,
    unit_length,
)
from recallboard_runner.words import split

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


_MULTILINGUAL_REPOSITORY = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_MULTILINGUAL_REVISION = "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
_MULTILINGUAL_MAX_TOKENS = 128
_HEADS = 12


class Multilingual(MiniLM):
    """For some fifty languages. Its download is 470 MB."""

    name = "paraphrase-multilingual-MiniLM-L12-v2"
    identity = (
        f"{_MULTILINGUAL_REPOSITORY}@{_MULTILINGUAL_REVISION}/int8/{_MULTILINGUAL_MAX_TOKENS}"
    )

    def _open(self) -> tuple[Any, Any]:
        from safetensors.numpy import load_file

        from recallboard_runner.embeddings.bert_graph import encoder

        weights = load_file(
            model_file(_MULTILINGUAL_REPOSITORY, _MULTILINGUAL_REVISION, "model.safetensors")
        )
        tokens = load_tokenizer(
            model_file(_MULTILINGUAL_REPOSITORY, _MULTILINGUAL_REVISION, "tokenizer.json"),
            _MULTILINGUAL_MAX_TOKENS,
        )
        return tokens, load_session(encoder(weights, _HEADS))


# In MiniLM's vocabulary, whole words start here and run from the commonest to the rarest.
_FIRST_WORD = 1996
_TEXTS_AT_ONCE = 4096


class StaticVectors:
    """MiniLM's vector for each token, summed over a text: some fifty times as fast as MiniLM."""

    def __init__(self) -> None:
        self._table, token_ids = _token_table().astype(np.float32), tokenizer()
        self._table -= self._table[_FIRST_WORD:].mean(axis=0)
        self._tokens = lru_cache(300_000)(lambda word: tuple(token_ids(word)[1:-1]))

    def embed(self, texts: Sequence[str]) -> Vectors:
        starts = range(0, len(texts), _TEXTS_AT_ONCE)
        return np.concatenate([self._embed(texts[at : at + _TEXTS_AT_ONCE]) for at in starts])

    def _embed(self, texts: Sequence[str]) -> Vectors:
        if all(map(str.isalpha, texts)):  # A vocabulary.
            return self._word_vectors([text.lower() for text in texts])[0]
        counts = [Counter(split(text.lower())) for text in texts]
        rows = {word: row for row, word in enumerate(dict.fromkeys(chain(*counts)))}
        vectors, weights = self._word_vectors(rows)
        used = np.fromiter(map(rows.__getitem__, chain(*counts)), np.intp)
        times = np.fromiter(chain(*(each.values() for each in counts)), np.float32)
        return _sums(vectors, used, np.sqrt(times) * weights[used], map(len, counts))

    def _word_vectors(self, words: Iterable[str]) -> tuple[Vectors, Vectors]:
        """A word's weight stands in for its rarity, which a text on its own does not show."""
        tokens = list(map(self._tokens, words))
        used = np.fromiter(chain.from_iterable(tokens), np.intp)
        ranks = np.array([each[0] if len(each) == 1 else len(self._table) for each in tokens])
        weights = (np.log(np.maximum(ranks - _FIRST_WORD, 0) + 8) / 10) ** 2
        vectors = _sums(self._table, used, np.ones(len(used), np.float32), map(len, tokens))
        return vectors, weights.astype(np.float32)


def _sums(vectors: Vectors, used: Any, weights: Vectors, sizes: Iterable[int]) -> Vectors:
    """A weighted sum for each run of `used`, of length 1."""
    from scipy.sparse import csr_array

    starts = np.cumsum([0, *sizes])
    return unit_length(
        csr_array((weights, used, starts), (len(starts) - 1, len(vectors))) @ vectors
    )


def _token_table() -> Any:
    """Made once on a machine, in some ten seconds, and kept beside the downloaded models."""
    path = derived_file(f"{MiniLM.identity.replace('/', '-')}.npy")
    with suppress(OSError, ValueError, EOFError):
        return np.load(path)
    with closing(MiniLM()) as model:
        table = model.token_vectors().astype(np.float16)
    with suppress(OSError):  # Without a cache, each run makes its own.
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(unfinished := path.with_suffix(f".{os.getpid()}.npy"), table)
        unfinished.replace(path)
    return table


RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
_RERANKER_REVISION = "233902d25c440f23af6f7d6e94d2946bac0bee0a"
_RERANKER_HEADS = 12
_RERANKER_MAX_TOKENS = 320
_SEPARATOR = "\0"
RERANKER_IDENTITY = f"{RERANKER}@{_RERANKER_REVISION}/int8/{_RERANKER_MAX_TOKENS}"


def pair(question: str, text: str) -> str:
    """One string, so that scores are cached by content as embeddings are."""
    return question.replace(_SEPARATOR, " ") + _SEPARATOR + text


def tokenizer_folder() -> Path:
    names = ("config.json", "tokenizer_config.json", "tokenizer.json")
    return [model_file(RERANKER, _RERANKER_REVISION, name) for name in names][-1].parent


def onnx_model(*, int8: bool = True) -> bytes:
    from safetensors.numpy import load_file

    from recallboard_runner.embeddings.bert_graph import pair_scorer

    weights = load_file(model_file(RERANKER, _RERANKER_REVISION, "model.safetensors"))
    return pair_scorer(weights, _RERANKER_HEADS, int8=int8)


class CrossEncoder:
    def __init__(self, *, int8: bool = True) -> None:
        self._token_ids = load_tokenizer(
            tokenizer_folder() / "tokenizer.json", _RERANKER_MAX_TOKENS
        )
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
        first = [*question[:-1][: _RERANKER_MAX_TOKENS // 2], end]
        second = [*text[1:-1][: _RERANKER_MAX_TOKENS - len(first) - 1], end]
        inputs = {
            "input_ids": np.array([first + second], np.int64),
            "token_type_ids": np.array([[0] * len(first) + [1] * len(second)], np.int64),
        }
        return float(self._session.run(None, inputs)[0].item())
