import gc
import json

import pytest

from recallboard import RunSpec, Store, run
from recallboard_runner.contracts import Recalled, Turn
from recallboard_runner.memories.hybrid.index import Chunk
from tests.support.fake_openai import error
from tests.support.planted_memories import planted
from tests.support.small_runs import CASES_PER_HISTORY, small, with_models


def switchable(tmp_path, fault):
    (tmp_path / "switch").touch()
    return ["--memory", planted("Switchable"), "--set", "switch=switch", "--set", f"fault={fault}"]


def test_the_controls_bound_a_real_memory(cli):
    recall = {
        memory: cli.json(*small(), "--memory", memory, "--reader", "none")["recall"]
        for memory in ("none", "bm25", "oracle", "full-context")
    }
    assert recall["none"]["10"] == 0 < recall["bm25"]["1"] < recall["oracle"]["1"] == 1
    assert recall["full-context"] is None


def test_top_k_is_enforced(cli, store_folder):
    summary = cli.json(*small(), "--memory", planted("Greedy"), "--top-k", 3)
    assert set(Store(store_folder).cases(summary["run_id"])["recalled"]) == {3}


def test_bigger_chunks_gain_no_recall(cli, store_folder):
    summary = cli.json(*small(), "--memory", planted("WholeSessions"), "--reader", "none")
    cases = Store(store_folder).cases(summary["run_id"])
    assert (cases["gold_turns_recalled"] == cases["gold_turns"]).all()
    assert summary["recall"]["10"] < 0.5


def test_without_source_ids_recall_is_not_supported_and_output_stays_json(cli):
    summary = cli.json(*small(), "--memory", planted("PlainText"))
    assert summary["recall"] is None
    assert summary["accuracy"] is not None


def test_a_k_that_covers_the_history_is_warned_of(cli):
    assert "covers the whole" in cli.json(*small(), "--top-k", 500)["warnings"][0]


def test_sampling_drops_questions_and_never_sessions(cli, tmp_path):
    cli(*small(1, 6), "--memory", planted("Spy"), "--set", "log=seen", "--sample", 5)
    kinds = [next(iter(json.loads(line))) for line in (tmp_path / "seen").read_text().splitlines()]
    assert kinds == ["add"] * 6 + ["recall"] * 5 + ["close"]


def test_a_bug_in_a_memory_is_a_counted_error_in_a_complete_run(cli, tmp_path):
    summary = cli.json(*small(), *switchable(tmp_path, "bug"))
    assert (summary["status"], summary["n"], summary["errors"]) == ("complete", 36, 4)
    assert summary["accuracy"] == summary["correct"] / 36
    assert "ValueError: a bug" in summary["warnings"][0]


def test_a_transient_ingest_fault_is_mended_by_resume(cli, tmp_path, monkeypatch):
    summary = cli.json(*small(), *switchable(tmp_path, "ingest"), expect=1)
    assert (summary["status"], summary["errors"]) == ("incomplete", 36)
    assert cli.json("leaderboard")[0]["rank"] is None
    (tmp_path / "switch").unlink()
    monkeypatch.chdir(tmp_path.parent)
    resumed = cli.json("resume", summary["run_id"])
    assert (resumed["status"], resumed["errors"]) == ("complete", 0)


def test_empty_retrieval_stops_the_run_before_the_reader_is_paid(cli, tmp_path, server):
    result = cli(
        *small(4), *switchable(tmp_path, "empty"), *with_models(server), "--json", expect=1
    )
    assert "Retrieval was empty throughout" in result.stderr
    assert server.calls == []
    (tmp_path / "switch").unlink()
    assert cli.json("resume", result.json["run_id"])["status"] == "complete"
    assert not any("(none)" in call.prompt for call in server.calls)


def test_ingest_and_recall_calls_are_in_the_list_cost(cli, server, store_folder):
    summary = cli.json(*small(), "--memory", planted("Paying"), *with_models(server))
    prices = {"helper": (3, 3), "writer": (2, 10), "grader": (1, 1)}

    def cost(requests):
        tokens = [(len(each.prompt) // 4 + 1, *prices[each.model]) for each in requests]
        return sum(count * price_in + 3 * price_out for count, price_in, price_out in tokens) / 1e6

    calls = Store(store_folder).calls(summary["run_id"])
    cached = calls[calls["cached"] & (calls["phase"] != "judge")]["usd"].sum()
    assert summary["paid_usd"] == pytest.approx(cost(server.requests))
    listed = cost(call for call in server.calls if call.model != "grader") + cached
    assert summary["usd"] == pytest.approx(listed)
    notes = [call for call in server.calls if call.prompt.startswith("Note:")]
    assert summary["ingest_usd"] == pytest.approx(cost(notes))
    assert summary["usd_per_correct"] == pytest.approx(listed / summary["correct"])


def test_a_failed_stage_fails_the_case_even_if_the_memory_hides_it(cli, server):
    server.respond = lambda call: error(400, "too long") if call.prompt.startswith("When") else None
    summary = cli.json(*small(), "--memory", planted("Paying"), *with_models(server))
    assert summary["errors"] == summary["by_category"]["temporal"]["n"] == 4


def test_python_gives_what_the_command_gives(cli, store_folder):
    options = {"histories": 2, "sessions": 4}
    summary = run(RunSpec(benchmark="synthetic", benchmark_options=options, repeat=2))
    assert summary["n"] == 2 * CASES_PER_HISTORY
    assert len(Store(store_folder).cases(summary["run_id"])) == 4 * CASES_PER_HISTORY
    assert summary["accuracy"] == cli.json(*small())["accuracy"]


@pytest.mark.parametrize("role", ["--memory", "--reader"])
def test_a_plug_in_that_exits_fails_its_cases(cli, role):
    assert cli.json(*small(1), role, planted("Exits"), expect=1)["errors"] == CASES_PER_HISTORY


@pytest.mark.parametrize("memory", ["bm25", "full-context", "hybrid", "best-local", "fast-local"])
def test_a_finished_history_is_freed_without_a_garbage_collection(cli, memory):
    def alive():
        return sum(type(each) in (Turn, Recalled, Chunk) for each in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = alive()
        cli.json(*small(3), "--preset" if "local" in memory else "--memory", memory)
        assert alive() <= before
    finally:
        gc.enable()


def test_facts_about_the_evidence_are_stored_with_each_case(cli, tmp_path):
    said = [("Ida", "Hello."), ("Ben", "My kayak is orange."), ("Ida", "Nice."), ("Ben", "Bye.")]
    turns = [
        {"speaker": who, "dia_id": f"D1:{n}", "text": text} for n, (who, text) in enumerate(said)
    ]
    asked = {"question": "What colour is the kayak?", "answer": "orange", "category": 4}
    conversation = {
        "sample_id": "one",
        "conversation": {"session_1": turns, "session_1_date_time": "2:00 pm on 3 March, 2021"},
        "qa": [asked | {"evidence": ["D1:1"]}] * 3,
    }
    (tmp_path / "data.json").write_text(json.dumps([conversation]))
    run_id = cli.json("run", "locomo", "--data", "data.json", "--reader", "none", "--sample", 1)[
        "run_id"
    ]
    case = Store().cases(run_id).iloc[0]
    assert (case["evidence_age"], case["evidence_role"]) == (0.5, "speaker 2")
    assert (case["history_turns"], case["history_tokens"], case["ingest_tokens"]) == (4, 12, 12)
    assert case["history_questions"] == 3
    best = Store().evidence(run_id, case["case_id"])["recalled"][0]
    assert (best["position"], best["speaker"]) == (1, "Ben")
