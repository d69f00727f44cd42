"""What `show` prints under a run's main table."""

from collections.abc import Iterator, Mapping
from typing import Any

from recallboard_runner.cli.judging import corrected_text
from recallboard_runner.cli.terminal import print_line, print_table, print_wide_table
from recallboard_store import display
from recallboard_store.display import MISSING, count, dollars, duration, percent, with_interval
from recallboard_store.metrics.attribution import CAUSES
from recallboard_store.metrics.retrieval import headline_cutoff
from recallboard_store.metrics.routing import routing_lines
from recallboard_store.metrics.spending import paid_text
from recallboard_store.results import Summary

Lines = Iterator[tuple[str, str]]

_MOST_TAG_VALUES = 8


def print_details(summary: Summary) -> None:
    sections = (_trust, _retrieval, _cost, _latency, _labels)
    print_line()
    print_table(["", ""], [line for section in sections for line in section(summary)], left=2)
    for table in (_causes, _own_metrics, _confusion, _stages):
        headings, *rows = table(summary)
        if rows:
            print_line()
            print_wide_table(headings, rows)


def judge_error_text(audit: Mapping[str, Any] | None, *, known_right: bool) -> str:
    return ", ".join(
        f"{kind} {with_interval(each['rate'], each['ci'])}"
        for kind, each in (audit["by_kind"] if audit else {}).items()
        if each["known_right"] == known_right
    )


def _trust(summary: Summary) -> Lines:
    left_out = [f"{n:,} {key}" for key in ("pending", "unsupported") if (n := summary.get(key))]
    correct = "" if summary["correct"] is None else f"{summary['correct']:,.10g} correct of "
    cases = (
        f"{count(summary['n'], 'case')} in {count(summary['histories'], 'history', 'histories')}"
    )
    yield "Cases", "; ".join([correct + cases, *left_out])
    if summary["parent_run"]:
        yield "Answers from", summary["parent_run"]
    if audited := summary["audited"]:
        rate = with_interval(audited["accuracy"], audited["interval"])
        yield "Audited accuracy", f"{rate}, without {count(audited['excluded'], 'bad key')}"
    if summary["corrected"]:
        yield "Corrected accuracy", corrected_text(summary["corrected"])
    for label, known_right in (("Judge FPR", False), ("Judge FNR", True)):
        if text := judge_error_text(summary["judge_audit"], known_right=known_right):
            yield label, text
    if (spread := summary["variation"]) and spread["sd"] is not None:
        yield (
            "Repeats",
            f"{', '.join(map(percent, spread['values']))}; standard deviation "
            f"{spread['sd'] * 100:.1f} points; {count(spread['unstable_cases'], 'case')} changed",
        )


def _retrieval(summary: Summary) -> Lines:
    retrieval, k = summary["retrieval"], str(headline_cutoff(summary["top_k"]))
    for level in ("turn", "session"):
        if retrieval and (found := retrieval[level]):
            yield (
                f"{level.capitalize()} recall",
                ", ".join(f"@{at} {percent(value)}" for at, value in found["recall"].items()),
            )
            yield (
                "",
                f"at {k}: recall-all {percent(found['recall_all'][k])}, MRR {found['mrr'][k]:.3f}, "
                f"NDCG {found['ndcg'][k]:.3f}; {count(found['n'], 'case')} with evidence",
            )
    if recalls := summary["recalls"]:
        yield "Recalls", display.recalls_text(recalls)
    if summary["context_tokens"] is not None:
        yield "Context", f"about {summary['context_tokens']:,.0f} tokens a case"


