"""Each way in which a file could lose, merge, reorder or retype something without a word."""

import gzip
import json

import openpyxl
import pytest

from recallboard_runner.benchmarks.inventory import load_inventory
from recallboard_runner.files import notes
from recallboard_runner.files.tables import read_table
from recallboard_store.errors import InputError
from tests.support.benchmark_files import benchmark, turns_of


@pytest.fixture
def load(tmp_path):
    """Writes files beside a question, and gives each memory's texts with the notes."""

    def loaded(files, questions="question,answer\nWhere?,Mole\n"):
        for name, text in {"questions.csv": questions, **files}.items():
            lines = text if isinstance(text, str) else "\n".join(map(json.dumps, text))
            (tmp_path / name).write_text(lines, encoding="utf-8")
        with notes.collected() as said:
            histories = list(benchmark("custom").histories(tmp_path))
        return {h.id: [turn.text for turn in turns_of(h)] for h in histories}, " ".join(said)

    return loaded


def test_every_file_of_messages_is_read_and_the_others_are_named(load):
    files = {"chat-1.csv": "text\none", "may.csv": "text\ntwo", "prices.csv": "sku\n4", "x.txt": ""}
    texts, said = load(files)
    assert texts == {"all": ["one", "two"]}
    assert "prices.csv, x.txt" in said


def test_every_sheet_of_messages_is_read(tmp_path, load):
    book = openpyxl.Workbook()
    for sheet, text in [(book.active, "one"), (book.create_sheet("May"), "two")]:
        sheet.append(["text"])
        sheet.append([text])
    book.save(tmp_path / "chats.xlsx")
    assert load({})[0] == {"all": ["one", "two"]}
    with notes.collected() as said:
        read_table(tmp_path / "chats.xlsx", {"text": ()}, ["text"])
    assert "sheet 'May', which has the same columns" in said[0]


def test_overlapping_exports_give_each_message_once(load):
    head = "chat_id,id,text\n"
    texts, said = load({"a.csv": head + "c,1,hi\nc,2,hi", "b.csv": head + "c,2,hi\nc,3,bye"})
    assert texts == {"all": ["hi", "hi", "bye"]}
    assert "Skipped 1 message seen before" in said


@pytest.mark.parametrize(
    "message",
    [
        {"parts": [{"text": "two"}, {"text": "hmm", "thought": True}]},
        {"content": {"content_type": "text", "parts": ["two"]}},
        {"content": [{"type": "text", "text": {"value": "two"}}]},
        {"content": "", "text": "two"},
        {"message": {"role": "user", "content": "two"}},
    ],
)
def test_text_is_found_in_parts(load, message):
    chats = [{"messages": [{"content": "one"}]}, {"messages": [message]}]
    assert load({"chats.jsonl": chats})[0] == {"all": ["one", "two"]}


def test_messages_without_text_are_counted(load):
    chats = [{"messages": [{"content": "one"}]}, {"messages": [{"words": "a"}, {"words": "b"}]}]
    assert "Skipped 2 messages with no text (first: " in load({"chats.jsonl": chats})[1]


@pytest.mark.parametrize(
    "table",
    [
        "date,time,text\n2025-06-02,3:00 PM,two\n2025-06-02,9:00,one",
        "date,timestamp,text\n2025-06-02,2025-06-02 15:00,two\n2025-06-02,2025-06-02 09:00,one",
        "date,text\n2025-06-02T12:00:00+02:00,one\n2025-06-02T10:30:00Z,two",
        "date,text\n2025-06-03T01:00:00+09:00,one\n2025-06-02T13:00:00-04:00,two",
        "date,text\n2 June 2025 12:00 GMT+2,one\n2 June 2025 10:30 GMT,two",
        "date,text\n2 June 2025 11:00 EDT,one\n2 June 2025 09:00 PDT,two",
        "date,text\n2025-06-02T12:00:00+02:00,one\n1748860200,two",
    ],
)
def test_messages_are_in_the_order_in_which_they_were_said(load, table):
    assert load({"chats.csv": table})[0] == {"all": ["one", "two"]}


