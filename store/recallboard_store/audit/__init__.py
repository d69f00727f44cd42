"""Checks on runs and judges, and the JSON files that hold them beside a run's own files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson

from recallboard_store.errors import StoreError
from recallboard_store.format.disk import private_folder, write_bytes, writing_to
from recallboard_store.format.journal import encode

# Inside the run's folder, so that a copied run takes its probes and labels along.
AUDIT_FOLDER = "audit"
AUDIT_FORMAT = 1

# Each file's name, change time and size.
Listing = tuple[tuple[str, int, int], ...]


def listing(folder: str) -> Listing:
    if not os.access(folder, os.F_OK):
        return ()
    try:
        with os.scandir(folder) as entries:
            files = [(each.name, each.stat()) for each in entries if each.name[0] != "."]
    except OSError:
        return ()
    return tuple(sorted((name, status.st_mtime_ns, status.st_size) for name, status in files))


def save(path: Path, content: dict[str, Any]) -> None:
    with writing_to(path.parent):
        private_folder(path.parent)
        write_bytes(path, encode({"format_version": AUDIT_FORMAT, **content}))


@contextmanager
def reading(path: Path) -> Iterator[dict[str, Any]]:
    """The file's content. A field that the block finds missing or misshapen makes a StoreError."""
    try:
        content = orjson.loads(path.read_bytes())
        if (version := int(content["format_version"])) > AUDIT_FORMAT:
            raise StoreError(
                f"{path} has format {version}, and this release reads up to format "
                f"{AUDIT_FORMAT}. Upgrade Recallboard to open it."
            )
        yield content
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        advice = "Restore it from a copy, or remove it."
        raise StoreError(f"{path} is damaged ({error}). {advice}") from error
