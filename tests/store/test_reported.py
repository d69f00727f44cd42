from pathlib import Path

import pytest

from recallboard_runner.plugins import BENCHMARKS
from recallboard_store.reported import shipped_rows


def test_shipped_rows_say_where_they_come_from_and_how_they_differ():
    rows = shipped_rows()
    assert len({(row.benchmark, row.name) for row in rows}) == len(rows)
    for row in rows:
        assert row.benchmark in BENCHMARKS
        assert row.url.startswith("https://")
        assert "provenance" in row.not_comparable
        assert row.ci is None or row.ci[0] < row.accuracy < row.ci[1]


def test_figures_that_collections_misquote_follow_their_sources():
    rows = {(row.benchmark, row.name): row for row in shipped_rows()}
    assert rows["longmemeval-oracle", "agentmemory"].reader == "claude-opus-4.6"
    assert rows["beam-500k", "Hindsight"].accuracy == 0.711
    assert rows["longmemeval-s", "Full context (gpt-4o)"].source == "Zep paper"
    assert rows["longmemeval-s", "Zep (gpt-4o-mini)"].note == "Self-reported."
    for name in ("Mem0", "Zep", "Memobase"):
        assert rows["locomo", name].source.startswith(name)
    assert "metric" in rows["longmemeval-s", "Mastra Observational Memory (gpt-4o)"].not_comparable


def test_a_user_adds_replaces_and_removes_rows(cli):
    Path("mine.csv").write_text("System;Benchmark;Accuracy;Source\nOurs;LoCoMo;81,5;Our blog\n")
    cli("reported", "--add", "mine.csv")
    Path("mine.csv").write_text("name,benchmark,accuracy,source\nOurs,locomo,99.5%,Our blog\n")
    assert [row["accuracy"] for row in cli.json("reported", "--add", "mine.csv")] == [0.995]
    assert cli.json("reported", "--benchmark", "locomo")[0]["name"] == "Ours"
    assert "Our blog" in cli("export", "reported").stdout
    assert cli.json("leaderboard") == []
    cli("reported", "--remove", "Zep", expect=2)
    cli("reported", "--remove", "Ours")
    assert len(cli.json("reported")) == len(shipped_rows())


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,locomo,120,s,,", "row 2, accuracy"),
        ("a,locomo,0.5,,,", "column 'source' is empty"),
        ("a,locomo,0.5,s,0.6,0.7", "outside its interval"),
        ("a,locomo,80,s,,\nb,locomo,0.8,s,,", "row 3, column 'accuracy'"),
        ("a,locomo,0.5,s,,\na,locomo,0.6,s,,", "repeats the name"),
    ],
)
def test_bad_rows_add_nothing(cli, rows, message):
    Path("mine.csv").write_text(f"name,benchmark,accuracy,source,ci_low,ci_high\n{rows}")
    assert message in cli("reported", "--add", "mine.csv", expect=2).stderr
    assert len(cli.json("reported")) == len(shipped_rows())
