"""Hindsight, over HTTP."""

from recallboard_runner.memories.systems.hindsight.adapter import Hindsight

__all__ = ["Hindsight"]
