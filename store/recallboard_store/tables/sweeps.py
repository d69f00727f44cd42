"""A sweep's variants against its base, and a suite's main table."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from recallboard_store import display
from recallboard_store.caveats import marks_of, ranking_caveats, run_caveats, with_marks
from recallboard_store.errors import InputError
from recallboard_store.figures import Column, Row, columns
from recallboard_store.format.disk import MANIFEST_FILE
from recallboard_store.store import Store, open_run
from recallboard_store.tables import Table
from recallboard_store.tables.overview import overview_table, suite_table

Report = dict[str, Any]
# A comparison with the base, or only a `verdict` that says why there is none.
Verdict = Mapping[str, Any]

_RUN_FIGURES = ("usd", "usd_per_correct", "p50_ms", "errors")
_PAIRED_FIGURES = ("verdict", "metric", "n", "difference", "ci", "wins", "losses", "detectable")
_METHOD = (
    "Verdicts come from the paired test of `compare`, with Holm's correction across the variants. "
    "Intervals are 95% and uncorrected. Undecided does not mean equal."
)
_SCREENED = "A variant that was worse on the screening sample shows that sample's figures."


class Stage(NamedTuple):
    """The runs on one set of cases: the screening sample, or all of them. Runs may not exist."""

    base: str
    # Variant → run id.
    variants: Mapping[str, str]

    @property
    def run_ids(self) -> list[str]:
        return list(dict.fromkeys([self.base, *self.variants.values()]))


def _exists(store: Store, run_id: str) -> bool:
    return (store.path / run_id / MANIFEST_FILE).is_file()


def _finished(store: Store, run_id: str) -> bool:
    return _exists(store, run_id) and open_run(store, run_id).status == "complete"


def is_done(store: Store, stage: Stage) -> bool:
    return all(_finished(store, run_id) for run_id in stage.run_ids)


def budget_used(store: Store, run_id: str) -> float:
    """What a run counts for against a cap, which is more than was paid if a call broke off."""
    return float(store.calls(run_id)["budget_usd"].sum())


def _paid(store: Store, run_ids: Iterable[str]) -> float | None:
    paid = [store.summary(run)["paid_usd"] for run in set(run_ids) if _exists(store, run)]
    return None if None in paid else sum(filter(None, paid))


def stage_verdicts(
    store: Store, stage: Stage, metric: str | None, dropped: Iterable[str] = ()
) -> dict[str, Verdict]:
    """By variant. The runs in `dropped` are not reported, but count in Holm's correction."""
    if not _finished(store, stage.base):
        return {}
    runs = [run for run in dict.fromkeys([*stage.run_ids[1:], *dropped]) if _finished(store, run)]
    by_run: dict[str, Verdict] = {stage.base: {"verdict": "same as base"}}

    def compare(others: Sequence[str]) -> dict[str, Verdict]:
        found = store.compare_all([stage.base, *others], metric=metric) if others else []
        return {each["b"]["run_id"]: each for each in found}

    try:
        by_run |= compare(runs)
    except InputError:
        # A run that lacks the metric must not cost the others their verdicts.
        for run in runs:
            try:
                compare([run])
            except InputError as error:
                by_run[run] = {"verdict": "not comparable", "why": str(error)}
        by_run |= compare([run for run in runs if run not in by_run])
    return {name: by_run[run] for name, run in stage.variants.items() if run in by_run}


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
    done = all(is_done(store, stage) for stage in (kept, confirm) if stage)
    summaries = [store.summary(run_id) for run_id in kept.run_ids if _finished(store, run_id)]
    notes = [_METHOD, _SCREENED] if dropped else [_METHOD]
    notes += [] if done else ["The sweep is unfinished, so its verdicts may change."]
    notes += [f"{variant}: {each['why']}" for variant, each in verdicts.items() if "why" in each]
    made = [run for stage in (screen, full, confirm) if stage for run in stage.run_ids]
    confirmation = None
    if confirm:
        [(winner, run_id)] = confirm.variants.items()
        row = _row(store, winner, run_id, stage_verdicts(store, confirm, metric).get(winner))
        confirmation = {"base": _base_row(store, confirm.base, metric), "variant": row}
    return {
        "name": name,
        "status": "complete" if done else "incomplete",
        "paid_usd": _paid(store, made),
        "base": _base_row(store, full.base, metric),
        "variants": [
            _row(store, variant, run, verdicts.get(variant)) | {"screened_out": variant in dropped}
            for variant, run in {**full.variants, **dropped_runs}.items()
        ],
        "confirmation": confirmation,
        "notes": notes + ranking_caveats(summaries) + run_caveats(summaries),
    }


def _row(store: Store, name: str, run_id: str, comparison: Verdict | None) -> dict[str, Any]:
    summary: Row = store.summary(run_id) if _finished(store, run_id) else {}
    paired = comparison or {"verdict": "not finished"}
    return {
        "name": name,
        "run_id": run_id if _exists(store, run_id) else None,
        "value": paired.get("value_b"),
        **{key: paired.get(key) for key in _PAIRED_FIGURES},
        # A lone variant's p needs no correction.
        "p_adjusted": paired.get("p_adjusted", paired.get("p_value")),
        **{key: summary.get(key) for key in _RUN_FIGURES},
        "marks": marks_of(summary) if summary else [],
    }


def _base_row(store: Store, run_id: str, metric: str | None) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    if _finished(store, run_id):
        figures["verdict"] = "base"
        with suppress(InputError):
            own = store.compare(run_id, run_id, metric=metric)
            figures |= {key: own.get(key) for key in ("metric", "n", "value_b")}
    return _row(store, "base", run_id, figures)


def suite_report(
    store: Store,
    name: str,
    run_ids: Mapping[str, Mapping[str, Sequence[str]]],
    published: bool | Sequence[str],
) -> Report:
    """`run_ids` is by column, then by row, with one run for each seed."""
    every = [run for rows in run_ids.values() for runs in rows.values() for run in runs]
    unfinished = {run for run in every if not _finished(store, run)}
    report: Report = {
        "name": name,
        "status": "incomplete" if unfinished else "complete",
        "paid_usd": _paid(store, every),
        "run_ids": [run for run in dict.fromkeys(every) if run not in unfinished],
    }
    lack = f"The suite is unfinished: these figures lack {display.count(len(unfinished), 'run')}."
    for key in ("table", "by_category"):
        report[key] = suite_table(store, run_ids, by_category=key != "table", published=published)
        report[key]["notes"][:0] = [lack] if unfinished else []
    return report


def sweep_table(report: Report, by_category: bool = False) -> Table:
    """Of a sweep's report, or a suite's."""
    lead = f"Paid {display.dollars(report['paid_usd'])}."
    if "table" in report:
        main = report["by_category" if by_category else "table"]
        return replace(overview_table(main, report["name"]), lead=lead)
    rows = [report["base"], *map(dict, report["variants"])]
    for row in rows:
        if row.get("screened_out"):
            row["verdict"] += f" (screen of {display.count(row['n'], 'case')})"
    confirmation = (report["confirmation"] or {}).values()
    rows += [row | {"name": f"{row['name']} on test"} for row in confirmation]
    figures = columns("difference", "p", "errors", "usd", "p50_ms")
    shown = [
        Column("name", "Variant", read=lambda row: with_marks(row["name"], row["marks"])),
        *columns("verdict"),
        Column("metric"),
        Column("value", write=display.percent),
        *(replace(column, unknown=None) for column in figures),
    ]
    return Table(report["name"], shown, rows, report["notes"], lead=lead, data=lambda: rows)
