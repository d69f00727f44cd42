import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

import recallboard
from recallboard import InputError, RunSpec, Store, TransientError
from recallboard_runner.plugins import MEMORIES, REGISTRIES, _entry_points
from recallboard_runner.plugins.loading import is_reference
from recallboard_runner.plugins.setup import resolve

SMALL = {"benchmark": "synthetic", "benchmark_options": {"histories": 2, "sessions": 3}}
PACKAGE = {
    "__init__.py": "",
    "words.py": "WORD = 'kayak'",
    "plug.py": """
from {package}.words import WORD
from .words import WORD as SAME

class Mine:
    def add(self, session): ...
    def recall(self, query, k): return [WORD]

class Reads:
    def read(self, query, recalled, models): return SAME
""",
}


@pytest.fixture
def package(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each])
    Path("my_bot").mkdir()
    for name, text in PACKAGE.items():
        Path("my_bot", name).write_text(text.format(package="my_bot"))


def test_every_name_loads_and_is_known_to_type_checkers():
    tree = ast.parse(Path(recallboard.__file__).read_text())
    typed = {each.asname for each in ast.walk(tree) if isinstance(each, ast.alias)} - {None}
    assert typed == set(recallboard.__all__)
    assert all(callable(getattr(recallboard, name)) for name in typed)


def test_the_import_loads_no_library():
    code = "import recallboard, sys; print({'pydantic', 'pandas', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("place", ["my_bot.plug", "my_bot/plug.py"])
def test_a_plug_in_imports_its_own_package_from_the_working_folder(package, cli, place):
    flags = ("--memory", f"{place}:Mine", "--reader", f"{place}:Reads", "--sample", 2)
    summary = cli.json("run", "synthetic", *flags)
    assert summary["name"] == "Mine + Reads"
    assert set(Store().cases(summary["run_id"])["answer"]) == {"kayak"}
    assert "memory: my_bot/words.py" in Store().manifest(summary["run_id"])["source_hashes"]


def test_a_models_name_is_not_taken_for_code(package):
    assert not any(map(is_reference, ["llama3:8b", "numpy:latest", "ft:gpt-4o:acme", "a/b:free"]))
    assert all(map(is_reference, ["my_bot.plug:make", "misspelt.plug:Reads", "a.py:B"]))


def test_an_entry_point_is_listed_run_and_hashed(package, cli, tmp_path, monkeypatch):
    (info := tmp_path / "my_bot-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-bot\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[recallboard.memories]\nmine = my_bot.plug:Mine\n")
    monkeypatch.syspath_prepend(tmp_path)
    _entry_points.cache_clear()
    try:
        assert "mine" in cli.json("list")["memories"]
        summary = recallboard.run(RunSpec(**SMALL, memory="mine"))
    finally:
        _entry_points.cache_clear()
    assert (summary["memory"], summary["errors"]) == ("mine", 0)
    assert "memory: my_bot/words.py" in Store().manifest(summary["run_id"])["source_hashes"]


def test_every_built_in_loads():
    assert all(callable(each.load(name)) for each in REGISTRIES.values() for name in each.built_in)


def test_a_built_in_given_as_its_class_keeps_its_name():
    assert resolve(RunSpec(**SMALL, memory=MEMORIES.load("bm25"))).spec.memory == "bm25"


def test_an_object_survives_a_preset_and_a_copy():
    spec = RunSpec(**SMALL, memory=(mine := flaky("a", [])), preset="best-local")
    assert resolve(spec.model_copy(deep=True)).memory.target is mine


def flaky(word, failures):
    class Flaky:
        def add(self, session):
            pass

        def recall(self, query, k):
            if failures:
                raise failures.pop()
            return [word]

    return Flaky


def test_a_class_without_a_file_is_recorded_and_resumed_only_unchanged(cli):
    stopped = recallboard.run(RunSpec(**SMALL, memory=flaky("a", [TransientError()])))
    run_id = stopped["run_id"]
    assert stopped["status"] == "incomplete"
    assert "class Flaky:" in Store().manifest(run_id)["source_texts"]["memory"]
    assert f'resume("{run_id}", memory=Flaky)' in cli("resume", run_id, expect=2).stderr
    with pytest.raises(InputError, match="has changed"):
        recallboard.resume(run_id, memory=flaky("b", []))
    assert recallboard.resume(run_id, memory=flaky("a", []))["status"] == "complete"


def test_a_run_is_not_resumed_under_a_changed_judge(cli):
    judge = "class Says:\n    async def grade(self, case, response, models): return {}"
    Path("judge.py").write_text(judge.format(True))
    memory = flaky("a", [TransientError()])
    run_id = recallboard.run(RunSpec(**SMALL, memory=memory, judge="judge.py:Says"))["run_id"]
    Path("judge.py").write_text(judge.format(False))
    with pytest.raises(InputError, match="has changed"):
        recallboard.resume(run_id, memory=memory)


def test_the_notebook_defines_a_memory_and_compares_it_with_bm25(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(Path(__file__).parents[3] / "examples/own_memory.ipynb", 4)
    nbclient.execute(notebook, cwd=str(tmp_path))
    check, summary, comparison = (
        cell.outputs[-1].data for cell in notebook.cells if cell.get("outputs")
    )
    assert "Fit to run" in check["text/plain"]
    assert "<table" in summary["text/html"]
    assert all(name in comparison["text/html"] for name in ("WordOverlap", "bm25"))
    source = json.dumps(Store().manifest("WordOverlap + extractive")["source_texts"])
    assert "class WordOverlap" in source
    assert "def words" in source
