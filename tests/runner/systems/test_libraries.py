"""MemPalace, LangMem and Cognee: the real libraries, with a fake model."""

import pytest

from tests.support.fake_openai import usual
from tests.support.fake_systems.extracting import extract
from tests.support.fake_systems.helpers import (
    TOOLS,
    installed_on_request,
    ledger,
    require_extra,
    short_run,
    shortfalls,
)

COGNEE = {"python": TOOLS / "cognee/bin/python", "llm": "extractor"}
PRICES = ("--price", "extractor=1000,2000", "--price", "embedder=10,0", "--max-usd", "none")


@pytest.fixture
def endpoint(server):
    server.respond = extract
    return "--base-url", server.url, *PRICES


def assert_the_ledger_is_the_servers(cli, server):
    embedded = [call for call in server.calls if call.model == "embedder"]
    asked = [call for call in server.calls if call.model == "extractor"]
    assert sorted(row["tokens_in"] for row in ledger(cli, "system-embed")) == sorted(
        usual(call).body["usage"]["prompt_tokens"] for call in embedded
    )
    assert sorted(row["tokens_in"] for row in ledger(cli, "system-llm")) == sorted(
        len(call.prompt) // 4 + 1 for call in asked
    )
    assert embedded


def test_mempalace_keeps_the_contract_and_leaves_the_users_palace_alone(cli, tmp_path, monkeypatch):
    require_extra("mempalace")
    monkeypatch.setenv("MEMPALACE_BACKEND", "the user's own")
    assert shortfalls(cli, "mempalace") == {}


@pytest.mark.parametrize("mode", ["palace", pytest.param("raw", marks=installed_on_request)])
def test_mempalace_is_metered_and_cites_its_turns(cli, tmp_path, server, endpoint, mode):
    require_extra("mempalace")
    options = {"embedder": "embedder", "mode": mode}
    summary = short_run(cli, tmp_path, "mempalace", *endpoint, "--sample", 1, **options).json
    assert (summary["name"], summary["recall"]["10"]) == (f"mempalace ({mode})", 1)
    assert_the_ledger_is_the_servers(cli, server)


@installed_on_request
def test_langmem_keeps_the_contract(cli, endpoint):
    assert shortfalls(cli, "langmem", *endpoint, llm="extractor") == {}


def test_langmem_is_metered_and_cites_its_sessions(cli, tmp_path, server, endpoint):
    require_extra("langmem")
    options = {"llm": "extractor", "embedder": "embedder"}
    summary = short_run(cli, tmp_path, "langmem", *endpoint, "--sample", 1, **options).json
    assert summary["retrieval"]["session"]["recall"]["10"] == 1
    assert summary["name"] == "langmem (extractor)"
    assert_the_ledger_is_the_servers(cli, server)


@installed_on_request
def test_a_model_that_calls_no_tool_is_named_in_langmems_run(cli, tmp_path, server, endpoint):
    server.respond = lambda request: "The user has moved."
    flags = (*endpoint, "--sample", 1)
    summary = short_run(cli, tmp_path, "langmem", *flags, llm="extractor", expect=None).json
    assert "[nothing extracted]" in summary["name"]


@installed_on_request
@pytest.mark.parametrize(
    ("search", "unsupported"),
    [("chunks", ()), ("hybrid", ("k respected", "reads leave rankings"))],
)
def test_cognee_keeps_the_contract(cli, endpoint, search, unsupported):
    found = shortfalls(cli, "cognee", *endpoint, search=search, **COGNEE)
    assert found == dict.fromkeys(unsupported, "not supported")


@installed_on_request
def test_cognee_is_metered(cli, tmp_path, server, endpoint):
    flags = (*endpoint, "--sample", 1)
    summary = short_run(cli, tmp_path, "cognee", *flags, embedder="embedder", **COGNEE).json
    assert (summary["errors"], summary["name"]) == (0, "cognee (extractor, hybrid)")
    evidence = str(cli.json("sql", "select * from evidence"))
    assert "moved to the city" in evidence
    assert "The question is" not in evidence
    assert ledger(cli, "system-llm")
    assert_the_ledger_is_the_servers(cli, server)


@installed_on_request
def test_a_model_that_writes_no_graph_is_named_in_cognees_run(cli, tmp_path, server, endpoint):
    server.respond = lambda request: '{"type": "object", "summary": "A chat.", "description": ""}'
    summary = short_run(cli, tmp_path, "cognee", *endpoint, "--sample", 1, **COGNEE).json
    assert "[nothing extracted]" in summary["name"]
