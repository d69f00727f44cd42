"""The sidebar form: compose a run, see its cost, start it."""

import shlex
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import streamlit as st
from pydantic import BaseModel

from recallboard_dashboard.board import Board
from recallboard_dashboard.launch import paid
from recallboard_dashboard.launch.draft import Draft, Option, judges_for, options_of
from recallboard_dashboard.ui import muted, notice, show, tag
from recallboard_dashboard.ui.address import go, href, showing
from recallboard_dashboard.ui.forms import number_text, parse_dollars, parse_number, reporting
from recallboard_runner.plugins import BENCHMARKS, MEMORIES, READERS
from recallboard_runner.presets import describe_presets
from recallboard_runner.spec import NONE, RunSpec, parse_tags, run_arguments
from recallboard_store.display import setting_text, words
from recallboard_store.errors import InputError
from recallboard_store.format.writer import new_run_id
from recallboard_store.formats import markdown_text

DRAFT = "draft"

_ESTIMATE = "estimate"
_SHOWN_FIRST = ("sample", "max_usd")
# Few need these, so they get a field only when a clone has them.
_RARE = ("timeout", "retries", "bootstrap_resamples", "baseline_ms", "workers", "method_seed")
_TITLES = {"rpm": "Requests a minute", "tpm": "Tokens a minute"}
_HELP = {
    "context_tokens": "Cuts every recall to this many tokens, so that memories compete equally.",
    "batch": "OpenAI's Batch API costs less, may take a day, and gives no latency.",
    "cache": "Reuses a model's earlier reply to the same request, which is free.",
    "split": "Tune on dev, and keep test for the end. The two halves are fixed for a dataset.",
    "history_tokens": "Shortens or lengthens each history to this, and keeps its evidence.",
}


@st.fragment
def show_form(board: Board) -> None:
    show(tag("h2", "New run", css="heading"))
    if not board.access.may_change:
        notice(board.access.refusal)
        return
    draft: Draft = st.session_state.setdefault(DRAFT, Draft())
    controls = _controls(board)
    with reporting(controls):
        _show_choices(board, draft)
        with st.container():
            _show_data_and_prices(board, draft)
        with st.expander("Options", key="form_options", on_change="rerun") as options:
            if options.open:
                _show_settings(draft)
                for role in ("memory", "reader", "judge", "benchmark"):
                    _show_options(draft, role)
    command = st.container()
    # This part stays in sight.
    with st.container(key="launch"), reporting(controls):
        _show_differences(draft)
        spec = draft.spec(may_name_files=board.access.may_name_files)
        command.code(shlex.join(["recallboard", *run_arguments(spec)]), None, wrap_lines=True)
        _show_launch(board, draft, spec)


def _controls(board: Board) -> dict[str, str]:
    fields = ["benchmark", "preset", "memory", "reader", "judge", "name", "categories"]
    fields += [key for key in options_of(RunSpec) if key not in _RARE]
    named = {key.replace("_", "-"): _TITLES.get(key, words(key)) for key in fields}
    named |= {"set": "Options", "tag": "Tags", "download": "Download the dataset"}
    return named | paid.SPENDING | ({"data": "Dataset"} if board.access.may_name_files else {})


def _show_differences(draft: Draft) -> None:
    if draft.left_out:
        notice(
            f"The clone leaves out {', '.join(draft.left_out)}, which only the command line can "
            "set. The run's own command has everything.",
            tone="warn",
        )
    if draft.also_changed:
        notice(f"That also changed: {'; '.join(draft.also_changed)}.")
    if overruled := draft.overruled():
        notice(f"Your choices stay. In the preset, {'; '.join(overruled)}.")


def _field(draft: Draft, key: str, empty: Any = None) -> dict[str, Any]:
    value = draft.effective.get(key)
    value = ", ".join(value) if isinstance(value, list) else value
    return showing(f"form_{key}", empty if value is None else value, partial(draft.choose, key))


def _typed_field(
    draft: Draft, key: str, label: str, text: str, write: Callable[[str], None], **looks: Any
) -> None:
    """What cannot be read stays on show, and keeps the run from starting."""

    def read(typed: str) -> None:
        try:
            write(typed)
            draft.unreadable.pop(key, None)
        except InputError as error:
            draft.unreadable[key] = typed, str(error)

    st.text_input(label, **looks, **showing(key, draft.unreadable.get(key, [text])[0], read))


def _dollar_field(
    draft: Draft, key: str, label: str, usd: float | None, write: Callable[..., None], empty: str
) -> None:
    def read(text: str) -> None:
        write(parse_dollars(text, label))

    _typed_field(draft, key, label, number_text(usd), read, placeholder=empty)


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
    readers = [*READERS.names(), NONE, now["reader"]]
    paid.model_box(board, "Reader", "reader", readers, **_field(draft, "reader"))
    if now["reader"] != NONE:
        judges = ["", *judges_for(now["benchmark"]), now["judge"] or ""]
        paid.model_box(board, "Judge", "judge", judges, **_field(draft, "judge", ""))
    left, right = st.columns(2)
    left.number_input("Sample", 1, value=None, placeholder="All", **_field(draft, "sample"))
    with right:
        write = partial(draft.choose, "max_usd")
        _dollar_field(draft, "form_max_usd", paid.BUDGET, now["max_usd"], write, "No cap")


