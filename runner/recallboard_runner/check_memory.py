"""Checks that a memory keeps the contract that fair numbers rest on."""

import secrets
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from copy import copy
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any, Literal, TypeVar

from recallboard_runner.contracts import Capabilities, Query, Recalled, Session, Turn
from recallboard_runner.contracts.requests import Workload
from recallboard_runner.llm.context import MeteredContext, Step, open_context
from recallboard_runner.llm.forecast import approve, priced, unforeseen
from recallboard_runner.llm.ledger import Purpose, total
from recallboard_runner.memories.systems.service import wait_for
from recallboard_runner.plugins.components import Component
from recallboard_runner.plugins.driver import INDEXING_SECONDS, MemoryDriver
from recallboard_runner.plugins.setup import resolve
from recallboard_runner.secrets import describe
from recallboard_runner.spec import parse_spec
from recallboard_store.errors import RecallboardError

Status = Literal["pass", "fail", "not supported"]


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    detail: str
    # A run is not worth making if this one fails.
    essential: bool


@dataclass(frozen=True, repr=False)
class Report:
    memory: str
    version: str | None
    usd: float | None
    checks: Sequence[Finding]

    @property
    def ok(self) -> bool:
        return not any(each.essential and each.status == "fail" for each in self.checks)

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"ok": self.ok}

    def as_text(self) -> str:
        title = f"{self.memory} ({self.version})" if self.version else self.memory
        rows = [
            f"  {each.check:<22}{each.status:<15}{each.detail}".rstrip() for each in self.checks
        ]
        cost = "is unknown" if self.usd is None else f"was ${self.usd:.4f}"
        verdict = "Fit to run." if self.ok else "Not fit to run: its scores would mislead."
        return "\n".join([title, *rows, f"{verdict} The cost of this check {cost}."])

    __repr__ = as_text


T = TypeVar("T")

WRITTEN_ON = datetime(2019, 3, 14, 12, 30)
_ASKED_ON = datetime(2019, 3, 15, 12, 30)
_AMPLE_K = 10


@dataclass(frozen=True)
class Fact:
    """The code is random, so that what an earlier check left behind cannot pass for it."""

    thing: str
    preamble: str = ""
    code: str = field(default_factory=lambda: str(10**7 + secrets.randbelow(9 * 10**7)))

    @property
    def statement(self) -> str:
        return f"{self.preamble}The code of my {self.thing} lock is {self.code}."

    @property
    def question(self) -> str:
        return f"What is the code of my {self.thing} lock?"


class Trial:
    def __init__(self, component: Component, context: MeteredContext, index_timeout: float) -> None:
        self._context = context
        self._index_timeout = index_timeout
        self._prefix, self._sessions = secrets.token_hex(3), 0
        self.sources: dict[Fact, set[str]] = {}
        self.memory = self._step(lambda: MemoryDriver(component, context))

    def _step(self, work: Callable[[], T]) -> T:
        """A failed model call fails the step, even if the memory hides it."""
        with self._context.measuring(Step(Purpose("ingest"))):
            return work()

    def write(self, facts: Sequence[Fact]) -> None:
        name = f"{self._prefix}s{self._sessions}"
        self._sessions += 1
        turns = [Turn(f"{name}t{n}", "Marisol", fact.statement) for n, fact in enumerate(facts)]
        self.sources |= {fact: {name, turn.id} for fact, turn in zip(facts, turns, strict=True)}
        self._step(lambda: self.memory.add(Session(name, turns, WRITTEN_ON)))
        self._step(lambda: self.memory.wait_until_indexed(self._index_timeout))

    def ask(self, question: str, k: int = _AMPLE_K) -> list[Recalled]:
        return self._step(lambda: self.memory.recall(Query(question, _ASKED_ON), k, cut=False))

    def find(self, fact: Fact) -> Recalled | None:
        return next((item for item in self.ask(fact.question) if fact.code in item.text), None)

    def use(self, fact: Fact) -> None:
        self.ask(fact.question, 1)
        if self.memory.can("decide"):
            self._step(lambda: self.memory.decide(Query(fact.question, _ASKED_ON)))

    def close(self) -> None:
        self._step(self.memory.close)


Outcome = tuple[Status, str]

