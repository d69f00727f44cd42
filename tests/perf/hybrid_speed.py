"""`best-local` on LoCoMo against embedding its texts alone, and a warm run against a cold one."""

import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

from recallboard import RunSpec, run
from recallboard_runner.embeddings.minilm import MiniLM
from tests.perf.measuring import LOCOMO, RECALLBOARD, report, run_process

EMBED_ALONE = """
import json, sys
from recallboard_runner.embeddings.minilm import MiniLM
MiniLM().embed(json.load(open(sys.argv[1])))
"""


def texts_of_the_run(store):
    """Each distinct turn, question and vocabulary word that a cold run hands to the model."""
    texts = []

    def record(self, batch):
        texts.extend(batch)
        return np.ones((len(batch), MiniLM.dimensions), np.float32)

    with mock.patch.object(MiniLM, "embed", record):
        run(RunSpec(benchmark="locomo", data=LOCOMO, preset="best-local", reader="none"), store)
    return texts


def main(folder):
    texts = texts_of_the_run(folder / "recording")
    (folder / "texts.json").write_text(json.dumps(texts))
    alone = run_process([sys.executable, "-c", EMBED_ALONE, folder / "texts.json"]).seconds
    command = [*RECALLBOARD, "run", "locomo", "--data", LOCOMO, "--preset", "best-local"]
    command += ["--reader", "none", "--store", folder / "runs"]
    cold, warm = run_process(command).seconds, run_process(command).seconds
    detail = f"{cold:.1f} s, {alone:.1f} s for {len(texts):,} texts"
    report("cold run ÷ embedding alone", cold / alone, detail, at_most=1.3)
    report("cold run ÷ warm run", cold / warm, f"{cold:.1f} s, {warm:.1f} s", at_least=4)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
