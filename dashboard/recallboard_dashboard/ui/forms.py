"""Forms and buttons, and their messages: these name only controls that are there, and no path.

`controls` gives, by flag or command, the field or button that stands for it beside the message.
"""

import math
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import streamlit as st

from recallboard_dashboard.ui import notice
from recallboard_store.credentials import hide_credentials
from recallboard_store.errors import InputError, RecallboardError
from recallboard_store.format.disk import store_path

_ELSEWHERE = "On the command line: "
# A flag with its placeholder, or a command in backticks.
_TERM = re.compile(
    r"(?<![\w-])--([a-z][a-z-]+)(?: \S*[A-Z]{3,}\b| \([a-z_]+\))?|`recallboard ([a-z-]+)[^`]*`"
)
_SENTENCE_END = re.compile(r"(?<=[.?]) (?=[A-Z`-])")
_FOLDERS = re.compile(r"(?<![\w.:/~])((?:[A-Za-z]:)?[/\\][^\s/\\]+)(?:[/\\][^\s/\\]+)*[/\\](?=\S)")
_REFUSAL = "refusal"
# Leaving a field and following a link are two draws, and a refusal must outlast both.
_REFUSAL_SECONDS = 5
# In "1,500" the comma may group digits or begin the decimals.
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2},\d{3}")
_DECIMAL = re.compile(r"-?(\d+[.,]?\d*|[.,]\d+)(e-?\d+)?", re.ASCII)


def problem_text(error: RecallboardError, controls: Mapping[str, str] = {}) -> str:
    parts = (error.cause, *map(str, error.remedies))
    return " ".join(in_page_terms(part, controls) for part in parts)


def in_page_terms(text: str, controls: Mapping[str, str] = {}) -> str:
    def control(term: re.Match[str]) -> str | None:
        return controls.get(term[1] or term[2])

    def sentence(words: str) -> str:
        if all(map(control, _TERM.finditer(words))):
            return _TERM.sub(lambda term: f"“{control(term)}”", words)
        return _ELSEWHERE + words

    return " ".join(map(sentence, _SENTENCE_END.split(discreet(text))))


def discreet(text: str) -> str:
    """Without credentials, and with each of the server's files called by its name alone."""
    store = re.escape(str(store_path(None)))
    text = re.sub(store + r"[/\\](\.jobs[/\\][\w-]+[/\\]upload[/\\])?", "", text)
    text = re.sub(rf"(the store )?{store}(?![\w-])", "the store", text)
    # The path of a request, such as /v1/chat/completions, begins with no folder of this machine.
    text = _FOLDERS.sub(lambda path: "" if Path(path[1][:200]).is_dir() else path[0], text)
    return str(hide_credentials(text))


@contextmanager
def reporting(controls: Mapping[str, str] = {}) -> Iterator[None]:
    """Shows an error where it happened, and lets the rest of the page be drawn."""
    try:
        yield
    except RecallboardError as error:
        notice(problem_text(error, controls), tone="bad")


@contextmanager
def form(key: str, controls: Mapping[str, str] = {}) -> Iterator[None]:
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
