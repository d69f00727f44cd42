"""Mem0 and Mastra with a real chat model. A relay notes the usage that its server reports."""

import os

import httpx2
import pytest

from tests.support.fake_openai import Response
from tests.support.fake_systems.helpers import TOOLS, ledger, short_run

MODEL_URL = os.environ.get("RECALLBOARD_TEST_MODEL_URL")

pytestmark = pytest.mark.skipif(not MODEL_URL, reason="Run with `make test-metering`.")


@pytest.mark.parametrize(
    ("memory", "options"),
    [("mem0", {}), ("mastra-om", {"force": True, "packages": TOOLS / "mastra-om"})],
)
def test_metered_tokens_are_those_that_the_server_reported(cli, tmp_path, server, memory, options):
    reported = []

    def relay(request):
        body = request.body | {"max_tokens": 96}  # So small a model may never stop by itself.
        reply = httpx2.post(
            f"{MODEL_URL}/chat/completions", json=body, timeout=None, trust_env=False
        )
        if not request.is_preflight:
            usage = reply.json()["usage"]
            reported.append((usage["prompt_tokens"], usage["completion_tokens"]))
        return Response(reply.json(), reply.status_code)

    server.respond = relay
    flags = ("--base-url", server.url, "--price", "smollm2=0,0", "--timeout", 3600, "--sample", 1)
    short_run(cli, tmp_path, memory, *flags, expect=None, llm="smollm2", **options)
    metered = [(row["tokens_in"], row["tokens_out"]) for row in ledger(cli, "system-llm")]
    assert reported
    assert sorted(metered) == sorted(reported), (metered, reported)
    print(f"{memory}: tokens in and out, {metered}")
