"""A page says only what the run recorded."""

import re

import pytest

from recallboard import Store
from recallboard_store.format.records import CallRecord, EvidenceItem, EvidenceRecord
from tests.support.downloads import page_with_downloads
from tests.support.pages import Page
from tests.support.stored_runs import case, cases, write_run

GOLD = [EvidenceItem(text="The fact.", turn_ids=["t1"], gold=True)]


@pytest.fixture
def store(store_folder):
    return Store(store_folder)


def case_text(store, items=(), **fields):
    evidence = EvidenceRecord(case_id="q0", recalled=list(items), gold_evidence=GOLD)
    write_run(store, "only", [case(0, **{"gold_turns": 1, **fields})], [evidence])
    return Page(store.path, "cases?run=only&case=q0").text


def test_a_recall_that_was_not_recorded_is_not_called_a_miss(store):
    text = case_text(store)
    assert "Recalled memories Not recorded." in text
    assert "Missed" not in text


def test_an_empty_recall_misses_its_evidence(store):
    text = case_text(store, recalled=0, correct=False, gold_turns_recalled=0, turns_returned=0)
    assert "1 of 1 gold turn not recalled" in text


def test_a_cited_session_neither_finds_nor_misses_a_turn(store):
    items = [
        EvidenceItem(text="banana", session_ids=["s1"]),
        EvidenceItem(text="", turn_ids=["t2"]),
    ]
    text = case_text(store, items, session_only=1)
    assert "session s1" in text
    assert "Missed" not in text
    assert "✓ Gold evidence" not in text


def test_evidence_beyond_the_stored_part_of_a_recall_is_not_missed(store):
    assert "Missed" not in case_text(store, [EvidenceItem(text="The start")], gold_turns_recalled=1)


def test_a_case_that_never_reached_the_judge_is_not_rejected(store):
    text = case_text(store, correct=False, status="error", error="Timed out", answer=None)
    assert "Not judged" in text
    assert "Rejected" not in text


def test_runs_of_one_name_are_told_apart_in_the_verdict(store):
    for run_id, verdict in (("old-a1", 0), ("new-b2", 1)):
        write_run(store, "same", cases([verdict] * 30), run_id=run_id)
    page = Page(store.path, "compare?run=old-a1&run=new-b2")
    assert "same (b2) is better than same (a1)" in page.text


def test_agreement_says_how_many_answers_a_judge_failed_on(store):
    write_run(store, "first", cases([1] * 4))
    rows = [case(0), *(case(number, False, status="error", error="500") for number in (1, 2, 3))]
    write_run(store, "second", rows, judge_id="other", parent_run="first")
    assert "no verdict on 3 of 4 answers" in Page(store.path, "judge?run=first&tab=agreement").text


def test_calls_without_a_reply_are_shown_apart_from_the_known_spend(store):
    about = {"phase": "answer", "stage": "read", "model": "model"}
    calls = [
        CallRecord(call_id="a", paid_usd=0.5, usd=0.5, **about),
        CallRecord(call_id="b", budget_usd=0.25, error="stopped", **about),
    ]
    write_run(store, "only", cases([1]), calls=calls)
    for address in ("runs", "runs?run=only"):
        assert re.search(
            r"\$0.5000,? and at most \$0.2500 for 1 call", Page(store.path, address).text
        )


def test_a_table_without_rows_keeps_its_caveats(store):
    write_run(store, "only", cases([1, 0] * 10), warnings=["Half of it is missing."])
    text = Page(store.path, "cases?diagnose=1").text
    assert "No fact about the evidence stands out" in text
    assert "Half of it is missing." in text


def test_another_runs_answer_says_that_a_rival_ran_it(store):
    write_run(store, "mine", cases([1]))
    about = {"run_by": "Acme", "by_rival": True, "url": None}
    write_run(store, "theirs", cases([0]), origin="imported", published=about)
    page, files = page_with_downloads(store.path, "cases?run=mine&case=q0&tab=runs")
    assert "run by a rival" in page.rows("Other runs")[0][0]
    assert "run by a rival" in Page(store.path, "cases?run=theirs&case=q0").text
    for kind in ("csv", "markdown"):
        assert b"run by a rival" in files[f"export_other-runs_{kind}"]()


def test_a_flip_in_an_edited_dataset_is_not_set_beside_another_questions_answer(store):
    def asked(*questions, right):
        return [
            case(n, right, history_id="h", question=each, gold=each, answer=f"{each} answered")
            for n, each in enumerate(questions)
        ]

    write_run(store, "ours", asked("Who?", right=True), run_id="old", dataset_checksum="a")
    write_run(store, "ours", asked("New?", "Who?", right=False), run_id="new", dataset_checksum="b")
    text = Page(store.path, "cases?run=new&since=old&case=q1").text
    assert "1 of 1" in text
    assert "Who? answered" in text
