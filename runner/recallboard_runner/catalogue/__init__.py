"""Adds the field's published results to a store, as published and under the `local` judge."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from recallboard_runner import say
from recallboard_runner.catalogue.sources import (
    Originals,
    Source,
    shipped_cases,
    shipped_facts,
    sources,
)
from recallboard_runner.importing import adding_to, evidence_records, is_stored, write_run
from recallboard_runner.importing.cases import ForeignCase
from recallboard_store.audit.labels import read_marks, save_marks
from recallboard_store.audit.probes import Probe, save_probes
from recallboard_store.display import count
from recallboard_store.errors import InputError
from recallboard_store.format.manifest import Manifest, case_set_hash, content_hash
from recallboard_store.format.names import renamed
from recallboard_store.format.records import CaseRecord
from recallboard_store.format.writer import slug
from recallboard_store.published import AS_PUBLISHED, ONE_JUDGE
from recallboard_store.store import Store, open_run

KNOWN_WRONG = ("specific", "vague")
# The LoCoMo audit wrote the known-wrong answers, and put them to this run's judge.
_PROBED_RUN = "Full context, step by step"
_ABOUT = {"study", "system", "setting", "run_by", "by_rival", "disputed", "judge", "note"}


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
    finder, added = Originals(originals, offline=offline), []
    causes: Counter[str] = Counter()
    with adding_to(opened):
        for source in sources():
            try:
                added += _add(opened, source, finder)
            except InputError as error:
                causes[error.cause] += 1
                added += _add(opened, source, None)
    for cause, number in causes.items():
        say(f"{count(number, 'run')} of {len(sources())} have scores but no answers. {cause}")
    if originals and causes.total() == len(sources()):
        raise InputError(f"No answers were loaded from {originals}. {next(iter(causes))}")
    return [each.run_id for each in added if each.parent_run]


def fetch_answers(
    store: Store, run: str, *, offline: bool = False, originals: Path | None = None
) -> str:
    """The id of the run with the answers, which replaces `run`. Raises if they cannot be had."""
    about = store.manifest(run)["published"] or {}
    named = (e for e in sources() if about.get("sha256") in (e.checksum, *e.files.values()))
    if (source := next(named, None)) is None:
        raise InputError(f"'{run}' is not a run of the catalogue, so it has no answers to fetch.")
    with adding_to(store):
        views = _add(store, source, Originals(originals, offline=offline))
    return views[0 if about["view"] == AS_PUBLISHED else -1].run_id


def lay_beside(store: Store, run: str) -> str:
    """The id of the run under the `local` judge, which grades it now unless it has before."""
    from recallboard_runner.rejudge import rejudge

    summary, judge_id = store.summary(run), shipped_facts()["judge_id"]
    name, benchmark = summary["name"], summary["benchmark"]
    whole = {each.benchmark: each for each in sources() if _is_rejudged(each) and not each.subset}
    if benchmark not in whole:
        raise InputError(f"'{name}' ran on {benchmark}; the catalogue has {', '.join(whole)}.")
    ours = _manifests(whole[benchmark], has_text=False)[0]
    if (summary["dataset_checksum"], summary["case_set"]) != (ours.dataset_checksum, ours.case_set):
        size = len(shipped_cases()[whole[benchmark].name]) // ours.repeats
        raise InputError(
            f"'{name}' does not have exactly the catalogue's {size:,} cases of the published "
            f"{benchmark} file, so it cannot be ranked with them. Rejudge it by `local`, and "
            "`recallboard compare` pairs the cases that it shares with any of them."
        )
    family = (e for e in store.summaries() if summary["run_id"] in (e["run_id"], e["parent_run"]))
    judged = next((each for each in family if each["judge_id"] == judge_id), None)
    return (judged or rejudge(summary["run_id"], "local", store))["run_id"]


def _add(store: Store, source: Source, finder: Originals | None) -> list[Manifest]:
    """With its text if there is a `finder`."""
    manifests = _manifests(source, has_text=finder is not None)
    if new := [each for each in manifests if not is_stored(store.path / each.run_id)]:
        repeats = finder.read(source) if finder else []
        read = [case for run in repeats for case in run.cases]
        evidence = evidence_records(read, repeats[0].dataset) if repeats else []
        for manifest in new:
            by_local = manifest.parent_run is not None
            write_run(store, manifest, _records(source, read, by_local), evidence)
            if source.name == _PROBED_RUN:
                _save_probes(store, manifest, "local" if by_local else "correct")
        _replace_older(store, source, manifests, bool(read))
    return manifests


def _replace_older(
    store: Store, source: Source, manifests: Sequence[Manifest], has_text: bool
) -> None:
    """They are archived, and hand on the user's labels and names."""
    current = {each.parent_run is None: each.run_id for each in manifests}
    names = renamed(store.path)
    # An earlier release stored each repeat as a run. Labels are of the first repeat's answers.
    checksums = [each[:8] for each in (source.checksum, *source.files.values())]
    for run_id in {*store.run_ids()} - {*current.values()}:
        if not run_id.startswith("published-") or run_id[-13:-5] not in checksums:
            continue
        older = open_run(store, run_id)
        newer = open_run(store, current[older.manifest.parent_run is None])
        if (marks := read_marks(older)) and run_id[-13:-5] in checksums[:2]:
            save_marks(newer, marks | read_marks(newer))
        if older.run_id in names:
            store.rename(newer.run_id, names[older.run_id])
        if (older.manifest.published or {}).get("has_text") and not has_text:
            say(f"The answers of '{older.manifest.name}' stay in the archived run {run_id}.")
        store.archive(run_id)


