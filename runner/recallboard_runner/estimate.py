"""What a run would call and cost, without calling anything."""

from dataclasses import replace
from statistics import fmean
from typing import Any

from recallboard_runner.benchmarks.locate import find_data
from recallboard_runner.benchmarks.plan import Plan, load_plan
from recallboard_runner.benchmarks.selection import Selection, select
from recallboard_runner.models.dialect import Dialect
from recallboard_runner.models.endpoints import resolve_endpoint
from recallboard_runner.models.ledger import total
from recallboard_runner.models.prices import PriceList, Usage
from recallboard_runner.models.requests import CHAT, ExpectedCalls, Workload, rough_tokens
from recallboard_runner.setup import Setup, resolve
from recallboard_runner.spec import RunSpec
from recallboard_runner.spec_text import run_command
from recallboard_store.errors import InputError

_DATE_TOKENS = 12
_TYPICAL_REASONING_TOKENS = 400


def estimate(spec: RunSpec) -> dict[str, Any]:
    """`problems` lists what would stop the run from starting, such as a missing key."""
    setup = resolve(spec)
    data = find_data(spec.benchmark, setup.benchmark, setup.spec.data)
    plan = load_plan(spec.benchmark, setup.benchmark, data)
    selection = select(plan, setup.benchmark, setup.spec)
    workload = _workload(setup, plan, selection)
    stages = [
        _priced(expected, setup.spec)
        for component in setup.components
        for expected in component.expected_calls(workload)
    ]
    notes = ["Token counts are rough, and replies that the cache holds cost nothing."]
    memory = setup.memory
    unseen = not memory.trait("cost_visible", True) or (
        memory.trait("models", ()) and not memory.expected_calls(workload)
    )
    if unseen:
        notes.append(f"The calls that {memory.name} makes cannot be foreseen.")
    problems = []
    try:
        setup.check()
    except InputError as error:
        problems.append(str(error))
    return {
        "dry_run": True,
        "benchmark": spec.benchmark,
        "n": workload.cases,
        "histories": workload.histories,
        "repeats": setup.spec.repeat,
        "calls": sum(stage["calls"] for stage in stages),
        "usd": None if unseen else total(stage["usd"] for stage in stages),
        "stages": stages,
        "command": run_command(spec),
        "notes": notes,
        "problems": problems,
    }


def _workload(setup: Setup, plan: Plan, selection: Selection) -> Workload:
    cases, spec = selection.counted, setup.spec
    sizes = [plan.histories[id] for id in {case.history_id for case in cases}]
    whole = fmean(plan.histories[case.history_id].characters for case in cases)
    turns = fmean(plan.histories[case.history_id].turns for case in cases)
    items = min(spec.top_k, turns)
    context = rough_tokens(round(whole * items / max(turns, 1))) + round(items * _DATE_TOKENS)
    judged = selection.cases if hasattr(setup.memory.target, "stored") else cases
    workload = Workload(
        cases=len(cases),
        histories=len(sizes),
        sessions=sum(size.sessions for size in sizes),
        turns=sum(size.turns for size in sizes),
        history_tokens=rough_tokens(sum(size.characters for size in sizes)),
        top_k=spec.top_k,
        question_tokens=rough_tokens(round(fmean(len(case.question) for case in cases))),
        context_tokens=context,
        judge_calls=sum(case.judge_calls for case in judged),
    )
    return replace(workload, context_tokens=setup.memory.expected_context_tokens(workload))


def _priced(expected: ExpectedCalls, spec: RunSpec) -> dict[str, Any]:
    model = expected.model
    endpoint = resolve_endpoint(model, spec.base_url)
    reasons = model.path == CHAT and Dialect.guess(endpoint).reasons
    tokens_out = expected.tokens_out + _TYPICAL_REASONING_TOKENS * reasons
    usage = Usage(expected.tokens_in, tokens_out, search_units=1)
    each, calls = PriceList(spec.prices).cost(model, endpoint, usage), expected.calls * spec.repeat
    return {
        "stage": expected.stage,
        "model": model.name,
        "calls": calls,
        "tokens_in": expected.tokens_in * calls,
        "tokens_out": tokens_out * calls,
        "usd": None if each is None else each * calls,
    }
