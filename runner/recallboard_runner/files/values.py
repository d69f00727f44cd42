"""The value of one cell as text, a number, a yes or no, or a list."""

import json
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone

from recallboard_runner.files.notes import note
from recallboard_store.errors import InputError

_YES = {"true", "yes", "y", "t", "1", "1.0", "1,0", "correct", "right", "pass", "passed"}
_NO = {"false", "no", "n", "f", "0", "0.0", "0,0", "incorrect", "wrong", "fail", "failed"}
# What spreadsheets write for TRUE and FALSE in German, French, Spanish, Italian and Dutch.
_YES |= {"wahr", "vrai", "verdadero", "vero", "waar"}
_NO |= {"falsch", "faux", "falso", "onwaar"}
_NOT_KNOWN = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—", "\\n", "<na>"}
_DECORATION = re.compile(r"[\s\0'’$%]|usd$|^usd|ms$")
_DECIMAL = re.compile(r"\s*[+-]?\d+[.,]\d+\s*")
_WHOLE_WITH_POINT = re.compile(r"(?<=\d)\.0+$")
_ONE_GROUP = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True, slots=True)
class Formatted:
    """A workbook's cell that shows something other than its value, as 15% does for 0.15."""

    value: object
    shown: str

    def __str__(self) -> str:
        return self.shown


def stored(cell: object) -> object:
    return cell.value if isinstance(cell, Formatted) else cell


def is_unknown(value: object) -> bool:
    return (as_text(value) or "").casefold() in _NOT_KNOWN


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_text(value: object) -> str | None:
    if is_blank(value):
        return None
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value).strip("\0").strip()


def as_label(value: object) -> str | None:
    """An id or a category. pandas writes 7 as 7.0 in a column that has gaps."""
    text = as_text(value)
    if text and not text.isdigit() and isinstance(stored(value), int):
        text = as_text(stored(value))  # 1,234 is the id 1234, but 02134 keeps its zero.
    if text and _DECIMAL.fullmatch(text):
        return _WHOLE_WITH_POINT.sub("", text)
    return text and " ".join(unicodedata.normalize("NFC", text).split())


def is_decimal(value: object) -> bool:
    return isinstance(value, str) and _DECIMAL.fullmatch(value) is not None


def as_flag(value: object, place: str) -> bool | None:
    word = (as_text(value) or "").casefold()
    if word in _NOT_KNOWN:
        return None
    if word in _YES or word in _NO:
        return word in _YES
    raise InputError(f"{place}: '{word[:60]}' is neither yes nor no. Write true or false.")


def as_texts(value: object) -> list[str]:
    """A list, a list as JSON or Python prints it, or items between `;`, `|`, `,` or lines."""
    if isinstance(value, list):
        return [text for each in value if (text := as_text(each))]
    text = as_text(value) or ""
    if text.startswith("[") and text.endswith("]"):
        quoted = re.findall(r""""([^"]*)"|'([^']*)'""", text)
        return as_texts(["".join(each) for each in quoted] or text[1:-1])
    separator = next((each for each in "\n;|" if each in text), ",")
    return as_texts(text.split(separator))


def decimal_mark(values: Iterable[object]) -> str | None:
    """The decimal mark that a column's numbers show. None if they show none, or both."""
    marks = {_evident_mark(_bare(value)) for value in values if isinstance(value, str)} - {None}
    return marks.pop() if len(marks) == 1 else None


def as_number(value: object, place: str, mark: str | None = None) -> float | None:
    """`mark` settles numbers such as 1,234. A percentage comes back as a share of 1."""
    text = as_text(value) or ""
    if text.casefold() in _NOT_KNOWN:
        return None
    digits = _bare(text)
    mark = (_evident_mark(digits) or mark) if isinstance(value, str) else "."
    if mark is None and "," in digits and _ONE_GROUP.fullmatch(digits):
        raise InputError(
            f"{place}: the comma in '{text}' could mark decimals or thousands. "
            "Write numbers with a decimal point and no thousands separator."
        )
    try:
        number = _to_float(digits, mark or ".")
    except ValueError:
        raise InputError(f"{place}: '{text[:60]}' is not a number. Write it as 1234.5.") from None
    return number / 100 if text.endswith("%") else number


