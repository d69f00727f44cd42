"""Adds the field's published results to a store, as published and under the `local` judge."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path

from filelock import FileLock

from recallboard_runner import say
from recallboard_runner.catalogue.sources import Originals, Source, shipped_verdicts, sources
from recallboard_runner.importing import evidence_records, slug, write_run
from recallboard_runner.importing.reading import Results
from recallboard_runner.plugins.components import load_benchmark
from recallboard_runner.rejudge import rejudge
from recallboard_store.audit.probes import Probe, save_probes
from recallboard_store.errors import InputError
from recallboard_store.format.disk import writing_to
from recallboard_store.format.manifest import MANIFEST_FILE, Manifest, case_set_hash, content_hash
from recallboard_store.format.records import CaseRecord
from recallboard_store.published import AS_PUBLISHED, ONE_JUDGE
from recallboard_store.store import Store, open_run


def add_catalogue(
    store: Store | str | PathLike[str] | None = None,
    *,
    offline: bool = False,
    originals: str | PathLike[str] | None = None,
) -> list[str]:
    """Add the published runs that the store lacks. Returns the ids of those judged by `local`.

    A run has its questions and answers if its publisher's files can be had: from the cache, from
    the folder `originals`, or from the network unless `offline`.
    """
    opened = store if isinstance(store, Store) else Store(store)
    download = not (offline or os.environ.get("RECALLBOARD_OFFLINE"))
    finder = Originals(Path(originals).expanduser() if originals else None, download=download)
    with writing_to(opened.path):
        opened.path.mkdir(parents=True, exist_ok=True)
        with FileLock(opened.path / ".import.lock"):
            return [_add(opened, source, finder) for source in sources()]


def _add(store: Store, source: Source, finder: Originals) -> str:
    """A run with its text replaces the one without, which is archived."""
    manifests = _manifests(source, has_text=True)
    results = None
    if not all(_is_stored(store, each) for each in manifests):
        results = finder.read(source)
        manifests = _manifests(source, has_text=results is not None)
    if new := [each for each in manifests if not _is_stored(store, each)]:
        say(f"Adding {source.name}{' with its answers' if results else ''}")
        evidence = evidence_records(results.run.cases, results.dataset) if results else []
        for manifest in new:
            shutil.rmtree(store.path / manifest.run_id, ignore_errors=True)  # Left by a kill.
            by_local = manifest.parent_run is not None
            write_run(store, manifest, list(_records(source, results, by_local)), evidence)
            if by_local and source == sources()[0]:
                _save_probes(store, manifest)
        for older in store.path.glob(f"published-*-{source.checksum[:8]}-*/{MANIFEST_FILE}"):
            if older.parent.name not in {each.run_id for each in manifests}:
                store.archive(older.parent.name)
    return manifests[1].run_id


def _is_stored(store: Store, manifest: Manifest) -> bool:
    folder = store.path / manifest.run_id
    return (folder / MANIFEST_FILE).exists() and Manifest.load(folder).status == "complete"


def _manifests(source: Source, *, has_text: bool) -> tuple[Manifest, Manifest]:
    """As published, and under the one judge."""
    shipped = shipped_verdicts()
    checksum = shipped.checksums[source.benchmark]
    about = source.model_dump(include={"system", "run_by", "by_rival", "judge", "note"})
    about |= {"url": source.url, "sha256": source.checksum, "has_text": has_text}

    def manifest(view: str, name: str, judge: str, judge_id: str, parent: str | None) -> Manifest:
        version = content_hash([judge_id, has_text])[:4]
        stated = {"benchmark": source.benchmark, "memory": source.system, "reader": source.reader}
        return Manifest(
            run_id=f"published-{slug(name)}-{source.checksum[:8]}-{version}",
            name=name,
            origin="imported",
            parent_run=parent,
            benchmark=source.benchmark,
            dataset_checksum=checksum,
            dataset_release=load_benchmark(source.benchmark).releases[checksum],
            case_set=case_set_hash(case.id for case in shipped.cases[source.benchmark]),
            memory=source.system,
            reader=source.reader,
            judge_id=judge_id,
            spend_visible=False,
            spec={key: value for key, value in stated.items() if value} | {"judge": judge},
            command="recallboard catalogue",
            published=about | {"view": view},
        )

    # Publishers word the prompt in ways of their own, so one model is not one judge.
    their_judge = f"{source.judge}@{source.run_by}"
    theirs = manifest(
        AS_PUBLISHED, f"{source.name} (as published)", source.judge, their_judge, None
    )
    return theirs, manifest(ONE_JUDGE, source.name, "local", shipped.judge_id, theirs.run_id)


def _records(source: Source, results: Results | None, by_local: bool) -> Iterator[CaseRecord]:
    shipped = shipped_verdicts()
    read = {case.record.case_id: case.record for case in results.run.cases} if results else {}
    cases = shipped.cases[source.benchmark]
    for case, marks in zip(cases, shipped.marks(source.checksum), strict=True):
        record = read.get(case.id) or CaseRecord(
            case_id=case.id,
            history_id=case.history_id,
            category=case.category,
            unanswerable=case.unanswerable,
            status="ok",
        )
        record = replace(record, correct=marks.published, abstained=marks.abstained)
        if by_local:
            record = replace(record, correct=marks.local, judge_reply=None, verdicts=None)
        yield record


def _save_probes(store: Store, manifest: Manifest) -> None:
    """So that the leaderboard shows how often `local` accepts a wrong answer."""
    shipped = shipped_verdicts()
    probes = [
        Probe(case_id=case.id, category=case.category, kind=kind, answer=None, accepted=mark == "1")
        for kind, marks in shipped.probes.items()
        for case, mark in zip(shipped.cases[manifest.benchmark], marks, strict=True)
        if mark != "-"
    ]
    save_probes(open_run(store, manifest.run_id), probes, source="the LoCoMo audit's wrong answers")


def lay_beside(store: Store, run: str) -> str:
    """The id of the run under the `local` judge, which grades it now unless it has before."""
    shipped, summary = shipped_verdicts(), store.summary(run)
    name, benchmark = summary["name"], summary["benchmark"]
    if benchmark not in shipped.cases:
        raise InputError(
            f"'{name}' ran on {benchmark}; the catalogue has {', '.join(shipped.cases)}."
        )
    cases = shipped.cases[benchmark]
    if (summary["dataset_checksum"], summary["case_set"]) != (
        shipped.checksums[benchmark],
        case_set_hash(case.id for case in cases),
    ):
        raise InputError(
            f"'{name}' does not have exactly the catalogue's {len(cases):,} cases of the published "
            f"{benchmark} file, so it cannot be ranked with them. Rejudge it by `local`, and "
            "`recallboard compare` pairs the cases that it shares with any of them."
        )
    family = (e for e in store.summaries() if summary["run_id"] in (e["run_id"], e["parent_run"]))
    judged = next((each for each in family if each["judge_id"] == shipped.judge_id), None)
    return (judged or rejudge(summary["run_id"], "local", store))["run_id"]