@pytest.mark.parametrize(
    ("name", "table", "texts"),
    [
        ("c.csv", "text,date\nHow?,2025-06-02\nAverage.,2025-06-02", ["How?", "Average."]),
        ("c.csv", "text\nHow much?\nTotal", ["How much?", "Total"]),
        ("c.csv", "speaker,text\nIda,So how many?\nMax,3", ["So how many?", "3"]),
        ("c.csv", "speaker,text\nIda,1\nBo,2\nTotal,3", ["1", "2", "3"]),
        ("c.csv", "date,text,words\n2025-06-02,a,1\n2025-06-02,b,1\nTotal,,2", ["a", "b"]),
        ("c.tsv", 'role\ttext\nuser\tA 9" nail', ['A 9" nail']),
        ("c.tsv", 'role\ttext\nuser\t"So\nb"\nuser\t"a ""b"""', ["So\nb", 'a "b"']),
    ],
)
def test_messages_that_look_like_totals_or_quoting(load, name, table, texts):
    assert load({name: table})[0] == {"all": texts}


def test_a_question_is_never_dropped_as_a_total(load):
    with pytest.raises(InputError, match="row 4 is labelled 'Total'"):
        load({"c.csv": "text\nhi"}, "question,answer\nCats?,2\nDogs?,3\nTotal,5")


def test_an_answer_that_a_sheet_shows_in_another_form_is_refused(tmp_path):
    book = openpyxl.Workbook()
    for row in [["question", "answer"], ["Year?", 1999], ["Share?", 0.15]]:
        book.active.append(row)
    book.active["B3"].number_format = "0%"
    book.save(tmp_path / "questions.xlsx")
    (tmp_path / "chats.csv").write_text("text\nhi")
    table = read_table(tmp_path / "questions.xlsx", {"answer": ()})
    assert [row.number("answer") for row in table] == [1999, 0.15]
    with pytest.raises(InputError, match=r"row 3, column 'answer' holds the number 0\.15"):
        list(benchmark("custom").histories(tmp_path))


@pytest.mark.parametrize(
    "files",
    [
        {"t.csv": "Ticket ID,Requester Email,Author Type,Body\n1,a,agent,one\n2,b,agent,two"},
        {
            "t.jsonl": [
                {"metadata": {"userId": u}, "messages": [{"text": t}]} for u, t in ("ao", "bt")
            ]
        },
        {"t.jsonl": [{"user": {"id": u}, "messages": [{"text": t}]} for u, t in ("ao", "bt")]},
    ],
)
def test_customers_do_not_share_a_memory(load, files):
    texts, _ = load(files, "question,answer,user\nWhere?,x,a\nWhere?,x,b")
    assert {user: [text[0] for text in each] for user, each in texts.items()} == {
        "a": ["o"],
        "b": ["t"],
    }


def test_an_accent_stored_in_two_ways_is_one_user(load):
    table = "user,text\nZo\u00eb,a\nZoe\u0308,b"
    texts, _ = load({"c.csv": table}, "question,answer,user\nWhere?,x,Zoe\u0308")
    assert texts == {"Zo\u00eb": ["a", "b"]}


def test_sharing_splitting_and_leaving_out_are_said(load):
    assert "All 2 conversations share one" in load({"c.csv": "chat_id,text\n1,a\n2,b"})[1]
    table = "chat_id,user,text\n1,ida,a\n1,bo,b"
    said = load({"c.csv": table}, "question,answer,user\nWhere?,x,ida")[1]
    assert "Split 1 conversation" in said
    assert "Left out 1 message that no question is about" in said
    with pytest.raises(InputError, match="some do not"):
        load({"d.csv": "text\nc"})


def test_two_spellings_of_a_field_are_one_unless_they_meet(tmp_path):
    def kinds(*records):
        (tmp_path / "t.json").write_text(json.dumps(records))
        table = read_table(tmp_path / "t.json", {"id": (), "kind": ("category", "type")})
        return [row.text("kind") for row in table]

    assert kinds({"category": "a"}, {"type": "b"}) == ["a", "b"]
    assert kinds({"category": "a", "type": "x"}, {"id": 2, "type": "b"}) == ["a", None]


def test_a_plan_keeps_its_notes_and_knows_gzipped_data_by_its_content(tmp_path):
    content = b"role,text\nsystem,Be brief\nuser,hi"
    (tmp_path / "questions.csv").write_text("question,answer\nWhere?,Mole")
    (tmp_path / "chats.csv").write_bytes(content)
    (tmp_path / "chats.csv.gz").write_bytes(gzip.compress(content))
    plain, packed, cached = (
        load_inventory("custom", benchmark("custom"), tmp_path / name)
        for name in ("chats.csv", "chats.csv.gz", "chats.csv.gz")
    )
    assert plain.checksum == packed.checksum != packed.packed_checksum
    assert plain.packed_checksum is None
    assert cached == packed
    assert "Skipped 1 system prompt" in cached.notes[0]
