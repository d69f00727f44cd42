from recallboard import Store
from recallboard_store.audit.probes import Probe, save_probes
from recallboard_store.store import open_run
from tests.support.stored_runs import case, write_run


def test_errors_that_come_from_one_history_give_a_wide_interval(tmp_path):
    def interval(accepts):
        store = Store(tmp_path / str(accepts(1)))
        write_run(store, "a", [case(at, 1, history_id=f"h{at // 40}") for at in range(200)])
        probes = [
            Probe(case_id=f"q{at}", category="all", kind="vague", answer="x", accepted=accepts(at))
            for at in range(200)
        ]
        save_probes(open_run(store, "a"), probes, "rules")
        found = store.summary("a")["judge_audit"]["fpr"]
        assert found["rate"] == 0.2
        return found["ci"]

    assert interval(lambda at: at % 5 == 0)[1] < 0.35
    assert interval(lambda at: at < 40)[1] > 0.6
