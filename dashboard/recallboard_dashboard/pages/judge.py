"""How far a run's judge can be trusted."""

from dataclasses import replace
from functools import partial

import pandas as pd

from recallboard_dashboard import ui
from recallboard_dashboard.board import Board
from recallboard_dashboard.launch import paid
from recallboard_dashboard.pages import case, cases, labels, published
from recallboard_dashboard.ui import address, controls, notice, show
from recallboard_dashboard.ui.address import here
from recallboard_dashboard.ui.charts import show_chart
from recallboard_dashboard.ui.controls import case_address, link, retrieval_only
from recallboard_dashboard.ui.tables import show_table
from recallboard_store import browse, display
from recallboard_store.charts import judge_errors_chart
from recallboard_store.display import judge_name
from recallboard_store.figures import FIGURES, Column, Row, interval
from recallboard_store.results import Agreement, Summary
from recallboard_store.tables import Table
from recallboard_store.tables.details import judge_errors_table

_PAGE_SIZE = 10
_RATES = {"fpr": "Wrong answers accepted", "fnr": "Right answers rejected"}
_ACCEPTED_BY = {
    "both": "Both accept",
    "only_a": "Only this",
    "only_b": "Only the other",
    "neither": "Neither",
}


def show_page(board: Board) -> None:
    ui.page_heading("Judge", "A score is only as good as the judge that gave it.")
    options = controls.run_options(board, controls.linked_runs(board))
    judged = {each: name for each, name in options.items() if not retrieval_only(board.runs[each])}
    if not judged:
        notice("No run here has a judge: retrieval-only runs are scored by recall.")
        return
    default = controls.usual_run(board.runs[each] for each in judged)
    resets = ("other", "kind", "category")
    run = board.runs[controls.choice("Run", "run", judged, default=default, resets=resets)]
    board.focus = [run["run_id"]]
    titles = {"probes": "Error rates", "agreement": "Agreement", "label": "Blind labelling"}
    match controls.tabs("tab", titles, controls.PAGE, *resets):
        case "probes":
            _show_probes(board, run)
            paid.probe_button(board, run)
        case "agreement":
            _show_agreement(board, run)
            paid.rejudge_button(board, run)
        case "label" if browse.has_answers(board.store, run["run_id"]):
            labels.show_queue(board, run)
        case "label":
            notice("This run holds no answers to label.")
            published.offer_text(board, run)


def _show_probes(board: Board, run: Summary) -> None:
    judge, audit = judge_name(run["judge_id"]), run["judge_audit"]
    if not audit:
        notice(
            f"This judge, {judge}, has not been probed on {run['benchmark']}. A probe gives it "
            "answers that are known to be wrong, and counts how many it accepts."
        )
        return

    def rate(key: str) -> str:
        found = audit[key]
        counts = f"{found['misjudged']:,} of {found['n']:,} · {display.percent_range(found['ci'])}"
        below, meaning = counts if found["n"] else "not probed", FIGURES[f"judge_{key}"].help
        return ui.figure(_RATES[key], display.percent(found["rate"]), below, meaning)

    def its_probes(row: Row) -> str | None:
        category = row.get("category") if row.get("category") in audit["by_category"] else None
        known = row["kind"] in audit["by_kind"]
        return here(kind=row["kind"], category=category, page=None) if known else None

    ui.heading(f"{judge} on {run['benchmark']}")
    show(ui.grid(*map(rate, _RATES)))
    show_chart(board, judge_errors_chart(audit), "judge-errors", link=its_probes)
    _show_misjudged(board, board.store.probes(run["run_id"]))
    rates = judge_errors_table(audit, by_category=True)
    links = {"rate": its_probes}
    show_table(board, rates, "Error rates", links=links, page_size=_PAGE_SIZE, page="rates")


def _show_misjudged(board: Board, probes: pd.DataFrame) -> None:
    # Probes of wording and minimal pairs have kinds such as "pair: order", and rates of their own.
    probes = probes[~probes["kind"].astype(str).str.contains(": ")]
    chosen = {name: address.one_of(name, set(probes[name])) for name in ("kind", "category")}
    for name, value in chosen.items():
        probes = probes[probes[name] == value] if value else probes
    rejections = bool(chosen["kind"] and probes["known_right"].all())
    wrongly = (probes["accepted"] != rejections).fillna(False)
    misjudged = probes[(probes["known_right"] == rejections) & wrongly]
    noun, verb = ("right answer", "rejected") if rejections else ("wrong answer", "accepted")
    if only := ", ".join(filter(None, chosen.values())):
        everything = here(kind=None, category=None, page=None)
        notice(f"Only {only}. ", link(everything, "Show all", css="stay"))
    shown = [
        case.QUESTION,
        Column("gold"),
        Column("answer", noun.capitalize()),
        Column("kind"),
        Column("judge_reply", "Judge's reply"),
    ]
    title = f"{display.count(len(misjudged), noun)} that it {verb}"
    show_table(board, Table(title, shown, misjudged), "Misjudged probes", page_size=_PAGE_SIZE)


def _show_agreement(board: Board, run: Summary) -> None:
    """Runs that rejudging links to this one hold its answers. Others only may."""
    family = {run["run_id"], run["parent_run"]} - {None}
    others = [
        other
        for other in browse.own_first(board.listed)
        if other["benchmark"] == run["benchmark"] and not retrieval_only(other)
        if other["run_id"] != run["run_id"]
    ]
    related = [each for each in others if family & {each["run_id"], each["parent_run"]}]
    unlike = [each for each in others if each["judge_id"] != run["judge_id"] or not run["judge_id"]]
    linked = [board.runs[each] for each in controls.linked_runs(board, "other")]
    options = {} if related else {"": "Choose a run with the same answers"}
    for other in (*related, *unlike, *linked):
        options[other["run_id"]] = f"{other['label']} · judge {judge_name(other['judge_id'])}"
    if not (any(options) and (other_id := controls.choice("Against", "other", options))):
        notice("No other judge has graded this run's answers.")
        return
    found = board.store.agreement(run["run_id"], other_id)
    show_table(board, _agreement_table(found, [run, board.runs[other_id]]), "Agreement")
    if found["disputed"]:
        rows = browse.find_cases(board.store, [run["run_id"]])
        disputed = rows[rows["case_id"].isin(found["disputed"])].drop_duplicates("case_id")
        disputed = published.with_questions(board, disputed)
        title = display.count(len(disputed), "disputed case")
        opens = partial(case_address, disputed=other_id)
        lead = "Each outcome is that of this run's judge."
        cases.show_cases(board, title, "Disputed cases", disputed, opens, lead)


def _agreement_table(found: Agreement, runs: list[Summary]) -> Table:
    own, other = judge_name(found["a"]["judge_id"]), judge_name(found["b"]["judge_id"])
    parts = {"All categories": found, **found["by_category"]}
    kappa_range = interval("kappa_ci", write=lambda bounds: "{:.2f} to {:.2f}".format(*bounds))
    shown = [
        Column("category"),
        Column("agreement", write=display.percent, help="The share with the same verdict."),
        replace(FIGURES["kappa"], below=kappa_range),
        *(Column(key, title, display.whole) for key, title in _ACCEPTED_BY.items()),
    ]
    answers = display.count(found["n"], "answer") + (" that both graded" if found["notes"] else "")
    title = f"The judges agree on {display.percent(found['agreement'])} of {answers}"
    rows = [{**part, "category": name} for name, part in parts.items()]
    lead = f"This run's judge is {own}; the other is {other}."
    return Table(title, shown, rows, found["notes"], runs, lead)
