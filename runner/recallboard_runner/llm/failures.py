"""How a model call or a case can fail, and what each failure means for the run."""

import asyncio
import json
import random
import re
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Literal, TypeVar

import orjson

from recallboard_runner.contracts import TransientError
from recallboard_runner.secrets import describe, redact
from recallboard_store.errors import RecallboardError
from recallboard_store.format.journal import encode
from recallboard_store.format.records import CallRecord

T = TypeVar("T")
StopKind = Literal["cap", "interrupted", "other"]

NOT_SENT = 0  # Stands in for a status when no connection was made, so that nothing was billed.
# The statuses with which a server says that it will not do this request.
REJECTED = (400, 413, 422)
# After this many like refusals in a row, the fault is taken to be the account's or the server's.
LONG_SERIES = 10

_FIRST_BACKOFF_SECONDS = 0.25
_LONGEST_BACKOFF_SECONDS = 30.0
_TOO_LONG = re.compile(
    r"context|too (long|large|many tokens)|maximum.{0,30}length|new_tokens", re.I
)
_ABOUT_THE_TEXT = re.compile("moderat|flagged|content.(policy|filter)|not finish the message", re.I)
_RETIRED = re.compile("deprecated|decommissioned|retired|shut down", re.I)
_QUOTA_SIGNS = re.compile(
    "insufficient_quota|credit balance is too low|billing_hard_limit|calls / month|perday", re.I
)
# A gateway gives these when the provider's reply did not reach it, though the work may be done.
_LOST_ON_THE_WAY = (502, 504, *range(520, 528))
_BAD_KEY = re.compile("API_KEY_INVALID|valid API key|API key (not valid|expired)")
# HTTP libraries have exceptions of their own, which derive from none of Python's.
_TRANSIENT_NAME = re.compile("Timeout|Connect|RateLimit|Transport|Unavailable|InternalServer")


