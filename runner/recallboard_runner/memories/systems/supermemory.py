"""Supermemory: a document for each session. Written from its SDKs, and tested on a fake only."""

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

_KEY = "SUPERMEMORY_API_KEY"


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
        require_key("Supermemory", _KEY)

    @classmethod
    def capabilities(cls, options: Options) -> Capabilities:
        version = f"Supermemory API {options.api}"
        return Capabilities(
            version=version, label=options.search_mode, cost_visible=False, max_parallel=4
        )

    def __init__(self, options: Options, context: MemoryContext) -> None:
        headers = {"Authorization": f"Bearer {require_key('Supermemory', _KEY)}"}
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
