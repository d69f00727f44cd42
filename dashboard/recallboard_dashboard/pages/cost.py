"""What the chosen runs would cost in service."""

import re
from typing import Any

import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.ui import address, controls, notice, page_heading, tag
from recallboard_dashboard.ui.charts import show_chart
from recallboard_dashboard.ui.controls import MOST_RUNS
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
    bar = st.container(horizontal=True, vertical_alignment="bottom")
    with bar:
        page_heading("Cost", "The bill for your workload, from what each run's calls cost.")
    run_ids = controls.choose_runs(board, "Runs", lambda: _newest(board), MOST_RUNS)
    board.look_at(run_ids)
    with st.container(horizontal=True, key="filters"):
        numbers = {key: _number(key, *about) for key, about in _NUMBERS.items()}
    with st.container(horizontal=True):
        about = "Prices the same tokens at this model's rates. OLD=NEW changes only one model."
        models = _text("model", "At the rates of", help=about, placeholder="The runs' own models")
        about = "Dollars per million tokens, for a model that has no listed price."
        prices = _text("price", "Price", help=about, placeholder="MODEL=IN,OUT")
    if not run_ids:
        notice("Choose a run.")
        return
    runs, workload = [board.runs[each] for each in run_ids], parse_workload(numbers, models.split())
    found = forecast(board.store, runs, workload, model_settings({"price": prices.split()}).prices)
    table = bills_table(found, runs)
    notice(tag("span", f"{table.title}.\n{table.lead}".strip(), css="answer"))
    show_table(board, table, "Bills", bar=bar)
    if chart := bills_chart(found, runs):
        show_chart(board, chart, "bills")


def _newest(board: Board) -> list[str]:
    """The newest run that called models, and the others on its leaderboard."""
    runs = list(filter(_called_models, board.listed)) or board.listed
    return [run["run_id"] for run in runs if run["group"] == runs[0]["group"]]


def _text(key: str, label: str, **looks: Any) -> str:
    bound = address.showing(
        f"cost_{key}", address.get(key), lambda text: address.change({key: text})
    )
    st.text_input(label, **bound, **looks)
    return address.get(key)


def _number(key: str, label: str, default: int | None, meaning: str | None) -> str | int | None:
    placeholder = "As measured" if default is None else f"{default:,}"
    text = _text(key, label, help=meaning, placeholder=placeholder)
    # A comma before three digits groups thousands. Any other is refused, not guessed at.
    return re.sub(r"[, _](?=\d{3}\b)", "", text.strip()) or default
