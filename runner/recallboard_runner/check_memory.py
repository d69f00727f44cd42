"""Checks that a memory keeps the contract that fair numbers rest on."""

import secrets
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from copy import copy
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import cached_property, partial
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

T = TypeVar("T")
Status = Literal["pass", "fail", "not supported"]
Outcome = tuple[Status, str]

_WRITTEN_ON = datetime(2019, 3, 14, 12, 30)
_ASKED_ON = datetime(2019, 3, 15, 12, 30)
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
    cases=30, histories=6, sessions=8, turns=13, history_tokens=3_500, top_k=10, question_tokens=10
)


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


def check_memory(memory: Any, **settings: Any) -> Report:
    """`settings` are RunSpec's fields, such as memory_options, base_url and max_usd."""
    fields = {"timeout": INDEXING_SECONDS, **settings, "memory": memory}
    setup = resolve(spec := parse_spec(fields | {"benchmark": "synthetic", "reader": "none"}))
    setup.check()
    stages = [priced(each, spec) for each in setup.memory.expected_calls(_WORKLOAD)]
    approve(stages or [unforeseen(model, spec) for model in setup.models()], spec)
    settings = spec.model_dump(include={"base_url", "prices", "max_usd", "timeout"})
    with open_context(**settings) as context, ExitStack() as opened:
        context.preflight(setup.models())
        suite = _Suite(setup.memory, context, spec.timeout, opened)
        findings, stated = suite.findings(), suite.capabilities
        usd = total(call["paid_usd"] for call in context.calls) if stated.cost_visible else None
    return Report(setup.memory.name, stated.version, usd, findings)


class _Fact:
    """The code is random, so that what an earlier check left behind cannot pass for it."""

    def __init__(self, thing: str, preamble: str = "") -> None:
        self.code = str(10**7 + secrets.randbelow(9 * 10**7))
        self.statement = f"{preamble}The code of my {thing} lock is {self.code}."
        self.question = f"What is the code of my {thing} lock?"
        # The ids of its turn and its session, once it is written.
        self.sources: set[str] = set()


class _History:
    """One fresh memory, written to and read as a run would."""

    def __init__(self, memory: Component, context: MeteredContext, timeout: float) -> None:
        self._context, self._timeout = copy(context), timeout
        self.driver = self.step(MemoryDriver, memory, self._context)

    def step(self, work: Callable[..., T], *arguments: Any) -> T:
        """A failed model call fails the step, even if the memory hides it."""
        with self._context.measuring(Step(Purpose("ingest"))):
            return work(*arguments)

    def write(self, *facts: _Fact) -> None:
        name = f"h{secrets.token_hex(4)}s0"
        turns = [Turn(f"{name}t{n}", "Marisol", fact.statement) for n, fact in enumerate(facts)]
        for fact, turn in zip(facts, turns, strict=True):
            fact.sources = {name, turn.id}
        self.step(self.driver.add, Session(name, turns, _WRITTEN_ON))
        self.step(self.driver.wait_until_indexed, self._timeout)

    def ask(self, question: str, k: int = 10) -> list[Recalled]:
        return self.step(partial(self.driver.recall, cut=False), Query(question, _ASKED_ON), k)

    def find(self, fact: _Fact) -> Recalled | None:
        return next((item for item in self.ask(fact.question) if fact.code in item.text), None)

    def close(self) -> None:
        self.step(self.driver.close)


