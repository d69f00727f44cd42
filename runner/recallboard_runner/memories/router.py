"""Sends each question to the memory that suits its predicted category."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from math import inf
from statistics import fmean
from typing import Literal, Self

from pydantic import Field, model_validator

from recallboard_runner import routing as classifier
from recallboard_runner.contracts import Capabilities, MemoryContext, Query, Recalled, Session
from recallboard_runner.contracts.requests import ExpectedCalls, Workload
from recallboard_runner.plugins.components import Component, load_memory
from recallboard_runner.plugins.driver import INDEXING_SECONDS, MemoryDriver
from recallboard_runner.routing import Category, RouterOptions, Table
from recallboard_store.errors import InputError
from recallboard_store.format.records import route_tags

BudgetMode = Literal["cheapest-fallback", "soft", "hard"]


class OverBudgetError(Exception):
    """Fails the case, since a retry would be routed the same way."""


def within_budget(
    category: Category, picked: str, budget: float, mode: BudgetMode
) -> tuple[str, str]:
    """The route to take, and the outcome: kept, fell-back or exceeded."""
    usd = {name: each.usd for name, each in category.expected.items() if each.usd is not None}
    if usd[picked] <= budget:
        return picked, "kept"
    if mode == "hard":
        raise OverBudgetError(
            f"the route '{picked}' is expected to cost ${usd[picked]:g}, and the budget is "
            f"${budget:g} a question"
        )

    def per_correct(route: str) -> float:
        return usd[route] / quality if (quality := category.expected[route].quality) else inf

    cheapest = min(sorted(usd), key=usd.__getitem__)
    if mode == "soft" and per_correct(picked) < per_correct(cheapest):
        return picked, "exceeded"
    return cheapest, "fell-back" if usd[cheapest] <= budget else "exceeded"


class MemoryRouterOptions(RouterOptions):
    role = "memory"

    table: Table = Field(
        "hybrid-or-observational",
        validate_default=True,
        description="A shipped table, or a file from fit-router",
    )
    budget_usd: float | None = Field(None, ge=0, description="For one question, as expected")
    budget_mode: BudgetMode = "cheapest-fallback"
    ingest: Literal["on-demand", "eager"] = Field(
        "on-demand", description="Feed a route when a question first takes it, or at once"
    )

    @model_validator(mode="after")
    def _costs_known(self) -> Self:
        for name, category in self.table.categories.items():
            expected = category.expected.get(route := category.pick(self.policy))
            if self.budget_usd is not None and (expected is None or expected.usd is None):
                raise ValueError(
                    f"a budget needs expected costs, and the table has none for '{route}' on "
                    f"{name}; fit it on runs whose prices are known"
                )
        return self

    def reachable(self) -> list[str]:
        picked = super().reachable()
        return picked if self.budget_usd is None else self.table.route_names()

    def components(self) -> dict[str, Component]:
        return {route: load_memory(*self.route(route)) for route in self.reachable()}


def _combined(routes: Sequence[Capabilities]) -> Capabilities:
    """The router can promise only what all its routes do."""
    return Capabilities(
        ranked=all(each.ranked for each in routes),
        cost_visible=all(each.cost_visible for each in routes),
        may_be_empty=any(each.may_be_empty for each in routes),
        max_parallel=min((each.max_parallel for each in routes), default=1),
        missing_parts={part: why for each in routes for part, why in each.missing_parts.items()},
        models=tuple(dict.fromkeys(model for each in routes for model in each.models)),
    )


class MemoryRouter:
    Options = MemoryRouterOptions

    @classmethod
    def capabilities(cls, options: MemoryRouterOptions) -> Capabilities:
        routes = [each.capabilities for each in options.components().values()]
        if any(each.sees_gold for each in routes):
            raise InputError("A control that sees the gold evidence cannot be a route.")
        combined = _combined(routes)
        models = tuple(dict.fromkeys([options.classifier.served, *combined.models]))
        return combined.model_copy(update={"label": options.policy, "models": models})

    @classmethod
    def check(cls, options: MemoryRouterOptions) -> None:
        for each in options.components().values():
            each.check()

    @classmethod
    def expected_calls(
        cls, options: MemoryRouterOptions, workload: Workload
    ) -> list[ExpectedCalls]:
        def share_of_histories(share: float) -> float:
            if options.ingest == "eager":
                return 1.0
            return float(1 - (1 - share) ** (workload.cases / workload.histories))

        routes = options.components()
        return options.expected_calls(workload, routes.__getitem__, share_of_histories)

    @classmethod
    def expected_context_tokens(cls, options: MemoryRouterOptions, workload: Workload) -> int:
        routes, picks = options.components(), options.table.picks(options.policy).values()
        return round(fmean(routes[pick].expected_context_tokens(workload) for pick in picks))

    def __init__(self, options: MemoryRouterOptions, context: MemoryContext) -> None:
        self._options, self._context = options, context
        self._sessions: list[Session] = []
        self._routes = options.components()
        self._open: dict[str, MemoryDriver] = {}
        self._sessions_fed: Counter[str] = Counter()
        self._closing = ExitStack()
        self._indexing_seconds = INDEXING_SECONDS

    def add(self, session: Session) -> None:
        self._sessions.append(session)
        if self._options.ingest == "eager":
            for route in self._routes:
                self._fed(route)

    def wait_until_indexed(self, timeout: float) -> None:
        self._indexing_seconds = timeout
        if self._options.ingest == "eager":
            for route in self._open.values():
                route.wait_until_indexed(timeout)

    def recall(self, query: Query, k: int) -> list[Recalled]:
        route = self._fed(self._choose(query))
        route.wait_until_indexed(self._indexing_seconds)
        found = route.recall(query, k)
        # A route may learn what it can do only once it is built.
        now = _combined([each.capabilities for each in (self._routes | self._open).values()])
        self.cost_visible, self.ranked = now.cost_visible, now.ranked
        self.missing_parts = now.missing_parts
        return found

    def close(self) -> None:
        self._closing.close()

    def _choose(self, query: Query) -> str:
        options, table, context = self._options, self._options.table, self._context
        reply = context.send(classifier.classify_request(options.classifier, table, query.text))
        predicted = classifier.read_category(reply.text, table.categories)
        category = table.category(predicted)
        route = category.pick(options.policy)
        if options.budget_usd is not None:
            route, outcome = within_budget(category, route, options.budget_usd, options.budget_mode)
            context.note("memory_budget", outcome)
        for name, value in route_tags("memory", predicted, route).items():
            context.note(name, value)
        return route

    def _fed(self, route: str) -> MemoryDriver:
        """The route, given every session so far."""
        if route not in self._open:
            self._open[route] = MemoryDriver(self._routes[route], self._context)
            self._closing.callback(self._open[route].close)
        for session in self._sessions[self._sessions_fed[route] :]:
            self._open[route].add(session)
            self._sessions_fed[route] += 1
        return self._open[route]
