"""What a reader must know before quoting a run. Every table that shows the run carries it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from recallboard_store.display import listed, percent
from recallboard_store.published import AS_PUBLISHED, ONE_JUDGE, view_of
from recallboard_store.scrub import without_quotations

# A summary. One that an earlier release published may lack the newer keys.
Run = Mapping[str, Any]
Tone = Literal["good", "bad", "warn", "info", "plain"]

EQUAL_BUDGET = "More text can help, so run them at one budget with --context-tokens."

# The ratio of two contexts from which a difference in results may be one of budget.
_UNEQUAL_CONTEXTS = 1.5
_BANDS = (
    "A band holds the runs that cannot be told apart from its best run. The test allows for the "
    "number of runs, so comparing two runs of one band alone may still tell them apart."
)
_CONTROLS = {
    "ceiling": "A control that is given the gold evidence. It marks the ceiling and has no rank.",
    "floor": "A control that recalls nothing. It marks the floor and has no rank.",
}


class Caveat(NamedTuple):
    # A word or two that stand for the text.
    badge: str
    text: str
    tone: Tone = "plain"
    # Whether the badge follows the run's name wherever that goes.
    marks: bool = False


class Alert(str):
    """A sentence that the terminal prints as a warning."""


def caveats_of(run: Run) -> list[Caveat]:
    return list(dict.fromkeys([*_standing(run), *_measure(run)]))


def marks_of(run: Run) -> list[str]:
    return list(dict.fromkeys(each.badge for each in _standing(run) if each.marks))


def marked_label(run: Run) -> str:
    return with_marks(run["label"], marks_of(run))


def with_marks(name: str, marks: Iterable[str]) -> str:
    return name + "".join(f" [{mark}]" for mark in marks)


def _standing(run: Run) -> Iterator[Caveat]:
    """What sets the run apart from a finished one that was measured here."""
    about = run.get("published") or {}
    if about and run["origin"] == "measured":
        text = "Measured by Recallboard, and opened from its published scores, which hold no text."
        yield Caveat("our results", text, "info", marks=True)
    elif about:
        text = "Published answers, not rerun. A row measures a memory together with its reader."
        yield Caveat("published", text, "info", marks=True)
    elif run["origin"] == "imported":
        text = "Imported from another tool's per-case file, not measured by Recallboard."
        yield Caveat("imported", text, "info", marks=True)
    if view_of(run) == ONE_JUDGE:
        text = "Readers and prompts differ by study, and the judge was fitted on some such answers."
        yield Caveat(ONE_JUDGE, text)
    if about.get("by_rival"):
        text = f"Run by {about['run_by']}, a rival of the system's makers."
        yield Caveat("run by a rival", text, "warn", marks=True)
    if disputed := about.get("disputed"):
        yield Caveat("disputed", disputed, "bad", marks=True)
    if note := about.get("note"):
        yield Caveat("note", note)
    if tuned := run.get("tuned_on"):
        yield Caveat("tuned on these cases", tuned, "warn", marks=True)
    if control := run.get("control"):
        yield Caveat(f"control: {control}", _CONTROLS[control], marks=True)
    if run["status"] != "complete":
        text = "The run is unfinished and unranked; cases without a verdict count as not correct."
        yield Caveat(run["status"], text, "info", marks=True)
    for finding in run.get("findings", ()):
        if finding["serious"]:
            yield Caveat("serious finding", without_quotations(finding["text"]), "bad", marks=True)


def _measure(run: Run) -> Iterator[Caveat]:
    """What its figures are figures of."""
    primary = run["primary"]
    if primary["interval"] is not None:
        # Where every case has the same value both intervals are Wilson's, clustered or not.
        shared = run.get("clusters", run["histories"]) < run["n"] and primary["cluster_ci"]
        how = "clustered by history, since cases share histories" if shared else "over cases"
        yield Caveat("interval", f"The interval is 95%, {how}.")
    if run["synthetic"]:
        text = "The benchmark is synthetic, so it says little about real conversations."
        yield Caveat("synthetic", text)
    if subset := run["subset"]:
        yield Caveat("subset", f"A subset ({subset}), not comparable with scores on the full set.")
    if primary["metric"].startswith("session"):
        text = "Ranked by session: citing a gold session counts, whatever the recalled text holds."
        yield Caveat("by session", text)
    if "recall@" in primary["metric"]:
        yield Caveat("retrieval only", "Retrieval only: recall is not answer accuracy.")
    elif primary["metric"] == "f1":
        yield Caveat("F1", "F1 is the overlap of an answer's words with the key's, not accuracy.")
    elif run["judge_id"] is None and run["origin"] == "imported":
        yield Caveat("judge unknown", "The judge is unknown, so the run ranks alone.")
    if run["judge_audit"] and run["judge_fpr"] is not None:
        rates = run["judge_audit"]["by_kind"].items()
        wrong = ((kind, its) for kind, its in rates if not its["known_right"])
        kinds = ", ".join(f"{kind} {percent(its['rate'])}" for kind, its in wrong)
        text = f"The judge accepted {percent(run['judge_fpr'])} of known-wrong answers ({kinds})."
        yield Caveat("judge", text)
    for warning in run["warnings"]:
        yield Caveat("warning", without_quotations(warning), "warn")


def run_caveats(runs: Sequence[Run], *, brief: bool = False) -> list[str]:
    """Each caveat once, with the runs that it concerns unless that is all of them.

    `brief` keeps only the warnings and what marks a run.
    """
    concerned: dict[Caveat, list[str]] = defaultdict(list)
    for run in runs:
        for caveat in caveats_of(run):
            concerned[caveat].append(run["label"])
    sentences: list[str] = []
    for caveat, names in concerned.items():
        text = caveat.text if len(names) == len(runs) else f"{listed(names)}: {caveat.text}"
        if caveat.tone in ("warn", "bad"):
            sentences.append(Alert(text))
        elif caveat.marks or not brief:
            sentences.append(text)
    return sentences


def unequal_contexts(tokens: Iterable[float | None]) -> tuple[float, float] | None:
    """The smallest and largest, if they differ widely. An empty context is a control's."""
    known = [each for each in tokens if each]
    wide = known and max(known) >= _UNEQUAL_CONTEXTS * min(known)
    return (min(known), max(known)) if wide else None


def ranking_caveats(runs: Sequence[Run]) -> list[str]:
    """What to know before setting these runs against each other."""
    if len({run["group"] for run in runs}) > 1:
        return [
            "These runs differ in dataset, cases, metric or judge. "
            "Only runs of the same group can be ranked against each other."
        ]
    studies = (run["published"] for run in runs if view_of(run) == AS_PUBLISHED)
    notes = list(dict.fromkeys(note for each in studies for note in each.get("study_notes") or ()))
    if sum(bool(run.get("rank")) for run in runs) > 1:
        notes += [_BANDS] if any(run["band"] for run in runs) else []
        notes += dict.fromkeys(run["band_note"] for run in runs if run["band_note"])
    if tokens := unequal_contexts(run["context_tokens"] for run in runs if not run.get("control")):
        spread = f"The contexts range from {tokens[0]:,.0f} to {tokens[1]:,.0f} tokens."
        notes.append(Alert(f"{spread} {EQUAL_BUDGET}"))
    return notes
