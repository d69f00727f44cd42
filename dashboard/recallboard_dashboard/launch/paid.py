"""Work that may cost money or use a key. It starts only after its estimate has been on screen."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.launch import Job, dry_run
from recallboard_dashboard.launch.draft import half_a_price, is_model_name, judges_for, not_offered
from recallboard_dashboard.ui import card, folded, footnotes, forms, notice, show, tag
from recallboard_dashboard.ui.address import go, href
from recallboard_dashboard.ui.controls import retrieval_only
from recallboard_dashboard.ui.forms import form, number_text, parse_dollars
from recallboard_runner.llm import DEFAULT_MODEL, STRONG_MODEL
from recallboard_runner.spec import NONE
from recallboard_runner.trust import untrusted
from recallboard_store import browse, display
from recallboard_store.errors import InputError, RecallboardError
from recallboard_store.format.manifest import Manifest
from recallboard_store.formats import markdown_text
from recallboard_store.results import Summary

BUDGET = "Budget, $"
PRICES = {"input": "Price in", "output": "Price out"}
SPENDING = {"max-usd": "Budget", "price": "Price in” and “Price out"}

_MODEL_HELP = (
    f"Choose one, or type a model's name, such as {DEFAULT_MODEL} or ollama/qwen3. Keys and "
    "endpoints come from the environment or .env."
)
_TRUST = "Let it run that code and use my keys"
_WORDED = {"": "The benchmark's keyless one", NONE: "none (retrieval only)"}
_PROBES = 100


class Estimate(NamedTuple):
    """What `recallboard ARGUMENTS --dry-run` said."""

    arguments: Sequence[str]
    problems: list[RecallboardError]
    figures: Mapping[str, Any] = {}

    @property
    def unpriced_models(self) -> list[str]:
        stages = self.figures.get("stages", ())
        return [stage["model"] for stage in stages if stage["usd"] is None and stage["model"]]


def estimate(arguments: Sequence[str], store: Path) -> Estimate:
    try:
        with st.spinner("Estimating"):
            figures = dry_run(arguments, store)
    except RecallboardError as error:
        return Estimate(arguments, [error])
    problems = [RecallboardError.from_data(each) for each in figures["problem_details"]]
    return Estimate(arguments, problems, figures)


def show_estimate(found: Estimate, cap: float | None, controls: Mapping[str, str]) -> None:
    if figures := found.figures:
        usd, enough = figures["usd"], figures["enough_cap_usd"]
        cost = "Cost unknown" if usd is None else f"About {display.dollars(usd)}" if usd else "$0"
        cases = display.count(figures["n"], "case")
        size = tag("div", f"{cases} · {display.count(figures['calls'], 'model call')}")
        notes = forms.in_page_terms(" ".join(figures["notes"]), controls) if usd != 0 else None
        about = notes and folded("About this estimate", notes)
        show(card("Estimate", tag("div", cost, css="number"), size, about))
        if cap is not None and enough is not None and cap < enough:
            stops = "The run may stop at this budget, and can then be resumed."
            notice(f"{stops} {display.dollars(enough)} is enough.", tone="warn")
    for problem in found.problems:
        notice(forms.problem_text(problem, controls), tone="bad")


def cap_flag(cap: float | None) -> str:
    """Always given, since a job has no terminal in which to be asked."""
    return f"--max-usd={number_text(cap) or NONE}"


def model_box(board: Board, label: str, role: str, own: Iterable[str], **looks: Any) -> str:
    """It offers `own`, the usual models, then those that this store's runs have used."""
    used = {run["config"].get(role, "") for run in board.listed if run["origin"] == "measured"}
    models = sorted(name for name in used - {NONE} if is_model_name(name))
    offered = list(dict.fromkeys([*own, DEFAULT_MODEL, STRONG_MODEL, *models]))
    looks |= {"format_func": lambda name: _WORDED.get(name, name), "help": _MODEL_HELP}
    return str(st.selectbox(label, offered, accept_new_options=True, **looks))


