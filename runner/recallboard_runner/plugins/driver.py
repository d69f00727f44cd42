"""The one way to build and call a memory: for runs, checks, assistants and the router."""

import asyncio
import inspect
import math
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from datetime import datetime
from functools import cache
from itertools import islice
from typing import Any, Literal

from recallboard_runner.contracts import (
    Capabilities,
    Decision,
    MemoryContext,
    Query,
    Recalled,
    Session,
    StillIndexing,
)
from recallboard_runner.options import build, parameters_of
from recallboard_runner.plugins import hooks
from recallboard_runner.plugins.components import Component
from recallboard_runner.references import definition
from recallboard_runner.secrets import redact

INDEXING_SECONDS = 600.0

Ability = Literal["recall", "recall_as_of", "decide", "stored"]
_Work = tuple[Callable[[], Any], Future[Any]]
_starting = threading.Lock()


class MemoryDriver:
    """Every method blocks, whether the memory's own are plain or async. None measures time."""

    def __init__(self, component: Component, context: MemoryContext) -> None:
        self._declared = component.capabilities
        makes = definition(component.target)
        is_async = hooks.is_async(makes) or hooks.has_async_methods(makes)
        self._task = MemoryTask() if is_async else None
        self._closed = self.needs_indexing = False
        supplied: dict[str, Any] = {"context": context, "seed": context.seed}
        name = parameters_of(component.target).get("name")
        if name and name.default is name.empty:
            supplied["name"] = component.name
        try:
            self.memory = self._call(lambda: build(component.target, component.options, **supplied))
            if not inspect.isclass(makes):
                self._meet_factory_product(component)
        except BaseException:
            if self._task:
                self._task.close()
            raise
        self._methods = {each: hooks.method(self.memory, each) for each in hooks.OPTIONAL_METHODS}

    def _meet_factory_product(self, component: Component) -> None:
        what = f"What the memory '{component.name}' returned"
        own = hooks.read_capabilities(type(self.memory), component.options, what)
        self._declared = hooks.merged(own, self._declared)
        hooks.require_memory(self.memory, what, self._declared)
        if self._task is None and hooks.has_async_methods(self.memory):
            self._task = MemoryTask()

    @property
    def capabilities(self) -> Capabilities:
        own = hooks.set_on_itself(self.memory)
        return self._declared.model_copy(update=own) if own else self._declared

    def can(self, ability: Ability) -> bool:
        return ability == "recall" or self._methods[ability] is not None

    def add(self, session: Session) -> None:
        self._call(lambda: self.memory.add(session))
        self.needs_indexing = self._methods["wait_until_indexed"] is not None

    def wait_until_indexed(
        self, timeout: float = INDEXING_SECONDS, on_progress: Callable[[], object] = lambda: None
    ) -> None:
        """`timeout` starts again for as long as the memory reports progress."""
        while self.needs_indexing:
            try:
                self._call(lambda: self.memory.wait_until_indexed(timeout))
                self.needs_indexing = False
            except StillIndexing:
                on_progress()

    def recall(
        self, query: Query, k: int, evidence: Collection[str] = (), *, cut: bool = True
    ) -> list[Recalled]:
        """Only a control is given `evidence`. Without `cut`, items beyond k are kept."""
        gold = [evidence] if self._declared.sees_gold else []
        return _checked(self._call(lambda: self.memory.recall(query, k, *gold)), k if cut else None)

    def recall_as_of(self, query: Query, k: int, moment: datetime) -> list[Recalled]:
        return _checked(self._call(lambda: self.memory.recall_as_of(query, k, moment)), k)

    def decide(self, query: Query) -> Decision:
        decision = self._call(lambda: self.memory.decide(query))
        if not isinstance(decision, Decision):
            raise TypeError(f"decide must return a Decision, not {type(decision).__name__}")
        return decision

    def stored(self) -> list[Recalled]:
        return _checked(self._call(lambda: self.memory.stored()), None)

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        try:
            if close := self._methods["close"]:
                self._call(close)
        finally:
            if self._task:
                self._task.close()

    def _call(self, work: Callable[[], Any]) -> Any:
        if self._task:
            return self._task.call(work)
        result = work()
        # Such as from an async method behind a plain decorator.
        if inspect.isawaitable(result) or inspect.isasyncgen(result):
            self._task = MemoryTask()
            return self._task.call(lambda: result)
        return result


def _checked(returned: Any, k: int | None) -> list[Recalled]:
    """At most k items, in types that can be stored."""
    if returned is None or isinstance(returned, str | dict):
        raise TypeError(f"expected a list of Recalled or str, not {type(returned).__name__}")
    return [_checked_item(item) for item in islice(returned, k)]


def _checked_item(item: Any) -> Recalled:
    if isinstance(item, str):
        return Recalled(redact(item))
    if not isinstance(item, Recalled) or not isinstance(item.text, str):
        raise TypeError(f"expected Recalled with text, or str, not {type(item).__name__}")
    if not isinstance(item.date, datetime | None):
        raise TypeError(f"Recalled.date must be a datetime, not {type(item.date).__name__}")
    sources = () if item.source_ids is None else item.source_ids  # An array has no truth value.
    sources = [sources] if isinstance(sources, str) else sources
    score = None if item.score is None or not math.isfinite(item.score) else float(item.score)
    return Recalled(redact(item.text), [str(source) for source in sources], score, item.date)


@cache
def _memory_loop() -> asyncio.AbstractEventLoop:
    """One for the process, since async clients kept in a module serve only the loop they met."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="async-memories", daemon=True).start()
    return loop


class MemoryTask:
    """Runs all of one memory's calls in one task, so `close` can leave what `add` entered."""

    def __init__(self) -> None:
        with _starting:
            self._loop = _memory_loop()
        self._queue: asyncio.Queue[_Work | None] = asyncio.Queue()
        self._serving = asyncio.run_coroutine_threadsafe(self._serve(), self._loop)

    def call(self, work: Callable[[], Any]) -> Any:
        done: Future[Any] = Future()
        self._loop.call_soon_threadsafe(self._queue.put_nowait, (work, done))
        return done.result()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._queue.put_nowait, None)

    async def _serve(self) -> None:
        while queued := await self._queue.get():
            work, done = queued
            try:
                result = work()
                if inspect.isasyncgen(result):
                    result = [item async for item in result]
                done.set_result(await result if inspect.isawaitable(result) else result)
            except BaseException as error:
                done.set_exception(error)
