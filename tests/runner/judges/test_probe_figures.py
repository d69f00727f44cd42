from pathlib import Path

import pytest

from recallboard import Store
from recallboard_runner.contracts import Query
from recallboard_runner.contracts.benchmark import Case, Gold
from recallboard_runner.judges.probes import WORDINGS, drafts, minimal_pairs
from recallboard_runner.judges.rules import contains
from recallboard_store.audit.probes import Probe, probe_figures, save_probes
from recallboard_store.store import open_run
from tests.support.stored_runs import case, write_run


@pytest.mark.parametrize("column", ["history_id", "cluster_id"])
def test_errors_that_come_from_one_history_give_a_wide_interval(tmp_path, column):
    def interval(accepts):
        store = Store(tmp_path / str(accepts(1)))
        places = [{"history_id": f"own{at}", column: f"h{at // 40}"} for at in range(200)]
        write_run(store, "a", [case(at, 1, **place) for at, place in enumerate(places)])
        probes = [
            Probe(case_id=f"q{at}", category="all", kind="vague", answer="x", accepted=accepts(at))
            for at in range(200)
        ]
        save_probes(open_run(store, "a"), probes, "rules")
        found = store.summary("a")["judge_audit"]["fpr"]
        assert found["rate"] == 0.2
        return found["ci"]

    assert interval(lambda at: at % 5 == 0)[1] < 0.35
    assert interval(lambda at: at < 40)[1] > 0.6


def probed(passes):
    """The figures of a judge that is a function of the key and the answer."""
    keys = ["Bonn", "a tent", "14", "Rolf"]
    cases = [
        Case(key, Query(f"What is fact {at}?"), Gold(key, "any")) for at, key in enumerate(keys)
    ]
    graded = {key: (key, passes(key, key)) for key in keys}
    return probe_figures(
        [
            Probe(
                case_id=each.case.id,
                category=each.case.gold.category,
                kind=each.kind,
                answer=each.answer,
                accepted=passes(each.case.gold.answer, each.answer),
                known_right=each.known_right,
            )
            for each in drafts(cases, graded, 1000, 0)
        ]
    )


def test_a_judge_that_fails_long_openings_is_moved_by_wording():
    found = probed(lambda key, answer: answer.startswith(key))["wording"]
    assert found["by_wording"] == {"prefix": -1, "question restated": -0.5, "suffix": 0}
    assert (found["shift"], found["flipped"], found["n"]) == (1, 6, 12)


def test_a_judge_that_looks_for_the_key_fails_the_pairs_and_keeps_its_error_rates():
    found = probed(lambda key, answer: contains(answer, key))
    assert found["wording"]["shift"] == found["fpr"]["rate"] == 0
    assert found["pairs"]["n"] >= 300
    assert found["pairs"]["rate"] < 0.3
    assert len(found["pairs"]["by_kind"]) == 5
    assert set(found["by_kind"]) == {"specific", "vague", "swapped", "paraphrase"}


def test_a_pair_counts_only_if_both_halves_are_right():
    right = {(half.case.gold.answer, half.answer) for half, _ in minimal_pairs("any")}
    assert probed(lambda *given: given in right)["pairs"]["rate"] == 1
    assert probed(lambda *given: True)["pairs"]["rate"] == 0


def test_no_pair_or_wording_of_the_probes_is_among_the_training_examples():
    folder = Path(__file__).parents[3] / "scripts/judge_training"
    fitted = "".join(
        path.read_text("utf-8") for path in [*folder.glob("*/*.txt"), folder / "wording.py"]
    )
    answers = [half.answer for pair in minimal_pairs("any") for half in pair]
    forms = [form.replace("{answer}", "").strip() for each in WORDINGS.values() for form in each]
    assert "{notA}" in fitted
    assert [each for each in answers + forms if each in fitted] == []
