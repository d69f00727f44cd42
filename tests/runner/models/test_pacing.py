"""Pacing on a simulated clock. tests/perf/pacing_speed.py measures whole runs."""

import heapq
import random
from types import SimpleNamespace

import pytest

from recallboard import Store
from recallboard_runner.llm import pacing
from tests.support import fake_limits
from tests.support.fake_limits import PrefixCache, TokenBucket
from tests.support.fake_openai import Received
from tests.support.small_runs import small, with_models


def simulate(monkeypatch, make_bucket, rpm=None, tpm=None, calls=600, concurrency=64):
    """Calls take up to 30 ms to reach the server, and up to a second to come back."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(pacing, "time", clock)
    monkeypatch.setattr(fake_limits, "time", clock)
    bucket, pacer, chance = make_bucket(), pacing.Pacer(rpm, tpm), random.Random(0)
    events, in_flight, replies, body = [], 0, 0, None
    while replies < calls:
        prompt = "x" * chance.randint(400, 4000)
        body = body or {"messages": [{"role": "user", "content": prompt}], "max_tokens": 512}
        start = clock.now + max(0.0, pacer.delay(pacing.cost_of(body)))
        # The first call stands for the trial call.
        has_room = in_flight < (concurrency if replies else 1)
        if has_room and (not events or start < events[0][0]):
            clock.now, in_flight = start + 1e-9, in_flight + 1
            pacer.delay(pacing.cost_of(body))
            ticket = pacer.take(pacing.cost_of(body))
            heapq.heappush(events, (clock.now + chance.uniform(0, 0.03), ticket, body, None))
            body = None
            continue
        clock.now, ticket, sent, response = heapq.heappop(events)
        if response is None:
            response = bucket(Received("/v1/chat/completions", {}, sent))
            back = clock.now + (chance.uniform(0.2, 1) if response.status == 200 else 0.02)
            heapq.heappush(events, (back, ticket, sent, response))
            continue
        in_flight, replies = in_flight - 1, replies + 1
        pacer.observe(ticket, {name: str(value) for name, value in response.headers.items()})
        if response.status == 429:
            pacer.refused()
        else:
            pacer.used(ticket, response.body["usage"]["total_tokens"])
    return bucket


# With the seconds of each limit that may be used at once.
LIMITS = [
    ("requests", 60, 2),
    ("requests", 1500, 1),
    ("tokens", 100_000, 2),
    ("tokens", 800_000, 1),
]


@pytest.mark.parametrize("counts_reply_limit", [True, False])
@pytest.mark.parametrize(("unit", "limit", "burst"), [*LIMITS, ("tokens", 200_000, 60)])
def test_headers_give_most_of_the_rate_with_few_refusals(
    monkeypatch, unit, limit, burst, counts_reply_limit
):
    options = {"burst": burst, "counts_reply_limit": counts_reply_limit}
    bucket = simulate(monkeypatch, lambda: TokenBucket(unit, limit, **options))
    assert bucket.share_of_rate > 0.9
    assert bucket.share_refused < 0.02


@pytest.mark.parametrize("counts_reply_limit", [True, False])
@pytest.mark.parametrize(("unit", "limit", "burst"), LIMITS)
def test_a_given_limit_does_as_well(monkeypatch, unit, limit, burst, counts_reply_limit):
    options = {"burst": burst, "headers": False, "counts_reply_limit": counts_reply_limit}
    given = {"rpm" if unit == "requests" else "tpm": limit}
    bucket = simulate(monkeypatch, lambda: TokenBucket(unit, limit, **options), **given)
    assert bucket.share_of_rate > 0.9
    assert bucket.share_refused < 0.02


def test_a_daily_limit_is_not_taken_for_a_minutes():
    pacer, cost = pacing.Pacer(None, None), {"requests": 1, "tokens": 0}
    headers = {"limit": "1440", "remaining": "0", "reset": "24h0m0s"}
    pacer.observe(pacer.take(cost), {f"x-ratelimit-{k}-requests": v for k, v in headers.items()})
    assert pacer.delay(cost) == pytest.approx(60, abs=1)


@pytest.mark.parametrize("value", ["-1", "0", "nan", "inf", "", "soon"])
def test_headers_that_make_no_sense_are_ignored(value):
    pacer, cost = pacing.Pacer(None, None), {"requests": 1, "tokens": 10}
    names = (f"x-ratelimit-{name}-tokens" for name in ("limit", "remaining", "reset"))
    pacer.observe(pacer.take(cost), dict.fromkeys(names, value))
    assert pacer.delay(cost) == 0


@pytest.mark.parametrize("flags", [[], ["--rpm", 1200]])
def test_a_run_is_paced(cli, server, flags):
    server.respond = bucket = TokenBucket("requests", 1200, burst=0.5, headers=not flags)
    summary = cli.json(*small(2), *with_models(server), "--judge", "match", *flags)
    assert summary["errors"] == 0
    assert bucket.refused <= 3


def test_questions_that_share_a_context_hit_the_prefix_cache(cli, server, store_folder):
    server.respond = PrefixCache(delay=0.05)
    arguments = [*small(2, 40), "--memory", "full-context", "--base-url", server.url]
    summary = cli.json(*arguments, "--reader", "writer", "--price", "writer=2,10,0.2")
    calls = Store(store_folder).calls(summary["run_id"]).query("stage == 'read'")
    assert (calls["tokens_cached"] == 0).sum() == 2
    fresh, cached = (
        (calls["tokens_in"] - calls["tokens_cached"]).sum(),
        calls["tokens_cached"].sum(),
    )
    assert summary["usd"] == pytest.approx((fresh * 2 + cached * 0.2 + len(calls) * 30) / 1e6)
