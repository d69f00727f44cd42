import json
from functools import cache
from pathlib import Path

import pytest

from recallboard import RunSpec, Session, Store
from recallboard_runner.benchmarks.selection import prepare
from recallboard_runner.contracts.benchmark import Case
from tests.support.fake_openai import error
from tests.support.small_runs import small, untimed_cases, with_models


@cache
def by_case(benchmark="synthetic", **settings):
    """Each case with the sessions that its memory gets."""
    run = prepare(RunSpec(benchmark=benchmark, reader="none", **settings))
    ids = {case.id for case in run.selection.cases}
    return {
        case.id: (case, [step for step in history.steps if isinstance(step, Session)])
        for history in run.histories(ids)
        for case in history.steps
        if isinstance(case, Case) and case.id in ids
    }


def turns(sessions):
    return [turn for session in sessions for turn in session.turns]


def tokens(sessions):
    return sum(len(turn.speaker) + len(turn.text) for turn in turns(sessions)) / 4


def test_a_shorter_history_keeps_the_evidence_and_the_order():
    whole, short = by_case(), by_case(history_tokens=300)
    assert short.keys() == whole.keys()
    for id, (case, sessions) in short.items():
        assert 200 < tokens(sessions) <= 300 < tokens(whole[id][1])
        assert set(case.gold.turn_ids) <= {turn.id for turn in turns(sessions)}
        assert sessions == [each for each in whole[id][1] if each in sessions]


def test_a_longer_history_borrows_only_from_strangers():
    whole, long = by_case(), by_case(history_tokens=3000)
    for id, (_, sessions) in long.items():
        own = whole[id][1]
        borrowed = turns(each for each in sessions if each not in own)
        assert 2700 <= tokens(sessions) <= 3000
        assert [each for each in sessions if each in own] == own
        assert {turn.speaker for turn in borrowed}.isdisjoint(turn.speaker for turn in turns(own))
        assert len({turn.id for turn in turns(sessions)}) == len(turns(sessions))
        dates = [each.date for each in sessions]
        assert dates == sorted(dates)


@pytest.mark.parametrize("length", [300, 3000])
def test_a_question_s_history_does_not_depend_on_the_sample(length):
    every = by_case(history_tokens=length)
    assert all(every[id] == each for id, each in by_case(history_tokens=length, sample=7).items())


def chats(*, evidence):
    """Two users, who could answer each other's question."""
    Path("data").mkdir()
    said = [
        {"user_id": user, "conversation_id": f"{user}{n}", "id": f"{user}{n}", "role": "user"}
        | {"content": f"I keep thing {n} in the {place}."}
        for user, place in (("a", "attic"), ("b", "barn"))
        for n in range(9)
    ]
    asked = {"user_id": "a", "question": "Where do I keep thing 1?", "answer": "attic"}
    Path("data/conversations.jsonl").write_text("\n".join(map(json.dumps, said)))
    Path("data/questions.jsonl").write_text(json.dumps(asked | evidence))
    return ["run", "custom", "--data", "data", "--history-tokens"]


def test_one_user_s_chats_are_not_lent_to_another(cli):
    message = cli(*chats(evidence={"evidence": "a1"}), 120, expect=2).stderr
    assert "contradict" in message
    most = message.split("--history-tokens ")[1].rstrip(".\n")
    assert cli.json("run", "custom", "--data", "data", "--history-tokens", most)["n"] == 1


def test_a_history_is_not_shortened_if_its_evidence_is_unknown(cli):
    assert "name no evidence" in cli(*chats(evidence={}), 20, expect=2).stderr


def test_a_benchmark_of_ordered_steps_is_not_resized(cli):
    assert "order of its steps" in cli("run", "probes", "--history-tokens", 50, expect=2).stderr


def test_evidence_that_is_longer_than_the_length_stays_and_the_run_says_so(cli):
    summary = cli.json(*small(1), "--memory", "oracle", "--reader", "none", "--history-tokens", 5)
    assert summary["recall"]["10"] == 1
    assert "16 of 18 questions have histories of over 5 tokens" in " ".join(summary["warnings"])


def test_lengths_are_paired_by_their_original_histories_but_rank_apart(cli):
    whole, short = (cli.json(*small(6, 10), *flag) for flag in ([], ["--history-tokens", 300]))
    assert short["case_set"] == whole["case_set"]
    assert short["group"] != whole["group"]
    assert Store().cases(short["run_id"])["cluster_id"].nunique() == 6
    assert cli.json("compare", whole["run_id"], short["run_id"])["n"] == whole["n"]


def test_a_resized_run_resumes_on_the_same_histories(cli, server, store_folder):
    arguments = [*small(1, 10), *with_models(server), "--history-tokens", 300, "--no-cache"]
    whole = untimed_cases(store_folder, cli.json(*arguments)["run_id"])
    server.respond = lambda call: error(503, "down") if "Question: When" in call.prompt else None
    run_id = cli.json(*arguments, "--retries", 0, expect=1)["run_id"]
    server.respond = lambda call: None
    cli("resume", run_id)
    assert untimed_cases(store_folder, run_id).equals(whole)


def test_locomo_borrows_nothing_from_a_conversation_with_another_john(public_data):
    data = public_data / "locomo" / "locomo10.json"
    for _, sessions in by_case("locomo", data=data, history_tokens=64_000, sample=30).values():
        own = {turn.speaker for each in sessions if "/" not in each.id for turn in each.turns}
        assert own.isdisjoint(turn.speaker for turn in turns(s for s in sessions if "/" in s.id))
        assert 0.9 * 64_000 <= tokens(sessions) <= 64_000
