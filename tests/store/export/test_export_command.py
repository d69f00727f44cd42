import io
from pathlib import Path

import duckdb
import pandas as pd
import pytest

from recallboard import Store
from recallboard_store.format.records import EvidenceRecord
from recallboard_store.formats import FORMATS
from tests.support.stored_runs import cases, write_run


@pytest.fixture(autouse=True)
def store(store_folder):
    store = Store(store_folder)
    prompt = EvidenceRecord(case_id="q0", prompt="the prompt")
    write_run(store, "weak", cases([1, 0, 0, 0] * 5, metrics={"tau": 0.25}), [prompt])
    write_run(store, "strong", cases([1, 1, 1, 0] * 5), subset="sample of 20")
    return store


def table(cli, *arguments):
    return pd.read_csv(io.StringIO(cli("export", *arguments).stdout))


def test_exported_numbers_equal_the_stores(cli, store):
    board = table(cli, "leaderboard")
    assert list(board["accuracy"]) == [0.75, 0.25]
    assert board.loc[1, ["ci_low", "ci_high", "tau"]].tolist() == [
        *store.summary("weak")["ci"],
        0.25,
    ]
    assert "strong: A subset (sample of 20)" in board["table_caveats"][0]
    overall = table(cli, "compare", "weak", "strong").iloc[0]
    comparison = store.compare("weak", "strong")
    assert (overall["difference"], overall["p_value"]) == (0.5, comparison["p_value"])
    assert list(table(cli, "categories", "weak")["accuracy"]) == [0.5, 0]
    assert list(table(cli, "leaderboard", "--categories", "even")["accuracy"]) == [1, 0.5]


@pytest.mark.parametrize(
    "what", ["leaderboard", "runs", "categories weak", "cases weak", "compare weak strong"]
)
def test_every_table_has_every_format(cli, what):
    for name, each in FORMATS.items():
        result = cli.json("export", *what.split(), "-o", f"new/table{each.suffix}")
        assert (result["format"], Path(result["path"]).stat().st_size > 100) == (name, True)


def test_tables_for_reading_show_percentages_and_own_metrics(cli, store):
    text = cli("export", "leaderboard", "--format", "md").stdout
    assert "| strong | 75.0% |" in text
    assert "| tau |" in text
    write_run(store, "many", cases([1, 0], metrics={f"m{at}": at / 10 for at in range(6)}))
    assert "| m5 | 0.500 |" in cli("export", "leaderboard", "--format", "md").stdout


def test_a_run_as_one_document(cli, store):
    document = cli.json("export", "run", "weak", "--evidence")
    assert document["summary"]["ci"] == store.summary("weak")["ci"]
    assert [case["correct"] for case in document["cases"][:2]] == [True, False]
    assert document["evidence"][0]["prompt"] == "the prompt"
    assert cli.json("export", "run", "weak")["evidence"] is None


def test_the_store_as_a_database_without_its_damaged_run(cli, store):
    write_run(store, "damaged", cases([1]))
    (store.path / "damaged" / "evidence.parquet").write_text("cut")
    for _ in range(2):
        assert "damaged is left out" in cli("export", "store", "-o", "runs.duckdb").stderr
    query = (
        "SELECT name, avg(c.correct::int), any_value(accuracy) "
        "FROM cases c LEFT JOIN runs USING (run_id) GROUP BY 1 ORDER BY 1"
    )
    with duckdb.connect("runs.duckdb", read_only=True) as database:
        assert database.sql(query).fetchall() == [("strong", 0.75, 0.75), ("weak", 0.25, 0.25)]


@pytest.mark.parametrize(("what", "name"), [("cases weak", "a.csv"), ("store", "a.duckdb")])
def test_a_new_export_is_private_and_a_replaced_one_keeps_its_permissions(cli, what, name):
    for mode in (0o600, 0o640):
        cli("export", *what.split(), "-o", name)
        assert Path(name).stat().st_mode & 0o777 == mode
        Path(name).chmod(0o640)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("leaderbord", "Did you mean 'leaderboard'"),
        ("cases", "takes one run"),
        ("cases nobody -o kept.csv", "No run 'nobody'"),
        ("leaderboard --format xlsx", "Give --out"),
        ("leaderboard -o board.doc", "Unknown format 'doc'"),
        ("leaderboard --benchmark other", "No run"),
        ("run weak -o run.csv", "only .json"),
        ("cases weak --categories even", "applies only to"),
        ("cases weak -o runs/weak/cases.parquet", "run's own folder"),
        ("leaderboard -o runs", "not a regular file"),
    ],
)
def test_bad_requests_change_nothing(cli, arguments, message):
    Path("kept.csv").write_text("as it was")
    assert message in cli("export", *arguments.split(), expect=2).stderr
    assert Path("kept.csv").read_text() == "as it was"


def test_a_leaderboard_says_why_a_figure_is_unknown_and_what_a_published_one_covers(cli, store):
    covers = {"cost_covers": "answering, at list price", "latency_covers": "search and answer"}
    rows = cases([1, 0] * 10, answer_usd=0.01, latency_ms=900.0)
    write_run(store, "priced", rows, origin="imported", **covers)
    write_run(store, "bare", cases([1, 0] * 10), origin="imported")
    text = cli("export", "leaderboard", "priced", "bare", "--format", "md").stdout
    assert "0.0200 | answering, at list price | 900 ms | search and answer | 900 ms |" in text
    assert "| not published | – | not published | – | not published | not probed |" in text
    [why] = table(cli, "leaderboard", "priced")["unknown"]
    assert why == "judge_fpr: not probed"
