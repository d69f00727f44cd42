"""Imports another tool's per-case results as a run, or as probes of a run's judge."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock

from recallboard_runner import say
from recallboard_runner.contracts import Session
from recallboard_runner.contracts.benchmark import Case, History
from recallboard_runner.importing.cases import ForeignCase, settle
from recallboard_runner.importing.dataset import Dataset
from recallboard_runner.importing.headings import is_retrieval
from recallboard_runner.importing.joining import missing_cases, subset_label
from recallboard_runner.importing.reading import ImportRequest as ImportRequest
from recallboard_runner.importing.reading import Results, read_results
from recallboard_runner.importing.retrieval import score_retrieval
from recallboard_runner.plugins.loading import is_reference
from recallboard_store.audit.probes import Probe, save_probes
from recallboard_store.display import count
from recallboard_store.errors import InputError
from recallboard_store.format.disk import create_store, writing_to
from recallboard_store.format.journal import encode
from recallboard_store.format.manifest import MANIFEST_FILE, Manifest, case_set_hash, content_hash
from recallboard_store.format.records import CaseRecord, EvidenceItem, EvidenceRecord
from recallboard_store.format.writer import RunWriter
from recallboard_store.metrics.figures import whole
from recallboard_store.results import Summary
from recallboard_store.store import Store, open_run

_SUFFIXES = re.compile(r"(\.(gz|jsonl?|ndjson|csv|tsv|txt|xlsx|parquet))+$", re.IGNORECASE)
_LONGEST_NAME = 200
_OF_A_PROBE = ("question", "gold", "answer", "judge_reply", "verdicts", "error")
_SHOWN = ("case_id", "category", "question", "gold", "answer", "correct")


def import_results(
    path: str | Path,
    store: str | Path | None = None,
    *,
    benchmark: str | None = None,
    data: str | Path | None = None,
    name: str | None = None,
    judge_id: str | None = None,
    columns: Mapping[str, str] | None = None,
    all_categories: bool = False,
    reader: str | None = None,
    time_unit: str | None = None,
    correct_values: Sequence[str] = (),
) -> Summary:
    """Import another tool's per-case results as a run, as `recallboard import` does."""
    opened, dataset = Store(store), Path(data) if data else None
    request = ImportRequest(
        *(Path(path).expanduser(), benchmark, dataset, name, judge_id, columns or {}),
        *(all_categories, reader, time_unit, correct_values),
    )
    return opened.summary(import_run(opened, request))


def preview(request: ImportRequest) -> tuple[dict[str, Any], Results, Manifest]:
    """What an import would store, and what it took each column for. Nothing is written."""
    if request.name is not None and not 0 < len(request.name.strip()) <= _LONGEST_NAME:
        raise InputError(f"The run's name must have 1 to {_LONGEST_NAME} characters.")
    results = read_results(request)
    manifest = _manifest(results, request)
    records = results.run.records
    correct = sum(bool(record.correct) for record in records) / manifest.repeats
    shown = {
        "benchmark": results.benchmark,
        "name": manifest.name,
        "n": len(records) // manifest.repeats,
        "histories": len({record.history_id for record in records}),
        "correct": whole(correct) if manifest.has_verdicts else None,
        **results.layout,
        "rows": [{key: getattr(each, key) for key in _SHOWN} for each in records[:5]],
        "latency_covers": results.run.latency_covers,
        "cost_covers": results.run.cost_covers,
        "notes": manifest.warnings,
    }
    return shown, results, manifest


