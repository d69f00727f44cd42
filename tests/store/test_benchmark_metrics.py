import pytest

from recallboard import Store
from recallboard_store.format.records import CaseRecord
from tests.support.stored_runs import write_run


@pytest.fixture
def stored(tmp_path):
    def run(*rows):
        records = [
            CaseRecord(
                **{"case_id": f"c{at}", "history_id": "h", "category": "any", "status": "ok", **row}
            )
            for at, row in enumerate(rows)
        ]
        store = Store(tmp_path)
        write_run(store, "run", records)
        return store

    return run


def test_names_choose_how_values_are_combined(stored):
    store = stored(
        {"metrics": {"w": 1, "w:weight": 3, "macro/a": 1, "best|a": 1, "best|b": 0}},
        {"metrics": {"w": 0, "w:weight": 1, "macro/a": 1, "best|a": 0, "best|b": 0}},
        {"metrics": {"macro/b": 0, "same": 1, "same_valid": 1}},
    )
    assert store.summary("run")["metrics"] == {"w": 0.75, "macro": 0.5, "best": 0.5, "same": 1}


def test_an_average_with_an_unsupported_group_is_not_supported(stored):
    store = stored(
        {"metrics": {"macro/a": 1}},
        {"metrics": {"macro/b": 0, "extraction_recall": 0}, "status": "unsupported"},
    )
    assert set(store.summary("run")["metrics"].values()) == {None}


def test_longmemeval_has_its_task_average_and_abstention_accuracy(stored):
    store = stored(
        {"category": "multi-session", "correct": True},
        {"category": "multi-session", "correct": True, "unanswerable": True},
        {"category": "multi-session", "status": "error", "unanswerable": True},
        {"category": "knowledge-update", "correct": False},
    )
    assert store.summary("run")["metrics"] == pytest.approx(
        {"task_averaged_accuracy": 1 / 3, "abstention_accuracy": 1 / 2}
    )


def test_confusion_counts_failures_too(stored):
    store = stored(
        {"category": "none", "tags": {"action": "verify"}},
        {"category": "none", "status": "error"},
        {"category": "replay", "tags": {"action": "replay"}},
    )
    matrix = store.summary("run")["confusion"]
    assert matrix["counts"]["none"] == {
        "replay": 0,
        "restore": 0,
        "verify": 1,
        "none": 0,
        "failed": 1,
    }
    assert matrix["counts"]["replay"]["replay"] == 1
    assert matrix["best_constant"] == "none"


def test_other_runs_have_no_confusion(stored):
    assert stored({"category": "none", "correct": True}).summary("run")["confusion"] is None
