from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recallboard import Benchmark, Case, Gold, History, Query, RunSpec, Store
from recallboard_runner.benchmarks.inventory import ListedCase
from recallboard_runner.benchmarks.selection import prepare, stratified_sample
from tests.support.small_runs import small


def planned(sizes):
    return [
        ListedCase(f"{kind}-{number}", "h", f"kind {kind}", False, "q", "a", False, 1, 1)
        for kind, size in enumerate(sizes)
        for number in range(size)
    ]


@given(st.lists(st.integers(1, 60), min_size=1, max_size=6), st.data())
def test_a_sample_has_the_size_asked_and_ignores_order(sizes, data):
    cases, size = planned(sizes), data.draw(st.integers(1, sum(sizes)))
    sample = stratified_sample(cases, size, 1)
    assert len(set(sample)) == size
    assert set(sample) == set(stratified_sample(cases[::-1], size, 1))
    assert len({case.category for case in sample}) == len(sizes) or size < len(sizes)


def test_a_sample_is_proportional_and_follows_its_seed():
    cases = planned([282, 321, 96, 841])
    sample = stratified_sample(cases, 100, 42)
    assert list(Counter(case.category for case in sample).values()) == [18, 21, 6, 55]
    assert set(sample) != set(stratified_sample(cases, 100, 43))


def selected(histories, **settings):
    options = {"histories": histories, "sessions": 3}
    spec = RunSpec(benchmark="synthetic", benchmark_options=options, reader="none", **settings)
    return prepare(spec).selection.cases


@pytest.mark.parametrize(("histories", "in_each_half"), [(12, 6), (11, 11), (1, 1)])
def test_the_splits_are_two_even_halves_by_history_where_each_can_be_tested(
    histories, in_each_half
):
    dev, test = (selected(histories, split=split) for split in ("dev", "test"))
    assert sorted(dev + test) == sorted(selected(histories))
    assert {len({case.history_id for case in half}) for half in (dev, test)} == {in_each_half}
    sizes = [Counter(case.category for case in half) for half in (dev, test)]
    assert sizes[0] == sizes[1]


def test_a_sample_or_a_category_stays_inside_its_split():
    dev = set(selected(3, split="dev"))
    assert set(selected(3, split="dev", sample=9)) < dev
    assert set(selected(3, split="dev", categories=["temporal"])) < dev


def test_a_split_does_not_follow_the_seed(public_data):
    def ids(seed):
        data = public_data / "locomo" / "locomo10.json"
        spec = RunSpec(benchmark="locomo", data=data, reader="none", split="test", seed=seed)
        return [case.id for case in prepare(spec).selection.cases]

    assert ids(1) == ids(2)
    assert abs(len(ids(1)) - 770) < 20


def test_a_run_on_a_split_is_labelled_and_repeats_from_its_command(cli):
    summary = cli.json(*small(), "--split", "test")
    assert (summary["n"], summary["subset"]) == (18, "test split")
    assert "--split test" in Store().manifest(summary["run_id"])["command"]
    assert "'dev' or 'test'" in cli(*small(), "--split", "train", expect=2).stderr


def test_a_plug_in_that_draws_its_questions_from_a_file_is_read_again_for_another_seed(tmp_path):
    class Drawn(Benchmark):
        def histories(self, data):
            yield History("h", [Case(f"q{self.seed}", Query("?"), Gold("a", "any"))])

    (data := tmp_path / "data.txt").write_text("questions")
    runs = [prepare(RunSpec(benchmark=Drawn, data=data, seed=seed)) for seed in (1, 2)]
    assert [run.selection.cases[0].id for run in runs] == ["q1", "q2"]
