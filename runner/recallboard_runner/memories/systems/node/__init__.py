"""AgentOS and Mastra, which run through bridge.mjs with the packages that their folders pin."""

import json
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field

from recallboard_runner import options as base
from recallboard_runner.contracts import Capabilities, MemoryContext
from recallboard_runner.contracts.requests import Workload
from recallboard_runner.llm import DEFAULT_MODEL
from recallboard_runner.memories.systems.daemon import find_program
from recallboard_runner.memories.systems.metering import LOCAL_EMBEDDER, ModelChoice
from recallboard_runner.memories.systems.program import BridgedSystem
from recallboard_store.errors import InputError

_HERE = Path(__file__).parent
# Imports made from this script resolve in the working folder, which is where the packages are.
_LAUNCH = "(await import(process.argv[1])).serve(process.argv[2], (name) => import(name))"
_AGENTOS_LACKS = {
    "hybrid": {"no reranker": "Its makers' best scores also use Cohere's reranker."},
    "standalone": {"no vector search": "Use mode=hybrid, as its makers' benchmark does."},
}
_MASTRA_OFFLINE = {
    "MASTRA_TELEMETRY_DISABLED": "1",
    "MASTRA_OFFLINE": "1",
    "MASTRA_AUTO_REFRESH_PROVIDERS": "false",
}
_OBSERVER_PROMPT_TOKENS = 4_000


class _NodeSystem(BridgedSystem):
    package: ClassVar[str]

    @classmethod
    def check(cls, options: Any) -> None:
        find_program("node", f"The memory '{cls.name}' needs Node.js 20 or later.")
        pinned = json.loads((_HERE / cls.name / "package.json").read_text())["dependencies"]
        if any(_installed(options.packages, name) != version for name, version in pinned.items()):
            wanted = [f"{package}@{version}" for package, version in pinned.items()]
            install = shlex.join(
                ["npm", "install", "--prefix", str(options.packages), "-E", *wanted]
            )
            raise InputError(
                f"The memory '{cls.name}' needs its pinned packages in {options.packages}. "
                f"Run `make {cls.name}` in your Recallboard checkout, or: {install}"
            )

    def __init__(self, options: Any, context: MemoryContext) -> None:
        scripts = (_HERE / "bridge.mjs", _HERE / self.name / "system.mjs")
        command = ["node", "--input-type=module", "--eval", _LAUNCH, *map(Path.as_uri, scripts)]
        super().__init__(options, context, command, _MASTRA_OFFLINE, options.packages)
        self.version = f"{self.package} {_installed(options.packages, self.package)}"


class AgentOS(_NodeSystem):
    name, package = "agentos", "@framers/agentos"

    class Options(base.Options):
        mode: Literal["hybrid", "standalone"] = Field(
            "hybrid", description="Its benchmark's vectors and BM25, or its keyword memory"
        )
        embedder: ModelChoice = LOCAL_EMBEDDER
        packages: Path = Field(Path(".tools/agentos"), description="Holds its node_modules")

    @classmethod
    def capabilities(cls, options: Options) -> Capabilities:
        return Capabilities(label=options.mode, missing_parts=_AGENTOS_LACKS[options.mode])


class MastraOM(_NodeSystem):
    """One text for every question, with no ranks or source ids."""

    name, package = "mastra-om", "@mastra/memory"

    class Options(base.Options):
        llm: ModelChoice = Field(ModelChoice(model=DEFAULT_MODEL), description="The observer")
        observe_at: int = Field(30_000, gt=0, description="Tokens of unobserved messages")
        reflect_at: int = Field(40_000, gt=0, description="Tokens of observations")
        force: bool = Field(False, description="Observe every session, whatever its size")
        packages: Path = Field(Path(".tools/mastra-om"), description="Holds its node_modules")

    @classmethod
    def capabilities(cls, options: Options) -> Capabilities:
        label = "forced" if options.force else f"observes at {options.observe_at} tokens"
        return Capabilities(label=label, ranked=False, max_parallel=4)

    @classmethod
    def extractions(cls, options: Options, workload: Workload) -> tuple[int, int]:
        per_history = workload.history_tokens // max(workload.histories, 1) // options.observe_at
        calls = workload.sessions if options.force else per_history * workload.histories
        return calls, _OBSERVER_PROMPT_TOKENS


def _installed(packages: Path, package: str) -> str | None:
    with suppress(OSError, ValueError, KeyError):
        manifest = packages / "node_modules" / package / "package.json"
        return str(json.loads(manifest.read_bytes())["version"])
    return None
