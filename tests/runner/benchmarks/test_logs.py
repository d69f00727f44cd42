"""The same short chat, in each layout that logs come in."""

import io
import json
import zipfile

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recallboard_runner.chatlogs import open_log, read_log
from recallboard_runner.files import notes
from recallboard_store.errors import InputError
from tests.support.benchmark_files import benchmark, cases_of, write_json, write_lines
from tests.support.chat_logs import chatgpt_conversation, chatgpt_export, node

TEXTS = ["My boat is red.", "Noted.", "I sold it.", "Noted."]
ROLES = ["user", "assistant"] * 2
CHAT = [{"role": role, "content": text} for role, text in zip(ROLES, TEXTS, strict=True)]
EXPECTED = list(zip(ROLES, TEXTS, strict=True))
SYSTEM = {"role": "system", "content": "Be brief."}


def read(path, **columns):
    with notes.collected() as said:
        return read_log([path], columns, None).messages, " ".join(said)


def lines(messages):
    return [(each.role, each.text) for each in messages]


def day(at):
    return f"2025-06-0{at + 1}T10:00:00Z"


def langchain(message):
    name = {"user": "HumanMessage", "assistant": "AIMessage"}[message["role"]]
    kwargs = {"content": message["content"]}
    return {"lc": 1, "type": "constructor", "id": ["langchain", name], "kwargs": kwargs}


def otel_messages(messages):
    parts = [[{"type": "text", "content": each["content"]}] for each in messages]
    return json.dumps(
        [{"role": m["role"], "parts": p} for m, p in zip(messages, parts, strict=True)]
    )


def otlp(*spans):
    for span in spans:
        pairs = span["attributes"].items()
        span["attributes"] = [{"key": key, "value": {"stringValue": each}} for key, each in pairs]
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


# Each gives the records of the exchange whose question is CHAT[at].
def request_log(at):
    request = {"user": "ida", "messages": [SYSTEM, *CHAT[: at + 1]]}
    return [
        {
            "created": day(at),
            "request": request,
            "response": {"choices": [{"message": CHAT[at + 1]}]},
        }
    ]


def growing_lists(at):
    about = {"id": f"r{at}", "user": "ida", "session_id": "s", "timestamp": day(at)}
    return [about | {"messages": CHAT[: at + 2]}]


def responses_api(at):
    reply = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "Noted."}],
    }
    about = {"metadata": {"user_id": "ida", "thread_id": "s"}, "created_at": day(at)}
    return [about | {"input": TEXTS[at], "output": [{"type": "reasoning", "summary": []}, reply]}]


def langfuse_traces(at):
    about = {"id": f"t{at}", "userId": "ida", "sessionId": "s", "timestamp": day(at)}
    return [about | {"input": json.dumps(CHAT[: at + 1]), "output": TEXTS[at + 1]}]


def langfuse_observations(at):
    about = {"trace_id": f"t{at}", "user_id": "ida", "session_id": "s", "start_time": day(at)}
    inner = {"id": f"g{at}", "type": "GENERATION", "parent_observation_id": f"o{at}"}
    root = {"id": f"o{at}", "type": "SPAN", "parent_observation_id": ""}
    return [
        about | inner | {"input": "Classify this: …", "output": "sales"},
        about | root | {"input": {"args": [TEXTS[at]], "kwargs": {}}, "output": TEXTS[at + 1]},
    ]


def langsmith_graph(at):
    about = {"trace_id": f"t{at}", "session_id": "the-project", "start_time": day(at)}
    about |= {"extra": {"metadata": {"thread_id": "s", "user_id": "ida"}}}
    state = [{"type": {"user": "human"}.get(role, "ai"), "content": t} for role, t in EXPECTED]
    root = {"inputs": {"messages": [["user", TEXTS[at]]]}, "outputs": {"messages": state[: at + 2]}}
    tool = {"parent_run_id": f"t{at}", "inputs": {"query": "boats"}, "outputs": {"output": "3"}}
    return [
        about | root | {"id": f"t{at}", "run_type": "chain"},
        about | tool | {"id": f"c{at}", "run_type": "tool"},
    ]


