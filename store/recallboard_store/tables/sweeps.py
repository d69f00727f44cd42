"""A sweep's variants against its base."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from recallboard_store import display
from recallboard_store.caveats import marks_of, ranking_caveats, run_caveats, with_marks
from recallboard_store.compare import compare, compare_with_base
from recallboard_store.errors import InputError
from recallboard_store.figures import FIGURES, Column, columns
from recallboard_store.format.manifest import MANIFEST_FILE
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.store import Store, open_run
from recallboard_store.tables import Table
from recallboard_store.tables.overview import overview_table, suite_table

Report = dict[str, Any]
# A comparison with the base, or only a `verdict` that says why there is none.
Verdict = Mapping[str, Any]

UNFINISHED = "not finished"
_RUN_FIGURES = ("usd", "usd_per_correct", "p50_ms", "errors")
_PAIRED_FIGURES = ("metric", "n", "difference", "ci", "wins", "losses", "detectable")
_FOR_PROGRAMS = (
    *("name", "verdict", "metric", "n", "value", "difference", "ci", "p_adjusted"),
    *(*_RUN_FIGURES, "marks", "run_id"),
)
_METHOD = (
    "Verdicts come from the paired test of `compare`, with Holm's correction across the variants. "
    "Intervals are 95% and uncorrected. Undecided does not mean equal."
)


@dataclass(frozen=True)
class Stage:
    """The runs on one set of cases: the screening sample, or all of them. Runs may not exist."""

    base: str
    # Variant → run id.
    variants: Mapping[str, str] = field(default_factory=dict)


def budget_used(store: Store, run_id: str) -> float:
    """What a run counts for against a cap, which is more than was paid if a call broke off."""
    return float(store.calls(run_id)["budget_usd"].sum())


def stage_verdicts(
    store: Store, stage: Stage, metric: str | None, dropped: Iterable[str] = ()
) -> dict[str, Verdict]:
    """By variant. The runs in `dropped` are not reported, but count in Holm's correction."""
    if (base := _finished(store, stage.base)) is None:
        return {}
    run_ids = dict.fromkeys([*stage.variants.values(), *dropped])
    runs = [run for each in run_ids if each != stage.base and (run := _finished(store, each))]
    by_run = _against(base, runs, metric)
    by_run[stage.base] = {"verdict": "same as base"}
    return {name: by_run[run] for name, run in stage.variants.items() if run in by_run}


def _against(base: StoredRun, runs: list[StoredRun], metric: str | None) -> dict[str, Verdict]:
    """By run id. A run that lacks the metric must not cost the others their verdicts."""
    with suppress(InputError):
        return {each["b"]["run_id"]: each for each in compare_with_base(base, runs, metric)}
    refused: dict[str, Verdict] = {}
    for run in runs:
        try:
            compare(base, run, metric)
        except InputError as error:
            refused[run.run_id] = {"verdict": "not comparable", "notes": [str(error)]}
    others = [run for run in runs if run.run_id not in refused]
    return refused | {each["b"]["run_id"]: each for each in compare_with_base(base, others, metric)}


def screened_out(store: Store, screen: Stage, metric: str | None) -> dict[str, Verdict]:
    verdicts = stage_verdicts(store, screen, metric)
    return {name: each for name, each in verdicts.items() if each["verdict"] == "worse"}


def sweep_report(
    store: Store,
    name: str,
    full: Stage,
    screen: Stage | None,
    dropped: dict[str, Verdict],
    metric: str | None,
    confirm: Stage | None = None,
) -> Report:
    """`dropped` is what `screened_out` gave. `confirm` has the winner, on the test split."""
    dropped_runs = {variant: each["b"]["run_id"] for variant, each in dropped.items()}
    kept = Stage(full.base, {key: run for key, run in full.variants.items() if key not in dropped})
    verdicts = dropped | stage_verdicts(store, kept, metric, dropped_runs.values())
    runs = {**full.variants, **dropped_runs}
    rows = [
        {**_row(store, variant, run_id, verdicts.get(variant)), "screened_out": variant in dropped}
        for variant, run_id in runs.items()
    ]
    done = is_done(store, kept) and (confirm is None or is_done(store, confirm))
    summaries = [
        store.summary(run_id)
        for run_id in dict.fromkeys([kept.base, *kept.variants.values()])
        if _finished(store, run_id)
    ]
    notes = [_METHOD]
    if dropped:
        notes.append(
            "A variant that was worse on the screening sample shows that sample's figures."
        )
    if not done:
        notes.append("The sweep is unfinished, so its verdicts may change.")
    notes += [
        f"{variant}: {each['notes'][0]}"
        for variant, each in verdicts.items()
        if each["verdict"] == "not comparable"
    ]
    made = [run for stage in (screen, full, confirm) if stage for run in _run_ids(stage)]
    return {
        "name": name,
        "status": "complete" if done else "incomplete",
        "paid_usd": _paid(store, made),
        "base": _base_row(store, full.base, metric),
        "variants": rows,
        "confirmation": confirm and _confirmation(store, confirm, metric),
        "notes": notes + ranking_caveats(summaries) + run_caveats(summaries),
    }