def _is_rejudged(source: Source) -> bool:
    return any(case["local"] is not None for case in shipped_cases()[source.name])


def _manifests(source: Source, *, has_text: bool) -> list[Manifest]:
    """As published, and under `local` if that can grade the benchmark."""
    facts = dict(shipped_facts()["runs"][source.name])
    findings = facts.pop("findings", {})
    about = source.model_dump(include=_ABOUT)
    about |= {"url": source.url, "sha256": source.checksum, "has_text": has_text}
    about["study_notes"] = [f"Not held equal: {each}" for each in source.unequal]

    def manifest(view: str, name: str, judge: str, judge_id: str, parent: str | None) -> Manifest:
        version = content_hash([judge_id, about, facts, findings, parent])[:4]
        stated = {"benchmark": source.benchmark, "memory": source.system, "reader": source.reader}
        return Manifest(
            run_id=f"published-{slug(name)}-{source.checksum[:8]}-{version}",
            name=name,
            origin="imported",
            parent_run=parent,
            case_set=case_set_hash(case["case_id"] for case in shipped_cases()[source.name]),
            memory=source.system,
            judge_id=judge_id,
            spend_visible=False,
            repeats=len(source.files) if source.repeats else 1,
            spec={key: value for key, value in stated.items() if value} | {"judge": judge},
            command="recallboard catalogue",
            published=about | {"view": view},
            text_findings=[] if has_text else findings.get(view, []),
            **source.model_dump(include={"benchmark", "subset", "reader", "sees_gold"}),
            **facts,
        )

    # Publishers word the prompt in ways of their own, so one model is not one judge.
    name, judge_id = f"{source.name} (as published)", f"{source.judge}@{source.run_by}"
    theirs = manifest(AS_PUBLISHED, name, source.judge, judge_id, None)
    ours = manifest(ONE_JUDGE, source.name, "local", shipped_facts()["judge_id"], theirs.run_id)
    return [theirs, ours] if _is_rejudged(source) else [theirs]


def _records(source: Source, cases: Sequence[ForeignCase], by_local: bool) -> Iterator[CaseRecord]:
    read = {(case.record.case_id, case.record.repeat): case.record for case in cases}
    for case in shipped_cases()[source.name]:
        fields = {key: value for key, value in case.items() if key != "local"}
        if by_local:
            fields |= {"correct": case["local"], "judge_reply": None, "verdicts": None}
            fields |= {"status": "unsupported"} if case["local"] is None else {}
        key = case["case_id"], case["repeat"]
        yield replace(read[key], **fields) if read else CaseRecord(**fields)


def _save_probes(store: Store, manifest: Manifest, verdict: str) -> None:
    """So that the leaderboard shows how often the judge accepts a wrong answer."""
    probes = []
    for kind in KNOWN_WRONG:
        for case in shipped_cases()[kind]:
            if (accepted := case[verdict]) is not None:
                about = {key: case[key] for key in ("case_id", "category")}
                probes.append(Probe(**about, kind=kind, answer=None, accepted=accepted))
    save_probes(open_run(store, manifest.run_id), probes, source="the LoCoMo audit's wrong answers")
