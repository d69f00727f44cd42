import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from recallboard import RecallboardError, Store
from recallboard_dashboard.launch.jobs import Jobs, readable
from recallboard_dashboard.launch.live import read_progress, stop_run
from tests.support.command import wait_until
from tests.support.fake_openai import usual
from tests.support.pages import Page


def ended(job):
    wait_until(lambda: not job.active)
    return job


def test_one_token_starts_one_process(store_folder):
    def start(_):
        return Jobs(store_folder).start("Version", ["--version"], token="once")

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


@pytest.mark.parametrize(
    ("button", "listed", "result"),
    [
        ("Start probing", 1, "Wrong answers accepted"),
        ("Grade the answers again", 2, "The judges agree on"),
    ],
)
def test_a_judge_is_probed_or_replaced_from_the_runs_page(
    cli, store_folder, button, listed, result
):
    run_id = cli.json("run", "synthetic", "--sample", "20")["run_id"]
    page = Page(store_folder, f"runs?run={run_id}")
    page.widget("selectbox", "New judge").set_value("f1")
    watching = page.press(button).destination
    [job] = Jobs(store_folder).recent()
    assert ended(job).state == "done", job.log()
    assert result in Page(store_folder, Page(store_folder, watching).destination).text
    runs = Store(store_folder).summaries()
    assert len(runs) == listed
    assert runs[0]["judge_audit"] or runs[0]["parent_run"] == run_id


def test_a_rejudging_that_stopped_at_its_cap_is_resumed(cli, server, store_folder):
    run_id = cli.json("run", "synthetic", "--sample", "20")["run_id"]
    judge = ["--judge", "model", "--base-url", server.url, "--price", "model=10,10"]
    jobs = Jobs(store_folder)
    stopped = ended(jobs.start("Rejudge", ["rejudge", run_id, *judge, "--max-usd=0.01", "--json"]))
    assert stopped.exit_status == 1
    page = Page(store_folder, f"runs?job={stopped.id}")
    assert "stopped at its budget" in page.text
    assert "--max-usd" not in page.text
    page.submit("Resume", **{"Budget, $": "5"})
    assert ended(jobs.recent()[0]).state == "done"
    asked = [str(call.body["messages"]) for call in server.calls if not call.is_preflight]
    assert len(asked) == len(set(asked))


def test_an_import_shows_its_columns_and_takes_a_correction(store_folder):
    table = b"id,question,answer,correct,strict\n1,Why?,Because,true,true\n2,How?,So,true,false\n"
    page = Page(store_folder, "runs?tab=import")
    page.app.file_uploader[0].set_value(("mine.csv", table, "text/csv"))
    assert "2 of them correct" in page.redraw().text
    assert page.widget("selectbox", "Correct").value == "correct"
    page.widget("selectbox", "Correct").set_value("strict")
    assert "1 of them correct" in page.press("Read it again").text
    page.press("Import")
    [job] = Jobs(store_folder).recent()
    assert Store(store_folder).summary(ended(job).made_run())["accuracy"] == 0.5
