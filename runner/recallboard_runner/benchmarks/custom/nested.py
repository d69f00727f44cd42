"""Flattens JSON conversations into one row per message, or per question."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from recallboard_runner.benchmarks.dataset_records import Record, bare_name
from recallboard_runner.files.json_records import iter_records
from recallboard_runner.files.tables import file_kind

# Accepted headings, best first.
USER = ("user_id", "user", "history_id", "history", "customer_id")
CONVERSATION = ("conversation_id", "conversation", "thread_id", "chat_id")
SESSION = ("session_id", "session")
DATE = ("date", "timestamp", "created_at", "datetime", "date_time", "sent_at", "time")
MESSAGE_COLUMNS = {
    "text": ("content", "text", "message", "body", "value"),
    "role": (),
    "speaker": ("name", "speaker", "author", "sender", "from"),
    "id": ("message_id", "turn_id", "id"),
    "user": USER,
    "conversation": CONVERSATION,
    "session": SESSION,
    "date": DATE,
}

# The names under which an object holds those of the next level.
_LISTS = ("users", "conversations", "sessions", "messages", "turns", "conversation", "history")
_INHERITED = {"user": USER, "conversation": CONVERSATION, "session": SESSION, "date": DATE}

Placed = tuple[str, dict[str, Any]]


def messages_within(path: Path, among_files: bool = False) -> Iterator[Placed]:
    for place, record, outer in _objects(path, f"{bare_name(path)}-" if among_files else ""):
        if not _lists(record):
            own = {name: _first(record, each or [name]) for name, each in MESSAGE_COLUMNS.items()}
            row = {**outer, **{name: value for name, value in own.items() if value is not None}}
            if "text" in row:
                row["text"] = _plain_text(row["text"])
            yield place, {(MESSAGE_COLUMNS[name] or [name])[0]: row[name] for name in row}


def questions_within(path: Path) -> Iterator[Placed]:
    """Questions kept beside the messages. They belong to the user or conversation around them."""
    if file_kind(path) != "json":
        return
    for place, record, outer in _objects(path):
        if _lists(record):
            about = {name: each for name, each in outer.items() if name in ("user", "conversation")}
            for number, question in enumerate(record.records("questions"), 1):
                yield f"{place}, question {number}", {**about, **question.fields}


def _objects(path: Path, prefix: str = "") -> Iterator[tuple[str, Record, dict[str, Any]]]:
    """Every object at any level, with the fields that it has from those around it."""

    def walk(
        place: str, value: Any, outer: Mapping[str, Any], unnamed: str, within: str
    ) -> Iterator[tuple[str, Record, dict[str, Any]]]:
        value = {"messages": value} if isinstance(value, list) else value
        record, fields = Record(value, f"{path}, {place}"), dict(outer)
        if not (lists := _lists(record)):
            yield place, record, fields
            return
        stated = {name: _first(record, headings) for name, headings in _INHERITED.items()}
        stated = {
            name: each for name, each in stated.items() if isinstance(each, str | int | float)
        }
        fields |= stated
        if (kind := _kind(record, lists[0], within)) and kind not in stated:
            given = _first(record, ["id", "session_id"])
            fields[kind] = unnamed if given is None else given
        yield place, record, fields
        for number, inner in enumerate(record.values(lists[0]), 1):
            here = f"{place}, {lists[0].removesuffix('s')} {number}"
            yield from walk(here, inner, fields, f"{prefix}{number}", lists[0])

    records = iter_records(path)
    start = list(islice(records, 2))
    if len(start) == 1:
        yield from walk("record 1", start[0], {}, bare_name(path), "file")
        return
    for number, value in enumerate(chain(start, records), 1):
        yield from walk(f"record {number}", value, {}, f"{prefix}{number}", "records")


def _kind(record: Record, key: str, within: str) -> str | None:
    """What an object is, and so what its `id` names. None for one that only wraps others."""
    if within == "sessions":
        return "session"
    first = next(iter(record.values(key)), None)
    holds_messages = isinstance(first, dict) and not _lists(Record(first, record.place))
    if holds_messages or key not in ("users", "conversations"):
        return "conversation"
    return "user" if key == "conversations" and within != "file" else None


def _lists(record: Record) -> list[str]:
    return [key for key in _LISTS if isinstance(record.get(key), list)]


def _first(record: Record, headings: Sequence[str]) -> Any:
    return next((value for each in headings if (value := record.get(each)) is not None), None)


def _plain_text(content: Any) -> Any:
    """Of content in parts, only the text."""
    if not isinstance(content, list):
        return content
    parts = (part.get("text") if isinstance(part, dict) else part for part in content)
    return "\n".join(part for part in parts if isinstance(part, str))
