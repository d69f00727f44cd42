"""What the user typed, labelled or paid for is kept."""

from dataclasses import replace
from threading import Event

from playwright.sync_api import expect

from tests.support.browser import Visitor
from tests.support.command import wait_until
from tests.support.fake_openai import usual


def test_a_run_is_priced_capped_cancelled_and_resumed_from_the_page(visitor, store, model_server):
    side = visitor.jump("runs").sidebar
    visitor.choose("Reader", "my-model", side)
    for label, text in (("Price in", "0"), ("Price out", "1"), ("Sample", "6"), ("Budget, $", "0")):
        visitor.settle().type(label, text, side)
    expect(side).to_contain_text("--max-usd 0")
    visitor.settle().press("Check and estimate", side)
    for text in ("The run may stop at this budget", "Start run"):
        expect(side.get_by_text(text)).to_be_in_viewport(ratio=1)
    visitor.settle().type("Budget, $", "0,00001", side)
    expect(side).to_contain_text("--max-usd 1e-05")
    visitor.settle().press("Check and estimate", side)
    visitor.press("Start run", side)
    visitor.sees("Go on with a higher “Budget”")
    [run_id] = [run["run_id"] for run in store.summaries() if run["reader"] == "my-model"]

    cancelled = Event()

    def once_cancelled(request):
        if request.is_preflight:
            return usual(request)
        cancelled.wait(60)
        return replace(usual(request), delay=1)

    model_server.respond = once_cancelled
    # No Enter and no pause: the click must take what the field shows.
    visitor.field("Budget, $").fill("0,5")
    visitor.press("Resume")
    visitor.press("Start at this estimate")
    expect(visitor.main.get_by_role("button", name="Cancel")).to_be_visible()
    wait_until(lambda: model_server.calls)
    visitor.press("Cancel")
    visitor.sees("Waiting for the calls in flight")
    cancelled.set()
    visitor.sees("Incomplete")
    assert store.manifest(run_id)["spec"]["max_usd"] == 0.5
    assert store.summary(run_id)["unknown_calls"] == 0

    model_server.respond = usual
    visitor.field("Budget, $").fill("")
    visitor.press("Resume")
    visitor.press("Start at this estimate")
    visitor.sees("Rejudge")
    assert store.manifest(run_id)["spec"]["max_usd"] is None
    assert len(model_server.calls) == len({call.prompt for call in model_server.calls}) == 6

    visitor.press("Delete")
    visitor.press("Delete for good", visitor.page)
    visitor.sees("Started here")
    assert run_id not in store.run_ids()
    visitor.choose("Reader", "extractive", side)


def test_labels_and_notes_survive_a_second_click_a_quick_exit_and_a_second_tab(
    browser, visitor, store
):
    def stored():
        return store.labels("run-3").set_index("case_id").loc["q5"][["label", "note"]].tolist()

    path = "cases?run=run-3&case=q5"
    visitor.jump(path).main.get_by_label("Your note").fill("First thought")
    visitor.follow("Next", then="7 of 120").back()
    expect(visitor.main.get_by_label("Your note")).to_have_value("First thought")

    other = Visitor(browser, visitor.address).open(path)
    visitor.type("Your note", "Second thought")
    wait_until(lambda: stored()[1] == "Second thought")
    other.main.get_by_role("button", name="Bad key").first.dblclick()
    expect(other.main.get_by_label("Your note")).to_have_value("Second thought")
    other.settle().press("Bad key")
    other.settle().close()
    assert stored() == ["bad_key", "Second thought"]


def test_a_note_being_typed_survives_back(visitor, store):
    for earlier, case_id in (("runs", "q7"), ("cases?run=run-3", "q8")):
        visitor.jump(earlier).jump(f"cases?run=run-3&case={case_id}")
        visitor.field("Your note").press_sequentially("Half a tho")
        visitor.back_from_typing()
        assert store.labels("run-3").set_index("case_id")["note"][case_id] == "Half a tho"
        expect(visitor.forward().field("Your note")).to_have_value("Half a tho")


def test_a_refusal_comes_into_view(visitor, store):
    visitor.resize(1280, 400)
    visitor.jump("cases?run=run-3&case=q9")
    store.label("run-3", "q9", "unsure")
    visitor.press("Bad key")
    expect(visitor.main.get_by_text("was not saved")).to_be_in_viewport(ratio=1)
