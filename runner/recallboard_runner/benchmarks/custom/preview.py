"""What a log holds, for a look before anything is spent on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from recallboard_runner.benchmarks.custom.conversations import Transcript, transcripts
from recallboard_runner.benchmarks.custom.logs import read_log
from recallboard_runner.benchmarks.custom.sources import find_conversations
from recallboard_runner.files import notes
from recallboard_store import display
from recallboard_store.errors import InputError, Remedy, Setting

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
    # What was skipped, merged or guessed.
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
        found = transcripts(messages, conversations_apart=False)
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
