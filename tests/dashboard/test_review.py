"""Reviewing drafted questions loses neither the draft nor what was typed."""

import pytest

from recallboard_runner.contracts import NOT_MENTIONED
from recallboard_runner.drafting import review
from tests.support.pages import Page


@pytest.fixture
def path(tmp_path, monkeypatch):
    path = tmp_path / "questions.jsonl"
    drafts = [review.DraftedQuestion(id=f"d{n}", question="Who?", answer="Rex") for n in (1, 2)]
    review.add_questions(path, drafts)
    monkeypatch.setattr(review, "drafted_files", lambda _: [path])
    return path


@pytest.fixture
def page(path, store_folder):
    return Page(store_folder, "review?question=d1")


def first(path):
    stored = review.read_questions(path)[0]
    return stored.review, stored.question, stored.answer, stored.unanswerable


def test_undo_brings_back_the_draft_after_several_edits(path, page):
    drafted = path.read_bytes()
    page.set("text_area", "Question", "Whose dog?").press("Accept")
    assert "question=d2" in page.destination
    page.set("text_input", "Answer", "Ida's").press("Accept")
    assert first(path) == ("edited", "Whose dog?", "Ida's", False)
    page.press("Undo the review")
    assert path.read_bytes() == drafted
    assert page.widget("text_input", "Answer").value == "Rex"


def test_reject_saves_no_stray_typing(path, page):
    page.set("text_input", "Answer", "Rexxxx").press("Reject")
    assert first(path) == ("rejected", "Who?", "Rex", False)


def test_a_tick_makes_a_question_unanswerable(path, page):
    tick = page.app.checkbox[0].label
    page.set("checkbox", tick, True).press("Accept")
    assert first(path) == ("edited", "Who?", NOT_MENTIONED, True)
    assert "Give the answer" in page.set("checkbox", tick, False).press("Accept").text
    page.set("text_input", "Answer", "Rex").press("Accept")
    assert first(path) == ("accepted", "Who?", "Rex", False)


@pytest.mark.parametrize("redrawn_meanwhile", [False, True])
def test_a_second_tab_is_told_and_keeps_its_text(path, page, redrawn_meanwhile):
    page.set("text_input", "Answer", "Mine")
    review.review(path, "d1", "accepted", answer="Theirs")
    if redrawn_meanwhile:
        page.redraw()
    assert "changed elsewhere" in page.press("Accept").text
    assert "Theirs" in page.text
    assert first(path)[2] == "Theirs"
    assert page.widget("text_input", "Answer").value == "Mine"
    page.press("Accept")
    assert first(path)[2] == "Mine"


def test_a_reviewed_file_stays_private_and_runs(path, cli, tmp_path):
    path.chmod(0o600)
    review.review(path, "d1", "accepted", question="Whose dog?", answer="Ida's")
    assert path.stat().st_mode & 0o777 == 0o600
    (tmp_path / "conversations.csv").write_text("role,content\nuser,Rex is Ida's dog.\n")
    run_id = cli.json("run", "custom", "--data", tmp_path)["run_id"]
    asked = cli.json("sql", f"select question, gold from cases where run_id = '{run_id}'")
    assert {"question": "Whose dog?", "gold": "Ida's"} in asked
