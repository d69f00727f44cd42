"""Benchmarks the memory of AI agents. Everything that a user needs is imported from here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from recallboard_runner.assistant import Assistant as Assistant
    from recallboard_runner.assistant import open_assistant as open_assistant
    from recallboard_runner.catalogue import add_catalogue as add_catalogue
    from recallboard_runner.check_memory import check_memory as check_memory
    from recallboard_runner.contracts import Answer as Answer
    from recallboard_runner.contracts import Capabilities as Capabilities
    from recallboard_runner.contracts import Decision as Decision
    from recallboard_runner.contracts import Memory as Memory
    from recallboard_runner.contracts import MemoryContext as MemoryContext
    from recallboard_runner.contracts import Models as Models
    from recallboard_runner.contracts import Query as Query
    from recallboard_runner.contracts import Reader as Reader
    from recallboard_runner.contracts import Recalled as Recalled
    from recallboard_runner.contracts import Session as Session
    from recallboard_runner.contracts import StillIndexing as StillIndexing
    from recallboard_runner.contracts import TransientError as TransientError
    from recallboard_runner.contracts import Turn as Turn
    from recallboard_runner.contracts.benchmark import Benchmark as Benchmark
    from recallboard_runner.contracts.benchmark import Case as Case
    from recallboard_runner.contracts.benchmark import Gold as Gold
    from recallboard_runner.contracts.benchmark import History as History
    from recallboard_runner.contracts.benchmark import Judge as Judge
    from recallboard_runner.contracts.benchmark import Response as Response
    from recallboard_runner.contracts.benchmark import Verdict as Verdict
    from recallboard_runner.contracts.requests import Model as Model
    from recallboard_runner.contracts.requests import chat as chat
    from recallboard_runner.gate import assert_gate as assert_gate
    from recallboard_runner.gate import gate as gate
    from recallboard_runner.importing import import_results as import_results
    from recallboard_runner.options import Options as Options
    from recallboard_runner.probe_judge import probe_judge as probe_judge
    from recallboard_runner.rejudge import rejudge as rejudge
    from recallboard_runner.run import resume as resume
    from recallboard_runner.run import run as run
    from recallboard_runner.spec import RunSpec as RunSpec
    from recallboard_runner.sweep import sweep as sweep
    from recallboard_store.errors import InputError as InputError
    from recallboard_store.errors import RecallboardError as RecallboardError
    from recallboard_store.errors import StoreError as StoreError
    from recallboard_store.results import Agreement as Agreement
    from recallboard_store.results import Comparison as Comparison
    from recallboard_store.results import Summary as Summary
    from recallboard_store.store import Store as Store

_EXPORTS = {
    "recallboard_runner.assistant": "Assistant open_assistant",
    "recallboard_runner.catalogue": "add_catalogue",
    "recallboard_runner.check_memory": "check_memory",
    "recallboard_runner.contracts": "Answer Capabilities Decision Memory MemoryContext Models "
    "Query Reader Recalled Session StillIndexing TransientError Turn",
    "recallboard_runner.contracts.benchmark": "Benchmark Case Gold History Judge Response Verdict",
    "recallboard_runner.contracts.requests": "Model chat",
    "recallboard_runner.gate": "assert_gate gate",
    "recallboard_runner.importing": "import_results",
    "recallboard_runner.options": "Options",
    "recallboard_runner.probe_judge": "probe_judge",
    "recallboard_runner.rejudge": "rejudge",
    "recallboard_runner.run": "resume run",
    "recallboard_runner.spec": "RunSpec",
    "recallboard_runner.sweep": "sweep",
    "recallboard_store.errors": "InputError RecallboardError StoreError",
    "recallboard_store.results": "Agreement Comparison Summary",
    "recallboard_store.store": "Store",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        """Each name is loaded on first use, which keeps the import quick."""
        if name in _HOMES:
            return getattr(import_module(_HOMES[name]), name)
        raise AttributeError(f"module 'recallboard' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