_PASS: Outcome = ("pass", "")
_NOTHING_FOUND: Outcome = ("not supported", "it returned nothing to check this on")
_UNRANKED: Outcome = ("not supported", "it returns one unranked text")
_THINGS = ("bicycle", "garage", "suitcase", "cabin", "toolbox", "mailbox")
_VAGUE_QUESTION = "What is the code of my lock?"
_FILLER = "The weather was mild and we talked for hours about nothing much. " * 200
_LATE_SECONDS = 3.0
_REHEARSALS = 5
_MOST_AT_ONCE = 4
# About what the checks write and ask, for the forecast.
_WORKLOAD = Workload(
    cases=30,
    histories=6,
    sessions=8,
    turns=13,
    history_tokens=3_500,
    top_k=10,
    question_tokens=10,
    context_tokens=200,
)


def run_checks(
    memory: Component, context: MeteredContext, index_timeout: float
) -> tuple[list[Finding], Capabilities]:
    """The findings, and what the memory said of itself once it was built."""
    with ExitStack() as opened:
        suite = _Suite(memory, lambda: Trial(memory, copy(context), index_timeout), opened)
        checks = [
            ("empty history", suite.empty_history, False),
            ("write then find", suite.write_then_find, True),
            ("k respected", suite.k_respected, True),
            ("source ids", suite.source_ids, False),
            ("dates kept", suite.dates_kept, False),
            ("reads leave rankings", suite.reads_leave_rankings, False),
            ("non-ASCII text", suite.non_ascii_text, False),
            ("long text", suite.long_text, False),
            ("isolation", suite.isolation, True),
        ]
        if memory.capabilities.max_parallel > 1:
            checks.append(("several at once", suite.several_at_once, True))
        findings = [Finding(name, *_outcome(check), essential) for name, check, essential in checks]
        return findings, suite.capabilities


def _outcome(check: Callable[[], Outcome]) -> Outcome:
    try:
        return check()
    except RecallboardError:
        raise
    except Exception as error:
        return "fail", describe(error)


def _close_quietly(trial: Trial) -> None:
    with suppress(Exception):  # `isolation` reports a close that fails.
        trial.close()


