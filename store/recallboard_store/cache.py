"""Model replies and vectors kept across runs. Disposable: a fault costs calls, never results.

Each entry lists its users, such as the runs that asked for it, and goes when the last is deleted.
"""

import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from recallboard_store.format.disk import private_folder

REPLIES, VECTORS = "replies.sqlite", "embeddings.sqlite"

_KEYS_PER_QUERY = 500
# The dropped tables are those of caches that listed no users, and so could not be cleaned.
_SET_UP = """
    PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;
    DROP TABLE IF EXISTS replies; DROP TABLE IF EXISTS vectors;
    CREATE TABLE IF NOT EXISTS entries
        (key BLOB PRIMARY KEY, content BLOB, ms REAL, tokens REAL, users TEXT);
"""
_PUT = """
    INSERT INTO entries VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET content = excluded.content,
        ms = excluded.ms, users = replace(users, excluded.users, '') || excluded.users
"""


class Kept(NamedTuple):
    """What a call gave, and what it took."""

    content: bytes
    ms: float | None
    tokens: float | None = None


class Cache:
    def __init__(self, path: Path, user: str, warn: Callable[[str], None]) -> None:
        self._path, self._user, self._warn = path, f"<{user}>", warn
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._is_broken = False

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Kept]:
        found, newly_used = {}, []
        with self._transaction() as run:
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                some = keys[start : start + _KEYS_PER_QUERY]
                select = f"SELECT * FROM entries WHERE key IN ({','.join('?' * len(some))})"
                for key, *kept, users in run.execute(select, some):
                    found[key] = Kept(*kept)
                    if self._user not in users:
                        newly_used.append((self._user, key))
            if newly_used:
                run.executemany("UPDATE entries SET users = users || ? WHERE key = ?", newly_used)
        return found

    def put(self, entries: Mapping[bytes, Kept]) -> None:
        with self._transaction() as run:
            run.executemany(_PUT, [(key, *kept, self._user) for key, kept in entries.items()])

    def remove(self, key: bytes) -> None:
        with self._transaction() as run:
            run.execute("DELETE FROM entries WHERE key = ?", [key])

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                self._connection = self._connection or _connect(self._path)
            except (sqlite3.Error, OSError) as error:
                self._report(error)
                self._connection = _connect(None)
            try:
                with self._connection:
                    yield self._connection
            except sqlite3.Error as error:
                self._report(error)

    def _report(self, error: Exception) -> None:
        # A lock is another run's turn, which affects only this call.
        if "locked" not in str(error) and not self._is_broken:
            self._is_broken = True
            self._warn(
                f"The cache cannot be used ({type(error).__name__}), so the work went on without "
                f"it. Delete {self._path.name} in the store's .cache folder to start a new one."
            )


def forget(folder: Path, *users: str) -> None:
    """Remove from the caches in `folder` whatever only these used."""
    for path in filter(Path.exists, (folder / REPLIES, folder / VECTORS)):
        try:
            with closing(_connect(path, patience=30)) as connection:
                with connection:
                    connection.executemany(
                        "UPDATE entries SET users = replace(users, :user, '') "
                        "WHERE instr(users, :user)",
                        [{"user": f"<{user}>"} for user in users],
                    )
                    connection.execute("DELETE FROM entries WHERE users = ''")
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        except sqlite3.Error:  # It cannot be cleaned, so all of it goes.
            for part in folder.glob(f"{path.name}*"):
                part.unlink()


def _connect(path: Path | None, patience: float = 2) -> sqlite3.Connection:
    """Without a path, a stand-in that lasts as long as the connection."""
    if path:
        private_folder(path.parent)
        if not path.exists():
            path.touch(0o600)
        path.chmod(0o600)  # SQLite gives its side files the same mode.
    connection = sqlite3.connect(path or "", timeout=patience, check_same_thread=False)
    try:
        connection.executescript(_SET_UP)
    except sqlite3.Error:
        connection.close()
        raise
    return connection
