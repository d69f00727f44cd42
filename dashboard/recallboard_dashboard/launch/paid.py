"""Work that may cost money or use a key. It starts only after its estimate has been on screen."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.launch import Job, dry_run, task_of
from recallboard_dashboard.launch.draft import is_model_name, judges_for
from recallboard_dashboard.ui import card, folded, footnotes, notice, show, tag
from recallboard_dashboard.ui.address import go, href
from recallboard_dashboard.ui.controls import retrieval_only
from recallboard_dashboard.ui.forms import (
    Controls,
    form,
    in_page_terms,
    number_text,
    parse_dollars,
    problem_text,
)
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
MODEL_HELP = (
    f"Choose one, or type a model's name, such as {DEFAULT_MODEL} or ollama/qwen3. Keys and "
    "endpoints come from the environment or .env."
)

_TRUST = "Let it run that code and use my keys"
_RULES = "rules"
_PROBES = 100


@dataclass(frozen=True)
class Estimate:
    """What `recallboard ARGUMENTS --dry-run` said."""

    arguments: Sequence[str]
    problems: list[RecallboardError]
    figures: dict[str, Any] = field(default_factory=dict)

    @property
    def unpriced_models(self) -> list[str]:
        stages = self.figures.get("stages", ())
        return [stage["model"] for stage in stages if stage["usd"] is None and stage["model"]]

    @property
    def is_free(self) -> bool:
        return not self.problems and self.figures["usd"] == 0


def estimate(arguments: Sequence[str], store: Path) -> Estimate:
    try:
        with st.spinner("Estimating"):
            figures = dry_run(arguments, store)
    except RecallboardError as error:
        return Estimate(arguments, [error])
    problems = [RecallboardError.from_data(each) for each in figures["problem_details"]]
    return Estimate(arguments, problems, figures)


def show_estimate(found: Estimate, cap: float | None, controls: Controls) -> None:
    if figures := found.figures:
        usd, enough = figures["usd"], figures["enough_cap_usd"]
        cost = "Cost unknown" if usd is None else f"About {display.dollars(usd)}" if usd else "$0"
        cases = display.count(figures["n"], "case")
        size = tag("div", f"{cases} · {display.count(figures['calls'], 'model call')}")
        notes = in_page_terms(" ".join(figures["notes"]), controls) if usd != 0 else None
        about = notes and folded("About this estimate", notes)
        show(card("Estimate", tag("div", cost, css="number"), size, about))
        if cap is not None and enough is not None and cap < enough:
            notice(
                "The run may stop at this budget, and can then be resumed. "
                f"{display.dollars(enough)} is enough.",
                tone="warn",
            )
    for problem in found.problems:
        notice(problem_text(problem, controls), tone="bad")


def cap_flag(cap: float | None) -> str:
    """Always given, since a job has no terminal in which to be asked."""
    return f"--max-usd={number_text(cap) or NONE}"


def model_choices(board: Board, role: str, own: Iterable[str]) -> list[str]:
    """`own`, the usual models, then those that this store's runs have used."""
    used = {run["config"].get(role, "") for run in board.listed if run["origin"] == "measured"}
    models = sorted(name for name in used - {NONE} if is_model_name(name))
    return list(dict.fromkeys([*own, DEFAULT_MODEL, STRONG_MODEL, *models]))


def _offer(
    board: Board,
    run_id: str,
    button: str,
    arguments: Callable[[], list[str]],
    *,
    title: str,
    cap: float | None = None,
) -> None:
    """The end of a form that starts a command on a stored run. What is free starts at once."""
    key = f"{button}_{run_id}"
    shown: Estimate | None = st.session_state.get(f"estimate_{key}")
    trust_flags = _ask_for_trust(board, run_id, key)
    about = "For the whole job, with what it has spent already. Empty means no cap."
    budget = st.text_input(
        BUDGET, number_text(cap), key=f"budget_{key}", placeholder="No cap", help=about
    )
    unpriced = st.session_state.setdefault(f"unpriced_{key}", [])
    price_flags = _ask_for_prices(unpriced, key)
    if shown:
        show_estimate(shown, None, SPENDING)
    ready = shown is not None and not shown.problems
    # The key differs, so that a second press during the estimate cannot accept it unseen.
    if not st.form_submit_button(
        "Start at this estimate" if ready else button, key=f"{key}_{id(shown)}", type="primary"
    ):
        return
    limit = cap_flag(parse_dollars(budget, BUDGET))
    wanted = [*arguments(), *trust_flags(), *price_flags()]
    if not (shown and ready and task_of(shown.arguments) == task_of(wanted)):
        found = estimate([*wanted, limit], board.store.path)
        if not found.is_free:
            st.session_state[f"estimate_{key}"] = found
            unpriced += [model for model in found.unpriced_models if model not in unpriced]
            st.rerun()
    st.session_state.pop(f"estimate_{key}", None)
    resumed = run_id if wanted[0] == "resume" else None
    job = board.jobs.start(title, [*wanted, limit, "--json"], run_id=resumed)
    go(href("runs", run=run_id) if resumed else href("runs", job=job.id))


