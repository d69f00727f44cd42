"""Draws a page in this process, without a browser: quick, but blind to layout and links."""

import html
import os
import re
import sys
from unittest import mock
from urllib.parse import parse_qs, urlsplit

from streamlit.components.v2.component_manager import BidiComponentManager
from streamlit.testing.v1 import AppTest

from recallboard_dashboard import MODE_VARIABLE
from recallboard_dashboard.pages.app import FAULT


def _script(name):
    from recallboard_dashboard.pages.app import show_page

    show_page(name)


class Page:
    def __init__(self, store, address, mode="allow-launch"):
        parts = urlsplit(address.removeprefix("./"))
        self._environment = {"RECALLBOARD_STORE": str(store), MODE_VARIABLE: mode}
        self.app = AppTest.from_function(
            _script, args=[parts.path or "leaderboard"], default_timeout=180
        )
        self.app.query_params.update(parse_qs(parts.query))
        self.redraw()

    def redraw(self):
        main = sys.modules["__main__"]
        try:
            with (
                mock.patch.dict(os.environ, self._environment),
                # We use none, and the search through every package takes five times a draw.
                mock.patch.object(BidiComponentManager, "discover_and_register_components"),
            ):
                self.app.run()
        finally:
            # Streamlit leaves its script there, and later tests' child processes would run it.
            sys.modules["__main__"] = main
        assert not self.app.exception, self.app.exception
        assert FAULT not in self.text
        return self

    @property
    def html(self):
        return re.sub("<script>.*?</script>", "", self._html, flags=re.DOTALL)

    @property
    def _html(self):
        return "\n".join(element.proto.body for element in self.app.get("html"))

    @property
    def text(self):
        return _text(self.html)

    @property
    def folded_text(self):
        """What the popovers hold, which a browser draws only once they are opened."""
        held = (each for popover in self.app.get("popover") for each in popover.get("html"))
        return _text("\n".join(each.proto.body for each in held))

    @property
    def links(self):
        return [
            html.unescape(each) for each in re.findall(r'rb-link[^>]*href="([^"]*)"', self.html)
        ]

    @property
    def destination(self):
        """Where the page has told the browser to go."""
        return re.search(r'"to": "([^"]*)"', self._html)[1]

    def submit(self, button, **texts):
        """Fill in a form's text fields, given by label, and press its button in the same step."""
        for label, text in texts.items():
            self.widget("text_input", label).set_value(text)
        return self.press(button)

    def rows(self, label):
        """The text of each cell of a table's body."""
        body = re.search(f'aria-label="{label}".*?<tbody>(.*?)</tbody>', self.html, re.DOTALL)[1]
        return [
            [_text(cell) for cell in row.split("</td>")[:-1]] for row in body.split("</tr>")[:-1]
        ]

    @property
    def buttons(self):
        return [each.label for each in self.app.main.button]

    def widget(self, kind, label):
        return next(each for each in getattr(self.app, kind) if each.label == label)

    def set(self, kind, label, value):
        self.widget(kind, label).set_value(value)
        return self.redraw()

    def press(self, label):
        self.widget("button", label).click()
        return self.redraw()


def _text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", markup)).split())
