"""Small datasets of our own in each benchmark's format. Every label carries the word SECRET."""

import asyncio
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recallboard_runner.contracts import Session
from recallboard_runner.contracts.benchmark import Case, Response
from recallboard_runner.llm.failures import Deferred
from recallboard_runner.plugins import BENCHMARKS

EVENTS = ["Choosing the seeds", "Digging the bed", "Watering daily"]


def benchmark(name, **options):
    component = BENCHMARKS.load(name)
    return component(component.Options(**options), 42)


def sessions_of(history):
    return [step for step in history.steps if isinstance(step, Session)]


def cases_of(history):
    return [step for step in history.steps if isinstance(step, Case)]


def turns_of(history):
    return [turn for session in sessions_of(history) for turn in session.turns]


def judged(bench, case, replies, text="", recalled=()):
    """The verdict from a judge that gives these replies in order, and the prompts it was sent."""
    waiting, prompts = list(replies), []

    async def ask(rule, *, max_tokens=16, **fields):
        prompts.append(bench.prompts[rule].format(**fields))
        return waiting.pop(0)

    verdict = asyncio.run(bench.grade_with_model(case, Response(text, recalled), ask))
    assert not waiting
    return verdict, prompts


def calls_in_first_round(bench, case, response):
    """How many calls a case queues when, as in a batch job, none is answered at once."""
    queued = []

    async def ask(rule, **fields):
        queued.append(rule)
        raise Deferred

    with pytest.raises(Deferred):
        asyncio.run(bench.grade_with_model(case, response, ask))
    return len(queued)


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value), encoding="utf-8")
    return path


def write_lines(path, records):
    path.write_text("".join(json.dumps(each) + "\n" for each in records), encoding="utf-8")
    return path


def write_parquet(path, rows):
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def beam_batches():
    def message(number, content, anchor=None):
        role = "assistant" if number % 2 else "user"
        return {
            "role": role,
            "id": number,
            "content": content,
            "time_anchor": anchor,
            "index": "SECRET",
            "question_type": "SECRET",
        }

    return [
        [message(0, "I chose leek seeds. ->-> 1,3", "March-15-2024"), message(1, "Fine choice.")],
        [message(2, "I dug the bed ->-> 2,N/A", "April-02-2024"), message(3, "Now water it.")],
    ]


def beam_questions():
    def question(text, rubric, **fields):
        return [{"question": text, "rubric": rubric, "difficulty": "SECRET", **fields}]

    nuggets = ["LLM response should state: leek", "LLM response should state: SECRET seeds"]
    return {
        "abstention": question("What soil do I have?", ["SECRET"], ideal_response="SECRET"),
        "event_ordering": question(
            "In what order did I work?", EVENTS, answer="SECRET", source_chat_ids=[0, ["2"], 99]
        ),
        "knowledge_update": question(
            "Which seeds did I choose?",
            nuggets,
            answer="SECRET",
            source_chat_ids={"original_info": [], "updated_info": [0]},
        ),
    }


def beam_nested_chat():
    return [{"turns": [batch], "time_anchor": None} for batch in beam_batches()]


def beam_folder(folder, chat=None):
    write_json(folder / "chat.json", chat or beam_nested_chat())
    write_json(folder / "probing_questions/probing_questions.json", beam_questions())
    write_json(folder / "topic.json", {"title": "SECRET"})
    return folder


def beam_row(name, chat):
    return {
        "conversation_id": name,
        "conversation_plan": "SECRET",
        "chat": chat,
        "probing_questions": repr(beam_questions()),
    }


def halumem_file(path):
    def point(text, importance=1.0, source="system", replaces=()):
        return {
            "memory_content": f"SECRET {text}",
            "memory_source": source,
            "is_update": str(bool(replaces)),
            "original_memories": list(replaces),
            "importance": importance,
        }

    def question(text, kind, evidence=()):
        cited = [{"memory_content": f"SECRET {each}"} for each in evidence]
        return {
            "question": text,
            "answer": "SECRET Ghent",
            "question_type": kind,
            "evidence": cited,
        }

    def session(day, said, **fields):
        return {
            "start_time": f"Sep 0{day}, 2031, 18:00:00",
            "end_time": f"Sep 0{day}, 2031, 19:00:00",
            "dialogue": [{"role": "user", "content": each} for each in said],
            **fields,
        }

    sessions = [
        session(
            1,
            ["I live in Ghent.", "I keep bees."],
            memory_points=[
                point("lives in Ghent"),
                point("keeps bees", 0.5),
                point("keeps goats", source="interference"),
            ],
            questions=[
                question("Where do I live?", "Basic Fact Recall", ["lives in Ghent"]),
                question("What is my shoe size?", "Memory Boundary"),
            ],
        ),
        session(2, ["Why is the sky blue?"], is_generated_qa_session=True),
        session(
            3,
            ["I moved to Lille."],
            memory_points=[
                point("lives in Lille", replaces=["SECRET lives in Ghent"]),
                point("moved house", 0.5),
            ],
            questions=[question("Where did I live before?", "Dynamic Update", ["lives in Ghent"])],
        ),
    ]
    return write_lines(path, [{"uuid": "u1", "persona_info": "SECRET", "sessions": sessions}])


