"""Shared by the tests of memory systems."""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.requirements import require

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples" / "memories"
TOOLS = ROOT / ".tools"

installed_on_request = pytest.mark.skipif(
    not os.environ.get("RECALLBOARD_TEST_SYSTEMS"), reason="Run with `make test-systems`."
)


def require_extra(module):
    require(find_spec(module), f"{module} is missing. Run `make setup`.")


def settings(**options):
    texts = {
        k: json.dumps(v) if isinstance(v, list | dict | bool) else v for k, v in options.items()
    }
    return [word for key, text in texts.items() for word in ("--set", f"{key}={text}")]


def shortfalls(cli, memory, *flags, expect=0, **options):
    """The checks that did not pass, and their status."""
    report = cli.json("check-memory", memory, *flags, *settings(**options), expect=expect)
    assert len(report["checks"]) >= 9
    return {each["check"]: each["status"] for each in report["checks"] if each["status"] != "pass"}


def short_run(cli, folder, memory, *flags, expect=0, **options):
    """Two histories of one session, with a question each."""
    data = folder / "histories.json"
    data.write_text(json.dumps([_history("Lisbon"), _history("Tromsø")]))
    command = ["run", "longmemeval-s", "--data", data, "--memory", memory, "--reader", "none"]
    return cli(*command, "--json", *flags, *settings(**options), expect=expect)


def _history(city):
    turns = [
        {"role": "user", "content": f"I moved to the city of {city} in May.", "has_answer": True},
        {"role": "assistant", "content": "Good luck unpacking."},
    ]
    return {
        "question_id": city,
        "question_type": "single-session-user",
        "question": "Which city have I moved to?",
        "question_date": "2023/06/01 (Thu) 10:00",
        "answer": city,
        "haystack_dates": ["2023/05/20 (Sat) 09:00"],
        "haystack_session_ids": ["answer_1"],
        "haystack_sessions": [turns],
        "answer_session_ids": ["answer_1"],
    }


def ledger(cli, stage):
    return cli.json("sql", f"select * from calls where stage = '{stage}' and error is null")


def fake_program(folder, name):
    """An executable that serves the fake, and writes its process id and folder beside itself."""
    path = folder / name
    path.write_text(
        f"#!{sys.executable}\n"
        "import json, os, sys\n"
        f"sys.path.insert(0, {str(ROOT)!r})\n"
        "started = {'pid': os.getpid(), 'folder': os.getcwd(), 'environment': list(os.environ)}\n"
        "open(__file__ + '.json', 'w').write(json.dumps(started))\n"
        f"from tests.support.fake_systems.{name} import main\n"
        "main()\n"
    )
    path.chmod(0o755)
    return path
