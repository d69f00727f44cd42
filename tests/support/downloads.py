"""The files that a page offers, without a browser."""

from unittest import mock

import streamlit as st

from tests.support.pages import Page


def page_with_downloads(store, address):
    """The page, and by its button's key a function that makes each file."""
    with mock.patch.object(st, "download_button", wraps=st.download_button) as button:
        page = Page(store, address)
    return page, {call.kwargs["key"]: call.args[1] for call in button.call_args_list}
