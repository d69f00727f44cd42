"""The MiniLM models on the CPU, without PyTorch, and static vectors made from the English one."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from recallboard_runner import embeddings
from recallboard_runner.embeddings import Vectors, unit_length
from recallboard_runner.words import split

_HEADS = 12
_VOCABULARY = 30_522
# In MiniLM's vocabulary, whole words start here and run from the commonest to the rarest.
_FIRST_WORD = 1996
_TEXTS_AT_ONCE = 4096
_SEPARATOR = "\0"


class LocalModel:
    """Texts run one to a thread, never in a batch.

    An int8 model scales its activations by the range of the whole input, so in a batch a text's
    vector would depend on its neighbours, and a run's ranking on what was already cached.
    """

    name: str
    repository: str
    revision: str
    max_tokens: int
    dimensions = 384

    def __init__(self, graph: Path | bytes, fixed_inputs: Mapping[str, Any] = {}) -> None:
        self._token_ids, self._session = self.tokenizer(), embeddings.load_session(graph)
        self._fixed_inputs = fixed_inputs
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._threads = ThreadPoolExecutor(embeddings.cores(), self.name)

    @classmethod
    def identity(cls) -> str:
        return f"{cls.repository}@{cls.revision}/int8/{cls.max_tokens}"

    @classmethod
    def file(cls, name: str) -> Path:
        return embeddings.model_file(cls.repository, cls.revision, name)

    @classmethod
    @cache
    def tokenizer(cls) -> Callable[[str], list[int]]:
        return embeddings.load_tokenizer(cls.file("tokenizer.json"), cls.max_tokens)

    @classmethod
    def weights(cls) -> dict[str, Any]:
        from safetensors.numpy import load_file

        return load_file(cls.file("model.safetensors"))

    def embed(self, texts: Sequence[str]) -> Vectors:
        spread = self._threads.map if len(texts) > 1 else map
        rows = np.array(list(spread(self._one, texts)), np.float32).reshape(-1, self.dimensions)
        return unit_length(rows) if self.dimensions > 1 else rows

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _one(self, text: str) -> Any:
        return self._run(np.array([self._token_ids(text)], np.int64))[0]

    def _run(self, ids: Any, second_from: int = 0) -> Any:
        """The mean over each row's tokens. A pair's second text starts at `second_from`."""
        kinds = np.zeros_like(ids)
        if second_from:
            kinds[:, second_from:] = 1
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": kinds}
        given |= self._fixed_inputs
        return self._session.run(None, {name: given[name] for name in self._inputs})[0].mean(axis=1)


class MiniLM(LocalModel):
    name, max_tokens = "all-MiniLM-L6-v2", 256
    repository, revision = f"Xenova/{name}", "751bff37182d3f1213fa05d7196b954e230abad9"

    def __init__(self) -> None:
        super().__init__(self.file("onnx/model_quantized.onnx"))

    def token_vectors(self) -> Vectors:
        """For each token of the vocabulary, read as a text of its own."""
        start, end = self._token_ids("")
        ids = np.array([[start, token, end] for token in range(_VOCABULARY)], dtype=np.int64)
        return np.concatenate(list(self._threads.map(self._run, np.array_split(ids, 240))))


class Multilingual(LocalModel):
    """For some fifty languages. Its download is 470 MB."""

    name, max_tokens = "paraphrase-multilingual-MiniLM-L12-v2", 128
    repository = f"sentence-transformers/{name}"
    revision = "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"

    def __init__(self) -> None:
        from recallboard_runner.embeddings.bert_graph import WORD_TABLE, encoder

        weights = self.weights()
        super().__init__(encoder(weights, _HEADS), {WORD_TABLE: weights[WORD_TABLE]})


class CrossEncoder(LocalModel):
    """A reranker. It embeds a `pair` as one score, so that scores are cached as vectors are."""

    name = repository = "cross-encoder/ms-marco-MiniLM-L6-v2"
    revision, max_tokens, dimensions = "233902d25c440f23af6f7d6e94d2946bac0bee0a", 320, 1

    def __init__(self, *, int8: bool = True) -> None:
        super().__init__(self.graph(int8=int8))

    @classmethod
    def graph(cls, *, int8: bool = True) -> bytes:
        from recallboard_runner.embeddings.bert_graph import pair_scorer

        return pair_scorer(cls.weights(), _HEADS, int8=int8)

    @staticmethod
    def pair(question: str, text: str) -> str:
        return question.replace(_SEPARATOR, " ") + _SEPARATOR + text

    def _one(self, text: str) -> Any:
        question, passage = map(self._token_ids, text.split(_SEPARATOR, 1))
        # Each comes as [CLS] … [SEP], and the model reads [CLS] question [SEP] passage [SEP].
        first = [*question[:-1][: self.max_tokens // 2], question[-1]]
        second = [*passage[1:-1][: self.max_tokens - len(first) - 1], question[-1]]
        return self._run(np.array([first + second], np.int64), len(first))[0]


class StaticVectors:
    """MiniLM's vector for each token, summed over a text: some fifty times as fast as MiniLM."""

    def __init__(self) -> None:
        self._table, token_ids = _token_table().astype(np.float32), MiniLM.tokenizer()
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
    shares = csr_array((weights, used, starts), (len(starts) - 1, len(vectors)))
    return unit_length(shares @ vectors)


def _token_table() -> Any:
    """Made once on a machine, in some ten seconds, and kept beside the downloaded models."""
    folder = Path(embeddings.hub_settings().HF_ASSETS_CACHE, "recallboard")
    path = folder / f"{MiniLM.identity().replace('/', '-')}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.load(path)
    with closing(MiniLM()) as model:
        table = model.token_vectors().astype(np.float16)
    with suppress(OSError):  # Without a cache, each run makes its own.
        folder.mkdir(parents=True, exist_ok=True)
        np.save(unfinished := path.with_suffix(f".{os.getpid()}.npy"), table)
        unfinished.replace(path)
    return table
