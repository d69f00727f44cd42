"""A forecast comes first, and a provider's limits cost no case."""

import io
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import recallboard
from recallboard_runner.contracts.requests import RERANK, ExpectedCalls, Model
from recallboard_runner.llm import DEFAULT_MODEL, STRONG_MODEL, forecast, resolve_endpoint
from recallboard_runner.llm.ledger import Ledger, Purpose
from recallboard_runner.llm.prices import PriceList, Usage, read_usage
from recallboard_runner.spec import ModelSettings
from recallboard_store.errors import InputError
from tests.support.fake_batches import FakeBatches
from tests.support.fake_openai import Response, completion, error
from tests.support.small_runs import small, with_models

DEAR = ["--price", "helper=100000,100000"]
REMOTE, LOCAL = "https://gateway.example/v1", "http://127.0.0.1:9/v1"


def approve(model, url, **settings):
    settings = ModelSettings(base_url=url, **settings)
    calls = ExpectedCalls("read", Model(model), 100, 100_000)
    forecast.approve([forecast.priced(calls, settings)], settings)


@pytest.mark.parametrize(("model", "url"), [("gpt-4o", LOCAL), ("unheard-of", REMOTE)])
def test_a_dear_or_unknown_bill_needs_a_cap(model, url):
    with pytest.raises(InputError, match="--max-usd none"):
        approve(model, url)
    approve(model, url, max_usd="none")
    approve(model, url, max_usd=1)


def test_a_small_or_local_bill_is_only_shown(capsys):
    approve("gpt-4o-mini", REMOTE)
    assert "about $1.50, in 100 model calls" in capsys.readouterr().err
    approve("unheard-of", LOCAL)
    assert "an unknown amount for unheard-of" in capsys.readouterr().err


def test_a_terminal_is_asked(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(sys, "stdin", Terminal("y\n\n"))
    approve("gpt-4o", REMOTE)
    with pytest.raises(InputError, match="Nothing was started"):
        approve("gpt-4o", REMOTE)


@pytest.mark.parametrize(
    "command",
    [["rejudge", "run", "--judge", "helper"], ["probe-judge", "run", "--writer", "helper"]],
)
def test_audits_forecast_before_they_pay(cli, server, command):
    cli(*small(1), *with_models(server), "--name", "run")
    server.requests.clear()
    estimate = cli.json(*command, *DEAR, "--dry-run")
    assert "Forecast" in cli(*command, *DEAR, expect=2).stderr
    assert server.requests == []
    assert 0.4 < cli.json(*command, *DEAR, "--max-usd", "none")["paid_usd"] / estimate["usd"] < 2


def test_python_forecasts_too(cli, server, store_folder):
    cli(*small(1), *with_models(server), "--name", "run")
    with pytest.raises(InputError, match="max-usd"):
        recallboard.rejudge("run", "helper", store_folder, prices={"helper": (1e5, 1e5)})


def test_a_jobs_cap_stays(cli, server):
    cli(*small(), *with_models(server), "--name", "run")
    command = ["rejudge", "run", "--judge", "helper"]
    cli(*command, "--max-usd", 0.003, expect=1)
    assert "cap of $0.003" in cli(*command, expect=1).stderr
    cli(*command, "--max-usd", "none")


def test_prompts_past_the_window_are_refused_before_paying(cli, server):
    arguments = [*small(1, 400), "--memory", "full-context", "--base-url", server.url]
    arguments += ["--reader", "gpt-4", "--sample", 1, "--max-usd", "none"]
    assert "takes 8,192" in cli.json(*arguments, "--dry-run")["problems"][0]
    assert "--context-tokens" in cli(*arguments, expect=2).stderr
    assert server.requests == []
    cli(*arguments, "--context-tokens", 4000)


@pytest.mark.parametrize(
    ("failure", "unknown"),
    [
        (error(504, "Timed out."), 1),
        (Response(b"<html>Unavailable</html>", 503), 1),
        (error(503, "Overloaded."), 0),
    ],
)
def test_a_gateways_error_may_have_been_billed(cli, server, failure, unknown):
    server.respond = lambda call: failure if len(server.calls) == 1 else None
    assert cli.json(*small(1), *with_models(server), "--sample", 1)["unknown_calls"] == unknown


def endless(call):
    usage = {"prompt_tokens": 100, "completion_tokens": 1 if call.is_preflight else 100_000}
    return completion(call, "yes", usage=usage)


@pytest.mark.parametrize("batch", ["--batch", "--no-batch"])
def test_a_server_that_ignores_the_limit_is_paid_once(cli, server, batch):
    server.respond = FakeBatches(endless)
    stopped = cli(*small(1), *with_models(server), "--max-usd", 0.3, batch, "--json", expect=1)
    paid = 0.5 if batch == "--batch" else 1.0
    assert stopped.json["paid_usd"] == pytest.approx(paid, abs=0.001)
    assert "ignores the token limit" in stopped.stderr
    assert f"${paid - 0.3:.2f}" in stopped.stderr
    assert "could cost" not in stopped.stderr


def test_a_batch_has_the_tables_own_rates():
    model, usage = Model("gpt-4o"), Usage(8000, 10, tokens_cached=7680)
    cost = PriceList({}).cost(model, resolve_endpoint(model, None), usage, batched=True)
    assert cost == pytest.approx((8000 * 1.25 + 10 * 5) / 1e6)


def test_a_reranker_may_bill_by_the_token():
    assert read_usage({"meta": {"billed_units": {"input_tokens": 70}}}, RERANK).tokens_in == 70


def test_the_ledger_loses_nothing_between_threads(monkeypatch):
    def slow_total(amounts):
        time.sleep(0.0001)
        return sum(amounts)

    monkeypatch.setattr("recallboard_runner.llm.ledger.total", slow_total)
    ledger, call = Ledger(), Purpose("ingest").record("embed", paid_usd=1.0)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(ledger.append, [call] * 200))
    assert ledger.paid == 200


