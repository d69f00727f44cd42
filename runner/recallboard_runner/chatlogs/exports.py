"""Rewrites ChatGPT's and Claude's exports, and OpenTelemetry spans, as plain records."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from recallboard_runner.chatlogs.messages import Json, decoded, message_text
from recallboard_runner.files.notes import Tally
from recallboard_store.errors import InputError

# ChatGPT marks what its page draws with private-use characters: a kind, then its arguments.
_MARK = re.compile("( ?)\ue200([^\ue200-\ue202]*)\ue202?([^\ue200\ue201]*)\ue201?")
_LEFT_OF_MARKS = re.compile("[\ue200-\ue206]|【[^【】]*†[^【】]*】")
_ABANDONED = "Skipped {} on an abandoned branch"


def is_exported(record: Any) -> bool:
    """Whether it is a conversation of ChatGPT's or Claude's data export."""
    return isinstance(record, dict) and (
        isinstance(record.get("mapping"), dict) or isinstance(record.get("chat_messages"), list)
    )


def plain_conversation(record: Json, owner: str, place: str, tally: Tally) -> Json:
    """`owner` names the user of an export that does not."""
    try:
        return (_chatgpt if "mapping" in record else _claude)(record, owner, place, tally)
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(
            f"{place} is a damaged conversation of a data export ({error}). Export it again."
        ) from error


def _branch(parents: Mapping[Any, Any], leaf: Any) -> list[Any]:
    """From the root to the leaf. Editing a message or asking again starts another branch."""
    path: dict[Any, None] = {}
    while leaf in parents and leaf not in path:
        path[leaf] = None
        leaf = parents[leaf]
    return list(path)[::-1]


def _chatgpt(record: Json, owner: str, place: str, tally: Tally) -> Json:
    nodes = record["mapping"]
    said = {key: node["message"] for key, node in nodes.items() if node.get("message")}
    if (leaf := record.get("current_node")) not in nodes and said:
        tally.add("Followed the newest branch of {} that names no current one", "chat", place)
        leaf = max(reversed(said), key=lambda key: said[key].get("create_time") or 0)
    branch = _branch({key: node.get("parent") for key, node in nodes.items()}, leaf)
    tally.add(_ABANDONED, "message", place, len(said.keys() - set(branch)))
    messages, reached = [], 0.0
    for key in filter(said.__contains__, branch):
        message = said[key]
        if kind := _unseen(message):
            tally.add("Skipped {}", kind, place)
            continue
        # The branch gives the order: the clocks of browser and server can disagree.
        reached = max(reached, message.get("create_time") or 0)
        role, parts = message["author"]["role"], message["content"].get("parts") or ()
        content = list(map(_without_marks, parts))
        messages.append({"id": key, "role": role, "date": reached or None, "content": content})
    name = record.get("conversation_id") or record.get("id")
    return {"id": name, "user_id": owner, "date": record.get("create_time"), "messages": messages}


def _unseen(message: Json) -> str | None:
    """What a message is, if it was no part of the conversation as the user saw it."""
    role, kind = message["author"]["role"], message["content"].get("content_type")
    metadata = message.get("metadata") or {}
    if role == "system" or metadata.get("is_visually_hidden_from_conversation"):
        return "hidden message"
    thinking = message.get("channel") == "analysis" or metadata.get("is_thinking_preamble_message")
    if kind in ("thoughts", "reasoning_recap") or thinking:
        return "thinking message"
    if role == "tool" or message.get("recipient") not in (None, "all"):
        return "tool message"
    shown = kind in ("text", "multimodal_text", None) and message.get("weight") != 0
    return None if shown else "hidden message"


def _without_marks(part: Any) -> Any:
    """A name or a link keeps its words. Citations, pictures and other widgets have none."""

    def words(mark: re.Match[str]) -> str:
        space, kind, said = mark[1], mark[2], decoded(mark[3].partition("\ue202")[0])
        if not kind.endswith(("entity", "url", "link", "link_title")):
            return ""
        return space + str(said[:2][-1] if isinstance(said, list) and said else said)

    return _LEFT_OF_MARKS.sub("", _MARK.sub(words, part)) if isinstance(part, str) else part


def _claude(record: Json, owner: str, place: str, tally: Tally) -> Json:
    messages = record["chat_messages"]
    parents = {each.get("uuid"): each.get("parent_message_uuid") for each in messages}
    if any(parent in parents for parent in parents.values() if parent):
        newest = max(reversed(messages), key=lambda each: each.get("created_at") or "")
        leaf = record.get("current_leaf_message_uuid")
        by_id = {each["uuid"]: each for each in messages}
        branch = _branch(parents, leaf if leaf in parents else newest["uuid"])
        tally.add(_ABANDONED, "message", place, len(messages) - len(branch))
        messages = [by_id[key] for key in branch]
    plain = [
        {"id": each.get("uuid"), "date": each.get("created_at")}
        | {"role": "user" if each["sender"] == "human" else each["sender"]}
        # `text` also holds the thinking, and stand-ins for tool calls.
        | {"content": each.get("content") or each.get("text")}
        for each in messages
    ]
    user, date = (record.get("account") or {}).get("uuid") or owner, record.get("created_at")
    return {"id": record.get("uuid"), "user_id": user, "date": date, "messages": plain}


# Before version 1.37 of the conventions, a message was an event or some numbered attributes.
_NUMBERED = re.compile(r"gen_ai\.(prompt|completion)\.(\d+)\.(role|content)")
_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_PARENT = ("parentSpanId", "parent_id", "parent_span_id")


def holds_spans(record: Json) -> bool:
    """An OTLP request, or one span as an SDK's console exporter prints it."""
    named = record.keys() & {"context", "spanId", "span_id"}
    return "resourceSpans" in record or bool(named and "attributes" in record)


