"""A sweep file: a base configuration, and the variants to set against it.

With several benchmarks, seeds or lengths it is a suite: every variant is run on each of them.
"""

import itertools
import json
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError, model_validator

from recallboard_runner.files import load_toml
from recallboard_runner.options import Options, explain
from recallboard_runner.presets import load_preset
from recallboard_runner.spec import Cap, RunSpec, nest_settings, overlay, parse_spec
from recallboard_store.errors import InputError, unknown_name

BASE = "base"
MOST_VARIANTS = 1000
# Everything else picks the cases or grades them, and must be the same for a paired comparison.
_VARIABLE = frozenset(
    {"preset", "memory", "memory_options", "reader", "reader_options", "top_k", "base_url"}
    | {"context_tokens"}
)
_SUITE_AXES = {
    "benchmark": "benchmarks",
    "seed": "seeds",
    "history_tokens": "history_tokens",
    "history-tokens": "history_tokens",
}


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
        for table in (fields.get(name) for name in ("vary", "grid")):
            for key, axis in _SUITE_AXES.items():
                if isinstance(table, dict) and isinstance(table.get(key), list | str | int):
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


@dataclass(frozen=True)
class Variant:
    name: str
    spec: RunSpec
    # In a suite, the title of its column. Its spec then holds the run's name.
    column: str | None = None


@dataclass(frozen=True)
class Sweep:
    settings: SweepFile
    base: Variant
    variants: list[Variant]


def load_sweep(path: Path, data: Path | None = None, **overrides: Any) -> Sweep:
    """`data` and `overrides`, such as name, win over the file unless they are None."""
    fields = load_toml(path) | {key: each for key, each in overrides.items() if each is not None}
    try:
        settings = _settings({"name": path.stem, **fields})
        if settings.is_suite:
            first, *others = _suite_variants(settings, path.parent, data)
            return Sweep(settings, first, others)
        base = _base(settings.base, path.parent, data)
        if settings.confirm and base.setdefault("split", "dev") != "dev":
            raise InputError("It chooses on the dev split, so remove 'split' from [base].")
        base_variant = Variant(BASE, parse_spec(base))
        variants = [_variant(name, base, changes) for name, changes in _changes(settings)]
        names = [BASE, *(variant.name for variant in variants)]
        if not variants:
            raise InputError("It has no variants. Add [vary], [grid] or [variants.NAME].")
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise InputError(f"Two variants are called '{repeated}'. Remove or rename one.")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return Sweep(settings, base_variant, variants)


def _settings(fields: Mapping[str, Any]) -> SweepFile:
    try:
        return SweepFile.model_validate(fields)
    except ValidationError as error:
        raise explain(error, "sweep setting", SweepFile) from None


def _suite_variants(settings: SweepFile, folder: Path, data: Path | None) -> list[Variant]:
    if settings.screen or settings.metric or settings.confirm:
        raise InputError(
            "A suite shows each run's primary metric, so remove 'screen', 'metric' and 'confirm'."
        )
    base = settings.base
    base_name = settings.base_name or str(base.get("preset") or base.get("memory") or "bm25")
    rows = [(base_name, {}), *_changes(settings)]
    names = [name for name, _ in rows]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"Two rows are called '{repeated}'. Rename one, or set base_name.")
    columns = _columns(settings, folder, data)
    if settings.history_tokens:
        if len(columns) > 1:
            raise InputError("A sweep over 'history_tokens' takes one benchmark.")
        [only] = columns.values()
        lengths = sorted(settings.history_tokens)
        columns = {f"{each:,} tokens": only | {"history_tokens": each} for each in lengths}
    seeds: list[int | None] = [*settings.seeds] or [None]
    if (count := len(rows) * len(columns) * len(seeds)) > MOST_VARIANTS:
        raise InputError(f"It has {count:,} runs, and the limit is {MOST_VARIANTS:,}.")
    variants, first_column = [], dict[str, str]()
    for title, column in columns.items():
        is_first = first_column.setdefault(column["benchmark"], title) == title
        is_first &= not settings.history_tokens
        for (name, changes), seed in itertools.product(rows, seeds):
            if title not in _columns_of(name, changes.get("only", list(columns)), columns):
                continue
            label = name[:120] + ("" if is_first else f" ({title[:50]})")
            named = (
                {"name": label}
                if seed is None
                else {"name": f"{label} (seed {seed})", "method_seed": seed}
            )
            own = {key: value for key, value in changes.items() if key != "only"}
            variants.append(Variant(name, _variant(name, column | named, own).spec, title))
    return variants


def _columns(settings: SweepFile, folder: Path, data: Path | None) -> dict[str, dict[str, Any]]:
    """With several benchmarks, `data` is the folder that their own paths count from."""
    if not settings.benchmarks:
        base = _base(settings.base, folder, data)
        return {parse_spec(base).benchmark: base}
    columns = {}
    for title, own in settings.benchmarks.items():
        fields = overlay(settings.base, {"benchmark": title, **own})
        if data and not data.is_dir():
            if len({each.get("benchmark", name) for name, each in settings.benchmarks.items()}) > 1:
                raise InputError("It has several benchmarks, so --data must be a folder.")
            columns[title] = _base(fields, folder, data)
        else:
            columns[title] = _base(fields, data or folder, None)
    return columns


def _columns_of(name: str, only: Any, columns: Mapping[str, Any]) -> list[str]:
    titles = [str(each) for each in (only if isinstance(only, list) else [only])]
    if unknown := set(titles) - columns.keys():
        raise InputError(f"Variant '{name}': {unknown_name('column', min(unknown), columns)}")
    return titles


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
    """Each variant's name and its settings."""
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


def _variant(name: str, base: Mapping[str, Any], changes: Mapping[str, Any]) -> Variant:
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
    try:
        # Left as it is, the base's memory would win over the preset's and run under its name.
        if "memory" in base and isinstance(preset := fields.get("preset"), str):
            fields.setdefault("memory", load_preset(preset).get("memory", base["memory"]))
        return Variant(name, parse_spec(overlay(base, overlay(nest_settings(options), fields))))
    except InputError as error:
        raise InputError(f"Variant '{name}': {error}") from None
