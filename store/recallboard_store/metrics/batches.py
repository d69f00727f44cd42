"""Reads the totals of many runs at once: one query for each batch of runs with the same view."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy

from recallboard_store import facts
from recallboard_store.audit import inspection
from recallboard_store.errors import StoreError
from recallboard_store.metrics.figures import TIMES, figure_slices
from recallboard_store.metrics.spending import ledgers
from recallboard_store.metrics.summary import Summariser
from recallboard_store.slices import cases_where, numbers, rows_where, slices
from recallboard_store.view import View, among, literal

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


def read_totals(runs: Sequence[Summariser], use: Callable[[Summariser], None]) -> dict[str, str]:
    """Give each run its totals, and then `use` it. Returns, by id, why any cannot be read."""
    import duckdb

    def work(batch: list[Summariser], from_files: bool) -> dict[str, str]:
        batch = list(map(copy, batch))  # So that its totals and rows are freed when it is done.
        try:
            _read(batch, batch[0].view(), from_files)
            for each in batch:
                use(each)
            return {}
        except (duckdb.Error, StoreError, UnicodeError) as error:
            if from_files:  # Reading each run by itself, through Arrow, names the damaged file.
                return dict(problem for each in batch for problem in work([each], False).items())
            run, explained = batch[0].run, isinstance(error, StoreError)
            return {run.run_id: str(error) if explained else f"{run.folder} is damaged ({error})."}

    batches, alike = [], defaultdict(list)
    for each in runs:
        checked = each.run.manifest.table_checksums or len(runs) > _MOST_CHECKED
        if checked and each.run.is_as_written():
            alike[each.view(), each.bad_keys].append(each)
        else:
            batches.append(([each], False))
    for members in alike.values():
        starts = range(0, len(members), _RUNS_A_QUERY)
        batches += [(members[at : at + _RUNS_A_QUERY], True) for at in starts]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as threads:
        problems = threads.map(lambda batch: work(*batch), batches)
        return dict(problem for each in problems for problem in each.items())


def _read(batch: list[Summariser], view: View, from_files: bool) -> None:
    """Without `from_files`, the batch is one run, whose rows are read through Arrow."""
    first, reading = batch[0], batch[0].reading
    rows = [each.run.path("cases") for each in batch] if from_files else first.cases.table
    calls = [each.run.path("calls") for each in batch] if from_files else first.run.table("calls")
    by = f"if({facts.condition(reading.categories)}, category, NULL)"
    sums = {**_SUMS, "suspects": _suspects(first.bad_keys) if view.judged else "0"}
    sums["ungraded"] = cases_where(view, "searched AND NOT counted")
    lists = {**_MESSAGES, "verdicts": _VERDICTS if view.judged else "[]::DOUBLE[]"}
    found = figure_slices(rows, view, by, brief=reading.brief, sums=sums, lists=lists)
    by_repeat = slices(rows, view, "repeat", lists={"times": TIMES}) if view.repeats > 1 else None
    spent = ledgers(calls)
    for at, (each, totals) in enumerate(zip(batch, found, strict=True)):
        each.totals, each.ledger = totals, spent.get(at, [])
        each.by_repeat = by_repeat[at] if by_repeat else None
        if from_files and facts.levels_in(reading.categories) and not totals.total["with_facts"]:
            _read([each], view, from_files=False)
        elif (actual := each.view(totals.total)) != view:
            # Its memory does not cite turns, which shows only in its rows.
            _read([each], actual, from_files)


def _suspects(bad_keys: Collection[str]) -> str:
    """How many rows may give a finding. With none, the run's answers need not be opened."""
    refusal = literal(f"(?i)^(?:{inspection.REFUSAL.pattern})")
    api_error = literal(f"(?i){inspection.API_ERROR.pattern}")
    return rows_where(f"""
        regexp_matches(judge_reply[:300], {api_error})
        OR correct AND {among("case_id", bad_keys)}
        OR correct AND regexp_matches(replace(answer, '’', ''''), {refusal})
    """)
