"""Asks the command line what a run would cost or an import would read, and what would stop it."""

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import streamlit as st
from pydantic import BaseModel

from recallboard_dashboard.board import Board
from recallboard_dashboard.glossary import setting_text, words
from recallboard_dashboard.launch.draft import (
    BUDGET_FIELD,
    Draft,
    Option,
    component,
    is_model_name,
    judges_for,
    options_of,
)
from recallboard_dashboard.launch.jobs import RECALLBOARD, environment, read_error, readable
from recallboard_dashboard.launch.spending import BUDGET, PRICES
from recallboard_dashboard.ui.address import go, href, showing
from recallboard_dashboard.ui.forms import number_text, parse_number, reporting
from recallboard_dashboard.ui.markup import card, folded, join, muted, notice, show, tag
from recallboard_dashboard.ui.problems import in_page_terms, problem_text
from recallboard_runner.plugins.registry import BENCHMARKS, MEMORIES, READERS
from recallboard_runner.presets import describe_presets
from recallboard_runner.spec import NONE, ROLES, RunSpec, run_arguments, run_command
from recallboard_store import display
from recallboard_store.errors import InputError, RecallboardError
from recallboard_store.export.markup import markdown_text
from recallboard_store.format.writer import new_run_id

_TIMEOUT_SECONDS = 900


@dataclass(frozen=True)
class Review:
    spec: RunSpec
    # Made here and not at the start, so that starting twice names the same run.
    run_id: str
    problems: list[RecallboardError]
    estimate: dict[str, Any] = field(default_factory=dict)

    @property
    def needs_download(self) -> bool:
        return any(problem.names("download") for problem in self.problems)

    @property
    def unpriced_models(self) -> list[str]:
        return [stage["model"] for stage in self.estimate.get("stages", ()) if stage["usd"] is None]


def review(spec: RunSpec, store: Path) -> Review:
    run_id = new_run_id(spec.name or spec.preset or spec.memory)
    try:
        estimate = dry_run(run_arguments(spec), store)
    except RecallboardError as error:
        return Review(spec, run_id, [error])
    problems = [RecallboardError.from_data(each) for each in estimate["problem_details"]]
    return Review(spec, run_id, problems, estimate)


