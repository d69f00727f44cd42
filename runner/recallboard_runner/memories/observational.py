"""A log of dated notes: an observer writes them, a reflector shortens them, the reader gets all."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import groupby
from math import ceil
from typing import NamedTuple

from pydantic import Field

from recallboard_runner.contracts import Capabilities, MemoryContext, Query, Recalled, Session
from recallboard_runner.contracts.requests import (
    ExpectedCalls,
    Model,
    Request,
    Workload,
    chat,
    rough_tokens,
)
from recallboard_runner.llm import DEFAULT_MODEL, ModelChoice
from recallboard_runner.options import Options
from recallboard_runner.readers import format_date
from recallboard_runner.words import batches
from recallboard_store.format.manifest import content_hash

NOTHING = "nothing"
_BULLET = re.compile(r"\s*(?:[-*•]|\d+[.)])\s+")
_PRIORITY = re.compile(r"\[(high|medium|low)\]", re.IGNORECASE)
_LEADING_DATE = re.compile(r"(\d{4}-\d\d-\d\d(?: \d\d:\d\d)?) \| ")

OBSERVER = (
    "You keep notes for an assistant that will never see this conversation again.\n\n"
    "{date}Conversation:\n{conversation}\n\n"
    "Write down what could matter later: facts about the people, events, plans, likes and "
    "dislikes, changes to earlier facts, and the substance of what the assistant supplied.\n"
    '- One note to a line, starting with "- [high] ", "- [medium] " or "- [low] " by how likely '
    "it is to be needed.\n"
    "- Each note stands alone and says whom it is about.\n"
    "- Copy names, numbers, codes and titles exactly.\n"
    '- Beside words such as "last week", add the date meant, if you can work it out.\n'
    f'If there is nothing to keep, write "{NOTHING}".'
)
OBSERVER_DATE = "The conversation took place on {date}.\n"

REFLECTOR = (
    "These notes have grown too long.\n\n{notes}\n\n"
    "Rewrite them at about half the length. Merge repeats, and drop [low] notes before any other. "
    "Where a fact changed, keep each value with its date. Keep names, numbers and codes exactly, "
    "and add nothing. Keep the order and the layout: one note to a line, each with the date and "
    "priority that it starts with."
)

_MOST_REFLECTIONS = 4
# Notes as a share of the conversation, for estimates only.
_TYPICAL_COMPRESSION = 0.2


class Note(NamedTuple):
    text: str
    date: datetime | None

    @property
    def dated_line(self) -> str:
        return f"- {self.date:%Y-%m-%d %H:%M} | {self.text}" if self.date else f"- {self.text}"


def read_notes(reply: str, date: datetime | None) -> list[Note]:
    """A note without a date of its own takes that of the note before it, or else `date`."""
    lines = [line for line in reply.splitlines() if line.strip()]
    notes = []
    # Around a list, other lines are chatter. Without one, they are the notes.
    for line in [line for line in lines if _BULLET.match(line)] or lines:
        text = line[bullet.end() if (bullet := _BULLET.match(line)) else 0 :].strip()
        if dated := _LEADING_DATE.match(text):
            with suppress(ValueError):
                date, text = datetime.fromisoformat(dated[1]), text[dated.end() :]
        if text.strip(' ."').lower() not in (NOTHING, ""):
            notes.append(Note(text, date))
    return notes


def in_time_order(notes: Iterable[Note]) -> list[Note]:
    return sorted(notes, key=lambda note: (note.date or datetime.min).replace(tzinfo=None))


def log_text(notes: Iterable[Note]) -> str:
    blocks = []
    for date, group in groupby(notes, key=lambda note: note.date):
        heading = [f"[{format_date(date)}]"] if date else []
        blocks.append("\n".join([*heading, *(f"- {note.text}" for note in group)]))
    return "\n\n".join(blocks)


def log_tokens(notes: Iterable[Note]) -> int:
    return rough_tokens(len(log_text(notes)))


def _sizes(lines: list[str]) -> list[int]:
    return [rough_tokens(len(line) + 1) for line in lines]


class ObservationalOptions(Options):
    observer: ModelChoice = Field(
        DEFAULT_MODEL, validate_default=True, description="Writes notes on each session"
    )
    reflector: ModelChoice | None = Field(None, description="The observer, unless given")
    batch_tokens: int = Field(12_000, ge=50, description="Most text in one call")
    reply_tokens: int = Field(8_000, ge=1, description="Longest reply")
    reflect_above_tokens: int = Field(40_000, ge=1, description="The log is shortened past this")

    @property
    def reflector_model(self) -> Model:
        return (self.reflector or self.observer).served


class Observational:
    Options = ObservationalOptions

    @classmethod
    def capabilities(cls, options: ObservationalOptions) -> Capabilities:
        return Capabilities(
            ranked=False,
            max_parallel=4,
            label=options.observer.model,
            version=f"prompts {content_hash([OBSERVER, REFLECTOR])[:8]}",
            models=tuple(dict.fromkeys([options.observer.served, options.reflector_model])),
        )

    @classmethod
    def expected_context_tokens(cls, options: ObservationalOptions, workload: Workload) -> int:
        notes = workload.history_tokens / workload.histories * _TYPICAL_COMPRESSION
        return min(ceil(notes), options.reflect_above_tokens)

    @classmethod
    def expected_calls(
        cls, options: ObservationalOptions, workload: Workload
    ) -> list[ExpectedCalls]:
        calls = max(workload.sessions, ceil(workload.history_tokens / options.batch_tokens), 1)
        read = workload.history_tokens // calls
        tokens_in = rough_tokens(len(OBSERVER)) + read
        written = ceil(read * _TYPICAL_COMPRESSION)
        expected = [ExpectedCalls("observe", options.observer.served, calls, tokens_in, written)]
        excess = calls * written - options.reflect_above_tokens * workload.histories
        if excess > 0:
            # Each call halves a batch.
            batch = options.batch_tokens
            reflections = max(ceil(2 * excess / batch), ceil(calls * written / batch))
            expected.append(
                ExpectedCalls("reflect", options.reflector_model, reflections, batch, batch // 2)
            )
        return expected

    def __init__(self, options: ObservationalOptions, context: MemoryContext) -> None:
        self._options, self._context = options, context
        self._unobserved: list[Session] = []
        self._notes: list[Note] = []
        self.missing_parts: dict[str, str] = {}

    def add(self, session: Session) -> None:
        self._unobserved.append(session)

    def wait_until_indexed(self, timeout: float = 0) -> None:
        """Sessions are observed side by side, since no call depends on another."""
        if not self._unobserved:
            return
        work = [(each, request) for each in self._unobserved for request in self._observe(each)]
        replies = self._context.send_all([request for _, request in work])
        self._unobserved = []
        for (session, _), reply in zip(work, replies, strict=True):
            self._notes += read_notes(reply.text, session.date)
            if reply.truncated:
                self.missing_parts["replies cut off"] = "Notes were lost. Raise reply_tokens."
        if self._notes and not any(_PRIORITY.search(note.text) for note in self._notes):
            self.missing_parts["notes not as asked"] = (
                "No note of a history has a priority, so the observer did not follow its prompt."
            )
        self._notes = in_time_order(self._notes)
        for _ in range(_MOST_REFLECTIONS):
            before = log_tokens(self._notes)
            if before <= self._options.reflect_above_tokens:
                break
            self._reflect()
            if log_tokens(self._notes) >= before:
                break

    def recall(self, query: Query, k: int) -> list[Recalled]:
        self.wait_until_indexed()
        if "replies cut off" in self.missing_parts:
            self._context.note("observer_length", "hit the token limit")
        return [Recalled(log_text(self._notes))] if self._notes else []

    def stored(self) -> list[Recalled]:
        self.wait_until_indexed()
        return [Recalled(note.text, date=note.date) for note in self._notes]

    def _observe(self, session: Session) -> Iterator[Request]:
        options = self._options
        longest = options.batch_tokens * 4
        lines = [
            turn.line[start : start + longest]
            for turn in session.turns
            if turn.text.strip()
            for start in range(0, len(turn.line), longest)
        ]
        date = OBSERVER_DATE.format(date=format_date(session.date)) if session.date else ""
        for part in batches(_sizes(lines), options.batch_tokens):
            prompt = OBSERVER.format(date=date, conversation="\n".join(lines[part]))
            yield self._ask(options.observer.served, prompt, "observe")

    def _ask(self, model: Model, prompt: str, stage: str) -> Request:
        return chat(model, prompt, stage=stage, max_tokens=self._options.reply_tokens)

    def _reflect(self) -> None:
        lines, model = [note.dated_line for note in self._notes], self._options.reflector_model
        parts = list(batches(_sizes(lines), self._options.batch_tokens))
        prompts = (REFLECTOR.format(notes="\n".join(lines[part])) for part in parts)
        replies = self._context.send_all([self._ask(model, each, "reflect") for each in prompts])
        kept: list[Note] = []
        for part, reply in zip(parts, replies, strict=True):
            old = self._notes[part]
            new = read_notes(reply.text, old[0].date)
            # A reply that was cut short has lost the latest notes, so the old ones stand.
            usable = new and not reply.truncated and log_tokens(new) < log_tokens(old)
            kept += new if usable else old
        self._notes = in_time_order(kept)
