"""What a results file says of each case, before the cases are joined to a dataset's."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from recallboard_runner.files.notes import note, some
from recallboard_runner.files.tables import Row, Table
from recallboard_runner.files.values import as_flag, as_label, as_number, as_text, as_texts, folded
from recallboard_runner.importing.dataset import Dataset
from recallboard_runner.importing.headings import UNKNOWN_CATEGORY, is_depth, is_time, unit_ms
from recallboard_runner.llm.prices import list_price
from recallboard_store.audit.inspection import is_api_error
from recallboard_store.errors import InputError, Remedy, Setting
from recallboard_store.format.manifest import Manifest, content_hash
from recallboard_store.format.records import CaseRecord, EvidenceItem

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
    try:
        cast = votes(cell, "")
    except InputError:
        return as_text(cell)
    return 2 * sum(cast) > len(cast) if cast else None


def is_verdict(cell: object) -> bool:
    return not isinstance(majority(cell), str)


@dataclass
class ForeignCase:
    """An id or history id that the file lacks is empty in `record`."""

    place: str
    record: CaseRecord
    recalled: list[EvidenceItem] = field(default_factory=list)
    retrieved_ids: list[str] = field(default_factory=list)
    stated_recall: float | None = None
    # The row's cells by heading. Some may tell its history or category.
    cells: Mapping[str, Any] = field(default_factory=dict)
    joined: bool = False

    @property
    def fingerprint(self) -> str:
        record = self.record
        said = (record.answer, record.correct, record.score, record.error, record.verdicts)
        spent = (record.latency_ms, record.answer_usd, record.ingest_usd, record.judge_usd)
        about = (record.case_id, record.history_id, record.category, record.question, record.gold)
        retrieved = (self.retrieved_ids, self.stated_recall)
        return content_hash([about, record.repeat, said, spent, *retrieved])


@dataclass
class ForeignRun:
    """A file's cases, and the manifest that they would be stored under."""

    manifest: Manifest
    cases: list[ForeignCase] = field(default_factory=list)
    dataset: Dataset | None = None
    # Each field that the file has, with its heading. `layout` is what a preview shows of them.
    columns: dict[str, str] = field(default_factory=dict)
    layout: dict[str, Any] = field(default_factory=dict)
    # The same for the same results, whatever their file is called and whichever data is at hand.
    identity: str = ""
    format: str = "table"
    judge_model: str | None = None
    # The file's own names for LoCoMo's categories 1 to 4, if that tool is known to mix them up.
    locomo_labels: tuple[str, ...] = ()
    # What the file states only for the whole run. The tokens are the reader's, in and out.
    stated_cases: object = None
    total_tokens: tuple[int, int] | None = None
    ingest_ms: float = 0

    @property
    def records(self) -> list[CaseRecord]:
        return [case.record for case in self.cases]

    @property
    def is_retrieval(self) -> bool:
        return self.columns.keys().isdisjoint({"correct", "score", "answer"})


def cases_from(table: Table) -> Iterator[ForeignCase]:
    """From rows whose columns have the names of CaseRecord's fields."""
    repeats: dict[str | None, int] = {}
    spellings: dict[str, str] = {}
    for row in table:
        record, flag = _record(row), str(row.get("recall")).lower()
        record.repeat = repeats.setdefault(as_label(row.get("repeat")), len(repeats))
        record.category = spellings.setdefault(record.category.casefold(), record.category)
        recall = float(flag == "true") if flag in ("true", "false") else _amount(row, "recall", 1)
        retrieved = ids_in(row.get("retrieved_ids"))
        yield ForeignCase(row.place, record, _recalled(row), retrieved, recall, cells=row.source)


def _record(row: Row) -> CaseRecord:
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
    return record


def _tokens_out(row: Row) -> int | None:
    """Gemini bills its thinking as output, but counts it apart."""
    tokens_in, tokens_out = _count(row, "tokens_in"), _count(row, "tokens_out")
    if tokens_in is None or tokens_out is None:
        return tokens_out
    usage = row.table.columns["tokens_out"].rpartition(".")[0]
    cells = {folded(heading): cell for heading, cell in row.source.items()}
    match [cells.get(folded(f"{usage}.{kind}_tokens")) for kind in ("reasoning", "total")]:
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
    if (cell := row.get(name)) is None:
        return None
    is_sum = isinstance(cell, list)  # Such as the times of a search for each speaker.
    number = sum(as_number(e, row.cell(name)) or 0 for e in cell) if is_sum else row.number(name)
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
        raise InputError(f"{source} mixes several judges ({some(named)}). Split it by judge.")
    return named[0] if named else None


def settle_measures(run: ForeignRun, unused: Sequence[str], time_unit: str | None) -> None:
    """Puts times in milliseconds, adds them up to a latency, and prices the reader's tokens."""
    records, manifest, columns = run.records, run.manifest, run.columns
    for name in ("recall_ms", "read_ms", "latency_ms", "recalled", "tokens_in"):
        # Harnesses write 0 on every row for what they do not record.
        recorded = any(getattr(record, name) for record in records)
        scale = unit_ms(columns.get(name, ""), time_unit) or 1 if name.endswith("_ms") else 1
        for record in records:
            value = getattr(record, name)
            setattr(record, name, value * scale if recorded and value is not None else None)
    searched = any(record.recall_ms for record in records)
    if not any(each.latency_ms for each in records) and any(each.read_ms for each in records):
        manifest.latency_covers = "search and answer" if searched else "the answer alone"
        for record in records:
            if record.read_ms is not None and (record.recall_ms is not None or not searched):
                record.latency_ms = record.read_ms + (record.recall_ms or 0)
    if not any(record.latency_ms for record in records):
        if searched:
            note("The file times the search alone (recall_ms), so latency is unknown.")
        if times := [each for each in unused if is_time(each) and "*" not in each]:
            note(
                f"Did not use the times in {some(times)}. If a heading names no unit, give "
                "--time-unit. If it does not say what it covers, name it as recall_ms (the "
                "search), read_ms (the answer) or latency_ms (both) with --column."
            )
    if manifest.reader and "usd" not in columns:
        means = [round(total / len(records)) for total in run.total_tokens or ()]
        tokens = [means or (each.tokens_in, each.tokens_out) for each in records]
        for record, (sent, received) in zip(records, tokens, strict=True):
            record.answer_usd = list_price(manifest.reader, sent, received or 0) if sent else None
        if any(record.answer_usd for record in records):
            priced = "answering" if any(received for _, received in tokens) else "the prompts alone"
            manifest.cost_covers = f"{priced}, at list price"


def settle_verdicts(run: ForeignRun) -> None:
    """Scores that are all 0 or 1 are verdicts, unless they are recalls."""
    records = run.records
    graded = run.is_retrieval or any(record.score not in (None, 0, 1) for record in records)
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
    run.manifest.primary = "score" if graded else "accuracy"
    run.manifest.has_verdicts = has_verdicts
