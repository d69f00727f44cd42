import asyncio
from types import SimpleNamespace

import pytest

from recallboard import InputError
from recallboard_runner.contracts import Query
from recallboard_runner.contracts.benchmark import Case, Gold, Response, UnreadableVerdictError
from recallboard_runner.plugins.components import load_benchmark, load_judge

WORDS = 'all = "Grade {answer}"\n[verdict]\ncorrect = "CORRECT"\nwrong = ["WRONG", "INCORRECT"]\n'
IN_JSON = WORDS + 'field = "label"'


def judge_with(tmp_path, text, benchmark="locomo"):
    (path := tmp_path / "paper.toml").write_text(text)
    return load_judge("gpt-4o", {"prompts": path}, load_benchmark(benchmark))


def graded(judge, reply):
    async def send(request):
        return SimpleNamespace(text=reply, truncated=False)

    case = Case("1", Query("Where?"), Gold("Bergen", "single-hop"))
    return asyncio.run(judge.grade(case, Response("Oslo"), SimpleNamespace(send=send)))


@pytest.mark.parametrize(
    ("file", "reply", "expected"),
    [
        (IN_JSON, '{"label": "CORRECT"}', True),
        (IN_JSON, 'Not CORRECT.\n```json\n{"why": "{city}", "label": "wrong"}\n```', False),
        (IN_JSON, "CORRECT", None),
        (IN_JSON, '{"label": "CORRECT"} {"label": "WRONG"}', None),
        (IN_JSON, '{"label": "PARTLY CORRECT"}', None),
        (WORDS, "Both name one city. **CORRECT**", True),
        (WORDS, "It looks correct.\nVerdict: INCORRECT.", False),
        (WORDS, "This is not CORRECT", None),
        (
            'all = "{answer}"\n[verdict]\ncorrect=true\nwrong=false\nfield="a.b"',
            '{"a":{"b":true}}',
            True,
        ),
    ],
)
def test_a_papers_replies_are_read_strictly(tmp_path, file, reply, expected):
    judge = judge_with(tmp_path, file)
    if expected is None:
        with pytest.raises(UnreadableVerdictError):
            graded(judge, reply)
    else:
        verdict = graded(judge, reply)
        assert (verdict.correct, verdict.reply) == (expected, reply)


def test_the_verdict_words_are_part_of_the_judges_id(tmp_path):
    assert judge_with(tmp_path, WORDS).id != judge_with(tmp_path, IN_JSON).id


@pytest.mark.parametrize(
    ("text", "benchmark", "message"),
    [
        (WORDS.replace("WRONG", "correct"), "locomo", "both correct and wrong"),
        (WORDS + "feild = 'x'", "locomo", "verdict.feild"),
        (WORDS, "beam-100k", "not graded pass or fail"),
    ],
)
def test_a_faulty_verdict_table_is_refused(tmp_path, text, benchmark, message):
    with pytest.raises(InputError, match=message):
        judge_with(tmp_path, text, benchmark)
