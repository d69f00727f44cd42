"""A loopback server that speaks enough of the OpenAI protocol, and can misbehave on request."""

import asyncio
import json
import threading
import zlib
from dataclasses import dataclass, field


@dataclass
class Received:
    path: str
    headers: dict
    body: dict
    method: str = "POST"
    # The content, when it is not JSON.
    form: bytes = b""

    @property
    def model(self):
        return self.body.get("model")

    @property
    def prompt(self):
        return "\n".join(str(each["content"]) for each in self.body.get("messages", ()))

    @property
    def is_preflight(self):
        return self.prompt == "Reply with the word yes."


@dataclass
class Response:
    body: dict | bytes
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0.0
    # Promise the whole body, send half of it, and hang up.
    cut: bool = False


def completion(request, text, *, finish_reason="stop", usage=True, **message):
    """`usage` is True for plausible counts, None for none, or the object itself."""
    if usage is True:
        tokens = len(request.prompt) // 4 + 1
        usage = {"prompt_tokens": tokens, "completion_tokens": 3, "total_tokens": tokens + 3}
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": text, **message},
        "finish_reason": finish_reason,
    }
    body = {"id": "fake", "object": "chat.completion", "created": 0, "choices": [choice]}
    return Response({**body, "model": f"{request.model}-served", "usage": usage})


def error(status, message, code=None, headers=None):
    return Response({"error": {"message": message, "code": code}}, status, headers or {})


def usual(request):
    """Depends on the request alone, so that two runs can be compared verdict by verdict."""
    if request.path.endswith("/embeddings"):
        return _embeddings(request)
    if request.path.endswith("/rerank"):
        return _rerank(request)
    checksum = zlib.crc32(request.prompt.encode())
    if request.is_preflight or "yes or no" in request.prompt:
        return completion(request, "yes" if request.is_preflight or checksum % 3 else "no")
    return completion(request, f"answer {checksum}")


def _embeddings(request):
    texts = request.body["input"]
    texts = [texts] if isinstance(texts, str) else texts
    data = []
    for index, text in enumerate(texts):
        vector = [0.0] * 64
        for word in text.lower().split():
            vector[zlib.crc32(word.strip(".,?!:").encode()) % 64] += 1.0
        data.append({"object": "embedding", "index": index, "embedding": vector})
    tokens = sum(len(text) // 4 + 1 for text in texts)
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return Response({"object": "list", "data": data, "model": request.model, "usage": usage})


def _rerank(request):
    asked = set(request.body["query"].lower().split())
    results = [
        {"index": index, "relevance_score": len(asked & set(text.lower().split())) / len(asked)}
        for index, text in enumerate(request.body["documents"])
    ]
    results.sort(key=lambda result: -result["relevance_score"])
    return Response({"results": results, "meta": {"billed_units": {"search_units": 1}}})


class FakeOpenAI:
    """Set `respond` to a function from Received to a Response, a reply's text, or None (usual)."""

    def __init__(self, respond=None, delay=0.0, tls=None):
        self._tls = tls
        self.respond = respond or usual
        self.delay = delay
        self.requests = []
        # Model → the fields of its entry. Asking for an entry is not listed in `requests`.
        self.entries = {}
        self.in_flight = self.most_in_flight = 0

    @property
    def calls(self):
        """The requests, without preflights."""
        return [request for request in self.requests if not request.is_preflight]

    def __enter__(self):
        ready = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=(self._serve(ready),), daemon=True)
        self._thread.start()
        ready.wait()
        return self

    def __exit__(self, *_):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    async def _serve(self, ready):
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(
            self._converse, "127.0.0.1", 0, backlog=1024, ssl=self._tls
        )
        scheme = "https" if self._tls else "http"
        self.url = f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        ready.set()
        await self._closing.wait()
        server.close()

    async def _converse(self, reader, writer):
        try:
            while await self._exchange(reader, writer):
                pass
        except (ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
            pass
        finally:
            writer.close()

    async def _exchange(self, reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
        content = await reader.readexactly(int(headers.get("content-length", 0)))
        method, path, _ = first.split()
        if headers.get("content-type", "").startswith("multipart/"):
            request = Received(path, headers, {}, method, content)
        else:
            request = Received(path, headers, json.loads(content or "{}"), method)
        if "/models/" in path:
            entry = self.entries.get(path.rpartition("/")[2])
            response = Response(entry) if entry else error(404, "No such entry.")
        else:
            self.requests.append(request)
            response = self.respond(request)
        if response is None:
            response = usual(request)
        elif isinstance(response, str):
            response = completion(request, response)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await asyncio.sleep(self.delay + response.delay)
        finally:
            self.in_flight -= 1
        body = response.body
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        fields = {"content-type": "application/json", "content-length": len(body)}
        head = "".join(
            f"{name}: {value}\r\n" for name, value in (fields | response.headers).items()
        )
        sent = body[: len(body) // 2] if response.cut else body
        writer.write(f"HTTP/1.1 {response.status} Fake\r\n{head}\r\n".encode() + sent)
        await writer.drain()
        return not response.cut
