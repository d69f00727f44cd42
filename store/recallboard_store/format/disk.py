"""Files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from recallboard_store.errors import InputError, Remedy, Setting, StoreError


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` when the block succeeds."""
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        yield temporary
        if durable:
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def write_cache(path: Path, content: bytes) -> None:
    """Write a disposable file. A read-only or full disk only costs speed."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, durable=False) as temporary:
            temporary.write_bytes(content)


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Turn a full or read-only disk into a message."""
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"Cannot write to {folder}: {error.strerror or error}. Finished work is kept.",
            remedy=[
                Remedy("Free some space or check the folder's permissions."),
                Remedy("Or choose another store with {}.", Setting("store")),
            ],
        ) from error


CACHE_FOLDER = ".cache"

_VARIABLE = "RECALLBOARD_STORE"


def _from_dotenv() -> str | None:
    """So that `Store()` opens the store that `run` wrote to, even before any run."""
    if not Path(".env").is_file():
        return None
    from dotenv import dotenv_values

    with suppress(OSError, UnicodeError):
        return dotenv_values(".env", encoding="utf-8-sig").get(_VARIABLE)
    return None


def store_path(given: str | os.PathLike[str] | None = None) -> Path:
    path = (
        Path(given or os.environ.get(_VARIABLE) or _from_dotenv() or "runs").expanduser().absolute()
    )
    if path.is_file():
        raise InputError(
            f"The store {path} is a file.", remedy=Remedy("Give {} a folder.", Setting("store"))
        )
    return path


_LOCK_FILE = ".lock"
# Long enough to outlast a reader's probe, which holds the lock for an instant.
_WAIT_SECONDS = 1.0


def lock_run(folder: Path) -> BaseFileLock:
    lock = FileLock(folder / _LOCK_FILE, thread_local=False)
    try:
        lock.acquire(timeout=_WAIT_SECONDS)
    except Timeout:
        raise StoreError(
            f"Run {folder.name} is being written by another process. Wait for it, or stop it first."
        ) from None
    return lock


def has_writer(folder: Path) -> bool:
    if not (folder / _LOCK_FILE).exists():
        return False
    try:
        # A short wait tells a writer from another reader's probe.
        with FileLock(folder / _LOCK_FILE).acquire(timeout=0.01, poll_interval=0.002):
            return False
    except Timeout:
        return True
    except OSError:
        return False
