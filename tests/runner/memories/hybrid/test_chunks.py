import pytest
from hypothesis import given
from hypothesis import strategies as st

from recallboard import Session, Turn
from recallboard_runner.memories.hybrid.index import cut
from recallboard_store.errors import InputError
from tests.support.hybrid import NOW, said, talk


@pytest.mark.parametrize(
    ("speakers", "sizes"),
    [
        ("user assistant user assistant", [2, 2]),
        ("assistant user assistant user", [1, 2, 1]),
        ("user user assistant assistant user", [4, 1]),
        ("Ada Bo Ada Bo Ada", [2, 2, 1]),
        ("Ada Bo Cy Ada", [3, 1]),
        ("user user user", [1, 1, 1]),
        ("assistant assistant", [1, 1]),
    ],
)
def test_a_round_is_an_opening_and_its_replies(speakers, sizes):
    session = talk(*(f"{speaker}: hello" for speaker in speakers.split()))
    assert [len(chunk.turn_ids) for chunk in cut(session, "round", 6000)] == sizes


@given(
    st.lists(
        st.tuples(st.sampled_from(["Ada", "Bo"]), st.text("ab \n-", max_size=400)), max_size=6
    ),
    st.sampled_from(["turn", "round", "session"]),
)
def test_chunks_keep_every_character_in_order_within_the_limit(lines, unit):
    turns = [Turn(f"t{at}", speaker, text) for at, (speaker, text) in enumerate(lines)]
    chunks = cut(Session("s", turns, NOW), unit, 100)
    kept = "".join(chunk.said for chunk in chunks)
    assert "".join(kept.split()) == "".join("".join(text for _, text in lines).split())
    assert all(len(chunk.said.replace("\n", "")) <= 100 and chunk.date == NOW for chunk in chunks)
    sources = dict.fromkeys(each for chunk in chunks for each in chunk.turn_ids)
    assert list(sources) == [turn.id for turn in turns if turn.text.strip()]


def test_the_date_is_indexed_but_not_repeated_to_the_reader():
    (chunk,) = cut(said("Hello."), "turn", 6000)
    assert chunk.indexed(True) == "[1 March 2025] Ada: Hello."
    assert chunk.indexed(False) == chunk.recalled().text == "Ada: Hello."


@pytest.mark.parametrize("meta", [{"importance": 7}, {"horizon": "ever"}, {"valid_until": "soon"}])
def test_bad_meta_is_named(meta):
    with pytest.raises(InputError, match=next(iter(meta))):
        cut(said("Hello.", **meta), "turn", 6000)
