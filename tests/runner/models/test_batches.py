"""`--batch`, against a fake built from the Batch API's reference."""

import signal
from collections import Counter

import pytest

from recallboard import Store
from recallboard_runner.llm import batch as batches
from tests.support.command import wait_until
from tests.support.fake_batches import FakeBatches
from tests.support.fake_openai import Response, completion, error, usual
from tests.support.small_runs import small, untimed_cases, with_models
from tests.support.stopping import bill_for

CASES = 18


@pytest.fixture
def provider(server, monkeypatch):
    monkeypatch.setattr("recallboard_runner.llm.batch._FIRST_POLL_SECONDS", 0.001)
    monkeypatch.setattr("recallboard_runner.llm.failures._FIRST_BACKOFF_SECONDS", 0.001)
    server.respond = FakeBatches()
    return server.respond


@pytest.fixture
def batched(server):
    return [*small(1), *with_models(server), "--batch", "--no-cache", "--run-id", "run"]


def bill(server, provider):
    direct = [each for each in server.requests if each.path.endswith("/completions")]
    return bill_for(direct) + bill_for(provider.billed) / 2


def assert_finished_once(summary, server, provider):
    direct = [each for each in server.calls if each.path.endswith("/completions")]
    assert (summary["status"], summary["errors"], summary["unknown_calls"]) == ("complete", 0, 0)
    assert Counter(each.model for each in provider.billed + direct) == {
        "writer": CASES,
        "grader": CASES,
    }
    assert summary["paid_usd"] == pytest.approx(bill(server, provider))


def test_a_batched_run_gives_the_same_records_at_half_the_price(
    cli, server, provider, batched, store_folder
):
    direct = cli.json(*small(1), *with_models(server), "--no-cache")
    server.requests.clear()
    summary = cli.json(*batched)
    assert_finished_once(summary, server, provider)
    assert len(provider.batches) == 2
    assert untimed_cases(store_folder, "run").equals(untimed_cases(store_folder, direct["run_id"]))
    assert summary["usd"] == pytest.approx(direct["usd"])
    assert summary["paid_usd"] == pytest.approx(direct["paid_usd"] / 2, rel=0.01)
    assert (summary["p50_ms"], summary["mean_ms"]) == (None, None)
    assert any("Batch API" in each for each in summary["warnings"])


def test_the_dry_run_has_batch_prices(cli, server):
    arguments = [*small(1), *with_models(server), "--dry-run"]
    assert cli.json(*arguments, "--batch")["usd"] == pytest.approx(cli.json(*arguments)["usd"] / 2)


def test_batched_replies_are_cached_without_a_time(cli, server, provider):
    arguments = [*small(1), *with_models(server)]
    cli(*arguments, "--batch")
    again = cli.json(*arguments, "--batch", "--set", "judge.temperature=0.5")
    reading = next(each for each in again["stages"] if each["stage"] == "read")
    assert (reading["calls"], reading["cached"], len(provider.batches)) == (CASES, CASES, 3)
    assert cli.json(*arguments)["p50_ms"] is None


@pytest.mark.parametrize(("limit", "value"), [("most_requests", 5), ("most_bytes", 6000)])
def test_files_keep_to_the_limits(cli, server, provider, batched, monkeypatch, limit, value):
    monkeypatch.setattr(batches, limit.upper(), value)
    setattr(provider, limit, value)
    assert_finished_once(cli.json(*batched), server, provider)
    assert len(provider.batches) > 5


def test_a_limit_on_enqueued_tokens_is_found_and_kept(cli, server, provider, batched):
    provider.most_enqueued_tokens = 2500
    assert_finished_once(cli.json(*batched, "--retries", 0), server, provider)
    assert "failed" in {each["status"] for each in provider.batches.values()}


def test_what_expires_is_submitted_again_and_what_was_done_is_kept(cli, server, provider, batched):
    provider.ending = lambda number: "expired" if number < 2 else "completed"
    assert_finished_once(cli.json(*batched), server, provider)


def test_batches_that_always_expire_do_not_go_on_for_ever(cli, provider, batched):
    provider.ending = lambda number: "expired"
    summary = cli.json(*batched, "--retries", 1, expect=1)
    assert (summary["status"], summary["errors"] > 0) == ("incomplete", True)


def test_a_failed_request_is_retried_and_a_rejected_one_is_an_error(
    cli, provider, batched, store_folder
):
    tries = Counter()

    def respond(call):
        tries[call.prompt] += 1
        if call.model == "writer" and "Question: When" in call.prompt:
            return error(400, "The context is too long.")
        return error(500, "Oops.") if tries[call.prompt] == 1 and len(call.prompt) % 2 else None

    provider.respond = respond
    summary = cli.json(*batched)
    failed = Store(store_folder).cases("run").query("status == 'error'")
    assert (summary["status"], list(failed["error_stage"])) == ("complete", ["read", "read"])
    assert "too long" in failed["error"].iloc[0]
    assert [count for prompt, count in tries.items() if "Question: When" in prompt] == [1, 1]


