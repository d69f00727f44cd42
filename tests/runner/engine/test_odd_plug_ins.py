import asyncio
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from recallboard import RunSpec, Store, resume, run
from recallboard_runner.benchmarks.synthetic import Synthetic
from recallboard_store.errors import InputError
from tests.support.command import wait_until
from tests.support.fake_batches import FakeBatches
from tests.support.fake_openai import error
from tests.support.small_runs import CASES_PER_HISTORY, small, with_models

PLUG_INS = Path(__file__).with_name("odd_plug_ins.py")
EXAMPLE = Path(__file__).parents[3] / "examples" / "custom"


def faulty(fault, method="recall"):
    Path("switch").touch()
    settings = {"fault": fault, "method": method, "switch": Path("switch").absolute()}
    return ["--memory", f"{PLUG_INS}:Faulty", *(f"--set={k}={v}" for k, v in settings.items())]


@pytest.mark.parametrize("memory", ["HiddenCost", "HiddenCostProperty"])
def test_a_cost_that_the_instance_hides_is_unknown(cli, memory):
    summary = cli.json(*small(1), "--memory", f"{PLUG_INS}:{memory}", "--max-usd", 1)
    assert summary["usd"] is summary["ingest_usd"] is None
    assert any("out of our sight" in warning for warning in summary["warnings"])


def test_a_part_that_is_off_enters_the_name_and_the_warnings_once(cli):
    summary = cli.json(*small(), "--memory", f"{PLUG_INS}:Weakened", "--name", "mine")
    assert summary["name"] == "mine [no reranker]"
    assert sum("Its model failed to load." in each for each in summary["warnings"]) == 1


def test_each_repeat_has_a_seed_of_its_own(cli, store_folder):
    plug_ins = ["--memory", f"{PLUG_INS}:Shuffling", "--reader", f"{PLUG_INS}:SeededReader"]
    cases = Store(store_folder).cases(cli.json(*small(1), *plug_ins, "--repeat", 3)["run_id"])
    seeds = dict(zip(cases["repeat"], cases["answer"], strict=True))
    assert seeds[0] == "42"
    assert len(set(seeds.values())) == 3
    assert [tags["seed"] for tags in cases["tags"]] == list(cases["answer"])


@pytest.mark.parametrize("method", ["add", "recall"])
def test_a_hung_memory_is_left_at_the_timeout_and_can_be_resumed(cli, method):
    summary = cli.json(*small(1), *faulty("hang", method), "--timeout", 0.3, expect=1)
    assert summary["errors"] == CASES_PER_HISTORY
    assert f"{method} did not return within 0.3 s" in " ".join(summary["warnings"])
    Path("switch").unlink()
    assert resume(summary["run_id"], timeout=60)["errors"] == 0


def test_a_cancelled_recall_or_reading_is_an_error_with_a_cause(cli):
    for plug_in in (faulty("cancel"), ["--reader", f"{PLUG_INS}:CancelledReader"]):
        summary = cli.json(*small(1), *plug_in, expect=1)
        assert summary["errors"] == CASES_PER_HISTORY
        assert "CancelledError" in " ".join(summary["warnings"])


def test_a_plug_in_that_changes_folder_loses_nothing(cli, tmp_path):
    shutil.copytree(EXAMPLE, "data")
    arguments = ["run", "custom", "--data", "data", "--store", "here"]
    Path("moves.py").write_text(f"import os\nos.chdir('/')\n{PLUG_INS.read_text()}")
    assert cli.json(*arguments, "--memory", "moves.py:Citing")["status"] == "complete"
    assert cli.json(*arguments, *faulty("chdir"))["status"] == "complete"
    assert Path.cwd() == tmp_path
    assert len(Store("here").run_ids()) == 2


def test_lone_surrogates_from_a_memory_are_stored(cli):
    summary = cli.json(*small(1), *faulty("surrogate", "close"))
    assert any("cut ?" in warning for warning in summary["warnings"])


def test_resume_refuses_a_changed_plug_in_once_it_has_results(cli, server):
    source = Path(shutil.copy(PLUG_INS, "mine.py"))
    arguments = [*small(1), "--memory", "mine.py:Citing", *with_models(server)]
    server.respond = lambda call: error(503, "down") if "Question: When" in call.prompt else None
    run_id = cli.json(*arguments, "--retries", 0, expect=1)["run_id"]
    server.respond = lambda call: None
    source.write_text(PLUG_INS.read_text() + "# edited\n")
    assert "memory: mine.py" in cli("resume", run_id, expect=2).stderr
    source.write_text(PLUG_INS.read_text())
    assert cli.json("resume", run_id)["status"] == "complete"


def test_a_plug_in_that_gave_no_result_can_be_mended(cli):
    source = Path("mine.py")
    source.write_text("class R:\n    async def read(self, *_):\n        raise OSError('down')\n")
    run_id = cli.json(*small(1), "--reader", "mine.py:R", expect=1)["run_id"]
    source.write_text("class R:\n    async def read(self, *_):\n        return 'up'\n")
    assert cli.json("resume", run_id)["errors"] == 0


