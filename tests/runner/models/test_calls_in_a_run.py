import time

import pytest

from recallboard import Store
from tests.support.fake_openai import FakeOpenAI, completion, error
from tests.support.small_runs import small, with_models


def is_reading(call):
    return call.model == "writer" and not call.is_preflight


def test_a_cached_run_pays_nothing_but_keeps_its_time_and_list_cost(cli, server, store_folder):
    server.delay = 0.02
    first = cli.json(*small(), *with_models(server))
    made = len(server.calls)
    second = cli.json(*small(), *with_models(server))
    assert len(server.calls) == made
    assert second["usd"] == pytest.approx(first["usd"])
    assert second["paid_usd"] < first["paid_usd"] / 100
    cases = Store(store_folder).cases(second["run_id"])
    assert cases["cached"].all()
    assert cases["read_ms"].min() >= 20


@pytest.mark.parametrize(
    ("change", "readings"),
    [(["--no-cache"], 18), (["--repeat", 3], 36), (["--set", "reader.temperature=0.5"], 18)],
)
def test_the_cache_never_stands_in_for_a_different_request(cli, server, change, readings):
    cli(*small(1), *with_models(server))
    server.requests.clear()
    cli(*small(1), *with_models(server), *change)
    assert sum(map(is_reading, server.calls)) == readings


def test_concurrency_is_used_and_kept(cli, server):
    server.delay = 0.1
    cli(*small(), *with_models(server), "--concurrency", 6)
    assert server.most_in_flight == 6


def test_an_unknown_price_is_null_and_cannot_be_capped(cli, server):
    arguments = [*small(1), "--base-url", server.url, "--reader", "unheard-of"]
    summary = cli.json(*arguments)
    assert (summary["usd"], summary["usd_per_correct"], summary["paid_usd"]) == (None, None, None)
    assert "--price unheard-of=" in cli(*arguments, "--max-usd", 1, expect=2).stderr


def test_a_known_model_is_priced_from_the_table_with_its_cache_discount(cli, server):
    usage = {
        "prompt_tokens": 1000,
        "completion_tokens": 100,
        "prompt_tokens_details": {"cached_tokens": 400},
    }
    server.respond = lambda call: completion(call, "yes", usage=usage)
    summary = cli.json(*small(1), "--base-url", server.url, "--reader", "gpt-4o-mini")
    assert summary["usd"] == pytest.approx(18 * (600 * 0.15 + 400 * 0.075 + 100 * 0.6) / 1e6)


def test_the_cap_is_never_passed_and_spans_resumes(cli, server):
    whole = cli.json(*small(3), *with_models(server), "--no-cache")
    cap = whole["paid_usd"] / 2
    result = cli(
        *small(3), *with_models(server), "--no-cache", "--max-usd", cap, "--json", expect=1
    )
    assert "recallboard resume" in result.stderr
    assert 0.4 * cap < result.json["paid_usd"] <= cap
    run_id = result.json["run_id"]
    assert cli.json("resume", run_id, expect=1)["paid_usd"] <= cap
    finished = cli.json("resume", run_id, "--max-usd", 1)
    assert finished["correct"] == whole["correct"]
    assert finished["paid_usd"] == pytest.approx(whole["paid_usd"])


def test_a_dry_run_calls_nothing_stores_nothing_and_is_near_the_truth(cli, server, store_folder):
    estimate = cli.json(*small(), *with_models(server), "--dry-run")
    assert (server.requests, store_folder.exists()) == ([], False)
    summary = cli.json(*small(), *with_models(server), "--no-cache")
    assert estimate["calls"] == len(server.calls)
    assert 0.5 < estimate["usd"] / summary["paid_usd"] < 2.5


def test_retry_after_is_honoured_and_kept_out_of_latency(cli, server, store_folder):
    arrivals = []

    def throttle_once(call):
        if is_reading(call):
            arrivals.append(time.monotonic())
            if len(arrivals) == 1:
                return error(429, "slow down", headers={"Retry-After": "1"})
        return None

    server.respond = throttle_once
    summary = cli.json(*small(1), *with_models(server), "--sample", 1)
    assert arrivals[1] - arrivals[0] >= 1
    calls = Store(store_folder).calls(summary["run_id"]).query("stage == 'read'")
    assert calls["backoff_ms"].max() >= 900
    assert Store(store_folder).cases(summary["run_id"])["read_ms"][0] == calls["ms"].iloc[-1]


def test_an_exhausted_quota_stops_the_run_without_retries(cli, server):
    spent = error(429, "You exceeded your current quota", "insufficient_quota")
    server.respond = lambda call: spent if len(server.requests) > 10 else None
    result = cli(*small(), *with_models(server), "--concurrency", 1, "--json", expect=1)
    assert len(server.requests) == 11
    assert "quota" in result.stderr
    assert result.json["errors"] == 0
    server.respond = lambda call: None
    assert cli.json("resume", result.json["run_id"])["status"] == "complete"


