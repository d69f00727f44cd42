"""The fields of an imported case, and the headings under which other tools write them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from recallboard_runner.files.columns import folded
from recallboard_runner.files.tables import Row
from recallboard_runner.files.values import as_flag, as_label, as_number, as_text, as_texts
from recallboard_store.audit.inspection import is_api_error
from recallboard_store.errors import InputError
from recallboard_store.format.manifest import Primary
from recallboard_store.format.records import CaseRecord, EvidenceItem

# Best first. One with a dot names a field inside an object.
_USUAL = {
    "case_id": "case_id question_id query_id qa_pair_id qa_id qid id",
    "history_id": "history_id conversation_id conv_id sample_id instance_id user_id persona_id "
    "conversation_idx conv_idx conversation_index",
    "category": "category question_type question_category case_type type",
    "question": "question query question_text input prompt",
    "gold": "gold golds gold_answer gold_answers golden_answer ground_truth ground_truth_answer "
    "reference reference_answer expected expected_answer correct_answer true_answer target",
    "answer": "hypothesis prediction generated_answer predicted_answer model_answer actual_output "
    "pred response output answer",
    "correct": "llm_judgments correct is_correct passed verdict autoeval_label.label "
    "autoeval_label llm_score grade judge_label judgment label",
    "score": "score",
    "error": "error",
    "judge": "judge judge_model autoeval_label.model",
    "rubric": "rubric_version",
    "judge_reply": "judge_reply judge_reason judge_reasoning judge_response",
    "judge_error": "judge_error scoring_error",
    "context": "context retrieved_evidence retrieval_context retrieved_context search_context",
    "context_tokens": "context_tokens",
    "retrieved_ids": "retrieved_ids retrieved_session_ids retrieved_sessions retrieved_turn_ids",
    "recall": "recall",
    "repeat": "repeat",
    "latency_ms": "latency_ms total_duration_ms",
    "recall_ms": "recall_ms retrieve_time_ms",
    "tokens_in": "tokens_in prompt_tokens input_tokens",
    "tokens_out": "tokens_out completion_tokens output_tokens",
    "usd": "usd cost_usd answer_usd cost",
    "ingest_usd": "ingest_usd",
    "judge_usd": "judge_usd",
}
FIELDS = {name: headings.split() for name, headings in _USUAL.items()}
OUTCOME_FIELDS = ("answer", "correct", "score", "recall", "retrieved_ids")

# For headings that are not usual: words that suggest a field, and words that rule it out.
JUDGING = re.compile(r"judg|eval|grad(e|ing)|verdict|score metadata|assess")
SUGGESTS = {
    "correct": re.compile(rf"{JUDGING.pattern}|\b(correct|pass|label|acc|llm|success|ok\b|right)"),
    "score": re.compile(r"\bscore|rubric|nugget"),
    "answer": re.compile(r"answer|respon|predict|\bpred\b|output|hypo|generat|reply|complet"),
    "judge_reply": re.compile(r"reason|explan|rational|respon|reply|raw|comment|feedback"),
    "retrieved_ids": re.compile(r"retriev|recalled|ranked|returned|top ?k|hits"),
    "recall": re.compile(r"recall(?! (ms|time))"),
}
_OVERLAP = r"\b(f1|em|exact|bleu\d?|rouge\w*|meteor|bert\w*|s?bert|similarity|substring)\b"
_RETRIEVAL = r"retriev|recall|context|evidence|\bhit|ndcg|mrr|memor(y|ies)"
RULES_OUT = {
    "correct": re.compile(
        rf"{_OVERLAP}|{_RETRIEVAL}|abstain|abstent|refus|error|fail|incorrect|wrong|cache|trunc"
        r"|advers|answerable|skip|token|count|total|index|idx|\bid\b|halluc|\bms\b|time|calls"
    ),
    "score": re.compile(rf"{_OVERLAP}|{_RETRIEVAL}|confiden"),
    "answer": re.compile(
        rf"{JUDGING.pattern}|gold|truth|expect|referen|advers|context|evidence|retriev|memories"
        r"|reason|thought|prompt|\b(id|ids|time|date|timestamp|error|type|rubric|file|key)\b"
    ),
}


@lru_cache(maxsize=4096)
def spaced(heading: str) -> str:
    """`scoreMetadata.judge_model` as `score metadata judge model`."""
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)).lower().strip()


def usual(*fields: str) -> set[str]:
    return {folded(heading) for field in fields for heading in FIELDS[field]}


_NOT_JUDGED = {"skip", "skipped", "unknown", "error", "unjudged", "ungraded", "notjudged"}
_NOT_JUDGED |= {"pending", "excluded", "notevaluated", "notapplicable", "timeout", "judgeerror"}
_NOT_RIGHT = {"partial", "partiallycorrect", "notcorrect", "notattempted"}
_TICKS = dict.fromkeys("✓✔✅", True) | dict.fromkeys("✗✘❌", False)
_IN_A_REPLY = re.compile(
    r"""^\W*(yes|no|correct|incorrect|wrong)\s*(?:[.,:!*\n\]]|\s[-–—]|$)"""
    r"""|["'](?:label|verdict|grade|correct|is_correct)["']\s*:\s*["']?(\w+)["']?\s*[,}]""",
    re.IGNORECASE,
)


