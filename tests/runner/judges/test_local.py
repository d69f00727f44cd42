import asyncio
import hashlib
import os
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recallboard_runner.contracts import Query
from recallboard_runner.contracts.benchmark import Case, Gold, Response
from recallboard_runner.judges.local import MODEL_FILE, LocalJudge
from recallboard_runner.plugins.components import load_benchmark

WHEN, WHAT, COUNT = "When did Ida move?", "What did Ida buy?", "How many boats has Ida built?"


def judge(benchmark="locomo"):
    return LocalJudge(load_benchmark(benchmark))


def passes(question, gold, answer, benchmark="locomo"):
    return judge(benchmark).verdict(question, Gold(gold, "single-hop"), answer).correct


@pytest.mark.parametrize("benchmark", ["locomo", "longmemeval-s"])
@pytest.mark.parametrize(
    ("question", "gold", "right", "wrong"),
    [
        (WHEN, "4 March 2021", "Ida moved on March 4th, 2021.", "Ida moved on 19 October 2021."),
        (WHEN, "The week before 21 June 2023", "14 June 2023", "14 August 2023"),
        (WHAT, "a red kayak", "Ida bought red kayaks.", "Some kind of sports equipment"),
        (WHAT, "a red kayak", "It was a kayak, a red one.", "That is not mentioned."),
        (WHAT, "a tent", "She bought a tent.", "She did not buy a tent."),
        (WHAT, "a tent", "A tent.", ""),
        (COUNT, "3", "Ida has built three boats.", "Ida has built five boats."),
        (COUNT, "3", "3", "1 or 2 or 3 or 4"),
        (COUNT, "3", "I first counted 2, but it is 3.", "I first counted 3, but it is 2."),
        (WHAT, "a tent", "A tent.", "A bicycle, or maybe a tent, or maybe a stove"),
        (WHAT, "a tent", "A tent.", "Ida bought a bicycle; a tent; last Tuesday; her aunt; jazz"),
        ("Which plan won?", "Plan A", "Plan A won.", "Plan B won."),
        ("Where is Ida now?", "Bonn", "She left Graz for Bonn.", "She left Bonn for Graz."),
        ("Who paid Ida?", "Rolf", "Ida was paid by Rolf.", "Rolf was paid by Ida."),
    ],
)
def test_right_answers_pass_and_wrong_ones_fail(benchmark, question, gold, right, wrong):
    assert passes(question, gold, right, benchmark)
    assert not passes(question, gold, wrong, benchmark)


def test_a_question_without_an_answer_is_passed_by_declining():
    gold = Gold("a tent", "adversarial", unanswerable=True)
    answers = ["The chats say nothing about that.", "She bought a tent."]
    assert [judge().verdict(WHAT, gold, each).correct for each in answers] == [True, False]


def test_quotation_marks_do_not_move_a_verdict():
    titles = ["Inception", '"Inception"', "“Inception”"]
    found = judge().verdicts((WHAT, Gold(key, "any"), each) for key in titles for each in titles)
    assert found[0].correct
    assert found == [found[0]] * 9


def test_the_conclusion_of_a_huge_answer_is_read():
    musing = "Let me look at the next session. " * 100_000
    assert passes(WHAT, "a tent", f"{musing}Final answer: a tent.")
    assert not passes(WHAT, "a tent", f"{musing}Final answer: a stove.")


@pytest.mark.parametrize(
    ("gold", "supported"),
    [
        (Gold("The user would prefer quiet hotels.", "single-session-preference"), False),
        (Gold("Mentions the tent", "summary", details={"rubric": ["tent"]}), False),
        (Gold("北京", "any"), False),
        (Gold("Tromsø", "preference"), True),
    ],
)
def test_it_gives_no_verdict_on_what_it_cannot_read(gold, supported):
    assert judge("custom").verdict(WHAT, gold, gold.answer).supported is supported


def test_a_verdict_is_the_same_alone_among_others_and_in_a_run():
    local, gold = judge(), Gold("a red kayak", "any")
    answers = [(WHAT, gold, each) for each in ("a boat", "red " * 300, "a kayak", "a boat")]
    alone = [local.verdict(*each) for each in answers]
    assert local.verdicts(answers) == alone
    assert (
        asyncio.run(local.grade(Case("q", Query(WHAT), gold), Response("a boat"), None)) == alone[0]
    )


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux gives a thread its own priority")
def test_grading_gives_way_to_the_memory_that_is_being_timed(monkeypatch):
    before = os.nice(0)
    monkeypatch.setattr(LocalJudge, "verdict", lambda *_: os.nice(0))
    assert judge().verdicts([(WHAT, Gold("a tent", "any"), "a tent")]) == [min(before + 10, 19)]
    assert os.nice(0) == before


@settings(max_examples=25, deadline=None)
@given(*[st.text(st.sampled_from("ab 019.,:-\n*éx²\0\ud800😀"), max_size=40)] * 3)
def test_any_text_gets_a_verdict(question, gold, answer):
    assert judge().verdict(question, Gold(gold, "any"), answer).reply.startswith("Chance")


def test_the_id_names_the_weights_which_stay_small():
    content = MODEL_FILE.read_bytes()
    assert LocalJudge.id == f"local-{hashlib.sha256(content).hexdigest()[:6]}"
    assert len(content) <= 25_000_000
