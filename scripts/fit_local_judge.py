"""Fits `--judge local`, measures it on what it was not fitted on, and writes its model.json.

    python scripts/fit_local_judge.py FOLDER [--words]

FOLDER holds, anywhere inside it, the catalogue's originals, locomo10.json, longmemeval_oracle.json
and the files named below. It fits on LoCoMo's first five conversations and on LongMemEval's 199
sampled questions. --words first rebuilds the table of word vectors, which downloads MiniLM.
"""

import argparse
import json
import random
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import cohen_kappa_score

from recallboard_runner.catalogue.sources import Originals, sources
from recallboard_runner.contracts.benchmark import Gold
from recallboard_runner.embeddings import minilm
from recallboard_runner.files import iter_records
from recallboard_runner.importing.reading import ImportRequest, Results, read_results
from recallboard_runner.judges import local
from recallboard_runner.judges.local import meaning, passages
from recallboard_runner.judges.matching import abstains, contains
from recallboard_runner.plugins.components import load_benchmark

KNOWN_WRONG = {"specific": "ap_v1_scored.json", "vague": "ap_v2_scored.json"}
MORE_LONGMEMEVAL = "memory_agents_oracle.jsonl.eval-results-gpt-4o"
LONGMEMEVAL_SAMPLE = "s_cleaned_199.json.gz"
FITTED_CONVERSATIONS = {"conv-26", "conv-30", "conv-41", "conv-42", "conv-43"}

# Chosen by cross-validation within the fitted part.
WEIGHTS = {"published": 1, "specific": 0.3, "vague": 1.3, "padded": 0.3, "padded with the key": 1.5}
LONGMEMEVAL_WEIGHT = 4
RISING = ("recall", "hits", "precision", "date_overlap")
FALLING = (
    *("guessed_terms", "alternatives", "other_clauses", "vague_words", "missed_terms", "refuses"),
    "terms_before_hit",
)
JOINERS = (" or ", ", ", "; ", ". ", ", or maybe ", " ", "\n")


@dataclass(frozen=True)
class Example:
    kind: str
    family: str
    history: str
    fitted: bool
    question: str
    gold: Gold
    answer: str
    passed: bool
    # What a padded answer was before.
    unpadded: str = ""


def examples(folder: Path) -> Iterator[Example]:
    originals = Originals(folder, download=False)
    sample = {each["question_id"] for each in iter_records(next(folder.rglob(LONGMEMEVAL_SAMPLE)))}

    def of(kind: str, results: Results | None) -> Iterator[Example]:
        assert results, f"A published file or a dataset is not in {folder}."
        for record in (case.record for case in results.run.cases):
            yield Example(
                *(kind, results.benchmark.partition("-")[0], record.history_id),
                fitted=record.history_id in FITTED_CONVERSATIONS or record.case_id in sample,
                question=record.question or "",
                gold=Gold(
                    record.gold or "", record.category, unanswerable=bool(record.unanswerable)
                ),
                answer=record.answer or "",
                passed=bool(record.correct) and kind == "published",
            )

    def read(name: str, benchmark: str) -> Results:
        request = ImportRequest(next(folder.rglob(name)), data=originals.dataset(benchmark))
        return read_results(request, benchmark)

    for source in sources():
        yield from of("published", originals.read(source))
    yield from of("published", read(MORE_LONGMEMEVAL, "longmemeval-oracle"))
    for kind, name in KNOWN_WRONG.items():
        yield from of(kind, read(name, "locomo"))


def padded(given: Sequence[Example]) -> Iterator[Example]:
    """Wrong answers followed by 2 to 10 guesses: the keys of questions that begin alike."""

    def alike(each: Example) -> tuple[object, ...]:
        opening = each.question.lower().split()[: 2 if each.question.startswith("How") else 1]
        return each.fitted, each.history if each.family == "locomo" else "", *opening

    generator, keys = random.Random(0), defaultdict(dict)
    answerable = [each for each in given if not each.gold.unanswerable]
    for each in answerable:
        keys[alike(each)][each.gold.answer] = None
    for each in answerable:
        others = [key for key in keys[alike(each)] if key != each.gold.answer]
        if each.passed or len(others) < 2 or (each.family == "locomo" and generator.random() > 0.4):
            continue
        guesses = generator.sample(others, min(len(others), generator.choice([2, 3, 5, 10])))
        kind = "padded with the key" if generator.random() < 0.35 else "padded"
        if kind != "padded":
            guesses.insert(generator.randrange(len(guesses) + 1), each.gold.answer)
        answer = generator.choice(JOINERS).join([each.answer.rstrip("."), *guesses])
        yield replace(each, kind=kind, answer=answer, unpadded=each.answer)


