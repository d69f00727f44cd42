"""Writes questions about a log with a model, checks them, and saves those that pass."""

import json
import os
import secrets
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from recallboard_runner import drafting as passages
from recallboard_runner.chatlogs import SUFFIXES, Preview, is_named_questions, open_log
from recallboard_runner.contracts.requests import ExpectedCalls, Model, Request, rough_tokens
from recallboard_runner.drafting import Line, Passage, filters, review, terms
from recallboard_runner.drafting.filters import Draft
from recallboard_runner.files import data_files
from recallboard_runner.llm.client import MeteredModels
from recallboard_runner.llm.failures import CallFailed
from recallboard_runner.llm.ledger import Purpose
from recallboard_runner.llm.session import Job, Order, open_job
from recallboard_runner.secrets import load_environment
from recallboard_runner.spec import ModelSettings
from recallboard_store.errors import InputError, Remedy, Setting, unknown_name
from recallboard_store.format.disk import private_folder, write_bytes, writing_to


@dataclass(frozen=True)
class DraftSpec:
    data: Path
    model: str
    out: Path | None = None
    # How many passages a question is tried for.
    sample: int = 200
    categories: Sequence[str] = passages.CATEGORIES
    seed: int = 42
    columns: Mapping[str, str] = field(default_factory=dict)
    settings: ModelSettings = field(default_factory=ModelSettings)

    @property
    def folder(self) -> Path:
        return (self.data if self.data.is_dir() else self.data.parent).expanduser().absolute()

    @property
    def path(self) -> Path:
        """By default, where `run custom` looks for questions."""
        return (self.out or self.folder / "questions.jsonl").expanduser().absolute()


def prepare(spec: DraftSpec) -> tuple[Preview, list[Passage]]:
    """All that can be done, and that can go wrong, before anything is paid for."""
    for category in set(spec.categories) - set(passages.CATEGORIES):
        raise unknown_name("category", category, passages.CATEGORIES)
    preview, transcripts = open_log(spec.data, spec.columns, spec.path)
    _check_destination(spec.path)
    _check_neighbours(spec)
    chosen = passages.choose(transcripts, spec.categories, spec.sample, spec.seed)
    if not chosen:
        raise InputError(
            f"{spec.data} has no message from a user that suits these categories. Questions about "
            "time need dates, and those across sessions need more than one session."
        )
    return preview, chosen


def _check_destination(path: Path) -> None:
    elsewhere = Remedy("Name another file with {}.", Setting("out", "FILE.jsonl"))
    if path.suffix != ".jsonl":
        raise InputError(f"Drafts are saved as JSONL, and {path} is not.", remedy=elsewhere)
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"The folder {path.parent} is missing or read-only.", remedy=elsewhere)
    try:
        ours = not path.exists() or any(each.drafted_by for each in review.read_questions(path))
    except InputError as error:
        raise InputError(
            f"Drafts cannot be added to this file: {error}", remedy=elsewhere
        ) from None
    if not ours:
        raise InputError(f"{path} holds questions of your own.", remedy=elsewhere)


def _check_neighbours(spec: DraftSpec) -> None:
    """`run custom` takes a folder's one file of questions, so a second would break it."""
    if spec.path.exists() or spec.path.parent != spec.folder or not is_named_questions(spec.path):
        return
    beside = data_files(spec.folder, SUFFIXES)
    if not (existing := min(filter(is_named_questions, beside), default=None)):
        return
    raise InputError(
        f"{existing} already holds questions, and `run` would not know which file to take.",
        remedy=Remedy(
            "Draft into another folder with {}, and run with {}.",
            Setting("out", "PATH.jsonl"),
            Setting("set", "benchmark.questions=PATH.jsonl"),
        ),
    )


def writing_request(passage: Passage, model: Model) -> Request:
    text = "\n".join(line.shown() for line in passage.lines)
    return filters.WRITE[passage.category].request(model, text)


def draft(spec: DraftSpec, chosen: Sequence[Passage], store: Path) -> dict[str, Any]:
    """Returns the report. After a stop, the same call goes on without buying anything twice."""
    model = Model(spec.model)
    with open_job(store, _order(spec, chosen), user=str(spec.path)) as job:
        asked = [(passage, writing_request(passage, model)) for passage in chosen]
        drafts = list(map(filters.read_draft, chosen, _ask_all(job, asked, "draft")))
        _drop_duplicates(drafts)
        _check_with_model(job, model, drafts)
        kept = [_question(each, spec.model) for each in drafts if not each.dropped]
        added = review.add_questions(spec.path, kept) if kept else 0
        report = _report(spec, drafts) | {"added": added} | job.ledger.figures
        name = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}.json"
        path = store / review.DRAFTS_FOLDER / name
        with writing_to(store):
            private_folder(path.parent)
            stored = {"format_version": review.FORMAT_VERSION, **report, "calls": job.calls()}
            write_bytes(path, json.dumps(stored, ensure_ascii=False).encode())
    return report | {"report": str(path)}


