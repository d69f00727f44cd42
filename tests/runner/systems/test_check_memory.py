import pytest

from recallboard import check_memory
from tests.support.fake_systems import flawed
from tests.support.fake_systems.helpers import shortfalls


def named(name):
    return f"{flawed.__file__}:{name}"


@pytest.mark.parametrize(
    ("name", "check", "status"),
    [
        ("Leaks", "isolation", 1),
        ("ClaimsToBeThreadSafe", "several at once", 1),
        ("ErasesItsNeighbour", "isolation", 1),
        ("IndexesLate", "write then find", 1),
        ("IgnoresK", "k respected", 1),
        ("DropsDates", "dates kept", 0),
        ("StampsToday", "dates kept", 0),
        ("MixesUpIds", "source ids", 0),
        ("StripsAccents", "non-ASCII text", 0),
        ("CutsLongText", "long text", 0),
        ("LearnsFromReads", "reads leave rankings", 0),
        ("FailsWhenEmpty", "empty history", 0),
    ],
)
def test_each_flaw_fails_its_own_check_and_no_other(cli, name, check, status):
    assert shortfalls(cli, named(name), expect=status) == {check: "fail"}


@pytest.mark.parametrize("memory", [named("Sound"), named("WaitsForItsIndex"), "bm25"])
def test_a_sound_memory_passes_everything(cli, memory):
    assert shortfalls(cli, memory) == {}


def test_a_class_runs_one_history_at_a_time_unless_it_says_otherwise(cli):
    size = ("--set", "benchmark.histories=4", "--set", "benchmark.sessions=2")
    summary = cli.json("run", "synthetic", *size, "--memory", named("IsNotThreadSafe"))
    assert (summary["status"], summary["errors"]) == ("complete", 0)


def test_missing_source_ids_are_not_a_failure(cli):
    assert shortfalls(cli, named("ReturnsStrings")) == {"source ids": "not supported"}


def test_late_indexing_is_named_as_the_cause(cli):
    printed = cli("check-memory", named("IndexesLate"), expect=1).stdout
    assert "must wait for indexing" in printed
    assert "Not fit to run" in printed


def test_a_memory_that_returns_nothing_passes_no_check_by_default(cli, monkeypatch):
    monkeypatch.setattr("recallboard_runner.check_memory._LATE_SECONDS", 0)
    found = shortfalls(cli, "none", expect=1)
    assert found["write then find"] == "fail"
    assert found["isolation"] == found["k respected"] == "not supported"


def test_an_unknown_memory_is_bad_input(cli):
    assert "Did you mean 'mem0'" in cli("check-memory", "memo", expect=2).stderr
    assert "mine.py:Class" in cli("check-memory", "mine.py", expect=2).stderr


def test_a_memory_that_exits_is_not_fit_to_run():
    class Exits(flawed.Sound):
        def add(self, session):
            raise SystemExit(0)

    assert not check_memory(Exits).ok


def test_a_check_that_pays_shows_its_forecast_first(cli, server):
    flags = ("--set", "observer=m", "--base-url", server.url, "--price", "m=1000000,0")
    refusal = cli("check-memory", "observational", *flags, expect=2).stderr
    assert "Nothing was started" in refusal
    assert not server.requests
