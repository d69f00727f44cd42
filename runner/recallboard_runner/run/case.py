"""A case after its recall: it is read, judged, and written to the journal."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from recallboard_runner.contracts.benchmark import Response
from recallboard_runner.judges.rules import abstains
from recallboard_runner.judging import as_floats, judge_case, settle
from recallboard_runner.llm.client import MeteredModels, ModelClient
from recallboard_runner.llm.failures import failure_of
from recallboard_runner.llm.ledger import Purpose, total
from recallboard_runner.plugins.components import Reader
from recallboard_runner.plugins.setup import Setup
from recallboard_runner.run.evidence import Evidence
from recallboard_runner.run.pool import InProgress
from recallboard_store.format.journal import Row
from recallboard_store.format.records import CaseRecord
from recallboard_store.format.writer import RunWriter


@dataclass(frozen=True)
class Services:
    """What all the cases of a run share."""

    setup: Setup
    client: ModelClient
    writer: RunWriter
    # One for each repeat, since a reader may take the repeat's seed.
    readers: Sequence[Reader | None]
    unread: InProgress


async def finish_case(row: CaseRecord, evidence: Evidence, services: Services) -> Row:
    """Returns the journal's row. If the run stops first, RunStopped leaves the case pending."""
    setup, case, recall = services.setup, evidence.case, evidence.recall
    place = row.history_id, row.case_id, row.repeat
    reading = MeteredModels(services.client, Purpose("answer", *place))
    judging = MeteredModels(services.client, Purpose("judge", *place))
    row.tags, row.recall_ms = dict(recall.notes), recall.ms
    row.status = "ok" if recall.supported else "unsupported"
    failure = recall.failure
    try:
        if recall.supported and not failure:
            failure = await failure_of("read", _read(row, evidence, services, reading))
    finally:
        services.unread.add(-1)
    if recall.supported and not failure:
        failure = await judge_case(row, case, _response(row, evidence), setup.judge, judging)
    settle(row, failure, case, setup.benchmark, setup.judge)
    if services.writer.manifest.spend_visible:
        row.answer_usd = total([recall.tally.usd, reading.tally.usd])
    row.judge_usd = judging.tally.usd
    tallies = recall.tally, reading.tally, judging.tally
    if reading.replies or judging.replies or recall.tally.prompt_cut:
        row.prompt_cut = any(tally.prompt_cut for tally in tallies)
    finished = vars(row) | {"call_ids": [id for tally in tallies for id in tally.call_ids]}
    services.writer.journal.append("cases", finished)
    return finished


def _response(row: CaseRecord, evidence: Evidence) -> Response:
    return Response(row.answer or "", evidence.traced, evidence.recall.decision, evidence.recall.ms)


async def _read(
    row: CaseRecord, evidence: Evidence, services: Services, models: MeteredModels
) -> None:
    case, reader = evidence.case, services.readers[row.repeat]
    row.metrics = as_floats(services.setup.benchmark.recall_metrics(case, _response(row, evidence)))
    if reader and case.action in ("recall", "as_of") and not case.auxiliary:
        prompt = await _ask(reader, row, evidence, models)
        if prompt is not None:
            part = {"case_id": row.case_id, "repeat": row.repeat, "prompt": str(prompt)}
            services.writer.journal.append("evidence", part)
    if models.tally.timed:
        row.latency_ms = (row.recall_ms or 0.0) + (row.read_ms or 0.0)


async def _ask(
    reader: Reader, row: CaseRecord, evidence: Evidence, models: MeteredModels
) -> str | None:
    """Enters the reader's answer in the row, and returns its prompt."""
    query = evidence.case.query
    if options := evidence.case.options:
        query = replace(query, text="\n".join([query.text, "", *options]), options=options)
    start = time.perf_counter()
    answer = await reader.read(query, evidence.recall.items, models)
    elapsed = (time.perf_counter() - start) * 1000
    row.answer, row.abstained = answer.text, abstains(answer.text)
    row.reader_model = None if answer.model is None else str(answer.model)
    row.tags |= {name: str(value) for name, value in answer.tags.items()}
    # The calls' own time leaves out queueing and back-off, and survives the cache.
    if models.tally.timed:
        row.read_ms = models.tally.ms if models.replies else elapsed
    evidence.score_reading(row, answer.items_read, answer.prompt)
    if replies := models.replies:
        row.cached = any(reply.cached for reply in replies)
        row.tokens_in = _sum_if_known([reply.tokens_in for reply in replies])
        row.tokens_out = _sum_if_known([reply.tokens_out for reply in replies])
    return answer.prompt


def _sum_if_known(tokens: Sequence[int | None]) -> int | None:
    return None if None in tokens else sum(filter(None, tokens))
