"""What the chosen runs would cost in service."""

import re

from recallboard_dashboard import ui
from recallboard_dashboard.board import Board
from recallboard_dashboard.ui import controls
from recallboard_dashboard.ui.charts import show_chart
from recallboard_dashboard.ui.tables import show_table
from recallboard_runner.cli.options import model_settings
from recallboard_runner.cost import forecast, parse_workload
from recallboard_store.cost import bills_chart, bills_table
from recallboard_store.results import Summary

# Key → the field's label, its default, and its meaning.
_NUMBERS = {
    "users": ("Users", 1000, None),
    "questions_per_day": ("Questions a day", 5, "That each user asks."),
    "history_tokens": ("History tokens", None, "That each user has on the first day."),
    "tokens_per_day": ("New tokens a day", 0, "That each user's history grows by."),
    "months": ("Months", 12, None),
}


def has_bills(board: Board) -> bool:
    return any(map(_called_models, board.listed))


def _called_models(run: Summary) -> bool:
    return any(stage["tokens_in"] and stage["phase"] != "judge" for stage in run["stages"])


def show_page(board: Board) -> None:
    bar = ui.page_heading("Cost", "The bill for your workload, from what each run's calls cost.")
    board.focus = controls.choose_runs(board, "Runs", lambda: _newest(board))
    numbers = {}
    with ui.row():
        for key, (label, default, meaning) in _NUMBERS.items():
            usual = "As measured" if default is None else f"{default:,}"
            typed = controls.text(label, key, help=meaning, placeholder=usual)
            # A comma before three digits groups thousands. Any other is refused, not guessed at.
            numbers[key] = re.sub(r"[, _](?=\d{3}\b)", "", typed.strip()) or default
    with ui.row():
        about = "Prices the same tokens at this model's rates. OLD=NEW changes only one model."
        models = controls.text("At the rates of", "model", help=about, placeholder="Their own")
        about = "Dollars per million tokens, for a model that has no listed price."
        prices = controls.text("Price", "price", help=about, placeholder="MODEL=IN,OUT")
    if not (runs := [board.runs[each] for each in board.focus]):
        ui.notice("Choose a run.")
        return
    workload = parse_workload(numbers, models.split())
    found = forecast(board.store, runs, workload, model_settings({"price": prices.split()}).prices)
    table = bills_table(found, runs)
    ui.notice(ui.tag("span", f"{table.title}.\n{table.lead}".strip(), css="answer"))
    show_table(board, table, "Bills", bar=bar)
    if chart := bills_chart(found, runs):
        show_chart(board, chart, "bills")


def _newest(board: Board) -> list[str]:
    """The newest run that called models, and the others on its leaderboard."""
    runs = list(filter(_called_models, board.listed)) or board.listed
    return [run["run_id"] for run in runs if run["group"] == runs[0]["group"]]
