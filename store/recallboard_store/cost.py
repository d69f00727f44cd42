"""What a configuration would cost in service, from what its run's ledger measured."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, combinations, pairwise
from typing import Annotated, Any, NamedTuple

import pandas as pd
from pydantic import BaseModel, Field

from recallboard_store import display
from recallboard_store.caveats import Alert, marked_label
from recallboard_store.charts import Chart, Line, Point, amounts, labelled
from recallboard_store.display import count, dollars, percent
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


class Workload(BaseModel, frozen=True, allow_inf_nan=False):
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
    tokens_in: float
    cached: float
    tokens_out: float
    usd: float | None


def _mean_calls(ledger: pd.DataFrame, units: int) -> list[_Call]:
    return [
        _Call(
            str(stage),
            str(model),
            len(calls) / units,
            float(calls["tokens_in"].sum()) / len(calls),
            float(calls["tokens_cached"].sum()) / len(calls),
            float(calls["tokens_out"].sum()) / len(calls),
            None if calls["usd"].isna().any() else float(calls["usd"].mean()),
        )
        for (stage, model), calls in ledger.groupby(["stage", "model"])
    ]


class _Meter:
    """One run's measured calls, priced for a history of any length."""

    def __init__(self, run: Summary, stored: StoredRun, rates: Rates, workload: Workload) -> None:
        self.run, self._rates, self._models = run, rates, workload.models
        # Batches are cheaper, but no user waits for one.
        self._batched = bool(stored.manifest.spec.get("batch"))
        cases, ledger = stored.cases(), stored.calls()
        cases, ledger = cases[cases["status"] != "pending"], ledger[ledger["listed"]]
        histories = cases.drop_duplicates(["history_id", "repeat"])
        for_checks = ledger["case_id"].isin(stored.checks()["case_id"])
        asked = ledger[(ledger["phase"] == "answer") & ~for_checks]
        self.answering = _mean_calls(asked, len(cases))
        self.writing = _mean_calls(ledger[ledger["phase"] == "ingest"], len(histories))
        recorded = run["origin"] == "measured" and bool(len(ledger) or run["usd"] == 0)
        self.visible = recorded and stored.manifest.spend_visible
        self.context = run["context_tokens"] or 0.0
        # Runs from before these were recorded have neither.
        self.written, self.length = (
            _mean(histories["ingest_tokens"]),
            _mean(cases["history_tokens"]),
        )
        if run["memory"] == "full-context":
            self.length = self.length or self.context
        whole = self.length and self.context >= _WHOLE_HISTORY * self.length
        self.reads_everything = bool(whole and not run["retrieval"])

    def priced_as(self, call: _Call) -> str:
        everyone = self._models.get("") if call.tokens_out else None
        return self._models.get(call.model) or everyone or call.model

    def prompt(self, call: _Call, history: float | None) -> float:
        if not (history is not None and self.length and self.reads_everything):
            return call.tokens_in
        budget = self.run["config"].get("context_tokens") or math.inf
        growth = min(history - self.length, budget - self.context)
        return max(call.tokens_in + growth, 1) if call.stage == "read" else call.tokens_in

    def room(self, call: _Call) -> float:
        return (self._rates.window(self.priced_as(call)) or math.inf) - call.tokens_out

    def _price(self, call: _Call, prompt: float) -> float | None:
        model, prompt = self.priced_as(call), min(prompt, self.room(call))
        growth = prompt / call.tokens_in if call.tokens_in else 1.0
        as_billed = model == call.model and call.usd is not None and not self._batched
        if as_billed and growth == 1:
            return call.usd
        tokens = (round(each) for each in (prompt, call.cached * growth, call.tokens_out))
        usd = self._rates.price(model, *tokens) if call.tokens_in else None
        # A gateway's own bill has no rates to go by, but nearly all of a long call's is input.
        return (call.usd or 0) * growth if usd is None and as_billed else usd

    def _total(self, calls: Sequence[_Call], history: float | None) -> float | None:
        prices = [self._price(call, self.prompt(call, history)) for call in calls]
        if None in prices or not self.visible:
            return None
        return sum(call.number * (usd or 0) for call, usd in zip(calls, prices, strict=True))

    def question(self, history: float | None) -> float | None:
        return self._total(self.answering, history)

    def write(self, tokens: float | None) -> float | None:
        """Of so many tokens, or else of a history as long as the measured ones."""
        usd = self._total(self.writing, None)
        if tokens == 0:
            return 0.0
        if not usd or tokens is None:
            return usd
        return usd * tokens / self.written if self.written else None


