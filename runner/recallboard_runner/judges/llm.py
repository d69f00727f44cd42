"""A chat model as the judge, with the benchmark's prompts or a file of the user's own."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from recallboard_runner.contracts import Capabilities, Models
from recallboard_runner.contracts.benchmark import (
    Benchmark,
    Case,
    Response,
    UnreadableVerdictError,
    Verdict,
)
from recallboard_runner.contracts.requests import ExpectedCalls, Workload, chat, rough_tokens
from recallboard_runner.files import load_toml
from recallboard_runner.llm import EndpointOptions
from recallboard_runner.options import check_template, placeholders
from recallboard_store.errors import InputError, unknown_name
from recallboard_store.format.manifest import content_hash

_DECORATION = " \t\r\n*_`\"'“”.![]()<>"


class VerdictFormat(BaseModel):
    """The file's `[verdict]` table, for prompts that do not ask for a bare yes or no."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    correct: list[str] = Field(["yes"], min_length=1)
    wrong: list[str] = Field(["no"], min_length=1)
    # Of a JSON object in the reply. `outer.inner` names a nested one.
    field: str | None = Field(None, min_length=1)
    max_tokens: int = Field(400, gt=0)

    @field_validator("correct", "wrong", mode="before")
    @classmethod
    def _as_words(cls, given: object) -> list[str]:
        words = [_word(each) for each in (given if isinstance(given, list) else [given])]
        if not all(words):
            raise ValueError("a verdict word is empty")
        return words

    def passes(self, reply: str) -> bool:
        said = self._in_json(reply, self.field) if self.field else self._closing_word(reply)
        if said not in (*self.correct, *self.wrong):
            choices = " or ".join([*self.correct, *self.wrong])
            form = f"JSON whose '{self.field}' is" if self.field else "one that ends with"
            raise UnreadableVerdictError(reply, f"{form} {choices}")
        return said in self.correct

    def _in_json(self, reply: str, field: str) -> str | None:
        """The object may stand in prose or in a code fence. Two that disagree are no verdict."""
        found = set()
        for opening in re.finditer("{", reply):
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                value = json.JSONDecoder().raw_decode(reply, opening.start())[0]
                for key in field.split("."):
                    value = value[key]
                found.add(_word(value))
        return found.pop() if len(found) == 1 else None

    def _closing_word(self, reply: str) -> str | None:
        """It must stand apart, so that "this is not correct" is no pass."""
        return _word(re.split(r"[\n:]|[.!?][*_\"']*\s", reply.strip(_DECORATION))[-1])


def _word(value: object) -> str:
    return str(value).strip(_DECORATION).casefold()


def load_prompts(
    path: Path, usual: Mapping[str, str]
) -> tuple[dict[str, str], VerdictFormat | None]:
    """A prompt named `all` stands in for every rule that the file does not name."""
    given = load_toml(path)
    verdict = _verdict_format(given.pop("verdict"), path) if "verdict" in given else None
    if not given:
        raise InputError(f"{path} holds no prompt. Add one named {', '.join(usual)} or all.")
    for rule, template in given.items():
        if rule not in usual and rule != "all":
            raise unknown_name(f"rule in {path}:", rule, [*usual, "all", "verdict"])
        if not isinstance(template, str):
            raise InputError(f"In {path}, '{rule}' must be the text of a prompt.")
    prompts = dict.fromkeys(usual, given.pop("all")) | given if "all" in given else given
    for rule, template in prompts.items():
        allowed = placeholders(usual[rule])
        place = f"The prompt for '{rule}' in {path}"
        check_template(template, place, allowed=allowed, required=allowed & {"answer"})
        if verdict and "yes or no" not in usual[rule]:
            raise InputError(
                f"{place} is not graded pass or fail, so [verdict] cannot apply to it."
            )
    return prompts, verdict


def _verdict_format(table: object, path: Path) -> VerdictFormat:
    try:
        verdict = VerdictFormat.model_validate(table)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(
            f"In {path}, {'.'.join(map(str, ['verdict', *fault['loc']]))}: {fault['msg']}. "
            f"[verdict] takes {', '.join(VerdictFormat.model_fields)}; prompts stand above it."
        ) from None
    if both := set(verdict.correct) & set(verdict.wrong):
        raise InputError(f"In {path}, '{min(both)}' is listed as both correct and wrong.")
    return verdict


_EXPLAINED_VERDICT_TOKENS = 50


class ModelJudgeOptions(EndpointOptions):
    prompts: Path | None = Field(None, description="A TOML file of your own prompts, by rule")
    temperature: float | None = Field(0.0, ge=0, le=2)
    reasoning_effort: str | None = Field(None, description="Passed to a reasoning model")


class ModelJudge:
    Options = ModelJudgeOptions

    def __init__(self, name: str, benchmark: Benchmark, options: ModelJudgeOptions) -> None:
        self._benchmark = benchmark
        self._options = options
        self._model = options.at_endpoint(name)
        self.capabilities = Capabilities(models=(self._model,), grades_checks=True)
        self.primary = benchmark.primary
        self.prompts = dict(benchmark.prompts)
        self.warnings: list[str] = []
        settings: list[object] = [options.temperature, options.reasoning_effort]
        # By rule, for the user's prompts that ask for something else than a bare yes or no.
        self._formats: dict[str, VerdictFormat] = {}
        if options.prompts:
            own, verdict = load_prompts(options.prompts, benchmark.prompts)
            if verdict:
                self._formats = dict.fromkeys(own, verdict)
                settings.append(verdict.model_dump())
            self.prompts |= own
            if kept := [rule for rule in self.prompts if rule not in own]:
                self.warnings.append(
                    f"{options.prompts.name} has no prompt for {', '.join(kept)}, so Recallboard's "
                    "own grades those cases. A prompt named `all` covers every rule."
                )
        self.id = f"{name}@{content_hash([self.prompts, settings])[:8]}"

    def expected_calls(self, options: object, workload: Workload) -> list[ExpectedCalls]:
        prompt = rough_tokens(sum(map(len, self.prompts.values())) // len(self.prompts))
        tokens_in = prompt + workload.question_tokens + self._benchmark.judged_tokens
        tokens_out = _EXPLAINED_VERDICT_TOKENS if self._formats else 2
        return [ExpectedCalls("judge", self._model, workload.judge_calls, tokens_in, tokens_out)]

    async def grade(self, case: Case, response: Response, models: Models) -> Verdict:
        as_written: list[str] = []

        async def ask(rule: str, *, max_tokens: int = 16, **fields: str) -> str:
            form = self._formats.get(rule)
            request = chat(
                self._model,
                self.prompts[rule].format(**fields),
                stage="judge",
                max_tokens=form.max_tokens if form else max_tokens,
                temperature=self._options.temperature,
                reasoning_effort=self._options.reasoning_effort,
            )
            reply = await models.send(request)
            if reply.truncated:
                raise UnreadableVerdictError(reply.text, "whole: it hit the token limit")
            if form is None:
                return reply.text
            as_written.append(reply.text)
            return "yes" if form.passes(reply.text) else "no"

        verdict = await self._benchmark.grade_with_model(case, response, ask)
        return replace(verdict, reply="\n".join(as_written)) if as_written else verdict
