"""Cuts a recall to the context budget, sets it against the gold evidence, and keeps both."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import datetime
from functools import cached_property
from itertools import islice

from recallboard_runner.contracts import Decision, Recalled, cut_to_budget
from recallboard_runner.contracts.requests import rough_tokens
from recallboard_runner.llm.ledger import Tally
from recallboard_runner.run.answer_key import AnswerKey, Citation, SearchableText
from recallboard_runner.run.history import Recall
from recallboard_store.facts import evidence_facts
from recallboard_store.format.journal import Row, encode
from recallboard_store.format.records import CaseRecord, EvidenceItem, EvidenceRecord
from recallboard_store.view import gold_ranks

# A whole history per case would fill the store. The reader's prompt is kept whole regardless.
_MOST_KEPT_CHARACTERS = {"ranked": 1_000_000, "unranked": 8_000}


def within_budget(recall: Recall, key: AnswerKey, tokens: int | None) -> Recall:
    if tokens is None or key.cases[recall.case_id].action not in ("recall", "as_of"):
        return recall
    kept = cut_to_budget(recall.items, tokens, ranked=recall.ranked)
    if kept == recall.items:
        return recall
    citation = None
    if kept:
        last = kept[-1 if recall.ranked else 0]
        whole = recall.items[len(kept) - 1 if recall.ranked else -len(kept)]
        if last is not whole:
            citation = _what_is_left(key.citations.of(whole), last.text, key)
    return replace(recall, items=kept, cut=True, last_citation=citation)


def _what_is_left(whole: Citation, text: str, key: AnswerKey) -> Citation:
    """A shortened item earns only the turns that it still quotes in full."""
    searchable = SearchableText(text)
    turn_ids = [id for id in whole.turn_ids if searchable.holds(key.turns[id][0])]
    sessions = dict.fromkeys(key.turns[id][1].id for id in turn_ids)
    return Citation(turn_ids, list(sessions) or whole.session_ids[:1], whole.session_only)


def _tokens(items: Sequence[Recalled]) -> int:
    return rough_tokens(sum(len(item.text) for item in items))


class Evidence:
    """A case's recall beside its gold."""

    def __init__(self, recall: Recall, key: AnswerKey) -> None:
        self.recall, self.key, self.case = recall, key, key.cases[recall.case_id]
        self.citations = [key.citations.of(item) for item in recall.items]
        if recall.last_citation:
            self.citations[-1 if recall.ranked else 0] = recall.last_citation
        self._gold_turns = set(self.case.gold.turn_ids)
        self.gold = [
            key.turns[id] for id in dict.fromkeys(self.case.gold.turn_ids) if id in key.turns
        ]

    @cached_property
    def traced(self) -> list[Recalled]:
        """The items with the dataset's ids, for the judge and the metrics. Never the reader."""
        return [
            Recalled(item.text, citation.turn_ids, item.score, item.date)
            for item, citation in zip(self.recall.items, self.citations, strict=True)
        ]

    def note_facts(self, record: CaseRecord) -> None:
        """What `diagnose` and `cost` slice by. They come from gold, and go only to the store."""
        key, turns = self.key, [turn for turn, _ in self.gold]
        record.history_turns = before = key.turns_before[self.case.id]
        record.history_tokens = rough_tokens(key.characters_before[self.case.id])
        record.ingest_tokens = rough_tokens(key.characters)
        if turns and before:
            oldest = min(key.positions[turn.id] for turn in turns)
            record.evidence_age = max(0, before - 1 - oldest) / before
            role, *others = {key.role_of(turn) for turn in turns}
            record.evidence_role = "mixed" if others else role
        vars(record).update(evidence_facts(self.case.query.text, [turn.line for turn in turns]))

    def stored_item(self, item: Recalled, session_ids: Sequence[str]) -> EvidenceItem:
        """Of an item whose sources are the dataset's turns."""
        turn_ids, key = list(item.source_ids), self.key
        speakers = {key.turns[id][0].speaker for id in turn_ids}
        return EvidenceItem(
            text=item.text,
            turn_ids=turn_ids,
            date=_iso(item.date),
            score=item.score,
            gold=not self._gold_turns.isdisjoint(turn_ids),
            session_ids=list(session_ids),
            position=min((key.positions[id] for id in turn_ids), default=None),
            speaker=speakers.pop() if len(speakers) == 1 else None,
        )

    def score_retrieval(self, record: CaseRecord, top_k: int) -> None:
        case, recall, citations = self.case, self.recall, self.citations
        if recall.failure or not recall.supported:
            return
        record.recalled = len(recall.items)
        record.context_tokens = _tokens(recall.items)
        record.session_only = sum(each.session_only for each in citations)
        if recall.ranked and not recall.may_be_empty and case.action in ("recall", "as_of"):
            wanted = min(case.top_k or top_k, self._turns_so_far())
            record.recall_wanted = len(recall.items) if recall.cut else wanted
        if citations and not any(each.session_ids for each in citations):
            return
        missing = self._gold_turns - self._recalled(len(citations))
        retold = {id for each in citations if each.session_only for id in each.session_ids}
        if retold.isdisjoint(map(self._session_of, missing)):
            record.gold_turns_recalled = len(self._gold_turns) - len(missing)
        if not recall.ranked:
            return
        turns: list[str] = []
        sessions: list[str] = []
        for place, citation in enumerate(citations):
            # An item without a source still takes up a place.
            turns += citation.turn_ids or [f"\0{place}"]
            sessions += citation.session_ids or [f"\0{place}"]
        gold_sessions = case.gold.session_ids or filter(
            None, map(self._session_of, self._gold_turns)
        )
        record.turns_returned = len({id for each in citations for id in each.turn_ids})
        record.turn_ranks = gold_ranks(turns, self._gold_turns)
        record.session_ranks = gold_ranks(sessions, set(gold_sessions))

    def score_reading(self, record: CaseRecord, items_read: int | None, prompt: str | None) -> None:
        read = self.recall.items[:items_read]
        record.context_tokens = _tokens(read)
        recalled = self._recalled(len(read))
        everything = len(self.citations)
        cut = self._recalled(everything) - recalled if len(read) < everything else ()
        record.gold_turns_cut = len(cut)
        in_hand = self._quoted(len(read), self._gold_turns)
        if prompt is not None:
            searchable = SearchableText(str(prompt))
            in_hand = {id for id in in_hand if searchable.holds(self.key.turns[id][0])}
        perhaps_retold = any(
            id in recalled
            or not citation.session_ids
            or (citation.session_only and self._session_of(id) in citation.session_ids)
            for id in self._gold_turns - in_hand
            for citation in self.citations[: len(read)]
        )
        record.gold_turns_in_prompt = None if perhaps_retold else len(in_hand)

    def _turns_so_far(self) -> int:
        moment = self.case.as_of if self.case.action == "as_of" else None
        known = self.key.turns_before[self.case.id]
        if moment is None:
            return known
        sessions = (session for _, session in islice(self.key.turns.values(), known))
        return sum(
            not each.date or each.date.timestamp() <= moment.timestamp() for each in sessions
        )

    def _session_of(self, turn_id: str) -> str | None:
        return self.key.turns[turn_id][1].id if turn_id in self.key.turns else None

    def _recalled(self, count: int) -> set[str]:
        """The gold turns that the first `count` items cite or quote."""
        gold = self._gold_turns
        cited = gold.intersection(id for each in self.citations[:count] for id in each.turn_ids)
        return cited | self._quoted(count, gold - cited)

    def _quoted(self, count: int, turn_ids: set[str]) -> set[str]:
        """Those whose text is in the first `count` items, and not there as another turn's."""
        return {
            id
            for item, citation in zip(self.recall.items[:count], self.citations, strict=False)
            for id in turn_ids
            if id in citation.turn_ids or (not citation.session_ids and id in self.key.turns)
            if SearchableText(item.text).holds(self.key.turns[id][0])
        }


