"""Gives imported cases our ids and categories, and settles which rows count."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from recallboard_runner.benchmarks.inventory import ListedCase
from recallboard_runner.benchmarks.locomo import CATEGORIES
from recallboard_runner.files.values import folded
from recallboard_runner.importing.cases import UNKNOWN_CATEGORY, ForeignCase, ForeignRun
from recallboard_runner.importing.dataset import Dataset, indexed_cases, locomo_position
from recallboard_store.display import count
from recallboard_store.errors import InputError, Remedy, Setting
from recallboard_store.format.manifest import content_hash
from recallboard_store.format.records import CaseRecord

_CHECK_DATA = Remedy("Check {} and {}.", Setting("data"), Setting("benchmark"))
# The usual number of cases, for labelling a subset when the dataset is not at hand.
_FULL_SIZES = {"locomo": 1540, "longmemeval": 500}
_ALL_OF_LOCOMO = 1986
# Beyond this share of cases listed again, results that differ are several runs, not retries.
_MOST_REPEATED = 0.2


def join(run: ForeignRun, benchmark: str, dataset: Dataset | None, *, all_categories: bool) -> None:
    """Changes the run's cases in place, and adds warnings about what could not be joined."""
    by_name = benchmark == "locomo" and _rename_locomo(run, dataset.histories if dataset else ())
    if dataset := dataset or indexed_cases(benchmark, run.cases):
        run.warnings += _match(run.cases, dataset)
    elif by_name:
        run.warnings.append("Tools mix up LoCoMo's category names. With --data they are checked.")
    _fill_ids([case for case in run.cases if not case.joined], benchmark)
    if not all_categories:
        _leave_out_categories(run, benchmark, dataset)
    _drop_duplicates(run)
    _check_repeats(run.cases)


def _rename_locomo(run: ForeignRun, histories: Sequence[str]) -> bool:
    """To our ids and categories. True if any category went by its name, and not its number."""
    counts = Counter(case.record.category for case in run.cases)
    # Category 4 is over half of LoCoMo. A file that calls it single-hop has the names right.
    is_right = len(run.cases) >= 100 and counts.most_common(1)[0][0] == CATEGORIES[4]
    numbers = {str(number): name for number, name in CATEGORIES.items()}
    ours = numbers | dict(
        zip(() if is_right else run.locomo_labels, numbers.values(), strict=False)
    )
    for record in run.records:
        if position := locomo_position(record.case_id, histories):
            record.history_id, record.case_id = position[0], f"{position[0]}_q{position[1]}"
        record.category = ours.get(record.category, record.category)
        if record.category != UNKNOWN_CATEGORY:
            record.unanswerable = record.category == CATEGORIES[5]
    return bool(counts.keys() - numbers.keys() - {UNKNOWN_CATEGORY})


def _leave_out_categories(run: ForeignRun, benchmark: str, dataset: Dataset | None) -> None:
    """Those that a run here would not count, such as LoCoMo's adversarial one, or nobody judged."""
    unusual = {CATEGORIES[5]} if benchmark == "locomo" else set()
    if dataset and (usual := dataset.benchmark.default_categories):
        unusual = {case.category for case in dataset.cases.values()} - set(usual)
    by_category = defaultdict(list)
    for record in run.records:
        by_category[record.category].append(record)
    judged = any(_outcome(record) is not None for record in run.records)
    for name, rows in by_category.items():
        unjudged = sum(_outcome(row) is None and not row.error for row in rows)
        if name in unusual:
            why = f"{benchmark} does not usually count"
        elif judged and name != UNKNOWN_CATEGORY and unjudged >= max(2, 0.9 * len(rows)):
            why = "the file leaves unjudged"
        else:
            continue
        if kept := [case for case in run.cases if case.record.category != name]:
            correct = sum(bool(row.correct) for row in rows)
            run.cases = kept
            run.warnings.append(
                f"Left out {count(len(rows), 'row')} ({correct:,} correct) of the category {name}, "
                f"which {why}. --all-categories keeps them."
            )


