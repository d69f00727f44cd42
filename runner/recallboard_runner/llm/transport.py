"""One HTTP attempt through the openai SDK, with its own retries switched off."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import date
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit
from urllib.request import getproxies, proxy_bypass

import orjson

from recallboard_runner.llm import Endpoint, failures, is_loopback
from recallboard_runner.llm.failures import NOT_SENT, CallFailed, NoReply
from recallboard_runner.secrets import redact
from recallboard_store.errors import InputError
from recallboard_store.format.journal import encode

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_CONNECT_SECONDS = 15
_QUOTA_SIGNS = re.compile(
    "insufficient_quota|credit balance is too low|billing_hard_limit|calls / month|perday", re.I
)
# A gateway gives these when the provider's reply did not reach it, though the work may be done.
_LOST_ON_THE_WAY = (502, 504, *range(520, 528))
_BAD_KEY = re.compile("API_KEY_INVALID|valid API key|API key (not valid|expired)")


class Transport:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._clients: dict[tuple[str, str, str | None], AsyncOpenAI] = {}

    def connect(self, endpoint: Endpoint) -> "AsyncOpenAI":
        key = endpoint.base_url, endpoint.key_variable, endpoint.api_version
        if key not in self._clients:
            self._clients[key] = _new_client(endpoint)
        return self._clients[key]

    async def post(
        self,
        endpoint: Endpoint,
        path: str,
        body: Mapping[str, Any],
        observe: Callable[[Mapping[str, str]], None],
    ) -> dict[str, Any]:
        """`observe` is shown the headers of the reply, or of the refusal."""
        import httpx2

        client = self.connect(endpoint)
        async with sdk_failures(endpoint, self._timeout, observe):
            response = await client.post(path, cast_to=httpx2.Response, content=encode(body))
        observe(response.headers)
        reply = decode(response.content)
        # OpenRouter reports an upstream failure inside a reply with status 200.
        code = reply["error"].get("code") if isinstance(reply.get("error"), dict) else None
        if isinstance(code, int) and code >= 400 and not reply.get("choices"):
            raise rejection(code, encode(reply).decode(), {})
        return reply

    async def shutdown_date(self, endpoint: Endpoint) -> date | None:
        """From the model's entry. Many servers have none, which is no fault."""
        import httpx2

        with suppress(CallFailed, KeyError, ValueError):
            async with sdk_failures(endpoint, min(self._timeout, _CONNECT_SECONDS)):
                path = f"/models/{quote(endpoint.model)}"
                entry = await self.connect(endpoint).get(path, cast_to=httpx2.Response)
            return date.fromisoformat(str(decode(entry.content)["shutdown_date"])[:10])
        return None

    async def close(self) -> None:
        while self._clients:
            await self._clients.popitem()[1].close()


@asynccontextmanager
async def sdk_failures(
    endpoint: Endpoint, timeout: float, observe: Callable[[Mapping[str, str]], None] | None = None
) -> AsyncIterator[None]:
    """Raise whatever goes wrong in the SDK as a CallFailed."""
    import openai

    try:
        # One deadline for the whole call, so that a reply that trickles cannot stall a run.
        async with asyncio.timeout(timeout):
            yield
    except openai.APIStatusError as error:
        if observe:
            observe(error.response.headers)
        raise rejection(error.status_code, error.response.text, error.response.headers) from None
    except TimeoutError:
        raise NoReply(f"no reply in {timeout:g} s", retryable=True) from None
    except openai.APIError as error:
        cause = error.__cause__ or error
        raise CallFailed(
            redact(f"cannot reach {endpoint.base_url} ({type(cause).__name__}: {cause})"),
            retryable=True,
            status=NOT_SENT if "Connect" in type(cause).__name__ else None,
        ) from None


def _new_client(endpoint: Endpoint) -> "AsyncOpenAI":
    import openai

    from recallboard_runner.llm.aiohttp_transport import AiohttpTransport

    # The SDK's own stack knows every kind of proxy.
    url = endpoint.base_url
    direct = (
        None if _goes_by_proxy(url) else AiohttpTransport(secure=urlsplit(url).scheme == "https")
    )
    try:
        http_client = openai.DefaultAsyncHttpxClient(transport=direct)
    except (ImportError, ValueError) as error:
        raise InputError(
            f"The proxy in HTTPS_PROXY or ALL_PROXY cannot be used ({type(error).__name__}). Give "
            "an address that starts with http://, https:// or socks5://; the last needs socksio."
        ) from None
    is_azure = endpoint.provider == "azure"
    return openai.AsyncOpenAI(
        base_url=url,
        api_key=endpoint.key or "none",
        default_headers={"api-key": endpoint.key} if is_azure and endpoint.key else None,
        default_query={"api-version": endpoint.api_version} if endpoint.api_version else None,
        max_retries=0,
        timeout=openai.Timeout(None, connect=_CONNECT_SECONDS),
        http_client=http_client,
    )


def _goes_by_proxy(url: str) -> bool:
    """A proxy set for the internet cannot reach this machine's own servers."""
    parts = urlsplit(url)
    is_set = not getproxies().keys().isdisjoint((parts.scheme, "all"))
    return is_set and not is_loopback(url) and not proxy_bypass(parts.netloc)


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
    wait = failures.retry_after(headers, text)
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
        retryable=failures.is_retryable(meant),
        status=meant,
        retry_after=wait,
    )
    failure.may_be_billed = status in _LOST_ON_THE_WAY or (status >= 500 and is_from_a_proxy)
    return failure
