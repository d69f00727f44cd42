"""Fine-tunes `--judge local` and writes its model. It needs PyTorch, and an hour of one core.

    cd scripts && python -m judge_training.fit FOLDER

FOLDER holds the public files that verdicts.py names. Then set `ID` in judges/local.py to the
printed id, and run judge_training.measure. The shipped model came from these three passes, but
some of the written examples were added only for the last.
"""

import hashlib
import random
import sys
import tempfile
from pathlib import Path

import torch
from judge_training.export import export
from judge_training.network import base_weights, pruned_tokenizer
from judge_training.training import sampled, train
from judge_training.verdicts import graded_answers, merged
from judge_training.written import Writer
from safetensors.torch import save_file

from recallboard_runner.judges.local import MODEL_FILE

# The share of published answers, pairs for each template, answers derived from published ones,
# and the learning rate at the start and the end.
PASSES = ((0.27, 0, 0, 8e-5, 7e-5), (0.9, 36, 1000, 9e-5, 4e-5), (1, 28, 800, 6e-5, 0))
# Added to the strict and the generous output. Chosen on the dev split.
OFFSETS = (0.0, 0.0)


def main(folder: Path) -> None:
    tokenizer, kept = pruned_tokenizer()
    weights = base_weights(kept)
    real = merged(
        e for e in graded_answers(folder) if e.split == "fit" and e.source != "preference"
    )
    saved = Path(tempfile.mkdtemp(), "checkpoint.safetensors")
    print(f"Checkpoints go to {saved}")

    def checkpoint() -> None:
        save_file({name: value.detach().contiguous() for name, value in weights.items()}, saved)

    for seed, (share, pairs, derived, *rates) in enumerate(PASSES):
        generator = random.Random(seed)
        groups = [*sampled(real, share, generator), *Writer(real, generator).groups(pairs, derived)]
        train(weights, tokenizer, groups, rates, generator, checkpoint)
    weights["classifier.bias"] = weights["classifier.bias"] + torch.tensor(OFFSETS)
    export(weights, tokenizer, MODEL_FILE)
    print(f"local-{hashlib.sha256(MODEL_FILE.read_bytes()).hexdigest()[:6]}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
