"""Widgets whose values live in the URL, so that a link reproduces the view."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.ui.links import here, link
from recallboard_dashboard.ui.markup import muted, notice, show, tag
from recallboard_dashboard.ui.widget_state import present
from recallboard_store import RecallboardError

PAGE = "page"


def set_parameter(name: str, value: str | Sequence[str] | None) -> None:
    wanted = [value] if isinstance(value, str) and value else list(value or ())
    if not wanted:
        st.query_params.pop(name, None)
    elif st.query_params.get_all(name) != wanted:
        st.query_params[name] = wanted


def whole_number(name: str, default: int) -> int:
    text = st.query_params.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 10 else default


def _bound(name: str, value: Any, resets: Sequence[str] = ()) -> dict[str, Any]:
    """Widget arguments that show `value`, and write any change to the URL."""
    key = f"url_{type(value).__name__}_{name}"
    present(key, value)

    def changed() -> None:
        chosen = st.session_state[key]
        set_parameter(name, "1" * chosen if isinstance(chosen, bool) else chosen)
        if name == "run" and not chosen:
            # Otherwise the page would choose its default runs again.
            st.query_params[name] = ""
        for stale in (PAGE, *resets):
            set_parameter(stale, None)

    return {"key": key, "on_change": changed}


def _distinct(options: Mapping[str, str]) -> Callable[[str], str]:
    """Streamlit tells options apart by their labels, so a repeated label is numbered."""
    seen: Counter[str] = Counter()
    labels = {}
    for value, label in options.items():
        seen[label] += 1
        labels[value] = f"{label} #{seen[label]}" if seen[label] > 1 else label
    return labels.__getitem__


def choice(
    label: str,
    name: str,
    options: Mapping[str, str],
    *,
    default: str | None = None,
    resets: Sequence[str] = (),
    **looks: Any,
) -> str:
    """`options` maps values to what is shown. The empty value is left out of the URL."""
    value = st.query_params.get(name, default or "")
    if value not in options:
        value = default if default and default in options else next(iter(options))
    # A default may change as the store grows, so the link names it.
    set_parameter(name, value)
    shown = _distinct(options)
    st.selectbox(label, list(options), format_func=shown, **_bound(name, value, resets), **looks)
    return value


def choices(label: str, name: str, options: Mapping[str, str], **looks: Any) -> list[str]:
    values = [each for each in dict.fromkeys(st.query_params.get_all(name)) if each in options]
    values = values[: looks.get("max_selections")]
    shown = _distinct(options)
    bound = _bound(name, values, looks.pop("resets", ()))
    st.multiselect(label, list(options), format_func=shown, select_all=False, **bound, **looks)
    return values


def search(label: str, name: str, placeholder: str) -> str:
    value = st.query_params.get(name, "")
    st.text_input(label, placeholder=placeholder, icon=":material/search:", **_bound(name, value))
    return value


def switch(label: str, name: str, explanation: str | None = None) -> bool:
    value = st.query_params.get(name) == "1"
    st.toggle(label, help=explanation, **_bound(name, value))
    return value


def tabs(page_name: str, name: str, options: Mapping[str, str], *resets: str) -> str:
    """Only the chosen tab is drawn."""
    value = st.query_params.get(name, "")
    value = value if value in options else next(iter(options))
    cleared = dict.fromkeys(resets)
    items = (
        link(
            here(page_name, **{name: key}, **cleared),
            title,
            css="stay tab" + " chosen" * (key == value),
        )
        for key, title in options.items()
    )
    show(tag("nav", *items, css="tabs"))
    return value


def page_of(total: int, size: int, name: str = PAGE) -> slice:
    last = max(1, -(-total // size))
    start = (min(max(whole_number(name, 1), 1), last) - 1) * size
    return slice(start, min(start + size, total))


def pager(page_name: str, total: int, size: int, name: str = PAGE) -> None:
    if total <= size:
        return
    rows = page_of(total, size, name)
    number = rows.start // size + 1

    def step(text: str, to: int, possible: bool) -> str:
        address = here(page_name, **{name: to})
        return (
            link(address, text, css="stay button")
            if possible
            else tag("span", text, css="button off")
        )

    show(
        tag(
            "nav",
            muted(f"{rows.start + 1:,}–{rows.stop:,} of {total:,}"),
            step("← Previous", number - 1, number > 1),
            step("Next →", number + 1, rows.stop < total),
            css="pager",
        )
    )


def linked_runs(board: Board) -> list[str]:
    """The runs that the URL names: by id or, as on the command line, by prefix or name."""
    found = []
    for given in filter(None, st.query_params.get_all("run")):
        try:
            run_id = given if given in board.runs else board.store.resolve(given)
        except RecallboardError:
            run_id = given
        if run_id in board.runs:
            found.append(run_id)
        else:
            notice(f"The link names a run that this store cannot show: {given}", tone="warn")
    return list(dict.fromkeys(found))


def chosen_runs(board: Board, default: Callable[[], list[str]], most: int) -> list[str]:
    """The URL's runs, or the default ones. Either way, the URL then holds their ids."""
    run_ids = (linked_runs(board) if "run" in st.query_params else default())[:most]
    if run_ids:
        set_parameter("run", run_ids)
    return run_ids


def run_options(board: Board, chosen: Sequence[str] = ()) -> dict[str, str]:
    """Every listed run, and any archived one that a link has chosen."""
    run_ids = [*(run["run_id"] for run in board.listed), *chosen]
    return {run_id: board.full_name(run_id) for run_id in run_ids}
