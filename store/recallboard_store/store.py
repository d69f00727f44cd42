"""A folder of runs."""

import os
from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from recallboard_store import facts, leaderboard, results
from recallboard_store.audit import inspection
from recallboard_store.audit.annotations import Annotations, explained_cases
from recallboard_store.audit.labels import blind_queue, read_marks, write_labels
from recallboard_store.audit.probes import Probe, judge_key
from recallboard_store.cases import Cases
from recallboard_store.compare import compare_with_base, hold_to_second_judge
from recallboard_store.errors import InputError, StoreError
from recallboard_store.format import names
from recallboard_store.format.disk import store_path
from recallboard_store.format.stored_run import StoredRun, to_frame
from recallboard_store.history import Point, history
from recallboard_store.index import Index, RunEntry
from recallboard_store.metrics.summary import Reading
from recallboard_store.results import Comparison, RankedSummary, Summary, copied

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa


class Store:
    """Reads runs. `run` is always an id, a unique prefix of one, a name or a label.

    Listings skip a run that cannot be read, and say why in `problems` (run id → message).
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = store_path(path)
        self.problems: dict[str, str] = {}

    def runs(self) -> "pd.DataFrame":
        """One row per run, newest first."""
        from recallboard_store.sql import summary_table

        return summary_table(self.summaries(brief=True))

    def leaderboard(
        self, benchmark: str | None = None, *, categories: Collection[str] = ()
    ) -> "pd.DataFrame":
        from recallboard_store.sql import summary_table

        return summary_table(self.ranked(benchmark, categories=categories, brief=True))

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
        return deepcopy(index.completed(entries)[0].summary)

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
    ) -> list[results.SettingGroup]:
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
        found = compare_with_base(opened[0], opened[1:], metric, categories, texts=texts)
        if all(leaderboard.is_as_published(vars(run.manifest)) for run in opened):
            children = self._second_opinions()
            if all(run.run_id in children for run in opened):
                base, *others = (open_run(self, children[run.run_id]) for run in opened)
                hold_to_second_judge(found, base, others, categories)
        return found

    def history(self, runs: Sequence[Summary]) -> list[Point]:
        """Each run of a track against the one before it."""
        return history(self.path, runs)

    def diagnose(
        self, run: str, against: str | None = None, *, metric: str | None = None
    ) -> dict[str, Any]:
        """Which facts about the evidence go with the run's misses, or its gap to another run."""
        from recallboard_store.diagnosis import diagnose

        return diagnose(open_run(self, run), open_run(self, against) if against else None, metric)

    def agreement(self, a: str, b: str) -> results.Agreement:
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
        probes = Index(self.path, {}).judge_audits().probes(key)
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
        names.set_archived(self.path, self.resolve(run), archived)

    def rename(self, run: str, name: str) -> None:
        names.rename(self.path, self.resolve(run), name)

    def sql(self, query: str) -> "pd.DataFrame":
        """Run one read-only query over `runs`, `cases`, `checks`, `calls` and `evidence`."""
        return self._query(query).to_pandas(maps_as_pydicts="lossy")

    def resolve(self, run: str) -> str:
        """The id of a run. A name that several runs share means the newest."""
        return names.resolve(self.path, run)

    def run_ids(self, *, archived: bool = False) -> list[str]:
        """The ids of the listed runs, or of the archived ones, oldest first."""
        return names.run_ids(self.path, archived)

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
        self.problems.clear()
        index, brief = Index(self.path, self.problems), brief and not categories
        run_ids = set(self.run_ids() if runs is None else runs)
        run_ids = run_ids if named or runs is None else run_ids.intersection(self.run_ids())
        entries = index.entries(sorted(run_ids), Reading(brief))
        wholes = {id: e for id, e in entries.items() if benchmark in (None, e.summary["benchmark"])}
        summaries = [entry.summary for entry in wholes.values()]
        # Among filtered runs, a category may simply be absent.
        if categories and summaries and (runs is None or named):
            facts.check_names(categories, {n for run in summaries for n in run["by_category"]})
        by_session = index.entries(leaderboard.to_rank_by_session(summaries), Reading(brief, True))
        by_turn = {id: each for id, each in wholes.items() if id not in by_session}
        found = index.narrowed(by_turn, Reading(brief, False, frozenset(categories)))
        found += index.narrowed(by_session, Reading(brief, True, frozenset(categories)))
        pool = found = index.completed(found)
        if runs is not None and any(map(leaderboard.is_as_published, summaries)):
            children = [id for parent, id in self._second_opinions().items() if parent in wholes]
            pool = Store(self.path)._slice(benchmark, categories, children, brief=brief)
        return leaderboard.with_second_opinions(found, pool)

    def _second_opinions(self) -> dict[str | None, str]:
        return leaderboard.second_opinions(Store(self.path).summaries(brief=True))

    def _query(self, query: str) -> "pa.Table":
        from recallboard_store import sql

        runs = self.summaries(brief=True) if sql.mentions(query, "runs") else []
        return sql.run_query(query, runs, [self.path / id for id in self.run_ids()], self.problems)


def open_run(store: Store, run: str) -> StoredRun:
    """For Recallboard's own modules: a run's files are not part of the public interface."""
    return StoredRun(store.path / store.resolve(run))


def newest_entries(store: Store, *, archived: bool = False, brief: bool = False) -> list[RunEntry]:
    """The summaries, with what ranking them takes. They are shared, so read-only."""
    store.problems.clear()
    index = Index(store.path, store.problems)
    found = index.entries(store.run_ids(archived=archived), Reading(brief))
    entries = index.completed(found.values())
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
        raise InputError(f"No run in {store.path} matches.", remedy=names.LIST_THEM)
    return entries