def _bare(text: str) -> str:
    return _DECORATION.sub("", unicodedata.normalize("NFKC", text).casefold()).replace("−", "-")


def _evident_mark(digits: str) -> str | None:
    marks: list[str] = re.findall(r"[.,]", digits)
    if not marks or _ONE_GROUP.fullmatch(digits):
        return None
    if len(marks) > 1 and len(set(marks)) == 1:
        return "," if marks[0] == "." else "."
    return marks[-1]


def _to_float(digits: str, mark: str) -> float:
    whole, _, fraction = digits.partition(mark)
    first, *groups = whole.split("," if mark == "." else ".")
    if groups and (len(groups[-1]) != 3 or any(len(group) not in (2, 3) for group in groups)):
        raise ValueError(digits)
    number = float("".join([first, *groups]) + (f".{fraction}" if fraction else ""))
    if not math.isfinite(number):
        raise ValueError(digits)
    return number


_YEAR_LAST = re.compile(r"(?<![\d:/.-])(\d{1,2}) ?([/.-]) ?(\d{1,2}) ?\2 ?(\d{4}|\d{2})(?!\d)")
_YEAR_FIRST = re.compile(r"(?<!\d)(\d{4}) ?[/.年-] ?(\d{1,2}) ?[/.月-] ?(\d{1,2})(?!\d)日?")
_NUMBER = re.compile(r"\d+([.,]\d+)?")
_WEEKDAY_IN_BRACKETS = re.compile(r"\([A-Za-z]+\.?\)")
_LONGEST = 100
_SPREADSHEET_DAY_ZERO = datetime(1899, 12, 30)
_UNIX_DAY_ZERO = datetime(1970, 1, 1, tzinfo=UTC)
_CLOCK = re.compile(
    r"\d\d?([:.]\d\d(:\d\d([.,]\d+)?)?|(?= ?[ap]m))( ?[ap]\.?m\.?)?[ A-Z]*([+-][\d:]+)?", re.I
)
# Hours ahead of UTC. Names that mean different zones in different countries are left out.
_ZONES = {"UTC": 0, "GMT": 0, "Z": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "KST": 9}
_ZONES |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}


class AmbiguousDateError(InputError):
    pass


@dataclass
class DateColumn:
    """Dates that are read one at a time, before it is known whether the day comes first."""

    day_first: bool | None = None
    guess: bool = True
    _shown: set[bool | None] = field(default_factory=set)
    _doubt: AmbiguousDateError | None = None

    def moment(
        self, values: Sequence[object], place: str, day: datetime | None = None
    ) -> datetime | None:
        """From whichever values hold the day and the time of day. `day` is the fallback."""
        clock = own = None
        for value in values:
            if (alone := time_of_day(value, place)) is not None:
                clock = alone
            elif own is None:
                own = self._parsed(value, place)
            elif own.time() == time():
                try:
                    own = self._parsed(value, place)
                except InputError:
                    note("Did not use a time column whose values are not times.")
        day = own or day
        if clock and not day:
            raise InputError(f"{place} has a time but no day. Add a column 'date'.")
        return datetime.combine(day, clock, clock.tzinfo or day.tzinfo) if clock and day else day

    def _parsed(self, value: object, place: str) -> datetime:
        self._shown.add(day_comes_first([value]))
        try:
            return parse_moment(value, place, self.day_first)
        except AmbiguousDateError as error:
            if not self.guess:
                raise
            self._doubt = self._doubt or error
            return parse_moment(value, place, True)

    def settle(self) -> bool:
        """Call at the end of the file. False means that it must be read again."""
        doubt, self._doubt, shown = self._doubt, None, self._shown - {None}
        if doubt and len(shown) != 1:
            raise doubt
        self.day_first = shown.pop() if doubt else self.day_first
        return not doubt or bool(self.day_first)


def day_comes_first(values: Iterable[object]) -> bool | None:
    """The order that a file's dates show, as 25/03/2024 does. None if they show none, or both."""
    shown = set()
    for value in values:
        if isinstance(value, str) and (match := _YEAR_LAST.search(value)):
            shown.add(_evident_order(match))
    shown.discard(None)
    return shown.pop() if len(shown) == 1 else None