def votes(cell: object, place: str) -> list[bool]:
    """Empty when the case was not judged."""
    each = cell.values() if isinstance(cell, dict) else cell if isinstance(cell, list) else [cell]
    return [vote for one in each if (vote := _vote(one, place)) is not None]


def _vote(cell: object, place: str) -> bool | None:
    if isinstance(cell, bool):
        return cell
    text = as_text(cell) or ""
    if text[:1] in _TICKS:
        return _TICKS[text[0]]
    with suppress(InputError):
        return as_flag(text, place)
    if folded(text) in _NOT_JUDGED or is_api_error(text):
        return None
    if folded(text) in _NOT_RIGHT:
        return False
    found = _IN_A_REPLY.search(text)
    return as_flag(found[1] or found[2] if found else text, place)


def is_verdict(cell: object) -> bool:
    try:
        votes(cell, "")
    except InputError:
        return False
    return True


UNKNOWN_CATEGORY = "unknown"
_TEXT_KEYS = ("content", "text", "memory", "snippet")
# Folded. The empty one stands for "-", "[]" and "{}".
_NO_ERROR = {"", "ok", "success", "noerror", "noerrors", "nil", "undefined", "nat", "nv"}
_NO_ERROR |= {"nein", "kein", "keine", "non", "aucune", "ninguno", "nee"}


@dataclass
class ForeignCase:
    """An id or history id that the file lacks is empty in `record`."""

    place: str
    record: CaseRecord
    recalled: list[EvidenceItem] = field(default_factory=list)
    retrieved_ids: list[str] = field(default_factory=list)
    stated_recall: float | None = None
    # The row's short values by heading, which may tell its history or category.
    labels: dict[str, str] = field(default_factory=dict)
    joined: bool = False


@dataclass(kw_only=True)
class ForeignRun:
    format: str = "table"
    cases: list[ForeignCase] = field(default_factory=list)
    # The ids of cases that the file lists more than once.
    duplicated: list[str] = field(default_factory=list)
    # Our name for the benchmark, or only its family ("longmemeval") when the file says no more.
    benchmark: str | None = None
    name: str | None = None
    memory: str | None = None
    reader: str | None = None
    judge_model: str | None = None
    rubric: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    # The file's own names for LoCoMo's categories 1 to 4, if that tool is known to mix them up.
    locomo_labels: tuple[str, ...] = ()
    stated_cases: object = None
    warnings: list[str] = field(default_factory=list)

    @property
    def judge_id(self) -> str | None:
        """The format stands in for the judge's prompt, which files do not hold."""
        prompt = "-".join(filter(None, [self.format, self.rubric]))
        return f"{self.judge_model}@{prompt}" if self.judge_model else None


