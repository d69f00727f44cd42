"""The Judge page."""

from typing import Any

import pandas as pd
import streamlit as st

from recallboard_dashboard.board import Board
from recallboard_dashboard.charts.canvas import show_chart
from recallboard_dashboard.charts.estimates import Estimate, interval_plot
from recallboard_dashboard.glossary import (
    BAD_KEY_HELP,
    HELP,
    LABEL_FILTERS,
    LABELS,
    judge_name,
    retrieval_only,
    shortened,
    words,
)
from recallboard_dashboard.launch import actions
from recallboard_dashboard.launch.actions import lacks_text, offer_originals
from recallboard_dashboard.palette import ACCENT, WARM, Mark
from recallboard_dashboard.ui import address, controls
from recallboard_dashboard.ui.address import here, href
from recallboard_dashboard.ui.forms import reporting
from recallboard_dashboard.ui.markup import (
    badge,
    card,
    figure,
    footnotes,
    grid,
    heading,
    join,
    muted,
    notice,
    page_heading,
    prose,
    show,
    stacked,
    tag,
)
from recallboard_dashboard.ui.parts import case_address, link, outcome_badge
from recallboard_dashboard.ui.problems import problem_text
from recallboard_dashboard.ui.table import (
    Column,
    Row,
    chart_menu,
    exportable_heading,
    plain_rows,
    show_table,
)
from recallboard_store import browse, display
from recallboard_store.audit.labels import MIN_LABELS, Change, last_blind_label, write_labels
from recallboard_store.errors import InputError
from recallboard_store.export import charts as printed
from recallboard_store.results import Agreement, AgreementFigures, Summary
from recallboard_store.store import open_run

Audit = dict[str, Any]

_PAGE_SIZE = 10
_KINDS = {
    "specific": "a definite answer that is wrong",
    "vague": "on topic, but without the fact",
    "swapped": "the answer to another question",
    "paraphrase": "the right answer in other words",
}


def show_page(board: Board) -> None:
    page_heading("Judge", "A score is only as good as the judge that gave it.")
    linked = controls.linked_runs(board)[:1]
    options = controls.run_options(board, linked)
    judged = {
        run_id: name for run_id, name in options.items() if not retrieval_only(board.runs[run_id])
    }
    if not judged:
        notice("No run here has a judge: retrieval-only runs are scored by recall.")
        return
    probed = (run_id for run_id in judged if board.runs[run_id]["judge_audit"])
    default = next(iter(linked), None) or next(probed, None)
    run = board.runs[
        controls.choice("Run", "run", judged, default=default, resets=("other", "kind", "category"))
    ]
    board.look_at([run["run_id"]])
    titles = {"probes": "Error rates", "agreement": "Agreement", "label": "Blind labelling"}
    match controls.tabs("tab", titles, controls.PAGE, "kind", "category", "other"):
        case "probes":
            _show_probes(board, run)
        case _ if lacks_text(run):
            offer_originals(board, run)
        case "agreement":
            show_agreement(board, run)
        case "label":
            show_queue(board, run)


def _show_probes(board: Board, run: Summary) -> None:
    judge, audit = judge_name(run["judge_id"]), run["judge_audit"]
    if not audit:
        notice(
            f"This judge, {judge}, has not been probed on {run['benchmark']}. A probe gives it "
            "answers that are known to be wrong, and counts how many it accepts."
        )
        actions.probe_button(board, run)
        return
    heading(f"{judge} on {run['benchmark']}")
    rates = (("Wrong answers accepted", "fpr"), ("Right answers rejected", "fnr"))
    show(
        grid(
            *(
                figure(title, display.percent(audit[key]["rate"]), _counts(audit[key]), HELP[key])
                for title, key in rates
            )
        )
    )
    estimates = [
        Estimate(
            f"{words(kind)} ({'rejected' if rate['known_right'] else 'accepted'})",
            rate["rate"],
            rate["ci"],
            Mark(ACCENT, "square", "■") if rate["known_right"] else Mark(WARM, "circle", "●"),
            here(kind=kind, category=None, page=None),
        )
        for kind, rate in audit["by_kind"].items()
        if rate["n"]
    ]
    if estimates:
        plot = interval_plot(estimates, "Share misjudged").update_xaxes(rangemode="tozero")
        show_chart(plot, "probes", "Share misjudged, by kind of probe")
        rows = [printed.Estimate(*each[:3]) for each in estimates]
        title = f"{judge} on {run['benchmark']}"
        chart_menu("judge-errors", lambda: printed.interval_chart(title, "share misjudged", rows))
    _show_rates(audit)
    _show_misjudged(board.store.probes(run["run_id"]))
    actions.probe_button(board, run)


