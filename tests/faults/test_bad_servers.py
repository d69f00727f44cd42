import random
import socket

import pytest

from recallboard import Store
from tests.support.fake_openai import Response, completion, error, usual
from tests.support.small_runs import small, with_models

KEY = "sk-test-0123456789abcdef"


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr("recallboard_runner.llm.failures._FIRST_BACKOFF_SECONDS", 0.002)


def unreliable(seed):
    chance = random.Random(seed)

    def respond(call):
        good = usual(call)
        faults = [
            error(429, "slow down", headers={"retry-after-ms": "5"}),
            error(429, "slow down"),
            error(500, "oops"),
            Response(b"<html>Bad gateway</html>", 502),
            Response(good.body, cut=True),
            Response(b'{"choices": [{"mess'),
            Response(good.body | {"choices": []}),
            completion(call, None, refusal="I cannot help with that."),
            Response(good.body | {"usage": None}),
        ]
        roll = chance.random()
        if roll < 0.02:
            return Response(good.body, delay=30)
        return chance.choice(faults) if roll < 0.35 else good

    return respond


def verdicts(store_folder, summary):
    return Store(store_folder).cases(summary["run_id"])[["answer", "correct"]].to_dict()


def test_retries_give_the_verdicts_of_a_clean_run(cli, server, store_folder):
    arguments = [*small(4), *with_models(server), "--no-cache", "--timeout", 1, "--retries", 12]
    clean = cli.json(*arguments)
    server.respond = unreliable(1)
    shaken = cli.json(*arguments)
    assert verdicts(store_folder, shaken) == verdicts(store_folder, clean)
    assert sum(stage["failed"] for stage in shaken["stages"]) > 30
    assert shaken["usd"] is None  # Some replies had no usage.


def test_without_retries_errors_are_counted_and_resume_mends_them(cli, server, store_folder):
    arguments = [*small(4), *with_models(server), "--no-cache", "--timeout", 1]
    clean = cli.json(*arguments)
    server.respond = unreliable(2)
    shaken = cli.json(*arguments, "--retries", 0, expect=1)
    assert (shaken["status"], shaken["n"]) == ("incomplete", 72)
    assert shaken["errors"] > 0
    assert shaken["accuracy"] == shaken["correct"] / 72
    server.respond = usual
    resumed = cli.json("resume", shaken["run_id"], "--timeout", 60)
    assert verdicts(store_folder, resumed) == verdicts(store_folder, clean)


def test_a_refusal_that_survives_a_resume_becomes_final(cli, server):
    def refuse_dates(call):
        return completion(call, None, refusal="No.") if "Question: When" in call.prompt else None

    server.respond = refuse_dates
    first = cli.json(*small(1), *with_models(server), expect=1)
    final = cli.json("resume", first["run_id"])
    assert (first["errors"], final["errors"], final["status"]) == (2, 2, "complete")


def test_an_endpoint_that_dies_stops_the_run_early(cli, server):
    server.respond = lambda call: error(503, "down") if len(server.requests) > 20 else None
    result = cli(*small(20), *with_models(server), "--concurrency", 4, "--json", expect=1)
    assert "keeps failing" in result.stderr
    assert result.json["pending"] > 300
    server.respond = usual
    assert cli.json("resume", result.json["run_id"])["errors"] == 0


def test_an_endpoint_that_is_not_there_is_named_before_a_run_is_made(cli):
    with socket.socket() as unopened:
        unopened.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unopened.getsockname()[1]}/v1"
        result = cli(*small(), "--reader", "writer", "--base-url", url, expect=2)
    assert url in result.stderr
    assert cli.json("runs") == []


def test_a_key_that_the_server_echoes_is_kept_nowhere(
    cli, server, tmp_path, store_folder, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)

    def echo(call):
        sent = call.headers["authorization"]
        return error(400, f"bad: {sent}") if "Question: When" in call.prompt else f"yes {sent}"

    server.respond = echo
    results = [cli(*small(1), *with_models(server), "--judge", "match", "--json")]
    assert server.calls[0].headers["authorization"] == f"Bearer {KEY}"
    server.respond = lambda call: error(401, f"Incorrect key: {call.headers['authorization']}")
    results.append(cli(*small(1), *with_models(server), expect=2))
    for table in ("runs", "cases", "calls", "evidence"):
        results.append(cli("sql", f"FROM {table}", "--json"))
    text = "".join(result.stdout + result.stderr for result in results)
    assert "Bearer [hidden]" in text
    assert KEY not in text
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if KEY.encode() in path.read_bytes()] == []


@pytest.mark.parametrize(
    "arguments",
    [
        ["--set", f"api_key={KEY}"],
        ["--base-url", f"http://user:{KEY}@127.0.0.1/v1"],
        ["--reader", "writer", "--set", f"reader.api_key_env={KEY}"],
    ],
)
def test_a_key_in_an_argument_is_refused_and_not_repeated(cli, arguments):
    assert KEY not in cli(*small(), *arguments, expect=2).stderr


@pytest.mark.parametrize("status", [401, 403, 404])
def test_a_key_that_stops_working_stops_the_run_and_costs_no_case(cli, server, status):
    server.respond = lambda call: error(status, "disabled") if len(server.requests) > 20 else None
    stopped = cli.json(*small(), *with_models(server), expect=1)
    assert (stopped["status"], stopped["errors"]) == ("incomplete", 0)


def test_a_silent_endpoint_stops_the_run_at_its_first_calls(cli, server):
    server.delay = 600
    assert "no reply" in cli(*small(), *with_models(server), "--timeout", 0.2, expect=1).stderr
    assert server.calls == []


@pytest.mark.parametrize("status", [200, 400])
def test_an_echoed_key_is_hidden_however_json_spells_it(cli, server, monkeypatch, status):
    monkeypatch.setenv("OPENAI_API_KEY", "abc/def+ghi12345")
    text = rb'"abc\/def\u002Bghi12345"'
    body = b'{"error": {"message": %s}, "choices": [{"message": {"content": %s}}]}' % (text, text)
    server.respond = lambda call: None if call.is_preflight else Response(body, status)
    cli(*small(1), *with_models(server), "--judge", "match", "--sample", 3, expect=None)
    stored = cli("sql", "SELECT answer, error FROM cases").stdout
    assert "[hidden]" in stored
    assert "ghi12345" not in stored
