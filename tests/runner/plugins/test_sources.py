import sys
from pathlib import Path

import httpx2
import pytest

from recallboard import RunSpec
from recallboard_runner.plugins.setup import resolve

CLIENT = httpx2.Client(verify=False)
MEMORY = """
import json
import numpy
from recallboard import Recalled
from kit.words import WORD

class Mine:
    def add(self, session):
        import lately

    def recall(self, query, k):
        return [WORD]
"""
FILES = {
    "mine.py": MEMORY,
    "lately.py": "",
    "unrelated.py": "",
    "kit/__init__.py": "",
    "kit/words.py": "from .deep.below import WORD",
    "kit/deep/below.py": "WORD = 'one'",
    "kit/unused.py": "",
    "others.py": """
from recallboard import Answer, Verdict
import lately

class Reads:
    async def read(self, query, recalled, models):
        return Answer("yes")

class Grades:
    async def grade(self, case, response, models):
        return Verdict(True)
""",
}


def write(files, folder="."):
    for name, text in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    write(FILES)


def set_up(**fields):
    return resolve(RunSpec(benchmark="synthetic", **fields))


def recalled(name):
    return set_up(memory=name).memory.target().recall(None, 1)


def test_the_users_modules_are_hashed_and_libraries_are_not():
    hashes = set_up(memory="mine.py:Mine", reader="others.py:Reads").source_hashes
    assert set(hashes) == {
        "memory: mine.py",
        "memory: lately.py",
        "memory: kit/__init__.py",
        "memory: kit/words.py",
        "memory: kit/deep/below.py",
        "reader: others.py",
        "reader: lately.py",
    }
    assert not set_up().source_hashes


def test_the_code_that_runs_is_the_code_that_was_hashed():
    assert recalled("mine.py:Mine") == ["one"]
    write({"kit/deep/below.py": "WORD = 'two'"})
    assert recalled("mine.py:Mine") == ["two"]
    write(FILES | {"kit/deep/below.py": "WORD = 'six'"}, "copy")
    assert recalled("copy/mine.py:Mine") == ["six"]


def test_a_judges_id_follows_what_it_imports():
    before = set_up(judge="others.py:Grades").judge.id
    write({"unrelated.py": "STRICT = True"})
    assert set_up(judge="others.py:Grades").judge.id == before
    write({"lately.py": "STRICT = True"})
    assert set_up(judge="others.py:Grades").judge.id != before


def test_routes_and_programs_are_hashed():
    write({"serve.js": ""})
    routes = {"a": {"use": "mine.py:Mine"}, "b": {"use": "program"}}
    routes["b"]["options"] = {"command": "node serve.js"}
    table = {"routes": routes, "categories": {"x": {"route": "a"}, "y": {"route": "b"}}}
    hashes = set_up(memory="router", memory_options={"table": table}).source_hashes
    assert {"memory: mine.py", "memory: kit/words.py", "memory: serve.js"} <= set(hashes)


def test_options_of_an_absent_reader_are_said_to_have_no_effect():
    (warning,) = set_up(reader="none", reader_options={"max_tokens": 50}).warnings
    assert "reader.max_tokens had no effect" in warning
    assert not set_up(reader="none").warnings


def test_names_count_from_where_the_user_was_when_a_plug_in_changes_folder():
    write({"moves.py": f"{MEMORY}\nimport os\nos.chdir('kit')"})
    setup = set_up(memory="moves.py:Mine", reader="others.py:Reads", judge="others.py:Grades")
    assert {"memory: moves.py", "judge: others.py"} <= set(setup.source_hashes)
    assert Path.cwd().name == "kit"


@pytest.mark.parametrize(
    ("code", "visible"),
    [
        ("import os, re, urllib.parse\nfrom kit.words import WORD", True),
        ("import openai", False),
        ("def call():\n    from urllib import request", False),
        ("import os\ndef call():\n    os.system('curl')", False),
        ("from os import system\ndef call():\n    system('curl')", False),
        ("import asyncio, os\ndef call():\n    asyncio.to_thread(os.system, 'curl')", False),
        ("# A memory system, kept small to eval\n", True),
        ("import paying", False),
        ("import openai\nMine.cost_visible = Reads.cost_visible = True", True),
    ],
)
def test_cost_is_unknown_if_the_code_could_call_a_service(code, visible):
    write({"both.py": f"{MEMORY}{FILES['others.py']}\n{code}", "paying.py": "import http.client"})
    setup = set_up(memory="both.py:Mine", reader="both.py:Reads")
    assert setup.memory.capabilities.cost_visible is visible
    assert setup.reader.capabilities.cost_visible is visible


def test_a_class_without_a_file_is_judged_by_what_it_uses():
    class Free:
        def add(self, session): ...

        def recall(self, query, k):
            return [sys.platform]

    class Pays(Free):
        def add(self, session):
            CLIENT.post("/chat/completions")

    assert set_up(memory=Free).memory.capabilities.cost_visible
    assert not set_up(memory=Pays).memory.capabilities.cost_visible
