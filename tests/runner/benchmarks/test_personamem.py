import csv
import json

import pytest

from recallboard import (
    Capabilities,
    Case,
    Gold,
    InputError,
    Query,
    Response,
    RunSpec,
    Session,
    Store,
    run,
)
from recallboard_runner.benchmarks.personamem import PersonaMem32K, chosen_letter

OPTIONS = ["(a) Try a kayak.", "(b) Try a chess club, since it's what you enjoy.", "(c) Rest."]
CONTEXT = [
    {"role": "system", "content": "Persona: Ida, a nurse."},
    {"role": "user", "content": "User: I love my kayak."},
    {"role": "assistant", "content": "Assistant: Enjoy the water."},
    {"role": "user", "content": "User: I now prefer chess."},
    {"role": "system", "content": "Persona: Ida, a nurse."},
    {"role": "user", "content": "User: I have taken up rowing."},
]


def question(id, context, end, answer, persona):
    return {
        "persona_id": persona,
        "question_id": id,
        "question_type": "suggest_new_ideas",
        "user_question_or_message": "What shall I do on Sunday?",
        "correct_answer": answer,
        "all_options": repr(OPTIONS),
        "shared_context_id": context,
        "end_index_in_shared_context": end,
    }


def write(folder, questions, contexts=("one", "two", "three")):
    with (folder / "questions_32k.csv").open("w", newline="") as file:
        table = csv.DictWriter(file, questions[0])
        table.writeheader()
        table.writerows(questions)
    lines = (json.dumps({name: CONTEXT}) for name in contexts)
    (folder / "shared_contexts_32k.jsonl").write_text("\n".join(lines))
    return folder


@pytest.fixture
def data(tmp_path):
    return write(
        tmp_path,
        [
            question("late", "one", 6, "(b)", 0),
            question("early", "one", 3, "(a)", 0),
            question("same-persona", "two", 4, "(b)", 0),
            question("other-persona", "three", -1, "(c)", 1),
        ],
    )


def outline(history):
    return [
        step.id if isinstance(step, Case) else [turn.text for turn in step.turns]
        for step in history.steps
    ]


def test_each_question_comes_at_its_index_and_nothing_follows_the_last(data):
    one, two, three = PersonaMem32K(None, 0).histories(data)
    assert outline(one) == [
        ["Persona: Ida, a nurse.", "I love my kayak.", "Enjoy the water."],
        "early",
        ["I now prefer chess."],
        ["Persona: Ida, a nurse.", "I have taken up rowing."],
        "late",
    ]
    assert [len(step.turns) for step in two.steps if isinstance(step, Session)] == [4]
    assert [len(step.turns) for step in three.steps if isinstance(step, Session)] == [4, 1]


def test_only_the_reader_sees_the_options(data, store_folder):
    asked, read = [], []

    class Listening:
        capabilities = Capabilities(may_be_empty=True)

        def add(self, session):
            pass

        def recall(self, query, k):
            asked.append(repr(query))
            return []

    class AlwaysB:
        def read(self, query, recalled, models):
            read.append(query.text)
            return "The answer is (b)."

    spec = RunSpec(benchmark="personamem-32k", data=data, memory=Listening, reader=AlwaysB)
    summary = run(spec, store_folder)
    assert (len(asked), len(read)) == (4, 4)
    assert not any("kayak" in each for each in asked)
    assert all(option in each for each in read for option in OPTIONS)
    assert (summary["correct"], summary["errors"]) == (2, 0)
    assert summary["metrics"]["baseline_chance"] == pytest.approx(1 / 3)
    assert summary["metrics"]["baseline_longest_option"] == 0.5
    assert Store(store_folder).cases(summary["run_id"])["cluster_id"].nunique() == 2


@pytest.mark.parametrize(
    ("answer", "letter"),
    [
        ("(b)", "b"),
        ("B", "b"),
        ("**c**", "c"),
        ("a) Try a kayak.", "a"),
        ("The answer is B.", "b"),
        ("Not (a), nor (c). <final_answer>(b)</final_answer>", "b"),
        ("try a kayak.", "a"),
        ("The answer is A. Option (b) contradicts an earlier message.", "a"),
        ("The answer is (c). Note that (a) is a common distractor.", "c"),
        ("The answer is A because it fits what they said.", "a"),
        ("(b) is tempting, but the best option is **C**", "c"),
        ("(a) is out of date, so I would choose (b).", "b"),
        ("I considered (b), but it is wrong. Final answer: A.", "a"),
        ("The answer is (a)? No, the answer is (b).", "b"),
        ("(b)\n\nUnlike (a), it recalls the kayak.", "b"),
        ("Not (b): \\boxed{A}", "a"),
        ("$\\boxed{\\text{(c)}}$", "c"),
        ("Option A fits best.", "a"),
        ("Answer: **B**", "b"),
        ("B is the best fit.", "b"),
        ("ANSWER: Don't know", None),
        ("The answer is A or B.", None),
        ("Answer: (a), (b), (c)", None),
        ("(a) Try a kayak.\n(b) Walk.\n(c) Rest.", None),
        ("(a) or (b)", None),
        ("A walk would be a good idea.", None),
        ("The answer is a walk.", None),
        ("(d)", None),
        ("", None),
        ("The best answer is (c), since the answer (a) ignores it.", "c"),
        ("The answer is not (a); it is (b).", "b"),
        ("(a) is wrong, (c) is best.", "c"),
    ],
)
def test_an_answer_must_name_exactly_one_option(answer, letter):
    assert chosen_letter(answer, OPTIONS) == letter


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shared_context_id": "four"}, "lacks the context 'four'"),
        ({"correct_answer": "(d)"}, "is not one of its options"),
        ({"all_options": "['(a) cut"}, "is not a PersonaMem question"),
    ],
)
def test_a_faulty_question_is_named(tmp_path, change, message):
    write(tmp_path, [question("q", "one", 3, "(a)", 0) | change])
    with pytest.raises(InputError, match=message):
        list(PersonaMem32K(None, 0).histories(tmp_path))


def test_the_public_32k_set(cli, public_data):
    summary = cli.json(
        "run", "personamem-32k", "--data", public_data / "personamem", "--memory", "none"
    )
    assert (summary["n"], summary["errors"]) == (589, 0)
    assert summary["metrics"]["baseline_chance"] == 0.25
    assert summary["metrics"]["baseline_longest_option"] == pytest.approx(304 / 589)
    assert any("later messages" in each for each in summary["warnings"])
    assert Store().cases(summary["run_id"])["cluster_id"].nunique() == 20


def test_downloads_are_pinned_to_a_revision():
    for remote in PersonaMem32K.downloads:
        assert "/PersonaMem-v1/resolve/fd7c30f0" in remote.url
        assert remote.sha256


def test_imported_answers_can_be_judged_again(cli, data):
    (data / "answers.csv").write_text("id,answer\nlate,(b)\nearly,(b)\n")
    cli("import", "answers.csv", "--benchmark", "personamem-32k", "--data", data)
    assert cli.json("rejudge", "answers", "--judge", "rule")["accuracy"] == 0.5


def test_a_case_stored_without_its_options_is_not_supported():
    case, benchmark = Case("q", Query("?"), Gold(OPTIONS[0], "any")), PersonaMem32K(None, 0)
    assert not benchmark.grade(case, Response("(a)")).supported
    assert benchmark.recall_metrics(case, Response("(a)")) == {}