def _show_data_and_prices(board: Board, draft: Draft) -> None:
    if board.access.may_name_files and draft.effective["benchmark"] != "synthetic":
        about = "A file or folder. By default it is sought in RECALLBOARD_DATA and the downloads."
        st.text_input("Dataset", placeholder="As usual", help=about, **_field(draft, "data", ""))
    _, last = st.session_state.get(_ESTIMATE, (None, None))
    for model in dict.fromkeys([*draft.models(), *(last.unpriced_models if last else ())]):
        show(tag("div", f"Price of {model}, $ per million tokens", css="caption"))
        price = draft.chosen.get("prices", {}).get(model, {})
        for column, (side, label) in zip(st.columns(2), paid.PRICES.items(), strict=True):
            with column:
                key, write = f"form.{side}.{model}", partial(draft.choose_price, model, side)
                _dollar_field(draft, key, label, price.get(side), write, "List price")


def _show_settings(draft: Draft) -> None:
    now = draft.effective
    st.text_input("Name", placeholder="From its settings", **_field(draft, "name", ""))
    st.text_input("Categories", placeholder="The usual ones", **_field(draft, "categories", ""))

    def write_tags(text: str) -> None:
        draft.choose("tags", parse_tags(filter(str.strip, text.split(","))))

    tags = ", ".join(f"{key}={value}" for key, value in now["tags"].items())
    _typed_field(draft, "form_tags", "Tags", tags, write_tags, placeholder="branch=main, team=ml")
    for key, option in options_of(RunSpec).items():
        if key not in _SHOWN_FIRST and (key not in _RARE or key in draft.chosen):
            label, write = _TITLES.get(key, words(key)), partial(draft.choose, key)
            _show_option(draft, f"form_{key}", label, option, now[key], write)


def _show_options(draft: Draft, role: str) -> None:
    """A widget for each option of a component, made from its pydantic model."""
    name, model = draft.components()[role], draft.model(role)
    if not (model and model.model_fields):
        return

    def show_fields(model: type[BaseModel], values: Mapping[str, Any], *parents: str) -> None:
        for key, option in options_of(model).items():
            field, path = model.model_fields[key], (*parents, key)
            default = None if field.is_required() else field.get_default(call_default_factory=True)
            label, value = ".".join(path), values.get(key, default)
            write = partial(draft.choose_option, role, path)
            _show_option(draft, f"form.{role}.{name}.{label}", label, option, value, write)
            if option.group and value is not None:
                show_fields(option.group, _as_table(value), *path)

    show(tag("div", f"{role.capitalize()}: {name}", css="caption"))
    show_fields(model, draft.options(role))
    if others := [key for key in model.model_fields if key not in options_of(model)]:
        show(tag("div", muted(f"Only on the command line: {', '.join(others)}"), css="below"))


def _as_table(value: Any) -> Mapping[str, Any]:
    if isinstance(value, BaseModel):
        return value.model_dump()
    return value if isinstance(value, dict) else {"model": value} if isinstance(value, str) else {}


def _show_option(
    draft: Draft, key: str, label: str, option: Option, value: Any, write: Callable[[Any], None]
) -> None:
    meaning = _HELP.get(key.removeprefix("form_"), option.description)
    about: dict[str, Any] = {"help": markdown_text(meaning) or None}
    typed: dict[str, Any] = about | {"placeholder": "not set"}

    def write_text(chosen: Any) -> None:
        write(None if chosen == "" else chosen)

    def write_number(text: str) -> None:
        write(parse_number(text, label))

    if option.group and option.optional:
        shown = showing(key, value is not None, lambda on: write({} if on else None))
        st.toggle(label, **about, **shown)
    elif isinstance(option.kind, tuple):
        choices = ("", *option.kind) if option.optional else option.kind
        shown = showing(key, value if value in choices else choices[0], write_text)
        st.selectbox(label, choices, format_func=setting_text, **about, **shown)
    elif option.kind is bool:
        st.toggle(label, **about, **showing(key, bool(value), write))
    elif option.kind is int:
        st.number_input(label, value=None, step=1, **typed, **showing(key, value, write))
    elif option.kind is float:
        _typed_field(draft, key, label, number_text(value), write_number, **typed)
    elif option.kind is str:
        st.text_input(label, **typed, **showing(key, value or "", write_text))


def _show_launch(board: Board, draft: Draft, spec: RunSpec) -> None:
    arguments = [*run_arguments(spec), paid.cap_flag(spec.max_usd)]
    name = spec.name or spec.preset or spec.memory
    # The run's id is made with the estimate, so that starting twice names the same run.
    run_id, found = st.session_state.get(_ESTIMATE, (None, None))
    if found and found.arguments == arguments:
        paid.show_estimate(found, spec.max_usd, _controls(board))
        if not found.problems:
            if st.button("Start run", key=f"start_{run_id}", type="primary", width="stretch"):
                title = f"Run {name} on {spec.benchmark}"
                arguments += ["--run-id", run_id, "--json"]
                board.jobs.start(title, arguments, run_id=run_id, original=draft.original)
                del st.session_state[_ESTIMATE]
                go(href("runs", run=run_id))
            return
        lacks_data = any(problem.names("download") for problem in found.problems)
        if lacks_data and st.button("Download the dataset", width="stretch"):
            job = board.jobs.start(f"Download {spec.benchmark}", ["download", spec.benchmark])
            del st.session_state[_ESTIMATE]
            go(href("runs", job=job.id))
    if st.button("Check and estimate", type="primary", width="stretch"):
        st.session_state[_ESTIMATE] = new_run_id(name), paid.estimate(arguments, board.store.path)
        draft.also_changed = []
        st.rerun()
