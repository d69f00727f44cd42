"""One configuration's result, cost and latency over the commits of the user's repository."""

from recallboard_dashboard.board import Board
from recallboard_dashboard.ui import controls, notice, page_heading, row
from recallboard_dashboard.ui.address import href
from recallboard_dashboard.ui.charts import show_chart
from recallboard_dashboard.ui.tables import show_table
from recallboard_store import display
from recallboard_store.charts import history_chart
from recallboard_store.figures import Row
from recallboard_store.history import Track, matching
from recallboard_store.tables.comparisons import history_table

_PAGE_SIZE = 30


def has_history(board: Board) -> bool:
    return any(len(track["runs"]) > 1 for track in board.tracks)


def address_of(board: Board, run_id: str) -> str:
    """The page with that run's track."""
    own = (each for each in board.tracks if any(run["run_id"] == run_id for run in each["runs"]))
    return href("history", track=next(map(_key, own), None))


def _key(track: Track) -> str:
    return f"{track['benchmark']}/{track['name']}/{track['metric']}"


def show_page(board: Board) -> None:
    page_heading("History", "Each run of one configuration, against the run before it.")
    by_key = {_key(track): track for track in board.tracks}
    if not by_key:
        notice("There is no complete run that was measured here.")
        return
    titles = {
        key: f"{track['name']} · {track['benchmark']} · {display.words(track['metric'])} "
        f"({len(track['runs']):,})"
        for key, track in by_key.items()
    }
    with row():
        runs = by_key[controls.choice("Configuration", "track", titles, resets=("tag",))]["runs"]
        tags = sorted({f"{key}={value}" for run in runs for key, value in run["run_tags"].items()})
        offered = {tag: tag for tag in tags}
        chosen = controls.choices("Tag", "tag", offered, placeholder="Any") if tags else []
    if not (runs := matching(runs, chosen)):
        notice("No run has all of these tags.")
        return
    board.focus = [run["run_id"] for run in runs[-2:]]
    # Newest first. Each page is compared from the run before its oldest.
    rows = controls.page_of(len(runs), _PAGE_SIZE)
    start, stop = len(runs) - rows.stop, len(runs) - rows.start
    points = board.store.history(runs[max(start - 1, 0) : stop])[start - stop :]
    since = {each["run"]["run_id"]: each["previous"] for each in points if each["flipped"]}

    def cases(about: Row) -> str:
        return href("cases", run=about["run_id"], since=since.get(about["run_id"]))

    titles = {"result": "Result"}
    if any(each["run"]["usd_per_correct"] for each in points):
        titles["cost"] = "Cost"
    if any(each["run"]["p50_ms"] for each in points):
        titles["latency"] = "Latency"
    show_chart(board, history_chart(points, controls.tabs("chart", titles)), "history", link=cases)
    links = {"commit": lambda row: href("runs", run=row["run_id"]), "flipped": cases}
    show_table(board, history_table(points[::-1]), "History", links=links)
    controls.pager(len(runs), _PAGE_SIZE)
