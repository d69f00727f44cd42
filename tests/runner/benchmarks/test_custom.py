import gzip
from datetime import datetime

import openpyxl
import pytest

from recallboard_store.errors import InputError
from tests.support.benchmark_files import (
    benchmark,
    cases_of,
    sessions_of,
    turns_of,
    write_json,
    write_lines,
)

ONE = [
    {"role": "user", "content": "My boat is red, mostly."},
    {"role": "assistant", "content": "Ok"},
]
TWO = [{"role": "user", "content": "I sold my boat."}]
CONVERSATIONS = [
    {"id": "a", "date": "2024-03-25", "messages": ONE},
    {"id": "b", "date": "2024-04-02", "messages": TWO},
]
TABLE = [
    ["Conversation ID", "Date", "Role", "Content"],
    ["a", "25/03/2024", "user", "My boat is red, mostly."],
    ["a", "25/03/2024", "assistant", "Ok"],
    ["b", "02/04/2024", "user", "I sold my boat."],
]
QUESTION = {"question": "Which colour?", "answer": "red"}


def load(data, **options):
    return list(benchmark("custom", **options).histories(data))


@pytest.fixture
def ask(tmp_path):
    def histories(*questions, conversations=CONVERSATIONS, **options):
        write_lines(tmp_path / "conversations.jsonl", conversations)
        write_lines(tmp_path / "questions.jsonl", [QUESTION | each for each in questions])
        return load(tmp_path, **options)

    return histories


def test_every_way_to_give_the_files_reads_the_same(tmp_path, ask):
    expected = ask({})
    assert [turn.line for turn in turns_of(expected[0])][1] == "assistant: Ok"
    other = tmp_path / "other"
    both = write_json(other / "all.json", {"conversations": CONVERSATIONS, "questions": [QUESTION]})
    workbook = openpyxl.Workbook()
    for sheet, rows in [
        (workbook.active, TABLE),
        (workbook.create_sheet(), zip(*QUESTION.items(), strict=True)),
    ]:
        for row in rows:
            sheet.append(row)
    workbook.save(other / "all.xlsx")
    table = other / "export.csv.gz"
    text = "Chats\r\n\r\n" + "\r\n".join(";".join(row) for row in TABLE)
    table.write_bytes(gzip.compress(text.encode("utf-16")))
    for each in CONVERSATIONS:
        write_json(other / f"split/conversations/{each['id']}.json", each | {"id": None})
    write_json(other / "split/questions.json", [QUESTION])

    for data in (both, other / "all.xlsx", other / "split"):
        assert load(data) == expected
    assert load(tmp_path / "questions.jsonl") == load(tmp_path / "conversations.jsonl") == expected
    assert load(table, questions=tmp_path / "questions.jsonl") == expected


@pytest.mark.parametrize(
    "conversations",
    [
        [ONE, TWO],
        [{"messages": ONE}, {"messages": TWO}],
        [{"id": 1, "conversations": ONE}, {"id": 2, "conversation": TWO}],
        [each | {"conversation_id": 1} for each in ONE] + [TWO[0] | {"conversation_id": 2}],
    ],
)
def test_shapes_of_json(ask, conversations):
    [history] = ask({}, conversations=conversations)
    assert [turn.id for turn in turns_of(history)] == ["1:1", "1:2", "2:1"]


def test_prompts_and_tool_calls_are_skipped_but_keep_their_positions(ask):
    parts = [{"type": "text", "text": "Look."}, {"type": "image_url", "image_url": {"url": "x"}}]
    messages = [
        {"role": "system", "content": "Be kind."},
        {"role": "assistant", "content": None, "tool_calls": []},
        {"role": "user", "name": "Ida", "content": parts},
    ]
    [history] = ask({}, conversations=[{"id": "a", "messages": messages}])
    assert [(turn.id, turn.line) for turn in turns_of(history)] == [("a:3", "Ida: Look.")]


