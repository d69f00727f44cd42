"""The default hybrid, with its real embedder, on the probes."""

import pytest

from recallboard import RunSpec, run

SIZE = {"size": 30, "histories": 1, "scales": [50]}


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    store = tmp_path_factory.mktemp("probes")  # One store, so that texts are embedded once.

    def probed(categories=None, **signals):
        spec = RunSpec(
            benchmark="probes",
            benchmark_options=SIZE,
            categories=categories,
            memory="hybrid",
            memory_options={"signals": signals},
            bootstrap_resamples=100,
        )
        summary = run(spec, store)
        assert (summary["status"], summary["errors"]) == ("complete", 0)
        return summary

    return probed


def test_the_gates_hold(probed):
    summary = probed()
    metrics = summary["metrics"]
    assert metrics["recall_at_3"] >= 0.85
    assert metrics["stale_leak_rate"] == 0
    assert metrics["as_of_exact"] == 1
    assert metrics["salience_lift"] > 0
    assert {
        name for name, each in summary["by_category"].items() if each["accuracy"] < 0.9
    } == set()


@pytest.mark.parametrize(
    ("signal", "probe"),
    [
        ("recency", "forgetting"),
        ("salience", "salience"),
        ("importance", "importance"),
        ("association", "association"),
        ("supersession", "stale-volatile"),
        ("validity", "as-of"),
    ],
)
def test_zeroing_a_signal_fails_its_probe(probed, signal, probe):
    assert probed([probe], **{signal: 0})["accuracy"] <= 0.6
