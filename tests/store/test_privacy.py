"""A store is as private as the chats in it, and what is deleted is gone."""

import json
import os
import stat
import subprocess
from pathlib import Path

import pytest

from recallboard import Store, StoreError
from recallboard_runner import deleting
from recallboard_store.format.disk import lock_run, write_bytes
from tests.support.small_runs import with_models
from tests.support.stored_runs import cases, write_run

SECRET, USER = "quetzalcoatlus", "maria-of-the-chats"


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def holding(text, *folders):
    files = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return [path for path in files if text.encode() in path.read_bytes()]


@pytest.mark.parametrize("there_before", [None, [], ["notes.txt"]])
def test_runs_are_private_and_out_of_git_and_the_users_files_are_not(tmp_path, there_before):
    store = Store(tmp_path / "runs")
    if there_before is not None:
        store.path.mkdir(0o755)
        for name in there_before:
            (store.path / name).touch()
    store.summary(write_run(store, "run", cases([1, 0])))
    store.label("run", "q0", "right")
    store.rename("run", "other")
    assert mode(store.path) == (0o755 if there_before else 0o700)
    assert mode(store.path / "run") == mode(store.path / ".cache") == 0o700
    assert {mode(path) for path in store.path.glob("run/[!.]*.*")} == {0o600}
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    untracked = subprocess.check_output(
        ["git", "-C", tmp_path, "ls-files", "-o", "--exclude-standard"]
    )
    seen = [name for name in untracked.decode().split() if not name.endswith(".lock")]
    assert seen == [f"runs/{name}" for name in there_before or ()]


def test_a_new_file_is_private_and_a_replaced_one_keeps_its_mode(tmp_path):
    path = tmp_path / "out.csv"
    write_bytes(path, b"first")
    assert mode(path) == 0o600
    write_bytes(path, b"second", shared=True)
    assert mode(path) == 0o600
    path.chmod(0o640)
    write_bytes(path, b"third")
    assert (mode(path), path.read_bytes()) == (0o640, b"third")


@pytest.mark.parametrize("damaged", [False, True])
def test_deleting_the_last_run_that_used_a_chat_leaves_none_of_it(
    cli, server, store_folder, tmp_path, damaged
):
    data = tmp_path / "data"
    data.mkdir()
    said = {"user_id": USER, "role": "user", "content": f"My pet is a {SECRET}."}
    (data / "conversations.jsonl").write_text(json.dumps(said))
    asked = {"user_id": USER, "question": f"Is my pet a {SECRET}?", "answer": SECRET}
    (data / "questions.jsonl").write_text(json.dumps(asked))
    server.respond = lambda call: SECRET if call.body["model"] == "writer" else "yes"
    first, second = (
        cli.json("run", "custom", "--data", data, *with_models(server))["run_id"] for _ in range(2)
    )
    job = store_folder / ".jobs" / "from-a-page"
    job.mkdir(parents=True)
    (job / "job.json").write_text(json.dumps({"arguments": ["rejudge", second], "title": SECRET}))
    cli("delete", first, "--yes")
    assert holding(SECRET, store_folder / ".cache")
    rejudging = lock_run(job)
    assert "being judged" in cli("delete", second, "--yes", expect=1).stderr
    rejudging.release()
    if damaged:
        (store_folder / second / "manifest.json").write_text("{")
    cli("delete", second, "--yes")
    for text in (SECRET, USER):
        assert holding(text, store_folder, os.environ["RECALLBOARD_CACHE"]) == []


@pytest.mark.parametrize("damaged", ["manifest.json", "cases.parquet", "audit/labels.json"])
def test_a_damaged_run_can_be_deleted(cli, store_folder, damaged):
    store = Store(store_folder)
    write_run(store, "run", cases([1]))
    store.label("run", "q0", "right")
    (store_folder / "run" / damaged).write_text("{")
    cli("delete", "run", "--yes")
    assert not list(store_folder.glob("*run*"))


def test_a_run_stays_locked_until_it_is_out_of_sight(tmp_path, monkeypatch):
    store = Store(tmp_path)
    write_run(store, "run", cases([1]))
    rename = Path.rename

    def resume_then_rename(folder, target):
        with pytest.raises(StoreError, match="being written"):
            lock_run(folder)
        return rename(folder, target)

    monkeypatch.setattr(Path, "rename", resume_then_rename)
    deleting.delete_run(store, "run")
    assert store.run_ids() == []
