"""Supermemory and Zep. Both are written from their SDKs, and tested on fakes only."""

import textwrap
from functools import partial
from typing import Any, Literal

from pydantic import Field

from recallboard_runner import options as base
from recallboard_runner.contracts import Capabilities, MemoryContext, Query, Recalled, Session
from recallboard_runner.memories.systems import transcript as text
from recallboard_runner.memories.systems.service import (
    IndexingFailed,
    PendingWrites,
    Rejected,
    Service,
)
from recallboard_runner.secrets import require_key

_SUPERMEMORY_KEY = "SUPERMEMORY_API_KEY"
_ZEP_KEY = "ZEP_API_KEY"
_LARGEST_K = 50
_EPISODE_CHARACTERS = 9_500


class Supermemory:
    class Options(base.Options):
        url: base.Url = "https://api.supermemory.ai"
        api: Literal["v5", "v3"] = Field("v5", description="v3 also serves the self-hosted build")
        search_mode: Literal["hybrid", "memories"] = "hybrid"
        threshold: float = Field(0.3, ge=0, le=1, description="0.3 in its makers' benchmark")
        dreaming: Literal["instant", "dynamic"] = Field(
            "instant", description="Extract from each document at once, or later in groups"
        )

    @classmethod
    def check(cls, options: Options) -> None:
        require_key("Supermemory", _SUPERMEMORY_KEY)

    @classmethod
    def capabilities(cls, options: Options) -> Capabilities:
        version = f"Supermemory API {options.api}"
        return Capabilities(
            version=version, label=options.search_mode, cost_visible=False, max_parallel=4
        )

    def __init__(self, options: Options, context: MemoryContext) -> None:
        headers = {"Authorization": f"Bearer {require_key('Supermemory', _SUPERMEMORY_KEY)}"}
        self._service = Service("Supermemory", options.url, context, headers)
        self._search = {"searchMode": options.search_mode, "threshold": options.threshold}
        self._v5, self._dreaming = options.api == "v5", options.dreaming
        self._namespace = text.new_namespace()
        self._route = f"/ns/{self._namespace}/document" if self._v5 else "/v3/documents"
        self._documents: list[str] = []
        self._pending = PendingWrites("Supermemory", self._is_indexed)

    def add(self, session: Session) -> None:
        if not text.spoken(session):
            return
        date = text.iso(session.date)
        body = {
            # With a heading, a session that is one address is not taken for a link to fetch.
            "content": f"Conversation\n{text.transcript(session)}",
            "metadata": text.present(source=session.id, date=date),
            "dreaming": self._dreaming,
        }
        older = text.present(documentDate=date, containerTag=self._namespace)
        body |= text.present(date=date) if self._v5 else older
        self._pending.send(lambda: self._add(body))

    def _add(self, body: dict[str, Any]) -> str:
        self._documents.append(self._service.call("POST", self._route, body)["id"])
        return self._documents[-1]

    def wait_until_indexed(self, timeout: float) -> None:
        self._pending.wait(timeout)

    def _is_indexed(self, document: str) -> bool:
        try:
            reply = self._service.call("GET", f"{self._route}/{document}")
        except Rejected as error:
            # It deletes a failed document after two minutes.
            raise IndexingFailed("the document is gone") if error.status == 404 else error from None
        state = reply["system"] if self._v5 else reply
        if state["status"] == "failed":
            raise IndexingFailed("the document's status is failed")
        # Memories are extracted ("dreamt") after the document itself is done.
        return bool(state["status"] == "done" and state.get("dreamingStatus", "done") == "done")

    def recall(self, query: Query, k: int) -> list[Recalled]:
        body: dict[str, Any] = {"limit": k, **self._search}
        if self._v5:
            route, body = f"/ns/{self._namespace}/search", body | {"query": query.text}
        else:
            route, body = "/v4/search", body | {"q": query.text, "containerTag": self._namespace}
            body["include"] = {"chunks": True}  # In v5, hybrid search is the only way to them.
        return [_item(hit) for hit in self._service.call("POST", route, body)["results"]]

    def close(self) -> None:
        documents = [f"{self._route}/{document}" for document in self._documents]
        self._service.close(deleting=[f"/ns/{self._namespace}"] if self._v5 else documents)


def _item(hit: dict[str, Any]) -> Recalled:
    metadata = hit.get("metadata") or {}
    chunks = [chunk["content"] for chunk in hit.get("chunks") or []]
    texts = dict.fromkeys(filter(None, [hit.get("memory"), hit.get("chunk"), *chunks]))
    return Recalled(
        "\n".join(texts),
        [metadata["source"]] if "source" in metadata else [],
        hit.get("similarity"),
        text.from_iso(metadata.get("date")),
    )


