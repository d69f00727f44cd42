"""One model at one endpoint: the form of its requests, and what its calls cost."""

import asyncio
import hashlib
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from recallboard_runner.contracts import requests
from recallboard_runner.contracts.requests import CHAT, EMBEDDINGS, Model, Request
from recallboard_runner.llm import Endpoint, require_living, resolve_endpoint
from recallboard_runner.llm.failures import CallFailed, Declined, RunStopped
from recallboard_runner.llm.ledger import (
    UNLIMITED_REPLY_TOKENS,
    Claim,
    Ledger,
    Purpose,
    largest_usage,
    unpriced,
)
from recallboard_runner.llm.pacing import Pacer
from recallboard_runner.llm.prices import PriceList, Usage, read_usage
from recallboard_runner.llm.replies import (
    ALIASES_VARIABLE,
    fault_in,
    may_answer_for,
    may_be_any_model,
)
from recallboard_runner.spec import ModelSettings, RunSpec
from recallboard_store.format.journal import encode
from recallboard_store.format.records import CallRecord
from recallboard_store.metrics.spending import NO_REPLY

if TYPE_CHECKING:
    from recallboard_runner.llm.transport import Connection

REASONING_ROOM = 4096

_OPENAI_REASONERS = re.compile(r"(^|/)(gpt-([5-9]|oss)|o\d)")
# Sampling settings that a model may reject, and can do without. Claude takes top_p or
# temperature but not both, and top_p is the one to give up.
_DISPENSABLE = ("top_p", "top_k", "presence_penalty", "frequency_penalty", "seed", "store")


@dataclass
class Dialect:
    """What a chat model accepts, learned from its replies and recorded in the manifest."""

    token_limit: str = "max_tokens"
    temperature: bool = True
    reasons: bool = False
    dropped: list[str] = field(default_factory=list)
    # Its replies start in mid-thought, because the chat template holds the opening tag.
    thinks_first: bool | None = None

    def parameters(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value not in ([], None)}

    @classmethod
    def guess(cls, endpoint: Endpoint) -> "Dialect":
        reasons = bool(_OPENAI_REASONERS.search(endpoint.model))
        # Ollama ignores max_completion_tokens, so the older name is the safe first try elsewhere.
        newer = endpoint.provider == "openai" or (reasons and endpoint.provider != "ollama")
        return cls("max_completion_tokens" if newer else "max_tokens", reasons=reasons)

    def translate(self, body: Mapping[str, Any], room: int) -> dict[str, Any]:
        sent = {name: value for name, value in body.items() if name not in self.dropped}
        if not self.temperature:
            sent.pop("temperature", None)
        # The newer name already counts reasoning, so whoever used it has allowed for that.
        if (limit := sent.pop("max_completion_tokens", None)) is not None:
            sent[self.token_limit] = limit
        elif (limit := sent.pop("max_tokens", None)) is not None:
            sent[self.token_limit] = limit + room * self.reasons
        return sent

    def learn_from_rejection(self, sent: Collection[str], complaint: str) -> None:
        complaint = complaint.lower()
        named = [
            each for each in _DISPENSABLE if each in sent and re.search(rf"\b{each}\b", complaint)
        ]
        if named:
            self.dropped = sorted({*self.dropped, named[0]})
        elif "temperature" in sent and "temperature" in complaint:
            self.temperature = False
        elif re.search("not finish the message|limit was reached", complaint):
            self.reasons = True
        elif "max_completion_tokens" in complaint and "context" not in complaint:
            if "max_tokens" in sent:
                self.token_limit = "max_completion_tokens"
            elif re.search("unsupported|unknown|unrecognized|not permitted", complaint):
                self.token_limit = "max_tokens"

    def learn_from_reply(self, body: Mapping[str, Any], reasoning_tokens: int | None) -> None:
        reply, is_cut = requests.message(body), requests.finish_reason(body) == "length"
        if requests.starts_in_thought(body):
            self.thinks_first = True
        self.reasons |= bool(
            reasoning_tokens
            or reply.get("reasoning")
            or reply.get("reasoning_content")
            or requests.shows_thinking(body)
            or (is_cut and not requests.chat_text(body) and not reply.get("tool_calls"))
        )


