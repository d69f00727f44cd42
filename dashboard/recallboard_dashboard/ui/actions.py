"""Changes made from widget callbacks, whose errors are shown where the widget is."""

from collections.abc import Callable
from typing import Any

import streamlit as st

from recallboard_dashboard.ui.markup import notice
from recallboard_store import RecallboardError

_FAILURE = "last_failure"


def attempt(change: Callable[..., object], *arguments: Any) -> None:
    try:
        change(*arguments)
    except RecallboardError as error:
        st.session_state[_FAILURE] = str(error)


def show_failure() -> None:
    if message := st.session_state.pop(_FAILURE, None):
        notice(message, tone="bad")
