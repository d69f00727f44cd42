"""Imports another tool's per-case results as a run, or as probes of a run's judge."""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from recallboard_runner import say
from recallboard_runner.importing.cases import ForeignCase, ForeignRun
from recallboard_runner.importing.dataset import Dataset
from recallboard_runner.importing.reading import ImportRequest as ImportRequest
from recallboard_runner.importing.reading import read_results
from recallboard_runner.importing.rows import stem
from recallboard_runner.plugins.loading import is_reference
from recallboard_store.audit.probes import Probe, save_probes
from recallboard_store.errors import InputError
from recallboard_store.format.disk import create_store, writing_to
from recallboard_store.format.manifest import MANIFEST_FILE, Manifest, content_hash
from recallboard_store.format.records import CaseRecord, EvidenceRecord
from recallboard_store.format.writer import RunWriter, slug
from recallboard_store.metrics.figures import whole
from recallboard_store.results import Summary
from recallboard_store.store import Store, open_run

_OF_A_PROBE = ("case_id", "question", "gold", "answer", "judge_reply", "verdicts", "error")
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
    request = ImportRequest(
        Path(path).expanduser(),
        benchmark=benchmark,
        data=Path(data) if data else None,
        name=name,
        judge_id=judge_id,
        columns=columns or {},
        all_categories=all_categories,
        reader=reader,
        time_unit=time_unit,
        correct_values=correct_values,
    )
    opened = Store(store)
    return opened.summary(import_run(opened, request))


def preview(run: ForeignRun) -> dict[str, Any]:
    """What an import would store, and what it took each column for."""
    manifest, records = run.manifest, run.records
    correct = sum(bool(record.correct) for record in records) / manifest.repeats
    return {
        **manifest.model_dump(include={"benchmark", "name", "latency_covers", "cost_covers"}),
        "n": len(records) // manifest.repeats,
        "histories": len({record.history_id for record in records}),
        "correct": whole(correct) if manifest.has_verdicts else None,
        **run.layout,
        "rows": [{key: getattr(each, key) for key in _SHOWN} for each in records[:5]],
        "notes": manifest.warnings,
    }


def import_run(store: Store, request: ImportRequest) -> str:
    """The run's id. The same results are one run, whatever the file or the run is called."""
    run = read_results(request)
    taken = ", ".join(f"{name}={heading}" for name, heading in run.columns.items())
    say(f"Columns: {taken}. --column FIELD=HEADING overrules any of them.")
    manifest, ending = run.manifest, run.identity
    if run.dataset or request.all_categories:
        ending += f"-{content_hash([manifest.dataset_checksum, manifest.case_set])[:4]}"
    manifest.run_id = f"import-{slug(manifest.name)}-{ending}"

    def will_do(earlier: Manifest) -> bool:
        """Without options, one that was joined to a dataset will do, if it counts the same rows."""
        usual = not (request.all_categories or "--all-categories" in (earlier.command or ""))
        return earlier.run_id.endswith(ending) or (usual and not request.data)

    with adding_to(store):
        folders = store.path.glob(f"import-*-{run.identity}*/")
        earlier = [Manifest.load(each) for each in folders if is_stored(each)]
        if kept := list(filter(will_do, earlier)):
            manifest = max(kept, key=lambda each: each.created_at)
            say(f"These results are already in the store, as '{manifest.name}'.")
        else:
            write_run(store, manifest, run.records, evidence_records(run.cases, run.dataset))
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
    probed = read_results(request, None if is_reference(benchmark) else benchmark)
    if (stated := probed.manifest.judge_id) and judge_id and stated != judge_id:
        raise InputError(
            f"{request.path} was judged by {stated}, and run {run} by {judge_id}. Probes speak "
            f"only for their own judge. If it is the same one, give --judge-id '{judge_id}'."
        )
    if not probed.manifest.has_verdicts:
        raise InputError(
            f"{request.path} has no verdicts. `recallboard probe-judge` writes and judges probes."
        )
    cases = target.cases()
    categories = dict(zip(cases["case_id"], cases["category"], strict=True))
    if not any(record.case_id in categories for record in probed.records):
        raise InputError(f"{request.path} has no case in common with run {run}. Check --probe-of.")
    probes = [
        Probe(
            category=categories.get(record.case_id, record.category),
            kind=kind or stem(request.path),
            accepted=record.correct,
            **{name: getattr(record, name) for name in _OF_A_PROBE},
        )
        for record in probed.records
    ]
    save_probes(target, probes, source=request.path.name)
    return target.run_id


@contextmanager
def adding_to(store: Store) -> Iterator[None]:
    with writing_to(store.path):
        create_store(store.path)
        with FileLock(store.path / ".import.lock"):
            yield


def is_stored(folder: Path) -> bool:
    """What a kill left half written is removed, so that it can be written again."""
    if (folder / MANIFEST_FILE).exists() and Manifest.load(folder).status == "complete":
        return True
    shutil.rmtree(folder, ignore_errors=True)
    return False


def write_run(
    store: Store, manifest: Manifest, records: Iterable[CaseRecord], evidence: list[EvidenceRecord]
) -> None:
    with RunWriter.create(store.path, manifest, records) as writer:
        writer.journal.append("evidence", *evidence)
        writer.finish()


def evidence_records(cases: Sequence[ForeignCase], dataset: Dataset | None) -> list[EvidenceRecord]:
    gold = dataset.evidence({case.record.case_id for case in cases}) if dataset else {}
    records = []
    for case in cases:
        case_id, repeat = case.record.case_id, case.record.repeat
        if case.recalled or case_id in gold:
            known = gold.get(case_id) or EvidenceRecord(case_id=case_id)
            records.append(replace(known, repeat=repeat, recalled=case.recalled))
    return records
