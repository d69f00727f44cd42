import json
import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from recallboard import Store
from tests.support.command import wait_until
from tests.support.fake_openai import Response, usual
from tests.support.requirements import require
from tests.support.small_runs import small, with_models


def test_a_full_disk_gets_a_message_and_the_run_resumes(cli):
    other = cli.json(*small())

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (90_000, 90_000))

    result = cli.finish(cli.start(*small(4), preexec_fn=limit_file_size), expect=1)
    assert "Cannot write to" in result.stderr
    stopped, unharmed = cli.json("runs")
    assert f"recallboard resume {stopped['run_id']}" in result.stderr
    assert (stopped["status"], unharmed | {"label": other["label"]}) == ("incomplete", other)
    assert 0 < stopped["pending"] < 72
    assert cli.json("resume", stopped["run_id"])["correct"] == cli.json(*small(4))["correct"]


def test_a_read_only_store_can_be_read_but_not_written(cli, store_folder):
    stored = cli.json(*small())
    shutil.rmtree(store_folder / ".cache")
    command = [sys.executable, "-m", "recallboard_runner"]
    if os.geteuid() == 0:  # Permissions bind root only without this capability.
        require(shutil.which("setpriv"), "setpriv is not installed.")
        command[:0] = ["setpriv", "--inh-caps=-dac_override", "--bounding-set=-dac_override"]
    subprocess.run(["chmod", "-R", "a-w", store_folder], check=True)
    try:
        written = subprocess.run([*command, *map(str, small())], capture_output=True, text=True)
        read = subprocess.run([*command, "runs", "--json"], capture_output=True, text=True)
    finally:
        subprocess.run(["chmod", "-R", "u+w", store_folder], check=True)
    assert (written.returncode, written.stderr[:22]) == (1, "Error: Cannot write to")
    assert json.loads(read.stdout) == [stored]


def newer_format(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))


def flip_bytes(path):
    content = bytearray(path.read_bytes())
    content[30:600] = bytes(byte ^ 0x55 for byte in content[30:600])
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("cases.parquet", lambda path: path.write_bytes(path.read_bytes()[:500]), "is damaged"),
        ("cases.parquet", flip_bytes, "is damaged"),
        ("calls.parquet", lambda path: path.unlink(), "is damaged or missing"),
        ("manifest.json", lambda path: path.write_text("{"), "is damaged"),
        ("manifest.json", newer_format, "Upgrade Recallboard"),
    ],
)
def test_a_damaged_run_is_named_and_the_rest_load(cli, store_folder, name, damage, message):
    good, bad = cli.json(*small())["run_id"], "the-damaged-copy"
    shutil.copytree(store_folder / good, store_folder / bad)
    damage(store_folder / bad / name)
    assert message in cli("show", bad, expect=1).stderr
    for command in (["runs"], ["leaderboard"], ["sql", "SELECT run_id FROM runs"]):
        result = cli(*command, "--json")
        assert [row["run_id"] for row in result.json] == [good]
        assert bad in result.stderr


def test_corrupt_caches_change_no_result(cli, server, store_folder):
    first = cli.json(*small(), *with_models(server))
    for folder in (store_folder / ".cache", os.environ["RECALLBOARD_CACHE"]):
        for path in Path(folder).rglob("*"):
            if path.suffix in (".json", ".sqlite") and path.is_file():
                path.write_bytes(b"garbage" * 200)
    second = cli.json(*small(), *with_models(server))
    assert second["correct"] == first["correct"]
    assert "cache cannot be used" in second["warnings"][0]
    shown = cli.finish(cli.start("show", first["run_id"], "--json")).json
    assert shown | {"label": first["label"]} == first


def test_a_second_resume_is_turned_away(cli, server):
    run_id = cli.json(*small(), *with_models(server), "--max-usd", 0.003, expect=1)["run_id"]
    server.requests.clear()
    server.respond = lambda call: Response(usual(call).body, delay=600)
    first = cli.start("resume", run_id, "--max-usd", 1)
    try:
        wait_until(lambda: server.calls)
        assert "being written by another process" in cli("resume", run_id, expect=1).stderr
        assert cli.json("show", run_id)["status"] == "running"
    finally:
        first.kill()
    cli.finish(first, expect=-9)


def test_four_runs_write_while_others_read(cli, server, store_folder):
    server.delay = 0.05
    arguments = [*small(3), *with_models(server), "--concurrency", 2, "--json"]
    writers = [cli.start(*arguments, "--seed", seed) for seed in range(4)]
    statuses, store = set(), Store(store_folder)
    while any(writer.poll() is None for writer in writers):
        statuses |= {row["status"] for row in store.ranked()}
        counts = store.sql("SELECT count(*) AS n FROM cases GROUP BY run_id")
        assert store.problems == {}
        assert set(counts["n"]) <= {54}
        time.sleep(0.3)  # Leaves the processor to the writers.
    assert "running" in statuses
    assert "incomplete" not in statuses
    assert [cli.finish(writer).json["warnings"] for writer in writers] == [[]] * 4


@pytest.mark.parametrize(
    "query",
    [
        "COPY (SELECT 1) TO '{store}/out.csv'",
        "SELECT * FROM read_text('{outside}')",
        "SELECT * FROM '{outside}'",
        "SELECT * FROM glob('{store}/../*')",
        "SELECT 1; COPY cases TO '{store}/out.csv'",
        "ATTACH '{store}/out.duckdb'",
        "SET enable_external_access = true",
        "DELETE FROM cases",
        "WITH written AS (COPY (SELECT 1) TO '{store}/out.csv') SELECT 1",
        "SELECT * FROM enable_logging(storage = 'file', storage_path = '{store}/out.csv')",
    ],
)
def test_sql_cannot_write_or_read_outside_the_store(cli, store_folder, tmp_path, query):
    store_folder.mkdir()
    outside = tmp_path / "private.csv"
    outside.write_text("word\nconfidential\n")
    result = cli("sql", query.format(store=store_folder, outside=outside), expect=2)
    assert "confidential" not in result.stdout + result.stderr
    assert list(store_folder.glob("out.*")) == []


def test_names_cannot_leave_the_store(cli, store_folder, tmp_path):
    summary = cli.json(*small(), "--name", "../../elsewhere")
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
    assert cli.json("show", "../../elsewhere")["run_id"] == summary["run_id"]
    shutil.copytree(store_folder / summary["run_id"], tmp_path / "outside")
    cli("show", "../outside", expect=2)
    cli(*small(), "--run-id", "../outside-too", expect=2)


def test_a_copied_folder_is_a_shared_run(cli, store_folder, tmp_path):
    summary = cli.json(*small())
    shutil.copytree(store_folder / summary["run_id"], tmp_path / "theirs" / summary["run_id"])
    assert cli.json("show", summary["run_id"][:20], "--store", "theirs") == summary
