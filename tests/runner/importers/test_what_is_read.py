"""Times, costs and recalls as files record them, and the questions that an unclear file gets."""

import json
from pathlib import Path

import pytest

from recallboard_runner.importing import ImportRequest, preview
from recallboard_runner.importing.reading import MisreadError, read_results


@pytest.fixture
def read(tmp_path):
    def records(rows, **options):
        numbered = [{"case_id": f"q{at}"} | row for at, row in enumerate(rows)]
        (tmp_path / "r.json").write_text(json.dumps(numbered))
        run = read_results(ImportRequest(tmp_path / "r.json", **options))
        return run.records, run.manifest

    return records


BOTH, ANSWER = "search and answer", "the answer alone"


@pytest.mark.parametrize(
    ("times", "unit", "latency", "covers"),
    [
        ({"searchDurationMs": 5, "answerDurationMs": 70, "totalDurationMs": 900}, None, 75, BOTH),
        (
            {"retrieval_latency_s": 0.5, "answer_latency_s": 2, "judge_latency_s": 9},
            None,
            2500,
            BOTH,
        ),
        ({"retrieval_time_ms": 40, "Generation time (seconds)": 1.5}, None, 1540, BOTH),
        ({"timings_ms": {"search_time": 40, "answer_time": 60}}, None, 100, BOTH),
        ({"search_time_sec": 0, "response_time_sec": 3}, None, 3000, ANSWER),
        ({"latency_s": 1.25}, None, 1250, None),
        (
            {"speaker_1_memory_time": 1, "speaker_2_memory_time": 2, "response_time": 4},
            "s",
            7000,
            BOTH,
        ),
        ({"response_time": 4}, None, None, None),
        ({"total_time_ms": 900}, None, None, None),
        ({"search_time_ms": 40}, None, None, None),
    ],
)
def test_latency_is_search_and_answer_in_the_headings_unit(read, times, unit, latency, covers):
    records, manifest = read([{"correct": True} | times] * 2, time_unit=unit)
    assert (records[0].latency_ms, manifest.latency_covers) == (latency, covers)
    assert any("time" in each for each in manifest.warnings) is (latency is None)


@pytest.mark.parametrize(
    ("tokens", "usd", "covers"),
    [
        ({"prompt_tokens": 1000, "completion_tokens": 100}, 0.0028, "answering"),
        ({"token_count": 1000}, 0.002, "the prompts alone"),
        (
            {
                "use": {
                    "inputTokens": 1000,
                    "outputTokens": 1,
                    "reasoningTokens": 99,
                    "totalTokens": 1100,
                }
            },
            0.0028,
            "answering",
        ),
    ],
)
def test_tokens_get_the_readers_list_price(read, tokens, usd, covers):
    rows = [{"correct": True} | tokens] * 2
    records, manifest = read(rows, reader="openai/gpt-4.1")
    assert (records[0].answer_usd, records[0].ingest_usd) == (pytest.approx(usd), None)
    assert manifest.cost_covers == f"{covers}, at list price"
    assert read(rows)[0][0].answer_usd is read(rows, reader="ours")[1].cost_covers is None


@pytest.mark.parametrize(
    ("heading", "cells", "recalled"),
    [
        ("num_retrieved", [0, 3], [0, 3]),
        ("num_retrieved", [0, 0], [None, None]),
        ("memories", [[], ["a", "b"]], [0, 2]),
    ],
)
def test_how_much_was_recalled(read, heading, cells, recalled):
    records, _ = read([{"correct": True, heading: each} for each in cells])
    assert [each.recalled for each in records] == recalled


@pytest.mark.parametrize(
    ("row", "chosen"),
    [
        (
            lambda k, ok: {"by_depth": {k: {"judgment": ok, "prediction": k}}},
            "by_depth.top_20.judgment",
        ),
        (
            lambda k, ok: {"cutoffs": [{"k": int(k[4:]), "correct": ok, "prediction": k}]},
            "cutoffs.top_20.correct",
        ),
        (lambda k, ok: {f"judgment_{k}": ok, f"prediction_{k}": k}, "judgment_top_20"),
        (lambda k, ok: {"llm_judgments": {k: ok}, "prediction": "top_20"}, "llm_judgments.top_20"),
    ],
)
def test_verdicts_at_several_depths_are_a_choice(read, row, chosen):
    def merged(one, other):
        lists = {k: one[k] + v for k, v in other.items() if isinstance(v, list)}
        objects = {k: one[k] | v for k, v in other.items() if isinstance(v, dict)}
        return one | other | lists | objects

    rows = [merged(row("top_10", at < 1), row("top_20", at < 3)) for at in range(4)]
    with pytest.raises(MisreadError, match="several results for each case") as raised:
        read(rows)
    assert f"correct={chosen}" in raised.value.preview["choices"][0]["options"]
    records, _ = read(rows, columns={"correct": chosen})
    assert [(each.correct, each.answer) for each in records[2:]] == [
        (True, "top_20"),
        (False, "top_20"),
    ]


