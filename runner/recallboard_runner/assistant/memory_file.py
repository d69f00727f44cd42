"""An assistant's SQLite file, which docs/guides/assistant.md describes.

Messages are the truth; the rest saves work.
"""

import json
import os
import re
import secrets
import sqlite3
import subprocess
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from recallboard_runner.contracts import MemoryContext, Session, Turn
from recallboard_runner.contracts.requests import EMBEDDINGS, Reply, Request
from recallboard_runner.embeddings.embedder import cache_key
from recallboard_store.cache import VECTORS, Kept
from recallboard_store.errors import InputError, StoreError
from recallboard_store.format.disk import private_folder

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"RcBd")
_WAIT_SECONDS = 120
_NOT_IGNORED = 1  # Of `git check-ignore`, inside a repository.
T = TypeVar("T")
_TABLES = (
    "users (user TEXT PRIMARY KEY, conversations INTEGER NOT NULL DEFAULT 0, "
    "epoch INTEGER NOT NULL DEFAULT 0, swept_epoch INTEGER NOT NULL DEFAULT 0)",
    "messages (user TEXT NOT NULL, conversation INTEGER NOT NULL, position INTEGER NOT NULL, "
    "date TEXT NOT NULL, role TEXT NOT NULL, speaker TEXT NOT NULL, text TEXT NOT NULL, "
    "PRIMARY KEY (user, conversation, position))",
    "derived (user TEXT NOT NULL, key BLOB NOT NULL, value BLOB NOT NULL, PRIMARY KEY (user, key))",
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
            if path and (not path.exists() or (path.is_file() and not path.stat().st_size)):
                private_folder(path.parent)
                path.touch(0o600)
                path.chmod(0o600)
                _keep_out_of_git(path)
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
        self._sql("PRAGMA secure_delete = ON")
        [(owner, version, tables)] = self._sql(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        )
        if owner != _APPLICATION_ID and (owner or tables):
            raise InputError(f"{self._path} is another program's database. Give a new path.")
        if not tables:
            with self._transaction():
                for table in _TABLES:
                    self._sql(f"CREATE TABLE IF NOT EXISTS {table}")
                self._sql(f"PRAGMA application_id = {_APPLICATION_ID}")
                self._sql(f"PRAGMA user_version = {FORMAT_VERSION}")
        elif version > FORMAT_VERSION:
            raise StoreError(
                f"{self._path} has format {version}, and this release reads up to format "
                f"{FORMAT_VERSION}. Upgrade Recallboard to open it."
            )

    def state(self) -> State:
        rows = self._sql("SELECT conversations, epoch, swept_epoch FROM users WHERE user = :user")
        return State(*rows[0]) if rows else State()

    def users(self) -> list[str]:
        return [user for (user,) in self._sql("SELECT DISTINCT user FROM messages")]

    def append(self, messages: Iterable[tuple[int, str, str, str]], date: datetime) -> str:
        """Each message is its position, role, speaker and text. Returns the conversation's id."""
        with self._transaction():
            # A random first epoch, so that a user who was forgotten and came back is seen as new.
            epoch = secrets.randbits(60) + 1
            self._sql("INSERT OR IGNORE INTO users VALUES (:user, 0, :epoch, :epoch)", epoch=epoch)
            number = self.state().conversations
            self._sql("UPDATE users SET conversations = conversations + 1 WHERE user = :user")
            rows = [(self.user, number, at, date.isoformat(), *rest) for at, *rest in messages]
            self._db.executemany("INSERT INTO messages VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
        return f"s{number}"

    def sessions_since(self, known: State) -> tuple[State, list[Session]]:
        """All of them, if something was forgotten since."""
        with self._transaction("DEFERRED"):
            state = self.state()
            new = self.messages(first=known.conversations if known.epoch == state.epoch else 0)
        return state, [
            Session(id, [Turn(each.id, each.speaker, each.text, each.role) for each in group], date)
            for (id, date), group in groupby(new, lambda each: (each.conversation, each.date))
        ]

    def messages(self, only: int | None = None, first: int = 0) -> list[Message]:
        """Of `only` that conversation, or of all from the `first`."""
        select = (
            "SELECT conversation, date, position, role, speaker, text FROM messages "
            "WHERE user = :user AND conversation >= :first "
            "AND conversation = coalesce(:only, conversation) ORDER BY conversation, position"
        )
        return [
            Message(f"s{number}t{at}", f"s{number}", datetime.fromisoformat(date), *rest)
            for number, date, at, *rest in self._sql(select, only=only, first=first)
        ]

    def delete(self, conversation: int, position: int | None) -> int:
        """How many messages went. Call `sweep` next."""
        with self._transaction():
            deleted = self._db.execute(
                "DELETE FROM messages WHERE user = ? AND conversation = ? "
                "AND position = coalesce(?, position)",
                [self.user, conversation, position],
            ).rowcount
            if deleted:
                self._sql("UPDATE users SET epoch = epoch + 1 WHERE user = :user")
        return deleted

    def delete_user(self, user: str) -> int:
        with self._transaction():
            deleted = [
                self._db.execute(f"DELETE FROM {table} WHERE user = ?", [user]).rowcount
                for table in ("messages", "derived", "users")
            ]
        self._sql("VACUUM")  # Moving rows between pages leaves copies that deleting misses.
        return deleted[0]

    def sweep(self, needed: Collection[bytes], epoch: int) -> None:
        """Deletes the derived work that the user's remaining messages do not need."""
        with self._transaction():
            keys = self._sql("SELECT key FROM derived WHERE user = :user")
            unneeded = [(self.user, key) for (key,) in keys if key not in needed]
            self._db.executemany("DELETE FROM derived WHERE user = ? AND key = ?", unneeded)
        self._sql("VACUUM")
        self._sql(
            "UPDATE users SET swept_epoch = epoch WHERE user = :user AND epoch = :at", at=epoch
        )

    def derived(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        select = "SELECT key, value FROM derived WHERE user = ? AND key = ?"
        with self._transaction("DEFERRED"):
            return dict(row for key in keys for row in self._db.execute(select, [self.user, key]))

    def keep(self, values: dict[bytes, bytes], epoch: int) -> None:
        """Unless another process has forgotten something meanwhile: they may come from it."""
        with self._transaction():
            if self.state().epoch == epoch:
                rows = [(self.user, key, value) for key, value in values.items()]
                self._db.executemany("INSERT OR IGNORE INTO derived VALUES (?, ?, ?)", rows)

    def close(self) -> None:
        self._db.close()

    def _sql(self, statement: str, **values: Any) -> list[Any]:
        with self._lock, self._explained():
            return self._db.execute(statement, {"user": self.user, **values}).fetchall()

    @contextmanager
    def _transaction(self, kind: str = "IMMEDIATE") -> Iterator[None]:
        with self._lock, self._explained(), self._db:
            self._db.execute(f"BEGIN {kind}")
            yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"Cannot use the memory file {self._path}: {error}.") from error


class KeptWork:
    """A memory's context, and its vector cache. All else is passed on to the real context."""

    def __init__(self, context: MemoryContext, file: MemoryFile) -> None:
        self._context, self._file = context, file
        # The keys that the memory has asked for while taking in messages.
        self.needed: set[bytes] = set()
        self._epoch: int | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    @contextmanager
    def keeping(self, epoch: int) -> Iterator[None]:
        """Outside this block the memory works on questions, which must leave no trace."""
        self._epoch = epoch
        try:
            yield
        finally:
            self._epoch = None

    def shared(self, key: str, make: Callable[[], T]) -> T:
        return cast(T, self) if key == VECTORS else self._context.shared(key, make)

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Kept]:
        if self._epoch is not None:
            self.needed.update(keys)
        return {key: Kept(value, 0.0, 0) for key, value in self._file.derived(keys).items()}

    def put(self, entries: Mapping[bytes, Kept]) -> None:
        if self._epoch is not None:
            self._file.keep({key: kept.content for key, kept in entries.items()}, self._epoch)

    def send(self, request: Request) -> Reply:
        return self.send_all([request])[0]

    def send_all(self, requests: Sequence[Request]) -> list[Reply]:
        # Embeddings are kept text by text, and another program's request is never replayed.
        if any(each.verbatim or each.model.path == EMBEDDINGS for each in requests):
            return self._context.send_all(requests)
        keys = [cache_key(r.model.name, json.dumps(r.body, sort_keys=True)) for r in requests]
        replies = {
            key: Reply(json.loads(kept.content), call_id="", ms=0.0, usd=0.0, cached=True)
            for key, kept in self.get(keys).items()
        }
        new = {key: each for key, each in zip(keys, requests, strict=True) if key not in replies}
        if new:
            replies |= zip(new, self._context.send_all(list(new.values())), strict=True)
            sound = (key for key in new if not replies[key].prompt_cut)
            self.put({key: Kept(json.dumps(replies[key].body).encode(), None) for key in sound})
        return [replies[key] for key in keys]


def _keep_out_of_git(path: Path) -> None:
    """By the repository's own list, which is local, so that none of the user's files changes."""
    git = partial(subprocess.run, cwd=path.parent, capture_output=True)
    with suppress(OSError):  # There is no git, or the repository is not the user's.
        if git(["git", "check-ignore", "--", path.name]).returncode == _NOT_IGNORED:
            found = git(["git", "rev-parse", "--show-prefix", "--git-path", "info/exclude"])
            folder, listing = os.fsdecode(found.stdout).split("\n")[:2]
            pattern = os.fsencode("/" + re.sub(r"([\\*?\[ ])", r"\\\1", folder + path.name))
            (listed := path.parent / listing).parent.mkdir(exist_ok=True)
            with listed.open("ab") as file:
                file.write(b"\n%b\n%b-journal\n" % (pattern, pattern))
