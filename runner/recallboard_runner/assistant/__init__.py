"""A memory and a reader for your own agent, set up exactly as a run would set them up."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, cast

from recallboard_runner.assistant.memory_file import KeptWork, MemoryFile, Message, State
from recallboard_runner.chatlogs.messages import message_text
from recallboard_runner.contracts import Answer, MemoryContext, Query, Recalled, cut_to_budget
from recallboard_runner.llm.context import StandaloneContext, open_context
from recallboard_runner.llm.ledger import total
from recallboard_runner.plugins.driver import MemoryDriver
from recallboard_runner.plugins.setup import Setup, resolve
from recallboard_runner.spec import ModelSettings, parse_spec
from recallboard_store.errors import InputError

DEFAULT_USER = "default"
_CLIENT_SETTINGS = {"seed", "method_seed", *ModelSettings.model_fields} - {"batch"}
_ID = re.compile(r"s(\d{1,15})(?:t(\d{1,15}))?")


class Assistant:
    """The file holds the messages. The memory is built from them, and follows their changes."""

    def __init__(
        self, setup: Setup, context: StandaloneContext, file: MemoryFile | None = None
    ) -> None:
        self._setup, self._context = setup, context
        if setup.spec.method_seed is not None:
            context.seed = setup.spec.method_seed
        self._reader = setup.reader_for(context.seed)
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
        conversation = self._file.append(list(_rows(messages)), _moment(date))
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
        spec = self._setup.spec
        found = self._driver.recall(Query(question, _moment(date)), spec.top_k)
        if spec.context_tokens:
            return cut_to_budget(
                found, spec.context_tokens, ranked=self._driver.capabilities.ranked
            )
        return found

    def answer(self, question: str, date: datetime | None = None) -> Answer:
        if (reader := self._reader) is None:
            raise InputError("There is no reader. Give one, or call recall.")
        query = Query(question, _moment(date))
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


def _moment(date: datetime | None) -> datetime:
    if not isinstance(date, datetime | None):
        raise InputError(f"The date must be a datetime, not {type(date).__name__}.")
    return date or datetime.now()


def _rows(messages: Sequence[Mapping[str, Any]]) -> Iterator[tuple[int, str, str, str]]:
    for position, message in enumerate(messages):
        fields = message.keys() if isinstance(message, Mapping) else set()
        if not fields & {"content", "parts", "tool_calls"}:
            raise InputError('Give each message as {"role": "user", "content": "its text"}.')
        if (text := message_text(message)) is not None:
            role = _storable(str(message.get("role", "user")))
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
