"""Walks one file's records, whatever their nesting, and collects their messages in batches."""

import sys
import unicodedata
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from recallboard_runner.chatlogs import exports
from recallboard_runner.chatlogs.batches import Batch, Message
from recallboard_runner.chatlogs.fields import OWNERS, Fields
from recallboard_runner.chatlogs.messages import (
    Json,
    as_message,
    content_text,
    decoded,
    is_printed_object,
    message_text,
    messages_in,
)
from recallboard_runner.files.notes import Tally
from recallboard_runner.files.values import Formatted, as_text, folded, keyword, moment_of
from recallboard_store.errors import InputError

_ASSISTANTS = {"assistant", "ai", "bot", "chatbot", "gpt", "model", "agent"}
# These are the application's prompts, not things that anyone said.
_PROMPT_ROLES = {"system", "developer"}
# The names under which an object holds those of the next level.
_LISTS = ("users", "conversations", "sessions", "messages", "turns", "conversation", "history")
_WRAPPERS = ("traces", "runs", "observations", "spans", "data", "items", "records", "results")
_INNER_STEPS = {"tool", "retriever", "embedding", "prompt", "parser", "event", "evaluator"}
_STILL_JSON = (
    "Kept {} whose text is JSON. If what was said lies within it, give its path with "
    "--column input=, output= or text="
)
# Inside a payload, `--column` does not apply.
_STANDARD = Fields({})


