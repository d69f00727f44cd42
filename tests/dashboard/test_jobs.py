import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest

from recallboard import RecallboardError, Store
from recallboard_dashboard import launch as launching
from recallboard_dashboard.launch import Jobs, read_progress, readable, stop_run
from recallboard_store.format.disk import has_writer
from tests.support.command import wait_until
from tests.support.fake_openai import usual
from tests.support.pages import Page


def ended(job):
    wait_until(lambda: not job.active)
    return job


def test_a_run_that_is_named_starts_once(store_folder):
    def start(_):
        return Jobs(store_folder).start(
            "Version", ["run", "synthetic", "--sample=1", "--run-id", "once"]
        )

    with ThreadPoolExecutor(4) as pool:
        jobs = list(pool.map(start, range(4)))
    assert ended(jobs[0]).state == "done"
    assert {job.pid for job in [*jobs, start(None)]} == {jobs[0].pid}


def test_a_run_that_cannot_start_says_why(store_folder):
    arguments = ["run", "synthetic", "--categories", "nonsense", "--run-id", "doomed"]
    ended(Jobs(store_folder).start("Doomed", arguments, run_id="doomed"))
    text = Page(store_folder, "runs?run=doomed").text
    assert "The run did not start" in text
    assert "nonsense" in text


def test_an_upload_stays_in_its_jobs_folder_and_is_removed(store_folder):
    table = b"id,question,answer,correct\n1,Why?,Because,true\n2,How?,So,false\n"
    arguments = ["import", "--benchmark=quiz", "--json"]
    job = ended(
        Jobs(store_folder).start("Import", arguments, upload=("../../my results.csv", table))
    )
    assert Store(store_folder).summary(job.made_run())["accuracy"] == 0.5
    assert list(store_folder.parent.rglob("*.csv")) == []

    again = ended(
        Jobs(store_folder).start("Import", arguments, upload=("../../my results.csv", table))
    )
    assert "already holds these results" in Page(store_folder, f"runs?job={again.id}").text


def test_a_reused_process_id_is_not_taken_for_the_job(store_folder):
    job = ended(Jobs(store_folder).start("Version", ["--version"]))
    (job.folder / "exit").unlink()
    assert replace(job, pid=os.getpid(), process_started=0.0).state == "failed"


def test_a_log_shows_no_key_and_no_terminal_codes(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "key-0123456789")
    assert readable("10%\r\x1b[1m99%\x1b[0m\nbad key-0123456789\n") == "99%\nbad [hidden]"


@pytest.fixture
def stalled_run(cli, server, store_folder):
    """A run started from a terminal, waiting on its reader."""

    def respond(request):
        return replace(usual(request), delay=0 if request.is_preflight else 3600)

    server.respond = respond
    flags = ["--reader", "model", "--base-url", server.url, "--run-id", "stalled"]
    process = cli.start("run", "synthetic", *flags)
    wait_until(lambda: read_progress(store_folder / "stalled"))
    yield process
    process.kill()


def test_a_run_from_the_terminal_is_watched_and_cancelled(stalled_run, cli, store_folder):
    page = Page(store_folder, "runs")
    assert "of 216 cases" in page.text
    assert "Waiting for the calls in flight" in page.press("Cancel").text
    time.sleep(1)
    assert stalled_run.poll() is None
    page.press("Stop now")
    assert "recallboard resume stalled" in cli.finish(stalled_run, expect=1).stderr


def test_cancel_spares_a_process_that_is_not_writing_the_run(tmp_path):
    progress = dict.fromkeys(("done", "total", "errors", "paid_usd", "eta_s"), 0)
    (tmp_path / "progress.json").write_text(json.dumps(progress | {"pid": os.getpid()}))
    with pytest.raises(RecallboardError, match="not on this machine"):
        stop_run(tmp_path)


def test_without_signals_cancel_ends_the_whole_job(server, store_folder, monkeypatch):
    monkeypatch.setattr(launching, "HAS_SIGNALS", False)
    monkeypatch.setattr(psutil.Process, "terminate", psutil.Process.kill)  # As on Windows.
    server.respond = lambda asked: replace(usual(asked), delay=0 if asked.is_preflight else 3600)
    flags = ["--reader", "model", "--base-url", server.url, "--run-id", "stalled"]
    job = Jobs(store_folder).start("Stalled", ["run", "synthetic", *flags], run_id="stalled")
    wait_until(lambda: read_progress(store_folder / "stalled"))
    job.cancel()
    wait_until(lambda: not has_writer(store_folder / "stalled"), 20)
    assert ended(job).state == "cancelled"


def test_jobs_are_private_and_hold_no_credential(store_folder):
    jobs = Jobs(store_folder)
    with pytest.raises(RecallboardError, match="password"):
        jobs.start("Import", ["import", "--name=postgres://bob:hunter22@db/x"])
    job = ended(jobs.start("Version", ["--version"]))
    assert [each.stat().st_mode & 0o077 for each in (store_folder, job.folder)] == [0, 0]
    assert (store_folder / ".gitignore").exists()


def test_an_error_that_mentions_the_cap_is_no_budget_stop(store_folder):
    job = ended(Jobs(store_folder).start("Version", ["--version"]))
    (job.folder / "exit").write_text("1")
    error = RecallboardError("The server said: unknown flag --max-usd.")
    (job.folder / "error.json").write_text(json.dumps(error.as_data()))
    assert job.state == "failed"
