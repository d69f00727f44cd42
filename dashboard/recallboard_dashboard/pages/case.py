"""One case: what was asked, recalled, answered and judged."""

from collections.abc import Sequence
from itertools import takewhile

import pandas as pd
import streamlit as st
from markupsafe import Markup

from recallboard_dashboard import ui
from recallboard_dashboard.board import Board
from recallboard_dashboard.pages import published
from recallboard_dashboard.pages.labels import show_label
from recallboard_dashboard.ui import address, badge, card, controls, grid, join, muted, prose, show
from recallboard_dashboard.ui.address import here
from recallboard_dashboard.ui.controls import case_address, link, retrieval_only
from recallboard_dashboard.ui.forms import in_page_terms
from recallboard_dashboard.ui.tables import show_table
from recallboard_store import browse, display
from recallboard_store.caveats import marked_label, marks_of
from recallboard_store.display import judge_name, setting_text, words
from recallboard_store.figures import FIGURES, Column, Row
from recallboard_store.tables import Table
from recallboard_store.view import CAUSES

OUTCOMES = {
    "correct": "✓ Correct",
    "wrong": "✗ Wrong",
    "error": "! Error",
    "pending": "Pending",
    "unsupported": "Not supported",
    "unscored": "Not scored",
}
_TONES: dict[str, ui.Tone] = {"correct": "good", "wrong": "bad", "error": "warn"}

QUESTION = Column(
    "question", read=lambda row: row["question"] or row["case_id"], below=Column("category")
)
ANSWER = Column(
    "answer",
    read=lambda row: row["error"] or row["answer"],
    unknown=lambda row: "not stored" if row["outcome"] in ("correct", "wrong") else None,
    usual="not stored",
)
OUTCOME = Column(
    "outcome",
    read=lambda row: OUTCOMES[row["outcome"]],
    below=Column("cause", read=lambda row: CAUSES.get(row["cause"])),
    tone=lambda row: _TONES.get(row["outcome"], "plain"),
)

_OPEN_CASE = ("case", "of", "repeat", "others", "items")
_OTHER_RUNS_AT_FIRST = 15
_ITEMS_A_PAGE = 25
# A full-context prompt can run to megabytes, which would stall the browser.
_LONGEST_TEXT = 50_000
_SOURCES_NAMED = 4


def address_of(run_ids: Sequence[str], row: Row) -> str:
    """Opens a case and keeps the filters, which Previous and Next follow."""
    own_run = row["run_id"] if len(run_ids) > 1 else None
    opened = {"case": row["case_id"], "of": own_run, "repeat": row["repeat"]}
    return here(**(dict.fromkeys(_OPEN_CASE) | opened))


def place_of(board: Board, case: Row) -> str:
    """Its category, and its repeat if the run has several."""
    several = board.runs[case["run_id"]]["repeats"] > 1
    return display.dotted(case["category"], f"repeat {case['repeat'] + 1}" if several else None)


def _outcome_badge(case: Row) -> Markup:
    return badge(OUTCOMES[case["outcome"]], _TONES.get(case["outcome"], "plain"))


def show_case(
    board: Board, run_ids: Sequence[str], listed: pd.DataFrame, back: ui.Content, other: Row | None
) -> None:
    """`listed` are the cases to step through, and `other` is the same case in another run."""
    run_id = address.one_of("of", run_ids, "run") or run_ids[0]
    case_id, repeat = address.get("case"), address.whole_number("repeat", 0)
    _show_steps(board, run_ids, listed, (run_id, case_id, repeat), back)
    case = published.case_detail(board, run_id, case_id, repeat)
    _show_question(board, case)
    published.offer_text(board, board.runs[run_id])
    _show_answers(board, case, other)
    if not retrieval_only(board.runs[run_id]) and repeat == 0:
        show_label(board, case)
    titles = {"evidence": "Recalled", "prompt": "Prompt", "cost": "Cost and timing"}
    match controls.tabs("tab", titles | {"runs": "Other runs"}):
        case "evidence":
            _show_evidence(case)
        case "prompt":
            _show_prompt(case)
        case "cost":
            _show_cost(case)
        case "runs":
            _show_other_runs(board, case)


