"""What the first release stored must open, whole, in every later one."""

import shutil
from pathlib import Path

import pytest

from recallboard import Store, resume
from recallboard_store.publish import publish, recompute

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


def test_catalogue_runs_tags_and_a_rename_are_kept(tmp_path):
    store = Store(shutil.copytree(FIXTURE.with_name("format-1-350db8e"), tmp_path / "runs"))
    summaries = store.summaries() + store.summaries(archived=True)
    assert store.problems == {}
    assert {each["name"]: (each["n"], each["correct"]) for each in summaries} == {
        "renamed run": (12, 7),
        "by f1": (12, None),
        "Zep": (1540, 1194),
        "Zep (as published)": (1540, 1157),
        "Zep, run by MIRIX": (1540, 686),
        "Zep, run by MIRIX (as published)": (1540, 756),
    }
    assert [each["name"] for each in store.summaries(archived=True)] == ["Zep (as published)"]
    assert store.manifest("renamed run")["run_tags"] == {"team": "search", "branch": "main"}
    published = store.summary("Zep, run by MIRIX")["published"]
    assert (published["run_by"], published["by_rival"]) == ("MIRIX", True)
    assert "disputes" in published["note"]


def test_its_runs_can_be_diagnosed(store):
    hits = store.diagnose("complete")["slots"]["hits"]
    assert hits["gold"] == pytest.approx(1 / 3)
    # Its evidence names no sessions.
    assert (hits["neighbour"], hits["right_session"]) == (None, None)


@pytest.mark.parametrize("fixture", [FIXTURE, FIXTURE.with_name("format-1-350db8e")])
def test_its_runs_can_be_published_and_recomputed(fixture, tmp_path):
    store, results = Store(shutil.copytree(fixture, tmp_path / "runs")), tmp_path / "results"
    published = publish(store, [], results, bundle=lambda _: {"bundle.json": b"{}"})["published"]
    assert len(published) >= 3
    assert [recompute(results / run)[1] for run in published] == [[]] * len(published)
