"""Paid work that is stopped buys nothing twice, and its ledger agrees with the bill."""

import signal

import pytest

from tests.support.command import wait_until
from tests.support.fake_openai import Response, completion
from tests.support.small_runs import small, with_models
from tests.support.stopping import KINDS, open_trial


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    with open_trial(tmp_path_factory.mktemp("stops"), seed=1) as opened:
        yield opened


@pytest.mark.parametrize("kind", KINDS)
def test_the_ledger_agrees_with_the_bill_after_seeded_stops(trial, kind):
    before = trial.stops.total()
    trial.stop_and_finish(kind, [signal.SIGINT, signal.SIGKILL])
    assert trial.stops.total() > before


def test_calls_in_flight_at_a_kill_are_shown_apart_and_stay_under_the_cap(cli, server):
    usage = {"prompt_tokens": 10_000, "completion_tokens": 0}

    def respond(call):
        body = completion(call, "yes", usage=usage).body
        return Response(body, delay=stall * (len(server.calls) > 1))

    stall, server.respond = 600, respond
    process = cli.start(*small(), *with_models(server), "--concurrency", 2, "--max-usd", 0.3)
    wait_until(lambda: len(server.calls) == 3 or process.poll() is not None)
    process.kill()
    cli.finish(process, expect=-signal.SIGKILL)
    stall = 0
    stopped = cli("resume", cli.json("runs")[0]["run_id"], "--json", expect=1)
    billed = sum({"writer": 0.02, "grader": 0.01}[call.model] for call in server.requests)
    assert 0.25 < billed <= 0.3 + 1e-9
    assert stopped.json["unknown_calls"] == 2
    assert stopped.json["paid_usd"] + stopped.json["unknown_usd"] == pytest.approx(billed)
    assert "for 2 calls with no reply" in stopped.stderr


def test_a_second_ctrl_c_abandons_the_calls_of_a_rejudging(cli, server):
    cli(*small(1), "--name", "run")
    rejudge = ["rejudge", "run", "--judge", "helper", "--base-url", server.url]
    rejudge += ["--price", "helper=3,3", "--concurrency", 3]
    server.respond = lambda call: Response(
        completion(call, "yes").body, delay=stall * (not call.is_preflight)
    )
    stall = 600
    process = cli.start(*rejudge)
    wait_until(lambda: len(server.calls) == 3 or process.poll() is not None)
    process.send_signal(signal.SIGINT)
    assert "Forecast" in process.stderr.readline()
    assert "Waiting for 3" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    assert "for 3 calls with no reply" in cli.finish(process, expect=1).stderr
    stall = 0
    assert cli.json(*rejudge)["unknown_calls"] == 3
