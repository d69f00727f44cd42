"""The list of cases that an address describes. The list page and Previous and Next share it."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import pandas as pd
import streamlit as st
from markupsafe import Markup

from recallboard_dashboard.board import Board
from recallboard_dashboard.glossary import (
    BAD_KEY_HELP,
    LABEL_FILTERS,
    LABELS,
    OUTCOMES,
    judge_name,
    retrieval_only,
    setting_text,
    shortened,
    words,
)
from recallboard_dashboard.launch.actions import offer_originals
from recallboard_dashboard.ui import address, controls
from recallboard_dashboard.ui.address import here, href, showing
from recallboard_dashboard.ui.forms import reporting
from recallboard_dashboard.ui.markup import (
    Content,
    Tone,
    badge,
    card,
    facts,
    grid,
    heading,
    join,
    muted,
    notice,
    prose,
    show,
    stacked,
    tag,
)
from recallboard_dashboard.ui.parts import (
    OUTCOME_TONES,
    case_address,
    link,
    outcome_badge,
    run_link,
    step,
)
from recallboard_dashboard.ui.problems import in_page_terms
from recallboard_dashboard.ui.table import Column, Row, exportable_heading, plain_rows, show_table
from recallboard_store import browse, display
from recallboard_store.audit.labels import Change, write_labels
from recallboard_store.errors import RecallboardError
from recallboard_store.history import history
from recallboard_store.metrics.attribution import CAUSES
from recallboard_store.store import open_run

# The parameters by which another page hands over its cases.
ORIGIN_PARAMETERS = ("against", "metric", "disputed", "since", "finding")


class Origin(NamedTuple):
    """Cases that another page picked, such as the flips of a comparison."""

    case_ids: Collection[str]
    description: Content
    page_title: str
    page_address: str
    # The run whose answer or verdict is shown beside this run's.
    other_run: str | None = None


def origin(board: Board, run_id: str) -> Origin | None:
    for other in controls.linked_runs(board, "against")[:1]:
        metric = address.get("metric")
        flips = board.store.compare(other, run_id, metric=metric or None)["flipped"]
        back = href(
            "compare", run=[other, run_id], metric=metric, category=address.get_all("category")
        )
        text = join(["Only the cases that flipped against ", run_link(board, other), "."])
        return Origin({flip["case_id"] for flip in flips}, text, "Comparison", back, other)
    for other in controls.linked_runs(board, "disputed")[:1]:
        disputed = board.store.agreement(run_id, other)["disputed"]
        back = href("judge", run=run_id, tab="agreement", other=other)
        text = join(["Only the cases that the judge of ", run_link(board, other), " disputes."])
        return Origin(set(disputed), text, "Agreement", back, other)
    for other in controls.linked_runs(board, "since")[:1]:
        run = board.runs[run_id]
        changed = history(board.store.path, [board.runs[other], run])[1]["flipped"]
        back = href("history", track=f"{run['benchmark']}/{run['name']}")
        text = join(["Only the cases that flipped since ", run_link(board, other), "."])
        return Origin({flip["case_id"] for flip in changed}, text, "History", back, other)
    if address.get("finding"):
        findings = {each["kind"]: each for each in board.store.audit(run_id)["findings"]}
        if found := findings.get(address.one_of("finding", findings)):
            said = f"Only the cases of the audit's finding “{found['title']}”."
            return Origin(set(found["case_ids"]), said, "Audit", href("runs", run=run_id))
    return None


def categories_of(board: Board, run_ids: Sequence[str]) -> list[str]:
    return sorted({name for run_id in run_ids for name in board.runs[run_id]["by_category"]})


def matches(board: Board, run_ids: Sequence[str], picked: Origin | None) -> pd.DataFrame:
    categories = address.some_of("category", categories_of(board, run_ids))
    board.look_at(run_ids[:1], categories)
    found, _ = browse.find_cases(
        board.store,
        run_ids,
        search=address.get("q"),
        outcomes=address.some_of("outcome", OUTCOMES),
        causes=address.some_of("cause", CAUSES),
        labels=address.some_of("label", LABEL_FILTERS),
        categories=categories,
        limit=None,
    )
    return found[found["case_id"].isin(picked.case_ids)] if picked else found


Item = dict[str, Any]

_ITEMS_A_PAGE = 25
# A full-context prompt can run to megabytes, which would stall the browser.
_LONGEST_TEXT = 50_000
_SOURCES_NAMED = 4


def date_text(date: str) -> str:
    return date.replace("T", " ").removesuffix(":00") if date[:4].isdigit() else date


def show_evidence(case: dict[str, Any]) -> None:
    evidence = case["evidence"]
    if not evidence:
        show(muted("No evidence is stored for this case."))
        return
    recalled, gold = evidence["recalled"] or [], evidence["gold_evidence"] or []
    if missed := case["missed_evidence"]:
        heading(
            "Missed evidence",
            f"{len(missed)} of {display.count(len(gold), 'gold turn')} not recalled.",
        )
        show(grid(*(_card(badge("✗ Missed", "bad"), item, "bad") for item in missed), css="list"))
    elif missed is None and gold:
        heading("Gold evidence", "The run does not record whether these turns were recalled.")
        show(grid(*(_card(badge("Gold evidence"), item, "plain") for item in gold), css="list"))
    nothing = "Nothing was recalled." if case["recall_recorded"] else "Not recorded."
    heading("Recalled memories", "In rank order." if recalled else nothing)
    rows = controls.page_of(len(recalled), _ITEMS_A_PAGE, "items")
    cards = (
        _card(
            join([f"#{rank}", badge("✓ Gold evidence", "good") if item["gold"] else None], " "),
            item,
            "good" if item["gold"] else "plain",
        )
        for rank, item in enumerate(recalled[rows], rows.start + 1)
    )
    show(grid(*cards, css="list"))
    controls.pager(len(recalled), _ITEMS_A_PAGE, "items")


def _card(title: Content, item: Item, tone: Tone) -> Markup:
    about = [
        title,
        item["date"] and date_text(item["date"]),
        _sources("turn", item["turn_ids"]),
        _sources("session", item.get("session_ids")),
        None if item["score"] is None else f"score {item['score']:.3g}",
    ]
    text = item["text"] or ""
    rest = len(text) - _LONGEST_TEXT
    more = muted(f"{rest:,} more characters are not shown.") if rest > 0 else None
    return card(join(about, " · "), prose(text[:_LONGEST_TEXT], "Empty"), more, tone=tone)


def _sources(noun: str, ids: list[str] | None) -> str | None:
    if not ids:
        return None
    if len(ids) > _SOURCES_NAMED:
        return display.count(len(ids), noun)
    return f"{noun}{'s' * (len(ids) > 1)} {', '.join(ids)}"


def show_prompt(case: dict[str, Any]) -> None:
    prompt = (case["evidence"] or {}).get("prompt")
    if not prompt:
        show(muted("No prompt is stored: the reader was not a model, or the run was imported."))
        return
    if case["prompt_cut"]:
        notice("The server appears to have cut this prompt before the model saw it.", tone="warn")
    if len(prompt) > _LONGEST_TEXT:
        notice(f"The first {_LONGEST_TEXT:,} of {len(prompt):,} characters. The download has all.")
    st.code(prompt[:_LONGEST_TEXT], language=None, wrap_lines=True)
    st.download_button(
        "Download the prompt", lambda: prompt, "prompt.txt", "text/plain", on_click="ignore"
    )


_FAILURE = "note_failure"


def show_label(board: Board, case: dict[str, Any]) -> None:
    label, note = case["label"], case["note"] or ""
    if not board.access.may_change:
        if label or note:
            notice(label and f"Labelled {LABELS[label].lower()}. ", note)
        return
    run_id, case_id = case["run_id"], case["case_id"]
    graded = case["outcome"] in ("correct", "wrong")
    offered = [each for each in LABELS if graded or each in ("bad_key", label)]
    chosen = []
    with st.container(horizontal=True, vertical_alignment="bottom"):
        for each in offered:
            if st.button(
                LABELS[each],
                # Keyed by case, so that a late click cannot label the next one.
                key=f"label_{run_id}_{case_id}_{each}",
                type="primary" if each == label else "secondary",
                icon=":material/check:" if each == label else None,
                help=BAD_KEY_HELP if each == "bad_key" else None,
            ):
                chosen.append(each)
        # The note is saved by a callback, which also runs if the user leaves the case at once.
        save = partial(_save_note, board, run_id, case_id, note)
        st.text_input(
            "Your note",
            placeholder="Saved when you leave the field",
            **showing(f"note_{run_id}_{case_id}", note, save),
        )
        removed = st.button("Remove label", type="tertiary", disabled=not label)
    with reporting():
        if chosen or removed:
            write_labels(open_run(board.store, run_id), [Change(case_id, next(iter(chosen), None))])
            st.rerun()
        if failure := st.session_state.pop(_FAILURE, None):
            raise failure


def _save_note(board: Board, run_id: str, case_id: str, shown: str, note: str) -> None:
    try:
        write_labels(open_run(board.store, run_id), [Change(case_id, note=note, note_seen=shown)])
    except RecallboardError as error:
        st.session_state[_FAILURE] = type(error)(f"{error} The note was not saved: {note}")


Case = dict[str, Any]
# A run's id, a case's id and a repeat.
Key = tuple[str, str, int]

_OTHER_RUNS_A_PAGE = 15
_OPEN_CASE = ("case", "of", "repeat", "others", "items")


def address_of(run_ids: Sequence[str], row: Case) -> str:
    """Opens a case and keeps the filters, which Previous and Next follow."""
    own_run = row["run_id"] if len(run_ids) > 1 else None
    opened = {"case": row["case_id"], "of": own_run, "repeat": row["repeat"]}
    return here(**(dict.fromkeys(_OPEN_CASE) | opened))


def show_case(board: Board, run_ids: Sequence[str]) -> None:
    run_id = address.one_of("of", run_ids, "run") or run_ids[0]
    case_id, repeat = address.get("case"), address.whole_number("repeat", 0)
    picked = origin(board, run_ids[0])
    _show_steps(board, run_ids, picked, (run_id, case_id, repeat))
    case = browse.case_detail(board.store, run_id, case_id, repeat)
    _show_question(board, case)
    offer_originals(board, board.runs[run_id])
    _show_answers(board, case, picked.other_run if picked else None)
    if not retrieval_only(board.runs[run_id]) and repeat == 0:
        show_label(board, case)
    titles = {"evidence": "Recalled", "prompt": "Prompt", "cost": "Cost and timing"}
    match controls.tabs("tab", titles | {"runs": "Other runs"}):
        case "evidence":
            show_evidence(case)
        case "prompt":
            show_prompt(case)
        case "cost":
            _show_cost(case)
        case "runs":
            _show_other_runs(board, case)


def _keys(cases: pd.DataFrame) -> list[Key]:
    return list(zip(cases["run_id"], cases["case_id"], cases["repeat"].tolist(), strict=True))


def _show_steps(board: Board, run_ids: Sequence[str], picked: Origin | None, key: Key) -> None:
    keys = _keys(matches(board, run_ids, picked))
    if key in keys:
        before = keys.index(key)
        after, place = before + 1, f"{before + 1:,} of {len(keys):,}"
    else:
        # A label can move a case out of its list. Its neighbours are still those around it.
        everything = _keys(browse.find_cases(board.store, run_ids, limit=None)[0])
        before = after = len(set(keys).intersection(takewhile(key.__ne__, everything)))
        place = f"not among the {len(keys):,} that match"

    def to(at: int) -> str | None:
        if not 0 <= at < len(keys):
            return None
        return address_of(
            run_ids, dict(zip(("run_id", "case_id", "repeat"), keys[at], strict=True))
        )

    back = [
        link(here(tab=None, **dict.fromkeys(_OPEN_CASE)), "← All matching cases"),
        picked and link(picked.page_address, picked.page_title),
    ]
    show(
        tag(
            "nav",
            tag("span", join(back, " · "), css="spread"),
            muted(place),
            step("← Previous", to(before - 1)),
            step("Next →", to(after)),
            css="pager",
            aria_label="Cases",
        )
    )


def _show_question(board: Board, case: Case) -> None:
    asked = (case["evidence"] or {}).get("question_date")
    about = [
        case["category"],
        f"case {case['case_id']}",
        f"repeat {case['repeat'] + 1}" if board.runs[case["run_id"]]["repeats"] > 1 else None,
        f"asked {date_text(asked)}" if asked else None,
    ]
    show(
        tag(
            "div",
            outcome_badge(case["outcome"]),
            badge(CAUSES[case["cause"]]) if case["cause"] else None,
            run_link(board, case["run_id"]),
            muted(join(about, " · ")),
            css="line",
        ),
        tag(
            "h1",
            case["question"] or "The question was not recorded.",
            css="prose question scrolls",
            tabindex="0",
        ),
    )


def _show_answers(board: Board, case: Case, other_run: str | None) -> None:
    run = board.runs[case["run_id"]]
    unanswerable = badge("unanswerable", "info", "The right response is to abstain.")
    cards = [
        card(
            join(["Gold", unanswerable if case["unanswerable"] else None], " "), prose(case["gold"])
        )
    ]
    if not retrieval_only(run):
        title = join(["Answer", badge("abstained") if case["abstained"] else None], " ")
        tone = OUTCOME_TONES.get(case["outcome"], "plain")
        cards.append(card(title, prose(case["answer"], "No answer"), tone=tone))
        cards.append(card(f"Judge: {judge_name(run['judge_id'])}", _judgement(case)))
    if other_run:
        cards += _other_cards(
            board, case, browse.case_detail(board.store, other_run, case["case_id"])
        )
    cards += [card(title, prose(text)) for title, text in case["gold_details"].items()]
    show(grid(*cards, css="halves"))
    if case["why_unknown"]:
        notice(f"The cause of this miss is unknown. {case['why_unknown']}")
    if case["error"]:
        stage = f" while in {case['error_stage']}" if case["error_stage"] else ""
        notice(f"The case failed{stage}: {in_page_terms(case['error'])}", tone="warn")
    if erratum := case["erratum"]:
        better = erratum.get("correct_answer")
        notice(
            f"Erratum from {erratum['source']}: ",
            erratum.get("note") or erratum.get("kind") or "listed",
            f"\nProposed answer: {better}" if better else None,
            tone="warn",
        )


def _other_cards(board: Board, case: Case, other: Case) -> Iterator[Markup]:
    """Whatever the other run has that differs: its answer, and its judge's verdict."""
    run = board.runs[other["run_id"]]
    about = join(
        [run_link(board, run["run_id"], case_address(other)), outcome_badge(other["outcome"])], " "
    )
    same = other["answer"] == case["answer"]
    if not same or retrieval_only(run):
        yield card(about, prose(other["answer"], "No answer"))
    if not retrieval_only(run):
        judge = f"Its judge: {judge_name(run['judge_id'])}"
        yield card(join([about if same else None, judge], " "), _judgement(other))


