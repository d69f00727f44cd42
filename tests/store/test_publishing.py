import json
import re
from pathlib import Path

import numpy as np
import pytest

from recallboard import InputError, Store, StoreError
from recallboard_store.publish import differing_cases, publish, recompute
from recallboard_store.scrub import scrub
from recallboard_store.store import open_run
from tests.support.stored_runs import case, cases, write_run

MANUAL = Path(__file__).parents[2] / "docs/guides/publish.md"


@pytest.fixture
def results(tmp_path):
    return tmp_path / "results"


@pytest.fixture
def store(store_folder):
    return Store(store_folder)


def verdicts(rate):
    return np.random.default_rng(int(rate * 100)).random(200) < rate


def contents(folder):
    return {path: path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_the_manuals_code_recomputes_the_intervals_from_the_scores(store, results, monkeypatch):
    write_run(store, "run", cases(verdicts(0.6), per_history=23), bootstrap_resamples=10_000)
    publish(store, [], results)
    monkeypatch.chdir(results / "run")
    computed = {}
    exec(MANUAL.read_text("utf-8").split("```python")[1].split("```")[0], computed)
    summary = json.loads((results / "run/summary.json").read_text())
    assert summary["accuracy"] == pytest.approx(computed["mean"])
    assert summary["cluster_ci"] == pytest.approx(computed["cluster_ci"])
    assert summary["ci"] == pytest.approx(computed["ci"], abs=0.006)


def test_runs_from_several_stores_rank_as_they_would_in_one(tmp_path, store, results):
    for name, rate in (("low", 0.3), ("high", 0.8), ("close", 0.78)):
        own = Store(tmp_path / name)
        for each in (own, store):
            rows = cases(verdicts(rate), per_history=20)
            write_run(each, name, rows, command=f"recallboard run quiz --name {name}")
        publish(own, [], results)
    page = (results / "LEADERBOARD.md").read_text()
    assert [row["band"] for row in store.ranked()] == [1, 1, 2]
    for row in store.ranked():
        assert re.search(rf"{row['rank']} . {row['name']} .*% . {row['band']} ", page)
        assert f"`recallboard run quiz --name {row['name']}`" in page
    publish(store, [], results)
    assert (results / "LEADERBOARD.md").read_text() == page


def test_no_text_and_no_path_is_published(store, results):
    texts = dict.fromkeys(("question", "gold", "answer", "judge_reply"), "a SECRET")
    rows = [
        case(0, **texts, tags={"note": "a SECRET note", "route": "fast"}),
        case(1, None, **texts, status="error", error="cannot parse SECRET"),
    ]
    write_run(
        store,
        "run",
        rows,
        spec={"memory": "/home/SECRET/my memory.py:Mine", "data": "/home/SECRET/quiz.json"},
        command="recallboard run quiz --data '/home/SECRET user/quiz.json' --store SECRET",
        warnings=["Skipped a row of /home/SECRET/quiz.json, once."],
        machine={"host": "SECRET"},
    )
    publish(store, ["run"], results)
    published = "".join(contents(results).values())
    assert "SECRET" not in published
    assert "`recallboard run quiz --data quiz.json`" in published
    assert '"fast": 1' in published


@pytest.mark.parametrize(
    ("given", "public"),
    [
        (r"C:\Users\Some One\data.json", "data.json"),
        ("../private/data/", "data"),
        ("/Users/me/acme.com Dropbox/Jane Doe/data.json", "data.json"),
        ("/tmp/my runs/a.csv has verdicts for 3/4 of it", "a.csv has verdicts for 3/4 of it"),
        ("see ~/notes/a.txt, then stop", "see a.txt, then stop"),
        *[(kept, kept) for kept in ("https://example.org/v1", "/v1/search", "ollama/model", "$/x")],
    ],
)
def test_paths_are_cut_and_other_slashes_stay(given, public):
    assert scrub(given) == public
    assert public in scrub(f"run --set 'file={given}'", "command")


def test_a_rejudged_run_gives_its_parents_command_first(store, results):
    write_run(store, "old-id", cases([1, 0]), command="recallboard run quiz", created_at="2020")
    manifest = store.path / "old-id/manifest.json"
    manifest.write_text(manifest.read_text().replace('"name": "old-id"', '"name": "my run"'))
    write_run(store, "child", cases([1, 1]), parent_run="old-id", command="rejudge old-id")
    publish(store, ["child"], results)
    assert "`recallboard run quiz && rejudge 'my run'`" in (results / "LEADERBOARD.md").read_text()


def test_a_run_that_its_parents_command_made_gives_it_once(store, results):
    command = "recallboard catalogue"
    write_run(store, "theirs", cases([1, 0]), command=command, created_at="2020")
    write_run(store, "ours", cases([1, 1]), command=command, parent_run="theirs")
    publish(store, ["ours"], results)
    assert f"`{command}`" in (results / "LEADERBOARD.md").read_text()


@pytest.mark.parametrize(("release", "first"), [(None, "history-000001"), ("v1", "'=ann")])
def test_private_ids_are_numbered_and_text_stays_text(store, results, release, first):
    users = ["=ann", "bob@example.org"]
    rows = [case(at, at % 3, history_id=users[at % 2], category="=1+1") for at in range(12)]
    write_run(store, "run", rows, benchmark="longmemeval-s", dataset_release=release)
    publish(store, [], results, bundle=lambda _: {"bundle.json": b"{}"})
    line = (results / "run/scores.csv").read_text().splitlines()[1].split(",")
    assert line[1:3] == [first, "'=1+1"]
    checked, problems = recompute(results / "run")
    assert (checked > 20, problems) == (True, [])
    assert differing_cases(results / "run", open_run(store, "run")) == []


def test_a_bundle_of_an_f1_run_recomputes(store, results):
    rows = [case(at, at % 2, score=at / 10) for at in range(10)]
    write_run(store, "run", rows, primary="score", judge_id="f1-v2")
    publish(store, [], results, bundle=lambda _: {"bundle.json": b"{}"})
    assert "| F1 |" in (results / "LEADERBOARD.md").read_text()
    assert recompute(results / "run")[1] == []


def test_other_peoples_files_are_left_alone(store, results):
    write_run(store, "run", cases([1, 0]))
    for name in ("notes.md", "study/summary.json", "run/notes.md", "LEADERBOARD.md"):
        (results / name).parent.mkdir(parents=True, exist_ok=True)
        (results / name).write_text("mine")
    for obstacle in ("LEADERBOARD.md", "run/notes.md"):
        before = contents(results)
        with pytest.raises(InputError, match="publish"):
            publish(store, [], results)
        assert contents(results) == before
        (results / obstacle).unlink()
    assert publish(store, [], results)["runs"] == 1
    assert list(contents(results).values()).count("mine") == 2


def test_an_unfinished_run_is_left_out(cli, store, results):
    write_run(store, "unfinished", [case(0), case(1, None, status="pending")])
    assert "no complete" in cli("publish", expect=2).stderr
    assert "resume" in cli("publish", "unfinished", expect=2).stderr
    write_run(store, "done", cases([1, 0]))
    result = cli.json("publish")
    assert (result["published"], list(result["skipped"])) == (["done"], ["unfinished"])
    assert "unfinished" not in (results / "LEADERBOARD.md").read_text()


def test_a_damaged_folder_is_named_and_a_removed_one_drops_out(tmp_path, store, results):
    for name in ("first", "second"):
        write_run(store, name, cases([1, 0]))
    publish(store, [], results)
    (results / "first/scores.csv").write_text("case_id,history_id,category,value\n")
    with pytest.raises(StoreError, match="first is damaged"):
        publish(store, ["second"], results)
    (results / "first").rename(tmp_path / "elsewhere")
    publish(store, ["second"], results)
    assert "first" not in (results / "LEADERBOARD.md").read_text()
