"""Crux's fact routes: any query word as a substring, newest first, with no ranking by relevance."""

import os
from itertools import count

from tests.support.fake_systems.server import FakeService, Refusal, fields, route


class FakeCrux(FakeService):
    def __init__(self, port=0):
        super().__init__(port)
        self.stored = {}
        self._ids = count()

    def authorise(self, call):
        needed = "query:read" if call.method == "GET" else "facts:write"
        if "facts" in call.path and needed not in call.headers.get("X-Corecrux-Scopes", ""):
            raise Refusal(401)

    @route("GET", "/(?:readyz|v1/version)")
    def version(self, call):
        return {"version": "0.5.0"}

    @route("PUT", "/v1/facts/bulk")
    def write(self, call):
        facts = [fact | {"fact_id": f"f_{next(self._ids)}"} for fact in call.body]
        for fact in facts:
            fields(fact, "fact_id entity key value", "source_receipt confidence horizon_class")
            self.stored[fact["fact_id"]] = fact
        return {"facts": facts}

    @route("GET", "/v1/facts")
    def query(self, call):
        fields(call.query, "", "query entity entity_prefix top_k token_budget as_of")
        words = call.query["query"].lower().split()
        found = [
            fact
            for fact in reversed(self.stored.values())
            if fact["entity"] == call.query.get("entity", fact["entity"])
            and any(w in fact[part].lower() for w in words for part in ("entity", "key", "value"))
        ]
        return {"facts": found[: min(int(call.query.get("top_k", 10)), 100)]}

    @route("DELETE", "/v1/facts/*")
    def delete(self, call, name):
        del self.stored[name]


def main():
    """Refuses to start if the real one would have contacted another host."""
    assert os.environ["CORECRUXD_PASSPORT_CLAIM_ON_STARTUP"] == "0"
    assert os.environ["CORECRUXD_UPDATE_CHECK_ENABLED"] == "0"
    assert os.environ["CORECRUXD_HTTP_HOST"] == "127.0.0.1"
    FakeCrux(int(os.environ["CORECRUXD_HTTP_PORT"])).serve()
