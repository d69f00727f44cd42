"""A sweep file: a base configuration, and the variants to set against it.

With several benchmarks, seeds or lengths it is a suite: every variant is run on each of them.
"""

import itertools
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from math import prod
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field, model_validator

from recallboard_runner.files import load_toml
from recallboard_runner.options import Options, validated
from recallboard_runner.presets import load_preset
from recallboard_runner.spec import Cap, RunSpec, nest_settings, overlay, parse_spec
from recallboard_store.errors import InputError, unknown_name

BASE = "base"
MOST_VARIANTS = 1000
# Everything else picks the cases or grades them, and must be the same for a paired comparison.
_VARIABLE = {"preset", "top_k", "context_tokens", "base_url"}
_VARIABLE |= {"memory", "memory_options", "reader", "reader_options"}
_SUITE_AXES = {"benchmark": "benchmarks", "seed": "seeds", "history_tokens": "history_tokens"}

# Each variant's name and its settings.
_Rows = list[tuple[str, dict[str, Any]]]


class SweepFile(Options):
    name: str = Field(min_length=1, max_length=80)
    description: str | None = None
    max_usd: Cap = None
    # Choose on the dev split, then set the winner against the base on the test split.
    confirm: bool = False
    screen: int | None = Field(None, ge=1)
    metric: Annotated[str, Field(pattern=r"^(accuracy|score|recall@[1-9]\d*)$")] | None = None
    base: dict[str, Any]
    vary: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Any] = Field(default_factory=dict)
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict)
    # Of a suite. A column's title → its settings.
    benchmarks: dict[str, dict[str, Any]] = Field(default_factory=dict)
    seeds: list[Annotated[int, Field(ge=0, lt=2**32)]] = Field(default_factory=list)
    history_tokens: list[Annotated[int, Field(ge=1)]] = Field(default_factory=list)
    base_name: str | None = Field(None, min_length=1)
    published: bool | list[str] = True

    @model_validator(mode="before")
    @classmethod
    def _gather_suite_axes(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """A suite's axes may also be listed among the settings to vary."""
        fields = deepcopy(fields)
        for table in (fields.get("vary", {}), fields.get("grid", {})):
            for key in list(table) if isinstance(table, dict) else ():
                axis = _SUITE_AXES.get(key.replace("-", "_"))
                if axis and not isinstance(table[key], dict):
                    if axis in fields:
                        raise ValueError(f"give '{key}' to vary or '{axis}' at the top, not both")
                    values = table.pop(key)
                    fields[axis] = values if isinstance(values, list) else [values]
        for axis in _SUITE_AXES.values():
            given = fields.get(axis)
            if isinstance(given, list) and not 0 < len(given) == len(set(map(str, given))):
                raise ValueError(f"list one or more {axis}, each once")
        if isinstance(names := fields.get("benchmarks"), list):
            fields["benchmarks"] = {name: {} for name in names}
        return fields

    @property
    def is_suite(self) -> bool:
        return bool(self.benchmarks or self.seeds or self.history_tokens)


class Variant(NamedTuple):
    name: str
    spec: RunSpec
    # In a suite, the title of its column. Its spec then holds the run's name.
    column: str | None = None


class Sweep(NamedTuple):
    settings: SweepFile
    base: Variant
    variants: list[Variant]


def load_sweep(path: Path, data: Path | None = None, **overrides: Any) -> Sweep:
    """`data` and `overrides`, such as name, win over the file where they are given."""
    given = {key: each for key, each in overrides.items() if each not in (None, False)}
    fields = {"name": path.stem} | load_toml(path) | given
    try:
        settings = validated(SweepFile, fields, "sweep setting")
        base = settings.base.get("preset") or settings.base.get("memory") or "bm25"
        base_name = (settings.base_name or str(base)) if settings.is_suite else BASE
        rows = [(base_name, {}), *_changes(settings)]
        names = [name for name, _ in rows]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            remedy = "set base_name" if settings.is_suite else "remove it"
            kind = "rows" if settings.is_suite else "variants"
            raise InputError(f"Two {kind} are called '{repeated}'. Rename one, or {remedy}.")
        lay_out = _suite_variants if settings.is_suite else _variants
        first, *others = lay_out(settings, rows, path.parent, data)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return Sweep(settings, first, others)


@contextmanager
def blaming(variant: str, column: str | None = None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        place = "The base" if variant == BASE else f"Variant '{variant}'"
        raise InputError(f"{place}{f' on {column}' if column else ''}: {error}") from None


def _variants(settings: SweepFile, rows: _Rows, folder: Path, data: Path | None) -> list[Variant]:
    base = _base(settings.base, folder, data)
    if settings.confirm and base.setdefault("split", "dev") != "dev":
        raise InputError("It chooses on the dev split, so remove 'split' from [base].")
    if len(rows) == 1:
        raise InputError("It has no variants. Add [vary], [grid] or [variants.NAME].")
    return [Variant(name, _spec(name, base, changes)) for name, changes in rows]


def _suite_variants(
    settings: SweepFile, rows: _Rows, folder: Path, data: Path | None
) -> Iterator[Variant]:
    if settings.screen or settings.metric or settings.confirm:
        raise InputError(
            "A suite shows each run's primary metric, so remove 'screen', 'metric' and 'confirm'."
        )
    columns, first_titles = _columns(settings, folder, data), dict[str, str]()
    seeds: list[int | None] = [*settings.seeds] or [None]
    if (count := len(rows) * len(columns) * len(seeds)) > MOST_VARIANTS:
        raise InputError(f"It has {count:,} runs, and the limit is {MOST_VARIANTS:,}.")
    for (title, column), (name, changes), seed in itertools.product(columns.items(), rows, seeds):
        is_first = first_titles.setdefault(column["benchmark"], title) == title
        own = dict(changes)
        only = own.pop("only", list(columns))
        titles = set(map(str, only if isinstance(only, list) else [only]))
        if unknown := titles - columns.keys():
            raise InputError(f"Variant '{name}': {unknown_name('column', min(unknown), columns)}")
        names_column = settings.history_tokens or not is_first
        label = f"{name[:120]} ({title[:50]})" if names_column else name[:120]
        seeded = {} if seed is None else {"name": f"{label} (seed {seed})", "method_seed": seed}
        if title in titles:
            yield Variant(name, _spec(name, column | {"name": label} | seeded, own), title)


def _columns(settings: SweepFile, folder: Path, data: Path | None) -> dict[str, dict[str, Any]]:
    """With several benchmarks, `data` is the folder that their own paths count from."""
    if settings.benchmarks and data and data.is_dir():
        folder, data = data, None
    columns = {
        title: _base(overlay(settings.base, {"benchmark": title, **own}), folder, data)
        for title, own in settings.benchmarks.items()
    }
    if data and len({str(each["benchmark"]) for each in columns.values()}) > 1:
        raise InputError("It has several benchmarks, so --data must be a folder.")
    if not columns:
        base = _base(settings.base, folder, data)
        columns = {parse_spec(base).benchmark: base}
    if not settings.history_tokens:
        return columns
    only, *others = columns.values()
    if others:
        raise InputError("A sweep over 'history_tokens' takes one benchmark.")
    return {f"{n:,} tokens": only | {"history_tokens": n} for n in sorted(settings.history_tokens)}


def _base(fields: Mapping[str, Any], folder: Path, data: Path | None) -> dict[str, Any]:
    base = dict(fields)
    for key in ("name", "max_usd"):
        if key in base:
            raise InputError(f"'{key}' belongs to the whole sweep. Move it above [base].")
    if data is not None:
        base["data"] = data
    elif isinstance(base.get("data"), str):
        base["data"] = folder / Path(base["data"]).expanduser()
    return base


def _changes(settings: SweepFile) -> Iterator[tuple[str, dict[str, Any]]]:
    vary, grid = (dict(_axes(table)) for table in (settings.vary, settings.grid))
    points = prod(map(len, grid.values())) if grid else 0
    count = sum(map(len, vary.values())) + points + len(settings.variants)
    if count > MOST_VARIANTS:
        raise InputError(f"It has {count:,} variants, and the limit is {MOST_VARIANTS:,}.")
    singles = [{key: value} for key, values in vary.items() for value in values]
    combinations = itertools.product(*grid.values()) if grid else ()
    for changes in singles + [dict(zip(grid, values, strict=True)) for values in combinations]:
        yield ", ".join(f"{key}={_text(value)}" for key, value in changes.items()), changes
    for name, table in settings.variants.items():
        yield name, dict(_dotted(table))


def _dotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML nests `a.b = 1` unless the key is quoted. Both mean the same here."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _axes(table: Mapping[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    for key, values in _dotted(table):
        if values == []:
            raise InputError(f"'{key}' has no values to try.")
        yield key, values if isinstance(values, list) else [values]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _spec(name: str, base: Mapping[str, Any], changes: Mapping[str, Any]) -> RunSpec:
    fields: dict[str, Any] = {}
    options = []
    for key, value in changes.items():
        first, dot, rest = key.partition(".")
        first = first.replace("-", "_")
        if first in RunSpec.model_fields and first not in _VARIABLE:
            raise InputError(
                f"Variants are compared on the same cases with the same judge, so '{key}' cannot "
                "vary. Set it under [base], or for each benchmark under [benchmarks.NAME]."
            )
        if first in _VARIABLE and not dot:
            fields[first] = value
        else:
            options.append((first.removesuffix("_options") + dot + rest, value))
    with blaming(name):
        # Left as it is, the base's memory would win over the preset's and run under its name.
        if "memory" in base and isinstance(preset := fields.get("preset"), str):
            fields.setdefault("memory", load_preset(preset).get("memory", base["memory"]))
        return parse_spec(overlay(base, overlay(nest_settings(options), fields)))
