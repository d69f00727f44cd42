import json
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recallboard_runner.judges.rules import contains, is_english, words
from recallboard_runner.plugins.components import load_benchmark, load_judge

WRONG = [
    *[("Plan A", "Plan B"), ("Plan A", "We plan a trip"), ("Vitamin A", "He takes vitamin C")],
    *[("A major", "B major"), ("A", "B is a good pick"), ("Gate 7A", "Gate 7B"), ("12", "B12")],
    *[("Gate 7", "gate 7B"), ("A-", "A+"), ("A", "A-"), ("O-", "O+"), ("C++", "C#"), ("C", "C++")],
    *[("-8", "8 degrees"), ("8", "−8 degrees"), ("8", "-$8"), ("5", "2,5 kg"), ("5", ".5")],
    *[("2", "1/2"), ("9", "9:30"), ("102", "10²"), ("$5", "€5"), ("$5", "5 apples"), ("5%", "5")],
    *[("<5", ">5"), ("5", "5k"), ("三", "十三"), ("二十", "二十五"), ("京都", "東京都")],
    *[("कम", "काम"), ("दिल", "दाल"), ("ข้าว", "ข่าว"), ("มา", "หมา"), ("서울", "서울대학교")],
    *[("schön", "schon"), ("かき", "かぎ"), ("كَتَبَ", "كُتُب"), ("👍", "👎")],
    *[("no", "No information available."), ("No", "There is no record of it")],
]
RIGHT = [
    *[("Plan A", "plan a is the one"), ("A", "The answer is A."), ("A", "A is right")],
    *[("To Kill A Mockingbird", "to kill a mockingbird"), ("A dog", "She has the dog")],
    *[("-8", "It was −8°C"), ("10", "5-10"), ("C++", "c++17"), ("O-", "Type O-."), ("5", "$5")],
    *[("$1,200", "1200 dollars"), ("$40", "It cost 40."), ("15%", "15 percent"), ("5 km", "5km")],
    *[("2.5", "2,5"), ("2023", "5/7/2023"), ("9:30", "at 09:30am"), ("Straße", "STRASSE")],
    *[("Zoë", unicodedata.normalize("NFD", "Zoë")), ("서울", "서울에 삽니다"), ("三", "有三个")],
    *[("北京", "她住在北京市"), ("苹果", "他喜欢吃苹果"), ("京都", "京都に住んでいます")],
    *[("ข้าว", "ฉันชอบกินข้าว"), ("दिल्ली", "वह दिल्ली में है।"), ("No", "No, never.")],
    *[("Paris", "I do not know the street, but it is in Paris"), ("7", "on the 7th")],
]


@pytest.mark.parametrize(("gold", "answer"), WRONG)
def test_match_passes_no_near_miss(gold, answer):
    assert not contains(answer, gold)


@pytest.mark.parametrize(("gold", "answer"), RIGHT)
def test_match_finds_the_gold(gold, answer):
    assert contains(answer, gold)


@given(st.text())
def test_any_text_holds_itself(text):
    words(text)
    assert contains(text, text) or not words(text)


def test_f1_reads_any_script(cli):
    pairs = [("大阪", "大阪。"), ("Köln", "„Köln“"), ("Elm Row", "“Elm Row”"), ("부산", "부산에")]
    rows = [{"question": gold, "gold": gold, "prediction": answer} for gold, answer in pairs]
    Path("answers.json").write_text(json.dumps(rows))
    cli("import", "answers.json")
    assert cli.json("rejudge", "answers", "--judge", "f1")["primary"]["value"] == 1


def test_only_changed_judges_have_new_ids():
    def judge_id(judge, benchmark):
        return load_judge(judge, {}, load_benchmark(benchmark)).id

    assert [judge_id("f1", "locomo"), judge_id("f1", "custom")] == ["f1", "f1-v2"]
    assert judge_id("match", "locomo") == "match-v2"


def test_a_prompts_file_says_which_rules_it_leaves_to_us(tmp_path):
    def warnings(text):
        (path := tmp_path / "own.toml").write_text(text)
        return load_judge("gpt-4o", {"prompts": path}, load_benchmark("locomo")).target.warnings

    assert "single-hop, multi-hop, open-domain, abstention" in warnings('temporal="{answer}"')[0]
    assert warnings('all = "{answer}"') == []


@pytest.mark.parametrize(
    ("questions", "expected"),
    [
        (["Where does Zoë live?", "Favourite drink?", "Is the café open?"], True),
        (["What does 北京 mean to my brother?"], True),
        (["Wo wohnt Ida?", "Was will sie in Bonn?", "Wer mag The Cure?"], False),
        (["Wat is haar beroep?", "Onde fica a casa do Rui?", "Où habite Ida ?"], False),
        (["艾达最喜欢的乐队是 The Cure 吗？"], False),  # noqa: RUF001
        ([], False),
    ],
)
def test_english_questions_are_told_from_others(questions, expected):
    assert is_english(questions) is expected
