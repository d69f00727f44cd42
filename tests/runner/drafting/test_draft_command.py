import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from recallboard_runner.drafting import review
from recallboard_store.errors import InputError
from tests.support.chat_logs import ANSWERS, chatgpt_export, drafting_model
from tests.support.fake_openai import error

ROOT = Path(__file__).parents[3]


@pytest.fixture
def draft(cli, server, tmp_path):
    server.respond = drafting_model
    data = chatgpt_export(tmp_path / "chats" / "export.zip")
    model = ["--model", "writer", "--base-url", server.url, "--price", "writer=1,1"]

    def command(*more, expect=0):
        arguments = ["--data", data, "--categories", "single-fact", *model, *more]
        return cli("draft", *arguments, "--json", expect=expect)

    return command


def test_drafts_are_model_labelled_until_reviewed(draft, cli, tmp_path, store_folder):
    report = draft().json
    assert (report["tried"], report["kept"], report["log"]["messages"]) == (4, 4, 8)
    [path] = review.drafted_files(store_folder)
    questions = review.read_questions(path)
    assert sorted(each.answer for each in questions) == sorted(ANSWERS)

    def run():
        return cli.json("run", "custom", "--data", tmp_path / "chats", "--memory", "oracle")

    summary = run()
    assert summary["recall"]["1"] == 1
    assert any("Model-labelled: 4 of 4" in each for each in summary["warnings"])

    first, second, third, fourth = (each.id for each in questions)
    review.review(path, first, "rejected")
    assert review.review(path, second, "accepted", answer="a Vespa").review == "edited"
    assert review.review(path, third, "accepted", answer=questions[2].answer).review == "accepted"
    assert any("Model-labelled: 1 of 3" in each for each in run()["warnings"])
    review.review(path, fourth, "accepted")
    summary = run()
    assert summary["n"] == 3
    assert not any("Model-labelled" in each for each in summary["warnings"])
    with pytest.raises(InputError, match="question is empty"):
        review.review(path, first, "accepted", question=" ")


def test_a_larger_sample_buys_only_the_new_drafts_and_keeps_reviews(draft, server):
    path = Path(draft("--sample", 2).json["out"])
    review.review(path, review.read_questions(path)[0].id, "rejected")
    assert draft().json["added"] == 2
    assert [each.review for each in review.read_questions(path)] == ["rejected", *["pending"] * 3]
    assert len(server.calls) == len({each.prompt for each in server.calls}) == 12


def test_a_stop_is_continued_and_the_ledger_has_every_call(draft, server):
    def down_for_guesses(request):
        return error(503, "down") if "best guess" in request.prompt else drafting_model(request)

    server.respond = down_for_guesses
    assert "again" in draft("--no-cache", "--retries", 0, expect=1).stderr
    server.respond, before = drafting_model, len(server.calls)
    report = draft("--no-cache").json
    assert all("best guess" in each.prompt for each in server.calls[before:])
    calls = json.loads(Path(report["report"]).read_text())["calls"]
    assert report["kept"] == 4
    assert report["paid_usd"] == pytest.approx(sum(each["paid_usd"] or 0 for each in calls))
    assert report["paid_usd"] > 0


def test_the_dry_run_calls_nothing_and_the_cap_holds(draft, server, tmp_path):
    estimate = draft("--dry-run").json
    assert (estimate["calls"], server.requests) == (12, [])
    assert "--max-usd" in draft("--max-usd", 0.0002, expect=None).stderr
    assert not (tmp_path / "chats" / "questions.jsonl").exists()
    assert draft("--max-usd", estimate["enough_cap_usd"]).json["kept"] == 4


def test_what_was_dropped_is_reported(draft):
    report = draft("--categories", "unanswerable", expect=1).json
    assert report["dropped"] == {"nothing_to_ask": 4}
    assert len(report["dropped_drafts"]) == 4


def test_a_persons_own_questions_are_never_overwritten(draft, server, tmp_path):
    own = '{"id": 1, "question": "Who?", "answer": "Ida"}\n'
    (tmp_path / "chats" / "questions.jsonl").write_text(own)
    assert "--out" in draft(expect=2).stderr
    assert ((tmp_path / "chats" / "questions.jsonl").read_text(), server.requests) == (own, [])


def test_a_file_of_format_1_opens_and_keeps_unknown_fields(tmp_path):
    path = Path(shutil.copy(ROOT / "tests/fixtures/drafted-questions-1.jsonl", tmp_path))
    review.review(path, "time-2", "accepted")
    first, second = review.read_questions(path)
    assert (first.review, first.quotes, first.note) == ("edited", ["bought a moped"], "checked")
    assert (second.review, second.answer) == ("accepted", "2 June 2025")


def test_the_guide_leads_from_an_export_to_a_failing_gate(cli, server, tmp_path, monkeypatch):
    server.respond = drafting_model
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    for person in "abcdefgh":
        chatgpt_export(tmp_path / "chats" / f"{person}.zip")
    guide = (ROOT / "docs/guides/logs.md").read_text(encoding="utf-8")
    [memory] = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)
    (tmp_path / "recent.py").write_text(memory)
    script = "".join(re.findall(r"```sh\n(.*?)```", guide, re.DOTALL))
    *steps, gate = (shlex.split(line)[1:] for line in script.splitlines())
    shown = {step[0]: cli(*step).stdout for step in steps}
    assert "Found 8 users, 32 conversations and 64 messages" in shown["preview"]
    assert re.search(r"Kept [1-9]\d", shown["draft"])
    comparison = cli.json(*next(step for step in steps if step[0] == "compare"))
    assert (comparison["p_value"] < 0.05, comparison["difference"] < 0) == (True, True)
    assert not cli.json(*gate, expect=1)["passed"]


def test_a_folder_that_has_questions_is_refused_before_paying(draft, server, tmp_path):
    (tmp_path / "chats/questions.csv").write_text("question,answer\nWho?,Ada\n")
    assert "already holds questions" in draft(expect=2).stderr
    assert server.requests == []
    assert draft("--out", tmp_path / "drafts.jsonl").json["added"] == 4


def test_drafts_and_their_report_are_private(draft):
    report = draft().json
    assert [Path(report[key]).stat().st_mode & 0o077 for key in ("out", "report")] == [0, 0]


def test_deleting_a_run_on_the_logs_removes_the_cached_replies(draft, cli, tmp_path, store_folder):
    def is_cached():
        files = (store_folder / ".cache").glob("replies*")
        return ANSWERS[0].encode() in b"".join(path.read_bytes() for path in files)

    draft()
    cli("run", "custom", "--data", tmp_path / "chats", "--reader", "none", "--name", "mine")
    assert is_cached()
    cli("delete", "mine", "--yes")
    assert not is_cached()


def test_a_dear_draft_needs_a_cap(draft, server):
    assert "Forecast" in draft("--price", "writer=9000,9000", expect=2).stderr
    assert server.requests == []
