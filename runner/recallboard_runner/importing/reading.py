"""From a results file to its cases: find the rows, work out the columns, join the dataset."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from recallboard_runner.files import notes
from recallboard_runner.files.notes import note
from recallboard_runner.files.tables import Table
from recallboard_runner.files.values import as_number, as_text, folded, matching
from recallboard_runner.importing import cases, headings
from recallboard_runner.importing.cases import ChoiceError, ForeignRun, the_judge
from recallboard_runner.importing.columns import check_columns, infer_columns, read_verdicts
from recallboard_runner.importing.dataset import benchmark_of, load_dataset
from recallboard_runner.importing.headings import FIELDS, OUTCOME_FIELDS
from recallboard_runner.importing.joining import join
from recallboard_runner.importing.retrieval import score_retrieval
from recallboard_runner.importing.rows import RawTable, find_rows, stem
from recallboard_runner.plugins import BENCHMARKS
from recallboard_store.display import count, dollars
from recallboard_store.errors import InputError, Remedy, Setting, unknown_name
from recallboard_store.format.manifest import Manifest, content_hash

_LONGEST_NAME = 200
# Where files of any tool state a fact about their run: at the top, or in an object there.
_MEMORY = ("memoryprovider", "memorysystem", "system", "provider")
_READER = ("answermodel", "answeringmodel", "readermodel", "generationmodel", "reader")
_JUDGE = ("judgemodel", "evalmodel", "evaluatormodel", "gradermodel", "judge")
_DATASET = ("benchmark", "dataset", "datasetpath", "datafile", "datapath", "variant", "split")
_RETRIEVER = ("mode", "memorymode", "retriever", "retrievalmode")


@dataclass(frozen=True)
class ImportRequest:
    """The options of `recallboard import`."""

    path: Path
    benchmark: str | None = None
    data: Path | None = None
    name: str | None = None
    judge_id: str | None = None
    # Field → the file's heading for it.
    columns: Mapping[str, str] = field(default_factory=dict)
    all_categories: bool = False
    reader: str | None = None
    time_unit: str | None = None
    correct_values: Sequence[str] = ()

    def command(self, benchmark: str) -> str:
        options = [("--benchmark", benchmark), ("--data", self.data and self.data.name)]
        options += [("--name", self.name), ("--judge-id", self.judge_id), ("--reader", self.reader)]
        options += [("--time-unit", self.time_unit)]
        options += [("--correct-value", value) for value in self.correct_values]
        options += [("--column", f"{name}={heading}") for name, heading in self.columns.items()]
        given = [word for flag, value in options if value for word in (flag, value)]
        given += ["--all-categories"] if self.all_categories else []
        return shlex.join(["recallboard", "import", self.path.name, *given])


class MisreadError(InputError):
    """The rows were found, but could not be read as cases. Other columns may mend that."""

    def __init__(self, error: InputError, layout: dict[str, Any]) -> None:
        super().__init__(error.cause, remedy=error.remedies)
        choices = [error.choice] if isinstance(error, ChoiceError) else []
        self.preview = {**layout, "problem": self.as_data(), "choices": choices}


def read_results(request: ImportRequest, benchmark: str | None = None) -> ForeignRun:
    """Nothing is stored. `benchmark` settles what is otherwise told from the request and file."""
    path, named = request.path, [each for each in request.columns.values() if each]
    if request.name is not None and not 0 < len(request.name.strip()) <= _LONGEST_NAME:
        raise InputError(f"The run's name must have 1 to {_LONGEST_NAME} characters.")
    if request.time_unit and not headings.unit_ms("", request.time_unit):
        raise unknown_name("time unit", request.time_unit, ["s", "ms"])
    table = find_rows(path, named)
    if table.is_dataset and request.columns.keys().isdisjoint(OUTCOME_FIELDS):
        raise InputError(
            f"{path} is a benchmark's dataset, not a file of results.",
            remedy=Remedy("Give the results as FILE, and this file as {}.", Setting("data")),
        )
    with notes.collected() as said:
        run = _describe(table, request, benchmark)
    run.dataset = load_dataset(run.manifest.benchmark, request.data)
    if run.dataset and (len(table.rows) < 2 or not matching(table.headings, headings.TELLING)):
        # The dataset's ids and questions may show where the rows really are.
        table = find_rows(path, named, run.dataset.knows)
    if not table.rows:
        raise InputError(f"{path} has no rows. Check that it is the right file.")
    try:
        with notes.collected(said + table.notes) as said:
            _read_cases(run, table, request)
            _settle(run, request)
    except InputError as error:
        raise MisreadError(error, _layout(table, run.columns)) from error
    run.layout, run.manifest.warnings = _layout(table, run.columns), _brief(said, path)
    return run


def _read_cases(run: ForeignRun, table: RawTable, request: ImportRequest) -> None:
    run.columns = infer_columns(table, run.dataset, request.columns, request.time_unit)
    check_columns(table, run.columns, trusted=bool(run.dataset) or "answer" in request.columns)
    read_verdicts(table, run.columns.get("correct"), request.correct_values)
    # Rows that lack a field's heading may have it under another of its usual ones.
    spare = [each for each in table.headings if each not in run.columns.values()]
    found = {name: [at, *matching(spare, FIELDS[name])] for name, at in run.columns.items()}
    rows = Table([(row.place, row.values) for row in table.rows], found)
    run.cases, manifest = list(cases.cases_from(rows)), run.manifest
    run.judge_model = the_judge([row.text("judge") for row in rows], table.path) or run.judge_model
    rubric = the_judge([row.text("rubric") for row in rows], table.path)
    # The format stands in for the judge's prompt, which files do not hold.
    judge = run.judge_model and f"{run.judge_model}@{'-'.join(filter(None, [run.format, rubric]))}"
    manifest.judge_id = request.judge_id or judge
    cases.settle_measures(run, spare, request.time_unit)
    for record in run.records:
        record.ingest_ms = run.ingest_ms / len(run.cases) or None
        if run.format == "agentos-bench":
            record.score = None  # It ranks by `passed`.
            record.ingest_usd = 0.0 if manifest.memory == "none" else None
    fingerprint = content_hash(sorted(case.fingerprint for case in run.cases))
    stated = [manifest.memory, manifest.reader, manifest.spec, manifest.judge_id]
    run.identity = content_hash([fingerprint, manifest.benchmark, stated])[:10]
    # Recall needs no judge, so its publishers count every category.
    join(run, all_categories=request.all_categories or run.is_retrieval)
    held = len({record.case_id for record in run.records})
    if isinstance(run.stated_cases, int) and run.stated_cases not in (held, len(table.rows)):
        note(f"The file counts {run.stated_cases:,} cases, but holds {held:,}.")


def _settle(run: ForeignRun, request: ImportRequest) -> None:
    """What the run ranks by, and the rest of its manifest."""
    manifest, dataset = run.manifest, run.dataset
    if run.is_retrieval and score_retrieval(run):
        manifest.primary, manifest.has_verdicts = "recall", False
    else:
        cases.settle_verdicts(run)
    if run.is_retrieval:
        manifest.judge_id = None
    elif not manifest.has_verdicts and manifest.primary != "score":
        manifest.judge_id = None
        first = "" if any(each.gold for each in run.records) else "Import it with --data; then "
        note(
            "Found no verdicts. If a column holds them, name it with --column correct=HEADING. "
            f"{first}`recallboard rejudge` grades the answers."
        )
    if dataset:
        manifest.synthetic = dataset.benchmark.synthetic
        manifest.dataset_checksum = dataset.checksum
        manifest.dataset_release = dataset.benchmark.releases.get(dataset.checksum or "")
        manifest.packed_checksum = dataset.packed_checksum
    stated = manifest.model_dump(include={"benchmark", "memory", "reader"})
    stated["judge"] = run.judge_model
    manifest.spec = {key: value for key, value in stated.items() if value} | manifest.spec
    manifest.command = request.command(manifest.benchmark)


def _layout(table: RawTable, columns: Mapping[str, str]) -> dict[str, Any]:
    """Every field with its heading if it has one, all the headings, and each one's first value."""
    first = {k: v for row in reversed(table.rows) for k, v in row.values.items()}
    return {
        "columns": {name: columns.get(name) for name in FIELDS},
        "headings": table.headings,
        "examples": {e: " ".join((as_text(first[e]) or "")[:80].split()) for e in table.headings},
    }