def test_a_moved_questions_file_can_be_given_to_resume(cli):
    shutil.copy(EXAMPLE / "questions.csv", "q.csv")
    data = ["--data", EXAMPLE / "conversations.jsonl", "--set", "benchmark.questions=q.csv"]
    run_id = cli.json("run", "custom", *data, *faulty("cancel"), expect=1)["run_id"]
    Path("switch").unlink()
    Path("q.csv").rename("moved.csv")
    assert "--set benchmark.questions=" in cli("resume", run_id, expect=2).stderr
    assert "start a new run" in cli("resume", run_id, "--set", "fault=hang", expect=2).stderr
    assert cli.json("resume", run_id, "--set", "benchmark.questions=moved.csv")["errors"] == 0


def test_a_folder_left_without_a_manifest_is_taken_over(cli, store_folder):
    (store_folder / "left" / "journal").mkdir(parents=True)
    (store_folder / "left" / "journal" / "plan.jsonl").write_text('{"case_id": "stale"}\n{"ca')
    assert cli.json(*small(1), "--run-id", "left")["n"] == CASES_PER_HISTORY
    assert "already exists" in cli(*small(1), "--run-id", "left", expect=2).stderr


def test_the_store_may_be_named_in_dotenv(cli, monkeypatch):
    monkeypatch.delenv("RECALLBOARD_STORE")
    Path(".env").write_text("RECALLBOARD_STORE=elsewhere\n")
    assert Store().path == Path("elsewhere").absolute()
    summary = run(RunSpec(benchmark="synthetic", sample=2))
    assert Store("elsewhere").run_ids() == [summary["run_id"]]


def test_dotenv_may_hold_any_letters_under_an_ascii_locale(tmp_path):
    (tmp_path / ".env").write_text("GREETING=grüß 你\n", encoding="utf-8")
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    code = (
        "import os, sys; from recallboard_runner.secrets import load_environment;"
        "load_environment(); sys.stdout.buffer.write(os.environb[b'GREETING'])"
    )
    command = [sys.executable, "-c", code]
    printed = subprocess.check_output(command, cwd=tmp_path, env=os.environ | ascii_only)
    assert printed.decode() == "grüß 你"


def test_ctrl_c_waits_for_calls_in_flight_and_buys_none_twice(cli, server):
    server.respond = lambda call: time.sleep(3) if len(server.calls) <= 4 else None
    process = cli.start(*small(1), *with_models(server), "--concurrency", 4, "--json")
    wait_until(lambda: len(server.calls) == 4)
    process.send_signal(signal.SIGINT)
    stopped = cli.finish(process, expect=1)
    assert "already paid for" in stopped.stderr
    assert stopped.json["paid_usd"] > 0
    assert cli.json("resume", stopped.json["run_id"])["status"] == "complete"
    prompts = [call.prompt for call in server.calls if call.model == "writer"]
    assert len(prompts) == len(set(prompts)) == CASES_PER_HISTORY


def test_a_class_without_a_file_is_stored_and_asked_for_on_resume(cli, store_folder):
    class Notebook:
        broken = True

        def add(self, session):
            if Notebook.broken:
                raise ConnectionError("down")

        def recall(self, query, k):
            return ["something"]

    run_id = run(RunSpec(benchmark="synthetic", memory=Notebook, sample=4))["run_id"]
    assert "class Notebook" in Store(store_folder).manifest(run_id)["source_texts"]["memory"]
    assert "memory=Notebook" in cli("resume", run_id, expect=2).stderr
    with pytest.raises(InputError, match="For another memory"):
        resume(run_id, memory="bm25")
    Notebook.broken = False
    assert resume(run_id, memory=Notebook)["errors"] == 0


def test_a_run_works_inside_a_running_event_loop(cli):
    async def in_a_notebook():
        return run(RunSpec(benchmark="synthetic", sample=4))

    assert asyncio.run(in_a_notebook())["status"] == "complete"


def test_resume_can_remove_the_cap(cli, server):
    run_id = cli.json(*small(1), *with_models(server), "--max-usd", 0.001, expect=1)["run_id"]
    assert cli.json("resume", run_id, "--max-usd", "none")["status"] == "complete"
    assert Store().manifest(run_id)["spec"]["max_usd"] is None


def test_batches_pay_once_for_a_long_recall_that_is_never_the_same(cli, server, monkeypatch):
    monkeypatch.setattr("recallboard_runner.llm.batch._FIRST_POLL_SECONDS", 0.001)
    server.respond = provider = FakeBatches()
    memory = ["--memory", f"{PLUG_INS}:NeverTheSame"]
    summary = cli.json(*small(1), *memory, *with_models(server), "--batch", "--max-usd", 2)
    assert (summary["status"], len(provider.billed)) == ("complete", 2 * CASES_PER_HISTORY)


def test_a_metric_that_fails_in_a_run_without_a_reader_fails_only_its_case(cli, monkeypatch):
    faults = [ValueError("no metric")]

    def recall_metrics(self, case, response):
        if faults:
            raise faults.pop()
        return {}

    monkeypatch.setattr(Synthetic, "recall_metrics", recall_metrics)
    summary = cli.json(*small(1), "--memory", "bm25", "--reader", "none")
    assert (summary["n"], summary["errors"]) == (CASES_PER_HISTORY, 1)
