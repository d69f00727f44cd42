"""What people add to runs: labels, and errata, which apply to every run of a dataset."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from recallboard_store.audit import Listing, listing, reading, save
from recallboard_store.audit.labels import Labels, read_labels
from recallboard_store.cases import Cases
from recallboard_store.errors import InputError, StoreError
from recallboard_store.format.disk import writing_to
from recallboard_store.format.manifest import content_hash, now
from recallboard_store.format.stored_run import StoredRun
from recallboard_store.view import View

if TYPE_CHECKING:
    import pyarrow as pa


ERRATA_FOLDER = ".errata"


@dataclass(frozen=True, kw_only=True)
class Erratum:
    case_id: str
    # False when the answer is sound and only something else, such as its citation, is wrong.
    bad_key: bool = True
    kind: str | None = None
    note: str | None = None
    correct_answer: str | None = None


def _file_stem(run: StoredRun, checksum: str | None) -> str:
    return f"{content_hash(run.manifest.benchmark)}-{content_hash(checksum)}"


def save_errata(run: StoredRun, errata: Iterable[Erratum], source: str) -> None:
    """Add to the errata of the run's dataset. A case that is listed again is updated."""
    rows = {each.case_id: vars(each) | {"source": source} for each in errata}
    case_ids = set(run.cases()["case_id"])
    if case_ids.isdisjoint(rows):
        raise InputError(
            f"No case id in {source} belongs to run {run.run_id}, whose ids look like "
            f"'{min(case_ids, default='')}'. Check that both are about the same dataset."
        )
    about = run.manifest.model_dump(include={"benchmark", "dataset_checksum"})
    listed = list((read_errata(run) | rows).values())
    name = f"{_file_stem(run, run.manifest.dataset_checksum)}.json"
    content = about | {"source": source, "created_at": now(), "errata": listed}
    save(run.folder.parent / ERRATA_FOLDER / name, content)


def remove_errata(run: StoredRun) -> bool:
    found = _files_about(run)
    with writing_to(run.folder.parent):
        for path in found:
            path.unlink(missing_ok=True)
    return bool(found)


def errata_listing(store: Path) -> Listing:
    return listing(f"{store}/{ERRATA_FOLDER}")


def _files_about(run: StoredRun) -> list[Path]:
    """An import without its dataset has no checksum, and fits any."""
    store, manifest = run.folder.parent, run.manifest
    if not (present := errata_listing(store)):
        return []
    # Older errata about a gzipped dataset stand under the checksum of the packed file.
    checksums = manifest.packed_checksum, manifest.dataset_checksum, None
    stems = tuple(_file_stem(run, each) for each in checksums)
    start = stems if manifest.dataset_checksum else content_hash(manifest.benchmark)
    return [store / ERRATA_FOLDER / name for name, *_ in present if name.startswith(start)]


def read_errata(run: StoredRun) -> dict[str, dict[str, Any]]:
    """By case id, each with its `source`."""
    errata = {}
    for path in _files_about(run):
        with reading(path) as content:
            for row in content["errata"]:
                about = {"source": content["source"], **row, "bad_key": bool(row["bad_key"])}
                errata[row["case_id"]] = about
    return errata


def bad_keys(errata: Mapping[str, Mapping[str, Any]]) -> set[str]:
    return {case_id for case_id, erratum in errata.items() if erratum["bad_key"]}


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
    outcomes, causes = cases.viewed(annotations.applied_to(cases.view), "outcome", "cause")
    keys = zip(cases.texts("case_id"), cases.floats("repeat").tolist(), strict=True)
    added = {
        "run_id": [run.run_id] * len(cases),
        "name": [run.manifest.name] * len(cases),
        "outcome": outcomes.tolist(),
        "cause": causes.tolist(),
        "label": [None if at else annotations.labels.get(id, {}).get("label") for id, at in keys],
    }
    table = cases.table
    for name, values in added.items():
        table = table.append_column(name, pa.array(values, pa.string()))
    return table
