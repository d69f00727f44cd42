"""List prices: the user's first, then the genai-prices table. An unknown price is None."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from recallboard_runner.contracts.requests import EMBEDDINGS, RERANK, Model
from recallboard_runner.llm import CLOSED_MODELS, Endpoint, is_loopback
from recallboard_runner.spec import Price

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot

# Dollars per search, as third parties listed them in 2026. Cohere's own list was not found.
_SEARCH_PRICES = {"rerank-v3.5": 0.002, "rerank-v4.0-fast": 0.002, "rerank-v4.0-pro": 0.0025}
# What the Batch API charges, as a share of a price that the user gives.
_BATCH_SHARE = 0.5


@dataclass(frozen=True)
class Usage:
    """Cached and reasoning tokens are parts of the totals, not additions to them."""

    tokens_in: int | None = None
    tokens_out: int | None = None
    tokens_cached: int | None = None
    tokens_reasoning: int | None = None
    search_units: float | None = None
    # Prompt tokens written to the provider's cache, for which some charge more.
    cache_writes: int = 0

    @property
    def cached(self) -> int:
        return min(self.tokens_cached or 0, self.tokens_in or 0)


def _number(body: Any, *path: str) -> Any:
    for key in path:
        body = body.get(key) if isinstance(body, dict) else None
    return body if isinstance(body, int | float) and 0 <= body < 1e12 else None


def read_usage(body: Mapping[str, Any], path: str) -> Usage:
    def count(*keys: str) -> int | None:
        found = _number(body, "usage", *keys)
        return None if found is None else int(found)

    tokens_in, tokens_out, total = map(
        count, ("prompt_tokens", "completion_tokens", "total_tokens")
    )
    reasoning = count("completion_tokens_details", "reasoning_tokens")
    if path in (EMBEDDINGS, RERANK):
        billed = _number(body, "meta", "billed_units", "input_tokens")
        tokens_in, tokens_out = tokens_in or total or int(billed or 0), 0
    elif tokens_in and total and (hidden := total - tokens_in - (tokens_out or 0)) > 0:
        # Gemini bills thinking as output, but shows it only in the total.
        tokens_out, reasoning = total - tokens_in, reasoning or hidden
    return Usage(
        # No prompt is empty, so a zero stands for a count that the server does not keep.
        tokens_in or None,
        tokens_out,
        # DeepSeek has a name of its own.
        count("prompt_cache_hit_tokens") or count("prompt_tokens_details", "cached_tokens"),
        reasoning,
        _number(body, "meta", "billed_units", "search_units"),
        count("prompt_tokens_details", "cache_write_tokens") or 0,
    )


def _snapshot() -> "DataSnapshot":
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot()


@lru_cache(maxsize=256)
def _listing(model: str, provider: str | None, url: str) -> tuple[str, str] | None:
    """The provider and name under which the price table lists a model at an address."""
    model = model.removeprefix("models/")
    if provider is None and not is_loopback(url):  # The table is slow to load.
        with suppress(LookupError):
            provider = _snapshot().find_provider(None, None, url).id
    if provider is None:
        model = model.rpartition("/")[2]
        provider = next((to for to, names in CLOSED_MODELS.items() if names.match(model)), None)
    return (provider, model) if provider else None


@lru_cache(maxsize=4096)
def _table_price(listing: tuple[str, str], usage: Usage, batched: bool = False) -> float | None:
    import genai_prices

    (provider, model), uncached = listing, (usage.tokens_in or 0) - usage.cached
    counts = genai_prices.Usage(
        input_tokens=usage.tokens_in,
        cache_read_tokens=usage.cached or None,
        cache_write_tokens=min(usage.cache_writes, uncached) or None,
        output_tokens=usage.tokens_out,
    )
    context = {"processing": "batch"} if batched else None
    try:
        price = genai_prices.calc_price(counts, model, provider_id=provider, price_context=context)
        return float(price.total_price)
    except (LookupError, ValueError):
        return None


def list_price(model: str, tokens_in: int, tokens_out: int) -> float | None:
    """Of one call to a closed model at its maker's."""
    listing = _listing(model, None, "")
    return _table_price(listing, Usage(tokens_in, tokens_out)) if listing else None


def context_window(endpoint: Endpoint) -> int | None:
    if listing := _listing(endpoint.model, endpoint.provider, endpoint.base_url):
        provider, model = listing
        with suppress(LookupError):
            return _snapshot().find_provider_model(model, None, provider, None)[1].context_window
    return None


class PriceList:
    def __init__(self, overrides: Mapping[str, Price]) -> None:
        self._overrides = overrides

    def cost(
        self, model: Model, endpoint: Endpoint, usage: Usage, batched: bool = False
    ) -> float | None:
        """Of one call: some prices depend on the prompt's length, so totals will not do."""
        price = self._overrides.get(model.name) or self._overrides.get(endpoint.model)
        if price is None and model.path == RERANK and endpoint.model in _SEARCH_PRICES:
            price = Price(search=_SEARCH_PRICES[endpoint.model])
        if price and not (price.input or price.output or price.search):
            return 0.0
        if price and price.search is not None:
            return None if usage.search_units is None else price.search * usage.search_units
        if usage.tokens_in is None or usage.tokens_out is None:
            return None
        if price:
            saved = 0.0 if price.cached is None else usage.cached * (price.input - price.cached)
            usd = (usage.tokens_in * price.input - saved + usage.tokens_out * price.output) / 1e6
            return usd * _BATCH_SHARE if batched else usd
        listing = _listing(endpoint.model, endpoint.provider, endpoint.base_url)
        return _table_price(listing, usage, batched) if listing else None

    def cost_of_reply(
        self, model: Model, endpoint: Endpoint, usage: Usage, body: Mapping[str, Any]
    ) -> float | None:
        """As `cost`, but a reply can say more about its price than the model's name does."""
        if model.name not in self._overrides and endpoint.model not in self._overrides:
            # OpenRouter's price depends on whom it routed the call to.
            billed = _number(body, "usage", "cost")
            if endpoint.provider == "openrouter" and billed and not body["usage"].get("is_byok"):
                return float(billed)
            # An Azure deployment may have any name.
            if endpoint.provider == "azure" and isinstance(body.get("model"), str):
                usd = self.cost(model, replace(endpoint, model=body["model"]), usage)
                if usd is not None:
                    return usd
        return self.cost(model, endpoint, usage)
