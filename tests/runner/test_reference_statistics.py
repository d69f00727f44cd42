"""Figures of the LoCoMo audit's public results, against values computed with SciPy."""

import shutil

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from recallboard import Store
from recallboard_runner.importing import ImportRequest, import_probes, import_run
from recallboard_runner.sheets import read_errata_file
from recallboard_store.audit.annotations import save_errata
from recallboard_store.stats.intervals import wilson
from recallboard_store.store import open_run

SMALL, MEMOS, BEST = "gpt-4o-mini-cot", "gpt-4.1-mini-memos", "gpt-4.1-mini-cot"


@pytest.fixture(scope="module")
def store(public_data, tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("audit"))
    for name in (SMALL, MEMOS, BEST):
        path = public_data / "results" / "locomo-audit" / f"full_context_{name}.json"
        import_run(store, ImportRequest(path, name=name))
    run = open_run(store, BEST)
    save_errata(run, read_errata_file(public_data / "locomo" / "audit_errors.json", run), "audit")
    return store


@pytest.mark.parametrize(
    ("name", "correct", "ci", "cluster_ci", "audited"),
    [
        (SMALL, 1231, [0.779, 0.820], [0.7701, 0.8286], 1178),
        (MEMOS, 1264, [0.802, 0.840], [0.7941, 0.8475], 1220),
        (BEST, 1427, [0.914, 0.940], [0.9074, 0.9458], 1366),
    ],
)
def test_accuracy_intervals_and_audited_accuracy(store, name, correct, ci, cluster_ci, audited):
    summary = store.summary(name)
    assert (summary["correct"], summary["n"]) == (correct, 1540)
    assert summary["ci"] == pytest.approx(ci, abs=0.003)
    assert summary["cluster_ci"] == pytest.approx(cluster_ci, abs=5e-5)
    assert [summary["audited"][key] for key in ("correct", "n", "excluded")] == [audited, 1441, 99]


@pytest.mark.parametrize(
    ("a", "b", "difference", "flips", "mcnemar", "p_value", "ci"),
    [
        (SMALL, MEMOS, 0.0214, (176, 143), 0.0730, 0.140625, [-0.0060, 0.0489]),
        (MEMOS, BEST, 0.1058, (186, 23), 7.04e-33, 0.001953, [0.0844, 0.1273]),
    ],
)
def test_paired_differences(store, a, b, difference, flips, mcnemar, p_value, ci):
    result = store.compare(a, b)
    assert (result["wins"], result["losses"]) == flips
    assert [result["difference"], *result["ci"]] == pytest.approx([difference, *ci], abs=5e-5)
    assert result["case_p_value"] == pytest.approx(mcnemar, rel=1e-3, abs=0)
    assert result["p_value"] == pytest.approx(p_value, rel=1e-3)


def test_bands_follow_the_paired_differences(store):
    assert [(row["name"], row["band"]) for row in store.ranked()] == [
        (BEST, 1),
        (MEMOS, 2),
        (SMALL, 2),
    ]


def korn_graubard(flags, histories):
    n, rate = len(flags), flags.mean()
    fit = sm.OLS(flags, np.ones(n)).fit(cov_type="cluster", cov_kwds={"groups": histories})
    few = (stats.t.ppf(0.975, n - 1) / stats.t.ppf(0.975, histories.max())) ** 2
    effective = min(n, rate * (1 - rate) / fit.bse[0] ** 2 * few)
    return proportion_confint(rate * effective, effective, method="wilson")


def test_the_audits_probes(store, public_data, cli, store_folder):
    shutil.copytree(store.path, store_folder)
    copy, shown = Store(store_folder), []
    for file, kind, accepted, ci in (
        ("ap_v1_scored.json", "specific", 164, [0.0921, 0.1229]),
        ("ap_v2_scored.json", "vague", 966, [0.6028, 0.6511]),
    ):
        import_probes(
            copy, ImportRequest(public_data / "results" / "locomo-audit" / file), BEST, kind
        )
        rate = copy.summary(SMALL)["judge_audit"]["by_kind"][kind]
        assert (rate["misjudged"], rate["n"]) == (accepted, 1540)
        assert wilson(accepted, 1540) == pytest.approx(ci, abs=5e-5)
        probes = copy.probes(SMALL).query("kind == @kind")
        histories = probes["case_id"].map(copy.cases(BEST).set_index("case_id")["history_id"])
        low, high = korn_graubard(probes["accepted"].to_numpy(float), histories.factorize()[0])
        assert rate["ci"] == pytest.approx([low, high])
        shown.append(f"{kind} {accepted / 1540:.1%}")
    assert ", ".join(shown) in cli("leaderboard").stdout
