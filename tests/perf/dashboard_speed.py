"""Each page in Chromium, on a store of 2,000 runs and on one of 20, of 2,000 cases each."""

import os
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

from recallboard import Store
from tests.perf.generated_store import generate_store
from tests.perf.measuring import report
from tests.support.browser import Visitor, chromium, dashboard

SIZES = (2000, 20)
ROUNDS = 5
PAGES = {
    "Leaderboard": "?benchmark=generated",
    "Compare": "compare?run=run-00001&run=run-00002",
    "Cases": "cases?run=run-00001",
    "One case": "cases?run=run-00001&case=case-999",
    "Judge": "judge?run=run-00001",
    "Runs": "runs",
}


def settling_seconds(visitors, reach, path):
    """Medians after one untimed round. The stores take turns, so that both meet the same noise."""
    samples = [[] for _ in visitors]
    for _ in range(ROUNDS + 1):
        for visitor, seconds in zip(visitors, samples, strict=True):
            visitor.jump("runs?tab=archived")
            start = time.perf_counter()
            reach(visitor, path)
            seconds.append(time.perf_counter() - start)
    return [median(seconds[1:]) for seconds in samples]


if __name__ == "__main__":
    with ExitStack() as stack:
        folder = Path(
            os.environ.get("PERF_STORES") or stack.enter_context(tempfile.TemporaryDirectory())
        )
        browser, visitors = stack.enter_context(chromium()), []
        for runs in SIZES:
            generate_store(folder / f"runs-{runs}", runs)
            assert len(Store(folder / f"runs-{runs}").summaries()) == runs
            address = stack.enter_context(dashboard(folder / f"runs-{runs}"))
            visitors.append(stack.enter_context(closing(Visitor(browser, address))))
        for how, reach in (("loaded", Visitor.open), ("by a link", Visitor.jump)):
            for name, path in PAGES.items():
                many, few = settling_seconds(visitors, reach, path)
                detail = f"{many:.2f} s, {few:.2f} s"
                report(f"{name} {how}, 2,000 runs ÷ 20", many / few, detail, at_most=2)