def _confirmation(store: Store, stage: Stage, metric: str | None) -> dict[str, Any]:
    [(name, run_id)] = stage.variants.items()
    variant = _row(store, name, run_id, stage_verdicts(store, stage, metric).get(name))
    return {"base": _base_row(store, stage.base, metric), "variant": variant}


def suite_report(
    store: Store,
    name: str,
    run_ids: Mapping[str, Mapping[str, Sequence[str]]],
    published: bool | Sequence[str],
) -> Report:
    """`run_ids` is by column, then by row, with one run for each seed."""
    every = [run for rows in run_ids.values() for runs in rows.values() for run in runs]
    unfinished = {run for run in every if not _finished(store, run)}
    tables = {
        key: suite_table(store, run_ids, by_category=key == "by_category", published=published)
        for key in ("table", "by_category")
    }
    for table in tables.values() if unfinished else ():
        left = display.count(len(unfinished), "run")
        table["notes"].insert(0, f"The suite is unfinished: these figures lack {left}.")
    return {
        "name": name,
        "status": "incomplete" if unfinished else "complete",
        "paid_usd": _paid(store, every),
        "run_ids": [run for run in dict.fromkeys(every) if run not in unfinished],
        **tables,
    }


def _paid(store: Store, run_ids: Iterable[str]) -> float | None:
    paid = [store.summary(run)["paid_usd"] for run in set(run_ids) if _exists(store, run)]
    return None if None in paid else sum(filter(None, paid))


def sweep_table(report: Report, by_category: bool = False) -> Table:
    """Of a sweep's report, or a suite's."""
    lead = f"Paid {display.dollars(report['paid_usd'])}."
    if "table" in report:
        main = report["by_category" if by_category else "table"]
        return replace(overview_table(main, report["name"]), lead=lead)
    rows = [row | {"verdict": _verdict_text(row)} for row in (report["base"], *report["variants"])]
    confirmation = (report["confirmation"] or {}).values()
    rows += [row | {"name": f"{row['name']} on test"} for row in confirmation]
    shown = [
        Column("name", "Variant", read=lambda row: with_marks(row["name"], row["marks"])),
        FIGURES["verdict"],
        Column("metric"),
        Column("value", write=display.percent),
        *(
            replace(each, unknown=None)
            for each in columns("difference", "p", "errors", "usd", "p50_ms")
        ),
    ]
    records = [{key: row[key] for key in _FOR_PROGRAMS} for row in rows]
    return Table(report["name"], shown, rows, report["notes"], lead=lead, data=lambda: records)


def _verdict_text(row: Mapping[str, Any]) -> str:
    if row.get("screened_out"):
        return f"{row['verdict']} (screen of {display.count(row['n'], 'case')})"
    return str(row["verdict"])


def is_done(store: Store, stage: Stage) -> bool:
    return all(_finished(store, run_id) for run_id in _run_ids(stage))


def _run_ids(stage: Stage) -> list[str]:
    return [stage.base, *stage.variants.values()]


def _exists(store: Store, run_id: str) -> bool:
    return (store.path / run_id / MANIFEST_FILE).is_file()


def _finished(store: Store, run_id: str) -> StoredRun | None:
    run = open_run(store, run_id) if _exists(store, run_id) else None
    return run if run and run.status == "complete" else None


def _row(store: Store, name: str, run_id: str, comparison: Verdict | None) -> dict[str, Any]:
    summary: Mapping[str, Any] = store.summary(run_id) if _finished(store, run_id) else {}
    paired = comparison or {"verdict": UNFINISHED}
    return {
        "name": name,
        "run_id": run_id if _exists(store, run_id) else None,
        "verdict": paired["verdict"],
        "value": paired.get("value_b"),
        **{key: paired.get(key) for key in _PAIRED_FIGURES},
        # A lone variant's p needs no correction.
        "p_adjusted": paired.get("p_adjusted", paired.get("p_value")),
        **{key: summary.get(key) for key in _RUN_FIGURES},
        "marks": marks_of(summary) if summary else [],
    }


def _base_row(store: Store, run_id: str, metric: str | None) -> dict[str, Any]:
    figures: dict[str, Any] | None = None
    if run := _finished(store, run_id):
        figures = {"verdict": "base"}
        with suppress(InputError):
            own = compare(run, run, metric)
            figures |= {key: own.get(key) for key in ("metric", "n", "value_b")}
    return _row(store, "base", run_id, figures)