def agent_bench_row(source, context, questions, answers, **metadata):
    unused = dict.fromkeys(("keypoints", "question_dates", "question_ids", "question_types"))
    ids = [f"{source}_no{number}" for number in range(len(questions))]
    return {
        "context": context,
        "questions": questions,
        "answers": answers,
        "metadata": {"source": source, "qa_pair_ids": ids, "demo": "SECRET", **unused, **metadata},
    }


def agent_bench_folder(folder):
    """All four splits, with one row or more for each scorer."""
    row = agent_bench_row
    facts = "Facts:\n0. The mill is in Ghent.\n1. The mill is in Lille.\n"
    chats = ["Chat Time: 2023/05/20 (Sat) 02:21", [{"role": "user", "content": "I ran 5 km."}]]
    chats[1][0]["has_answer"] = "SECRET"
    splits = {
        "Accurate_Retrieval": [
            row("ruler_qa1_197K", "The tower is tall. It is red.", ["Its colour?"], [["red"]]),
            row("eventqa_full", "Ana rose. Ana left.", ["What came next?"], [["Ana left."]]),
            row("eventqa_full", "Bo sat. Bo slept.", ["What came next?"], [["Bo slept."]]),
            row(
                "longmemeval_s*",
                repr(chats),
                ["How many days ago did I run?", "How far did I swim?"],
                [["SECRET 10"], ["SECRET no swim"]],
                question_types=["temporal-reasoning", "single-session-user"],
                question_ids=["SECRET", "SECRET_abs"],
                question_dates=["2023/05/30 (Tue) 23:40"] * 2,
            ),
        ],
        "Test_Time_Learning": [
            row("icl_nlu", "wake me\nlabel: 43\n\nplay jazz\nlabel: 7\n", ["wake me up"], [["43"]]),
            row("recsys_redial_full", "User: I like westerns.", ["Any film?"], [["1", "2"]]),
        ],
        "Long_Range_Understanding": [
            row("detective_qa", "The cook lied.", ["Who? A. cook B. maid"], [["A. cook"]]),
            row(
                "infbench_sum_eng_shots2",
                "A long book.",
                ["Summarise the book."],
                [["SECRET summary"]],
                keypoints=[f"SECRET point {number}" for number in range(4)],
            ),
        ],
        "Conflict_Resolution": [
            row("factconsolidation_mh_6k", facts, ["Which country is it in?"], [["SECRET"]]),
            row("factconsolidation_sh_6k", facts, ["Where is the mill?"], [["Rijsel", "Lille"]]),
        ],
    }
    for name, rows in splits.items():
        write_parquet(folder / f"{name}-00000-of-00001.parquet", rows)
    titles = ["Dust_Road_(1961_film)", "Iron-Spur", "Snow", "Rain", "Hail", "Mist", "Fog"]
    entities = {f"<http://films.example/{title}>": at for at, title in enumerate(titles, 1)}
    write_json(folder / "entity2id.json", entities)
    return folder


def decisions_file(path):
    memories = [
        {"query": "Where is the spare key?", "response": "Under the pot.", "tags": ["home"]},
        {"query": "What does a ferry ticket cost?", "response": "Nine euros.", "type": "fact"},
    ]
    memories[1] |= {"requires_verification": True, "ttl": "7d", "confidence": 0.8}
    expected = {
        "Where is the spare key?": "replay",
        "Who took the spare key?": "restore",
        "What does a ferry ticket cost?": "verify",
        "Name a moon of Mars": "none",
        "Is the spare key rusty?": "none",
    }
    cases = [
        {"query": query, "expected_action": action, "notes": "SECRET"}
        for query, action in expected.items()
    ]
    return write_json(path, {"description": "SECRET", "memories": memories, "cases": cases})
