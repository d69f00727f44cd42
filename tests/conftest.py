import os
import re
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings

from tests.support.command import Command
from tests.support.fake_openai import FakeOpenAI
from tests.support.requirements import require

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

_ROOT = Path(__file__).parent.parent
_DATA = Path(os.environ.get("RECALLBOARD_TEST_DATA") or _ROOT.parent / "shared" / "data").absolute()
_USERS_OWN = re.compile(r"_API_KEY$|_BASE_URL$|^RECALLBOARD_(STORE|DATA)$")


@pytest.fixture(scope="session", autouse=True)
def isolated_session(tmp_path_factory):
    """No test may find the user's keys, store or datasets, or download a dataset."""
    with pytest.MonkeyPatch.context() as patch:
        for name in filter(_USERS_OWN.search, list(os.environ)):
            patch.delenv(name)
        patch.setenv("RECALLBOARD_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("RECALLBOARD_OFFLINE", "1")
        patch.setenv("ORT_DISABLE_TELEMETRY", "1")
        patch.chdir(tmp_path_factory.mktemp("elsewhere"))  # Away from the checkout's .env.
        yield


@pytest.fixture(scope="session")
def public_data():
    require(_DATA.is_dir(), "The public data is missing. Set RECALLBOARD_TEST_DATA to its folder.")
    return _DATA


@pytest.fixture
def store_folder(tmp_path):
    return tmp_path / "runs"


@pytest.fixture
def cli(store_folder, tmp_path, monkeypatch, capfd):
    """The command, working in a temporary folder, with `store_folder` as its store."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RECALLBOARD_STORE", str(store_folder))
    with mock.patch.dict(os.environ):  # A .env file must not outlive its test.
        yield Command(capfd)


@pytest.fixture
def server():
    with FakeOpenAI() as fake:
        yield fake
