"""What paid work is expected to cost, and the question that comes before a large bill."""

import sys
from collections.abc import Sequence
from typing import Any, TypedDict

from recallboard_runner import say
from recallboard_runner.contracts.requests import CHAT, ExpectedCalls, Model
from recallboard_runner.llm import is_loopback, resolve_endpoint
from recallboard_runner.llm.deployment import REASONING_ROOM, Dialect
from recallboard_runner.llm.ledger import FORECAST_MARGIN, round_up, total
from recallboard_runner.llm.prices import PriceList, Usage, context_window
from recallboard_runner.spec import ModelSettings
from recallboard_store.display import count, dollars
from recallboard_store.errors import InputError, Remedy, Setting

ASK_ABOVE_USD = 10.0

_TYPICAL_REASONING_TOKENS = 400
# The cap counts a token for each byte of a prompt, and JSON adds a little.
_BYTES_PER_TOKEN = 4.5
# At four characters a token, English comes out up to this much longer than it is.
_OVERCOUNT = 1.15


class Stage(TypedDict):
    stage: str
    model: str
    calls: int
    tokens_in: int
    tokens_out: int
    usd: float | None
    # What the cap must have left for the largest call to start.
    worst_call_usd: float
    remote: bool


def priced(
    expected: ExpectedCalls, settings: ModelSettings, *, batched: bool = False, longest: int = 0
) -> Stage:
    """`longest` is the tokens of the longest prompt, if that is known."""
    model, prices, calls = expected.model, PriceList(settings.prices), expected.calls
    endpoint, is_chat = resolve_endpoint(model, settings.base_url), model.path == CHAT
    reasons = is_chat and Dialect.guess(endpoint).reasons
    tokens_out = expected.tokens_out + _TYPICAL_REASONING_TOKENS * reasons
    usage = Usage(expected.tokens_in, tokens_out, search_units=1)
    each = prices.cost(model, endpoint, usage, batched and is_chat and endpoint.has_batch_api)
    # Any chat model may turn out to reason.
    most_in = round(max(longest, expected.tokens_in) * _BYTES_PER_TOKEN)
    worst = Usage(most_in, (expected.max_tokens + REASONING_ROOM) * is_chat, search_units=1)
    return Stage(
        stage=expected.stage,
        model=model.name,
        calls=calls,
        tokens_in=expected.tokens_in * calls,
        tokens_out=tokens_out * calls,
        usd=None if each is None else each * calls,
        worst_call_usd=prices.cost(model, endpoint, worst) or 0.0,
        remote=not is_loopback(endpoint.base_url),
    )


def unforeseen(model: Model, settings: ModelSettings) -> Stage:
    """For a model whose calls cannot be counted beforehand: unknown, unless it is free."""
    stage = priced(ExpectedCalls("unforeseen", model, 0, 1), settings)
    stage["usd"] = 0.0 if stage["usd"] == 0 and not stage["worst_call_usd"] else None
    return stage


def require_room(expected: ExpectedCalls, settings: ModelSettings) -> None:
    """Raises InputError for prompts that the model's window cannot hold."""
    model = expected.model
    window = model.path == CHAT and context_window(resolve_endpoint(model, settings.base_url))
    if window and expected.tokens_in > window * _OVERCOUNT:
        raise InputError(
            f"The longest prompts would have about {expected.tokens_in:,} tokens, but {model.name} "
            f"takes {window:,}.",
            remedy=Remedy(
                "Choose a model with a larger window, or shorten them with {}.",
                Setting("context-tokens", str(window * 9 // 10)),
            ),
        )


def cost(stages: Sequence[Stage]) -> float | None:
    return total(stage["usd"] for stage in stages)


def approve(stages: Sequence[Stage], settings: ModelSettings) -> None:
    """Show the forecast, and ask before a large bill.

    Where nobody can be asked, raises InputError. A cap, even `none`, is an answer.
    """
    if cost(stages) == 0:
        return
    known = sum(stage["usd"] or 0.0 for stage in stages)
    unknown = [stage for stage in stages if stage["usd"] is None]
    amounts = [f"about {dollars(known)}"] if known else []
    if unknown:
        names = ", ".join(dict.fromkeys(stage["model"] for stage in unknown))
        amounts.append(f"an unknown amount for {names}")
    calls = sum(stage["calls"] for stage in stages)
    counted = f", in {count(calls, 'model call')}" if all(s["calls"] for s in unknown) else ""
    say(f"Forecast: {' and '.join(amounts or ['nothing'])}{counted}.")
    is_large = known > ASK_ABOVE_USD
    if settings.max_usd is not None or not (is_large or any(each["remote"] for each in unknown)):
        return
    if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
        say("Go ahead, with no cap? [y/N]")
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            return
    enough = _enough_cap(stages)
    capping = Setting("max-usd", "DOLLARS" if enough is None else f"{enough:g}")
    remedies = [
        Remedy("Give a cap with {}, or go without: {}.", capping, Setting("max-usd", "none"))
    ]
    if unpriced := [stage["model"] for stage in unknown if stage["calls"]]:
        remedies.append(Remedy("A cap needs {}.", Setting("price", f"{unpriced[0]}=IN,OUT")))
    raise InputError(
        f"Nothing was started: it would cost {' and '.join(amounts)}.", remedy=remedies
    )


def dry_run(
    stages: Sequence[Stage],
    settings: ModelSettings,
    notes: Sequence[str] = (),
    problems: Sequence[InputError] = (),
    *,
    unseen: bool = False,
) -> dict[str, Any]:
    """The keys that every `--dry-run` has. With `unseen`, some spending is not in the stages."""
    enough = None if unseen else _enough_cap(stages)
    notes = ["Token counts are rough, and replies that the cache holds cost nothing.", *notes]
    if enough and settings.cap is not None and settings.cap < enough:
        notes.append(
            f"The cap of {dollars(settings.cap)} may stop this run, because a call starts only if "
            f"its worst case fits. {dollars(enough)} should be enough."
        )
    return {
        "dry_run": True,
        "calls": sum(stage["calls"] for stage in stages),
        "usd": None if unseen else cost(stages),
        "enough_cap_usd": enough,
        "stages": list(stages),
        "notes": notes,
        "problems": list(map(str, problems)),
        "problem_details": [each.as_data() for each in problems],
    }


def _enough_cap(stages: Sequence[Stage]) -> float | None:
    usd, worst = cost(stages), max((stage["worst_call_usd"] for stage in stages), default=0.0)
    return None if usd is None else round_up(usd * FORECAST_MARGIN + worst)
