"""Carries the SDK's requests over aiohttp, in much less processor time than its own stack takes.

The SDK's adapter for aiohttp is no quicker, and reports a dropped connection as one never made.
"""

import aiohttp
import httpx2

# Under the five seconds after which many servers close an idle connection.
_IDLE_SECONDS = 4
_LONGEST_HEADER = 65_536


class AiohttpTransport(httpx2.AsyncBaseTransport):
    """Redirects, cookies and decompression are left to the layers above. No POST is retried."""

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
