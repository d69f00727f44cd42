"""Changing the working folder for a while."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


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