def _brief(said: Sequence[str], path: Path) -> list[str]:
    """One note of each kind, naming files without the folders that they lie in."""
    kinds: dict[str, list[str]] = {}
    for each in said:
        text = each.replace(f"{path.parent}{os.sep}", "") if path.parent.name else each
        kinds.setdefault(re.sub(r"'[^']*'|\(.*\)|\S*[\d/]\S*|s\b", "", text), []).append(text)
    return [
        f"{first} The same holds in {count(len(others), 'more place')}." if others else first
        for first, *others in kinds.values()
    ]


def _describe(table: RawTable, request: ImportRequest, benchmark: str | None) -> ForeignRun:
    """The run, as yet without its cases."""
    facts = list(map(_facts, table.headers)) or [{}]
    manifest = Manifest(name="", origin="imported", benchmark="", case_set="", spend_visible=False)
    manifest.memory, manifest.reader = _stated(facts, _MEMORY), _stated(facts, _READER)
    run = ForeignRun(manifest)
    run.judge_model = the_judge([_stated([each], _JUDGE) for each in facts], table.path)
    if len(table.headers) == 1:
        totals = map(table.headers[0].get, ("total_questions", "total_queries", "totalCases"))
        run.stated_cases = next(filter(None, totals), None)
        match [facts[0].get(f"total{side}tokens") for side in ("prompt", "completion")]:
            case [int(sent), int(got)] if min(sent, got) > 0:
                run.total_tokens = sent, got
    stated = _recognise_tool(run, table)
    hints = [each for each in map(facts[0].get, _DATASET) if isinstance(each, str)]
    if not stated and (name := _stated(facts[:1], ("benchmark", "dataset"))):
        known = [*BENCHMARKS.names(), "longmemeval"]
        stated = next(iter(matching(known, [name.removesuffix("10")])), None)
    given, data = request.benchmark, request.data
    manifest.benchmark = benchmark or benchmark_of(table, stated, hints, given, data)
    manifest.name = request.name or (manifest.name or stem(table.path))[:_LONGEST_NAME]
    manifest.reader = request.reader or manifest.reader
    # On LongMemEval's oracle file, every memory is given only the evidence.
    if any(map(_says_oracle, facts)) and manifest.benchmark != "longmemeval-oracle":
        manifest.sees_gold = True
        note("An oracle run: the memory was given only the gold documents.")
    return run


