"""Forecasts the bills of stored runs, at the prices that a run would pay."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from pydantic import ValidationError

from recallboard_runner.contracts.requests import Model
from recallboard_runner.llm import Endpoint, resolve_endpoint
from recallboard_runner.llm.prices import PriceList, Usage, context_window
from recallboard_runner.spec import Price
from recallboard_store import cost
from recallboard_store.errors import InputError
from recallboard_store.results import Summary
from recallboard_store.store import Store


def parse_workload(fields: Mapping[str, Any], models: Iterable[str] = ()) -> cost.Workload:
    """Each of `models` is NEW, for every chat model, or OLD=NEW."""
    pairs = (each.rpartition("=") for each in models if each.strip())
    given = {key: value for key, value in fields.items() if value is not None}
    try:
        return cost.Workload(**given, models={old.strip(): new.strip() for old, _, new in pairs})
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0]).replace("_", " ")
        raise InputError(f"Bad number of {name}: {problem['msg'].lower()}.") from None


def forecast(
    store: Store, runs: Sequence[Summary], workload: cost.Workload, prices: Mapping[str, Price]
) -> dict[str, Any]:
    """`prices` go before those that a run was given, and those before the price table."""

    def rates(run: Summary) -> cost.Rates:
        spec = store.manifest(run["run_id"])["spec"]
        own = {
            name: Price.model_validate(each) for name, each in (spec.get("prices") or {}).items()
        }
        price_list = PriceList({**own, **prices})

        @cache
        def endpoint(name: str) -> Endpoint:
            # Nothing is sent there: the address only says whose prices apply.
            address = None if name in workload.models.values() else spec.get("base_url")
            with suppress(InputError, ValueError):
                return resolve_endpoint(Model(name), address)
            return Endpoint(name, "", "", None, None)

        def price(name: str, tokens_in: int, cached: int, tokens_out: int) -> float | None:
            return price_list.cost(
                Model(name), endpoint(name), Usage(tokens_in, tokens_out, cached)
            )

        return cost.Rates(price, cache(lambda name: context_window(endpoint(name))))

    return cost.forecast(store, runs, workload, rates)
