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
from tests.support.chat_logs import chatgpt_export, drafting_model
from tests.support.fake_batches import FakeBatches
from tests.support.fake_openai import FakeOpenAI, usual
from tests.support.small_runs import small, with_models
from tests.support.warm_process import WarmProcess

KINDS = ("run", "rejudge", "probe", "sweep", "draft", "batch")
CONCURRENCY = 4
PRICES = {"writer": (2, 10), "grader": (1, 1), "helper": (3, 3), "drafter": (1, 2)}
_STOPS_OF_ONE_COMMAND = 5
_JOBS = ("rejudge", "probe", "draft")
_SWEEP = """
[base]
benchmark = "synthetic"
benchmark_options = {{ histories = 1, sessions = 4 }}
sample = 6
reader = "writer"
judge = "grader"
base_url = "{url}"
prices = {{ writer = [2, 10], grader = [1, 1] }}
bootstrap_resamples = 200
concurrency = {concurrency}
cache = {cache}
[vary]
top_k = [3]
"""


def _reply(request):
    return (drafting_model if request.model == "drafter" else usual)(request)


def bill_for(requests):
    """Each request is billed, whether or not anyone waits for its reply."""
    bill = 0.0
    for request in requests:
        usage, (price_in, price_out) = _reply(request).body["usage"], PRICES[request.model]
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
        chatgpt_export(folder / "chats" / "export.zip")
        for name, cache in (("cached", "true"), ("uncached", "false")):
            sweep = _SWEEP.format(url=server.url, concurrency=CONCURRENCY, cache=cache)
            (folder / f"{name}.toml").write_text(sweep)
        server.respond = self._slow_reply
        self._execute(self._arguments("run", uncached=True, run_id="parent"))
        shutil.copytree(self.store, folder / "original")

    def _slow_reply(self, request):
        response = _reply(request) if request.model else self._batches(request)
        response.delay = self._delays.uniform(0.005, 0.04)
        return response

    def _arguments(self, kind, uncached, run_id="new"):
        if kind == "sweep":
            return ["sweep", self.folder / ("uncached.toml" if uncached else "cached.toml")]
        if (self.store / run_id / "manifest.json").exists():
            return ["resume", run_id]
        run = [*small(1), *with_models(self.server), "--run-id", run_id, "--name", run_id]
        drafter = ["--model", "drafter", "--base-url", self.server.url, "--price", "drafter=1,2"]
        files = ["--data", self.folder / "chats", "--out", self.store / "drafts.jsonl"]
        commands = {
            "run": run,
            "batch": [*run, "--batch", "--sample", 6],
            "rejudge": ["rejudge", "parent", "--judge", "helper", "--name", "new"],
            "probe": ["probe-judge", "parent", "--writer", "helper", "--sample", 4],
            "draft": ["draft", *drafter, *files, "--categories", "single-fact"],
        }
        return [*commands[kind], "--concurrency", CONCURRENCY, *["--no-cache"] * uncached]

    def _reset(self):
        shutil.rmtree(self.store)
        shutil.copytree(self.folder / "original", self.store)
        (self.folder / "log").unlink()
        self.server.requests.clear()
        self._batches = FakeBatches()

    def _without_stops(self, kind):
        if kind not in self._clean:
            self._reset()
            self._execute(self._arguments(kind, uncached=True))
            self._clean[kind] = self._prompts(), self._result(kind)[1]
        return self._clean[kind]

    def _execute(self, arguments, stop=None):
        """Whether the signal `stop` was sent before the command ended."""
        due = len(self.server.requests) + self.chance.randint(1, 8)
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

    def _direct_calls(self):
        return [each for each in self.server.requests if each.model]

    def _prompts(self):
        calls = [*self._direct_calls(), *self._batches.billed]
        return Counter((each.model, each.prompt) for each in calls)

    def _bill(self):
        return bill_for(self._direct_calls()) + bill_for(self._batches.billed) / 2

    def _result(self, kind):
        """What was paid, and what it bought."""
        if kind in ("probe", "draft"):
            pattern = "parent/audit/probes-*.json" if kind == "probe" else ".drafts/*.json"
            latest = max(self.store.glob(pattern), key=lambda path: path.stat().st_mtime)
            saved = json.loads(latest.read_bytes())
            if kind == "probe":
                return saved["details"], saved["probes"]
            return saved, (self.store / "drafts.jsonl").read_text()
        store = Store(self.store)
        runs = sorted(set(store.run_ids()) - {"parent"})
        summaries = list(map(store.summary, runs))
        keys = ("paid_usd", "unknown_calls", "unknown_usd")
        verdicts = (store.cases(run)[["case_id", "answer", "correct"]] for run in runs)
        paid = {key: sum(each[key] for each in summaries) for key in keys}
        return paid, sorted(each.values.tolist() for each in verdicts)

    def _is_finished(self, kind):
        if kind in _JOBS:
            return not list(self.store.glob(".jobs/[!.]*"))
        manifests = [json.loads(path.read_bytes()) for path in self.store.glob("*/manifest.json")]
        complete = sum(each["status"] == "complete" for each in manifests)
        return complete == 1 + (2 if kind == "sweep" else 1)

    def stop_and_finish(self, kind, signals):
        clean_prompts, clean_verdicts = self._without_stops(kind)
        self._reset()
        uncached, capped = self.chance.random() < 0.6, self.chance.random() < 0.3
        kills = 0
        for attempt in range(_STOPS_OF_ONE_COMMAND + 1):
            arguments = self._arguments(kind, uncached) + ["--max-usd", 1] * capped
            stop = self.chance.choice(signals) if attempt < _STOPS_OF_ONE_COMMAND else None
            if self._execute(arguments, stop):
                self.stops[kind, stop.name] += 1
                kills += stop == signal.SIGKILL
            if self._is_finished(kind):
                break
        log = (self.folder / "log").read_text()
        assert "Traceback" not in log, log
        assert self._is_finished(kind), log
        paid, verdicts = self._result(kind)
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
