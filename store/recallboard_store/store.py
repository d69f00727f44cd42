"""A folder of runs."""

import gc
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import fields, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from recallboard_store import facts, leaderboard
from recallboard_store.audit import inspection
from recallboard_store.audit.annotations import Annotations, explained_cases
from recallboard_store.audit.labels import blind_queue, read_marks, write_labels
from recallboard_store.audit.probes import JudgeAudits, Probe, judge_key
from recallboard_store.compare import compare_with_base, hold_to_second_judge
from recallboard_store.errors import Command, InputError, Remedy, StoreError
from recallboard_store.format.disk import store_path
from recallboard_store.format.manifest import MANIFEST_FILE, Manifest
from recallboard_store.format.names import (
    archived_ids,
    rename,
    renamed,
    run_labels,
    run_titles,
    set_archived,
    titles_of,
)
from recallboard_store.format.stored_run import StoredRun, to_frame
from recallboard_store.history import Point, history
from recallboard_store.index import Index, RunEntry
from recallboard_store.metrics.batches import Reading
from recallboard_store.metrics.cases import Cases
from recallboard_store.results import (
    Agreement,
    Comparison,
    Figures,
    RankedSummary,
    SettingGroup,
    Summary,
    copied,
)

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

T = TypeVar("T")

_judge_audits = lru_cache(maxsize=4)(JudgeAudits)
# Copying thousands of summaries afresh would take a third of a leaderboard's time.
_last_completed: WeakKeyDictionary[RunEntry, tuple[object, RunEntry]] = WeakKeyDictionary()


