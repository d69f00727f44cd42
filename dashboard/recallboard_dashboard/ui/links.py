"""Real links between views. A plain click stays in the session; any other opens a tab."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

import streamlit as st
from markupsafe import Markup
from streamlit.navigation.page import StreamlitPage

from recallboard_dashboard.board import Board
from recallboard_dashboard.ui.markup import Content, tag

HOME = "leaderboard"
Value = str | int | Sequence[str] | None

_PAGES = "navigation_pages"
_SCRIPT = Path(__file__).with_name("follow_links.js").read_text("utf-8")


def href(page: str, /, **parameters: Value) -> str:
    kept = {name: value for name, value in parameters.items() if value}
    query = f"?{urlencode(kept, doseq=True)}" if kept else ""
    return f"./{'' if page == HOME else page}{query}"


def here(page: str, /, **changes: Value) -> str:
    """The present view, with some parameters changed."""
    present = {name: st.query_params.get_all(name) for name in st.query_params}
    return href(page, **{**present, **changes})


def link(address: str, *content: Content, css: str = "", title: str | None = None) -> Markup:
    return tag("a", *content, css=f"link {css}", href=address, title=title)


def glyph(board: Board, run_id: str) -> Markup:
    mark = board.mark(run_id)
    return tag("span", mark.glyph, css="mark", style=f"color:{mark.colour}", aria_hidden="true")


def run_link(board: Board, run_id: str, address: str | None = None) -> Markup:
    name = link(address or href("runs", run=run_id), board.name(run_id), css="name")
    return tag("span", glyph(board, run_id), name, css="run")


def go(address: str) -> None:
    parts = urlsplit(address)
    page = st.session_state.get(_PAGES, {}).get(parts.path.removeprefix("./") or HOME)
    if page is not None:
        st.switch_page(page, query_params=parse_qs(parts.query))


def enable_links(pages: Mapping[str, StreamlitPage]) -> None:
    st.session_state[_PAGES] = pages
    with st.container(key="links"):
        st.html(f"<script>{_SCRIPT}</script>", unsafe_allow_javascript=True)
