import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from recallboard import RunSpec
from recallboard_runner.memories.hybrid import Hybrid
from recallboard_runner.memories.hybrid.ranker import weights_file, weights_version
from recallboard_runner.presets import load_preset, tuned_on
from tests.support.hybrid import holding, recalled, talk

ROOT = Path(__file__).parents[4]


def options_of(preset):
    return Hybrid.Options(**load_preset(preset)["memory_options"])


def test_the_examples_in_the_docs_run(capsys):
    page = (ROOT / "docs/reference/hybrid.md").read_text()
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"  # → (.*)", code) != []


def test_the_shipped_weights_are_the_fit_on_three_conversations(public_data):
    script = runpy.run_path(str(ROOT / "scripts" / "fit_ranker.py"))
    histories = script["measure"]("fast-local", "locomo", public_data / "locomo/locomo10.json", 3)
    assert sum(len(each.gold) for each in histories) == 383
    shipped = np.array(list(json.loads(weights_file("fast-1").read_text())["people"].values()))
    # Processors round the int8 model differently, which moves the fit a little.
    assert script["fit"](histories, script["KINDS"]["people"]) == pytest.approx(shipped, abs=0.1)
    assert np.concatenate([script["recalls"](each, shipped) for each in histories]).mean() > 0.83


def test_each_version_of_a_preset_is_told_apart_and_the_first_is_unchanged():
    presets = ("best-local-1", "best-local", "fast-local")
    versions = [Hybrid.version(options_of(name)) for name in presets]
    assert len(set(versions)) == 3
    # What runs stored before the second version hold.
    stored = Hybrid.Options(dates=False, fusion={"method": "fitted"})
    assert stored == options_of("best-local-1")
    assert weights_version(stored.fusion.weights) == "weights 0151e3123ec0"


@pytest.mark.parametrize("preset", ["best-local", "fast-local"])
def test_a_preset_finds_by_meaning_by_date_and_by_who_spoke(context, preset):
    memory = Hybrid(options_of(preset), context)
    for days_ago, told, reply in [
        (40, "I adopted a puppy.", "Congratulations. Use the Ferndale clinic for vaccines."),
        (21, "I visited Turin.", "How lovely."),
        (7, "I visited Ghent.", "How lovely."),
        (3, "Explain compound interest.", "Interest is added to the principal."),
    ]:
        memory.add(talk(f"user: {told}", f"assistant: {reply}", days_ago=days_ago))
    assert "puppy" in recalled(memory, "Do I have a dog?")[0]
    assert "Turin" in recalled(memory, "Where did I visit three weeks ago?")[0]
    assert "Ghent" in recalled(memory, "Where did I visit a week ago?")[0]
    assert "Ferndale" in recalled(memory, "Which clinic did you suggest for vaccines?")[0]


def test_replies_can_go_unembedded(hosted, server):
    session = talk("user: Name a fruit.", "assistant: Quince.", "user: Thanks.")
    memory = holding(hosted, session, embedder={"model": "vectors", "replies": False})
    assert "Quince" in recalled(memory, "quince")[0]
    embedded = " ".join(text for call in server.calls for text in call.body["input"])
    assert "Thanks." in embedded
    assert "Quince." not in embedded


@pytest.mark.parametrize(
    ("preset", "benchmark", "ids", "said"),
    [
        ("best-local", "locomo", ["conv-26", "conv-42"], "tuned on 1 of this run's 2 histories"),
        ("best-local", "locomo", ["conv-42"], None),
        ("fast-local", "longmemeval-m", ["001be529"], "tuned on 1 of this run's 1 history"),
        ("best-local-1", "longmemeval-s", ["001be529"], None),
        ("best-local", "beam-10m", ["9"], None),
        ("emergence-simple-fast", "locomo", ["conv-26"], None),
    ],
)
def test_fitted_weights_say_which_histories_shaped_them(preset, benchmark, ids, said):
    options = load_preset(preset)["memory_options"]
    routed = {"routes": {"one": {"options": options}}}
    for each in (options, routed):
        sentence = tuned_on(RunSpec(benchmark=benchmark, memory_options=each), ids)
        assert said in sentence if said else sentence == ""
