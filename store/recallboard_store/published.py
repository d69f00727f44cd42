"""The views in which published runs are shown: study by study, or all under one judge."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

AS_PUBLISHED, ONE_JUDGE, OUR_RESULTS = "as published", "one judge", "our results"

Run = TypeVar("Run", bound=Mapping[str, Any])


def view_of(run: Mapping[str, Any]) -> str | None:
    view: str | None = (run.get("published") or {}).get("view")
    return view


def groups_in(view: str, ranked: Sequence[Run]) -> list[Run]:
    """The view's runs, with every other run that ranks beside them."""
    groups = {each["group"] for each in ranked if view_of(each) == view}
    return [each for each in ranked if each["group"] in groups]
