"""Adapters for systems that cannot run here, against fakes of their documented protocols."""

import json
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.support.command import wait_until
from tests.support.fake_systems.cortex import FakeCortex
from tests.support.fake_systems.crux import FakeCrux
from tests.support.fake_systems.helpers import fake_program, short_run, shortfalls
from tests.support.fake_systems.server import KEY, Refusal
from tests.support.fake_systems.supermemory import FakeSupermemory
from tests.support.fake_systems.zep import FakeZep


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    for variable in ("SUPERMEMORY_API_KEY", "ZEP_API_KEY", "CORTEX_TOKEN"):
        monkeypatch.setenv(variable, KEY)
    monkeypatch.delenv("CRUX_TOKEN", raising=False)


@pytest.mark.parametrize(
    ("memory", "make", "options"),
    [
        ("supermemory", FakeSupermemory, {}),
        ("supermemory", FakeSupermemory, {"api": "v3"}),
        ("zep", FakeZep, {}),
        ("zep", FakeZep, {"scope": "episodes"}),
        ("zep", FakeZep, {"api": "v2"}),
        ("zep", FakeZep, {"api": "v2", "scope": "episodes"}),
        ("crux", FakeCrux, {}),
    ],
)
def test_it_keeps_the_contract_and_deletes_only_its_own(cli, memory, make, options):
    with make() as fake:
        live = {"namespace": "live", "entity": "live"}
        fake.stored["the user's"] = live
        assert shortfalls(cli, memory, url=fake.url, **options) == {}
        assert fake.stored == {"the user's": live}


def test_a_running_cortex_keeps_the_contract(cli):
    with FakeCortex() as fake:
        assert shortfalls(cli, "cortex", url=fake.url) == {}


def started(program):
    return json.loads(Path(f"{program}.json").read_text())


def is_gone(daemon):
    return not psutil.pid_exists(daemon["pid"]) and not Path(daemon["folder"]).exists()


@pytest.mark.parametrize("memory", ["cortex", "crux"])
def test_a_private_daemon_gets_no_key_and_leaves_nothing(cli, tmp_path, memory):
    program = fake_program(tmp_path, memory)
    assert shortfalls(cli, memory, program=program) == {}
    assert "ZEP_API_KEY" not in started(program)["environment"]
    assert is_gone(started(program))


def test_a_private_daemon_does_not_outlive_a_killed_run(cli, tmp_path):
    program = fake_program(tmp_path, "cortex")
    run = cli.start("run", "probes", "--memory", "cortex", "--set", f"program={program}")
    record = Path(f"{program}.json")
    wait_until(lambda: record.exists() and record.read_text())
    run.kill()
    cli.finish(run, expect=-signal.SIGKILL)
    wait_until(lambda: is_gone(started(program)))


def test_a_daemon_that_cannot_start_is_quoted(cli, tmp_path):
    program = tmp_path / "cortex"
    program.write_text(f"#!{sys.executable}\nraise SystemExit('serve only does maintenance')")
    program.chmod(0o755)
    error = cli("check-memory", "cortex", "--set", f"program={program}", expect=1).stderr
    assert "serve only does maintenance" in error


def test_a_hosted_systems_cost_is_unknown_and_its_dates_are_sent(cli, tmp_path):
    with FakeSupermemory() as fake:
        summary = short_run(cli, tmp_path, "supermemory", url=fake.url).json
    assert summary["usd"] is None
    assert summary["recall"]["10"] == 1
    writes = [call for call in fake.calls if call.path.endswith("/document")]
    assert [call.body["date"] for call in writes] == ["2023-05-20T09:00:00Z"] * 2
    assert len({call.path for call in writes}) == 2


def test_failed_indexing_is_resumed_in_new_namespaces(cli, tmp_path):
    with FakeSupermemory() as fake:
        fake.outcome = "failed"
        run = short_run(cli, tmp_path, "supermemory", url=fake.url, expect=1).json
        fake.outcome = "done"
        assert cli.json("resume", run["run_id"])["status"] == "complete"
    writes = [call.path for call in fake.calls if call.path.endswith("/document")]
    assert sorted(map(writes.count, set(writes))) == [1, 1, 3, 3]


