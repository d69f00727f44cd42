"""Puts a memory system's own model calls in the run's ledger and under its budget."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, Literal

import numpy as np
from pydantic import Field

from recallboard_runner import llm as model_choice
from recallboard_runner.contracts import MemoryContext
from recallboard_runner.contracts.requests import (
    CHAT,
    EMBEDDINGS,
    ExpectedCalls,
    Model,
    Request,
    Workload,
)
from recallboard_runner.embeddings import unit_length
from recallboard_runner.embeddings.embedder import MINILM, cached_model
from recallboard_runner.embeddings.minilm import MiniLM

# "metered": every paid call goes through the proxy. "none": the system makes no paid call.
Cost = Literal["unknown", "metered", "none"]

STAGES = {CHAT: "system-llm", EMBEDDINGS: "system-embed"}
# OpenAI refuses a text of over 8,192 tokens, and even digits take two bytes a token.
_LONGEST_BYTES = 16_000


class ModelChoice(model_choice.ModelChoice):
    """With no default model."""

    model: str = Field(min_length=1)


LOCAL_EMBEDDER = ModelChoice(model=MINILM)


class System:
    """An adapter whose options `llm` and `embedder`, if it has them, name its models."""

    @classmethod
    def models(cls, options: Any) -> tuple[Model, ...]:
        """Those that an endpoint serves."""
        return tuple(
            replace(choice.served, path=path)
            for name, path in (("llm", CHAT), ("embedder", EMBEDDINGS))
            if (choice := getattr(options, name, None)) and choice.model != MINILM
        )

    @classmethod
    def extractions(cls, options: Any, workload: Workload) -> tuple[int, int]:
        """How many calls share out the histories' text, and the tokens of their instructions."""
        return 0, 0

    @classmethod
    def expected_calls(cls, options: Any, workload: Workload) -> list[ExpectedCalls]:
        """An extraction writes a third of what it reads. Each turn and question is embedded."""
        calls, instructions = cls.extractions(options, workload)
        read = workload.history_tokens // max(calls, 1)
        turn = workload.history_tokens // max(workload.turns, 1)
        sizes = {
            CHAT: [(calls, instructions + read, 50 + read // 3)],
            EMBEDDINGS: [(workload.turns, turn, 0), (workload.cases, workload.question_tokens, 0)],
        }
        return [
            ExpectedCalls(STAGES[model.path], model, *size)
            for model in cls.models(options)
            for size in sizes[model.path]
        ]


def embed(
    context: MemoryContext, model: Model, texts: Sequence[str], **settings: Any
) -> list[list[float]]:
    """A text that is too long for an endpoint gets the mean of its pieces' vectors."""
    if model.name == MINILM:
        return list(cached_model(MiniLM, context, STAGES[EMBEDDINGS])(texts).tolist())
    split = [_pieces(text) for text in texts]
    body = {"input": [piece for pieces in split for piece in pieces], **settings}
    reply = context.send(Request(replace(model, path=EMBEDDINGS), STAGES[EMBEDDINGS], body))
    rows = sorted(reply.body["data"], key=lambda row: row.get("index", 0))
    found = (row["embedding"] for row in rows)
    grouped = [list(islice(found, len(pieces))) for pieces in split]
    return [
        each[0] if len(each) == 1 else unit_length(np.mean(each, axis=0)).tolist()
        for each in grouped
    ]


def dimensions(context: MemoryContext, choice: ModelChoice) -> int:
    if choice.model == MINILM:
        return MiniLM.dimensions
    return context.shared(
        f"size of {choice}", lambda: len(embed(context, choice.served, ["size"])[0])
    )


def answer(context: MemoryContext, model: Model, request: Mapping[str, Any]) -> Any:
    """The reply to a request that no endpoint can take as it is. For any other, None."""
    given = request.get("input")
    texts: list[Any] = given if isinstance(given, list) else [given]
    if not (texts and all(isinstance(text, str) for text in texts)):
        if model.name == MINILM:
            raise ValueError(f"{model.name} takes a text, or a list of texts, as 'input'")
        return None
    if model.name != MINILM and all(len(_pieces(text)) == 1 for text in texts):
        return None
    size = {"dimensions": request["dimensions"]} if "dimensions" in request else {}
    rows: list[Any] = embed(context, model, texts, **size)
    if request.get("encoding_format") == "base64":
        rows = [base64.b64encode(np.asarray(row, "<f4").tobytes()).decode() for row in rows]
    data = [{"object": "embedding", "index": at, "embedding": row} for at, row in enumerate(rows)]
    usage = {"prompt_tokens": 0, "total_tokens": 0}
    return {"object": "list", "model": model.name, "data": data, "usage": usage}


def _pieces(text: str) -> list[str]:
    if len(text.encode(errors="replace")) <= _LONGEST_BYTES:
        return [text]
    return _pieces(text[: len(text) // 2]) + _pieces(text[len(text) // 2 :])
