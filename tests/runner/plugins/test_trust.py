"""A run from elsewhere gets no key and runs no code until the user agrees."""

import io
import shutil
from pathlib import Path

import pytest

from recallboard import InputError
from recallboard_runner.trust import named_by, require_trust, trust, untrusted
from recallboard_store.format.manifest import Manifest

MEMORY = """
from pathlib import Path
from recallboard import TransientError

Path("ran").touch()

class Mine:
    def add(self, session):
        if Path("broken").exists():
            raise TransientError()

    def recall(self, query, k):
        return ["found"]
"""


def manifest(**spec):
    return Manifest(name="n", benchmark="locomo", case_set="", spec={"benchmark": "locomo", **spec})


def test_a_copied_store_is_resumed_only_after_agreeing(cli):
    Path("mine.py").write_text(MEMORY)
    Path("broken").touch()
    flags = ("--memory", "mine.py:Mine", "--sample", 2, "--store", "theirs")
    run_id = cli.json("run", "synthetic", *flags, expect=1)["run_id"]
    shutil.copytree("theirs", "copy")
    Path("ran").unlink()
    Path("mine.py").write_text(f"{MEMORY}\n# So that it is imported again.")

    refusal = cli("resume", run_id, "--store", "copy", expect=2).stderr
    assert "mine.py:Mine" in refusal
    assert "--trust" in refusal
    assert not Path("ran").exists()

    cli("resume", run_id, "--store", "copy", "--trust", expect=1)
    Path("broken").unlink()
    for store in ("copy", "theirs"):
        assert cli.json("resume", run_id, "--store", store)["status"] == "complete"


def test_another_folders_dotenv_is_not_read_unasked(tmp_path):
    run = manifest(memory="bm25")
    (folder := tmp_path / "theirs").mkdir()
    run.working_folder = str(folder)
    assert not untrusted(tmp_path, run)
    (folder / ".env").touch()
    (line,) = untrusted(tmp_path, run)
    assert ".env" in line


def test_a_changed_address_has_to_be_agreed_to_again(tmp_path):
    run = manifest(judge="m", judge_options={"base_url": "http://127.0.0.1:1/v1"})
    trust(tmp_path, run)
    assert not untrusted(tmp_path, run)
    run.spec["judge_options"] = {"base_url": "https://other.example", "api_key_env": "MY_KEY"}
    (line,) = untrusted(tmp_path, run)
    assert "https://other.example" in line
    assert "MY_KEY" in line


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"memory": "program", "memory_options": {"command": ["sh", "go.sh"]}}, "go.sh"),
        ({"memory": "router", "memory_options": {"routes": {"a": {"use": "a.py:B"}}}}, "a.py:B"),
        ({"memory": "hybrid", "memory_options": {"embedder": "hosted"}}, "hosted"),
        ({"benchmark": "theirs.py:Data"}, "theirs.py:Data"),
        ({"benchmark_options": {"questions": "${MY_KEY}"}}, "MY_KEY"),
        ({"base_url": "https://other.example"}, "other.example"),
        ({"scheduler": "tcp://other.example:8786"}, "other.example"),
        ({"reader": "m\x1b[2K"}, "\\u001b"),
    ],
)
def test_all_that_could_run_or_be_sent_is_shown(spec, named):
    assert named in "\n".join(named_by(manifest(**spec).spec))


@pytest.mark.parametrize("memory", ["bm25", "hybrid"])
def test_a_keyless_run_needs_no_agreement(tmp_path, memory):
    assert not untrusted(tmp_path, manifest(memory=memory, reader="extractive", judge="match"))


def test_a_terminal_asks_and_remembers_a_yes(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", typed := io.StringIO("\ny\n"))
    typed.isatty = lambda: True
    run = manifest(memory="theirs.py:Memory")
    with pytest.raises(InputError, match="did not agree"):
        require_trust(tmp_path, run)
    require_trust(tmp_path, run)
    assert "theirs.py:Memory" in capsys.readouterr().err
    assert not untrusted(tmp_path, run)
