import shutil

import pytest

from recallboard import Store
from recallboard_dashboard.launch import Jobs
from tests.support.command import wait_until
from tests.support.made_up_store import made_up_store


@pytest.fixture(scope="session")
def five_runs(tmp_path_factory):
    """Shared, so only for tests that change nothing."""
    return made_up_store(tmp_path_factory.mktemp("five-runs"), 5)


@pytest.fixture
def own_store(five_runs, store_folder):
    shutil.copytree(five_runs.path, store_folder)
    return Store(store_folder)


@pytest.fixture
def stalling_server(server, store_folder):
    """Jobs outlive the dashboard, and one left waiting for a reply would keep the server open."""
    yield server
    for job in Jobs(store_folder).recent():
        wait_until(lambda job=job: job.cancel() or not job.active, 30)
