"""From a results file to its cases: find the rows, work out the columns, join the dataset."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from recallboard_runner.files import notes
from recallboard_runner.files.tables import Table
from recallboard_runner.files.values import (
    as_label,
    as_number,
    as_text,
    folded,
    keyword,
    listed,
    matching,
)
from recallboard_runner.importing import cases, headings, joining
from recallboard_runner.importing.cases import (
    ChoiceError,
    ForeignCase,
    ForeignRun,
    is_verdict,
    the_judge,
)
from recallboard_runner.importing.columns import infer_columns
from recallboard_runner.importing.dataset import Dataset, benchmark_of, load_dataset
from recallboard_runner.importing.headings import FIELDS, OUTCOME_FIELDS
from recallboard_runner.importing.rows import RawTable, find_rows
from recallboard_runner.plugins import BENCHMARKS
from recallboard_store.display import dollars
from recallboard_store.errors import InputError, Remedy, Setting, unknown_name
from recallboard_store.format.manifest import content_hash


@dataclass(frozen=True)
class ImportRequest:
    path: Path
    benchmark: str | None = None
    data: Path | None = None
    name: str | None = None
    judge_id: str | None = None
    # Field → the file's heading for it.
    columns: Mapping[str, str] = field(default_factory=dict)
    all_categories: bool = False
    # The model that answered, whose list price the file's tokens get.
    reader: str | None = None
    # Of the time columns whose headings name none: "s" or "ms".
    time_unit: str | None = None
    # The verdict column's words for correct.
    correct_values: Sequence[str] = ()


class MisreadError(InputError):
    """The rows were found, but could not be read as cases. Other columns may mend that."""

    def __init__(self, error: InputError, layout: dict[str, Any]) -> None:
        super().__init__(error.cause, remedy=error.remedies)
        self.layout = layout
        self.choices = [error.choice] if isinstance(error, ChoiceError) else []


@dataclass(frozen=True)
class Results:
    run: ForeignRun
    benchmark: str
    dataset: Dataset | None
    layout: dict[str, Any]
    # The same for the same results, whatever their file is called and whichever data is at hand.
    fingerprint: str


def read_results(request: ImportRequest, benchmark: str | None = None) -> Results:
    """`benchmark` settles what is otherwise told from the request and the file."""
    path, named = request.path, [each for each in request.columns.values() if each]
    if request.time_unit and not headings.unit_ms("", request.time_unit):
        raise unknown_name("time unit", request.time_unit, ["s", "ms"])
    with notes.collected() as noticed:
        table = find_rows(path, named)
    if table.is_dataset and request.columns.keys().isdisjoint(OUTCOME_FIELDS):
        raise InputError(
            f"{path} is a benchmark's dataset, not a file of results.",
            remedy=Remedy("Give the results as FILE, and this file as {}.", Setting("data")),
        )
    run = _describe(table)
    run.reader = request.reader or run.reader
    benchmark = benchmark or benchmark_of(run, table, request.benchmark, request.data)
    dataset = load_dataset(benchmark, request.data)
    if dataset and (len(table.rows) < 2 or not matching(table.headings, headings.TELLING)):
        # The dataset's ids and questions may show where the rows really are.
        with notes.collected() as noticed:
            table = find_rows(path, named, dataset.knows)
    if not table.rows:
        raise InputError(f"{path} has no rows. Check that it is the right file.")
    columns: dict[str, str] = {}
    try:
        with notes.collected(noticed):
            columns = infer_columns(table, dataset, request.columns, request.time_unit)
            _check_enough(columns, table)
            if not dataset and "answer" not in request.columns:
                _refuse_questions(columns, path)
            _read_verdicts(table, columns.get("correct"), request.correct_values)
            # Rows that lack a field's heading may have it under another of its usual ones.
            spare = [each for each in table.headings if each not in columns.values()]
            found = {name: [at, *matching(spare, FIELDS[name])] for name, at in columns.items()}
            rows = Table([(row.place, row.values) for row in table.rows], found)
            run.cases = list(_cases(rows))
        run.judge_model = the_judge([row.text("judge") for row in rows], path) or run.judge_model
        run.rubric = the_judge([row.text("rubric") for row in rows], path)
        run.warnings += noticed
        cases.settle_measures(run, columns, request.time_unit)
        _note_unused_times(run, table, columns)
        _adjust_cases(run, table)
        fingerprint = content_hash(sorted(map(_fingerprint, run.cases)))
        # Recall needs no judge, so its publishers count every category.
        keep_all = request.all_categories or headings.is_retrieval(columns)
        joining.join(run, benchmark, dataset, all_categories=keep_all)
        held = len({record.case_id for record in run.records})
        if isinstance(run.stated_cases, int) and run.stated_cases not in (held, len(table.rows)):
            run.warnings.append(f"The file counts {run.stated_cases:,} cases, but holds {held:,}.")
    except InputError as error:
        raise MisreadError(error, _layout(table, columns)) from error
    return Results(run, benchmark, dataset, _layout(table, columns), fingerprint)


def _note_unused_times(run: ForeignRun, table: RawTable, columns: Mapping[str, str]) -> None:
    unused = [
        each for each in table.headings if headings.is_time(each) and each not in columns.values()
    ]
    unused = [each for each in unused if "*" not in each]
    if unused and not any(record.latency_ms for record in run.records):
        run.warnings.append(
            f"Did not use the times in {notes.some(unused)}. If a heading names no unit, give "
            "--time-unit. If it does not say what it covers, name it as recall_ms (the search), "
            "read_ms (the answer) or latency_ms (both) with --column."
        )


def _layout(table: RawTable, columns: Mapping[str, str]) -> dict[str, Any]:
    """Every field with its heading if it has one, all the headings, and each one's first value."""
    first = {k: v for row in reversed(table.rows) for k, v in row.values.items()}
    return {
        "columns": {name: columns.get(name) for name in FIELDS},
        "headings": table.headings,
        "examples": {e: " ".join((as_text(first[e]) or "")[:80].split()) for e in table.headings},
    }


