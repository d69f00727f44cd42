"""What memories and readers must do, and what they see and return.

Ids are opaque, and nothing here holds a gold label. Those are in `benchmark`.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from pydantic import Field, InstanceOf

from recallboard_runner.contracts.requests import CHARACTERS_PER_TOKEN, Model, Reply, Request
from recallboard_runner.options import Options
from recallboard_runner.spec import Price


@dataclass(frozen=True, slots=True)
class Turn:
    id: str
    speaker: str
    text: str
    role: str = "user"
    # What an application would state when it writes, such as importance. Never a label.
    meta: Mapping[str, Any] = field(default_factory=dict)

    @property
    def line(self) -> str:
        return f"{self.speaker}: {self.text}" if self.speaker else self.text


@dataclass(frozen=True, slots=True)
class Session:
    id: str
    turns: Sequence[Turn]
    date: datetime | None = None


@dataclass(frozen=True, slots=True)
class Query:
    text: str
    date: datetime | None = None
    # The benchmark's answer format, for the reader. It must not reveal the category.
    instructions: str | None = None
    max_answer_tokens: int | None = None
    # Of a multiple-choice question. Only the reader gets them, and its text then lists them too.
    options: Sequence[str] = field(default=(), repr=False)  # Checksums hash the repr.


@dataclass(frozen=True, slots=True)
class Recalled:
    text: str
    # Ids of the turns, or whole sessions, that the text came from.
    source_ids: Sequence[str] = ()
    score: float | None = None
    date: datetime | None = None


def cut_to_budget(items: Sequence[Recalled], tokens: int, *, ranked: bool) -> list[Recalled]:
    """Keeps the best of a ranked recall, and the end of an unranked one, which is its newest part.

    The item that crosses the limit is shortened to fit.
    """
    room, direction, kept = tokens * CHARACTERS_PER_TOKEN, 1 if ranked else -1, []
    for item in items[::direction]:
        if len(item.text) > room:
            start = 0 if ranked else len(item.text) - room
            if text := item.text[start : start + room].strip():
                kept.append(replace(item, text=text))
            break
        kept.append(item)
        room -= len(item.text)
    return kept[::direction]


@dataclass(frozen=True, slots=True)
class Decision:
    action: str
    confidence: float | None = None


class Capabilities(Options):
    """Give it as `capabilities`: a class attribute, or a classmethod that takes the options."""

    # The models that it calls. Their keys and prices are checked before the run starts.
    models: tuple[InstanceOf[Model], ...] = ()

    # Of a memory.
    version: str | None = None
    # Follows the memory's name in the run's default name.
    label: str | None = None
    # False if it returns one text in no order. It then has no rank metrics.
    ranked: bool = True
    # False if it spends where the ledger cannot see. Its cost is then unknown, not zero.
    cost_visible: bool = True
    # True if recalling nothing for every question is no fault.
    may_be_empty: bool = False
    # Histories at once, each on a thread of its own. Raise it if the memory mostly waits.
    max_parallel: int = Field(1, ge=1)
    # Parts of the system that are off: a few words for the run's name → why.
    missing_parts: dict[str, str] = Field(default_factory=dict)
    # True for a control. `recall` then gets the gold turns' ids as a third argument.
    sees_gold: bool = False

    # Of a reader or a judge. True if it takes next to no time and calls no model.
    instant: bool = False
    # A reader's prompt. A run is not resumed once it has changed.
    template: str | None = None
    # True if a judge also grades the cases that feed only the benchmark's own metrics.
    grades_checks: bool = False


T = TypeVar("T")
Results = Iterable[Recalled | str]


class TransientError(Exception):
    """Raise this for a fault that `resume` should try again."""


class StillIndexing(TimeoutError):
    """Raise this from `wait_until_indexed` if time ran out while indexing was getting on.

    It is then called again.
    """


class Memory(Protocol):
    """Made fresh for each history, and called one step at a time. Any method may be async.

    docs/reference/extending.md lists the optional methods.
    """

    def add(self, session: Session) -> Awaitable[object] | None: ...

    def recall(self, query: Query, k: int) -> Results | Awaitable[Results]:
        """At most k results, best first."""

    if not TYPE_CHECKING:  # Optional, so a type checker must not ask for it.

        def close(self) -> None: ...


class MemoryContext(Protocol):
    """The run's services, given to a memory whose constructor has a `context` parameter."""

    seed: int
    base_url: str | None
    prices: Mapping[str, Price]
    # For disposable files that outlive the run. None under --no-cache.
    cache_folder: Path | None

    def send(self, request: Request) -> Reply:
        """Make a model call, from any thread. A failure fails the step, even if it is caught."""

    def send_all(self, requests: Sequence[Request]) -> list[Reply]:
        """Make several calls at once. Their times add up, so concurrency changes no figure."""

    def timed(self, stage: str) -> AbstractContextManager[None]:
        """Enter an in-process stage in the ledger."""

    def reused(
        self, stage: str, model: str | None, *, ms: float, usd: float | None, tokens: int = 0
    ) -> None:
        """Enter work served from the memory's own cache, at its original time and list cost."""

    def waiting(self) -> AbstractContextManager[None]:
        """Leave the block's time out of latency: for back-off and one-off set-up."""

    def note(self, name: str, value: str) -> None:
        """Label the current case, for example with the route taken."""

    def shared(self, key: str, make: Callable[[], T]) -> T:
        """One object per run and process, made off the clock. Its `close`, if any, is called."""


NOT_MENTIONED = "Not mentioned in the conversations."


@dataclass(frozen=True, slots=True)
class Answer:
    text: str
    prompt: str | None = None
    model: str | None = None
    # How many of the recalled texts were read, counted from the first. None means all.
    items_read: int | None = None
    tags: Mapping[str, str] = field(default_factory=dict)


class Models(Protocol):
    """The model client, as readers and judges get it."""

    async def send(self, request: Request) -> Reply: ...


class Reader(Protocol):
    """Made once for a run. It answers several cases at a time, and may be async."""

    def read(
        self, query: Query, recalled: Sequence[Recalled], models: Models
    ) -> Answer | str | Awaitable[Answer | str]: ...
