"""Finds a benchmark, memory, reader or judge by its name. Imports are lazy."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

from recallboard_runner.plugins import loading
from recallboard_runner.plugins.loading import Code, Sources, is_reference
from recallboard_runner.references import IN_PROCESS, Given, describe_definition
from recallboard_store.errors import InputError, unknown_name


@cache
def _entry_points() -> Any:
    from importlib.metadata import entry_points

    return entry_points()


@dataclass(frozen=True)
class Registry:
    kind: str
    group: str
    # name → (module:Class within recallboard_runner.<group>, one line for `list`)
    built_in: dict[str, tuple[str, str]]
    # The class that takes any other name to be a model's.
    for_models: str | None = None

    @property
    def _installed(self) -> dict[str, str]:
        found = _entry_points().select(group=f"recallboard.{self.group}")
        return {each.name: each.value for each in found}

    def names(self) -> list[str]:
        return list(self.built_in | self._installed)

    def describe(self, name: str) -> str:
        if name in self.built_in:
            return self.built_in[name][1]
        return f"Plug-in: {self._installed.get(name, name)}"

    def __contains__(self, name: str) -> bool:
        return name in self.built_in or is_reference(name) or name in self._installed

    def is_plug_in(self, name: str) -> bool:
        return name not in self.built_in and (name in self or (":" in name and not self.for_models))

    def reference(self, name: str) -> str:
        """An entry point as `module:Class`. Any other name stays as it is."""
        return name if name in self.built_in else self._installed.get(name, name)

    def usual_name(self, name: str) -> str:
        """A built-in has one name, even when it is given as its class."""
        if not name.startswith(f"recallboard_runner.{self.group}"):
            return name
        ending, target = name[name.find(":") :], self.load(name)
        alike = (each for each, (place, _) in self.built_in.items() if place.endswith(ending))
        return next((each for each in alike if self.load(each) is target), name)

    def load(self, name: str) -> Any:
        if isinstance(name, Given):
            return name.target
        if name.endswith(".py"):
            raise InputError(f"Name the {self.kind} in that file too, as in {name}:Class.")
        if not self.is_plug_in(name):
            if not (place := self.built_in[name][0] if name in self.built_in else self.for_models):
                raise unknown_name(self.kind, name, self.names())
            module, _, attribute = place.partition(":")
            package = f"recallboard_runner.{self.group}"
            return getattr(import_module(f".{module}", package), attribute)
        if name.startswith(IN_PROCESS):
            return self._defined_here(name.partition(":")[2])
        try:
            return loading.load_reference(self.reference(name))
        except (Exception, SystemExit) as error:
            raise InputError(
                f"Cannot load the {self.kind} '{name}': {type(error).__name__}: {error}"
            ) from error

    def code(self, name: str) -> Code:
        """What a plug-in is made of. A built-in, or a model's name, has nothing."""
        if not self.is_plug_in(name):
            return Code()
        if not name.startswith(IN_PROCESS):
            # A file that cannot be read is reported when it is loaded.
            with suppress(OSError, ValueError):
                return Code.of(loading.reference_sources(self.reference(name)))
            return Code()
        found = describe_definition(self.load(name))
        code = Code.of(loading.follow_imports(sorted(found.modules), {}))
        hashes = {name.partition(":")[2]: found.hash, **code.hashes}
        return Code(code.files, hashes, "\n\n".join(found.texts), frozenset(found.modules))

    def sources(self, name: str) -> Sources:
        return self.code(name).files

    def _defined_here(self, name: str) -> Any:
        if found := getattr(sys.modules["__main__"], name, None):
            return found
        raise InputError(
            f"The {self.kind} {name} was given as a Python object, so it cannot be loaded by name. "
            "Define it again and pass it. A run's manifest has its source, under source_texts."
        )


