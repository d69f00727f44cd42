"""What a run would call and cost, without calling anything."""

from dataclasses import replace
from statistics import fmean
from typing import Any

from recallboard_runner.benchmarks.inventory import Inventory, load_inventory
from recallboard_runner.benchmarks.locate import find_data
from recallboard_runner.benchmarks.selection import Selection, select
from recallboard_runner.contracts.requests import CHAT, ExpectedCalls, Workload, rough_tokens
from recallboard_runner.llm.budget import FORECAST_MARGIN, round_up
from recallboard_runner.llm.client import ModelClient
from recallboard_runner.llm.dialect import REASONING_ROOM, Dialect
from recallboard_runner.llm.endpoints import resolve_endpoint
from recallboard_runner.llm.ledger import total
from recallboard_runner.llm.prices import BATCH_SHARE, PriceList, Usage
from recallboard_runner.plugins.setup import Setup, resolve
from recallboard_runner.spec import RunSpec, run_command
from recallboard_store.display import dollars
from recallboard_store.errors import InputError

_DATE_TOKENS = 12
_TYPICAL_REASONING_TOKENS = 400
# The cap counts a token for each byte of a prompt, and JSON adds a little.
_BYTES_PER_TOKEN = 4.5


def estimate(spec: RunSpec) -> dict[str, Any]:
    """`problems` lists what would stop the run from starting, such as a missing key."""
    setup = resolve(spec)
    data = find_data(spec.benchmark, setup.benchmark, setup.spec.data)
    plan = load_inventory(spec.benchmark, setup.benchmark, data)
    selection = select(plan, setup.benchmark, setup.spec)
    workload = _workload(setup, plan, selection)
    expected = [each for part in setup.components for each in part.expected_calls(workload)]
    stages = [
        priced(each, setup.spec, batched=setup.spec.batch and part is not setup.memory)
        for part in setup.components
        for each in part.expected_calls(workload)
    ]
    notes = ["Token counts are rough, and replies that the cache holds cost nothing."]
    memory = setup.memory
    unseen = (
        not memory.capabilities.cost_visible
        or isinstance(getattr(memory.target, "cost_visible", None), property)
        or (memory.capabilities.models and not memory.expected_calls(workload))
    )
    if setup.spec.batch:
        notes.append("Reading and judging are at batch prices, where the model has a Batch API.")
    if not memory.capabilities.ranked and workload.cases > workload.histories and expected:
        notes.append("Questions share their context, so a provider's prefix cache may cost less.")
    if unseen:
        notes.append(f"The calls that {memory.name} makes cannot be foreseen.")
    usd = None if unseen else total(stage["usd"] for stage in stages)
    enough = None
    if usd is not None:
        sizes = [plan.histories[case.history_id].characters for case in selection.counted]
        longest = max(sizes) / max(fmean(sizes), 1)
        worst = max((worst_case(each, setup.spec, longest) for each in expected), default=0.0)
        enough = round_up(usd * FORECAST_MARGIN + worst)
    if enough and setup.spec.max_usd is not None and setup.spec.max_usd < enough:
        notes.append(
            f"The cap of {dollars(setup.spec.max_usd)} may stop this run, because a call starts "
            f"only if its worst case fits. {dollars(enough)} should be enough."
        )
    problems: list[InputError] = []
    try:
        setup.check()
    except InputError as error:
        problems.append(error)
    return {
        "dry_run": True,
        "benchmark": spec.benchmark,
        "n": workload.cases,
        "histories": workload.histories,
        "repeats": setup.spec.repeat,
        "calls": sum(stage["calls"] for stage in stages),
        "usd": usd,
        "enough_cap_usd": enough,
        "stages": stages,
        "command": run_command(spec),
        "notes": notes,
        "problems": list(map(str, problems)),
        "problem_details": [each.as_data() for each in problems],
    }


def cap_advice(spec: RunSpec, client: ModelClient, done: int, planned: int) -> str:
    """For a run that its cap has stopped: the cap with which it should finish."""
    ledger, left = client.ledger, planned - done
    foreseen = estimate(spec.model_copy(update={"preset": None}))["usd"]
    if foreseen is not None:
        return client.budget.advice(left * max(foreseen / planned, ledger.usd_per_case()))
    return client.budget.advice(left * ledger.budget_usd / done) if done else ""


def worst_case(expected: ExpectedCalls, spec: RunSpec, longest: float) -> float:
    """What the cap must have left for a call on a history `longest` times the mean length."""
    endpoint = resolve_endpoint(expected.model, spec.base_url)
    tokens_in = round(expected.tokens_in * longest * _BYTES_PER_TOKEN)
    # Any chat model may turn out to reason.
    tokens_out = (expected.max_tokens + REASONING_ROOM) * (expected.model.path == CHAT)
    usage = Usage(tokens_in, tokens_out, search_units=1)
    return PriceList(spec.prices).cost(expected.model, endpoint, usage) or 0.0


def _workload(setup: Setup, plan: Inventory, selection: Selection) -> Workload:
    cases, spec = selection.counted, setup.spec
    sizes = [plan.histories[id] for id in {case.history_id for case in cases}]
    whole = fmean(plan.histories[case.history_id].characters for case in cases)
    turns = fmean(plan.histories[case.history_id].turns for case in cases)
    items = min(spec.top_k, turns)
    context = rough_tokens(round(whole * items / max(turns, 1))) + round(items * _DATE_TOKENS)
    judged = selection.cases if setup.memory.lists_stored else cases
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
    tokens = setup.memory.expected_context_tokens(workload)
    return replace(workload, context_tokens=min(tokens, spec.context_tokens or tokens))


def priced(expected: ExpectedCalls, spec: RunSpec, *, batched: bool = False) -> dict[str, Any]:
    model = expected.model
    endpoint = resolve_endpoint(model, spec.base_url)
    reasons = model.path == CHAT and Dialect.guess(endpoint).reasons
    tokens_out = expected.tokens_out + _TYPICAL_REASONING_TOKENS * reasons
    share = BATCH_SHARE if batched and endpoint.has_batch_api else 1.0
    usage = Usage(expected.tokens_in, tokens_out, search_units=1)
    each, calls = PriceList(spec.prices).cost(model, endpoint, usage), expected.calls * spec.repeat
    return {
        "stage": expected.stage,
        "model": model.name,
        "calls": calls,
        "tokens_in": expected.tokens_in * calls,
        "tokens_out": tokens_out * calls,
        "usd": None if each is None else each * calls * share,
    }
