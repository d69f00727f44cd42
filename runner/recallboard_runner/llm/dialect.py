"""What each chat model accepts, learned from its replies and recorded in the manifest."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from recallboard_runner.contracts import requests
from recallboard_runner.contracts.requests import (
    Request,
    chat_text,
    finish_reason,
    message,
    prompt_text,
)
from recallboard_runner.llm.endpoints import Endpoint
from recallboard_runner.llm.failures import CallFailed, Declined

REASONING_ROOM = 4096

_OPENAI_REASONERS = re.compile(r"(^|/)(gpt-([5-9]|oss)|o\d)")
# Sampling settings that a model may reject, and can do without. Claude takes top_p or
# temperature but not both, and top_p is the one to give up.
_DISPENSABLE = ("top_p", "top_k", "presence_penalty", "frequency_penalty", "seed", "store")
# Servers that cut silently report a prompt that fills their window.
_WINDOWS = tuple(2**power for power in range(9, 18))


@dataclass
class Dialect:
    token_limit: str = "max_tokens"
    temperature: bool = True
    reasons: bool = False
    dropped: list[str] = field(default_factory=list)

    def parameters(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value != []}

    @classmethod
    def guess(cls, endpoint: Endpoint) -> "Dialect":
        reasons = bool(_OPENAI_REASONERS.search(endpoint.model))
        # Ollama ignores max_completion_tokens, so the older name is the safe first try elsewhere.
        newer = endpoint.provider == "openai" or (reasons and endpoint.provider != "ollama")
        return cls("max_completion_tokens" if newer else "max_tokens", reasons=reasons)

    def translate(self, body: Mapping[str, Any]) -> dict[str, Any]:
        sent = {name: value for name, value in body.items() if name not in self.dropped}
        if not self.temperature:
            sent.pop("temperature", None)
        # The newer name already counts reasoning, so whoever used it has allowed for that.
        if (limit := sent.pop("max_completion_tokens", None)) is not None:
            sent[self.token_limit] = limit
        elif (limit := sent.pop("max_tokens", None)) is not None:
            sent[self.token_limit] = limit + REASONING_ROOM * self.reasons
        return sent

    def learn_from_rejection(self, sent: Collection[str], complaint: str) -> None:
        complaint = complaint.lower()
        named = [
            each for each in _DISPENSABLE if each in sent and re.search(rf"\b{each}\b", complaint)
        ]
        if named:
            self.dropped = sorted({*self.dropped, named[0]})
        elif "temperature" in sent and "temperature" in complaint:
            self.temperature = False
        elif "max_completion_tokens" in complaint and "context" not in complaint:
            if "max_tokens" in sent:
                self.token_limit = "max_completion_tokens"
            elif re.search("unsupported|unknown|unrecognized|not permitted", complaint):
                self.token_limit = "max_tokens"

    def learn_from_reply(self, body: Mapping[str, Any], reasoning_tokens: int | None) -> None:
        reply = message(body)
        self.reasons |= bool(
            reasoning_tokens
            or reply.get("reasoning")
            or reply.get("reasoning_content")
            or "think>" in str(reply.get("content"))
            or (
                finish_reason(body) == "length"
                and not chat_text(body)
                and not reply.get("tool_calls")
            )
        )


def looks_cut(body: Mapping[str, Any], tokens_in: int | None) -> bool:
    """Whether the server counted too few tokens to have read the whole prompt."""
    prompt = prompt_text(body)
    if tokens_in is None or tokens_in * 3.5 > len(prompt) * 2:
        return False
    at_window = any(-4 <= window - tokens_in <= 8 for window in _WINDOWS)
    if at_window and tokens_in * 5 < len(prompt):
        return True
    # Common tokenizers spend at least one token on each word, and any window holds a short prompt.
    words = len(prompt.split())
    return tokens_in < 0.9 * words and (tokens_in >= 256 or words >= 1000)


def fault_in(request: Request, body: Mapping[str, Any]) -> CallFailed | None:
    if request.verbatim:
        return None
    if request.model.path == requests.CHAT:
        return _chat_fault(body)
    if request.model.path == requests.EMBEDDINGS:
        return _list_fault(body.get("data"), len(request.body["input"]), "vectors")
    if request.model.path == requests.RERANK:
        documents = len(request.body["documents"])
        wanted = min(documents, request.body.get("top_n", documents))
        return _list_fault(body.get("results", body.get("data")), wanted, "scores")
    return None


def _chat_fault(body: Mapping[str, Any]) -> CallFailed | None:
    if not requests.message(body):
        return CallFailed(f"the reply has no choices: {str(body)[:120]}", retryable=True)
    reason = requests.finish_reason(body)
    if requests.message(body).get("refusal") or reason in ("content_filter", "refusal"):
        return Declined("the model refused", retryable=True)
    if reason == "error":
        return CallFailed("the provider broke off its reply", retryable=True)
    if requests.chat_text(body):
        return None
    if reason == "length":
        return CallFailed("the model used all its tokens before it replied", retryable=False)
    return Declined("the model's reply is empty", retryable=True)


def _list_fault(items: Any, wanted: int, noun: str) -> CallFailed | None:
    found = len(items) if isinstance(items, list) else 0
    if found == wanted:
        return None
    return CallFailed(f"the reply has {found} {noun} for {wanted} texts", retryable=True)
