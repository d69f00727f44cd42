"""Each check drops the draft that it is there for, and a sound draft passes them all."""

from datetime import datetime

import pytest

from recallboard_runner import drafting as passages
from recallboard_runner.chatlogs import Sitting
from recallboard_runner.chatlogs.batches import Message
from recallboard_runner.drafting import ACROSS, CHANGED, FACT, TIME, UNANSWERABLE, filters

SAID = [
    "I ride a green moped to the harbour office.",
    "I sold the green moped and take the ferry to the harbour now.",
    "My cousin repairs antique clocks.",
]
TRANSCRIPT = [
    Sitting(f"s{at}", [Message("user", "Ida", text, position=at)], datetime(2025, 6, at + 1))
    for at, text in enumerate(SAID)
]
CHATS = passages.Chats("ida", TRANSCRIPT)
SOUND = {
    FACT: "Quote: a green moped\nAnswer: a moped\nQuestion: Which vehicle does Ida commute on?",
    TIME: "Quote: ride a green moped\nTopic: a daily commute",
    ACROSS: "Quote: green moped\nQuote: the ferry\nAnswer: moped and ferry\n"
    "Question: Which kinds of transport has Ida used?",
    CHANGED: "Quote: green moped\nQuote: the ferry\nAnswer: ferry\nQuestion: How does Ida commute?",
    UNANSWERABLE: "Question: What did Ida's moped cost?",
}


def drafted(category, reply):
    lines = CHATS.lines[: 2 if category in (ACROSS, CHANGED) else 1]
    return filters.read_draft(passages.Passage(category, CHATS, lines), reply)


@pytest.mark.parametrize(
    ("category", "old", "new", "reason"),
    [
        (FACT, "Quote:", "**Quote:**", None),
        (FACT, SOUND[FACT], "NONE", "nothing_to_ask"),
        (FACT, "Answer: a moped\n", "", "unreadable"),
        (ACROSS, "Quote: the ferry\n", "", "unreadable"),
        (FACT, "a green moped", "a blue moped", "quote_not_in_log"),
        (FACT, "a green moped", "to the", "quote_not_in_log"),
        (FACT, "Answer: a moped", "Answer: a Vespa", "answer_not_in_evidence"),
        (FACT, "Which vehicle", "Which moped", "not_standalone"),
        (FACT, "does Ida commute on", "is in the message", "not_standalone"),
        (FACT, "Which vehicle does Ida commute on", "What does Ida ride", "repeats_evidence"),
        (TIME, "a daily commute", "riding a moped", "repeats_evidence"),
        (TIME, "a daily commute", "antique clocks", "ambiguous"),
        (CHANGED, "Answer: ferry", "Answer: the harbour", "wrong_category"),
    ],
)
def test_the_free_checks(category, old, new, reason):
    assert drafted(category, SOUND[category].replace(old, new)).dropped == reason


@pytest.mark.parametrize(
    ("category", "replies", "reason"),
    [
        (FACT, ["A green moped.", "a bus"], None),
        (FACT, ["Not mentioned."], "does_not_follow"),
        (FACT, ["a bicycle"], "does_not_follow"),
        (FACT, ["a moped", "Probably a moped"], "guessable"),
        (TIME, ["June 1, 2025", "3 June 2025"], None),
        (TIME, ["2 June 2025"], "does_not_follow"),
        (ACROSS, ["ferry, moped", "moped", "ferry", "bus"], None),
        (ACROSS, ["ferry, moped", "moped", "moped and ferry"], "wrong_category"),
        (CHANGED, ["by ferry", "by moped", "by car"], None),
        (CHANGED, ["by ferry", "Not mentioned."], "wrong_category"),
        (UNANSWERABLE, ["Not mentioned."], None),
        (UNANSWERABLE, ["900 euros"], "answerable"),
    ],
)
def test_the_checks_that_ask_the_model(category, replies, reason):
    draft = drafted(category, SOUND[category])
    assert draft.dropped is None
    checks = filters.checks(draft)
    failed = [
        check.reason for check, reply in zip(checks, replies, strict=False) if check.fails(reply)
    ]
    assert failed == ([reason] if reason else [])
    assert reason or len(checks) == len(replies)


def test_a_guess_is_shown_nothing_but_the_question():
    draft = drafted(FACT, SOUND[FACT])
    assert filters.checks(draft)[-1].text == f"Question: {draft.question}"


def test_a_larger_sample_begins_with_the_smaller_one():
    def chosen(count):
        users = {"ida": TRANSCRIPT, "bo": TRANSCRIPT}
        return [each.id for each in passages.choose(users, passages.CATEGORIES, count, seed=1)]

    assert chosen(3) == chosen(50)[:3]
    assert len(set(chosen(50))) == 6


def test_two_messages_are_paired_by_subject_and_shown_in_order():
    [passage] = passages.choose({"ida": TRANSCRIPT}, [CHANGED], 9, seed=1)
    assert [line.message.text for line in passage.lines] == SAID[:2]
