"""The address describes the view, and one action is one step of the browser's history."""

import random
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

from tests.support.pages import Page

WALK_STEPS = 45
_FILTERS = {
    "Benchmark": "benchmark",
    "Category": "category",
    "Outcome": "outcome",
    "Cause": "cause",
    "Group by": "by",
    "Metric": "metric",
}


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


def _follow_a_link(visitor, generator, where):
    links = visitor.main.locator(f"{where} a.rb-link:visible")
    links.nth(generator.randrange(links.count())).click()


def _change_a_filter(visitor, generator):
    boxes = (visitor.main.get_by_role("combobox", name=label) for label in _FILTERS)
    if not (shown := [box for box in boxes if box.count() == 1]):
        return
    before = visitor.page.url
    generator.choice(shown).click()
    expect(visitor.page.get_by_role("option").first).to_be_visible()
    options = visitor.page.locator('[role="option"]:not([aria-selected="true"])')
    if count := min(options.count(), 4):
        options.nth(generator.randrange(count)).click()
        expect(visitor.page).not_to_have_url(before)
    visitor.page.keyboard.press("Escape")


def test_a_random_walk_always_shows_the_view_that_its_address_describes(visitor, store):
    generator = random.Random(7)
    visited, at = [visitor.jump("?benchmark=locomo").page.url], 0
    for _ in range(WALK_STEPS):
        moves = {"link": 6, "top bar": 3, "filter": 5, "reload": 0.6}
        moves |= {"back": 4 * (at > 0), "forward": 5 * (at < len(visited) - 1)}
        [move] = generator.choices(list(moves), list(moves.values()))
        before = visitor.page.evaluate("navigation.currentEntry.key")
        if move in ("back", "forward", "reload"):
            at += {"back": -1, "forward": 1, "reload": 0}[move]
            {"back": visitor.back, "forward": visitor.forward, "reload": visitor.reload}[move]()
            assert visitor.page.url == visited[at], move
        else:
            if move == "filter":
                _change_a_filter(visitor, generator)
            else:
                _follow_a_link(
                    visitor, generator, ".rb-top" if move == "top bar" else "[class*=st-key-page_]"
                )
            if visitor.settle().page.evaluate("navigation.currentEntry.key") != before:
                at += 1
                visited[at:] = [visitor.page.url]
            assert visitor.page.url == visited[at], move

        fresh = Page(store.path, visitor.page.url.removeprefix(f"{visitor.address}/"))
        shown = "".join(visitor.page.locator(".rb-block").all_text_contents())
        assert sorted("".join(shown.split())) == sorted("".join(fresh.text.split())), visited[at]
        for box in (*fresh.app.main.multiselect, *fresh.app.main.selectbox):
            if box.label in _FILTERS and isinstance(box.value, list):
                widget = visitor.main.get_by_test_id("stMultiSelect").filter(has_text=box.label)
                assert all(box.format_func(each) in widget.last.inner_text() for each in box.value)
            elif box.label in _FILTERS:
                expect(visitor.main.get_by_role("combobox", name=box.label)).to_have_value(
                    box.format_func(box.value)
                )
    assert len({urlsplit(each).path for each in visited}) > 2
