"""agent-memory-sdk, as a library or through its REST server."""

from recallboard_runner.memories.systems.agent_memory.adapter import AgentMemory

__all__ = ["AgentMemory"]
