"""Every page fits its window, and axe-core finds nothing serious in our markup."""

from tests.support.made_up_store import run_name

VIEWS = [
    ("", "A dotted line joins"),
    ("?chart=intervals&reported=1", "Reported by others"),
    ("?chart=categories&by=reader", "Mean accuracy"),
    ("compare?run=run-0&run=run-2&run=run-4&tab=latency", "Milliseconds a question"),
    ("cases?run=run-2", "Misses by cause"),
    ("cases?run=run-2&diagnose=1", "Against"),
    ("cost", "The bill for your workload"),
    ("judge?run=run-0&tab=label", "Is this answer right?"),
    ("cases?run=run-2&case=q0", "Recalled memories"),
    ("judge?run=run-0", "14 wrong answers that it accepted"),
    ("runs?run=run-2", "To reproduce it"),
    ("overview?categories=1", "knowledge-update"),
    ("runs", run_name(4)),
]


def look_at_every_view(visitor):
    for path, text in VIEWS:
        visitor.jump(path).sees(text)
        assert (visitor.flaws(), visitor.serious_findings()) == ([], []), path


def test_on_a_dark_phone(visitor):
    visitor.leave()
    visitor.resize(390, 800)
    visitor.page.emulate_media(color_scheme="dark")
    try:
        look_at_every_view(visitor)
    finally:
        visitor.leave()
        visitor.page.emulate_media(color_scheme="light")


def test_in_a_small_light_window(visitor):
    visitor.resize(1024, 800)
    look_at_every_view(visitor)
