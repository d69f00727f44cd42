"""A memory and a reader for your own agent, set up exactly as a run would set them up.

docs/guides/assistant.md describes its file. Messages are the truth; the rest saves work.
"""

import hashlib
import json
import os
import re
import secrets
import sqlite3
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from recallboard_runner.chatlogs.messages import message_text
from recallboard_runner.contracts import Answer, MemoryContext, Query, Recalled, Session, Turn
from recallboard_runner.contracts.requests import EMBEDDINGS, Reply, Request
from recallboard_runner.embeddings.embedder import Entry
from recallboard_runner.llm.context import StandaloneContext, open_context
from recallboard_runner.llm.ledger import total
from recallboard_runner.plugins.driver import MemoryDriver
from recallboard_runner.plugins.setup import Setup, resolve
from recallboard_runner.spec import parse_spec
from recallboard_store.errors import InputError, StoreError
from recallboard_store.format.disk import private_folder

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"RcBd")
_WAIT_SECONDS = 120
T = TypeVar("T")
_VECTOR = np.dtype("<f4")
DEFAULT_USER = "default"
_CLIENT_SETTINGS = {"base_url", "prices", "max_usd", "concurrency", "timeout", "retries", "seed"}
_ID = re.compile(r"s(\d{1,15})(?:t(\d{1,15}))?")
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
        self._sql("PRAGMA secure_delete = ON")
        if self._is_new():
            with self._transaction():
                for table in _TABLES:
                    self._sql(f"CREATE TABLE IF NOT EXISTS {table}")
                self._sql(f"PRAGMA application_id = {_APPLICATION_ID}")
                self._sql(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _is_new(self) -> bool:
        [(owner, version, tables)] = self._sql(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        )
        if owner != _APPLICATION_ID and (owner or tables):
            raise InputError(f"{self._path} is another program's database. Give a new path.")
        if tables and version > FORMAT_VERSION:
            raise StoreError(
                f"{self._path} has format {version}, and this release reads up to format "
                f"{FORMAT_VERSION}. Upgrade Recallboard to open it."
            )
        return not tables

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
            new = self.messages(first=known.conversations * (known.epoch == state.epoch))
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
        return cast(T, self) if key == "vectors" else self._context.shared(key, make)

    def get(self, model: str, texts: Sequence[str]) -> dict[str, Entry]:
        wanted = {_key(model, text): text for text in texts}
        return {
            wanted[key]: Entry(np.frombuffer(value, _VECTOR), 0.0, 0)
            for key, value in self._find(list(wanted)).items()
        }

    def put(self, model: str, entries: Mapping[str, Entry]) -> None:
        vectors = {text: entry.vector.astype(_VECTOR).tobytes() for text, entry in entries.items()}
        self._keep({_key(model, text): vector for text, vector in vectors.items()})

    def send(self, request: Request) -> Reply:
        return self.send_all([request])[0]

    def send_all(self, requests: Sequence[Request]) -> list[Reply]:
        # Embeddings are kept text by text, and another program's request is never replayed.
        if any(each.verbatim or each.model.path == EMBEDDINGS for each in requests):
            return self._context.send_all(requests)
        keys = [_key(each.model.name, json.dumps(each.body, sort_keys=True)) for each in requests]
        replies = {
            key: Reply(json.loads(body), "", 0.0, 0.0, cached=True)
            for key, body in self._find(keys).items()
        }
        new = {key: each for key, each in zip(keys, requests, strict=True) if key not in replies}
        if new:
            replies |= zip(new, self._context.send_all(list(new.values())), strict=True)
            self._keep({key: json.dumps(replies[key].body).encode() for key in new})
        return [replies[key] for key in keys]

    def _find(self, keys: list[bytes]) -> dict[bytes, bytes]:
        if self._epoch is not None:
            self.needed.update(keys)
        return self._file.derived(keys)

    def _keep(self, values: dict[bytes, bytes]) -> None:
        if self._epoch is not None:
            self._file.keep(values, self._epoch)


def _key(model: str, text: str) -> bytes:
    content = f"{model}\0{text}".encode(errors="surrogatepass")
    return hashlib.blake2b(content, digest_size=16).digest()


class Assistant:
    """The file holds the messages. The memory is built from them, and follows their changes."""

    def __init__(
        self, setup: Setup, context: StandaloneContext, file: MemoryFile | None = None
    ) -> None:
        self._setup, self._context = setup, context
        self._file = file or MemoryFile(None, DEFAULT_USER)
        self._work = KeptWork(context, self._file)
        self._driver = self._new_driver()
        # How far the memory has been fed. None if a failure left that unknown.
        self._fed: State | None = State()
        self._unsaved = False

    @property
    def memory(self) -> Any:
        return self._driver.memory

    @property
    def usd(self) -> float | None:
        """What has been paid so far. None if a price is unknown, or some spend is hidden."""
        paid = total(call["paid_usd"] for call in self._context.calls)
        parts: list[Any] = [self._driver, *self._setup.components]
        return paid if all(part.capabilities.cost_visible for part in parts) else None

    def remember(self, messages: Sequence[Mapping[str, Any]], date: datetime | None = None) -> str:
        """Add one conversation, as messages with a `role` and `content`. Returns its id."""
        if not isinstance(date, datetime | None):
            raise InputError(f"The date must be a datetime, not {type(date).__name__}.")
        conversation = self._file.append(list(_rows(messages)), date or datetime.now())
        try:
            self._catch_up()
        except Exception:
            # Left in the file, what the memory refuses would fail every later call too.
            self._file.delete(*_place(conversation, "conversation"))
            raise
        self._unsaved = True
        return conversation

    def recall(self, question: str, date: datetime | None = None) -> list[Recalled]:
        self._index()
        return self._driver.recall(Query(question, date or datetime.now()), self._setup.spec.top_k)

    def answer(self, question: str, date: datetime | None = None) -> Answer:
        if (reader := self._setup.reader) is None:
            raise InputError("There is no reader. Give one, or call recall.")
        query = Query(question, date or datetime.now())
        recalled = self.recall(question, query.date)
        return self._context.run(lambda models: reader.read(query, recalled, models))

    def users(self) -> list[str]:
        """Everyone who has messages in the file."""
        return self._file.users()

    def conversations(self) -> list[str]:
        return list(dict.fromkeys(message.conversation for message in self.messages()))

    def messages(self, conversation: str | None = None) -> list[Message]:
        """This user's, oldest first. A recalled text's `source_ids` are ids from this list."""
        number = _place(conversation, "conversation")[0] if conversation else None
        return self._file.messages(number)

    def forget(
        self,
        *,
        message: str | None = None,
        conversation: str | None = None,
        user: str | None = None,
    ) -> int:
        """Erase one of the three, with all that was computed from it. Returns how many messages."""
        given = {"message": message, "conversation": conversation, "user": user}
        if len(chosen := [(kind, id) for kind, id in given.items() if id is not None]) != 1:
            raise InputError("Say what to forget: one of message=, conversation= and user=.")
        [(kind, id)] = chosen
        file = self._file
        deleted = file.delete_user(id) if kind == "user" else file.delete(*_place(id, kind))
        if not deleted:
            raise InputError(f"There is no {kind} '{id}' to forget.")
        self._index()
        return deleted

    def save(self) -> None:
        """Index what was remembered, so that the next process finds its vectors in the file."""
        if self._unsaved:
            self._index()

    def close(self) -> None:
        self._driver.close()

    def _new_driver(self) -> MemoryDriver:
        self._work.needed.clear()
        return MemoryDriver(self._setup.memory, cast(MemoryContext, self._work))

    def _catch_up(self) -> State:
        """Feeds the memory what any process has added. After a deletion, it is built afresh."""
        fed, self._fed = self._fed, None
        state, sessions = self._file.sessions_since(fed or State())
        if fed is None or (fed.conversations and fed.epoch != state.epoch):
            self._driver.close()
            self._driver = self._new_driver()
        with self._work.keeping(state.epoch):
            for session in sessions:
                self._driver.add(session)
        self._fed = state
        return state

    def _index(self) -> None:
        state = self._file.state()
        try:
            state = self._catch_up()
            with self._work.keeping(state.epoch):
                self._driver.wait_until_indexed()
            self._unsaved = False
        finally:
            # Even after a failure: deleting too much costs only work.
            if state.swept_epoch != state.epoch:
                self._file.sweep(self._work.needed if self._fed else (), state.epoch)


def _rows(messages: Sequence[Mapping[str, Any]]) -> Iterator[tuple[int, str, str, str]]:
    for position, message in enumerate(messages):
        fields = message.keys() if isinstance(message, Mapping) else set()
        if not fields & {"content", "parts", "tool_calls"}:
            raise InputError('Give each message as {"role": "user", "content": "its text"}.')
        if (text := message_text(message)) is not None:
            role = str(message.get("role", "user"))
            yield position, role, _storable(str(message.get("name") or role)), _storable(text)


def _storable(text: str) -> str:
    """SQLite cannot hold half of a surrogate pair."""
    return text.encode(errors="replace").decode()


def _place(id: str, kind: str) -> tuple[int, int | None]:
    """A conversation's number, and a message's position in it."""
    parts = _ID.fullmatch(str(id))
    if not parts or (kind == "message") != bool(parts[2]):
        example = "s3t0" if kind == "message" else "s3"
        raise InputError(f"'{id}' is not the id of a {kind}, such as {example}. See messages().")
    return int(parts[1]), int(parts[2]) if parts[2] else None


@contextmanager
def open_assistant(
    *, path: str | os.PathLike[str] | None = None, user: str = DEFAULT_USER, **settings: Any
) -> Iterator[Assistant]:
    """`settings` are RunSpec's fields, such as preset, memory, reader, top_k and max_usd.

    With a `path`, the memory of each `user` is kept in that SQLite file.
    """
    if not (isinstance(user, str) and user and user == _storable(user)):
        raise InputError("The user must be a name or an id, given as text.")
    # Any benchmark with a reader would do: only the memory and the reader are kept.
    setup = resolve(parse_spec({**settings, "benchmark": "synthetic", "judge": "match"}))
    setup.check()
    with ExitStack() as stack:
        place = None if path is None else Path(path).expanduser().absolute()
        file = stack.enter_context(closing(MemoryFile(place, user)))
        calling = setup.spec.model_dump(include=_CLIENT_SETTINGS)
        context = stack.enter_context(open_context(**calling))
        assistant = stack.enter_context(closing(Assistant(setup, context, file)))
        if (state := file.state()).swept_epoch != state.epoch:
            assistant._index()  # A kill cut `forget` short.
        yield assistant
        if place:
            assistant.save()
