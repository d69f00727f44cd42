"""The SQLite file of an assistant: what was said, and what was computed from it.

docs/guides/assistant.md describes the format. Messages are the truth; the rest saves work.
"""

import secrets
import sqlite3
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from recallboard_runner.contracts import Session, Turn
from recallboard_store.errors import InputError, StoreError
from recallboard_store.format.disk import private_folder

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"RcBd")
_WAIT_SECONDS = 120
_KEYS_PER_QUERY = 500
_TABLES = (
    """CREATE TABLE users (
        user TEXT PRIMARY KEY,
        conversations INTEGER NOT NULL DEFAULT 0,
        epoch INTEGER NOT NULL DEFAULT 0,
        swept_epoch INTEGER NOT NULL DEFAULT 0
    )""",
    """CREATE TABLE messages (
        user TEXT NOT NULL,
        conversation INTEGER NOT NULL,
        position INTEGER NOT NULL,
        date TEXT NOT NULL,
        role TEXT NOT NULL,
        speaker TEXT NOT NULL,
        text TEXT NOT NULL,
        PRIMARY KEY (user, conversation, position)
    )""",
    """CREATE TABLE derived (
        user TEXT NOT NULL,
        key BLOB NOT NULL,
        value BLOB NOT NULL,
        PRIMARY KEY (user, key)
    )""",
)


@dataclass(frozen=True, slots=True)
class Message:
    id: str
    conversation: str
    date: datetime
    role: str
    speaker: str
    text: str


class State(NamedTuple):
    """Of one user."""

    conversations: int = 0
    # Changes whenever something is forgotten, which tells other processes to build afresh.
    epoch: int = 0
    # Differs from `epoch` while work derived from forgotten text may remain.
    swept_epoch: int = 0


