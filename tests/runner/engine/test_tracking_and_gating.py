"""A team's repository: its memory, its questions, and a few commits."""

import csv
import json
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

import recallboard
from recallboard_store.history import tracks
from tests.support.requirements import require
from tests.support.stored_runs import cases, write_run

WORKFLOW = Path(__file__).parents[3] / "examples" / "ci" / "recallboard.yml"
PETS = [f"pet{number}" for number in range(8)]
MEMORY = """
from recallboard import Recalled

class Mine:
    def add(self, session):
        self.turns = session.turns

    def recall(self, query, k):
        return [Recalled(turn.line, [turn.id]) for turn in self.turns[{place}:][:1]]
"""


def git(*arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(["git", *identity, *arguments], text=True).strip()


def commit():
    git("add", "mine.py", "eval")
    git("commit", "--quiet", "--no-gpg-sign", "--allow-empty", "-m", "Change")
    return git("rev-parse", "HEAD")


def write_questions(rows):
    with Path("eval/questions.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("conversation_id", "question", "answer"), *rows])


def questions():
    return [(pet, f"What is the <b>name</b> | of @{pet}?\x0b", f"Rex{pet}") for pet in PETS]


@pytest.fixture
def measure(cli):
    Path("eval").mkdir()
    messages = [
        {"conversation_id": pet, "speaker": "Ann", "text": text}
        for pet in PETS
        for text in (f"The name of {pet} is Rex{pet}.", "The name escapes me.")
    ]
    Path("eval/conversations.jsonl").write_text("\n".join(map(json.dumps, messages)))
    write_questions(questions())
    Path("mine.py").write_text(MEMORY.format(place=0))
    git("init", "--quiet", "--initial-branch", "main")
    command = ["run", "custom", "--data", "eval", "--memory", "mine.py:Mine", "--name", "mine"]
    return lambda *flags: cli.json(*command, "--bootstrap-resamples", 100, *flags)


def test_a_run_records_the_users_commit_and_its_tags(cli, measure):
    assert measure()["project_commit"] is None
    git("commit", "--quiet", "--no-gpg-sign", "--allow-empty", "-m", "Start")
    assert measure()["project_dirty"] is True  # The memory's file is untracked.
    head = commit()
    clean = measure("--tag", "team=search", "--tag", "note=a=b")
    assert (clean["project_commit"], clean["project_dirty"]) == (head, False)
    assert (clean["project_branch"], clean["run_tags"]) == (
        "main",
        {"team": "search", "note": "a=b"},
    )
    assert "--tag note=a=b" in recallboard.Store().manifest(clean["run_id"])["command"]
    Path("mine.py").write_text(MEMORY.format(place=1))
    dirty = measure()
    assert (dirty["project_dirty"], dirty["spec_hash"]) == (True, clean["spec_hash"])
    assert [run["run_id"] for run in cli.json("runs", "--tag", "team=search")] == [clean["run_id"]]
    assert len(cli.json("leaderboard", "--commit", head[:7])) == 2
    query = "SELECT project_commit FROM runs WHERE tags['team'] = 'search' AND NOT project_dirty"
    assert cli.json("sql", query) == [{"project_commit": head}]


def test_history_marks_the_commit_that_broke_the_memory(cli, measure):
    commits = []
    for place, added in ((0, 0), (0, 1), (1, 1)):
        Path("mine.py").write_text(MEMORY.format(place=place))
        write_questions([("pet0", "Which name?", "Rexpet0")] * added + questions())
        commits.append(commit())
        measure()
    measure("--judge", "f1")
    points = cli.json("history", "mine")
    assert [point["commit"] for point in points] == [*commits, commits[-1]]
    assert [point["significant"] for point in points] == [False, False, True, False]
    assert [len(point["flipped"]) for point in points] == [0, 0, 9, 0]
    assert points[1]["new_cases"] == 1
    assert "Not compared" in points[3]["note"]
    assert "worse" in cli("history", "mine").stdout


def test_the_gate_compares_unchanged_questions_though_their_ids_shift(cli, measure):
    measure()
    cli("gate", "mine", "--save-baseline", "base.json")
    assert "Rex" not in Path("base.json").read_text()
    rows = questions()
    write_questions([("pet1", "A new one?", "never"), (*rows[0][:2], "edited"), *rows[1:]])
    measure()
    result = cli.json("gate", "mine", "--baseline", "base.json")
    checks = {check["check"]: check for check in result["checks"]}
    assert (checks["paired drop"]["difference"], result["worse"]) == (0, [])
    counts = [checks["questions"][key] for key in ("status", "unchanged", "new", "gone")]
    assert counts == ["warn", 7, 2, 1]
    measure("--sample", 4)
    assert "The run lacks" in cli("gate", "mine", "--baseline", "base.json", expect=1).stdout
    write_questions([("pet1", "Nothing in common?", "no")])
    measure("--judge", "local")
    assert "dataset" in cli("gate", "mine", "--baseline", "base.json", expect=2).stderr


def test_a_failing_gate_names_the_cases_everywhere(cli, measure):
    good = measure()
    assert recallboard.assert_gate(good, min={"accuracy": 1}, save_baseline="base.json")["passed"]
    Path("mine.py").write_text(MEMORY.format(place=1))
    bad = measure()
    with pytest.raises(AssertionError, match=r"(?s)8 cases got worse.*pet7.*escapes me"):
        recallboard.assert_gate(bad, baseline="base.json")
    files = ["--junit", "out/gate.xml", "--markdown", "out/gate.md"]
    printed = cli("gate", "mine", "--baseline", "base.json", *files, expect=1).stdout
    assert "8 cases got worse" in printed
    suite = ElementTree.parse("out/gate.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("3", "1")
    assert "<b>name</b>" in suite.find("testcase[@name='paired drop']/failure").text
    summary = Path("out/gate.md").read_text()
    assert "mine fails" in summary
    assert not any(raw in summary for raw in ("<b>", "@pet", "> | of"))
    assert summary.count("escapes me") == 8


def test_the_example_workflow_passes_actionlint():
    require(shutil.which("actionlint"), "actionlint is not installed.")
    subprocess.run(["actionlint", str(WORKFLOW)], check=True)


def test_a_track_has_one_metric_and_survives_a_rename(tmp_path):
    store = recallboard.Store(tmp_path)
    for run_id in ("a", "b"):
        write_run(store, "mine", cases([1, 0]), run_id=run_id)
    write_run(store, "mine", cases([1, 0], score=0.5), run_id="c", primary="score")
    write_run(store, "typo", cases([1, 0]), run_id="d")
    write_run(store, "mine", cases([1, 0]), run_id="ours", published={"view": "our results"})
    store.rename("b", "the good one")
    store.rename("d", "mine")
    found = [[run["run_id"] for run in each["runs"]] for each in tracks(store.summaries())]
    assert found == [["a", "b", "d"], ["c"]]
    assert tracks(store.summaries())[0]["name"] == "mine"
