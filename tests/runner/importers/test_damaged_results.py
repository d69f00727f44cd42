"""Whatever value stands in whatever field, an import succeeds or names the fault."""

import json

import pytest

from recallboard import InputError, Store
from recallboard_runner.importing import ImportRequest, import_run

DOCUMENTS = {
    "evermemos": {
        "metadata": {"judge_model": "j"},
        "detailed_results": {"u": [{"question_id": "locomo_0_qa1", "llm_judgments": {"1": True}}]},
    },
    "amb": {
        "memory_provider": "m",
        "dataset": "other",
        "ingestion_time_ms": 5,
        "results": [{"query_id": "1", "correct": True, "context_tokens": 4, "score": 0.5}],
    },
    "agentos": {
        "benchmarkId": "longmemeval-s",
        "config": {"seed": 1},
        "cases": [{"caseId": "a", "passed": True, "metadata": {"retrievedEvidence": [{}]}}],
    },
    "longmemeval": {"question_id": "a", "hypothesis": "b", "autoeval_label": {"label": True}},
}


def damaged(value, odd):
    """Copies of `value`, each with one part replaced."""
    yield odd
    if isinstance(value, dict):
        for key, child in value.items():
            yield from (value | {key: each} for each in damaged(child, odd))
    elif isinstance(value, list):
        yield from ([each] for each in damaged(value[0], odd))


@pytest.mark.parametrize("name", DOCUMENTS)
def test_odd_values_never_crash_an_import(tmp_path, name):
    store, path = Store(tmp_path / "runs"), tmp_path / "results.json"
    refusals = []
    for odd in (None, "x.py:Y", [[]], -(10**400)):
        for document in damaged(DOCUMENTS[name], odd):
            path.write_text(json.dumps(document))
            try:
                import_run(store, ImportRequest(path))
            except InputError as error:
                refusals.append(str(error))
    assert refusals
    assert all("results.json" in message for message in refusals)
    assert {summary["n"] for summary in store.summaries()} == {1}
    assert not store.problems


def test_a_results_file_cannot_name_code_to_run(cli, tmp_path):
    (tmp_path / "plugin.py").write_text("open('ran', 'w').close()")
    document = DOCUMENTS["agentos"] | {"benchmarkId": "plugin.py:Benchmark"}
    (tmp_path / "results.json").write_text(json.dumps(document))
    assert "names a Python file" in cli("import", "results.json", expect=2).stderr
    assert not (tmp_path / "ran").exists()


def test_nor_can_the_run_that_probes_are_added_to(cli, tmp_path, store_folder):
    (tmp_path / "plugin.py").write_text("open('ran', 'w').close()")
    (tmp_path / "t.csv").write_text("id,correct\n1,no")
    path = store_folder / cli.json("import", "t.csv", "--name", "run")["run_id"] / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"benchmark": "plugin.py:Benchmark"}))
    cli("import", "t.csv", "--probe-of", "run")
    assert not (tmp_path / "ran").exists()
    assert store_folder.stat().st_mode & 0o077 == 0
