"""What a configuration would cost in service, from what its run's ledger measured."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, islice, pairwise, permutations, product
from typing import Annotated, Any, NamedTuple

import pandas as pd
from pydantic import BaseModel, Field

from recallboard_store.caveats import Alert, marked_label
from recallboard_store.charts import Chart, Point, amounts, labelled
from recallboard_store.display import count, dollars, listed
from recallboard_store.errors import unknown_name
from recallboard_store.figures import FIGURES, Column, Row, result
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.results import Summary
from recallboard_store.store import Store, open_run
from recallboard_store.tables import Table

DAYS_A_MONTH = 30

# A memory whose context is this much of the history hands the reader all of it.
_WHOLE_HISTORY = 0.8
# How many times longer or shorter than the measured one a history is when it is extrapolated.
_UNLIKE_MEASURED = 1.25
_MONTHS_SEARCHED = 120
_METHOD = (
    "The measured list cost of each token written and each question asked is multiplied out, with "
    "30 days a month. Accuracy is the benchmark's, at the measured length and with the measured "
    "models. Hosting, storage and subscriptions are not counted."
)


class Workload(BaseModel, allow_inf_nan=False):
    users: Annotated[int, Field(gt=0, le=10**10)]
    # These three are each user's. A history is by default as long as the first run's were.
    questions_per_day: Annotated[float, Field(gt=0, le=10**6)]
    history_tokens: Annotated[int, Field(ge=0, le=10**10)] | None = None
    tokens_per_day: Annotated[int, Field(ge=0, le=10**9)] = 0
    months: Annotated[int, Field(ge=1, le=_MONTHS_SEARCHED)] = 12
    # Model → the one at whose rates to price its tokens. The key "" stands for every chat model.
    models: Mapping[str, str] = {}


class Rates(NamedTuple):
    # Of one call, from the model and its tokens in, of them cached, and out.
    price: Callable[[str, int, int, int], float | None]
    window: Callable[[str], int | None]


class _Call(NamedTuple):
    """The mean call of one stage and model."""

    stage: str
    model: str
    # For each question asked, or each history written.
    number: float
    usd: float | None
    tokens_in: float
    cached: float
    tokens_out: float


def _mean_calls(ledger: pd.DataFrame, units: int) -> Iterator[_Call]:
    for (stage, model), calls in ledger.groupby(["stage", "model"]):
        usd = None if calls["usd"].isna().any() else float(calls["usd"].mean())
        tokens = map(float, calls[["tokens_in", "tokens_cached", "tokens_out"]].sum() / len(calls))
        yield _Call(str(stage), str(model), len(calls) / units, usd, *tokens)


def _mean(values: pd.Series) -> float | None:
    return None if values.isna().all() else float(values.mean())


class _Meter:
    """One run's measured calls, priced for a workload."""

    def __init__(self, run: Summary, stored: StoredRun, rates: Rates, load: Workload) -> None:
        self.run, self.load, self._rates = run, load, rates
        # Batches are cheaper, but no user waits for one.
        self._batched = bool(stored.manifest.spec.get("batch"))
        # A case that failed made only some of its calls, and would pass for a cheap one.
        cases, ledger = stored.cases().query("status == 'ok'"), stored.calls().query("listed")
        histories = cases.drop_duplicates(["history_id", "repeat"])
        for key in (["case_id", "repeat"], ["history_id", "repeat"]):
            answered = ledger.set_index(key).index.isin(cases.set_index(key).index)
            ledger = ledger[(ledger[key[0]].isna() | answered) & bool(len(cases))]
        self.answering = list(_mean_calls(ledger.query("phase == 'answer'"), len(cases)))
        self.writing = list(_mean_calls(ledger.query("phase == 'ingest'"), len(histories)))
        self.calls = self.answering + self.writing
        recorded = run["origin"] == "measured" and bool(len(ledger) or run["usd"] == 0)
        self._visible = recorded and stored.manifest.spend_visible and bool(len(cases))
        self._context = run["context_tokens"] or 0.0
        # Runs from before these were recorded have neither.
        self._written = _mean(histories["ingest_tokens"])
        whole = self._context if run["memory"] == "full-context" else 0.0
        self.length = _mean(cases["history_tokens"]) or whole
        self._reads_all = not run["retrieval"] and 0 < _WHOLE_HISTORY * self.length <= self._context

    def _history(self, months: float) -> float:
        start = self.length if self.load.history_tokens is None else self.load.history_tokens
        return start + self.load.tokens_per_day * DAYS_A_MONTH * months

    def _priced_as(self, call: _Call) -> str:
        everyone = self.load.models.get("") if call.tokens_out else None
        return self.load.models.get(call.model) or everyone or call.model

    def _prompt(self, call: _Call, months: float) -> float:
        budget = self.run["config"].get("context_tokens") or math.inf
        growth = min(self._history(months) - self.length, budget - self._context)
        grows = self._reads_all and call.stage == "read"
        return max(call.tokens_in + growth, 1) if grows else call.tokens_in

    def _room(self, call: _Call) -> float:
        return (self._rates.window(self._priced_as(call)) or math.inf) - call.tokens_out

    def _price(self, call: _Call, months: float) -> float | None:
        model, prompt = self._priced_as(call), min(self._prompt(call, months), self._room(call))
        growth = prompt / call.tokens_in if call.tokens_in else 1.0
        as_billed = model == call.model and call.usd is not None and not self._batched
        if as_billed and growth == 1:
            return call.usd
        tokens = (round(each) for each in (prompt, call.cached * growth, call.tokens_out))
        usd = self._rates.price(model, *tokens) if call.tokens_in else None
        # A gateway's own bill has no rates to go by, but nearly all of a long call's is input.
        return (call.usd or 0) * growth if usd is None and as_billed else usd

    def _total(self, calls: Sequence[_Call], months: float = 0) -> float | None:
        prices = [self._price(call, months) for call in calls]
        if None in prices or not self._visible:
            return None
        return sum(call.number * (usd or 0) for call, usd in zip(calls, prices, strict=True))

    def _write(self, tokens: float | None) -> float | None:
        """Of so many tokens, or else of a history as long as the measured ones."""
        usd = 0.0 if tokens == 0 else self._total(self.writing)
        if not usd or tokens is None:
            return usd
        return usd * tokens / self._written if self._written else None

    @cached_property
    def spent(self) -> list[float]:
        """The one-off bill, and then all that is spent by each month's end. Empty if unknown."""
        one_off = self._write(self.load.history_tokens)
        writing = self._write(self.load.tokens_per_day * DAYS_A_MONTH)
        # A month's questions meet the history as it is halfway through.
        asking = [self._total(self.answering, month + 0.5) for month in range(_MONTHS_SEARCHED)]
        if one_off is None or writing is None or None in asking:
            return []
        questions = self.load.questions_per_day * DAYS_A_MONTH
        months = (writing + (usd or 0) * questions for usd in asking)
        return [usd * self.load.users for usd in accumulate(months, initial=one_off)]

    def bill(self) -> dict[str, Any]:
        load, spent = self.load, self.spent[: self.load.months + 1]
        questions = load.users * load.questions_per_day * DAYS_A_MONTH * load.months
        correct = questions * (self.run["accuracy"] or 0)
        return {
            "run_id": self.run["run_id"],
            "label": self.run["label"],
            "usd_per_million_written": self._write(1e6),
            "usd_per_question": self._total(self.answering),
            "one_off_usd": spent[0] if spent else None,
            "monthly_usd": spent[1] - spent[0] if spent else None,
            "total_usd": spent[-1] if spent else None,
            "usd_per_correct": spent[-1] / correct if spent and correct else None,
            "running_usd": spent,
            "fits": not any(self._overflows()),
            "extrapolated": list(self._extrapolations()),
        }

    def _extrapolations(self) -> Iterator[str]:
        ends = (self._history(0), self._history(self.load.months)) if self.length else ()
        ratios = (end / self.length for end in ends if end)
        ratio = max(ratios, key=lambda each: abs(math.log(each)), default=1)
        if max(ratio, 1 / ratio) > _UNLIKE_MEASURED:
            yield f"to histories {ratio:.3g} times the measured length"
        if others := {name for call in self.calls if (name := self._priced_as(call)) != call.model}:
            yield f"to the rates of {', '.join(sorted(others))}"

    def _overflows(self) -> Iterator[str]:
        for month, call in product(range(self.load.months + 1), self.answering):
            if (prompt := self._prompt(call, month)) > (room := self._room(call)):
                when = f"In month {month} the history outgrows" if month else "The history exceeds"
                yield (
                    f"{when} the window of {self._priced_as(call)}: {prompt:,.0f} tokens against "
                    f"{room:,.0f}. It does not fit, so the bill is for the part that does."
                )

    def notes(self) -> Iterator[str]:
        yield from islice(self._overflows(), 1)
        for call in self.answering:
            prompt, model = self._prompt(call, self.load.months), self._priced_as(call)
            if prompt > _UNLIKE_MEASURED * call.tokens_in and math.isinf(self._room(call)):
                yield f"Prompts reach {prompt:,.0f} tokens, and the window of {model} is unknown."
        if not self._visible:
            yield "Its bill is unknown, because no ledger here saw all of an answer's calls."
        elif self._total(self.calls) is None:
            yield "Its bill is unknown: a model has no price, or counted no tokens. Give --price."
        elif self._write(1) is None:
            yield "It was stored without the lengths of its histories. Run it again for its bill."
        elif not any(call.stage == "read" for call in self.calls):
            yield "It had no model as its reader, so the bill has none."
        if any(call.cached for call in self.answering):
            yield "Some of its input came from the provider's cache, which may be rarer in service."