def parse_date(value: object, place: str, day_first: bool | None = None) -> datetime:
    """The time of day as it was written, without its zone."""
    return parse_moment(value, place, day_first).replace(tzinfo=None)


def time_of_day(value: object, place: str) -> time | None:
    """None unless the value is a time without a date, such as 14:30."""
    if isinstance(value, time):
        return value
    if isinstance(value, str) and _CLOCK.fullmatch(text := " ".join(value.split())):
        text = re.sub(r"^(\d+)\.", r"\1:", text)
        return parse_moment(f"2000-01-01 {text}", place).timetz()
    return None


def parse_moment(value: object, place: str, day_first: bool | None = None) -> datetime:
    """`place` names the file and row. `day_first` settles dates such as 03/04/2024."""
    try:
        if isinstance(value, datetime):
            return value
        if isinstance(value, date):
            return datetime(value.year, value.month, value.day)
        text = " ".join(str(value).split()).removeprefix("'")
        if len(text) > _LONGEST:
            raise ValueError(text)
        if _NUMBER.fullmatch(text):
            return _from_number(float(text.replace(",", ".")))
        return _from_text(text, place, day_first)
    except (ValueError, OverflowError):
        raise InputError(
            f"{place}: '{str(value)[:_LONGEST]}' is not a date with a day, month and year. "
            "Write it as 2024-03-25 or 2024-03-25 14:30."
        ) from None


def _evident_order(match: re.Match[str]) -> bool | None:
    first, second = int(match[1]), int(match[3])
    if first > 12 or second > 12:
        return first > 12
    # Nobody writes the month first with dots.
    return True if match[2] == "." else None


def _from_number(number: float) -> datetime:
    if 10_000 <= number < 100_000:
        return _SPREADSHEET_DAY_ZERO + timedelta(seconds=round(number * 86_400))
    if 1900_01_01 <= number <= 2200_01_01:
        return datetime.strptime(str(int(number)), "%Y%m%d")
    for per_second in (1, 1e3, 1e6, 1e9):
        if 1e8 <= number / per_second < 1e10:
            return _UNIX_DAY_ZERO + timedelta(seconds=number / per_second)
    raise ValueError(number)


def _from_text(text: str, place: str, day_first: bool | None) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        pass
    text = _WEEKDAY_IN_BRACKETS.sub("", text)
    if match := _YEAR_FIRST.search(text):
        day = date(*map(int, match.groups()))
    elif match := _YEAR_LAST.search(text):
        day = _year_last(match, place, day_first)
    else:
        return _spelled_out(text)
    # The library sees only ISO order, so it never has to guess.
    return _spelled_out(text.replace(match[0], day.isoformat()))


def _year_last(match: re.Match[str], place: str, day_first: bool | None) -> date:
    first, second = int(match[1]), int(match[3])
    year = datetime.strptime(match[4], "%y" if len(match[4]) == 2 else "%Y").year
    if (evident := _evident_order(match)) is not None:
        day_first = evident
    if day_first is None and first != second:
        raise AmbiguousDateError(
            f"{place}: '{match[0]}' could have the day or the month first, and the file's other "
            "dates do not settle it. Write the dates year first, as in 2024-03-25."
        )
    return date(year, second, first) if day_first else date(year, first, second)


def _spelled_out(text: str) -> datetime:
    from dateutil import parser

    # The library takes GMT+2 for two hours behind.
    text = re.sub(r"(GMT|UTC) ?(?=[+-]\d)", "", text)
    # A part that the text lacks comes from the default, so two defaults expose it.
    one, other = (
        parser.parse(text, default=default, tzinfos=_zone)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
    )
    if one != other:
        raise ValueError(text)
    return datetime.combine(one.date(), one.timetz())


def _zone(name: str | None, seconds: int | None) -> timezone | None:
    if seconds is None and name in _ZONES:
        seconds = _ZONES[name] * 3600
    return None if seconds is None else timezone(timedelta(seconds=seconds))
