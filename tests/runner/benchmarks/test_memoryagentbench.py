import json
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recallboard_runner.benchmarks import memoryagentbench as contexts
from recallboard_runner.benchmarks.records import Node
from recallboard_runner.contracts import Query
from recallboard_runner.contracts.benchmark import Case, Gold, Response, UnreadableVerdictError
from recallboard_store.errors import InputError
from tests.support import benchmark_files as files
from tests.support.benchmark_files import benchmark, cases_of, judged, sessions_of, turns_of

BENCH = benchmark("memoryagentbench")


@pytest.fixture
def history(tmp_path):
    return {each.id: each for each in BENCH.histories(files.agent_bench_folder(tmp_path))}


@pytest.fixture
def case(history):
    return {case.id: case for each in history.values() for case in cases_of(each)}


def test_rows_that_share_a_context_share_a_history(history, case):
    shared = history["factconsolidation_mh_6k"]
    assert len(cases_of(shared)) == 2
    assert [each.query.max_answer_tokens for each in cases_of(shared)] == [10, 10]
    assert len({each.query.instructions for each in cases_of(shared)}) == 1
    assert len(history) == 9
    assert len(case) == 11  # Two rows have the same qa_pair_id.


def test_each_context_is_cut_where_its_items_end(history):
    def texts(name):
        return [turn.text for turn in turns_of(history[name])]

    assert texts("factconsolidation_mh_6k")[2] == "1. The mill is in Lille."
    assert texts("icl_nlu") == ["wake me\nlabel: 43", "play jazz\nlabel: 7"]
    assert texts("ruler_qa1_197K") == ["The tower is tall. It is red."]
    assert texts("longmemeval_s*") == ["I ran 5 km."]
    assert sessions_of(history["longmemeval_s*"])[0].date == datetime(2023, 5, 20, 2, 21)


@given(
    st.lists(st.sampled_from(["Go. ", "\n", "label: 4\n", "so " * 6000, "a?” "]), max_size=8),
    st.sampled_from(["prose", "lines", "examples"]),
    st.sampled_from([None, 1, 4096]),
)
def test_cutting_loses_nothing_and_keeps_the_order(parts, layout, tokens):
    sessions = list(contexts._sessions(Node("".join(parts), "context"), layout, tokens))
    texts = [turn.text for session in sessions for turn in session.turns]
    assert " ".join(texts).split() == "".join(parts).split()
    assert all(sum(len(turn.text) for turn in each.turns) <= 4 * 4096 for each in sessions)


@pytest.mark.parametrize(
    ("source", "output", "corrected", "upstream"),
    [
        ("factconsolidation_sh_6k", "Hmm.\nIn LILLE!", 1, 1),
        ("factconsolidation_sh_6k", "Ghent", 0, 0),
        ("eventqa_full", "So:\nAnswer: Ana left", 1, 1),
        ("eventqa_full", "Ana rose\nAna left", 0, 0),
        ("icl_nlu", "43\nbecause", 1, 1),
        ("icl_nlu", "label: 43", 1, 0),
        ("icl_nlu", "label: 143", 0, 0),
        ("detective_qa", '{"answer": "A. cook", "reasoning": "She lied."}', 1, 0),
        ("detective_qa", "A. cook or B. maid", 0, 0),
        ("recsys_redial_full", "Try:\n1. Dust Raod (1961)\n2. Snow\n3. iron spur", 1, 1),
        ("recsys_redial_full", "Snow, Rain, Hail, Mist, Dust Road, Iron Spur", 0.5, 0.5),
        ("recsys_redial_full", "", 0, 0),
    ],
)
def test_scorers_that_need_no_model(case, source, output, corrected, upstream):
    asked = case[f"{source}_no0"]
    assert judged(BENCH, asked, [], output)[0].score == corrected
    official = benchmark("memoryagentbench", scoring="upstream")
    assert official.grade(asked, Response(output)).score == upstream