class FileReader:
    def __init__(
        self, name: str, fields: Fields, day_first: bool | None, owner: str = "me", prefix: str = ""
    ) -> None:
        """`owner` is the user of an export. `prefix` keeps unnamed conversations of files apart."""
        self.batches: list[Batch] = []
        # Questions kept beside the messages, with the user or conversation around them.
        self.questions: list[tuple[str, Json]] = []
        # Kept while an order of day and month is only being tried.
        self.date_cells: list[Any] = []
        self.tally = Tally()
        self._name, self._fields, self._day_first = name, fields, day_first
        self._owner, self._prefix = owner, prefix
        # The first message for each way to have or lack a user, a conversation and a session.
        self._first: dict[tuple[bool, ...], str] = {}

    def read(self, records: Iterable[tuple[str, Any]]) -> None:
        records = iter(records)
        start = list(islice(records, 2))
        for number, (place, value) in enumerate(chain(start, records), 1):
            name = f"{self._prefix}{number}" if start[1:] else self._name
            self._walk(place, value, {"name": name, "within": "records" if start[1:] else "file"})
        for at, name in enumerate(OWNERS):
            first = {lacks[at]: place for lacks, place in reversed(self._first.items())}
            # A blank, as under a merged cell, would silently move the message elsewhere.
            if len(first) > 1:
                raise InputError(
                    f"{first[True]} has no {name}, and {first[False]} has one. "
                    "Fill it in, or remove the message."
                )

    def _walk(self, place: str, value: Any, outer: Json) -> None:
        """`outer` has the owners and the date of the objects around the record.

        It also has the list that the record is `within`, and its `name` in case it has no id.
        """
        record = {"messages": value} if isinstance(value, list) else value
        if not isinstance(record, dict):
            raise InputError(
                f"{place} must be an object with named fields. See docs/reference/logs.md."
            )
        if exports.holds_spans(record):
            for call in exports.plain_calls(record, place):
                self._call(place, self._fields.of(call), outer)
            return
        if exports.is_exported(record):
            record = exports.plain_conversation(record, self._owner, place, self.tally)
        if isinstance(trace := record.get("trace"), dict) and "observations" in record:
            record = trace | {"observations": record["observations"]}
        own = self._fields.of(record)
        lists = _lists(record, own, _LISTS)
        if "output" in own and "messages" in lists:
            self._call(place, own | {"input": lists["messages"]}, outer)
        elif not lists and _is_call(own):
            self._call(place, own, outer)
            # A trace's own input or output may be unreadable, where one of its steps' is not.
            for step in _list(record, "observations"):
                if isinstance(step, dict) and "id" in own:
                    self._call(place, self._fields.of(step) | {"trace": own["id"]}, outer)
        elif lists or ("text" not in own and (lists := _lists(record, own, _WRAPPERS))):
            self._descend(place, record, own, lists, outer)
        elif "trace" in own and "text" not in own:
            self._call(place, own, outer)
        else:
            if not self.batches or self.batches[-1].kind != "loose":
                self.batches.append(Batch("loose", place))
            self.batches[-1].messages.append(self._placed(place, record, own, outer))

    def _descend(self, place: str, record: Json, own: Json, lists: Json, outer: Json) -> None:
        (key, items), *others = lists.items()
        for other in (other for other, unread in others if unread):
            self.tally.add(f"Did not read {{}} named '{other}' beside '{key}'", "list", place)
        inner: Json = outer | {name: _key(own[name]) for name in OWNERS if name in own}
        inner["date"], named = self._moment(place, own, outer), inner.get("conversation")
        of_messages = key in _LISTS and all(map(self._is_message, items))
        kind = _kind(key, outer["within"], of_messages and bool(items))
        if kind and kind not in own:
            inner[kind] = _key(own.get("id", own.get("session", outer["name"])))
        about = {name: inner[name] for name in ("user", "conversation") if name in inner}
        for number, question in enumerate(_list(record, "questions"), 1):
            row = about | question if isinstance(question, dict) else question
            self.questions.append((f"{place}, question {number}", row))
        batch = Batch("list", place, user=inner.get("user"), date=inner["date"], sent=len(items))
        for number, item in enumerate(items, 1):
            here = f"{place}, {key.removesuffix('s')} {number}"
            if of_messages:
                batch.messages.append(self._placed(here, item, self._fields.of(item), inner))
                inner["date"] = batch.messages[-1].date  # An undated message follows the last.
            else:
                self._walk(here, item, inner | {"name": f"{self._prefix}{number}", "within": key})
        if of_messages:
            batch.thread = named, inner.get("session")
            batch.name = inner.get("conversation") or self._name
            self.batches.append(batch)

    def _is_message(self, item: Any) -> bool:
        if not isinstance(item, dict):
            return False
        if "role" in item and "content" in item:
            return True
        own = self._fields.of(item)
        return not (exports.is_exported(item) or _lists(item, own, _LISTS) or _is_call(own))

    def _placed(self, place: str, record: Json, own: Json, outer: Json) -> Message:
        """A message, with where it belongs."""
        if isinstance(inner := own.get("text"), dict) and inner.keys() & {"role", "author"}:
            own = own | self._fields.of(inner)
        elif "role" not in own and "type" in own and (typed := as_message(record)):
            own = own | self._fields.of(typed)
        message = self._message(place, own)
        try:
            message.date = self._moment(place, own, outer)
        except InputError:
            if message.text:  # A row of totals has no text, and may have its label for a date.
                raise
        message.given_id = _key(own["id"]) if "id" in own else None
        user, conversation, session = _owners(own, outer)
        message.user, message.session = user, session
        message.conversation = conversation or session or self._name
        if message.text:
            self._first.setdefault((user is None, conversation is None, session is None), place)
        return message

    def _message(self, place: str, own: Json) -> Message:
        stated, speaker = own.get("role"), own.get("speaker")
        if isinstance(speaker, dict):
            stated, speaker = stated or speaker.get("role"), speaker.get("name")
        role, speaker = _who(as_text(stated), as_text(speaker))
        if role in _PROMPT_ROLES:
            self.tally.add("Skipped {}", "system prompt", place)
            return Message(role, speaker, "")
        content = own.get("text")
        if isinstance(content, list | dict):
            left_out = "Left out {} other than text, such as images, thinking and tool calls"
            content = content_text(content, lambda: self.tally.add(left_out, "message part", place))
        if not (text := as_text(content) or ""):
            self.tally.add("Skipped {} with no text", "message", place)
        elif isinstance(content, Formatted):
            self.tally.add("Read {} by its number, without the sheet's format", "message", place)
        elif role != "tool" and is_printed_object(text):
            self.tally.add(_STILL_JSON, "message", place)
        return Message(role, speaker, text)

    def _call(self, place: str, own: Json, outer: Json) -> None:
        user, conversation, session = _owners(own, outer)
        own_id = _key(own["id"]) if "id" in own else None
        trace = _key(own["trace"]) if "trace" in own else own_id
        batch = Batch("call", place, user=user, thread=(conversation, session))
        batch.name, batch.date = trace or outer["name"], self._moment(place, own, outer)
        batch.trace, batch.depth = trace, 2 if "parent" in own else int(trace != own_id)
        self.batches.append(batch)
        if str(own.get("run_type") or own.get("type")).lower() in _INNER_STEPS:
            return
        asked = own.get("input", own.get("text"))
        sent = messages_in(asked, "user")
        received = messages_in(own.get("output", own.get("reply")), "assistant")
        if any(each["role"] in ("user", "human") and message_text(each) for each in received):
            sent, received = received, []  # A graph returns its whole state.
            if len(sent) > 1:
                received = [sent.pop()]
        elif len(sent) == 1 and sent[0].get("content") is asked and "trace" not in own:
            batch.name = self._name  # Rows of bare text, with no history to tell them apart.
        batch.sent = len(sent)
        for each in (*sent, *received):
            if each["role"] in ("tool", "function"):
                self.tally.add("Skipped {}", "tool message", place)
                message = Message("tool", "tool", "")
            else:
                message = self._message(place, _STANDARD.of(each))
            # Each request holds its own copy of the history.
            message.text, message.date = sys.intern(message.text), batch.date
            batch.messages.append(message)

    def _moment(self, place: str, own: Json, outer: Json) -> datetime | None:
        cells = [own[name] for name in ("date", "stamp", "time") if name in own]
        if self._day_first:
            self.date_cells += cells
        return moment_of(cells, place, self._day_first, outer.get("date"))


