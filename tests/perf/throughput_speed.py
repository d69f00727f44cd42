"""LoCoMo with a reader and a judge, against a bare loop and Inspect AI making the same calls."""

import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import median

from tests.perf.measuring import LOCOMO, RECALLBOARD, ROOT, report, run_process
from tests.support.fake_openai import FakeOpenAI
from tests.support.small_runs import with_models

CALLS = 2 * 1540
RIVALS = Path(__file__).parent / "rivals"
INSPECT_PYTHON = Path(os.environ.get("INSPECT_PYTHON") or ROOT / ".tools/inspect/bin/python")


def measure(server, folder):
    environment = os.environ | {"LOCAL_API_KEY": "none", "no_proxy": "127.0.0.1"}
    # The rivals' packages were compiled when they were installed, as a user's copy of ours is.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def timed(command):
        server.requests.clear()
        seconds = run_process(command, cwd=folder, env=environment).seconds
        assert len(server.calls) == CALLS, len(server.calls)
        return seconds

    ours = [*RECALLBOARD, "run", "locomo", "--data", LOCOMO, *with_models(server)]
    commands = {"ours": [*ours, "--concurrency", 64, "--no-cache", "--store", "runs"]}
    timed(commands["ours"])
    prompts = folder / "prompts.json"
    prompts.write_text(json.dumps([call.prompt for call in server.calls if call.model == "writer"]))
    commands["bare"] = [sys.executable, RIVALS / "bare_loop.py", server.url, prompts]
    timed(commands["bare"])
    rounds = [{name: timed(command) for name, command in commands.items()} for _ in range(5)]
    seconds = {name: median(each[name] for each in rounds) for name in commands}
    # Apart from the rounds: it takes so long that the others' files would leave the disk cache.
    if INSPECT_PYTHON.exists():
        inspect = [INSPECT_PYTHON, RIVALS / "inspect_task.py", server.url, prompts]
        seconds["inspect"] = min(timed(inspect), timed(inspect))
    return seconds


if __name__ == "__main__":
    with FakeOpenAI(delay=0.25) as fake, tempfile.TemporaryDirectory() as temporary:
        seconds = measure(fake, Path(temporary))
    detail = ", ".join(f"{name} {value:.1f} s" for name, value in seconds.items())
    report("ours ÷ floor", seconds["ours"] / (CALLS * 0.25 / 64), detail)
    report("ours ÷ bare loop", seconds["ours"] / seconds["bare"], detail, at_most=1.1)
    if "inspect" in seconds:
        report("Inspect AI ÷ ours", seconds["inspect"] / seconds["ours"], detail, at_least=3.5)
    else:
        print("Inspect AI is not installed. `make bench` installs it.")
