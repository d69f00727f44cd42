"""What a run is asked to do, and how that is written as command-line text."""

import json
import math
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from recallboard_runner.options import Options, Url, validated
from recallboard_runner.references import PlugIn
from recallboard_runner.secrets import refuse_credentials
from recallboard_store.errors import InputError

NONE = "none"
ROLES = ("benchmark", "memory", "reader", "judge")

_NOT_PLAIN_FLAGS = {"benchmark", "prices", "cache", "batch", "tags"} | {
    f"{role}_options" for role in ROLES
}

# With None, a dear run asks first. "none", or infinity, is the choice to have no cap.
Cap = Annotated[
    float | None,
    Field(ge=0, allow_inf_nan=True),
    BeforeValidator(lambda value: math.inf if value == NONE else value),
    PlainSerializer(lambda value: None if value == math.inf else value, when_used="json"),
]
TagName = Annotated[str, Field(pattern=r"^[\w.:/-]{1,64}$")]


def _listed(names: Any) -> Any:
    return list(filter(None, map(str.strip, names.split(",")))) if isinstance(names, str) else names


class Price(Options):
    """Dollars per million tokens, or per search for a reranker."""

    input: float = Field(0, ge=0)
    output: float = Field(0, ge=0)
    search: float | None = Field(None, ge=0)
    # For input that the provider reads from its prompt cache.
    cached: float | None = Field(None, ge=0, exclude_if=lambda value: value is None)

    @model_validator(mode="before")
    @classmethod
    def _from_list(cls, value: Any) -> Any:
        is_list = isinstance(value, list | tuple) and len(value) in (2, 3)
        return dict(zip(("input", "output", "cached"), value, strict=False)) if is_list else value


class ModelSettings(Options):
    """How models are called and paid for, by a run or by any other command."""

    base_url: Url | None = None
    prices: dict[str, Price] = Field(default_factory=dict)
    concurrency: int = Field(16, ge=1, le=1000)
    max_usd: Cap = None
    cache: bool = True
    batch: bool = False
    rpm: float | None = Field(None, gt=0)
    tpm: float | None = Field(None, gt=0)
    timeout: float = Field(120, gt=0)
    retries: int = Field(6, ge=0, le=100)

    @model_validator(mode="before")
    @classmethod
    def _no_credentials(cls, fields: Any) -> Any:
        """Settings are stored with the run."""
        if isinstance(fields, dict):
            refuse_credentials({key: each for key, each in fields.items() if key != "prices"})
        return fields

    @property
    def cap(self) -> float | None:
        return None if self.max_usd == math.inf else self.max_usd


class RunSpec(ModelSettings):
    """Fields that are not given come from the preset, then from these defaults."""

    benchmark: PlugIn
    data: Path | None = None
    preset: str | None = None
    memory: PlugIn = "bm25"
    reader: PlugIn = "extractive"
    # None picks the benchmark's keyless judge.
    judge: PlugIn | None = None
    benchmark_options: dict[str, Any] = Field(default_factory=dict)
    memory_options: dict[str, Any] = Field(default_factory=dict)
    reader_options: dict[str, Any] = Field(default_factory=dict)
    judge_options: dict[str, Any] = Field(default_factory=dict)
    top_k: int = Field(10, ge=1, le=10**6)
    # Cuts every recall to this many tokens, before it is scored or read.
    context_tokens: int | None = Field(None, ge=1, le=10**9)
    sample: int | None = Field(None, ge=1, le=10**9)
    categories: Annotated[list[str] | None, BeforeValidator(_listed)] = None
    # A fixed half of the questions: one to tune on, and one to report.
    split: Literal["dev", "test"] | None = None
    # Shortens or lengthens every history to this many tokens.
    history_tokens: int | None = Field(None, ge=1, le=10**8)
    seed: int = Field(42, ge=0, lt=2**32)
    # For the memory and the reader alone, so that seeds can vary on the same questions.
    method_seed: int | None = Field(None, ge=0, lt=2**32)
    repeat: int = Field(1, ge=1, le=1000)

    name: str | None = Field(None, min_length=1, max_length=200)
    tags: dict[TagName, Annotated[str, Field(max_length=200)]] = Field(default_factory=dict)
    bootstrap_resamples: int = Field(10_000, ge=100, le=1_000_000)
    baseline_ms: float | None = Field(None, gt=0)
    workers: int | None = Field(None, ge=1, le=256)
    scheduler: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _one_context_budget(cls, fields: Any) -> Any:
        """`reader.max_context_tokens` is another name for `context_tokens`."""
        options = fields.get("reader_options") if isinstance(fields, dict) else None
        if not isinstance(options, dict) or "max_context_tokens" not in options:
            return fields
        options = dict(options)
        if (tokens := options.pop("max_context_tokens")) is not None:
            if fields.get("context_tokens") not in (None, tokens):
                raise ValueError("give --context-tokens or reader.max_context_tokens, not both")
            fields = fields | {"context_tokens": tokens}
        return fields | {"reader_options": options}

    @model_validator(mode="after")
    def _one_cluster(self) -> Self:
        if self.workers and self.scheduler:
            raise ValueError("give --workers or --scheduler, not both")
        return self


