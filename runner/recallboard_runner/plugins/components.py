"""Loads a benchmark, memory, reader or judge, and checks it once."""

import asyncio
import inspect
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from recallboard_runner.contracts import Answer, Capabilities, Models, Query, Recalled
from recallboard_runner.contracts.benchmark import Benchmark, Case, Response, Verdict
from recallboard_runner.contracts.requests import ExpectedCalls, Model, Request, Workload
from recallboard_runner.options import DelegatingOptions, build, dump_options, parse_options
from recallboard_runner.plugins import BENCHMARKS, JUDGES, MEMORIES, READERS, Registry, hooks
from recallboard_runner.plugins.loading import Code, is_reference, script_sources
from recallboard_runner.references import IN_PROCESS, as_name, definition
from recallboard_runner.secrets import expand, unexpanded
from recallboard_runner.spec import NONE
from recallboard_store.errors import InputError
from recallboard_store.format.manifest import Primary, content_hash


@dataclass(frozen=True)
class Component:
    """A memory's class or factory, or a built reader or judge, with its options."""

    name: str
    target: Any
    options: Any
    capabilities: Capabilities
    code: Code
    # The options as a run stores them: with their defaults, and without any variable's value.
    stored_options: dict[str, Any]

    @property
    def short_name(self) -> str:
        return self.name.rpartition(":")[2] if is_reference(self.name) else self.name

    @property
    def by_value(self) -> bool:
        """Whether a worker must be sent the code of `module`, since it need not have the file."""
        return is_reference(self.name)

    @property
    def module(self) -> str:
        return str(definition(self.target).__module__)

    @property
    def lists_stored(self) -> bool:
        return hooks.method(_holder(self.target), "stored") is not None

    def check(self) -> None:
        """Raises InputError for whatever is missing, such as an extra or a server."""
        if hook := hooks.options_hook(_holder(self.target), "check"):
            hook(self.options)

    def expected_calls(self, workload: Workload) -> list[ExpectedCalls]:
        hook = hooks.options_hook(_holder(self.target), "expected_calls", 2)
        return list(hook(self.options, workload)) if hook else []

    def expected_context_tokens(self, workload: Workload) -> int:
        """How much a memory hands the reader per case."""
        if hook := hooks.options_hook(_holder(self.target), "expected_context_tokens", 2):
            return int(hook(self.options, workload))
        if self.name == NONE:
            return 0
        whole = workload.history_tokens // workload.histories
        return workload.context_tokens if self.capabilities.ranked else whole


@dataclass(frozen=True)
class Reader(Component):
    async def read(self, query: Query, recalled: Sequence[Recalled], models: Models) -> Answer:
        answer = await _call_with_models(self.target.read, query, recalled, models)
        answer = Answer(answer) if isinstance(answer, str) else answer
        if not isinstance(answer, Answer):
            raise TypeError(f"read must return an Answer or a str, not {type(answer).__name__}")
        if not isinstance(answer.text, str):
            raise TypeError(f"Answer.text must be a str, not {type(answer.text).__name__}")
        return answer


@dataclass(frozen=True)
class Judge(Component):
    id: str
    primary: Primary
    prompt_hashes: dict[str, str]
    warnings: Sequence[str] = ()

    async def grade(self, case: Case, response: Response, models: Models) -> Verdict:
        verdict = await _call_with_models(self.target.grade, case, response, models)
        verdict = Verdict(verdict) if isinstance(verdict, bool) else verdict
        if not isinstance(verdict, Verdict):
            raise TypeError(f"grade must return a Verdict or a bool, not {type(verdict).__name__}")
        return verdict

    def models(self) -> list[Model]:
        return list(self.capabilities.models)


def load_benchmark(name: str, options: dict[str, Any] | None = None, seed: int = 42) -> Benchmark:
    loaded = BENCHMARKS.load(name)
    if not (inspect.isclass(loaded) and issubclass(loaded, Benchmark)):
        raise InputError(f"'{name}' is not a subclass of Benchmark.")
    parsed = parse_options(loaded, expand(options or {}), name)
    return cast(Benchmark, build(loaded, parsed, seed=seed))


def load_memory(name: str, options: dict[str, Any]) -> Component:
    name, what = MEMORIES.usual_name(name), f"The memory '{name}'"
    code, loaded = MEMORIES.code(name), MEMORIES.load(name)
    holder = _holder(loaded)
    if not callable(loaded) or (not inspect.isclass(holder) and hooks.method(holder, "recall")):
        raise InputError(
            f"{what} is an object, but every history needs a fresh memory. Give its class, or a "
            "function that makes one."
        )
    parsed = parse_options(loaded, expand(options), name)
    capabilities = _capabilities(holder, parsed, what, code)
    if inspect.isclass(holder):
        hooks.require_memory(holder, what, capabilities)
    if name == "program":
        code = Code.of(script_sources(parsed.command))
    for delegate in _delegates(parsed):
        code |= load_memory(*delegate).code
    stored = unexpanded(dump_options(parsed), options)
    return Component(name, loaded, parsed, capabilities, code, stored)


