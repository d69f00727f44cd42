"""A folder of runs."""

import os
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import pyarrow as pa

from recallboard_store import leaderboard, sql
from recallboard_store.errors import InputError, StoreError
from recallboard_store.index import RunEntry, run_entry
from recallboard_store.location import store_path
from recallboard_store.manifest import MANIFEST_FILE, Manifest
from recallboard_store.stored_run import StoredRun
from recallboard_store.summary import Summary
from recallboard_store.tables import summary_table

T = TypeVar("T")


class Store:
    """Reads runs. `run` is always an id, a unique prefix of one, or a name.

    Listings skip a run that cannot be read, and say why in `problems` (run id → message).
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = store_path(path)
        self.problems: dict[str, str] = {}

    def runs(self) -> pd.DataFrame:
        """One row per run, newest first."""
        return summary_table(self.summaries())

    def leaderboard(self, benchmark: str | None = None) -> pd.DataFrame:
        return summary_table(self.ranked(benchmark))

    def cases(self, run: str) -> pd.DataFrame:
        return open_run(self, run).cases()

    def calls(self, run: str) -> pd.DataFrame:
        return open_run(self, run).calls()

    def evidence(self, run: str, case_id: str, repeat: int = 0) -> dict[str, Any] | None:
        """One case's recalled texts, gold evidence and prompt."""
        return open_run(self, run).evidence(case_id, repeat)

    def manifest(self, run: str) -> dict[str, Any]:
        return open_run(self, run).manifest.model_dump()

    def summary(self, run: str) -> Summary:
        return deepcopy(run_entry(self.path, self.resolve(run)).summary)

    def summaries(self) -> list[Summary]:
        """Every run's summary, newest first. Treat nested values as read-only."""
        summaries = [dict(entry.summary) for entry in self._entries()]
        return sorted(summaries, key=lambda summary: summary["created_at"], reverse=True)

    def ranked(self, benchmark: str | None = None) -> list[Summary]:
        """The leaderboard as summaries. Treat nested values as read-only."""
        return leaderboard.rank(
            entry for entry in self._entries() if benchmark in (None, entry.summary["benchmark"])
        )

    def sql(self, query: str) -> pd.DataFrame:
        """Run one read-only query over `runs`, `cases`, `checks`, `calls` and `evidence`."""
        return self._query(query).to_pandas(maps_as_pydicts="lossy")

    def resolve(self, run: str) -> str:
        """The id of a run. A name that several runs share means the newest."""
        is_plain_name = run == Path(run).name and not run.startswith(".")
        if run and is_plain_name and os.path.isfile(self.path / run / MANIFEST_FILE):  # noqa: PTH113
            return run
        manifests = self._each_run(lambda run_id: Manifest.load(self.path / run_id))
        if named := [each for each in manifests if each.name == run]:
            return max(named, key=lambda each: each.created_at).run_id
        matches = [run_id for run_id in self._run_ids() if run and run_id.startswith(run)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(
                f"'{run}' begins {len(matches)} run ids ({', '.join(matches[:3])}…). "
                "Give more of the id."
            )
        raise InputError(f"No run '{run}' in {self.path}. `recallboard runs` lists them.")

    def _run_ids(self) -> list[str]:
        try:
            names = os.listdir(self.path)  # noqa: PTH208 - thousands of names a page
        except FileNotFoundError:
            return []
        except OSError as error:
            raise InputError(
                f"Cannot read the store {self.path}: {error.strerror}. Check --store."
            ) from error
        root = str(self.path)
        return sorted(
            name
            for name in names
            if name[0] != "." and os.access(f"{root}/{name}/{MANIFEST_FILE}", os.F_OK)
        )

    def _each_run(self, read: Callable[[str], T]) -> list[T]:
        results = []
        for run_id in self._run_ids():
            try:
                results.append(read(run_id))
            except StoreError as error:
                self.problems[run_id] = str(error)
        return results

    def _entries(self) -> list[RunEntry]:
        self.problems.clear()
        return self._each_run(lambda run_id: run_entry(self.path, run_id))

    def _stacked(self, name: str) -> pa.Table:
        return sql.stack(
            name, self._each_run(lambda run_id: (run_id, open_run(self, run_id).table(name)))
        )

    def _query(self, query: str) -> pa.Table:
        named = sql.tables_named_in(query)
        summaries = self.summaries() if "runs" in named else []
        tables = {name: self._stacked(name) for name in named - {"runs"}}
        configs = [summary["config"] for summary in summaries]
        tables["runs"] = sql.runs_table(summary_table(summaries), configs)
        return sql.run_query(query, tables)


def open_run(store: Store, run: str) -> StoredRun:
    """For Recallboard's own modules: a run's files are not part of the public interface."""
    return StoredRun(store.path / store.resolve(run))
