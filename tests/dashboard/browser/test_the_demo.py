from playwright.sync_api import expect

from tests.dashboard.browser.walking import walk

GRID = "locomo · systems by studies"


def test_the_offline_demo_leads_from_the_grid_to_a_study_a_comparison_and_its_export(
    visitor, new_store
):
    visitor.open().press("Run the demo")
    visitor.sees("The field, study by study").sees("Zep moves by 29 points")
    expect(visitor.page).to_have_url(f"{visitor.address}/studies")
    expect(visitor.rows(GRID).first).to_contain_text("by MIRIX, a rival")
    assert (visitor.flaws(), visitor.serious_findings()) == ([], [])

    visitor.follow("49.1%", "Not held equal")
    visitor.sees("Under local")
    assert visitor.flaws() == []
    pair = (new_store.resolve(f"{name} (as published)") for name in ("Zep, run by MIRIX", "MIRIX"))
    visitor.go_to("Compare", "MIRIX")
    visitor.jump("compare?" + "&".join(f"run={each}" for each in pair)).sees("is better than")
    export = visitor.download("comparison", "Markdown").decode()
    assert "Run by MIRIX, a rival" in export
    assert "Zep disputes" in export

    visitor.resize(1024, 900)
    assert visitor.jump("studies").flaws() == []
    walk(visitor, new_store, "studies", 8)
    visitor.resize(390, 800)
    assert (visitor.open("studies").flaws(), visitor.serious_findings()) == ([], [])
