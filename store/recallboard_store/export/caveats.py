"""What a reader must know before quoting a table of runs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from recallboard_store.display import percent
from recallboard_store.summary import Summary

_NAMES_SHOWN = 5


def run_caveats(summaries: Sequence[Summary]) -> list[str]:
    """Each caveat once, with the runs that it concerns unless that is all of them."""
    concerned: dict[str, list[str]] = defaultdict(list)
    for summary in summaries:
        for caveat in dict.fromkeys(_caveats_of(summary)):
            concerned[caveat].append(summary["name"])
    caveats = [
        caveat if len(names) == len(summaries) else f"{_listed(names)}: {caveat}"
        for caveat, names in concerned.items()
    ]
    if len({summary["group"] for summary in summaries}) > 1:
        caveats.insert(
            0,
            "These runs differ in dataset, cases, metric or judge. "
            "Only runs of the same group can be ranked against each other.",
        )
    return caveats


def _listed(names: list[str]) -> str:
    """A run's name may hold commas."""
    others = len(names) - _NAMES_SHOWN
    return "; ".join(names[:_NAMES_SHOWN]) + (f" and {others} more" if others > 0 else "")


def _caveats_of(summary: Summary) -> Iterator[str]:
    primary = summary["primary"]
    if primary["interval"] is not None:
        clustered = primary["interval"] != primary["ci"]
        yield (
            "The interval is 95%, clustered by history, because cases share their histories."
            if clustered
            else "The interval is 95%, over cases."
        )
    if summary["synthetic"]:
        yield "The benchmark is synthetic, so it says little about real conversations."
    if summary["memory"] == "oracle":
        yield "The oracle is given the gold evidence. It is a control, and on no Pareto front."
    if summary["origin"] == "imported":
        yield "Imported from another tool's per-case file, not measured by Recallboard."
    if summary["status"] != "complete":
        yield "The run is unfinished and unranked; cases without a verdict count as not correct."
    if summary["subset"]:
        yield f"A subset ({summary['subset']}), not comparable with scores on the full set."
    if primary["metric"].startswith("recall"):
        yield "Retrieval only: recall is not answer accuracy."
    elif summary["judge_id"] is None and summary["origin"] == "imported":
        yield "The judge is unknown, so the run ranks alone."
    if summary.get("judge_fpr") is not None:
        kinds = ", ".join(
            f"{kind} {percent(rate['rate'])}"
            for kind, rate in summary["judge_audit"]["by_kind"].items()
            if not rate["known_right"]
        )
        pooled = percent(summary["judge_fpr"])
        yield f"The judge accepted {pooled} of known-wrong answers ({kinds})."
    yield from summary["warnings"]