def _judgement(case: Case) -> Content:
    if case["correct"] is None or case["status"] != "ok":
        return join([prose(None, "Not judged"), case["judge_reply"] and prose(case["judge_reply"])])
    verdict = ["Accepted" if case["correct"] else "Rejected"]
    if case["score"] is not None:
        verdict.append(f"score {case['score']:.2f}")
    if votes := case["verdicts"]:
        verdict.append(f"{sum(votes)} of {len(votes)} verdicts in favour")
    reply = prose(case["judge_reply"]) if case["judge_reply"] else None
    return join([tag("div", ", ".join(verdict), css="strong"), reply])


def _show_cost(case: Case) -> None:
    def tokens(key: str) -> str | None:
        return None if case[key] is None else f"{case[key]:,}"

    cost = [
        ("Answering", display.dollars(case["answer_usd"])),
        ("Share of ingest", display.dollars(case["ingest_usd"])),
        ("Judging", display.dollars(case["judge_usd"])),
        ("Reader model", case["reader_model"]),
        ("Tokens in", tokens("tokens_in")),
        ("Tokens out", tokens("tokens_out")),
        ("Context tokens", tokens("context_tokens")),
        ("From the cache", "yes" if case["cached"] else None),
    ]
    stages = {
        "Latency": "latency",
        "Recall": "recall",
        "Reading": "read",
        "Share of ingest": "ingest",
    }
    timing = [(title, display.duration(case[f"{key}_ms"])) for title, key in stages.items()]
    own = [
        (words(name), f"{value:,.3g}")
        for name, value in case["metrics"].items()
        if value is not None
    ]
    own += [(words(name), setting_text(value)) for name, value in case["tags"].items()]
    show(
        grid(
            card("Cost", facts(cost)),
            card("Timing", facts(timing)),
            card("Metrics and tags", facts(own)) if own else None,
            css="halves",
        )
    )


