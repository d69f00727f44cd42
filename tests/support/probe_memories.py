"""Small memories, each with one mechanism, that show what each probe can tell apart."""

import re
from collections import Counter

from recallboard import Recalled
from recallboard_runner.benchmarks.probes_world import ATTRIBUTES
from recallboard_runner.words import stems

_CODE = re.compile(r"[A-Z]{2}\d{5}")


class Keyword:
    """Ranks by words shared with the question. Ties go to the fact written first."""

    max_parallel = 1

    def __init__(self):
        self.facts = []

    def add(self, session):
        for turn in session.turns:
            self.facts.append((turn, session.date, frozenset(stems(turn.text))))

    def weight(self, turn, date):
        return 0

    def ranked(self, text, facts):
        asked = set(stems(text))
        matching = [fact for fact in facts if fact[2] & asked]
        return sorted(matching, key=lambda fact: (-len(fact[2] & asked), -self.weight(*fact[:2])))

    def recall(self, query, k):
        return [turn.text for turn, _, _ in self.ranked(query.text, self.facts)[:k]]


class Thesaurus(Keyword):
    def ranked(self, text, facts):
        for attribute, synonym in ATTRIBUTES.items():
            text = text.replace(synonym, attribute)
        return super().ranked(text, facts)


class RecencyAlone(Keyword):
    def recall(self, query, k):
        return [turn.text for turn, _, _ in sorted(self.facts, key=lambda fact: fact[1])[::-1][:k]]


class Freshest(Keyword):
    def weight(self, turn, date):
        return date.timestamp()


class LastWritten(Keyword):
    def ranked(self, text, facts):
        return super().ranked(text, facts[::-1])


class AnswerCache(Freshest):
    def __init__(self):
        super().__init__()
        self.answers = {}

    def recall(self, query, k):
        return self.answers.setdefault(query.text, super().recall(query, k))


class Timeline(Freshest):
    def recall_as_of(self, query, k, moment):
        known = [fact for fact in self.facts if fact[1] <= moment]
        return [turn.text for turn, _, _ in self.ranked(query.text, known)[:k]]


class IgnoresTheMoment(Freshest):
    def recall_as_of(self, query, k, moment):
        return self.recall(query, k)


class Reinforcing(Freshest):
    def __init__(self):
        super().__init__()
        self.uses = Counter()

    def weight(self, turn, date):
        return self.uses[turn.text] * 1e10 + super().weight(turn, date)

    def recall(self, query, k):
        found = super().recall(query, k)
        self.uses.update(found)
        return found


class Prioritising(Keyword):
    def weight(self, turn, date):
        return turn.meta.get("importance", 0.5)


class Bounded(Keyword):
    def add(self, session):
        super().add(session)
        del self.facts[:-20]


class Linking(Keyword):
    """Searches again with the best match that holds no code."""

    def recall(self, query, k):
        links = [fact for fact in self.facts if not _CODE.search(fact[0].text)]
        hop = " ".join(turn.text for turn, _, _ in self.ranked(query.text, links)[:1])
        return [turn.text for turn, _, _ in self.ranked(f"{query.text} {hop}", self.facts)[:k]]


class MergesRepeats(Keyword):
    def recall(self, query, k):
        return list(dict.fromkeys(super().recall(query, len(self.facts))))[:k]


class MergesTooMuch(Keyword):
    def recall(self, query, k):
        return super().recall(query, 1)


class OneBigChunk(Keyword):
    def recall(self, query, k):
        turns = [turn for turn, _, _ in self.facts]
        return [Recalled(" ".join(turn.text for turn in turns), [turn.id for turn in turns])]


class Broken(Keyword):
    def recall(self, query, k):
        raise ValueError("broken")
