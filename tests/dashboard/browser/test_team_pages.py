"""The review queue, History, and the files that the pages save."""

import json

from playwright.sync_api import expect

from recallboard_runner.drafting import review
from recallboard_runner.drafting.review import DraftedQuestion
from tests.support.stored_runs import cases, write_run


def test_drafted_questions_are_accepted_edited_and_rejected(visitor, store, tmp_path):
    path = tmp_path / "questions.jsonl"
    about = {"quotes": ["dog  is rex"], "context": ["ida: My dog is Rex <b>."], "drafted_by": "m"}
    review.add_questions(
        path,
        [
            DraftedQuestion(id=f"d{n}", question=f"Draft {n}?", answer="Rex", **about)
            for n in (1, 2, 3)
        ],
    )
    (store.path / review.DRAFTS_FOLDER).mkdir(exist_ok=True)
    (store.path / review.DRAFTS_FOLDER / "one.json").write_text(json.dumps({"out": str(path)}))

    visitor.jump("runs").go_to("Review", then="Question 1 of 3")
    expect(visitor.main.locator("mark")).to_have_text("dog is Rex")
    assert visitor.serious_findings() == []
    visitor.main.get_by_role("button", name="Accept").dblclick()
    visitor.sees("Question 2 of 3").field("Answer").fill("")
    visitor.press("Accept")
    visitor.sees("The answer is empty").field("Answer").fill("Rex, a dog")
    visitor.press("Accept")
    visitor.sees("Question 3 of 3").field("Answer").fill("Stray")
    expect(visitor.back_from_typing().forward().field("Answer")).to_have_value("Stray")
    visitor.press("Reject")
    visitor.sees("Every question is reviewed")
    stored = [(each.review, each.answer) for each in review.read_questions(path)]
    assert stored == [("accepted", "Rex"), ("edited", "Rex, a dog"), ("rejected", "Rex")]

    visitor.back().sees("Question 3 of 3").press("Undo the review")
    visitor.sees("Pending (1)")
    path.unlink()


def test_history_marks_a_real_change_and_leads_to_its_cases(visitor, store):
    for day, right in ((1, 36), (2, 35), (3, 15)):
        commit = {
            "project_commit": f"{day}" * 40,
            "project_committed_at": f"2031-01-0{day}T10:00:00+00:00",
        }
        rows = cases([1] * right + [0] * (40 - right))
        write_run(
            store,
            "ours",
            rows,
            run_id=f"ours-{day}",
            benchmark="team",
            run_tags={"day": f"{day}"},
            **commit,
        )

    visitor.jump("runs").go_to("History", then="against the run before it")
    newest, middle, _ = visitor.rows("History").all_inner_texts()
    assert all(each in newest for each in ("3333333", "worse", "−50.0"))
    assert "−2.5" in middle and "worse" not in middle
    assert visitor.serious_findings() == []
    assert b"2222222" in visitor.download("history-chart", "SVG")
    visitor.main.get_by_role("link", name="20", exact=True).click()
    visitor.sees("20 cases").back()
    visitor.choose("Tag", "day=2")
    expect(visitor.rows("History")).to_have_count(1)


def test_the_report_and_a_chart_are_saved_from_the_leaderboard(visitor):
    visitor.jump("?benchmark=quiz&category=odd&chart=intervals")
    report = visitor.download("report", "Without dataset text").decode()
    assert "quiz-best" in report and "only odd" in report and "Question 1?" not in report
    assert visitor.download("intervals-chart", "PDF").startswith(b"%PDF")