def test_a_reasoning_model_gets_the_parameters_and_room_that_it_needs(cli, server, store_folder):
    def reasoner(call):
        if "max_tokens" in call.body:
            return error(400, "'max_tokens' is not supported. Use 'max_completion_tokens'.")
        if "temperature" in call.body:
            return error(400, "'temperature' does not support 0 with this model.")
        if call.body["max_completion_tokens"] < 1000:
            return completion(call, "", finish_reason="length")
        return "<think>No. Well, perhaps.</think> Yes."

    server.respond = reasoner
    summary = cli.json(*small(1), *with_models(server))
    assert (summary["errors"], summary["accuracy"]) == (0, 1.0)
    model = Store(store_folder).manifest(summary["run_id"])["models"]["grader"]
    assert model["served_as"] == ["grader-served"]
    assert model["parameters"] == {
        "token_limit": "max_completion_tokens",
        "temperature": False,
        "reasons": True,
    }


@pytest.mark.parametrize(
    ("reply", "reason"), [("INCORRECT", "stop"), ("yes and no", "stop"), ("yes", "length")]
)
def test_an_unreadable_or_cut_verdict_is_a_judge_error(cli, server, store_folder, reply, reason):
    def judge(call):
        asks_when = call.model == "grader" and "Question: When" in call.prompt
        return completion(call, reply, finish_reason=reason) if asks_when else None

    server.respond = judge
    summary = cli.json(*small(1), *with_models(server))
    failed = Store(store_folder).cases(summary["run_id"]).query("status == 'error'")
    assert (summary["status"], len(failed)) == ("complete", 2)
    assert set(failed["error_stage"]) == {"judge"}
    assert set(failed["judge_reply"]) == {reply}


def test_a_run_in_which_every_call_is_rejected_fails(cli, server):
    server.respond = lambda call: None if call.is_preflight else error(400, "no such parameter")
    assert "no such parameter" in cli(*small(16), *with_models(server), expect=1).stderr
    cli("resume", cli.json("runs")[0]["run_id"], expect=1)
    assert len(server.calls) < 16 * 18


def test_a_silently_cut_prompt_is_reported(cli, server):
    arguments = [*small(1, 200), *with_models(server), "--memory", "full-context", "--sample", 3]
    assert cli.json(*arguments, "--no-cache")["prompts_cut"] == 0

    def cut(call):
        usage = {"prompt_tokens": min(len(call.prompt) // 4, 4096), "completion_tokens": 1}
        return completion(call, "yes", usage=usage)

    server.respond = cut
    summary = cli.json(*arguments)
    assert summary["prompts_cut"] == 3
    assert "cut 3 prompts" in summary["warnings"][0]


def test_other_judge_prompts_are_used_and_rank_apart(cli, server, tmp_path):
    (tmp_path / "mine.toml").write_text('all = "Is {answer} like {gold}? Say yes or no."')
    usual = cli.json(*small(1), *with_models(server))
    mine = cli.json(*small(1), *with_models(server), "--set", "judge.prompts=mine.toml")
    assert server.calls[-1].prompt.startswith("Is answer ")
    assert usual["judge_id"] != mine["judge_id"]
    assert [row["rank"] for row in cli.json("leaderboard")] == [1, 1]


def test_the_judge_can_have_its_own_endpoint_and_key(cli, server, tmp_path):
    (tmp_path / ".env").write_text("OPENAI_API_KEY=sk-reader-123\nJUDGE_KEY=sk-judge-456\n")
    with FakeOpenAI() as other:
        own = ["--set", f"judge.base_url={other.url}", "--set", "judge.api_key_env=JUDGE_KEY"]
        cli(*small(1), *with_models(server), *own)
    for fake, model, key in (
        (server, "writer", "sk-reader-123"),
        (other, "grader", "sk-judge-456"),
    ):
        assert {(each.model, each.headers["authorization"]) for each in fake.requests} == {
            (model, f"Bearer {key}")
        }


def test_a_reply_that_is_billed_but_useless_is_in_the_list_cost(cli, server):
    def burn(call):
        usage = {"prompt_tokens": 100, "completion_tokens": 4000}
        spent = is_reading(call) and "Question: When" in call.prompt
        return completion(call, "", finish_reason="length", usage=usage) if spent else None

    server.respond = burn
    summary = cli.json(*small(1), *with_models(server))
    assert summary["by_category"]["temporal"]["usd"] == pytest.approx(2 * (200 + 40_000) / 1e6)


def test_a_resume_remembers_how_dear_calls_were(cli, server):
    usage = {"prompt_tokens": 10_000, "completion_tokens": 0}
    server.respond = lambda call: completion(call, "yes", usage=usage)
    stopped = cli.json(*small(), *with_models(server), "--max-usd", 0.1, expect=1)
    resumed = cli.json("resume", stopped["run_id"], "--max-usd", 0.15, expect=1)
    assert stopped["paid_usd"] <= 0.1 < resumed["paid_usd"] <= 0.15


def test_a_resume_at_another_address_says_so_and_buys_nothing_twice(cli, server):
    arguments = [*small(1), *with_models(server), "--no-cache"]
    stopped = cli.json(*arguments, "--max-usd", 0.012, expect=1)
    with FakeOpenAI() as moved:
        resumed = cli.json("resume", stopped["run_id"], "--max-usd", 1, "--base-url", moved.url)
    assert len(server.calls) > 0
    assert len(server.calls) + len(moved.calls) == 36
    assert moved.url in resumed["warnings"][0]


def test_reasoning_without_its_opening_tag_is_no_part_of_the_answer(cli, server, store_folder):
    server.respond = lambda call: "Leeds? Or Porto?</think>\nyes"
    summary = cli.json(*small(1), *with_models(server))
    assert set(Store(store_folder).cases(summary["run_id"])["answer"]) == {"yes"}