@pytest.mark.parametrize("api", ["v5", "v3"])
def test_a_document_that_supermemory_dropped_is_sent_again(cli, tmp_path, api):
    with FakeSupermemory() as fake:
        fake.losses = 1
        summary = short_run(cli, tmp_path, "supermemory", url=fake.url, api=api).json
    assert (summary["errors"], summary["retrieval"]["session"]["recall"]["10"]) == (0, 1)
    writes = [call.body for call in fake.calls if "content" in (call.body or {})]
    assert [write["dreaming"] for write in writes] == ["instant"] * 3


def test_a_failed_task_of_zeps_is_sent_again_and_then_reported(cli, tmp_path):
    with FakeZep() as fake:
        fake.failures = 2
        assert short_run(cli, tmp_path, "zep", url=fake.url).json["recall"]["10"] == 1
        fake.failures = 100
        assert "extraction failed" in short_run(cli, tmp_path, "zep", url=fake.url, expect=1).stdout


def test_the_deadline_restarts_while_indexing_gets_on(cli):
    def be_slow_and_once_away(call):
        if "/tasks/" in call.path:
            time.sleep(0.04)
            polls.append(call)
            if len(polls) == 3:
                raise Refusal(503)

    with FakeZep() as fake:
        fake.before, polls = be_slow_and_once_away, []
        # The six facts of the first write take twice as long as this.
        assert shortfalls(cli, "zep", "--timeout", 0.3, url=fake.url) == {}


def test_indexing_that_never_ends_meets_a_deadline(cli):
    with FakeSupermemory() as fake:
        fake.outcome = "queued"
        flags = ("--set", f"url={fake.url}", "--timeout", 0.05)
        printed = cli("check-memory", "supermemory", *flags, expect=1).stdout
    assert "waited 0.05 s for Supermemory to index" in printed


def test_throttled_calls_are_sent_again(cli):
    def throttle_every_other(call):
        if len(fake.calls) % 2:
            raise Refusal(429, headers={"Retry-After": "0"})

    with FakeZep() as fake:
        fake.before = throttle_every_other
        assert shortfalls(cli, "zep", url=fake.url) == {}


def test_a_refused_key_stops_at_once_and_is_not_shown(cli, monkeypatch):
    def refuse(call):
        raise Refusal(401, f"bad key {KEY}")

    with FakeZep() as fake:
        fake.before = refuse
        error = cli("check-memory", "zep", "--set", f"url={fake.url}", expect=2).stderr
    assert "Check its key" in error
    assert KEY not in error
    assert len(fake.calls) == 1


def test_a_stopped_server_is_named(cli):
    with FakeZep() as fake:
        pass
    error = cli("check-memory", "zep", "--set", f"url={fake.url}", expect=2).stderr
    assert f"Cannot reach Zep at {fake.url}" in error


@pytest.mark.parametrize("api", ["v4", "v2"])
def test_zep_is_searched_as_in_its_makers_benchmark(cli, tmp_path, api):
    with FakeZep() as fake:
        short_run(cli, tmp_path, "zep", "--top-k", 20, url=fake.url, api=api)
        assert set(fake.searches) == {("edges", 15, "cross_encoder"), ("nodes", 5, "cross_encoder")}
        weakened = short_run(cli, tmp_path, "zep", url=fake.url, api=api, reranker="rrf").json
    assert weakened["name"] == "zep (edges) [no reranker]"


@pytest.mark.parametrize("api", ["v5", "v3"])
def test_supermemory_is_searched_as_in_its_makers_benchmark(cli, tmp_path, api):
    with FakeSupermemory() as fake:
        short_run(cli, tmp_path, "supermemory", url=fake.url, api=api)
    assert fake.thresholds == {0.3}
    assert "city of Lisbon" in str(cli.json("sql", "select * from evidence"))
