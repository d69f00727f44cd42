"""agent-memory-sdk, as a library or through its REST server."""

import os
import sqlite3
import sys
from datetime import datetime
from functools import partial
from typing import Any, Literal

from pydantic import Field

from recallboard_runner import options as base
from recallboard_runner.contracts import (
    Capabilities,
    Decision,
    MemoryContext,
    Query,
    Recalled,
    Session,
)
from recallboard_runner.memories.systems import dated, from_iso, in_utc, iso, metering, spoken
from recallboard_runner.memories.systems.daemon import (
    NO_TELEMETRY,
    Daemon,
    installed_version,
    temporary_folder,
)
from recallboard_runner.memories.systems.metering import ModelChoice, System
from recallboard_runner.memories.systems.service import Service
from recallboard_store.errors import InputError

_EXTRA = "agent-memory"
_NO_VECTORS = (
    "It searched by keyword only. Vectors need mode=library, an embedder such as "
    "--set embedder=minilm, and the sqlite-vec extension."
)
_REMEMBER_FIELDS = frozenset(
    {"query", "response", "type", "scope", "tags", "confidence", "requires_verification", "ttl"}
)
_LARGEST_K = 20
# Its own entry point turns embeddings on by itself when it finds certain packages.
_SERVE = """
import sys, uvicorn
from agent_memory.api.server import create_app
app = create_app("data", enable_embeddings=False)
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
"""


class AgentMemory(System):
    class Options(base.Options):
        mode: Literal["library", "rest"] = "library"
        embedder: ModelChoice | None = Field(None, description="Without one, keyword search only")

    @classmethod
    def check(cls, options: Options) -> None:
        installed_version("fastapi" if options.mode == "rest" else "agent-memory-sdk", _EXTRA)
        if not options.embedder:
            return
        if options.mode == "rest":
            raise InputError("agent-memory's server takes no embedder. Use --set mode=library.")
        installed_version("sqlite-vec", _EXTRA)
        if not hasattr(sqlite3.Connection, "enable_load_extension"):
            raise InputError(
                "agent-memory keeps vectors in an SQLite extension, and this Python cannot load "
                "one. Use another build of Python, or leave out the embedder."
            )

    @classmethod
    def capabilities(cls, options: Options) -> Capabilities:
        return Capabilities(
            version=f"agent-memory-sdk {installed_version('agent-memory-sdk', _EXTRA)}",
            label=options.mode + (f", {options.embedder.model}" if options.embedder else ""),
            may_be_empty=options.mode == "rest",
        )

    def __init__(self, options: Options, context: MemoryContext) -> None:
        with context.waiting():
            sdk = Rest(context) if options.mode == "rest" else Library(context, options.embedder)
        self._sdk = sdk
        self.missing_parts = {} if sdk.searches_vectors else {"no vector search": _NO_VECTORS}

    def add(self, session: Session) -> None:
        """A turn is stored as who spoke and what they said, unless it has the SDK's own fields."""
        for turn in spoken(session):
            own = turn.meta.keys() & _REMEMBER_FIELDS if "response" in turn.meta else ()
            fields = {"query": turn.speaker or turn.role, "response": turn.text}
            self._sdk.remember(fields | {key: turn.meta[key] for key in own}, turn.id, session.date)

    def recall(self, query: Query, k: int) -> list[Recalled]:
        return self._sdk.recall(query, k)

    def decide(self, query: Query) -> Decision:
        return self._sdk.decide(query)

    def close(self) -> None:
        self._sdk.close()


class Library:
    def __init__(self, context: MemoryContext, embedder: ModelChoice | None) -> None:
        os.environ.update(NO_TELEMETRY)
        from agent_memory import Memory
        from agent_memory.policy import DefaultPolicy

        self._now: datetime | None = None
        policy = DefaultPolicy()
        # The SDK measures age from the wall clock, which would make a whole history equally old.
        by_clock = policy._recency_score
        policy._recency_score = lambda at, now=None: by_clock(at, now=self._now or now)
        self._folder = temporary_folder()
        self._memory = Memory(
            persist_dir=self._folder.name,
            policy=policy,
            embedder=partial(metering.embed, context, embedder.served) if embedder else None,
            enable_embeddings=bool(embedder),
        )
        self.searches_vectors = bool(self._memory.store.semantic_search_enabled)

    def remember(self, fields: dict[str, Any], source: str, date: datetime | None) -> None:
        from agent_memory.models import MemoryEntry

        if date is None or "ttl" in fields:
            self._memory.remember(**fields, metadata={"source": source, "date": None})
        else:  # `remember` takes no time.
            times = {"created_at": in_utc(date), "updated_at": in_utc(date)}
            metadata = {"source": source, "date": iso(date)}
            self._memory.store.store(MemoryEntry(**fields, **times, metadata=metadata))

    def recall(self, query: Query, k: int) -> list[Recalled]:
        self._start_reading(query)
        return [
            Recalled(
                f"{hit.entry.query}: {hit.entry.response}",
                [hit.entry.metadata["source"]],
                hit.final_score,
                from_iso(hit.entry.metadata["date"]),
            )
            for hit in self._memory.retriever.retrieve(query.text, k)
        ]

    def decide(self, query: Query) -> Decision:
        self._start_reading(query)
        decision = self._memory.resolve(query.text)
        return Decision(decision.action.value, decision.confidence)

    def _start_reading(self, query: Query) -> None:
        self._now = in_utc(query.date) if query.date else None
        # It caches for five seconds, so results would depend on the machine's speed.
        self._memory.retriever.invalidate_cache()

    def close(self) -> None:
        self._memory.store.close()
        self._folder.cleanup()


class Rest(Service):
    searches_vectors = False

    def __init__(self, context: MemoryContext) -> None:
        self._daemon = daemon = Daemon("agent-memory")
        command = [sys.executable, "-c", _SERVE, str(daemon.port)]
        daemon.start(command, {}, lambda: daemon.answers("/stats"))
        super().__init__(daemon.name, daemon.url, context)
        self._sources: dict[str, str] = {}

    def remember(self, fields: dict[str, Any], source: str, date: datetime | None) -> None:
        body = fields | {"response": dated(fields["response"], date)}
        self._sources[self.call("POST", "/memories", body)["id"]] = source

    def recall(self, query: Query, k: int) -> list[Recalled]:
        """Its only ranking is the context of a restore, which is empty under its threshold."""
        body = {"query": query.text, "mode": "restore", "top_k": min(k, _LARGEST_K)}
        return [
            Recalled(f"{entry['query']}: {entry['response']}", [self._sources[entry["id"]]])
            for entry in self.call("POST", "/resolve", body).get("context", [])
        ]

    def decide(self, query: Query) -> Decision:
        reply = self.call("POST", "/resolve", {"query": query.text})
        return Decision(reply["action"], reply["confidence"])

    def close(self) -> None:
        super().close()
        self._daemon.close()
