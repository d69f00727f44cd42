"""A table's headings, matched to a reader's fields, and its cells as text, numbers or dates."""

import json
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from functools import lru_cache
from statistics import fmean
from typing import Any, TypeVar

from recallboard_store.errors import InputError

# With what spreadsheets write for TRUE and FALSE in German, French, Spanish, Italian and Dutch.
_YES = "true yes y t 1 1.0 1,0 correct right pass passed wahr vrai verdadero vero waar"
_NO = "false no n f 0 0.0 0,0 incorrect wrong fail failed falsch faux falso onwaar"
_FLAGS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)
_NOT_KNOWN = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—", "\\n", "<na>"}
_DECORATION = re.compile(r"[\s\0'’$%]|usd$|^usd|ms$")
_NUMBERS = {
    ".": re.compile(r"[+-]?([1-9]\d{0,2}(,\d{2,3})*,\d{3}|\d*)(\.\d*)?(e[+-]?\d+)?"),
    ",": re.compile(r"[+-]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d*)?(e[+-]?\d+)?"),
}
_DIGITS = re.compile(r"\d+([.,]\d+)?")
_YEAR_LAST = re.compile(r"(?<![\d:/.-])(\d{1,2}) ?([/.-]) ?(\d{1,2}) ?\2 ?(\d{4}|\d{2})(?!\d)")
_YEAR_FIRST = re.compile(r"(?<!\d)(\d{4}) ?[/.年] ?(\d{1,2}) ?[/.月] ?(\d{1,2})(?!\d)日?")
_CLOCK = re.compile(
    r"\d\d?([:.]\d\d(:\d\d([.,]\d+)?)?|(?= ?[ap]m))( ?[ap]\.?m\.?)?[ A-Z]*([+-][\d:]+)?", re.I
)
# A weekday in brackets, and the GMT of GMT+2, which dateutil takes for two hours behind.
_MISLEADING = re.compile(r"\([A-Za-z]+\.?\)|(GMT|UTC) ?(?=[+-]\d)")
# Hours ahead of UTC. Names that mean different zones in different countries are left out.
_ZONES = {"UTC": 0, "GMT": 0, "Z": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "KST": 9}
_ZONES |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}


class Formatted(float):
    """A workbook's number that the sheet shows in another form, as it shows 0.15 as 15%."""


class AmbiguousDateError(InputError):
    pass


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_text(value: object) -> str | None:
    if isinstance(value, str):
        return value.strip("\0").strip() or None
    if is_blank(value):
        return None
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def as_label(value: object) -> str | None:
    """An id or a category. pandas writes 7 as 7.0 in a column that has gaps."""
    text = re.sub(r"^([+-]?\d+)\.0+$", r"\1", as_text(value) or "")
    return " ".join(unicodedata.normalize("NFC", text).split()) or None


def as_flag(value: object, place: str) -> bool | None:
    word = (as_text(value) or "").casefold()
    if word not in _FLAGS and word not in _NOT_KNOWN:
        raise InputError(f"{place}: '{word[:60]}' is neither yes nor no. Write true or false.")
    return _FLAGS.get(word)


def as_texts(value: object) -> list[str]:
    """A list, a list as JSON or Python prints it, or items between `;`, `|`, `,` or lines."""
    if not isinstance(value, list):
        text, quoted = as_text(value) or "", []
        if text.startswith("[") and text.endswith("]"):
            text, quoted = text[1:-1], re.findall(r""""([^"]*)"|'([^']*)'""", text)
        separator = next((each for each in "\n;|" if each in text), ",")
        value = ["".join(each) for each in quoted] or text.split(separator)
    return list(filter(None, map(as_text, value)))


def _readings(text: str) -> dict[str, float]:
    """The number under each decimal mark that fits it."""
    digits = _DECORATION.sub("", unicodedata.normalize("NFKC", text).casefold()).replace("−", "-")
    found = {}
    for mark, thousands in (".,", ",."):
        if len(digits) < 40 and _NUMBERS[mark].fullmatch(digits):
            with suppress(ValueError):
                found[mark] = float(digits.replace(thousands, "").replace(mark, "."))
    return {mark: number for mark, number in found.items() if math.isfinite(number)}


