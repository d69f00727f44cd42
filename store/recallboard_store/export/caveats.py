"""What a reader must know before quoting a table of runs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from recallboard_store.compare import EQUAL_BUDGET, unequal_contexts
from recallboard_store.display import percent
from recallboard_store.metrics.retrieval import is_retrieval
from recallboard_store.results import Summary

_NAMES_SHOWN = 5
_BANDS = (
    "A band holds the runs that cannot be told apart from its best run. The test allows for the "
    "number of runs, so comparing two runs of one band alone may still tell them apart."
)
_CONTROLS = {
    "ceiling": "A control that is given the gold evidence. It marks the ceiling and has no rank.",
    "floor": "A control that recalls nothing. It marks the floor and has no rank.",
}


class Caveat(NamedTuple):
    # A word or two, for a badge on the run's row.
    badge: str
    text: str


def run_caveats(summaries: Sequence[Summary]) -> list[str]:
    """Each caveat once, with the runs that it concerns unless that is all of them."""
    texts = _gathered(summaries, lambda summary: (each.text for each in caveats_of(summary)))
    return _table_caveats(summaries) + texts


def split_caveats(summaries: Sequence[Summary]) -> tuple[list[str], dict[str, list[Caveat]]]:
    """The caveats that concern the whole table, and by run id those that belong on a row."""
    by_run = {summary["run_id"]: caveats_of(summary) for summary in summaries}
    first = next(iter(by_run.values()), [])
    shared = [each for each in first if all(each in caveats for caveats in by_run.values())]
    own = {run: [each for each in by_run[run] if each not in shared] for run in by_run}
    return _table_caveats(summaries) + [each.text for each in shared], own


def caveats_of(summary: Summary) -> list[Caveat]:
    return [Caveat(*each) for each in dict.fromkeys(_caveats(summary))]


def run_warnings(summaries: Sequence[Summary]) -> list[str]:
    return _table_caveats(summaries) + _gathered(
        summaries, lambda run: [*_serious_findings(run), *run["warnings"]]
    )


def band_caveats(ranked: Sequence[Summary]) -> list[str]:
    """What the bands of these rows mean, or why they have none."""
    if sum(bool(row.get("rank")) for row in ranked) < 2:
        return []
    notes = {str(note): None for row in ranked if (note := row.get("band_note"))}
    return [_BANDS] * any(row.get("band") for row in ranked) + list(notes)


def _table_caveats(summaries: Sequence[Summary]) -> list[str]:
    if len({summary["group"] for summary in summaries}) > 1:
        return [
            "These runs differ in dataset, cases, metric or judge. "
            "Only runs of the same group can be ranked against each other."
        ]
    tokens = unequal_contexts(run["context_tokens"] for run in summaries if not run.get("control"))
    if tokens is None:
        return []
    return [f"The contexts range from {tokens[0]:,.0f} to {tokens[1]:,.0f} tokens. {EQUAL_BUDGET}"]


def _gathered(summaries: Sequence[Summary], of: Callable[[Summary], Iterable[str]]) -> list[str]:
    concerned: dict[str, list[str]] = defaultdict(list)
    for summary in summaries:
        for caveat in dict.fromkeys(of(summary)):
            concerned[caveat].append(summary["label"])
    return [
        caveat if len(names) == len(summaries) else f"{_listed(names)}: {caveat}"
        for caveat, names in concerned.items()
    ]


def _serious_findings(summary: Summary) -> list[str]:
    return [each["text"] for each in summary.get("findings", ()) if each["serious"]]


def _listed(names: list[str]) -> str:
    """A run's name may hold commas."""
    others = len(names) - _NAMES_SHOWN
    return "; ".join(names[:_NAMES_SHOWN]) + (f" and {others} more" if others > 0 else "")


def _caveats(summary: Summary) -> Iterator[tuple[str, str]]:
    primary = summary["primary"]
    if primary["interval"] is not None:
        # Where every case has the same value both intervals are Wilson's, clustered or not.
        shared = (
            summary.get("clusters", summary["histories"]) < summary["n"] and primary["cluster_ci"]
        )
        how = (
            "clustered by history, because cases share their histories" if shared else "over cases"
        )
        yield "interval", f"The interval is 95%, {how}."
    if summary["synthetic"]:
        yield "synthetic", "The benchmark is synthetic, so it says little about real conversations."
    if control := summary.get("control"):
        yield "control", _CONTROLS[control]
    if summary["origin"] == "imported":
        yield "imported", "Imported from another tool's per-case file, not measured by Recallboard."
    if summary["status"] != "complete":
        text = "The run is unfinished and unranked; cases without a verdict count as not correct."
        yield "unfinished", text
    if subset := summary["subset"]:
        yield "subset", f"A subset ({subset}), not comparable with scores on the full set."
    if primary["metric"].startswith("session"):
        text = "Ranked by session: citing a gold session counts, whatever the recalled text holds."
        yield "by session", text
    if is_retrieval(primary["metric"]):
        yield "retrieval only", "Retrieval only: recall is not answer accuracy."
    elif summary["judge_id"] is None and summary["origin"] == "imported":
        yield "judge unknown", "The judge is unknown, so the run ranks alone."
    if summary["judge_audit"] and summary["judge_fpr"] is not None:
        kinds = ", ".join(
            f"{kind} {percent(rate['rate'])}"
            for kind, rate in summary["judge_audit"]["by_kind"].items()
            if not rate["known_right"]
        )
        pooled = percent(summary["judge_fpr"])
        yield "judge", f"The judge accepted {pooled} of known-wrong answers ({kinds})."
    yield from (("finding", text) for text in _serious_findings(summary))
    yield from (("warning", warning) for warning in summary["warnings"])
