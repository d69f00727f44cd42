"""MemPalace, LangMem and Cognee, each in a process of its own that runs bridge.py."""

import site
import sys
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from recallboard_runner import options as base
from recallboard_runner.contracts import Capabilities, MemoryContext, Query, Recalled, Session
from recallboard_runner.contracts.requests import Workload
from recallboard_runner.embeddings.embedder import MINILM
from recallboard_runner.llm import DEFAULT_MODEL
from recallboard_runner.memories.systems.daemon import find_program, installed_version
from recallboard_runner.memories.systems.metering import LOCAL_EMBEDDER, ModelChoice, dimensions
from recallboard_runner.memories.systems.program import BridgedSystem
from recallboard_runner.memories.systems.transcript import Quotations

_BRIDGE = Path(__file__).with_name("bridge.py")
# For forecasts: the instructions in one call, and the text of one of Cognee's chunks.
_LANGMEM_PROMPT_TOKENS = 1_200
_COGNEE_PROMPT_TOKENS = 1_000
_COGNEE_CHUNK_TOKENS = {MINILM: 200}


class _Library(BridgedSystem):
    """A result that comes with no ids cites the turns that it quotes."""

    @classmethod
    def check(cls, options: Any) -> None:
        cls.python(options)

    @classmethod
    def python(cls, options: Any) -> str:
        installed_version(cls.name, cls.name)
        return sys.executable

    def __init__(self, options: Any, context: MemoryContext) -> None:
        variables = {
            "PYTHONUSERBASE": site.getuserbase(),
            "EMBEDDING_DIMENSIONS": str(dimensions(context, options.embedder)),
        }
        command = [self.python(options), "-P", str(_BRIDGE), self.name]
        super().__init__(options, context, command, variables)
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