def _iso(date: datetime | None) -> str | None:
    return date.isoformat() if date else None


def evidence_row(evidence: Evidence, repeat: int, *, always_replayable: bool) -> Row:
    """`replay`, for the journal only, lets a resume answer the case without asking again.

    A recall too long to keep is asked for again, unless `always_replayable`.
    """
    case, recall = evidence.case, evidence.recall
    ranked = recall.ranked
    gold = set(case.gold.turn_ids)
    room = _MOST_KEPT_CHARACTERS["ranked" if ranked or case.action == "stored" else "unranked"]
    kept = []
    for item, citation in zip(recall.items, evidence.citations, strict=True):
        if room > 0:
            over = len(item.text) - room
            cut = f"\n[… and {over:,} more characters]" if over > 0 else ""
            turn_ids = [id for id in citation.turn_ids if ranked or id in gold]
            shown = Recalled(item.text[:room] + cut, turn_ids, item.score, item.date)
            kept.append(evidence.stored_item(shown, citation.session_ids if ranked else ()))
        room -= len(item.text) + 1
    record = EvidenceRecord(
        case_id=case.id,
        repeat=repeat,
        question_date=_iso(case.query.date),
        recalled=kept,
        options=list(case.options) or None,
        gold_evidence=[
            evidence.stored_item(Recalled(turn.line, [turn.id], date=session.date), [session.id])
            for turn, session in evidence.gold
        ],
        gold_details=encode(dict(case.gold.details)).decode() if case.gold.details else None,
    )
    sources = [item.source_ids for item in recall.items]
    replay = vars(replace(recall, items=[])) | {"sources": sources, "prefixed": True}
    if room < 0 and always_replayable:
        replay["items"] = [asdict(item) | {"date": _iso(item.date)} for item in recall.items]
    replayable = (room >= 0 or always_replayable) and not recall.failure
    return vars(record) | {"replay": replay if replayable else None}


def journalled_recall(row: Row, key: AnswerKey, ranked: bool) -> Recall:
    """`key` and `ranked` fill in what the journals of earlier releases lack."""
    replay = row["replay"]
    prefix = "" if "prefixed" in replay else key.prefix
    items = [
        Recalled(
            item["text"],
            [prefix + id for id in sources],
            item["score"],
            item["date"] and datetime.fromisoformat(item["date"]),
        )
        for item, sources in zip(replay["items"] or row["recalled"], replay["sources"], strict=True)
    ]
    decision = replay["decision"] and Decision(**replay["decision"])
    kept = {name: replay[name] for name in ("ms", "notes", "may_be_empty", "cut") if name in replay}
    if citation := replay.get("last_citation"):
        kept["last_citation"] = Citation(**citation)
    tally, ranked = Tally(**replay["tally"]), replay.get("ranked", ranked)
    return Recall(row["case_id"], items, decision, tally=tally, ranked=ranked, **kept)
