"""Only a final answer is graded, only from the model that was asked, and only that is cached."""

import pytest

from recallboard import Store
from recallboard_runner.contracts.requests import chat_text
from recallboard_runner.llm.replies import may_answer_for
from recallboard_store.cache import forget
from tests.support.fake_openai import Response, completion, error, usual
from tests.support.small_runs import small, with_models


def reply(content, finish_reason="stop", **message):
    choice = {"message": {"content": content, **message}, "finish_reason": finish_reason}
    return {"choices": [choice]}


@pytest.mark.parametrize(
    ("opens", "closes"),
    [
        ("<think>", "</think>"),
        ("\n<Thinking>", "</Thinking>"),
        ("<thought>", "</thought>"),
        ("<seed:think>", "</seed:think>"),
        ("<|think|>", "<|/think|>"),
        ('<thinking type="x">', "</thinking >"),
        ("[THINKING]", "[/THINKING]"),
        ("<unused94>thought", "<unused95>"),
        ("[THINK]", "[/THINK]"),
        ("◁think▷", "◁/think▷"),
        ("<|begin_of_thought|>", "<|end_of_thought|><|begin_of_solution|>"),
        ("<|channel>thought\n", "<channel|>"),
        ("analysis", "assistantfinal"),
        (
            "<|channel|>analysis<|message|>",
            "<|end|><|start|>assistant<|channel|>final<|message|>",
        ),
    ],
)
def test_thinking_is_never_the_answer(opens, closes):
    assert chat_text(reply(f"{opens}Leeds?{closes} Porto")) == "Porto"
    assert chat_text(reply(f"Leeds?{closes} Porto")) == "Porto"
    assert chat_text(reply(f"{opens}Leeds? Or")) == ""


def test_thinking_in_other_places():
    assert chat_text(reply("<think>a</think>Porto<think>or Leeds</think>")) == "Porto"
    assert chat_text(reply("```thinking\nLeeds?\n```\nPorto")) == "Porto"
    parts = [{"type": "reasoning", "text": "Leeds?"}, {"type": "text", "text": "Porto"}]
    assert chat_text(reply(parts)) == "Porto"
    assert chat_text(reply("Leeds?", "length", reasoning_content="Leeds?")) == ""
    assert chat_text(reply("Analysis of my thought: Porto")) == "Analysis of my thought: Porto"


def thinker(tokens, on_trial=True):
    """Its template holds the opening tag, so a reply that is cut has no tag at all."""

    def respond(call):
        if call.is_preflight and not on_trial:
            return "yes"
        if call.body["max_tokens"] < (100 if call.is_preflight else tokens):
            return completion(call, "Perhaps Leeds, or", finish_reason="length")
        return "Perhaps Leeds, or</think>Porto"

    return respond


@pytest.mark.parametrize("on_trial", [True, False])
def test_thinking_with_no_tag_in_sight_is_given_room(cli, server, store_folder, on_trial):
    server.respond = thinker(1000, on_trial)
    for _ in ("paid", "cached"):
        run_id = cli.json(*small(1), *with_models(server), "--judge", "match")["run_id"]
        assert set(Store(store_folder).cases(run_id)["answer"]) == {"Porto"}


def test_an_answer_that_never_came_is_an_error(cli, server):
    server.respond = thinker(10**6)
    summary = cli.json(*small(1), *with_models(server), "--sample", 3, expect=1)
    assert summary["errors"] == 3


@pytest.mark.parametrize(
    ("asked", "served"),
    [
        ("gpt-4o", "gpt-4o-2024-08-06"),
        ("openai/gpt-4o-mini", "gpt-4o-mini-2024-07-18"),
        ("gpt-4o-prod", "gpt-4o-2024-11-20"),
        ("gpt-5.6", "gpt-5.6-sol"),
        ("gpt-35-turbo", "gpt-3.5-turbo-0125"),
        ("claude-sonnet-4-0", "claude-sonnet-4-20250514"),
        ("claude-3-5-haiku-latest", "claude-3-5-haiku-20241022"),
        ("gemini-flash-latest", "models/gemini-2.5-flash"),
        ("qwen3:8b", "/srv/Qwen3-8B-Instruct-Q4_K_M.gguf"),
        ("llama-3.1-8b-instant", "meta-llama/Meta-Llama-3.1-8B-Instruct"),
        ("mistral-large-latest", "mistral-large-2411"),
        ("team-default", "claude-sonnet-4-5"),
        ("deepseek-chat", "deepseek-v4-flash"),
        ("small", "gpt-4o-mini"),
        ("mine", "mine:latest"),
    ],
)
def test_snapshots_and_aliases_may_answer(asked, served):
    assert may_answer_for(served, asked)


@pytest.mark.parametrize(
    ("asked", "served"),
    [
        ("large-70b", "tiny-1b"),
        ("gpt-4o", "gpt-4o-mini-2024-07-18"),
        ("gpt-4o-mini", "gpt-4o"),
        ("gpt-4", "gpt-4o"),
        ("gpt-4.1", "gpt-4"),
        ("gpt-6-sol", "gpt-6-luna"),
        ("gpt-4o-2024-08-06", "gpt-4o-2024-11-20"),
        ("gpt-4o", "whatever-is-loaded"),
        ("claude-opus-4-1", "claude-sonnet-4-1"),
        ("llama3:70b", "llama3:8b"),
        ("qwen3-8b", "llama-3.1-8b"),
        ("text-embedding-3-large", "text-embedding-3-small"),
        ("deepseek-chat", "deepseek-reasoner"),
        ("qwen2.5-7b-instruct", "qwen2.5-coder-7b-instruct"),
        ("gpt-5", "gpt-5-codex"),
        ("model-a", "model-b"),
        ("command-r", "command-r-plus-08-2024"),
    ],
)
def test_another_model_may_not(asked, served):
    assert not may_answer_for(served, asked)


