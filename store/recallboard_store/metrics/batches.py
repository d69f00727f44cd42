"""Reads the totals of many runs at once: one query for each batch of runs with the same view."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from recallboard_store import facts
from recallboard_store.audit import inspection
from recallboard_store.audit.annotations import Annotations
from recallboard_store.errors import StoreError
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.metrics.figures import TIMES, figure_slices
from recallboard_store.metrics.spending import Stage, ledgers
from recallboard_store.slices import Slice, cases_where, numbers, rows_where, slices
from recallboard_store.view import Source, View, among, literal

_RUNS_A_QUERY = 100
_MOST_THREADS = 8
# Up to this many runs without checksums in their manifests are read through Arrow, which checks
# every page but is several times slower.
_MOST_CHECKED = 20

_SUMS = {
    "with_facts": "count(evidence_length)",
    "with_own_metrics": rows_where("cardinality(metrics) > 0 OR cardinality(tags) > 0"),
    # Before `session_only` was stored, a session's id stood for all of its turns.
    "turns_by_session": rows_where(
        "session_only IS NULL AND turns_returned > 1 AND turns_returned <> recalled"
    ),
}
_MESSAGES = {"messages": "list(coalesce(error, '')) FILTER (status = 'error')"}
# The whole part stands for an answer to a question, and a half is added if it was accepted.
_VERDICTS = numbers("(hash(question, gold, trim(answer)) >> 16) + correct::DOUBLE / 2")


class Reading(NamedTuple):
    """What is asked of the runs."""

    # Leaves out what no table of runs shows, which is most of the work.
    brief: bool = False
    # Ranks recall at session level, whatever the memory cites.
    by_session: bool = False
    # Only the cases of these categories and levels.
    categories: Collection[str] = ()


class Read(NamedTuple):
    """One run's totals."""

    run: StoredRun
    annotations: Annotations
    bad_keys: frozenset[str]
    # In parts by category. Cases that were not asked for belong to no part.
    cases: Slice
    by_repeat: Slice | None
    ledger: list[Stage]


Use = Callable[[Read], None]


class _Batch(NamedTuple):
    view: View
    bad_keys: frozenset[str]
    runs: list[tuple[StoredRun, Annotations]]
    from_files: bool


def read_runs(runs: Sequence[StoredRun], reading: Reading, use: Use) -> dict[str, str]:
    """Hand each run's totals to `use`. Returns, by run id, why any others cannot be read."""
    batches, alike = [], defaultdict(list)
    for run in runs:
        annotations = Annotations.of(run)
        view = annotations.applied_to(View.of(run.manifest, by_session=reading.by_session))
        known = annotations.bad_keys
        keys = frozenset(inspection.known_bad_keys(run.manifest)) if known is None else known
        checked = run.manifest.table_checksums or len(runs) > _MOST_CHECKED
        if checked and run.is_as_written():
            alike[view, keys].append((run, annotations))
        else:
            batches.append(_Batch(view, keys, [(run, annotations)], from_files=False))
    for key, members in alike.items():
        starts = range(0, len(members), _RUNS_A_QUERY)
        batches += [_Batch(*key, members[at : at + _RUNS_A_QUERY], True) for at in starts]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as threads:
        results = threads.map(lambda batch: _use(batch, reading, use), batches)
        return {run_id: each for result in results for run_id, each in result.items()}


def _use(batch: _Batch, reading: Reading, use: Use) -> dict[str, str]:
    import duckdb

    try:
        for each in _read(batch, reading):
            use(each)
        return {}
    except (duckdb.Error, StoreError, UnicodeError) as error:
        if not batch.from_files:
            [(run, _)], explained = batch.runs, isinstance(error, StoreError)
            return {run.run_id: str(error) if explained else f"{run.folder} is damaged ({error})."}
    # Reading each run by itself, through Arrow, names the damaged file.
    alone = (batch._replace(runs=[each], from_files=False) for each in batch.runs)
    return dict(problem for each in alone for problem in _use(each, reading, use).items())


def _read(batch: _Batch, reading: Reading) -> list[Read]:
    def source(table: str) -> Source:
        if batch.from_files:
            return [run.path(table) for run, _ in batch.runs]
        [(run, _)] = batch.runs
        return facts.cases_with_facts(run) if by_facts and table == "cases" else run.table(table)

    by_facts = bool(facts.levels_in(reading.categories))
    view, rows = batch.view, source("cases")
    by = f"if({facts.condition(reading.categories)}, category, NULL)"
    sums = {**_SUMS, "suspects": _suspects(batch.bad_keys) if view.judged else "0"}
    sums["ungraded"] = cases_where(view, "searched AND NOT counted")
    lists = {**_MESSAGES, "verdicts": _VERDICTS if view.judged else "[]::DOUBLE[]"}
    found = figure_slices(rows, view, by, brief=reading.brief, sums=sums, lists=lists)
    by_repeat: Sequence[Slice | None] = [None] * len(found)
    if view.repeats > 1:
        by_repeat = slices(rows, view, "repeat", lists={"times": TIMES})
    calls, results = ledgers(source("calls")), []
    for at, ((run, annotations), cases) in enumerate(zip(batch.runs, found, strict=True)):
        actual = annotations.applied_to(View.of(run.manifest, cases.total, reading.by_session))
        if by_facts and batch.from_files and not cases.total["with_facts"]:
            results += _read(batch._replace(runs=[(run, annotations)], from_files=False), reading)
        elif actual == view:
            ledger = calls.get(at, [])
            results.append(Read(run, annotations, batch.bad_keys, cases, by_repeat[at], ledger))
        else:
            # Its memory does not cite turns, which shows only in its rows.
            results += _read(batch._replace(view=actual, runs=[(run, annotations)]), reading)
    return results


def _suspects(bad_keys: Collection[str]) -> str:
    """How many rows may give a finding. With none, the run's answers need not be opened."""
    refusal = literal(f"(?i)^(?:{inspection.REFUSAL.pattern})")
    api_error = literal(f"(?i){inspection.API_ERROR.pattern}")
    return rows_where(f"""
        regexp_matches(judge_reply[:300], {api_error})
        OR correct AND {among("case_id", bad_keys)}
        OR correct AND regexp_matches(replace(answer, '’', ''''), {refusal})
    """)
