from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from recallboard_runner.benchmarks.inventory import ListedCase
from recallboard_runner.benchmarks.selection import stratified_sample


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
