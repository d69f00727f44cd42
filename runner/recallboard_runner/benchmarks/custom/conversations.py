"""Reads messages, and groups them into what each memory is given."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from recallboard_runner.benchmarks.custom.nested import MESSAGE_COLUMNS, messages_within
from recallboard_runner.benchmarks.dataset_records import bare_name
from recallboard_runner.contracts import Session, Turn
from recallboard_runner.files.tables import file_kind, read_table, table_of_objects
from recallboard_store.errors import InputError

_ASSISTANTS = {"assistant", "ai", "bot", "gpt", "model", "agent"}
# These are the application's prompts, not things that anyone said.
_PROMPT_ROLES = {"system", "developer"}
_EVERYONE = "all"


@dataclass(frozen=True, slots=True)
class Message:
    user: str | None
    conversation: str
    session: str | None
    date: datetime | None
    given_id: str | None
    turn: Turn


@dataclass
class Archive:
    """What one memory is given."""

    messages: list[Message] = field(default_factory=list)
    sessions: list[Session] = field(default_factory=list)
    session_of_turn: dict[str, str] = field(default_factory=dict)


def keyword(text: str) -> str:
    """The same for every way to type one word."""
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".")


def read_messages(paths: Sequence[Path]) -> list[Message]:
    positions: Counter[tuple[str | None, str]] = Counter()
    messages = [each for path in paths for each in _messages(path, positions, len(paths) > 1)]
    if not messages:
        raise InputError(
            f"{paths[0]} has no message with any text. Check that it is the right file."
        )
    return messages


def _messages(
    path: Path, positions: Counter[tuple[str | None, str]], among_files: bool
) -> Iterator[Message]:
    if file_kind(path) == "json":
        rows = messages_within(path, among_files)
        table = table_of_objects(path, rows, MESSAGE_COLUMNS, ["text"])
    else:
        table = read_table(path, MESSAGE_COLUMNS, ["text"])
    for row in table:
        # A blank here, as under a merged cell, would silently move the message elsewhere.
        user, conversation, session = (
            row.required_text(name) if name in table.columns else None
            for name in ("user", "conversation", "session")
        )
        conversation = conversation or session or bare_name(path)
        positions[user, conversation] += 1
        stated = keyword(row.text("role") or row.text("speaker") or "user")
        if (text := row.text("text")) and stated not in _PROMPT_ROLES:
            role = "assistant" if stated in _ASSISTANTS else "user"
            role = "tool" if stated in ("tool", "function") else role
            turn_id = f"{conversation}:{positions[user, conversation]}"
            turn = Turn(
                turn_id, row.text("speaker") or _speaker(row.text("role"), role), text, role
            )
            yield Message(user, conversation, session, row.date("date"), row.text("id"), turn)


def _speaker(stated: str | None, role: str) -> str:
    """A role column may hold people's names."""
    return role if stated is None or keyword(stated) == role else stated


def archives(messages: Sequence[Message], *, conversations_apart: bool) -> dict[str, Archive]:
    """One for each user. Without users, one for each conversation or one for all of them."""
    found: dict[str, Archive] = defaultdict(Archive)
    for message in messages:
        name = message.user or (message.conversation if conversations_apart else _EVERYONE)
        found[name].messages.append(message)
    for archive in found.values():
        archive.sessions = _sessions(archive.messages)
        archive.session_of_turn = {
            turn.id: session.id for session in archive.sessions for turn in session.turns
        }
    return dict(found)


def _sessions(messages: Sequence[Message]) -> list[Session]:
    """Without named sessions each day is one, since a memory learns only a session's date."""
    groups: dict[str, list[Message]] = defaultdict(list)
    day_reached: dict[str, str] = {}
    for message in messages:
        if message.date:
            day_reached[message.conversation] = f"{message.date:%Y-%m-%d}"
        part = message.session or day_reached.get(message.conversation)
        named = part and part != message.conversation
        groups[f"{message.conversation}/{part}" if named else message.conversation].append(message)
    sessions = []
    for name, group in groups.items():
        if all(each.date for each in group):  # Some exports list the newest first.
            group.sort(key=lambda each: each.date or datetime.min)
        date = next((each.date for each in group if each.date), None)
        sessions.append(Session(name, [each.turn for each in group], date))
    if all(session.date for session in sessions):
        sessions.sort(key=lambda session: session.date or datetime.min)
    return sessions