def _offer(
    board: Board, title: str, button: str, task: list[str], chosen: Mapping[str, Any], cap: str = ""
) -> None:
    """The end of a form that starts `task`, a command and a run. What is free starts at once."""
    command, run_id = task[:2]
    key = f"{button}_{run_id}"
    state = st.session_state.setdefault(f"offer_{key}", {"shown": None, "unpriced": {}})
    shown: Estimate | None = state["shown"]
    # Even an estimate loads a run's code, so the user's agreement comes before that.
    if named := untrusted(board.store.path, Manifest.load(board.store.path / run_id)):
        notice("This run was not made in this store. It:", tone="warn")
        footnotes(named)
    agreed = bool(named) and st.checkbox(_TRUST, key=f"trust_{key}_{named}")
    about = "For the whole job, with what it has spent already. Empty means no cap."
    budget = st.text_input(BUDGET, cap, key=f"budget_{key}", placeholder="No cap", help=about)
    prices = {model: _price_fields(model, key) for model in state["unpriced"]}
    if shown:
        show_estimate(shown, None, SPENDING)
    ready = shown and not shown.problems
    label = "Start at this estimate" if ready else button
    # The key differs, so that a second press during the estimate cannot accept it unseen.
    if not st.form_submit_button(label, key=f"{key}_{id(shown)}", type="primary"):
        return
    if named and not agreed:
        raise InputError(f"Nothing was started. Read the list, then tick “{_TRUST}”.")
    for role in chosen.keys() & {"judge", "writer"}:
        if not is_model_name(chosen[role]):
            raise not_offered(role)
    task = [*task, *(f"--{flag}={value}" for flag, value in chosen.items()), *_price_flags(prices)]
    leave = [cap_flag(parse_dollars(budget, BUDGET)), *(["--trust"] if agreed else [])]
    if not (ready and state["task"] == task):
        found = estimate([*task, *leave], board.store.path)
        if found.problems or found.figures["usd"] != 0:
            state |= {"shown": found, "task": task}
            state["unpriced"] |= dict.fromkeys(found.unpriced_models)
            st.rerun()
    state["shown"], resumed = None, run_id if command == "resume" else None
    job = board.jobs.start(title, [*task, *leave, "--json"], run_id=resumed)
    go(href("runs", run=run_id) if resumed else href("runs", job=job.id))


def _price_fields(model: str, key: str) -> list[str]:
    with st.container(horizontal=True):
        labels = (f"{label}, {markdown_text(model)}" for label in PRICES.values())
        unit = "$ per million tokens"
        return [st.text_input(each, key=f"{each}_{key}", placeholder=unit) for each in labels]


def _price_flags(typed: Mapping[str, list[str]]) -> Iterator[str]:
    for model, texts in typed.items():
        price = list(map(parse_dollars, texts, PRICES.values()))
        if price.count(None) == 1:
            raise half_a_price(model)
        if None not in price:
            yield f"--price={model}={','.join(map(number_text, price))}"


def resume_form(board: Board, run: Summary, cap: float | None) -> None:
    task = ["resume", run["run_id"]]
    with st.container(width=460), form(f"resume_{run['run_id']}", SPENDING):
        _offer(board, f"Resume {run['label']}", "Resume", task, {}, number_text(cap))


def resume_job_form(board: Board, job: Job) -> None:
    # A job may have come with a copied store, so it gives only what the forms below could.
    given = {flag[2:]: value for flag, _, value in (each.partition("=") for each in job.arguments)}
    chosen = {flag: each for flag, each in given.items() if flag in ("judge", "writer", "sample")}
    task = [*job.arguments[:2], *(each for each in job.arguments if each.startswith("--price="))]
    with st.container(width=460), form(f"resume_{job.id}", SPENDING):
        cap = given.get("max-usd", "").removesuffix(NONE)
        _offer(board, job.title, "Resume it", task, chosen, cap)


def _can_be_judged(board: Board, run: Summary) -> bool:
    answers = run["status"] == "complete" and not retrieval_only(run)
    return board.access.may_change and answers and browse.has_answers(board.store, run["run_id"])


def rejudge_button(board: Board, run: Summary) -> None:
    if not _can_be_judged(board, run):
        return
    task, judges = ["rejudge", run["run_id"]], judges_for(run["benchmark"])
    with st.popover("Rejudge", icon=":material/gavel:"), form(str(task), SPENDING):
        judge = model_box(board, "New judge", "judge", judges, key=f"judge_{task}")
        title = f"Rejudge {run['label']} with {judge}"
        _offer(board, title, "Grade the answers again", task, {"judge": judge})


def probe_button(board: Board, run: Summary) -> None:
    # An import's judge cannot be called. That of a run rejudged from it can.
    if not ((run["origin"] == "measured" or run["parent_run"]) and _can_be_judged(board, run)):
        return
    task, title = ["probe-judge", run["run_id"]], f"Probe the judge of {run['label']}"
    with st.popover("Probe the judge", icon=":material/science:"), form(str(task), SPENDING):
        writer = model_box(board, "Who writes the wrong answers", "writer", ["rules"])
        sample = st.number_input("Probes of each kind", min_value=1, value=_PROBES)
        _offer(board, title, "Start probing", task, {"writer": writer, "sample": sample})
