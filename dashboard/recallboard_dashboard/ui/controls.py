"""What leads from view to view: links, and widgets whose values live in the address."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import streamlit as st
from markupsafe import Markup

from recallboard_dashboard.board import Board
from recallboard_dashboard.ui import Content, address, muted, show, tag
from recallboard_dashboard.ui.address import HOME, here, href, showing
from recallboard_store import browse
from recallboard_store.errors import RecallboardError
from recallboard_store.facts import SLICES
from recallboard_store.results import RankedSummary, Summary
from recallboard_store.view import is_retrieval

MOST_RUNS = 6
PAGE = "page"
# An emptied choice of runs must differ from no choice, which means the default runs.
_NO_RUN = "."

T = TypeVar("T")


def link(address: str, *content: Content, css: str = "", **attributes: str | None) -> Markup:
    """A real link. A plain click stays in the session, and any other opens a tab."""
    return tag("a", *content, css=f"link {css}", href=address, **attributes)


def step(text: str, address: str | None, css: str = "") -> Markup:
    """A Previous or Next button, greyed when there is nowhere to go."""
    if address is None:
        return tag("span", text, css="button off", role="link", aria_disabled="true")
    return link(address, text, css=f"button {css}")


def source_link(text: str, url: str | None) -> str:
    if not (url and url.startswith(("https://", "http://"))):
        return text
    return tag("a", text, href=url, target="_blank", rel="noopener noreferrer")


def glyph(board: Board, run_id: str) -> Markup:
    mark = board.mark(run_id)
    return tag("span", mark.glyph, css="mark", style=f"color:{mark.colour}", aria_hidden="true")


def run_link(board: Board, run_id: str, address: str | None = None, label: str = "") -> Markup:
    name = link(address or href("runs", run=run_id), label or board.name(run_id), css="name")
    return tag("span", glyph(board, run_id), name, css="run")


def retrieval_only(run: Summary) -> bool:
    return is_retrieval(run["primary"]["metric"])


def two_best(ranked: Sequence[RankedSummary]) -> list[str]:
    """The runner-up, then the best. Controls and unfinished runs only make up the number."""
    real_first = sorted(ranked, key=lambda run: run["rank"] or len(ranked) + 1)
    return [run["run_id"] for run in reversed(real_first[:2])]


def within(category: str | None, chosen: Sequence[str]) -> list[str]:
    """One category's part of a slice, which keeps the slice's levels, such as age=oldest."""
    return [category, *(each for each in chosen if each in SLICES)] if category else list(chosen)


def usual_run(runs: Iterable[Summary]) -> str:
    """The first of the user's own that is no control, failing which the first."""
    return min(runs, key=lambda run: (bool(run["published"]), bool(run["control"])))["run_id"]


def case_address(row: Mapping[str, Any], **more: Any) -> str:
    return href("cases", run=row["run_id"], case=row["case_id"], repeat=row.get("repeat"), **more)


def board_address(run: Mapping[str, Any], categories: Sequence[str] = ()) -> str:
    return href(HOME, benchmark=run["benchmark"], group=run["group"], category=categories)


def misses_address(run_id: str, categories: Iterable[str] = ()) -> str:
    return href("cases", run=run_id, outcome=["wrong", "error"], category=list(categories))


def _bound(name: str, value: Any, resets: Sequence[str] = ()) -> dict[str, Any]:
    def write(chosen: Any) -> None:
        emptied = _NO_RUN if name == "run" else None
        changes = {name: "1" if chosen is True else chosen or emptied}
        address.change(**dict.fromkeys((PAGE, *resets)) | changes)

    return showing(f"url_{type(value).__name__}_{name}", value, write)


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
    """`options` maps values to what is shown. The empty value is left out of the address."""
    usual = default if default and default in options else next(iter(options))
    value = address.one_of(name, options, label.lower()) or usual
    address.settle(name, value)
    shown = _distinct(options)
    st.selectbox(label, list(options), format_func=shown, **_bound(name, value, resets), **looks)
    return value


def choices(
    label: str, name: str, options: Mapping[str, str], resets: Sequence[str] = (), **looks: Any
) -> list[str]:
    values = address.some_of(name, options, label.lower())
    bound, shown = _bound(name, values, resets), _distinct(options)
    st.multiselect(label, list(options), format_func=shown, select_all=False, **bound, **looks)
    return values


def categories_of(runs: Iterable[Summary]) -> dict[str, str]:
    """Their own, and the levels of facts about the evidence."""
    names = sorted({name for run in runs for name in run["by_category"]})
    return {name: name for name in (*names, *SLICES)}


def text(label: str, name: str, **looks: Any) -> str:
    value = address.get(name)
    st.text_input(label, **looks, **_bound(name, value))
    return value


def search(placeholder: str) -> str:
    return text("Search", "q", placeholder=placeholder, icon=":material/search:")


def switch(label: str, name: str, explanation: str | None = None) -> bool:
    value = address.get(name) == "1"
    st.toggle(label, help=explanation, **_bound(name, value))
    return value


def tabs(name: str, options: Mapping[str, str], *resets: str) -> str:
    """Only the chosen tab is drawn."""
    value = address.one_of(name, options) or next(iter(options))
    items = []
    for key, title in options.items():
        to = here(**dict.fromkeys(resets) | {name: key})
        items.append(link(to, title, css="stay tab", aria_current="true" if key == value else None))
    show(tag("nav", *items, css="tabs", aria_label="Sections"))
    return value


def page_of(total: int, size: int, name: str = PAGE) -> slice:
    last = max(1, -(-total // size))
    start = (min(max(address.whole_number(name, 1), 1), last) - 1) * size
    return slice(start, min(start + size, total))


def paged(items: Sequence[T], size: int, name: str = PAGE) -> Sequence[T]:
    return items[page_of(len(items), size, name)]


def pager(total: int, size: int, name: str = PAGE) -> None:
    if total <= size:
        return
    rows = page_of(total, size, name)
    number = rows.start // size + 1
    place = muted(f"{rows.start + 1:,}–{rows.stop:,} of {total:,}")
    back = step("← Previous", here(**{name: number - 1}) if number > 1 else None, "stay")
    on = step("Next →", here(**{name: number + 1}) if rows.stop < total else None, "stay")
    show(tag("div", place, back, on, css="pager"))


def linked_runs(board: Board, name: str = "run") -> list[str]:
    """The runs that the address names: by id or, as on the command line, by prefix or name."""

    def resolved(given: str) -> str:
        try:
            return given if given in board.runs else board.store.resolve(given)
        except RecallboardError:
            return given

    address.settle(name, [resolved(each) for each in address.get_all(name) if each != _NO_RUN])
    return address.some_of(name, board.runs, "run")


def choose_runs(
    board: Board, label: str, default: Callable[[], list[str]], **looks: Any
) -> list[str]:
    """The address's runs, or the default ones."""
    emptied = address.get_all("run") == [_NO_RUN]
    run_ids = [] if emptied else (linked_runs(board) or default())[:MOST_RUNS]
    address.settle("run", run_ids)
    choices(label, "run", run_options(board, run_ids), max_selections=MOST_RUNS, wrap=True, **looks)
    address.settle("run", _NO_RUN if emptied else run_ids)
    return run_ids


def run_options(board: Board, chosen: Sequence[str] = ()) -> dict[str, str]:
    """Every listed run, and any archived one that a link has chosen."""
    options = {}
    for run in (*browse.own_first(board.listed), *(board.runs[each] for each in chosen)):
        name, benchmark = run["label"], run["benchmark"]
        options[run["run_id"]] = name if benchmark in name else f"{name} · {benchmark}"
    return options
