"""What both routers share: the table, the classifier and the options."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from recallboard_runner.contracts import requests
from recallboard_runner.contracts.requests import ExpectedCalls, Request, Workload, rough_tokens
from recallboard_runner.files import load_json, load_toml
from recallboard_runner.llm import DEFAULT_MODEL, STRONG_MODEL, ModelChoice
from recallboard_runner.options import DelegatingOptions, Options, validated
from recallboard_runner.plugins.components import Component
from recallboard_runner.secrets import refuse_credentials
from recallboard_runner.spec import overlay
from recallboard_store.errors import InputError, unknown_name

_ACROSS_SESSIONS = "Needs facts from several conversations to be counted, added up or compared."
_ABOUT_TIME = "Asks when something happened, how long it took, or which event came first."

DEFINITIONS = {
    # LongMemEval
    "single-session-user": "Asks for one fact that the user once told about themselves.",
    "single-session-assistant": "Asks for something that the assistant said or wrote earlier.",
    "single-session-preference": "Asks for advice or ideas that should suit the user's tastes.",
    "knowledge-update": "Asks for the present state of something that may have changed.",
    "multi-session": _ACROSS_SESSIONS,
    "temporal-reasoning": _ABOUT_TIME,
    # LoCoMo
    "single-hop": "Asks for one fact that was stated in one place.",
    "multi-hop": _ACROSS_SESSIONS,
    "temporal": _ABOUT_TIME,
    "open-domain": "Asks what is likely, and needs general knowledge as well as what was said.",
}


Policy = Literal["minimize-cost", "balanced", "maximize-accuracy"]
Role = Literal["memory", "reader"]

STAGE = "classify"
PROMPT = (
    "The question below will be answered from a long record of earlier conversations. "
    "Do not answer it. Decide which kind of question it is.\n\n"
    "Kinds:\n{kinds}\n\nQuestion: {question}\n\n"
    "Reply with the name of one kind, and nothing else."
)
_NOT_ROUTES = {"memory": ("router",), "reader": ("router", "none")}
_SIZES = ("histories", "sessions", "turns", "history_tokens")
_SHIPPED = Path(__file__).parent / "tables"


class Route(Options):
    # A memory or a reader, as --memory or --reader would name it. The default is the route's name.
    use: str | None = None
    options: dict[str, Any] = {}

    @model_validator(mode="after")
    def _no_secrets(self) -> Self:
        refuse_credentials({"options": self.options})  # A table is stored with the run.
        return self


class Expected(Options):
    quality: float | None = Field(None, ge=0, le=1)
    # For one question, with its share of ingest.
    usd: float | None = Field(None, ge=0)


class Category(Options):
    definition: str | None = None
    # One route for every policy, or a route for each.
    route: str | dict[Policy, str]
    expected: dict[str, Expected] = {}

    def pick(self, policy: Policy) -> str:
        return self.route if isinstance(self.route, str) else self.route[policy]


class FittedOn(Options):
    """Lets a run on the same questions be labelled as in-sample."""

    benchmarks: list[str] = []
    dataset_checksum: str | None = None


class RoutingTable(Options):
    name: str = "inline"
    role: Role | None = None
    fitted_on: FittedOn | None = None
    # A route that is not listed here is the memory or reader of that name, with its defaults.
    routes: dict[str, Route] = {}
    categories: dict[str, Category] = Field(min_length=1)
    # The category for a question that the classifier cannot place. The default is the first.
    fallback: str | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        first = next(iter(self.categories))
        if self.fallback is not None and self.fallback not in self.categories:
            raise ValueError(f"the fallback must be one of its categories, such as {first}")
        # Stored now, because a stored table need not keep its order.
        object.__setattr__(self, "fallback", self.fallback or first)
        return self

    def category(self, predicted: str | None) -> Category:
        return self.categories[predicted or str(self.fallback)]

    def route_names(self) -> list[str]:
        names = set(self.routes)
        for category in self.categories.values():
            route = category.route
            names.update([route] if isinstance(route, str) else route.values(), category.expected)
        return sorted(names)

    def picks(self, policy: Policy) -> dict[str, str]:
        """Category → route."""
        return {name: category.pick(policy) for name, category in self.categories.items()}


def load_table(name: str) -> RoutingTable:
    """A shipped table, or a TOML or JSON file."""
    shipped = {path.stem: path for path in _SHIPPED.glob("*.toml")}
    path = shipped.get(name) or Path(name).expanduser()
    if path.suffix.lower() not in (".toml", ".json"):
        hint = unknown_name("routing table", name, shipped)
        raise InputError(f"{hint} Or give a .toml or .json file.")
    fields = load_toml(path) if path.suffix.lower() == ".toml" else load_json(path)
    if name == "small-or-strong":
        fields["routes"] = {"small": {"use": DEFAULT_MODEL}, "strong": {"use": STRONG_MODEL}}
    if not isinstance(fields, dict):
        raise InputError(f"{path} is not a routing table. `recallboard fit-router` writes one.")
    return validated(RoutingTable, {"name": path.stem, **fields}, f"{path} field")


# An option that names a table holds its contents, so a run records and hashes what it used.
Table = Annotated[
    RoutingTable,
    BeforeValidator(lambda given: load_table(given) if isinstance(given, str) else given),
]


def classify_request(classifier: ModelChoice, table: RoutingTable, question: str) -> Request:
    kinds = []
    for name, category in sorted(table.categories.items()):
        definition = category.definition or DEFINITIONS.get(name)
        kinds.append(f"- {name}: {definition}" if definition else f"- {name}")
    prompt = PROMPT.format(kinds="\n".join(kinds), question=question)
    return requests.chat(classifier.served, prompt, stage=STAGE, max_tokens=24)


def read_category(reply: str, categories: Collection[str]) -> str | None:
    """The one category that the reply names. None if it names none, or several."""
    rest, named = _words(reply), []
    # Longest first, so that "temporal" is not also found inside "temporal-reasoning".
    for category in sorted(categories, key=len, reverse=True):
        if (words := _words(category)).strip() and words in rest:
            named.append(category)
            rest = re.sub(f"(?<= ){re.escape(words.strip())}(?= )", "|", rest)
    return named[0] if len(named) == 1 else None


def _words(text: str) -> str:
    words = re.findall(r"[^\W_]+", text.casefold())
    return f" {' '.join(words)} "


class RouterOptions(DelegatingOptions):
    role: ClassVar[Role]

    table: Table
    policy: Policy = "balanced"
    classifier: ModelChoice = Field(
        DEFAULT_MODEL, validate_default=True, description="Sees only the question"
    )
    routes: dict[str, Route] = Field({}, description="Changes to the table's routes, by name")

    @model_validator(mode="after")
    def _usable(self) -> Self:
        table = self.table
        if table.role not in (None, self.role):
            raise ValueError(f"the table '{table.name}' is for the {table.role} router")
        for name, category in table.categories.items():
            if not isinstance(category.route, str) and self.policy not in category.route:
                raise ValueError(f"the table '{table.name}' has no {self.policy} route for {name}")
        known = self.table.route_names()
        if unknown := sorted(self.routes.keys() - known):
            raise ValueError(f"no route is called '{unknown[0]}'; there are {', '.join(known)}")
        for name in self.reachable():
            if (use := self.route(name)[0]) in _NOT_ROUTES[self.role]:
                raise ValueError(f"the {self.role} '{use}' cannot be a route")
        return self

    def reachable(self) -> list[str]:
        """The routes that a question can take."""
        return sorted(set(self.table.picks(self.policy).values()))

    def delegates(self) -> list[tuple[str, dict[str, Any]]]:
        return [self.route(name) for name in self.reachable()]

    def route(self, name: str) -> tuple[str, dict[str, Any]]:
        """A route's component and its options."""
        fields: dict[str, Any] = {"memory": name}
        for route in filter(None, (self.table.routes.get(name), self.routes.get(name))):
            changes = {"memory": route.use or fields["memory"], "memory_options": route.options}
            fields = overlay(fields, changes)
        return fields["memory"], fields.get("memory_options", {})

    def expected_calls(
        self,
        workload: Workload,
        load: Callable[[str], Component],
        share_of_histories: Callable[[float], float] = lambda share: share,
    ) -> list[ExpectedCalls]:
        """Taking every category to be as common as any other."""
        prompt = requests.prompt_text(classify_request(self.classifier, self.table, "").body)
        tokens_in = rough_tokens(len(prompt)) + workload.question_tokens
        calls = [ExpectedCalls(STAGE, self.classifier.served, workload.cases, tokens_in, 6)]
        picks = Counter(self.table.picks(self.policy).values())
        covered = 0.0
        for name, categories in sorted(picks.items()):
            share = categories / picks.total()
            # Rounded as a running total, so that the parts add up to the cases.
            cases = round(workload.cases * (covered + share)) - round(workload.cases * covered)
            covered += share
            fed = share_of_histories(share)
            sizes = {size: ceil(getattr(workload, size) * fed) for size in _SIZES}
            calls += load(name).expected_calls(replace(workload, cases=cases, **sizes))
        return calls
