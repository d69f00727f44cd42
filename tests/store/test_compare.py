import json

import numpy as np
import pytest

from recallboard import InputError, Store
from tests.support.stored_runs import case, cases, write_run


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def test_difference_wins_losses_settings_and_flipped_cases(store):
    write_run(store, "a", cases([1] + [0] * 19), spec={"top_k": 5, "name": "a", "seed": 1})
    write_run(
        store, "b", cases([0] + [1] * 11 + [0] * 8), spec={"top_k": 9, "name": "b", "seed": 1}
    )
    result = json.loads(json.dumps(store.compare("a", "b"), allow_nan=False))
    assert [result[key] for key in ("difference", "wins", "losses", "ties")] == [0.5, 11, 1, 8]
    assert result["p_value"] == pytest.approx(26 / 4096)
    assert result["sentence"].startswith("b is better than a: accuracy +50.0 points")
    assert result["settings"] == {"top_k": {"a": 5, "b": 9}}
    assert result["flipped"][0] == {"case_id": "q0", "category": "even", "a": 1, "b": 0}
    assert (len(result["flipped"]), result["notes"]) == (12, [])
    odd = result["by_category"]["odd"]
    assert (odd["p_value"], odd["p_adjusted"], odd["verdict"]) == (2 / 64, 4 / 64, "undecided")
    assert store.compare("b", "a")["verdict"] == "worse"
    assert store.compare("a", "b", categories=["odd"])["n"] == 10


def test_five_histories_are_too_few(store):
    write_run(store, "a", cases([0] * 50, per_history=10))
    write_run(store, "b", cases([1] * 50, per_history=10))
    result = store.compare("a", "b")
    assert (result["verdict"], result["detectable"]) == ("too few histories to tell", None)


def test_identical_runs_keep_an_interval(store):
    write_run(store, "a", cases([1, 0] * 50))
    result = store.compare("a", "a")
    assert (result["difference"], result["p_value"], result["verdict"]) == (0, 1, "undecided")
    assert result["ci"] == pytest.approx([-0.037, 0.037], abs=5e-4)


def test_other_judges_and_case_sets_are_compared_on_shared_cases_and_said(store):
    write_run(store, "a", cases([1] * 10))
    rows = [*cases([1] * 6), case(6, None, status="error"), case(7, None, status="pending")]
    write_run(store, "b", rows, judge_id="other")
    result = store.compare("a", "b")
    assert (result["n"], result["losses"]) == (7, 1)
    notes = " ".join(result["notes"])
    for said in ("7 shared cases", "judges differ", "B is incomplete", "B has 1 failed case,"):
        assert said in notes


def test_the_coarser_histories_are_used_whichever_run_knows_them(store):
    write_run(store, "a", cases([0] * 40))
    write_run(store, "b", cases([1] * 40, per_history=20))
    assert store.compare("a", "b")["histories"] == store.compare("b", "a")["histories"] == 2


def test_the_same_ids_in_another_dataset_do_not_pair(store):
    write_run(store, "a", cases([1, 0]))
    write_run(store, "b", cases([1, 0], question="Something else?"), dataset_checksum="other")
    with pytest.raises(InputError, match="no finished case in common"):
        store.compare("a", "b")


def test_a_retrieval_only_run_is_compared_by_recall_at_the_shared_depth(store):
    found = {"gold_turns": 2, "recalled": 5, "turns_returned": 5}
    write_run(store, "a", cases([None] * 8, turn_ranks=[1], **found), primary="recall", top_k=5)
    write_run(store, "b", cases([0] * 8, turn_ranks=[2, 5], **found), top_k=20)
    result = store.compare("a", "b")
    assert (result["metric"], result["difference"]) == ("recall@5", 0.5)
    for metric, message in (
        ("accuracy", "retrieval only"),
        ("recall@9", "up to"),
        ("x", "Unknown"),
    ):
        with pytest.raises(InputError, match=message):
            store.compare("a", "b", metric=metric)


def test_variants_are_judged_against_the_base_together(store):
    for name, right in (("base", 20), ("up", 50), ("same", 22), ("down", 2)):
        write_run(store, name, cases([1] * right + [0] * (60 - right)))
    verdicts = [each["verdict"] for each in store.compare_all(["base", "up", "same", "down"])]
    assert verdicts == ["better", "undecided", "worse"]


def test_more_runs_never_strengthen_a_verdict(store):
    # A t-test calls this difference real, and the sign-flip test does not.
    rights = [5, 5, 5, 5, 5, 5, 5], [8, 8, 8, 8, 8, 4, 4], [1] * 7, [9] * 7
    for name, counts in zip("abcd", rights, strict=True):
        verdicts = np.concatenate([np.arange(10) < count for count in counts])
        write_run(store, name, cases(verdicts, per_history=10))
    alone = store.compare("a", "b")
    assert (store.compare_all(["a", "b"]), alone["verdict"]) == ([alone], "undecided")
    together = store.compare_all(["a", "b", "c", "d"])
    assert [each["verdict"] for each in together] == ["undecided", "worse", "better"]
    assert all(each["p_adjusted"] >= each["p_value"] for each in together)


@pytest.mark.parametrize(
    ("judge", "answer", "verdict"),
    [
        ("other", {}, "different judges"),
        ("other", {"answer": "new"}, "different judges"),
        (None, {}, "different judges"),
        (None, {"answer": "new"}, "worse"),
    ],
)
def test_different_judges_give_no_verdict_on_the_runs(store, judge, answer, verdict):
    write_run(store, "a", cases([1] * 20))
    write_run(store, "b", cases([0] * 20, **answer), judge_id=judge)
    result = store.compare("a", "b")
    assert {result["verdict"], result["by_category"]["odd"]["verdict"]} == {verdict}
    assert ("rejudge" in result["sentence"]) == result["judges_differ"] == (verdict != "worse")


def test_a_flipped_case_shows_the_answer_that_is_typical_of_its_repeats(store):
    def repeats(*verdicts):
        return [case(0, each, repeat=at, answer=f"try {at}") for at, each in enumerate(verdicts)]

    write_run(store, "a", repeats(1, 0, 0))
    write_run(store, "b", repeats(0, 0, 1, 1, 1))
    [result] = store.compare_all(["a", "b"], texts=True)
    [flipped] = result["flipped"]
    assert [flipped[key] for key in ("answer_a", "answer_b", "repeat_b")] == ["try 1", "try 2", 2]
