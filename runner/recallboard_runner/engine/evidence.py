"""Sets what a memory recalled against the gold evidence, and keeps both."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from recallboard_runner.benchmarks.base import Case
from recallboard_runner.contracts import Decision, Recalled
from recallboard_runner.engine.outcomes import Recall
from recallboard_runner.engine.script import AnswerKey
from recallboard_runner.models.ledger import Tally
from recallboard_runner.models.requests import rough_tokens
from recallboard_store.journal import Row, encode
from recallboard_store.records import CaseRecord, EvidenceItem, EvidenceRecord
from recallboard_store.retrieval import gold_ranks

# A whole history per case would fill the store. The reader's prompt is kept whole regardless.
_MOST_KEPT_CHARACTERS = {"ranked": 1_000_000, "unranked": 8_000}


def with_dataset_ids(items: Sequence[Recalled], key: AnswerKey) -> list[Recalled]:
    return [
        Recalled(each.text, key.turn_ids(each.source_ids), each.score, each.date) for each in items
    ]


def gold_among(items: Sequence[Recalled], case: Case) -> int | None:
    """None when the memory names no sources, so that nothing can be said."""
    if items and not any(item.source_ids for item in items):
        return None
    return len(set(case.gold.turn_ids).intersection(id for item in items for id in item.source_ids))


def context_tokens(items: Sequence[Recalled]) -> int:
    return rough_tokens(sum(len(item.text) for item in items))


def score_retrieval(
    record: CaseRecord, items: Sequence[Recalled], case: Case, key: AnswerKey, ranked: bool
) -> None:
    record.recalled = len(items)
    record.context_tokens = context_tokens(items)
    record.gold_turns_recalled = gold_among(items, case)
    if not ranked or record.gold_turns_recalled is None:
        return
    turns: list[str] = []
    sessions: list[str] = []
    for place, item in enumerate(items):
        # An item without a source still takes up a place.
        turns += item.source_ids or [f"\0{place}"]
        sessions += [key.turns[id][1].id for id in item.source_ids] or [f"\0{place}"]
    gold = case.gold
    gold_sessions = gold.session_ids or {
        key.turns[id][1].id for id in gold.turn_ids if id in key.turns
    }
    record.turns_returned = len({id for item in items for id in item.source_ids})
    record.turn_ranks = gold_ranks(turns, set(gold.turn_ids))
    record.session_ranks = gold_ranks(sessions, set(gold_sessions))


def _iso(date: datetime | None) -> str | None:
    return date.isoformat() if date else None


def evidence_row(
    recall: Recall, items: Sequence[Recalled], case: Case, key: AnswerKey, repeat: int, ranked: bool
) -> Row:
    """`replay`, for the journal only, lets a resume answer the case without asking again."""
    gold = set(case.gold.turn_ids)
    room = _MOST_KEPT_CHARACTERS["ranked" if ranked or case.action == "stored" else "unranked"]
    kept = []
    for item in items:
        if room > 0:
            cut = f"\n[… and {len(item.text) - room:,} more characters]" * (len(item.text) > room)
            turn_ids = [id for id in item.source_ids if ranked or id in gold]
            kept.append(
                EvidenceItem(
                    text=item.text[:room] + cut,
                    turn_ids=turn_ids,
                    date=_iso(item.date),
                    score=item.score,
                    gold=not gold.isdisjoint(turn_ids),
                )
            )
        room -= len(item.text) + 1
    gold_turns = [key.turns[id] for id in dict.fromkeys(case.gold.turn_ids) if id in key.turns]
    record = EvidenceRecord(
        case_id=case.id,
        repeat=repeat,
        question_date=_iso(case.query.date),
        recalled=kept,
        gold_evidence=[
            EvidenceItem(text=turn.line, turn_ids=[turn.id], date=_iso(session.date), gold=True)
            for turn, session in gold_turns
        ],
        gold_details=encode(dict(case.gold.details)).decode() if case.gold.details else None,
    )
    sources = [item.source_ids for item in recall.items]
    replay = vars(replace(recall, items=[])) | {"sources": sources}
    return vars(record) | {
        "prompt": None,
        "replay": replay if room >= 0 and not recall.failure else None,
    }


def journalled_recall(row: Row) -> Recall:
    replay = row["replay"]
    items = [
        Recalled(
            item["text"],
            sources,
            item["score"],
            item["date"] and datetime.fromisoformat(item["date"]),
        )
        for item, sources in zip(row["recalled"], replay["sources"], strict=True)
    ]
    decision = replay["decision"] and Decision(**replay["decision"])
    return Recall(
        row["case_id"], items, decision, replay["ms"], Tally(**replay["tally"]), replay["notes"]
    )
