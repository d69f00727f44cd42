import pytest
from hypothesis import given
from hypothesis import strategies as st

from recallboard_runner.contracts.benchmark import UnreadableVerdictError, yes_or_no
from recallboard_runner.judges.rules import abstains, contains, locomo_f1, token_f1


@pytest.mark.parametrize(
    ("answer", "gold", "category", "expected"),
    [
        ("The painted boats!", "painting a boat", "single-hop", 1.0),
        ("red kayak and blue tent", "red kayak", "single-hop", 2 / 3),
        ("cat cat", "cat", "temporal", 2 / 3),
        ("", "cat", "single-hop", 0.0),
        ("rowing, chess", "chess, rowing, fly fishing", "multi-hop", 2 / 3),
        ("Probably not", "probably not; she dislikes crowds", "open-domain", 1.0),
        ("Probably not", "probably not; she dislikes crowds", "single-hop", 4 / 7),
    ],
)
def test_locomo_f1(answer, gold, category, expected):
    assert locomo_f1(answer, gold, category) == pytest.approx(expected)


def test_locomo_abstention_takes_only_the_official_phrases():
    answers = ["Not mentioned anywhere.", "No information available", "I do not know", "Blue"]
    assert [locomo_f1(each, "", "adversarial", True) for each in answers] == [1, 1, 0, 0]


@given(st.text(), st.text())
def test_f1_is_a_symmetric_rate(one, other):
    assert 0 <= token_f1(one, other) == token_f1(other, one) <= 1


@pytest.mark.parametrize(
    ("answer", "gold", "expected"),
    [
        ("It was THE Blue-Kayak.", "a blue kayak", True),
        ("in 2023", "3", False),
        ("about 3.5 hours", "35", False),
        ("about 3.5 hours", "3", False),
        ("It cost $1,200.", "1200", True),
        ("I don’t know", "no", False),
        ("她住在北京。", "北京", True),
        ("anything", "", False),
        ("anything", "?", False),
    ],
)
def test_match_takes_whole_words(answer, gold, expected):
    assert contains(answer, gold) is expected


def test_abstention():
    assert abstains("I don't know.")
    assert abstains("The chats never mention a bicycle.")
    assert not abstains("She mentioned a bicycle.")


def test_verdicts_are_bare():
    assert [yes_or_no(reply) for reply in ("yes", " Yes.\n", "**NO**", '"no"')] == [True] * 2 + [
        False
    ] * 2
    for reply in ("", "INCORRECT", "yesterday", "yes, but no", "Not sure", "I would say yes"):
        with pytest.raises(UnreadableVerdictError):
            yes_or_no(reply)
