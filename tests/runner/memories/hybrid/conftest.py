import pytest

from recallboard_runner.llm.context import open_context


@pytest.fixture
def context():
    with open_context() as opened:
        yield opened


@pytest.fixture
def hosted(server):
    with open_context(base_url=server.url, retries=0) as opened:
        yield opened
