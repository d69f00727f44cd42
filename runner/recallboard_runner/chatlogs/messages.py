"""Finds the messages, and their text, in what a model or an agent was sent or returned."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from recallboard_runner.files import storable

Json = dict[str, Any]

_TEXT_KEYS = ("text", "parts", "content", "value")
# Parts that hold text which nobody said.
_UNSAID = ("thinking", "reasoning", "tool_", "tool-", "function_", "server_tool", "mcp_tool")
# LangChain's names for the roles.
_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}
_PAIR_ROLES = {*_ROLES, "user", "assistant"}
# The keys under which APIs and frameworks keep the payload proper, best first.
_WITHIN = ["messages", "contents", "message", "new_message", "input", "output", "output_text"]
_WITHIN += ["question", "query", "user_message", "user_input", "user_prompt", "user_msg", "prompt"]
_WITHIN += ["answer", "response", "reply", "final_output", "result", "completion", "text"]
_WITHIN += ["content", "raw", "body", "kwargs", "args"]
# Lists of alternatives, of which the first is taken.
_CHOICES = ("choices", "candidates", "generations")
_PRINTED_OBJECT = re.compile(r"""\s*"?[\[\s]*\{\s*\\*["'][^"'\n]{1,60}["']\s*:""")


def decoded(value: Any) -> Any:
    """Tables and traces hold a structure as text, as JSON or Python prints it, at times twice."""
    if not isinstance(value, str) or value.lstrip()[:1] not in ("[", "{", '"'):
        return value
    with suppress(ValueError, RecursionError):
        inner = json.loads(value)
        return decoded(storable(inner) if "\\ud" in value else inner)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        if is_printed_object(value):
            with warnings.catch_warnings(action="ignore"):  # Of stray backslashes.
                return json.loads(json.dumps(ast.literal_eval(value.strip())))
    return value


def is_printed_object(text: str) -> bool:
    """Also one that was cut short, and so cannot be decoded."""
    return _PRINTED_OBJECT.match(text) is not None


def message_text(message: Mapping[str, Any]) -> str | None:
    """None for a message that says nothing, such as a tool call."""
    texts = (content_text(message.get(key)) for key in ("content", "text", "parts"))
    return next((text for text in texts if text.strip()), None)


def content_text(content: Any, left_out: Callable[[], None] = lambda: None) -> str:
    """Of content in parts, only the text. `left_out` is called for each other part."""
    if isinstance(content, list | tuple):
        return "\n".join(filter(None, (content_text(part, left_out) for part in content)))
    if not isinstance(content, Mapping):
        return "" if content is None else str(content)
    inner = next((content[key] for key in _TEXT_KEYS if content.get(key) is not None), None)
    kind = str(content.get("type"))
    if inner is None or content.get("thought") or kind.startswith(_UNSAID) or kind == "blob":
        left_out()
        return ""
    return content_text(inner, left_out)


def messages_in(payload: Any, role: str) -> list[Json]:
    """Bare text gets `role`. Text that happens to be JSON with no messages in it stays text."""
    if isinstance(payload, str):
        inner = decoded(payload)
        parts = inner if isinstance(inner, list) else [inner]
        found = messages_in(inner, role) if any(isinstance(e, dict | list) for e in parts) else []
        return found or [{"role": role, "content": inner if isinstance(inner, str) else payload}]
    if isinstance(payload, list):
        if len(payload) == 2 and isinstance(payload[0], str) and payload[0] in _PAIR_ROLES:
            return [{"role": _ROLES.get(payload[0], payload[0]), "content": payload[1]}]
        if payload and all(map(_is_part, payload)):
            return [{"role": role, "content": payload}]
        return [each for item in payload for each in messages_in(item, role)]
    if isinstance(payload, dict):
        return _in_object(payload, role)
    return [] if payload is None else [{"role": role, "content": payload}]


def _is_part(value: Any) -> bool:
    kind = value.get("type") if isinstance(value, dict) and "role" not in value else None
    return isinstance(kind, str) and kind.endswith(("text", "thinking", "tool_use", "image_url"))


def _in_object(payload: Json, role: str) -> list[Json]:
    if message := as_message(payload):
        return [message]
    if str(payload.get("type")).startswith(_UNSAID) or payload.get("thought") is True:
        return [{"role": "tool"}]
    for key in _CHOICES:
        if first := payload.get(key):
            while isinstance(first, list) and first:
                first = first[0]
            return messages_in(first, role)
    earlier = messages_in(payload.get("chat_history") or payload.get("history") or None, role)
    # A chain's output repeats its input beside the answer.
    unread = ("input", "question", "query", "prompt") if role == "assistant" else ()
    for key in _WITHIN:
        if payload.get(key) and key not in unread and (found := messages_in(payload[key], role)):
            return found if role == "assistant" else [*earlier, *found]
    return messages_in(next(iter(payload.values())), role) if len(payload) == 1 else []


def as_message(value: Json) -> Json | None:
    """A message with a `role`, also from the forms in which LangChain stores one."""
    if "role" in value:
        return value
    kind = value.get("type")
    if kind == "constructor" and isinstance(value.get("id"), list) and value["id"]:
        kind = str(value["id"][-1]).lower().partition("message")[0]
    if not isinstance(kind, str) or kind not in _ROLES:
        return None
    inner = value.get("kwargs") or value.get("data")
    return {**(inner if isinstance(inner, dict) else value), "role": _ROLES[kind]}
