"""Readers turn recalled texts into an answer, by one prompt for every category, without gold."""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache

from recallboard_runner.contracts import NOT_MENTIONED, Query, Recalled

TEMPLATE = (
    "Below are excerpts from earlier conversations, with their dates where known.\n\n"
    "{context}\n\n"
    "Answer the question from these excerpts.\n"
    '- Words such as "yesterday" count from the date of their excerpt: work out the real date.\n'
    "- Where excerpts disagree, the most recent one holds.\n"
    "- If asked for advice, tailor it to what the excerpts say about the person.\n"
    f'- If they give no basis for an answer, reply "{NOT_MENTIONED}"\n'
    "{instructions}\n\n"
    "{today}Question: {question}\nAnswer:"
)
DEFAULT_INSTRUCTIONS = "Be brief: give the answer itself, without explanation."


def format_date(date: datetime) -> str:
    # Without its zone, since the same moment in two zones would share an entry.
    return _format_local(date.replace(tzinfo=None) if date.tzinfo else date)


@lru_cache(maxsize=4096)
def _format_local(date: datetime) -> str:
    return f"{date:%Y-%m-%d %H:%M, %A}"


def format_context(recalled: Sequence[Recalled]) -> str:
    lines = (
        f"[{format_date(item.date)}] {item.text}" if item.date else item.text for item in recalled
    )
    return "\n\n".join(lines) or "(none)"


def reader_prompt(query: Query, recalled: Sequence[Recalled], template: str = TEMPLATE) -> str:
    return template.format(
        context=format_context(recalled),
        instructions=query.instructions or DEFAULT_INSTRUCTIONS,
        today=f"Today is {format_date(query.date)}.\n" if query.date else "",
        question=query.text,
    )
