import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

from recallboard import Case, InputError, RunSpec, Session, Store, StoreError, open_assistant, run
from recallboard_runner.assistant.memory_file import KeptWork, MemoryFile
from recallboard_runner.embeddings import hash_words
from recallboard_runner.embeddings.embedder import cache_key
from recallboard_runner.embeddings.minilm import MiniLM
from recallboard_runner.plugins.components import load_benchmark

ROOT = Path(__file__).parents[3]
SECRET = "My locker code is zanzibar."
DAY = datetime(2024, 5, 1)


def said(*texts):
    return [{"role": "user", "content": text} for text in texts]


def rows(path, table):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(f"SELECT * FROM {table}").fetchall()


@pytest.fixture
def embedded(monkeypatch):
    """The texts that reach the embedding model."""
    texts = []
    for method in ("__init__", "close"):
        monkeypatch.setattr(MiniLM, method, lambda self, **options: None)
    monkeypatch.setattr(MiniLM, "embed", lambda _, batch: texts.extend(batch) or hash_words(batch))
    return texts


@pytest.fixture
def path(tmp_path):
    return tmp_path / "kept" / "memory.db"


@pytest.fixture
def opened(path, embedded):
    return lambda user="ida", **more: open_assistant(
        preset="best-local", path=path, user=user, **more
    )


def test_after_a_restart_it_recalls_what_a_run_recalls_and_embeds_no_message(
    opened, embedded, store_folder
):
    options = {"histories": 1, "sessions": 6}
    spec = RunSpec(benchmark="synthetic", benchmark_options=options, preset="best-local")
    run_id = run(spec, store_folder)["run_id"]
    (history,) = load_benchmark("synthetic", options).histories(None)
    with opened() as assistant:
        for step in (step for step in history.steps if isinstance(step, Session)):
            turns = [{"role": t.role, "name": t.speaker, "content": t.text} for t in step.turns]
            assistant.remember(turns, step.date)
    embedded.clear()
    cases = [step for step in history.steps if isinstance(step, Case)]
    with opened() as assistant:
        for case in cases:
            found = assistant.recall(case.query.text, case.query.date)
            measured = Store(store_folder).evidence(run_id, case.id)["recalled"]
            assert [(x.text, x.score) for x in found] == [(x["text"], x["score"]) for x in measured]
    questions = " ".join(case.query.text.lower() for case in cases)
    assert embedded
    assert all(text.lower() in questions for text in embedded)


def test_users_are_kept_apart_and_open_assistants_follow_each_other(opened):
    with opened() as first, opened() as second, opened("joe") as joe:
        joe.remember(said("My locker is blue."))
        conversation = first.remember(said(SECRET))
        assert [each.text for each in second.recall("locker")] == [f"user: {SECRET}"]
        assert [each.text for each in joe.recall("locker code")] == ["user: My locker is blue."]
        assert (first.users(), first.conversations()) == (["ida", "joe"], [conversation])
        joe.forget(user="ida")
        first.remember(said("My locker is gone."))
        assert [each.text for each in second.recall("locker")] == ["user: My locker is gone."]


@pytest.mark.parametrize("what", [{"message": "s1t1"}, {"conversation": "s1"}, {"user": "ida"}])
def test_what_is_forgotten_is_gone_from_the_file(opened, embedded, path, what):
    with opened("joe") as joe:
        joe.remember(said("Joe keeps bees."))
    with opened() as assistant:
        assistant.remember(said(*(f"Day {n} was sunny." for n in range(200))))
        assistant.remember(said("Hello.", SECRET))
        assistant.recall(question := "Is my locker code quixotic?")
        vectors = hash_words([text for text in embedded if "zanzibar" in text])
        assert len(vectors)
        assert all(
            vector.tobytes()[:900] in b"".join(row[2] for row in rows(path, "derived"))
            for vector in vectors
        )
        embedded.clear()
        assistant.forget(**what)
        assert not embedded
        assert not any("zanzibar" in each.text for each in assistant.recall(SECRET))
        assert SECRET not in [message.text for message in assistant.messages()]
    assert {each.name for each in path.parent.iterdir()} == {path.name, ".gitignore"}
    assert b"zanzibar" not in path.read_bytes()
    kept = {row[2] for row in rows(path, "derived")}
    assert not kept & {each.tobytes() for each in (*vectors, *hash_words([question]))}
    assert b"Joe keeps bees." in path.read_bytes()


def test_a_forget_that_was_cut_short_is_finished_at_the_next_opening(opened, path):
    with opened() as assistant:
        assistant.remember(said(SECRET))
    with closing(MemoryFile(path, "ida")) as file:
        file.delete(0, None)
    assert rows(path, "derived")
    with opened():
        assert not rows(path, "derived")