def decimal_mark(values: Iterable[object]) -> str | None:
    """The decimal mark that some numbers show. None if they show none, or both."""
    texts = (value for value in values if isinstance(value, str) and len(value) < 40)
    marks = {next(iter(each)) for each in map(_readings, texts) if len(each) == 1}
    return marks.pop() if len(marks) == 1 else None


def as_number(value: object, place: str, mark: str | None = None) -> float | None:
    """`mark` settles numbers such as 1,234. A percentage comes back as a share of 1."""
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e30:
        return float(value)
    text = as_text(value) or ""
    if text.casefold() in _NOT_KNOWN:
        return None
    if not (readings := _readings(text)):
        raise InputError(f"{place}: '{text[:60]}' is not a number. Write it as 1234.5.")
    if len(readings) > 1 and "," in text and not mark:
        raise InputError(
            f"{place}: the comma in '{text}' could mark decimals or thousands. "
            "Write numbers with a decimal point and no thousands separator."
        )
    mark = mark if mark in readings else next(iter(readings))
    return readings[mark] / 100 if text.endswith("%") else readings[mark]


def number_in(value: object) -> float | None:
    """For telling what a cell holds, so nothing is refused."""
    with suppress(InputError):
        return None if isinstance(value, bool | list | dict) else as_number(value, "", ".")
    return None


def adds_up(value: object, above: Iterable[object]) -> bool:
    """Whether it is the sum or the rounded mean of two or more numbers, or of yeses and noes."""
    texts = [text.casefold() for text in map(as_text, above) if text]
    parts = [_FLAGS.get(text) or number_in(text) or 0 for text in texts]
    if (figure := number_in(value)) is None or len(parts) < 2:
        return False
    return math.isclose(figure, sum(parts)) or math.isclose(figure, fmean(parts), rel_tol=0.01)


def day_comes_first(values: Iterable[object]) -> bool | None:
    """The order that some dates show, as 25/03/2024 does. None if they show none, or both."""
    shown = {
        int(found[3]) <= 12
        for value in values
        if isinstance(value, str) and (found := _YEAR_LAST.search(value))
        # Nobody writes the month first with dots.
        if int(found[1]) > 12 or int(found[3]) > 12 or found[2] == "."
    }
    return shown.pop() if len(shown) == 1 else None


def parse_date(value: object, place: str, day_first: bool | None = None) -> datetime:
    """The time of day as it was written, without its zone."""
    return parse_moment(value, place, day_first).replace(tzinfo=None)


def parse_moment(value: object, place: str, day_first: bool | None = None) -> datetime:
    """`place` names the file and row. `day_first` settles dates such as 03/04/2024."""
    if isinstance(value, date):
        return value if isinstance(value, datetime) else datetime.combine(value, time())
    text = " ".join(str(value)[:100].split()).removeprefix("'")
    try:
        if _DIGITS.fullmatch(text):
            return _from_number(float(text.replace(",", ".")))
        with suppress(ValueError):
            return datetime.fromisoformat(text)
        return _from_words(text, place, day_first)
    except (ValueError, OverflowError):
        raise InputError(
            f"{place}: '{text}' is not a date with a day, month and year. "
            "Write it as 2024-03-25 or 2024-03-25 14:30."
        ) from None


def _from_number(number: float) -> datetime:
    """A spreadsheet's day number, 20240325, or Unix time in seconds to nanoseconds."""
    if 10_000 <= number < 100_000:
        return datetime(1899, 12, 30) + timedelta(seconds=round(number * 86_400))
    if 1900_01_01 <= number <= 2200_01_01:
        return datetime.strptime(str(int(number)), "%Y%m%d")
    for per_second in (1, 1e3, 1e6, 1e9):
        if 1e8 <= number / per_second < 1e10:
            return datetime.fromtimestamp(number / per_second, UTC)
    raise ValueError(number)


