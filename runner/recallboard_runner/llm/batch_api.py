"""OpenAI's Batch API through its SDK: upload a file of requests, start it, watch it, read it."""

import asyncio
from collections.abc import Awaitable, Callable
from itertools import count
from typing import TYPE_CHECKING, Any, Final, TypeVar

from recallboard_runner.llm.endpoints import Endpoint
from recallboard_runner.llm.failures import CallFailed, Retries
from recallboard_runner.llm.transport import Transport, decode, sdk_failures

if TYPE_CHECKING:
    from openai.types import Batch

T = TypeVar("T")

ROUTE: Final = "/v1/chat/completions"
ENDED = ("completed", "failed", "expired", "cancelled")

_TRANSFER_SECONDS = 1800.0
_FIRST_POLL_SECONDS = 0.2
_LONGEST_POLL_SECONDS = 60.0
# How far the server's clock may be behind ours.
_CLOCK_SKEW_SECONDS = 86_400


class BatchApi:
    def __init__(
        self, transport: Transport, endpoint: Endpoint, timeout: float, retries: int
    ) -> None:
        self._sdk = transport.connect(endpoint)
        self._endpoint, self._timeout, self._retries = endpoint, timeout, retries

    async def upload(self, name: str, content: bytes) -> str:
        file = (f"recallboard-{name}.jsonl", content)
        uploaded = await self._call(
            lambda: self._sdk.files.create(file=file, purpose="batch"), _TRANSFER_SECONDS
        )
        return uploaded.id

    async def find(self, file_id: str, uploaded_at: float) -> str | None:
        """The batch of a file, if a request to start it arrived but its reply was lost."""

        async def search() -> str | None:
            async for batch in self._sdk.batches.list(limit=100):
                if batch.input_file_id == file_id:
                    return batch.id
                if batch.created_at < uploaded_at - _CLOCK_SKEW_SECONDS:
                    break
            return None

        return await self._call(search)

    async def start(self, file_id: str, uploaded_at: float) -> str:
        tries = count()

        async def create() -> str:
            if next(tries) and (found := await self.find(file_id, uploaded_at)):
                return found
            batches = self._sdk.batches
            batch = await batches.create(
                input_file_id=file_id, endpoint=ROUTE, completion_window="24h"
            )
            return batch.id

        return await self._call(create)

    async def wait(self, batch_id: str, report: Callable[["Batch"], None], cancel: bool) -> "Batch":
        pause = _FIRST_POLL_SECONDS
        while (batch := await self._retrieve(batch_id)).status not in ENDED:
            if cancel and batch.status in ("validating", "in_progress"):
                try:
                    await self._call(lambda: self._sdk.batches.cancel(batch_id))
                except CallFailed as failure:
                    if failure.status not in (400, 409):  # It has just ended by itself.
                        raise
                cancel = False
            report(batch)
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_POLL_SECONDS)
        return batch

    async def results(self, batch: "Batch") -> dict[str, dict[str, Any]]:
        """The lines of the output and error files, by `custom_id`: their order means nothing."""
        lines = []
        for file_id in filter(None, (batch.output_file_id, batch.error_file_id)):
            lines += await self._lines(file_id)
        return {str(line.get("custom_id")): line for line in lines}

    async def _retrieve(self, batch_id: str) -> "Batch":
        return await self._call(lambda: self._sdk.batches.retrieve(batch_id))

    async def _lines(self, file_id: str) -> list[dict[str, Any]]:
        async def download() -> list[dict[str, Any]]:
            content = (await self._sdk.files.content(file_id)).content
            return [decode(line) for line in content.splitlines() if line.strip()]

        return await self._call(download, _TRANSFER_SECONDS)

    async def _call(self, work: Callable[[], Awaitable[T]], timeout: float = 0.0) -> T:
        async def attempt() -> T:
            async with sdk_failures(self._endpoint, max(timeout, self._timeout)):
                return await work()

        return await Retries(self._retries).run(attempt, lambda failure: failure.retryable)
