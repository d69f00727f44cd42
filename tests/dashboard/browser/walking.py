"""A seeded walk that checks at each step that the page is the one that its address describes."""

import random

from playwright.sync_api import expect

from tests.support.pages import Page

_FILTERS = {
    "Benchmark": "benchmark",
    "Category": "category",
    "Outcome": "outcome",
    "Cause": "cause",
    "Group by": "by",
    "Metric": "metric",
    "Against": "versus",
}


def _follow_a_link(visitor, generator, where):
    links = visitor.main.locator(f"{where} a.rb-link:visible")
    if links.count():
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


def walk(visitor, store, start, steps):
    """Returns the addresses in the browser's history."""
    generator = random.Random(7)
    visited, at = [visitor.jump(start).page.url], 0
    for _ in range(steps):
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
        shown = "".join(visitor.page.locator(".rb-block").all_text_contents()) + fresh.folded_text
        assert sorted("".join(shown.split())) == sorted("".join(fresh.text.split())), visited[at]
        for box in (*fresh.app.main.multiselect, *fresh.app.main.selectbox):
            if box.label in _FILTERS and isinstance(box.value, list):
                widget = visitor.main.get_by_test_id("stMultiSelect").filter(has_text=box.label)
                assert all(box.format_func(each) in widget.last.inner_text() for each in box.value)
            elif box.label in _FILTERS:
                expect(visitor.main.get_by_role("combobox", name=box.label)).to_have_value(
                    box.format_func(box.value)
                )
    return visited
