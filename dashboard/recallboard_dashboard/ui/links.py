"""Real links between views. A plain click stays in the session; any other opens a tab."""

from collections.abc import Mapping, Sequence
from urllib.parse import parse_qs, urlencode, urlsplit

import streamlit as st
from markupsafe import Markup
from streamlit.navigation.page import StreamlitPage

from recallboard_dashboard.board import Board
from recallboard_dashboard.ui.markup import Content, tag

HOME = "leaderboard"
Value = str | int | Sequence[str] | None

_PAGES = "navigation_pages"
_FOLLOW_LINKS = """
export default function ({ setTriggerValue }) {
  document.onclick = (event) => {
    const link = event.target.closest?.("a.rb-link");
    if (!link || event.button || event.metaKey || event.ctrlKey || event.shiftKey) return;
    event.preventDefault();
    setTriggerValue("follow", link.getAttribute("href"));
    if (!link.classList.contains("rb-stay")) {
      document.querySelector('[data-testid="stMain"]')?.scrollTo(0, 0);
    }
  };
}
"""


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
    page = st.session_state[_PAGES].get(parts.path.removeprefix("./") or HOME)
    if page is not None:
        st.switch_page(page, query_params=parse_qs(parts.query))


def follow_links(pages: Mapping[str, StreamlitPage]) -> None:
    """Call before drawing a page, so that a click draws only the page that it leads to."""
    st.session_state[_PAGES] = pages
    listener = st.components.v2.component("recallboard_links", js=_FOLLOW_LINKS)
    if address := listener(key="links", on_follow_change=lambda: None).get("follow"):
        go(address)