def test_what_shares_a_memory(ask):
    def shared(histories):
        return {each.id: len(turns_of(each)) for each in histories}

    assert shared(ask({})) == {"all": 3}
    assert shared(ask({"conversation_id": "a"}, {"conversation_id": "b"})) == {"a": 2, "b": 1}
    one_user = [each | {"user_id": 7} for each in CONVERSATIONS]
    assert shared(ask({"conversation_id": "a"}, conversations=one_user)) == {"7": 3}
    two_users = [each | {"user_id": each["id"].upper()} for each in CONVERSATIONS]
    assert shared(ask({"evidence": "b:1"}, conversations=two_users)) == {"B": 1}
    with pytest.raises(InputError, match=r"line 1 could be about 'A' or 'B'.*user_id"):
        ask({}, conversations=two_users)
    with pytest.raises(InputError, match="line 1: Unknown conversation 'c'"):
        ask({"conversation_id": "c"})


def test_a_keyword_typed_another_way_is_not_a_new_one(ask):
    shouted = [
        {"id": "a", "messages": [{"role": "System", "content": "x"}, ONE[0] | {"role": "USER"}]}
    ]
    [history] = ask({"category": "Fact"}, {"category": "fact."}, conversations=shouted)
    assert [turn.speaker for turn in turns_of(history)] == ["user"]
    assert {case.gold.category for case in cases_of(history)} == {"Fact"}
    slip = [CONVERSATIONS[0] | {"user_id": "ida"}, CONVERSATIONS[1] | {"user_id": "Ida"}]
    with pytest.raises(InputError, match="both 'ida' and 'Ida'"):
        ask({"user_id": "ida"}, conversations=slip)


def test_each_day_is_a_session_in_date_order(ask):
    times = ["2024-04-02 09:00", "2024-03-25 10:05", "2024-03-25 10:00"]
    messages = [{"role": "user", "content": time, "timestamp": time} for time in times]
    [history] = ask({}, conversations=[{"messages": messages}])
    assert [each.date.day for each in sessions_of(history)] == [25, 2]
    assert [turn.text for turn in turns_of(history)] == sorted(times)


def test_interleaving_asks_a_question_at_its_date(ask):
    [history] = ask({"date": "25 March 2024"}, {}, interleave=True)
    assert [step.id for step in history.steps] == ["a/2024-03-25", "q1", "b/2024-04-02", "q2"]
    assert cases_of(history)[0].query.date == datetime(2024, 3, 25)


@pytest.mark.parametrize(
    ("evidence", "turns", "sessions"),
    [
        ("a:1; b:1", ["a:1", "b:1"], 2),
        (["a:2"], ["a:2"], 1),
        ("BOAT is red, mostly", ["a:1"], 1),
        ("a", [], 1),
    ],
)
def test_evidence(ask, evidence, turns, sessions):
    [case] = cases_of(ask({"evidence": evidence})[0])
    assert (case.gold.turn_ids, len(case.gold.session_ids)) == (turns, sessions)


def test_evidence_by_message_id(ask):
    named = [{"id": "a", "messages": [ONE[0] | {"id": 12}, ONE[1] | {"id": 11}]}]
    [case] = cases_of(ask({"evidence": 11}, conversations=named)[0])
    assert case.gold.turn_ids == ["a:2"]


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"evidence": "a:9"}, "line 2, column 'evidence': no message matches 'a:9'"),
        ({"evidence": "my boat"}, "matches 2 places, such as a:1 and b:1"),
        ({"answer": ""}, "line 2, column 'answer' is empty"),
        ({"answer": ["red", "blue"]}, "is a list"),
        ({"date": "03/04/2024"}, "line 2.*day or the month first"),
        ({"id": "q1"}, "line 2 repeats the id 'q1'"),
        ({"user_id": "ida"}, "line 2: Unknown user 'ida'"),
    ],
)
def test_faults_name_their_row(ask, question, message):
    with pytest.raises(InputError, match=message):
        ask({}, question)


def test_missing_or_doubled_files_are_explained(tmp_path, ask):
    with pytest.raises(InputError, match="one file of questions"):
        load(tmp_path)
    ask({})
    write_json(tmp_path / "conversations.json", CONVERSATIONS)
    with pytest.raises(InputError, match="two formats"):
        load(tmp_path)
