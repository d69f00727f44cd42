"""Reads chat logs as they are. docs/reference/logs.md lists the layouts."""

import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, cast

from recallboard_runner.benchmarks.records import JSON_SUFFIXES, bare_name, data_files
from recallboard_runner.chatlogs.batches import Batch, Message, joined
from recallboard_runner.chatlogs.exports import SIDE_FILES
from recallboard_runner.chatlogs.fields import QUESTION, Fields
from recallboard_runner.chatlogs.reader import FileReader
from recallboard_runner.files import notes
from recallboard_runner.files.columns import MissingColumnError, folded
from recallboard_runner.files.json_records import iter_records
from recallboard_runner.files.notes import Tally, note
from recallboard_runner.files.tables import file_kind, table_objects
from recallboard_runner.files.text import text_chunks
from recallboard_runner.files.values import DateColumn
from recallboard_store import display
from recallboard_store.errors import Command, InputError, Remedy, Setting

__all__ = ["Log", "Message", "holds_messages", "holds_questions", "in_zone", "read_log"]


@dataclass
class Log:
    messages: list[Message]
    # The time zone that all the dates are now in.
    zone: timezone | None = None
    # A record's own name → the conversation that it continues.
    aliases: dict[str, str] = field(default_factory=dict)
    # Questions that the files hold beside their messages, each with its place.
    questions: list[tuple[str, Any]] = field(default_factory=list)


def read_log(paths: Sequence[Path], columns: Mapping[str, str], questions: Path | None) -> Log:
    """`questions` is the file of questions, whose rows must never pass for things said."""
    log, batches = Log([]), []
    fields = Fields(columns, QUESTION if questions in paths else ())
    for path in paths:
        reader = _read_file(path, fields, among_files=len(paths) > 1)
        if not any(each.text for batch in reader.batches for each in batch.messages):
            fields.check_matched(path)
            raise MissingColumnError(
                f"{path} has no message with any text. Its fields are: {fields.listing()}. Say "
                "where the text is with --column text=FIELD, or input=FIELD and output=FIELD."
            )
        reader.tally.report()
        batches += reader.batches
        if path == questions:
            log.questions = [(at.removeprefix(f"{path}, "), row) for at, row in reader.questions]
    fields.check_matched(paths[0])
    log.zone = _into_one_zone([each for batch in batches for each in batch.messages], batches)
    tally = Tally()
    log.messages = list(_once_each(joined(batches, log.aliases, tally), tally))
    tally.report()
    return log


def holds_messages(path: Path, columns: Mapping[str, str]) -> bool:
    """Judged by its first records. A table of questions and answers does not count."""
    fields = Fields(columns, [*QUESTION, "answer"])
    reader = FileReader("", fields, DateColumn(), among_files=False)
    try:
        reader.read(islice(_records(path, fields), 1000))
    except MissingColumnError:
        return False
    # A table of results has a column that could be a reply, but nothing that a user said.
    said = (
        each.messages[: each.sent] if each.kind == "call" else each.messages
        for each in reader.batches
    )
    return any(message.text for messages in said for message in messages)


def holds_questions(path: Path) -> bool:
    """Whether a JSON file may keep questions beside its messages, and then whether it does."""
    if file_kind(path) != "json" or not any(
        '"questions"' in (one + other[:11]).lower()
        for one, other in pairwise(chain(text_chunks(path), [""]))
    ):
        return False
    return bool(_read_file(path, Fields({}), among_files=False).questions)


def _read_file(path: Path, fields: Fields, *, among_files: bool) -> FileReader:
    dates = DateColumn()
    while True:
        reader = FileReader(bare_name(path), fields, dates, among_files=among_files)
        # Each zip of several is another person's export.
        owner = bare_name(path) if among_files and file_kind(path) == "zip" else None
        reader.read(_records(path, fields), owner)
        if dates.settle():
            return reader


def _records(path: Path, fields: Fields) -> Iterator[tuple[str, Any]]:
    kind = file_kind(path)
    if kind in ("json", "zip"):
        for file in _zipped(path) if kind == "zip" else [path]:
            yield from (
                (f"{file}, record {n}", each) for n, each in enumerate(iter_records(file), 1)
            )
        return
    known = {name: each for name, each in fields.headings.items() if each} | {
        "messages": ["messages"]
    }
    # A workbook's sheet of questions is no conversation, unless there is no other.
    asked = set(map(folded, QUESTION))
    said = [each for name in ("text", "input", "messages") for each in fields.headings[name]]
    known["text"] = [each for each in said if folded(each) not in asked] or said
    yield from table_objects(path, known, "text")