def _ask_all(job: Job, asked: Sequence[tuple[Passage, Request]], noun: str) -> list[str]:
    async def ask(request: Request, models: MeteredModels) -> str:
        try:
            return (await models.send(request)).text
        except CallFailed as failure:
            if failure.retryable:
                raise
            return ""  # Such as a content filter's refusal, which only costs this one draft.

    # Prompts with the same start go together, so that a server can reuse its work on it.
    order = sorted(range(len(asked)), key=lambda at: asked[at][1].body["messages"][0]["content"])
    tasks = [
        (Purpose("answer", passage.chats.name, passage.id), partial(ask, request))
        for passage, request in map(asked.__getitem__, order)
    ]
    return [reply for _, reply in sorted(zip(order, job.do_all(tasks, noun), strict=True))]


def _drop_duplicates(drafts: Sequence[Draft]) -> None:
    seen = set()
    for each in drafts:
        if not each.dropped:
            key = each.passage.chats.name, terms(each.question)
            each.dropped = "duplicate" if key in seen else None
            seen.add(key)


def _check_with_model(job: Job, model: Model, drafts: Sequence[Draft]) -> None:
    waiting = [(each, filters.checks(each)) for each in drafts if not each.dropped]
    while waiting:
        current = [(each, checks.pop(0)) for each, checks in waiting]
        asked = [(each.passage, check.prompt.request(model, check.text)) for each, check in current]
        for (each, check), reply in zip(current, _ask_all(job, asked, "check"), strict=True):
            if not reply or check.fails(reply):
                each.dropped = check.reason if reply else "unreadable"
        waiting = [(each, checks) for each, checks in waiting if checks and not each.dropped]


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


def _report(spec: DraftSpec, drafts: Sequence[Draft]) -> dict[str, Any]:
    reasons = Counter(each.dropped for each in drafts)
    tried = Counter(each.passage.category for each in drafts)
    kept = Counter(each.passage.category for each in drafts if not each.dropped)
    return {
        "out": str(spec.path),
        "model": spec.model,
        "tried": len(drafts),
        "kept": kept.total(),
        "by_category": {
            name: {"tried": tried[name], "kept": kept[name]} for name in spec.categories
        },
        "dropped": {reason: reasons[reason] for reason in filters.REASONS if reasons[reason]},
        "dropped_drafts": [
            {"id": each.passage.id, "reason": each.dropped, "question": each.question}
            | {"answer": each.answer, "quotes": each.quotes}
            for each in drafts
            if each.dropped
        ],
    }


_TYPICAL_QUESTION = "Which of the things that were mentioned does it ask about?"
# A reply usually takes about this share of its limit.
_USED = 0.3


def estimate(spec: DraftSpec, chosen: Sequence[Passage]) -> dict[str, Any]:
    """As if every draft reached every check, which makes it an upper estimate."""
    notes = (
        "A draft that is dropped early needs fewer calls.",
        f"Parts of these logs will be sent to {spec.model}.",
    )
    size = {"n": len(chosen), "histories": len({passage.chats.name for passage in chosen})}
    return _order(spec, chosen).dry_run(*notes) | size | {"benchmark": "draft"}


def _order(spec: DraftSpec, chosen: Sequence[Passage]) -> Order:
    load_environment()
    model = Model(spec.model)
    requests: dict[str, list[Request]] = defaultdict(list)
    for passage in chosen:
        checks = filters.checks(filters.Draft(passage, _TYPICAL_QUESTION))
        later = [check.prompt.request(model, check.text) for check in checks]
        for request in (writing_request(passage, model), *later):
            requests[request.stage].append(request)
    expected = [_expected(stage, each) for stage, each in requests.items()]
    return Order("draft", [str(spec.path), spec.model, spec.seed], spec.settings, [model], expected)


def _expected(stage: str, requests: Sequence[Request]) -> ExpectedCalls:
    sizes = (sum(len(each["content"]) for each in one.body["messages"]) for one in requests)
    limit = max(each.body["max_tokens"] for each in requests)
    tokens_in = rough_tokens(round(fmean(sizes)))
    return ExpectedCalls(
        stage, requests[0].model, len(requests), tokens_in, round(limit * _USED), limit
    )
