"""An OpenAI-compatible endpoint on loopback that forwards through the run's model client."""

import hmac
import json
import os
import secrets
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from recallboard_runner.contracts import MemoryContext
from recallboard_runner.contracts.requests import CHAT, EMBEDDINGS, Model, Request
from recallboard_runner.llm.failures import CallFailed
from recallboard_runner.memories.systems import metering
from recallboard_runner.secrets import describe, read_key
from recallboard_store.errors import InputError, RecallboardError
from recallboard_store.format.journal import encode

KEY_VARIABLE = "RECALLBOARD_PROXY_KEY"

_LARGEST_REQUEST_BYTES = 64 << 20
_JSON = "application/json"
_FAULTS = {
    "prompts cut": "The model's server cut {} of its prompts short. Give it a larger context.",
    "replies cut off": "{} of the model's replies hit the token limit, and may not be stored.",
    "nothing extracted": "All {} extractions of a history were empty, or not in its format.",
}


class MeteringProxy:
    """Give the system `url` and `key`. The real keys stay here.

    A model outside `models` goes to the run's endpoint. Calls are charged to `context`, which
    may be swapped between histories; while it is None they are refused.
    """

    def __init__(
        self,
        context: MemoryContext | None,
        models: Sequence[Model] = (),
        *,
        port: int = 0,
        key: str | None = None,
    ) -> None:
        self.context = context
        self.key = key or secrets.token_urlsafe(24)
        self.calls, self._faults = 0, Counter[str]()
        self._extracted: list[bool] = []
        self._models = {(model.path, model.name): model for model in models}
        try:
            self._server = _Server(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(
                f"The metering proxy cannot listen on port {port} ({error.strerror}). "
                "Choose another proxy_port."
            ) from None
        self._server.proxy = self
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self) -> None:
        self.context = None
        self._server.shutdown()
        self._server.server_close()

    def require_use(self, system: str) -> None:
        """A system that goes round the proxy would be shown as free."""
        if not self.calls:
            raise InputError(
                f"{system} is declared metered, but made no call through the proxy. Have it use "
                'the proxy\'s address and key, or set cost to "none" or "unknown".'
            )

    def note_extraction(self, stored: bool) -> None:
        self._extracted.append(stored)
        if self.context and not stored:
            with self.context.timed("empty-extraction"):  # Counted in the ledger.
                pass

    def missing_parts(self) -> dict[str, str]:
        """Systems take a cut-off reply for an empty one, and never learn of a cut prompt."""
        faults = dict(self._faults)
        if self._extracted and not any(self._extracted):
            faults["nothing extracted"] = len(self._extracted)
        return {name: _FAULTS[name].format(times) for name, times in faults.items()}

    def forward(self, path: str, body: dict[str, Any]) -> tuple[str, bytes]:
        """The reply's content type and content."""
        context, name = self.context, body.get("model")
        if context is None:
            raise CallFailed("no history is open", retryable=True, status=503)
        if not isinstance(name, str) or not name:
            raise ValueError("the request names no model")
        self.calls += 1
        model = self._models.get((path, name)) or Model(name, path=path)
        if path == EMBEDDINGS and (own := metering.answer(context, model, body)):
            return _JSON, encode(own)
        # Unstreamed upstream, since not every server reports usage in a stream.
        streamed, wishes = body.pop("stream", False), body.pop("stream_options", None)
        reply = context.send(Request(model, metering.STAGES[path], body, verbatim=True))
        if path == CHAT and reply.truncated:
            self._faults["replies cut off"] += 1
        if reply.prompt_cut:
            self._faults["prompts cut"] += 1
            context.note("system_prompt_cut", "yes")
        if streamed and path == CHAT:
            with_usage = isinstance(wishes, dict) and bool(wishes.get("include_usage"))
            return "text/event-stream", _as_events(reply.body, with_usage)
        return _JSON, encode(reply.body)


def loopback_exemption() -> dict[str, str]:
    """Variables that keep a client from sending our calls to a proxy set for the internet."""
    listed = (os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "").split(",")
    hosts = listed if listed == ["*"] else filter(None, dict.fromkeys([*listed, "127.0.0.1"]))
    return dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(hosts))


def fixed_key() -> str:
    if key := read_key(KEY_VARIABLE):
        return key
    raise InputError(
        f"Metering a running server needs {KEY_VARIABLE}. Set it to a random text, and give the "
        "server the same text as its OpenAI key."
    )


def borrow_proxy(context: MemoryContext, port: int) -> MeteringProxy:
    """The run's proxy at a fixed address, for a server that the user started."""
    proxy = context.shared(f"proxy:{port}", lambda: MeteringProxy(None, port=port, key=fixed_key()))
    proxy.context = context
    return proxy


class _Server(ThreadingTCPServer):
    """Not an HTTPServer, whose look-up of its own name can take seconds."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 128
    proxy: MeteringProxy


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self) -> None:
        proxy = self.server.proxy
        offered = self.headers.get("Authorization", "").encode()
        path = self.path.partition("?")[0].removeprefix("/v1")
        try:
            content = self._content()
            if not hmac.compare_digest(offered, f"Bearer {proxy.key}".encode()):
                raise CallFailed("this is not the run's proxy key", status=401)
            if path not in metering.STAGES:
                routes = " and ".join(metering.STAGES)
                raise CallFailed(f"only {routes} are metered", status=404)
            body = json.loads(content)
            if not isinstance(body, dict):
                raise ValueError("the request is not a JSON object")
            kind, reply = proxy.forward(path, body)
        except Exception as error:
            refusal = {"error": {"message": describe(error), "type": "recallboard_proxy"}}
            # The run's client has already retried whatever was worth it.
            headers = {"Connection": "close", "x-should-retry": "false"}
            self._reply(_status(error), _JSON, encode(refusal), **headers)
        else:
            self._reply(200, kind, reply)

    def _content(self) -> bytes:
        if "Content-Length" not in self.headers:
            raise CallFailed("send a Content-Length", status=411)
        size = int(self.headers["Content-Length"])
        if not 0 <= size <= _LARGEST_REQUEST_BYTES:
            raise CallFailed("the request is too large", status=413)
        return self.rfile.read(size)

    def _reply(self, status: int, kind: str, content: bytes, **headers: str) -> None:
        self.send_response(status)
        headers |= {"Content-Type": kind, "Content-Length": str(len(content))}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _status(error: Exception) -> int:
    if isinstance(error, CallFailed):
        return error.status or 502
    if isinstance(error, RecallboardError):
        return 402
    return 400 if isinstance(error, ValueError) else 500


def _as_events(reply: Mapping[str, Any], include_usage: bool) -> bytes:
    head = {key: value for key, value in reply.items() if key not in ("choices", "usage")}
    head["object"] = "chat.completion.chunk"
    chunks = []
    for position, choice in enumerate(reply.get("choices") or []):
        index = choice.get("index", position)
        delta = dict(choice.get("message") or {})
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [call | {"index": number} for number, call in enumerate(calls)]
        for part, reason in ((delta, None), ({}, choice.get("finish_reason") or "stop")):
            step = {"index": index, "delta": part, "finish_reason": reason}
            chunks.append(head | {"choices": [step]})
    if include_usage:
        chunks.append(head | {"choices": [], "usage": reply.get("usage")})
    events = [encode(chunk).strip() for chunk in chunks] + [b"[DONE]"]
    return b"".join(b"data: " + event + b"\n\n" for event in events)
