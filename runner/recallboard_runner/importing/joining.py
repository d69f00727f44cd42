"""Gives imported cases our ids and categories, and settles which rows count."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, partial

from recallboard_runner.benchmarks.inventory import ListedCase
from recallboard_runner.benchmarks.locomo import CATEGORIES
from recallboard_runner.files.notes import note
from recallboard_runner.files.values import folded
from recallboard_runner.importing.cases import ForeignCase, ForeignRun
from recallboard_runner.importing.dataset import Dataset, indexed_cases, locomo_position
from recallboard_runner.importing.headings import UNKNOWN_CATEGORY
from recallboard_store.display import count
from recallboard_store.errors import InputError, Remedy, Setting
from recallboard_store.format.manifest import case_set_hash, content_hash
from recallboard_store.format.records import CaseRecord

_CHECK = Remedy("Check {} and {}.", Setting("data"), Setting("benchmark"))
# The usual number of cases, for labelling a subset when the dataset is not at hand.
_FULL_SIZES = {"locomo": 1540, "longmemeval": 500}
_ALL_OF_LOCOMO = 1986
# Beyond this share of cases listed again, results that differ are several runs, not retries.
_MOST_REPEATED = 0.2


def join(run: ForeignRun, *, all_categories: bool) -> None:
    """Changes the run's cases in place, and says in its manifest which cases it has."""
    manifest, benchmark = run.manifest, run.manifest.benchmark
    by_name = _rename_locomo(run) if benchmark == "locomo" else []
    if dataset := run.dataset or indexed_cases(benchmark, run.records):
        _match(run.cases, dataset)
    for record in (case.record for case in by_name if not case.joined):
        # Else it would pass for our category of that name, which may hold other questions.
        record.category += " (their name)"
        note("Tools mix up LoCoMo's category names, so those that were not checked stand apart.")
    _fill_ids([case for case in run.cases if not case.joined], benchmark)
    if not all_categories:
        _leave_out_categories(run, benchmark, dataset)
    _drop_duplicates(run)
    _check_repeats(run.cases)
    ids = {record.case_id for record in run.records}
    manifest.case_set, manifest.repeats = case_set_hash(ids), len(run.cases) // len(ids)
    manifest.subset = _subset_label(ids, benchmark, run.dataset)
    if run.dataset and not ids.isdisjoint(run.dataset.cases):
        manifest.missing_cases = [each for each in run.dataset.usual_cases() if each not in ids]


