"""Every method across benchmarks: the main table of a paper."""

from collections.abc import Mapping, Sequence
from functools import partial

from recallboard_dashboard.board import Board
from recallboard_dashboard.ui import controls, notice, page_heading, row
from recallboard_dashboard.ui.address import HOME, href
from recallboard_dashboard.ui.controls import MOST_RUNS
from recallboard_dashboard.ui.tables import report_button, show_table
from recallboard_store.display import group_title
from recallboard_store.figures import Row
from recallboard_store.published import ONE_JUDGE, view_of
from recallboard_store.results import Summary
from recallboard_store.tables.overview import overview, overview_table

_PAGE_SIZE = 40
_MOST_USUAL_BOARDS = 6


def has_several_benchmarks(board: Board) -> bool:
    return len({run["benchmark"] for run in board.listed}) > 1


def show_page(board: Board) -> None:
    bar = page_heading("Overview", "A row for each method, and a column for each benchmark.")
    boards = board.leaderboards
    with row():
        titles = {group: group_title(runs[0]) for group, runs in boards.items()}
        usual = "The largest of each benchmark"
        chosen = controls.choices("Leaderboards", "group", titles, placeholder=usual, wrap=True)
        by_category = controls.switch("By category", "categories")
    run_ids = [run["run_id"] for group in chosen or _usual(boards) for run in boards[group]]
    main = overview(board.store, run_ids, by_category) if run_ids else None
    if not main or not main["rows"]:
        notice("There is no complete run to show.")
        return
    with bar:
        report_button(board, lambda: board.store.ranked(runs=run_ids))
    links, headings = {}, {}
    for at, each in enumerate(main["columns"]):
        links[str(at)] = partial(_cases, str(at), each["category"])
        headings[str(at)] = href(HOME, group=each["key"], category=each["category"])
    table = overview_table(main)
    show = partial(show_table, page_size=_PAGE_SIZE, across=_MOST_USUAL_BOARDS, bar=bar)
    show(board, table, "Overview", links=links, heading_links=headings)


def _usual(boards: Mapping[str, Sequence[Summary]]) -> list[str]:
    """Of each benchmark, the largest leaderboard of the user's own, of our results, and of a study.

    The board under one judge is left out, since it mixes readers, which this table does not show.
    """
    largest: dict[tuple[str | None, str], str] = {}
    for group, runs in boards.items():
        view = view_of(runs[0]) if all(run["published"] for run in runs) else "own"
        if view != ONE_JUDGE:
            largest.setdefault((view, runs[0]["benchmark"]), group)
    own = [group for (view, _), group in largest.items() if view == "own"]
    return own[:_MOST_USUAL_BOARDS] + [group for group in largest.values() if group not in own]


def _cases(at: str, category: str | None, row: Row) -> str | None:
    run_ids = (row.get(at) or {}).get("run_ids")
    return href("cases", run=run_ids[:MOST_RUNS], category=category) if run_ids else None
