import shutil
from contextlib import closing

import pytest

from recallboard import Store
from recallboard_dashboard.launch import Jobs
from tests.support.browser import CHROMIUM_MISSING, Visitor, chromium, chromium_path, dashboard
from tests.support.command import wait_until
from tests.support.fake_openai import FakeOpenAI, usual
from tests.support.requirements import require
from tests.support.stored_runs import cases, write_run

# Only for tests: the benchmark of speed needs the browser as users have it.
QUICKER = [
    # Each window would load Chromium's own address bar, which nobody sees.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,PreloadTopChromeWebUI,"
    "SpareRendererForSitePerProcess,PaintHolding,MediaRouter,OptimizationHints,"
    "NetworkTimeServiceQuerying",
    # In so short a visit, optimising and collecting the scripts costs more than it saves.
    "--js-flags=--no-turbofan --no-flush-bytecode --min-semi-space-size=64",
]


# Playwright keeps an event loop running, so it must not outlive this package.
@pytest.fixture(scope="package")
def browser():
    require(chromium_path(), CHROMIUM_MISSING)
    with chromium(*QUICKER) as launched:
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
def provider():
    with FakeOpenAI() as fake:
        yield fake


@pytest.fixture
def model_server(provider):
    provider.requests.clear()
    yield provider
    provider.respond = usual


@pytest.fixture(scope="package")
def environment(provider):
    return {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "key-5f0c1e7d9b"}


@pytest.fixture(scope="package")
def window(browser, store, environment):
    with (
        dashboard(store.path, **environment) as address,
        closing(Visitor(browser, address)) as window,
    ):
        yield window


@pytest.fixture
def visitor(window):
    window.resize(1280, 800)
    yield window
    assert window.strays == []


@pytest.fixture
def new_store(visitor, store, tmp_path):
    """No store yet, where the dashboard looks for one. That spares a server and a window."""
    visitor.leave()
    kept = store.path.rename(tmp_path / "kept")
    yield Store(store.path)
    visitor.leave()
    for job in Jobs(store.path).recent():
        wait_until(lambda job=job: job.cancel() or not job.active, 30)
    shutil.rmtree(store.path, ignore_errors=True)
    kept.rename(store.path)
