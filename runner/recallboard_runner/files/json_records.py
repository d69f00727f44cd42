"""JSON and JSONL, whole or record by record in flat memory."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from recallboard_runner.files import text as limits
from recallboard_runner.files.text import empty_file, read_text, text_chunks
from recallboard_store.errors import InputError

# Python writes NaN and Infinity for values that are missing, though JSON has neither.
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)
# Files joined with `cat` have a byte order mark at each seam.
_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_ARRAY_PER_LINE = re.compile(r"\[[^\n]*\][ \t\r]*\n\s*\[")
_SURROGATE = re.compile("[\ud800-\udfff]")
# A number, word or escape that the end of the buffer cut off lies within this many characters.
_TOKEN_LENGTH = 16


def load_json(path: Path) -> Any:
    """The file's one JSON value."""
    scanner = _Scanner(path, iter([read_text(path)]))
    scanner.peek()
    value = scanner.value()
    scanner.expect_end()
    return value


def iter_records(path: Path) -> Iterator[Any]:
    """The elements of a top-level array, or the lines of JSONL. A lone object is one record."""
    return (record for _, record in numbered_records(path))


def numbered_records(path: Path) -> Iterator[tuple[int, Any]]:
    """As `iter_records`, each with the line that it starts on."""
    scanner = _Scanner(path, text_chunks(path))
    if not scanner.peek():
        raise empty_file(path)
    if scanner.peek() != "[" or scanner.at_array_per_line():
        while scanner.peek():
            yield scanner.line(), scanner.value()
        return
    scanner.take("[")
    while scanner.peek() != "]":
        yield scanner.line(), scanner.value()
        if scanner.peek() != "]":
            scanner.take(",")
    scanner.take("]")
    scanner.expect_end()


class _Scanner:
    """Runs the standard library's C decoder over a sliding window of text."""

    def __init__(self, path: Path, chunks: Iterator[str]) -> None:
        self._path = path
        self._chunks = chunks
        self._text = ""
        self._at = 0
        self._ended = False
        self._longest = 0
        self._line = 1
        self._counted_to = 0
        self._column_offset = 0

    def peek(self) -> str:
        """The next character after any space; empty at the end of the file."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._at = space.end() if space else self._at
            if self._at < len(self._text) or self._ended:
                return self._text[self._at : self._at + 1]
            self._fill(1)

    def take(self, character: str) -> None:
        if self.peek() != character:
            raise self._malformed(f"Expecting '{character}'", self._at)
        self._at += 1

    def expect_end(self) -> None:
        if self.peek():
            raise InputError(
                f"{self._path}, line {self.line()}: there is more after the JSON value. "
                "The file must hold one value."
            )

    def at_array_per_line(self) -> bool:
        self._fill(8 * limits.MEGABYTE)
        return _ARRAY_PER_LINE.match(self._text, self._at) is not None

    def line(self) -> int:
        self._line += self._text.count("\n", self._counted_to, self._at)
        self._counted_to = self._at
        return self._line

    def value(self) -> Any:
        # Records tend to be alike, so a window of the longest so far seldom needs a second try.
        wanted = self._longest + self._longest // 4
        while True:
            self._fill(wanted)
            edge = len(self._text) - _TOKEN_LENGTH
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
                if self._ended or end <= edge:
                    break
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos > edge
                if self._ended or not cut:
                    raise self._malformed(error.msg, error.pos) from None
            except RecursionError:
                raise self._too_deep() from None
            except ValueError:
                raise self._malformed("A number has thousands of digits", self._at) from None
            held = len(self._text) - self._at
            if held > limits.RECORD_BYTES and wanted > limits.RECORD_BYTES:
                raise InputError(
                    f"{self._path}, line {self.line()}: one record is over the limit of "
                    f"{limits.megabytes(limits.RECORD_BYTES)}. Split it into several."
                )
            wanted = max(held + 1, min(4 * held, limits.RECORD_BYTES + 1))
        value = self._storable(value)
        self._longest = max(self._longest, end - self._at)
        self._at = end
        return value

    def _fill(self, wanted: int) -> None:
        held = len(self._text) - self._at
        if held >= wanted or self._ended:
            return
        self.line()
        self._column_offset = self._column(self._at) - 1
        parts = [self._text[self._at :]]
        while held < wanted and not self._ended:
            chunk = next(self._chunks, None)
            self._ended = chunk is None
            parts.append(chunk or "")
            held += len(parts[-1])
        self._text, self._at, self._counted_to = "".join(parts), 0, 0

    def _column(self, position: int) -> int:
        line_start = self._text.rfind("\n", 0, position)
        return position - line_start + (self._column_offset if line_start < 0 else 0)

    def _storable(self, value: Any) -> Any:
        # orjson finds deep nesting, huge integers and halved emoji far faster than a walk would.
        try:
            orjson.dumps(value)
        except orjson.JSONEncodeError:
            return self._mended(value, 1)
        return value

    def _mended(self, value: Any, level: int) -> Any:
        if isinstance(value, str):
            return _SURROGATE.sub("\ufffd", value)
        if isinstance(value, int) and not -(2**63) <= value < 2**64:
            return str(value)
        if not isinstance(value, list | dict):
            return value
        if level > limits.NESTING_LEVELS:
            raise self._too_deep()
        if isinstance(value, list):
            return [self._mended(each, level + 1) for each in value]
        return {self._mended(key, level): self._mended(value[key], level + 1) for key in value}

    def _too_deep(self) -> InputError:
        return InputError(
            f"{self._path}, line {self.line()}: the JSON is nested more than "
            f"{limits.NESTING_LEVELS} levels deep. Check that it is the right file."
        )

    def _malformed(self, cause: str, position: int) -> InputError:
        self._at = position
        place = f"{self._path}, line {self.line()}, column {self._column(position)}"
        rest = self._text[position : position + 2 * _TOKEN_LENGTH]
        in_last_token = len(rest) <= _TOKEN_LENGTH and not re.search(r"[\]}\n]", rest)
        if self._ended and (in_last_token or cause.startswith("Unterminated")):
            return InputError(
                f"{place}: the file ends in the middle of its JSON, so it is truncated or is not "
                "JSON. Download or save it again."
            )
        cause = cause.removesuffix(" at")
        return InputError(
            f"{place}: not valid JSON ({cause[0].lower()}{cause[1:]}). Correct the file there."
        )
