from pathlib import Path

import pytest

from recallboard import Store
from tests.support.fake_openai import error
from tests.support.small_runs import small, untimed_cases, with_models

PLUG_INS = Path(__file__).with_name("odd_plug_ins.py")


def citing(style):
    return ["--memory", f"{PLUG_INS}:Citing", "--set", f"style={style}", "--top-k", 1000]


def test_memories_that_return_the_same_text_get_the_same_recall_in_a_budget(cli):
    found = []
    for memory in (citing("turns"), citing("session")):
        summary = cli.json(*small(1), *memory, "--reader", "none", "--context-tokens", 200)
        cases = Store().cases(summary["run_id"])
        assert cases["context_tokens"].between(199, 200).all()
        assert summary["retrieval_level"] != "session"
        assert not any("fewer" in warning for warning in summary["warnings"])
        found.append(cases["gold_turns_recalled"].sum())
    assert 0 < min(found) >= max(found) - 1
    assert max(found) < cases["gold_turns"].sum()


@pytest.mark.parametrize("flag", ["--context-tokens=100", "--set=reader.max_context_tokens=100"])
def test_a_history_that_does_not_fit_keeps_its_newest_part(cli, server, flag):
    def first_evidence(*flags):
        summary = cli.json(*small(1), "--memory", "full-context", *with_models(server), *flags)
        cases = Store().cases(summary["run_id"])
        return Store().evidence(summary["run_id"], cases["case_id"][0]), cases

    whole, _ = first_evidence()
    cut, cases = first_evidence(flag)
    newest = whole["recalled"][0]["text"][-400:].lstrip()
    assert cut["recalled"][0]["text"] == newest
    assert newest in cut["prompt"]
    assert cases["gold_turns_recalled"].sum() < cases["gold_turns"].sum()


def test_a_shortened_turn_is_not_credited(cli):
    oracle = [*small(1), "--memory", "oracle", "--reader", "none", "--context-tokens"]
    assert cli.json(*oracle, 2)["recall"]["10"] == 0
    assert cli.json(*oracle, 1000)["recall"]["10"] == 1


def test_the_reader_gets_the_cut_text_also_after_a_resume(cli, server, store_folder):
    arguments = [*small(1), *with_models(server), "--context-tokens", 25, "--no-cache"]
    whole = cli.json(*arguments)
    assert whole["name"] == "bm25 (25 tokens) + writer"
    evidence = Store().evidence(whole["run_id"], Store().cases(whole["run_id"])["case_id"][0])
    assert sum(len(item["text"]) for item in evidence["recalled"]) <= 100
    assert all(item["text"] in evidence["prompt"] for item in evidence["recalled"])
    server.respond = lambda call: error(503, "down") if "Question: Wh" in call.prompt else None
    run_id = cli.json(*arguments, "--retries", 0, expect=1)["run_id"]
    server.respond = lambda call: None
    cli("resume", run_id)
    assert untimed_cases(store_folder, run_id).equals(untimed_cases(store_folder, whole["run_id"]))


def test_a_method_seed_varies_the_memory_on_the_same_questions(cli):
    arguments = [*small(), "--memory", f"{PLUG_INS}:Shuffling", "--sample", 8]
    plain, zero = cli.json(*arguments), cli.json(*arguments, "--method-seed", 0)
    assert (plain["tags"]["seed"], zero["tags"]["seed"]) == ({"42": 8}, {"0": 8})
    assert plain["group"] == zero["group"]
    assert "method_seed" not in plain["config"]
    assert plain["spec_hash"] != zero["spec_hash"]


@pytest.mark.parametrize("flag", ["--context-tokens=0", "--tag=nothing", "--tag=api_key=abc"])
def test_bad_values_are_refused(cli, flag):
    assert cli(*small(), flag, expect=2).stderr.startswith("Error")
