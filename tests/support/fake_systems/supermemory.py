"""Supermemory's v5 and v3 routes. A document is searchable after it has been asked about twice."""

from itertools import count

from tests.support.fake_systems.server import KEY, FakeService, Refusal, best, fields, route


class FakeSupermemory(FakeService):
    def __init__(self):
        super().__init__()
        self.stored = {}
        self.outcome = "done"
        # How many of the next documents have failed, and been deleted, when they are asked about.
        self.losses = 0
        self._ids = count()
        self.thresholds = set()

    def authorise(self, call):
        if call.headers["Authorization"] != f"Bearer {KEY}":
            raise Refusal(401)

    def _add(self, namespace, body):
        name = f"doc{next(self._ids)}"
        self.stored[name] = body | {"id": name, "namespace": namespace, "polls": 0}
        return {"id": name, "status": "queued"}

    def _state(self, name):
        if self.losses:
            self.losses -= 1
            del self.stored[name]
            raise Refusal(404, "Document not found")
        self.stored[name]["polls"] += 1
        dreaming = "done" if self.stored[name]["polls"] > 1 else "dreaming"
        return {"status": self.outcome, "dreamingStatus": dreaming}

    def _search(self, namespace, query, limit):
        ready = [d for d in self.stored.values() if d["namespace"] == namespace and d["polls"] > 1]
        chunks = [(line, d) for d in ready for line in d["content"].splitlines()]
        return {
            "results": [
                {"id": d["id"], "chunk": line, "metadata": d.get("metadata"), "similarity": 0.5}
                for line, d in best(chunks, query, limit, lambda chunk: chunk[0])
            ]
        }

    @route("POST", "/ns/*/document")
    def add(self, call, namespace):
        fields(call.body, "content", "id supportingContext metadata group date taskType dreaming")
        return self._add(namespace, call.body)

    @route("GET", "/ns/*/document/*")
    def get(self, call, namespace, name):
        return {"id": name, "system": self._state(name)}

    @route("POST", "/ns/*/search")
    def search(self, call, namespace):
        fields(call.body, "query", "filter searchMode limit include threshold rerank rewriteQuery")
        fields(call.body.get("include", {}), "", "documents related forgotten")
        self.thresholds.add(call.body.get("threshold"))
        return self._search(namespace, call.body["query"], call.body.get("limit", 10))

    @route("DELETE", "/ns/*")
    def clear(self, call, namespace):
        self.stored = {k: d for k, d in self.stored.items() if d["namespace"] != namespace}

    @route("POST", "/v3/documents")
    def add_older(self, call):
        fields(call.body, "content", "containerTag customId documentDate metadata dreaming")
        return self._add(call.body.get("containerTag"), call.body)

    @route("GET", "/v3/documents/*")
    def get_older(self, call, name):
        return {"id": name, **self._state(name)}

    @route("POST", "/v4/search")
    def search_older(self, call):
        body = call.body
        fields(body, "q", "containerTag limit threshold searchMode include")
        self.thresholds.add(body.get("threshold"))
        reply = self._search(body.get("containerTag"), body["q"], body.get("limit", 10))
        for hit in reply["results"]:
            chunks = (
                [{"content": hit.pop("chunk")}] if body.get("include", {}).get("chunks") else []
            )
            hit |= {"memory": "Something was said.", "chunks": chunks}
        return reply

    @route("DELETE", "/v3/documents/*")
    def delete_older(self, call, name):
        if not self.stored.pop(name, None):
            raise Refusal(404, "Document not found")
