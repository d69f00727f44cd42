"""Tables of one run: its categories, cases, calls, misses and judge, and its other particulars."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from recallboard_store import display
from recallboard_store.cases import Cases
from recallboard_store.display import count, dollars, duration, percent, whole, with_interval
from recallboard_store.figures import FIGURES, Column, Row, at, interval, result
from recallboard_store.metrics.benchmark_metrics import routing_lines
from recallboard_store.metrics.spending import paid_text
from recallboard_store.results import Summary
from recallboard_store.scrub import aliases, error_kind, is_public
from recallboard_store.store import Store, open_run
from recallboard_store.tables import Table
from recallboard_store.tables.runs import figure_columns, own_metrics_table
from recallboard_store.view import CAUSES, headline_cutoff

if TYPE_CHECKING:
    import pandas as pd

Lines = Iterator[tuple[str, str]]

CASE_COLUMNS = [
    Column("case_id", "Case"),
    Column("repeat", write=lambda repeat: str(repeat + 1), usual="1"),
    *map(Column, ("category", "question", "gold", "answer", "outcome")),
    replace(FIGURES["cause"], read=lambda case: CAUSES.get(case["cause"])),
]

_USAGE = [
    *(Column(key, write=whole, usual="0") for key in ("tokens_in", "tokens_out")),
    Column("ms", "Time", duration),
    replace(FIGURES["usd"], help="At list prices, for one repeat."),
]
_MOST_TAG_VALUES = 8
_OF_THE_WHOLE_RUN = ["paid_usd", "unknown_calls", "unknown_usd", "group", "created_at"]


def categories_table(run: Summary) -> Table:
    """The whole run, and then each category."""
    parts: list[Any] = [{**run, **its, "category": key} for key, its in run["by_category"].items()]
    rows, category = [{**run, "category": "all"}, *(parts if parts[1:] else ())], Column("category")
    figures = [replace(column, unknown=None) for column in figure_columns([run])]
    shown = [category, FIGURES["n"], result(run["primary"]["metric"]), *figures]
    table = Table(f"{run['label']}, by category", shown, rows, runs=[run])

    def data() -> "pd.DataFrame":
        from recallboard_store.sql import summary_table

        frame = summary_table(parts).drop(columns=_OF_THE_WHOLE_RUN, errors="ignore")
        frame.insert(0, "category", list(run["by_category"]))
        return frame

    own = [table, own_metrics_table(rows, category)] if run["metrics"] else []
    return replace(table, data=data, parts=own)


def chosen_cases(store: Store, run: Summary, categories: Collection[str]) -> Cases:
    """`categories` may name levels of facts too, such as age=oldest."""
    cases = Cases.of(open_run(store, run["run_id"]), with_facts=bool(categories))
    return cases.in_categories(categories) if categories else cases


def cases_table(run: Summary, cases: "pd.DataFrame") -> Table:
    """From `Store.cases`. It holds the dataset's text."""
    import pandas as pd

    for name in ("metrics", "tags"):
        spread = pd.DataFrame([each or {} for each in cases[name]], index=cases.index)
        cases = cases.drop(columns=name).join(spread.add_prefix(f"{name}."))
    return Table(f"{run['label']}, cases", CASE_COLUMNS, cases, runs=[run])


def calls_table(run: Summary, calls: "pd.DataFrame") -> Table:
    """The ledger. Its errors and ids could quote private data, which a bill has no need of."""
    calls = calls.assign(error=calls["error"].map(error_kind, na_action="ignore"))
    for key in () if is_public(run) else ("case_id", "history_id"):
        calls[key] = calls[key].map(aliases(key, calls[key].dropna()))
    shown = [CASE_COLUMNS[0], *map(Column, ("stage", "model")), *_USAGE, Column("error")]
    return Table(f"{run['label']}, calls", shown, calls, runs=[run])


def stages_table(run: Summary) -> Table:
    def name(stage: Row) -> str:
        return display.dotted(*dict.fromkeys(stage[key] for key in ("phase", "stage", "model")))

    counts = (Column(key, write=whole, usual="0") for key in ("calls", "cached", "failed"))
    shown = [Column("stage", read=name), *counts, *_USAGE, FIGURES["paid_usd"]]
    return Table("Calls by stage", shown, run["stages"], data=lambda: run["stages"])


