"""Keeps a question's expected cost within a budget, by the figures in the routing table."""

from math import inf
from typing import Literal

from recallboard_runner.routing.table import Category, Expected

BudgetMode = Literal["cheapest-fallback", "soft", "hard"]


class OverBudgetError(Exception):
    """Fails the case, since a retry would be routed the same way."""


def within_budget(
    category: Category, picked: str, budget: float, mode: BudgetMode
) -> tuple[str, str]:
    """The route to take, and the outcome: kept, fell-back or exceeded."""
    expected = {name: each for name, each in category.expected.items() if each.usd is not None}
    if _usd(expected[picked]) <= budget:
        return picked, "kept"
    if mode == "hard":
        raise OverBudgetError(
            f"the route '{picked}' is expected to cost ${_usd(expected[picked]):g}, and the "
            f"budget is ${budget:g} a question"
        )
    cheapest = min(sorted(expected), key=lambda name: _usd(expected[name]))
    better_value = _usd_per_correct(expected[picked]) < _usd_per_correct(expected[cheapest])
    if mode == "soft" and better_value:
        return picked, "exceeded"
    return cheapest, "fell-back" if _usd(expected[cheapest]) <= budget else "exceeded"


def _usd(expected: Expected) -> float:
    return inf if expected.usd is None else expected.usd


def _usd_per_correct(expected: Expected) -> float:
    return _usd(expected) / expected.quality if expected.quality else inf