def _check_enough(columns: Mapping[str, str], table: RawTable) -> None:
    for purpose, names in (
        ("says which case a row is", ("case_id", "question")),
        ("holds a verdict, a score or an answer", ("correct", *OUTCOME_FIELDS)),
    ):
        if columns.keys().isdisjoint(names):
            raise InputError(
                f"In {table.path}, no column {purpose}. Its columns are: {listed(table.headings)}.",
                remedy=Remedy("Name the column with {}.", Setting("column", f"{names[0]}=HEADING")),
            )


def _refuse_questions(columns: Mapping[str, str], path: Path) -> None:
    graded = columns.keys() & {"gold", *OUTCOME_FIELDS} != {"answer"}
    if not graded and folded(heading := columns["answer"]) == "answer":
        raise InputError(
            f"{path} has no verdicts, so it could be a file of questions with their gold answers.",
            remedy=Remedy("If a system gave them, add {}.", Setting("column", f"answer={heading}")),
        )


def _read_verdicts(table: RawTable, heading: str | None, correct_values: Sequence[str]) -> None:
    """Replaces a column's own words by verdicts, or asks what they mean."""
    if heading is None:
        if correct_values:
            naming = Remedy("Name it with {}.", Setting("column", "correct=HEADING"))
            raise InputError(f"Which column of {table.path} holds the verdicts?", remedy=naming)
        return
    cells = [e.values for e in table.rows if isinstance(e.values.get(heading), str | int | float)]
    words = dict.fromkeys(as_label(each[heading]) or "" for each in cells)
    if not correct_values:
        if 1 < len(words) < 6 and sum(not is_verdict(each) for each in words) * 2 >= len(words):
            question = f"Which value of the column '{heading}' means correct?"
            raise ChoiceError(question, "correct-value", list(words))
        return
    right = set(map(keyword, correct_values))
    for unknown in right - set(map(keyword, words)):
        raise unknown_name(f"value of the column '{heading}'", unknown, words)
    for each in cells:
        word = as_label(each[heading]) or ""
        if keyword(word) in right or not is_verdict(word) or cases.votes(word, ""):
            each[heading] = keyword(word) in right


def _cases(table: Table) -> Iterator[ForeignCase]:
    repeats: dict[str | None, int] = {}
    spellings: dict[str, str] = {}
    for row in table:
        case = cases.case_from(row)
        record = case.record
        record.repeat = repeats.setdefault(as_label(row.get("repeat")), len(repeats))
        record.category = spellings.setdefault(record.category.casefold(), record.category)
        case.labels = {
            heading: as_label(value) or ""
            for heading, value in row.source.items()
            if isinstance(value, str | int) and not isinstance(value, bool) and len(str(value)) < 80
        }
        yield case


def _fingerprint(case: ForeignCase) -> str:
    record = case.record
    said = (record.answer, record.correct, record.score, record.error, record.verdicts)
    spent = (record.latency_ms, record.answer_usd, record.ingest_usd, record.judge_usd)
    about = (record.case_id, record.history_id, record.category, record.question, record.gold)
    return content_hash([about, record.repeat, said, spent, case.retrieved_ids, case.stated_recall])


# Where files of any tool state a fact about their run: at the top, or in an object there.
_STATED = {
    "memory": ("memoryprovider", "memorysystem", "system", "provider"),
    "reader": ("answermodel", "answeringmodel", "readermodel", "generationmodel", "reader"),
    "judge_model": ("judgemodel", "evalmodel", "evaluatormodel", "gradermodel", "judge"),
}