class Store:
    """Reads runs. `run` is always an id, a unique prefix of one, a name or a label.

    Listings skip a run that cannot be read, and say why in `problems` (run id → message).
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = store_path(path)
        self.problems: dict[str, str] = {}

    def runs(self) -> "pd.DataFrame":
        """One row per run, newest first."""
        return _frame(self.summaries(brief=True))

    def leaderboard(
        self, benchmark: str | None = None, *, categories: Collection[str] = ()
    ) -> "pd.DataFrame":
        return _frame(self.ranked(benchmark, categories=categories, brief=True))

    def cases(self, run: str) -> "pd.DataFrame":
        """One row per case and repeat, with its `outcome`, `cause` and the user's `label`."""
        return to_frame(explained_cases(open_run(self, run)).drop_columns(["run_id", "name"]))

    def calls(self, run: str) -> "pd.DataFrame":
        return open_run(self, run).calls()

    def evidence(self, run: str, case_id: str, repeat: int = 0) -> dict[str, Any] | None:
        """One case's recalled texts, gold evidence and prompt."""
        return open_run(self, run).evidence(case_id, repeat)

    def manifest(self, run: str) -> dict[str, Any]:
        return open_run(self, run).manifest.model_dump()

    def summary(self, run: str) -> Summary:
        index, run_id = Index(self.path, {}), self.resolve(run)
        if not (entries := list(index.entries([run_id], Reading()).values())):
            raise StoreError(index.problems[run_id])
        return deepcopy(self._completed(index, entries)[0].summary)

    def summaries(self, *, archived: bool = False, brief: bool = False) -> list[Summary]:
        """The listed runs, or the archived ones, newest first. Nested values are read-only.

        `brief` is quicker on runs that are new to the store: it may leave out what no table of runs
        shows, such as `by_category`, `causes` and `stages`.
        """
        entries = newest_entries(self, archived=archived, brief=brief)
        return [copied(Summary, each.summary) for each in entries]

    def ranked(
        self,
        benchmark: str | None = None,
        *,
        categories: Collection[str] = (),
        runs: Collection[str] | None = None,
        brief: bool = False,
    ) -> list[RankedSummary]:
        """The leaderboard as summaries, recomputed for the given categories and run ids.

        Nested values are read-only. `brief` is as for `summaries`.
        """
        return leaderboard.rank(self._slice(benchmark, categories, runs, brief=brief))

    def grouped(
        self,
        field: str,
        benchmark: str | None = None,
        *,
        categories: Collection[str] = (),
        runs: Collection[str] | None = None,
    ) -> list[SettingGroup]:
        """The leaderboard's runs averaged by the value of one configuration field."""
        return leaderboard.group_by(self._slice(benchmark, categories, runs), field)

    def compare(
        self, a: str, b: str, *, metric: str | None = None, categories: Collection[str] = ()
    ) -> Comparison:
        """B minus A on their shared cases, by accuracy, score, recall@K or session_recall@K."""
        return self.compare_all([a, b], metric=metric, categories=categories)[0]

    def compare_all(
        self,
        runs: Sequence[str],
        *,
        metric: str | None = None,
        categories: Collection[str] = (),
        texts: bool = False,
    ) -> list[Comparison]:
        """The other runs against the first. `texts` adds questions and answers to `flipped`."""
        if len(runs) < 2:
            raise InputError("Give two runs or more. The others are compared with the first.")
        opened = [open_run(self, run) for run in runs]
        results = compare_with_base(opened[0], opened[1:], metric, categories, texts=texts)
        if all(leaderboard.is_as_published(vars(run.manifest)) for run in opened):
            children = self._second_opinions()
            if all(run.run_id in children for run in opened):
                base, *others = (open_run(self, children[run.run_id]) for run in opened)
                hold_to_second_judge(results, base, others, categories)
        return results

    def history(self, runs: Sequence[Summary]) -> list[Point]:
        """Each run of a track against the one before it."""
        return history(self.path, runs)

    def diagnose(
        self, run: str, against: str | None = None, *, metric: str | None = None
    ) -> dict[str, Any]:
        """Which facts about the evidence go with the run's misses, or its gap to another run."""
        from recallboard_store.diagnosis import diagnose

        return diagnose(open_run(self, run), open_run(self, against) if against else None, metric)

    def agreement(self, a: str, b: str) -> Agreement:
        """How far the judges of two runs agree on the answers that both hold."""
        from recallboard_store.audit.agreement import judge_agreement

        return judge_agreement(open_run(self, a), open_run(self, b))

    def audit(self, run: str) -> dict[str, Any]:
        """What the run's stored cases show that casts doubt on its score."""
        stored = open_run(self, run)
        return inspection.report(Cases.of(stored), Annotations.of(stored).bad_keys)

    def probes(self, run: str) -> "pd.DataFrame":
        """Every probe of the run's judge on the run's benchmark, whichever run it was made for."""
        import pandas as pd

        manifest = open_run(self, run).manifest
        key = judge_key(manifest.benchmark, manifest.judge_id, manifest.run_id)
        probes = self._judge_audits(Index(self.path, {})).probes(key)
        table = pd.DataFrame(map(vars, probes), columns=[each.name for each in fields(Probe)])
        return table.astype({"accepted": "boolean", "known_right": "bool"})

    def label(self, run: str, case_id: str, label: str | None, note: str = "") -> None:
        """Mark an answer right, wrong, bad_key or unsure. None removes the label."""
        write_labels(open_run(self, run), [(case_id, label, note)])

    def labels(self, run: str) -> "pd.DataFrame":
        import pandas as pd

        rows = [{"case_id": case, **row} for case, row in read_marks(open_run(self, run)).items()]
        return pd.DataFrame(rows, columns=["case_id", "label", "note", "at"])

    def label_queue(self, run: str, count: int = 1) -> list[dict[str, Any]]:
        """The next answers to label, drawn at random and without the judge's verdict."""
        return blind_queue(open_run(self, run), count)

    def archive(self, run: str, archived: bool = True) -> None:
        """Hide a run from listings, or bring it back. It still opens by id or name."""
        set_archived(self.path, self.resolve(run), archived)

    def rename(self, run: str, name: str) -> None:
        rename(self.path, self.resolve(run), name)

    def sql(self, query: str) -> "pd.DataFrame":
        """Run one read-only query over `runs`, `cases`, `checks`, `calls` and `evidence`."""
        return self._query(query).to_pandas(maps_as_pydicts="lossy")

    def resolve(self, run: str) -> str:
        """The id of a run. A name that several runs share means the newest."""
        is_plain_name = run == Path(run).name and not run.startswith(".")
        if run and is_plain_name and os.path.isfile(self.path / run / MANIFEST_FILE):  # noqa: PTH113
            return run
        run_ids = self._runs_among(self._folder_names())
        namesakes = [run_id for run_id, (name, _) in run_titles(self.path).items() if name == run]
        if named := self._each_run(lambda run_id: Manifest.load(self.path / run_id), namesakes):
            hidden = archived_ids(self.path)
            return max(named, key=lambda each: (each.run_id not in hidden, each.created_at)).run_id
        matches = [run_id for run_id, label in run_labels(self.path).items() if label == run] or [
            run_id for run_id in run_ids if run and run_id.startswith(run)
        ]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(
                f"'{run}' begins {len(matches)} run ids ({', '.join(matches[:3])}…). "
                "Give more of the id."
            )
        raise InputError(
            f"No run '{run}' in {self.path}.", remedy=[Remedy("{} lists them.", Command("runs"))]
        )

    def run_ids(self, *, archived: bool = False) -> list[str]:
        """The ids of the listed runs, or of the archived ones, oldest first."""
        hidden = archived_ids(self.path)
        return self._runs_among(
            name for name in self._folder_names() if (name in hidden) == archived
        )

    def _folder_names(self) -> list[str]:
        try:
            return [name for name in os.listdir(self.path) if name[0] != "."]  # noqa: PTH208
        except FileNotFoundError:
            return []
        except OSError as error:
            raise InputError(
                f"Cannot read the store {self.path}: {error.strerror}. Check --store."
            ) from error

    def _runs_among(self, names: Iterable[str]) -> list[str]:
        root = str(self.path)
        return sorted(
            name for name in names if os.access(f"{root}/{name}/{MANIFEST_FILE}", os.F_OK)
        )

    def _each_run(self, read: Callable[[str], T], run_ids: Iterable[str]) -> list[T]:
        results = []
        for run_id in run_ids:
            try:
                results.append(read(run_id))
            except StoreError as error:
                self.problems[run_id] = str(error)
        return results

    def _entries(self, run_ids: Iterable[str], brief: bool) -> tuple[Index, dict[str, RunEntry]]:
        self.problems.clear()
        index = Index(self.path, self.problems)
        with _without_collecting():
            return index, index.entries(sorted(run_ids), Reading(brief))

    def _slice(
        self,
        benchmark: str | None,
        categories: Collection[str],
        runs: Collection[str] | None,
        *,
        named: bool = False,
        brief: bool = False,
    ) -> list[RunEntry]:
        """`runs` filters the listed runs, unless a user `named` them: then archived ones count."""
        run_ids, brief = set(runs or ()) if named else set(self.run_ids()), brief and not categories
        index, entries = self._entries(run_ids if runs is None else run_ids & set(runs), brief)
        if benchmark is not None:
            entries = {id: e for id, e in entries.items() if e.summary["benchmark"] == benchmark}
        summaries = [entry.summary for entry in entries.values()]
        # Among filtered runs, a category may simply be absent.
        if categories and summaries and (runs is None or named):
            facts.check_names(categories, {n for run in summaries for n in run["by_category"]})
        by_session = leaderboard.to_rank_by_session(summaries)
        found: list[RunEntry] = []
        for wholes, sessions in (
            ({id: each for id, each in entries.items() if id not in by_session}, False),
            (index.entries(by_session, Reading(brief, by_session=True)), True),
        ):
            found += (
                index.narrowed(wholes, sessions, categories) if categories else wholes
            ).values()
        pool = found = self._completed(index, found)
        if runs is not None and any(map(leaderboard.is_as_published, summaries)):
            children = [id for parent, id in self._second_opinions().items() if parent in entries]
            pool = Store(self.path)._slice(benchmark, categories, children, brief=brief)
        return leaderboard.with_second_opinions(found, pool)

    def _second_opinions(self) -> dict[str | None, str]:
        return leaderboard.second_opinions(Store(self.path).summaries(brief=True))

    def _judge_audits(self, index: Index) -> JudgeAudits:
        listings = ((name, index.audit_listing(name)) for name in self._folder_names())
        return _judge_audits(self.path, tuple(each for each in listings if each[1]))

    def _completed(self, index: Index, entries: list[RunEntry]) -> list[RunEntry]:
        """Adds what depends on the store's other runs, and so cannot be cached with one."""
        if not entries:
            return []
        known = titles_of(each.summary for each in entries)
        audits, labels = self._judge_audits(index), run_labels(self.path, known)
        # Older runs on a gzipped dataset join the group of newer runs on the same file.
        groups = {each.summary["former_group"]: each.summary["group"] for each in entries}
        names, completed = renamed(self.path), []
        for entry in entries:
            own = entry.summary
            name = names.get(run_id := own["run_id"], own["name"])
            about = name, labels.get(run_id, name), groups.get(own["group"], own["group"]), audits
            last = _last_completed.get(entry)
            if last is None or last[0] != about:
                last = _last_completed[entry] = about, _complete(entry, *about)
            completed.append(last[1])
        return completed

    def _query(self, query: str) -> "pa.Table":
        from recallboard_store import sql

        named = sql.tables_named_in(query)
        runs = sql.runs_table(self.summaries(brief=True) if "runs" in named else [])

        def parts(name: str) -> list[Any]:
            return self._each_run(
                lambda id: sql.part_of(open_run(self, id), name, query), self.run_ids()
            )

        return sql.run_query(query, runs, {name: parts(name) for name in named - {"runs"}})


