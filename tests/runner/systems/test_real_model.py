"""Each memory that calls a model, with a real one. A relay notes what its server reports."""

import os

import httpx2
import pytest

from tests.support.fake_openai import Response
from tests.support.fake_systems.helpers import TOOLS, short_run

MODEL_URL = os.environ.get("RECALLBOARD_TEST_MODEL_URL")
ROUTER = {"classifier": "smollm2", "routes.observational.options.observer": "smollm2"}

pytestmark = pytest.mark.skipif(not MODEL_URL, reason="Run with `make test-metering`.")


@pytest.mark.parametrize(
    ("memory", "options"),
    [
        ("observational", {"observer": "smollm2"}),
        ("router", ROUTER),
        ("langmem", {"llm": "smollm2"}),
        ("cognee", {"llm": "smollm2", "python": TOOLS / "cognee/bin/python"}),
        ("mastra-om", {"llm": "smollm2", "force": True, "packages": TOOLS / "mastra-om"}),
        ("mem0", {"llm": "smollm2"}),
    ],
)
def test_the_ledger_holds_what_the_server_counted(cli, tmp_path, server, memory, options):
    reported = []

    def relay(request):
        # So small a model may never stop by itself.
        limit = min(request.body.get("max_tokens") or 400, 400)
        reply = httpx2.post(
            f"{MODEL_URL}/chat/completions",
            json=request.body | {"max_tokens": limit},
            timeout=None,
            trust_env=False,
        )
        if not request.is_preflight:
            usage = reply.json()["usage"]
            reported.append((usage["prompt_tokens"], usage["completion_tokens"]))
        return Response(reply.json(), reply.status_code)

    server.respond = relay
    flags = ("--base-url", server.url, "--price", "smollm2=0,0", "--timeout", 3600, "--sample", 1)
    summary = short_run(cli, tmp_path, memory, *flags, expect=None, **options).json
    calls = cli.json("sql", "select * from calls where model = 'smollm2' and stage != 'preflight'")
    assert reported
    assert sorted((row["tokens_in"], row["tokens_out"]) for row in calls) == sorted(reported)
    print(summary["name"], *summary["warnings"], sep="\n")
