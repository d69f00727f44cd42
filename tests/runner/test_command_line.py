import json
import shlex
import subprocess
import sys

import pytest

from recallboard import Store
from recallboard_runner.plugins import BENCHMARKS, JUDGES, MEMORIES, READERS
from tests.support.small_runs import small, with_models

CONVERSATION = {
    "sample_id": "conv-1",
    "conversation": {
        "session_1_date_time": "2:00 pm on 3 March, 2021",
        "session_1": [{"speaker": "Ida", "dia_id": "D1:1", "text": "My kayak is orange."}],
    },
    "qa": [{"question": "What colour is the kayak?", "answer": "orange", "category": 4}],
}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "locomoo"], "Did you mean 'locomo'?"),
        (["run"], "Name a benchmark"),
        (["run", "synthetic", "--memory", "bm26"], "Did you mean 'bm25'?"),
        (["run", "synthetic", "--memory", "gone.py:Memory"], "Cannot load the memory"),
        (["run", "synthetic", "--preset", "nope"], "Unknown preset"),
        (["run", "synthetic", "--set", "k2=1"], "Did you mean|k1"),
        (["run", "synthetic", "--set", "k1"], "KEY=VALUE"),
        (["run", "synthetic", "--set", "b=7"], "less than or equal to 1"),
        (["run", "synthetic", "--top-k", "0"], "top_k"),
        (["run", "synthetic", "--max-usd", "nan"], "max_usd"),
        (["run", "synthetic", "--price", "m=1"], "MODEL=IN,OUT"),
        (["run", "synthetic", "--categories", "temporl"], "Did you mean 'temporal'?"),
        (["run", "synthetic", "--reader", "gpt-4o"], "OPENAI_API_KEY is not set"),
        (["run", "synthetic", "--judge", "anthropic/claude-x"], "ANTHROPIC_API_KEY is not set"),
        (["run", "synthetic", "--reader", "extractve"], "Did you mean 'extractive'?"),
        (["run", "synthetic", "--config", "gone.toml"], "gone.toml"),
        (["run", "locomo", "--data", "gone.json"], "does not exist"),
        (["run", "locomo"], "recallboard download locomo"),
        (["run", "synthetic", "--top-k", "9" * 20], "top_k"),
        (["leaderboard", "--benchmark", "locomoo"], "Did you mean 'locomo'?"),
        (["sql", "SELECT 'infinity'::DATE"], "VARCHAR"),
        (["run", "synthetic", "--set", "rerank=a", "--set", "rerank.pool=5"], "both"),
        (["run", "synthetic", "--set", "rerank.pool=5", "--set", "rerank=a"], "both"),
        (["show", "nothing"], "recallboard runs"),
        (["resume", "nothing"], "recallboard runs"),
        (["sql", "SELECT * FROM nowhere"], "Tables: runs"),
    ],
)
def test_bad_input_gets_its_cause_and_makes_no_run(cli, arguments, words):
    message = cli(*arguments, expect=2).stderr
    assert any(each in message for each in words.split("|"))
    assert len(message) < 600
    assert cli.json("runs") == []


@pytest.mark.parametrize("benchmark", ["locomo", "longmemeval-s"])
@pytest.mark.parametrize(
    "content",
    [
        json.dumps([CONVERSATION])[:-20].encode(),
        b"",
        b"[]",
        b"[1, 2]",
        b'[{"some": "thing"}]',
        b"<html>Not found</html>",
        b"\x00\x01\x02\xff" * 50,
        json.dumps([CONVERSATION] * 2).encode(),
    ],
)
def test_a_wrong_or_truncated_file_is_named(cli, tmp_path, benchmark, content):
    (tmp_path / "data.json").write_bytes(content)
    assert "data.json" in cli("run", benchmark, "--data", "data.json", expect=2).stderr


def test_a_run_refuses_to_resume_on_other_data(cli, server, tmp_path):
    data = tmp_path / "data.json"
    data.write_text(json.dumps([CONVERSATION]))
    stopped = cli.json(
        "run", "locomo", "--data", data, *with_models(server), "--max-usd", 0, expect=1
    )
    data.rename("moved.json")
    data.write_text(json.dumps([CONVERSATION]).replace("orange", "green"))
    assert "not the data" in cli("resume", stopped["run_id"], expect=2).stderr
    resumed = cli.json("resume", stopped["run_id"], "--data", "moved.json", "--max-usd", 1)
    assert resumed["status"] == "complete"


def test_flags_override_a_config_file_and_the_stored_command_repeats_the_run(
    cli, tmp_path, store_folder
):
    (tmp_path / "run.toml").write_text(
        'benchmark = "synthetic"\ntop_k = 4\nsample = 9\n[memory_options]\nk1 = 1.1\nb = 0.2\n'
    )
    first = cli.json("run", "--config", "run.toml", "--top-k", 3, "--set", "b=0.5")
    config = first["config"]
    assert (first["n"], first["top_k"], config["memory.k1"], config["memory.b"]) == (9, 3, 1.1, 0.5)
    again = cli.json(*shlex.split(Store(store_folder).manifest(first["run_id"])["command"])[1:])
    assert (again["spec_hash"], again["case_set"]) == (first["spec_hash"], first["case_set"])


def test_a_complete_run_never_changes(cli, store_folder):
    run_id = cli.json(*small())["run_id"]
    before = {path: path.read_bytes() for path in (store_folder / run_id).iterdir()}
    assert {path.name for path in before} >= {"manifest.json", "cases.parquet", "calls.parquet"}
    cli("resume", run_id)
    assert {path: path.read_bytes() for path in (store_folder / run_id).iterdir()} == before


def test_sql_agrees_with_the_summary(cli):
    summary = cli.json(*small())
    rows = cli.json("sql", "SELECT count(*) AS n, sum(correct::INT) AS correct FROM cases")
    assert rows == [{"n": summary["n"], "correct": summary["correct"]}]
    assert cli.json("sql", "SELECT 1 AS n, 2 AS n") == [{"n": 1, "n_1": 2}]


@pytest.mark.parametrize("registry", [BENCHMARKS, MEMORIES, READERS, JUDGES], ids=lambda r: r.group)
def test_every_listed_name_loads(cli, registry):
    assert set(registry.names()) <= set(cli.json("list")[registry.group])
    assert all(callable(registry.load(name)) for name in registry.built_in)


def test_help_loads_nothing_heavy():
    program = (
        "import sys; from recallboard_runner.cli import build_app; build_app(); "
        "print([name for name in ('pandas', 'numpy', 'openai', 'pydantic') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def test_running_out_of_memory_gets_a_message(cli, monkeypatch):
    def too_much(*_):
        raise MemoryError

    monkeypatch.setattr("recallboard_runner.cli.results.open_store", too_much)
    assert "ran out of memory" in cli("runs", expect=1).stderr


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("'NaN'::DOUBLE", None),
        ("'Zoë 😀'", "Zoë 😀"),
        ("1.50", 1.5),
        ("(1::HUGEINT << 100)", 2**100),
        ("TIMESTAMP '2026-01-02 03:04:05'", "2026-01-02 03:04:05"),
    ],
)
def test_json_is_ascii_and_keeps_unusual_values(cli, store_folder, expression, value):
    store_folder.mkdir()
    result = cli("sql", f"SELECT {expression} AS it", "--json")
    assert (result.stdout.isascii(), result.json) == (True, [{"it": value}])
