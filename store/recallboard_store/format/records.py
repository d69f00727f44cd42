"""The rows of a run's tables. The Parquet schemas follow from these classes.

A field may be added with a default; none may be renamed, retyped or removed.
"""

from dataclasses import dataclass, field, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

CaseStatus = Literal["pending", "ok", "error", "unsupported"]
Phase = Literal["preflight", "ingest", "answer", "judge"]


@dataclass(kw_only=True)
class CaseRecord:
    """One planned case in one repeat. Null means unknown or not measured, never zero."""

    case_id: str
    history_id: str
    category: str
    # What the statistics cluster by, where it is not the history.
    cluster_id: str | None = None
    repeat: int = 0
    status: CaseStatus = "pending"
    # Auxiliary cases feed a benchmark's own metrics but not n or accuracy.
    auxiliary: bool = False
    question: str | None = None
    gold: str | None = None
    unanswerable: bool | None = None

    answer: str | None = None
    abstained: bool | None = None
    correct: bool | None = None
    score: float | None = None
    judge_reply: str | None = None
    verdicts: list[bool] | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)

    error: str | None = None
    error_stage: str | None = None
    retryable: bool = False

    gold_turns: int | None = None
    gold_sessions: int | None = None
    recalled: int | None = None
    # How many items the memory could have returned: k, or the turns so far if they are fewer.
    recall_wanted: int | None = None
    # Items that cite a session without quoting it, such as summaries. They earn session figures
    # only. Null in runs from before this column, which credited every turn of a cited session.
    session_only: int | None = None
    turns_returned: int | None = None
    # 1-based places of the gold turns (sessions) among the distinct ones returned.
    turn_ranks: list[int] | None = None
    session_ranks: list[int] | None = None
    # Null when the memory's citations cannot tell.
    gold_turns_recalled: int | None = None
    # Gold turns whose text the reader got. Null when it may have got one in other words.
    gold_turns_in_prompt: int | None = None
    # Gold turns that were recalled, but only in items that the reader left out.
    gold_turns_cut: int | None = None
    context_tokens: int | None = None
    prompt_cut: bool | None = None

    # Facts from the gold, which no memory sees. First, the share of the history's turns that came
    # after the oldest gold turn.
    evidence_age: float | None = None
    # Tokens in the longest gold turn.
    evidence_length: int | None = None
    # "user" or "assistant", "speaker 1" for whoever speaks first in the history, or "mixed".
    evidence_role: str | None = None
    evidence_speaker: str | None = None
    # The share of the question's words that the gold turns hold.
    evidence_overlap: float | None = None
    # What the memory had been given when it was asked, and what it is given in all.
    history_tokens: int | None = None
    history_turns: int | None = None
    ingest_tokens: int | None = None
    # The questions that the whole benchmark asks of this history.
    history_questions: int | None = None

    reader_model: str | None = None
    tokens_in: int | None = None
    tokens_out: int | None = None
    cached: bool | None = None
    recall_ms: float | None = None
    read_ms: float | None = None
    latency_ms: float | None = None
    answer_usd: float | None = None
    judge_usd: float | None = None
    # This case's equal share of its history's ingest, so that any slice can be summed.
    ingest_usd: float | None = None
    ingest_ms: float | None = None
    index_wait_ms: float | None = None
    # Its share of that cost among all of `history_questions`, asked or not.
    ingest_share_usd: float | None = None


@dataclass(kw_only=True)
class EvidenceItem:
    """A recalled text, or a gold turn. Ids are the dataset's own."""

    text: str
    turn_ids: list[str] = field(default_factory=list)
    date: str | None = None
    score: float | None = None
    gold: bool = False
    session_ids: list[str] = field(default_factory=list)
    # The place in the history of its first turn, and who said its turns if one speaker did.
    position: int | None = None
    speaker: str | None = None


@dataclass(kw_only=True)
class EvidenceRecord:
    case_id: str
    repeat: int = 0
    question_date: str | None = None
    recalled: list[EvidenceItem] = field(default_factory=list)
    gold_evidence: list[EvidenceItem] = field(default_factory=list)
    prompt: str | None = None
    # JSON: what a grader needs beyond the gold answer, such as a rubric.
    gold_details: str | None = None
    # The choices of a multiple-choice question.
    options: list[str] | None = None


@dataclass(kw_only=True)
class CallRecord:
    """One entry of the ledger: a model call, or a timed in-process stage."""

    call_id: str
    phase: Phase
    stage: str
    history_id: str | None = None
    case_id: str | None = None
    repeat: int = 0
    model: str | None = None
    served_model: str | None = None
    tokens_in: int | None = None
    tokens_out: int | None = None
    tokens_cached: int | None = None
    tokens_reasoning: int | None = None
    search_units: float | None = None
    usd: float | None = None
    paid_usd: float | None = None
    # What the call took from the budget: its cost, or its worst case when the cost is unknown.
    budget_usd: float = 0.0
    # Whether the call is part of list cost. Preflights, failed tries and repeated ingest are not.
    listed: bool = False
    cached: bool = False
    ms: float | None = None
    backoff_ms: float = 0.0
    finish_reason: str | None = None
    error: str | None = None


@dataclass(kw_only=True)
class IngestRecord:
    """The first finished ingest of a history. Journal only: it is shared out over the cases."""

    history_id: str
    repeat: int = 0
    usd: float | None = None
    ms: float = 0.0
    index_wait_ms: float = 0.0
    call_ids: list[str] = field(default_factory=list)


# The predicted category of a question whose classifier reply named none.
UNREADABLE = "unreadable"


def route_tags(role: str, predicted: str | None, route: str) -> dict[str, str]:
    return {f"{role}_category": predicted or UNREADABLE, f"{role}_route": route}


TABLES = {
    "cases": CaseRecord,
    "checks": CaseRecord,
    "calls": CallRecord,
    "evidence": EvidenceRecord,
}


def plain_type(hint: Any) -> Any:
    """A field's type as a column has it: any column can be null, and a choice of words is text."""
    if get_origin(hint) in (Union, UnionType):
        hint = next(each for each in get_args(hint) if each is not NoneType)
    return str if get_origin(hint) is Literal else hint


@cache
def column_types(table: str) -> dict[str, str]:
    """In DuckDB's words."""
    return {name: _sql_type(hint) for name, hint in get_type_hints(TABLES[table]).items()}


def _sql_type(hint: Any) -> str:
    hint = plain_type(hint)
    if is_dataclass(hint):
        fields = (f'"{name}" {_sql_type(each)}' for name, each in get_type_hints(hint).items())
        return f"STRUCT({', '.join(fields)})"
    if inner := ", ".join(map(_sql_type, get_args(hint))):
        return f"{inner}[]" if get_origin(hint) is list else f"MAP({inner})"
    return {str: "VARCHAR", bool: "BOOLEAN", int: "BIGINT", float: "DOUBLE"}[hint]
