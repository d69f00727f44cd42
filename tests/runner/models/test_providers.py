"""Gemini, OpenRouter, Azure and local servers, as their references describe them."""

import json
import time

import pytest

from recallboard import Store
from recallboard_runner.contracts.requests import Model, Request, chat
from recallboard_runner.llm import resolve_endpoint
from recallboard_runner.llm.context import open_context
from recallboard_runner.llm.prices import PriceList, Usage
from tests.support.fake_openai import Response, completion, error
from tests.support.small_runs import small, with_models

OPENROUTER = "https://openrouter.ai/api/v1"
LOCAL = "http://127.0.0.1:8000/v1"
AZURE = "https://mine.openai.azure.com"


def gemini_error(code, status, message, *details):
    body = [{"error": {"code": code, "message": message, "status": status, "details": details}}]
    return Response(json.dumps(body, indent=2).encode(), code)


def test_geminis_delay_is_read_from_the_body_and_its_message_unwrapped(cli, server, store_folder):
    window_ends, used = 0.0, 0

    def four_a_window(call):
        nonlocal window_ends, used
        if (now := time.monotonic()) >= window_ends:
            window_ends, used = now + 0.4, 0
        used += 1
        delay = f"{window_ends - now + 0.01:.3f}s"
        retry = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}
        return gemini_error(429, "RESOURCE_EXHAUSTED", "Too fast.", retry) if used > 4 else None

    server.respond = four_a_window
    summary = cli.json(*small(1), *with_models(server), "--judge", "match", "--retries", 1)
    assert (summary["status"], summary["errors"]) == ("complete", 0)
    errors = set(Store(store_folder).calls(summary["run_id"])["error"].dropna())
    assert errors == {"HTTP 429: Too fast. (RESOURCE_EXHAUSTED)"}


def test_geminis_400_for_a_bad_key_names_the_key(cli, server, monkeypatch):
    monkeypatch.setenv("GEMINI_BASE_URL", server.url)
    monkeypatch.setenv("GEMINI_API_KEY", "wrong-key-123")
    server.respond = lambda _: gemini_error(400, "INVALID_ARGUMENT", "Please pass a valid API key")
    assert "Check GEMINI_API_KEY" in cli(*small(1), "--reader", "gemini/x", expect=2).stderr


def test_thinking_that_shows_only_in_the_total_gets_room(cli, server, store_folder):
    def think(call):
        limit, thought = call.body["max_tokens"], 0 if call.is_preflight else 510
        usage = {"prompt_tokens": 500, "completion_tokens": 2, "total_tokens": 502 + thought}
        whole = call.is_preflight or limit > 600
        text, reason = ("It is whole", "stop") if whole else ("It", "length")
        return completion(call, text, finish_reason=reason, usage=usage)

    server.respond = think
    run_id = cli.json(*small(1), *with_models(server), "--judge", "match")["run_id"]
    store = Store(store_folder)
    assert set(store.cases(run_id)["answer"]) == {"It is whole"}
    assert set(store.calls(run_id).query("stage == 'read'")["tokens_reasoning"]) == {510}


def test_answers_that_hit_their_limit_are_warned_of(cli, server):
    server.respond = lambda call: completion(call, "It", finish_reason="length")
    summary = cli.json(*small(1), *with_models(server), "--judge", "match")
    assert any("18 answers hit the token limit" in each for each in summary["warnings"])


@pytest.mark.parametrize(
    ("name", "url", "usd"),
    [
        ("openai/gpt-4o-mini", OPENROUTER, 0.15),
        ("openrouter/openai/gpt-4o-mini", None, 0.15),
        ("gemini/models/gemini-2.5-flash", None, 0.30),
        ("gpt-4o-mini", f"{AZURE}/openai/v1", 0.15),
        ("gpt-4o-mini", LOCAL, 0.15),
        ("deepseek-r1", LOCAL, None),
        ("openai/gpt-oss-20b", LOCAL, None),
        ("mistral-small", "http://gpu-box:8000/v1", None),
        ("ollama/deepseek-r1", None, None),
    ],
)
def test_a_model_is_priced_by_where_it_is_served(name, url, usd):
    model = Model(name)
    cost = PriceList({}).cost(model, resolve_endpoint(model, url), Usage(1000, 0))
    assert cost == (None if usd is None else pytest.approx(usd / 1000))


def test_what_a_reply_says_of_its_price_beats_the_name():
    def cost(name, url, body):
        model = Model(name)
        endpoint = resolve_endpoint(model, url)
        return PriceList({}).cost_of_reply(model, endpoint, Usage(1000, 0), body)

    assert cost("openai/gpt-4o-mini", OPENROUTER, {"usage": {"cost": 0.5}}) == 0.5
    assert cost("prod", AZURE, {"model": "gpt-4o-mini-2024-07-18"}) == pytest.approx(0.00015)


def test_an_error_inside_a_200_reply_is_that_error(cli, server):
    spent = Response({"error": {"code": 402, "message": "Insufficient credits"}})
    server.respond = lambda call: None if call.is_preflight else spent
    assert "Add credit" in cli(*small(1), *with_models(server), expect=1).stderr


@pytest.mark.parametrize(
    "given",
    [
        "?api-version=2024-10-21",
        "/openai/deployments/prod?api-version=2024-10-21",
        "/openai/deployments/prod/chat/completions?api-version=2024-10-21",
    ],
)
def test_azures_dated_api_gets_its_route_version_and_key(cli, server, monkeypatch, given):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-key-123")
    url = server.url.removesuffix("/v1") + given
    cli(*small(1), "--reader", "prod", "--base-url", url, "--sample", 1)
    assert {(each.path, each.headers["api-key"]) for each in server.requests} == {
        ("/openai/deployments/prod/chat/completions?api-version=2024-10-21", "azure-key-123")
    }


def test_azures_prefix_uses_its_v1_api(cli, server, monkeypatch):
    assert "AZURE_OPENAI_ENDPOINT" in cli(*small(1), "--reader", "azure/prod", expect=2).stderr
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", server.url.removesuffix("v1"))
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-key-123")
    cli(*small(1), "--reader", "azure/prod", "--sample", 1)
    assert {(each.path, each.model) for each in server.requests} == {
        ("/openai/v1/chat/completions", "prod")
    }


def gpt_5(call):
    for name in ("temperature", "top_p"):
        if name in call.body:
            return error(400, f"Unsupported parameter: '{name}' is not supported with this model.")
    if "max_tokens" in call.body:
        return error(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
    return None


def claude(call):
    both = call.body.keys() >= {"temperature", "top_p"}
    return error(400, "`temperature` and `top_p` cannot both be specified.") if both else None


@pytest.mark.parametrize(
    ("respond", "kept"),
    [(gpt_5, {"max_completion_tokens"}), (claude, {"max_tokens", "temperature"})],
)
def test_another_programs_request_is_adapted_too(server, respond, kept):
    server.respond = respond
    body = chat(Model("m"), "Hello", stage="", max_tokens=2000, temperature=0.1, top_p=0.1).body
    with open_context(base_url=server.url) as context:
        assert context.send(Request(Model("m"), "system-llm", body, verbatim=True)).text
    assert server.requests[-1].body.keys() - {"model", "messages"} == kept
