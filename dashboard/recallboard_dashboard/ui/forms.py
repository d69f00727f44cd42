"""Forms submit what is on screen: act on the values that the fields return in the same draw.

Never hand a field's value to a callback, whose arguments come from the draw before.
"""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager

import streamlit as st

from recallboard_dashboard.ui.markup import notice
from recallboard_dashboard.ui.problems import problem_text
from recallboard_store.errors import InputError, RecallboardError

# In "1,500" the comma may group digits or begin the decimals.
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2},\d{3}")
_DECIMAL = re.compile(r"-?(\d+[.,]?\d*|[.,]\d+)(e-?\d+)?", re.ASCII)


@contextmanager
def reporting() -> Iterator[None]:
    """Shows an error where it happened, and lets the rest of the page be drawn."""
    try:
        yield
    except RecallboardError as error:
        notice(problem_text(error), tone="bad")


@contextmanager
def form(key: str) -> Iterator[None]:
    with st.form(key, border=False), reporting():
        yield


def submitted(label: str, icon: str | None = None) -> bool:
    return st.form_submit_button(label, type="primary", icon=icon and f":material/{icon}:")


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