@pytest.mark.parametrize("trials_pass", [False, True])
@pytest.mark.parametrize("status", [400, 422])
def test_a_spend_limit_in_any_words_stops_the_run(cli, server, status, trials_pass):
    def limited(call):
        passes = len(server.requests) < 3 or (trials_pass and call.is_preflight)
        return Response(completion(call, "yes").body, delay=0.2) if passes else refusal

    refusal, server.respond = error(status, "Nothing more until the 1st."), limited
    stopped = cli.json(*small(1), *with_models(server), expect=1)
    assert (stopped["status"], stopped["errors"]) == ("incomplete", 0)
    server.respond = lambda call: None
    assert cli.json("resume", stopped["run_id"])["errors"] == 0


@pytest.mark.parametrize("status", [400, 403])
def test_a_refusal_that_only_sounds_like_the_prompts_fault_stops_the_run(cli, server, status):
    flagged = error(status, "Your account has been flagged.")
    server.respond = lambda call: flagged if len(server.requests) > 3 else None
    assert cli.json(*small(1), *with_models(server), expect=1)["errors"] == 0


def test_a_series_of_refusals_in_a_batch_costs_no_case(cli, server):
    spent = error(400, "Nothing more until the 1st.")
    server.respond = provider = FakeBatches(lambda call: None if call.is_preflight else spent)
    stopped = cli.json(*small(1), *with_models(server), "--judge", "match", "--batch", expect=1)
    provider.respond = lambda call: None
    assert cli.json("resume", stopped["run_id"], "--no-batch")["errors"] == 0


def test_a_request_too_large_for_the_rate_limit_is_final(cli, server):
    headers = {"x-ratelimit-limit-tokens": 100, "x-ratelimit-remaining-tokens": 100}
    large = error(429, "Request too large for writer on tokens per min.", headers=headers)
    server.respond = lambda call: None if call.is_preflight else large
    arguments = [*small(1), *with_models(server), "--sample", 3, "--concurrency", 1]
    summary = cli.json(*arguments, expect=1)
    assert (summary["errors"], len(server.calls)) == (3, 3)


def test_a_402_with_a_time_is_waited_for(cli, server):
    busy = error(402, "Too much is in flight.", headers={"retry-after": 0.05})
    server.respond = lambda call: busy if len(server.calls) == 2 else None
    assert cli.json(*small(1), *with_models(server))["errors"] == 0


def test_the_living_models_have_prices():
    for model in map(Model, (DEFAULT_MODEL, STRONG_MODEL)):
        assert PriceList({}).cost(model, resolve_endpoint(model, None), Usage(1, 1))


def test_the_trial_reads_the_shutdown_date(cli, server):
    arguments = [*small(1), "--base-url", server.url, "--reader", "gpt-4o", "--sample", 1]
    server.entries["gpt-4o"] = {"id": "gpt-4o", "shutdown_date": "2020-01-14"}
    assert "was shut down on 2020-01-14" in cli(*arguments, expect=2).stderr
    assert server.requests == []
    server.entries["gpt-4o"]["shutdown_date"] = "2999-01-14"
    assert "shuts down on 2999-01-14" in cli.json(*arguments)["warnings"][0]


def test_a_recipe_whose_model_is_gone_names_its_substitute(cli, monkeypatch):
    for variable in ("OPENAI_API_KEY", "COHERE_API_KEY"):
        monkeypatch.setenv(variable, "unused")
    [problem] = cli.json(*small(1), "--preset", "m-tuned", "--dry-run")["problems"]
    assert "--preset m-tuned-gpt-6" in problem
    estimate = cli.json(*small(1), "--preset", "m-tuned-gpt-6", "--dry-run")
    assert estimate["problems"] == []
    called = {stage["model"] for stage in estimate["stages"] if "gpt" in stage["model"]}
    assert called == {DEFAULT_MODEL, STRONG_MODEL}
