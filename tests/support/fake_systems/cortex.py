"""Cortex 0.6.0's store and recall, with the habits that an adapter must allow for."""

import argparse
from pathlib import Path

from tests.support.fake_systems.server import KEY, FakeService, Refusal, best, fields, route


class FakeCortex(FakeService):
    def __init__(self, port=0):
        super().__init__(port)
        self.stored = []
        self._served = set()

    def authorise(self, call):
        if call.path == "/health":
            return
        if call.headers["X-Cortex-Request"] != "true":
            raise Refusal(403)
        if call.headers["Authorization"] != f"Bearer {KEY}":
            raise Refusal(401)

    @route("GET", "/health")
    def health(self, call):
        return {"status": "ok", "version": "0.6.0"}

    @route("POST", "/store")
    def store(self, call):
        fields(call.body, "decision", "context type source_agent confidence ttl_seconds")
        length = None if call.body.get("type") == "benchmark" else 4096
        entry = {"source": call.body.get("context"), "excerpt": call.body["decision"][:length]}
        self.stored.append(entry | {"relevance": 0.5})
        return {"stored": True, "entry": {"action": "inserted", "id": len(self.stored)}}

    @route("GET", "/recall")
    def recall(self, call):
        search = call.query
        fields(search, "q", "k budget agent source_prefix policy_mode")
        if (asked := (search.get("agent"), search["q"])) in self._served:
            return {"results": []}
        self._served.add(asked)
        within = [e for e in self.stored if e["source"].startswith(search.get("source_prefix", ""))]
        return {"results": best(within, search["q"], int(search["k"]), lambda e: e["excerpt"])}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("command", choices=["serve"])
    parser.add_argument("--bind", choices=["127.0.0.1"], required=True)
    parser.add_argument("--home", type=Path, required=True)
    parser.add_argument("--port", type=int, required=True)
    arguments = parser.parse_args()
    (arguments.home / "cortex.token").write_text(f"{KEY}\n")
    FakeCortex(arguments.port).serve()