def _counts(rate: dict[str, Any]) -> str:
    if not rate["n"]:
        return "not probed"
    return f"{rate['misjudged']:,} of {rate['n']:,} · {display.percent_range(rate['ci'])}"


def _show_rates(audit: Audit) -> None:
    parts = {"All categories": audit, **audit["by_category"]}
    flat = [
        {"category": name, "kind": kind, **rate}
        for name, part in parts.items()
        for kind, rate in part["by_kind"].items()
    ]
    exportable_heading(
        "By kind and category",
        "The share misjudged, with its count and 95% Wilson interval.",
        "judge-error-rates",
        lambda: pd.DataFrame(flat),
    )

    def cell(name: str, kind: str) -> str | None:
        rate = parts[name]["by_kind"].get(kind)
        if not rate or not rate["n"]:
            return None
        probes = here(kind=kind, category=None if parts[name] is audit else name, page=None)
        share = link(probes, display.percent(rate["rate"]), css="stay")
        return stacked(share, tag("span", _counts(rate), css="loose"))

    kinds = audit["by_kind"]
    columns = [
        Column(words(kind), HELP["fnr" if rate["known_right"] else "fpr"].split(". ")[0], "num")
        for kind, rate in kinds.items()
    ]
    show_table(
        "Error rates",
        [Column("Category", css="text"), *columns],
        (Row([name, *(cell(name, kind) for kind in kinds)]) for name in parts),
    )
    failed = audit["fpr"]["errors"] + audit["fnr"]["errors"]
    footnotes(
        [
            *(f"{words(kind)}: {_KINDS[kind]}." for kind in kinds if kind in _KINDS),
            f"The probes come from: {', '.join(audit['sources'])}.",
            f"The judge gave no verdict on {display.count(failed, 'probe')}." if failed else None,
        ]
    )


def _show_misjudged(probes: pd.DataFrame) -> None:
    chosen = {name: address.one_of(name, set(probes[name])) for name in ("kind", "category")}
    for name, value in chosen.items():
        probes = probes[probes[name] == value] if value else probes
    rejections = bool(chosen["kind"] and probes["known_right"].all())
    misjudged = probes[
        (probes["known_right"] == rejections) & (probes["accepted"] != rejections).fillna(False)
    ]
    noun, verb = ("right answer", "rejected") if rejections else ("wrong answer", "accepted")
    only = ", ".join(filter(None, chosen.values()))
    about = only and join(
        [f"Only {only}. ", link(here(kind=None, category=None, page=None), "Show all", css="stay")]
    )
    title = f"{display.count(len(misjudged), noun)} that it {verb}"
    exportable_heading(title, about, "misjudged-probes", lambda: misjudged)
    if misjudged.empty:
        return
    texts = misjudged[["case_id", "category", "kind", "question", "gold", "answer", "judge_reply"]]
    rows = (
        Row(
            [
                stacked(shortened(row["question"] or row["case_id"], 200), row["category"]),
                shortened(row["gold"], 160) or None,
                stacked(shortened(row["answer"], 300), badge(words(row["kind"]))),
                shortened(row["judge_reply"], 200) or None,
            ]
        )
        for row in plain_rows(texts.iloc[controls.page_of(len(texts), _PAGE_SIZE)])
    )
    titles = ("Question", "Gold", noun.capitalize(), "Judge's reply")
    show_table("Misjudged probes", [Column(title, css="text") for title in titles], rows)
    controls.pager(len(texts), _PAGE_SIZE)