def decisions_table(run: Summary) -> Table:
    confusion = run["confusion"] or {"actions": [], "counts": {}, "best_constant": None}
    rows = [{"expected": name, **chosen} for name, chosen in confusion["counts"].items()]
    shown = [Column("expected"), *(Column(each, each, whole) for each in confusion["actions"])]
    lead = f"Rows are expected, columns chosen. Best constant answer: {confusion['best_constant']}."
    return Table("Decisions", shown, rows, lead=lead)


def causes_table(runs: Sequence[Summary]) -> Table:
    """A row for each cause, the commonest first, and a column for each run."""
    totals = {cause: sum(run["causes"].get(cause, 0) for run in runs) for cause in CAUSES}
    rows = [
        {"cause": CAUSES[cause]} | {run["label"]: run["causes"].get(cause, 0) for run in runs}
        for cause in sorted(totals, key=lambda cause: -totals[cause])
        if totals[cause]
    ]
    names = [Column(run["label"], run["label"] if runs[1:] else "Cases", whole) for run in runs]
    return Table("Misses by cause", [FIGURES["cause"], *names], rows)


def judge_errors_table(audit: Row, *, by_category: bool = False) -> Table:
    """How often the judge misjudged each kind of answer that is known to be wrong, or right."""
    parts = {"all": audit, **(audit["by_category"] if by_category else {})}
    rows = [
        {"category": name, "kind": kind, **rate}
        for name, part in parts.items()
        for kind, rate in sorted(part["by_kind"].items(), key=lambda each: each[1]["known_right"])
    ]
    rows += [
        {"category": "all", "kind": FIGURES[f"judge_{key}"].heading, **audit[key]}
        | {"known_right": key == "fnr"}
        for key in ("fpr", "fnr")
        if audit[key]["n"]
    ]
    mistakes = {True: "right, but rejected", False: "wrong, but accepted"}
    shown = [
        Column("category", usual="all"),
        Column("kind", "Kind of answer"),
        Column("mistake", read=lambda rate: mistakes[rate["known_right"]]),
        Column("rate", write=percent, below=interval("ci")),
        Column("misjudged", write=whole),
        Column("n", "Probes", whole),
        Column("errors", "No verdict", whole, usual="0"),
    ]
    lead = []
    if wording := audit.get("wording"):
        lead.append(
            f"Wording moves its pass rate by up to {wording['shift'] * 100:.1f} points "
            f"({wording['flipped']:,} of {count(wording['n'], 'verdict')} changed)."
        )
    if pairs := audit.get("pairs"):
        rate, kinds = with_interval(pairs["rate"], pairs["ci"]), _rates(pairs["by_kind"].items())
        lead.append(f"Minimal pairs with both halves right: {rate} of {pairs['n']:,}; {kinds}.")
    notes = [f"The probes come from: {', '.join(audit['sources'])}."]
    return Table("Judge error rates", shown, rows, notes, lead="\n".join(lead))


def _rates(kinds: Iterable[tuple[str, Row]]) -> str:
    return ", ".join(f"{kind} {with_interval(its['rate'], its['ci'])}" for kind, its in kinds)


def particulars(run: Summary) -> list[tuple[str, str]]:
    """Names and texts of the figures that have no column."""
    return [line for part in (_trust, _retrieval, _cost, _latency, _labels) for line in part(run)]


def corrected_text(corrected: Row) -> str:
    if corrected["accuracy"] is None:
        return f"needs {count(corrected['needed'], 'more random label')} (`label RUN --draw N`)"
    aside = f", {corrected['set_aside']:,} set aside" if corrected["set_aside"] else ""
    return (
        f"{with_interval(corrected['accuracy'], corrected['ci'])}, from {corrected['n']:,} random "
        f"labels ({corrected['wrongly_accepted']:,} wrongly accepted, "
        f"{corrected['wrongly_rejected']:,} wrongly rejected{aside})"
    )


