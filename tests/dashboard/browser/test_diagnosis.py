from playwright.sync_api import expect

from tests.store.test_diagnosis import RETRIEVAL, planted
from tests.support.stored_runs import write_run


def test_a_finding_leads_to_its_cases_and_back(visitor, store):
    about = {**RETRIEVAL, "benchmark": "planted"}
    write_run(store, "forgetful", planted(lambda row: row.evidence_age > 0.5), **about)
    write_run(store, "whole", planted(lambda row: False), **about)
    [finding] = store.diagnose("forgetful")["findings"]
    try:
        visitor.jump("cases?run=forgetful&diagnose=1")
        expect(visitor.rows("Findings").first).to_contain_text("older or oldest turns")
        assert (visitor.flaws(), visitor.serious_findings()) == ([], [])
        visitor.follow("age", f"{len(finding['case_ids'])} cases")
        visitor.follow("Diagnosis", "Diagnosis of forgetful")
        visitor.choose("Against", "whole · planted")
        visitor.sees("forgetful is worse than whole")
        expect(visitor.rows("Findings").first).to_contain_text("the difference is −")
    finally:
        for run in ("forgetful", "whole"):
            store.archive(run)
