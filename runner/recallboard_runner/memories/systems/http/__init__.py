"""Any HTTP service, described in a TOML file."""

from recallboard_runner.memories.systems.http.adapter import HttpMemory

__all__ = ["HttpMemory"]
