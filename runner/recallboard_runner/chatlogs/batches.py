"""Joins a log's records into conversations, with each message once."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from operator import attrgetter
from typing import Literal

from recallboard_runner.chatlogs.messages import is_printed_object
from recallboard_runner.files.notes import Tally, note
from recallboard_store.display import count

_CONTENT = attrgetter("role", "text", "date")
# A role and a text.
_Said = tuple[str, str]


@dataclass(slots=True)
class Message:
    """One with no text is skipped, but keeps its position."""

    role: str
    speaker: str
    text: str
    date: datetime | None = None
    given_id: str | None = None
    user: str | None = None
    conversation: str = ""
    session: str | None = None
    position: int = 0

    @property
    def turn_id(self) -> str:
        return f"{self.conversation}:{self.position}"


@dataclass(slots=True)
class Batch:
    """The messages of one record: a listed conversation, or a call with its history and reply.

    Loose messages each say for themselves where they belong.
    """

    kind: Literal["loose", "list", "call"]
    place: str
    messages: list[Message] = field(default_factory=list)
    user: str | None = None
    # The conversation or session that the record names, and its name if it starts a new one.
    thread: tuple[str | None, str | None] = (None, None)
    name: str = ""
    date: datetime | None = None
    # How many of the messages were sent. The others came back.
    sent: int = 0
    trace: str | None = None
    # 0 for a trace, 1 for a step with no parent, 2 for a step within another.
    depth: int = 1


def into_one_zone(batches: Sequence[Batch]) -> timezone | None:
    """Converts every date to the commonest time zone, which it returns."""
    messages = [each for batch in batches for each in batch.messages]
    offsets = Counter(each.date.utcoffset() for each in messages if each.date and each.text)
    unzoned, zone = offsets.pop(None, 0), None
    for usual, times in offsets.most_common(1):
        zone = timezone(usual or timedelta())
        if moved := offsets.total() - times:
            note(f"Converted {count(moved, 'date')} to {zone}, the time zone of the others.")
        if unzoned:
            note(f"Took {count(unzoned, 'date')} without a time zone to be in {zone}.")
    dated: list[Message | Batch] = [*messages, *batches]
    for each in dated:
        each.date = in_zone(each.date, zone)
    return zone


def in_zone(date: datetime | None, zone: timezone | None) -> datetime | None:
    if date is None or date.tzinfo is None:
        return date
    if zone and date.tzinfo != zone:
        with suppress(OverflowError):  # Go and .NET write the year 1 for a missing date.
            date = date.astimezone(zone)
    return date.replace(tzinfo=None)


def joined(batches: list[Batch], aliases: dict[str, str]) -> Iterator[Message]:
    """`aliases` gains the names of records that turned out to continue another."""
    tally, history = Tally(), _History()
    batches = list(_outermost(batches, tally))
    threads = Counter((each.user, each.thread) for each in batches if each.kind != "loose")
    repeats = any(each.kind == "call" for each in batches) or any(
        times > 1 and any(thread) for (_, thread), times in threads.items()
    )
    if repeats and all(each.date for each in batches):  # Exports often list the newest first.
        batches.sort(key=lambda each: (each.date, each.sent))
    positions: dict[tuple[str | None, str], int] = {}
    # By conversation and id, since two exports may overlap.
    seen: dict[tuple[str | None, str], dict[str, Message]] = defaultdict(dict)
    for batch in batches:
        name, known = ("", 0) if batch.kind == "loose" else history.enter(batch)
        if name and name != batch.name:
            aliases.setdefault(batch.name, name)
        repeated = sum(bool(each.text) for each in batch.messages[:known])
        tally.add("Skipped {} of history that a request repeats", "message", batch.place, repeated)
        for message in batch.messages[known:]:
            if batch.kind == "call":
                message.user, message.session = batch.user, batch.thread[1]
            if name and (known or batch.kind == "call"):
                message.conversation = name
            key, given = (message.user, message.conversation), message.given_id
            message.position = positions[key] = positions.get(key, 0) + 1
            first = seen[key].setdefault(given, message) if given and message.text else message
            if first is not message and _CONTENT(first) == _CONTENT(message):
                tally.add("Skipped {} seen before with that id", "message", f"'{given}'")
            elif message.text:
                yield message
    tally.report()


def _outermost(batches: list[Batch], tally: Tally) -> Iterator[Batch]:
    """Of a trace, the steps nearest the user. Those within hold prompts that no user saw."""
    traces: dict[str, list[Batch]] = defaultdict(list)
    for batch in batches:
        if batch.trace:
            traces[batch.trace].append(batch)
    depths = {}
    for trace, steps in traces.items():
        # A trace's user may stand on a step that has no messages.
        user = next((each.user for each in steps if each.user), None)
        thread = next((each.thread for each in steps if any(each.thread)), (None, None))
        for step in steps:
            step.user, step.thread = step.user or user, step.thread if any(step.thread) else thread
        whole = [each for each in steps if 0 < each.sent < len(each.messages)]
        plain = [e for e in whole if not any(is_printed_object(text) for _, text in _said(e))]
        depths[trace] = min((e.depth for e in plain or whole or steps if e.messages), default=0)
    named = any(each.user for each in batches if each.kind == "call")
    for batch in batches:
        if batch.kind != "call":
            yield batch
        elif batch.trace and batch.depth != depths[batch.trace]:
            tally.add("Skipped {} of a trace beside its outermost messages", "step", batch.place)
        elif not batch.messages:
            tally.add("Skipped {} with no messages", "record", batch.place)
        elif named and not batch.user:
            tally.add("Skipped {} with no user", "record", batch.place)
        else:
            if batch.sent in (0, len(batch.messages)):
                lacking = "output" if batch.sent else "input"
                tally.add(f"Found no {lacking} in {{}}", "record", batch.place)
            yield batch


class _History:
    """Remembers each conversation's latest record, to see how much of it the next repeats."""

    def __init__(self) -> None:
        self._latest: dict[object, tuple[str, Batch]] = {}
        # For records that name no conversation: a hash of all that was said → who said it.
        self._endings: dict[int, list[str]] = defaultdict(list)

    def enter(self, batch: Batch) -> tuple[str, int]:
        """The conversation's name, and how many of the batch's messages it has already."""
        places = [at for at, each in enumerate(batch.messages) if _is_said(each)]
        said, name = _said(batch), batch.name
        if any(batch.thread):
            key = batch.user, batch.thread
            earlier, latest = self._latest.get(key, ("", None))
            sent = sum(at < batch.sent for at in places)
            known = _overlap(_said(latest), said[:sent]) if latest else 0
            if batch.kind == "call":
                name = batch.thread[0] or batch.thread[1] or name
            name = earlier if known else name
            self._latest[key] = name, batch
        else:
            known, ending, continued = 0, hash(batch.user), None
            for at, each in enumerate(said):
                if at and self._endings.get(ending):
                    known, continued = at, ending
                ending = hash((ending, each))
            if continued is not None:
                name = self._endings[continued].pop()
            self._endings[ending].append(name)
        return name, places[known - 1] + 1 if known else 0


def _is_said(message: Message) -> bool:
    return bool(message.text) and message.role != "tool"


def _said(batch: Batch) -> list[_Said]:
    return [(each.role, each.text) for each in batch.messages if _is_said(each)]


def _overlap(before: Sequence[_Said], now: Sequence[_Said]) -> int:
    """How many of the first messages of `now` repeat the earlier request and its reply.

    A request may hold only the latest messages, or part from the earlier one after an edit.
    """
    best = 0
    for start in range(len(before)):
        pairs = enumerate(zip(before[start : start + len(now)], now, strict=False))
        shorter = min(len(before) - start, len(now))
        length = next((at for at, (one, other) in pairs if one != other), shorter)
        to_the_end = start + length == len(before)
        # One message alone may well be said twice.
        if length > 1 or (to_the_end and (start == 0 or now[0][0] == "assistant")):
            best = max(best, length)
        if to_the_end:
            break
    return best
