"""A memory service over HTTP: calling it, waiting for it, and reading its results."""

import json
import ssl
import time
from collections.abc import Callable, Mapping, Sized
from contextlib import closing
from typing import Any

import httpx2
from tenacity import RetryCallState, Retrying, retry_if_result, stop_after_attempt

from recallboard_runner.contracts import (
    Capabilities,
    MemoryContext,
    Recalled,
    StillIndexing,
    TransientError,
)
from recallboard_runner.files.values import parse_date
from recallboard_runner.llm import failures, is_loopback
from recallboard_runner.secrets import redact
from recallboard_store.errors import InputError

_FIRST_POLL_SECONDS = 0.02
_LONGEST_POLL_SECONDS = 2.0
_THROTTLED_TRIES = 8
_LONGEST_PAUSE_SECONDS = 120.0


def wait_for(done: Callable[[], bool], timeout: float, what: str, progress: Sized = ()) -> None:
    """If `progress` has changed its size when the time runs out, the error is StillIndexing."""
    deadline, pause, before = time.monotonic() + timeout, _FIRST_POLL_SECONDS, len(progress)
    while not done():
        remaining = deadline - time.monotonic()
        if remaining <= 0:
            kind = TimeoutError if len(progress) == before else StillIndexing
            raise kind(f"waited {timeout:g} s for {what}")
        time.sleep(min(pause, remaining))
        pause = min(pause * 1.25, _LONGEST_POLL_SECONDS)


def service_capabilities(url: str | None, **more: Any) -> Capabilities:
    """Without a `url` the server is ours. It is metered, which takes one history at a time."""
    return Capabilities(cost_visible=not url, max_parallel=4 if url else 1, **more)


def as_recalled(system: str, text: Any, source_ids: Any, score: Any, date: Any) -> Recalled:
    ids = [source_ids] if isinstance(source_ids, str) else source_ids or []
    if not isinstance(text, str):
        raise unexpected(system, "a result's text", "a string", text)
    if not (isinstance(ids, list) and all(isinstance(each, str) for each in ids)):
        raise unexpected(system, "a result's source ids", "the ids that it was given", ids)
    if isinstance(score, bool) or not isinstance(score, int | float | None):
        raise unexpected(system, "a result's score", "a number", score)
    moment = parse_date(date, f"A result of {system}") if date else None
    return Recalled(text, ids, None if score is None else float(score), moment)


def unexpected(system: str, what: str, wanted: str, found: Any) -> InputError:
    shown = redact(repr(found))[:200]
    return InputError(f"{system} returned {shown} as {what}. It must be {wanted}.")


class Rejected(Exception):
    """The service turned a request down, or answered with something unusable."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Service:
    """The base of an adapter that speaks HTTP."""

    def __init__(
        self,
        name: str,
        url: str,
        context: MemoryContext,
        headers: Mapping[str, str] | None = None,
        timeout: float = 600.0,
    ) -> None:
        if not all(text.isascii() and text.isprintable() for text in (headers or {}).values()):
            raise InputError(f"The key for {name} holds characters that no key has. Set it again.")
        self.name, self._url, self._context = name, url, context
        # The routes of what the adapter has made on the service, which `close` deletes.
        self._made: list[str] = []
        self._reached = False
        self._client = httpx2.Client(
            base_url=url,
            headers=headers,
            timeout=httpx2.Timeout(timeout, connect=10.0),
            trust_env=not is_loopback(url),
            # Loading the certificates takes longer than many calls, and plain HTTP needs none.
            verify=url.startswith("https") or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        )

    def call(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        """The decoded reply; its text if it is not JSON. Only a 429 is sent again, since after
        any other fault a write may have been stored."""
        reply = Retrying(
            retry=retry_if_result(lambda reply: reply.status_code == 429),
            wait=_pause,
            sleep=self._sleep,
            stop=stop_after_attempt(_THROTTLED_TRIES),
            retry_error_callback=_last_reply,
        )(self._send, method, path, body, query, headers)
        if not reply.is_success:
            raise self._fault(f"{method} {path}", reply)
        try:
            return reply.json()
        except ValueError:
            return reply.text

    def close(self) -> None:
        with closing(self._client):
            for path in self._made:
                try:
                    self.call("DELETE", path)
                except Rejected as error:
                    if error.status != 404:
                        raise

    def _sleep(self, seconds: float) -> None:
        with self._context.waiting():
            time.sleep(seconds)

    def _send(self, method: str, path: str, body: Any, query: Any, headers: Any) -> httpx2.Response:
        content = None if body is None else json.dumps(body, default=str)
        kind = {"Content-Type": "application/json"} if content else {}
        try:
            reply = self._client.request(
                method, path, content=content, params=query or None, headers=kind | (headers or {})
            )
        except httpx2.InvalidURL as error:
            raise Rejected(f"{self.name} cannot be sent this request: {error}") from None
        except httpx2.HTTPError as error:
            cause = redact(f"{self.name} at {self._url} ({type(error).__name__}: {error})")
            if isinstance(error, httpx2.ConnectError) and not self._reached:
                raise InputError(f"Cannot reach {cause}. Start it, or check its url.") from None
            raise TransientError(f"no reply from {cause}") from None
        self._reached = True
        return reply

    def _fault(self, request: str, reply: httpx2.Response) -> Exception:
        status, text = reply.status_code, " ".join(redact(reply.text).split())[:300]
        message = f"{self.name} answered {request} with HTTP {status}: {text}"
        if status in (401, 402):
            return InputError(f"{message}. Check its key{' and credit' if status == 402 else ''}.")
        if failures.is_retryable(status):
            return TransientError(message)
        return Rejected(message, status)


def _last_reply(state: RetryCallState) -> Any:
    return state.outcome and state.outcome.result()


def _pause(state: RetryCallState) -> float:
    asked = failures.retry_after(_last_reply(state).headers)
    pause = failures.backoff(state.attempt_number) if asked is None else asked
    return min(pause, _LONGEST_PAUSE_SECONDS)
