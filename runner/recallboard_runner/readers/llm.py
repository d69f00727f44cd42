"""Chat models as readers: in one call, or in two of which the first draws out the facts."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import Field

from recallboard_runner import routing
from recallboard_runner.contracts import Answer, Capabilities, Models, Query, Recalled
from recallboard_runner.contracts.requests import (
    ExpectedCalls,
    Request,
    Workload,
    chat,
    rough_tokens,
)
from recallboard_runner.files import read_text
from recallboard_runner.llm import STRONG_MODEL, EndpointOptions
from recallboard_runner.options import check_template, placeholders
from recallboard_runner.plugins.components import load_reader
from recallboard_runner.readers import TEMPLATE, reader_prompt
from recallboard_runner.routing import RouterOptions, Table
from recallboard_store.format.records import route_tags

_LONGEST_ANSWER_TOKENS = 512
_TYPICAL_ANSWER_TOKENS = 40


class ModelReaderOptions(EndpointOptions):
    max_tokens: int | None = Field(
        None,
        ge=1,
        description="Longest answer, without reasoning. Default: the benchmark's, or 512",
    )
    temperature: float | None = Field(0.0, ge=0, le=2)
    reasoning_effort: str | None = Field(None, description="Passed to a reasoning model")
    prompt: Path | None = Field(None, description="A text file with your own prompt")


class ModelReader:
    Options = ModelReaderOptions

    def __init__(self, name: str, options: ModelReaderOptions) -> None:
        self._options = options
        self.model = self._options.at_endpoint(name)
        self.template = TEMPLATE
        if path := self._options.prompt:
            self.template = read_text(path)
            allowed, required = placeholders(TEMPLATE), ("context", "question")
            check_template(self.template, str(path), allowed=allowed, required=required)
        self.capabilities = Capabilities(models=(self.model,), template=self.template)

    def expected_calls(self, options: object, workload: Workload) -> list[ExpectedCalls]:
        given = workload.context_tokens + workload.question_tokens
        tokens_in = rough_tokens(len(self.template)) + given
        limit = self._options.max_tokens or _LONGEST_ANSWER_TOKENS
        tokens_out = min(limit, _TYPICAL_ANSWER_TOKENS)
        return [ExpectedCalls("read", self.model, workload.cases, tokens_in, tokens_out, limit)]

    async def read(self, query: Query, recalled: Sequence[Recalled], models: Models) -> Answer:
        prompt = reader_prompt(query, recalled, self.template)
        limit = self._options.max_tokens or query.max_answer_tokens or _LONGEST_ANSWER_TOKENS
        reply = await models.send(self.request(prompt, "read", limit))
        tags = {"answer_length": "hit the token limit"} if reply.truncated else {}
        return Answer(reply.text, prompt, self.model.name, tags=tags)

    def request(self, prompt: str, stage: str, limit: int) -> Request:
        sampling = self._options.model_dump(include={"temperature", "reasoning_effort"})
        return chat(self.model, prompt, stage=stage, max_tokens=limit, **sampling)


FACTS_TEMPLATE = (
    "Below are excerpts from earlier conversations, with their dates where known.\n\n"
    "{context}\n\n"
    "Someone else will answer the question below. List for them the facts in the excerpts that "
    'bear on it, up to twenty, one to a line starting with "- ". Give each fact its date, and '
    "copy names and numbers exactly. Include facts that conflict. Do not answer the question. "
    'If nothing bears on it, write "- none".\n\n'
    "{today}Question: {question}\nFacts:"
)
_FACTS_HEADING = "Facts drawn from the conversations:\n"
_TYPICAL_FACT_TOKENS = 200


class TwoCallOptions(ModelReaderOptions):
    model: str = STRONG_MODEL
    facts_tokens: int = Field(1200, ge=1, description="Longest list of facts")
    keep_excerpts: bool = Field(False, description="The second call sees the excerpts as well")
    date_in_first_call: bool = Field(True, description="The first call is told today's date")


class TwoCall:
    """The second call is the plain reader's, so a comparison with it isolates the first."""

    Options = TwoCallOptions

    def __init__(self, options: TwoCallOptions) -> None:
        self._options = options
        self._reader = ModelReader(options.model, options)
        template = f"{FACTS_TEMPLATE}\n\n{self._reader.template}"
        self.capabilities = Capabilities(models=(self._reader.model,), template=template)

    def expected_calls(self, options: object, workload: Workload) -> list[ExpectedCalls]:
        context, limit = workload.context_tokens, self._options.facts_tokens
        facts = min(limit, _TYPICAL_FACT_TOKENS)
        tokens_in = rough_tokens(len(FACTS_TEMPLATE)) + context + workload.question_tokens
        excerpts = context if self._options.keep_excerpts else 0
        second = replace(workload, context_tokens=facts + excerpts)
        first = ExpectedCalls(
            "extract", self._reader.model, workload.cases, tokens_in, facts, limit
        )
        return [first, *self._reader.expected_calls(options, second)]

    async def read(self, query: Query, recalled: Sequence[Recalled], models: Models) -> Answer:
        options = self._options
        asked = query if options.date_in_first_call else replace(query, date=None)
        prompt = reader_prompt(asked, recalled, FACTS_TEMPLATE)
        facts = await models.send(self._reader.request(prompt, "extract", options.facts_tokens))
        excerpts = recalled if options.keep_excerpts else ()
        context = [Recalled(_FACTS_HEADING + facts.text), *excerpts]
        answer = await self._reader.read(query, context, models)
        cut = {"facts_length": "hit the token limit"} if facts.truncated else {}
        both = f"First call:\n{prompt}\n\nSecond call:\n{answer.prompt}"
        return replace(answer, prompt=both, tags={**answer.tags, **cut})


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
