"""From a results file to its cases: find the rows, work out the columns, join the dataset."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from recallboard_runner.files import notes
from recallboard_runner.files.columns import folded, matching
from recallboard_runner.files.tables import Table
from recallboard_runner.files.values import as_label, as_number, as_text
from recallboard_runner.importing import joining
from recallboard_runner.importing.cases import (
    FIELDS,
    ForeignCase,
    ForeignRun,
    case_from,
    the_judge,
    usual,
)
from recallboard_runner.importing.columns import check_enough, infer_columns
from recallboard_runner.importing.dataset import Dataset, benchmark_of, load_dataset
from recallboard_runner.importing.rows import RawTable, find_rows
from recallboard_store.display import dollars
from recallboard_store.errors import InputError, Remedy, Setting
from recallboard_store.format.manifest import content_hash

# Where files of any tool state a fact about their run: at the top, or in an object there.
_STATED = {
    "memory": ("memoryprovider", "memorysystem", "system", "provider"),
    "reader": ("answermodel", "answeringmodel", "readermodel", "generationmodel", "reader"),
    "judge_model": ("judgemodel", "evalmodel", "evaluatormodel", "gradermodel"),
}


def describe(table: RawTable, path: Path) -> ForeignRun:
    """The run, as yet without its cases."""
    run, header = ForeignRun(), next(iter(table.headers), {})
    for fact, names in _STATED.items():
        stated = [_stated(each, names) for each in table.headers]
        if fact == "judge_model":
            run.judge_model = the_judge(stated, path)
        elif len(set(stated)) == 1:
            setattr(run, fact, stated[0])
    if len(table.headers) == 1:
        totals = map(header.get, ("total_questions", "total_queries", "totalCases"))
        run.stated_cases = next(filter(None, totals), None)
    if "benchmarkId" in header:
        _agentos_bench(run, header, path)
    elif "memory_provider" in header:
        _amb(run, header)
    elif "detailed_results" in header and "llm_score" not in table.headings:
        _evermemos(run, _object(header, "metadata"))
    elif "question_id" in table.headings and _is_longmemeval(table.headings):
        run.format = run.benchmark = "longmemeval"
    elif folded(_stated(header, ("benchmark", "dataset"))) in ("locomo", "locomo10"):
        run.benchmark = "locomo"
    return run


def adjust_cases(run: ForeignRun, table: RawTable, path: Path) -> None:
    if run.format == "agentos-bench":
        for case in run.cases:
            case.record.score = None  # It ranks by `passed`.
            case.record.ingest_usd = 0.0 if run.memory == "none" else None
    elif run.format == "amb":
        # AMB writes 0 when it reused an earlier ingest.
        times = (header.get("ingestion_time_ms") for header in table.headers)
        total = sum(as_number(each, f"{path}, 'ingestion_time_ms'") or 0 for each in times)
        for case in run.cases:
            case.record.ingest_ms = total / len(run.cases) or None


def _stated(header: Mapping[str, Any], names: Sequence[str]) -> str | None:
    settings = (_object(header, key) for key in ("metadata", "meta", "config", "settings"))
    found = {folded(k): v for each in (*settings, header) for k, v in each.items()}
    return next((found[each] for each in names if isinstance(found.get(each), str)), None)


def _is_longmemeval(headings: Collection[str]) -> bool:
    """Its official format: hypotheses, with or without the verdicts of its judge script."""
    unjudged = {"correct", "is_correct", "label", "score"}.isdisjoint(headings)
    return "autoeval_label" in headings or ("hypothesis" in headings and unjudged)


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
    run.warnings.append(
        "AMB times retrieval alone, so latency is unknown; each case has its recall_ms."
    )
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
    run.warnings.append(
        "agentos-bench's latency includes ingest, so it is not comparable with ours."
    )
    if total := as_number(header.get("totalUsd"), f"{path}, 'totalUsd'"):
        run.warnings.append(
            "Case costs cover the answering calls only. The file's own total, judge included, is "
            f"{dollars(total)}."
        )


def _object(header: Mapping[str, Any], key: str) -> dict[str, Any]:
    value = header.get(key)
    return value if isinstance(value, dict) else {}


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


@dataclass(frozen=True)
class Layout:
    # Every field, with the heading that was taken for it, if any.
    columns: dict[str, str | None]
    headings: list[str]
    # Each heading's first value.
    examples: dict[str, str]


class MisreadError(InputError):
    """The rows were found, but could not be read as cases. Other columns may mend that."""

    def __init__(self, error: InputError, layout: Layout) -> None:
        super().__init__(error.cause, remedy=error.remedies)
        self.layout = layout


@dataclass(frozen=True)
class Results:
    run: ForeignRun
    benchmark: str
    dataset: Dataset | None
    # How many rows the file has, with those that were left out.
    rows: int
    layout: Layout
    # The same for the same results, whatever their file is called and whichever data is at hand.
    fingerprint: str


def read_results(request: ImportRequest, benchmark: str | None = None) -> Results:
    """`benchmark` settles what is otherwise told from the request and the file."""
    path, named = request.path, [each for each in request.columns.values() if each]
    with notes.collected() as noticed:
        table = find_rows(path, named)
    run = describe(table, path)
    benchmark = benchmark or benchmark_of(run, table, request.benchmark, path, request.data)
    dataset = load_dataset(benchmark, request.data)
    if dataset and not _names_its_cases(table):
        with notes.collected() as noticed:
            table = find_rows(path, named, dataset.knows)
    _check_is_results(table, path)
    columns: dict[str, str] = {}
    try:
        with notes.collected(noticed):
            columns = infer_columns(table, dataset, request.columns, path)
            check_enough(columns, table.headings, path)
            rows = _as_table(table, columns)
            run.cases = list(_cases(rows))
        run.judge_model = the_judge([row.text("judge") for row in rows], path) or run.judge_model
        run.rubric = the_judge([row.text("rubric") for row in rows], path)
        run.warnings += noticed
        adjust_cases(run, table, path)
        fingerprint = content_hash(sorted(map(_fingerprint, run.cases)))
        joining.join(run, benchmark, dataset, all_categories=request.all_categories)
    except InputError as error:
        raise MisreadError(error, _layout(table, columns)) from error
    return Results(run, benchmark, dataset, len(table.rows), _layout(table, columns), fingerprint)


def _layout(table: RawTable, columns: Mapping[str, str]) -> Layout:
    first = {k: v for row in reversed(table.rows) for k, v in row.values.items()}
    examples = {
        each: " ".join((as_text(first[each]) or "")[:80].split()) for each in table.headings
    }
    return Layout({name: columns.get(name) for name in FIELDS}, table.headings, examples)


def _names_its_cases(table: RawTable) -> bool:
    """If not, the dataset's ids and questions may show where the rows really are."""
    telling = usual("case_id", "question") - {"id", "input", "prompt"}
    return len(table.rows) > 1 and not telling.isdisjoint(map(folded, table.headings))


def _check_is_results(table: RawTable, path: Path) -> None:
    if table.is_dataset:
        raise InputError(
            f"{path} is a benchmark's dataset, not a file of results.",
            remedy=Remedy("Give the results as FILE, and this file as {}.", Setting("data")),
        )
    if not table.rows:
        raise InputError(f"{path} has no rows. Check that it is the right file.")


def _as_table(raw: RawTable, columns: Mapping[str, str]) -> Table:
    """Rows that lack a field's heading may have it under another of its usual ones."""
    spare = [each for each in raw.headings if each not in columns.values()]
    found = {name: [heading, *matching(spare, FIELDS[name])] for name, heading in columns.items()}
    return Table([(row.place, row.values) for row in raw.rows], found)


def _cases(table: Table) -> Iterator[ForeignCase]:
    repeats: dict[str | None, int] = {}
    spellings: dict[str, str] = {}
    for row in table:
        case = case_from(row)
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
