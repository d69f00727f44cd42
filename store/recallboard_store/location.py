"""Where the store is."""

import os
from pathlib import Path

from recallboard_store.errors import InputError

CACHE_FOLDER = ".cache"


def store_path(given: str | os.PathLike[str] | None = None) -> Path:
    path = Path(given or os.environ.get("RECALLBOARD_STORE") or "runs").expanduser().absolute()
    if path.is_file():
        raise InputError(f"The store {path} is a file. Give --store a folder.")
    return path
