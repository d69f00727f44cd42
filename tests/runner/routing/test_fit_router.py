from pathlib import Path

import numpy as np
import pytest

from recallboard import Store
from recallboard_store.routing import Outcomes, best_route, policy_figures
from tests.support.routing import when_is_temporal
from tests.support.stored_runs import case, write_run


def stored(folder, reader, right, usd=0.01, **manifest):
    """Forty cases, "even" and "odd" by turns, each with its own history."""
    rows = [case(number, right(number), answer_usd=usd, ingest_usd=0.0) for number in range(40)]
    fields = {"reader": reader, "memory": "bm25", **manifest}
    return write_run(Store(folder), fields.pop("run", reader), rows, **fields)


def outcomes(values, categories, histories):
    return Outcomes(["a", "b"], values, np.zeros_like(values), histories, categories, categories)


def test_routes_with_different_strengths_gain_on_unseen_histories(cli, store_folder):
    stored(store_folder, "a", lambda number: number % 2 == 0, usd=0.01)
    stored(store_folder, "b", lambda number: number % 2 == 1, usd=0.03)
    fit = cli.json("fit-router", "a", "b")
    balanced = fit["policies"]["balanced"]
    assert (fit["role"], fit["best_single"]) == ("reader", "a")
    assert balanced["picks"] == {"even": "a", "odd": "b"}
    held_out = balanced["cross_fitted"]
    assert (held_out["value"], held_out["gain"], held_out["verdict"]) == (1, 0.5, "better")
    assert held_out["usd_per_case"] == pytest.approx(0.02)
    assert "+50.0" in cli("fit-router", "a", "b", "--folds", 10**20).stdout


def test_a_route_that_wins_everywhere_needs_no_router(cli, store_folder):
    stored(store_folder, "a", lambda number: number < 10)
    stored(store_folder, "b", lambda number: number < 30)
    fit = cli.json("fit-router", "a", "b")
    assert fit["policies"]["balanced"]["cross_fitted"]["gain"] == 0
    assert fit["notes"][0].startswith("Every category takes b.")


def test_a_password_that_an_old_run_holds_stays_out_of_the_table(cli, store_folder):
    stored(store_folder, "a", bool, spec={"reader_options": {"dsn": "redis://:hunter2@db"}})
    stored(store_folder, "b", bool)
    printed = cli("fit-router", "a", "b", "--json", "--out", "table.json").stdout
    assert "redis://" in printed
    assert "hunter2" not in printed + Path("table.json").read_text()


def test_a_real_classifier_s_mistakes_lower_the_gain(cli, store_folder):
    stored(store_folder, "a", lambda number: number % 2 == 0)
    stored(store_folder, "b", lambda number: number % 2 == 1)
    labels = [("even", "odd")[(number + (number < 10)) % 2] for number in range(40)]
    rows = [case(number, tags={"reader_category": label}) for number, label in enumerate(labels)]
    write_run(Store(store_folder), "routed", rows)
    fit = cli.json("fit-router", "a", "b", "--predictions", "routed")
    assert fit["classifier_accuracy"] == 0.75
    assert fit["policies"]["balanced"]["cross_fitted"]["gain"] == 0.25


def test_noise_gains_in_sample_but_not_cross_fitted():
    generator = np.random.default_rng(0)
    categories = np.array([f"c{number % 12}" for number in range(120)], dtype=object)
    fits = [
        policy_figures(
            outcomes(
                generator.integers(2, size=(120, 2)).astype(float), categories, np.arange(120)
            ),
            tolerance=0,
            folds=5,
        )
        for _ in range(60)
    ]
    assert np.mean([fit["in_sample_gain"] for fit in fits]) > 0.04
    assert np.mean([fit["cross_fitted"]["gain"] for fit in fits]) < 0
    assert np.mean([fit["cross_fitted"]["verdict"] == "better" for fit in fits]) <= 0.05


def test_a_history_never_informs_its_own_route():
    # Each history has a category of its own, so only a leak could route it well.
    histories = np.repeat(np.arange(10), 6)
    values = np.column_stack([histories % 2, 1 - histories % 2]).astype(float)
    fit = policy_figures(outcomes(values, histories.astype(str), histories), 0, 5)
    assert fit["in_sample_gain"] == 0.5
    assert fit["cross_fitted"]["gain"] <= 0


@pytest.mark.parametrize(
    ("tolerance", "usd", "route"),
    [(0, [1, 2, 3], 2), (0.02, [1, 2, 3], 1), (0.05, [1, 2, 3], 0), (0.05, [1, np.nan, 3], 2)],
)
def test_a_policy_takes_the_cheapest_route_near_the_best(tolerance, usd, route):
    assert best_route(np.array([[0.75, 0.78, 0.8]]), np.array([usd], float), tolerance) == route


def test_a_fitted_table_runs_and_is_labelled_in_sample_on_its_own_data(routed, server, cli):
    server.respond = when_is_temporal
    runs = [routed(memory=memory)["run_id"] for memory in ("bm25", "none")]
    fit = cli.json("fit-router", *runs, "--out", "tables/t.json")
    picks = fit["policies"]["balanced"]["picks"]
    assert (fit["role"], picks["abstention"], picks["temporal"]) == ("memory", "none", "bm25")

    options = {"memory": "router", "memory_options": {"table": "tables/t.json"}}
    assert any("in-sample" in warning for warning in routed(**options)["warnings"])
    assert not routed(**options, seed=7)["routing"]["memory"]["in_sample"]


@pytest.mark.parametrize(
    ("differences", "message"),
    [
        ({"reader": "a", "run": "b"}, "neither memory nor reader"),
        ({"memory": "hybrid"}, "both memory and reader"),
        ({"reader": "a", "memory": "oracle", "run": "b"}, "saw the gold"),
        ({"judge_id": "other"}, "different judges"),
        ({"dataset_checksum": "other"}, "different data"),
        ({"reader": "router", "run": "b"}, "routed already"),
    ],
)
def test_runs_that_cannot_be_routes_are_refused(cli, store_folder, differences, message):
    stored(store_folder, "a", bool)
    stored(store_folder, **{"reader": "b", "right": bool, **differences})
    assert message in cli("fit-router", "a", "b", expect=2).stderr
    assert "two or more" in cli("fit-router", "a", "a", expect=2).stderr