def test_a_row_for_each_depth_is_refused_even_if_few_verdicts_differ(read):
    rows = [{"case_id": at, "k": k, "correct": at < k} for k in (10, 11) for at in range(20)]
    with pytest.raises(MisreadError, match="Import each run on its own"):
        read(rows)


def test_the_user_says_which_value_means_correct(cli):
    Path("t.csv").write_text("id,mark,success\n1,A,true\n2,B,true\n3,a,true\n4,,true")
    choose = ("import", "t.csv", "--column", "correct=mark")
    asked = json.loads(cli(*choose, "--dry-run", "--json", expect=2).stdout)
    assert asked["choices"][0]["flag"] == "correct-value"
    assert asked["choices"][0]["options"][:2] == ["A", "B"]
    assert "Unknown value" in cli(*choose, "--correct-value", "C", expect=2).stderr
    summary = cli.json(*choose, "--correct-value", "A")
    assert (summary["correct"], summary["n"], summary["errors"]) == (2, 4, 1)


def test_good_and_bad_are_verdicts(read):
    records, _ = read([{"grade": each, "success": True} for each in ("good", "bad", "Good")])
    assert [each.correct for each in records] == [True, False, True]


def test_a_category_that_is_hardly_judged_is_left_out(read):
    judged = [{"category": "facts", "correct": True}] * 3
    records, manifest = read(
        [*judged, {"category": "traps", "correct": True}, *[{"category": "traps"}] * 19]
    )
    assert len(records) == 3
    assert "Left out 20 rows (1 correct) of the category traps" in manifest.warnings[0]


def test_recalls_of_zero_and_one_are_scores(cli):
    Path("t.csv").write_text("id,recall\n1,1\n2,1\n3,0\n4,1")
    summary = cli.json("import", "t.csv")
    assert (summary["primary"]["value"], summary["accuracy"]) == (0.75, None)


def test_longmemevals_own_log_of_turns(cli):
    def said(role, has_answer):
        return {"role": role, "content": "Hello.", "has_answer": has_answer}

    turns = [said("user", False), said("assistant", True), said("user", True), said("user", True)]
    case = {
        "question_id": "k1",
        "question": "Which?",
        "answer": "That",
        "question_type": "multi-session",
    }
    day = "2023/05/20 (Sat) 02:21"
    history = {"haystack_session_ids": ["answer_x"], "haystack_dates": [day], "question_date": day}
    Path("data.json").write_text(json.dumps([case | history | {"haystack_sessions": [turns]}]))
    ranked = {"ranked_items": [{"corpus_id": "noans_x_1"}, {"corpus_id": "answer_x_3"}]}
    Path("log.jsonl").write_text(json.dumps(case | {"retrieval_results": ranked}))
    summary = cli.json("import", "log.jsonl", "--data", "data.json")
    assert (summary["primary"]["metric"], summary["primary"]["value"]) == ("recall@2", 0.5)
    assert "the user's turns only" in summary["subset"]


def test_a_preview_has_a_few_rows_and_few_notes_without_folders(tmp_path):
    for number in range(8):
        rows = f"id,correct\na{number},yes\nid,correct\nb{number},no"
        (tmp_path / f"part{number}.csv").write_text(rows)
    shown = preview(read_results(ImportRequest(tmp_path)))
    assert [(row["case_id"], row["correct"]) for row in shown["rows"]][:2] == [
        ("a0", True),
        ("b0", False),
    ]
    [note] = shown["notes"]
    assert "7 more places" in note
    assert str(tmp_path.parent) not in note


@pytest.mark.parametrize("heading", ["not_correct", "judge_says_false", "judge_mismatch"])
def test_a_negated_heading_is_no_verdict(read, heading):
    records, manifest = read([{"prediction": "x", heading: each} for each in (True, False)])
    assert [each.correct for each in records] == [None, None]
    assert "--column correct=" in " ".join(manifest.warnings)


def test_microseconds_are_not_scaled_as_another_unit(read):
    records, _ = read([{"correct": True, "latency_us": 250_000}], time_unit="ms")
    assert records[0].latency_ms == 250


@pytest.mark.parametrize("cells", [[True, False], [1, 0], ["TRUE", "false"]])
def test_recall_may_be_a_flag(tmp_path, cells):
    rows = [{"case_id": f"q{at}", "recall_at_5": each} for at, each in enumerate([*cells, None])]
    (tmp_path / "r.json").write_text(json.dumps(rows))
    cases = read_results(ImportRequest(tmp_path / "r.json")).cases
    assert [each.stated_recall for each in cases] == [1, 0, None]


def test_a_file_of_questions_is_not_taken_for_answers(read):
    rows = [{"question": "Where?", "answer": "attic"}]
    with pytest.raises(MisreadError, match="could be a file of questions"):
        read(rows)
    assert read(rows, columns={"answer": "answer"})[0][0].answer == "attic"
