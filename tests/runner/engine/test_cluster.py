import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest

from recallboard import Store
from tests.support import planted_memories
from tests.support.command import wait_until
from tests.support.planted_memories import planted
from tests.support.requirements import require
from tests.support.small_runs import small, untimed_cases, with_models


@pytest.fixture(autouse=True)
def dask_extra():
    require(find_spec("distributed"), "The dask extra is not installed.")


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    """A real scheduler and two worker processes, in a folder of their own."""
    require(find_spec("distributed"), "The dask extra is not installed.")
    import distributed

    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"tcp://127.0.0.1:{listener.getsockname()[1]}"
    local = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", address, "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny"]
    folder = tmp_path_factory.mktemp("cluster")
    with ExitStack() as stack:
        for arguments in (["scheduler", "--host", address], worker, worker):
            command = [sys.executable, "-m", "dask", *arguments, *local]
            process = subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.kill)
        with distributed.Client(address, timeout=120, set_as_default=False) as client:
            wait_until(lambda: len(client.nthreads()) == 2)
        yield address


def test_local_workers_give_the_records_of_one_process(cli, server, store_folder):
    arguments = [*small(4), "--memory", planted("Paying"), *with_models(server), "--no-cache"]
    alone = cli.json(*arguments)
    spread = cli.finish(cli.start(*arguments, "--workers", 2, "--json")).json
    pd.testing.assert_frame_equal(
        untimed_cases(store_folder, spread["run_id"]), untimed_cases(store_folder, alone["run_id"])
    )
    assert spread["paid_usd"] == pytest.approx(alone["paid_usd"])


def test_the_budget_holds_across_workers(cli, server, scheduler):
    arguments = [*small(4, 40), "--memory", planted("Paying"), *with_models(server)]
    stopped = cli.json(*arguments, "--scheduler", scheduler, "--max-usd", 0.01, expect=1)
    assert 0.005 < stopped["paid_usd"] <= 0.01
    assert cli.json("resume", stopped["run_id"], "--max-usd", 10)["status"] == "complete"


def test_a_killed_worker_loses_and_doubles_nothing(cli, scheduler, tmp_path, store_folder):
    # A file that only this process can name shows that workers need no shared disk.
    Path("mine.py").write_text(Path(planted_memories.__file__).read_text())
    marker = tmp_path / "killed"
    arguments = [*small(4), "--memory", "mine.py:KillsItsProcess", "--set", f"marker={marker}"]
    spread = cli.json(*arguments, "--scheduler", scheduler)
    assert int(marker.read_text()) != os.getpid()
    alone = cli.json(*arguments)
    pd.testing.assert_frame_equal(
        untimed_cases(store_folder, spread["run_id"]), untimed_cases(store_folder, alone["run_id"])
    )
    assert Store(store_folder).cases(spread["run_id"])["case_id"].is_unique


def test_a_run_with_no_worker_stops_with_its_cases_pending(cli):
    import distributed

    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    with distributed.LocalCluster(
        n_workers=0, dashboard_address="127.0.0.1:0", **options
    ) as cluster:
        address = cluster.scheduler_address
        stopped = cli.json(*small(), "--scheduler", address, "--timeout", 1, expect=1)
    assert "No Dask worker has been available for 1 s" in stopped["stop_reason"]
    assert Store().summary(stopped["run_id"])["errors"] == 0
