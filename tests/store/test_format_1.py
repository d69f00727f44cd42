"""What the first release stored must open, whole, in every later one."""

import shutil
from pathlib import Path

import pytest

from recallboard_runner import resume
from recallboard_store import Store

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1"


@pytest.fixture
def store(tmp_path):
    return Store(shutil.copytree(FIXTURE, tmp_path / "runs"))


def test_every_run_opens_with_its_figures(store):
    summaries = store.summaries() + store.summaries(archived=True)
    assert store.problems == {}
    assert {each["name"]: (each["status"], each["n"], each["correct"]) for each in summaries} == {
        "complete": ("complete", 12, 3),
        "rejudged": ("complete", 12, 0),
        "imported": ("complete", 3, 2),
        "killed": ("incomplete", 8, 0),
        "archived": ("complete", 6, None),
    }
    assert [each["name"] for each in store.summaries(archived=True)] == ["archived"]
    assert store.summary("archived")["recall"] == {"1": 0.6, "3": 1.0}
    assert store.summary("rejudged")["parent_run"] == "complete"


def test_ledger_evidence_probes_labels_and_errata_are_kept(store):
    summary, cases = store.summary("complete"), store.cases("complete")
    assert len(cases) == 24
    assert summary["usd"] == pytest.approx(0.004854)
    assert summary["judge_fpr"] == pytest.approx(2 / 3)
    assert summary["audited_accuracy"] == pytest.approx(3 / 11)
    assert store.calls("complete")["listed"].sum() == 48
    assert list(store.labels("complete")["note"]) == ["A label for the fixture"]
    evidence = store.evidence("complete", cases["case_id"][0], repeat=1)
    assert evidence["recalled"][0]["text"] in evidence["prompt"]
    assert store.sql("SELECT count(*) AS n FROM cases")["n"][0] == 24 + 24 + 3 + 8


def test_a_killed_run_resumes(store):
    assert store.summary("killed")["pending"] == 5
    resumed = resume("killed", store.path)
    assert (resumed["status"], resumed["n"], resumed["pending"]) == ("complete", 8, 0)