def langsmith_model(at):
    about = {"id": f"t{at}", "run_type": "llm", "start_time": day(at)}
    about |= {"extra": {"metadata": {"session_id": "s", "user_id": "ida"}}}
    reply = {"generations": [[{"text": "Noted.", "message": langchain(CHAT[at + 1])}]]}
    return [about | {"inputs": {"messages": [[*map(langchain, CHAT[: at + 1])]]}, "outputs": reply}]


def opentelemetry(at):
    about = {"traceId": f"t{at}", "startTimeUnixNano": f"{1_748_772_000 + at * 86_400}000000000"}
    call = {
        "gen_ai.conversation.id": "s",
        "gen_ai.input.messages": otel_messages(CHAT[: at + 1]),
        "gen_ai.output.messages": otel_messages([CHAT[at + 1]]),
    }
    chat = about | {"spanId": "b", "parentSpanId": "a", "attributes": call}
    return [otlp(chat), otlp(about | {"spanId": "a", "attributes": {"user.id": "ida"}})]


def older_opentelemetry(at):
    sides = {"prompt": CHAT[: at + 1], "completion": [CHAT[at + 1]]}
    attributes = {
        f"gen_ai.{side}.{number}.{key}": value
        for side, messages in sides.items()
        for number, message in enumerate(messages)
        for key, value in message.items()
    }
    attributes |= {"enduser.id": "ida", "session.id": "s"}
    return [{"context": {"trace_id": f"t{at}"}, "start_time": day(at), "attributes": attributes}]


def twice(value):
    return json.dumps(value if isinstance(value, str) else json.dumps(value))


def langfuse_download(at):
    [trace] = langfuse_traces(at)
    sides = {"input": twice({"messages": [SYSTEM, *CHAT[: at + 1]]}), "output": twice("Noted.")}
    return [{"trace": trace | sides, "observations": []}]


def langfuse_with_printed_objects(at):
    [trace] = langfuse_traces(at)
    about = {"metadata": json.dumps({"attributes": {"history": str([SYSTEM])}})}
    return [trace | about | {"input": twice(TEXTS[at]), "output": twice(str(CHAT[at + 1]))}]


def langfuse_with_an_unreadable_trace(at):
    [trace] = langfuse_traces(at)
    step = {"id": f"g{at}", "type": "GENERATION", "startTime": day(at)} | {
        "input": json.dumps([SYSTEM, *CHAT[: at + 1]]),
        "output": "Noted.",
    }
    return [{"trace": trace | {"input": twice({"crew": 1, "goal": "x"})}, "observations": [step]}]


def google_adk(at):
    [trace] = langfuse_traces(at)
    asked = {"session_id": "s", "new_message": {"role": "user", "parts": [{"text": TEXTS[at]}]}}
    reply = {"content": {"role": "model", "parts": [{"text": "Noted."}]}, "author": "boats"}
    return [trace | {"input": twice(asked), "output": reply}]


def langsmith_cli(at):
    root, _ = langsmith_graph(at)
    return [{"custom_metadata": root.pop("extra")["metadata"], "run_id": root.pop("id")} | root]


def opentelemetry_agent(at, answered_by="tool"):
    steps = [
        {"role": "assistant", "parts": [{"type": "tool_call", "name": "boats"}]},
        {"role": answered_by, "parts": [{"type": "tool_call_response", "response": "3"}]},
        *json.loads(otel_messages([CHAT[at + 1]])),
    ]
    call = {"user.id": "ida", "session.id": "s", "gen_ai.output.messages": json.dumps(steps)}
    call["gen_ai.input.messages"] = otel_messages([CHAT[at]])
    return [{"context": {"trace_id": f"t{at}"}, "start_time": day(at), "attributes": call}]


def agent_whose_tools_answer_as_the_user(at):
    return opentelemetry_agent(at, "user")


def pairs(at):
    about = {"User ID": "ida", "Timestamp": day(at)}
    return [about | {"Question": TEXTS[at], "Bot Response": TEXTS[at + 1]}]


LAYOUTS = [
    *(request_log, growing_lists, responses_api, langfuse_traces, langfuse_observations),
    *(langsmith_graph, langsmith_model, opentelemetry, older_opentelemetry, pairs),
    *(langfuse_download, langfuse_with_printed_objects, langfuse_with_an_unreadable_trace),
    *(google_adk, langsmith_cli, opentelemetry_agent, agent_whose_tools_answer_as_the_user),
]


