"""Systems that run in a process of their own, behind bridge.py or bridge.mjs."""

import json
import shlex
import site
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field

from recallboard_runner import options as base
from recallboard_runner.contracts import Capabilities, MemoryContext, Query, Recalled, Session
from recallboard_runner.contracts.requests import Workload
from recallboard_runner.embeddings.embedder import MINILM
from recallboard_runner.llm import DEFAULT_MODEL
from recallboard_runner.memories.systems import Quotations, metering
from recallboard_runner.memories.systems.daemon import find_program, installed_version
from recallboard_runner.memories.systems.metering import LOCAL_EMBEDDER, ModelChoice, System
from recallboard_runner.memories.systems.metering.proxy import MeteringProxy
from recallboard_runner.memories.systems.program import LineMemory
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
# For forecasts: the instructions in one call, and the text of one of Cognee's chunks.
_LANGMEM_PROMPT_TOKENS = 1_200
_COGNEE_PROMPT_TOKENS = 1_000
_COGNEE_CHUNK_TOKENS = {MINILM: 200}


class _Bridged(LineMemory, System):
    """The bridge gets the options, a temporary home and none of the user's keys."""

    name: ClassVar[str]

    def _start(self, options: Any, context: MemoryContext, command: list[str], **more: str) -> None:
        settings = {key: getattr(value, "model", value) for key, value in options}
        proxy, cwd = MeteringProxy(context, self.models(options)), settings.get("packages")
        super().__init__(self.name, context, command, settings, proxy, variables=more, cwd=cwd)


class _NodeSystem(_Bridged):
    package: ClassVar[str]

    @classmethod
    def check(cls, options: Any) -> None:
        find_program("node", f"The memory '{cls.name}' needs Node.js 20 or later.")
        pinned = json.loads((_HERE / cls.name / "package.json").read_text())["dependencies"]
        if any(_installed(options.packages, name) != version for name, version in pinned.items()):
            wanted = " ".join(f"{package}@{version}" for package, version in pinned.items())
            install = f"npm install --prefix {shlex.quote(str(options.packages))} -E {wanted}"
            raise InputError(
                f"The memory '{cls.name}' needs its pinned packages in {options.packages}. "
                f"Run `make {cls.name}` in your Recallboard checkout, or: {install}"
            )

    def __init__(self, options: Any, context: MemoryContext) -> None:
        scripts = (_HERE / "bridge.mjs", _HERE / self.name / "system.mjs")
        command = ["node", "--input-type=module", "--eval", _LAUNCH, *map(Path.as_uri, scripts)]
        self._start(options, context, command, **_MASTRA_OFFLINE)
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


class _Library(_Bridged):
    """A result that comes with no ids cites the turns that it quotes."""

    @classmethod
    def check(cls, options: Any) -> None:
        cls.python(options)

    @classmethod
    def python(cls, options: Any) -> str:
        installed_version(cls.name, cls.name)
        return sys.executable

    def __init__(self, options: Any, context: MemoryContext) -> None:
        command = [self.python(options), "-P", str(_HERE / "bridge.py"), self.name]
        size, packages = str(metering.dimensions(context, options.embedder)), site.getuserbase()
        self._start(options, context, command, EMBEDDING_DIMENSIONS=size, PYTHONUSERBASE=packages)
        self._quotations = Quotations()

    def add(self, session: Session) -> None:
        super().add(session)
        self._quotations.add(session)

    def recall(self, query: Query, k: int) -> list[Recalled]:
        return list(map(self._quotations.cited, super().recall(query, k)))


class _ExtractingOptions(base.Options):
    llm: ModelChoice = Field(ModelChoice(model=DEFAULT_MODEL), description="The extracting model")
    embedder: ModelChoice = LOCAL_EMBEDDER


class MemPalace(_Library):
    name = "mempalace"

    class Options(base.Options):
        mode: Literal["palace", "raw"] = Field(
            "palace", description="Its own chunks and search, or its benchmarks' whole sessions"
        )
        embedder: ModelChoice = LOCAL_EMBEDDER

    @classmethod
    def capabilities(cls, options: Options) -> Capabilities:
        return Capabilities(label=options.mode)


class LangMem(_Library):
    name = "langmem"
    Options = _ExtractingOptions

    @classmethod
    def capabilities(cls, options: _ExtractingOptions) -> Capabilities:
        return Capabilities(label=options.llm.model, max_parallel=4)

    @classmethod
    def extractions(cls, options: _ExtractingOptions, workload: Workload) -> tuple[int, int]:
        return workload.sessions, _LANGMEM_PROMPT_TOKENS


class Cognee(_Library):
    name = "cognee"

    class Options(_ExtractingOptions):
        search: Literal["hybrid", "chunks"] = Field(
            "hybrid", description="Its usual context from chunks and graph, or ranked chunks"
        )
        python: str = Field(".tools/cognee/bin/python", description="A Python that has Cognee")

    @classmethod
    def python(cls, options: Options) -> str:
        return find_program(options.python, "Run `make cognee` in your Recallboard checkout.")

    @classmethod
    def capabilities(cls, options: Options) -> Capabilities:
        label = f"{options.llm.model}, {options.search}"
        return Capabilities(label=label, ranked=options.search == "chunks")

    @classmethod
    def extractions(cls, options: Options, workload: Workload) -> tuple[int, int]:
        """Each chunk is read twice: for the graph, and for a summary."""
        size = _COGNEE_CHUNK_TOKENS.get(options.embedder.model, 4_000)
        chunks = workload.sessions + workload.history_tokens // size
        return 2 * chunks, _COGNEE_PROMPT_TOKENS + workload.history_tokens // chunks // 2