def _facts(header: Mapping[str, Any]) -> dict[str, Any]:
    inner = (_object(header, key) for key in ("summary", "metadata", "meta", "config", "settings"))
    return {folded(key): value for each in (*inner, header) for key, value in each.items()}


def _object(header: Mapping[str, Any], key: str) -> dict[str, Any]:
    return value if isinstance(value := header.get(key), dict) else {}


def _stated(facts: Sequence[Mapping[str, Any]], names: Sequence[str]) -> str | None:
    """What every file says under the first of the names that it has."""
    said = {next((e for e in map(each.get, names) if isinstance(e, str)), None) for each in facts}
    return said.pop() if len(said) == 1 else None


def _says_oracle(facts: Mapping[str, Any]) -> bool:
    """Not by the memory's name, since Oracle is a vendor too."""
    by_mode = any(folded(facts.get(name)) == "oracle" for name in _RETRIEVER)
    return by_mode or folded(facts.get("oracle")) in ("true", "yes", "1")


def _recognise_tool(run: ForeignRun, table: RawTable) -> str | None:
    """Notes the quirks of the tool that wrote the file. Returns the benchmark that it states."""
    header, named, manifest = next(iter(table.headers), {}), set(table.headings), run.manifest
    if "benchmarkId" in header:
        return _agentos_bench(run, header, table.path)
    if "memory_provider" in header:
        return _amb(run, header, table)
    if "detailed_results" in header and "llm_score" not in named:
        run.format, metadata = "evermemos", _object(header, "metadata")
        run.judge_model = as_text(metadata.get("judge_model") or metadata.get("model"))
        if prompt := as_text(metadata.get("answer_prompt")):
            manifest.spec = {"reader_options": {"prompt": prompt}}
        return None
    # LongMemEval's own: hypotheses, with or without the verdicts of its judge script.
    bare = "hypothesis" in named and named.isdisjoint({"correct", "is_correct", "label", "score"})
    if "question_id" in named and (bare or "autoeval_label" in named):
        run.format = "longmemeval"
        return run.format
    return None


def _amb(run: ForeignRun, header: Mapping[str, Any], table: RawTable) -> str | None:
    """The Agent Memory Benchmark."""
    run.format, manifest = "amb", run.manifest
    run.locomo_labels = ("single-hop", "temporal", "multi-hop", "open-domain")
    manifest.name = as_text(header.get("run_name")) or ""
    # It writes a model as `provider:model`.
    manifest.reader, run.judge_model = (
        (as_text(header.get(key)) or "").split(":", 1)[-1] or None
        for key in ("answer_llm", "judge_llm")
    )
    manifest.spec = {"memory_options": {k: header[k] for k in ("mode", "oracle") if k in header}}
    times = (each.get("ingestion_time_ms") for each in table.headers)
    run.ingest_ms = sum(as_number(e, f"{table.path}, 'ingestion_time_ms'") or 0 for e in times)
    dataset = "-".join(filter(None, (as_text(header.get(key)) for key in ("dataset", "split"))))
    return "locomo" if "locomo" in dataset.lower() else dataset.lower() or None


def _agentos_bench(run: ForeignRun, header: Mapping[str, Any], path: Path) -> str | None:
    run.format, manifest, config = "agentos-bench", run.manifest, _object(header, "config")
    run.locomo_labels = ("single-hop", "multi-hop", "temporal", "open-domain")
    manifest.memory = as_text(header.get("vendor") or config.get("memoryMode"))
    manifest.name = " ".join(filter(None, [run.format, manifest.memory, manifest.reader]))
    not_settings = {"reader", "memoryMode", "concurrency", "maxUsd"}
    manifest.spec = {"memory_options": {k: v for k, v in config.items() if k not in not_settings}}
    manifest.latency_covers, manifest.cost_covers = "ingest, search and answer", "answering"
    if total := as_number(header.get("totalUsd"), f"{path}, 'totalUsd'"):
        note(f"The file's own total cost, judge included, is {dollars(total)}.")
    return as_text(header["benchmarkId"])
