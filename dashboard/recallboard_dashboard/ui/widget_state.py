"""Makes a widget show a value that is kept elsewhere, such as in the URL or the draft of a run."""

from typing import Any

import streamlit as st

_PAGE = "present_page"


def enter_page(name: str) -> None:
    st.session_state[_PAGE] = name


def present(key: str, value: Any) -> None:
    """On another page the browser has a new widget, which shows its default until it is told."""
    state, told_on = st.session_state, f"told_{key}"
    if key not in state or state[key] != value or state.get(told_on) != state.get(_PAGE):
        state[key], state[told_on] = value, state.get(_PAGE)