@pytest.mark.parametrize("order", [(0, 2), (2, 0)], ids=["oldest-first", "newest-first"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_message_once_in_order(tmp_path, layout, order):
    path = write_lines(tmp_path / "log.jsonl", [each for at in order for each in layout(at)])
    messages, _ = read(path)
    assert lines(messages) == EXPECTED
    assert [each.date.day for each in messages] == [1, 1, 3, 3]
    assert {each.user for each in messages} == {"ida"}
    assert len({(each.conversation, each.session) for each in messages}) == 1
    assert messages[0].session != "the-project"


@pytest.mark.parametrize("layout", [langfuse_observations, langsmith_model, growing_lists, pairs])
@pytest.mark.parametrize("kind", ["csv", "parquet", "xlsx"])
def test_tables_may_hold_json_in_their_cells(tmp_path, layout, kind):
    frame = pd.DataFrame([*layout(0), *layout(2)])
    frame = frame.map(lambda cell: json.dumps(cell) if isinstance(cell, list | dict) else cell)
    getattr(frame, "to_excel" if kind == "xlsx" else f"to_{kind}")(tmp_path / f"log.{kind}")
    assert lines(read(tmp_path / f"log.{kind}")[0]) == EXPECTED


@given(st.lists(st.sampled_from(["yes", "no", "why?"]), min_size=1, max_size=8), st.integers(1, 9))
def test_any_window_of_history_gives_each_message_once(tmp_path_factory, asked, window):
    chat = [
        {"role": role, "content": text}
        for at, question in enumerate(asked)
        for role, text in (("user", question), ("assistant", f"reply {at}"))
    ]
    requests = [
        {"thread_id": "s", "input": chat[: at + 1][-window:], "output": chat[at + 1]}
        for at in range(0, len(chat), 2)
    ]
    messages, _ = read(write_lines(tmp_path_factory.mktemp("log") / "log.jsonl", requests))
    assert [each.text for each in messages] == [each["content"] for each in chat]


def test_requests_that_name_no_conversation_are_told_apart_by_their_history(tmp_path):
    other = [*CHAT[:2], {"role": "user", "content": "And a kayak."}]
    requests = [CHAT[:2], CHAT[:2], other, CHAT]
    write_lines(
        tmp_path / "chats.jsonl", [{"id": f"r{n}", "messages": m} for n, m in enumerate(requests)]
    )
    messages, said = read(tmp_path / "chats.jsonl")
    assert sorted(each.conversation for each in messages) == ["r0"] * 4 + ["r1"] * 3
    assert "Skipped 4 messages of history" in said
    write_json(tmp_path / "questions.json", [{"question": "?", "answer": "x", "evidence": "r3:3"}])
    [history] = benchmark("custom").histories(tmp_path)
    assert cases_of(history)[0].gold.turn_ids == ["r0:3"]


def test_chatgpt_gives_only_what_the_user_saw_on_the_current_branch(tmp_path):
    hidden = {"is_visually_hidden_from_conversation": True}
    picture = {"content_type": "image_asset_pointer", "asset_pointer": "file-service://x"}
    nodes = {
        "last": node("edit", "assistant", "Noted. \ue200cite\ue202turn0search1\ue201", None),
        "root": {"parent": None, "message": None},
        "system": node("root", "system", "", None),
        "profile": node("system", "user", "About me", None, metadata=hidden),
        "ask": node("profile", "user", TEXTS[0], 1_748_772_010),
        "think": node("ask", "assistant", "Hmm", 1_748_772_011, kind="thoughts"),
        "call": node("think", "assistant", "search()", 1_748_772_012, recipient="web"),
        "result": node("call", "tool", "Boats", 1_748_772_013),
        "reply": node("result", "assistant", "Noted.", 1_748_772_005),
        "typo": node("reply", "user", "I solt it.", 1_748_779_999),
        "edit": node("reply", "user", TEXTS[2], 1_748_772_030, kind="multimodal_text"),
    }
    nodes["edit"]["message"]["content"]["parts"].insert(0, picture)
    chat = {"id": "c", "create_time": 1_748_772_000, "mapping": nodes, "current_node": "last"}
    empty = {"id": "e", "mapping": {"root": nodes["root"]}, "current_node": "root"}
    unzipped = write_json(tmp_path / "out" / "conversations.json", [chat, empty]).parent
    write_json(unzipped / "message_feedback.json", [{"content": "{}"}])
    for data in (chatgpt_export(tmp_path / "export.zip", [chat, empty]), unzipped):
        preview, transcripts = open_log(data, {})
        assert lines(transcripts["me"][0].messages) == EXPECTED
        assert (preview.users, preview.conversations, preview.messages) == (1, 1, 4)
        for skipped in ("2 hidden", "1 thinking", "2 tool", "1 message on an", "1 message part"):
            assert skipped in " ".join(preview.notes)


def test_chatgpt_marks_leave_only_the_words_that_were_shown(tmp_path):
    said = (
        'Try \ue200entity\ue202["city","Ghent","Belgium"]\ue201 or '
        "\ue200url\ue202this map\ue202https://example.org\ue201. "
        '\ue200image_group\ue202{"query":["canal"]}\ue201 \ue200cite\ue202turn0news1\ue201'
    )
    path = write_json(tmp_path / "chats.json", [chatgpt_conversation("c", said, 1_748_772_000)])
    assert read(path)[0][0].text == "Try Ghent or this map."


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, value in files.items():
            archive.writestr(name, value if isinstance(value, bytes) else json.dumps(value))
    return content.getvalue()


@pytest.mark.parametrize("form", ["folder", "zip", "nested zip", "zip for each kind"])
def test_an_export_is_known_by_its_content(tmp_path, form):
    parts = {f"part-{n}.json": [chatgpt_conversation(f"c{n}", "Hi", 1_748_772_000)] for n in (0, 1)}
    others = {
        "conversation_pictures.json": {"a.dat": "boat.png"},
        "chat_drafts.json": [{"messages": CHAT}],
        "sessions.json": ["laptop"],
    }
    files = {
        "folder": {name: json.dumps(value).encode() for name, value in (parts | others).items()},
        "zip": {"export.zip": zipped(parts | others)},
        "nested zip": {"export.zip": zipped({"Activity/inner.zip": zipped(parts), **others})},
        "zip for each kind": {"one.zip": zipped(parts), "other_chats.zip": zipped(others)},
    }[form]
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    preview, _ = open_log(tmp_path, {})
    assert (preview.users, preview.conversations, preview.messages) == (1, 2, 4)


@pytest.mark.parametrize(
    ("offset", "value", "cause"), [(8, 1, "needs a password"), (10, 9, "compressed in an unusual")]
)
def test_a_zip_that_cannot_be_unpacked_says_why(tmp_path, offset, value, cause):
    content = bytearray(zipped({"conversations.json": CHAT}))
    content[content.index(b"PK\x01\x02") + offset] = value
    (tmp_path / "export.zip").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "export.zip")


@pytest.mark.parametrize("blob", [twice({"a": 1, "b": 2}), '{"messages": [{"role": "us'])
def test_a_message_that_is_still_json_is_said(tmp_path, blob):
    path = write_lines(tmp_path / "log.jsonl", [{"input": blob, "output": "Noted."}])
    assert "Kept 1 message whose text is JSON" in read(path)[1]


def test_a_log_whose_only_text_has_no_user_is_refused(tmp_path):
    records = [{"trace_id": "a", "user_id": "ida"}, {"trace_id": "b", "input": "Hi"}]
    with pytest.raises(InputError, match="Give each record its user"):
        read(write_lines(tmp_path / "log.jsonl", records))


def test_a_header_alone_is_named(tmp_path):
    (tmp_path / "log.csv").write_text("role,text\n")
    with pytest.raises(InputError, match="no rows below its header: role, text"):
        read(tmp_path / "log.csv")


def test_claude_leaves_out_thinking_tools_and_abandoned_replies(tmp_path):
    def message(name, parent, sender, text, *more):
        content = [*more, {"type": "text", "text": text}]
        about = {"uuid": name, "parent_message_uuid": parent, "created_at": day(0)}
        return about | {"sender": sender, "text": f"Hmm. {text}", "content": content}

    thinking = {"type": "thinking", "thinking": "Hmm."}
    result = {"type": "tool_result", "content": [{"type": "text", "text": "Boats"}]}
    messages = [
        message("1", "0", "human", TEXTS[0]),
        message("x", "1", "assistant", "A first try."),
        message("2", "1", "assistant", "Noted.", thinking, result),
        {"uuid": "3", "parent_message_uuid": "2", "sender": "human", "text": TEXTS[2]},
        message("4", "3", "assistant", "Noted."),
    ]
    chat = {"uuid": "c", "name": "Boats", "account": {"uuid": "ida"}, "chat_messages": messages}
    found, _ = read(write_json(tmp_path / "conversations.json", [chat]))
    assert lines(found) == EXPECTED
    assert (found[0].user, found[0].conversation) == ("ida", "c")


def test_columns_map_any_other_layout(tmp_path, cli):
    records = [
        {"who": {"ref": "ida"}, "user": role, "event": json.dumps({"lines": [text]})}
        for role, text in EXPECTED
    ]
    path = write_lines(tmp_path / "log.jsonl", records)
    assert "--column text=FIELD" in cli("preview", "--data", path, expect=2).stderr
    columns = [
        "--column",
        "text=event.lines.0",
        "--column",
        "user=who.ref",
        "--column",
        "role=user",
    ]
    preview = cli.json("preview", "--data", path, *columns)
    assert (preview["users"], preview["first_messages"][1]) == (1, "assistant: Noted.")
    assert "Found 1 user, 1 conversation and 4" in cli("preview", "--data", path, *columns).stdout
    with pytest.raises(InputError, match=r"user=who\.id: no record.*who, user, event"):
        read(path, text="event.lines.0", user="who.id")
    with pytest.raises(InputError, match="Did you mean 'speaker'"):
        read(path, speeker="user")


def test_half_an_exchange_is_said(tmp_path):
    (tmp_path / "log.csv").write_text("utterance,bot_response\nHi,Hello\nBye,See you")
    assert "Found no input in 2 records" in read(tmp_path / "log.csv")[1]
    assert len(read(tmp_path / "log.csv", input="utterance")[0]) == 4


def test_a_table_of_answers_beside_the_log_is_never_read_as_said(tmp_path):
    write_lines(tmp_path / "chats.jsonl", CHAT)
    for name in ("questions.csv", "last-week.csv"):
        (tmp_path / name).write_text("question,answer,response\nColour?,SECRET,SECRET")
    with notes.collected() as said:
        [history] = benchmark("custom").histories(tmp_path)
    assert "SECRET" not in repr(history.steps[:-1])
    assert "last-week.csv" in said[0]


def test_the_order_of_day_and_month_may_show_late_in_the_file(tmp_path):
    (tmp_path / "log.csv").write_text("date,text\n03/04/2025,a\n03/25/2025,b")
    assert [each.date.month for each in read(tmp_path / "log.csv")[0]] == [3, 3]
    (tmp_path / "log.csv").write_text("date,text\n03/04/2025,a")
    with pytest.raises(InputError, match=r"row 2.*day or the month first"):
        read(tmp_path / "log.csv")


_KEYS = ("messages", "mapping", "chat_messages", "input", "output", "role", "content", "user")
_KEYS += ("resourceSpans", "attributes", "context", "type", "id", "text", "author", "choices")
_JSON = st.recursive(
    st.sampled_from([None, 3, "", "user", "[1]", "human", True]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(_KEYS), inner, max_size=4)
    ),
    max_leaves=12,
)


@settings(max_examples=300)
@given(st.lists(st.dictionaries(st.sampled_from(_KEYS), _JSON, max_size=4), min_size=1, max_size=2))
def test_no_json_gives_anything_but_messages_or_a_clear_error(tmp_path_factory, records):
    path = write_lines(tmp_path_factory.getbasetemp() / "any.jsonl", records)
    try:
        messages, _ = read(path)
    except InputError as error:
        assert "any.jsonl" in str(error)
    else:
        assert messages
        assert all(isinstance(each.text, str) and each.text for each in messages)


@pytest.mark.parametrize(
    "text",
    [
        "speaker,text\nPM,When?\nDeveloper,Friday.",
        "id,role,text\n1,user,ok\n1,assistant,ok",
        "text,date\na,0001-01-01T00:00:00+05:00\nb,2024-01-01T00:00:00Z\nc,2024-01-02T00:00:00Z",
    ],
)
def test_odd_rows_are_all_kept(tmp_path, text):
    (tmp_path / "log.csv").write_text(text)
    assert len(read(tmp_path / "log.csv")[0]) == text.count("\n")