def load_reader(name: str, options: dict[str, Any], seed: int = 42) -> Reader:
    reader = _built(READERS, name, options, "read", seed=seed)
    code, capabilities = reader.code, reader.capabilities
    for other, its_options in _delegates(reader.options):
        if READERS.is_plug_in(other):
            route = load_reader(other, its_options, seed)
            code |= route.code
            if not route.capabilities.cost_visible:
                capabilities = hooks.merged(capabilities, Capabilities(cost_visible=False))
    return Reader(**vars(replace(reader, code=code, capabilities=capabilities)))


def load_judge(name: Any, options: dict[str, Any] | None, benchmark: Benchmark) -> Judge:
    judge = _built(JUDGES, as_name(name), options or {}, "grade", benchmark=benchmark)
    stated_id, prompts = getattr(judge.target, "id", None), getattr(judge.target, "prompts", None)
    judge_id = stated_id if stated_id and isinstance(stated_id, str) else judge.name
    is_plug_in = JUDGES.is_plug_in(judge.name)
    if is_plug_in:
        judge_id = _id_with_code(judge, judge_id)
    if benchmark.variant:
        judge_id += f" ({benchmark.variant})"
    prompts = prompts if isinstance(prompts, Mapping) else {}
    return Judge(
        **vars(judge),
        id=judge_id,
        primary="score" if getattr(judge.target, "primary", None) == "score" else "accuracy",
        prompt_hashes={f"judge.{rule}": content_hash(text) for rule, text in prompts.items()},
        warnings=() if is_plug_in else getattr(judge.target, "warnings", ()),
    )


def _id_with_code(judge: Component, stated_id: object) -> str:
    """A plug-in's code is its prompt, so runs rank together only under the same code."""
    options, code = judge.stored_options, judge.code
    if judge.name.startswith(IN_PROCESS) or not code.files:
        return f"{judge.short_name}@{content_hash([stated_id, code.hashes, options])[:8]}"
    defined = definition(JUDGES.load(judge.name))
    own_file = Path(inspect.getfile(defined))
    imported = sorted(code.hashes[name] for name, path in code.files.items() if path != own_file)
    source = inspect.getsource(inspect.getmodule(defined) or defined)
    return f"{defined.__name__}@{content_hash([stated_id, source, options, *imported])[:8]}"


def _built(
    registry: Registry, name: str, options: dict[str, Any], method: str, **supplied: Any
) -> Component:
    name, what = registry.usual_name(name), f"The {registry.kind} '{name}'"
    code, loaded = registry.code(name), registry.load(name)
    if not inspect.isclass(loaded) and hasattr(loaded, method):
        if options:
            raise InputError(f"{what} is built already, so it takes no options. Give its class.")
        parsed, target = {}, loaded
    elif not callable(loaded) or hooks.is_async(loaded):
        raise InputError(f"{what} is not a class with a {method} method, nor a factory of one.")
    else:
        parsed = parse_options(loaded, expand(options), f"{name} {registry.kind}")
        target = build(loaded, parsed, name=name, **supplied)
    hooks.require_method(target, method, what)
    stored = unexpanded(dump_options(parsed), options)
    return Component(name, target, parsed, _capabilities(target, parsed, what, code), code, stored)


def _capabilities(holder: Any, options: Any, what: str, code: Code) -> Capabilities:
    declared = hooks.read_capabilities(holder, options, what)
    if "cost_visible" in declared.model_fields_set or not code.may_spend:
        return declared
    return hooks.merged(declared, Capabilities(cost_visible=False))


def _delegates(options: Any) -> list[tuple[str, dict[str, Any]]]:
    return options.delegates() if isinstance(options, DelegatingOptions) else []


def _holder(target: Any) -> Any:
    """Where the hooks are."""
    return definition(target) if isinstance(target, partial) else target


async def _call_with_models(function: Any, first: Any, second: Any, models: Models) -> Any:
    """A plain function gets a thread of its own: waiting for a pool would count as latency."""
    if hooks.is_async(function):
        return await function(first, second, models)
    loop, loop_thread = asyncio.get_running_loop(), threading.get_ident()
    done: Future[Any] = Future()
    done.set_running_or_notify_cancel()

    def send(request: Request) -> Any:
        # A plain method may only have returned a coroutine, which then runs on the loop.
        if threading.get_ident() == loop_thread:
            return models.send(request)
        return asyncio.run_coroutine_threadsafe(models.send(request), loop).result()

    def work() -> None:
        try:
            done.set_result(function(first, second, SimpleNamespace(send=send)))
        except StopIteration as error:  # A future cannot carry it, and would never finish.
            done.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            done.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    result = await asyncio.wrap_future(done)
    return await result if inspect.isawaitable(result) else result