def _show_steps(
    board: Board, run_ids: Sequence[str], listed: pd.DataFrame, key: object, origin: ui.Content
) -> None:
    def keys_of(cases: pd.DataFrame) -> list[object]:
        return list(zip(cases["run_id"], cases["case_id"], cases["repeat"].tolist(), strict=True))

    keys = keys_of(listed)
    if key in keys:
        before = keys.index(key)
        after, place = before + 1, f"{before + 1:,} of {len(keys):,}"
    else:
        # A label can move a case out of its list. Its neighbours are still those around it.
        everything = keys_of(browse.find_cases(board.store, run_ids))
        before = after = len(set(keys).intersection(takewhile(key.__ne__, everything)))
        place = f"not among the {len(keys):,} that match"

    def to(at: int) -> str | None:
        rows = listed.iloc[max(at, 0) : at + 1].to_dict("records")
        return address_of(run_ids, rows[0]) if rows else None

    back = link(here(tab=None, **dict.fromkeys(_OPEN_CASE)), "← All matching cases")
    ways = ui.tag("span", join([back, origin], " · "), css="spread")
    steps = controls.step("← Previous", to(before - 1)), controls.step("Next →", to(after))
    show(ui.tag("nav", ways, muted(place), *steps, css="pager", aria_label="Cases"))


def _show_question(board: Board, case: Row) -> None:
    asked = (case["evidence"] or {}).get("question_date")
    about = [place_of(board, case), f"case {case['case_id']}", asked and f"asked {_date(asked)}"]
    badges = _outcome_badge(case), case["cause"] and badge(CAUSES[case["cause"]])
    marks = map(badge, marks_of(board.runs[case["run_id"]]))
    run = controls.run_link(board, case["run_id"])
    question = case["question"] or f"Case {case['case_id']}, whose question is not stored here"
    show(
        ui.line(*badges, run, *marks, muted(join(about, " · "))),
        ui.tag("h1", question, css="prose question scrolls", tabindex="0"),
    )


def _show_answers(board: Board, case: Row, other: Row | None) -> None:
    run = board.runs[case["run_id"]]
    unanswerable = badge("unanswerable", "info", "The right response is to abstain.")
    title = ui.line("Gold", unanswerable if case["unanswerable"] else None)
    cards = [card(title, prose(case["gold"]))]
    if not retrieval_only(run):
        title = ui.line("Answer", badge("abstained") if case["abstained"] else None)
        cards.append(card(title, _answer(case), tone=_TONES.get(case["outcome"], "plain")))
        cards.append(card(f"Judge: {judge_name(run['judge_id'])}", _judgement(case)))
    if other:
        its = board.runs[other["run_id"]]
        name = controls.run_link(board, its["run_id"], case_address(other))
        judge = muted(f"Its judge: {judge_name(its['judge_id'])}")
        body = () if retrieval_only(its) else (_answer(other), judge, _judgement(other))
        cards.append(card(ui.line(name, _outcome_badge(other)), *body))
    cards += [card(title, prose(text)) for title, text in case["gold_details"].items()]
    show(grid(*cards, css="halves"))
    if case["why_unknown"]:
        ui.notice(f"The cause of this miss is unknown. {case['why_unknown']}")
    if case["error"]:
        stage = f" while in {case['error_stage']}" if case["error_stage"] else ""
        ui.notice(f"The case failed{stage}: {in_page_terms(case['error'])}", tone="warn")
    if erratum := case["erratum"]:
        said = erratum.get("note") or erratum.get("kind") or "listed"
        better = erratum.get("correct_answer") and f"\nProposed answer: {erratum['correct_answer']}"
        ui.notice(f"Erratum from {erratum['source']}: {said}", better, tone="warn")


def _answer(case: Row) -> Markup:
    failed = case["answer"] is None and case["status"] != "ok"
    lacking = "The case has no answer" if failed else "The answer is not stored here"
    return prose(case["answer"], lacking if case["answer"] is None else "The answer was empty")


def _judgement(case: Row) -> ui.Content:
    if case["correct"] is None or case["status"] != "ok":
        return join([prose(None, "Not judged"), case["judge_reply"] and prose(case["judge_reply"])])
    verdict = ["Accepted" if case["correct"] else "Rejected"]
    if case["score"] is not None:
        verdict.append(f"score {case['score']:.2f}")
    if votes := case["verdicts"]:
        verdict.append(f"{sum(votes)} of {len(votes)} verdicts in favour")
    reply = prose(case["judge_reply"]) if case["judge_reply"] else None
    return join([ui.tag("div", ", ".join(verdict), css="strong"), reply])