def test_a_key_that_stops_working_loses_no_case(cli, server, provider, batched):
    provider.respond = lambda call: None if call.is_preflight else error(401, "Bad key.")
    cli(*batched, "--retries", 0, expect=1)
    provider.respond = usual
    assert_finished_once(cli.json("resume", "run"), server, provider)


def test_a_model_that_reasons_only_in_the_batch_gets_room(cli, provider, batched):
    def respond(call):
        cramped = not call.is_preflight and call.body["max_tokens"] < 1000
        return completion(call, "", finish_reason="length") if cramped else None

    provider.respond = respond
    assert cli.json(*batched)["errors"] == 0


def test_a_batch_cancelled_at_the_provider_stops_the_run(cli, server, provider, batched):
    provider.ending = lambda number: "cancelled" if number == 0 else "completed"
    assert "batch_0 was cancelled" in cli(*batched, expect=1).stderr
    assert len(provider.batches) == 1
    assert_finished_once(cli.json("resume", "run"), server, provider)


def test_the_cap_holds(cli, server, provider, batched):
    stopped = cli.json(*batched, "--max-usd", 0.007, expect=1)
    assert 0.002 < bill(server, provider) == pytest.approx(stopped["paid_usd"])
    assert stopped["paid_usd"] <= 0.007
    assert_finished_once(cli.json("resume", "run", "--max-usd", 1), server, provider)


def test_a_lost_reply_to_starting_a_batch_does_not_start_another(cli, server, provider, batched):
    def lose_replies(call):
        response = provider(call)
        is_start = (call.method, call.path) == ("POST", "/v1/batches")
        return Response(response.body, cut=True) if is_start else response

    server.respond = lose_replies
    assert_finished_once(cli.json(*batched), server, provider)
    assert len(provider.batches) == 2


@pytest.mark.parametrize("arrived", [True, False])
def test_a_kill_while_a_batch_is_started_submits_it_once(cli, server, provider, batched, arrived):
    def hang_on_starting(call):
        if (call.method, call.path) != ("POST", "/v1/batches"):
            return provider(call)
        return Response(provider(call).body if arrived else {}, delay=600)

    server.respond = hang_on_starting
    process = cli.start(*batched)
    wait_until(lambda: any(each.path == "/v1/batches" for each in server.requests))
    process.kill()
    cli.finish(process, expect=-signal.SIGKILL)
    assert cli.json("show", "run")["unknown_calls"] == CASES
    server.respond = provider
    assert_finished_once(cli.json("resume", "run"), server, provider)
    assert len(provider.batches) == 2


def test_ctrl_c_leaves_a_batch_running_and_no_batch_cancels_it(cli, server, provider, batched):
    provider.held = True
    process = cli.start(*batched)
    wait_until(lambda: any(each["status"] == "in_progress" for each in provider.batches.values()))
    process.send_signal(signal.SIGINT)
    assert "--no-batch to cancel" in cli.finish(process, expect=1).stderr
    assert provider.batches["batch_0"]["status"] == "in_progress"
    assert_finished_once(cli.json("resume", "run", "--no-batch"), server, provider)
    assert [each["status"] for each in provider.batches.values()] == ["cancelled"]
    assert len(provider.billed) == CASES // 2


def test_a_server_without_the_api_is_named(cli, server, batched):
    server.respond = lambda call: usual(call) if call.model else error(404, "Not found.")
    assert "--no-batch" in cli(*batched, expect=1).stderr
    assert cli.json("resume", "run", "--no-batch")["status"] == "complete"


def test_rejudging_can_be_batched(cli, server, provider):
    parent = cli.json(*small(1), *with_models(server), "--name", "run")
    server.requests.clear()
    child = cli.json("rejudge", "run", "--judge", "helper", "--batch")
    assert (len(provider.billed), child["p50_ms"]) == (CASES, parent["p50_ms"])
    assert child["paid_usd"] == pytest.approx(bill(server, provider))
    assert child["agreement"]["kappa"] == 1


def test_cached_replies_do_not_show_that_a_model_keeps_to_its_limit(cli, server, provider):
    arguments = [*small(1), *with_models(server), "--judge", "match"]
    cli(*arguments, "--sample", 6)
    cli(*arguments, "--batch", "--max-usd", 1)
    assert len(provider.batches) == 2  # One request alone, and then the rest.
