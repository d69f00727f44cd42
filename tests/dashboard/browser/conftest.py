import shutil
from contextlib import closing

import pytest

from recallboard import Store
from tests.support.browser import CHROMIUM_MISSING, Visitor, chromium, chromium_path, dashboard
from tests.support.fake_openai import FakeOpenAI
from tests.support.requirements import require
from tests.support.stored_runs import cases, write_run


# Playwright keeps an event loop running, so it must not outlive this package.
@pytest.fixture(scope="package")
def browser():
    require(chromium_path(), CHROMIUM_MISSING)
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="package")
def store(five_runs, tmp_path_factory):
    """The five runs of the first leaderboard, and a second leaderboard. Tests add to it."""
    store = Store(shutil.copytree(five_runs.path, tmp_path_factory.mktemp("visited") / "runs"))
    verdicts = {"quiz-best": [1, 1, 1, 1], "quiz-next": [0, 1, 1, 1], "quiz-last": [0, 0, 0, 1]}
    for name, each in verdicts.items():
        write_run(store, name, cases(each * 10))
    return store


@pytest.fixture(scope="package")
def model_server():
    with FakeOpenAI() as fake:
        yield fake


@pytest.fixture(scope="package")
def window(browser, store, model_server):
    environment = {"OPENAI_BASE_URL": model_server.url, "OPENAI_API_KEY": "key-5f0c1e7d9b"}
    with (
        dashboard(store.path, **environment) as address,
        closing(Visitor(browser, address)) as window,
    ):
        yield window
        assert window.strays == []


@pytest.fixture
def visitor(window):
    window.resize(1280, 800)
    return window
