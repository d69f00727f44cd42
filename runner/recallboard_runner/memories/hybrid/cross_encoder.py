"""A local reranker that reads the question and a chunk together. It needs PyTorch."""

from collections.abc import Sequence
from importlib.util import find_spec

import numpy as np

from recallboard_runner.embedding.hub import model_file
from recallboard_runner.embedding.vectors import Vectors
from recallboard_store.errors import InputError

NAME = "cross-encoder/ms-marco-MiniLM-L6-v2"
_REVISION = "233902d25c440f23af6f7d6e94d2946bac0bee0a"
_FILES = ("config.json", "tokenizer_config.json", "tokenizer.json", "model.safetensors")
_MAX_TOKENS = 320
_BATCH = 8
_SEPARATOR = "\0"
IDENTITY = f"{NAME}@{_REVISION}/{_MAX_TOKENS}"


def check_installed() -> None:
    if not (find_spec("torch") and find_spec("transformers")):
        raise InputError(
            "The local cross-encoder needs PyTorch. In the project's folder, run: "
            'pip install ".[cross-encoder]"'
        )


def pair(question: str, text: str) -> str:
    """One string, so that scores are cached by content as embeddings are."""
    return question.replace(_SEPARATOR, " ") + _SEPARATOR + text


class CrossEncoder:
    def __init__(self) -> None:
        check_installed()
        import torch
        import transformers

        transformers.logging.disable_progress_bar()
        folder = [model_file(NAME, _REVISION, name) for name in _FILES][-1].parent
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self._model = transformers.AutoModelForSequenceClassification.from_pretrained(folder).eval()
        # Twice as fast on processors that have the instructions, and far slower on the rest.
        if hasattr(torch.cpu, "get_capabilities") and torch.cpu.get_capabilities().get(
            "avx512_bf16"
        ):
            self._model.to(torch.bfloat16)

    def score(self, pairs: Sequence[str]) -> Vectors:
        import torch

        parts = [each.encode(errors="replace").decode().split(_SEPARATOR, 1) for each in pairs]
        scores = np.zeros((len(pairs), 1), np.float32)
        by_length = np.argsort([len(each) for each in pairs], kind="stable")
        for start in range(0, len(pairs), _BATCH):
            places = by_length[start : start + _BATCH]
            inputs = self._tokenizer(
                [parts[place][0] for place in places],
                [parts[place][1] for place in places],
                padding=True,
                truncation=True,
                max_length=_MAX_TOKENS,
                return_tensors="pt",
            )
            with torch.inference_mode():
                scores[places] = self._model(**inputs).logits.float().numpy()
        return scores
