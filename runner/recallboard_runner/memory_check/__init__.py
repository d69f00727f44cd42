"""Checks that a memory keeps the contract that fair numbers rest on."""

from recallboard_runner.memory_check.report import Report
from recallboard_runner.memory_check.suite import run_checks
from recallboard_runner.models.ledger import total
from recallboard_runner.models.standalone import open_context
from recallboard_runner.setup import resolve
from recallboard_runner.spec import RunSpec


def check_memory(spec: RunSpec) -> Report:
    """Of the spec, only the memory and the settings of model calls matter."""
    setup = resolve(spec)
    setup.check()
    settings = spec.model_dump(include={"base_url", "prices", "max_usd", "timeout"})
    with open_context(**settings) as context:
        context.preflight(setup.models())
        findings, version = run_checks(setup.memory, context, spec.timeout)
        visible = setup.memory.trait("cost_visible", True)
        usd = total(call["paid_usd"] for call in context.calls) if visible else None
    return Report(spec.memory, version, usd, findings)