def dry_run(arguments: Sequence[str], store: Path) -> dict[str, Any]:
    """What `recallboard ARGUMENTS --dry-run` says. Nothing is downloaded."""
    with tempfile.TemporaryDirectory() as folder:
        error_file = Path(folder, "error.json")
        try:
            done = subprocess.run(
                [*RECALLBOARD, *arguments, "--dry-run", "--json"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                env=environment(store, error_file) | {"RECALLBOARD_OFFLINE": "1"},
                timeout=_TIMEOUT_SECONDS,
            )
            return dict(json.loads(done.stdout))
        except subprocess.TimeoutExpired:
            raise RecallboardError("The check took too long. Try it in a terminal.") from None
        except ValueError:
            last_line = readable(done.stderr).rpartition("\n")[2] or "The check failed."
            raise read_error(error_file) or RecallboardError(last_line) from None


def decimal_field(
    draft: Draft,
    key: str,
    label: str,
    value: float | None,
    write: Callable[[float | None], None],
    **looks: Any,
) -> None:
    """What is not a number stays on show, and keeps the run from starting."""

    def read(text: str) -> None:
        try:
            write(parse_number(text, label))
            draft.unreadable.pop(key, None)
        except InputError as error:
            draft.unreadable[key] = text, str(error)

    text, _ = draft.unreadable.get(key, (number_text(value), ""))
    st.text_input(label, **looks, **showing(key, text, read))


def show_options(draft: Draft, role: str) -> None:
    name = draft.components()[role]
    model = getattr(component(role, name), "Options", None)
    if not (model and model.model_fields):
        return
    show(tag("div", f"{role.capitalize()}: {name}", css="caption"))
    try:
        values = draft.options(role)
    except InputError:
        # The estimate names the mistake. Here the fields must stay, so that it can be mended.
        values = draft.effective[f"{role}_options"]
    _show_fields(draft, role, (), model, values)
    if others := [key for key in model.model_fields if key not in options_of(model)]:
        show(tag("div", muted(f"Only on the command line: {', '.join(others)}"), css="below"))


def _show_fields(
    draft: Draft,
    role: str,
    parents: tuple[str, ...],
    model: type[BaseModel],
    values: Mapping[str, Any],
) -> None:
    for key, option in options_of(model).items():
        field = model.model_fields[key]
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        value = values.get(key, default)
        _show_field(draft, role, (*parents, key), option, value)
        if option.group and value is not None:
            _show_fields(draft, role, (*parents, key), option.group, _as_table(value))


def _as_table(value: Any) -> Mapping[str, Any]:
    if isinstance(value, BaseModel):
        return value.model_dump()
    return value if isinstance(value, dict) else {"model": value} if isinstance(value, str) else {}


def _show_field(draft: Draft, role: str, path: tuple[str, ...], option: Option, value: Any) -> None:
    label = ".".join(path)
    name = f"form_{role}.{draft.components()[role]}.{label}"
    about: dict[str, Any] = {"help": option.description and markdown_text(option.description)}

    def write(chosen: Any) -> None:
        draft.choose_option(role, path, None if chosen == "" else chosen)

    match option.kind:
        case "group" if option.optional:
            st.toggle(
                label,
                **about,
                **showing(name, value is not None, lambda on: write({} if on else None)),
            )
        case "switch":
            st.toggle(label, **about, **showing(name, bool(value), write))
        case "choice":
            choices = [*[""] * option.optional, *option.choices]
            shown = showing(name, value if value in choices else choices[0], write)
            st.selectbox(label, choices, format_func=setting_text, **about, **shown)
        case "whole":
            st.number_input(
                label,
                value=None,
                step=1,
                placeholder="not set",
                **about,
                **showing(name, value, write),
            )
        case "number":
            decimal_field(draft, name, label, value, write, placeholder="not set", **about)
        case "name":
            st.text_input(
                label, placeholder="not set", **about, **showing(name, value or "", write)
            )


DRAFT = "draft"
MODEL_HELP = (
    "Choose one, or type a model's name, such as gpt-4o-mini or ollama/qwen3. Keys and endpoints "
    "come from the environment or .env."
)

_REVIEW = "review"
_USUAL_MODELS = ("gpt-4o-mini", "gpt-4o", "gpt-5-mini")


def model_choices(board: Board, role: str, own: Iterable[str]) -> list[str]:
    """`own`, then the models that this store's runs have used, then some usual ones."""
    used = {run["config"].get(role, "") for run in board.listed if run["origin"] == "measured"}
    models = sorted(name for name in used - {NONE} if is_model_name(name))
    return list(dict.fromkeys([*own, *models, *_USUAL_MODELS]))


def show_form(board: Board) -> None:
    show(tag("h2", "New run", css="heading"))
    if board.access.may_change:
        _show_form(board)
    else:
        notice(board.access.refusal)


@st.fragment
def _show_form(board: Board) -> None:
    draft: Draft = st.session_state.setdefault(DRAFT, Draft())
    with st.container():
        if draft.left_out:
            notice(
                f"The clone leaves out {', '.join(draft.left_out)}, which only the command line "
                "can set. The run's own command has everything.",
                tone="warn",
            )
        if draft.dropped:
            notice(f"Dropped, as they no longer apply: {', '.join(draft.dropped)}.", tone="warn")
    with reporting():
        _show_choices(board, draft)
        with st.container():
            _show_data_and_prices(board, draft)
        with st.expander("Options", key="form_options", on_change="rerun") as options:
            if options.open:
                _show_options(draft)
    command = st.container()
    with st.container(key="launch"), reporting():
        spec = draft.spec(may_name_files=board.access.may_name_files)
        command.code(run_command(spec), language=None, wrap_lines=True)
        _show_launch(board, spec)


def _field(draft: Draft, key: str, empty: Any = None) -> dict[str, Any]:
    value = draft.effective.get(key)
    value = ", ".join(value) if isinstance(value, list) else value
    return showing(f"form_{key}", empty if value is None else value, partial(draft.choose, key))


def _show_choices(board: Board, draft: Draft) -> None:
    now, presets = draft.effective, describe_presets()
    about = markdown_text(BENCHMARKS.describe(now["benchmark"]))
    st.selectbox("Benchmark", BENCHMARKS.names(), help=about, **_field(draft, "benchmark"))
    st.selectbox(
        "Preset",
        ["", *presets],
        format_func=lambda name: name or "No preset",
        help=markdown_text(presets.get(now["preset"], "A shipped configuration to start from.")),
        **_field(draft, "preset", ""),
    )
    about = markdown_text(MEMORIES.describe(now["memory"]))
    st.selectbox("Memory", MEMORIES.names(), help=about, **_field(draft, "memory"))
    st.selectbox(
        "Reader",
        model_choices(board, "reader", [*READERS.names(), NONE, now["reader"]]),
        format_func=lambda name: "none (retrieval only)" if name == NONE else name,
        accept_new_options=True,
        help=MODEL_HELP,
        **_field(draft, "reader"),
    )
    if now["reader"] != NONE:
        st.selectbox(
            "Judge",
            model_choices(board, "judge", ["", *judges_for(now["benchmark"]), now["judge"] or ""]),
            format_func=lambda name: name or "The benchmark's keyless one",
            accept_new_options=True,
            help=MODEL_HELP,
            **_field(draft, "judge", ""),
        )
    elif "judge" in draft.chosen:
        draft.choose("judge", None)
    left, right = st.columns(2)
    left.number_input(
        "Sample", min_value=1, value=None, placeholder="All", **_field(draft, "sample")
    )
    with right:
        write = partial(draft.choose, "max_usd")
        decimal_field(draft, BUDGET_FIELD, BUDGET, now["max_usd"], write, placeholder="No cap")


def _show_data_and_prices(board: Board, draft: Draft) -> None:
    if board.access.may_name_files and draft.effective["benchmark"] != "synthetic":
        about = (
            "A file or folder. By default it is looked for in RECALLBOARD_DATA and the downloads."
        )
        st.text_input(
            "Dataset", placeholder="The usual one", help=about, **_field(draft, "data", "")
        )
    reviewed: Review | None = st.session_state.get(_REVIEW)
    for model in dict.fromkeys([*draft.models(), *(reviewed.unpriced_models if reviewed else ())]):
        show(tag("div", f"Price of {model}, $ per million tokens", css="caption"))
        price = draft.chosen.get("prices", {}).get(model, {})
        for column, (side, label) in zip(st.columns(2), PRICES.items(), strict=True):
            with column:
                key, write = f"form_{side}_{model}", partial(draft.choose_price, model, side)
                decimal_field(draft, key, label, price.get(side), write, placeholder="List price")


def _show_options(draft: Draft) -> None:
    st.text_input(
        "Name", max_chars=200, placeholder="From its settings", **_field(draft, "name", "")
    )
    st.text_input("Categories", placeholder="The usual ones", **_field(draft, "categories", ""))
    for key, least in (("top_k", 1), ("seed", 0), ("repeat", 1)):
        st.number_input(words(key), min_value=least, step=1, **_field(draft, key))
    st.number_input(
        "Context tokens",
        min_value=1,
        value=None,
        step=100,
        placeholder="No limit",
        help="Cuts every recall to this many tokens, so that memories compete on an equal budget.",
        **_field(draft, "context_tokens"),
    )
    about = "OpenAI's Batch API costs half as much, may take a day, and gives no latency."
    st.toggle("Batch", help=about, **_field(draft, "batch"))
    for role in ("memory", *(each for each in ROLES if each != "memory")):
        show_options(draft, role)


def _show_launch(board: Board, spec: RunSpec) -> None:
    reviewed: Review | None = st.session_state.get(_REVIEW)
    if reviewed and reviewed.spec != spec:
        reviewed = None
    if reviewed:
        _show_review(reviewed)
    if reviewed and not reviewed.problems:
        if st.button("Start run", type="primary", icon=":material/play_arrow:", width="stretch"):
            arguments = [*run_arguments(spec), "--run-id", reviewed.run_id, "--json"]
            title = f"Run {spec.name or spec.preset or spec.memory} on {spec.benchmark}"
            board.jobs.start(title, arguments, run_id=reviewed.run_id, token=reviewed.run_id)
            del st.session_state[_REVIEW]
            go(href("runs", run=reviewed.run_id))
        return
    if reviewed and reviewed.needs_download and st.button("Download the dataset", width="stretch"):
        job = board.jobs.start(f"Download {spec.benchmark}", ["download", spec.benchmark])
        del st.session_state[_REVIEW]
        go(href("runs", job=job.id))
    if st.button("Check and estimate", type="primary", width="stretch"):
        with st.spinner("Reading the dataset"):
            st.session_state[_REVIEW] = review(spec, board.store.path)
        st.rerun()


def _show_review(reviewed: Review) -> None:
    if estimate := reviewed.estimate:
        usd, cap = estimate["usd"], reviewed.spec.max_usd
        cost = "Cost unknown" if usd is None else f"About {display.dollars(usd)}" if usd else "$0"
        size = [
            display.count(estimate["n"], "case"),
            display.count(estimate["calls"], "model call"),
        ]
        notes = in_page_terms(" ".join(estimate["notes"])) if usd != 0 else None
        about = tag("div", join(size, " · ")), notes and folded("About this estimate", notes)
        show(card("Estimate", tag("div", cost, css="number"), *about))
        enough = estimate["enough_cap_usd"]
        if cap is not None and enough is not None and cap < enough:
            notice(
                "The run may stop at this budget, and can then be resumed. "
                f"{display.dollars(enough)} is enough.",
                tone="warn",
            )
    for problem in reviewed.problems:
        notice(problem_text(problem), tone="bad")