def case_from(row: Row) -> ForeignCase:
    """A case from a row whose columns have the names of CaseRecord's fields."""
    error, judge_error = _error(row, "error"), _error(row, "judge_error")
    verdict = row.get("correct")
    cast = votes(verdict, row.cell("correct"))
    # Some tools write the judge's whole reply, or its failure, where the verdict belongs.
    reply = verdict if isinstance(verdict, str) and len(verdict.split()) > 1 else None
    record = CaseRecord(
        case_id=as_label(row.get("case_id")) or "",
        history_id=as_label(row.get("history_id")) or "",
        category=as_label(row.get("category")) or UNKNOWN_CATEGORY,
        question=row.text("question"),
        gold=_alternatives(row.get("gold")),
        answer=row.text("answer"),
        correct=2 * sum(cast) > len(cast) if cast else None,
        verdicts=cast if cast and isinstance(verdict, dict | list) else None,
        score=_rate(row, "score"),
        judge_reply=row.text("judge_reply") or reply or judge_error,
        error=error or judge_error,
        error_stage="judge" if judge_error and not error else None,
        status="error" if error or judge_error else "ok",
        tokens_in=count(row, "tokens_in"),
        tokens_out=count(row, "tokens_out"),
        context_tokens=count(row, "context_tokens"),
        recall_ms=amount(row, "recall_ms"),
        latency_ms=amount(row, "latency_ms"),
        answer_usd=amount(row, "usd"),
        judge_usd=amount(row, "judge_usd"),
        ingest_usd=amount(row, "ingest_usd"),
    )
    if record.answer is None and "answer" in row.table.columns and not error:
        record.answer = ""  # The system said nothing, which another judge can grade too.
    if record.answer_usd is not None and "ingest_usd" not in row.table.columns:
        record.ingest_usd = 0.0  # The one cost is the case's whole cost.
    retrieved = ids_in(row.get("retrieved_ids"))
    return ForeignCase(row.place, record, _recalled(row), retrieved, _rate(row, "recall"))


def _rate(row: Row, name: str) -> float | None:
    rate = amount(row, name)
    if rate is not None and rate > 1:
        raise InputError(f"{row.cell(name)}: {rate:g} is above 1. Give scores from 0 to 1.")
    return rate


def ids_in(cell: object) -> list[str]:
    """From a list of ids, or of objects that each have one."""
    if not isinstance(cell, list):
        return as_texts(cell)

    def id_of(item: dict[str, Any]) -> object:
        return next((value for key, value in item.items() if key.lower().endswith("id")), "no id")

    return as_texts([id_of(each) if isinstance(each, dict) else each for each in cell])


def _recalled(row: Row) -> list[EvidenceItem]:
    context, items = row.get("context"), []
    for each in context if isinstance(context, list) else [context]:
        fields = each if isinstance(each, dict) else {"content": each}
        if text := as_text(next(filter(None, map(fields.get, _TEXT_KEYS)), None)):
            score = as_number(fields.get("score"), row.cell("context"))
            items.append(EvidenceItem(text=text, score=score))
    return items


def _error(row: Row, name: str) -> str | None:
    """An error column holds messages, or flags, or counts. Every spelling of "none" is None."""
    text = row.text(name)
    if text is None or folded(text) in _NO_ERROR:
        return None
    for parse in (as_flag, as_number):
        with suppress(InputError):
            return f"The file marks this case as failed ({text})." if parse(text, "") else None
    return text


def amount(row: Row, name: str) -> float | None:
    number = row.number(name)
    if number is not None and not 0 <= number < 1e15:
        raise InputError(f"{row.cell(name)}: {number:g} is negative or far too large.")
    return number


def count(row: Row, name: str) -> int | None:
    number = amount(row, name)
    if number is not None and not number.is_integer():
        raise InputError(f"{row.cell(name)}: {number:g} is not a whole number. Write it as 1234.")
    return None if number is None else int(number)


def the_judge(models: list[str | None], source: object) -> str | None:
    """The one model that a file's rows name as their judge."""
    named = sorted({model for model in models if model})
    if len(named) > 1:
        raise InputError(
            f"{source} mixes the verdicts of several judges ({', '.join(named[:5])}). "
            "Split it into one file per judge."
        )
    return named[0] if named else None


def _alternatives(gold: object) -> str | None:
    if isinstance(gold, list):
        return " | ".join(filter(None, map(as_text, gold))) or None
    return as_text(gold)


def settle(records: Sequence[CaseRecord]) -> tuple[Primary, bool]:
    """The run's primary metric, and whether its file has verdicts."""
    scores = {record.score for record in records} - {None}
    graded = not scores <= {0, 1}
    if not graded and all(record.correct is None for record in records):
        for record in records:
            record.correct = None if record.score is None else record.score == 1
    has_verdicts = any(record.correct is not None for record in records)
    for record in records:
        lacking = (has_verdicts and record.correct is None) or (graded and record.score is None)
        if lacking and record.status == "ok":
            record.status, record.error_stage = "error", "judge"
            record.error = "The imported file has no verdict for this case."
        if record.status == "error":
            record.correct = record.score = None
        elif not graded:
            record.score = None
    return ("score" if graded else "accuracy"), has_verdicts
