"""Reads chat logs as they are. docs/reference/logs.md lists the layouts."""

import re
import shutil
import tempfile
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from itertools import chain, filterfalse, islice, pairwise
from pathlib import Path
from typing import Any, cast

from recallboard_runner import files
from recallboard_runner.chatlogs.batches import Message, into_one_zone, joined
from recallboard_runner.chatlogs.exports import is_exported
from recallboard_runner.chatlogs.fields import QUESTION, Fields
from recallboard_runner.chatlogs.reader import FileReader
from recallboard_runner.contracts import Session, Turn
from recallboard_runner.files import NothingFoundError, bare_name, data_files, notes, past_limit
from recallboard_runner.files.notes import Tally, note, some
from recallboard_runner.files.tables import file_kind, json_rows, table_rows
from recallboard_runner.files.values import AmbiguousDateError, day_comes_first
from recallboard_store import display
from recallboard_store.errors import InputError, Remedy, Setting

SUFFIXES = (*files.JSON_SUFFIXES, ".csv", ".tsv", ".xlsx", ".parquet", ".zip")
_CONVERSATION_WORDS = re.compile("conversation|message|chat|session", re.IGNORECASE)
_INNER_ZIP_BYTES = 4 * 1024**3
_FIRST_LINES = 4


@dataclass
class Log:
    messages: list[Message]
    # The time zone that all the dates are now in.
    zone: timezone | None
    # A record's own name → the conversation that it continues.
    aliases: dict[str, str]
    # Questions that the files hold beside their messages, each with its place.
    questions: list[tuple[str, Any]]


def is_named_questions(path: Path) -> bool:
    return "question" in path.name.lower()


def find_conversations(data: Path, questions: Path, columns: Mapping[str, str]) -> list[Path]:
    if not data.is_dir():
        return [data]
    inner, own = data / "conversations", questions.resolve()
    beside = [each for each in data_files(data, SUFFIXES) if each.resolve() != own]
    beside = list(filterfalse(is_named_questions, beside))
    found = data_files(inner, SUFFIXES) if inner.is_dir() else []
    # An export's other files are JSON or zips too, and may look like chats by name or content.
    packed = [each for each in beside if each.suffix.lower() in (".json", ".zip")]
    exported = list(filter(_is_export, packed))
    alone = len(beside) == 1 and not found
    for each in beside:
        if exported and each in packed and each not in exported:
            continue
        named = alone or each in exported or _CONVERSATION_WORDS.search(each.name)
        if named or _holds_messages(each, columns):
            found.append(each)
    unread = [
        path.name
        for path in sorted([*data.iterdir(), *(inner.iterdir() if inner.is_dir() else ())])
        if path not in (*found, inner) and path.resolve() != own
        if not path.name.lower().startswith((".", "~$", "readme", "licen"))
        if path.is_file() or data_files(path, SUFFIXES)
    ]
    if len(found) > 1:
        note(f"Read {len(found):,} files as conversations: {some([e.name for e in found])}.")
    if unread:
        note(f"Did not read these in {data}: {some(unread)}.")
    one_file = Remedy("Give one file as {}.", Setting("data"))
    if not found:
        raise InputError(f"{data} has no file of conversations.", remedy=one_file)
    if len(set(map(bare_name, found))) < len(found):
        raise InputError(f"{data} has conversations of one name in two formats.", remedy=one_file)
    return found


def read_log(paths: Sequence[Path], columns: Mapping[str, str], questions: Path | None) -> Log:
    """`questions` is the file of questions, whose rows must never pass for things said."""
    batches, asked = [], []
    fields = Fields(columns, QUESTION if questions in paths else ())
    for path in paths:
        reader = _read_file(path, fields, among_files=len(paths) > 1)
        if not any(each.text for batch in reader.batches for each in batch.messages):
            fields.check_matched(path)
            raise InputError(
                f"{path} has no message with any text. Its fields are: {fields.listing()}. Say "
                "where the text is with --column text=FIELD, or input=FIELD and output=FIELD."
            )
        reader.tally.report()
        batches += reader.batches
        if path == questions:
            asked = reader.questions
    fields.check_matched(paths[0])
    aliases: dict[str, str] = {}
    zone = into_one_zone(batches)
    if not (messages := list(joined(batches, aliases))):
        raise InputError(f"Every message of {paths[0]} was skipped. Give each record its user.")
    return Log(messages, zone, aliases, asked)


