"""Stops paid commands at seeded moments, and checks their ledgers against what a fake billed.

`python -m tests.support.stopping STOPS [SEED]` is the soak test.
"""

import json
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

import pytest

from recallboard import Store
from tests.support.fake_openai import FakeOpenAI, usual
from tests.support.small_runs import small, with_models
from tests.support.warm_process import WarmProcess

KINDS = ("run", "rejudge", "probe")
CONCURRENCY = 4
PRICES = {"writer": (2, 10), "grader": (1, 1), "helper": (3, 3)}
_STOPS_OF_ONE_COMMAND = 5


def bill_for(requests):
    """Each request is billed, whether or not anyone waits for its reply."""
    bill = 0.0
    for request in requests:
        usage, (price_in, price_out) = usual(request).body["usage"], PRICES[request.model]
        bill += usage["prompt_tokens"] * price_in + usage["completion_tokens"] * price_out
    return bill / 1e6


@contextmanager
def open_trial(folder, seed):
    with FakeOpenAI() as server, WarmProcess(folder / "store", folder / "log") as process:
        yield Trial(server, process, folder, seed)


class Trial:
    """Commands on copies of one finished run, each in a process forked from a warm one."""

    def __init__(self, server, process, folder, seed):
        self.server, self.folder, self.chance = server, folder, random.Random(seed)
        self.stops = Counter()
        self.store = folder / "store"
        self._delays = random.Random(seed)
        self._process = process
        self._clean = {}
        server.respond = self._slow_reply
        self._execute([*self._arguments("run", "parent"), "--no-cache"])
        self._clean["run"] = self._prompts(), self._verdicts("parent")
        shutil.copytree(self.store, folder / "original")
        for kind in KINDS[1:]:
            self._reset()
            self._execute([*self._arguments(kind), "--no-cache"])
            self._clean[kind] = self._prompts(), self._result(kind)[1]

    def _slow_reply(self, request):
        response = usual(request)
        response.delay = self._delays.uniform(0.005, 0.04)
        return response

    def _arguments(self, kind, run_id="new"):
        if kind == "rejudge":
            return ["rejudge", "parent", "--judge", "helper", "--name", "new"]
        if kind == "probe":
            return ["probe-judge", "parent", "--writer", "helper", "--sample", 4]
        if (self.store / run_id / "manifest.json").exists():
            return ["resume", run_id]
        named = ["--run-id", run_id, "--name", run_id, "--concurrency", CONCURRENCY]
        return [*small(1), *with_models(self.server), *named]

    def _reset(self):
        shutil.rmtree(self.store)
        shutil.copytree(self.folder / "original", self.store)
        (self.folder / "log").unlink()
        self.server.requests.clear()

    def _execute(self, arguments, stop=None):
        """Whether the signal `stop` was sent before the command ended."""
        due = len(self.server.requests) + self.chance.randint(1, 14)
        pause = self.chance.choice([0, 0.01, 0.03, 0.1]) * self.chance.random()
        process, sent = self._process, False
        process.start(arguments)
        while stop and len(self.server.requests) < due and not process.has_ended(0.003):
            pass
        if stop and not process.has_ended(pause):
            process.send_signal(stop)
            sent = True
        assert process.has_ended(180), f"{arguments} hangs."
        return sent

    def _prompts(self):
        return Counter((each.model, each.prompt) for each in self.server.requests)

    def _bill(self):
        return bill_for(self.server.requests)

    def _verdicts(self, run):
        return Store(self.store).cases(run)[["case_id", "answer", "correct"]].values.tolist()

    def _result(self, kind):
        """What was paid and the verdicts, or None while the work is unfinished."""
        if list(self.store.glob(".jobs/[!.]*")):
            return None
        if kind == "probe":
            [path] = self.store.glob("parent/audit/probes-*.json")
            saved = json.loads(path.read_bytes())
            return saved["details"], saved["probes"]
        store = Store(self.store)
        [run_id] = set(store.run_ids()) - {"parent"}
        summary = store.summary(run_id)
        return (summary, self._verdicts(run_id)) if summary["status"] == "complete" else None

    def _is_finished(self, kind):
        if kind != "run":
            return not list(self.store.glob(".jobs/[!.]*"))
        return json.loads((self.store / "new/manifest.json").read_bytes())["status"] == "complete"

    def stop_and_finish(self, kind, signals):
        self._reset()
        uncached, capped = self.chance.random() < 0.6, self.chance.random() < 0.3
        kills = 0
        for attempt in range(_STOPS_OF_ONE_COMMAND + 1):
            arguments = self._arguments(kind)
            arguments += ["--no-cache"] * (uncached and arguments[0] != "resume")
            arguments += ["--max-usd", 1] * capped
            stop = self.chance.choice(signals) if attempt < _STOPS_OF_ONE_COMMAND else None
            if self._execute(arguments, stop):
                self.stops[kind, stop.name] += 1
                kills += stop == signal.SIGKILL
            if self._is_finished(kind):
                break
        log = (self.folder / "log").read_text()
        assert "Traceback" not in log, log
        result = self._result(kind)
        assert result, log
        (paid, verdicts), (clean_prompts, clean_verdicts) = result, self._clean[kind]
        assert verdicts == clean_verdicts
        repeated = (self._prompts() - clean_prompts).total()

        assert repeated <= paid["unknown_calls"], log
        assert paid["unknown_calls"] <= CONCURRENCY * kills, log
        if paid["unknown_calls"]:
            assert -1e-12 <= self._bill() - paid["paid_usd"] <= paid["unknown_usd"]
        else:
            assert paid["paid_usd"] == pytest.approx(self._bill()), log


def soak(stops, seed):
    ways = [signal.SIGINT], [signal.SIGKILL], [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]
    rounds = cycle([(kind, signals) for signals in ways for kind in KINDS])
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, open_trial(Path(folder), seed) as trial:
        while trial.stops.total() < stops:
            trial.stop_and_finish(*next(rounds))
            print(f"{trial.stops.total()} stops in {time.monotonic() - started:.0f} s", flush=True)
    for (kind, name), number in sorted(trial.stops.items()):
        print(f"{kind:8}{name:8}{number:5}")
    print("Every ledger agreed with its bill.")


if __name__ == "__main__":
    soak(int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0)
