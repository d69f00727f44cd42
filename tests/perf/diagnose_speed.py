"""`diagnose` on all of LoCoMo, as a whole process."""

import tempfile
from functools import partial

from tests.perf.measuring import LOCOMO, RECALLBOARD, median_seconds, report, run_process

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as store:
        for name, k in (("shallow", 5), ("usual", 10)):
            flags = ["--reader", "none", "--top-k", k, "--name", name, "--store", store]
            run_process([*RECALLBOARD, "run", "locomo", "--data", LOCOMO, *flags])
        for flags in ([], ["--against", "shallow"]):
            command = [*RECALLBOARD, "diagnose", "usual", *flags, "--store", store]
            seconds = median_seconds(partial(run_process, command))
            report(
                f"Seconds for `{' '.join(['diagnose', *flags])}`", seconds, "1,540 cases", at_most=3
            )
