"""Which cases a run asks: the dataset's, narrowed to the chosen categories, split and sample."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from recallboard_runner.benchmarks import find_data
from recallboard_runner.benchmarks.inventory import (
    Inventory,
    ListedCase,
    load_inventory,
    read_histories,
    size_of,
)
from recallboard_runner.benchmarks.lengths import Resizer, lot
from recallboard_runner.contracts.benchmark import Benchmark, History
from recallboard_runner.contracts.requests import rough_tokens
from recallboard_runner.files import working_in
from recallboard_runner.plugins.setup import Setup, resolve
from recallboard_runner.spec import RunSpec
from recallboard_store.errors import InputError, Remedy, Setting, unknown_name
from recallboard_store.stats.paired import MIN_HISTORIES


@dataclass(frozen=True)
class Selection:
    cases: list[ListedCase]
    # How these differ from the benchmark's usual cases; None if they do not.
    subset: str | None
    # As the dataset names them, even if they are resized.
    history_ids: set[str]

    @property
    def counted(self) -> list[ListedCase]:
        return [case for case in self.cases if not case.auxiliary]


@dataclass(frozen=True)
class Prepared:
    """All that is known of a run before it begins."""

    asked: RunSpec
    setup: Setup
    # Where relative paths count from. A plug-in may change the working folder as it loads.
    folder: Path
    data: Path
    inventory: Inventory
    selection: Selection

    def histories(self, case_ids: Collection[str]) -> Iterator[History]:
        """As the run's memories get them. Those that hold none of the cases may be left out."""
        spec, benchmark = self.setup.spec, self.setup.benchmark
        read = partial(read_histories, spec.benchmark, benchmark, self.data)
        if spec.history_tokens:
            return Resizer(benchmark, read, spec.history_tokens).histories(case_ids)
        return read()


def prepare(
    spec: RunSpec, *, apply_preset: bool = True, check: Callable[[Setup], None] | None = None
) -> Prepared:
    """`check` comes before the data is looked for, which may take a download."""
    here, setup = Path.cwd(), resolve(spec, apply_preset=apply_preset)
    if check:
        check(setup)
    benchmark, tokens = setup.benchmark, setup.spec.history_tokens
    with working_in(here):
        data = find_data(spec.benchmark, benchmark, setup.spec.data)
        inventory = load_inventory(spec.benchmark, benchmark, data)
        if spec.judge is None and setup.reader and setup.spec.judge == benchmark.default_judge:
            judge = benchmark.judge_for(case.question for case in inventory.cases)
            if judge != benchmark.default_judge:
                chosen = spec.model_copy(update={"judge": judge})
                return replace(prepare(chosen, apply_preset=apply_preset, check=check), asked=spec)
        selection = _select(inventory, benchmark, setup.spec)
        run = Prepared(spec, setup, here, data, inventory, selection)
        return _resized(run, tokens) if tokens else run


def _resized(run: Prepared, tokens: int) -> Prepared:
    """With the histories that its cases will have, and their sizes."""
    inventory, selection = run.inventory, run.selection
    cases, sizes = {case.id: case for case in selection.cases}, {}
    for history in run.histories(cases):
        sizes[history.id] = size_of(history)
        for id in (case.id for case in history.cases):
            cases[id] = cases[id]._replace(history_id=history.id, cluster_id=history.cluster)
    too_long = {id for id, size in sizes.items() if rough_tokens(size.characters) > tokens}
    longer = [case for case in cases.values() if case.history_id in too_long]
    if 2 * sum(not case.gold_sessions for case in longer) > len(cases):
        raise InputError(
            "Most of these questions name no evidence, so a shorter history might lose it.",
            remedy=Remedy("Name their evidence, or leave out {}.", Setting("history-tokens")),
        )
    note = (
        f"{len(longer):,} of {len(cases):,} questions have histories of over {tokens:,} tokens, "
        "to keep all that may be their evidence."
    )
    notes = [*inventory.notes, note] if longer else inventory.notes
    inventory = replace(inventory, histories=sizes, notes=notes)
    return replace(run, inventory=inventory, selection=replace(selection, cases=[*cases.values()]))


def _select(inventory: Inventory, benchmark: Benchmark, spec: RunSpec) -> Selection:
    questions = [case for case in inventory.cases if not case.auxiliary]
    present = {case.category for case in questions}
    usual = present & set(benchmark.default_categories or present)
    chosen = _named(spec.categories, present, benchmark) if spec.categories else usual
    offered = _half(inventory.cases, spec.split) if spec.split else inventory.cases
    counted = [case for case in offered if not case.auxiliary and case.category in chosen]
    if not counted:
        where = f"the {spec.split} split of " if spec.split else ""
        raise InputError(f"No question is in {where}these categories. Try --categories all.")
    labels = []
    releases = benchmark.releases if benchmark.lists_all_releases else {}
    if releases and inventory.checksum not in releases:
        labels.append("not a published file")
    if chosen != usual:
        labels.append("all categories" if chosen == present else ", ".join(sorted(chosen)))
    if spec.split:
        labels.append(f"{spec.split} split")
    share = min(1.0, (spec.sample or len(counted)) / len(counted))
    if spec.sample and share < 1:
        counted = stratified_sample(counted, spec.sample, spec.seed)
        labels.append(f"sample of {spec.sample}, seed {spec.seed}")
    if spec.history_tokens:
        labels.append(f"histories of {spec.history_tokens:,} tokens")
    histories = {case.history_id for case in counted}
    checks = [case for case in offered if case.auxiliary]
    checks = [case for case in checks if case.category in chosen or chosen >= usual]
    if share < 1 and (checks := [case for case in checks if case.history_id in histories]):
        checks = stratified_sample(checks, max(1, round(share * len(checks))), spec.seed)
    kept = {case.id for case in (*counted, *checks)}
    asked = Counter(case.history_id for case in questions if case.category in usual | chosen)
    selected = (case for case in offered if case.id in kept)
    cases = [case._replace(history_questions=asked[case.history_id]) for case in selected]
    return Selection(cases, "; ".join(labels) or None, histories)


def _half(cases: Sequence[ListedCase], split: str) -> list[ListedCase]:
    """Whole histories if both halves can then be tested, and otherwise questions within each.

    They are dealt in turn, category by category, in an order that only the dataset decides.
    """
    by_history = len({case.cluster for case in cases if not case.auxiliary}) >= 2 * MIN_HISTORIES

    def unit(case: ListedCase) -> str:
        """A question that is asked twice stays on one side."""
        return case.cluster if by_history else f"{case.cluster}:{case.question}"

    strata: dict[str, tuple[bool, str, str]] = {}
    for case in cases:
        stratum = case.auxiliary, "" if by_history else case.cluster, case.category
        strata[unit(case)] = min(stratum, strata.get(unit(case), stratum))
    order = sorted(strata, key=lambda name: (strata[name], lot(f"split:{name}")))
    chosen = set(order[split == "test" :: 2])
    return [case for case in cases if unit(case) in chosen]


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
    for stratum in strata.values():
        stratum.sort(key=lambda case: lot(f"{seed}:{case.id}"))
    return [case for name, count in taken.items() for case in strata[name][:count]]
