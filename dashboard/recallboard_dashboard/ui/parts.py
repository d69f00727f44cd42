"""Links between views, and the names and marks of runs and cases that every page shows alike."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from markupsafe import Markup

from recallboard_dashboard.board import Board
from recallboard_dashboard.ui.address import HOME, href
from recallboard_dashboard.ui.markup import Content, Tone, badge, tag
from recallboard_store.metrics.retrieval import is_retrieval
from recallboard_store.results import RankedSummary, Summary

MOST_RUNS = 6
OUTCOMES = {
    "correct": "✓ Correct",
    "wrong": "✗ Wrong",
    "error": "! Error",
    "pending": "Pending",
    "unsupported": "Not supported",
    "unscored": "Not scored",
}
OUTCOME_TONES: dict[str, Tone] = {"correct": "good", "wrong": "bad", "error": "warn"}


def link(address: str, *content: Content, css: str = "", **attributes: str | None) -> Markup:
    """A real link. A plain click stays in the session, and any other opens a tab."""
    return tag("a", *content, css=f"link {css}", href=address, **attributes)


def step(text: str, address: str | None, css: str = "") -> Markup:
    """A Previous or Next button, greyed when there is nowhere to go."""
    if address is None:
        return tag("span", text, css="button off", role="link", aria_disabled="true")
    return link(address, text, css=f"button {css}")


def source_link(text: str, url: str | None) -> str:
    if not (url and url.startswith(("https://", "http://"))):
        return text
    return tag("a", text, href=url, target="_blank", rel="noopener noreferrer")


def glyph(board: Board, run_id: str) -> Markup:
    mark = board.mark(run_id)
    return tag("span", mark.glyph, css="mark", style=f"color:{mark.colour}", aria_hidden="true")


def run_link(board: Board, run_id: str, address: str | None = None) -> Markup:
    name = link(address or href("runs", run=run_id), board.name(run_id), css="name")
    return tag("span", glyph(board, run_id), name, css="run")


def outcome_badge(outcome: str) -> Markup:
    return badge(OUTCOMES[outcome], OUTCOME_TONES.get(outcome, "plain"))


def retrieval_only(run: Summary) -> bool:
    return is_retrieval(run["primary"]["metric"])


def two_best(ranked: Sequence[RankedSummary]) -> list[str]:
    """The runner-up, then the best. Controls and unfinished runs only make up the number."""
    real_first = sorted(ranked, key=lambda run: run["rank"] is None)
    return [run["run_id"] for run in reversed(real_first[:2])]


def case_address(row: Mapping[str, Any], **more: Any) -> str:
    return href("cases", run=row["run_id"], case=row["case_id"], repeat=row.get("repeat"), **more)


def board_address(run: Summary, categories: Sequence[str] = ()) -> str:
    return href(HOME, benchmark=run["benchmark"], group=run["group"], category=categories)


def misses_address(run_id: str, categories: Iterable[str] = ()) -> str:
    return href("cases", run=run_id, outcome=["wrong", "error"], category=list(categories))
