"""Arguments for quick runs on the generated benchmark."""

from recallboard import Store

CASES_PER_HISTORY = 18
TIMINGS = ["recall_ms", "read_ms", "latency_ms", "ingest_ms", "index_wait_ms"]


def small(histories=2, sessions=4):
    size = {"histories": histories, "sessions": sessions}
    settings = [f"--set=benchmark.{name}={value}" for name, value in size.items()]
    return ["run", "synthetic", *settings, "--bootstrap-resamples", 200]


def with_models(server):
    return [
        *("--base-url", server.url, "--reader", "writer", "--judge", "grader"),
        *("--price", "writer=2,10", "--price", "grader=1,1", "--price", "helper=3,3"),
    ]


def untimed_cases(store_folder, run_id):
    return Store(store_folder).cases(run_id).drop(columns=TIMINGS)
