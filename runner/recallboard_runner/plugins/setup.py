"""Turns a spec into the components of a run, with the preset and every default filled in."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from recallboard_runner.contracts.benchmark import Benchmark
from recallboard_runner.contracts.requests import Model
from recallboard_runner.files import working_in
from recallboard_runner.llm.deployment import check_model
from recallboard_runner.options import dump_options, parameters_of
from recallboard_runner.plugins import BENCHMARKS, JUDGES, READERS
from recallboard_runner.plugins.components import (
    Component,
    Judge,
    Reader,
    load_benchmark,
    load_judge,
    load_memory,
    load_reader,
)
from recallboard_runner.plugins.loading import Code
from recallboard_runner.presets import load_preset
from recallboard_runner.secrets import load_environment, storable, unexpanded
from recallboard_runner.spec import NONE, RunSpec, overlay, parse_spec
from recallboard_store.errors import InputError, Remedy, Setting

T = TypeVar("T")


@dataclass(frozen=True)
class Setup:
    spec: RunSpec
    benchmark: Benchmark
    memory: Component
    reader: Reader | None
    judge: Judge | None
    # Each role's plug-in, as it was when it was loaded.
    code: dict[str, Code]
    # What was asked for and will have no effect.
    warnings: Sequence[str]

    @property
    def components(self) -> list[Component]:
        return [each for each in (self.memory, self.reader, self.judge) if each]

    @property
    def source_hashes(self) -> dict[str, str]:
        """By names such as "reader: my_reader.py"."""
        return {
            f"{role}: {name}": digest
            for role, code in self.code.items()
            for name, digest in code.hashes.items()
        }

    @property
    def source_texts(self) -> dict[str, str]:
        """By role, for the plug-ins that have no file."""
        return {role: storable(code.text) for role, code in self.code.items() if code.text}

    def reader_for(self, seed: int) -> Reader | None:
        """A reader is built again only if it takes a seed."""
        if self.reader is None or seed == self.spec.seed:
            return self.reader
        if "seed" not in parameters_of(type(self.reader.target)):
            return self.reader
        return load_reader(self.spec.reader, self.spec.reader_options, seed)

    def models(self) -> list[Model]:
        return [model for each in self.components for model in each.capabilities.models]

    def check(self) -> None:
        """Raises InputError for a missing key, price, extra or server."""
        for component in self.components:
            for model in component.capabilities.models:
                try:
                    check_model(model, self.spec)
                except InputError as error:
                    guess = "" if component is self.memory else _misspelling(model.name)
                    raise InputError(guess + error.cause, remedy=error.remedies) from None
            component.check()


def resolve(spec: RunSpec, *, apply_preset: bool = True) -> Setup:
    load_environment()
    if spec.preset and apply_preset:
        spec = parse_spec(overlay(load_preset(spec.preset), spec.model_dump(exclude_unset=True)))
    start = Path.cwd()
    code = {"benchmark": BENCHMARKS.code(spec.benchmark)}
    benchmark = _in(start, load_benchmark, spec.benchmark, spec.benchmark_options, spec.seed)
    memory = _in(start, load_memory, spec.memory, spec.memory_options)
    reader = judge = None
    if not benchmark.needs_reader:
        judge = load_judge("rule", {}, benchmark)
    elif spec.reader != NONE:
        if spec.judge == NONE:
            remedy = Remedy("For a retrieval-only run, give {}.", Setting("reader", NONE))
            raise InputError("Answers need a judge.", remedy=remedy)
        reader = _in(start, load_reader, spec.reader, spec.reader_options, spec.seed)
        judge_name = spec.judge or benchmark.default_judge
        judge = _in(start, load_judge, judge_name, spec.judge_options, benchmark)
    stored = unexpanded(dump_options(benchmark.options), spec.benchmark_options)
    filled: dict[str, Any] = {"benchmark_options": stored}
    for role, component in (("memory", memory), ("reader", reader), ("judge", judge)):
        filled[role] = component.name if component else NONE
        filled[f"{role}_options"] = component.stored_options if component else {}
        code[role] = component.code if component else Code()
    warnings = [*(judge.warnings if judge else ()), *(() if reader else _without_reader(spec))]
    return Setup(spec.model_copy(update=filled), benchmark, memory, reader, judge, code, warnings)


def _in(folder: Path, load: Callable[..., T], *arguments: Any) -> T:
    """A plug-in may change folder as it loads. The next one is still named from the first."""
    with working_in(folder):
        loaded, moved_to = load(*arguments), Path.cwd()
    if moved_to != folder:
        os.chdir(moved_to)
    return loaded


def _without_reader(asked: RunSpec) -> Iterator[str]:
    if "reader" in asked.model_fields_set and asked.reader != NONE:
        yield f"The reader '{asked.reader}' was not used, because {asked.benchmark} needs none."
    given = {"reader": asked.reader_options, "judge": asked.judge_options}
    if names := [f"{role}.{key}" for role, options in given.items() for key in options]:
        yield f"This run has no reader, so setting {', '.join(names)} had no effect."


def _misspelling(name: str) -> str:
    close = get_close_matches(name, [*READERS.names(), *JUDGES.names(), NONE], n=1, cutoff=0.7)
    return f"Did you mean '{close[0]}'? Other names are taken to be models. " if close else ""
