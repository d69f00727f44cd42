"""A store with one of everything that the pages show. None of its figures is a result."""

import numpy as np

from recallboard import Store
from recallboard_store.audit.probes import Probe, save_probes
from recallboard_store.format.records import CallRecord, EvidenceItem, EvidenceRecord
from recallboard_store.store import open_run
from tests.support.stored_runs import case, write_run

CASES = 120
CATEGORIES = ("single-hop", "multi-hop", "temporal", "knowledge-update")
# Every run misses case q0, which has this as its question, gold, answer, evidence and prompt.
MARKUP = "From $5 to $6: **bold** :red[red] ![x](pixel.png) <img src=pixel.png><b>tag</b>"

_MEMORIES = ("hybrid", "observational", "bm25", "full-context", "mem0")
_READERS = ("large-model", "small-model", "medium-model-2031-01-01")


def run_name(number):
    return f"{_MEMORIES[number % 5]} (k={5 + number // 5}) + {_READERS[number % 3]}"


def _case_and_evidence(number, quality, scale, generator):
    found = generator.random() < quality
    correct = bool(number and found and generator.random() < 0.85)
    texts = dict.fromkeys(("question", "gold", "answer"), MARKUP) if number == 0 else {}
    record = case(
        number,
        correct,
        per_history=10,
        category=CATEGORIES[number % 4],
        judge_reply="yes" if correct else "no",
        gold_turns=1,
        gold_sessions=1,
        recalled=2,
        turns_returned=2,
        turn_ranks=[2] * found,
        session_ranks=[2] * found,
        gold_turns_recalled=int(found),
        gold_turns_in_prompt=int(found),
        latency_ms=float(generator.lognormal(np.log(600 * scale), 0.4)),
        answer_usd=0.002 * scale,
        ingest_usd=0.0005,
        judge_usd=0.0001,
        **texts,
    )
    gold = EvidenceItem(text=f"The fact behind {record.question}", turn_ids=["t1"], gold=True)
    other = EvidenceItem(text="Small talk.", turn_ids=["t2"], score=1.5, date="2031-01-02T10:00:00")
    recalled = [other, gold if found else EvidenceItem(text=record.answer, turn_ids=["t3"])]
    prompt = f"Answer this: {record.question}"
    return record, EvidenceRecord(
        case_id=record.case_id, recalled=recalled, gold_evidence=[gold], prompt=prompt
    )


def _add_run(store, number, **fields):
    generator = np.random.default_rng(number)
    quality, scale = 0.95 - 0.14 * (number % 5), float(generator.uniform(0.2, 4))
    pairs = [_case_and_evidence(each, quality, scale, generator) for each in range(CASES)]
    rows, evidence = zip(*pairs, strict=True)
    if number == 2:
        rows[1].status, rows[1].correct, rows[1].error = "error", None, "HTTP 400: too long"
    settings = {
        "memory": _MEMORIES[number % 5],
        "reader": _READERS[number % 3],
        "top_k": 5 + number // 5,
    }
    usd = 0.002 * scale * CASES
    call = CallRecord(
        call_id="c",
        phase="answer",
        stage="read",
        model=settings["reader"],
        usd=usd,
        paid_usd=usd,
        listed=True,
        ms=600.0,
    )
    about = {"run_id": f"run-{number}", "benchmark": "locomo", "judge_id": "judge-model@1a2b3c4d"}
    about |= {"spec": {"benchmark": "locomo", **settings}, "command": "recallboard run locomo"}
    write_run(store, run_name(number), rows, evidence, [call], **about | settings | fields)


def made_up_store(path, runs):
    """Run ids are run-0, run-1… Within each five, quality falls."""
    store = Store(path)
    for number in range(runs):
        _add_run(store, number)
    probes = [
        Probe(
            case_id=f"q{number}",
            category=CATEGORIES[number % 4],
            kind=kind,
            question=f"Question {number}?",
            gold=f"gold {number}",
            answer=f"A {kind} answer",
            known_right=kind == "paraphrase",
            accepted=number < accepted,
            judge_reply="yes" if number < accepted else "no",
        )
        for kind, accepted in (("specific", 2), ("vague", 12), ("paraphrase", 39))
        for number in range(40)
    ]
    save_probes(open_run(store, "run-0"), probes, "rules")
    return store
