import json

from playwright.sync_api import expect


def test_a_workload_is_typed_kept_in_the_address_and_exported(visitor, store):
    per_question = store.summary("run-0")["stages"][0]["usd"] / 120
    visitor.jump("cost?run=run-0&run=run-1").type("Users", "10,000")
    visitor.sees("10,000 users asking 5 a day").type("Questions a day", "2")
    visitor.sees("asking 2 a day").reload()
    expect(visitor.rows("Bills").first).to_contain_text(f"${600_000 * per_question:,.0f}")
    assert (visitor.flaws(), visitor.serious_findings()) == ([], [])
    assert json.loads(visitor.download("bills", "JSON"))["title"].startswith("10,000 users")
    visitor.type("Users", "many")
    expect(visitor.sees("Bad number of users").field("Users")).to_have_value("many")
