"""Imports a results file as a run, or as probes of a run's judge."""

import re
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from recallboard_runner.benchmarks.inventory import gold_sessions, session_of_turns
from recallboard_runner.contracts import Session
from recallboard_runner.contracts.benchmark import Case, History
from recallboard_runner.importing.cases import ForeignCase, ForeignRun, settle
from recallboard_runner.importing.dataset import Dataset
from recallboard_runner.importing.joining import missing_cases, subset_label
from recallboard_runner.importing.reading import ImportRequest as ImportRequest
from recallboard_runner.importing.reading import Results, read_results
from recallboard_runner.notices import say
from recallboard_store.audit.probes import Probe, save_probes
from recallboard_store.errors import InputError, Remedy, Setting
from recallboard_store.format.disk import writing_to
from recallboard_store.format.journal import encode
from recallboard_store.format.manifest import MANIFEST_FILE, Manifest, case_set_hash, content_hash
from recallboard_store.format.records import CaseRecord, EvidenceItem, EvidenceRecord
from recallboard_store.format.writer import RunWriter
from recallboard_store.metrics.figures import whole
from recallboard_store.metrics.retrieval import gold_ranks
from recallboard_store.results import Summary
from recallboard_store.store import Store, open_run

_NUMBERED_SESSION = re.compile(r"(?:session|sess|s|d)[\W_]?(\d+)", re.IGNORECASE)


def score_retrieval(run: ForeignRun, dataset: Dataset | None) -> int | None:
    """The depth of the rankings. None if they cannot be scored here, and the file's recall is."""
    listed = [case for case in run.cases if case.retrieved_ids]
    if listed and dataset and dataset.checksum and _rank(run.cases, dataset):
        for case in run.cases:
            if case.stated_recall is not None:
                case.record.metrics["published_recall"] = case.stated_recall
        return max(len(case.retrieved_ids) for case in listed)
    if all(case.stated_recall is None for case in run.cases):
        raise InputError(
            f"{run.cases[0].place}: the retrieved ids name no turn or session of a dataset.",
            remedy=Remedy("Give the dataset that they belong to with {}.", Setting("data", "PATH")),
        )
    run.warnings.append("A result of retrieval alone: the score is the file's own recall.")
    for case in run.cases:
        case.record.score = case.stated_recall
    return None


def _rank(cases: Sequence[ForeignCase], dataset: Dataset) -> bool:
    """False, with nothing changed, unless most ids are the dataset's turns or sessions."""
    by_id: dict[str, list[ForeignCase]] = {}
    for case in cases:
        by_id.setdefault(case.record.case_id, []).append(case)
    found = []
    for history in dataset.read():
        session_of = session_of_turns(history)
        names = _session_names(list(dict.fromkeys(session_of.values())))
        for step in history.steps:
            if isinstance(step, Case):
                found += [(case, step, session_of, names) for case in by_id.get(step.id, ())]
    fitting = sum(
        each in session_of or _plain(each) in names
        for case, _, session_of, names in found
        for each in case.retrieved_ids
    )
    if 2 * fitting <= sum(len(case.retrieved_ids) for case in cases):
        return False
    for case, step, session_of, names in found:
        record, ids = case.record, case.retrieved_ids
        sessions = [session_of.get(each) or names.get(_plain(each), each) for each in ids]
        wanted = gold_sessions(step.gold, session_of)
        turns = [each for each in ids if each in session_of]
        record.recalled, record.turns_returned = len(ids), len(set(turns))
        record.session_only = len(ids) - len(turns) if not turns else 0
        record.gold_turns, record.gold_sessions = len(set(step.gold.turn_ids)), len(wanted)
        record.turn_ranks = gold_ranks(ids, step.gold.turn_ids)
        record.session_ranks = gold_ranks(sessions, wanted)
        case.recalled = [
            EvidenceItem(text=each, turn_ids=[each], gold=each in step.gold.turn_ids)
            if each in session_of
            else EvidenceItem(text=each, session_ids=[session])
            for each, session in zip(ids, sessions, strict=True)
        ]
    return True


def _session_names(sessions: Sequence[str]) -> dict[str, str]:
    """Our sessions by what other tools call them. LongMemEval's ids gain `#position` here."""
    return {_plain(each.partition("#")[0]): each for each in reversed(sessions)}


def _plain(name: str) -> str:
    numbered = _NUMBERED_SESSION.fullmatch(name)
    return f"session {int(numbered[1])}" if numbered else name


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
            cited = (turns[each] for each in dict.fromkeys(case.gold.turn_ids) if each in turns)
            details = dict(case.gold.details)
            yield EvidenceRecord(
                case_id=case.id,
                question_date=case.query.date.isoformat() if case.query.date else None,
                gold_evidence=[
                    EvidenceItem(
                        text=turn.line,
                        turn_ids=[turn.id],
                        date=date.isoformat() if date else None,
                        gold=True,
                    )
                    for turn, date in cited
                ],
                gold_details=encode(details).decode() if details else None,
            )