class MemoryFile:
    """One user's part of the file. Several processes may use the file at once."""

    def __init__(self, path: Path | None, user: str) -> None:
        self._path, self.user = path, user
        self._lock = threading.RLock()
        with self._explained():
            if path:
                private_folder(path.parent)
                if not path.exists():
                    path.touch(0o600)
                elif path.is_file() and not path.stat().st_size:
                    path.chmod(0o600)
            self._db = sqlite3.connect(
                path or ":memory:", _WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
        try:
            self._prepare()
        except BaseException:
            self._db.close()
            raise

    def _prepare(self) -> None:
        # No write-ahead log, since it would keep forgotten text beside the file.
        with self._transaction(write=False):
            self._db.execute("PRAGMA secure_delete = ON")
            if not self._is_new():
                return
        with self._transaction():
            if self._is_new():
                for table in _TABLES:
                    self._db.execute(table)
                self._db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _is_new(self) -> bool:
        owner, version, tables = self._db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if owner != _APPLICATION_ID and (owner or tables):
            raise InputError(f"{self._path} is another program's database. Give a new path.")
        if tables and version > FORMAT_VERSION:
            raise StoreError(
                f"{self._path} has format {version}, and this release reads up to format "
                f"{FORMAT_VERSION}. Upgrade Recallboard to open it."
            )
        return not tables

    def state(self) -> State:
        with self._transaction(write=False):
            return self._state(self.user)

    def _state(self, user: str) -> State:
        select = "SELECT conversations, epoch, swept_epoch FROM users WHERE user = ?"
        return State(*self._db.execute(select, [user]).fetchone() or ())

    def users(self) -> list[str]:
        with self._transaction(write=False):
            return [user for (user,) in self._db.execute("SELECT DISTINCT user FROM messages")]

    def append(self, messages: Iterable[tuple[int, str, str, str]], date: datetime) -> str:
        """Each message is its position, role, speaker and text. Returns the conversation's id."""
        with self._transaction():
            # A random first epoch, so that a user who was forgotten and came back is seen as new.
            epoch = secrets.randbits(60) + 1
            self._db.execute(
                "INSERT OR IGNORE INTO users VALUES (?, 0, ?, ?)", [self.user, epoch, epoch]
            )
            number = self._state(self.user).conversations
            self._db.execute(
                "UPDATE users SET conversations = ? WHERE user = ?", [number + 1, self.user]
            )
            rows = [(self.user, number, at, date.isoformat(), *rest) for at, *rest in messages]
            self._db.executemany("INSERT INTO messages VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
        return f"s{number}"

    def sessions_since(self, known: State) -> tuple[State, list[Session]]:
        """All of them, if something was forgotten since."""
        with self._transaction(write=False):
            state = self._state(self.user)
            rows = self._rows(
                "conversation >= ?", known.conversations * (known.epoch == state.epoch)
            )
        sessions = []
        for (number, date), group in groupby(rows, lambda row: row[:2]):
            turns = [Turn(f"s{number}t{at}", who, text, role) for *_, at, role, who, text in group]
            sessions.append(Session(f"s{number}", turns, datetime.fromisoformat(date)))
        return state, sessions

    def messages(self, conversation: int | None) -> list[Message]:
        with self._transaction(write=False):
            rows = self._rows("conversation = coalesce(?, conversation)", conversation)
        return [
            Message(f"s{number}t{at}", f"s{number}", datetime.fromisoformat(date), *rest)
            for number, date, at, *rest in rows
        ]

    def _rows(self, condition: str, value: int | None) -> list[Any]:
        return self._db.execute(
            "SELECT conversation, date, position, role, speaker, text FROM messages "
            f"WHERE user = ? AND {condition} ORDER BY conversation, position",
            [self.user, value],
        ).fetchall()

    def delete(self, conversation: int, position: int | None) -> int:
        """How many messages went. Call `sweep` next."""
        with self._transaction():
            deleted = self._db.execute(
                "DELETE FROM messages WHERE user = ? AND conversation = ? "
                "AND position = coalesce(?, position)",
                [self.user, conversation, position],
            ).rowcount
            if deleted:
                self._db.execute("UPDATE users SET epoch = epoch + 1 WHERE user = ?", [self.user])
        return deleted

    def delete_user(self, user: str) -> int:
        with self._transaction():
            deleted = self._db.execute("DELETE FROM messages WHERE user = ?", [user]).rowcount
            for table in ("derived", "users"):
                self._db.execute(f"DELETE FROM {table} WHERE user = ?", [user])
        self._compact()
        return deleted

    def sweep(self, needed: Collection[bytes], epoch: int) -> None:
        """Deletes the derived work that the user's remaining messages do not need."""
        with self._transaction():
            keys = self._db.execute(
                "SELECT key FROM derived WHERE user = ?", [self.user]
            ).fetchall()
            unneeded = [(self.user, key) for (key,) in keys if key not in needed]
            self._db.executemany("DELETE FROM derived WHERE user = ? AND key = ?", unneeded)
        self._compact()
        with self._transaction():
            self._db.execute(
                "UPDATE users SET swept_epoch = epoch WHERE user = ? AND epoch = ?",
                [self.user, epoch],
            )

    def _compact(self) -> None:
        """Moving rows between pages can leave copies that deleting does not reach."""
        with self._lock, self._explained():
            self._db.execute("VACUUM")

    def derived(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        found: dict[bytes, bytes] = {}
        with self._transaction(write=False):
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                some = keys[start : start + _KEYS_PER_QUERY]
                marks = ",".join("?" * len(some))
                select = f"SELECT key, value FROM derived WHERE user = ? AND key IN ({marks})"
                found.update(self._db.execute(select, [self.user, *some]))
        return found

    def keep(self, values: dict[bytes, bytes], epoch: int) -> None:
        """Unless another process has forgotten something meanwhile: they may come from it."""
        with self._transaction():
            if self._state(self.user).epoch == epoch:
                rows = [(self.user, key, value) for key, value in values.items()]
                self._db.executemany("INSERT OR IGNORE INTO derived VALUES (?, ?, ?)", rows)

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _transaction(self, *, write: bool = True) -> Iterator[None]:
        with self._lock, self._explained(), self._db:
            self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"Cannot use the memory file {self._path}: {error}.") from error
