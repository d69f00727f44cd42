import pytest

from recallboard import InputError, Store
from recallboard_runner.memories.router import OverBudgetError, within_budget
from recallboard_runner.routing import Category
from tests.support.routing import is_classifying, table, when_is_temporal


def observed(server):
    return [call for call in server.calls if "You keep notes" in call.prompt]


def priced_table(dear_quality=0.9):
    expected = {
        "bm25": {"quality": 0.5, "usd": 0.01},
        "none": {"quality": dear_quality, "usd": 0.1},
    }
    routes = {"minimize-cost": "bm25", "balanced": "none", "maximize-accuracy": "none"}
    return {
        "categories": {
            "single-hop": {"route": "bm25", "expected": expected},
            "temporal": {"route": routes, "expected": expected},
        }
    }


def test_a_routed_question_gets_what_its_memory_alone_would_give(routed, server, store_folder):
    server.respond = when_is_temporal
    summary = routed(memory="router", memory_options={"table": table("none", "bm25")})
    store = Store(store_folder)
    mixed, plain = (store.cases(run["run_id"]).set_index("case_id") for run in (summary, routed()))
    temporal = mixed["category"] == "temporal"
    assert (mixed["recalled"][temporal] == 0).all()
    assert mixed["answer"][~temporal].to_dict() == plain["answer"][~temporal].to_dict()
    assert summary["routing"]["memory"]["shares"] == {"bm25": 32 / 36, "none": 4 / 36}


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({"policy": "minimize-cost"}, {"bm25"}),
        ({"policy": "maximize-accuracy"}, {"bm25", "none"}),
        ({"budget_usd": 0.1}, {"bm25", "none"}),
        ({"budget_usd": 0.05}, {"bm25"}),
    ],
)
def test_the_policy_and_the_budget_decide_the_route(routed, server, options, shares):
    server.respond = when_is_temporal
    summary = routed(memory="router", memory_options={"table": priced_table(), **options})
    assert set(summary["routing"]["memory"]["shares"]) == shares


def test_a_hard_budget_fails_the_questions_that_would_pass_it(routed, server):
    server.respond = when_is_temporal
    options = {"table": priced_table(), "budget_usd": 0.05, "budget_mode": "hard"}
    summary = routed(memory="router", memory_options=options)
    assert (summary["status"], summary["errors"]) == ("complete", 4)
    assert "expected to cost $0.1" in summary["warnings"][-1]


@pytest.mark.parametrize(
    ("cheap_quality", "budget", "mode", "outcome"),
    [
        (0.5, 0.05, "soft", ("cheap", "fell-back")),
        (0.05, 0.05, "soft", ("dear", "exceeded")),
        (0.05, 0.05, "cheapest-fallback", ("cheap", "fell-back")),
        (0.5, 0.001, "cheapest-fallback", ("cheap", "exceeded")),
        (0.5, 0.1, "hard", ("dear", "kept")),
    ],
)
def test_budget_modes(cheap_quality, budget, mode, outcome):
    expected = {
        "cheap": {"quality": cheap_quality, "usd": 0.01},
        "dear": {"quality": 1, "usd": 0.1},
    }
    category = Category(route="dear", expected=expected | {"unpriced": {}})
    assert within_budget(category, "dear", budget, mode) == outcome
    with pytest.raises(OverBudgetError):
        within_budget(category, "dear", 0.09, "hard")


def test_a_budget_needs_a_table_with_costs(routed):
    with pytest.raises(InputError, match="needs expected costs"):
        routed(memory="router", memory_options={"table": table("bm25", "bm25"), "budget_usd": 1})


@pytest.mark.parametrize(("ingest", "sessions"), [("on-demand", 0), ("eager", 6)])
def test_a_route_that_no_question_takes_is_fed_only_when_eager(routed, server, ingest, sessions):
    server.respond = lambda request: "single-hop" if is_classifying(request) else None
    options = {"table": table("observational", "bm25"), "ingest": ingest}
    assert routed(memory="router", memory_options=options)["errors"] == 0
    assert len(observed(server)) == sessions


def test_ingest_on_demand_is_done_once_and_is_in_the_cost(routed, server):
    server.respond = when_is_temporal
    costs = []
    for ingest in ("on-demand", "eager"):
        options = {"table": table("observational", "bm25"), "ingest": ingest}
        costs.append(routed(memory="router", memory_options=options, cache=False)["usd"])
    assert len(observed(server)) == 2 * 6
    assert costs[0] == pytest.approx(costs[1])
    assert costs[0] > 0


def test_a_route_catches_up_with_writes_between_questions(routed, server):
    server.respond = when_is_temporal
    probes = {"benchmark": "probes", "benchmark_options": {"histories": 1, "size": 5}}
    probes["categories"] = ["stale-medium"]
    summary = routed(**probes, memory="router", memory_options={"table": table("none", "bm25")})
    assert summary["metrics"] == routed(**probes)["metrics"]
    assert summary["metrics"]["correction_recall"] == 1


def test_a_route_s_options_can_be_changed_by_name(routed, server):
    server.respond = when_is_temporal
    options = {"table": table("observational", "bm25")}
    options["routes"] = {"observational": {"options": {"observer": "scribe"}}}
    routed(memory="router", memory_options=options)
    assert {call.model for call in observed(server)} == {"scribe"}
    with pytest.raises(InputError, match="no route is called 'hybird'"):
        routed(memory="router", memory_options={"routes": {"hybird": {}}})