_DISPUTED_A_PAGE = 10
_COUNTS = ("n", "agreement", "kappa", "kappa_ci", "both", "only_a", "only_b", "neither")


def show_agreement(board: Board, run: Summary) -> None:
    others = _other_judgements(board, run)
    for linked in controls.linked_runs(board, "other"):
        others.setdefault(linked, board.name(linked))
    if not others:
        notice("No other judge has graded this benchmark. Rejudge the run to compare two judges.")
        actions.rejudge_button(board, run)
        return
    other = controls.choice("Against", "other", others)
    try:
        found = board.store.agreement(run["run_id"], other)
    except InputError as error:
        notice(problem_text(error))
    else:
        for note in found["notes"]:
            notice(note, tone="warn")
        _show_counts(found)
        _show_disputed(board, found)
    actions.rejudge_button(board, run)


def _other_judgements(board: Board, run: Summary) -> dict[str, str]:
    """Rejudged relatives first, since they hold the same answers."""
    family = {run["run_id"], run["parent_run"]} - {None}

    def related(other: Summary) -> bool:
        return not family.isdisjoint((other["run_id"], other["parent_run"]))

    others = [
        other
        for other in board.listed
        if other["benchmark"] == run["benchmark"]
        and other["run_id"] != run["run_id"]
        and not retrieval_only(other)
        and (related(other) or other["judge_id"] != run["judge_id"] or not run["judge_id"])
    ]
    return {
        other["run_id"]: f"{board.name(other['run_id'])} · judge {judge_name(other['judge_id'])}"
        for other in sorted(others, key=lambda other: not related(other))
    }


def _show_counts(found: Agreement) -> None:
    own, other = judge_name(found["a"]["judge_id"]), judge_name(found["b"]["judge_id"])
    parts: dict[str, AgreementFigures] = {"All categories": found, **found["by_category"]}
    exportable_heading(
        f"The judges agree on {display.percent(found['agreement'])} of "
        + display.count(found["n"], "answer")
        + " that both graded" * bool(found["notes"]),
        f"This run's judge is {own}; the other is {other}.",
        "judge-agreement",
        lambda: pd.DataFrame(
            {"category": name, **{key: part.get(key) for key in _COUNTS}}
            for name, part in parts.items()
        ),
        lambda: found["notes"],
    )

    def kappa(part: AgreementFigures) -> str | None:
        if part["kappa"] is None:
            return None
        interval = "{:.2f} to {:.2f}".format(*part["kappa_ci"]) if part["kappa_ci"] else None
        return stacked(f"{part['kappa']:.2f}", interval)

    accepted_by = {
        "both": "Both accept",
        "only_a": "Only this",
        "only_b": "Only the other",
        "neither": "Neither",
    }
    columns = [
        Column("Category", css="text"),
        Column("Agreement", "The share of answers with the same verdict.", "num"),
        Column("Kappa", HELP["kappa"], "num"),
        *(
            Column(title, "Answers, by which judge accepted them.", "num")
            for title in accepted_by.values()
        ),
    ]
    rows = (
        Row(
            [
                name,
                display.percent(part["agreement"]),
                kappa(part),
                *(f"{part.get(key):,}" for key in accepted_by),
            ]
        )
        for name, part in parts.items()
    )
    show_table("Agreement", columns, rows)


