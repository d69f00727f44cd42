"""AgentOS and Mastra, which run through bridge.mjs with the packages that their folders pin."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import Field

from recallboard_runner import options as base
from recallboard_runner.contracts import Capabilities, MemoryContext
from recallboard_runner.contracts.requests import ExpectedCalls, Workload
from recallboard_runner.llm.endpoints import DEFAULT_MODEL
from recallboard_runner.memories.systems.daemon import bare_environment, find_program
from recallboard_runner.memories.systems.metering import ModelChoice, served_models
from recallboard_runner.memories.systems.metering.proxy import MeteringProxy
from recallboard_runner.memories.systems.program import JsonLinesProcess, LineMemory
from recallboard_store.errors import InputError

_HERE = Path(__file__).parent
# Imports made from this script resolve in the working folder, which is where the packages are.
_LAUNCH = "(await import(process.argv[1])).serve(process.argv[2], (name) => import(name))"


@dataclass(frozen=True)
class NodeSystem:
    name: str
    packages: Path
    settings: Mapping[str, str] = field(default_factory=dict)

    def check(self) -> None:
        find_program("node", f"The memory '{self.name}' needs Node.js 20 or later.")
        pinned = json.loads((_HERE / self.name / "package.json").read_text())["dependencies"]
        if any(self.installed(package) != version for package, version in pinned.items()):
            wanted = [f"{package}@{version}" for package, version in pinned.items()]
            install = shlex.join(["npm", "install", "--prefix", str(self.packages), "-E", *wanted])
            raise InputError(
                f"The memory '{self.name}' needs its pinned packages in {self.packages}. "
                f"Run `make {self.name}` in your Recallboard checkout, or: {install}"
            )

    def installed(self, package: str) -> str | None:
        manifest = self.packages / "node_modules" / package / "package.json"
        try:
            return str(json.loads(manifest.read_bytes())["version"])
        except (OSError, ValueError, KeyError):
            return None

    def start(self, home: Path, variables: dict[str, str]) -> JsonLinesProcess:
        scripts = (_HERE / "bridge.mjs", _HERE / self.name / "system.mjs")
        command = ["node", "--input-type=module", "--eval", _LAUNCH, *map(Path.as_uri, scripts)]
        environment = {**bare_environment(home), **self.settings, **variables}
        return JsonLinesProcess(self.name, command, environment, home / "log", self.packages)


_AGENTOS = "@framers/agentos"
_NO_VECTORS = (
    "It searches vectors only from 1,000 memories up, through a native package that is not "
    "installed. Its makers' benchmark also reranks."
)


class AgentOS(LineMemory):
    capabilities = Capabilities(
        label="standalone", max_parallel=1, missing_parts={"no vector search": _NO_VECTORS}
    )

    class Options(base.Options):
        packages: Path = Field(Path(".tools/agentos"), description="Holds its node_modules")

    @classmethod
    def check(cls, options: Options) -> None:
        NodeSystem("agentos", options.packages).check()

    def __init__(self, options: Options, context: MemoryContext) -> None:
        system = NodeSystem("agentos", options.packages)
        super().__init__(context, system.start, {})
        self.version = f"{_AGENTOS} {system.installed(_AGENTOS)}"


_MASTRA = "@mastra/memory"
_OFFLINE = {
    "MASTRA_TELEMETRY_DISABLED": "1",
    "MASTRA_OFFLINE": "1",
    "MASTRA_AUTO_REFRESH_PROVIDERS": "false",
}
_OBSERVER_PROMPT_TOKENS = 4_000


class MastraOM(LineMemory):
    class Options(base.Options):
        llm: ModelChoice = Field(ModelChoice(model=DEFAULT_MODEL), description="The observer")
        observe_at: int = Field(30_000, gt=0, description="Tokens of unobserved messages")
        reflect_at: int = Field(40_000, gt=0, description="Tokens of observations")
        force: bool = Field(False, description="Observe every session, whatever its size")
        packages: Path = Field(Path(".tools/mastra-om"), description="Holds its node_modules")

    @classmethod
    def check(cls, options: Options) -> None:
        NodeSystem("mastra-om", options.packages).check()

    @classmethod
    def capabilities(cls, options: Options) -> Capabilities:
        label = "forced" if options.force else f"observes at {options.observe_at} tokens"
        return Capabilities(
            label=label, models=served_models(options.llm), ranked=False, max_parallel=4
        )

    @classmethod
    def expected_calls(cls, options: Options, workload: Workload) -> list[ExpectedCalls]:
        per_history = workload.history_tokens // max(workload.histories, 1) // options.observe_at
        calls = workload.sessions if options.force else per_history * workload.histories
        read = workload.history_tokens // max(calls, 1)
        prompt = _OBSERVER_PROMPT_TOKENS + read
        return [ExpectedCalls("system-llm", options.llm.served, calls, prompt, read // 5)]

    def __init__(self, options: Options, context: MemoryContext) -> None:
        system = NodeSystem("mastra-om", options.packages, _OFFLINE)
        settings = options.model_dump(include={"observe_at", "reflect_at", "force"})
        proxy = MeteringProxy(context, served_models(options.llm))
        super().__init__(context, system.start, settings | {"model": options.llm.model}, proxy)
        self.version = f"{_MASTRA} {system.installed(_MASTRA)}"
