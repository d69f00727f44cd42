"""The address holds the whole view, and this module is the only way to read or change it.

Drawing a page never adds to the browser's history. One user action adds one entry: a link, a
changed filter, or `go`. `navigation.js` is the browser's half.
"""

import json
import secrets
from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import urlencode

import streamlit as st

HOME = "leaderboard"
Value = str | int | Sequence[str] | None

_VIEW, _NEXT = "view", "next_view"
_SCRIPT = Path(__file__).with_name("navigation.js").read_text("utf-8")


@dataclass
class _View:
    page: str
    parameters: dict[str, list[str]]
    # The address as it came, before defaults were filled in.
    asked: str
    # With the defaults of earlier draws, as the address bar has it.
    shown: str
    # Where `go` leads. Every draw of one address shares it.
    move: dict[str, object]
    # What the address asked for that does not exist here, such as "category 'temporal'".
    ignored: list[str] = field(default_factory=list)


# A second click ends a draw at its next use of Streamlit, the session's state included. Held here,
# the view lets a draw that has done something still say where that leads.
_drawing: ContextVar[_View | None] = ContextVar("view", default=None)


def _view() -> _View:
    return _drawing.get() or st.session_state[_VIEW]


def _listed(value: Value) -> list[str]:
    if not value:
        return []
    return [str(value)] if isinstance(value, str | int) else list(value)


def href(page: str, /, **parameters: Value) -> str:
    query = urlencode({name: _listed(value) for name, value in parameters.items()}, doseq=True)
    return f"./{'' if page == HOME else page}?{query}".removesuffix("?")


def enter(page: str) -> None:
    parameters = {name: st.query_params.get_all(name) for name in st.query_params}
    asked, before = href(page, **parameters), st.session_state.get(_VIEW)
    move: dict[str, object] = {}
    # Streamlit does not learn of the defaults that the last draw wrote into the address bar.
    if before and before.asked == asked:
        parameters, move = before.parameters, before.move
    parameters.pop("afresh", None)
    view = st.session_state[_VIEW] = _View(page, parameters, asked, href(page, **parameters), move)
    _drawing.set(view)
    if following := st.session_state.pop(_NEXT, None):
        move_on(following)


def page() -> str:
    return _view().page


def get(name: str) -> str:
    return next(reversed(get_all(name)), "")


def get_all(name: str) -> list[str]:
    return list(dict.fromkeys(filter(None, _view().parameters.get(name, ()))))


def whole_number(name: str, default: int) -> int:
    text = get(name)
    return int(text) if text.isdecimal() and len(text) < 10 else default


def settle(name: str, value: Value) -> None:
    """Name the value that the view really uses, so that its links still hold when defaults move."""
    if listed := _listed(value):
        _view().parameters[name] = listed
    else:
        _view().parameters.pop(name, None)


def some_of(name: str, known: Collection[str], noun: str = "") -> list[str]:
    """The parameter's known values. The others are dropped, and the page says so."""
    given = get_all(name)
    _view().ignored += [f"{noun or name} '{each}'" for each in given if each not in known]
    kept = [each for each in given if each in known]
    if kept != given:
        settle(name, kept)
    return kept


def one_of(name: str, known: Collection[str], noun: str = "") -> str:
    return next(reversed(some_of(name, known, noun)), "")


def ignored() -> list[str]:
    return list(dict.fromkeys(_view().ignored))


def here(**changes: Value) -> str:
    """The present view, with some parameters changed."""
    return href(page(), **{**_view().parameters, **changes})


def change(**changes: Value) -> None:
    """From a widget's callback. It is one write, because each write is a history entry."""
    for name, value in changes.items():
        settle(name, value)
    st.query_params.from_dict(_view().parameters)


def move_on(address: str, *, replace: bool = False) -> None:
    """Once this draw is done. With `replace`, Back skips the present view."""
    _view().move.update(to=address, replace=replace, id=secrets.token_hex(4))


def go(address: str, *, replace: bool = False) -> NoReturn:
    move_on(address, replace=replace)
    st.rerun()


def go_from_callback(address: str) -> None:
    """A callback runs before its draw has a view, which may not be the last draw's."""
    st.session_state[_NEXT] = address


def is_moving() -> bool:
    return bool(_view().move)


def tell_browser() -> None:
    """Last in a draw. Addresses are percent-encoded, so they cannot end the script."""
    view = _view()
    state = {"asked": view.asked, "shown": view.shown, "settled": here(), "move": view.move}
    # The browser runs the script again only when its text has changed.
    state["draw"] = secrets.token_hex(4)
    with st.container(key="script"):
        script = f"<script>{{ const view = {json.dumps(state)};\n{_SCRIPT} }}</script>"
        st.html(script, unsafe_allow_javascript=True)


def showing(key: str, value: Any, write: Callable[[Any], None]) -> dict[str, Any]:
    """Widget arguments that show `value`, and hand any change to `write`."""
    state, told_on = st.session_state, f"told_{key}"
    # On another page the browser has a new widget, which shows its default until it is told.
    if key not in state or state[key] != value or state.get(told_on) != page():
        state[key], state[told_on] = value, page()
    return {"key": key, "on_change": lambda: write(state[key])}
