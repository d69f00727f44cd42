"""Adapters for others' memory systems, and the names, dates and texts that they all need."""

import re
import secrets
from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from recallboard_runner.contracts import Recalled, Session, Turn
from recallboard_runner.words import UNSPACED, fold

_WORD = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+")
_FEWEST_WORDS = 3
_PASSAGE_WORDS = 12


def new_namespace() -> str:
    """Random, so that no history, run or resume can meet another's data."""
    return f"recallboard{secrets.token_hex(8)}"


def in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def iso(moment: datetime | None) -> str | None:
    return in_utc(moment).isoformat().replace("+00:00", "Z") if moment else None


def from_iso(text: Any) -> datetime | None:
    """Without a time zone, as benchmarks' dates are."""
    return in_utc(datetime.fromisoformat(text)).replace(tzinfo=None) if text else None


def dated(text: str, moment: datetime | None) -> str:
    """For systems that have no field for the time of an event."""
    return f"[{moment:%Y-%m-%d %H:%M}] {text}" if moment else text


def spoken(session: Session) -> list[Turn]:
    """Most systems refuse a blank text."""
    return [turn for turn in session.turns if turn.text.strip()]


def transcript(session: Session) -> str:
    return "\n".join(turn.line for turn in spoken(session))


def chat_message(turn: Turn, content: str) -> dict[str, str]:
    """Systems drop or refuse any other role."""
    return {"role": "assistant" if turn.role == "assistant" else "user", "content": content}


def present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


class Quotations:
    """Cites the turns that a text quotes: whole, or in a passage that no other turn has."""

    def __init__(self) -> None:
        self._ids: defaultdict[int, list[str]] = defaultdict(list)
        # The hash of a run of words → that of the one turn's text that has it, or None.
        self._passages: dict[int, int | None] = {}
        self._lengths: set[int] = set()

    def add(self, session: Session) -> None:
        for turn in session.turns:
            # "Thanks" alone is no quotation, but "Ada: Thanks" is.
            if 0 < len(words := _words(turn.text)) < _FEWEST_WORDS:
                words = (*_words(turn.speaker or turn.role), *words)
            if length := min(len(words), _PASSAGE_WORDS):
                self._ids[whole := hash(words)].append(turn.id)
                self._lengths.add(length)
                for at in range(len(words) - length + 1):
                    passage = hash(words[at : at + length])
                    if self._passages.setdefault(passage, whole) != whole:
                        self._passages[passage] = None

    def cited(self, item: Recalled) -> Recalled:
        if item.source_ids:
            return item
        words = _words(item.text)
        # A quoted word's place → whose it is. A short turn does not count inside a longer one.
        owners: dict[int, int] = {}
        for length in sorted(self._lengths, reverse=True):
            for end in range(length, len(words) + 1):
                whole = self._passages.get(hash(words[end - length : end]))
                if whole and end - 1 not in owners:
                    owners |= dict.fromkeys(range(end - length, end), whole)
        quoted = dict.fromkeys(owners[at] for at in sorted(owners))
        ids = [id for whole in quoted for id in self._ids[whole]]
        return replace(item, source_ids=ids)


def _words(text: str) -> tuple[str, ...]:
    """In scripts that have no spaces, each character counts as a word."""
    return tuple(_WORD.findall(fold(text)))