def _zipped(path: Path) -> Iterator[Path]:
    """The conversations of an export, or else every JSON file."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name: name.rpartition("/")[2].lower() for name in sorted(archive.namelist())}
            files = [
                name
                for name, base in names.items()
                if base.endswith(JSON_SUFFIXES) and base not in SIDE_FILES and base[0] != "."
            ]
            chosen = [name for name in files if names[name].startswith("conversations")] or files
            if not chosen:
                raise MissingColumnError(
                    f"{path} holds no conversations.json. Unpack it, and give the file."
                )
            # It has all that the readers use of a path.
            yield from (cast("Path", zipfile.Path(archive, name)) for name in chosen)
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is a damaged zip file ({error}). Download it again.") from error


def _once_each(messages: Iterable[Message], tally: Tally) -> Iterator[Message]:
    """Two exports may overlap."""
    seen: dict[tuple[str | None, str], dict[str, Message]] = defaultdict(dict)
    for each in messages:
        first = each
        if each.given_id:
            first = seen[each.user, each.conversation].setdefault(each.given_id, each)
        if first is not each and (first.text, first.date) == (each.text, each.date):
            tally.add("Skipped {} seen before with that id", "message", f"'{each.given_id}'")
        else:
            yield each


def _into_one_zone(messages: Sequence[Message], batches: Sequence[Batch]) -> timezone | None:
    offsets = Counter(each.date.utcoffset() for each in messages if each.date and each.text)
    unzoned = offsets.pop(None, 0)
    zone = None
    if offsets:
        [(usual, count)] = offsets.most_common(1)
        zone = timezone(usual or timedelta())
        if moved := offsets.total() - count:
            note(
                f"Converted {display.count(moved, 'date')} to {zone}, the time zone of the others."
            )
        if unzoned:
            note(f"Took {display.count(unzoned, 'date')} without a time zone to be in {zone}.")
    for message in messages:
        message.date = in_zone(message.date, zone)
    for batch in batches:
        batch.date = in_zone(batch.date, zone)
    return zone


def in_zone(date: datetime | None, zone: timezone | None) -> datetime | None:
    if date and date.tzinfo:
        return (date.astimezone(zone) if zone else date).replace(tzinfo=None)
    return date


_SUFFIXES = (*JSON_SUFFIXES, ".csv", ".tsv", ".xlsx", ".parquet", ".zip")
_CONVERSATION_WORDS = ("conversation", "message", "chat", "session")


@dataclass(frozen=True)
class Sources:
    conversations: list[Path]
    # May be the conversations' own file: a JSON file or a workbook can hold both.
    questions: Path


def find_sources(data: Path, questions: Path | None, columns: Mapping[str, str]) -> Sources:
    if not data.is_dir() and not questions and _holds_questions(data):
        data, questions = data.parent, data
    if not data.is_dir() and not questions and holds_questions(data):
        questions = data
    questions = questions or _questions_in(data)
    return Sources(find_conversations(data, questions, columns), questions)


def _holds_questions(path: Path) -> bool:
    return "question" in path.name.lower()


def _holds_conversations(path: Path) -> bool:
    name = path.name.lower()
    return "question" not in name and any(word in name for word in _CONVERSATION_WORDS)


def _questions_in(data: Path) -> Path:
    folder = data if data.is_dir() else data.parent
    found = [path for path in data_files(folder, _SUFFIXES) if _holds_questions(path)]
    if len(found) == 1:
        return found[0]
    if not found and data.suffix.lower() == ".xlsx":
        return data
    have = ", ".join(path.name for path in found) or "none"
    naming = Remedy("Name the file with {}.", Setting("set", "benchmark.questions=PATH"))
    drafting = Remedy(
        "Or let a model write one: {}.", Command("draft", f"--data {data} --model MODEL")
    )
    raise InputError(
        f"{folder} must have one file of questions, such as questions.csv, and has {have}.",
        remedy=[naming] if found else [naming, drafting],
    )


def find_conversations(data: Path, questions: Path, columns: Mapping[str, str]) -> list[Path]:
    if not data.is_dir():
        return [data]
    folder = data
    folders = [folder, *([folder / "conversations"] * (folder / "conversations").is_dir())]
    others = [path for path in data_files(folder, _SUFFIXES) if not _holds_questions(path)]
    others = [path for path in others if path.resolve() != questions.resolve()]
    if any(path.name.startswith("conversations") for path in others):
        others = [path for path in others if path.name not in SIDE_FILES]
    found = [path for each in folders[1:] for path in data_files(each, _SUFFIXES)]
    alone = len(others) == 1 and not found
    found += [
        each
        for each in others
        if alone or _holds_conversations(each) or holds_messages(each, columns)
    ]
    unread = [
        path.name
        for each in folders
        for path in sorted(each.iterdir())
        if path not in [*found, *folders] and path.resolve() != questions.resolve()
        if not path.name.lower().startswith((".", "~$", "readme", "licen"))
        if path.is_file() or data_files(path, _SUFFIXES)
    ]
    if len(found) > 1:
        notes.note(f"Read {len(found):,} files as conversations: {_some([f.name for f in found])}.")
    if unread:
        notes.note(f"Did not read these in {folder}: {_some(unread)}.")
    if not found:
        raise InputError(
            f"{folder} has no file of conversations, such as conversations.jsonl.",
            remedy=Remedy("Give that file as {}.", Setting("data")),
        )
    if len({bare_name(path) for path in found}) < len(found):
        raise InputError(
            f"{folder} has conversations under one name in two formats.",
            remedy=Remedy("Give one file as {}.", Setting("data")),
        )
    return found


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
