from collections import Counter
from datetime import UTC, datetime

import bm25s
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recallboard import Query, Session, Turn
from recallboard_runner.llm.context import open_context
from recallboard_runner.memories.bm25 import Postings
from recallboard_runner.memories.hybrid import Hybrid, cues
from recallboard_runner.memories.hybrid.index import day_number, fuse
from recallboard_runner.memories.hybrid.options import Fusion
from recallboard_runner.memories.hybrid.ranker import weights_for
from tests.support.hybrid import NOW, holding, recalled, said, talk

METHODS = ["zscore", "rrf", "fitted", {"method": "fitted", "weights": "best-2"}]


@given(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=9), min_size=1, max_size=8))
def test_bm25_agrees_with_bm25s(documents):
    documents = [[f"w{term}" for term in each] for each in documents]
    ours, theirs = Postings(), bm25s.BM25(k1=1.2, b=0.75)
    for each in documents:
        ours.add([Counter(each)])
    theirs.index(documents, show_progress=False)
    expected = theirs.get_scores(documents[0])
    assert ours.bm25([*documents[0], "unknown"], 1.2, 0.75) == pytest.approx(expected, rel=1e-5)


def test_rank_fusion_gives_nothing_for_a_keyword_miss():
    options = Fusion(method="rrf", keyword=0.3, dense=0.7)
    fused = fuse(np.array([0.0, 2.0, 5.0]), np.array([0.9, 0.5, 0.1]), options)
    assert fused == pytest.approx([0.7 / 61, 0.3 / 62 + 0.7 / 62, 0.3 / 61 + 0.7 / 63])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("chunk", ["turn", "round", "session"])
def test_finds_a_fact_with_its_sources_and_date(context, method, chunk):
    session = talk("Ada: My kayak is orange.", "Bo: Lovely.", days_ago=3)
    memory = holding(context, session, fusion=method, chunk=chunk)
    best = memory.recall(Query("What colour is the kayak?"), 2)[0]
    ids = [turn.id for turn in session.turns]
    assert (list(best.source_ids), best.date) == (ids[:1] if chunk == "turn" else ids, session.date)


@pytest.mark.parametrize("method", METHODS)
def test_any_history_and_question_give_finite_ordered_scores(method):
    texts = st.sampled_from(
        ["", "?", "the", "Ada", "9999 years ago", "7", "東京に住む", "a b", "\ud800", "on 31 June"]
    )
    dates = st.sampled_from([None, NOW, datetime(1, 1, 1), datetime(2020, 1, 1, tzinfo=UTC)])
    sessions = st.lists(st.tuples(st.lists(texts, max_size=3), dates), max_size=3)

    @given(sessions, texts, dates, st.sampled_from(["", "Ada"]), st.integers(0, 2))
    def check(history, question, date, speaker, most_sessions):
        options = Hybrid.Options(
            embedder={"model": "hash", "replies": False},
            fusion=method,
            entities=0.2,
            sessions_first=most_sessions,
        )
        memory = Hybrid(options, context)
        for lines, when in history:
            memory.add(
                Session(
                    "s",
                    [
                        Turn("t", speaker, line, role)
                        for line, role in zip(lines, ("user", "assistant", "user"), strict=False)
                    ],
                    when,
                )
            )
            scores = [item.score for item in memory.recall(Query(question, date), 4)]
            assert np.isfinite(scores).all() and scores == sorted(scores, reverse=True)
            assert bool(scores) == bool(memory.stored()) and len(scores) <= 4

    with open_context() as context, np.errstate(divide="raise", invalid="raise"):
        check()


@pytest.mark.parametrize("method", METHODS)
def test_reading_between_writes_does_not_change_the_index(context, method):
    sessions = [talk(f"Ada: I bought {thing}.", "Bo: Why?") for thing in ("oars", "maps", "tea")]
    at_once = holding(context, *sessions, fusion=method, signals=False)
    stepwise = holding(context, fusion=method, signals=False)
    for session in sessions:
        recalled(stepwise, "Who bought maps?")
        stepwise.add(session)
    assert recalled(stepwise, "Who bought maps?", 9) == recalled(at_once, "Who bought maps?", 9)


def test_keyword_search_alone_embeds_nothing_and_returns_only_hits(context):
    memory = holding(context, said("My kayak is orange."), fusion={"dense": 0})
    assert recalled(memory, "Any kayaks?") == ["Ada: My kayak is orange."]
    assert recalled(memory, "Any zebras?") == []
    assert "embed" not in {call["stage"] for call in context.calls}


