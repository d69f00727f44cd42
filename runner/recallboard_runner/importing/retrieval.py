"""Scores a file that holds what was retrieved for each question, and no answers."""

import re
from collections import defaultdict
from dataclasses import replace

from recallboard_runner.benchmarks.inventory import gold_sessions, session_of_turns
from recallboard_runner.contracts.benchmark import Gold, History
from recallboard_runner.files.notes import note
from recallboard_runner.importing.cases import ForeignCase, ForeignRun
from recallboard_store.errors import InputError, Remedy, Setting
from recallboard_store.format.records import EvidenceItem
from recallboard_store.view import gold_ranks

_NUMBERED_SESSION = re.compile(r"(?:session|sess|s|d)[\W_]?(\d+)", re.IGNORECASE)


def score_retrieval(run: ForeignRun) -> bool:
    """False if the ids cannot be scored here. Then the file's own recall is the score."""
    manifest, by_id = run.manifest, defaultdict(list)
    for case in run.cases:
        by_id[case.record.case_id].append(case)
    sizes = [len(case.retrieved_ids) for case in run.cases]
    found: list[tuple[ForeignCase, Gold, _Ids]] = []
    for history, asked in run.dataset.histories_with(by_id) if run.dataset and any(sizes) else ():
        known = _Ids(history)
        found += [(case, each.gold, known) for each in asked for case in by_id[each.id]]
    fitting = [(e, known) for case, _, known in found for e in case.retrieved_ids if known.find(e)]
    if 2 * len(fitting) > sum(sizes):
        # LongMemEval's own script indexes no other turns, and counts no others as evidence.
        users_only = manifest.benchmark.startswith("longmemeval") and all(
            each not in known.session_of and known.find(each) in known.users_turns
            for each, known in fitting
        )
        for case, gold, known in found:
            wanted = [e for e in gold.turn_ids if e in known.users_turns or not users_only]
            _rank(case, replace(gold, turn_ids=wanted), known)
        manifest.top_k = max(sizes)
        if users_only:
            manifest.subset = "; ".join(filter(None, [manifest.subset, "the user's turns only"]))
        return True
    if all(case.stated_recall is None for case in run.cases):
        raise InputError(
            f"{run.cases[0].place}: the retrieved ids name no turn or session of a dataset.",
            remedy=Remedy("Give the dataset that they belong to with {}.", Setting("data", "PATH")),
        )
    note("A result of retrieval alone: the score is the file's own recall.")
    for case in run.cases:
        case.record.score = case.stated_recall
    return False


class _Ids:
    """A history's turns and sessions, by our ids and by what other tools call them."""

    def __init__(self, history: History) -> None:
        self.session_of = session_of_turns(history)
        self.users_turns: set[str] = set()
        self._ours: dict[str, str] = {}
        for session in reversed(history.sessions):
            name = _plain(session.id.partition("#")[0])  # LongMemEval's ids gain `#position` here.
            self._ours[name] = session.id
            for number, turn in enumerate(session.turns, 1):
                self._ours[f"{name}_{number}"] = turn.id
            self.users_turns |= {turn.id for turn in session.turns if turn.role == "user"}

    def find(self, name: str) -> str | None:
        return name if name in self.session_of else self._ours.get(_plain(name))


def _plain(name: str) -> str:
    """LongMemEval's script writes `noans` for `answer` in the id of what holds no answer."""
    numbered = _NUMBERED_SESSION.fullmatch(name)
    return f"session {int(numbered[1])}" if numbered else name.replace("noans", "answer")


def _rank(case: ForeignCase, gold: Gold, known: _Ids) -> None:
    record, session_of = case.record, known.session_of
    ids = [known.find(each) or each for each in case.retrieved_ids]
    sessions = [session_of.get(each, each) for each in ids]
    wanted = gold_sessions(gold, session_of)
    turns = {each for each in ids if each in session_of}
    record.recalled, record.turns_returned = len(ids), len(turns)
    record.session_only = 0 if turns else len(ids)
    record.gold_turns, record.gold_sessions = len(set(gold.turn_ids)), len(wanted)
    record.turn_ranks = gold_ranks(ids, gold.turn_ids)
    record.session_ranks = gold_ranks(sessions, wanted)
    if case.stated_recall is not None:
        record.metrics["published_recall"] = case.stated_recall
    case.recalled = [
        EvidenceItem(text=given, turn_ids=[each], gold=each in gold.turn_ids)
        if each in turns
        else EvidenceItem(text=given, session_ids=[each])
        for given, each in zip(case.retrieved_ids, ids, strict=True)
    ]