def _trust(run: Summary) -> Lines:
    left_out = [f"{n:,} {key}" for key in ("pending", "unsupported") if (n := run.get(key))]
    correct = "" if run["correct"] is None else f"{whole(run['correct'])} correct of "
    cases = f"{count(run['n'], 'case')} in {count(run['histories'], 'history')}"
    yield "Cases", "; ".join([correct + cases, *left_out])
    if run["parent_run"]:
        yield "Answers from", run["parent_run"]
    if audited := run["audited"]:
        rate = with_interval(audited["accuracy"], audited["interval"])
        yield "Audited accuracy", f"{rate}, without {count(audited['excluded'], 'bad key')}"
    if run["corrected"]:
        yield "Corrected accuracy", corrected_text(run["corrected"])
    kinds = (at("judge_audit", "by_kind")(run) or {}).items()
    for label, known_right in (("Judge FPR", False), ("Judge FNR", True)):
        if text := _rates(each for each in kinds if each[1]["known_right"] == known_right):
            yield label, text
    if (spread := run["variation"]) and spread["sd"] is not None:
        values = ", ".join(map(percent, spread["values"]))
        changed = f"{count(spread['unstable_cases'], 'case')} changed"
        yield "Repeats", f"{values}; standard deviation {spread['sd'] * 100:.1f} points; {changed}"


def _retrieval(run: Summary) -> Lines:
    k = str(headline_cutoff(run["top_k"]))
    for level in ("turn", "session"):
        if found := at("retrieval", level)(run):
            recalls = ", ".join(f"@{n} {percent(rate)}" for n, rate in found["recall"].items())
            ranks = (
                f"at {k}: recall-all {percent(found['recall_all'][k])}, MRR {found['mrr'][k]:.3f}, "
                f"NDCG {found['ndcg'][k]:.3f}; {count(found['n'], 'case')} with evidence"
            )
            yield f"{level.capitalize()} recall", f"{recalls}\n{ranks}"
    if run["recalls"]:
        yield "Recalls", display.recalls_text(run["recalls"])


def _cost(run: Summary) -> Lines:
    text, measured = dollars(run["usd"]), run["origin"] == "measured"
    if covers := run["cost_covers"]:
        text += f" ({covers})"
    elif run["usd"]:
        text += f" (ingest {dollars(run['ingest_usd'])}, answers {dollars(run['answer_usd'])})"
    if {run["usd"], run["judge_usd"], run["paid_usd"], run["unknown_calls"]} != {0}:
        if measured or run["judge_usd"] is not None:
            text += f"; judge {dollars(run['judge_usd'])}"
        text += f"; paid {paid_text(run)}" if measured else ""
    yield "Cost", text
    if run["usd"] and run["usd_per_correct_ci"]:
        yield "$/correct", _within(dollars, run["usd_per_correct"], run["usd_per_correct_ci"])


def _within(write: Callable[..., str], value: float | None, bounds: Sequence[float] | None) -> str:
    return write(value) + (f" ({' to '.join(map(write, bounds))})" if bounds else "")


def _latency(run: Summary) -> Lines:
    if run["mean_ms"] is not None:
        p50 = _within(duration, run["p50_ms"], run["p50_ci"])
        p95 = _within(duration, run["p95_ms"], run["p95_ci"])
        text = f"mean {duration(run['mean_ms'])}, p50 {p50}, p95 {p95}"
        text += f" ({run['latency_covers']})" if run["latency_covers"] else ""
        if reason := run["latency_baseline"]["reason"]:
            text += f"\none-off, as {reason}"
        elif run["variation"]:
            spread = percent(run["variation"]["latency_cv"])
            text += f"\neligible as a baseline: the median varied by {spread} between repeats"
        yield "Latency", text
    if run["baseline_ratio"] is not None:
        baseline = duration(run["baseline_ms"])
        yield "Baseline", f"mean latency is {run['baseline_ratio']:.3g} × {baseline}"
    if run["ingest_ms"] is not None:
        wait = run["index_wait_ms"] or 0
        waited = f", and {duration(wait)} waiting for indexing" if wait >= 1 else ""
        yield "Ingest", duration(run["ingest_ms"]) + waited


def _labels(run: Summary) -> Lines:
    yield from routing_lines(run["routing"])
    for name, counts in run["tags"].items():
        told_above = name.partition("_")[0] in (run["routing"] or {})
        if len(counts) <= _MOST_TAG_VALUES and not told_above:
            label = "Actions" if name == "action" else display.words(name)
            yield label, ", ".join(f"{value} {number:,}" for value, number in counts.items())
