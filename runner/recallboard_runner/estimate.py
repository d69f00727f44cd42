"""What a run would call and cost, without calling anything."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import fmean
from typing import Any

from recallboard_runner.benchmarks.inventory import ListedCase
from recallboard_runner.benchmarks.selection import Prepared, prepare
from recallboard_runner.contracts.requests import ExpectedCalls, Workload, rough_tokens
from recallboard_runner.llm.client import ModelClient
from recallboard_runner.llm.forecast import Stage, dry_run, priced, require_room, unforeseen
from recallboard_runner.plugins.components import Component
from recallboard_runner.spec import RunSpec, run_command
from recallboard_store.errors import InputError

_DATE_TOKENS = 12


def forecast(run: Prepared, share: float = 1.0) -> list[Stage]:
    """For `approve`. Raises InputError if the prompts would not fit a model's window."""
    if not run.setup.models():
        return []
    _require_room(run)
    return _stages(run, share)


def estimate(spec: RunSpec, share: float = 1.0) -> dict[str, Any]:
    """Of the `share` of the cases that is left. `problems` would stop the run from starting."""
    run = prepare(spec)
    setup, stages, cases = run.setup, _stages(run, share), run.selection.counted
    histories, notes = len({case.history_id for case in cases}), []
    if setup.spec.batch:
        notes.append("Reading and judging are at batch prices, where the model has a Batch API.")
    if not setup.memory.capabilities.ranked and len(cases) > histories and stages:
        notes.append("Questions share their context, so a provider's prefix cache may cost less.")
    workload = _workload(run, cases)
    unseen = [part.name for part in setup.components if _spends_unseen(part, workload)]
    notes += [f"The calls that {name} makes cannot be foreseen." for name in unseen]
    problems = []
    try:
        _require_room(run)
        setup.check()
    except InputError as error:
        problems.append(error)
    size = {"benchmark": spec.benchmark, "n": round(len(cases) * share), "histories": histories}
    about = {"repeats": setup.spec.repeat, "command": run_command(spec)}
    return dry_run(stages, setup.spec, notes, problems, unseen=bool(unseen)) | size | about


def cap_advice(spec: RunSpec, client: ModelClient, done: int, planned: int) -> str:
    """For a run that its cap has stopped: the cap with which it should finish."""
    ledger, left = client.ledger, planned - done
    foreseen = None
    with suppress(InputError):  # The data may have moved, and the run must still be stored.
        foreseen = estimate(spec.model_copy(update={"preset": None}))["usd"]
    if foreseen is not None:
        return client.budget.advice(left * max(foreseen / planned, ledger.usd_per_case()))
    return client.budget.advice(left * ledger.budget_usd / done) if done else ""


def _stages(run: Prepared, share: float) -> list[Stage]:
    setup, spec = run.setup, run.setup.spec
    workload, largest = _workload(run, run.selection.counted), _largest_calls(run)
    stages = []
    for part in setup.components:
        expected, batched = part.expected_calls(workload), spec.batch and part is not setup.memory
        for each in expected:
            longest = max((one.tokens_in for one in largest if one.model == each.model), default=0)
            calls = replace(each, calls=round(each.calls * spec.repeat * share))
            stages.append(priced(calls, spec, batched=batched, longest=longest))
        if not expected:
            stages += [unforeseen(model, spec) for model in part.capabilities.models]
    return stages


def _spends_unseen(part: Component, workload: Workload) -> bool:
    return (
        not part.capabilities.cost_visible
        or isinstance(getattr(part.target, "cost_visible", None), property)
        or bool(part.capabilities.models and not part.expected_calls(workload))
    )


def _require_room(run: Prepared) -> None:
    for expected in _largest_calls(run):
        require_room(expected, run.setup.spec)


def _largest_calls(run: Prepared) -> list[ExpectedCalls]:
    """Those for a question about the longest history."""
    histories = run.inventory.histories
    case = max(run.selection.counted, key=lambda each: histories[each.history_id].characters)
    workload = _workload(run, [case])
    return [each for part in run.setup.components for each in part.expected_calls(workload)]


def _workload(run: Prepared, cases: Sequence[ListedCase]) -> Workload:
    setup, selection, histories = run.setup, run.selection, run.inventory.histories
    spec = setup.spec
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
