"""What a run would call and cost, without calling anything."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from recallboard_runner.benchmarks.inventory import Inventory, ListedCase
from recallboard_runner.benchmarks.selection import Selection, prepare
from recallboard_runner.contracts.requests import ExpectedCalls, Workload, rough_tokens
from recallboard_runner.llm.client import ModelClient
from recallboard_runner.llm.forecast import Stage, dry_run, priced, require_room, unforeseen
from recallboard_runner.plugins.components import Component
from recallboard_runner.plugins.setup import Setup
from recallboard_runner.spec import RunSpec, run_command
from recallboard_store.errors import InputError

_DATE_TOKENS = 12


def forecast(setup: Setup, inventory: Inventory, selection: Selection) -> list[Stage]:
    """For `approve`. Raises InputError if the prompts would not fit a model's window."""
    if not setup.models():
        return []
    _require_room(setup, inventory, selection)
    return _stages(setup, inventory, selection)


def estimate(spec: RunSpec) -> dict[str, Any]:
    """`problems` lists what would stop the run from starting, such as a missing key."""
    prepared = prepare(spec)
    setup, inventory, selection = prepared.setup, prepared.inventory, prepared.selection
    stages, cases = _stages(setup, inventory, selection), selection.counted
    histories, notes = len({case.history_id for case in cases}), []
    if setup.spec.batch:
        notes.append("Reading and judging are at batch prices, where the model has a Batch API.")
    if not setup.memory.capabilities.ranked and len(cases) > histories and stages:
        notes.append("Questions share their context, so a provider's prefix cache may cost less.")
    workload = _workload(setup, inventory, selection, cases)
    unseen = [part.name for part in setup.components if _spends_unseen(part, workload)]
    notes += [f"The calls that {name} makes cannot be foreseen." for name in unseen]
    problems = []
    try:
        _require_room(setup, inventory, selection)
        setup.check()
    except InputError as error:
        problems.append(error)
    size = {"benchmark": spec.benchmark, "n": len(cases), "histories": histories}
    about = {"repeats": setup.spec.repeat, "command": run_command(spec)}
    return dry_run(stages, setup.spec, notes, problems, unseen=bool(unseen)) | size | about


def cap_advice(spec: RunSpec, client: ModelClient, done: int, planned: int) -> str:
    """For a run that its cap has stopped: the cap with which it should finish."""
    ledger, left = client.ledger, planned - done
    foreseen = estimate(spec.model_copy(update={"preset": None}))["usd"]
    if foreseen is not None:
        return client.budget.advice(left * max(foreseen / planned, ledger.usd_per_case()))
    return client.budget.advice(left * ledger.budget_usd / done) if done else ""


def _stages(setup: Setup, inventory: Inventory, selection: Selection) -> list[Stage]:
    spec, workload = setup.spec, _workload(setup, inventory, selection, selection.counted)
    largest = _largest_calls(setup, inventory, selection)
    stages = []
    for part in setup.components:
        expected, batched = part.expected_calls(workload), spec.batch and part is not setup.memory
        for each in expected:
            longest = max((one.tokens_in for one in largest if one.model == each.model), default=0)
            stages.append(priced(each, spec, batched=batched, repeats=spec.repeat, longest=longest))
        if not expected:
            stages += [unforeseen(model, spec) for model in part.capabilities.models]
    return stages


def _spends_unseen(part: Component, workload: Workload) -> bool:
    return (
        not part.capabilities.cost_visible
        or isinstance(getattr(part.target, "cost_visible", None), property)
        or bool(part.capabilities.models and not part.expected_calls(workload))
    )


def _require_room(setup: Setup, inventory: Inventory, selection: Selection) -> None:
    for expected in _largest_calls(setup, inventory, selection):
        require_room(expected, setup.spec)


def _largest_calls(setup: Setup, inventory: Inventory, selection: Selection) -> list[ExpectedCalls]:
    """Those for a question about the longest history."""
    case = max(selection.counted, key=lambda each: inventory.histories[each.history_id].characters)
    workload = _workload(setup, inventory, selection, [case])
    return [each for part in setup.components for each in part.expected_calls(workload)]


def _workload(
    setup: Setup, inventory: Inventory, selection: Selection, cases: Sequence[ListedCase]
) -> Workload:
    spec, histories = setup.spec, inventory.histories
    sizes = [histories[id] for id in {case.history_id for case in cases}]
    whole = fmean(histories[case.history_id].characters for case in cases)
    turns = fmean(histories[case.history_id].turns for case in cases)
    items = min(spec.top_k, turns)
    context = rough_tokens(round(whole * items / max(turns, 1))) + round(items * _DATE_TOKENS)
    judged = selection.cases if setup.memory.lists_stored else selection.counted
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
