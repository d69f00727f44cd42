"""Where the store is, and how its files are written: whole, privately, and by one writer."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from recallboard_store.errors import InputError, Remedy, Setting, StoreError

if TYPE_CHECKING:
    from filelock import BaseFileLock

CACHE_FOLDER = ".cache"
MANIFEST_FILE = "manifest.json"

_STORE_VARIABLE = "RECALLBOARD_STORE"
_IGNORE_FILE = ".gitignore"
_IGNORE_ALL = "# Written by Recallboard: this folder can hold private conversations.\n*\n"
_LOCK_FILE = ".lock"
# Long enough to outlast a reader's probe, which holds the lock for an instant.
_LOCK_WAIT_SECONDS = 1.0


def store_path(given: str | os.PathLike[str] | None = None) -> Path:
    named = given or os.environ.get(_STORE_VARIABLE) or _store_in_dotenv() or "runs"
    path = Path(named).expanduser().absolute()
    if path.is_file():
        remedy = Remedy("Give {} a folder.", Setting("store"))
        raise InputError(f"The store {path} is a file.", remedy=remedy)
    return path


def _store_in_dotenv() -> str | None:
    """So that `Store()` opens the store that `run` wrote to, even before any run."""
    if Path(".env").is_file():
        from dotenv import dotenv_values

        with suppress(OSError, UnicodeError):
            return dotenv_values(".env", encoding="utf-8-sig").get(_STORE_VARIABLE)
    return None


def create_store(path: Path) -> None:
    """Make the folder private and keep it out of git, unless the user has other files in it."""
    private_folder(path)
    if not (path / _IGNORE_FILE).exists() and all(map(_belongs_in_a_store, path.iterdir())):
        (path / _IGNORE_FILE).write_text(_IGNORE_ALL, "utf-8")
        # Only its owner can change a folder's mode.
        with suppress(PermissionError):
            path.chmod(path.stat().st_mode & ~0o077)


def _belongs_in_a_store(path: Path) -> bool:
    hidden = path.name.startswith(".") and not path.name.startswith((".git", ".env"))
    return hidden or (path / MANIFEST_FILE).exists()


def private_folder(path: Path) -> None:
    """Make a folder that only its owner can open, and that git passes over."""
    if path.is_dir():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.mkdir(mode=0o700, exist_ok=True)
    if not any(_is_ignored(folder) for folder in path.absolute().parents):
        (path / _IGNORE_FILE).write_text(_IGNORE_ALL, "utf-8")


def _is_ignored(folder: Path) -> bool:
    with suppress(OSError):
        return (folder / _IGNORE_FILE).read_text("utf-8", errors="replace") == _IGNORE_ALL
    return False


def open_private(path: str, flags: int) -> int:
    """An `opener` for `open`, which makes a new file readable by its owner alone."""
    return os.open(path, flags, 0o600)


@contextmanager
def replacing(path: Path, *, shared: bool = False) -> Iterator[Path]:
    """Yield a temporary file, and rename it to `path` when the block succeeds.

    A file that is replaced keeps its mode. A new one is private, unless it is to be `shared`.
    """
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        temporary.touch(0o666 if shared and not path.exists() else 0o600, exist_ok=False)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(FileNotFoundError, PermissionError):
            temporary.chmod(stat.S_IMODE(path.stat().st_mode))
        temporary.replace(path)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise


def write_bytes(path: Path, content: bytes, *, shared: bool = False) -> None:
    with replacing(path, shared=shared) as temporary:
        temporary.write_bytes(content)


def write_cache(path: Path, content: bytes) -> None:
    """Write a disposable file. A read-only or full disk only costs speed."""
    with suppress(OSError):
        private_folder(path.parent)
        temporary = f"{path}.{secrets.token_hex(4)}.tmp"
        try:
            with open(temporary, "wb", buffering=0, opener=open_private) as file:
                file.write(content)
            os.replace(temporary, path)  # noqa: PTH105 - thousands of files at a time
        except OSError:
            Path(temporary).unlink()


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


def lock_run(folder: Path) -> "BaseFileLock":
    """The lock dies with its process, so it also tells whether a run is alive."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / _LOCK_FILE, thread_local=False)
    try:
        lock.acquire(timeout=_LOCK_WAIT_SECONDS)
    except Timeout:
        raise StoreError(
            f"Run {folder.name} is being written by another process. Wait for it, or stop it first."
        ) from None
    return lock


def has_writer(folder: Path) -> bool:
    if not (folder / _LOCK_FILE).exists():
        return False
    from filelock import FileLock, Timeout

    try:
        # A short wait tells a writer from another reader's probe.
        with FileLock(folder / _LOCK_FILE).acquire(timeout=0.01, poll_interval=0.002):
            return False
    except Timeout:
        return True
    except OSError:
        return False
