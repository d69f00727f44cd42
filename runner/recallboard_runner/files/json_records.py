"""JSON and JSONL, record by record, so that a dataset of gigabytes never stands whole in memory."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from recallboard_runner.files.text import (
    MEGABYTE,
    NESTING_LEVELS,
    empty_file,
    open_text,
    past_limit,
    storable,
)
from recallboard_store.errors import InputError

WINDOW = 8 * MEGABYTE
RECORD_BYTES = 256 * MEGABYTE
# Counted by commas and brackets. A value takes up to 100 bytes, however short its text is.
RECORD_VALUES = 16_000_000

# Python writes NaN and Infinity for values that are missing. Streaming parsers refuse both.
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)
# Files joined with `cat` have a byte order mark at each seam.
_SPACE = re.compile(r"[ \t\n\ufeff]*")
_AFTER_ELEMENT = re.compile(r"\s*(?:,\s*|(?=\]))")
# An opening bracket, unless it begins the first of several lines that are each an array.
_ARRAY = re.compile(r"[\s\ufeff]*\[(?![^\n]*\][ \t]*\n\s*\[)\s*")


def load_json(path: Path) -> Any:
    """The file's one JSON value."""
    (_, value), *others = numbered_records(path, elements=False)
    if others:
        raise InputError(f"{path}, line {others[0][0]}: the file must hold one JSON value only.")
    return value


def iter_records(path: Path) -> Iterator[Any]:
    """The elements of a top-level array, or the lines of JSONL. A lone object is one record."""
    return (record for _, record in numbered_records(path))


def numbered_records(path: Path, *, elements: bool = True) -> Iterator[tuple[int, Any]]:
    """As `iter_records`, each with the line that it starts on."""
    with open_text(path) as file:
        text = file.read(WINDOW)
        if not text.strip():
            raise empty_file(path)
        ended, array = len(text) < WINDOW, elements and _ARRAY.match(text)
        at = _past(_ARRAY if array else _SPACE, text, 0)
        line = 1 + text.count("\n", 0, at)
        while not (text.startswith("]", at) if array else ended and at == len(text)):
            try:
                value, end = _DECODER.raw_decode(text, at)
                end = _past(_AFTER_ELEMENT if array else _SPACE, text, end)
                if ended or end < len(text):
                    yield line, _checked(value)
                    line, at = line + text.count("\n", at, end), end
                    continue
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or _is_last_token(text, error.pos)
                if ended or not cut:
                    cause = "the file ends too soon, so it may be truncated" if cut else error.msg
                    place = f"{path}, line {line + text.count(chr(10), at, error.pos)}"
                    raise InputError(f"{place}: not valid JSON ({cause}).") from None
            except (RecursionError, ValueError):
                limit = f"{NESTING_LEVELS} levels of nesting, or of 4,300 digits in a number"
                raise past_limit(f"{path}, line {line}", limit) from None
            text, at = text[at:], 0
            if len(text) > RECORD_BYTES:
                raise past_limit(f"{path}, line {line}", f"{RECORD_BYTES // MEGABYTE} MB a record")
            size = max(WINDOW, min(4 * len(text), RECORD_BYTES + 1), len(text) + 1)
            text += file.read(size - len(text))
            ended = len(text) < size
            if len(text) > RECORD_VALUES and sum(map(text.count, ",[{")) > RECORD_VALUES:
                raise past_limit(f"{path}, line {line}", f"{RECORD_VALUES:,} values a record")
        if array and (text[at + 1 :] + file.read(WINDOW)).strip():
            raise InputError(f"{path}, line {line}: not valid JSON (there is more after the list).")


def _past(pattern: re.Pattern[str], text: str, at: int) -> int:
    if match := pattern.match(text, at):
        return match.end()
    raise json.JSONDecodeError("Expecting ',' or ']'", text, _past(_SPACE, text, at))


def _is_last_token(text: str, at: int) -> bool:
    """Whether the fault is a number, word or escape that the end of the text cut off."""
    return len(text) - at <= 32 and not re.search(r"[\]}\n]", text[at:])


def _checked(value: Any) -> Any:
    try:
        orjson.dumps(value)  # It finds what cannot be stored far faster than a walk would.
    except orjson.JSONEncodeError:
        return storable(value)
    return value
