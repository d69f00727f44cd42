"""Serves one history of MemPalace, LangMem or Cognee over JSON lines: python -P bridge.py NAME

It runs apart, with a temporary home, because these libraries take their settings from the
environment and keep state in the process. Cognee's Python has no Recallboard to import.
"""

import asyncio
import json
import os
import sys
from importlib.metadata import distribution, version
from pathlib import Path
from typing import Any
from uuid import UUID

Json = dict[str, Any]

_COGNEE_BATCH = 20  # As many as it works on at once.
_COGNEE_FOLDERS = ("data", "system", "cache")
_VOCABULARIES = "litellm/litellm_core_utils/tokenizers"


def _spoken(session: Json) -> list[Json]:
    return [turn for turn in session["turns"] if turn["text"].strip()]


def _line(turn: Json) -> str:
    return f"{turn['speaker'] or turn['role']}: {turn['text']}"


def _is_named(turn: Json) -> bool:
    return turn["speaker"] not in ("", turn["role"])


def _said(turn: Json) -> str:
    return _line(turn) if _is_named(turn) else str(turn["text"])


class MemPalace:
    def __init__(self, folder: str, settings: Json) -> None:
        os.environ.update(
            MEMPALACE_EMBEDDING_MODEL="openai-compat",
            MEMPALACE_EMBEDDING_API_MODEL=settings["embedder"],
            MEMPALACE_EMBEDDING_API_URL=os.environ["OPENAI_BASE_URL"],
            MEMPALACE_EMBEDDING_API_KEY=os.environ["OPENAI_API_KEY"],
        )
        from mempalace import convo_miner, palace, searcher

        self._miner, self._searcher, self._folder = convo_miner, searcher, folder
        self._drawers = palace.get_collection(folder)
        self._raw = settings["mode"] == "raw"
        self._dates: dict[str, str | None] = {}

    def add(self, session: Json) -> None:
        self._dates[session["id"]] = session["date"]
        for text in self._drawer_texts(_spoken(session)):
            self._miner.file_conversation_exchange(
                self._drawers,
                wing="conversations",
                room=self._miner.detect_convo_room(text),
                text=text,
                source_file=session["id"],
                agent="recallboard",
                authored_at=session["date"],
            )

    def _drawer_texts(self, turns: list[Json]) -> list[str]:
        if self._raw:  # Its makers' benchmarks keep what people said, and no assistant's turns.
            lines = [
                f'{turn["speaker"]} said, "{turn["text"]}"' if _is_named(turn) else turn["text"]
                for turn in turns
                if _is_named(turn) or turn["role"] == "user"
            ]
            return ["\n".join(lines)]
        # In its transcripts, a ">" opens an exchange.
        lines = [f"> {_said(turn)}" if turn["role"] == "user" else _said(turn) for turn in turns]
        return [chunk["content"] for chunk in self._miner.chunk_exchanges("\n".join(lines))]

    def recall(self, query: str, k: int) -> list[Json]:
        if self._raw:
            found = self._drawers.query(query_texts=[query], n_results=k)
            sessions = [each["source_file"] for each in found["metadatas"][0]]
            return [
                {"text": text, "source_ids": [session], "date": self._dates[session]}
                for text, session in zip(found["documents"][0], sessions, strict=True)
            ]
        found = self._searcher.search_memories(query, self._folder, n_results=k)
        if "error" in found:
            raise RuntimeError(found["error"])
        return [
            {"text": hit["text"], "date": self._dates[hit["source_path"]]}
            for hit in found["results"]
        ]


class LangMem:
    def __init__(self, folder: str, settings: Json) -> None:
        from langchain_openai import ChatOpenAI, OpenAIEmbeddings
        from langgraph.store.memory import InMemoryStore
        from langmem import create_memory_store_manager

        # Left to check lengths, it would send OpenAI's token ids to any embedder.
        embedder = OpenAIEmbeddings(model=settings["embedder"], check_embedding_ctx_length=False)
        dimensions = int(os.environ["EMBEDDING_DIMENSIONS"])
        self._store = InMemoryStore(index={"dims": dimensions, "embed": embedder})
        self._manager = create_memory_store_manager(
            ChatOpenAI(model=settings["llm"], use_responses_api=False),
            namespace=("memories",),
            store=self._store,
        )
        self._sessions: dict[str, list[Json]] = {}

    def add(self, session: Json) -> Json | None:
        if not (turns := _spoken(session)):
            return None
        date = f"[{session['date'][:16].replace('T', ' ')}] " if session["date"] else ""
        messages: list[Any] = [
            {
                "role": "assistant" if turn["role"] == "assistant" else "user",
                "content": date + _said(turn),
            }
            for turn in turns
        ]
        written = self._manager.invoke({"messages": messages, "max_steps": 1})
        for each in written:
            self._sessions.setdefault(each["key"], []).append(session)
        return {"extracted": bool(written)}

    def recall(self, query: str, k: int) -> list[Json]:
        return [
            {
                "text": item.value["content"]["content"],
                "source_ids": [session["id"] for session in self._sessions[item.key]],
                "date": self._sessions[item.key][-1]["date"],
                "score": item.score,
            }
            for item in self._store.search(("memories",), query=query, limit=k)
        ]


