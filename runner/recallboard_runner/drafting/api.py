"""Writes questions about a log with a model, checks them, and saves those that pass."""

import os
import secrets
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from recallboard_runner import drafting as passages
from recallboard_runner import say
from recallboard_runner.chatlogs import SUFFIXES, is_named_questions, open_log
from recallboard_runner.contracts.requests import (
    ExpectedCalls,
    Model,
    Request,
    prompt_text,
    rough_tokens,
)
from recallboard_runner.drafting import Line, Passage, filters, review, terms
from recallboard_runner.drafting.filters import Draft
from recallboard_runner.files import data_files
from recallboard_runner.llm.client import MeteredModels
from recallboard_runner.llm.failures import unless_refused
from recallboard_runner.llm.job import Job, do_all
from recallboard_runner.llm.ledger import Purpose
from recallboard_runner.llm.session import Session
from recallboard_runner.secrets import load_environment
from recallboard_runner.spec import ModelSettings
from recallboard_store.errors import InputError, Remedy, Setting, unknown_name
from recallboard_store.format.disk import private_folder, write_bytes, writing_to
from recallboard_store.format.journal import encode

_TYPICAL_QUESTION = "Which of the things that were mentioned does it ask about?"
# A reply usually takes about this share of its limit.
_USED = 0.3


def drafting(
    data: Path,
    model_name: str,
    out: Path | None,
    *,
    store: Path,
    settings: ModelSettings,
    sample: int,
    categories: Sequence[str],
    seed: int,
    columns: Mapping[str, str],
) -> Job[dict[str, Any]]:
    """Tries a question for each of `sample` passages. The job's result is its report."""
    load_environment()
    model = Model(model_name)
    categories = passages.CATEGORIES if categories == ["all"] else categories
    folder = (data if data.is_dir() else data.parent).absolute()
    path = (out or folder / "questions.jsonl").expanduser().absolute()
    for category in set(categories) - set(passages.CATEGORIES):
        raise unknown_name("category", category, passages.CATEGORIES)
    preview, transcripts = open_log(data, columns, path)
    _check_destination(path, folder)
    if not (chosen := passages.choose(transcripts, categories, sample, seed)):
        raise InputError(
            f"{data} has no message from a user that suits these categories. Questions about "
            "time need dates, and those across sessions need more than one session."
        )
    say("\n".join([preview.summary, *preview.notes]))

    def work(session: Session) -> dict[str, Any]:
        drafts = _write_and_check(session, model, chosen)
        kept = [_question(each, model.name) for each in drafts if not each.dropped]
        added = review.add_questions(path, kept) if kept else 0
        report = {"out": str(path), "model": model.name, "added": added}
        report |= _counts(drafts, categories) | session.ledger.figures
        name = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}.json"
        with writing_to(store):
            private_folder((saved := store / review.DRAFTS_FOLDER / name).parent)
            stored = {"format_version": review.FORMAT_VERSION, "calls": session.ledger.calls()}
            write_bytes(saved, encode(report | stored))
        return report | {"report": str(saved), "log": asdict(preview)}

    users = len({passage.chats.name for passage in chosen})
    size = {"benchmark": "draft", "n": len(chosen), "histories": users, "log": asdict(preview)}
    notes = [f"Parts of these logs go to {model.name}. A draft dropped early needs fewer calls."]
    identity, expected = [str(path), model.name, seed], _expected(model, chosen)
    # The cached replies quote the logs. Under this user, deleting a run on them removes them too.
    return Job(store, "draft", identity, "draft", settings, [model], expected, work, size, notes)


def _check_destination(path: Path, folder: Path) -> None:
    elsewhere = Remedy("Name another file with {}.", Setting("out", "FILE.jsonl"))
    if path.suffix != ".jsonl":
        raise InputError(f"Drafts are saved as JSONL, and {path} is not.", remedy=elsewhere)
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"The folder {path.parent} is missing or read-only.", remedy=elsewhere)
    try:
        ours = not path.exists() or any(each.drafted_by for each in review.read_questions(path))
    except InputError as error:
        cause = f"Drafts cannot be added to this file: {error}"
        raise InputError(cause, remedy=elsewhere) from None
    if not ours:
        raise InputError(f"{path} holds questions of your own.", remedy=elsewhere)
    # `run custom` takes a folder's one file of questions, so a second would break it.
    if path.parent == folder and is_named_questions(path) and not path.exists():
        for other in filter(is_named_questions, data_files(folder, SUFFIXES)):
            cause = f"{other} already holds questions, and `run` would not know which file to take."
            name_it = Remedy("Run with {}.", Setting("set", "benchmark.questions=FILE"))
            raise InputError(cause, remedy=[elsewhere, name_it])


