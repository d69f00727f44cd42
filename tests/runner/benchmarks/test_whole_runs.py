"""BEAM, HaluMem, MemoryAgentBench, decisions and custom, through the command."""

import re
import shlex
from itertools import permutations
from pathlib import Path

import pytest

from tests.support import benchmark_files as files
from tests.support import listening_memory
from tests.support.fake_openai import error

ROOT = Path(__file__).parents[3]
LISTENER = f"{listening_memory.__file__}:ListeningMemory"


def custom_folder(folder):
    message = {"id": "SECRET-m", "role": "user", "content": "My boat is red."}
    chat = {"id": "SECRET-c", "user_id": "SECRET-u", "messages": [message]}
    question = {"question": "Colour?", "answer": "SECRET", "evidence": "SECRET-m"}
    files.write_json(folder / "conversations.json", [chat])
    files.write_json(folder / "questions.json", [question | {"id": "SECRET", "category": "SECRET"}])
    return folder


OUR_DATA = {
    "beam-100k": files.beam_folder,
    "halumem-long": lambda folder: files.halumem_file(folder / "users.jsonl"),
    "memoryagentbench": files.agent_bench_folder,
    "decisions": lambda folder: files.decisions_file(folder / "home.json"),
    "custom": custom_folder,
}


@pytest.fixture
def run(cli, tmp_path):
    def run_on_our_data(name, *flags):
        (tmp_path / name).mkdir(exist_ok=True)
        return cli.json("run", name, "--data", OUR_DATA[name](tmp_path / name), *flags)

    return run_on_our_data


@pytest.fixture
def listener(tmp_path):
    return "--memory", LISTENER, "--set", f"log={tmp_path / 'heard.txt'}"


@pytest.mark.parametrize("name", OUR_DATA)
def test_no_label_reaches_a_memory_or_a_reader(run, listener, server, tmp_path, name):
    reader = () if name == "decisions" else ("--reader", "fake", "--base-url", server.url)
    summary = run(name, *listener, *reader, "--judge", "match" if name == "custom" else "rule")
    heard = (tmp_path / "heard.txt").read_text(encoding="utf-8")
    assert heard.count("Query(") == summary["n"] + summary["unsupported"]
    assert len(server.calls) == (heard.count("Query(") if reader else 0)
    everything = heard + "".join(call.prompt for call in server.calls)
    for label in ("SECRET", "->->", "is_generated", *summary["by_category"]):
        assert not re.search(rf"(?<![a-z_]){re.escape(label)}", everything), label


@pytest.mark.parametrize(("flags", "limit"), [((), 10), (("--set", "reader.max_tokens=200"), 200)])
def test_a_tasks_answer_limit_is_only_the_default(run, server, flags, limit):
    reader = ("--reader", "fake", "--base-url", server.url, *flags)
    summary = run("memoryagentbench", "--categories", "factconsolidation_mh_6k", *reader)
    assert {call.body["max_tokens"] for call in server.calls} == {limit}
    assert not [each for each in summary["warnings"] if "earlier version" in each]


@pytest.mark.parametrize(
    ("name", "data", "cases", "metric"),
    [
        ("beam-100k", "beam/100K", 60, "event_order_tau"),
        ("beam-500k", "beam/500K/6", 20, "nugget_score"),
        ("beam-1m", "beam/1M", 20, "nugget_score"),
        ("halumem-medium", "halumem/medium_user12_complete.jsonl", 161, "qa_hallucination"),
        ("memoryagentbench", "memoryagentbench/Conflict_Resolution.json", 200, "substring_match"),
        ("decisions", "decisions", 36, "lenient_accuracy"),
    ],
)
def test_the_real_files_run_keyless(cli, public_data, name, data, cases, metric):
    summary = cli.json("run", name, "--data", public_data / data, "--top-k", 3, "--sample", 200)
    assert (summary["status"], summary["n"], summary["errors"]) == ("complete", cases, 0)
    assert 0 < summary["metrics"][metric] < 1
    assert bool(summary["dataset_release"]) == name.startswith("beam")


def test_halumem_grades_what_each_session_added(run, listener, server):
    def judge(request):
        prompt = request.prompt
        if "Note: " in prompt:
            return "2 yes" if "Note: I live" in prompt else "0 no"
        if "Fact: " in prompt:
            return "2" if "Ghent" in prompt.partition("Fact: ")[2] else "0"
        return None if request.is_preflight else "omission"

    server.respond = judge
    summary = run("halumem-long", *listener, "--judge", "fake", "--base-url", server.url)
    prompts = [call.prompt for call in server.calls]
    assert sum("Note: " in each for each in prompts) == 3
    assert not any("sky" in each for each in prompts if "A memory system" in each)
    assert summary["n"] == 3
    expected = {"extraction_recall": 1 / 3, "extraction_accuracy": 1 / 3, "extraction_f1": 0.5}
    expected |= {"update_omission": 1, "false_memory_resistance": 1, "qa_omission": 1}
    assert {name: summary["metrics"][name] for name in expected} == pytest.approx(expected)


def test_a_memory_that_cannot_list_has_no_extraction_figures(run, server):
    server.respond = lambda request: None if request.is_preflight else "correct"
    metrics = run("halumem-long", "--judge", "fake", "--base-url", server.url)["metrics"]
    assert metrics["qa_correct"] == 1
    assert metrics["extraction_recall"] is metrics["update_correct"] is None


