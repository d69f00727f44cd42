"""Our scores for agent-memory-sdk equal those of its own tools."""

from importlib.util import find_spec

import pytest

from tests.support.benchmark_files import write_json
from tests.support.requirements import require

UPSTREAM = "--set", "benchmark.scoring=upstream"


@pytest.fixture
def run(cli):
    require(find_spec("agent_memory"), "Install the agent-memory extra.")
    return lambda *flags: cli.json("run", "decisions", "--memory", "agent-memory", *flags)


def test_the_eval_scores(run, public_data):
    data = "--data", public_data / "decisions"
    assert run(*data)["correct"] == 26
    shared = run(*data, *UPSTREAM, "--set", "benchmark.shared_memory=true")
    assert shared["correct"] == 25
    assert shared["metrics"]["lenient_accuracy"] == pytest.approx(35 / 36)
    assert shared["metrics"]["best_constant_lenient"] == pytest.approx(26 / 36)


def test_the_harness_scores(run, tmp_path):
    from agent_memory import Memory
    from agent_memory.benchmarks.harness import BenchmarkHarness

    key, ferry = "Where is the spare key?", "When does the ferry leave the harbour?"
    events = [
        {"query": key, "response": "Under the blue pot."},
        {"query": ferry, "response": "At nine sharp"},
    ]
    questions = [
        {"query": key, "expected_content": "blue", "expected_memory_queries": [key]},
        {"query": "ferry leave harbour", "expected_content": "nine"},
        {"query": ferry, "expected_content": "pot", "expected_memory_queries": [key]},
        {"query": "Name a moon of Mars", "expected_content": "Phobos"},
        {"query": "Name a star"},
    ]
    path = write_json(tmp_path / "harness.json", {"events": events, "questions": questions})
    memory = Memory(persist_dir=str(tmp_path / "sdk"), enable_embeddings=False)
    theirs = BenchmarkHarness(memory).run_from_file(path).metrics
    assert run("--data", path, *UPSTREAM)["metrics"] == pytest.approx(
        {
            "content_recall": theirs.content_recall,
            "action_accuracy": theirs.action_accuracy,
            "mrr": theirs.mrr,
            **{f"memory_recall@{k}": value for k, value in theirs.recall_at_k.items()},
        }
    )
    assert 0 < theirs.mrr < 1
