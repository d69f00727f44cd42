"""The user's own memory as a Python class, and as a program."""

import sys

import pytest

from tests.support.fake_systems.helpers import EXAMPLES, ledger, settings, short_run, shortfalls

PROGRAM = f"'{sys.executable}' '{EXAMPLES / 'program.py'}'"
CLASS = f"{EXAMPLES / 'python_class.py'}:WordOverlap"
CALL_A_MODEL = """
import os, urllib.request as web
body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "x" * 36}]}).encode()
key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
web.urlopen(web.Request(url, body, key))
"""


def program(folder, **steps):
    """A program that runs the given code for an op, and then writes `reply`."""
    path = folder / "memory.py"
    path.write_text(
        "import json, sys, time\n"
        "for line in sys.stdin:\n"
        "    request, reply = json.loads(line), {'results': ['found']}\n"
        f"    exec({steps!r}.get(request['op'], ''))\n"
        "    print(json.dumps(reply), flush=True)\n"
    )
    return [sys.executable, str(path)]


@pytest.mark.parametrize(
    ("memory", "options"), [(CLASS, {"least_shared": 2}), ("program", {"command": PROGRAM})]
)
def test_the_examples_keep_the_contract_and_run(cli, tmp_path, memory, options):
    assert shortfalls(cli, memory, **options) == {}
    assert short_run(cli, tmp_path, memory, **options).json["recall"]["5"] == 1


@pytest.mark.parametrize(("cost", "usd"), [("unknown", None), ("none", 0)])
def test_cost_is_unknown_unless_declared(cli, tmp_path, cost, usd):
    assert short_run(cli, tmp_path, "program", command=PROGRAM, cost=cost).json["usd"] == usd


def test_a_programs_own_calls_are_metered(cli, tmp_path, server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)  # As on an office network. It must go unused.
    monkeypatch.setenv("no_proxy", "intranet")
    flags = ("--base-url", server.url, "--price", "m=1000,0")
    command = program(tmp_path, add=CALL_A_MODEL)
    summary = short_run(cli, tmp_path, "program", *flags, command=command, cost="metered").json
    assert [row["tokens_in"] for row in ledger(cli, "system-llm")] == [10, 10]
    assert summary["usd"] == pytest.approx(0.02)


def test_a_program_that_goes_round_the_proxy_is_not_shown_as_free(cli):
    flags = settings(command=PROGRAM, cost="metered")
    assert "no call through the proxy" in cli("check-memory", "program", *flags, expect=2).stderr


def test_without_source_ids_there_is_no_recall_figure(cli, tmp_path):
    summary = short_run(cli, tmp_path, "program", command=program(tmp_path)).json
    assert not any(value is not None for value in (summary["recall"] or {}).values())


def test_it_is_asked_to_wait_if_it_indexes_later(cli, tmp_path):
    command = program(
        tmp_path,
        open="reply = {'indexes_later': request['settings']['lazy']}",
        wait="waited = True",
        recall="assert waited",
    )
    summary = short_run(cli, tmp_path, "program", command=command, settings={"lazy": True}).json
    assert summary["errors"] == 0


@pytest.mark.parametrize(
    ("steps", "status", "message"),
    [
        ({"open": "sys.exit('no licence file')"}, 2, "no licence file"),
        ({"open": "print('Loading model')"}, 2, "everything else to standard error"),
        ({"recall": "reply = {'hits': []}"}, 2, "'results'"),
        ({"recall": "reply = {'results': [{'content': 'x'}]}"}, 2, "a result's text"),
        ({"recall": "reply = {'results': [{'text': 'x', 'score': 'high'}]}"}, 2, "a number"),
        ({"recall": "reply = {'results': [{'text': 'x', 'source_ids': [1]}]}"}, 2, "source ids"),
        ({"add": "reply = {'error': 'disk full'}"}, 1, "failed at 'add': disk full"),
        ({"add": "sys.exit('out of memory')"}, 1, "out of memory"),
    ],
)
def test_a_faulty_program_is_explained(cli, tmp_path, steps, status, message):
    result = cli(
        "check-memory", "program", *settings(command=program(tmp_path, **steps)), expect=status
    )
    assert message in result.stdout + result.stderr


def test_a_program_that_hangs_is_stopped(cli, tmp_path):
    command = program(tmp_path, open="reply = {'indexes_later': True}", wait="time.sleep(600)")
    result = cli("check-memory", "program", "--timeout", 0.1, *settings(command=command), expect=1)
    assert "gave no reply in 0.1 s" in result.stdout


@pytest.mark.parametrize("command", ["no-such-program", "", "python 'unclosed"])
def test_a_bad_command_is_bad_input(cli, command):
    assert "command" in cli("check-memory", "program", *settings(command=command), expect=2).stderr
