"""Embeddings for a memory system, from the local model or from an endpoint."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from recallboard_runner.contracts import MemoryContext
from recallboard_runner.embedding.minilm import MiniLM
from recallboard_runner.memories.systems.metering.choices import (
    LOCAL_EMBEDDER,
    ModelChoice,
    served_models,
)
from recallboard_runner.models import requests
from recallboard_runner.models.requests import ExpectedCalls, Workload

STAGE = "system-embed"


def embed(context: MemoryContext, choice: ModelChoice, texts: Sequence[str]) -> list[list[float]]:
    if choice.model == LOCAL_EMBEDDER:
        return _embed_locally(context, texts)
    (model,) = served_models(None, choice)
    rows = context.send(requests.embeddings(model, texts, stage=STAGE)).body["data"]
    return [row["embedding"] for row in sorted(rows, key=lambda row: row.get("index", 0))]


def dimensions(context: MemoryContext, choice: ModelChoice) -> int:
    return len(embed(context, choice, ["dimensions"])[0])


def local_reply(context: MemoryContext, request: Mapping[str, Any]) -> dict[str, Any]:
    """What an OpenAI-compatible server would answer."""
    given = request.get("input")
    texts = [given] if isinstance(given, str) else given
    if not (isinstance(texts, list) and texts and all(isinstance(text, str) for text in texts)):
        raise ValueError(f"{LOCAL_EMBEDDER} takes a text, or a list of texts, as 'input'")
    packed = request.get("encoding_format") == "base64"
    return {
        "object": "list",
        "model": LOCAL_EMBEDDER,
        "data": [
            {"object": "embedding", "index": index, "embedding": _pack(row) if packed else row}
            for index, row in enumerate(_embed_locally(context, texts))
        ],
        "usage": {"prompt_tokens": 0, "total_tokens": 0},
    }


def _pack(vector: list[float]) -> str:
    return base64.b64encode(np.asarray(vector, dtype="<f4").tobytes()).decode()


def _embed_locally(context: MemoryContext, texts: Sequence[str]) -> list[list[float]]:
    model = context.shared("minilm", MiniLM)
    with context.waiting():
        model.load()
    with context.timed(STAGE):
        vectors: list[list[float]] = model.embed(texts).tolist()
    return vectors


def expected_calls(choice: ModelChoice | None, workload: Workload) -> list[ExpectedCalls]:
    """One for each turn and each question."""
    turn_tokens = workload.history_tokens // max(workload.turns, 1)
    sizes = ((workload.turns, turn_tokens), (workload.cases, workload.question_tokens))
    return [
        ExpectedCalls(STAGE, model, calls, tokens)
        for model in served_models(None, choice)
        for calls, tokens in sizes
    ]