def _frame(summaries: Iterable[Summary]) -> "pd.DataFrame":
    from recallboard_store.sql import summary_table

    return summary_table(summaries)


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Summaries have no cycles, and looking for some would double the time to load thousands."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _complete(entry: RunEntry, name: str, label: str, group: str, audits: JudgeAudits) -> RunEntry:
    run = copied(Summary, entry.summary)
    run["name"], run["label"], run["group"] = name, label, group
    run["warnings"] = [*run["warnings"], *audits.problems.get(run["run_id"], ())]
    key = judge_key(run["benchmark"], run["judge_id"], run["run_id"])
    run["judge_audit"] = audit = audits.figures(key, tuple(facts.categories_in(run["slice"] or ())))
    if audit:
        run["by_category"] = {each: part.copy() for each, part in run["by_category"].items()}
        _add_judge_rates(run, audit)
        for category, part in run["by_category"].items():
            _add_judge_rates(part, audit["by_category"].get(category))
    return replace(entry, summary=run)


def _add_judge_rates(figures: Figures, audit: dict[str, Any] | None) -> None:
    if audit:
        figures["judge_fpr"], figures["judge_fnr"] = audit["fpr"]["rate"], audit["fnr"]["rate"]


def open_run(store: Store, run: str) -> StoredRun:
    """For Recallboard's own modules: a run's files are not part of the public interface."""
    return StoredRun(store.path / store.resolve(run))


