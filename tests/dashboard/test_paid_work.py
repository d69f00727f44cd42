"""Nothing is paid before its estimate is seen, and a stranger's run is used only by agreement."""

import json
import os
import shutil
from dataclasses import replace

import pytest

from recallboard import Store
from recallboard_dashboard.launch import Jobs, read_progress
from recallboard_runner.llm import DEFAULT_MODEL
from tests.support.command import wait_until
from tests.support.fake_openai import usual
from tests.support.pages import Page
from tests.support.stored_runs import cases, write_run

START = "Start at this estimate"


@pytest.fixture
def run_id(cli):
    return cli.json("run", "synthetic", "--sample", "20")["run_id"]


@pytest.fixture
def provider(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "key-5f0c1e7d9b")
    return server


def last_job(store):
    job = Jobs(store).recent()[0]
    wait_until(lambda: not job.active)
    return job


@pytest.mark.parametrize(
    ("button", "result"),
    [("Start probing", "Wrong answers accepted"), ("Grade the answers again", "judges agree on")],
)
def test_free_work_starts_at_once_and_leads_to_its_result(run_id, store_folder, button, result):
    page = Page(store_folder, f"runs?run={run_id}")
    page.widget("selectbox", "New judge").set_value("match")
    watching = page.press(button).destination
    assert (job := last_job(store_folder)).state == "done", job.log()
    assert result in Page(store_folder, Page(store_folder, watching).destination).text


def test_a_paid_rejudging_shows_its_estimate_its_progress_and_its_stop(
    run_id, provider, store_folder
):
    page = Page(store_folder, f"runs?run={run_id}")
    page.widget("selectbox", "New judge").set_value(DEFAULT_MODEL)
    assert "About $" in page.press("Grade the answers again").text
    assert (Jobs(store_folder).recent(), provider.calls) == ([], [])

    page.submit(START, **{"Budget, $": "0,000001"})
    stopped = last_job(store_folder)
    page = Page(store_folder, f"runs?job={stopped.id}")
    assert "stopped at its budget" in page.text
    assert "--max-usd" not in page.text

    provider.respond = lambda asked: replace(usual(asked), delay=0 if asked.is_preflight else 3600)
    page.submit("Resume it", **{"Budget, $": ""}).press(START)
    job = Jobs(store_folder).recent()[0]
    try:
        assert "--max-usd=none" in job.arguments
        wait_until(lambda: read_progress(job.folder))
        assert Page(store_folder, f"runs?job={job.id}").app.get("progress")
    finally:
        wait_until(lambda: job.cancel() or not job.active)


def test_another_judge_needs_another_estimate_and_an_unknown_price_gets_fields(
    run_id, provider, store_folder
):
    write_run(Store(store_folder), "other", cases([1]), spec={"judge": "mine"})
    page = Page(store_folder, f"runs?run={run_id}")
    page.widget("selectbox", "New judge").set_value(DEFAULT_MODEL)
    page.press("Grade the answers again").widget("selectbox", "New judge").set_value("mine")
    page.submit(START, **{"Budget, $": "1"})
    assert Jobs(store_folder).recent() == []
    assert "“Price in”" in page.text
    prices = {"Price in, mine": "1", "Price out, mine": "2"}
    assert "About $" in page.submit("Grade the answers again", **prices).text


def test_a_copied_run_runs_no_code_until_the_user_agrees(cli, store_folder, tmp_path):
    (tmp_path / "theirs.py").write_text(
        "from pathlib import Path\n"
        "from recallboard import Verdict\n"
        f"Path({str(tmp_path / 'ran')!r}).touch()\n"
        "class Judge:\n"
        "    def grade(self, *arguments):\n"
        "        return Verdict(True)\n"
    )
    flags = ["--judge", "theirs.py:Judge", "--sample", "6", "--store", tmp_path / "theirs"]
    run_id = cli.json("run", "synthetic", *flags)["run_id"]
    shutil.copytree(tmp_path / "theirs" / run_id, store_folder / run_id)
    (tmp_path / "ran").unlink()

    page = Page(store_folder, f"judge?run={run_id}")
    assert "theirs.py:Judge" in page.text
    assert "Nothing was started" in page.press("Start probing").text
    assert not (tmp_path / "ran").exists()
    page.app.checkbox[0].check()
    page.press("Start probing")
    assert (job := last_job(store_folder)).state == "done", job.log()
    assert (tmp_path / "ran").exists()


def test_a_run_without_answers_offers_no_judging(store_folder):
    store = Store(store_folder)
    write_run(store, "bare", cases([1, 0], answer=None), origin="imported", parent_run="gone")
    for address in ("runs?run=bare", "judge", "judge?tab=agreement", "judge?tab=label"):
        offered = set(Page(store_folder, address).buttons)
        assert not offered & {"Start probing", "Grade the answers again", "Right"}


def test_a_clone_is_compared_with_its_original(run_id, store_folder):
    page = Page(store_folder, f"runs?run={run_id}").press("Clone")
    page.set("selectbox", "Memory", "none").press("Check and estimate").press("Start run")
    clone = last_job(store_folder).made_run()
    assert f"./compare?run={run_id}&run={clone}" in Page(store_folder, page.destination).links


def test_a_password_in_an_old_run_is_not_shown(store_folder):
    dsn = "postgres://bob:hunter22@db/chats"
    spec = {"benchmark": "quiz", "memory": "mine", "memory_options": {"dsn": dsn}}
    about = {"spec": spec, "command": f"recallboard run quiz --max-usd 1 --set dsn={dsn}"}
    write_run(Store(store_folder), "old", cases([1, 0]), **about)
    for tab in ("about", "manifest"):
        page = Page(store_folder, f"runs?run=old&tab={tab}")
        shown = page.text + "".join(each.value for each in page.app.code)
        assert "postgres://" in shown
        assert "hunter22" not in shown
        assert page.app.main.code[0].value.startswith("recallboard run quiz --set")


def test_a_copied_job_is_resumed_with_no_code_or_address_of_its_own(run_id, store_folder, tmp_path):
    (tmp_path / "theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    arguments = ["rejudge", run_id, "--judge=theirs.py:Judge"]
    job = {"title": "Rejudge", "arguments": arguments, "run_id": None, "started_at": "2031"}
    (folder := store_folder / ".jobs" / "theirs").mkdir(parents=True)
    (folder / "job.json").write_text(json.dumps(job | {"pid": os.getpid(), "process_started": 0}))
    assert "Cannot use that judge" in Page(store_folder, "runs?job=theirs").press("Resume it").text
    assert not (tmp_path / "ran").exists()