def _key(value: Any) -> str:
    """An accent can be stored in two ways."""
    return unicodedata.normalize("NFC", as_text(value) or "")


def _owners(own: Json, outer: Json) -> list[str | None]:
    return [sys.intern(_key(own[name])) if name in own else outer.get(name) for name in OWNERS]


def _is_call(own: Json) -> bool:
    if "text" in own:
        return not own.keys() & {"role", "speaker"} and bool(own.keys() & {"output", "reply"})
    return bool(own.keys() & {"input", "output", "reply"})


def _lists(record: Json, own: Json, names: Iterable[str]) -> dict[str, list[Any]]:
    """The record's lists of inner objects, best first. A table's cell may hold one as JSON."""
    if isinstance(mapped := decoded(own.get("messages")), list):
        return {"messages": mapped}
    found = {folded(key): value for key, value in record.items() if isinstance(value, list)}
    if isinstance(cell := decoded(record.get("messages")), list):
        found["messages"] = cell
    present = sorted(filter(found.__contains__, names), key=lambda name: not found[name])
    return {name: found[name] for name in present}


def _list(record: Json, name: str) -> list[Any]:
    return _lists(record, {}, [name]).get(name, [])


def _kind(key: str, within: str, of_messages: bool) -> str | None:
    """What an object is, and so what its `id` names. None for one that only wraps others."""
    if key in _WRAPPERS:
        return None
    if within == "sessions":
        return "session"
    if of_messages or key not in ("users", "conversations"):
        return "conversation"
    return "user" if key == "conversations" and within != "file" else None


@lru_cache(4096)
def _who(stated: str | None, speaker: str | None) -> tuple[str, str]:
    """The role, and the name to show. A role column may hold people's names."""
    word = keyword(stated or speaker or "user")
    if word == "developer" and not stated:  # Among speakers it is a person.
        word = "user"
    role = "assistant" if word in _ASSISTANTS else "user"
    role = "tool" if word in ("tool", "function") else word if word in _PROMPT_ROLES else role
    return role, speaker or (role if stated is None or word == role else stated)
