import pytest

from recallboard import RunSpec, run


@pytest.fixture
def routed(server, store_folder):
    """Runs two synthetic histories: 36 questions, four of them "When did…"."""

    def go(**fields):
        defaults = {
            "benchmark": "synthetic",
            "benchmark_options": {"histories": 2, "sessions": 3},
            "base_url": server.url,
            "bootstrap_resamples": 100,
            "retries": 0,
        }
        return run(RunSpec(**defaults | fields), store_folder)

    return go
