"""One look at the store, shared by everything that a single redraw shows."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from recallboard_dashboard import Access
from recallboard_dashboard.launch import Jobs
from recallboard_store import leaderboard
from recallboard_store.charts import COLOURS, NEUTRAL
from recallboard_store.results import RankedSummary, Summary
from recallboard_store.store import Store, newest_entries

# Plotly's symbol, then the same shape as text: filled and hollow.
_SHAPES = (
    ("circle", "●", "○"),
    ("diamond", "◆", "◇"),
    ("triangle-up", "▲", "△"),
    ("square", "■", "□"),
    ("triangle-down", "▼", "▽"),
)


@dataclass(frozen=True)
class Mark:
    colour: str
    symbol: str
    glyph: str


def _mark_at(place: int, *, hollow: bool = False) -> Mark:
    """Once the colours are used up, the shape changes."""
    lap, colour = divmod(place, len(COLOURS))
    symbol, filled, outline = _SHAPES[lap % len(_SHAPES)]
    if hollow:
        return Mark(COLOURS[colour], f"{symbol}-open", outline)
    return Mark(COLOURS[colour], symbol, filled)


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
        self.focus: list[str] = []
        self.focus_categories: list[str] = []

    def look_at(self, run_ids: Sequence[str], categories: Sequence[str] = ()) -> None:
        """Tell the top bar what is in view: a run, or runs to compare with the main one last."""
        self.focus, self.focus_categories = list(run_ids), list(categories)

    @cached_property
    def _oldest_first(self) -> list[Summary]:
        return sorted(self.runs.values(), key=lambda run: (run["created_at"], run["run_id"]))

    @cached_property
    def _places(self) -> dict[str, int]:
        # Archived runs keep their places, so archiving or adding a run recolours no other.
        return {run["run_id"]: place for place, run in enumerate(self._oldest_first)}

    def ranked(self, run_ids: Collection[str], categories: Collection[str]) -> list[RankedSummary]:
        """Of those that are listed. Only figures that this look lacks send it back to the store."""
        entries = [each for run_id, each in self._entries.items() if run_id in run_ids]
        runs = [each.summary for each in entries]
        published = any(run["published"] for run in runs)
        if categories or published or leaderboard.to_rank_by_session(runs):
            return self.store.ranked(categories=categories, runs=run_ids)
        return leaderboard.rank(entries)

    def leaderboards(self) -> dict[str, list[Summary]]:
        """The listed runs by ranking group: real data first, then the group with the most runs."""
        groups = defaultdict(list)
        for run in self.listed:
            groups[run["group"]].append(run)
        return dict(
            sorted(groups.items(), key=lambda each: (each[1][0]["synthetic"], -len(each[1])))
        )

    def name(self, run_id: str) -> str:
        """The label that tells the run from any other of the same name."""
        return str(self.runs[run_id]["label"]) if run_id in self.runs else run_id

    def full_name(self, run_id: str) -> str:
        name, benchmark = self.name(run_id), self.runs[run_id]["benchmark"]
        return name if benchmark in name else f"{name} · {benchmark}"

    def mark(self, run_id: str) -> Mark:
        """Of a run, or of a chart's series that is no run."""
        if run_id in _SERIES:
            return _SERIES[run_id]
        # A run that began during this redraw is not listed yet, and is the newest.
        imported = run_id in self.runs and self.runs[run_id]["origin"] == "imported"
        return _mark_at(self._places.get(run_id, len(self.runs)), hollow=imported)
