"""Groups a log's messages into what each memory is given."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from recallboard_runner.chatlogs.batches import Message
from recallboard_runner.chatlogs.sources import find_conversations, read_log
from recallboard_runner.contracts import Session, Turn
from recallboard_runner.files import notes
from recallboard_runner.files.notes import Tally, note
from recallboard_store import display
from recallboard_store.errors import InputError, Remedy, Setting

EVERYONE = "all"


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


def transcripts_of(
    messages: Sequence[Message], *, conversations_apart: bool
) -> dict[str, Transcript]:
    """One for each user. Without users, one for each conversation or one for all of them."""
    found: dict[str, list[Message]] = defaultdict(list)
    for each in messages:
        found[each.user or (each.conversation if conversations_apart else EVERYONE)].append(each)
    tally = Tally()
    grouped = {name: _sittings(name, said, tally) for name, said in found.items()}
    tally.report()
    _note_sharing(messages, conversations_apart)
    return grouped


def _note_sharing(messages: Sequence[Message], conversations_apart: bool) -> None:
    pairs = {(each.conversation, each.user) for each in messages}
    unowned = sum(user is None for _, user in pairs)
    if 0 < unowned < len(pairs):
        raise InputError(
            "Some files of conversations name their users and some do not. "
            "Give each message a user_id."
        )
    if unowned > 1 and not conversations_apart:
        note(
            f"All {unowned:,} conversations share one memory, since none names its user. "
            "If they belong to different people, add --column user=FIELD."
        )
    shared = [name for name, users in Counter(name for name, _ in pairs).items() if users > 1]
    if shared:
        note(
            f"Split {display.count(len(shared), 'conversation')} between the memories of several "
            f"users (first: '{min(shared)}'). If they are speakers, add --column speaker=FIELD."
        )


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
        _by_date(group, "the messages of {}", "session", name, tally)
        date = next((each.date for each in group if each.date), None)
        sessions.append(Sitting(name, group, date))
    _by_date(sessions, "the sessions of {}", "memory", owner, tally)
    return sessions


def _by_date(
    items: list[Message] | Transcript, what: str, noun: str, name: str, tally: Tally
) -> None:
    """Some exports list the newest first."""
    dates = [each.date for each in items if each.date]
    if dates == sorted(dates):
        return
    if len(dates) < len(items):
        tally.add(f"Left {what} out of date order, since some have no date", noun, f"'{name}'")
    else:
        tally.add(f"Put {what} in date order", noun, f"'{name}'")
        items.sort(key=lambda each: each.date or datetime.min)


_FIRST_LINES = 4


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
        files = find_conversations(data, questions or data / "questions.jsonl", columns)
        messages = read_log(files, columns, None).messages
        found = transcripts_of(messages, conversations_apart=False)
    dates = [each.date for each in messages if each.date]
    first = next(iter(found.values()))[0].messages[:_FIRST_LINES]
    preview = Preview(
        files=list(map(str, files)),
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