def _show_other_runs(board: Board, case: Case) -> None:
    number = max(address.whole_number("others", 1), 1)
    where = board.store, case["run_id"], case["case_id"]
    offset = (number - 1) * _OTHER_RUNS_A_PAGE
    others, more = browse.case_across_runs(*where, offset=offset, limit=_OTHER_RUNS_A_PAGE)
    if others.empty:
        show(muted("No other run has this case."))
        return
    exportable_heading(
        "Other runs' answers",
        "Newest first. A name opens the case in that run.",
        "other-answers",
        lambda: browse.case_across_runs(*where, limit=len(board.runs))[0],
    )
    rows = (
        Row(
            [
                run_link(board, row["run_id"], case_address(row)),
                shortened(row["error"] or row["answer"], 400) or None,
                stacked(outcome_badge(row["outcome"]), CAUSES.get(row["cause"])),
            ]
        )
        for row in plain_rows(others)
    )
    columns = [
        Column("Run", css="grow"),
        Column("Answer", css="text"),
        Column("Outcome", css="text"),
    ]
    show_table("Other runs", columns, rows)
    steps = (("← Newer", number - 1, number > 1), ("Older →", number + 1, more))
    links = [link(here(others=to), text, css="stay button") for text, to, exists in steps if exists]
    if links:
        show(tag("div", *links, css="pager"))
