"""Readers for files as people save them. Every fault is an InputError: file, place and cause."""

import codecs
import gzip
import io
import json
import math
import os
import re
import tomllib
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile

import orjson

from recallboard_store.errors import InputError

# docs/reference/files.md lists the limits. Sizes count after unpacking.
MEGABYTE = 1024 * 1024
WINDOW = 8 * MEGABYTE
RECORD_BYTES = 256 * MEGABYTE
# Counted by commas and brackets. A value takes up to 100 bytes, however short its text is.
RECORD_VALUES = 16_000_000
# As deep as orjson writes, so that whatever is read can be stored.
NESTING_LEVELS = 254

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_GZIP = b"\x1f\x8b"
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or an Office document",
    b"PAR1": "a Parquet file",
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office document",
    b"%PDF-": "a PDF",
    b"version https://git-lfs": "a Git LFS pointer (`git lfs pull` fetches the real file)",
}
# Python writes NaN and Infinity for values that are missing. Streaming parsers refuse both.
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)
# Files joined with `cat` have a byte order mark at each seam.
_SPACE = re.compile(r"[ \t\n\ufeff]*")
_AFTER_ELEMENT = re.compile(r"\s*(?:,\s*|(?=\]))")
# An opening bracket, unless it begins the first of several lines that are each an array.
_ARRAY = re.compile(r"[\s\ufeff]*\[(?![^\n]*\][ \t]*\n\s*\[)\s*")
_ESCAPE = re.compile(rb"\\.")
_ALL_BUT_MARKS = bytes(set(range(256)) - set(b'"{}'))


class NothingFoundError(InputError):
    """The file is sound, but is empty, has no rows or lacks a column that is needed."""


def past_limit(place: object, limit: str) -> InputError:
    return InputError(
        f"{place} is over the limit of {limit}. Check that it is the right file, or split it."
    )


def empty_file(path: Path) -> InputError:
    return NothingFoundError(f"{path} is empty. Check that it is the right file, and was saved.")


@contextmanager
def open_bytes(path: Path, *, unpack: bool = True) -> Iterator[Any]:
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if unpack and file.peek(2)[:2] == _GZIP else file
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile, BadZipFile) as error:
        raise InputError(f"{path} is truncated or damaged ({error}). Copy it again.") from error
    except OSError as error:
        cause = "it is a folder" if path.is_dir() else error.strerror or error
        raise InputError(f"Cannot read {path}: {cause}.") from error


def is_gzipped(path: Path) -> bool:
    with open_bytes(path, unpack=False) as file:
        return bool(file.read(2) == _GZIP)


def byte_chunks(path: Path, limit: float = math.inf, *, unpack: bool = True) -> Iterator[bytes]:
    with open_bytes(path, unpack=unpack) as file:
        while chunk := file.read(MEGABYTE):
            if file.tell() > limit:
                raise past_limit(path, f"{limit // MEGABYTE:,.0f} MB")
            yield chunk


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """Excel saves CSV this way. Its accents stand among ASCII, unlike other code pages' letters."""
    assert isinstance(error, UnicodeDecodeError)
    following = error.object[error.start : error.start + 4].ljust(4)
    if error.encoding != "utf-8" or min(following) > 127:
        raise error
    return error.object[error.start : error.end].decode("cp1252"), error.end


codecs.register_error("windows-1252", _as_windows_1252)


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """Every kind of line ending reads as a line feed."""
    with open_bytes(path) as file:
        start = file.peek(32)
        for signature in filter(start.startswith, _NOT_TEXT):
            raise InputError(f"{path} is {_NOT_TEXT[signature]}, but a text file is needed here.")
        try:
            # Not a statistical detector: those take some short, valid UTF-8 for UTF-16.
            yield io.TextIOWrapper(file, json.detect_encoding(start), "windows-1252")
        except UnicodeError as error:
            raise InputError(
                f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8."
            ) from error


def read_text(path: Path, limit: int = 64 * MEGABYTE, *, empty_ok: bool = False) -> str:
    with open_text(path) as file:
        text = file.read(limit + 1)
    if len(text) > limit:
        raise past_limit(path, f"{limit // MEGABYTE} MB")
    if not empty_ok and not text.strip():
        raise empty_file(path)
    return text


def load_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, MEGABYTE)
    try:
        return dict(storable(tomllib.loads(text)))
    except RecursionError:
        raise past_limit(path, f"{NESTING_LEVELS} levels of nesting") from None
    except ValueError as error:
        hint = "Text needs straight quotes, and a Windows path needs single ones."
        raise InputError(f"{path} is not valid TOML: {error}. {hint}") from error


def storable(value: Any, level: int = 1) -> Any:
    """Without halved emoji and integers beyond 64 bits. Raises RecursionError if too deep."""
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if not isinstance(value, list | dict):
        return str(value) if isinstance(value, int) and not -(2**63) <= value < 2**64 else value
    if level > NESTING_LEVELS:
        raise RecursionError
    if isinstance(value, list):
        return [storable(each, level + 1) for each in value]
    return {storable(key): storable(each, level + 1) for key, each in value.items()}


def data_files(folder: Path, suffixes: Sequence[str]) -> list[Path]:
    """The folder's files with one of the suffixes, gzipped or not, in natural order."""
    # Without hidden files, and the lock files of open spreadsheets.
    files = (each for each in folder.iterdir() if not each.name.startswith((".", "~$")))
    named = (each for each in files if each.name.lower().removesuffix(".gz").endswith((*suffixes,)))
    return in_natural_order(filter(Path.is_file, named))


def bare_name(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def in_natural_order(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)))


@contextmanager
def working_in(folder: Path | str | None) -> Iterator[None]:
    """Like `contextlib.chdir`, but either folder may be gone: a run outlives where it began."""
    before = Path.cwd()
    if folder and Path(folder).is_dir():
        os.chdir(folder)
    try:
        yield
    finally:
        with suppress(FileNotFoundError):
            os.chdir(before)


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


def count_objects(path: Path, most: int) -> int:
    """A JSON file's outermost objects, counted without parsing it. It stops soon after `most`.

    It also stops at a record of over a megabyte: a file cannot hold very many of those.
    """
    count, depth, rest = 0, 0, b""
    with open_text(path) as file:
        while count <= most and (text := file.read(MEGABYTE)):
            plain = _ESCAPE.sub(b"", rest + text.encode())
            pieces = plain.translate(None, _ALL_BUT_MARKS).replace(b'""', b"").split(b'"')
            # The next part may begin within a string, and within an escape.
            rest = b"" if len(pieces) % 2 else b'"\\' if plain.endswith(b"\\") else b'"'
            steps = (1 if brace == ord("{") else -1 for brace in b"".join(pieces[::2]))
            depths = list(accumulate(steps, initial=depth))
            if not (ended := depths[1:].count(0)):
                break
            count, depth = count + ended, depths[-1]
    return count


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