def holds_questions(path: Path) -> bool:
    """Whether a JSON file keeps questions beside its messages."""
    if file_kind(path) != "json":
        return False
    with files.open_text(path) as file:
        pieces = chain(iter(lambda: file.read(files.MEGABYTE), ""), [""])
        if not any('"questions"' in (one + other[:11]).lower() for one, other in pairwise(pieces)):
            return False
    return bool(_read_file(path, Fields({}), among_files=False).questions)


def _holds_messages(path: Path, columns: Mapping[str, str]) -> bool:
    """Judged by its first records. A table of questions and answers does not count."""
    fields = Fields(columns, [*QUESTION, "answer"])
    reader = FileReader("", fields, day_first=True)
    with suppress(NothingFoundError):
        reader.read(islice(_records(path, fields), 1000))
    # A table of results has a column that could be a reply, but nothing that a user said.
    said = (e.messages[: e.sent] if e.kind == "call" else e.messages for e in reader.batches)
    return any(message.text for messages in said for message in messages)


def _is_export(path: Path) -> bool:
    if path.name.lower().endswith(".zip"):
        return any(_is_export(each) for each in _zipped(path))
    with suppress(NothingFoundError):
        return is_exported(next(files.iter_records(path), None))
    return False


def _read_file(path: Path, fields: Fields, *, among_files: bool) -> FileReader:
    name = bare_name(path)
    # Each zip of several is another person's export, unless it is a numbered part of one.
    is_own = among_files and path.suffix.lower() == ".zip"
    owner = re.sub(r"-chatgpt-\d+$", "", name) if is_own else "me"

    def read(day_first: bool | None) -> FileReader:
        reader = FileReader(name, fields, day_first, owner, f"{name}-" if among_files else "")
        reader.read(_records(path, fields))
        return reader

    try:
        return read(None)
    except AmbiguousDateError:
        reader = read(True)
        if (day_first := day_comes_first(reader.date_cells)) is None:
            raise
        return reader if day_first else read(False)
    except MemoryError:
        raise past_limit(path, "this machine's memory") from None
    except RecursionError:
        raise InputError(f"{path} has a value that is nested too deeply to be a chat.") from None


def _records(path: Path, fields: Fields) -> Iterator[tuple[str, Any]]:
    kind = file_kind(path)
    if kind == "json":
        yield from json_rows(path)
    elif kind == "zip":
        if not (exported := _is_export(path)) and next(_zipped(path), None) is None:
            raise NothingFoundError(f"{path} holds no JSON file. Unpack it, and give the log.")
        for each in _zipped(path):
            if not exported or _is_export(each):
                yield from json_rows(each)
    else:
        known = {**fields.usual, **{name: [at] for name, at in fields.paths.items()}}
        known.setdefault("messages", ["messages"])
        said = [*known.get("text", ()), *known.get("input", ()), *known["messages"]]
        # A workbook's sheet of questions is no conversation, unless there is no other.
        known["text"] = [each for each in said if each not in QUESTION]
        yield from table_rows(path, known, ["text"], all_sheets=True)


def _zipped(path: Path, content: Any = None) -> Iterator[Path]:
    """Its JSON files, and those of the zips directly within it, as the privacy portal sends."""
    try:
        with zipfile.ZipFile(content or path) as archive:
            archive.filename = str(path)
            for entry in sorted(archive.infolist(), key=lambda each: each.filename):
                name = entry.filename.rpartition("/")[2].lower()
                is_zip = name.endswith(".zip") and not content
                if name.startswith(".") or not (is_zip or name.endswith(files.JSON_SUFFIXES)):
                    continue
                if entry.flag_bits & 1:
                    raise InputError(f"{path} needs a password. Unpack it, and give its folder.")
                with archive.open(entry) as file:
                    if not is_zip:
                        # It has all that the readers use of a path.
                        yield cast("Path", zipfile.Path(archive, entry.filename))
                        continue
                    if entry.file_size > _INNER_ZIP_BYTES:
                        raise past_limit(path / entry.filename, "4 GB for a zip within a zip")
                    with tempfile.TemporaryFile() as copy:
                        shutil.copyfileobj(file, copy)
                        yield from _zipped(path / entry.filename, copy)
    except NotImplementedError as error:
        raise InputError(
            f"{path} is compressed in an unusual way ({error}). Unpack it, and give its folder."
        ) from error
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError) as error:
        raise InputError(f"{path} is a damaged zip file ({error}). Download it again.") from error


