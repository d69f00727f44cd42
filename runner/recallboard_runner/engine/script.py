"""A history as a memory gets it: ids replaced by positions, and no gold."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from recallboard_runner.benchmarks.base import Action, Case, History
from recallboard_runner.contracts import Query, Session, Turn


@dataclass(frozen=True, slots=True)
class Ask:
    # For the ledger only.
    case_id: str
    query: Query
    action: Action
    as_of: datetime | None
    k: int
    # Filled for the oracle control alone.
    evidence: frozenset[str] = frozenset()


ScriptStep = Session | Query | Ask


class AnswerKey:
    """The other half of a script: the way back from opaque ids to the dataset's, and the gold."""

    def __init__(self, history: History, selected: Collection[str]) -> None:
        self.history_id = history.id
        self.cases = {
            step.id: step
            for step in history.steps
            if isinstance(step, Case) and step.id in selected
        }
        self.turns: dict[str, tuple[Turn, Session]] = {}
        self._sources: dict[str, Sequence[str]] = {}
        self._opaque: dict[str, str] = {}
        self._steps: list[Session | Query | Case] = []
        sessions = 0
        for step in history.steps:
            if isinstance(step, Session):
                self._steps.append(self._relabel(step, f"s{sessions}"))
                sessions += 1
            elif isinstance(step, Query) or step.id in selected:
                self._steps.append(step)

    def _relabel(self, session: Session, opaque_id: str) -> Session:
        turns = []
        for number, turn in enumerate(session.turns):
            turns.append(
                Turn(f"{opaque_id}t{number}", turn.speaker, turn.text, turn.role, turn.meta)
            )
            self.turns[turn.id] = turn, session
            self._opaque[turn.id] = turns[-1].id
            self._sources[turns[-1].id] = (turn.id,)
        self._sources[opaque_id] = [turn.id for turn in session.turns]
        return Session(opaque_id, turns, session.date)

    def script(self, top_k: int, *, for_oracle: bool) -> list[ScriptStep]:
        def ask(case: Case) -> Ask:
            told = case.gold.turn_ids if for_oracle else ()
            evidence = frozenset(self._opaque[id] for id in told if id in self._opaque)
            return Ask(case.id, case.query, case.action, case.as_of, case.top_k or top_k, evidence)

        return [ask(step) if isinstance(step, Case) else step for step in self._steps]

    def turn_ids(self, source_ids: Iterable[str]) -> list[str]:
        """A session stands for all its turns. Ids that we never gave out stand for none."""
        return [turn_id for source in source_ids for turn_id in self._sources.get(source, ())]
