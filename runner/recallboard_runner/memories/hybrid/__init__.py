"""Keyword and dense search, in stages that switch on and off. docs/hybrid.md describes each."""

from recallboard_runner.memories.hybrid.memory import Hybrid

__all__ = ["Hybrid"]
