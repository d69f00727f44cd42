"""Real links between views. A plain click stays in the session; any other opens a tab."""

from collections.abc import Iterable, Sequence
from typing import Any

from markupsafe import Markup

from recallboard_dashboard.board import Board
from recallboard_dashboard.glossary import OUTCOMES
from recallboard_dashboard.ui.address import HOME, href
from recallboard_dashboard.ui.markup import Content, Tone, badge, join, stacked, tag
from recallboard_store import display
from recallboard_store.metrics.spending import paid_text
from recallboard_store.results import RankedSummary, Summary


def link(address: str, *content: Content, css: str = "", **attributes: str | None) -> Markup:
    return tag("a", *content, css=f"link {css}", href=address, **attributes)


def step(text: str, address: str | None, css: str = "") -> Markup:
    """A Previous or Next button, greyed when there is nowhere to go."""
    if address is None:
        return tag("span", text, css="button off", role="link", aria_disabled="true")
    return link(address, text, css=f"button {css}")


def glyph(board: Board, run_id: str) -> Markup:
    mark = board.mark(run_id)
    return tag("span", mark.glyph, css="mark", style=f"color:{mark.colour}", aria_hidden="true")


def run_link(board: Board, run_id: str, address: str | None = None) -> Markup:
    name = link(address or href("runs", run=run_id), board.name(run_id), css="name")
    return tag("span", glyph(board, run_id), name, css="run")


MOST_RUNS = 6
OUTCOME_TONES: dict[str, Tone] = {"correct": "good", "wrong": "bad", "error": "warn"}
_OUTCOME_SIGNS = {"correct": "✓ ", "wrong": "✗ ", "error": "! "}


def outcome_badge(outcome: str) -> Markup:
    text = _OUTCOME_SIGNS.get(outcome, "") + OUTCOMES[outcome]
    return badge(text, OUTCOME_TONES.get(outcome, "plain"))


def run_badges(run: Summary) -> Markup:
    """What sets a run apart from a complete one that was measured here."""
    badges = []
    if about := run["published"]:
        rival = about["by_rival"]
        said = f"The answers that {about['run_by']} published."
        badges.append(
            badge("run by a rival", "warn", said) if rival else badge("published", "info", said)
        )
    elif run["origin"] == "imported":
        badges.append(badge("imported", "info", "Read from another tool's per-case file."))
    if control := run["control"]:
        badges.append(badge(f"control: {control}", "plain", "A bound for real memories. Unranked."))
    if run["status"] != "complete":
        tone: Tone = "info" if run["status"] == "running" else "warn"
        badges.append(badge(run["status"], tone, "Unfinished, so it is not ranked."))
    return join(badges, " ")


def run_cell(board: Board, run: Summary, below: Content = None) -> Markup:
    under = join([run_badges(run), below], " ")
    return stacked(
        run_link(board, run["run_id"]), tag("div", under, css="indent") if under else None
    )


def rate_cell(value: float | None, interval: list[float] | None) -> Markup:
    shown = tag("span", display.percent(value), css="strong")
    return stacked(shown, (interval and display.percent_range(interval)) or None)


def paid_cell(run: Summary) -> str:
    """The known amount, with the calls that may have been billed under it."""
    if run["paid_usd"] is None:
        return "unknown" if run["origin"] == "measured" else display.MISSING
    known, _, unknown = paid_text(run).partition(", ")
    return stacked(known, tag("span", unknown, css="loose") if unknown else None)


def source_link(text: str, url: str | None) -> str:
    if not (url and url.startswith(("https://", "http://"))):
        return text
    return tag("a", text, href=url, target="_blank", rel="noopener noreferrer")


def legend(board: Board, run_ids: Iterable[str]) -> Markup:
    return tag("div", *(run_link(board, run_id) for run_id in run_ids), css="line legend")


def two_best(ranked: Sequence[RankedSummary]) -> list[str]:
    """The runner-up, then the best. Controls and unfinished runs only make up the number."""
    real_first = sorted(ranked, key=lambda run: run["rank"] is None)
    return [run["run_id"] for run in reversed(real_first[:2])]


def case_address(row: dict[str, Any], **more: Any) -> str:
    return href("cases", run=row["run_id"], case=row["case_id"], repeat=row.get("repeat"), **more)


def board_address(run: Summary, categories: Sequence[str] = ()) -> str:
    return href(HOME, benchmark=run["benchmark"], group=run["group"], category=categories)


def cases_address(run_id: str, categories: Sequence[str] = ()) -> str:
    return href("cases", run=run_id, category=categories)


def misses_address(run_id: str, categories: Iterable[str] = ()) -> str:
    return href("cases", run=run_id, outcome=["wrong", "error"], category=list(categories))
