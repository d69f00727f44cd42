"""What a results file says of each case, before the cases are joined to a dataset's."""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from recallboard_runner.files.tables import Row
from recallboard_runner.files.values import (
    as_flag,
    as_label,
    as_number,
    as_text,
    as_texts,
    folded,
    matching,
)
from recallboard_runner.importing.headings import is_depth, unit_ms
from recallboard_runner.llm.prices import list_price
from recallboard_store.audit.inspection import is_api_error
from recallboard_store.errors import InputError, Remedy, Setting
from recallboard_store.format.manifest import Primary
from recallboard_store.format.records import CaseRecord, EvidenceItem

UNKNOWN_CATEGORY = "unknown"
_TEXT_KEYS = ("content", "text", "memory", "snippet")
# Folded. The empty one stands for "-", "[]" and "{}".
_NO_ERROR = {"", "ok", "success", "noerror", "noerrors", "nil", "undefined", "nat", "nv"}
_NO_ERROR |= {"nein", "kein", "keine", "non", "aucune", "ninguno", "nee"}
_NOT_JUDGED = {"skip", "skipped", "unknown", "error", "unjudged", "ungraded", "notjudged"}
_NOT_JUDGED |= {"pending", "excluded", "notevaluated", "notapplicable", "timeout", "judgeerror"}
_WORDS = dict.fromkeys(("partial", "partiallycorrect", "notcorrect", "notattempted", "bad"), False)
_WORDS["good"] = True
_TICKS = dict.fromkeys("✓✔✅", True) | dict.fromkeys("✗✘❌", False)
_IN_A_REPLY = re.compile(
    r"""^\W*(yes|no|correct|incorrect|wrong)\s*(?:[.,:!*\n\]]|\s[-–—]|$)"""
    r"""|["'](?:label|verdict|grade|correct|is_correct)["']\s*:\s*["']?(\w+)["']?\s*[,}]""",
    re.IGNORECASE,
)


class ChoiceError(InputError):
    """The file can be read in several ways. Each option is a value of `--flag`."""

    def __init__(self, question: str, flag: str, options: Sequence[str]) -> None:
        super().__init__(
            f"{question} Choose from: {', '.join(options[:12])}.",
            remedy=Remedy("For example, give {}.", Setting(flag, shlex.quote(options[0]))),
        )
        self.choice = {"flag": flag, "question": question, "options": list(options)}


def votes(cell: object, place: str) -> list[bool]:
    """Empty when the case was not judged."""
    if isinstance(cell, dict) and any(map(is_depth, cell)):
        raise InputError(f"{place} holds verdicts at several depths, which are not votes.")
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
    if folded(text) in _WORDS:
        return _WORDS[folded(text)]
    found = _IN_A_REPLY.search(text)
    return as_flag(found[1] or found[2] if found else text, place)


def majority(cell: object) -> bool | str | None:
    """A cell's verdict, or else its text."""
    if not is_verdict(cell):
        return as_text(cell)
    cast = votes(cell, "")
    return 2 * sum(cast) > len(cast) if cast else None


def is_verdict(cell: object) -> bool:
    try:
        votes(cell, "")
    except InputError:
        return False
    return True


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
    # The reader's mean tokens in and out, for a file that has only their totals.
    mean_tokens: tuple[int, int] | None = None
    # In words, for the manifest.
    latency_covers: str | None = None
    cost_covers: str | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def records(self) -> list[CaseRecord]:
        return [case.record for case in self.cases]

    @property
    def judge_id(self) -> str | None:
        """The format stands in for the judge's prompt, which files do not hold."""
        prompt = "-".join(filter(None, [self.format, self.rubric]))
        return f"{self.judge_model}@{prompt}" if self.judge_model else None


