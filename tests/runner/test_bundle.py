import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]
FILES = {
    "bot/__init__.py": "",
    "bot/depth.py": "SKIP = 1",
    "bot/memory.py": """
import hypothesis
from recallboard_runner.memories.bm25 import Bm25
from .depth import SKIP

class Mine(Bm25):
    def recall(self, query, k):
        return super().recall(query, k)[SKIP:]
""",
    "prompts/short.txt": "{context}\nQ: {question}",
    ".env": "MY_API_KEY=made-up-key-0123456789",
}


@pytest.fixture
def made(cli, server, tmp_path):
    """A run on the user's own data, with a plug-in and a prompt that are named by full paths."""
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    shutil.copytree(ROOT / "examples/custom", "private")
    server.respond = lambda request: request.prompt
    return cli.json(
        *("run", "custom", "--data", "private", "--memory", f"{tmp_path}/bot/memory.py:Mine"),
        *("--reader", "small", "--base-url", server.url, "--price", "small=1,1"),
        *("--set", f"reader.prompt={tmp_path}/prompts/short.txt", "--bootstrap-resamples", 100),
    )


def problems(cli, *flags):
    return " ".join(cli.json("check-bundle", "paper", *flags, expect=1)["runs"][0]["problems"])


def test_a_bundle_reruns_elsewhere_to_the_same_scores(made, cli, server, tmp_path, monkeypatch):
    cli("publish", "--bundle", "--out", "paper")
    folder = Path("paper", made["run_id"])
    files = sorted(path for path in Path("paper").rglob("*") if path.is_file())
    assert {"memory.py", "depth.py", "short.txt"} <= {path.name for path in files}
    everything = b"".join(path.read_bytes() for path in files)
    assert str(tmp_path).encode() not in everything
    assert b"made-up-key" not in everything
    records = pd.read_parquet(folder / "records.parquet")
    assert records[["question", "gold", "answer"]].isna().all(axis=None)
    pins = (folder / "requirements.txt").read_text()
    assert all(f"\n{name}==" in pins for name in ("hypothesis", "numpy"))

    for name in ("bot", "prompts"):
        shutil.rmtree(name)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    shutil.move("paper", elsewhere)
    monkeypatch.chdir(elsewhere)
    calls = len(server.calls)
    (checked,) = cli.json("check-bundle", "paper", "--rerun", "--trust", "--data", "../private")[
        "runs"
    ]
    assert checked["figures"] > 100
    assert checked["rerun"]["value"] == made["primary"]["value"] > 0
    assert len(server.calls) == 2 * calls

    server.respond = lambda request: "No idea."
    assert "differently" in problems(cli, "--rerun", "--trust", "--data", "../private")
    with Path("../private/questions.csv").open("a") as questions:
        questions.write("\n")
    assert "not the data of this run" in problems(cli, "--rerun", "--trust", "--data", "../private")


def test_an_altered_figure_score_or_file_is_found(made, cli):
    cli("publish", "--bundle", "--without-latency", "--out", "paper")
    folder = Path("paper", made["run_id"])
    summary = json.loads((folder / "summary.json").read_text())
    assert (summary["p50_ms"], summary["stages"][0]["ms"]) == (None, None)
    assert "latency" not in (folder / "scores.csv").read_text()
    assert "figures follow" in cli("check-bundle", "paper").stdout

    scores = pd.read_csv(folder / "scores.csv")
    changes = {
        "summary.json": (json.dumps(summary | {"usd": 9}), "usd is published as 9"),
        "scores.csv": (scores.assign(value=0.5).to_csv(index=False), "primary.value is published"),
        "files/short.txt": ("{context} {question}", "short.txt has changed"),
        "bundle.json": ("{", "bundle.json is damaged"),
    }
    for name, (text, message) in changes.items():
        before = (folder / name).read_bytes()
        (folder / name).write_text(text)
        assert message in problems(cli)
        (folder / name).write_bytes(before)


@pytest.mark.parametrize("name", ["bot/depth.py", "prompts/short.txt"])
def test_what_changed_since_the_run_is_not_bundled(made, cli, name):
    Path(name).write_text(FILES[name] + "\n# Edited")
    assert "has changed" in cli("publish", "--bundle", "--out", "paper", expect=2).stderr
    assert not Path("paper").exists()


@pytest.mark.parametrize("line", ["KEY = 'made-up-key-0123456789'", f"KEY = 'sk-{'a1' * 12}'"])
def test_a_file_with_a_key_stops_the_bundle(cli, line):
    Path(".env").write_text(FILES[".env"])
    Path("mine.py").write_text(f"from recallboard_runner.memories.bm25 import Bm25\n{line}")
    cli("run", "synthetic", "--memory", "mine.py:Bm25", "--sample", 3)
    assert "seems to hold a key" in cli("publish", "--bundle", "--out", "paper", expect=2).stderr
    assert not Path("paper").exists()


def test_a_bundle_of_format_1_still_checks_and_reruns(cli):
    (checked,) = cli.json("check-bundle", ROOT / "tests/fixtures/bundle-1", "--rerun", "--trust")[
        "runs"
    ]
    assert checked["rerun"]["value"] == 0.5


def test_a_bundle_that_needs_a_whole_path_is_damaged(cli):
    shutil.copytree(ROOT / "tests/fixtures/bundle-1", "paper")
    path = next(Path("paper").rglob("bundle.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"needs": ["/data/chats.csv"]}))
    assert "is damaged" in problems(cli, "--rerun", "--trust", "--data", ".")


def test_a_bundle_runs_nothing_until_the_user_agrees(made, cli, server):
    cli("publish", "--bundle", "--out", "paper")
    calls = len(server.calls)
    refusal = cli("check-bundle", "paper", "--rerun", "--data", "private", expect=2).stderr
    assert all(named in refusal for named in ("bot/memory.py:Mine", server.url, "--trust"))
    assert len(server.calls) == calls


def test_a_file_that_only_its_owner_can_read_stays_out(made, cli):
    Path("prompts/short.txt").chmod(0o600)
    cli("publish", "--bundle", "--out", "paper")
    assert not list(Path("paper").rglob("short.txt"))
    assert "short.txt" in json.loads(next(Path("paper").rglob("bundle.json")).read_text())["needs"]