def _outcome(record: CaseRecord) -> float | None:
    return record.score if record.correct is None else record.correct


def _drop_duplicates(run: ForeignRun) -> None:
    """A case counts once, by its first row that did not fail."""
    kept: dict[tuple[str, int], ForeignCase] = {}
    again, conflicts = [], []
    for case in run.cases:
        record = case.record
        first = kept.setdefault((record.case_id, record.repeat), case)
        if first is case:
            continue
        again.append(case)
        if first.record.error or (_outcome(first.record) is None and _outcome(record) is not None):
            kept[record.case_id, record.repeat] = case
        elif (first.record.answer, _outcome(first.record)) != (record.answer, _outcome(record)):
            conflicts.append((case, first))
    if conflicts and len(again) > _MOST_REPEATED * len(kept):
        case, first = conflicts[0]
        file = case.place.partition(", ")[0]
        raise InputError(
            f"{case.place} repeats the case '{case.record.case_id}' of "
            f"{first.place.removeprefix(f'{file}, ')} with another result, as do "
            f"{count(len(conflicts), 'row')} in all. Import each run on its own, give each case "
            "its own id, or number the attempts in a 'repeat' column."
        )
    if again:
        run.duplicated = list(dict.fromkeys(case.record.case_id for case in again))
        run.warnings.append(
            f"Left out {count(len(again), 'row')} of cases that were listed before, such as "
            f"{run.duplicated[0]}. {len(conflicts):,} of them gave another answer or verdict."
        )
    run.cases = list(kept.values())


def _check_repeats(cases: Sequence[ForeignCase]) -> None:
    times = Counter((case.record.case_id, case.record.history_id) for case in cases)
    repeats = len({case.record.repeat for case in cases})
    for case in cases:
        if times[case.record.case_id, case.record.history_id] != repeats:
            raise InputError(
                f"{case.place}: the case '{case.record.case_id}' must be in each of the "
                f"{repeats} repeats, with the same history."
            )


def missing_cases(ids: set[str], dataset: Dataset | None) -> list[str]:
    """The usual cases that the file lacks."""
    if dataset is None or ids.isdisjoint(dataset.cases):
        return []
    return [each for each in dataset.usual_cases() if each not in ids]


def subset_label(ids: set[str], benchmark: str, dataset: Dataset | None) -> str | None:
    """How the cases differ from the benchmark's usual ones."""
    published = dataset and (
        not dataset.benchmark.releases or dataset.checksum in dataset.benchmark.releases
    )
    if dataset and published:
        usual = set(dataset.usual_cases())
        full, everything = len(usual), len(dataset.cases)
        if ids == usual:
            return None
        if ids - dataset.cases.keys():
            return f"{count(len(ids - dataset.cases.keys()), 'case')} not in the dataset"
    else:
        full = _FULL_SIZES.get(benchmark.partition("-")[0], len(ids))
        everything = _ALL_OF_LOCOMO if benchmark == "locomo" else full
        if len(ids) == full:
            return None
    if len(ids) == everything:
        return "all categories"
    return f"part of the usual {full:,}" if len(ids) < full else f"not the usual {full:,}"


def _match(cases: Sequence[ForeignCase], dataset: Dataset) -> list[str]:
    """The question decides over the id, since tools number cases in ways of their own."""
    options = [_options(case, dataset) for case in cases]
    chooser = _Chooser(cases, options)
    chosen = [chooser.choose(case, each) for case, each in zip(cases, options, strict=True)]
    pairs = [(case, known) for case, known in zip(cases, chosen, strict=True) if known]
    reworded = [
        case
        for case, known in pairs
        if case.record.question and folded(known.question) not in folded(case.record.question)
    ]
    name = dataset.path.name
    if 2 * len(reworded) > len(pairs):
        raise InputError(
            f"{reworded[0].place}: {name} has another question under this id, and so do "
            f"{len(reworded):,} of the {len(pairs):,} shared ids. The file numbers its cases "
            "differently, or it is for another dataset.",
            remedy=_CHECK_DATA,
        )
    if not pairs and dataset.benchmark.family:
        raise InputError(
            f"{cases[0].place}: neither this case nor any other is in {name}.", remedy=_CHECK_DATA
        )
    for case, known in pairs:
        record, case.joined = case.record, True
        record.case_id, record.history_id = known.id, known.history_id
        record.question, record.gold = known.question or record.question, known.gold or record.gold
        record.category, record.unanswerable = known.category, known.unanswerable
    absent = [case for case in cases if not case.joined]
    return [
        f"{what}: {count(len(some), noun)}, such as "
        f"{some[0].record.case_id or repr((some[0].record.question or '')[:60])}."
        for what, some, noun in (
            (f"Not in {name}, so kept under their own ids", absent, "case"),
            (f"Worded differently in {name}, and joined by id", reworded, "question"),
        )
        if some
    ]