def _rename_locomo(run: ForeignRun) -> list[ForeignCase]:
    """To our ids and categories. Returns the cases whose category is only a name in the file."""
    counts = Counter(case.record.category for case in run.cases)
    # Category 4 is over half of LoCoMo. A tool that calls it single-hop has mended its names.
    mended = len(run.cases) >= 100 and counts.most_common(1)[0][0] == CATEGORIES[4]
    ours = {str(number): name for number, name in CATEGORIES.items()}
    for number, theirs in enumerate(run.locomo_labels, 1):
        ours[theirs] = theirs if mended else CATEGORIES[number]
    ours |= {name: name for name in (CATEGORIES[5], UNKNOWN_CATEGORY)}
    by_name = [case for case in run.cases if case.record.category.casefold() not in ours]
    for record in run.records:
        if at := locomo_position(record.case_id, run.dataset.histories if run.dataset else ()):
            record.history_id, record.case_id = at[0], f"{at[0]}_q{at[1]}"
        record.category = ours.get(record.category.casefold(), record.category)
        if record.category != UNKNOWN_CATEGORY:
            record.unanswerable = record.category == CATEGORIES[5]
    return by_name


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
            note(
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
        again.append(record.case_id)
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
        run.manifest.duplicated_cases = list(dict.fromkeys(again))
        note(
            f"Left out {count(len(again), 'row')} of cases that were listed before, such as "
            f"{again[0]}. {len(conflicts):,} of them gave another answer or verdict."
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


def _subset_label(ids: set[str], benchmark: str, dataset: Dataset | None) -> str | None:
    """How the cases differ from the benchmark's usual ones."""
    listed = dataset and dataset.benchmark.lists_all_releases
    releases = dataset.benchmark.releases if dataset and listed else {}
    if dataset and (not releases or dataset.checksum in releases):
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


def _match(cases: Sequence[ForeignCase], dataset: Dataset) -> None:
    """The question decides over the id, since tools number cases in ways of their own."""
    pairs = list(_choose([(case, found) for case in cases if (found := _options(case, dataset))]))
    asking = ((case, known) for case, known in pairs if case.record.question)
    reworded = [e for e, known in asking if folded(known.question) not in folded(e.record.question)]
    name = dataset.path.name
    if 2 * len(reworded) > len(pairs):
        raise InputError(
            f"{reworded[0].place}: {name} has another question under this id, and so do "
            f"{len(reworded):,} of the {len(pairs):,} shared ids. The file numbers its cases "
            "differently, or it is for another dataset.",
            remedy=_CHECK,
        )
    if not pairs and dataset.benchmark.family:
        place = cases[0].place
        raise InputError(f"{place}: neither this case nor any other is in {name}.", remedy=_CHECK)
    for case, known in pairs:
        record, case.joined = case.record, True
        record.case_id, record.history_id = known.id, known.history_id
        record.question, record.gold = known.question or record.question, known.gold or record.gold
        record.category, record.unanswerable = known.category, known.unanswerable
    absent = [case for case in cases if not case.joined]
    for what, some, noun in (
        (f"Not in {name}, so kept under their own ids", absent, "case"),
        (f"Worded differently in {name}, and joined by id", reworded, "question"),
    ):
        if some:
            example = some[0].record.case_id or repr((some[0].record.question or "")[:60])
            note(f"{what}: {count(len(some), noun)}, such as {example}.")


def _options(case: ForeignCase, dataset: Dataset) -> list[ListedCase]:
    by_id, question = dataset.cases.get(case.record.case_id), case.record.question or ""
    asking = dataset.asking(question) or (not by_id and dataset.asked_within(question)) or []
    return [by_id] if by_id and (by_id in asking or not asking) else asking


def _choose(
    options: Sequence[tuple[ForeignCase, list[ListedCase]]],
) -> Iterator[tuple[ForeignCase, ListedCase]]:
    """Picks among cases that ask the same question.

    The rows that have one candidate show what the file's own labels mean, for example that its
    `user_3` is one history and its category `2` is temporal.
    """
    certain = [(case, known) for case, (known, *others) in options if not others]
    taken = {(known.id, case.record.repeat) for case, known in certain}
    meanings: dict[object, list[ListedCase]] = defaultdict(list)
    for case, known in certain:
        for label in _labels(case):
            meanings[label].append(known)

    @cache
    def means(label: object, trait: str, value: str) -> bool:
        seen = [getattr(each, trait) for each in meanings[label]]
        return seen.count(value) >= max(0.95 * len(seen), 3)

    def fit(case: ForeignCase, known: ListedCase) -> tuple[int, ...]:
        record, traits = case.record, {"history_id": known.history_id, "category": known.category}
        agreeing = sum(
            getattr(record, trait) == value or any(means(e, trait, value) for e in _labels(case))
            for trait, value in traits.items()
        )
        is_free = (known.id, record.repeat) not in taken
        same_gold = folded(record.gold) == folded(known.gold)
        return agreeing, is_free, same_gold, known.history_id == last, not known.unanswerable

    last = ""
    for case, candidates in options:
        known = max(candidates, key=partial(fit, case)) if candidates[1:] else candidates[0]
        taken.add((known.id, case.record.repeat))
        last = known.history_id
        yield case, known


def _labels(case: ForeignCase) -> Iterator[tuple[str, str]]:
    return ((name, str(cell)) for name, cell in case.cells.items() if type(cell) in (str, int))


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
