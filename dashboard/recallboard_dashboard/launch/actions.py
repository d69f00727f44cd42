"""Buttons that probe a run's judge, or grade its answers with another."""

import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.glossary import retrieval_only
from recallboard_dashboard.launch.draft import is_model, judges_for, require_model_name
from recallboard_dashboard.launch.form import MODEL_HELP, model_choices
from recallboard_dashboard.launch.spending import spending_fields
from recallboard_dashboard.ui.address import go, href
from recallboard_dashboard.ui.forms import form, submitted
from recallboard_dashboard.ui.markup import card, grid, heading, join, notice, show, tag
from recallboard_dashboard.ui.parts import link
from recallboard_dashboard.ui.problems import in_page_terms
from recallboard_store import display
from recallboard_store.results import Summary

_RULES = "rules"
_PROBES = 100


def _possible(board: Board, run: Summary) -> bool:
    return board.access.may_change and run["status"] == "complete" and not retrieval_only(run)


def rejudge_button(board: Board, run: Summary) -> None:
    if not _possible(board, run):
        return
    with st.popover("Rejudge", icon=":material/gavel:"), form("rejudge"):
        judges = model_choices(board, "judge", judges_for(run["benchmark"]))
        judge = st.selectbox("New judge", judges, accept_new_options=True, help=MODEL_HELP)
        spending = spending_fields("rejudge", "judge")
        if submitted("Grade the answers again"):
            flags = ["--judge", require_model_name("judge", judge), *spending.flags(judge=judge)]
            title = f"Rejudge {run['label']} with {judge}"
            job = board.jobs.start(title, ["rejudge", run["run_id"], *flags, "--json"])
            go(href("runs", job=job.id))


def probe_button(board: Board, run: Summary) -> None:
    # An import's judge cannot be called; its rejudged child's can.
    if not _possible(board, run) or (run["origin"] == "imported" and not run["parent_run"]):
        return
    with st.popover("Probe the judge", icon=":material/science:"), form("probe"):
        writer = st.selectbox(
            "Who writes the wrong answers",
            model_choices(board, "writer", [_RULES]),
            format_func=lambda name: "rules (no key needed)" if name == _RULES else name,
            accept_new_options=True,
            help=MODEL_HELP,
        )
        sample = st.number_input("Probes of each kind", min_value=1, value=_PROBES)
        judge = str(run["config"].get("judge"))
        spending = spending_fields("probe", "writer", *[judge] * is_model("judge", judge))
        if submitted("Start probing"):
            flags = ["--writer", require_model_name("writer", writer), "--sample", str(sample)]
            arguments = ["probe-judge", run["run_id"], *flags, *spending.flags(writer=writer)]
            job = board.jobs.start(f"Probe the judge of {run['label']}", [*arguments, "--json"])
            go(href("runs", job=job.id))


def show_findings(run: Summary) -> None:
    if not run["findings"]:
        return
    heading("Audit findings", "Facts about the stored cases that bear on the score.")
    cards = []
    for each in run["findings"]:
        cases = href("cases", run=run["run_id"], finding=each["kind"])
        # Missing cases are not in the run, so there is nothing to open.
        opens = each["count"] and each["kind"] != "missing_cases"
        way_in = link(cases, f"Open {display.count(each['count'], 'case')}") if opens else None
        text = join([in_page_terms(each["text"]), way_in], " ")
        cards.append(
            card(each["title"], tag("p", text), tone="warn" if each["serious"] else "plain")
        )
    show(grid(*cards, css="list"))


def lacks_text(run: Summary) -> bool:
    """The catalogue ships verdicts and no text, which belongs to the publishers."""
    return run["published"] is not None and not run["published"].get("has_text")


def offer_originals(board: Board, run: Summary) -> None:
    if not lacks_text(run):
        return
    notice("This published run holds verdicts only. Its questions and answers are at its source.")
    if board.access.may_change and st.button("Fetch the originals", icon=":material/download:"):
        go(href("runs", job=board.jobs.start("Fetch the published originals", ["catalogue"]).id))