@pytest.mark.parametrize(
    ("gold", "output", "corrected"),
    [
        ("no", "Not mentioned in the conversations.", 0),
        ("no", "No information is given.", 0),
        ("no", "I do not know.", 0),
        ("Iran", "Tirana", 0),
        ("no", "No, he was not.", 1),
        ("Lille", "The year is not stated. The town is Lille.", 1),
    ],
)
def test_only_the_official_rule_finds_answers_in_other_words_and_refusals(gold, output, corrected):
    asked = Case("q", Query("?"), Gold(gold, "ruler_qa2_421K"))
    assert BENCH.grade(asked, Response(output)).score == corrected
    assert benchmark("memoryagentbench", scoring="upstream").grade(asked, Response(output)).score


def test_chat_questions_are_judged_by_longmemevals_rules(case):
    verdict, prompts = judged(BENCH, case["longmemeval_s*_no0"], ["yes"], "9 days")
    assert verdict.metrics == {"judged_accuracy": 1, "accurate_retrieval/chats": 1}
    assert "off by one" in prompts[0]
    verdict, prompts = judged(BENCH, case["longmemeval_s*_no1"], ["no"], "2 km")
    assert not verdict.correct
    assert "cannot be answered" in prompts[0]


@pytest.mark.parametrize(
    ("replies", "score"),
    [(["yes", "1, 3, 3", "1 2 3"], 2 / 3), (["no", "1,2", "1"], 0), (["yes", "none", "none"], 0)],
)
def test_summary_f1(case, replies, score):
    summary = "Mr. Oak came. He stayed!\nHe left."
    verdict, _ = judged(BENCH, case["infbench_sum_eng_shots2_no0"], replies, summary)
    assert verdict.score == pytest.approx(score)


def test_a_summary_takes_one_round_of_a_batch_job(case):
    summary = case["infbench_sum_eng_shots2_no0"]
    assert files.calls_in_first_round(BENCH, summary, Response("He came.")) == 3


def test_a_key_point_that_does_not_exist_is_a_judge_error(case):
    with pytest.raises(UnreadableVerdictError):
        judged(BENCH, case["infbench_sum_eng_shots2_no0"], ["yes", "1, 5", "1"], "He came.")


def test_what_cannot_be_scored_is_not_supported(tmp_path, case):
    (tmp_path / "entity2id.json").unlink()
    for source in ("longmemeval_s*", "infbench_sum_eng_shots2", "recsys_redial_full"):
        assert not BENCH.grade(case[f"{source}_no0"], Response("10")).supported


@pytest.mark.parametrize(
    ("source", "answers", "message"),
    [("riddles", [["a"], ["b"]], "no scorer"), ("icl_x", [["a"]], "one answer for each")],
)
def test_faulty_rows_are_named(tmp_path, source, answers, message):
    row = files.agent_bench_row(source, "Text.", ["A?", "B?"], answers)
    with pytest.raises(InputError, match=f"record 1.*{message}"):
        list(BENCH.histories(files.write_json(tmp_path / "rows.json", [row])))


def test_the_real_split_and_its_stored_answers(public_data):
    histories = list(BENCH.histories(public_data / "memoryagentbench"))
    facts = [sum(turn.text[0].isdigit() for turn in turns_of(each)) for each in histories]
    assert facts == [455, 2310, 4580, 18332]
    cases = {case.id: case for each in histories for case in cases_of(each)}
    assert len(cases) == 800

    stored = public_data / "results/memoryagentbench/nous_conflict_resolution_n320.jsonl"
    rows = [json.loads(line) for line in stored.read_text(encoding="utf-8").splitlines()]
    ours = [BENCH.grade(cases[row["qa_pair_id"]], Response(row["answer"])).correct for row in rows]
    assert (sum(ours), len(ours)) == (232, 320)
    assert ours == [row["correct"] for row in rows]
