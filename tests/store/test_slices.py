"""Many runs in one query give what each gives alone."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recallboard import Store, StoreError
from recallboard_store import index
from recallboard_store.metrics import batches
from tests.support.made_up_store import made_up_store
from tests.support.stored_runs import case, cases, write_run


def afresh(store):
    index._remembered.clear()
    shutil.rmtree(store.path / ".cache", ignore_errors=True)
    return store


def flat(value, key=""):
    if not isinstance(value, dict | list):
        return {key: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: leaf for at, each in items for name, leaf in flat(each, f"{key}.{at}").items()}


@pytest.fixture
def store(tmp_path):
    # Brackets and quotes mean something in a pattern and in SQL, and DuckDB reads `a=b` as data.
    return made_up_store(tmp_path / "it's [new]" / "category=other", 4)


def test_files_in_a_batch_give_what_checked_rows_give(store, monkeypatch):
    rows = cases([1, 0, 1, 1], per_history=2) + cases(
        [1, 1, 0, 1], per_history=2, repeat=1, answer="b"
    )
    write_run(store, "repeated", rows)
    write_run(store, "repeated again", rows)
    with monkeypatch.context() as patch:
        patch.setattr("recallboard_store.metrics.summary.Cases", None)
        together = store.summaries()
    assert len(together) == 6
    monkeypatch.setattr(index.StoredRun, "is_as_written", lambda run: False)
    assert flat(afresh(store).summaries()) == pytest.approx(flat(together))


def test_a_brief_listing_has_the_figures_and_serious_findings_of_a_full_one(store):
    write_run(store, "refusing", cases([1] * 20, answer="I don't know."))
    twice = [case(at, at % 2, question="Same?", gold="a", answer="b") for at in range(4)]
    write_run(store, "fickle", twice)
    brief = store.ranked(brief=True)
    full = store.ranked()
    assert sum(bool(run["findings"]) for run in brief) == 2
    for short, whole in zip(brief, full, strict=True):
        assert (short["by_category"], bool(whole["by_category"])) == ({}, True)
        for key in ("by_category", "causes", "stages", "retrieval"):
            del short[key], whole[key]
        assert flat(short) == pytest.approx(flat(whole))


def test_one_flipped_bit_is_found_and_costs_no_other_run(store):
    path = store.path / "run-1" / "cases.parquet"
    with pq.ParquetFile(path) as file:
        columns = map(file.metadata.row_group(0).column, range(file.metadata.num_columns))
        times = next(each for each in columns if each.path_in_schema == "latency_ms")
    content = bytearray(path.read_bytes())
    content[times.dictionary_page_offset + 100] ^= 1
    path.write_bytes(content)
    assert (len(store.ranked(brief=True)), list(store.problems)) == (3, ["run-1"])


def test_older_runs_without_a_column_are_read_with_newer_ones(store, monkeypatch):
    monkeypatch.setattr(batches, "_MOST_CHECKED", 0)
    before = [run["correct"] for run in store.summaries()]
    for run in ("run-0", "run-1"):
        manifest = store.path / run / "manifest.json"
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"table_checksums": {}}))
    path = store.path / "run-0" / "cases.parquet"
    pq.write_table(pq.read_table(path, partitioning=None).drop_columns("session_only"), path)
    (store.path / "run-1" / "cases.parquet").write_bytes(b"torn")
    assert [run["correct"] for run in store.summaries()] == [*before[:2], before[3]]
    assert "cases.parquet is damaged" in store.problems["run-1"]
    assert store.sql("SELECT count(*) AS n FROM cases WHERE session_only IS NULL")["n"][0] == 360


def test_the_folders_that_earlier_releases_cached_are_removed(store):
    former = store.path / ".cache" / "summaries" / "0123456789ab"
    former.mkdir(parents=True)
    (former / "run-0.json").write_text("{}")
    store.ranked()
    assert sorted(path.name for path in former.parent.iterdir()) == [
        f"run-{n}.json" for n in range(4)
    ]


def test_the_intervals_of_cost_and_latency_count_histories(tmp_path):
    def width(per_history, key):
        rows = [case(at, at % 2, per_history=per_history, ingest_usd=0.0) for at in range(400)]
        for at, row in enumerate(rows):
            row.latency_ms = row.answer_usd = 100.0 * (1 + at // 50) + at % 7
        store = Store(tmp_path / f"{per_history}{key}")
        low, high = store.summary(write_run(store, "run", rows))[key]
        return high - low

    for key in ("usd_per_correct_ci", "p50_ci"):
        assert width(50, key) > 3 * width(1, key)


def test_a_run_that_tried_no_case_has_no_result(tmp_path):
    store = Store(tmp_path)
    summary = store.summary(write_run(store, "run", cases([None] * 4, status="pending")))
    assert (summary["n"], summary["accuracy"], summary["primary"]["value"]) == (4, None, None)


def test_true_as_a_score_and_a_float_as_a_count_are_stored_as_numbers(tmp_path):
    store = Store(tmp_path)
    write_run(store, "run", [case(0, score=True, tokens_in=3.0, metrics={"exact": True})])
    [row] = store.cases("run").to_dict("records")
    assert (row["score"], row["tokens_in"], row["metrics"]) == (1.0, 3, {"exact": 1.0})


def test_a_column_of_the_wrong_type_is_named_as_damage(store):
    pq.write_table(pa.table({"repeat": ["x"]}), store.path / "run-1" / "cases.parquet")
    with pytest.raises(StoreError, match=r"cases\.parquet is damaged"):
        store.cases("run-1")
