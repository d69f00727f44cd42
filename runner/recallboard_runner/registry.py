"""Finds components by name, by entry point, or as `path/to/file.py:Class`. Imports are lazy."""

import hashlib
import importlib
import importlib.util
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from recallboard_store.errors import InputError, unknown_name


@dataclass(frozen=True)
class Registry:
    kind: str
    group: str
    # name → (module:Class within recallboard_runner.<group>, one line for `list`)
    built_in: dict[str, tuple[str, str]]

    @cached_property
    def _installed(self) -> dict[str, str]:
        from importlib.metadata import entry_points

        return {each.name: each.value for each in entry_points(group=f"recallboard.{self.group}")}

    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.built_in, *self._installed]))

    def describe(self, name: str) -> str:
        if name in self.built_in:
            return self.built_in[name][1]
        return f"Plug-in: {self._installed.get(name, name)}"

    def __contains__(self, name: str) -> bool:
        return name in self.built_in or is_file_reference(name) or name in self._installed

    def load(self, name: str) -> Any:
        if name in self.built_in:
            module, _, attribute = self.built_in[name][0].partition(":")
            package = f"recallboard_runner.{self.group}.{module}"
            return getattr(importlib.import_module(package), attribute)
        if name not in self:
            raise unknown_name(self.kind, name, self.names())
        location, _, attribute = self._installed.get(name, name).rpartition(":")
        try:
            is_file = is_file_reference(name)
            loaded = _import_file(Path(location)) if is_file else importlib.import_module(location)
            return getattr(loaded, attribute)
        except (Exception, SystemExit) as error:
            raise InputError(
                f"Cannot load the {self.kind} '{name}': {type(error).__name__}: {error}"
            ) from error


def is_file_reference(name: str) -> bool:
    return name.rpartition(":")[0].endswith(".py")


def _import_file(path: Path) -> Any:
    path = path.expanduser().resolve()
    digest = hashlib.sha256(str(path).encode() + path.read_bytes()).hexdigest()[:12]
    name = f"recallboard_plugin_{digest}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # So that it can import its neighbours.
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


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
        "none": ("controls:NoMemory", "Control: recalls nothing"),
        "full-context": ("controls:FullContext", "Control: the whole history, unranked"),
        "oracle": ("controls:Oracle", "Control: is told the gold evidence"),
        "mem0": ("systems.mem0:Mem0", "Mem0 (extra: mem0)"),
        "agent-memory": (
            "systems.agent_memory:AgentMemory",
            "agent-memory-sdk (extra: agent-memory)",
        ),
        "hindsight": ("systems.hindsight:Hindsight", "A Hindsight server"),
        "agentos": ("systems.agentos:AgentOS", "AgentOS, through the Node bridge"),
        "mastra-om": ("systems.mastra:MastraOM", "Mastra's observational memory, through Node"),
        "supermemory": ("systems.supermemory:Supermemory", "Supermemory (tested on a fake only)"),
        "zep": ("systems.zep:Zep", "Zep (tested on a fake only)"),
        "cortex": ("systems.cortex:Cortex", "A Cortex daemon (tested on a fake only)"),
        "crux": ("systems.crux:Crux", "A Crux daemon (tested on a fake only)"),
        "http": ("systems.http:HttpMemory", "Any HTTP service, described in a TOML file"),
        "program": ("systems.program:ProgramMemory", "Any program that speaks JSON lines"),
    },
)

READERS = Registry(
    "reader",
    "readers",
    {
        "extractive": ("extractive:Extractive", "Keyless: quotes the best recalled sentence"),
        "two-call": ("two_call:TwoCall", "Extracts facts, then answers from them"),
        "router": ("router:ReaderRouter", "Picks a model for each question"),
    },
)

JUDGES = Registry(
    "judge",
    "judges",
    {
        "match": ("rules:Match", "The answer contains the gold, both normalised"),
        "f1": ("rules:TokenF1", "LoCoMo's official token F1"),
        "rule": ("rules:BenchmarkRule", "The benchmark's own scorer that needs no model"),
    },
)