def case_from(row: Row) -> ForeignCase:
    """A case from a row whose columns have the names of CaseRecord's fields."""
    error, judge_error = _error(row, "error"), _error(row, "judge_error")
    verdict, is_list = row.get("correct"), isinstance(row.get("gold"), list)
    cast = votes(verdict, row.cell("correct"))
    # Some tools write the judge's whole reply, or its failure, where the verdict belongs.
    reply = verdict if isinstance(verdict, str) and len(verdict.split()) > 1 else None
    record = CaseRecord(
        case_id=as_label(row.get("case_id")) or "",
        history_id=as_label(row.get("history_id")) or "",
        category=as_label(row.get("category")) or UNKNOWN_CATEGORY,
        question=row.text("question"),
        gold=" | ".join(row.texts("gold")) or None if is_list else row.text("gold"),
        answer=row.text("answer"),
        correct=2 * sum(cast) > len(cast) if cast else None,
        verdicts=cast if cast and isinstance(verdict, dict | list) else None,
        score=_amount(row, "score", 1),
        judge_reply=row.text("judge_reply") or reply or judge_error,
        error=error or judge_error,
        error_stage="judge" if judge_error and not error else None,
        status="error" if error or judge_error else "ok",
        tokens_in=_count(row, "tokens_in"),
        tokens_out=_tokens_out(row),
        recalled=_count(row, "recalled"),
        context_tokens=_count(row, "context_tokens"),
        recall_ms=_amount(row, "recall_ms"),
        read_ms=_amount(row, "read_ms"),
        latency_ms=_amount(row, "latency_ms"),
        answer_usd=_amount(row, "usd"),
        judge_usd=_amount(row, "judge_usd"),
        ingest_usd=_amount(row, "ingest_usd"),
    )
    if record.answer is None and "answer" in row.table.columns and not error:
        record.answer = ""  # The system said nothing, which another judge can grade too.
    if record.answer_usd is not None and "ingest_usd" not in row.table.columns:
        record.ingest_usd = 0.0  # The one cost is the case's whole cost.
    if record.recalled is None and isinstance(context := row.get("context"), list):
        record.recalled = len(context)
    retrieved = ids_in(row.get("retrieved_ids"))
    flag = str(row.get("recall")).lower()
    recall = float(flag == "true") if flag in ("true", "false") else _amount(row, "recall", 1)
    return ForeignCase(row.place, record, _recalled(row), retrieved, recall)


def _tokens_out(row: Row) -> int | None:
    """Gemini bills its thinking as output, but counts it apart."""
    tokens_in, tokens_out = _count(row, "tokens_in"), _count(row, "tokens_out")
    if tokens_in is None or tokens_out is None:
        return tokens_out
    usage = row.table.columns["tokens_out"].rpartition(".")[0]
    apart = matching(row.source, [f"{usage}.reasoning_tokens", f"{usage}.total_tokens"])
    match [row.source[each] for each in apart]:
        case [int(thinking), total] if total == tokens_in + tokens_out + thinking:
            return tokens_out + thinking
    return tokens_out


def ids_in(cell: object) -> list[str]:
    """From a list of ids, or of objects that each have one."""
    if isinstance(cell, list):
        items = [each if isinstance(each, dict) else {"id": each} for each in cell]
        cell = [next((e[key] for key in e if key.lower().endswith("id")), "no id") for e in items]
    return as_texts(cell)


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


def _amount(row: Row, name: str, most: float = 1e15) -> float | None:
    parts = row.get(name)  # Such as the times of a search for each speaker.
    is_sum = isinstance(parts, list)
    number = sum(as_number(e, row.cell(name)) or 0 for e in parts) if is_sum else row.number(name)
    if number is not None and not 0 <= number <= most:
        fault = "negative" if number < 0 else f"above {most:g}"
        raise InputError(f"{row.cell(name)}: {number:g} is {fault}. Check the column's scale.")
    return number


def _count(row: Row, name: str) -> int | None:
    number = _amount(row, name)
    if number is not None and number % 1:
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


def settle_measures(run: ForeignRun, columns: Mapping[str, str], time_unit: str | None) -> None:
    """Puts times in milliseconds, adds them up to a latency, and prices the reader's tokens."""
    records = run.records
    for name in ("recall_ms", "read_ms", "latency_ms", "recalled", "tokens_in"):
        # Harnesses write 0 on every row for what they do not record.
        recorded = any(getattr(record, name) for record in records)
        scale = unit_ms(columns.get(name, ""), time_unit) or 1 if name.endswith("_ms") else 1
        for record in records:
            value = getattr(record, name)
            setattr(record, name, value * scale if recorded and value is not None else None)
    searched = any(record.recall_ms for record in records)
    if not any(each.latency_ms for each in records) and any(each.read_ms for each in records):
        run.latency_covers = "search and answer" if searched else "the answer alone"
        for record in records:
            if record.read_ms is not None and (record.recall_ms is not None or not searched):
                record.latency_ms = record.read_ms + (record.recall_ms or 0)
    if searched and not any(record.latency_ms for record in records):
        run.warnings.append("The file times the search alone (recall_ms), so latency is unknown.")
    if run.reader and "usd" not in columns:
        tokens = [run.mean_tokens or (each.tokens_in, each.tokens_out) for each in records]
        for record, (sent, received) in zip(records, tokens, strict=True):
            record.answer_usd = list_price(run.reader, sent, received or 0) if sent else None
        if any(record.answer_usd for record in records):
            whole = any(received for _, received in tokens)
            run.cost_covers = f"{'answering' if whole else 'the prompts alone'}, at list price"


def settle(records: Sequence[CaseRecord], graded: bool = False) -> tuple[Primary, bool]:
    """The run's primary metric, and whether its file has verdicts.

    Scores that are all 0 or 1 are verdicts, unless they are known to be `graded`.
    """
    scores = {record.score for record in records} - {None}
    graded = graded or not scores <= {0, 1}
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
