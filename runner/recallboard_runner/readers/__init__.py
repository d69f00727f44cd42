"""Readers turn recalled texts into an answer, by one prompt for every category, without gold."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache

from recallboard_runner.contracts import (
    NOT_MENTIONED,
    Answer,
    Capabilities,
    Models,
    Query,
    Recalled,
)
from recallboard_runner.words import stems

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


_SENTENCE_END = re.compile(r"(?<=[^\d\s][.!?])\s+")
_SPEAKER = re.compile(r"(?:\[[^\]]{1,40}\] )?([^:\n]{1,30}): ")
_ASKS_WHEN = re.compile(r"\s*(when|(on )?(what|which) (date|day))\b", re.IGNORECASE)
_OPTION_LETTER = re.compile(r"^\s*\(?[a-z]\)", re.IGNORECASE)
_LONGEST_ANSWER_WORDS = 60


@lru_cache(maxsize=64)
def _sentences(text: str) -> list[tuple[str, frozenset[str]]]:
    """Each sentence that states something, with its words and its speaker's name."""
    found = []
    for line in text.splitlines():
        speaker = _SPEAKER.match(line)
        name = stems(speaker[1]) if speaker else []
        for sentence in _SENTENCE_END.split(line[speaker.end() :] if speaker else line):
            if sentence.strip() and not sentence.endswith("?"):
                found.append((sentence.strip(), frozenset([*stems(sentence), *name])))
    return found


def _best_supported(options: Sequence[str], recalled: Sequence[Recalled]) -> str:
    """The option with the largest share of its words in the recalled texts."""
    seen = {word for item in recalled for word in stems(item.text)}

    def share(option: str) -> float:
        words = set(stems(_OPTION_LETTER.sub("", option)))
        return len(words & seen) / max(len(words), 1)

    return max(options, key=share)


class Extractive:
    capabilities = Capabilities(instant=True)

    async def read(self, query: Query, recalled: Sequence[Recalled], models: Models) -> Answer:
        if query.options:
            return Answer(_best_supported(query.options, recalled))
        asked = set(stems(query.text))
        # The best recalled text that states anything at all.
        for item in recalled:
            if sentences := _sentences(item.text):
                if item.date and _ASKS_WHEN.match(query.text):
                    return Answer(f"{item.date.day} {item.date:%B %Y}")
                best, _ = max(sentences, key=lambda sentence: len(sentence[1] & asked))
                limit = query.max_answer_tokens or _LONGEST_ANSWER_WORDS
                return Answer(" ".join(best.split()[:limit]))
        return Answer(NOT_MENTIONED)
