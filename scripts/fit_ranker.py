"""Fits a preset's ranker, and cross-validates it with whole histories left out.

    python scripts/fit_ranker.py PRESET --locomo locomo10.json --longmemeval SAMPLE.json [--write]

The weights for talk between people come from LoCoMo's first three conversations; the other seven
are never searched here. Those for a chat with an assistant come from a LongMemEval-S sample.
"""

import argparse
import json
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from recallboard_runner.contracts import Session
from recallboard_runner.contracts.benchmark import Case
from recallboard_runner.llm.context import open_context
from recallboard_runner.memories.hybrid import Search
from recallboard_runner.memories.hybrid.index import cut
from recallboard_runner.memories.hybrid.options import HybridOptions
from recallboard_runner.memories.hybrid.ranker import GROUPS, weights_file
from recallboard_runner.plugins.components import load_benchmark
from recallboard_runner.presets import load_preset
from recallboard_store.format.disk import CACHE_FOLDER, store_path

FOLDS = 5
CANDIDATES = 200
FEATURES = [name for name in GROUPS if name not in ("distinctive", "best_in_session")]
PLAIN_FUSION = {"keyword": 1, "dense": 1, "only_speaker": 2}


@dataclass
class Kind:
    benchmark: str
    histories: int | None
    penalty: float
    left_out: tuple[str, ...] = ()
    # How much plain fusion is added to the fit, against what is peculiar to one benchmark.
    plain: float = 0


KINDS = {
    "people": Kind("locomo", 3, 0.003),
    # LongMemEval plants its evidence early in a session, which real chats do not.
    "assistant": Kind("longmemeval-s", None, 0.005, left_out=("position",), plain=0.4),
}


@dataclass
class History:
    # Question × chunk × feature.
    features: np.ndarray
    # Question × chunk: each gold turn's share of its question.
    gold: np.ndarray


def options_of(preset: str) -> HybridOptions:
    return HybridOptions.model_validate(load_preset(preset)["memory_options"])


def measure(preset, benchmark, data, most=None, cache_folder=None) -> list[History]:
    options, measured = options_of(preset), []
    with open_context(cache_folder=cache_folder) as context:
        for history in islice(load_benchmark(benchmark).histories(data), most):
            cases = [step for step in history.steps if isinstance(step, Case)]
            if not (cases := [c for c in cases if c.gold.turn_ids and not c.gold.unanswerable]):
                continue
            search = Search(options, context)
            sessions = (step for step in history.steps if isinstance(step, Session))
            chunks = (cut(each, options.chunk, options.max_chars) for each in sessions)
            search.extend(list(filter(None, chunks)))
            ids = [chunk.turn_ids[0] for chunk in search.index.chunks]
            queries = [search.parse(case.query.text, case.query.date) for case in cases]
            found = (search.ranker.features(query, *search.scores(query)) for query in queries)
            features = np.array([[each[name] for name in FEATURES] for each in found])
            gold = np.array([np.isin(ids, list(case.gold.turn_ids)) for case in cases])
            shares = gold / np.maximum(gold.sum(axis=1, keepdims=True), 1)
            measured.append(History(features.transpose(0, 2, 1), shares))
    return measured


def candidates(history: History) -> History:
    """The gold turns and the likeliest others. The rest would only slow the fit."""
    rough = {"similar_words": 1, "words_nearby": 1, "in_period": 2, **PLAIN_FUSION}
    scores = history.features @ [rough.get(name, 0) for name in FEATURES] + 100 * (history.gold > 0)
    kept = np.argsort(-scores, axis=1)[:, :CANDIDATES]
    features = np.take_along_axis(history.features, kept[..., None], axis=1)
    return History(features, np.take_along_axis(history.gold, kept, axis=1))


def fit(histories: list[History], kind: Kind) -> np.ndarray:
    """A softmax over each question's candidates, with an L2 penalty. The loss is convex."""
    histories = list(map(candidates, histories))
    questions = sum(len(each.gold) for each in histories)
    used = np.array([name not in kind.left_out for name in FEATURES])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = kind.penalty * weights @ weights, 2 * kind.penalty * weights
        for each in histories:
            logs = log_softmax(each.features @ weights, axis=1)
            value -= (each.gold * logs).sum() / questions
            slope += np.tensordot(np.exp(logs) - each.gold, each.features) / questions
        return value, slope * used

    fitted = minimize(loss, np.zeros(len(FEATURES)), jac=True, method="L-BFGS-B").x
    return fitted + kind.plain * np.array([PLAIN_FUSION.get(name, 0) for name in FEATURES])


def recalls(history: History, weights: np.ndarray) -> np.ndarray:
    first_ten = np.argsort(-history.features @ weights, axis=1)[:, :10]
    return np.take_along_axis(history.gold, first_ten, axis=1).sum(axis=1)


def fit_and_report(histories: list[History], kind: Kind) -> dict[str, float]:
    weights, left_out = fit(histories, kind), []
    for fold in range(min(FOLDS, len(histories))):
        rest = fit([each for at, each in enumerate(histories) if at % FOLDS != fold], kind)
        left_out += [recalls(each, rest) for each in histories[fold::FOLDS]]
    in_sample = np.concatenate([recalls(each, weights) for each in histories])
    print(
        f"{kind.benchmark}, {len(in_sample)} questions: recall@10 is {in_sample.mean():.3f} in "
        f"sample and {np.concatenate(left_out).mean():.3f} cross-validated"
    )
    return dict(zip(FEATURES, weights.round(2).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=["best-local", "fast-local"])
    parser.add_argument("--locomo", type=Path, required=True)
    parser.add_argument("--longmemeval", type=Path, required=True)
    parser.add_argument("--write", action="store_true", help="replace the shipped weights")
    arguments = parser.parse_args()

    preset, cache, fitted = arguments.preset, store_path() / CACHE_FOLDER, {}
    for (name, kind), data in zip(
        KINDS.items(), (arguments.locomo, arguments.longmemeval), strict=True
    ):
        fitted[name] = fit_and_report(
            measure(preset, kind.benchmark, data, kind.histories, cache), kind
        )
    print(text := json.dumps(fitted, indent=2))
    if arguments.write:
        weights_file(options_of(preset).fusion.weights).write_text(text + "\n")


if __name__ == "__main__":
    main()
