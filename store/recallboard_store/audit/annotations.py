"""What people have added to a run since it was made: errata for its dataset, and labels."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from recallboard_store.audit.errata import bad_keys, read_errata
from recallboard_store.audit.labels import Labels, read_labels
from recallboard_store.errors import StoreError
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.metrics.cases import Cases
from recallboard_store.metrics.view import View

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass
class Annotations:
    errata: dict[str, dict[str, Any]] = field(default_factory=dict)
    labels: Labels = field(default_factory=dict)
    # A damaged side file is reported, and the run is shown without it.
    problems: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, run: StoredRun) -> Self:
        found = cls()
        for name, read in (("errata", read_errata), ("labels", read_labels)):
            try:
                setattr(found, name, read(run))
            except StoreError as error:
                found.problems.append(str(error))
        return found

    @property
    def bad_keys(self) -> frozenset[str] | None:
        """None when the store has no errata for the run's dataset."""
        return frozenset(bad_keys(self.errata)) if self.errata else None

    def applied_to(self, view: View) -> View:
        labelled = (case for case, row in self.labels.items() if row["label"] == "bad_key")
        return view._replace(errata=self.bad_keys, labelled_bad=frozenset(labelled))


def explained_cases(run: StoredRun, case_id: str | None = None) -> "pa.Table":
    """All rows, or one case's, with the run, `outcome`, `cause` and the user's `label`."""
    import pyarrow as pa

    annotations, cases = Annotations.of(run), Cases.of(run)
    if case_id is not None:
        cases = cases.where(cases.among("case_id", {case_id}))
    viewed = cases.viewed(annotations.applied_to(cases.view), "outcome", "cause")
    keys = zip(cases.texts("case_id"), cases.floats("repeat").tolist(), strict=True)
    added = {
        "run_id": [run.run_id] * len(cases),
        "name": [run.manifest.name] * len(cases),
        **{name: column.tolist() for name, column in viewed.items()},
        "label": [None if at else annotations.labels.get(id, {}).get("label") for id, at in keys],
    }
    table = cases.table.take(cases.rows)
    for name, values in added.items():
        table = table.append_column(name, pa.array(values, pa.string()))
    return table
