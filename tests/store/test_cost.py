"""Forecasts, checked against what a fake provider billed."""

import json
from pathlib import Path

import pytest

from recallboard import Store
from recallboard_store.format.records import CallRecord
from tests.support.stored_runs import case, cases, write_run

PRICES = ("--price", "reader=2,10", "--price", "openai/embedder=50,0")
LOAD = ("--users", 1000, "--questions-per-day", 2)
# Each user has 40 messages of 100 characters, which is about 1,000 tokens.
MESSAGES = 40


def run(cli, server, name, *flags, messages=MESSAGES):
    """What the server billed for each question, and for writing both histories."""
    Path(name).mkdir()
    chats = [
        {
            "id": user,
            "user_id": user,
            "messages": [
                {"role": "user", "content": f"{user} {at:03} " + "x" * 92} for at in range(messages)
            ],
        }
        for user in ("ann", "bob")
    ]
    Path(name, "conversations.jsonl").write_text("\n".join(map(json.dumps, chats)))
    questions = [
        f"{user},Why {at}?,{gold}"
        for user in ("ann", "bob")
        for at, gold in enumerate(["tea", "no"])
    ]
    Path(name, "questions.csv").write_text("\n".join(["user_id,question,answer", *questions]))
    server.requests.clear()
    server.respond = lambda request: "tea" if "Why" in request.prompt else None
    about = ("--data", name, "--name", name, "--reader", "reader", "--judge", "match", "--no-cache")
    cli("run", "custom", *about, "--base-url", server.url, *PRICES, *flags)
    asking = writing = 0
    for call in server.calls:
        if call.prompt:
            asking += (len(call.prompt) // 4 + 1) * 2e-6 + 3 * 10e-6
        for text in call.body.get("input", ()):
            asking += (len(text) // 4 + 1) * 50e-6 * ("Why" in text)
            writing += (len(text) // 4 + 1) * 50e-6 * ("xxx" in text)
    return asking / 4, writing / 2


def test_a_worked_example(cli, server):
    whole, _ = run(cli, server, "whole", "--memory", "full-context")
    rag = ("--memory", "hybrid", "--set", "embedder=openai/embedder", "--top-k", 2)
    asking, writing = run(cli, server, "rag", *rag)
    assert whole > asking > 0 < writing

    found = cli.json("cost", "whole", "rag", *LOAD)
    for bill, (question, history) in zip(
        found["runs"], [(whole, 0), (asking, writing)], strict=True
    ):
        total = 1000 * history + 12 * 60_000 * question
        assert bill["one_off_usd"] == pytest.approx(1000 * history, rel=1e-3)
        assert bill["monthly_usd"] == pytest.approx(60_000 * question, rel=1e-3)
        assert bill["usd_per_correct"] == pytest.approx(total / (12 * 60_000 / 2), rel=1e-3)
        assert bill["extrapolated"] == []
    [overtake] = found["overtakes"]
    assert overtake["questions_per_user"] == pytest.approx(writing / (whole - asking), rel=1e-3)
    assert "rag becomes cheaper than whole after" in cli("cost", "whole", "rag", *LOAD).stdout

    # The forecast for longer histories is what running them costs.
    longer, _ = run(cli, server, "longer", "--memory", "full-context", messages=3 * MESSAGES)
    tokens = 3 * found["workload"]["history_tokens"]
    bills = cli.json("cost", "whole", "rag", *LOAD, "--history-tokens", tokens)["runs"]
    assert bills[0]["usd_per_question"] == pytest.approx(longer, rel=0.02)
    assert bills[1]["usd_per_question"] == pytest.approx(asking)
    assert bills[1]["one_off_usd"] == pytest.approx(3000 * writing, rel=1e-3)
    assert bills[0]["extrapolated"] == ["to histories 3 times the measured length"]

    swap = ("--model", "small", "--price", "small=0.2,1")
    cheap, mixed = cli.json("cost", "whole", "rag", *LOAD, *swap)["runs"]
    assert cheap["usd_per_question"] == pytest.approx(whole / 10, rel=1e-3)
    assert mixed["one_off_usd"] == pytest.approx(1000 * writing, rel=1e-3)
    assert cheap["extrapolated"] == ["to the rates of small"]


def stored(store, name, model="gpt-4o-2024-08-06", lengths=100_000, **fields):
    """Reads the whole history, for 25 cents."""
    rows = cases([1], history_tokens=lengths, ingest_tokens=lengths, context_tokens=100_000)
    about = {"phase": "answer", "stage": "read", "case_id": "q0", "listed": True, "model": model}
    call = CallRecord(call_id="a", tokens_in=100_000, tokens_out=0, usd=0.25, **about)
    write_run(Store(store), name, rows, calls=[call], memory="full-context", **fields)


@pytest.mark.parametrize("lengths", [100_000, None])
def test_a_growing_history_is_priced_until_it_fills_the_window(cli, store_folder, lengths):
    stored(store_folder, "whole", lengths=lengths)
    found = cli.json("cost", "whole", *LOAD, "--tokens-per-day", 400, "--months", 4)
    [bill] = found["runs"]
    prompts = (106_000, 118_000, 128_000, 128_000)
    assert bill["total_usd"] == pytest.approx(60_000 * sum(prompts) * 2.5e-6)
    assert not bill["fits"]
    assert "In month 3 the history outgrows the window" in found["notes"][0]


def test_cases_that_failed_do_not_lower_the_bill(cli, store_folder):
    rows = [case(0), case(1, None, status="error"), case(2, None, status="error")]
    about = {"stage": "read", "model": "m", "listed": True}
    calls = [
        CallRecord(call_id=str(usd), phase=phase, history_id=history, case_id=id, usd=usd, **about)
        for phase, history, id, usd in [
            ("ingest", "h0", None, 3),
            ("answer", "h0", "q0", 0.25),
            ("ingest", "h1", None, 1),
            ("answer", "h1", "q1", 0.01),
        ]
    ]
    write_run(Store(store_folder), "run", rows, calls=calls)
    [bill] = cli.json("cost", "run", *LOAD)["runs"]
    assert (bill["one_off_usd"], bill["usd_per_question"]) == (3000, 0.25)


def test_spend_that_went_unseen_is_unknown_and_never_the_cheapest(cli, store_folder):
    stored(store_folder, "seen")
    stored(store_folder, "unseen", spend_visible=False)
    assert cli.json("cost", "unseen", *LOAD)["runs"][0]["monthly_usd"] is None
    text = cli("cost", "seen", "unseen", *LOAD).stdout
    assert "unseen: Its bill is unknown" in text
    assert "cheapest" not in text
    assert "--price" in cli("cost", "seen", *LOAD, "--model", "gpt-4o-2024-08-06=mine").stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--users 0 --questions-per-day 1", "number of users"),
        ("--users 1 --questions-per-day nan", "questions per day"),
        ("--users 1 --questions-per-day 1 --model typo=other", "Unknown model of these runs"),
    ],
)
def test_a_bad_workload_is_refused(cli, store_folder, flags, message):
    stored(store_folder, "run")
    assert message in cli("cost", "run", *flags.split(), expect=2).stderr
