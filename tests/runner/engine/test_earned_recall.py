from pathlib import Path

import pytest

from recallboard import Recalled, RunSpec, Session, Store, Turn, run
from recallboard_runner.run.answer_key import Citations

PLUG_INS = Path(__file__).with_name("odd_plug_ins.py")


def cases_of(store, style, **fields):
    spec = RunSpec(
        benchmark="synthetic",
        benchmark_options={"histories": 1, "sessions": 4},
        memory=f"{PLUG_INS}:Citing",
        memory_options={"style": style},
        top_k=1000,
        bootstrap_resamples=100,
        **fields,
    )
    cases = Store(store).cases(run(spec, store)["run_id"])
    return cases[cases["gold_turns"] > 0]


@pytest.mark.parametrize("style", ["turns", "session", "reflowed", "turns by session"])
def test_quoted_turns_are_earned_whatever_is_cited(tmp_path, style):
    cases = cases_of(tmp_path, style)
    assert set(cases["session_only"]) == {0}
    assert list(cases["turn_ranks"].map(len)) == list(cases["gold_turns"])
    assert list(cases["gold_turns_in_prompt"]) == list(cases["gold_turns"])


@pytest.mark.parametrize("style", ["summary", "summary by turns"])
def test_a_summary_earns_its_session_and_no_turn(tmp_path, style):
    cases = cases_of(tmp_path, style)
    assert set(cases["session_only"]) == {4}
    assert set(cases["turn_ranks"].map(len)) == {0}
    assert list(cases["session_ranks"].map(len)) == list(cases["gold_sessions"])
    assert cases[["gold_turns_recalled", "gold_turns_in_prompt"]].isna().all(axis=None)


def test_a_retold_turn_is_recalled_but_not_known_to_be_in_hand(tmp_path):
    cases = cases_of(tmp_path, "retold turns")
    assert list(cases["gold_turns_recalled"]) == list(cases["gold_turns"])
    assert cases["gold_turns_in_prompt"].isna().all()
    assert set(cases["gold_turns_cut"]) == {0}


def test_text_without_ids_is_in_hand_but_has_no_ranks(tmp_path):
    cases = cases_of(tmp_path, "unsourced")
    assert cases["turn_ranks"].isna().all()
    assert list(cases["gold_turns_in_prompt"]) == list(cases["gold_turns"])


def test_evidence_that_the_reader_left_out_is_counted_as_cut(tmp_path):
    cases = cases_of(tmp_path, "turns", reader=f"{PLUG_INS}:ReadsNothing")
    assert list(cases["gold_turns_cut"]) == list(cases["gold_turns"])
    assert set(cases["gold_turns_in_prompt"]) == {0}


@pytest.mark.parametrize(
    ("text", "turns", "session_only"),
    [
        ("Nothing was said of Oslo.", [], True),
        ("Ann: no", ["a"], False),
        ("他说我住在北京了", ["c"], False),
        ("They said no to it. " + "Then they talked at length. " * 9, ["a"], True),
    ],
)
def test_a_turn_is_held_as_whole_words(text, turns, session_only):
    said = {"a": "no", "b": "I live in Oslo.", "c": "我住在北京"}
    session = Session("s", [Turn(id, "Ann", words) for id, words in said.items()])
    citations = Citations()
    citations.register(session, session)
    citation = citations.of(Recalled(text, ["s", "never given"]))
    assert (citation.turn_ids, citation.session_only) == (turns, session_only)
