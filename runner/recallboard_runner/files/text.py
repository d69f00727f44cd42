"""Sizes past which a file is refused. docs/reference/files.md lists them."""

import codecs
import gzip
import math
import os
import re
import tomllib
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from recallboard_store.errors import InputError

MEGABYTE = 1024 * 1024

# A file that is read whole, after decompression. JSON arrays and JSONL stream, so have no limit.
WHOLE_FILE_BYTES = 512 * MEGABYTE
RECORD_BYTES = 256 * MEGABYTE
SETTINGS_BYTES = 1 * MEGABYTE
# As deep as orjson writes, so that whatever is read can be stored.
NESTING_LEVELS = 254
TABLE_COLUMNS = 2_000
TABLE_ROWS = 2_000_000


def megabytes(size: float) -> str:
    return f"{size // MEGABYTE:,.0f} MB"


CHUNK_BYTES = MEGABYTE
_GZIP = b"\x1f\x8b"


def byte_chunks(path: Path, limit: float = math.inf, *, unpack: bool = True) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            packed = unpack and file.peek(2).startswith(_GZIP)
            stream = gzip.GzipFile(fileobj=file) if packed else file
            while chunk := stream.read(CHUNK_BYTES):
                if stream.tell() > limit:
                    raise too_large(path, limit)
                yield chunk
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(
            f"{path} is a truncated or damaged gzip file ({error}). Download or copy it again."
        ) from error
    except OSError as error:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give the path of a file.") from error
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error


def is_gzipped(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(2) == _GZIP
    except OSError:
        return False  # Whoever reads the file says why it cannot be read.


def too_large(path: Path, limit: float) -> InputError:
    return InputError(
        f"{path} holds more than {megabytes(limit)}, the limit for this kind of file. "
        "Check that it is the right file, or split it."
    )


def read_bytes(path: Path) -> bytes:
    return b"".join(byte_chunks(path, WHOLE_FILE_BYTES))


# UTF-32 comes first because its little-endian mark begins like that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_LINE_END = re.compile(r"\r\n?|\n")
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x19]")
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or an Office document",
    b"PAR1": "a Parquet file",
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office document",
    b"%PDF-": "a PDF",
    b"version https://git-lfs": "a Git LFS pointer (`git lfs pull` fetches the real file)",
}


def read_text(path: Path, limit: int = WHOLE_FILE_BYTES) -> str:
    """The whole file, with every kind of line ending as a line feed."""
    text = "".join(text_chunks(path, limit)).lstrip("\ufeff")
    if not text or text.isspace():
        raise empty_file(path)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Path) -> list[str]:
    """As `read_text`, in lines. One emoji would make a single string take four times the space."""
    lines: list[str] = []
    rest = ""
    for chunk in text_chunks(path, WHOLE_FILE_BYTES):
        text = rest + chunk if lines or rest else chunk.lstrip("\ufeff")
        # A last carriage return may be half of a line ending.
        held = "\r" * text.endswith("\r")
        *whole, rest = _LINE_END.split(text.removesuffix(held))
        lines += [f"{line}\n" for line in whole]
        rest += held
    lines += [rest.replace("\r", "\n")] if rest else []
    if all(map(str.isspace, lines)):
        raise empty_file(path)
    return lines


def empty_file(path: Path) -> InputError:
    return InputError(f"{path} is empty. Check that it is the right file, and that it was saved.")


def text_chunks(path: Path, limit: float = math.inf) -> Iterator[str]:
    """The file piece by piece, with its line endings as they are."""
    decoder: codecs.IncrementalDecoder | None = None
    encoding: str | None = None
    position = 0
    try:
        for chunk, following in pairwise(chain(byte_chunks(path, limit), [b""])):
            if position == 0:
                encoding = _evident_encoding(path, chunk)
            # ASCII fits both remaining encodings, so the choice waits for the first other byte.
            if encoding is None and not chunk.isascii():
                encoding = _utf8_or_windows(chunk + following)
            if encoding and decoder is None:
                decoder = codecs.getincrementaldecoder(encoding)()
            yield decoder.decode(chunk) if decoder else chunk.decode("ascii")
            position += len(chunk)
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}, byte {position + error.start:,}: this is not valid {encoding} text. The file "
            "is damaged or in another encoding. Save it as UTF-8."
        ) from error
    if decoder and decoder.getstate()[0]:
        raise InputError(
            f"{path} is truncated: it ends inside a character. Download or copy it again."
        )


def _evident_encoding(path: Path, start: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    for signature, kind in _NOT_TEXT.items():
        if start.startswith(signature):
            raise InputError(f"{path} is {kind}, but a text file is needed here.")
    sample = start[:512]
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    # Latin letters and punctuation in UTF-16 leave a zero in every other byte.
    if max(even, odd) > len(sample) / 10 and min(even, odd) < max(even, odd) / 10:
        return "utf-16-le" if odd > even else "utf-16-be"
    if len(_CONTROL_BYTES.findall(sample)) > len(sample) / 20:
        raise InputError(f"{path} is not a text file. Check that it is the right file.")
    return None


def _utf8_or_windows(sample: bytes) -> str:
    """UTF-8 with a damaged byte is still UTF-8: as Windows-1252 it would be garbled silently."""
    valid = sample.decode("utf-8", "ignore")
    characters = len(valid) - len(valid.encode("ascii", "ignore"))
    stray_bytes = len(sample) - len(valid.encode())
    return "utf-8" if characters >= stray_bytes else "windows-1252"


def load_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, SETTINGS_BYTES)
    try:
        settings = tomllib.loads(text)
        if not _too_deep(settings):
            return settings
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}.{_hint(text)}") from error
    except RecursionError:
        pass
    raise InputError(
        f"{path} is nested more than {NESTING_LEVELS} levels deep. Check that it is the right file."
    )


def _too_deep(value: object, level: int = 1) -> bool:
    if not isinstance(value, list | dict):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return level > NESTING_LEVELS or any(_too_deep(each, level + 1) for each in inner)


def _hint(text: str) -> str:
    if "“" in text or "”" in text:
        return ' The file has curly quotes; TOML needs straight ones (").'
    if ":\\" in text:
        return " Put Windows paths in single quotes."
    return " Text values need quotes."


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