@pytest.mark.parametrize(
    ("judge", "metrics"),
    [("match", {}), ("rule", {"nugget_score": 0})],
)
def test_a_failure_adds_no_metric_that_the_judge_does_not_give(run, server, judge, metrics):
    server.respond = lambda request: error(400, "No.") if "Which seeds" in request.prompt else None
    summary = run("beam-100k", "--reader", "fake", "--judge", judge, "--base-url", server.url)
    assert summary["errors"] == 1
    assert summary["by_category"]["knowledge_update"]["metrics"] == metrics


@pytest.mark.parametrize("name", ["beam-100k", "halumem-long"])
def test_a_failure_counts_in_the_metrics_of_the_new_judge(run, cli, tmp_path, name):
    (tmp_path / "frail.py").write_text(
        "class Frail:\n"
        "    def add(self, session):\n"
        "        assert 'moved' not in session.turns[0].text\n"
        "    def recall(self, query, k):\n"
        "        assert 'Which seeds' not in query.text\n"
        "        return ['Ghent, and no soil is mentioned. Choosing the seeds']\n"
    )
    runs = {j: run(name, "--memory", "frail.py:Frail", "--judge", j) for j in ("match", "rule")}
    for first, second in permutations(runs):
        child = cli.json("rejudge", runs[first]["run_id"], "--judge", second)
        assert (child["errors"], child["metrics"]) == (1, runs[second]["metrics"])
        for category, figures in runs[second]["by_category"].items():
            assert child["by_category"][category]["metrics"] == figures["metrics"]


def test_a_model_can_fill_in_what_a_keyless_run_left_unsupported(run, cli, server):
    server.respond = lambda request: None if "yes or no" in request.prompt else "none"
    first = run("memoryagentbench")
    again = cli.json("rejudge", first["run_id"], "--judge", "fake", "--base-url", server.url)
    assert (first["unsupported"], again["unsupported"], again["n"]) == (3, 0, 11)


def test_a_keyless_run_can_be_judged_again_by_a_model(run, cli, server):
    server.respond = lambda request: (
        None if request.is_preflight else "none" if "Line: " in request.prompt else "0.5"
    )
    first = run("beam-100k")
    again = cli.json("rejudge", first["run_id"], "--judge", "fake", "--base-url", server.url)
    assert again["metrics"]["nugget_score"] == 0.5


def test_memoryagentbench_averages_tasks_within_a_split(run, server):
    def respond(request):
        asked = request.prompt
        if request.model == "judge":
            return "yes" if "yes or no" in asked else "1"
        return "Ana left. Red." if "Ana" in asked or "tower" in asked else "Lille"

    server.respond = respond
    flags = "--reader", "reader", "--judge", "judge", "--base-url", server.url
    metrics = run("memoryagentbench", "--memory", "full-context", *flags)["metrics"]
    # One of one in single-hop, one of two in events, two of two in chats.
    assert metrics["accurate_retrieval"] == pytest.approx((1 + 0.5 + 1) / 3)
    assert metrics["conflict_resolution"] == 0.5
    assert metrics["summary_f1"] == pytest.approx(2 * 0.25 / 1.25)


def test_decisions_have_a_confusion_matrix_and_a_baseline(run):
    summary = run("decisions", "--baseline-ms", 1000)
    assert summary["accuracy"] == summary["metrics"]["exact_accuracy"] == 4 / 5
    assert summary["confusion"]["counts"]["none"] == {
        "replay": 0,
        "restore": 1,
        "verify": 0,
        "none": 1,
    }
    assert summary["confusion"]["best_constant"] == "none"
    assert summary["metrics"]["best_constant_exact"] == 2 / 5
    assert summary["tags"]["action"] == {"none": 1, "replay": 1, "restore": 2, "verify": 1}
    assert summary["baseline_ratio"] is not None


def test_upstream_scoring_is_labelled_and_ranks_apart(run):
    ours, theirs = run("beam-100k"), run("beam-100k", "--set", "benchmark.scoring=upstream")
    assert "upstream" in theirs["judge_id"]
    assert ours["group"] != theirs["group"]


def test_an_unlisted_folder_of_beam_chats_is_neither_a_release_nor_a_subset(run):
    summary = run("beam-100k")
    assert summary["dataset_release"] is summary["subset"] is None


def test_own_metrics_are_shown_and_exported(run, cli):
    run_id = run("beam-100k")["run_id"]
    for command in (["show", run_id], ["leaderboard"], ["export", "leaderboard"]):
        assert "event_order_tau" in cli(*command).stdout, command


def test_the_example_runs_as_the_manual_says(cli, monkeypatch):
    monkeypatch.chdir(ROOT)
    manual = (ROOT / "docs/guides/custom.md").read_text(encoding="utf-8")
    command = re.search(r"^recallboard (run custom --data examples/custom.*)", manual, re.MULTILINE)
    summary = cli.json(*shlex.split(command[1]))
    assert (summary["n"], summary["histories"], summary["errors"]) == (6, 2, 0)
    assert set(summary["by_category"]) == {"fact", "update", "unanswerable"}
    assert summary["retrieval"]["turn"]["n"] == 5


@pytest.mark.parametrize(
    ("question", "judge"), [("What colour is my boat?", "local-"), ("Welche Farbe?", "match-")]
)
def test_own_data_gets_the_judge_for_its_language(cli, tmp_path, question, judge):
    files.write_json(
        custom_folder(tmp_path) / "questions.json", [{"question": question, "answer": "red"}]
    )
    assert cli.json("run", "custom", "--data", tmp_path)["judge_id"].startswith(judge)