def _ask_for_trust(board: Board, run_id: str, key: str) -> Callable[[], list[str]]:
    """Even an estimate loads a run's code, so this comes first."""
    named = untrusted(board.store.path, Manifest.load(board.store.path / run_id))
    agreed = False
    if named:
        notice("This run was not made in this store. It:", tone="warn")
        footnotes(named)
        # The key holds what is named, so that a tick cannot outlive a change of the manifest.
        agreed = st.checkbox(_TRUST, key=f"trust_{key}_{named}")

    def flags() -> list[str]:
        if named and not agreed:
            raise InputError(f"Nothing was started. Read the list, then tick “{_TRUST}”.")
        return ["--trust"] * agreed

    return flags


def _ask_for_prices(models: Sequence[str], key: str) -> Callable[[], list[str]]:
    typed = {}
    for model in models:
        with st.container(horizontal=True):
            typed[model] = [
                st.text_input(
                    f"{label}, {markdown_text(model)}",
                    key=f"{side}_{key}_{model}",
                    placeholder="$ per million tokens",
                )
                for side, label in PRICES.items()
            ]

    def flags() -> list[str]:
        given = []
        for model, texts in typed.items():
            price = list(map(parse_dollars, texts, PRICES.values()))
            if price.count(None) == 1:
                raise InputError(f"Give both prices of {model}, in and out. Either may be 0.")
            if None not in price:
                given.append(f"--price={model}={','.join(map(number_text, price))}")
        return given

    return flags


def _model_flag(flag: str, name: str) -> str:
    if not is_model_name(name):
        raise InputError(
            f"The {flag} must be a listed choice or a model's name. Python files and addresses go "
            "on the command line, and keys in the environment or .env."
        )
    return f"--{flag}={name}"


def _can_be_judged(board: Board, run: Summary) -> bool:
    answers = run["status"] == "complete" and not retrieval_only(run)
    return board.access.may_change and answers and browse.has_answers(board.store, run["run_id"])


def resume_form(board: Board, run: Summary, cap: float | None) -> None:
    run_id, title = run["run_id"], f"Resume {run['label']}"
    with st.container(width=460), form(f"resume_{run_id}", SPENDING):
        _offer(board, run_id, "Resume", lambda: ["resume", run_id], title=title, cap=cap)


def resume_job_form(board: Board, job: Job) -> None:
    """A rejudging or a probe goes on from its journal when the same command is given again."""
    run_id, task = job.arguments[1], task_of(job.arguments)
    if run_id in board.runs:
        with st.container(width=460), form(f"resume_{job.id}", SPENDING):
            _offer(board, run_id, "Resume it", lambda: task, title=job.title, cap=job.cap)


def rejudge_button(board: Board, run: Summary) -> None:
    if not _can_be_judged(board, run):
        return
    run_id = run["run_id"]
    with st.popover("Rejudge", icon=":material/gavel:"), form(f"rejudge_{run_id}", SPENDING):
        judges = model_choices(board, "judge", judges_for(run["benchmark"]))
        judge = st.selectbox(
            "New judge", judges, key=f"judge_{run_id}", accept_new_options=True, help=MODEL_HELP
        )
        _offer(
            board,
            run_id,
            "Grade the answers again",
            lambda: ["rejudge", run_id, _model_flag("judge", judge)],
            title=f"Rejudge {run['label']} with {judge}",
        )


def can_be_probed(board: Board, run: Summary) -> bool:
    """An import's judge cannot be called. That of a run rejudged from it can."""
    return _can_be_judged(board, run) and (run["origin"] == "measured" or bool(run["parent_run"]))


def probe_button(board: Board, run: Summary) -> None:
    if not can_be_probed(board, run):
        return
    run_id = run["run_id"]
    with (
        st.popover("Probe the judge", icon=":material/science:"),
        form(f"probe_{run_id}", SPENDING),
    ):
        writer = st.selectbox(
            "Who writes the wrong answers",
            model_choices(board, "writer", [_RULES]),
            format_func=lambda name: "rules (no key needed)" if name == _RULES else name,
            accept_new_options=True,
            help=MODEL_HELP,
        )
        sample = st.number_input("Probes of each kind", min_value=1, value=_PROBES)
        _offer(
            board,
            run_id,
            "Start probing",
            lambda: ["probe-judge", run_id, _model_flag("writer", writer), f"--sample={sample}"],
            title=f"Probe the judge of {run['label']}",
        )
