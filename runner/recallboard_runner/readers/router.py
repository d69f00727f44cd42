"""Sends each question to the reader that suits its predicted category."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import Field

from recallboard_runner import routing
from recallboard_runner.contracts import Answer, Capabilities, Models, Query, Recalled
from recallboard_runner.contracts.requests import ExpectedCalls, Workload
from recallboard_runner.plugins.components import load_reader
from recallboard_runner.routing import RouterOptions, Table
from recallboard_store.format.records import route_tags


class ReaderRouterOptions(RouterOptions):
    role = "reader"

    table: Table = Field(
        "small-or-strong",
        validate_default=True,
        description="A shipped table, or a file from fit-router",
    )


class ReaderRouter:
    Options = ReaderRouterOptions

    def __init__(self, options: ReaderRouterOptions, seed: int = 42) -> None:
        self._options = options
        self._readers = {
            name: load_reader(*options.route(name), seed) for name in options.reachable()
        }
        routed = (model for each in self._readers.values() for model in each.capabilities.models)
        models = tuple(dict.fromkeys([options.classifier.served, *routed]))
        with_own_prompt = [name for name in self._readers if "prompt" in options.route(name)[1]]
        prompts = [self._readers[name].capabilities.template or "" for name in with_own_prompt]
        self.capabilities = Capabilities(models=models, template=routing.PROMPT + "".join(prompts))

    def check(self, options: object = None) -> None:
        for reader in self._readers.values():
            reader.check()

    def expected_calls(self, options: object, workload: Workload) -> list[ExpectedCalls]:
        return self._options.expected_calls(workload, self._readers.__getitem__)

    async def read(self, query: Query, recalled: Sequence[Recalled], models: Models) -> Answer:
        options, table = self._options, self._options.table
        reply = await models.send(routing.classify_request(options.classifier, table, query.text))
        predicted = routing.read_category(reply.text, table.categories)
        route = table.category(predicted).pick(options.policy)
        answer = await self._readers[route].read(query, recalled, models)
        return replace(answer, tags={**answer.tags, **route_tags("reader", predicted, route)})
