"""The text of a chat message, in the shapes that model APIs and their logs use."""

from collections.abc import Callable, Mapping
from typing import Any

from recallboard_runner.chatlogs.fields import decoded

_TEXT_KEYS = ("text", "parts", "content", "value")
# Parts that hold text which nobody said.
_UNSAID = ("thinking", "reasoning", "tool_", "function_", "server_tool", "mcp_tool")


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


Json = dict[str, Any]

# LangChain's names for the roles.
ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}
_PAIR_ROLES = {*ROLES, "user", "assistant"}
_HISTORY = ("chat_history", "history")
# The keys under which APIs and frameworks keep the payload proper, best first.
_WITHIN = (
    *("messages", "contents", "message", "input", "output", "output_text", "question", "query"),
    *("user_message", "user_input", "prompt", "answer", "response", "reply", "result"),
    *("completion", "text", "content", "body", "kwargs", "args"),
)
# Lists of alternatives, of which the first is taken.
_CHOICES = ("choices", "candidates", "generations")


def messages_in(payload: Any, role: str) -> list[Json]:
    """Bare text gets `role`. Text that happens to be JSON with no messages in it stays text."""
    if isinstance(payload, str):
        inner = decoded(payload)
        found = messages_in(inner, role) if _is_structure(inner) else []
        return found or [{"role": role, "content": payload}]
    if isinstance(payload, list):
        if len(payload) == 2 and isinstance(payload[0], str) and payload[0] in _PAIR_ROLES:
            return [{"role": ROLES.get(payload[0], payload[0]), "content": payload[1]}]
        if payload and all(map(_is_part, payload)):
            return [{"role": role, "content": payload}]
        return [each for item in payload for each in messages_in(item, role)]
    if isinstance(payload, dict):
        return _in_object(payload, role)
    return [] if payload is None else [{"role": role, "content": payload}]


def _is_structure(value: Any) -> bool:
    return isinstance(value, dict) or (
        isinstance(value, list) and any(isinstance(each, dict | list) for each in value)
    )


def _is_part(value: Any) -> bool:
    kind = value.get("type") if isinstance(value, dict) and "role" not in value else None
    return isinstance(kind, str) and kind.endswith(("text", "thinking", "tool_use", "image_url"))


def _in_object(payload: Json, role: str) -> list[Json]:
    if message := as_message(payload):
        return [message]
    if str(payload.get("type")).startswith(("reasoning", "function_call", "tool_")):
        return [{"role": "tool"}]
    for key in _CHOICES:
        if first := payload.get(key):
            while isinstance(first, list) and first:
                first = first[0]
            return messages_in(first, role)
    earlier = [each for key in _HISTORY for each in messages_in(payload.get(key) or None, role)]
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
    if not isinstance(kind, str) or kind not in ROLES:
        return None
    inner = value.get("kwargs") or value.get("data")
    return {**(inner if isinstance(inner, dict) else value), "role": ROLES[kind]}
