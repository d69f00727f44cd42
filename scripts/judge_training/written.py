"""Makes pairs of a right and a wrong answer from the model-written files in examples/."""

import calendar
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from judge_training.verdicts import Example, fit_or_dev, holds_key, words
from judge_training.wording import reworded, spin

FOLDER = Path(__file__).with_name("examples")
_SMALL = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_MONTHS = list(calendar.month_name)[1:]
_TRADED = {"a": "b", "b": "a", "A": "B", "B": "A"}
_JOINERS = (" or ", ", ", "; ", ". ", ", or maybe ", " ", "\n", ", possibly ", " / ")
Pair = tuple[Example, Example]


@dataclass(frozen=True)
class Line:
    kind: str
    fields: list[str]
    split: str


def lines(name: str) -> list[Line]:
    found, kind = [], ""
    for line in (FOLDER / name).read_text(encoding="utf-8").splitlines():
        if line.startswith("# "):
            kind = line[2:]
        elif line and not line.startswith("//"):
            split = {"? ": "dev", "! ": "test"}.get(line[:2], "fit")
            found.append(Line(kind, line[0 if split == "fit" else 2 :].split(" :: "), split))
    return found


class Writer:
    def __init__(self, real: Sequence[Example], generator: random.Random) -> None:
        self._random = generator
        self._values = {e.fields[0]: e.fields[1].split(", ") for e in lines("values.txt")}
        self._values["name"] = self._values["she"] + self._values["he"]
        self._phrases = dict(each.fields for each in lines("phrases.txt"))
        self._facts = [each.fields for each in lines("facts.txt")]
        self._real = [each for each in real if each.key]
        self._keys: dict[tuple[str, ...], dict[str, None]] = defaultdict(dict)
        for each in self._real:
            if len(key := _first_key(each)) < 45:
                self._keys[_opening(each)][key] = None
        self._short = [each for each in self._real if len(_first_key(each)) < 45]

    def pair(self, line: Line) -> Pair:
        """From a line of templates.txt."""
        pool, *fields = line.fields
        slots = self._people()
        if pool == "any" and self._random.random() < 0.65:
            real = self._random.choice(self._short)
            values = [_first_key(real), *self._other_keys(real, 4)]
            slots |= dict(zip("abcde", values, strict=True)) | {"Q": real.question.rstrip("?")}
        elif pool in ("any", "fact", "state", "other"):
            slots |= self._fact(pool, slots, "{N}" in "".join(fields))
        elif pool == "verb":
            forms = self._random.choice(self._phrases["verb"].split(", ")).split("/")
            slots |= dict(zip(("do", "did", "done"), forms, strict=True))
            slots |= {"a": slots["N"], "b": slots["M"]}
        elif pool == "sum":
            p, q, off = self._random.sample(range(2, 19), 3)
            slots |= {"p": str(p), "q": str(q), "a": str(p + q), "b": str(p + q + off % 3 + 1)}
        else:
            slots |= self._drawn(pool, slots)
        slots |= dict(zip("xy", self._random.sample([slots["a"], slots["b"]], 2), strict=True))
        if len(fields) <= 2:
            key = "{A}" if "A" in slots and self._random.random() < 0.12 else "{a}"
            fields = ["{Q}?", key, *fields]
        return self._filled(line.kind, fields, slots)

    def free_pair(self, line: Line) -> Pair:
        return self._filled(line.kind, line.fields, self._people())

    def _filled(self, kind: str, fields: Sequence[str], slots: dict[str, str]) -> Pair:
        # One seed for both answers, so that they differ only where their templates do.
        seed = self._random.random()
        texts = [spin(each, self._random) for each in fields[:2]]
        texts += [spin(each, random.Random(seed)) for each in fields[2:]]
        if len(texts) == 3:
            trade = r"\{(not|was|nolonger|other|)([abAB])\}"
            texts.append(re.sub(trade, lambda m: f"{{{m[1]}{_TRADED[m[2]]}}}", texts[2]))

        def fill(text: str, generator: random.Random) -> str:
            text = re.sub(
                r"\{(filler|aside|refusal)\}", lambda m: spin(self._phrases[m[1]], generator), text
            )
            return text.format_map(slots).strip()

        question, key, right, wrong = (fill(each, random.Random(seed)) for each in texts)
        if self._random.random() < 0.6 and slots.get("a") in slots.get("spellings", "").split("|"):
            key = key.replace(slots["a"], self._random.choice(slots["spellings"].split("|")))
        elif self._random.random() < 0.3:
            key = re.sub(r"^(a|an|the) ", "", key)
        source = "strict" if kind == "whole lists" else "written"
        passed = Example(question, None if key == "-" else key, right, 1, source, category=kind)
        return passed, replace(passed, answer=wrong, label=0)

    def _people(self) -> dict[str, str]:
        sex = self._random.choice(["she", "he"])
        name = self._random.choice(self._values[sex])
        others = self._random.sample([each for each in self._values["name"] if each != name], 2)
        his, him = ("her", "her") if sex == "she" else ("his", "him")
        year = self._random.randint(2012, 2023)
        early, late = self._random.choice([(year, year + 2), ("February", "October")])
        slots = {"N": name, "M": others[0], "O": others[1], "early": str(early), "late": str(late)}
        return slots | {"he": sex, "He": sex, "his": his, "His": his, "him": him}

    def _drawn(self, pool: str, people: dict[str, str]) -> dict[str, str]:
        if pool in self._values:
            free = [each for each in self._values[pool] if each not in people.values()]
            return dict(zip("abcde", self._random.sample(free, 5), strict=True))
        seed, style = self._random.random(), self._random.randrange(12)
        steps = [0, *self._random.sample(range(1, 9), 4)]
        self._random.shuffle(steps)
        spelt = [_spellings(pool, step, random.Random(seed)) for step in steps]
        values = {name: each[style % len(each)] for name, each in zip("abcde", spelt, strict=True)}
        return values | {"spellings": "|".join(spelt[0])}

    def _fact(self, need: str, people: dict[str, str], named: bool) -> dict[str, str]:
        while True:
            pool, question, statement = self._random.choice(self._facts)
            subject, verb, rest = _parsed(statement)
            if not (need == "state" and len(verb) == 2) and not (need == "other" and subject):
                break
        slots = self._drawn(pool, people)
        question = spin(question, self._random)
        mine = need != "other" and not named and self._random.random() < 0.25
        who = self._random.choice(["you", "you", "the user"]) if mine else people["N"]
        if mine:
            for old, new in (
                ("{N}'s", "my"),
                ("does {N}", "do I"),
                ("is {N}", "am I"),
                ("{N}", "I"),
            ):
                question = question.replace(old, new)
        elif need != "other" and not subject and self._random.random() < 0.45:
            who = people["he"]
        asker = subject.replace("{N}", people["N"]) or people["N"]
        subject = subject.replace("{N}", who).replace("you's", "your") or who
        forms = _forms(verb, subject == "you", self._random)
        for name in "ab":
            tail = f"{rest} {slots[name]}".strip()
            slots |= {f"{form}{name.upper()}": f"{subject} {v} {tail}" for form, v in forms.items()}
            slots[f"other{name.upper()}"] = f"{people['M']} {forms['']} {tail}"
        asks = {1: "Is {}", 2: "Did {} " + verb[-1], 3: "Does {} " + verb[len(verb) // 2]}[
            len(verb)
        ]
        asker = ("the user" if mine else asker) if not _parsed(statement)[0] else subject
        slots["askA"] = f"{asks.format(asker)} {rest} {slots['a']}"
        question = question.replace("{N}", people["N"])
        past = re.sub(r"\b(is|am)\b", "was", re.sub(r"\b(does|do)\b", "did", question, count=1))
        slots["Qwas"] = past + self._random.choice([" before", " previously", " originally"])
        now = self._random.choice(["", "", " now", " currently"]) if need == "state" else ""
        return slots | {"Q": question + now}

    def _other_keys(self, real: Example, count: int) -> list[str]:
        """Keys of questions that begin alike, sharing no word with this one."""
        own = words(real.key) - {"the", "a", "of", "and", "in"}
        for keys in (self._keys[_opening(real)], self._values["thing"] + self._values["city"]):
            drawn = self._random.sample(list(keys), min(len(keys), 40))
            if len(apart := [key for key in drawn if not own & words(key)]) >= count:
                break
        return apart[:count]

    def padded(self, real: Example) -> Example:
        """A wrong answer followed by guesses, of which one may be the key."""
        guesses = self._other_keys(real, self._random.choice([1, 2, 2, 3, 5, 8]))
        if self._random.random() < 0.75:
            guesses.insert(self._random.randrange(len(guesses) + 1), _first_key(real))
        answer = self._random.choice(_JOINERS).join([real.answer.rstrip("."), *guesses])
        return replace(real, answer=answer, label=0, source="padded")

    def altered(self, real: Example) -> Example | None:
        """A right answer in which the key's number, month or short text became another."""
        key = _first_key(real)
        facts = set(re.findall(rf"\b(?:\d+|{'|'.join(_MONTHS + _SMALL[2:])})\b", key))
        if facts := sorted((facts & set(re.findall(r"\w+", real.answer))) - words(real.question)):
            old = self._random.choice(facts)
            family = _MONTHS if old in _MONTHS else _SMALL[2:]
            if old.isdecimal():
                is_day = real.category == "2" and len(old) < 3 and len(facts) > 1
                new = str(
                    (int(old) + 13) % 28 + 1 if is_day else int(old) + self._random.randint(1, 4)
                )
            else:
                new = family[(family.index(old) + self._random.randint(2, 9)) % len(family)]
        elif len(key) < 45 and key.lower() in real.answer.lower() and len(key) > 3:
            old, new = key, self._other_keys(real, 1)[0]
        else:
            return None
        if "acceptable" in (real.key or "") or real.key != key:
            return None
        answer = re.sub(rf"(?i)\b{re.escape(old)}\b", lambda _: new, real.answer)
        return (
            None
            if answer == real.answer
            else replace(real, answer=answer, label=0, source="altered")
        )

    def groups(self, pairs_a_line: int, from_real: int) -> Iterator[Sequence[Example]]:
        for line in lines("templates.txt"):
            general = line.fields[0] in ("any", "fact", "state", "other")
            variety = 1 if general else min(0.6 + line.fields[-1].count("|") / 4, 2)
            for _ in range(round(pairs_a_line * variety) if line.split == "fit" else 0):
                yield self._dressed(self.pair(line))
        for line in lines("free.txt"):
            for _ in range(pairs_a_line // 7 if fit_or_dev(line.fields[0]) == "fit" else 0):
                yield self._dressed(self.free_pair(line))
        brief = [each for each in self._real if len(each.answer.split()) < 30]
        for real in self._random.sample([e for e in brief if e.label == 0], from_real):
            yield [self.padded(real)]
        for real in self._random.sample([e for e in brief if e.label == 1], from_real * 2):
            if holds_key(real) and (altered := self.altered(real)):
                yield [real, altered]
        for real in self._random.sample(self._real, from_real // 3):
            yield self._dressed([replace(real, answer=_first_key(real), label=1, source="written")])
        for real in self._random.sample([e for e in brief if e.label == 1], from_real // 5):
            yield [replace(real, key=None, label=0, source="written")]

    def _dressed(self, group: Sequence[Example]) -> list[Example]:
        if self._random.random() > 0.22:
            return list(group)
        seed = self._random.random()
        return [
            replace(e, answer=reworded(e.question, e.answer, random.Random(seed))) for e in group
        ]


def _first_key(each: Example) -> str:
    key = each.key or ""
    return key.split("/")[0] if each.source == "evouna" else key


def _opening(each: Example) -> tuple[str, ...]:
    first = each.question.lower().split()
    return str(each.source == "evouna"), *first[: 2 if first[0] == "how" else 1]


def _parsed(statement: str) -> tuple[str, list[str], str]:
    """The subject, if it is not the person; the verb's forms; and what follows the verb."""
    subject, verb, rest = re.split(r"(\bis\b|\S+/\S+)", statement, maxsplit=1)
    return subject.strip(), verb.split("/"), rest.strip()


def _forms(verb: Sequence[str], you: bool, generator: random.Random) -> dict[str, str]:
    if len(verb) == 1:
        be, was = ("are", "were") if you else ("is", "was")
        forms = be, f"[{be} not|{be}n't]", f"[{was}|used to be]", f"{be} no longer"
    elif len(verb) == 2:
        forms = verb[0], f"[did not {verb[1]}|didn't {verb[1]}|never {verb[0]}]", "", ""
    else:
        now, do = (verb[1], "do") if you else (verb[0], "does")
        denied = f"[{do} not {verb[1]}|{do}n't {verb[1]}|{do} not {verb[1]}|never {verb[2]}]"
        forms = now, denied, f"[{verb[2]}|used to {verb[1]}]", f"no longer {now}"
    names = "", "not", "was", "nolonger"
    return {name: spin(form, generator) for name, form in zip(names, forms, strict=True)}


def _spellings(pool: str, step: int, generator: random.Random) -> list[str]:
    """Ways to write one value. With one seed, each step gives a near but different value."""
    pick = generator.randint
    if pool == "count":
        return [str(count := pick(2, 4) + step), _SMALL[count]]
    if pool in ("number", "money"):
        amount = (pick(11, 95) + step) * generator.choice([1, 5, 10, 50, 100])
        sign, word = generator.choice([("$", "dollars"), ("€", "euros"), ("£", "pounds")])
        priced = [f"{sign}{amount}", f"{sign}{amount:,}", f"{amount} {word}", f"{sign}{amount}.00"]
        return priced if pool == "money" else [str(amount), f"{amount:,}"]
    if pool == "time":
        hour, minutes = pick(1, 3) + step, generator.choice(["00", "15", "30", "45"])
        short = f"{hour}{'' if minutes == '00' else ':' + minutes}"
        if generator.random() < 0.5:
            return [f"{short} am", f"{hour}:{minutes} a.m.", f"{short} in the morning"]
        return [f"{short} pm", f"{short}pm", f"{hour}:{minutes} PM", f"{hour + 12}:{minutes}"]
    if pool == "date":
        parts = [pick(2012, 2024), pick(1, 4), pick(1, 4)]
        changed = generator.choice([0, 1, 1, 2, 2])
        parts[changed] += step * (3 if changed == 2 else 1)
        year, month, day = parts[0], _MONTHS[parts[1] - 1], parts[2]
        iso = f"{year}-{parts[1]:02}-{day:02}"
        return [f"{day} {month} {year}", f"{month} {day}, {year}", iso, f"{day} {month[:3]} {year}"]
    if pool == "year":
        return [str(pick(1950, 2018) + step)]
    if pool == "span":
        count, unit = pick(2, 4) + step, generator.choice(["days", "weeks", "months", "years"])
        return [f"{count} {unit}", f"{_SMALL[count]} {unit}"]
    letter, number = generator.choice("ABCDEFGHK"), pick(1, 900) + step
    return [generator.choice([f"{letter}{number}", f"{number}{letter}", f"{letter}X-{number}7"])]