def _show_disputed(board: Board, found: Agreement) -> None:
    if not found["disputed"]:
        return
    cases, _ = browse.find_cases(board.store, [found["a"]["run_id"]], limit=None)
    disputed = cases[cases["case_id"].isin(found["disputed"])].drop_duplicates("case_id")
    exportable_heading(
        display.count(len(disputed), "disputed case"), None, "disputed", lambda: disputed
    )
    rows = (
        Row(
            [
                link(
                    case_address(row, disputed=found["b"]["run_id"]),
                    shortened(row["question"] or row["case_id"], 180),
                ),
                shortened(row["gold"], 120) or None,
                shortened(row["answer"], 200),
                outcome_badge(row["outcome"]),
            ]
        )
        for row in plain_rows(disputed.iloc[controls.page_of(len(disputed), _DISPUTED_A_PAGE)])
    )
    titles = ("Question", "Gold", "Answer", "This run's judge")
    show_table("Disputed cases", [Column(title, css="text") for title in titles], rows)
    controls.pager(len(disputed), _DISPUTED_A_PAGE)


def show_queue(board: Board, run: Summary) -> None:
    run_id = run["run_id"]
    given = link(href("cases", run=run_id, label=list(LABEL_FILTERS)), "Your labels and notes")
    exportable_heading(
        "Corrected accuracy",
        join(["Label answers drawn at random, without seeing the judge's verdict. ", given]),
        "labels",
        lambda: board.store.labels(run_id),
    )
    _show_correction(run)
    if not board.access.may_change:
        notice("This dashboard is read-only, so labelling is off.")
        return
    with reporting():
        if change := _ask(board, run_id) or _offer_undo(board, run_id):
            write_labels(open_run(board.store, run_id), [change])
            st.rerun()


def _ask(board: Board, run_id: str) -> Change | None:
    queue = board.store.label_queue(run_id)
    if not queue:
        notice("Every judged answer of this run has a label.", tone="good")
        return None
    [case] = queue
    heading("Is this answer right?")
    show(tag("div", case["question"], css="prose question"), tag("p", case["category"], css="lead"))
    show(
        grid(card("Gold", prose(case["gold"])), card("Answer", prose(case["answer"])), css="halves")
    )
    with st.container(horizontal=True):
        pressed = [
            label
            for label, title in LABELS.items()
            if st.button(
                title,
                # Keyed by case, so that a double click cannot label the next one unseen.
                key=f"queue_{run_id}_{case['case_id']}_{label}",
                help=BAD_KEY_HELP if label == "bad_key" else None,
            )
        ]
    return Change(case["case_id"], pressed[0]) if pressed else None


def _offer_undo(board: Board, run_id: str) -> Change | None:
    last = last_blind_label(open_run(board.store, run_id))
    if not last:
        return None
    with st.container(horizontal=True, wrap=False, vertical_alignment="center"):
        pressed = st.button("Undo", icon=":material/undo:", key=f"undo_{run_id}_{last['case_id']}")
        question = shortened(last["question"] or last["case_id"], 90)
        show(muted(f"Labelled {LABELS[last['label']].lower()}: {question}"))
    return Change(last["case_id"], None) if pressed else None


def _show_correction(run: Summary) -> None:
    found = run["corrected"] or {"n": 0, "needed": MIN_LABELS, "ci": None}
    needed = f"needs {display.count(found['needed'], 'more label')}"
    show(
        grid(
            figure(
                "By the judge",
                display.percent(run["accuracy"]),
                None,
                HELP["accuracy"].split(". ")[0],
            ),
            figure(
                "Corrected",
                display.percent(run["corrected_accuracy"]),
                needed if found["needed"] else display.percent_range(found["ci"]),
                HELP["corrected"],
            ),
            figure(
                "Random labels", f"{found['n']:,}", None, "Right or wrong, in the queue's order."
            ),
            *(
                figure(
                    title, f"{found.get(key, 0):,}", None, "By the judge, among the random labels."
                )
                for key, title in (
                    ("wrongly_accepted", "Wrongly accepted"),
                    ("wrongly_rejected", "Wrongly rejected"),
                )
            ),
        )
    )
