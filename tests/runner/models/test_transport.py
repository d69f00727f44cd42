"""What lies between the SDK and a server: TLS, proxies, redirects and compression."""

import asyncio
import gzip
import json
import ssl
import subprocess

import pytest

from recallboard_runner.llm import Endpoint
from recallboard_runner.llm.failures import NOT_SENT, CallFailed
from recallboard_runner.llm.transport import Connection
from recallboard_store.errors import InputError
from tests.support.fake_openai import FakeOpenAI, Response


def post(url):
    async def once():
        connection = Connection(Endpoint("model", url, "KEY", None, "a-key"), timeout=60)
        async with connection.sdk:
            return await connection.post("/chat/completions", {"said": "é"}, lambda _: None)

    return asyncio.run(once())


def echo(request):
    return Response({"path": request.path, **request.body})


def test_a_certificate_is_checked(tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=fake -addext"
    names = "subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), names, "-out", certificate, "-keyout", key], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with FakeOpenAI(echo, tls=tls) as server:
        with pytest.raises(CallFailed, match="CERTIFICATE_VERIFY_FAILED") as refused:
            post(server.url)
        assert (refused.value.status, server.requests) == (NOT_SENT, [])
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert post(server.url)["said"] == "é"
        assert server.requests[0].headers["authorization"] == "Bearer a-key"


def test_a_server_is_not_told_what_this_machine_is(server):
    server.respond = echo
    post(server.url)
    assert server.requests[0].headers.keys().isdisjoint({"x-stainless-os", "x-stainless-arch"})


def test_a_proxy_carries_all_calls_but_those_to_this_machine(server, monkeypatch):
    server.respond = echo
    monkeypatch.setenv("http_proxy", server.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "intranet")
    assert post("http://models.invalid/v1")["path"] == "http://models.invalid/v1/chat/completions"
    assert post(server.url)["path"] == "/v1/chat/completions"


def test_a_socks_proxy_is_used_or_explained(server, monkeypatch):
    address = server.url.removeprefix("http://").removesuffix("/v1")
    endpoint = Endpoint("m", "https://models.invalid/v1", "KEY", None, None)
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("all_proxy", f"socks5://{address}")
    assert Connection(endpoint, 1).sdk.base_url.host == "models.invalid"
    monkeypatch.setenv("all_proxy", f"socks4://{address}")
    with pytest.raises(InputError, match="socks5://"):
        Connection(endpoint, 1)


def test_a_redirect_is_followed_and_a_compressed_reply_is_read(server):
    def moved(request):
        if request.path != "/new":
            return Response(b"", 307, {"location": "/new"})
        packed = gzip.compress(json.dumps(request.body).encode())
        return Response(packed, headers={"content-encoding": "gzip"})

    server.respond = moved
    assert post(server.url) == {"said": "é"}


def test_a_call_that_is_cut_off_is_sent_once_and_may_have_been_billed(server):
    server.respond = lambda _: Response({"said": "half of this"}, cut=True)
    with pytest.raises(CallFailed) as failed:
        post(server.url)
    assert (failed.value.status, failed.value.retryable, len(server.requests)) == (None, True, 1)