def _mean(values: pd.Series) -> float | None:
    return None if values.isna().all() else float(values.mean())


def forecast(
    store: Store, runs: Sequence[Summary], workload: Workload, rates: Callable[[Summary], Rates]
) -> dict[str, Any]:
    """What `recallboard cost --json` prints."""
    meters = [_Meter(run, open_run(store, run["run_id"]), rates(run), workload) for run in runs]
    used = {call.model for each in meters for call in (*each.answering, *each.writing)}
    if unused := workload.models.keys() - used - {""}:
        raise unknown_name("model of these runs", min(unused), used)
    if workload.history_tokens is None:
        usual = next((round(each.length) for each in meters if each.length), None)
        workload = workload.model_copy(update={"history_tokens": usual})
    totals = [_running_totals(meter, workload) for meter in meters]
    bills = [_bill(meter, workload, total) for meter, total in zip(meters, totals, strict=True)]
    known = [(bill, total) for bill, total in zip(bills, totals, strict=True) if total]
    overtakes = [found for a, b in combinations(known, 2) for found in _overtakes(a, b, workload)]
    return {
        "workload": workload.model_dump(),
        "runs": bills,
        "overtakes": sorted(overtakes, key=lambda each: each["days"]),
        "notes": [
            f"{each.run['label']}: {note}" for each in meters for note in _notes(each, workload)
        ],
    }


def _history(workload: Workload, months: float) -> float | None:
    start = workload.history_tokens
    return None if start is None else start + workload.tokens_per_day * DAYS_A_MONTH * months


def _running_totals(meter: _Meter, workload: Workload) -> list[float]:
    """The one-off bill, and then all that is spent by the end of each month. Empty if unknown."""
    one_off = meter.write(workload.history_tokens)
    writing = meter.write(workload.tokens_per_day * DAYS_A_MONTH)
    # A month's questions meet the history as it is halfway through.
    asking = [meter.question(_history(workload, at + 0.5)) for at in range(_MONTHS_SEARCHED)]
    if one_off is None or writing is None or None in asking:
        return []
    months = (writing + (usd or 0) * workload.questions_per_day * DAYS_A_MONTH for usd in asking)
    return [usd * workload.users for usd in accumulate(months, initial=one_off)]


def _bill(meter: _Meter, workload: Workload, totals: Sequence[float]) -> dict[str, Any]:
    run, total = meter.run, totals[workload.months] if totals else None
    questions = workload.users * workload.questions_per_day * DAYS_A_MONTH * workload.months
    correct = questions * (run["accuracy"] or 0)
    return {
        "run_id": run["run_id"],
        "label": run["label"],
        "usd_per_million_written": meter.write(1e6),
        "usd_per_question": meter.question(workload.history_tokens),
        "one_off_usd": totals[0] if totals else None,
        "monthly_usd": totals[1] - totals[0] if totals else None,
        "total_usd": total,
        "usd_per_correct": total / correct if total is not None and correct else None,
        "running_usd": totals[: workload.months + 1],
        "fits": _overflow(meter, workload) is None,
        "extrapolated": list(_extrapolations(meter, workload)),
    }


def _extrapolations(meter: _Meter, workload: Workload) -> Iterator[str]:
    ends = (_history(workload, 0), _history(workload, workload.months))
    if meter.length and (lengths := [each / meter.length for each in ends if each]):
        ratio = max(lengths, key=lambda each: max(each, 1 / each))
        if max(ratio, 1 / ratio) > _UNLIKE_MEASURED:
            yield f"to histories {ratio:.3g} times the measured length"
    calls = (*meter.answering, *meter.writing)
    if others := {name for call in calls if (name := meter.priced_as(call)) != call.model}:
        yield f"to the rates of {', '.join(sorted(others))}"