def writing_request(passage: Passage, model: Model) -> Request:
    text = "\n".join(line.shown() for line in passage.lines)
    return filters.WRITE[passage.category].request(model, text)


def _write_and_check(session: Session, model: Model, chosen: Sequence[Passage]) -> list[Draft]:
    asked = [(passage, writing_request(passage, model)) for passage in chosen]
    drafts, seen = list(map(filters.read_draft, chosen, _ask_all(session, asked, "draft"))), set()
    for each in (each for each in drafts if not each.dropped):
        key = each.passage.chats.name, terms(each.question)
        each.dropped = "duplicate" if key in seen else None
        seen.add(key)
    waiting = [(each, filters.checks(each)) for each in drafts if not each.dropped]
    while current := [(each, left.pop(0)) for each, left in waiting if left and not each.dropped]:
        asked = [(each.passage, check.prompt.request(model, check.text)) for each, check in current]
        for (each, check), reply in zip(current, _ask_all(session, asked, "check"), strict=True):
            if not reply or check.fails(reply):
                each.dropped = check.reason if reply else "unreadable"
    return drafts


def _ask_all(session: Session, asked: Sequence[tuple[Passage, Request]], noun: str) -> list[str]:
    async def ask(request: Request, models: MeteredModels) -> str:
        with unless_refused():
            return (await models.send(request)).text
        return ""

    # Prompts with the same start go together, so that a server can reuse its work on it.
    order = sorted(range(len(asked)), key=lambda at: asked[at][1].body["messages"][0]["content"])
    tasks = [
        (Purpose("answer", passage.chats.name, passage.id), partial(ask, request))
        for passage, request in map(asked.__getitem__, order)
    ]
    return [reply for _, reply in sorted(zip(order, do_all(session, tasks, noun), strict=True))]


def _question(each: Draft, model: str) -> review.DraftedQuestion:
    passage = each.passage
    last = passage.chats.lines[-1].date
    return review.DraftedQuestion(
        id=passage.id,
        user_id=passage.lines[0].message.user,
        question=each.question,
        answer=each.answer,
        category=passage.category,
        date=last.isoformat(" ", "seconds") if last else None,
        unanswerable=passage.category == passages.UNANSWERABLE,
        evidence=[_citation(line) for line in each.evidence],
        quotes=each.quotes,
        context=[line.shown(dated=True, whole=True) for line in passage.lines],
        drafted_by=model,
    )


def _citation(line: Line) -> str:
    """By id where there is one, since that survives a longer export."""
    message = line.message
    return f"{message.conversation}:{message.given_id}" if message.given_id else message.turn_id


def _counts(drafts: Sequence[Draft], categories: Sequence[str]) -> dict[str, Any]:
    reasons = Counter(each.dropped for each in drafts)
    tried = Counter(each.passage.category for each in drafts)
    kept = Counter(each.passage.category for each in drafts if not each.dropped)
    return {
        "tried": len(drafts),
        "kept": kept.total(),
        "by_category": {name: {"tried": tried[name], "kept": kept[name]} for name in categories},
        "dropped": {reason: reasons[reason] for reason in filters.REASONS if reasons[reason]},
        "dropped_drafts": [
            {"id": each.passage.id, "reason": each.dropped, "question": each.question}
            | {"answer": each.answer, "quotes": each.quotes}
            for each in drafts
            if each.dropped
        ],
    }


def _expected(model: Model, chosen: Sequence[Passage]) -> list[ExpectedCalls]:
    """As if every draft reached every check, which makes it an upper estimate."""
    bodies, expected = defaultdict(list), []
    for passage in chosen:
        checks = filters.checks(Draft(passage, _TYPICAL_QUESTION))
        later = [check.prompt.request(model, check.text) for check in checks]
        for request in (writing_request(passage, model), *later):
            bodies[request.stage].append(request.body)
    for stage, sent in bodies.items():
        tokens_in = rough_tokens(round(fmean(len(prompt_text(body)) for body in sent)))
        limit = max(body["max_tokens"] for body in sent)
        tokens_out = round(limit * _USED)
        expected.append(ExpectedCalls(stage, model, len(sent), tokens_in, tokens_out, limit))
    return expected