class _Suite:
    def __init__(self, memory: Component, make: Callable[[], Trial], opened: ExitStack) -> None:
        self._declared, self._make, self._opened = memory.capabilities, make, opened
        self._facts = [Fact(thing) for thing in _THINGS]
        self._first: Trial | None = None

    @property
    def capabilities(self) -> Capabilities:
        return self._first.memory.capabilities if self._first else self._declared

    def _open(self) -> Trial:
        trial = self._make()
        self._opened.callback(_close_quietly, trial)
        return trial

    @property
    def _trial(self) -> Trial:
        self._first = self._first or self._open()
        return self._first

    def empty_history(self) -> Outcome:
        if found := [item for item in self._trial.ask(_VAGUE_QUESTION) if item.text.strip()]:
            return "fail", f"a new memory returned {len(found)} results"
        return _PASS

    def write_then_find(self) -> Outcome:
        self._trial.write(self._facts)
        ends = (self._facts[-1], self._facts[0])
        if all(map(self._trial.find, ends)):
            return _PASS
        try:
            wait_for(lambda: all(map(self._trial.find, ends)), _LATE_SECONDS, "indexing")
        except TimeoutError:
            return "fail", "a fact was not returned for a question in the same words"
        return "fail", "a fact became searchable only later: the memory must wait for indexing"

    def k_respected(self) -> Outcome:
        if not self.capabilities.ranked:
            return _UNRANKED
        questions = ((1, self._facts[0].question), (2, _VAGUE_QUESTION))
        counts = {k: len(self._trial.ask(question, k)) for k, question in questions}
        for k, count in counts.items():
            if count > k:
                return "fail", f"asked for {k}, it returned {count}"
        return _PASS if any(counts.values()) else _NOTHING_FOUND

    def source_ids(self) -> Outcome:
        fact = self._facts[-1]
        if not (found := self._trial.find(fact)):
            return _NOTHING_FOUND
        if not found.source_ids:
            return "not supported", "it returns none, so there will be no evidence metrics"
        if self._trial.sources[fact].isdisjoint(found.source_ids):
            return "fail", f"a fact came back under the wrong ids, {list(found.source_ids)[:3]}"
        return _PASS

    def dates_kept(self) -> Outcome:
        if not (found := self._trial.find(self._facts[0])):
            return _NOTHING_FOUND
        if found.date and found.date.date() != WRITTEN_ON.date():
            return "fail", f"a fact from {WRITTEN_ON:%Y-%m-%d} is dated {found.date:%Y-%m-%d}"
        text = found.text
        for fact in self._facts:
            text = text.replace(fact.code, "")
        if found.date or str(WRITTEN_ON.year) in text:
            return _PASS
        return "fail", "a fact came back without its date, so questions about time will suffer"

    def reads_leave_rankings(self) -> Outcome:
        if not self.capabilities.ranked:
            return _UNRANKED
        before = self._ranking()
        if len(before) < 2:
            return _NOTHING_FOUND
        for _ in range(_REHEARSALS):
            self._trial.use(before[-1])
        if self._ranking() == before:
            return _PASS
        return "fail", "reading changes its ranking, so scores depend on the order of questions"

    def _ranking(self) -> list[Fact]:
        found = self._trial.ask(_VAGUE_QUESTION)
        return [fact for item in found for fact in self._facts if fact.code in item.text]

    def non_ascii_text(self) -> Outcome:
        fact = Fact("Zürich 東京 🔑 locker")
        self._trial.write([fact])
        if not (found := self._trial.find(fact)):
            return "fail", "a fact with accents, kanji and emoji was not found"
        return _PASS if "Zürich 東京" in found.text else ("fail", "the text came back changed")

    def long_text(self) -> Outcome:
        fact = Fact("cellar", f"I will end with the code of my cellar lock. {_FILLER}")
        self._trial.write([fact])
        if self._trial.find(fact):
            return _PASS
        return "fail", f"the end of a turn of {len(fact.statement):,} characters was not returned"

    def isolation(self) -> Outcome:
        """Two histories are open together only if a run would do that too."""
        first, first_fact, second_fact = self._trial, self._facts[0], Fact("greenhouse")
        findable = bool(first.find(first_fact))
        together = self._declared.max_parallel > 1
        if not together:
            first.close()
        second = self._open()
        second.write([second_fact])
        if second.find(first_fact) or (together and first.find(second_fact)):
            return "fail", "one history's fact was returned in another"
        second.close()
        if together and findable and not first.find(first_fact):
            return "fail", "opening or closing one history erased another"
        first.close()
        return _PASS if findable else _NOTHING_FOUND

    def several_at_once(self) -> Outcome:
        """As a run would: each history is built and used in a thread of its own."""
        count = min(self._declared.max_parallel, _MOST_AT_ONCE)
        facts, start = [Fact("greenhouse") for _ in range(count)], threading.Barrier(count)

        def finds_its_own(own: Fact) -> bool:
            start.wait()
            with closing(self._make()) as trial:
                trial.write([own])
                found = " ".join(item.text for item in trial.ask(own.question))
            return [fact for fact in facts if fact.code in found] == [own]

        advice = f"with {count} histories at once. Unless you can mend that, set max_parallel to 1"
        with ThreadPoolExecutor(count) as threads:
            try:
                sound = all(threads.map(finds_its_own, facts))
            except RecallboardError:
                raise
            except Exception as error:
                return "fail", f"{describe(error)}, {advice}"
        return _PASS if sound else ("fail", f"a fact was lost or went to another history {advice}")


def check_memory(memory: Any, **settings: Any) -> Report:
    """`settings` are RunSpec's fields, such as memory_options, base_url and max_usd."""
    fields = {"timeout": INDEXING_SECONDS, **settings, "memory": memory}
    setup = resolve(spec := parse_spec(fields | {"benchmark": "synthetic", "reader": "none"}))
    setup.check()
    stages = [priced(each, spec) for each in setup.memory.expected_calls(_WORKLOAD)]
    approve(stages or [unforeseen(model, spec) for model in setup.models()], spec)
    settings = spec.model_dump(include={"base_url", "prices", "max_usd", "timeout"})
    with open_context(**settings) as context:
        context.preflight(setup.models())
        findings, stated = run_checks(setup.memory, context, spec.timeout)
        usd = total(call["paid_usd"] for call in context.calls) if stated.cost_visible else None
    return Report(setup.memory.name, stated.version, usd, findings)
