import shutil

import pytest

from recallboard import Store
from tests.support.made_up_store import made_up_store


@pytest.fixture(scope="session")
def five_runs(tmp_path_factory):
    """Shared, so only for tests that change nothing."""
    return made_up_store(tmp_path_factory.mktemp("five-runs"), 5)


@pytest.fixture
def own_store(five_runs, store_folder):
    shutil.copytree(five_runs.path, store_folder)
    return Store(store_folder)
