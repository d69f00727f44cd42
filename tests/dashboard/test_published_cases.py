"""A published case can be read, and what we lack of it is not called missing from the run."""

import re
import shutil

import pytest
import streamlit as st

from recallboard import Store, add_catalogue
from recallboard_dashboard.launch import Jobs
from tests.support.command import wait_until
from tests.support.pages import Page
from tests.support.stored_runs import cases, write_run


@pytest.fixture(scope="module")
def catalogue(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("catalogue"))
    add_catalogue(store, offline=True)
    return store


@pytest.fixture
def two_runs(catalogue):
    st.cache_resource.clear()
    runs = [run for run in catalogue.summaries() if run["benchmark"] == "locomo"]
    first, *others = (run for run in runs if run["n"] == 1540 and not run["parent_run"])
    return first["run_id"], others[0]["run_id"]


def test_with_the_dataset_a_case_has_its_question_key_and_evidence(
    catalogue, two_runs, public_data, monkeypatch
):
    monkeypatch.setenv("RECALLBOARD_DATA", str(public_data))
    listed = Page(catalogue.path, f"cases?run={two_runs[0]}&q=Caroline+support+group+when")
    question, gold, *_ = listed.rows("Cases")[0]
    page = Page(catalogue.path, next(each for each in listed.links if "case=" in each))
    assert question.rpartition("? ")[0] in page.text
    assert f"Gold {gold}" in page.text
    assert re.search("Gold evidence .* turn D1:3", page.text)
    assert "The answer is not stored here" in page.text
    flips = Page(catalogue.path, "compare?run={}&run={}".format(*two_runs)).rows("Flipped cases")
    assert "?" in flips[0][0]


def test_a_fetch_that_got_nothing_says_so(catalogue, two_runs):
    page = Page(catalogue.path, f"cases?run={two_runs[0]}&case=conv-26_q0")
    assert "whose question is not stored here" in page.text
    assert "No answer" not in page.text
    assert not {"Right", "Wrong"} & set(page.buttons)
    watching = page.press("Fetch the answers").destination
    [job] = Jobs(catalogue.path).recent()
    wait_until(lambda: not job.active)
    assert job.error().cause
    text = Page(catalogue.path, watching).text
    assert "failed" in text
    assert "done" not in text


def test_the_studies_are_the_opening_view_until_the_user_has_results(catalogue, store_folder):
    page = Page(catalogue.path, "")
    assert (page.destination, "study by study" in page.text) == ("./studies", True)
    assert "./" not in Page(catalogue.path, "studies").links
    shutil.copytree(catalogue.path, store_folder)
    write_run(Store(store_folder), "mine", cases([1, 0]))
    assert "mine" in " ".join(Page(store_folder, "").rows("Leaderboard")[0])
