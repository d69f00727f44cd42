"""The real engines. Models are the local embedder or a fake server."""

import json
from contextlib import closing
from importlib import metadata

import pytest

from recallboard import Query, Session, Turn
from recallboard_runner.llm.context import open_context
from recallboard_runner.memories.systems.bridged import AgentOS
from recallboard_runner.memories.systems.hindsight import Hindsight, HindsightServer
from recallboard_runner.memories.systems.mem0 import Mem0
from tests.support.fake_openai import Response, completion, error, usual
from tests.support.fake_systems.helpers import (
    TOOLS,
    installed_on_request,
    ledger,
    require_extra,
    short_run,
    shortfalls,
)

PRICES = ("--price", "extractor=1000,2000", "--price", "embedder=10,0", "--max-usd", "none")
EXTRACTED = "The user moved to a new city."


def extract(request):
    if request.path.endswith("/embeddings") or request.is_preflight:
        return usual(request)
    return json.dumps({"memory": [{"text": EXTRACTED}]})


def test_mem0_keeps_the_contract(cli):
    require_extra("mem0")
    assert shortfalls(cli, "mem0") == {}


def test_mem0_inference_is_in_the_ledger_and_the_cost(cli, tmp_path, server):
    require_extra("mem0")
    server.respond = extract
    flags = ("--base-url", server.url, *PRICES)
    summary = short_run(cli, tmp_path, "mem0", *flags, llm="extractor", embedder="embedder").json
    chats = [call for call in server.calls if call.model == "extractor"]
    embedded = [call for call in server.calls if call.model == "embedder"]
    assert len(chats) == 2
    assert all("2023-05-20" in call.prompt for call in chats)
    assert not any("Lisbon" in call.prompt and "Tromsø" in call.prompt for call in chats)
    tokens_in = sum(len(call.prompt) // 4 + 1 for call in chats)
    tokens_embedded = sum(usual(call).body["usage"]["prompt_tokens"] for call in embedded)
    assert sum(row["tokens_in"] for row in ledger(cli, "system-llm")) == tokens_in
    dollars = (tokens_in * 1000 + 2 * 3 * 2000 + tokens_embedded * 10) / 1e6
    assert summary["usd"] == pytest.approx(dollars)
    assert summary["name"].removesuffix(" [no spaCy]") == "mem0 (inference)"


def test_mem0_says_which_of_its_parts_are_on(cli, tmp_path, monkeypatch):
    require_extra("mem0")
    assert "no keyword search" not in short_run(cli, tmp_path, "mem0").json["name"]
    monkeypatch.setattr("fastembed.SparseTextEmbedding.embed", lambda *_: 1 / 0)
    weakened = short_run(cli, tmp_path, "mem0").json
    assert "[no keyword search]" in weakened["name"]
    assert any("ZeroDivisionError" in warning for warning in weakened["warnings"])


def test_mem0_finds_by_keyword_what_its_vectors_cannot_tell_apart(server):
    require_extra("mem0")
    vector = {"object": "embedding", "index": 0, "embedding": [1.0, 0.0]}
    server.respond = lambda request: Response({"data": [vector], "usage": {}})
    turns = [Turn(word, "Ada", f"I like {word}") for word in ("figs", "kayaks", "opera", "tin")]
    with (
        open_context(base_url=server.url) as context,
        closing(Mem0(Mem0.Options(embedder="flat"), context)) as memory,
    ):
        memory.add(Session("s", turns))
        assert all(memory.recall(Query(t.id), 1)[0].source_ids == [t.id] for t in turns)


@pytest.mark.parametrize(
    ("finish", "missing"), [("stop", "nothing extracted"), ("length", "replies cut off")]
)
def test_mem0_extracts_from_small_groups_and_counts_the_empty_ones(server, finish, missing):
    require_extra("mem0")

    def respond(request):
        reply = completion(request, '{"memory": [{"te')
        reply.body["choices"][0]["finish_reason"] = finish
        return None if request.is_preflight else reply

    server.respond = respond
    texts = ["One.", "Two.", "Three.", "word " * 4000 + "Last."]
    turns = [Turn(str(number), "Ada", text, "tool") for number, text in enumerate(texts)]
    with (
        open_context(base_url=server.url) as context,
        closing(Mem0(Mem0.Options(llm="extractor"), context)) as memory,
    ):
        memory.add(Session("s", turns))
        assert missing in memory.missing_parts
        assert sum(call["stage"] == "empty-extraction" for call in context.calls) == 5
    prompts = [call.prompt for call in server.calls if not call.is_preflight]
    assert "Two." in prompts[0]
    assert "Ada: Three." not in prompts[0]
    assert "Ada: word" in prompts[-1]
    assert "word Last." in prompts[-1]


def test_mem0_works_with_a_model_that_rejects_its_sampling_settings(cli, tmp_path, server):
    require_extra("mem0")

    def respond(request):
        for name in {"temperature", "top_p"} & request.body.keys():
            return error(400, f"Unsupported parameter: '{name}' is not supported with this model.")
        return extract(request)

    server.respond = respond
    summary = short_run(cli, tmp_path, "mem0", "--base-url", server.url, llm="extractor").json
    assert (summary["errors"], "nothing extracted" in summary["name"]) == (0, False)


def test_agent_memory_without_an_embedder_says_so(cli, tmp_path):
    require_extra("agent_memory")
    name = short_run(cli, tmp_path, "agent-memory").json["name"]
    assert name == "agent-memory (library) [no vector search]"


def test_the_budget_stops_mem0_before_it_spends(cli, tmp_path, server):
    require_extra("mem0")
    server.respond = extract
    flags = ("--base-url", server.url, *PRICES, "--max-usd", "1")
    result = short_run(
        cli, tmp_path, "mem0", *flags, llm="extractor", embedder="embedder", expect=1
    )
    assert result.json["status"] != "complete"
    assert not [call for call in server.calls if call.model == "extractor"]


def test_mem0_may_not_go_round_the_proxy(cli, monkeypatch, server):
    require_extra("mem0")
    monkeypatch.setenv("OPENROUTER_API_KEY", "set")
    command = ("check-memory", "mem0", "--set", "llm=extractor", "--base-url", server.url)
    assert "past the metering proxy" in cli(*command, expect=2).stderr


def test_agent_memory_keeps_the_contract_but_learns_from_reads(cli):
    require_extra("agent_memory")
    assert shortfalls(cli, "agent-memory") == {"reads leave rankings": "fail"}


def test_agent_memorys_server_keeps_the_contract(cli):
    require_extra("agent_memory")
    assert shortfalls(cli, "agent-memory", mode="rest") == {}


@pytest.mark.parametrize("mode", ["library", pytest.param("rest", marks=installed_on_request)])
def test_agent_memory_gets_the_sdks_own_exact_score(cli, public_data, mode):
    require_extra("agent_memory")
    memory = ("--memory", "agent-memory", "--set", f"mode={mode}")
    summary = cli.json("run", "decisions", "--data", public_data / "decisions", *memory)
    assert (summary["correct"], summary["n"]) == (26, 36)


@installed_on_request
def test_hindsight_keeps_the_contract(cli):
    assert shortfalls(cli, "hindsight", home=TOOLS / "hindsight") == {}


@installed_on_request
@pytest.mark.parametrize(("reranker", "off"), [("ms-marco", False), ("none", True)])
def test_a_hindsight_at_a_url_is_asked_whether_it_reranks(cli, tmp_path, reranker, off):
    private = HindsightServer(Hindsight.Options(home=TOOLS / "hindsight", reranker=reranker))
    with open_context() as context, closing(private):
        name = short_run(cli, tmp_path, "hindsight", url=private.serve(context)).json["name"]
    assert ("[no reranker]" in name) == off


@installed_on_request
def test_hindsights_extraction_and_consolidation_are_metered(cli, tmp_path, server):
    def respond(request):
        if request.is_preflight:
            return None
        fact = {"what": EXTRACTED, "fact_type": "world", "fact_kind": "conversation"}
        unstated = dict.fromkeys(("when", "where", "who", "why"), "N/A")
        return json.dumps({"facts": [fact | unstated], "creates": [], "updates": [], "deletes": []})

    server.respond = respond
    options = {"mode": "facts", "llm": "extractor", "home": TOOLS / "hindsight"}
    flags = ("--base-url", server.url, *PRICES)
    summary = short_run(cli, tmp_path, "hindsight", *flags, **options).json
    assert len(ledger(cli, "system-llm")) == len(server.calls) >= 4
    tokens_in = sum(len(call.prompt) // 4 + 1 for call in server.calls)
    assert summary["usd"] == pytest.approx((tokens_in * 1000 + len(server.calls) * 6000) / 1e6)
    # An extracted fact cites its session, so it earns no turn.
    assert summary["recall"] is None
    assert summary["retrieval"]["session"]["recall"]["10"] == 1


@installed_on_request
@pytest.mark.parametrize("mode", ["hybrid", "standalone"])
def test_agentos_keeps_the_contract(cli, mode):
    assert shortfalls(cli, "agentos", mode=mode, packages=TOOLS / "agentos") == {}


@installed_on_request
def test_agentos_finds_by_vector_what_shares_no_word():
    turns = [Turn(word, "Ada", f"I bought a {word}") for word in ("fig", "kayak", "violin")]
    options = AgentOS.Options(packages=TOOLS / "agentos")
    with open_context() as context, closing(AgentOS(options, context)) as memory:
        memory.add(Session("s", turns))
        assert memory.recall(Query("Which boat?"), 1)[0].source_ids == ["kayak"]


@installed_on_request
def test_mastra_keeps_the_contract_with_one_unranked_text(cli, server):
    found = shortfalls(
        cli, "mastra-om", "--base-url", server.url, llm="observer", packages=TOOLS / "mastra-om"
    )
    unranked = ("k respected", "source ids", "reads leave rankings")
    assert found == dict.fromkeys(unranked, "not supported")


@installed_on_request
def test_mastra_answers_from_its_observations(cli, tmp_path, server):
    server.respond = lambda request: f"<observations>\n* {EXTRACTED}\n</observations>"
    options = {"llm": "extractor", "force": True, "packages": TOOLS / "mastra-om"}
    short_run(cli, tmp_path, "mastra-om", "--base-url", server.url, *PRICES, **options)
    assert len(ledger(cli, "system-llm")) == len(server.calls) == 2
    assert all("2023" in call.prompt for call in server.calls)
    evidence = json.dumps(cli.json("sql", "select * from evidence"))
    assert EXTRACTED in evidence
    assert "unpacking" not in evidence


@pytest.mark.parametrize(
    ("memory", "remedy"),
    [
        ("mem0", "pip install '.[mem0]'"),
        ("agent-memory", "pip install '.[agent-memory]'"),
        ("hindsight", "make hindsight"),
        ("agentos", "@framers/agentos@0.9.164"),
        ("mastra-om", "make mastra-om"),
        ("mempalace", "pip install '.[mempalace]'"),
        ("langmem", "pip install '.[langmem]'"),
        ("cognee", "make cognee"),
        ("cortex", "Install Cortex"),
        ("crux", "Install Crux"),
        ("zep", "ZEP_API_KEY"),
        ("supermemory", "SUPERMEMORY_API_KEY"),
    ],
)
def test_a_missing_system_is_listed_and_says_what_to_install(
    cli, tmp_path, monkeypatch, server, memory, remedy
):
    def missing(name):
        raise metadata.PackageNotFoundError(name)

    assert memory in cli("list").stdout
    (tmp_path / "node").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(metadata, "version", missing)
    assert remedy in cli("check-memory", memory, "--base-url", server.url, expect=2).stderr


@pytest.mark.parametrize("off", [False, "no", "false", 0])
def test_mem0_without_inference_names_no_model(off):
    assert Mem0.models(Mem0.Options(infer=off, llm="extractor")) == ()