def _cost(summary: Summary) -> Lines:
    if (
        summary["usd"]
        == summary["judge_usd"]
        == summary["paid_usd"]
        == summary["unknown_calls"]
        == 0
    ):
        yield "Cost", "$0"
        return
    parts = f"ingest {dollars(summary['ingest_usd'])}, answers {dollars(summary['answer_usd'])}"
    measured, judging = summary["origin"] == "measured", summary["judge_usd"]
    beside = [f"judge {dollars(judging)}"] * (measured or judging is not None)
    beside += [f"paid {paid_text(summary)}"] * measured
    listed = f"{dollars(summary['usd'])} ({parts})" if summary["usd"] else dollars(summary["usd"])
    yield "Cost", "; ".join([listed, *beside])
    if summary["usd"] and (interval := summary["usd_per_correct_ci"]):
        bounds = " to ".join(map(dollars, interval))
        yield "$/correct", f"{dollars(summary['usd_per_correct'])} ({bounds})"


def _time(ms: float | None, interval: list[float] | None) -> str:
    return duration(ms) + (f" ({' to '.join(map(duration, interval))})" if interval else "")


def _latency(summary: Summary) -> Lines:
    if summary["mean_ms"] is not None:
        p50 = _time(summary["p50_ms"], summary["p50_ci"])
        p95 = _time(summary["p95_ms"], summary["p95_ci"])
        yield "Latency", f"mean {duration(summary['mean_ms'])}, p50 {p50}, p95 {p95}"
        if reason := summary["latency_baseline"]["reason"]:
            yield "", f"one-off, as {reason}"
        elif summary["variation"]:
            spread = percent(summary["variation"]["latency_cv"])
            yield "", f"eligible as a baseline: the median varied by {spread} between repeats"
    if summary["baseline_ratio"] is not None:
        baseline = duration(summary["baseline_ms"])
        yield "Baseline", f"mean latency is {summary['baseline_ratio']:.3g} × {baseline}"
    if summary["ingest_ms"] is not None:
        wait = summary["index_wait_ms"] or 0
        waited = f", and {duration(wait)} waiting for indexing" if wait >= 1 else ""
        yield "Ingest", duration(summary["ingest_ms"]) + waited


def _labels(summary: Summary) -> Lines:
    yield from routing_lines(summary["routing"])
    for name, counts in summary["tags"].items():
        told_above = name.partition("_")[0] in (summary["routing"] or {})
        if len(counts) <= _MOST_TAG_VALUES and not told_above:
            label = "Actions" if name == "action" else name.replace("_", " ").capitalize()
            yield label, ", ".join(f"{value} {number:,}" for value, number in counts.items())
    if confusion := summary["confusion"]:
        yield "Best constant answer", confusion["best_constant"]


def _causes(summary: Summary) -> Iterator[list[str]]:
    yield ["Misses by cause", "Cases", "Share"]
    causes = summary["causes"]
    if causes.keys() - {"unknown"}:
        for cause, misses in sorted(causes.items(), key=lambda each: -each[1]):
            yield [CAUSES[cause], f"{round(misses, 1):,}", percent(misses / sum(causes.values()))]


def _own_metrics(summary: Summary) -> Iterator[list[str]]:
    yield ["The benchmark's own metrics", "Value"]
    for name in summary["metrics"]:
        yield [name, display.metric_value(name, summary["metrics"])]


def _confusion(summary: Summary) -> Iterator[list[str]]:
    confusion = summary["confusion"] or {"actions": [], "counts": {}}
    yield ["Expected \\ chosen", *confusion["actions"]]
    for expected, chosen in confusion["counts"].items():
        yield [expected, *(f"{chosen[action]:,}" for action in confusion["actions"])]


def _stages(summary: Summary) -> Iterator[list[str]]:
    yield ["Stage", "Calls", "Cached", "Failed", "Tokens in", "Tokens out", "Time", "List cost"]
    for stage in summary["stages"]:
        if stage["phase"] != "preflight":
            name = (
                stage["stage"]
                if stage["phase"] == "judge"
                else f"{stage['phase']}: {stage['stage']}"
            )
            yield [
                name + (f" ({stage['model']})" if stage["model"] else ""),
                *(f"{stage[key]:,}" for key in ("calls", "cached", "failed")),
                *(
                    f"{stage[key]:,}" if stage[key] else MISSING
                    for key in ("tokens_in", "tokens_out")
                ),
                duration(stage["ms"]),
                dollars(stage["usd"]),
            ]