def _from_words(text: str, place: str, day_first: bool | None) -> datetime:
    from dateutil.parser import parse

    text, order = _YEAR_FIRST.sub(r"\1-\2-\3 ", _MISLEADING.sub("", text)), None
    if (found := _YEAR_LAST.search(text)) and int(found[1]) != int(found[3]):
        order = day_first if (own := day_comes_first([text])) is None else own
        if order is None:
            raise AmbiguousDateError(
                f"{place}: '{found[0]}' could have the day or the month first, and the file's "
                "other dates do not settle it. Write the dates year first, as in 2024-03-25."
            )
    # A part that the text lacks comes from the default, so two defaults expose it.
    one, other = (
        parse(text, default=default, dayfirst=bool(order), tzinfos=_zone)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
    )
    if one != other:
        raise ValueError(text)
    return datetime.combine(one.date(), one.timetz())


def _zone(name: str | None, seconds: int | None) -> timezone | None:
    if seconds is None and name in _ZONES:
        seconds = _ZONES[name] * 3600
    return None if seconds is None else timezone(timedelta(seconds=seconds))


def moment_of(
    values: Iterable[object], place: str, day_first: bool | None, day: datetime | None = None
) -> datetime | None:
    """From cells that hold a day, a time of day, or both. `day` serves if none has a day."""
    clock = own = None
    for value in values:
        if isinstance(value, time):
            clock = value
        elif isinstance(value, str) and _CLOCK.fullmatch(text := " ".join(value.split())):
            text = re.sub(r"^(\d+)\.", r"\1:", text)
            clock = parse_moment(f"2000-01-01 {text}", place).timetz()
        elif own is None:
            own = parse_moment(value, place, day_first)
        elif own.time() == time():
            with suppress(InputError):  # A column named `time` may hold a duration.
                own = parse_moment(value, place, day_first)
    day = own or day
    if clock and not day:
        raise InputError(f"{place} has a time but no day. Add a column 'date'.")
    return datetime.combine(day, clock, clock.tzinfo or day.tzinfo) if clock and day else day


Heading = TypeVar("Heading", bound=str)
# For each field, the headings that are accepted for it, best first. `()` means its own name.
Columns = Mapping[str, Sequence[str]]

_NOT_PART_OF_A_NAME = re.compile(r"[\W_]+")


def keyword(text: str) -> str:
    """The same for every way to type one word."""
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".")


def folded(name: object) -> str:
    """`Question ID`, `question_id` and `questionId` are one name."""
    text = "" if name is None else str(name)
    return _folded(text) if len(text) < 64 else _folded.__wrapped__(text)


@lru_cache(4096)
def _folded(text: str) -> str:
    return _NOT_PART_OF_A_NAME.sub("", keyword(text))


def matching(headings: Collection[Heading], accepted: Iterable[str]) -> list[Heading]:
    """The headings that are accepted, best first."""
    named = [(folded(each), each) for each in headings]
    return [each for one in map(folded, accepted) for name, each in named if name == one]


def match(headings: Collection[str], columns: Columns) -> dict[str, list[str]]:
    """The fields that are present, each with its headings."""
    found = {name: matching(headings, accepted or [name]) for name, accepted in columns.items()}
    return {name: present for name, present in found.items() if present}


def flattened(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A field inside an object has the heading `outer.inner`."""
    for key, value in record.items():
        yield f"{prefix}{key}", value
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")


def listed(headings: Iterable[str]) -> str:
    return ", ".join(each[:40] for each in list(headings)[:30]) or "none"


def parse_columns(pairs: Iterable[str]) -> dict[str, str]:
    """From `--column FIELD=HEADING`. An empty heading says that the file has no such column."""
    columns = {}
    for pair in pairs:
        name, equals, heading = map(str.strip, pair.partition("="))
        if not equals:
            raise InputError(f"Cannot read --column {pair}. Give FIELD=HEADING.")
        columns[name] = heading
    return columns
