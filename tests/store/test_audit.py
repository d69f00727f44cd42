import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from recallboard import InputError, Store
from recallboard_store.audit.annotations import Erratum, remove_errata, save_errata
from recallboard_store.audit.labels import write_labels
from recallboard_store.audit.probes import Probe, save_probes
from recallboard_store.store import open_run
from tests.support.stored_runs import case, cases, write_run


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "store")
    write_run(store, "a", cases([1] * 160 + [0] * 40))
    return store


def probe(store, run, verdicts, kind="specific", **fields):
    probes = [
        Probe(
            case_id=f"q{at}",
            category=("even", "odd")[at % 2],
            kind=kind,
            answer="x",
            accepted=v,
            **fields,
        )
        for at, v in enumerate(verdicts)
    ]
    save_probes(open_run(store, run), probes, "rules")


def test_probes_speak_for_the_same_judge_and_benchmark_only(store):
    write_run(store, "same", cases([1]))
    write_run(store, "other-judge", cases([1]), judge_id="other")
    write_run(store, "other-benchmark", cases([1]), benchmark="other")
    probe(store, "a", [True, False, False, False, None])
    probe(store, "a", [True, False], "paraphrase", known_right=True)
    assert {row["name"]: row["judge_fpr"] for row in store.ranked()} == {
        "a": 0.25,
        "same": 0.25,
        "other-judge": None,
        "other-benchmark": None,
    }
    summary = store.summary("same")
    assert (summary["judge_fnr"], summary["judge_audit"]["fpr"]["errors"]) == (0.5, 1)
    assert summary["by_category"]["even"]["judge_fpr"] == 0.5
    assert store.ranked("quiz", categories=["odd"])[0]["judge_fpr"] == 0


def test_unknown_judges_share_no_probes(store):
    for name in ("x", "y"):
        write_run(store, name, cases([1]), judge_id=None)
    probe(store, "x", [True])
    assert (store.summary("x")["judge_fpr"], store.summary("y")["judge_fpr"]) == (1, None)


def test_none_of_100_accepted_keeps_an_interval_and_probing_again_adds_nothing(store):
    probe(store, "a", [False] * 100)
    probe(store, "a", [False] * 50)
    rate = store.summary("a")["judge_audit"]["fpr"]
    assert (rate["rate"], rate["n"], len(store.probes("a"))) == (0, 100, 100)
    assert rate["ci"] == pytest.approx([0, 0.037], abs=5e-4)


def test_probes_and_labels_leave_the_run_alone_and_travel_with_it(store, tmp_path):
    before = {path: path.read_bytes() for path in (store.path / "a").iterdir()}
    probe(store, "a", [True, False])
    store.label("a", "q199", "bad_key", "the date is off")
    assert all(path.read_bytes() == content for path, content in before.items())
    shutil.copytree(store.path / "a", tmp_path / "other" / "copy")
    other = Store(tmp_path / "other")
    summary = other.summary("copy")
    assert (summary["judge_fpr"], summary["causes"]["bad_key"]) == (0.5, 1)
    assert other.labels("copy")["note"].tolist() == ["the date is off"]


@pytest.mark.parametrize("content", ["{", "[]", '{"format_version": 1}', '{"format_version": 9}'])
def test_damaged_side_files_are_named_and_never_overwritten(store, content):
    probe(store, "a", [True])
    store.label("a", "q0", "right")
    for path in (store.path / "a" / "audit").glob("*.json"):
        path.write_text(content)
    [row] = store.ranked()
    assert (row["accuracy"], row["judge_fpr"]) == (0.8, None)
    assert "labels.json" in row["warnings"][0]
    assert "probes-" in row["warnings"][1]
    with pytest.raises(Exception, match=r"labels\.json"):
        store.label("a", "q1", "right")


def test_only_the_random_queue_corrects_accuracy(store):
    run = open_run(store, "a")
    queue = store.label_queue("a", 100)
    assert set(queue[0]) == {"case_id", "category", "question", "gold", "answer"}
    drawn = {each["case_id"] for each in queue}
    chosen = [f"q{at}" for at in range(160) if f"q{at}" not in drawn]
    write_labels(run, [(case_id, "wrong", "") for case_id in chosen[:40]])
    assert store.summary("a")["corrected_accuracy"] is None

    write_labels(run, [(case_id, None, "") for case_id in chosen])
    truly_right = {f"q{at}" for at in range(100)}
    write_labels(run, [(each, "right" if each in truly_right else "wrong", "") for each in drawn])
    summary = store.summary("a")
    low, high = summary["corrected"]["ci"]
    assert (summary["accuracy"], summary["corrected"]["n"]) == (0.8, 100)
    assert summary["corrected_accuracy"] == pytest.approx(0.5, abs=0.08)
    assert low < 0.5 < high < 0.7
    assert high - low > summary["ci"][1] - summary["ci"][0]
    assert store.label_queue("a")[0]["case_id"] not in drawn


def test_labels_written_at_once_are_all_kept(store):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda at: store.label("a", f"q{at}", "right"), range(12)))
    assert len(store.labels("a")) == 12


def test_bad_labels_change_nothing(store):
    run = open_run(store, "a")
    for change, message in ((("nope", "right", ""), "no case"), (("q1", "rihgt", ""), "'right'")):
        with pytest.raises(InputError, match=message):
            write_labels(run, [("q0", "right", ""), change])
    assert store.labels("a").empty


def test_errata_give_audited_accuracy_to_every_run_of_the_dataset(store):
    write_run(store, "import", cases([1] * 200), dataset_checksum=None)
    write_run(store, "other-data", cases([1] * 200), dataset_checksum="other")
    assert store.summary("a")["audited"] is None
    errata = [Erratum(case_id=f"q{at}") for at in range(150, 180)]
    save_errata(open_run(store, "a"), [*errata, Erratum(case_id="q199", bad_key=False)], "audit")
    summary = store.summary("a")
    assert (summary["accuracy"], summary["audited_accuracy"]) == (0.8, 150 / 170)
    assert summary["causes"] == {"bad_key": 20, "unknown": 20}
    assert summary["by_category"]["odd"]["audited"]["excluded"] == 15
    assert store.summary("import")["audited"]["n"] == 170
    assert store.summary("other-data")["audited"] is None
    assert remove_errata(open_run(store, "a"))
    assert store.summary("a")["audited"] is None


def test_errata_of_another_dataset_are_refused(store):
    with pytest.raises(InputError, match="No case id in audit"):
        save_errata(open_run(store, "a"), [Erratum(case_id="elsewhere")], "audit")


def test_agreement_counts_only_the_same_answers(store):
    rows = [
        *cases([1] * 140 + [0] * 58),
        case(198, True, answer="new"),
        case(199, None, status="error"),
    ]
    write_run(store, "b", rows, judge_id="strict")
    result = store.agreement("a", "b")
    assert [result[key] for key in ("both", "only_a", "only_b", "neither")] == [140, 20, 0, 38]
    assert result["kappa"] == pytest.approx(2 * 140 * 38 / (160 * 58 + 140 * 38))
    assert len(result["disputed"]) == 20