def import_run(
    store: Store, request: ImportRequest, show: Callable[[dict[str, Any]], None] | None = None
) -> str:
    """The run's id. The same results are one run, whatever the file or the run is called."""
    shown, results, manifest = preview(request)
    if show:
        show(shown)
    run, dataset = results.run, results.dataset
    stated = [run.memory, run.reader, run.settings, request.judge_id or run.judge_id]
    identity = content_hash([results.fingerprint, results.benchmark, stated])[:10]
    joined = [dataset and dataset.checksum, manifest.case_set]
    joined_to = f"-{content_hash(joined)[:4]}" if dataset or request.all_categories else ""
    manifest.run_id = f"import-{slug(manifest.name)}-{identity}{joined_to}"
    with writing_to(store.path):
        create_store(store.path)
        with FileLock(store.path / ".import.lock"):
            earlier = _earlier_imports(store, identity)
            alike = [each for each in earlier if each.run_id.endswith(identity + joined_to)]
            if kept := alike if request.data or request.all_categories else earlier:
                manifest = max(kept, key=lambda each: each.created_at)
                say(f"These results are already in the store, as '{manifest.name}'.")
            else:
                write_run(store, manifest, run.records, evidence_records(run.cases, dataset))
                if earlier:
                    say("This replaces the import of the same results, which is now archived.")
            for each in earlier:
                store.archive(each.run_id, each is not manifest)
    return manifest.run_id


def import_probes(store: Store, request: ImportRequest, run: str, kind: str | None = None) -> str:
    """The file's answers are known to be wrong, and `run`'s judge gave its verdicts."""
    target = open_run(store, run)
    judge_id, benchmark = target.manifest.judge_id, target.manifest.benchmark
    # A stored run may name a Python file, which is never run unasked.
    probed = read_results(request, None if is_reference(benchmark) else benchmark).run
    if (stated := request.judge_id or probed.judge_id) and judge_id and stated != judge_id:
        raise InputError(
            f"{request.path} was judged by {stated}, and run {run} by {judge_id}. Probes speak "
            f"only for their own judge. If it is the same one, give --judge-id '{judge_id}'."
        )
    records = probed.records
    if not settle(records)[1]:
        raise InputError(
            f"{request.path} has no verdicts. `recallboard probe-judge` writes and judges probes."
        )
    cases = target.cases()
    categories = dict(zip(cases["case_id"], cases["category"], strict=True))
    if not any(record.case_id in categories for record in records):
        raise InputError(f"{request.path} has no case in common with run {run}. Check --probe-of.")
    probes = [
        Probe(
            case_id=record.case_id,
            category=categories.get(record.case_id, record.category),
            kind=kind or _stem(request.path),
            accepted=record.correct,
            **{name: getattr(record, name) for name in _OF_A_PROBE},
        )
        for record in records
    ]
    save_probes(target, probes, source=request.path.name)
    return target.run_id


def _manifest(results: Results, request: ImportRequest) -> Manifest:
    run, benchmark, dataset = results.run, results.benchmark, results.dataset
    records = run.records
    ids = {record.case_id for record in records}
    subset, top_k = subset_label(ids, benchmark, dataset), None
    only_retrieval = is_retrieval(results.layout["columns"])
    if only_retrieval:
        top_k, users_only = score_retrieval(run, dataset)
        subset = "; ".join(filter(None, [subset, "the user's turns only" * users_only])) or None
    primary, has_verdicts = ("recall", False) if top_k else settle(records, only_retrieval)
    judged = not only_retrieval and (has_verdicts or primary == "score")
    warnings = list(run.warnings)
    if not judged and not only_retrieval:
        first = "" if any(record.gold for record in records) else "Import it with --data; then "
        warnings.append(
            "Found no verdicts. If a column holds them, name it with --column correct=HEADING. "
            f"{first}`recallboard rejudge` grades the answers."
        )
    checksum = dataset.checksum if dataset else None
    stated = {"memory": run.memory, "reader": run.reader, "judge": run.judge_model}
    return Manifest(
        name=request.name or (run.name or _stem(request.path))[:_LONGEST_NAME],
        origin="imported",
        benchmark=benchmark,
        synthetic=bool(dataset and dataset.benchmark.synthetic),
        dataset_checksum=checksum,
        packed_checksum=dataset.packed_checksum if dataset else None,
        dataset_release=dataset.benchmark.releases.get(checksum or "") if dataset else None,
        case_set=case_set_hash(ids),
        subset=subset,
        missing_cases=missing_cases(ids, dataset),
        duplicated_cases=run.duplicated,
        top_k=top_k,
        memory=run.memory,
        reader=run.reader,
        judge_id=(request.judge_id or run.judge_id) if judged else None,
        primary=primary,
        has_verdicts=has_verdicts,
        repeats=len(records) // len(ids),
        spend_visible=False,
        latency_covers=run.latency_covers,
        cost_covers=run.cost_covers,
        spec={"benchmark": benchmark} | {k: v for k, v in stated.items() if v} | run.settings,
        command=_command(request, benchmark),
        warnings=_brief(warnings, request.path),
    )


