"""Surface cues in English questions and turns. In another language they are simply absent."""

import calendar
import math
import re
from datetime import datetime

from recallboard_runner.memories.hybrid.index import day_number, terms

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?P<month>(?i:january|february|april|june|july|august|september|october|november|december)"
    r"|March|(?<!^)May|(?i:march|may)(?=,? \d)|(?:Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec)\b)"
)
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?:,? ?(?P<year>[12]\d{3}))?"
_DATES = [
    re.compile(rf"\b{pattern}\b")
    for pattern in (
        r"(?P<year>[12]\d{3})-(?P<month>0[1-9]|1[0-2])-(?P<day>\d\d)",
        rf"{_DAY} (?:of )?{_MONTH}{_YEAR}",
        rf"{_MONTH} {_DAY}\b{_YEAR}",
        rf"{_MONTH}{_YEAR}",
    )
]
_TIME = re.compile(
    r"\b(yesterday|today|tonight|tomorrow|ago|recently|lately|last|next|since|weekend"
    r"|(mon|tues|wednes|thurs|fri|satur|sun)day|weeks?|months?|years?|\d{4})\b"
)
_SELF = re.compile(r"\b(i|my|me|we|our)\b")
_PAST = re.compile(r"\b(\w\w+ed|went|got|had|took|made|was|did|saw|bought|met)\b")
_NAME = re.compile(r"(?<=[a-z,] )\"?([A-Z]\w+)")
_NUMBER_OR_QUOTE = re.compile(r"\b\d\w*|\"[^\"]{1,80}\"")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
ASKS_WHEN = re.compile(r"^(when|how long)\b|\b(what|which) (year|month|day|date)\b")
ASKS_NAME = re.compile(r"\b(which|where|who|names?)\b")
_ASKS_LISTENER = re.compile(
    r"\bdid you\b|\byou(?:'ve| have| had)? (?!need\b)(\w\w+ed|said|told|gave|wrote|made)\b"
)
_NUMBER = re.compile(r"\d|\b(?:two|three|four|five|six|seven|eight|nine|ten|twice)\b")
ASKS_NUMBER = re.compile(r"\bhow (many|much|long|old|often)\b|\b(total|number|average|amount)\b")
_NUMERALS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_COUNTS = {"a": 1, "a couple of": 2, "a few": 3} | {word: n for n, word in enumerate(_NUMERALS, 1)}
_UNIT_DAYS = {"day": 1, "week": 7, "month": 30.4, "year": 365}
_AGO = re.compile(rf"\b(\d{{1,4}}|{'|'.join(_COUNTS)}) ({'|'.join(_UNIT_DAYS)})s? ago\b")
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_LAST = re.compile(rf"\b(?:last|past) ({'|'.join(_WEEKDAYS)}|weekend)\b")
# Common in English, and not words of its neighbours.
_ENGLISH = re.compile(r"\b(the|and|you|your|my|it|that|this|with|have|what|of|to|is|for|are)\b")
# Counts stop here, so that a long text does not pass for an informative one.
ENOUGH = 4


def few(count: int) -> float:
    return math.log1p(min(count, ENOUGH))


def is_not_english(text: str) -> bool:
    """True only on good grounds: mostly another script, or many words and next to none English."""
    letters = [letter for letter in text if letter.isalpha()]
    if 2 * sum(letter > "\u036f" for letter in letters) > len(letters):
        return True
    words = len({word for word in text.split() if word.isalpha()})
    return words >= 50 and len(_ENGLISH.findall(text.lower())) < 0.04 * len(text.split())


def role_asked_about(question: str) -> str | None:
    """The user asks, so "I" is the user and "you said" is the assistant."""
    lowered = question.lower()
    if _ASKS_LISTENER.search(lowered):
        return "assistant"
    return "user" if _SELF.search(lowered) else None


def names_in(text: str) -> list[str]:
    """Terms of the capitalised words inside sentences."""
    return terms(" ".join(_NAME.findall(text)))


def entities_in(text: str) -> set[str]:
    return {*names_in(text), *terms(" ".join(_NUMBER_OR_QUOTE.findall(text)))}


def asked_terms(text: str) -> set[str]:
    """Terms that the text has only in its questions."""
    if "?" not in text:
        return set()
    sentences = _SENTENCE_END.split(text)
    asked = terms(" ".join(each for each in sentences if each.endswith("?")))
    told = terms(" ".join(each for each in sentences if not each.endswith("?")))
    return set(asked).difference(told)


def tone(text: str) -> dict[str, float]:
    """How a text is put, whatever it is about."""
    lowered = text.lower()
    return {
        "asks": "?" in text,
        "tells_time": bool(_TIME.search(lowered)),
        "personal": few(len(_SELF.findall(lowered))),
        "past": few(len(_PAST.findall(lowered))),
        "number": bool(_NUMBER.search(lowered)),
    }


def period_named(question: str, years: set[int]) -> list[tuple[float, float]]:
    """The day or month in the question, from and until: in each of `years` if it gives none."""
    match = next(filter(None, (pattern.search(question) for pattern in _DATES)), None)
    if match is None:
        return []
    name, day = match["month"].lower(), int(match.groupdict().get("day") or 0)
    month = int(name) if name.isdigit() else _MONTHS.index(name[:3]) + 1
    periods = []
    for year in [int(match["year"])] if match["year"] else sorted(years):
        length = calendar.monthrange(year, month)[1]
        if day <= length:
            start = day_number(datetime(year, month, day or 1))
            periods.append((start, start + (1 if day else length)))
    return periods


def period_ago(question: str, asked: datetime | None) -> list[tuple[float, float]]:
    """The time meant by "two weeks ago", "last Friday" or "yesterday", from and until."""
    if asked is None:
        return []
    lowered, today = question.lower(), day_number(datetime(asked.year, asked.month, asked.day))
    if match := _AGO.search(lowered):
        unit = _UNIT_DAYS[match[2]]
        day = today - unit * (_COUNTS.get(match[1]) or int(match[1]))
        return [(day - unit // 4, day + 1 + unit // 4)]  # People round.
    if match := _LAST.search(lowered):
        weekday, days = ("sunday", 2) if match[1] == "weekend" else (match[1], 1)
        end = today + 1 - ((asked.weekday() - _WEEKDAYS.index(weekday)) % 7 or 7)
        return [(end - days, end)]
    return [(today - 1, today)] if "yesterday" in lowered else []
