"""Whether a reply is sound: whole, to the whole prompt, and from the model that was asked."""

import os
import re
from collections.abc import Mapping
from typing import Any

from recallboard_runner.contracts import requests
from recallboard_runner.contracts.requests import Request
from recallboard_runner.llm.failures import CallFailed, Declined

ALIASES_VARIABLE = "RECALLBOARD_MODEL_ALIASES"

# Servers that cut silently report a prompt that fills their window.
_WINDOWS = tuple(2**power for power in range(9, 18))

_FAMILY = (
    r"(?<![a-z])(?:chat)?(gpt|o(?=\d)|claude|gemini|gemma|llama|qwen|mi(?:s|x|nis)tral|deepseek"
    r"|phi(?![a-z])|grok|kimi|glm|smollm|granite|nemotron|olmo|embedding|minilm|bge|nomic|rerank)"
)
# Beside a version, one of these makes another model. The other tiers may be a bare name's default.
_VARIANTS = "mini|nano|lite|flash|luna|terra|haiku|small|base|coder|codex|vl|math|guard|plus"
_TIER = f"(?<![a-z])({_VARIANTS}|pro|sol|astra|sonnet|opus|medium|large|oss)(?![a-z])"
_TRAITS = {
    "date": re.compile(r"20\d\d-?\d\d-?\d\d"),
    "size": re.compile(r"(?<![a-z\d])\d+(?:\.\d+)?[bm](?![a-z])"),
    "version": re.compile(
        rf"(?:{_FAMILY}|sonnet|opus|haiku)[- ]?v?(?P<it>[rk]?\d\d?(?:[.-]\d)?o?)(?!\d)"
    ),
    "family": re.compile(_FAMILY),
    "mode": re.compile("(?<=deepseek-)(chat|reasoner)"),
    "tier": re.compile(_TIER),
}


def fault_in(request: Request, body: Mapping[str, Any], thinks_first: bool) -> CallFailed | None:
    if request.verbatim:
        return None
    if request.model.path == requests.CHAT:
        return _chat_fault(body, thinks_first)
    if request.model.path == requests.EMBEDDINGS:
        return _list_fault(body.get("data"), len(request.body["input"]), "vectors")
    if request.model.path == requests.RERANK:
        documents = len(request.body["documents"])
        wanted = min(documents, request.body.get("top_n", documents))
        return _list_fault(body.get("results", body.get("data")), wanted, "scores")
    return None


def _chat_fault(body: Mapping[str, Any], thinks_first: bool) -> CallFailed | None:
    if not requests.message(body):
        return CallFailed(f"the reply has no choices: {str(body)[:120]}", retryable=True)
    reason = requests.finish_reason(body)
    if requests.message(body).get("refusal") or reason in ("content_filter", "refusal"):
        return Declined("the model refused", retryable=True)
    if reason == "error":
        return CallFailed("the provider broke off its reply", retryable=True)
    still_thinking = thinks_first and reason == "length" and not requests.shows_thinking(body)
    if requests.chat_text(body) and not still_thinking:
        return None
    if reason == "length":
        return CallFailed("the model used all its tokens before it replied", retryable=False)
    return Declined("the model's reply is empty", retryable=True)


def _list_fault(items: Any, wanted: int, noun: str) -> CallFailed | None:
    found = len(items) if isinstance(items, list) else 0
    if found == wanted:
        return None
    return CallFailed(f"the reply has {found} {noun} for {wanted} texts", retryable=True)


def looks_cut(body: Mapping[str, Any], tokens_in: int | None) -> bool:
    """Whether the server counted too few tokens to have read the whole prompt."""
    prompt = requests.prompt_text(body)
    if tokens_in is None or tokens_in * 3.5 > len(prompt) * 2:
        return False
    at_window = any(-4 <= window - tokens_in <= 8 for window in _WINDOWS)
    if at_window and tokens_in * 5 < len(prompt):
        return True
    # Common tokenizers spend at least one token on each word, and any window holds a short prompt.
    words = len(prompt.split())
    return tokens_in < 0.9 * words and (tokens_in >= 256 or words >= 1000)


def may_be_any_model(asked: str) -> bool:
    """A router's name, or one that the user has declared to be an alias."""
    declared = [each.strip() for each in os.environ.get(ALIASES_VARIABLE, "").split(",")]
    return asked in declared or bool(
        re.search(r"(?<![a-z])(auto|router)(?![a-z])|^openrouter/", asked)
    )


def may_answer_for(served: str, asked: str, *, any_date: bool = False) -> bool:
    """Whether a reply that names the model `served` can be from the model `asked`.

    A name with no model family and no size, such as "team-default", is a gateway's alias.
    """
    ours, theirs = _traits(asked), _traits(served)
    if not (ours["family"] or ours["size"]) and (theirs["family"] or theirs["size"]):
        return True
    if any_date:
        ours["date"] = set()
    if any(ours[kind] and theirs[kind] and ours[kind].isdisjoint(theirs[kind]) for kind in ours):
        return False
    # A family's bare name, such as "mistral", may stand for any of its tiers.
    is_bare = ours["family"] and not (ours["version"] and theirs["version"])
    if not is_bare and (ours["tier"] ^ theirs["tier"]) & set(_VARIANTS.split("|")):
        return False
    one, other = (re.sub(r"[\W_]|latest$", "", name.lower()) for name in (asked, served))
    alike = any(ours[kind] & theirs[kind] for kind in ("family", "size"))
    return alike or one in other or other in one


def _traits(name: str) -> dict[str, set[str]]:
    rest, found = name.lower(), {}
    for kind, pattern in _TRAITS.items():
        marks = (each[each.lastindex or 0] for each in pattern.finditer(rest))
        found[kind] = {re.sub(r"[.-]0$|[.-]", "", mark) for mark in marks}
        if kind in ("date", "size"):  # Their digits must not be read as a version.
            rest = pattern.sub(" ", rest)
    return found