def serving(server, loaded):
    server.respond = lambda call: Response(completion(call, loaded).body | {"model": loaded})


def test_another_model_stops_the_run_and_leaves_nothing_behind(cli, server, store_folder):
    serving(server, "tiny-1b")
    stopped = cli(*small(1), "--base-url", server.url, "--reader", "large-70b", "--json", expect=1)
    assert "answered with tiny-1b" in stopped.stderr
    serving(server, "large-70b")
    run_id = cli.json("resume", stopped.json["run_id"])["run_id"]
    assert set(Store(store_folder).cases(run_id)["answer"]) == {"large-70b"}


def test_the_user_can_declare_an_alias(cli, server, monkeypatch):
    monkeypatch.setenv("RECALLBOARD_MODEL_ALIASES", "large-70b")
    serving(server, "tiny-1b")
    cli(*small(1), "--base-url", server.url, "--reader", "large-70b", "--sample", 1)


def test_an_alias_that_has_moved_replays_nothing(cli, server, store_folder):
    for loaded in ("tiny-1b", "large-70b"):
        serving(server, loaded)
        run_id = cli.json(*small(1), "--base-url", server.url, "--reader", "default")["run_id"]
        assert set(Store(store_folder).cases(run_id)["answer"]) == {loaded}


def test_an_alias_that_moves_during_a_run_stops_it(cli, server):
    def fall_back(call):
        name = "gpt-4o" if len(server.requests) < 5 else "gpt-4o-mini"
        return Response(completion(call, "yes").body | {"model": name})

    server.respond = fall_back
    stopped = cli(*small(1), "--base-url", server.url, "--reader", "default", expect=1)
    assert "gpt-4o-mini, and earlier with gpt-4o" in stopped.stderr


def test_a_reply_to_a_cut_prompt_is_not_cached(cli, server):
    arguments = [*small(1, 200), *with_models(server), "--memory", "full-context", "--sample", 2]
    usage = {"prompt_tokens": 2048, "completion_tokens": 1}
    server.respond = lambda call: completion(call, "yes", usage=usage)
    assert cli.json(*arguments)["prompts_cut"] == 2
    server.respond = lambda call: None
    assert cli.json(*arguments)["prompts_cut"] == 0


def test_an_unreadable_verdict_is_not_cached(cli, server):
    arguments = [*small(1), *with_models(server), "--sample", 3]
    server.respond = lambda call: "perhaps" if call.model == "grader" else None
    assert cli.json(*arguments, expect=1)["errors"] == 3
    server.respond = lambda call: None
    assert cli.json(*arguments)["errors"] == 0


@pytest.mark.parametrize(("temperature", "samples"), [(1, 3), (0, 1)])
def test_each_seed_is_a_sample_where_the_model_samples(cli, server, tmp_path, temperature, samples):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/conversations.csv").write_text("role,content\nuser,I live in Porto\n")
    (tmp_path / "data/questions.csv").write_text("question,answer\nWhere do I live?,Porto\n")
    arguments = ["run", "custom", "--data", "data", *with_models(server), "--judge", "match"]
    for seed in (1, 2, 3, 3):
        cli(*arguments, "--set", f"reader.temperature={temperature}", "--seed", seed)
    assert len(server.calls) == samples


def test_cached_replies_are_private_and_go_with_their_last_user(cli, server, store_folder):
    server.respond = lambda call: "a private sentence"
    for name in ("one", "two"):
        cli(*small(1), *with_models(server), "--judge", "match", "--run-id", name)
    folder = store_folder / ".cache"
    assert (folder / "replies.sqlite").stat().st_mode & 0o077 == 0
    for name, is_kept in (("one", True), ("two", False)):
        forget(folder, name)
        held = b"".join(path.read_bytes() for path in folder.glob("replies*"))
        assert (b"a private sentence" in held) == is_kept


def test_a_reasoner_under_any_name_is_given_room(cli, server):
    def reasoner(call):
        cramped = not call.is_preflight and call.body["max_tokens"] < 1000
        message = (
            "Could not finish the message because max_tokens or model output limit was reached."
        )
        # A gateway may give the deployment's name in one reply, and the model's in another.
        name = "gpt-5.5" if call.is_preflight else call.model
        return error(400, message) if cramped else Response(usual(call).body | {"model": name})

    server.respond = reasoner
    assert cli.json(*small(1), *with_models(server))["errors"] == 0


def test_room_to_reason_shrinks_to_fit_the_window(cli, server):
    def small_window(call):
        if len(call.prompt) // 4 + call.body["max_tokens"] > 2048:
            return error(400, "'max_tokens' is too large. The maximum context length is 2048.")
        return completion(call, "yes", reasoning_content="Easy.")

    server.respond = small_window
    assert cli.json(*small(1), *with_models(server))["errors"] == 0
    assert max(call.body["max_tokens"] for call in server.calls[-5:]) > 512


def test_a_small_model_that_rambles_on_the_trial_still_runs(cli, server):
    """As SmolLM2 does: it ignores the trial's request, and writes until its limit."""

    def ramble(call):
        cut = completion(call, "I am ready to help with", finish_reason="length").body
        return (
            Response(cut, delay=600 * (call.body["max_tokens"] > 16)) if call.is_preflight else None
        )

    server.respond = ramble
    arguments = [*small(1), *with_models(server), "--judge", "match", "--sample", 1]
    assert cli.json(*arguments, "--timeout", 1)["errors"] == 0
    assert [call.body["max_tokens"] for call in server.requests] == [16, 1040, 512]
