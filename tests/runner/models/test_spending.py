"""The cap holds, nothing is bought twice, and what cannot be seen is not called free."""

import random
import re

import pytest

from recallboard import Store
from tests.support.fake_openai import completion, error, usual
from tests.support.small_runs import small, with_models

PRICES = {"writer": (2, 10), "grader": (1, 1), "helper": (3, 3)}


class Billing:
    """Replies yes, and reasons for `thinking(call)` tokens whatever limit the call sets."""

    def __init__(self, server, thinking=lambda call: 0):
        self.usd = 0.0
        self._thinking = thinking
        server.respond = self._respond

    def _respond(self, call):
        thought = 0 if call.is_preflight else self._thinking(call)
        usage = {"prompt_tokens": len(call.prompt) // 4, "completion_tokens": 3 + thought}
        price_in, price_out = PRICES[call.model]
        self.usd += (usage["prompt_tokens"] * price_in + (3 + thought) * price_out) / 1e6
        details = {"completion_tokens_details": {"reasoning_tokens": thought}}
        return completion(call, "yes", usage=usage | details)


def advised_cap(text):
    return float(re.search(r"A cap of \$([\d.]+)", text)[1])


def test_a_model_that_reasons_only_on_real_prompts_is_not_paid_twice(cli, server):
    Billing(server, lambda call: 50)
    arguments = [*small(1), *with_models(server)]
    stopped = cli.json(*arguments, "--no-cache", "--max-usd", 0.058, expect=1)
    assert server.calls
    cli("resume", stopped["run_id"], "--max-usd", 1)
    assert len(server.calls) == 36
    cli(*arguments)
    server.requests.clear()
    cli(*arguments)
    assert server.calls == []


@pytest.mark.parametrize("onset", [0, 12])
@pytest.mark.parametrize("thinking", [(3000, 3000), (1000, 4000), (6000, 9000)])
def test_the_cap_holds_when_reasoning_is_billed_beyond_the_limit(cli, server, thinking, onset):
    chance = random.Random(0)
    bill = Billing(server, lambda _: chance.randint(*thinking) * (len(server.calls) > onset))
    if onset and thinking[1] > 4096:
        bill = Billing(server, lambda _: chance.randint(*thinking) * (len(server.calls) % 2))
    server.delay = 0.01
    capped = ["--judge", "match", "--concurrency", 64, "--max-usd", 0.5]
    summary = cli.json(*small(4), *with_models(server), *capped, expect=1)
    assert 0.25 < bill.usd <= 0.5
    assert summary["paid_usd"] == pytest.approx(bill.usd)


def test_the_dry_run_and_the_stop_name_a_cap_that_is_enough(cli, server):
    arguments = [*small(1, 40), *with_models(server), "--memory", "full-context", "--no-cache"]
    arguments += ["--sample", 4]
    estimate = cli.json(*arguments, "--dry-run")
    tight = ["--max-usd", estimate["usd"] * 1.05]
    assert "may stop this run" in cli(*arguments, *tight, "--dry-run").stdout
    stopped = cli(*arguments, *tight, "--json", expect=1)
    cli("resume", stopped.json["run_id"], "--max-usd", advised_cap(stopped.stderr))
    cli(*arguments, "--max-usd", estimate["enough_cap_usd"])
    assert estimate["enough_cap_usd"] < 10 * estimate["usd"]


@pytest.mark.parametrize(
    "command", [["rejudge", "run", "--judge", "helper"], ["probe-judge", "run", "--sample", 8]]
)
def test_a_stopped_audit_keeps_its_spend_and_its_cap(cli, server, command):
    cli(*small(), *with_models(server), "--name", "run")
    server.requests.clear()
    bill = Billing(server)
    capped = [*command, "--no-cache", "--max-usd", 0.003]
    cli(*capped, expect=1)
    stopped = cli(*capped, expect=1)
    assert 0 < bill.usd <= 0.003
    finished = cli.json(*command, "--no-cache", "--max-usd", advised_cap(stopped.stderr))
    assert finished["paid_usd"] == pytest.approx(bill.usd)
    assert len(server.requests) - len(server.calls) == 1


@pytest.mark.parametrize(
    ("command", "blocked"),
    [(["rejudge", "run", "--judge", "helper"], ".jobs"), (["probe-judge", "run"], "run/audit")],
)
def test_a_store_that_cannot_be_written_is_found_before_paying(
    cli, server, store_folder, command, blocked
):
    cli(*small(1), *with_models(server), "--run-id", "run")
    (store_folder / blocked).write_text("A file where a folder must go stops root too.")
    server.requests.clear()
    assert "Cannot write" in cli(*command, expect=None).stderr
    assert server.requests == []


def test_a_failed_probing_asks_again_and_counts_both_tries(cli, server):
    cli(*small(1), *with_models(server), "--name", "run")
    server.requests.clear()
    server.respond = lambda call: "perhaps"
    assert "graded none" in cli("probe-judge", "run", "--sample", 3, expect=1).stderr
    server.respond = lambda call: "yes"
    audit = cli.json("probe-judge", "run", "--sample", 3)
    assert (audit["judge_fpr"], audit["fpr"]["errors"]) == (1, 0)
    tokens = sum(len(each.prompt) // 4 + 4 for each in server.requests)
    assert audit["paid_usd"] == pytest.approx(tokens / 1e6)


@pytest.mark.parametrize(
    "declaration",
    ["def __init__(self): self.cost_visible = False", "cost_visible = property(lambda _: False)"],
)
def test_an_instance_can_say_that_its_cost_is_not_visible(cli, tmp_path, store_folder, declaration):
    (tmp_path / "hosted.py").write_text(
        f"class Hosted:\n    {declaration}\n"
        "    def add(self, session): pass\n"
        "    def recall(self, query, k): return ['something']\n"
    )
    summary = cli.json(*small(1), "--memory", "hosted.py:Hosted")
    assert [summary[key] for key in ("usd", "ingest_usd", "answer_usd", "paid_usd")] == [None] * 4
    assert Store(store_folder).cases(summary["run_id"])["answer_usd"].isna().all()


def test_a_cap_that_comes_with_a_resume_says_what_it_cannot_cover(cli, server, tmp_path):
    (tmp_path / "paying.py").write_text(
        "class Paying:\n"
        "    cost_visible = False\n"
        "    def add(self, session): pass\n"
        "    def recall(self, query, k): return ['something']\n"
    )
    server.respond = lambda call: None if call.is_preflight else error(402, "no credit")
    stopped = cli.json(*small(1), *with_models(server), "--memory", "paying.py:Paying", expect=1)
    server.respond = usual
    resumed = cli.json("resume", stopped["run_id"], "--max-usd", 1)
    assert any("cannot cap" in each for each in resumed["warnings"])