BENCHMARKS = Registry(
    "benchmark",
    "benchmarks",
    {
        "locomo": ("locomo:Locomo", "Ten long conversations between two people"),
        "longmemeval-s": ("longmemeval:LongMemEvalS", "500 questions, about 48 sessions each"),
        "longmemeval-m": ("longmemeval:LongMemEvalM", "500 questions, about 500 sessions each"),
        "longmemeval-oracle": ("longmemeval:LongMemEvalOracle", "The evidence sessions alone"),
        "beam-100k": ("beam:Beam100K", "Ten abilities on chats of 100k tokens"),
        "beam-500k": ("beam:Beam500K", "Ten abilities on chats of 500k tokens"),
        "beam-1m": ("beam:Beam1M", "Ten abilities on chats of 1M tokens"),
        "beam-10m": ("beam:Beam10M", "Ten abilities on chats of 10M tokens"),
        "halumem-medium": ("halumem:HaluMemMedium", "Hallucination in memory, 160k tokens a user"),
        "halumem-long": ("halumem:HaluMemLong", "Hallucination in memory, 1M tokens a user"),
        "memoryagentbench": ("memoryagentbench:MemoryAgentBench", "Four splits of agent memory"),
        "personamem-32k": ("personamem:PersonaMem32K", "Multiple choice on 32k tokens a user"),
        "personamem-128k": ("personamem:PersonaMem128K", "Multiple choice on 128k tokens a user"),
        "personamem-1m": ("personamem:PersonaMem1M", "Multiple choice on 1M tokens a user"),
        "probes": ("probes:Probes", "Generated black-box probes of memory behaviour"),
        "decisions": ("decisions:Decisions", "Replay, restore, verify or none"),
        "custom": ("custom:Custom", "Your own conversations and questions"),
        "synthetic": ("synthetic:Synthetic", "Generated conversations, for the demo"),
    },
)

MEMORIES = Registry(
    "memory",
    "memories",
    {
        "bm25": ("bm25:Bm25", "Keyword search over turns"),
        "hybrid": ("hybrid:Hybrid", "Keyword and dense search, in stages that switch on and off"),
        "observational": ("observational:Observational", "Dated notes written by a model"),
        "router": ("router:MemoryRouter", "Picks a memory for each question"),
        "none": (":NoMemory", "Control: recalls nothing"),
        "full-context": (":FullContext", "Control: the whole history, unranked"),
        "oracle": (":Oracle", "Control: is told the gold evidence"),
        "mem0": ("systems.mem0:Mem0", "Mem0 (extra: mem0)"),
        "agent-memory": ("systems.agent_memory:AgentMemory", "agent-memory-sdk (an extra)"),
        "mempalace": ("systems.bridged:MemPalace", "MemPalace (extra: mempalace)"),
        "langmem": ("systems.bridged:LangMem", "LangMem (extra: langmem)"),
        "cognee": ("systems.bridged:Cognee", "Cognee, in an environment of its own"),
        "hindsight": ("systems.hindsight:Hindsight", "A Hindsight server"),
        "agentos": ("systems.bridged:AgentOS", "AgentOS, through the Node bridge"),
        "mastra-om": ("systems.bridged:MastraOM", "Mastra's observational memory, through Node"),
        "supermemory": ("systems.remote:Supermemory", "Supermemory (tested on a fake only)"),
        "zep": ("systems.remote:Zep", "Zep (tested on a fake only)"),
        "cortex": ("systems.remote:Cortex", "A Cortex daemon (tested on a fake only)"),
        "crux": ("systems.remote:Crux", "A Crux daemon (tested on a fake only)"),
        "aml": ("systems.http:Aml", "A server for the Agent Memory Leaderboard"),
        "http": ("systems.http:HttpMemory", "Any HTTP service, described in a TOML file"),
        "program": ("systems.program:ProgramMemory", "Any program that speaks JSON lines"),
    },
)

READERS = Registry(
    "reader",
    "readers",
    {
        "extractive": (":Extractive", "Keyless: quotes the best recalled sentence"),
        "two-call": ("llm:TwoCall", "Extracts facts, then answers from them"),
        "router": ("llm:ReaderRouter", "Picks a model for each question"),
    },
    for_models="llm:ModelReader",
)

JUDGES = Registry(
    "judge",
    "judges",
    {
        "match": ("rules:Match", "The answer contains the gold, both normalised"),
        "f1": ("rules:TokenF1", "Token F1; on LoCoMo, the official scorer"),
        "rule": ("rules:BenchmarkRule", "The benchmark's own scorer that needs no model"),
        "local": ("local:LocalJudge", "A small bundled model that reads meaning; free and keyless"),
    },
    for_models="llm:ModelJudge",
)

REGISTRIES = {each.kind: each for each in (BENCHMARKS, MEMORIES, READERS, JUDGES)}