_SUFFIXES = re.compile(r"(\.(gz|jsonl?|ndjson|csv|tsv|txt|xlsx|parquet))+$", re.IGNORECASE)
_LONGEST_NAME = 200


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
) -> Summary:
    """Import another tool's per-case results as a run, as `recallboard import` does."""
    opened, dataset = Store(store), Path(data) if data else None
    request = ImportRequest(
        Path(path).expanduser(), benchmark, dataset, name, judge_id, columns or {}, all_categories
    )
    return opened.summary(import_run(opened, request))


def preview(request: ImportRequest) -> tuple[dict[str, Any], Results, Manifest]:
    """What an import would store, and what it took each column for. Nothing is written."""
    if request.name is not None and not 0 < len(request.name.strip()) <= _LONGEST_NAME:
        raise InputError(f"The run's name must have 1 to {_LONGEST_NAME} characters.")
    results = read_results(request)
    manifest = _manifest(results, request)
    records = [case.record for case in results.run.cases]
    correct = sum(bool(record.correct) for record in records) / manifest.repeats
    shown = {
        "benchmark": results.benchmark,
        "name": manifest.name,
        "n": len(records) // manifest.repeats,
        "histories": len({record.history_id for record in records}),
        "correct": whole(correct) if manifest.has_verdicts else None,
        **vars(results.layout),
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
        store.path.mkdir(parents=True, exist_ok=True)
        with FileLock(store.path / ".import.lock"):
            earlier = _earlier_imports(store, identity)
            alike = [each for each in earlier if each.run_id.endswith(identity + joined_to)]
            if kept := alike if request.data or request.all_categories else earlier:
                manifest = max(kept, key=lambda each: each.created_at)
                say(f"These results are already in the store, as '{manifest.name}'.")
            else:
                records = [case.record for case in run.cases]
                write_run(store, manifest, records, evidence_records(run.cases, dataset))
                if earlier:
                    say("This replaces the import of the same results, which is now archived.")
            for each in earlier:
                store.archive(each.run_id, each is not manifest)
    return manifest.run_id


def import_probes(store: Store, request: ImportRequest, run: str, kind: str | None = None) -> str:
    """The file's answers are known to be wrong, and `run`'s judge gave its verdicts."""
    target = open_run(store, run)
    judge_id, benchmark = target.manifest.judge_id, target.manifest.benchmark
    probed = read_results(request, benchmark).run
    if (stated := request.judge_id or probed.judge_id) and judge_id and stated != judge_id:
        raise InputError(
            f"{request.path} was judged by {stated}, and run {run} by {judge_id}. Probes speak "
            f"only for their own judge. If it is the same one, give --judge-id '{judge_id}'."
        )
    records = [case.record for case in probed.cases]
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
            answer=record.answer,
            accepted=record.correct,
            question=record.question,
            gold=record.gold,
            judge_reply=record.judge_reply,
            verdicts=record.verdicts,
            error=record.error,
        )
        for record in records
    ]
    save_probes(target, probes, source=request.path.name)
    return target.run_id


def _manifest(results: Results, request: ImportRequest) -> Manifest:
    run, benchmark, dataset = results.run, results.benchmark, results.dataset
    only_retrieval = not any(map(results.layout.columns.get, ("correct", "score", "answer")))
    top_k = score_retrieval(run, dataset) if only_retrieval else None
    records = [case.record for case in run.cases]
    ids = {record.case_id for record in records}
    primary, has_verdicts = settle(records)
    judged = has_verdicts or primary == "score"
    if only_retrieval:
        primary, has_verdicts = "recall" if top_k else "score", False
    warnings = list(run.warnings)
    if isinstance(run.stated_cases, int) and run.stated_cases not in (len(ids), results.rows):
        warnings.append(f"The file counts {run.stated_cases:,} cases, but holds {len(ids):,}.")
    if not judged and not only_retrieval:
        first = "" if any(record.gold for record in records) else "Import it with --data; then "
        warnings.append(f"The file has no verdicts. {first}`recallboard rejudge` grades it.")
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
        subset=subset_label(ids, benchmark, dataset),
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
        spec={"benchmark": benchmark} | {k: v for k, v in stated.items() if v} | run.settings,
        command=_command(request, benchmark),
        warnings=warnings,
    )


def _command(request: ImportRequest, benchmark: str) -> str:
    options = [
        ("--benchmark", benchmark),
        ("--data", request.data and request.data.name),
        ("--name", request.name),
        ("--judge-id", request.judge_id),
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
