"""What the fake memory services share: routing, and a search by shared words."""

import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

KEY = "fake-key-0123456789"


@dataclass
class Call:
    method: str
    path: str
    query: dict
    headers: object
    body: object


class Refusal(Exception):
    def __init__(self, status, message="", headers=None):
        self.status, self.message, self.headers = status, message, headers or {}


def route(method, pattern):
    def mark(handler):
        handler.route = method, re.compile(pattern.replace("*", "([^/]+)"))
        return handler

    return mark


def fields(body, required, optional=""):
    """A field that the protocol does not document is an error, so that a typo cannot pass."""
    required, optional = set(required.split()), set(optional.split())
    if wrong := (required - set(body)) | (set(body) - required - optional):
        raise Refusal(400, f"missing or unknown fields: {sorted(wrong)}")


def best(items, query, limit, text):
    def shared(item):
        return len({*re.findall(r"\w+", query.lower())} & {*re.findall(r"\w+", text(item).lower())})

    return sorted(filter(shared, items), key=shared, reverse=True)[:limit]


class FakeService:
    """`before` sees each call first, and may raise a Refusal."""

    def __init__(self, port=0):
        self.calls = []
        self.before = lambda call: None
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", port), _Handler)
        self._server.fake = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def serve(self):
        self._server.serve_forever(0.01)

    def authorise(self, call):
        pass

    def answer(self, call):
        with self._lock:
            self.calls.append(call)
            self.before(call)
            self.authorise(call)
            for name, handler in vars(type(self)).items():
                method, pattern = getattr(handler, "route", (None, None))
                if method == call.method and (found := pattern.fullmatch(call.path)):
                    return getattr(self, name)(call, *found.groups())
            raise Refusal(404, "no such route")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _answer(self):
        address = urlsplit(self.path)
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query, body = dict(parse_qsl(address.query)), json.loads(content or "null")
        call = Call(self.command, address.path, query, self.headers, body)
        try:
            status, headers, reply = 200, {}, self.server.fake.answer(call)
        except Refusal as refusal:
            status, headers, reply = refusal.status, refusal.headers, {"error": refusal.message}
        content = json.dumps(reply).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = _answer

    def log_message(self, *_):
        pass