def test_sessions_first_keeps_the_best_chunks_of_the_best_sessions(context):
    boats = talk("Ada: My kayak leaks.", "Bo: Patch the kayak hull.", "Ada: Kayak glue, then.")
    aside = talk("Ada: Kayak.", "Bo: Let us plan dinner, guests, wine, music and candles.")
    memory = holding(context, boats, aside, sessions_first={"sessions": 1, "chunks": 2})
    found = recalled(memory, "kayak", 10)
    assert len(found) == 2 and set(found) <= {turn.line for turn in boats.turns}
    assert recalled(holding(context, boats, aside), "kayak")[0] == "Ada: Kayak."


def test_entity_overlap_favours_the_named_thing(context):
    facts = said("We ate fish soup for lunch."), said("Bergen was wet and windy throughout.")
    question = "Which fish soup lunch was in Bergen?"
    assert "soup" in recalled(holding(context, *facts), question)[0]
    assert "Bergen" in recalled(holding(context, *facts, entities=0.8), question)[0]


def test_the_fitted_ranker_finds_a_reply_through_its_question(context):
    session = talk("Bo: Which instrument do you practise?", "Ada: Cello, since I was nine.")
    question = "Which instrument does Ada practise?"
    assert "Cello" in recalled(holding(context, session, fusion="fitted"), question)[0]
    assert "Cello" not in recalled(holding(context, session), question)[0]


@pytest.mark.parametrize(("month", "place"), [("January", "Turin"), ("February", "Ghent")])
def test_the_fitted_ranker_follows_a_date_in_the_question(context, month, place):
    trips = said("I visited Turin.", 55), said("I visited Ghent.", 10)
    memory = holding(context, *trips, fusion="fitted", dates=False, signals=False)
    assert place in recalled(memory, f"Where did Ada visit in {month}?")[0]


@pytest.mark.parametrize(
    ("question", "start", "days"),
    [
        ("What happened on 3rd of June, 2021?", (2021, 6, 3), 1),
        ("What happened on June 3 2021?", (2021, 6, 3), 1),
        ("what happened on 2021-06-03", (2021, 6, 3), 1),
        ("What happened in February 2020?", (2020, 2, 1), 29),
        ("What happened in May?", (2024, 5, 1), 31),
        ("what about may 4", (2024, 5, 4), 1),
        ("May I ask what may happen on a march?", None, 0),
        ("What did Marta and Janet decide?", None, 0),
        ("What happened on 31 June 2021?", None, 0),
    ],
)
def test_periods_named_in_questions(question, start, days):
    first = start and day_number(datetime(*start))
    assert cues.period_named(question, {2024}) == ([(first, first + days)] if start else [])


@pytest.mark.parametrize(
    ("question", "start", "days"),
    [
        ("What did I do yesterday?", (2025, 2, 28), 1),
        ("What did I buy 10 days ago?", (2025, 2, 19), 1),
        ("Whom did I meet two weeks ago?", (2025, 2, 14), 3),
        ("What did I cook last Saturday?", (2025, 2, 22), 1),
        ("Where was I last weekend?", (2025, 2, 22), 2),
        ("How many days ago did I move?", None, 0),
    ],
)
def test_periods_counted_back_from_the_question(question, start, days):
    first = start and day_number(datetime(*start))
    assert cues.period_ago(question, NOW) == ([(first, first + days)] if start else [])
    assert cues.period_ago(question, None) == []


def test_long_chunks_move_weight_from_the_surroundings_to_plain_fusion():
    short, long = (weights_for(Hybrid.Options(), terms, False) for terms in (15, 300))
    assert long["words_nearby"] == pytest.approx(short["words_nearby"] / 10)
    assert long["keyword"] > short["keyword"] and long["only_speaker"] == short["only_speaker"]
    unscaled = weights_for(Hybrid.Options(ranker={"speaker": 0}), 15, False)
    assert unscaled == short | {"only_speaker": 0, "first_speaker": 0}


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("fusion=best", "zscore"),
        ("signals.recency=2", "signals.recency"),
        ("signals.recncy=0", "recncy"),
        ("hyde=true", "name the model"),
        ("rerank.pool=50", "name the model"),
        ("embedder.base_url=http://127.0.0.1:1/v1", "embedder.model"),
        ("embedder.batch=0", "embedder.batch"),
    ],
)
def test_bad_options_are_named(cli, setting, cause):
    assert cause in cli("run", "synthetic", "--memory", "hybrid", "--set", setting, expect=2).stderr
