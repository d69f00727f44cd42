"""Forms and buttons: what they act on, and where they say that it went wrong."""

import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import streamlit as st

from recallboard_dashboard.ui.markup import notice
from recallboard_dashboard.ui.problems import NO_CONTROLS, Controls, problem_text
from recallboard_store.errors import InputError, RecallboardError

_REFUSAL = "refusal"
# Leaving a field and following a link are two draws, and a refusal must outlast both.
_REFUSAL_SECONDS = 5
# In "1,500" the comma may group digits or begin the decimals.
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2},\d{3}")
_DECIMAL = re.compile(r"-?(\d+[.,]?\d*|[.,]\d+)(e-?\d+)?", re.ASCII)


@contextmanager
def reporting(controls: Controls = NO_CONTROLS) -> Iterator[None]:
    """Shows an error where it happened, and lets the rest of the page be drawn."""
    try:
        yield
    except RecallboardError as error:
        notice(problem_text(error, controls), tone="bad")


@contextmanager
def form(key: str, controls: Controls = NO_CONTROLS) -> Iterator[None]:
    """Its fields and its button are sent together, so act on what they return in the same draw."""
    with st.form(key, border=False), reporting(controls):
        yield


def action(do: Callable[..., object], *on_screen: object) -> Callable[..., None]:
    """A widget's callback, which belongs to what was on screen when the widget was used.

    It runs before the next draw, with `on_screen` as this draw had it. `do` should raise an error
    if the store no longer agrees with that, and the page then shows the error.
    """

    def run(*typed: object) -> None:
        st.session_state.pop(_REFUSAL, None)
        try:
            do(*on_screen, *typed)
        except RecallboardError as error:
            st.session_state[_REFUSAL] = problem_text(error), None

    return run


def show_refusal() -> None:
    if _REFUSAL in st.session_state:
        text, until = st.session_state[_REFUSAL]
        st.session_state[_REFUSAL] = text, until or time.monotonic() + _REFUSAL_SECONDS
        if until is None or time.monotonic() < until:
            notice(text, tone="bad")


def parse_number(text: str, label: str) -> float | None:
    """None if empty. Number boxes drop a decimal comma, so numbers are typed as text."""
    bare = text.strip().strip("$").strip().lower()
    if not bare:
        return None
    if _AMBIGUOUS.fullmatch(bare):
        options = f"{bare.replace(',', '')} or {bare.replace(',', '.')}"
        raise InputError(f"{label}: '{text}' can be read in two ways. Write {options}.")
    if not _DECIMAL.fullmatch(bare) or math.isinf(number := float(bare.replace(",", "."))):
        raise InputError(f"{label}: '{text}' is not a number. Write one such as 0.5.")
    return number


def parse_dollars(text: str, label: str) -> float | None:
    if (usd := parse_number(text, label)) is not None and usd < 0:
        raise InputError(f"{label} cannot be negative.")
    return usd


def number_text(number: float | None) -> str:
    return "" if number is None else f"{number:.12g}"
