"""Runs memory systems through benchmarks. The names below are the public interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from recallboard_runner.assistant import open_assistant
    from recallboard_runner.contracts import (
        Answer,
        Decision,
        Query,
        Recalled,
        Session,
        TransientError,
        Turn,
    )
    from recallboard_runner.engine.api import resume, run
    from recallboard_runner.spec import RunSpec

__all__ = [
    "Answer",
    "Decision",
    "Query",
    "Recalled",
    "RunSpec",
    "Session",
    "TransientError",
    "Turn",
    "open_assistant",
    "resume",
    "run",
]

_HOMES = {
    "RunSpec": "spec",
    "run": "engine.api",
    "resume": "engine.api",
    "open_assistant": "assistant",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, which keeps `recallboard --help` quick.
    if name in __all__:
        return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'contracts')}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