class Zep:
    class Options(base.Options):
        url: base.Url = "https://api.getzep.com"
        api: Literal["v4", "v2"] = "v4"
        scope: Literal["edges", "episodes"] = Field("edges", description="Facts, or raw messages")
        reranker: Literal["cross_encoder", "rrf"] = "cross_encoder"
        nodes: float = Field(0.25, ge=0, lt=1, description="Share of k for entities, beside edges")

    @classmethod
    def check(cls, options: Options) -> None:
        require_key("Zep", _ZEP_KEY)

    @classmethod
    def capabilities(cls, options: Options) -> Capabilities:
        # Its makers' LoCoMo benchmark takes 15 edges and 5 nodes, both by the cross-encoder.
        missing = {}
        if options.reranker != "cross_encoder":
            missing["no reranker"] = "Its makers search with reranker=cross_encoder."
        if options.scope == "edges" and not options.nodes:
            missing["no nodes"] = "Its makers give a quarter of the results to entities."
        version, label = f"Zep API {options.api}", options.scope
        return Capabilities(
            version=version, label=label, cost_visible=False, max_parallel=4, missing_parts=missing
        )

    def __init__(self, options: Options, context: MemoryContext) -> None:
        headers = {"Authorization": f"Api-Key {require_key('Zep', _ZEP_KEY)}"}
        self._service = Service("Zep", f"{options.url}/api/{options.api}", context, headers)
        self._v4, self._options = options.api == "v4", options
        self._sources: dict[str, str] = {}
        self._pending = PendingWrites("Zep", self._is_processed)
        self._id = text.new_namespace()
        if self._v4:
            self._id = self._service.call("POST", "/graphs", {"name": self._id})["uuid"]
        else:
            self._service.call("POST", "/graph/create", {"graph_id": self._id})
        self._graph = f"/graphs/{self._id}" if self._v4 else f"/graph/{self._id}"

    def add(self, session: Session) -> None:
        for turn in text.spoken(session):
            for part in textwrap.wrap(turn.text, _EPISODE_CHARACTERS, replace_whitespace=False):
                message = f"{turn.speaker or turn.role}: {part}"
                self._pending.send(partial(self._add, message, text.iso(session.date), turn.id))

    def _add(self, message: str, date: str | None, source: str) -> str:
        """Returns the route that says whether it has been processed."""
        if self._v4:
            body = text.present(data=message, type="message", reference_time=date)
            reply = self._service.call("POST", f"{self._graph}/episodes", body)
            episode, task = reply["episode"]["uuid"], reply.get("task")
        else:
            body = text.present(graph_id=self._id, data=message, type="message", created_at=date)
            episode, task = self._service.call("POST", "/graph", body)["uuid"], None
        self._sources[episode] = source
        if task:
            return f"/tasks/{task['uuid']}"
        return f"{self._graph if self._v4 else '/graph'}/episodes/{episode}"

    def wait_until_indexed(self, timeout: float) -> None:
        self._pending.wait(timeout)

    def _is_processed(self, route: str) -> bool:
        state = self._service.call("GET", route)
        if state.get("status") in ("failed", "partial"):
            raise IndexingFailed((state.get("error") or {}).get("message") or state["status"])
        return bool(state.get("processed") or state.get("status") == "succeeded")

    def recall(self, query: Query, k: int) -> list[Recalled]:
        scope = self._options.scope
        nodes = int(k * self._options.nodes) if scope == "edges" else 0
        return self._search(query, scope, k - nodes) + self._search(query, "nodes", nodes)

    def _search(self, query: Query, scope: str, limit: int) -> list[Recalled]:
        if not (limit := min(limit, _LARGEST_K)):
            return []
        body: dict[str, Any] = {"query": query.text, "reranker": self._options.reranker}
        if self._v4:
            route = f"{self._graph}/search/{scope}"
            hits = self._service.call("POST", route, body, query={"page_size": limit}).get("items")
        else:
            body |= {"graph_id": self._id, "scope": scope, "limit": limit}
            hits = self._service.call("POST", "/graph/search", body).get(scope)
        return [self._item(hit, scope) for hit in hits or []]

    def _item(self, hit: dict[str, Any], scope: str) -> Recalled:
        if scope == "nodes":
            # A summary draws on every mention, so citing them all would credit most of a history.
            summary = ": ".join(filter(None, [hit.get("name"), hit.get("summary")]))
            return Recalled(summary, score=hit.get("score"))
        if scope == "episodes":
            content, episodes = hit["content"], [hit["uuid"]]
            date = hit.get("reference_time" if self._v4 else "created_at")
        else:
            ended = f" (until {hit['invalid_at'][:10]})" if hit.get("invalid_at") else ""
            content, date = hit["fact"] + ended, hit.get("valid_at")
            episodes = hit.get("episode_uuids" if self._v4 else "episodes") or []
        sources = dict.fromkeys(self._sources[each] for each in episodes if each in self._sources)
        return Recalled(content, list(sources), hit.get("score"), text.from_iso(date))

    def close(self) -> None:
        self._service.close(deleting=[self._graph])