def newest_entries(store: Store, *, archived: bool = False, brief: bool = False) -> list[RunEntry]:
    """The summaries, with what ranking them takes. They are shared, so read-only."""
    index, found = store._entries(store.run_ids(archived=archived), brief)
    entries = store._completed(index, list(found.values()))
    entries = leaderboard.with_second_opinions(entries, entries)
    return sorted(entries, key=lambda each: each.summary["created_at"], reverse=True)


def ranked_entries(
    store: Store,
    runs: Sequence[str] = (),
    benchmark: str | None = None,
    categories: Collection[str] = (),
    *,
    brief: bool = False,
) -> list[RunEntry]:
    """Of the named runs, archived or not, or else of every listed run. Never empty."""
    run_ids = [store.resolve(run) for run in runs]
    entries = store._slice(benchmark, categories, run_ids or None, named=bool(runs), brief=brief)
    if runs and store.problems:
        raise StoreError(" ".join(store.problems.values()))
    if not entries:
        raise InputError(
            f"No run in {store.path} matches.", remedy=[Remedy("{} lists them.", Command("runs"))]
        )
    return entries


def ranked_runs(
    store: Store,
    runs: Sequence[str] = (),
    benchmark: str | None = None,
    categories: Collection[str] = (),
    *,
    brief: bool = False,
) -> list[RankedSummary]:
    return leaderboard.rank(ranked_entries(store, runs, benchmark, categories, brief=brief))