def _show_cost(case: Row) -> None:
    def stated(*columns: Column) -> Markup:
        known = (each for each in columns if case[each.key] is not None)
        return ui.facts((each.heading, each.text(case)) for each in known)

    dollars = {"answer_usd": "Answering", "ingest_usd": "Share of ingest", "judge_usd": "Judging"}
    tokens = ("tokens_in", "tokens_out", "context_tokens")
    cost = [Column(key, title, display.dollars) for key, title in dollars.items()]
    cost += [Column(key, write=display.whole) for key in tokens]
    times = {"latency": "Latency", "recall": "Recall", "read": "Reading", "ingest": "Its ingest"}
    timing = (Column(f"{key}_ms", title, display.duration) for key, title in times.items())
    own = [(words(key), f"{n:,.6g}") for key, n in case["metrics"].items() if n is not None]
    own += [(words(key), setting_text(each)) for key, each in case["tags"].items()]
    cards = [
        card("Cost", stated(*cost, Column("reader_model"), Column("cached"))),
        card("Timing", stated(*timing)),
        card("Metrics and tags", ui.facts(own)) if own else None,
    ]
    show(grid(*cards, css="halves"))


def _date(date: str) -> str:
    return date.replace("T", " ").removesuffix(":00") if date[:4].isdigit() else date


def _show_evidence(case: Row) -> None:
    if not (evidence := case["evidence"]):
        show(muted("No evidence is stored for this case."))
        return
    recalled, gold = evidence["recalled"] or [], evidence["gold_evidence"] or []
    if missed := case["missed_evidence"]:
        of_all = f"{len(missed)} of {display.count(len(gold), 'gold turn')} not recalled."
        ui.heading("Missed evidence", of_all)
        show(grid(*(_card(badge("✗ Missed", "bad"), item, "bad") for item in missed), css="list"))
    elif missed is None and gold:
        ui.heading("Gold evidence", "The run does not record whether these turns were recalled.")
        show(grid(*(_card(badge("Gold evidence"), item, "plain") for item in gold), css="list"))
    nothing = "Nothing was recalled." if case["recall_recorded"] else "Not recorded."
    ui.heading("Recalled memories", "In rank order." if recalled else nothing)
    cards = []
    for rank, item in controls.paged(list(enumerate(recalled, 1)), _ITEMS_A_PAGE, "items"):
        title = join([f"#{rank}", badge("✓ Gold evidence", "good") if item["gold"] else None], " ")
        cards.append(_card(title, item, "good" if item["gold"] else "plain"))
    show(grid(*cards, css="list"))
    controls.pager(len(recalled), _ITEMS_A_PAGE, "items")


def _card(title: ui.Content, item: Row, tone: ui.Tone) -> Markup:
    about = [title, item["date"] and _date(item["date"])]
    for noun in ("turn", "session"):
        if ids := item.get(f"{noun}_ids"):
            named = f"{noun}{'s' if len(ids) > 1 else ''} {', '.join(ids)}"
            about.append(display.count(len(ids), noun) if len(ids) > _SOURCES_NAMED else named)
    about.append(None if item["score"] is None else f"score {item['score']:.3g}")
    text = item["text"] or ""
    rest = len(text) - _LONGEST_TEXT
    more = muted(f"{rest:,} more characters are not shown.") if rest > 0 else None
    return card(join(about, " · "), prose(text[:_LONGEST_TEXT], "Empty"), more, tone=tone)


def _show_prompt(case: Row) -> None:
    prompt = (case["evidence"] or {}).get("prompt")
    if not prompt:
        show(muted("No prompt is stored: the reader was not a model, or the run was imported."))
        return
    if case["prompt_cut"]:
        ui.notice("The server seems to have cut this prompt before the model saw it.", tone="warn")
    if len(prompt) > _LONGEST_TEXT:
        ui.notice(f"The first {_LONGEST_TEXT:,} of {len(prompt):,} characters are shown.")
    st.code(prompt[:_LONGEST_TEXT], language=None, wrap_lines=True)
    st.download_button("Download the prompt", lambda: prompt, "prompt.txt", on_click="ignore")


def _show_other_runs(board: Board, case: Row) -> None:
    def first(count: int) -> list[Row]:
        return browse.case_across_runs(board.store, case["run_id"], case["case_id"], count)

    def everything() -> list[Row]:
        return [{**row, "run": marked_label(row["run"])} for row in first(len(board.runs))]

    count = max(address.whole_number("others", 0), _OTHER_RUNS_AT_FIRST)
    others = first(count + 1)
    about = "Your own runs first, and the newest first. A name opens the case in that run."
    lead = about if others else "No other run has this case."
    shown = [FIGURES["run"], ANSWER, OUTCOME]
    table = Table("Other runs", shown, others[:count], lead=lead, data=everything)
    show_table(board, table, "Other runs", links={"run": case_address})
    if len(others) > count:
        show(link(here(others=count * 4), "Show more", css="stay button"))