class CallFailed(Exception):
    """One call failed. `status` is None when no HTTP error came back."""

    def __init__(
        self,
        message: str,
        *,
        retryable: bool = False,
        status: int | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.status = status
        self.retry_after = retry_after
        # A refused call is free. One that broke off may have been billed.
        self.may_be_billed = status is None
        # Set when a reply came and was billed, but could not be used.
        self.billed: CallRecord | None = None

    @property
    def is_too_long(self) -> bool:
        return self.status == 413 or bool(_TOO_LONG.search(str(self)))

    @property
    def is_about_the_prompt(self) -> bool:
        return self.is_too_long or bool(_ABOUT_THE_TEXT.search(str(self)))

    @property
    def says_retired(self) -> bool:
        return self.status == 410 or bool(_RETIRED.search(str(self)))


class NoReply(CallFailed):
    """The deadline passed."""


class Declined(CallFailed):
    """The model refused, or said nothing. Worth one resume, but not endless ones."""


class RunStopped(RecallboardError):
    """No further call may start. Unfinished cases stay pending, for `resume`."""

    kind: StopKind = "other"


class Deferred(BaseException):
    """The request is queued for a batch. Not an Exception, so that no plug-in takes it for one."""


@dataclass(frozen=True)
class Failure:
    """Why a case has no result."""

    stage: str
    message: str
    retryable: bool

    @classmethod
    def of(cls, stage: str, error: BaseException) -> "Failure":
        if isinstance(error, CallFailed):
            return cls(stage, describe(error), error.retryable)
        transient = isinstance(
            error, OSError | TransientError | MemoryError | asyncio.CancelledError
        ) or any(_TRANSIENT_NAME.search(kind.__name__) for kind in type(error).__mro__)
        return cls(stage, describe(error), transient)


async def failure_of(stage: str, work: Awaitable[object]) -> Failure | None:
    """Whatever a plug-in or a model does wrong fails only its case. A stop passes through."""
    try:
        await work
    except RecallboardError:
        raise
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        with suppress(RuntimeError):  # A run that only recalls finishes its cases outside the loop.
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from error
        return Failure.of(stage, error)
    return None


@contextmanager
def unless_refused() -> Iterator[None]:
    """Pass over a final refusal, such as a content filter's, where it costs only one draft."""
    try:
        yield
    except CallFailed as failure:
        if failure.retryable:
            raise


def gist(error: object) -> str:
    """What like refusals have in common, without their amounts, times and ids."""
    return re.sub(r"\S*\d\S*", "", str(error))


class Retries:
    """Of one call."""

    def __init__(self, most: int) -> None:
        self.most, self.used = most, 0

    async def run(
        self,
        attempt: Callable[[], Awaitable[T]],
        may_pass: Callable[[CallFailed], bool],
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> T:
        """Not through tenacity, which would add a tenth to every call's processor time."""
        while True:
            try:
                return await attempt()
            except CallFailed as failure:
                if not may_pass(failure) or self.used >= self.most:
                    raise
                await sleep(failure.retry_after or backoff(self.used))
                self.used += 1


def backoff(tries: int) -> float:
    longest = min(_FIRST_BACKOFF_SECONDS * 2.0**tries, _LONGEST_BACKOFF_SECONDS)
    return random.uniform(longest / 2, longest)


def is_retryable(status: int) -> bool:
    return status in (408, 409, 425, 429) or status >= 500


def retry_after(headers: Mapping[str, str], body: str = "") -> float | None:
    """Seconds to wait, from a header in milliseconds, in seconds or as a date, or from the body."""
    for header, scale in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers[header]) * scale)
    with suppress(KeyError, ValueError, TypeError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    delay = re.search(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"', body)  # Gemini's RetryInfo.
    return float(delay[1]) if delay else None


def refused_throughout(model: str, failure: CallFailed) -> RunStopped:
    return RunStopped(
        f"{model} refuses one call after another ({failure}). Check the account's spending limit "
        "and the request's settings, then resume."
    )


def decode(content: bytes) -> dict[str, Any]:
    text = redact(content.decode(errors="replace"))
    try:
        try:
            body = orjson.loads(text)
        except orjson.JSONDecodeError:
            body = json.loads(text)  # Accepts half an emoji, which a token limit can leave.
    except (ValueError, RecursionError):
        raise CallFailed(f"the reply is not whole JSON: {text[:80]!r}", retryable=True) from None
    if not isinstance(body, dict):
        raise CallFailed(f"the reply is not a JSON object: {text[:80]!r}", retryable=True)
    # JSON may spell a key's characters with escapes, which the first pass does not see.
    return orjson.loads(redact(encode(body).decode())) if "\\" in text else body


def rejection(status: int, text: str, headers: Mapping[str, str]) -> CallFailed:
    text, is_from_a_proxy = redact(text), False
    try:
        body = json.loads(text)
        error = (body[0] if isinstance(body, list) else body)["error"]  # Gemini sends a list.
        code = error.get("status") or error.get("code") or error.get("type")
        summary = f"{error['message']} ({code})" if code else str(error["message"])
    except (ValueError, LookupError, TypeError, AttributeError):
        summary, is_from_a_proxy = text, True
    wait = retry_after(headers, text)
    if status == 400 and _BAD_KEY.search(text):
        status = 401  # Gemini answers a bad key with 400.
    meant = status
    if status == 429 and "request too large" in text.lower():
        meant = 413  # More than the limit for a whole minute, so no wait helps.
    elif status == 402 and wait is not None:
        meant = 429  # OpenRouter: calls in flight hold the balance for now.
    elif _QUOTA_SIGNS.search(text):
        meant = 402
    failure = CallFailed(
        f"HTTP {status}: {' '.join(redact(summary).split())[:400]}",
        retryable=is_retryable(meant),
        status=meant,
        retry_after=wait,
    )
    failure.may_be_billed = status in _LOST_ON_THE_WAY or (status >= 500 and is_from_a_proxy)
    return failure