def _options(case: ForeignCase, dataset: Dataset) -> list[ListedCase]:
    by_id, question = dataset.cases.get(case.record.case_id), case.record.question or ""
    asking = dataset.asking(question) or (not by_id and dataset.asked_within(question)) or []
    return [by_id] if by_id and (by_id in asking or not asking) else asking


class _Chooser:
    """Picks among cases that ask the same question.

    The rows that have one candidate show what the file's own labels mean, for example that its
    `user_3` is one history and its category `2` is temporal.
    """

    def __init__(self, cases: Sequence[ForeignCase], options: Sequence[list[ListedCase]]) -> None:
        self._meanings: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._taken: set[tuple[str, int]] = set()
        self._last_history = ""
        doubtful = (case for case, each in zip(cases, options, strict=True) if len(each) > 1)
        needed = {label for case in doubtful for label in case.labels.items()}
        for case, candidates in zip(cases, options, strict=True):
            if len(candidates) == 1:
                known = candidates[0]
                self._taken.add((known.id, case.record.repeat))
                for label in needed.intersection(case.labels.items()):
                    self._meanings[label].update(["", *_traits(known)])

    def choose(self, case: ForeignCase, candidates: list[ListedCase]) -> ListedCase | None:
        if not candidates:
            return None
        known = max(candidates, key=lambda each: self._fit(case, each))
        self._taken.add((known.id, case.record.repeat))
        self._last_history = known.history_id
        return known

    def _fit(self, case: ForeignCase, known: ListedCase) -> tuple[int, ...]:
        record, stated = case.record, (case.record.history_id, case.record.category)
        meanings = [self._meanings[each] for each in case.labels.items() if each in self._meanings]
        labels_agree = sum(
            own == theirs or any(seen[trait] >= max(0.95 * seen[""], 3) for seen in meanings)
            for trait, own, theirs in zip(
                _traits(known), (known.history_id, known.category), stated, strict=True
            )
        )
        return (
            labels_agree,
            (known.id, record.repeat) not in self._taken,
            folded(record.gold) == folded(known.gold),
            known.history_id == self._last_history,
            not known.unanswerable,
        )


def _traits(known: ListedCase) -> tuple[str, str]:
    return f"history {known.history_id}", f"category {known.category}"


def _fill_ids(cases: Sequence[ForeignCase], benchmark: str) -> None:
    """For cases that no dataset names."""
    histories_of = defaultdict(set)
    for case in cases:
        histories_of[case.record.case_id].add(case.record.history_id)
    single_repeat = all(case.record.repeat == 0 for case in cases)
    counted_per_history = single_repeat and any(len(v) > 1 for k, v in histories_of.items() if k)
    for case in cases:
        record = case.record
        if not record.case_id:
            if record.question is None:
                raise InputError(f"{case.place} has neither an id nor a question. Fill one in.")
            record.case_id = f"q-{content_hash([record.history_id, record.question])[:12]}"
        elif counted_per_history:
            record.case_id = f"{record.history_id}/{record.case_id}"
        if benchmark.startswith("longmemeval"):
            record.history_id, record.unanswerable = record.case_id, "_abs" in record.case_id
        record.history_id = record.history_id or record.case_id
