"""One look at the store, shared by everything that a single redraw shows."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from recallboard_dashboard import Access
from recallboard_dashboard.launch import Jobs
from recallboard_store import leaderboard
from recallboard_store.charts import COLOURS, NEUTRAL
from recallboard_store.history import Track, tracks
from recallboard_store.results import RankedSummary, Summary
from recallboard_store.store import Store, newest_entries

# Plotly's symbol, then the same shape as text: filled and hollow.
_SHAPES = ("circle ● ○", "diamond ◆ ◇", "triangle-up ▲ △", "square ■ □", "triangle-down ▼ ▽")


class Mark(NamedTuple):
    colour: str
    symbol: str
    glyph: str


_SERIES = {
    "": Mark(NEUTRAL, "circle-open", "○"),
    **dict.fromkeys(("group", "same", "rejected"), Mark(COLOURS[0], "circle", "●")),
    **dict.fromkeys(("changed", "accepted"), Mark(COLOURS[4], "diamond", "◆")),
}


class Board:
    def __init__(self, store: Store, access: Access) -> None:
        self.store = store
        self.access = access
        self.jobs = Jobs(store.path)
        self.archived = store.summaries(archived=True)
        self.problems = dict(store.problems)
        # Newest first.
        self._entries = {each.summary["run_id"]: each for each in newest_entries(store)}
        self.listed = [each.summary for each in self._entries.values()]
        self.problems |= store.problems
        self.runs = {run["run_id"]: run for run in (*self.listed, *self.archived)}
        # What is in view, for the top bar: a run, or runs to compare with the main one last.
        self.focus: Sequence[str] = ()
        self.focus_categories: Sequence[str] = ()

    def is_archived(self, run_id: str) -> bool:
        return run_id not in self._entries

    @cached_property
    def tracks(self) -> list[Track]:
        return tracks(self.listed)

    @cached_property
    def _places(self) -> dict[str, int]:
        # Archived runs keep their places, so archiving or adding a run recolours no other.
        oldest_first = sorted((run["created_at"], run_id) for run_id, run in self.runs.items())
        return {run_id: place for place, (_, run_id) in enumerate(oldest_first)}

    def ranked(self, run_ids: Collection[str], categories: Collection[str]) -> list[RankedSummary]:
        """Of those that are listed. Only figures that this look lacks send it back to the store."""
        entries = [each for run_id, each in self._entries.items() if run_id in run_ids]
        runs = [each.summary for each in entries]
        published = any(run["published"] for run in runs)
        if categories or published or leaderboard.to_rank_by_session(runs):
            return self.store.ranked(categories=categories, runs=run_ids)
        return leaderboard.rank(entries)

    @cached_property
    def leaderboards(self) -> dict[str, list[Summary]]:
        """The listed runs by ranking group: real data first, then the user's, then the largest."""

        def order(runs: list[Summary]) -> tuple[bool, bool, int]:
            return runs[0]["synthetic"], all(run["published"] for run in runs), -len(runs)

        groups = defaultdict(list)
        for run in self.listed:
            groups[run["group"]].append(run)
        return {runs[0]["group"]: runs for runs in sorted(groups.values(), key=order)}

    def name(self, run_id: str) -> str:
        """The label that tells the run from any other of the same name."""
        return str(self.runs[run_id]["label"]) if run_id in self.runs else run_id

    def mark(self, run_id: str) -> Mark:
        """Of a run, or of a chart's series that is no run."""
        if run_id in _SERIES:
            return _SERIES[run_id]
        # A run that began during this redraw is not listed yet, and is the newest.
        lap, colour = divmod(self._places.get(run_id, len(self.runs)), len(COLOURS))
        symbol, filled, hollow = _SHAPES[lap % len(_SHAPES)].split()
        if run_id in self.runs and self.runs[run_id]["origin"] == "imported":
            return Mark(COLOURS[colour], f"{symbol}-open", hollow)
        return Mark(COLOURS[colour], symbol, filled)
