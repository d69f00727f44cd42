"""The budget and price fields of the forms that start paid work on a stored run."""

from collections.abc import Mapping
from dataclasses import dataclass

import streamlit as st

from recallboard_dashboard.ui.forms import number_text, parse_dollars
from recallboard_store.errors import InputError
from recallboard_store.export.markup import markdown_text

BUDGET = "Budget, $"
PRICES = {"input": "Price in", "output": "Price out"}


@dataclass(frozen=True)
class Spending:
    """As typed. It is read on submitting, so that a mistake is named and nothing starts."""

    budget: str
    prices: Mapping[str, list[str]]

    def flags(self, *, when_empty: str | None = None, **models: str) -> list[str]:
        """`models` names the model behind a price whose fields were given a role's name."""
        cap = parse_dollars(self.budget, BUDGET)
        limit = when_empty if cap is None else number_text(cap)
        flags = [f"--max-usd={limit}"] if limit else []
        for name, texts in self.prices.items():
            model, price = models.get(name, name), [parse_dollars(text, "Price") for text in texts]
            if price.count(None) == 1:
                raise InputError(f"Give both prices of {model}, in and out. Either may be 0.")
            if None not in price:
                flags.append(f"--price={model}={','.join(map(number_text, price))}")
        return flags


def spending_fields(key: str, *priced: str, cap: float | None = None) -> Spending:
    budget = st.text_input(
        BUDGET,
        number_text(cap),
        # With the cap in its key, the field starts afresh when the stored cap changes.
        key=f"{key}_budget_{cap}",
        placeholder="No cap",
        help="For the whole job, with what it has spent already. Empty means no cap.",
    )
    prices = {}
    for name in priced:
        with st.container(horizontal=True):
            prices[name] = [
                st.text_input(
                    f"{label}, {markdown_text(name)}",
                    key=f"{key}_{side}_{name}",
                    placeholder="$ per million tokens",
                    help="Needed only for a model whose list price is unknown.",
                )
                for side, label in PRICES.items()
            ]
    return Spending(budget, prices)