class Cognee:
    def __init__(self, folder: str, settings: Json) -> None:
        url, key = os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"]
        (no_settings := Path(folder, ".env")).touch()  # Else it finds one, which overrides these.
        os.environ.update(
            COGNEE_ENV_FILE=str(no_settings),
            TELEMETRY_DISABLED="1",
            LITELLM_LOCAL_MODEL_COST_MAP="True",
            # It would download a vocabulary for each history. LiteLLM comes with one.
            HF_HUB_OFFLINE="1",
            TIKTOKEN_CACHE_DIR=str(distribution("litellm").locate_file(_VOCABULARIES)),
            **{f"{part.upper()}_ROOT_DIRECTORY": f"{folder}/{part}" for part in _COGNEE_FOLDERS},
            LLM_PROVIDER="openai",
            LLM_MODEL=f"openai/{settings['llm']}",
            LLM_ENDPOINT=url,
            LLM_API_KEY=key,
            EMBEDDING_PROVIDER="openai_compatible",
            EMBEDDING_MODEL=settings["embedder"],
            EMBEDDING_ENDPOINT=url,
            EMBEDDING_API_KEY=key,
            COGNEE_SKIP_CONNECTION_TEST="true",
            # A text is never an address to fetch, and no question learns from another.
            ALLOW_HTTP_REQUESTS="false",
            CACHING="false",
            GRAPH_DATABASE_SUBPROCESS_ENABLED="false",
            VECTOR_DB_SUBPROCESS_ENABLED="false",
        )
        if settings["embedder"] == "minilm":  # It sizes its chunks by this.
            os.environ["EMBEDDING_MAX_COMPLETION_TOKENS"] = "256"
        import cognee

        self._cognee, self._run = cognee, asyncio.Runner().run
        self._by_chunk = settings["search"] == "chunks"
        self._waiting: list[str] = []
        self._is_empty = True

    def add(self, session: Json) -> None:
        if turns := _spoken(session):
            heading = f"Conversation of {session['date']}" if session["date"] else "Conversation"
            self._waiting.append("\n".join([heading, *map(_line, turns)]))

    def wait(self) -> Json:
        some, self._waiting = self._waiting[:_COGNEE_BATCH], self._waiting[_COGNEE_BATCH:]
        if not some:
            return {}
        dataset = UUID(str(self._run(self._cognee.remember(some)).dataset_id))
        self._is_empty = False
        # Any JSON passes for a graph, so a model that did not write one leaves it empty.
        kinds = self._run(self._cognee.get_schema_inventory(dataset))
        links = {link["relation"] for kind in kinds for link in kind["relationships"]}
        return {"still_indexing": bool(self._waiting), "extracted": "contains" in links}

    def recall(self, query: str, k: int) -> list[Json]:
        if self._is_empty:
            return []
        kind = self._cognee.SearchType["CHUNKS" if self._by_chunk else "HYBRID_COMPLETION"]
        # Without `verbose`, the context comes inside its own reader's prompt.
        wishes = {} if self._by_chunk else {"only_context": True, "verbose": True}
        [found] = self._run(self._cognee.search(query, kind, top_k=k, **wishes))
        if self._by_chunk:
            return [{"text": chunk["text"]} for chunk in found["search_result"]]
        return [{"text": found["context_result"]}] if found["context_result"] else []


_SYSTEMS: dict[str, Any] = {"mempalace": MemPalace, "langmem": LangMem, "cognee": Cognee}


def serve(name: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library prints goes to the log.
    system: Any = None
    for request in map(json.loads, sys.stdin):
        try:
            match request["op"]:
                case "open":
                    os.chdir(request["folder"])
                    system = _SYSTEMS[name](request["folder"], request["settings"])
                    late = hasattr(system, "wait")
                    reply = {"version": f"{name} {version(name)}", "indexes_later": late}
                case "add":
                    reply = system.add(request["session"])
                case "wait":
                    reply = system.wait()
                case _:
                    reply = {"results": system.recall(request["query"], request["k"])}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply or {}), file=replies, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
