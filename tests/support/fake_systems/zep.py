"""Zep's v4 and v2 routes. An episode is its own fact, searchable once it has been asked about."""

from itertools import count

from tests.support.fake_systems.server import KEY, FakeService, Refusal, best, fields, route


class FakeZep(FakeService):
    def __init__(self):
        super().__init__()
        self.stored = {}
        self._episodes = {}
        self._ids = count()
        self.searches = []
        # How many of the next tasks fail.
        self.failures = 0

    def authorise(self, call):
        if call.headers["Authorization"] != f"Api-Key {KEY}":
            raise Refusal(401)

    def _add(self, graph, data, **times):
        if len(data) > 10_000:
            raise Refusal(400, "data is too long")
        episode = {"uuid": f"e{next(self._ids)}", "content": data, "processed": False, **times}
        self._episodes[episode["uuid"]] = episode
        self.stored[graph].append(episode)
        return episode

    def _search(self, graph, query, scope, limit, time, sources):
        if limit > 50:
            raise Refusal(400, "limit is over 50")
        ready = [episode for episode in self.stored[graph] if episode["processed"]]
        found = best(ready, query, limit, lambda episode: episode["content"])
        edges = [{"fact": e["content"], sources: [e["uuid"]], "valid_at": e[time]} for e in found]
        nodes = [{"name": "Someone", "summary": "Spoke here."} for _ in found[:1]]
        return {"edges": edges, "nodes": nodes, "episodes": found}[scope]

    @route("GET", "/api/(?:v4/graphs/[^/]+|v2/graph)/episodes/*")
    def get(self, call, name):
        seen = dict(self._episodes[name])
        self._episodes[name]["processed"] = True
        return seen

    @route("DELETE", "/api/(?:v4/graphs|v2/graph)/*")
    def delete(self, call, graph):
        del self.stored[graph]

    @route("POST", "/api/v4/graphs")
    def create(self, call):
        fields(call.body, "", "name description time_zone")
        self.stored[graph := f"g{next(self._ids)}"] = []
        return {"uuid": graph}

    @route("POST", "/api/v4/graphs/*/episodes")
    def add(self, call, graph):
        fields(call.body, "data type", "reference_time metadata document_id source_description")
        times = {"reference_time": call.body.get("reference_time"), "created_at": "2030-01-01"}
        episode = self._add(graph, call.body["data"], **times)
        return {"episode": episode, "task": {"uuid": episode["uuid"], "status": "pending"}}

    @route("GET", "/api/v4/tasks/*")
    def task(self, call, name):
        if self.failures:
            self.failures -= 1
            return {"uuid": name, "status": "failed", "error": {"message": "extraction failed"}}
        processed = self.get(call, name)["processed"]
        return {"uuid": name, "status": "succeeded" if processed else "processing"}

    @route("POST", "/api/v4/graphs/*/search/(edges|nodes|episodes)")
    def search(self, call, graph, scope):
        fields(call.body, "query", "reranker filters")
        query, limit = call.body["query"], int(call.query.get("page_size", 10))
        self.searches.append((scope, limit, call.body.get("reranker", "rrf")))
        return {
            "items": self._search(graph, query, scope, limit, "reference_time", "episode_uuids")
        }

    @route("POST", "/api/v2/graph/create")
    def create_older(self, call):
        self.stored[call.body["graph_id"]] = []

    @route("POST", "/api/v2/graph")
    def add_older(self, call):
        body = call.body
        fields(body, "graph_id data type", "created_at")
        return self._add(body["graph_id"], body["data"], created_at=body.get("created_at"))

    @route("POST", "/api/v2/graph/search")
    def search_older(self, call):
        fields(call.body, "graph_id query", "scope limit reranker")
        graph, query, scope, limit = map(call.body.get, ("graph_id", "query", "scope", "limit"))
        self.searches.append((scope, limit, call.body.get("reranker", "rrf")))
        return {scope: self._search(graph, query, scope, limit, "created_at", "episodes")}
