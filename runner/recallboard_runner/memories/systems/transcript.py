"""Names, dates and texts in the forms that memory systems take."""

import secrets
from datetime import UTC, datetime
from typing import Any

from recallboard_runner.contracts import Session, Turn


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


def present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
