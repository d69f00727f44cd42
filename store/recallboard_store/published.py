"""The catalogue's runs in a store: study by study as published, and all under one judge."""

from recallboard_store.results import RankedSummary, Summary
from recallboard_store.store import Store

AS_PUBLISHED, ONE_JUDGE, OUR_RESULTS = "as published", "one judge", "our results"


def view_of(summary: Summary) -> str | None:
    view: str | None = (summary["published"] or {}).get("view")
    return view


def as_published(store: Store, benchmark: str | None = None) -> list[RankedSummary]:
    """Study by study. Each is a ranking group of its own."""
    return _groups_with(AS_PUBLISHED, store.ranked(benchmark))


def under_one_judge(store: Store, benchmark: str | None = None) -> list[RankedSummary]:
    """The catalogue's leaderboards, with every other run on the same cases under that judge."""
    return _groups_with(ONE_JUDGE, store.ranked(benchmark))


def _groups_with(view: str, ranked: list[RankedSummary]) -> list[RankedSummary]:
    groups = {each["group"] for each in ranked if view_of(each) == view}
    return [each for each in ranked if each["group"] in groups]