def _describe(table: RawTable) -> ForeignRun:
    """The run, as yet without its cases."""
    run, header, path = ForeignRun(), next(iter(table.headers), {}), table.path
    for fact, names in _STATED.items():
        stated = [_stated(each, names) for each in table.headers]
        if fact == "judge_model":
            run.judge_model = the_judge(stated, path)
        elif len(set(stated)) == 1:
            setattr(run, fact, stated[0])
    if len(table.headers) == 1:
        totals = map(header.get, ("total_questions", "total_queries", "totalCases"))
        run.stated_cases = next(filter(None, totals), None)
        match [_facts(header).get(f"total{side}tokens") for side in ("prompt", "completion")]:
            case [int(sent), int(got)] if table.rows and min(sent, got) > 0:
                run.mean_tokens = round(sent / len(table.rows)), round(got / len(table.rows))
    named = set(table.headings)
    unjudged = named.isdisjoint({"correct", "is_correct", "label", "score"})
    if "benchmarkId" in header:
        _agentos_bench(run, header, path)
    elif "memory_provider" in header:
        _amb(run, header)
    elif "detailed_results" in header and "llm_score" not in named:
        _evermemos(run, _object(header, "metadata"))
    elif "question_id" in named and (
        "autoeval_label" in named or ("hypothesis" in named and unjudged)
    ):
        # LongMemEval's own: hypotheses, with or without the verdicts of its judge script.
        run.format = run.benchmark = "longmemeval"
    elif stated_name := _stated(header, ("benchmark", "dataset")):
        known = [*BENCHMARKS.names(), "longmemeval"]
        run.benchmark = next(iter(matching(known, [stated_name.removesuffix("10")])), None)
    return run


def _adjust_cases(run: ForeignRun, table: RawTable) -> None:
    if run.format == "agentos-bench":
        for record in run.records:
            record.score = None  # It ranks by `passed`.
            record.ingest_usd = 0.0 if run.memory == "none" else None
    elif run.format == "amb":
        # AMB writes 0 when it reused an earlier ingest.
        times = (header.get("ingestion_time_ms") for header in table.headers)
        total = sum(as_number(each, f"{table.path}, 'ingestion_time_ms'") or 0 for each in times)
        for case in run.cases:
            case.record.ingest_ms = total / len(run.cases) or None


def _facts(header: Mapping[str, Any]) -> dict[str, Any]:
    inner = (_object(header, key) for key in ("summary", "metadata", "meta", "config", "settings"))
    return {folded(key): value for each in (*inner, header) for key, value in each.items()}


def _stated(header: Mapping[str, Any], names: Sequence[str]) -> str | None:
    found = _facts(header)
    return next((found[each] for each in names if isinstance(found.get(each), str)), None)


def _evermemos(run: ForeignRun, metadata: Mapping[str, Any]) -> None:
    run.format, run.reader = "evermemos", as_text(metadata.get("answer_model"))
    run.judge_model = as_text(metadata.get("judge_model") or metadata.get("model"))
    if prompt := as_text(metadata.get("answer_prompt")):
        run.settings = {"reader_options": {"prompt": prompt}}


def _amb(run: ForeignRun, header: Mapping[str, Any]) -> None:
    """The Agent Memory Benchmark."""
    dataset = "-".join(filter(None, (as_text(header.get(key)) for key in ("dataset", "split"))))
    run.format = "amb"
    run.benchmark = "locomo" if "locomo" in dataset.lower() else dataset.lower() or None
    run.name, run.memory = as_text(header.get("run_name")), as_text(header["memory_provider"])
    # AMB writes a model as `provider:model`.
    run.reader, run.judge_model = (
        (as_text(header.get(key)) or "").split(":", 1)[-1] or None
        for key in ("answer_llm", "judge_llm")
    )
    run.settings = {"memory_options": {k: header[k] for k in ("mode", "oracle") if k in header}}
    run.locomo_labels = ("single-hop", "temporal", "multi-hop", "open-domain")
    if header.get("oracle"):
        run.warnings.append("An oracle run: the memory was given only the gold documents.")


def _agentos_bench(run: ForeignRun, header: Mapping[str, Any], path: Path) -> None:
    config = _object(header, "config")
    run.format, run.benchmark = "agentos-bench", as_text(header["benchmarkId"])
    run.memory = as_text(header.get("vendor") or config.get("memoryMode"))
    run.reader = as_text(config.get("reader"))
    run.name = " ".join(filter(None, ["agentos-bench", run.memory, run.reader]))
    not_settings = {"reader", "memoryMode", "concurrency", "maxUsd"}
    run.settings = {"memory_options": {k: v for k, v in config.items() if k not in not_settings}}
    run.locomo_labels = ("single-hop", "multi-hop", "temporal", "open-domain")
    run.latency_covers, run.cost_covers = "ingest, search and answer", "answering"
    if total := as_number(header.get("totalUsd"), f"{path}, 'totalUsd'"):
        run.warnings.append(f"The file's own total cost, judge included, is {dollars(total)}.")


def _object(header: Mapping[str, Any], key: str) -> dict[str, Any]:
    value = header.get(key)
    return value if isinstance(value, dict) else {}