def _brief(notes: Sequence[str], path: Path) -> list[str]:
    """One note of each kind, naming files without the folders that they lie in."""
    kinds: dict[str, list[str]] = {}
    for note in dict.fromkeys(notes):
        note = note.replace(f"{path.parent}{os.sep}", "") if path.parent.name else note
        kinds.setdefault(re.sub(r"'[^']*'|\(.*\)|\S*[\d/]\S*|s\b", "", note), []).append(note)
    return [
        f"{first} The same holds in {count(len(others), 'more place')}." if others else first
        for first, *others in kinds.values()
    ]


def _command(request: ImportRequest, benchmark: str) -> str:
    options = [
        ("--benchmark", benchmark),
        ("--data", request.data and request.data.name),
        ("--name", request.name),
        ("--judge-id", request.judge_id),
        ("--reader", request.reader),
        ("--time-unit", request.time_unit),
        *(("--correct-value", value) for value in request.correct_values),
        *(("--column", f"{name}={heading}") for name, heading in request.columns.items()),
    ]
    given = [word for flag, value in options if value for word in (flag, value)]
    given += ["--all-categories"] if request.all_categories else []
    return shlex.join(["recallboard", "import", request.path.name, *given])


def _earlier_imports(store: Store, identity: str) -> list[Manifest]:
    found = []
    for folder in store.path.glob(f"import-*-{identity}*/"):
        manifest = Manifest.load(folder) if (folder / MANIFEST_FILE).exists() else None
        if manifest and manifest.status == "complete":
            found.append(manifest)
        else:
            shutil.rmtree(folder)  # An import that was killed. It is about to be written again.
    return found


def slug(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:48].strip("-") or "run"


def _stem(path: Path) -> str:
    name = path.absolute().resolve().name if path.is_dir() else path.name
    return _SUFFIXES.sub("", name) or name


def write_run(
    store: Store, manifest: Manifest, records: list[CaseRecord], evidence: list[EvidenceRecord]
) -> None:
    with RunWriter.create(store.path, manifest, records) as writer:
        writer.journal.append("evidence", *evidence)
        writer.finish()


def evidence_records(cases: Sequence[ForeignCase], dataset: Dataset | None) -> list[EvidenceRecord]:
    gold: dict[str, EvidenceRecord] = {}
    if dataset and dataset.checksum:
        wanted = {case.record.case_id for case in cases} & dataset.cases.keys()
        for history in dataset.read():
            gold |= {each.case_id: each for each in _gold_of(history) if each.case_id in wanted}
            if len(gold) == len(wanted):
                break
    return [
        replace(
            gold.get(case.record.case_id) or EvidenceRecord(case_id=case.record.case_id),
            repeat=case.record.repeat,
            recalled=case.recalled,
        )
        for case in cases
        if case.recalled or case.record.case_id in gold
    ]


def _gold_of(history: History) -> Iterator[EvidenceRecord]:
    sessions = (step for step in history.steps if isinstance(step, Session))
    turns = {turn.id: (turn, session.date) for session in sessions for turn in session.turns}
    for case in history.steps:
        if isinstance(case, Case):
            evidence = [
                EvidenceItem(text=turn.line, turn_ids=[turn.id], date=_iso(date), gold=True)
                for turn, date in (
                    turns[e] for e in dict.fromkeys(case.gold.turn_ids) if e in turns
                )
            ]
            yield EvidenceRecord(
                case_id=case.id,
                question_date=_iso(case.query.date),
                gold_evidence=evidence,
                gold_details=encode(dict(case.gold.details)).decode()
                if case.gold.details
                else None,
            )


def _iso(date: datetime | None) -> str | None:
    return date.isoformat() if date else None
