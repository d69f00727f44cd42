"""HTML in which every plain string is escaped. Text from datasets and models goes through here,
never through Markdown, so `$`, links, images and tags stay as they were written.
"""

from collections.abc import Iterable
from typing import Any, Literal

import streamlit as st
from markupsafe import Markup, escape
from streamlit.delta_generator import DeltaGenerator

# A plain string is escaped; Markup is kept; None is left out.
Content = str | None
Tone = Literal["good", "bad", "warn", "info", "plain"]

_SHORT_TEXT = 600
_FEW_LINES = 12


def join(parts: Iterable[Content], separator: str = "") -> Markup:
    return Markup(separator).join(part for part in parts if part)


def tag(name: str, *children: Content, css: str = "", **attributes: str | None) -> Markup:
    classes = " ".join(f"rb-{each}" for each in css.split())
    pairs = "".join(
        f' {key.replace("_", "-")}="{escape(value)}"'
        for key, value in {"class": classes, **attributes}.items()
        if value
    )
    return Markup(f"<{name}{pairs}>{join(children)}</{name}>")


def show(*parts: Content) -> None:
    st.html(str(tag("div", *parts, css="block")))


def muted(*parts: Content) -> Markup:
    return tag("span", *parts, css="muted")


def badge(text: str, tone: Tone = "plain", explanation: str | None = None) -> Markup:
    return tag("span", text, css=f"badge {tone}", title=explanation)


def stacked(main: Content, below: Content) -> Markup:
    return join([tag("div", main), below and tag("div", below, css="below")])


def row(**looks: Any) -> DeltaGenerator:
    """For widgets side by side."""
    return st.container(horizontal=True, vertical_alignment="bottom", **looks)


def page_heading(title: Content, about: Content = None) -> DeltaGenerator:
    """Returns the row, which has room for buttons."""
    with (bar := row()):
        show(tag("h1", title, css="title", tabindex="-1"), about and tag("p", about, css="lead"))
    return bar


def heading(title: str, about: Content = None) -> None:
    show(tag("h2", title, css="heading"), about and tag("p", about, css="lead"))


def notice(*parts: Content, tone: Tone = "info") -> None:
    role = "alert" if tone in ("bad", "warn") else "status"
    show(tag("div", *parts, css=f"notice {tone}", role=role))


def footnotes(lines: Iterable[Content]) -> None:
    if items := [tag("li", each) for each in lines if each]:
        show(tag("ul", *items, css="footnotes"))


def card(title: Content, *body: Content, tone: Tone = "plain") -> Markup:
    return tag("div", tag("div", title, css="caption"), *body, css=f"card {tone}")


def prose(text: Content, missing: str = "Not recorded") -> Markup:
    # Long text scrolls, and a keyboard can only scroll what it can reach.
    long = text and (len(text) > _SHORT_TEXT or text.count("\n") > _FEW_LINES)
    css, tabindex = ("prose scrolls", "0") if long else ("prose", None)
    return tag("div", text or muted(missing), css=css, tabindex=tabindex)


def folded(summary: Content, *body: Content) -> Markup:
    return tag("details", tag("summary", summary), *body, css="folded")


def figure(title: str, value: str, below: Content = None, explanation: str = "") -> Markup:
    number = tag("div", value, css="number")
    return card(explained(title, explanation), number, tag("div", below, css="below"))


def line(*parts: Content) -> Markup:
    return tag("div", *parts, css="line")


def explained(title: Content, explanation: str) -> Markup:
    return tag("span", title, css="explained" if explanation else "", title=explanation)


def grid(*cards: Content, css: str = "") -> Markup:
    return tag("div", *cards, css=f"grid {css}")


def facts(pairs: Iterable[tuple[str, Content]]) -> Markup:
    items = (join([tag("dt", name), tag("dd", value)]) for name, value in pairs if value)
    return tag("dl", *items, css="facts")