def forecast(
    store: Store, runs: Sequence[Summary], load: Workload, rates: Callable[[Summary], Rates]
) -> dict[str, Any]:
    """What `recallboard cost --json` prints."""
    load = load.model_copy()
    meters = [_Meter(run, open_run(store, run["run_id"]), rates(run), load) for run in runs]
    used = {call.model for meter in meters for call in meter.calls}
    if unused := load.models.keys() - used - {""}:
        raise unknown_name("model of these runs", min(unused), used)
    if load.history_tokens is None:
        load.history_tokens = next((round(each.length) for each in meters if each.length), None)
    pairs = permutations([meter for meter in meters if meter.spent], 2)
    overtakes = (found for pair in pairs for found in _overtakes(*pair))
    concerned = defaultdict(list)
    for meter in meters:
        for note in meter.notes():
            concerned[note].append(meter.run["label"])
    return {
        "workload": load.model_dump(),
        "runs": [meter.bill() for meter in meters],
        "overtakes": sorted(overtakes, key=lambda each: each["days"]),
        "notes": [f"{listed(labels)}: {note}" for note, labels in concerned.items()],
    }


def _overtakes(a: _Meter, b: _Meter) -> Iterator[dict[str, Any]]:
    """Where A, which has cost more so far, becomes the cheaper."""
    gaps = [round(first - second, 9) for first, second in zip(a.spent, b.spent, strict=True)]
    for month, (before, after) in enumerate(pairwise(gaps)):
        if before > 0 >= after:
            days = (month + before / (before - after)) * DAYS_A_MONTH
            questions = days * a.load.questions_per_day
            yield {
                "run_id": a.run["run_id"],
                "overtakes": b.run["run_id"],
                "days": days,
                "questions_per_user": questions,
                "sentence": f"{a.run['label']} becomes cheaper than {b.run['label']} after "
                f"{days:,.1f} days, or {questions:,.1f} questions a user.",
            }


