"""One model at one endpoint: the form that its requests take, and what its calls cost."""

import asyncio
import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from recallboard_runner.contracts.requests import CHAT, EMBEDDINGS, Model, Request, finish_reason
from recallboard_runner.llm.budget import Claim, largest_usage, unpriced
from recallboard_runner.llm.dialect import REASONING_ROOM, Dialect, fault_in
from recallboard_runner.llm.endpoints import resolve_endpoint
from recallboard_runner.llm.failures import CallFailed, Declined
from recallboard_runner.llm.ledger import Ledger, Purpose
from recallboard_runner.llm.pacing import Pacer
from recallboard_runner.llm.prices import PriceList, Usage, read_usage
from recallboard_runner.spec import RunSpec
from recallboard_store.format.journal import encode
from recallboard_store.format.records import CallRecord
from recallboard_store.metrics.spending import NO_REPLY


def check_model(model: Model, spec: RunSpec) -> None:
    """Raise InputError for a missing key, or for a missing price under a cap. Calls nothing."""
    served = ServedModel(model, spec, Ledger())
    if spec.max_usd is not None and served.cost(Usage(1, 1, search_units=1)) is None:
        raise unpriced(model.name)


class ServedModel:
    def __init__(self, model: Model, spec: RunSpec, ledger: Ledger) -> None:
        self.endpoint = resolve_endpoint(model, spec.base_url)
        self.endpoint.require_key()
        self.dialect = Dialect.guess(self.endpoint)
        # The names that its replies gave, such as a dated version.
        self.served_as: set[str] = set()
        self.pacer = Pacer(spec.rpm, spec.tpm)
        self.next_to_start = asyncio.Lock()
        self.paused_until = 0.0
        self.successes = self.failures_in_a_row = 0
        self._model, self._ledger, self._prices = model, ledger, PriceList(spec.prices)
        self._method_seed = spec.method_seed
        self._label = f"{model.name} {model.base_url or ''}{model.path}"
        self.has_replied = self._label in ledger.dialects
        if self.has_replied:
            self.restore(ledger.dialects[self._label])

    def describe(self) -> dict[str, Any]:
        return {"served_as": sorted(self.served_as), "parameters": self.dialect.parameters()}

    def restore(self, described: Mapping[str, Any]) -> None:
        self.dialect = Dialect(**described["parameters"])
        self.served_as.update(described["served_as"])

    def save(self) -> None:
        self._ledger.note_dialect({"model": self._label, **self.describe()})

    def body_for(self, request: Request) -> dict[str, Any]:
        body = self.dialect.translate(request.body) if self._model.path == CHAT else request.body
        return {**body, "model": self.endpoint.model}

    def keys(self, request: Request, purpose: Purpose) -> list[str]:
        """Of the request as it was asked for; then as it is sent, under which version 0.1 kept it.

        With the repeat and seed in the key, these give real samples and not replays.
        """
        bodies = {**request.body, "model": self.endpoint.model}, self.body_for(request)
        seed = [] if self._method_seed is None or purpose.phase == "judge" else [self._method_seed]
        wholes = ([self._model.path, body, purpose.repeat, *seed] for body in bodies)
        return [hashlib.sha256(encode(whole)).hexdigest() for whole in wholes]

    def cost(self, usage: Usage) -> float | None:
        return self._prices.cost(self._model, self.endpoint, usage)

    def claim(self, sent: Mapping[str, Any], *, capped: bool, share: float = 1.0) -> Claim:
        """`share` is the part of the list price that is charged."""
        name = self._model.name
        usage = largest_usage(sent, self._ledger.longest_reply[name])
        if not (worst_case := self.cost(usage)):
            return Claim(name, 0.0, 0.0, priced=worst_case is not None)
        cautious = worst_case = max(worst_case * share, self._ledger.dearest_call[name])
        # OpenAI's limit includes reasoning. Other servers may bill it on top.
        if capped and usage.tokens_out and self.endpoint.provider not in ("openai", "azure"):
            thinking = replace(usage, tokens_out=usage.tokens_out + REASONING_ROOM)
            cautious = max(worst_case, (self.cost(thinking) or 0.0) * share)
        return Claim(name, worst_case, cautious)

    def new_call(self, stage: str, purpose: Purpose, claim: Claim) -> CallRecord:
        usd = self.cost(Usage())  # Unknown, unless the model is free.
        costs = {"usd": usd, "paid_usd": usd, "budget_usd": claim.worst_case}
        return purpose.record(stage, model=self._model.name, error=NO_REPLY, **costs)

    def read_reply(self, call: CallRecord, body: Mapping[str, Any], share: float = 1.0) -> None:
        """Fill in the call's tokens and cost, and learn what the reply shows of the model."""
        usage = read_usage(body, self._model.path)
        counts = {name: value for name, value in vars(usage).items() if hasattr(call, name)}
        vars(call).update(counts, error=None, finish_reason=finish_reason(body))
        call.usd = self._prices.cost_of_reply(self._model, self.endpoint, usage, body)
        if call.usd is not None:
            call.paid_usd = call.budget_usd = call.usd * share
        if name := body.get("model"):
            call.served_model = str(name)
            self.served_as.add(str(name))
        if self._model.path == CHAT:
            self.dialect.learn_from_reply(body, usage.tokens_reasoning)

    def enter(
        self, request: Request, call: CallRecord, key: str, body: Mapping[str, Any], outdated: bool
    ) -> CallFailed | None:
        """Put a paid reply in the ledger, and return why it cannot be used, if it cannot.

        It is `outdated` if the request would now be sent in another form.
        """
        fault = fault_in(request, body)
        if outdated and call.finish_reason == "length" and call.phase != "preflight":
            fault = CallFailed("the model had no room to reason", retryable=True)
        if fault:
            call.error, fault.billed = str(fault), call
        if isinstance(fault, Declined):
            self._ledger.append(call, key=key)
        elif self._model.path == EMBEDDINGS or (fault and (fault.retryable or outdated)):
            self._ledger.append(call)  # Vectors would make the journal many times larger.
        else:
            self._ledger.append(call, key=key, reply=None if fault else body)
        self.save()
        return fault

    def enter_failure(self, call: CallRecord, error: BaseException, **journal_only: Any) -> None:
        """A rejected call is free. One that broke off may have been billed."""
        call.error = str(error) or "cancelled"
        if getattr(error, "status", None) is not None:
            call.usd = call.paid_usd = call.budget_usd = 0.0
        self._ledger.append(call, **journal_only)