def _overflow(meter: _Meter, workload: Workload) -> str | None:
    """When a prompt first outgrows its model's window, in words."""
    for month in range(workload.months + 1):
        for call in meter.answering:
            if (prompt := meter.prompt(call, _history(workload, month))) > meter.room(call):
                when = (
                    f"In month {month} the history outgrows"
                    if month
                    else "The history does not fit"
                )
                window = meter.room(call) + call.tokens_out
                return (
                    f"{when} the window of {meter.priced_as(call)}: {prompt:,.0f} tokens against "
                    f"{window:,.0f}. The bill is for the part that fits, and accuracy would fall."
                )
    return None


def _notes(meter: _Meter, workload: Workload) -> Iterator[str]:
    calls = (*meter.answering, *meter.writing)
    if overflow := _overflow(meter, workload):
        yield overflow
    for call in meter.answering:
        prompt = meter.prompt(call, _history(workload, workload.months))
        if prompt > _UNLIKE_MEASURED * call.tokens_in and math.isinf(meter.room(call)):
            model = meter.priced_as(call)
            yield f"Its prompts reach {prompt:,.0f} tokens, and the window of {model} is not known."
    if not meter.visible:
        yield "Its bill is unknown, because no ledger here saw all of its calls."
    elif meter.question(None) is None or meter.write(None) is None:
        yield "Its bill is unknown: a model has no price, or counted no tokens. Give --price."
    elif meter.write(1) is None:
        yield "It was stored without the lengths of its histories. Run it again for its bill."
    elif not any(call.stage == "read" for call in calls):
        yield "It had no model as its reader, so the bill has none."
    if cached := sum(call.cached * call.number for call in meter.answering):
        share = percent(cached / sum(call.tokens_in * call.number for call in meter.answering))
        yield f"{share} of its input came from the provider's cache, which may be rarer in service."


def _overtakes(
    a: tuple[dict[str, Any], list[float]], b: tuple[dict[str, Any], list[float]], workload: Workload
) -> Iterator[dict[str, Any]]:
    """Where the one that has cost more so far becomes the cheaper."""
    gaps = [round(first - second, 9) for first, second in zip(a[1], b[1], strict=True)]
    for month, (before, after) in enumerate(pairwise(gaps)):
        if before and before * after <= 0:
            (cheaper, _), (dearer, _) = (a, b) if before > 0 else (b, a)
            days = (month + before / (before - after)) * DAYS_A_MONTH
            questions = days * workload.questions_per_day
            yield {
                "run_id": cheaper["run_id"],
                "overtakes": dearer["run_id"],
                "days": days,
                "questions_per_user": questions,
                "sentence": f"{cheaper['label']} becomes cheaper than {dearer['label']} after "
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
        Column(
            "usd_per_correct", "$/correct", dollars, f"The bill over {period} ÷ correct answers."
        ),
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
        notes.append(
            "These runs differ in dataset, cases or judge, so their results do not compare."
        )
    return Table(", ".join(filter(None, title)), shown, rows, notes, runs, "\n".join(lead))


def _cheapest(bills: Sequence[Row], period: str) -> list[str]:
    usable = [bill for bill in bills if bill["total_usd"] is not None and bill["fits"]]
    if len({bill["total_usd"] for bill in usable}) < 2:
        return []
    best, *_, worst = sorted(usable, key=lambda bill: bill["total_usd"])
    low, high = best["total_usd"], worst["total_usd"]
    among = " of those that fit and have a known bill" * (len(usable) < len(bills))
    dearest = f"{high / low:,.1f} times as much" if low else dollars(high)
    return [
        f"Over {period}, {best['label']} is the cheapest{among}, at {dollars(low)}. "
        f"{worst['label']} costs {dearest}."
    ]


def bills_chart(forecast: Mapping[str, Any], runs: Sequence[Summary]) -> Chart | None:
    """All that is spent, month by month. None if no bill is known and above 0."""
    pairs = [(run, bill["running_usd"]) for run, bill in zip(runs, forecast["runs"], strict=True)]
    if not any(any(totals) for _, totals in pairs):
        return None
    months = forecast["workload"]["months"]
    lines = [Line(range(months + 1), usd, run["run_id"]) for run, usd in pairs if usd]
    ends = [
        Point(months, usd[-1], marked_label(run), dollars(usd[-1]), run["run_id"])
        for run, usd in pairs
        if usd
    ]
    x = amounts("Months", [0, months], display.amount)
    y = amounts("Spent so far, in dollars", [0, *(end.y for end in ends)], display.amount)
    return labelled(Chart("The bill over time", x, y, ends, lines=lines), ends)