def check_model(model: Model, settings: ModelSettings) -> None:
    """Raise InputError for a missing key, or for a missing price under a cap. Calls nothing."""
    deployment = Deployment(model, settings, Ledger())
    if settings.cap is not None and deployment.cost(Usage(1, 1, search_units=1)) is None:
        raise unpriced(model.name)


class Deployment:
    # Given by the client that calls it.
    connection: "Connection"

    def __init__(self, model: Model, settings: ModelSettings, ledger: Ledger) -> None:
        self.endpoint = resolve_endpoint(model, settings.base_url)
        self.endpoint.require_key()
        self.dialect = Dialect.guess(self.endpoint)
        # The names that its replies gave, such as a dated version.
        self.served_as: set[str] = set()
        self.pacer = Pacer(settings.rpm, settings.tpm)
        self.next_to_start = asyncio.Lock()
        self.paused_until = 0.0
        self.successes = self.failures_in_a_row = 0
        self.refusals_in_a_row: Counter[str] = Counter()
        self._model, self._ledger, self._prices = model, ledger, PriceList(settings.prices)
        self._run = settings if isinstance(settings, RunSpec) else RunSpec(benchmark="")
        self._label = f"{model.name} {model.base_url or ''}{model.path}"
        self.has_replied = self._label in ledger.dialects
        if self.has_replied:
            self.restore(ledger.dialects[self._label])
        require_living(self.endpoint, self._run.preset)

    def describe(self) -> dict[str, Any]:
        return {"served_as": sorted(self.served_as), "parameters": self.dialect.parameters()}

    def restore(self, described: Mapping[str, Any]) -> None:
        self.dialect = Dialect(**described["parameters"])
        self.served_as.update(described["served_as"])

    def save(self) -> None:
        self._ledger.note_dialect({"model": self._label, **self.describe()})

    def body_for(self, request: Request, room: int = REASONING_ROOM) -> dict[str, Any]:
        is_chat = self._model.path == CHAT
        body = self.dialect.translate(request.body, room) if is_chat else request.body
        return {**body, "model": self.endpoint.model}

    def key(self, request: Request, purpose: Purpose) -> str:
        """Of the request as it was asked for. Each repeat and method seed is a real sample."""
        body, seed = {**request.body, "model": self.endpoint.model}, self._run.method_seed
        seeds = [] if seed is None or purpose.phase == "judge" else [seed]
        return hashlib.sha256(encode([self._model.path, body, purpose.repeat, *seeds])).hexdigest()

    def cache_key(self, request: Request, key: str) -> bytes:
        """Where the model samples, each seed is a real sample too."""
        samples = self._model.path == CHAT and self.body_for(request).get("temperature") != 0
        seed = self._run.seed if samples else None
        return hashlib.sha256(encode([self.endpoint.base_url, key, seed])).digest()

    def cost(self, usage: Usage, batched: bool = False) -> float | None:
        return self._prices.cost(self._model, self.endpoint, usage, batched)

    def claim(self, sent: Mapping[str, Any], *, capped: bool, batched: bool = False) -> Claim:
        name = self._model.name
        usage = largest_usage(sent, self._ledger.longest_reply[name])
        if not (worst_case := self.cost(usage, batched)):
            return Claim(name, 0.0, 0.0, usage.tokens_out or 0, priced=worst_case is not None)
        cautious = worst_case = max(worst_case, self._ledger.dearest_call[name])
        # OpenAI's limit includes reasoning. Other servers may bill it on top.
        if capped and usage.tokens_out and self.endpoint.provider not in ("openai", "azure"):
            thinking = replace(usage, tokens_out=usage.tokens_out + REASONING_ROOM)
            cautious = max(worst_case, self.cost(thinking, batched) or 0.0)
        return Claim(name, worst_case, cautious, usage.tokens_out or 0)

    def new_call(self, stage: str, purpose: Purpose, claim: Claim) -> CallRecord:
        usd = self.cost(Usage())  # Unknown, unless the model is free.
        costs = {"usd": usd, "paid_usd": usd, "budget_usd": claim.worst_case}
        return purpose.record(stage, model=self._model.name, error=NO_REPLY, **costs)

    def read_reply(self, call: CallRecord, body: Mapping[str, Any], batched: bool = False) -> None:
        """Fill in the call's tokens and cost, and learn what the reply shows of the model."""
        usage = read_usage(body, self._model.path)
        counts = {name: value for name, value in vars(usage).items() if hasattr(call, name)}
        vars(call).update(counts, error=None, finish_reason=requests.finish_reason(body))
        call.usd = self._prices.cost_of_reply(self._model, self.endpoint, usage, body)
        if (paid := self.cost(usage, batched) if batched else call.usd) is not None:
            call.paid_usd = call.budget_usd = paid
        call.served_model = str(body["model"]) if body.get("model") else None
        if self.is_served_by(call.served_model):
            self.served_as.update(filter(None, [call.served_model]))
            if self._model.path == CHAT:
                self.dialect.learn_from_reply(body, usage.tokens_reasoning)

    def is_served_by(self, name: str | None) -> bool:
        """An Azure deployment may have any name. No name may change its model during a run."""
        asked = self.endpoint.model
        if name is None or name in {asked, *self.served_as} or may_be_any_model(asked):
            return True
        return (self.endpoint.provider == "azure" or may_answer_for(name, asked)) and all(
            may_answer_for(name, earlier, any_date=True) for earlier in self.served_as - {asked}
        )

    def fault_in(self, request: Request, body: Mapping[str, Any]) -> CallFailed | None:
        return fault_in(request, body, bool(self.dialect.thinks_first))

    def enter(
        self, request: Request, call: CallRecord, key: str, body: Mapping[str, Any], outdated: bool
    ) -> CallFailed | None:
        """Put a paid reply in the ledger, and return why it cannot be used, if it cannot.

        It is `outdated` if the request would now be sent in another form.
        """
        if not self.is_served_by(call.served_model):
            call.error = f"the reply is from {call.served_model}"
            self._ledger.append(call)
            return CallFailed(call.error, retryable=True)
        fault = self.fault_in(request, body)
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
        call.error = str(error) or "cancelled"
        if isinstance(error, CallFailed) and not error.may_be_billed:
            call.usd = call.paid_usd = call.budget_usd = 0.0
        self._ledger.append(call, **journal_only)

    def reason_to_stop(self, call: CallRecord, allowed_tokens: int) -> RunStopped | None:
        """After a reply: a server that answers with another model, or ignores the token limit."""
        asked, url = self.endpoint.model, self.endpoint.base_url
        if not self.is_served_by(call.served_model):
            before = f", and earlier with {min(self.served_as)}" if self.served_as else ""
            return RunStopped(
                f"Asked for {asked}, {url} answered with {call.served_model}{before}. Load or name "
                f"the right model. If that is intended, set {ALIASES_VARIABLE}={asked}."
            )
        # Some servers bill reasoning on top of the limit, and the cap allows for that.
        reasoning = min(call.tokens_reasoning or 0, UNLIMITED_REPLY_TOKENS)
        excess = (call.tokens_out or 0) - max(reasoning, REASONING_ROOM) - allowed_tokens
        if excess > 0 and call.paid_usd != 0:
            return RunStopped(
                f"{url} ignores the token limit: it billed {call.tokens_out:,} tokens for a reply "
                f"of {asked} that was allowed {allowed_tokens:,}. If you go on, the cap allows "
                "for replies of that length."
            )
        return None