def plain_calls(record: Json, place: str) -> list[Json]:
    try:
        resources = record.get("resourceSpans") or ()
        scopes = (scope for each in resources for scope in each.get("scopeSpans") or ())
        spans = [span for scope in scopes for span in scope.get("spans") or ()]
        return list(map(_call, spans if "resourceSpans" in record else [record]))
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{place} is not a valid OpenTelemetry span ({error}).") from error


def _call(span: Json) -> Json:
    attributes = _attributes(span)
    sent: list[Any] = []
    received: list[Any] = []
    for event in span.get("events") or ():
        own = _attributes(event)
        if match := _EVENT.fullmatch(event.get("name", "")):
            sent.append({"role": match[1], "content": own.get("content")})
        elif event.get("name") == "gen_ai.choice":
            received.append(decoded(own.get("message")))
        else:
            attributes = own | attributes
    numbered: dict[tuple[str, int], Json] = defaultdict(dict)
    for key, value in attributes.items():
        if match := _NUMBERED.fullmatch(key):
            numbered[match[1], int(match[2])][match[3]] = value
    for (side, _), message in sorted(numbered.items()):
        (sent if side == "prompt" else received).append(message)
    asked = attributes.get("gen_ai.input.messages") or sent or attributes.get("gen_ai.prompt")
    output = decoded(attributes.get("gen_ai.output.messages")) or received
    # A model's several replies are alternatives. An agent's are its steps, and its reply is last.
    by_agent = str(attributes.get("gen_ai.operation.name")).startswith("invoke")
    if isinstance(output, list) and not by_agent and all(map(_is_reply, output)):
        output = output[:1]
    return {
        "trace_id": span.get("traceId") or (span.get("context") or span).get("trace_id"),
        "parent_id": next(filter(None, map(span.get, _PARENT)), None),
        "type": "span",
        "start_time": span.get("startTimeUnixNano") or span.get("start_time"),
        "attributes": attributes,
        "input": asked or attributes.get("input.value"),
        "output": output or attributes.get("gen_ai.completion") or attributes.get("output.value"),
    }


def _is_reply(message: Any) -> bool:
    is_own = isinstance(message, dict) and message.get("role", "assistant") == "assistant"
    return is_own and message_text(message) is not None


def _attributes(holder: Json) -> Json:
    attributes = decoded(holder.get("attributes")) or {}
    if isinstance(attributes, dict):
        return attributes
    return {each["key"]: _value(each.get("value") or {}) for each in attributes}


def _value(wrapped: Json) -> Any:
    """OTLP wraps each value in an object that names its type."""
    if "arrayValue" in wrapped:
        return [_value(each) for each in wrapped["arrayValue"].get("values", ())]
    if "kvlistValue" in wrapped:
        return _attributes({"attributes": wrapped["kvlistValue"].get("values")})
    return next(iter(wrapped.values()), None)
