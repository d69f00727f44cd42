"""compare, gate, errata, misses, label and archive, through the command line."""

import csv
import io

import pytest

from recallboard import InputError, Store
from recallboard_runner.sheets import parse_label
from tests.support.small_runs import small
from tests.support.stored_runs import cases, write_run

LOSSY = """
from recallboard_runner.memories.bm25 import Bm25

class Lossy(Bm25):
    seen = 0

    def add(self, session):
        self.seen += 1
        if self.seen == 1:
            super().add(session)
"""


@pytest.fixture
def store(store_folder):
    store = Store(store_folder)
    write_run(store, "good", cases([1] * 50 + [0] * 10, latency_ms=10.0))
    write_run(store, "bad", cases([1] * 20 + [0] * 40, latency_ms=10.0))
    return store


def test_a_memory_that_loses_evidence_is_exposed(cli, tmp_path):
    (tmp_path / "lossy.py").write_text(LOSSY)
    sound = cli.json(*small(8), "--name", "sound")
    lossy = cli.json(*small(8), "--name", "lossy", "--memory", "lossy.py:Lossy")
    causes = lossy["causes"]
    assert max(causes, key=causes.get) == "not_retrieved"
    assert causes["not_retrieved"] > 3 * sound["causes"].get("not_retrieved", 1)
    assert sum(causes.values()) == lossy["n"] - lossy["correct"]
    assert "Evidence not retrieved" in cli("show", "lossy").stdout
    comparison = cli.json("compare", "sound", "lossy")
    assert (comparison["verdict"], comparison["settings"]["memory"]["a"]) == ("worse", "bm25")
    assert [(row["name"], row["band"]) for row in cli.json("leaderboard")] == [
        ("sound", 1),
        ("lossy", 2),
    ]
    assert "FAIL" in cli("gate", "lossy", "--baseline", "sound", expect=1).stdout


def test_repeats_and_the_baseline_ratio_are_shown(cli):
    shown = cli(*small(), "--repeat", 2, "--baseline-ms", 100).stdout
    assert "standard deviation 0.0 points; 0 cases changed" in shown
    assert "× 100 ms" in shown


def test_compare_prints_the_verdict_and_each_category(cli, store):
    shown = cli("compare", "bad", "good").stdout
    for text in ("good is better than bad: accuracy +50.0 points", "even"):
        assert text in shown
    assert (
        "Did you mean 'odd'"
        in cli("compare", "bad", "good", "--categories", "even,od", expect=2).stderr
    )


def test_gate_exit_statuses_and_a_saved_baseline(cli, store, tmp_path):
    assert cli.json("gate", "good", "--min", "accuracy=80%", "--save-baseline", "ci/base.json")[
        "passed"
    ]
    saved = (tmp_path / "ci" / "base.json").read_bytes()
    against = ("--baseline", "ci/base.json")
    assert cli.json("gate", "good", *against)["status"] == "warn"
    assert not cli.json("gate", "bad", *against, "--save-baseline", "ci/base.json", expect=1)[
        "passed"
    ]
    assert (tmp_path / "ci" / "base.json").read_bytes() == saved
    for mistake in ((), ("--min", "accuracy"), ("--min", "n=nan"), ("--baseline", "gone.json")):
        cli("gate", "good", *mistake, expect=2)


def test_errata_and_misses(cli, store, tmp_path):
    (tmp_path / "errata.csv").write_text("Case ID;Kind\nq59;wrong date\nq58;citation\nq0;\n")
    assert cli.json("errata", "good", "errata.csv")["audited_accuracy"] == 49 / 58
    assert "Audited" in cli("leaderboard").stdout
    missed = cli.json("misses", "bad")
    assert [row["case_id"] for row in missed] == [f"q{at}" for at in range(50, 60)]
    assert [row["case_id"] for row in missed if row["bad_key"]] == ["q59"]
    assert "10 cases missed by every run" in cli("misses", "good", "bad").stdout

    (tmp_path / "other.csv").write_text("case_id,question\nq1,Something else?\n")
    assert "different questions" in cli("errata", "good", "other.csv", expect=2).stderr
    assert cli.json("errata", "good", "--remove")["audited_accuracy"] is None


def test_labelling_a_drawn_sheet_corrects_accuracy(cli, store, tmp_path):
    rows = list(
        csv.DictReader(io.StringIO(cli("label", "good", "--draw", 60).stdout.lstrip("\ufeff")))
    )
    assert "correct" not in rows[0]
    lines = [
        f"{row['case_id']},{'Right' if int(row['case_id'][1:]) < 30 else 'no'}" for row in rows
    ]
    (tmp_path / "sheet.csv").write_text("\n".join(["case_id,label", *lines]))
    assert cli.json("label", "good", "--from", "sheet.csv")["corrected_accuracy"] == pytest.approx(
        0.5
    )
    assert "20 wrongly accepted" in cli("show", "good").stdout
    assert "needs 20 more" in cli("label", "good", rows[0]["case_id"], "none").stdout

    (tmp_path / "sheet.csv").write_text("case_id,label\nq1,wrong\nq2,rihgt\n")
    assert "--note" in cli("label", "good", "--note", "Whose?", expect=2).stderr
    assert "row 3" in cli("label", "good", "--from", "sheet.csv", expect=2).stderr


@pytest.mark.parametrize(
    ("cell", "label"),
    [("1.0", "right"), ("FALSCH", "wrong"), ("Bad Key", "bad_key"), ("None", None)],
)
def test_labels_are_read_as_spreadsheets_save_them(cell, label):
    assert parse_label(cell) == label


@pytest.mark.parametrize("cell", ["-1", "?", "n/a"])
def test_what_is_no_label_is_not_taken_for_one(cell):
    with pytest.raises(InputError, match="Unknown label"):
        parse_label(cell)


def test_archive_and_undo(cli, store):
    cli("archive", "bad")
    assert [row["name"] for row in cli.json("runs")] == ["good"]
    cli("archive", "bad", "--undo")
    assert len(cli.json("runs")) == 2


def test_a_second_errata_file_adds_to_the_first(cli, tmp_path):
    cli(*small(1), "--run-id", "run")
    *first, last = [row["case_id"] for row in cli.json("sql", "SELECT case_id FROM cases LIMIT 3")]
    for name, ids in (("first.csv", first), ("second.csv", [last])):
        (tmp_path / name).write_text("\n".join(["case_id", *ids]))
        said = cli("errata", "run", name).stderr
    assert "now has 3" in said
