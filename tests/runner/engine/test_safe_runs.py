"""No surprise bill, no credit for another user's data, and no case lost to a spent quota."""

import math
import shutil
from pathlib import Path

import pytest

import recallboard
from recallboard import InputError, RunSpec, Store
from recallboard_runner.benchmarks import inventory
from tests.support.fake_openai import error
from tests.support.small_runs import CASES_PER_HISTORY, small, untimed_cases, with_models

PLUG_INS = Path(__file__).with_name("odd_plug_ins.py")
EXAMPLE = Path(__file__).parents[3] / "examples" / "custom"


def down_for(server, words):
    server.respond = lambda call: error(503, "down") if words and words in call.prompt else None


def dear(server):
    return [*small(1), *with_models(server), "--price", "writer=9000,9000"]


def test_a_dear_run_does_not_start_without_a_cap(cli, server):
    assert "--max-usd" in cli(*dear(server), expect=2).stderr
    with pytest.raises(InputError, match="--max-usd"):
        recallboard.run(
            RunSpec(
                benchmark="synthetic", reader="m", base_url=server.url, prices={"m": [9000, 9000]}
            )
        )
    assert (server.requests, Store().run_ids()) == ([], [])


def test_the_choice_of_no_cap_stays_with_the_run_but_not_with_its_command(cli, server):
    down_for(server, "Question:")
    stopped = cli.json(*dear(server), "--max-usd", "none", "--retries", 0, expect=1)
    down_for(server, None)
    assert cli.json("resume", stopped["run_id"])["status"] == "complete"
    assert "--max-usd" not in Store().manifest(stopped["run_id"])["command"]


def test_resume_asks_when_what_is_left_has_become_dear(cli, server):
    down_for(server, "Question:")
    run_id = cli.json(*small(1), *with_models(server), "--retries", 0, expect=1)["run_id"]
    down_for(server, None)
    assert "--max-usd" in cli("resume", run_id, "--price", "writer=9000,9000", expect=2).stderr
    assert recallboard.resume(run_id, max_usd=math.inf)["status"] == "complete"


def test_a_dry_resume_prices_what_is_left(cli, server):
    arguments = [*small(2), *with_models(server)]
    whole = cli.json(*arguments, "--dry-run")
    down_for(server, "Question: When")
    run_id, calls = cli.json(*arguments, "--retries", 0, expect=1)["run_id"], len(server.requests)
    left = cli.json("resume", run_id, "--dry-run")
    assert (left["n"], left["calls"]) == (4, 8)
    assert left["usd"] == pytest.approx(whole["usd"] * 4 / whole["n"])
    assert len(server.requests) == calls


def test_a_stop_at_the_cap_says_so_in_json(cli, server):
    result = cli(*small(1), *with_models(server), "--max-usd", 0.001, "--json", expect=1)
    assert result.json["stop_kind"] == "cap"
    assert "--max-usd DOLLARS" in result.stderr


def test_a_run_from_elsewhere_is_resumed_only_when_trusted(cli, server, store_folder):
    run_id = cli.json(*small(1), *with_models(server), "--max-usd", 0, expect=1)["run_id"]
    shutil.copytree(store_folder / run_id, Path("theirs", run_id))
    resume = ["resume", run_id, "--store", "theirs", "--max-usd", 1]
    assert server.url in cli(*resume, expect=2).stderr
    assert not server.requests
    assert cli.json(*resume, "--trust")["status"] == "complete"


@pytest.mark.parametrize(
    "flag",
    [
        "--set=dsn=postgres://bob:hunter2hunter2@db/x",
        "--base-url=http://127.0.0.1:9/v1?token=hunter2hunter2",
        "--name=https://bob:hunter2hunter2@db",
        "--scheduler=tcp://bob:hunter2hunter2@127.0.0.1:9",
    ],
)
def test_a_credential_in_a_setting_is_refused_and_not_repeated(cli, flag):
    message = cli(*small(1), flag, expect=2).stderr
    assert "password or key" in message
    assert "hunter2" not in message


def test_a_memory_that_pools_its_users_stops_the_run(cli):
    summary = cli.json(*small(3), "--memory", f"{PLUG_INS}:Pooled", "--reader", "none", expect=1)
    assert "another history" in summary["stop_reason"]
    cases = Store().cases(summary["run_id"])
    assert cases[cases["status"] == "ok"]["history_id"].nunique() == 1


def test_a_class_runs_one_history_at_a_time_on_one_thread(cli):
    assert cli.json(*small(4), "--memory", f"{PLUG_INS}:NotThreadSafe")["errors"] == 0


def test_a_class_may_ask_for_several_histories_at_once(cli):
    assert cli.json(*small(2), "--memory", f"{PLUG_INS}:Waiting")["errors"] == 0


def out_of_credit(method, credit):
    Path("switch").touch()
    return [
        "--memory",
        f"{PLUG_INS}:OutOfCredit",
        f"--set=method={method}",
        f"--set=credit={credit}",
    ]


@pytest.mark.parametrize(("method", "credit"), [("recall", 3), ("recall", 45), ("add", 6)])
def test_refusals_with_no_success_after_them_are_left_to_resume(cli, store_folder, method, credit):
    arguments = [*small(3), *out_of_credit(method, credit)]
    stopped = cli.json(*arguments, expect=1)
    assert "spent its budget" in stopped["stop_reason"]
    Path("switch").unlink()
    assert cli.json("resume", stopped["run_id"])["errors"] == 0
    unbroken = untimed_cases(store_folder, cli.json(*arguments)["run_id"])
    assert untimed_cases(store_folder, stopped["run_id"]).equals(unbroken)


def test_refusals_that_last_become_errors_so_that_the_run_can_end(cli):
    run_id = cli.json(*small(1), *out_of_credit("recall", 3), "--set=credit=0", expect=1)["run_id"]
    assert Store().summary(run_id)["errors"] == CASES_PER_HISTORY
    run_id = cli.json(*small(1), *out_of_credit("recall", 3), expect=1)["run_id"]
    resumed = cli.json("resume", run_id)
    assert (resumed["status"], resumed["errors"]) == ("complete", CASES_PER_HISTORY - 3)


@pytest.mark.parametrize(("file", "status"), [("weights", 2), (".keys", 0)])
def test_resume_refuses_weights_that_changed_half_way_but_not_keys(cli, server, file, status):
    Path(file).write_text("first")
    memory = ["--memory", f"{PLUG_INS}:Faulty", f"--set=fault={file}", "--set=method=none"]
    down_for(server, "Question: When")
    stopped = cli.json(*small(1), *memory, *with_models(server), "--retries", 0, expect=1)
    Path(file).write_text("second")
    down_for(server, None)
    assert (f"({file})" in cli("resume", stopped["run_id"], expect=status).stderr) == bool(status)


def test_private_questions_are_cached_only_if_that_saves_time_and_can_be_forgotten(
    cli, tmp_path, monkeypatch
):
    def cached():
        return list((tmp_path / "cache").rglob("*.json"))

    monkeypatch.setenv("RECALLBOARD_CACHE", str(tmp_path / "cache"))
    cli("run", "custom", "--data", EXAMPLE)
    assert cached() == []
    monkeypatch.setattr(inventory, "_WORTH_CACHING_BYTES", 0)
    for code in ("before", "after"):
        monkeypatch.setattr(inventory, "_code", lambda name, code=code: code)
        summary = cli.json("run", "custom", "--data", EXAMPLE)
    (path,) = cached()
    assert path.stat().st_mode & 0o077 == 0
    inventory.forget(summary["dataset_checksum"])
    assert cached() == []
