"""Each figure's heading, format and meaning, for the terminal, the pages and the exports alike."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from recallboard_store import display
from recallboard_store.caveats import Tone, marked_label
from recallboard_store.display import MISSING, dollars, duration, percent, whole

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Column:
    key: str
    # By default, the key in words.
    heading: str = ""
    # Formats a figure. A column without it holds text.
    write: Callable[[Any], str] | None = None
    help: str = ""
    # By default, the row's value for the key.
    read: Callable[[Row], Any] | None = None
    # A cell's second line on a page, and the next column elsewhere.
    below: "Column | None" = None
    # Says why a row has no value.
    unknown: Callable[[Row], str | None] | None = None
    # Makes the cell a badge on a page.
    tone: Callable[[Row], Tone | None] | None = None
    # A column that says only this on every row is left out.
    usual: str = MISSING

    def __post_init__(self) -> None:
        object.__setattr__(self, "heading", self.heading or display.words(self.key))

    def value(self, row: Row) -> Any:
        return self.read(row) if self.read else row.get(self.key)

    def text(self, row: Row) -> str:
        if (value := self.value(row)) is None:
            return (self.unknown and self.unknown(row)) or MISSING
        return (self.write or display.readable)(value)


def at(*keys: str) -> Callable[[Row], Any]:
    """Reads a nested value, which is None if any step is."""

    def read(row: Any) -> Any:
        for key in keys:
            row = row.get(key) if row else None
        return row

    return read


def run_of(row: Row) -> Row:
    """A row is a run's summary, or holds one as `run`."""
    run: Row = row.get("run") or row
    return run


def interval(*keys: str, write: Callable[[Any], str] = display.percent_range) -> Column:
    key = keys[-1] if keys[0] in ("primary", keys[-1]) else f"{keys[0]}_interval"
    return Column(key, "95% interval", write, read=at(*keys))


_METRICS = {
    "accuracy": "Correct answers ÷ planned cases; errors count as not correct.",
    "score": "The mean of the benchmark's graded score.",
    "f1": "The mean overlap of an answer's words with the key's. It is not accuracy.",
    "recall": "Share of the gold evidence turns among the first k distinct turns recalled. Cases "
    "without gold evidence are left out.",
    "session_recall": "Share of the gold sessions among the first k distinct sessions cited. It is "
    "used when a memory cites sessions and not turns.",
}


def result(metric: str) -> Column:
    """The primary metric, with its interval."""
    meaning = _METRICS.get(metric.partition("@")[0], "")
    heading, below = display.words(metric), interval("primary", "interval")
    return Column("value", heading, percent, meaning, at("primary", "value"), below, _unsupported)


def _unsupported(row: Row) -> str:
    return "not supported" if row.get("unsupported") and not row.get("n") else MISSING


def recall(k: int, level: str = "turn") -> Column:
    name = "recall" if level == "turn" else "session_recall"
    read = at("retrieval", level, "recall", str(k))
    return Column(f"{name}@{k}", write=percent, help=_METRICS[name], read=read)


def _unknown_bills(row: Row) -> str | None:
    if not row.get("unknown_calls"):
        return None
    from recallboard_store.metrics.spending import paid_text

    return paid_text(row).partition(", ")[2] or None


def _is_recall(row: Row) -> bool:
    return "recall@" in (at("primary", "metric")(row) or row.get("metric") or "")


def _why_no_cost(row: Row) -> str:
    if _is_recall(row):
        return "no answers"
    if row.get("usd") is not None:
        return "no verdicts" if row.get("correct", 0) is None else "none correct"
    return "not published" if row.get("origin") == "imported" else "spend unknown"


def _why_no_time(row: Row) -> str:
    theirs = row.get("published") or row.get("origin") == "imported"
    return "not published" if theirs else "not timed"


def _why_no_fpr(row: Row) -> str:
    return "no judge" if _is_recall(row) else "not probed" if "run_id" in row else "not published"


def _p_value(row: Row) -> float | None:
    """Under different judges it would test the judges too."""
    tested = row["verdict"] != "different judges"
    return row.get("p_adjusted", row.get("p_value")) if tested else None


def _short_recalls(row: Row) -> float | None:
    recalls = None if row.get("control") else row.get("recalls")
    return recalls["short"] + recalls["empty"] if recalls else None


def _spread(rates: list[float]) -> str:
    spread = display.percent_range([min(rates), max(rates)])
    return f"{spread} over {len(rates)}" if len(rates) > 1 else MISSING