def parse_spec(fields: Mapping[str, Any]) -> RunSpec:
    return validated(RunSpec, fields, "setting", RunSpec.model_fields.keys() - _NOT_PLAIN_FLAGS)


def parse_model_settings(fields: Mapping[str, Any]) -> ModelSettings:
    """Fields that are None keep their defaults."""
    given = {key: value for key, value in fields.items() if value is not None}
    return validated(ModelSettings, given, "setting", given.keys() - _NOT_PLAIN_FLAGS)


def overlay(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Spec fields with `changes` on top. Replacing a component drops the old one's options."""
    kept = dict(base)
    for role in ROLES:
        if role in base and changes.get(role, base[role]) != base[role]:
            kept.pop(f"{role}_options", None)
    return _merged(kept, changes)


def _given_both_ways(key: str) -> InputError:
    return InputError(
        f"'{key}' is given both as one value and as a table. Give it all as a table, as in "
        f"{key}.model=NAME."
    )


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        # A bare name is short for a table's model or method, which other keys must not displace.
        is_partial_table = isinstance(value, dict) and not value.keys() & {"model", "method"}
        if is_partial_table and isinstance(merged.get(key), str):
            raise _given_both_ways(key)
        nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merged(merged[key], value) if nested else value
    return merged


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def nest_settings(settings: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Spec fields from dotted names. A name without a role in front is a memory option."""
    fields: dict[str, Any] = {}
    for name, value in settings:
        path = name.strip().replace("-", "_").split(".")[:1] + name.strip().split(".")[1:]
        role = path.pop(0) if path[0] in ROLES and len(path) > 1 else "memory"
        table = fields.setdefault(f"{role}_options", {})
        for part in path[:-1]:
            table = table.setdefault(part, {})
            if not isinstance(table, dict):
                raise _given_both_ways(part)
        if isinstance(table.get(path[-1]), dict):
            raise _given_both_ways(path[-1])
        table[path[-1]] = value
    return fields


def parse_settings(settings: Iterable[str]) -> dict[str, Any]:
    """Spec fields from `--set` values. A value is JSON if it can be, otherwise text."""
    pairs = []
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals or not name.strip():
            raise InputError("--set takes KEY=VALUE, such as k1=1.2 or reader.max_tokens=300.")
        pairs.append((name, _value(text)))
    return nest_settings(pairs)


def parse_tags(tags: Iterable[str]) -> dict[str, str]:
    parsed: dict[str, str] = {}
    for tag in tags:
        key, equals, value = (part.strip() for part in tag.partition("="))
        if not equals or not key:
            raise InputError("--tag takes KEY=VALUE, such as branch=main.")
        if parsed.setdefault(key, value) != value:
            raise InputError(f"--tag gives '{key}' two values. Give it once.")
    return parsed


def parse_prices(prices: Iterable[str]) -> dict[str, dict[str, float]]:
    parsed = {}
    for price in prices:
        model, _, amounts = price.rpartition("=")
        try:
            if not model:
                raise ValueError(price)
            if amounts.endswith("/search"):
                parsed[model] = {"search": float(amounts.removesuffix("/search"))}
            else:
                numbers = [float(each) for each in amounts.split(",")]
                names = ("input", "output", "cached")[: max(2, len(numbers))]
                parsed[model] = dict(zip(names, numbers, strict=True))
        except ValueError:
            raise InputError(
                f"Cannot read --price {price}. Give MODEL=IN,OUT in dollars per million tokens, "
                "with a third number for cached input, "
                "or MODEL=DOLLARS/search for a reranker."
            ) from None
    return parsed


def run_arguments(spec: RunSpec) -> list[str]:
    """The arguments after `recallboard` that ask for this run."""
    fields = spec.model_dump(mode="json", exclude_unset=True)
    fields |= {"max_usd": NONE} if spec.max_usd == math.inf else {}
    arguments = ["run", spec.benchmark]
    for key in sorted(fields, key=lambda key: key in ModelSettings.model_fields):
        if key not in _NOT_PLAIN_FLAGS and (value := fields[key]) is not None:
            text = ",".join(value) if isinstance(value, list) else str(value)
            arguments += [f"--{key.replace('_', '-')}", text]
    for role in ROLES:
        for key, value in fields.get(f"{role}_options", {}).items():
            is_plain_text = isinstance(value, str) and _value(value) == value
            text = value if is_plain_text else json.dumps(value, separators=(",", ":"))
            arguments += ["--set", f"{role}.{key}={text}".removeprefix("memory.")]
    for model, price in spec.prices.items():
        amounts = (each for each in (price.input, price.output, price.cached) if each is not None)
        text = ",".join(map(str, amounts)) if price.search is None else f"{price.search}/search"
        arguments += ["--price", f"{model}={text}"]
    for key, value in spec.tags.items():
        arguments += ["--tag", f"{key}={value}"]
    switches = {"--batch": spec.batch, "--no-cache": not spec.cache}
    return arguments + [flag for flag, is_on in switches.items() if is_on]


def run_command(spec: RunSpec) -> str:
    """What repeats the run. Whoever does that chooses their own cap."""
    return shlex.join(["recallboard", *run_arguments(spec.model_copy(update={"max_usd": None}))])
