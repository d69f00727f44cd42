"""Memory and time on a generated file of LongMemEval-M's shape and size. Needs 3 GB of disk."""

import json
import os
import random
import tempfile
from datetime import datetime, timedelta
from itertools import accumulate
from pathlib import Path

from tests.perf.measuring import RECALLBOARD, report, run_process

SESSIONS, TURNS = 500, 10


def sentences(chance):
    """Made-up words with a natural (Zipf) spread."""
    words = [
        "".join(chance.choices("etaoinshrdlucmfw", k=chance.randint(2, 8))) for _ in range(50_000)
    ]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    return [" ".join(chance.choices(words, cum_weights=weights, k=15)) + "." for _ in range(40_000)]


def instance(number, pool, chance):
    def turn(place):
        role, length = ("assistant", 20) if place % 2 else ("user", 3)
        return {"role": role, "content": " ".join(chance.choices(pool, k=length))}

    sessions = [[turn(place) for place in range(TURNS)] for _ in range(SESSIONS)]
    evidence = chance.choice(sessions)[0]
    evidence["has_answer"] = True
    dates = [datetime(2023, 1, 1) + timedelta(hours=7 * place) for place in range(SESSIONS + 1)]
    *held, asked = (f"{date:%Y/%m/%d (%a) %H:%M}" for date in dates)
    return {
        "question_id": f"q{number}",
        "question_type": "single-session-user",
        "question": evidence["content"][:80],
        "answer": evidence["content"].split()[3],
        "question_date": asked,
        "haystack_session_ids": [f"s{place}" for place in range(SESSIONS)],
        "haystack_dates": held,
        "haystack_sessions": sessions,
    }


def measure(folder, histories):
    """A first run, so the time includes the checksum and the planning pass."""
    chance, path = random.Random(1), folder / "data.json"
    pool = sentences(chance)
    with path.open("w") as file:
        for number in range(histories):
            file.write(("," if number else "[") + json.dumps(instance(number, pool, chance)))
        file.write("]")
    command = [*RECALLBOARD, "run", "longmemeval-m", "--data", path, "--memory", "bm25", "--json"]
    command += ["--judge", "match"]  # The default one loads a model, which is not what is measured.
    done = run_process(command, cwd=folder, env=os.environ | {"RECALLBOARD_CACHE": str(folder)})
    summary = json.loads(done.stdout)
    assert (summary["n"], summary["errors"]) == (histories, 0)
    size = path.stat().st_size / 1e9
    return (
        done,
        f"{histories} histories, {size:.2f} GB: {done.seconds:.0f} s, {done.peak_megabytes:.0f} MB",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        (tenth, about_tenth), (whole, about) = (measure(Path(temporary), n) for n in (50, 500))
    report("peak memory in GB", whole.peak_megabytes / 1000, about, at_most=1)
    report("time, 10× the histories", whole.seconds / tenth.seconds, about_tenth, at_most=11)
    growth = whole.peak_megabytes / tenth.peak_megabytes
    report("memory, 10× the histories", growth, about_tenth, at_most=1.5)
