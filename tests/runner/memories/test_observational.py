from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recallboard import Query, RunSpec, Session, Turn, run
from recallboard_runner.llm.context import open_context
from recallboard_runner.memories.observational import Note, Observational, read_notes
from recallboard_runner.words import batches
from tests.support.fake_openai import completion, error

MARCH, MAY = datetime(2024, 3, 1, 9), datetime(2024, 5, 2, 18)


def is_reflecting(request):
    return request.prompt.startswith("These notes have grown")


def echo(request):
    """Notes down every line that Ada speaks."""
    said = [line for line in request.prompt.splitlines() if line.startswith("Ada: ")]
    return "\n".join(f"- [high] {line}" for line in said) or None


def session(date, *texts):
    return Session("s", [Turn(f"t{at}", "Ada", text) for at, text in enumerate(texts)], date)


@pytest.fixture
def make(server):
    server.respond = echo
    with open_context(base_url=server.url, retries=0) as context:
        yield lambda **options: Observational(Observational.Options(**options), context)


def log(memory):
    (item,) = memory.recall(Query("Anything?"), 1)
    return item.text


def test_notes_carry_their_session_s_date_and_come_in_time_order(make, server):
    memory = make()
    memory.add(session(MAY, "I moved to Ghent."))
    memory.add(session(MARCH, "I live in Porto."))
    memory.add(session(MARCH, " "))
    assert log(memory) == (
        "[2024-03-01 09:00, Friday]\n- [high] Ada: I live in Porto.\n\n"
        "[2024-05-02 18:00, Thursday]\n- [high] Ada: I moved to Ghent."
    )
    assert [item.date for item in memory.stored()] == [MARCH, MAY]
    assert len(server.calls) == 2
    assert all("took place on 2024-0" in call.prompt for call in server.calls)
    assert not any("Anything?" in call.prompt for call in server.calls)


def test_a_long_session_is_observed_in_parts_and_none_is_lost(make, server):
    memory = make(batch_tokens=50)
    memory.add(session(MAY, "§" * 1000, *(f"fact {number}." for number in range(40))))
    assert all(f"fact {number}." in log(memory) for number in range(40))
    sent = [call.prompt.count("§") for call in server.calls]
    assert sum(sent) == 1000 and max(sent) <= 200


def test_the_reflector_shortens_a_long_log_and_keeps_its_dates(make, server):
    shorter = "Here you are:\n- 2024-03-01 09:00 | [high] Porto\n- 2024-05-02 18:00 | [high] Ghent"
    server.respond = lambda request: shorter if is_reflecting(request) else echo(request)
    memory = make(reflect_above_tokens=60, reflector="editor")
    memory.add(session(MARCH, "I live in Porto."))
    assert "I live in Porto" in log(memory)
    memory.add(session(MAY, *["I moved to Ghent."] * 10))
    notes = [(item.text, item.date) for item in memory.stored()]
    assert notes == [("[high] Porto", MARCH), ("[high] Ghent", MAY)]
    assert [call.model for call in server.calls if is_reflecting(call)] == ["editor"]


@pytest.mark.parametrize(
    ("text", "reason"), [("- Porto", "length"), ("nothing", "stop"), ("- long" * 99, "stop")]
)
def test_a_cut_empty_or_longer_reflection_loses_no_note(make, server, text, reason):
    server.respond = lambda request: (
        completion(request, text, finish_reason=reason) if is_reflecting(request) else echo(request)
    )
    memory = make(reflect_above_tokens=5)
    memory.add(session(MAY, "I live in Porto.", "I keep a gecko."))
    assert "gecko" in log(memory)
    assert sum(map(is_reflecting, server.calls)) == 1


def test_in_a_run_observing_is_ingest_and_a_failed_observer_fails_the_cases(server, store_folder):
    spec = RunSpec(
        benchmark="synthetic",
        benchmark_options={"histories": 1, "sessions": 3},
        memory="observational",
        base_url=server.url,
        cache=False,
    )
    summary = run(spec, store_folder)
    assert summary["usd"] == summary["ingest_usd"] > 0
    assert (summary["errors"], summary["recall"]) == (0, None)

    server.respond = lambda request: None if request.is_preflight else error(400, "too long")
    failed = run(spec, store_folder)
    assert failed["errors"] == failed["n"] == 18


def test_a_date_inside_a_note_does_not_move_it():
    notes = read_notes("1. 2020-01-01 was her start\n* 2024-13-45 | odd\n- Nothing.", MAY)
    assert notes == [Note("2020-01-01 was her start", MAY), Note("2024-13-45 | odd", MAY)]


@given(st.lists(st.integers(0, 40)), st.integers(1, 60), st.integers(1, 5))
def test_batches_cover_every_item_once_and_keep_their_limits(sizes, room, most):
    parts = [sizes[part] for part in batches(sizes, room, most)]
    assert [size for part in parts for size in part] == sizes
    assert all(len(part) == 1 or (1 < len(part) <= most and sum(part) <= room) for part in parts)


def test_an_observer_that_ignores_its_prompt_is_named(make, server):
    sound = make()
    sound.add(session(MAY, "I moved to Ghent."))
    log(sound)
    server.respond = lambda request: "- 10% - 20%  - 5% - 30%"  # As a very small model wrote.
    lost = make()
    lost.add(session(MAY, "I moved to Porto."))
    log(lost)
    assert (sound.missing_parts, list(lost.missing_parts)) == ({}, ["notes not as asked"])
