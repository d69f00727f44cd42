"""The address describes the view, and one action is one step of the browser's history."""

from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from tests.dashboard.browser.walking import walk


def parameters(visitor):
    return parse_qs(urlsplit(visitor.page.url).query)


def test_the_top_bar_keeps_the_board_and_back_returns_to_it(visitor):
    visitor.jump("?benchmark=quiz").choose("Category", "even")
    board = visitor.sees("only even").page.url
    visitor.go_to("Compare", then="quiz-best is better than quiz-next: accuracy in even")
    visitor.choose("Runs, baseline first", "quiz-last")
    visitor.sees("quiz-last is worse")
    assert parameters(visitor.settle())["category"] == ["even"]
    visitor.back().back().sees("only even")
    assert visitor.page.url == board


def test_opening_the_app_is_one_history_entry_and_runs_leads_to_the_list(visitor):
    visitor.jump("runs?run=run-0")
    assert "group" in parameters(visitor.open())
    visitor.back().sees("Clone").go_to("Runs", then="Started here")


def test_a_cell_a_bar_and_a_point_open_their_cases(visitor):
    visitor.jump("?benchmark=locomo&chart=categories")
    visitor.rows("Accuracy by category").first.locator(".rb-heat a").last.click()
    visitor.sees("30 cases")
    assert parameters(visitor) == {"run": ["run-0"], "category": ["temporal"]}

    for path, then in (
        ("cases?run=run-1", "Misses by cause"),
        ("?benchmark=locomo", "120 cases"),
        ("compare", "flipped against"),
    ):
        point = visitor.jump(path).main.locator(".scatterlayer .trace").last.locator(".point").first
        point.scroll_into_view_if_needed()
        point.hover(force=True)
        expect(visitor.main.locator(".hovertext")).to_be_visible()
        before = visitor.page.url
        point.click(force=True)
        expect(visitor.page).not_to_have_url(before)
        visitor.sees("Every question, what was answered").sees(then)


def test_the_keyboard_keeps_its_place(visitor):
    visitor.jump("cases?run=run-1&case=q4").main.get_by_role("link", name="Next").focus()
    for place in ("6 of 120", "7 of 120"):
        visitor.page.keyboard.press("Enter")
        expect(visitor.sees(place).main.get_by_role("link", name="Next")).to_be_focused()


def test_a_random_walk_always_shows_the_view_that_its_address_describes(visitor, store):
    visited = walk(visitor, store, "?benchmark=locomo", 35)
    assert len({urlsplit(each).path for each in visited}) > 2


@pytest.mark.parametrize("start", ["cost", "cases?run=run-2&diagnose=1"])
def test_so_does_a_walk_from_the_cost_or_the_diagnosis(visitor, store, start):
    assert len(walk(visitor, store, start, 8)) > 1
