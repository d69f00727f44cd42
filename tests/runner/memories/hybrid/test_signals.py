from datetime import timedelta

import pytest

from recallboard import Query, Session, Turn
from tests.support.hybrid import NOW, holding, recalled, said


def test_a_correction_outranks_the_old_value_which_can_still_be_found(context):
    new, old = said("These days my door code is 9921.", 2), said("My door code is 4410.", 2.1)
    memory = holding(context, old)
    for _ in range(20):
        recalled(memory, "What is my door code?")
    memory.add(said("My door code is 9921 now.", 2))
    assert [text[-9:] for text in recalled(memory, "What is my door code?", 2)] == [
        "9921 now.",
        " is 4410.",
    ]
    assert "9921" in recalled(holding(context, new, old), "What is my door code?")[0]


def test_without_dates_the_later_write_holds(context):
    values = ("The team captain is Noor.", "The team captain is Ilse Maria.")
    memory = holding(context, *(Session("s", [Turn("t", "", text)]) for text in values))
    assert recalled(memory, "Who is the team captain?", 2) == list(values[::-1])


@pytest.mark.parametrize(
    "other", ["The garage door code is 9921.", "Ilse's door code is 9921.", "Ilse has door code 9."]
)
def test_a_fact_about_something_else_replaces_nothing(context, other):
    facts = said("The door code is 4410.", 9, importance=0.6), said(other, 8)
    assert "4410" in recalled(holding(context, *facts), "What is the door code?")[0]


def test_a_stated_key_replaces_a_fact_that_shares_no_word(context):
    facts = said("Moved to Oslo.", 5, key="home"), said("I live in Lisbon.", 90, key="home")
    memory = holding(context, *facts, fusion={"dense": 0})
    assert recalled(memory, "Where do I live?") == ["Ada: Moved to Oslo.", "Ada: I live in Lisbon."]
    before = memory.recall_as_of(Query("Where do I live?"), 3, NOW - timedelta(days=30))
    assert [item.text for item in before] == ["Ada: I live in Lisbon."]


def test_a_fact_is_returned_only_while_it_is_valid(context):
    offer = said("The spa voucher is live.", 9, valid_from="2025-02-25", valid_until="2025-03-01")
    memory = holding(context, offer, fusion={"dense": 0})
    moments = [NOW - timedelta(days=days) for days in (7, 2, 0)]
    assert [len(memory.recall(Query("voucher", moment), 3)) for moment in moments] == [0, 1, 0]


def test_only_an_as_of_read_hides_later_sessions(context):
    memory = holding(context, said("My kayak is orange.", -1), fusion={"dense": 0})
    assert recalled(memory, "kayak") and not memory.recall_as_of(Query("kayak"), 3, NOW)


@pytest.mark.parametrize(("gym", "first"), [("volatile", "pool"), ("stable", "gym")])
def test_a_volatile_fact_fades_sooner(context, gym, first):
    facts = said("The gym locker is 12.", 20, horizon=gym), said("The pool locker is 34.", 20)
    assert first in recalled(holding(context, *facts), "Which locker?")[0]


def test_importance_does_not_lift_what_is_irrelevant(context):
    facts = said("My kayak is orange.", 300), said("Never eat peanuts.", importance=1)
    assert "kayak" in recalled(holding(context, *facts), "What colour is my kayak?")[0]
