"""A case between its recall and its row in the journal."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from recallboard_runner.contracts.benchmark import Response, UnreadableVerdictError
from recallboard_runner.judges.matching import abstains
from recallboard_runner.judging import apply_verdict, as_floats, missed_metrics
from recallboard_runner.llm.client import MeteredModels, ModelClient
from recallboard_runner.llm.ledger import Purpose, total
from recallboard_runner.plugins.components import Reader
from recallboard_runner.plugins.setup import Setup
from recallboard_runner.run.evidence import Evidence
from recallboard_runner.run.history import Failure
from recallboard_store.errors import RecallboardError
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


class OpenCase:
    """If the run stops first, a stage raises RunStopped and the case stays pending."""

    def __init__(self, row: CaseRecord, evidence: Evidence, services: Services) -> None:
        self.row = row
        self.failure = evidence.recall.failure
        self._evidence, self._case, self._recall = evidence, evidence.case, evidence.recall
        self._services, self._setup = services, services.setup
        place = row.history_id, row.case_id, row.repeat
        self._reading = MeteredModels(services.client, Purpose("answer", *place))
        self._judging = MeteredModels(services.client, Purpose("judge", *place))
        row.tags, row.recall_ms = dict(self._recall.notes), self._recall.ms
        row.status = "ok" if self._recall.supported else "unsupported"

    async def read(self) -> None:
        case, row, reader = self._case, self.row, self._services.readers[self.row.repeat]
        if self.failure or row.status != "ok":
            return
        with self._failing_at("read"):
            row.metrics = as_floats(self._setup.benchmark.recall_metrics(case, self._response()))
            if reader and case.action in ("recall", "as_of") and not case.auxiliary:
                await self._ask(reader)
            if self._reading.tally.timed:
                row.latency_ms = (row.recall_ms or 0.0) + (row.read_ms or 0.0)

    async def judge(self) -> None:
        case, row, judge = self._case, self.row, self._setup.judge
        if self.failure or row.status != "ok":
            return
        with self._failing_at("judge"):
            if judge and (not case.auxiliary or judge.capabilities.grades_checks):
                apply_verdict(row, await judge.grade(case, self._response(), self._judging))
            elif case.auxiliary and not row.metrics:
                row.status = "unsupported"

    async def record(self) -> None:
        row, setup, writer = self.row, self._setup, self._services.writer
        if failure := self.failure:
            row.status, row.retryable = "error", failure.retryable
            row.error_stage, row.error = failure.stage, failure.message
            row.correct = False if setup.judge else None
            row.latency_ms = None
        if row.status != "ok":
            missed = missed_metrics(setup.benchmark, setup.judge, self._case, row.status)
            row.metrics = missed | row.metrics
        recalling, reading, judging = self._recall.tally, self._reading.tally, self._judging.tally
        if writer.manifest.spend_visible:
            row.answer_usd = total([recalling.usd, reading.usd])
        row.judge_usd = judging.usd
        if self._reading.replies or self._judging.replies or recalling.prompt_cut:
            row.prompt_cut = recalling.prompt_cut or reading.prompt_cut or judging.prompt_cut
        call_ids = [*recalling.call_ids, *reading.call_ids, *judging.call_ids]
        writer.journal.append("cases", vars(row) | {"call_ids": call_ids})

    def _response(self) -> Response:
        recall = self._recall
        return Response(self.row.answer or "", self._evidence.traced, recall.decision, recall.ms)

    @contextmanager
    def _failing_at(self, stage: str) -> Iterator[None]:
        try:
            yield
        except RecallboardError:
            raise
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if _is_being_cancelled():
                raise  # The run has cancelled it, not the plug-in.
            if isinstance(error, UnreadableVerdictError):
                self.row.judge_reply = error.reply
            self.failure = Failure.of(stage, error)

    async def _ask(self, reader: Reader) -> None:
        row, models, query = self.row, self._reading, self._case.query
        if options := self._case.options:
            query = replace(query, text="\n".join([query.text, "", *options]), options=options)
        start = time.perf_counter()
        answer = await reader.read(query, self._recall.items, models)
        elapsed = (time.perf_counter() - start) * 1000
        row.answer, row.abstained = answer.text, abstains(answer.text)
        row.reader_model = None if answer.model is None else str(answer.model)
        row.tags |= {name: str(value) for name, value in answer.tags.items()}
        # The calls' own time leaves out queueing and back-off, and survives the cache.
        if models.tally.timed:
            row.read_ms = models.tally.ms if models.replies else elapsed
        self._evidence.score_reading(row, answer.items_read, answer.prompt)
        if replies := models.replies:
            row.cached = any(reply.cached for reply in replies)
            row.tokens_in = _sum_if_known([reply.tokens_in for reply in replies])
            row.tokens_out = _sum_if_known([reply.tokens_out for reply in replies])
        if answer.prompt is not None:
            part = {"case_id": row.case_id, "repeat": row.repeat, "prompt": str(answer.prompt)}
            self._services.writer.journal.append("evidence", part)


def _is_being_cancelled() -> bool:
    try:
        task = asyncio.current_task()
    except RuntimeError:  # A run that only recalls finishes its cases outside the loop.
        return False
    return bool(task and task.cancelling())


def _sum_if_known(tokens: Sequence[int | None]) -> int | None:
    return None if None in tokens else sum(filter(None, tokens))