_RUN_BY = Column("run_by", read=lambda row: at("published", "run_by")(run_of(row)))
_LOCAL = at("second_opinion", "value"), interval("second_opinion", "interval")
_COST_COVERS, _TIME_COVERS = Column("cost_covers"), Column("latency_covers")
_MAYBE_BILLED = Column("also", read=_unknown_bills)
_MEANINGS = {
    Column("run", read=lambda row: marked_label(run_of(row)), below=_RUN_BY): "",
    Column("rank", write=whole): "Place among complete runs of the same cases and judge.",
    Column("band", write=whole, tone=lambda row: "good" if row["band"] == 1 else "plain"): (
        "Each run in a band is tested against the band's best run, and is not significantly below "
        "it (paired test over histories, Holm-adjusted). The order in a band may be noise."
    ),
    Column("pareto", write=display.readable, usual="yes"): (
        "Whether no other run beats it on result, cost and latency together."
    ),
    Column("reader", unknown=lambda _: "not stated"): "The model that wrote the answers.",
    Column("second_opinion", "Under local", percent, "", *_LOCAL): (
        "The same answers, graded by the local judge. A lead counts only if it holds under both."
    ),
    Column("repeats", write=_spread, read=at("variation", "values")): (
        "The number of repeats, and their lowest and highest results."
    ),
    Column("accuracy", write=percent): _METRICS["accuracy"],
    Column("audited_accuracy", "Audited", percent): (
        "Accuracy without the cases whose answer key the imported errata call wrong."
    ),
    Column("corrected_accuracy", "Corrected", percent, below=interval("corrected", "ci")): (
        "Accuracy corrected for the judge's errors, estimated from your labels on a random sample. "
        "Cases that you chose to label do not count."
    ),
    Column("n", "Cases", whole): "Planned cases. Repeats do not raise their number.",
    Column("correct", write=whole): "Correct answers. With repeats, their mean.",
    Column("errors", write=whole, usual="0"): "Cases that failed. They count as not correct.",
    Column("usd_per_correct", "$/correct", dollars, below=_COST_COVERS, unknown=_why_no_cost): (
        "List cost of ingest and answering ÷ correct answers. Judging is not included. "
        "In-process models cost $0. Spend is unknown if a price or a call went unseen."
    ),
    Column("usd", "List cost", dollars, unknown=lambda _: "unknown"): (
        "The cost of ingest and answering at list prices, without judging."
    ),
    Column("share_usd", "List cost", dollars): "With ingest charged as on the whole benchmark.",
    Column("judge_usd", "Judging", dollars, usual="$0"): "Not part of the configuration's cost.",
    Column("paid_usd", "Paid", dollars, below=_MAYBE_BILLED, unknown=lambda _: "unknown"): (
        "What the run really paid, judging included. Cached calls are free."
    ),
    Column("p50_ms", "p50", duration, below=_TIME_COVERS, unknown=_why_no_time): (
        "The median time to recall and answer a question, without queueing, back-off or judging."
    ),
    Column("p95_ms", "p95", duration, unknown=_why_no_time): "95% of questions took no longer.",
    Column("mean_ms", "Mean latency", duration): "",
    Column("ingest_ms", "Ingest time", duration): "The time to write every history to the memory.",
    Column("baseline_ratio", "× baseline", "{:.3g}".format): "Mean latency ÷ the stated baseline.",
    Column("judge_fpr", "Judge FPR", percent, unknown=_why_no_fpr): (
        "The judge's false-positive rate: the share of known-wrong answers that it accepted."
    ),
    Column("judge_fnr", "Judge FNR", percent): "The share of known-right answers that it rejected.",
    Column("context_tokens", write="{:,.0f}".format): (
        "Tokens that the memory recalled for a question, on average. More can buy accuracy."
    ),
    Column("short_recalls", write=percent, read=_short_recalls, usual="0.0%"): (
        "The share of recalls with fewer items than were asked for, or with none."
    ),
    Column("difference", write=display.points, below=interval("ci", write=display.points_range)): (
        "This run minus the baseline on the cases they share, in percentage points."
    ),
    Column("p", "p", lambda p: display.p_value(p).removeprefix("= "), read=_p_value): (
        "How often chance alone gives a difference this large, by a paired test over histories. "
        "Where several are tested at once it is Holm-adjusted."
    ),
    Column("flips", "Won/lost", str, read=lambda row: f"{row['wins']:,}/{row['losses']:,}"): (
        "Cases where this run did better than the baseline, and where it did worse."
    ),
    Column("verdict", tone=lambda row: _TONES.get(row["verdict"])): "Undecided is not equal.",
    Column("cause"): "The first rule that explains the miss, from what the run stored.",
    Column("kappa", write="{:z.2f}".format): "Agreement beyond chance: 1 is perfect, 0 is chance.",
}
_TONES: dict[str, Tone] = {"better": "good", "worse": "bad"}
FIGURES = {column.key: replace(column, help=meaning) for column, meaning in _MEANINGS.items()}


def columns(*keys: str) -> list[Column]:
    return [FIGURES[key] for key in keys]