def test_model_replies_are_kept_and_forgotten_too(opened, path, server):
    server.respond = lambda request: (
        "A summary of zanzibar." if "zanzibar" in request.prompt else "Hi"
    )
    settings = {"memory_options": {"summaries": {"model": "writer"}}, "base_url": server.url}
    with opened(**settings) as assistant:
        assistant.remember(said("Hello."))
        assistant.remember(said(SECRET))
    assert b"A summary of zanzibar" in path.read_bytes()
    with opened(**settings) as assistant:
        assistant.forget(conversation="s1")
    assert len(server.calls) == 2
    assert b"zanzibar" not in path.read_bytes()


WRITER = """
import os, sys
from recallboard import open_assistant

path, url, name = sys.argv[1:]
options = {"embedder": {"model": "vectors"}}
with open_assistant(memory="hybrid", memory_options=options, base_url=url, path=path) as assistant:
    for number in range(15):
        assistant.remember([{"role": "user", "content": f"{name} note {number}"}])
        assistant.recall("Which?")
    os.kill(os.getpid(), 9)
"""


def test_processes_share_the_file_and_a_kill_loses_nothing(path, server):
    command = [sys.executable, "-c", WRITER, path, server.url]
    writers = [subprocess.Popen([*command, name]) for name in ("left", "right")]
    assert [writer.wait() for writer in writers] == [-9, -9]
    before, options = len(server.requests), {"embedder": {"model": "vectors"}}
    with open_assistant(
        memory="hybrid", memory_options=options, base_url=server.url, path=path
    ) as a:
        assert len({message.text for message in a.messages()}) == len(a.conversations()) == 30
        assert a.recall("right note 7")[0].text == "user: right note 7"
    assert [request.body["input"] for request in server.requests[before:]] == [["right note 7"]]


def test_what_the_memory_refuses_is_not_kept(path):
    class Fussy:
        def __init__(self):
            self.texts = []

        def add(self, session):
            self.texts += [turn.text for turn in session.turns]
            if "bad" in self.texts:
                raise ValueError("No.")

        def recall(self, query, k):
            return self.texts

    with open_assistant(memory=Fussy, path=path) as assistant:
        assistant.remember(said("good"))
        with pytest.raises(ValueError, match="No"):
            assistant.remember(said("bad"))
        assert [each.text for each in assistant.recall("?")] == ["good"]


def test_mistakes_are_named_and_other_files_are_left_alone(path, tmp_path):
    with open_assistant(path=path) as assistant:
        assistant.remember(said("Hello."))
        for what in ({}, {"message": "s0"}, {"conversation": "s0t0"}, {"message": "s0t9"}):
            with pytest.raises(InputError):
                assistant.forget(**what)
        assert len(assistant.messages()) == 1
    (text := tmp_path / "notes.txt").write_text("Not a database, but long enough to have a header.")
    with closing(sqlite3.connect(other := tmp_path / "other.db")) as db:
        db.execute("CREATE TABLE mine (a)")
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 2")
    for place, message in ((text, "not a database"), (other, "another"), (path, "Upgrade")):
        before = place.read_bytes()
        with pytest.raises((InputError, StoreError), match=message), open_assistant(path=place):
            pass
        assert place.read_bytes() == before


def test_a_file_of_format_1_opens_whole(tmp_path):
    path = Path(shutil.copy(ROOT / "tests/fixtures/assistant-1/memory.db", tmp_path))
    with open_assistant(path=path, user="ida") as assistant:
        assert assistant.users() == ["ida", "joe"]
        assert [(each.id, each.date, each.speaker, each.text) for each in assistant.messages()] == [
            ("s0t0", DAY, "Ida", "My kayak is orange."),
            ("s0t2", DAY, "assistant", "Zürich 東京"),
        ]
        assert assistant.recall("kayak")[0].source_ids == ["s0t0"]
        assert assistant.remember(said("More.")) == "s2"
    with closing(MemoryFile(path, "ida")) as file:
        (kept,) = KeptWork(None, file).get([cache_key("example", "kayak")]).values()
    assert np.frombuffer(kept.content, np.float32).tolist() == [0.5, -1]


@pytest.mark.parametrize("name", ["memory.db", "my [chats]/*.db "])
def test_a_new_file_in_a_repository_stays_out_of_git(tmp_path, name):
    def git(*words):
        return subprocess.check_output(["git", "-C", tmp_path, *words], text=True)

    git("init", "-q")
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    (path.parent / "own.db").touch()
    before = git("status", "--porcelain", "--untracked-files=all")
    with open_assistant(path=path) as assistant:
        assistant.remember(said(SECRET))
    assert "own.db" in before
    assert git("status", "--porcelain", "--untracked-files=all") == before


def test_the_example_in_the_docs_runs(embedded, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/guides/assistant.md").read_text()
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[2], {"open_assistant": open_assistant})
    assert "orange" in capsys.readouterr().out
    assert b"orange" not in Path("memory.db").read_bytes()