def bills_table(forecast: Mapping[str, Any], runs: Sequence[Summary]) -> Table:
    load, bills = forecast["workload"], forecast["runs"]
    period = count(load["months"], "month")

    def money(key: str, heading: str, meaning: str) -> Column:
        return Column(key, heading, dollars, meaning, unknown=lambda _: "unknown")

    metrics = {run["primary"]["metric"] for run in runs}
    shown = [
        FIGURES["run"],
        result(min(metrics)) if len(metrics) == 1 else replace(result(""), heading="Result"),
        money("usd_per_million_written", "Per million tokens written", "From the ledger."),
        money("usd_per_question", "Per question", "From the ledger, at the first day's length."),
        money("one_off_usd", "One-off", "Writing the histories that users already have."),
        money("monthly_usd", "First month", "Answering questions, and writing new messages."),
        money("total_usd", f"Over {period}", "The one-off bill and every month's."),
        Column("usd_per_correct", "$/correct", dollars, "The period's bill ÷ its correct answers."),
        Column("extrapolated", read=lambda bill: "; ".join(bill["extrapolated"]) or None),
    ]
    title = [
        f"{count(load['users'], 'user')} asking {load['questions_per_day']:g} a day",
        load["history_tokens"] and f"histories of {load['history_tokens']:,} tokens",
        load["tokens_per_day"] and f"growing by {load['tokens_per_day']:,} a day",
    ]
    rows = [{**run, **bill} for run, bill in zip(runs, bills, strict=True)]
    lead = [*_cheapest(bills, period), *(each["sentence"] for each in forecast["overtakes"])]
    notes = [*map(Alert, forecast["notes"]), _METHOD]
    if len({run["group"] for run in runs}) > 1:
        notes.append("Their results do not compare: they differ in dataset, cases or judge.")
    return Table(", ".join(filter(None, title)), shown, rows, notes, runs, "\n".join(lead))


def _cheapest(bills: Sequence[Row], period: str) -> list[str]:
    usable = [bill for bill in bills if bill["total_usd"] is not None and bill["fits"]]
    if len({bill["total_usd"] for bill in usable}) < 2:
        return []
    best, *_, worst = sorted(usable, key=lambda bill: bill["total_usd"])
    low, high = best["total_usd"], worst["total_usd"]
    among = " of those that fit and have a known bill" if len(usable) < len(bills) else ""
    dearest = f"{high / low:,.1f} times as much" if low else dollars(high)
    return [
        f"Over {period}, {best['label']} is the cheapest{among}, at {dollars(low)}. "
        f"{worst['label']} costs {dearest}."
    ]


def bills_chart(forecast: Mapping[str, Any], runs: Sequence[Summary]) -> Chart | None:
    """All that is spent, month by month. None if no bill is known and above 0."""
    months, lines, ends = forecast["workload"]["months"], {}, []
    for run, bill in zip(runs, forecast["runs"], strict=True):
        if spent := bill["running_usd"]:
            lines[run["run_id"]] = list(enumerate(spent))
            last = spent[-1]
            ends.append(Point(marked_label(run), dollars(last), run["run_id"], months, last))
    x = amounts("Months", [0, months])
    y = amounts("Spent so far, in dollars", [0, *(end.y for end in ends)])
    chart = Chart("The bill over time", x, y, ends, lines=lines)
    return labelled(chart) if any(end.y for end in ends) else None
