"""A server for the Agent Memory Leaderboard, and citing the turns that a text quotes."""

from collections import defaultdict
from datetime import UTC, datetime

import httpx2
import pytest

from recallboard import Recalled, Session, Turn
from recallboard_runner.memories.systems import Quotations
from recallboard_runner.memories.systems.daemon import free_port
from tests.support.fake_systems.helpers import ledger, short_run, shortfalls
from tests.support.fake_systems.server import KEY, FakeService, Refusal, best, fields, route


class Entrant(FakeService):
    """As strict as the contract allows. `retell` changes what it keeps of a message."""

    def __init__(self, header="X-Api-Key", key=KEY):
        super().__init__()
        self.rows, self.requests = defaultdict(list), set()
        self.header, self.key, self.retell, self.success = header, key, str, True

    def authorise(self, call):
        if self.key and self.key not in call.headers.get(self.header, ""):
            raise Refusal(401)

    @route("POST", "/add")
    def add(self, call):
        body = call.body
        fields(body, "request_id user_id session_id messages")
        sizes = [len(message["content"].split()) for message in body["messages"]]
        if not 0 < len(sizes) <= 20 or (len(sizes) > 1 and sum(sizes) > 2000):
            raise Refusal(413)
        if body["request_id"] not in self.requests:
            self.requests.add(body["request_id"])
            for message in body["messages"]:
                fields(message, "role content", "timestamp")
                said = datetime.fromtimestamp(message["timestamp"] // 1000, UTC).isoformat()
                row = {
                    "id": "own-7",
                    "content": self.retell(message["content"]),
                    "created_at": said,
                }
                self.rows[body["user_id"]].append(row)
        return {"success": self.success, **{k: v for k, v in body.items() if k != "messages"}}

    @route("POST", "/search")
    def search(self, call):
        fields(body := call.body, "query user_id top_k")
        rows = self.rows[body["user_id"]]
        return {"data": best(rows, body["query"], body["top_k"], lambda row: row["content"])}


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("AML_API_KEY", KEY)


@pytest.mark.parametrize("header", ["X-Api-Key", "Authorization"])
def test_an_entrant_keeps_the_contract(cli, header):
    with Entrant(header) as entrant:
        assert shortfalls(cli, "aml", url=entrant.url) == {}


def test_long_sessions_arrive_whole_in_requests_of_the_contracts_size(cli, monkeypatch):
    monkeypatch.delenv("AML_API_KEY")
    size = ("--set", "benchmark.histories=1", "--set", "benchmark.sessions=2")
    monkeypatch.setattr("recallboard_runner.memories.systems.http._MOST_MESSAGES", 3)
    with Entrant(key=None) as entrant:
        cli("run", "synthetic", *size, "--memory", "aml", "--set", f"url={entrant.url}")
    adds = [call.body for call in entrant.calls if call.path == "/add"]
    assert max(len(body["messages"]) for body in adds) == 3
    assert len(entrant.requests) == len(adds) > len({body["session_id"] for body in adds})


def test_only_a_quoted_turn_is_credited(cli, tmp_path):
    with Entrant() as entrant:
        quoted = short_run(cli, tmp_path, "aml", url=entrant.url).json
        entrant.retell = lambda text: "The user has moved to another city."
        retold = short_run(cli, tmp_path, "aml", url=entrant.url).json
    assert (quoted["recall"]["1"], quoted["usd"]) == (1, None)
    assert not any((retold["recall"] or {}).values())


def test_a_write_that_did_not_succeed_fails_its_cases(cli, tmp_path):
    with Entrant() as entrant:
        entrant.success = False
        assert short_run(cli, tmp_path, "aml", url=entrant.url, expect=1).json["errors"] == 2


def test_an_entrants_model_calls_are_metered(cli, tmp_path, server, monkeypatch):
    def call_a_model(call):
        body = {"model": "m", "messages": [{"role": "user", "content": call.path * 9}]}
        url, headers = f"http://127.0.0.1:{port}/v1", {"Authorization": "Bearer agreed-0123"}
        httpx2.post(
            f"{url}/chat/completions", json=body, headers=headers, trust_env=False, timeout=60
        )

    monkeypatch.setenv("RECALLBOARD_PROXY_KEY", "agreed-0123")
    with Entrant() as entrant:
        port, entrant.before = free_port(), call_a_model
        flags = ("--base-url", server.url, "--price", "m=1000,0")
        short_run(cli, tmp_path, "aml", *flags, url=entrant.url, cost="metered", proxy_port=port)
    counted = sorted(len(call.prompt) // 4 + 1 for call in server.calls)
    assert sorted(row["tokens_in"] for row in ledger(cli, "system-llm")) == counted
    assert len(counted) == 4


FOOTER = "This message and all that is attached to it are meant for the named reader alone."
TURNS = {
    "short": "Thanks!",
    "polite": "Thanks for all the fish.",
    "kayak": "My kayak is orange.",
    "long": f"We drove north for two days, past the lakes and into the hills by Kiruna. {FOOTER}",
    "other": f"See you on Friday. {FOOTER}",
    "unspaced": "私の猫の名前はミソです",
}


@pytest.mark.parametrize(
    ("text", "cited"),
    [
        ("[2023-05-20] ada: my kayak  is ORANGE\nAda: Thanks!", ["kayak", "short"]),
        ("Thanks for the kayak, which is orange.", []),
        ("…north for two days, past the lakes and into the hills by Kir", ["long"]),
        ("Ada: Thanks for all the fish.", ["polite"]),
        (FOOTER, []),
        ("メモ：私の猫の名前はミソです。", ["unspaced"]),  # noqa: RUF001
    ],
)
def test_a_text_cites_the_turns_that_it_quotes(text, cited):
    quotations = Quotations()
    quotations.add(Session("s", [Turn(id, "Ada", said) for id, said in TURNS.items()]))
    assert quotations.cited(Recalled(text)).source_ids == cited