class _Suite:
    """The checks share one short history, because a system may charge for every write."""

    def __init__(self, memory: Component, context: Any, timeout: float, opened: ExitStack) -> None:
        self._make, self._opened = partial(_History, memory, context, timeout), opened
        self._declared, self._facts = memory.capabilities, [_Fact(thing) for thing in _THINGS]

    @property
    def capabilities(self) -> Capabilities:
        return self._trial.driver.capabilities if "_trial" in vars(self) else self._declared

    @cached_property
    def _trial(self) -> _History:
        return self._open()

    def _open(self) -> _History:
        history = self._make()
        self._opened.callback(_close_quietly, history)
        return history

    def findings(self) -> list[Finding]:
        checks = [
            ("empty history", self.empty_history, False),
            ("write then find", self.write_then_find, True),
            ("k respected", self.k_respected, True),
            ("source ids", self.source_ids, False),
            ("dates kept", self.dates_kept, False),
            ("reads leave rankings", self.reads_leave_rankings, False),
            ("non-ASCII text", self.non_ascii_text, False),
            ("long text", self.long_text, False),
            ("isolation", self.isolation, True),
        ]
        if self._declared.max_parallel > 1:
            checks.append(("several at once", self.several_at_once, True))
        return [Finding(name, *_outcome(check), essential) for name, check, essential in checks]

    def empty_history(self) -> Outcome:
        if found := [item for item in self._trial.ask(_VAGUE_QUESTION) if item.text.strip()]:
            return "fail", f"a new memory returned {len(found)} results"
        return _PASS

    def write_then_find(self) -> Outcome:
        self._trial.write(*self._facts)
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
        if fact.sources.isdisjoint(found.source_ids):
            return "fail", f"a fact came back under the wrong ids, {list(found.source_ids)[:3]}"
        return _PASS

    def dates_kept(self) -> Outcome:
        if not (found := self._trial.find(self._facts[0])):
            return _NOTHING_FOUND
        if found.date and found.date.date() != _WRITTEN_ON.date():
            return "fail", f"a fact from {_WRITTEN_ON:%Y-%m-%d} is dated {found.date:%Y-%m-%d}"
        text = found.text
        for fact in self._facts:
            text = text.replace(fact.code, "")
        if found.date or str(_WRITTEN_ON.year) in text:
            return _PASS
        return "fail", "a fact came back without its date, so questions about time will suffer"

    def reads_leave_rankings(self) -> Outcome:
        if not self.capabilities.ranked:
            return _UNRANKED
        before = self._ranking()
        if len(before) < 2:
            return _NOTHING_FOUND
        for _ in range(_REHEARSALS):
            self._trial.ask(question := before[-1].question, 1)
            if self._trial.driver.can("decide"):
                self._trial.step(self._trial.driver.decide, Query(question, _ASKED_ON))
        if self._ranking() == before:
            return _PASS
        return "fail", "reading changes its ranking, so scores depend on the order of questions"

    def _ranking(self) -> list[_Fact]:
        found = self._trial.ask(_VAGUE_QUESTION)
        return [fact for item in found for fact in self._facts if fact.code in item.text]

    def non_ascii_text(self) -> Outcome:
        fact = _Fact("Zürich 東京 🔑 locker")
        self._trial.write(fact)
        if not (found := self._trial.find(fact)):
            return "fail", "a fact with accents, kanji and emoji was not found"
        return _PASS if "Zürich 東京" in found.text else ("fail", "the text came back changed")

    def long_text(self) -> Outcome:
        fact = _Fact("cellar", f"I will end with the code of my cellar lock. {_FILLER}")
        self._trial.write(fact)
        if self._trial.find(fact):
            return _PASS
        return "fail", f"the end of a turn of {len(fact.statement):,} characters was not returned"

    def isolation(self) -> Outcome:
        """Two histories are open together only if a run would do that too."""
        first, first_fact, second_fact = self._trial, self._facts[0], _Fact("greenhouse")
        findable = bool(first.find(first_fact))
        together = self._declared.max_parallel > 1
        if not together:
            first.close()
        second = self._open()
        second.write(second_fact)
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
        facts, start = [_Fact("greenhouse") for _ in range(count)], threading.Barrier(count)

        def finds_own(own: _Fact) -> bool:
            start.wait()
            with closing(self._make()) as trial:
                trial.write(own)
                found = " ".join(item.text for item in trial.ask(own.question))
            return [fact for fact in facts if fact.code in found] == [own]

        lost: Outcome = "fail", "a fact was lost, or went to another history"
        with ThreadPoolExecutor(count) as threads:
            status, why = _outcome(lambda: _PASS if all(threads.map(finds_own, facts)) else lost)
        return status, why and f"{why}, with {count} at once. Mend that, or set max_parallel to 1"


def _outcome(check: Callable[[], Outcome]) -> Outcome:
    try:
        return check()
    except RecallboardError:
        raise
    except (Exception, SystemExit) as error:
        return "fail", describe(error)


def _close_quietly(history: _History) -> None:
    with suppress(Exception):  # `isolation` reports a close that fails.
        history.close()
