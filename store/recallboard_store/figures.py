"""Each figure's heading, format and meaning, for the terminal, the pages and the exports alike."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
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
        object.__setattr__(self, "heading", self.heading or display.heading(self.key))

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
    heading, below = display.metric_name(metric), interval("primary", "interval")
    return Column("value", heading, percent, meaning, at("primary", "value"), below, _unsupported)


def _unsupported(row: Row) -> str:
    return "not supported" * bool(row.get("unsupported") and not row.get("n"))


def recall(k: int, level: str = "turn") -> Column:
    name = "recall" if level == "turn" else "session_recall"
    read = at("retrieval", level, "recall", str(k))
    return Column(f"{name}@{k}", write=percent, help=_METRICS[name], read=read)


def own_metric(name: str) -> Column:
    """One of a benchmark's own metrics. Most are rates, but not all, so none is a percentage."""
    return Column(
        name,
        name,
        duration if name.endswith("_ms") else display.number,
        read=at("metrics", name),
        unknown=lambda row: "not supported" * (name in row["metrics"]),
    )


def _run_by(row: Row) -> str | None:
    about = run_of(row).get("published")
    return about["run_by"] if about else None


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
    return (
        "not published" if row.get("published") or row.get("origin") == "imported" else "not timed"
    )


def _why_no_fpr(row: Row) -> str:
    return "no judge" if _is_recall(row) else "not probed" if "run_id" in row else "not published"


def _p_value(row: Row) -> float | None:
    """Under different judges it would test the judges too."""
    return (
        None if row["verdict"] == "different judges" else row.get("p_adjusted", row.get("p_value"))
    )


def _short_recalls(row: Row) -> float | None:
    recalls = None if row.get("control") else row.get("recalls")
    return recalls["short"] + recalls["empty"] if recalls else None


_COLUMNS = (
    Column(
        "run",
        read=lambda row: marked_label(run_of(row)),
        below=Column("run_by", help="Who ran the system and published its answers.", read=_run_by),
    ),
    Column("rank", "Rank", whole, "Place among complete runs of the same cases and judge."),
    Column(
        "band",
        write=whole,
        help="Each run in a band is tested against the band's best run, and is not significantly "
        "below it (paired test over histories, Holm-adjusted). The order in a band may be noise.",
        tone=lambda row: "good" if row["band"] == 1 else "plain",
    ),
    Column(
        "pareto",
        write=display.readable,
        help="Whether no other run beats it on result, cost and latency together.",
        usual="yes",
    ),
    Column("reader", help="The model that wrote the answers.", unknown=lambda _: "not stated"),
    Column(
        "second_opinion",
        "Under local",
        percent,
        "The same answers, graded by the local judge. A lead counts only if it holds under both.",
        at("second_opinion", "value"),
        interval("second_opinion", "interval"),
    ),
    Column(
        "repeats",
        write=lambda values: f"{len(values)}: {display.percent_range([min(values), max(values)])}",
        help="The number of repeats, and their lowest and highest results.",
        read=lambda row: (
            values if len(values := at("variation", "values")(row) or ()) > 1 else None
        ),
    ),
    Column("accuracy", write=percent, help=_METRICS["accuracy"]),
    Column(
        "audited_accuracy",
        "Audited",
        percent,
        "Accuracy without the cases whose answer key the imported errata call wrong.",
        below=interval("audited", "interval"),
    ),
    Column(
        "corrected_accuracy",
        "Corrected",
        percent,
        "Accuracy corrected for the judge's errors, estimated from your labels on a random sample. "
        "Cases that you chose to label do not count.",
        below=interval("corrected", "ci"),
    ),
    Column("n", "Cases", whole, "Planned cases. Repeats do not raise their number."),
    Column("correct", write=whole, help="Correct answers. With repeats, their mean."),
    Column("errors", write=whole, help="Cases that failed. They count as not correct.", usual="0"),
    Column(
        "usd_per_correct",
        "$/correct",
        dollars,
        "List cost of ingest and answering ÷ correct answers. Judging is not included. "
        "In-process models cost $0. Spend is unknown if a price or a call went unseen.",
        below=Column("cost_covers", help="What a published cost includes."),
        unknown=_why_no_cost,
    ),
    Column(
        "usd",
        "List cost",
        dollars,
        "The cost of ingest and answering at list prices, without judging.",
        unknown=lambda _: "unknown",
    ),
    Column("share_usd", "List cost", dollars, "With ingest charged as on the whole benchmark."),
    Column("judge_usd", "Judging", dollars, "Not part of the configuration's cost.", usual="$0"),
    Column(
        "paid_usd",
        "Paid",
        dollars,
        "What the run really paid, judging included. Cached calls are free.",
        below=Column("unknown_bills", "Also", read=_unknown_bills),
        unknown=lambda row: None if row.get("origin") == "imported" else "unknown",
    ),
    Column(
        "p50_ms",
        "p50",
        duration,
        "The median time to recall and answer one question. Queueing, back-off and judging are "
        "left out.",
        below=Column("latency_covers", help="What a published time includes."),
        unknown=_why_no_time,
    ),
    Column("p95_ms", "p95", duration, "95% of questions took no longer.", unknown=_why_no_time),
    Column("mean_ms", "Mean latency", duration),
    Column("ingest_ms", "Ingest time", duration, "The time to write every history to the memory."),
    Column("baseline_ratio", "× baseline", "{:.3g}".format, "Mean latency ÷ the stated baseline."),
    Column(
        "judge_fpr",
        "Judge FPR",
        percent,
        "The judge's false-positive rate: the share of known-wrong answers that it accepted.",
        unknown=_why_no_fpr,
    ),
    Column("judge_fnr", "Judge FNR", percent, "The share of known-right answers that it rejected."),
    Column(
        "context_tokens",
        "Context tokens",
        "{:,.0f}".format,
        "Tokens that the memory recalled for a question, on average. More can buy accuracy.",
    ),
    Column(
        "short_recalls",
        write=percent,
        help="The share of recalls with fewer items than were asked for, or with none.",
        read=_short_recalls,
        usual="0.0%",
    ),
    Column(
        "difference",
        write=display.points,
        help="This run minus the baseline on the cases they share, in percentage points.",
        below=interval("ci", write=display.points_range),
    ),
    Column(
        "p",
        "p",
        lambda p: display.p_value(p).removeprefix("= "),
        "How often chance alone gives a difference this large, by a paired test over histories. "
        "Where several are tested at once it is Holm-adjusted.",
        _p_value,
    ),
    Column(
        "flips",
        "Won/lost",
        "{0[0]:,}/{0[1]:,}".format,
        "Cases where this run did better than the baseline, and where it did worse.",
        lambda row: (row["wins"], row["losses"]),
    ),
    Column(
        "verdict",
        help="Undecided does not mean equal.",
        tone=lambda row: _VERDICT_TONES.get(row["verdict"]),
    ),
    Column("cause", help="The first rule that explains the miss, from what the run stored."),
    Column(
        "kappa",
        write="{:z.2f}".format,
        help="Cohen's kappa: agreement beyond chance. 1 is perfect and 0 is chance.",
    ),
)
_VERDICT_TONES: dict[str, Tone] = {"better": "good", "worse": "bad"}
FIGURES = {column.key: column for column in _COLUMNS}


def columns(*keys: str) -> list[Column]:
    return [FIGURES[key] for key in keys]