@dataclass(slots=True)
class Sitting:
    """A session that still knows where its messages came from."""

    id: str
    messages: list[Message]
    date: datetime | None = None

    def session(self) -> Session:
        turns = [Turn(each.turn_id, each.speaker, each.text, each.role) for each in self.messages]
        return Session(self.id, turns, self.date)


# What one memory is given, in order.
Transcript = list[Sitting]


def transcripts_of(messages: list[Message], *, conversations_apart: bool) -> dict[str, Transcript]:
    """One for each user. Without users, one for each conversation or one for all of them."""
    found: dict[str, list[Message]] = defaultdict(list)
    for each in messages:
        found[each.user or (each.conversation if conversations_apart else "all")].append(each)
    tally = Tally()
    transcripts = {name: _sittings(name, said, tally) for name, said in found.items()}
    tally.report()
    pairs = {(each.conversation, each.user) for each in messages}
    unowned = sum(user is None for _, user in pairs)
    if 0 < unowned < len(pairs):
        raise InputError("Some logs name their users and some do not. Give each message a user_id.")
    if unowned > 1 and not conversations_apart:
        note(
            f"All {unowned:,} conversations share one memory, since none names its user. "
            "If they belong to different people, add --column user=FIELD."
        )
    if shared := [name for name, users in Counter(e for e, _ in pairs).items() if users > 1]:
        note(
            f"Split {display.count(len(shared), 'conversation')} between the memories of several "
            f"users (first: '{min(shared)}'). If they are speakers, add --column speaker=FIELD."
        )
    return transcripts


def _sittings(owner: str, messages: Sequence[Message], tally: Tally) -> Transcript:
    """Without named sessions each day is one, since a memory learns only a session's date."""
    groups: dict[str, list[Message]] = defaultdict(list)
    day_reached: dict[str, str] = {}
    for message in messages:
        if message.date:
            day_reached[message.conversation] = message.date.date().isoformat()
        part = message.session or day_reached.get(message.conversation)
        named = part and part != message.conversation
        groups[f"{message.conversation}/{part}" if named else message.conversation].append(message)
    sessions = []
    for name, group in groups.items():
        if done := _put_in_order(group, "messages"):
            tally.add(done, "session", f"'{name}'")
        sessions.append(Sitting(name, group, next((e.date for e in group if e.date), None)))
    if done := _put_in_order(sessions, "sessions"):
        tally.add(done, "memory", f"'{owner}'")
    return sessions


def _put_in_order(items: list[Message] | Transcript, what: str) -> str | None:
    """Some exports list the newest first. Returns a note, unless they were in order."""
    dates = [each.date for each in items if each.date]
    if dates == sorted(dates):
        return None
    if len(dates) < len(items):
        return f"Left the {what} of {{}} out of date order, since some have no date"
    items.sort(key=lambda each: each.date or datetime.min)
    return f"Put the {what} of {{}} in date order"


@dataclass(frozen=True)
class Preview:
    files: list[str]
    # 0 when the log names none.
    users: int
    conversations: int
    sessions: int
    messages: int
    first_date: str | None
    last_date: str | None
    first_messages: list[str]
    # What was skipped or merged.
    notes: list[str]

    @property
    def summary(self) -> str:
        users = display.count(self.users, "user") if self.users else "no named user"
        dates = f"from {self.first_date} to {self.last_date}" if self.first_date else "undated"
        return (
            f"Found {users}, {display.count(self.conversations, 'conversation')} and "
            f"{display.count(self.messages, 'message')}, {dates}."
        )


def open_log(
    data: Path, columns: Mapping[str, str], questions: Path | None = None
) -> tuple[Preview, dict[str, Transcript]]:
    if not data.exists():
        raise InputError(f"{data} does not exist.", remedy=Remedy("Check {}.", Setting("data")))
    with notes.collected() as said:
        paths = find_conversations(data, questions or data / "questions.jsonl", columns)
        messages = read_log(paths, columns, None).messages
        found = transcripts_of(messages, conversations_apart=False)
    dates = [each.date for each in messages if each.date]
    first = next(iter(found.values()))[0].messages[:_FIRST_LINES]
    preview = Preview(
        files=list(map(str, paths)),
        users=len({each.user for each in messages} - {None}),
        conversations=len({(each.user, each.conversation) for each in messages}),
        sessions=sum(map(len, found.values())),
        messages=len(messages),
        first_date=min(dates).date().isoformat() if dates else None,
        last_date=max(dates).date().isoformat() if dates else None,
        first_messages=[f"{each.speaker}: {' '.join(each.text.split())[:100]}" for each in first],
        notes=said,
    )
    return preview, found
