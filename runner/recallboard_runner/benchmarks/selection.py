"""Which cases a run asks: the dataset's, narrowed to the chosen categories and sample."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from recallboard_runner.benchmarks.inventory import Inventory, ListedCase, load_inventory
from recallboard_runner.benchmarks.locate import find_data
from recallboard_runner.contracts.benchmark import Benchmark
from recallboard_runner.files.text import working_in
from recallboard_runner.plugins.setup import Setup, resolve
from recallboard_runner.spec import RunSpec
from recallboard_store.errors import InputError, unknown_name


@dataclass(frozen=True)
class Selection:
    cases: list[ListedCase]
    # How these differ from the benchmark's usual cases; None if they do not.
    subset: str | None

    @property
    def counted(self) -> list[ListedCase]:
        return [case for case in self.cases if not case.auxiliary]


@dataclass(frozen=True)
class Prepared:
    """All that is known of a run before it begins."""

    asked: RunSpec
    setup: Setup
    data: Path
    inventory: Inventory
    selection: Selection


def prepare(
    spec: RunSpec, *, apply_preset: bool = True, check: Callable[[Setup], None] | None = None
) -> Prepared:
    """`check` comes before the data is looked for, which may take a download."""
    here = Path.cwd()
    setup = resolve(spec, apply_preset=apply_preset)
    if check:
        check(setup)
    with working_in(here):  # A plug-in may have changed folder as it loaded.
        data = find_data(spec.benchmark, setup.benchmark, setup.spec.data)
        inventory = load_inventory(spec.benchmark, setup.benchmark, data)
    return Prepared(spec, setup, data, inventory, select(inventory, setup.benchmark, setup.spec))


def select(inventory: Inventory, benchmark: Benchmark, spec: RunSpec) -> Selection:
    present = {case.category for case in inventory.cases if not case.auxiliary}
    usual = present & set(benchmark.default_categories or present)
    chosen = _named(spec.categories, present, benchmark) if spec.categories else usual
    counted = [case for case in inventory.cases if not case.auxiliary and case.category in chosen]
    if not counted:
        raise InputError("No question is in the default categories. Try --categories all.")
    labels = []
    if benchmark.releases and inventory.checksum not in benchmark.releases:
        labels.append("not a published file")
    if chosen != usual:
        labels.append("all categories" if chosen == present else ", ".join(sorted(chosen)))
    share = min(1.0, (spec.sample or len(counted)) / len(counted))
    if spec.sample and share < 1:
        counted = stratified_sample(counted, spec.sample, spec.seed)
        labels.append(f"sample of {spec.sample}, seed {spec.seed}")
    histories = {case.history_id for case in counted}
    checks = [
        case
        for case in inventory.cases
        if case.auxiliary
        and (case.history_id in histories or share == 1)
        and (case.category in chosen or chosen >= usual)
    ]
    if checks and share < 1:
        checks = stratified_sample(checks, max(1, round(share * len(checks))), spec.seed)
    kept = {case.id for case in (*counted, *checks)}
    return Selection(
        [case for case in inventory.cases if case.id in kept], "; ".join(labels) or None
    )


def _named(names: Sequence[str], present: set[str], benchmark: Benchmark) -> set[str]:
    def folded(name: str) -> str:
        return name.lower().replace("_", "-").replace(" ", "-")

    spellings = {folded(category): category for category in present}
    chosen = set()
    for name in names:
        if name in present:
            chosen.add(name)
        elif name.lower() == "all":
            return present
        elif category := spellings.get(folded(benchmark.category_aliases.get(name, name))):
            chosen.add(category)
        else:
            raise unknown_name("category", name, present)
    return chosen


def stratified_sample(cases: Sequence[ListedCase], size: int, seed: int) -> list[ListedCase]:
    """Each category in proportion, and at least once where the size allows.

    Cases are ordered by a hash, so the sample does not depend on the file's order or on Python.
    """
    strata: dict[str, list[ListedCase]] = defaultdict(list)
    for case in cases:
        strata[case.category].append(case)
    taken = dict.fromkeys(sorted(strata), int(size >= len(strata)))
    for _ in range(size - sum(taken.values())):
        neediest = max(taken, key=lambda name: len(strata[name]) * size / len(cases) - taken[name])
        taken[neediest] += 1

    def lot(case: ListedCase) -> bytes:
        return hashlib.sha256(f"{seed}:{case.id}".encode(errors="replace")).digest()

    return [case for name, n in taken.items() for case in sorted(strata[name], key=lot)[:n]]
