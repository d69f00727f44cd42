import json

import pytest

import recallboard
from recallboard import InputError, Store
from recallboard_store.gate import Baseline, gate
from recallboard_store.store import open_run
from tests.support.stored_runs import case, cases, write_run

VERDICTS = [1] * 30 + [0] * 10


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


def baseline_of(store, rows, **fields):
    write_run(store, "base", rows, seed=1, **fields)
    path = store.path.parent / "baseline.json"
    Baseline.of(open_run(store, "base"), store.summary("base")).save(path)
    return Baseline.load(path)


@pytest.fixture
def baseline(store):
    rows = cases(VERDICTS, latency_ms=100.0)
    return baseline_of(store, rows + cases(VERDICTS, latency_ms=100.0, repeat=1))


def statuses(store, rows, baseline=None, floors=(), ceilings=(), **fields):
    run = open_run(store, write_run(store, "new", rows, **fields))
    limits = {"floors": dict(floors), "ceilings": dict(ceilings)}
    result = gate(run, store.summary("new"), baseline=baseline, **limits)
    found = {check["check"]: check["status"] for check in result["checks"]}
    assert result["passed"] == ("fail" not in found.values())
    return found


def test_floors_and_ceilings_and_an_unknown_figure_fails(store):
    floors = {"accuracy": 0.75, "odd:accuracy": 0.8, "lenient": 1}
    rows = cases(VERDICTS, metrics={"lenient": 1.0})
    assert statuses(store, rows, floors=floors, ceilings={"errors": 0, "usd": 1}) == {
        "complete": "pass",
        "min accuracy": "pass",
        "min odd:accuracy": "fail",
        "min lenient": "pass",
        "max errors": "pass",
        "max usd": "fail",
    }


@pytest.mark.parametrize(
    ("name", "limit", "message"),
    [("acuracy", 0.5, "'accuracy'"), ("od:accuracy", 0.5, "'odd'"), ("accuracy", 80, "80%")],
)
def test_a_mistyped_limit_is_refused(store, name, limit, message):
    with pytest.raises(InputError, match=message):
        statuses(store, cases(VERDICTS), floors={name: limit})


def test_an_unfinished_run_fails(store):
    assert statuses(store, [case(0), case(1, None, status="pending")]) == {"complete": "fail"}


@pytest.mark.parametrize(("right", "status"), [(40, "pass"), (25, "warn"), (24, "fail")])
def test_only_a_significant_drop_fails(store, baseline, right, status):
    rows = cases([1] * right + [0] * (40 - right), latency_ms=100.0)
    assert statuses(store, rows, baseline)["paired drop"] == status


def test_leaving_cases_out_is_no_way_through(store, baseline):
    assert statuses(store, cases([1] * 30), baseline)["paired drop"] == "fail"


@pytest.mark.parametrize(
    ("size", "per_history", "lost", "status"),
    [
        (40, 10, 40, "fail"),
        (3, 1, 3, "fail"),
        (12, 4, 4, "fail"),
        (90, 30, 6, "fail"),
        (90, 30, 2, "warn"),
        (90, 30, 0, "pass"),
        # One history of ten loses everything.
        (300, 30, 30, "fail"),
    ],
)
def test_with_few_histories_the_cases_decide(store, size, per_history, lost, status):
    baseline = baseline_of(store, cases([1] * size, per_history=per_history))
    rows = cases([0] * lost + [1] * (size - lost), per_history=per_history)
    assert statuses(store, rows, baseline)["paired drop"] == status


def with_errors(*numbers):
    rows = cases(VERDICTS)
    for number in numbers:
        rows[number] = case(number, None, status="error", error="down")
    return rows


@pytest.mark.parametrize(
    ("failed", "ceilings", "status"),
    [((39,), {}, None), ((38,), {}, "fail"), ((0, 39), {}, "fail"), ((38,), {"errors": 1}, None)],
)
def test_new_errors_fail_unless_a_ceiling_allows_them(store, failed, ceilings, status):
    baseline = baseline_of(store, with_errors(39))
    assert statuses(store, with_errors(*failed), baseline, (), ceilings).get("errors") == status


def test_a_run_with_errors_is_not_saved_as_a_baseline(store, tmp_path):
    write_run(store, "broken", with_errors(0))
    path = tmp_path / "baseline.json"
    assert not recallboard.gate("broken", store.path, save_baseline=path)["passed"]
    assert not path.exists()
    assert recallboard.gate("broken", store.path, save_baseline=path, max={"errors": 1})["passed"]
    assert Baseline.load(path).errors == ["q0"]


@pytest.mark.parametrize(
    ("ms", "status"), [(110, "pass"), (111, "warn"), (125, "warn"), (126, "fail")]
)
def test_latency_warns_then_fails(store, baseline, ms, status):
    assert statuses(store, cases(VERDICTS, latency_ms=float(ms)), baseline)["latency"] == status


def test_replayed_timings_warn(store, baseline):
    rows = cases(VERDICTS, latency_ms=100.0, cached=True)
    assert statuses(store, rows, baseline)["latency"] == "warn"


def test_a_one_off_latency_is_no_baseline(store):
    baseline = baseline_of(store, cases(VERDICTS, latency_ms=100.0))
    assert statuses(store, cases(VERDICTS, latency_ms=900.0), baseline)["latency"] == "warn"


@pytest.mark.parametrize("field", ["judge_id", "benchmark"])
def test_a_baseline_of_something_else_is_refused(store, baseline, field):
    with pytest.raises(InputError, match="is not the baseline's"):
        statuses(store, cases(VERDICTS), baseline, **{field: "other"})


def test_changed_data_is_compared_with_a_warning(store, baseline):
    assert statuses(store, cases(VERDICTS), baseline, dataset_checksum="b")["questions"] == "warn"


def test_a_baseline_without_hashes_of_questions_refuses_changed_data(store, baseline):
    baseline.questions = None
    with pytest.raises(InputError, match="is not the baseline's"):
        statuses(store, cases(VERDICTS), baseline, dataset_checksum="c")


def test_a_baseline_whose_numbers_became_text_reads_the_same(baseline, tmp_path):
    path = tmp_path / "baseline.json"
    path.write_text(json.dumps(json.loads(path.read_text(), parse_int=str, parse_float=str)))
    assert Baseline.load(path) == baseline


def test_baseline_files_hold_no_text_and_never_replace_other_files(baseline, tmp_path):
    assert "Question" not in (tmp_path / "baseline.json").read_text()
    notes = tmp_path / "notes.json"
    notes.write_text("{}")
    for act in (baseline.save, Baseline.load):
        with pytest.raises(InputError, match="not a baseline"):
            act(notes)
    assert notes.read_text() == "{}"
