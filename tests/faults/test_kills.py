import itertools
import random
import signal
from collections import Counter

import pandas as pd

from recallboard import RunSpec, Store, resume, run
from tests.support.command import wait_until
from tests.support.crashing import MOMENTS, run_until_killed
from tests.support.small_runs import small, untimed_cases, with_models

CONCURRENCY = 4


def finished_cases(store, run_id):
    cases = store.cases(run_id)
    assert len(cases) == 36
    assert cases["case_id"].is_unique
    done = cases[cases["status"] == "ok"]
    return set(zip(done["case_id"], done["answer"], done["correct"], done["read_ms"], strict=True))


def test_fifty_kills_lose_and_double_nothing(server, store_folder):
    fields = {
        "benchmark": "synthetic",
        "benchmark_options": {"histories": 2, "sessions": 4},
        "reader": "writer",
        "judge": "grader",
        "base_url": server.url,
        "prices": {"writer": (2, 10), "grader": (1, 1)},
        "concurrency": CONCURRENCY,
        "cache": False,
        "bootstrap_resamples": 100,
    }
    clean = run(RunSpec(**fields), store_folder)["run_id"]
    chance, kills, store = random.Random(8), Counter(), Store(store_folder)
    names = (f"run-{number}" for number in itertools.count())
    while kills.total() < 50:
        run_id, kept, before = next(names), set(), kills.total()
        server.requests.clear()
        for _ in range(8):
            moment = chance.choices(list(MOMENTS), (3, 3, 1, 2))[0]
            count = chance.randrange(MOMENTS[moment])
            if not run_until_killed(fields, store_folder, run_id, moment, count):
                break
            kills[moment] += 1
            listed = {summary["run_id"]: summary["status"] for summary in store.summaries()}
            assert store.problems == {}
            if run_id not in listed:
                break  # Killed before it existed.
            assert listed[run_id] != "running"
            assert kept <= (kept := finished_cases(store, run_id))
        if run_id in store.run_ids():
            assert resume(run_id, store_folder)["status"] == "complete"
            assert kept <= finished_cases(store, run_id)
            pd.testing.assert_frame_equal(
                untimed_cases(store_folder, run_id), untimed_cases(store_folder, clean)
            )
            assert len(server.calls) <= 72 + CONCURRENCY * (kills.total() - before)
    assert set(kills) == set(MOMENTS)


def slow_run(cli, server):
    server.delay = 0.05
    process = cli.start(*small(4), *with_models(server), "--concurrency", CONCURRENCY, "--no-cache")
    wait_until(lambda: len(server.calls) >= 30 or process.poll() is not None)
    return process


def test_after_kill_9_only_the_calls_in_flight_are_repeated(cli, server, store_folder):
    process = slow_run(cli, server)
    process.kill()
    cli.finish(process, expect=-signal.SIGKILL)
    (killed,) = cli.json("runs")
    assert (killed["status"], killed["n"]) == ("incomplete", 72)
    assert killed["pending"] > 0
    server.delay = 0
    assert cli.json("resume", killed["run_id"])["status"] == "complete"
    assert list(Store(store_folder).cases(killed["run_id"])["status"]) == ["ok"] * 72
    assert 144 <= len(server.calls) <= 144 + CONCURRENCY


def test_ctrl_c_prints_the_command_that_finishes_the_run(cli, server):
    process = slow_run(cli, server)
    process.send_signal(signal.SIGINT)
    command = cli.finish(process, expect=1).stderr.rpartition("Continue with: ")[2].split()
    assert command[:2] == ["recallboard", "resume"]
    server.delay = 0
    assert cli.json(*command[1:])["status"] == "complete"
    assert len(server.calls) == 144
