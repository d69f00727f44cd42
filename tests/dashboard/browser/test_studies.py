from contextlib import closing

from playwright.sync_api import expect

from recallboard import Store
from recallboard_runner.catalogue import add_catalogue
from recallboard_runner.catalogue.demo import add_our_results
from tests.support.browser import Visitor, dashboard

GRID = "locomo · systems by studies"


def test_from_the_grid_to_a_study_a_comparison_and_its_export(browser, tmp_path, monkeypatch):
    monkeypatch.setenv("RECALLBOARD_CACHE", str(tmp_path / "no-originals"))
    store = Store(tmp_path / "runs")
    add_catalogue(store, offline=True)
    add_our_results(store)
    store.summaries()  # As the demo does, before it opens the dashboard.
    with dashboard(store.path) as address, closing(Visitor(browser, address, 1280, 800)) as visitor:
        visitor.open().sees("Zep moves by 29 points")
        expect(visitor.rows(GRID).first).to_contain_text("by MIRIX, a rival")
        assert (visitor.flaws(), visitor.serious_findings()) == ([], [])
        visitor.resize(390, 800)
        assert visitor.settle().flaws() == []
        visitor.resize(1280, 800)

        visitor.follow("49.1%", "Not held equal")
        visitor.sees("Under local")
        pair = (store.resolve(f"{name} (as published)") for name in ("Zep, run by MIRIX", "MIRIX"))
        visitor.go_to("Compare", "MIRIX")
        visitor.jump("compare?" + "&".join(f"run={each}" for each in pair)).sees("is better than")
        export = visitor.download("comparison", "Markdown").decode()
        assert "Run by MIRIX, a rival" in export
        assert "Zep disputes" in export
        assert visitor.strays == []