def fit(given: Sequence[Example]) -> dict[str, Any]:
    given = [each for each in given if not local.by_rule(each.gold, each.answer)]
    rows = [local.inputs(each.question, each.gold, each.answer, each.family) for each in given]
    names = list(rows[0])
    table = np.array([[row[name] for name in names] for row in rows])
    classifier = HistGradientBoostingClassifier(
        max_iter=250,
        learning_rate=0.08,
        max_leaf_nodes=8,
        min_samples_leaf=40,
        l2_regularization=10,
        max_features=0.3,
        max_bins=63,
        monotonic_cst=[name.startswith(RISING) - name.startswith(FALLING) for name in names],
        early_stopping=False,
        random_state=0,
    )
    weights = [WEIGHTS[e.kind] * (1 if e.family == "locomo" else LONGMEMEVAL_WEIGHT) for e in given]
    classifier.fit(table, [each.passed for each in given], sample_weight=weights)

    def tree(nodes: Any, at: int = 0) -> Any:
        node = nodes[at]
        if node["is_leaf"]:
            return round(float(node["value"]), 5)
        split = names[node["feature_idx"]], float(node["num_threshold"])
        return [*split, tree(nodes, node["left"]), tree(nodes, node["right"])]

    fitted = {
        "baseline": float(classifier._baseline_prediction.item()),
        "trees": [tree(each.nodes) for [each] in classifier._predictors],
    }
    ours = [local.probability(row, fitted) for row in rows[::50]]
    np.testing.assert_allclose(ours, classifier.predict_proba(table[::50])[:, 1], atol=1e-3)
    return fitted


def measure(given: Sequence[Example]) -> dict[str, Any]:
    judges = {
        "locomo": local.LocalJudge(load_benchmark("locomo")),
        "longmemeval": local.LocalJudge(load_benchmark("longmemeval-s")),
    }

    def passes(each: Example, answer: str) -> bool:
        return judges[each.family].verdict(each.question, each.gold, answer).correct

    def matches(each: Example) -> bool:
        gold = each.gold
        return abstains(each.answer) if gold.unanswerable else contains(each.answer, gold.answer)

    groups = defaultdict(list)
    for each in given:
        family = "preference" if "preference" in each.gold.category else each.family
        groups[family if each.kind == "published" else each.kind].append(each)
    measured = {}
    for name, group in groups.items():
        start = time.process_time()
        ours, theirs = [passes(each, each.answer) for each in group], [e.passed for e in group]
        print(f"{name}: {len(group) / (time.process_time() - start):,.0f} answers a CPU second")
        matched = list(map(matches, group))
        found = {"accepted": np.mean(ours), "accepted_by_match": np.mean(matched)}
        if any(theirs):
            found["accepted_as_published"] = np.mean(theirs)
            found["agreement"] = np.mean(np.equal(ours, theirs))
            found["kappa"] = cohen_kappa_score(ours, theirs)
            found["kappa_of_match"] = cohen_kappa_score(matched, theirs)
        if name.startswith("padded"):
            found["accepted_unpadded"] = np.mean([passes(each, each.unpadded) for each in group])
        measured[name] = {"n": len(group)} | {k: round(float(v), 4) for k, v in found.items()}
    return measured


def write_word_vectors() -> None:
    """MiniLM's vector for the commonest word of each stem, in 96 principal components."""
    vocabulary = json.loads(minilm._file("tokenizer.json").read_bytes())["model"]["vocab"]
    words: dict[str, str] = {}
    for word in sorted(vocabulary, key=vocabulary.get):
        if word.isascii() and word.isalpha() and word[1:] and len(passages.terms(word)) == 1:
            words.setdefault(passages.terms(word)[0], word)
    vectors = minilm.MiniLM().embed(list(words.values()))
    vectors -= vectors.mean(axis=0)
    vectors = vectors @ np.linalg.svd(vectors, full_matrices=False)[2][:96].T
    vectors *= 127 / np.linalg.norm(vectors, axis=1, keepdims=True)
    stems = np.array(" ".join(words).encode())
    np.savez_compressed(meaning.WORDS_FILE, stems=stems, vectors=vectors.round().astype(np.int8))


def write(fitted: dict[str, Any], measured: dict[str, Any]) -> None:
    trees = ",\n".join(json.dumps(each, separators=(",", ":")) for each in fitted["trees"])
    head = json.dumps({"measured": measured, "baseline": fitted["baseline"]}, indent=1)
    local.MODEL_FILE.write_text(f'{head[:-2]},\n "trees": [\n{trees}\n]}}\n')
    local.model.cache_clear()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--words", action="store_true")
    parser.add_argument("--measure", action="store_true", help="Keep the present trees.")
    arguments = parser.parse_args()
    if arguments.words:
        write_word_vectors()
    given = list(examples(arguments.folder))
    given += list(padded(given))
    fitted = local.model() if arguments.measure else fit([each for each in given if each.fitted])
    unmeasured = {"kappa": 0, "accepted": 0}
    write(fitted, dict.fromkeys(("locomo", "longmemeval", *KNOWN_WRONG), unmeasured))
    measured = measure([each for each in given if not each.fitted])
    write(fitted, measured)
    print(json.dumps(measured, indent=1))


if __name__ == "__main__":
    main()
