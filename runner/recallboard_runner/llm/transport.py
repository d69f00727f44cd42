"""One HTTP attempt through the openai SDK, with its own retries switched off.

The SDK takes most of a second to import, so this is imported only once a model is needed.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import date
from typing import Any
from urllib.parse import quote, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
import openai

from recallboard_runner.llm import Endpoint, is_loopback
from recallboard_runner.llm.failures import NOT_SENT, CallFailed, NoReply, decode, rejection
from recallboard_runner.secrets import redact
from recallboard_store.errors import InputError
from recallboard_store.format.journal import encode

_CONNECT_SECONDS = 15
# Under the five seconds after which many servers close an idle connection.
_IDLE_SECONDS = 4
_LONGEST_HEADER = 65_536
# No server needs them, and the SDK's time for a call grows with its headers.
_ABOUT_THIS_MACHINE = [
    f"X-Stainless-{name}"
    for name in ("Lang", "Package-Version", "OS", "Arch", "Runtime", "Runtime-Version", "Async")
]

# Is shown the headers of a reply, or of a refusal.
Observer = Callable[[Mapping[str, str]], None]


class Connection:
    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self._endpoint, self._timeout = endpoint, timeout
        headers: dict[str, Any] = dict.fromkeys(_ABOUT_THIS_MACHINE, openai.omit)
        if endpoint.provider == "azure" and endpoint.key:
            headers["api-key"] = endpoint.key
        self.sdk = openai.AsyncOpenAI(
            base_url=endpoint.base_url,
            api_key=endpoint.key or "none",
            default_headers=headers,
            default_query={"api-version": endpoint.api_version} if endpoint.api_version else None,
            max_retries=0,
            timeout=openai.Timeout(None, connect=_CONNECT_SECONDS),
            http_client=_http_client(endpoint.base_url),
        )
        self._root = str(self.sdk.base_url).rstrip("/")

    async def post(self, path: str, body: Mapping[str, Any], observe: Observer) -> dict[str, Any]:
        url = f"{self._root}{path}"  # Whole, since the SDK is slow to join it to its own.
        async with self.attempt(self._timeout, observe):
            response = await self.sdk.post(url, cast_to=httpx2.Response, content=encode(body))
        observe(response.headers)
        reply = decode(response.content)
        # OpenRouter reports an upstream failure inside a reply with status 200.
        code = reply["error"].get("code") if isinstance(reply.get("error"), dict) else None
        if isinstance(code, int) and code >= 400 and not reply.get("choices"):
            raise rejection(code, encode(reply).decode(), {})
        return reply

    async def shutdown_date(self) -> date | None:
        """From the model's entry. Many servers have none, which is no fault."""
        with suppress(CallFailed, KeyError, ValueError):
            async with self.attempt(min(self._timeout, _CONNECT_SECONDS)):
                path = f"/models/{quote(self._endpoint.model)}"
                entry = await self.sdk.get(path, cast_to=httpx2.Response)
            return date.fromisoformat(str(decode(entry.content)["shutdown_date"])[:10])
        return None

    @asynccontextmanager
    async def attempt(self, timeout: float, observe: Observer | None = None) -> AsyncIterator[None]:
        """Raises whatever goes wrong in the SDK as a CallFailed."""
        try:
            # One deadline for the whole call, so that a reply that trickles cannot stall a run.
            async with asyncio.timeout(timeout):
                yield
        except openai.APIStatusError as error:
            refusal = error.response
            if observe:
                observe(refusal.headers)
            raise rejection(refusal.status_code, refusal.text, refusal.headers) from None
        except TimeoutError:
            raise NoReply(f"no reply in {timeout:g} s", retryable=True) from None
        except openai.APIError as error:
            cause, url = error.__cause__ or error, self._endpoint.base_url
            raise CallFailed(
                redact(f"cannot reach {url} ({type(cause).__name__}: {cause})"),
                retryable=True,
                status=NOT_SENT if "Connect" in type(cause).__name__ else None,
            ) from None


def _http_client(url: str) -> httpx2.AsyncClient:
    """The SDK's own stack knows every kind of proxy, but none reaches this machine's servers."""
    parts = urlsplit(url)
    has_proxy = not getproxies().keys().isdisjoint((parts.scheme, "all"))
    by_proxy = has_proxy and not is_loopback(url) and not proxy_bypass(parts.netloc)
    transport = None if by_proxy else _OverAiohttp(secure=parts.scheme == "https")
    try:
        return openai.DefaultAsyncHttpxClient(transport=transport)
    except (ImportError, ValueError) as error:
        raise InputError(
            f"The proxy in HTTPS_PROXY or ALL_PROXY cannot be used ({type(error).__name__}). Give "
            "an address that starts with http://, https:// or socks5://; the last needs socksio."
        ) from None


class _OverAiohttp(httpx2.AsyncBaseTransport):
    """Takes much less processor time than the SDK's own stack, and retries no POST.

    The SDK's adapter for aiohttp is no quicker, and reports a dropped connection as one never made.
    Redirects, cookies and decompression are left to the layers above.
    """

    def __init__(self, *, secure: bool) -> None:
        # The SDK's own choice of authorities, which is slow to load where it is not needed.
        self._certificates = httpx2.create_ssl_context() if secure else True
        self._session: aiohttp.ClientSession | None = None

    def _open(self, connect_seconds: float | None) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, ssl=self._certificates, keepalive_timeout=_IDLE_SECONDS
            ),
            timeout=aiohttp.ClientTimeout(connect=connect_seconds),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            max_field_size=_LONGEST_HEADER,
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        # A session belongs to the loop on which it is made.
        self._session = self._session or self._open(request.extensions["timeout"]["connect"])
        try:
            async with self._session.request(
                request.method,
                str(request.url),
                headers=request.headers.multi_items(),
                data=await request.aread() or None,
                allow_redirects=False,
            ) as reply:
                body = httpx2.ByteStream(await reply.read())
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise httpx2.ConnectError(str(error)) from error
        except (aiohttp.ClientError, OSError) as error:
            raise httpx2.ReadError(str(error) or type(error).__name__) from error
        return httpx2.Response(reply.status, headers=reply.raw_headers, stream=body)

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()
