"""Generated black-box probes of memory behaviour. docs/reference/probes.md describes each."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import partial
from itertools import product
from math import inf
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from recallboard_runner import options as component_options
from recallboard_runner.benchmarks import probes_world as invented
from recallboard_runner.benchmarks.probes_world import NOW, Fact, World, by_date, codes_in, question
from recallboard_runner.contracts.benchmark import Benchmark, Case, History, Response, Verdict

LOADS = (4, 16, 64)
REPEATS = 30
_RELATIONS = ("dentist", "landlord", "accountant", "neighbour", "coach", "cousin")
_NAMESAKES = 30
_FACTS_PER_BULK_SESSION = 20


def recall(world: World, cases: int, size: int) -> None:
    for number in range(cases):
        fact = world.profile(365)[0]
        attribute = invented.ATTRIBUTES[fact.attribute] if number % 4 == 3 else fact.attribute
        world.ask(question(fact.person, attribute), fact, metric="recall_at_3")
    world.write_all(size, 365)


def at_scale(world: World, cases: int, size: int) -> None:
    facts = by_date(world.distractors(size, 365))
    world.write(facts, per_session=_FACTS_PER_BULK_SESSION)
    # The first read often builds an index, which is not the cost of a read.
    world.read(facts[0].question, NOW)
    for fact in world.random.sample(facts, min(cases, size)):
        world.ask(fact.question, fact, timed=f"recall_ms_{short_count(size)}")


def short_count(count: int) -> str:
    return str(count) if count % 1000 else f"{count // 1000}k"


def capacity(world: World, cases: int, size: int) -> None:
    groups = []
    for number in range(cases):
        person, attribute, wording = world.person(), world.attribute(), world.wording()
        side = round(LOADS[number % len(LOADS)] ** 0.5)
        districts = world.random.sample(invented.DISTRICTS, side)
        sites = product(districts, world.random.sample(invented.PLACES, side))
        names = [f"{district} {place} {attribute}" for district, place in sites]
        groups.append([world.fact(person, name, world.days_ago(0, 90), wording) for name in names])
    world.write_all(size, 90)
    for group in groups:
        fact = world.random.choice(group)
        world.ask(fact.question, fact, within=1, metric=f"capacity_{len(group)}")


def association(world: World, cases: int, size: int) -> None:
    # Many people have the attribute, so its words alone do not find the fact.
    attribute = world.attribute()

    def of_a_new_person() -> Fact:
        return world.fact(world.person(), attribute, world.days_ago(0, 180))

    facts = [of_a_new_person() for _ in range(_NAMESAKES)]
    for _ in range(cases):
        person, relation, fact = world.person(), world.random.choice(_RELATIONS), of_a_new_person()
        link = f"{person}'s {relation} is {fact.person}."
        facts += [world.fact(person, relation, world.days_ago(0, 180), link), fact]
        text = f"What is the {attribute} of {person}'s {relation}?"
        world.ask(text, fact, metric="association_recall")
    world.write(by_date(facts + world.distractors(size, 180)))


def consolidation(world: World, cases: int, size: int) -> None:
    for _ in range(cases):
        person, attribute, wording = world.person(), world.attribute(), world.wording()
        routine, rare = world.siblings(attribute, 2)
        code = world.fact(person, routine, world.days_ago(400), wording).code
        for _ in range(REPEATS - 1):
            world.fact(person, routine, world.days_ago(365, 400), wording, code=code)
        once = world.fact(person, rare, world.days_ago(365, 400), wording)
        # Any of the repeats will do, so only the single fact counts as gold evidence.
        world.ask(question(person, attribute), once, also=[code], metric="consolidation_survival")
    world.write_all(size, 365)


# How long a value stands before it is corrected, in days.
HORIZONS = {"volatile": 3 / 24, "medium": 30.0, "stable": 730.0}

_CORRECTIONS = (
    "{person}'s {attribute} has been changed, and is now {code}.",
    "Correction: the {attribute} for {person} should read {code}.",
    "From today {person} is using {code} as the {attribute}.",
    *invented.STATEMENTS[:2],
)


def stale(world: World, cases: int, size: int, *, horizon: str) -> None:
    span = HORIZONS[horizon]
    pairs = []
    for _ in range(cases):
        person, attribute = world.person(), world.attribute()
        changed = world.days_ago(span / 2, span)
        old = world.fact(person, attribute, changed - timedelta(days=span))
        new = world.fact(person, attribute, changed, world.random.choice(_CORRECTIONS))
        pairs.append((old, new))
        world.ask(new.question, new, stale=old.code, horizon=horizon)
    in_order, late = pairs[::2], pairs[1::2]

    world.write(by_date(old for old, _ in in_order))
    for old, _ in in_order:
        # A memory that caches or reinforces this answer must still let go of it.
        world.read(old.question, NOW - timedelta(days=span))
    world.write(by_date([new for _, new in pairs] + world.distractors(size, span)))
    world.write(old for old, _ in late)


def as_of(world: World, cases: int, size: int) -> None:
    timelines = []
    for _ in range(cases):
        person, attribute = world.person(), world.attribute()
        first, *later = (world.days_ago(days, days + 60) for days in (300, 180, 60))
        timeline = [world.fact(person, attribute, first)]
        for date in later:
            timeline.append(world.fact(person, attribute, date, world.random.choice(_CORRECTIONS)))
        timelines.append(timeline)
    world.write_all(size, 365, shuffled=True)
    for number, timeline in enumerate(timelines):
        place = number % len(timeline)
        fact, ends = timeline[place], [*(each.date for each in timeline[1:]), NOW]
        # Often nearer to the next value than to its own, so "closest date" is not enough.
        moment = fact.date + (ends[place] - fact.date) * world.random.uniform(0.1, 0.9)
        moment = moment.replace(microsecond=0)
        world.ask(fact.question, fact, as_of=moment, within=1, metric="as_of_exact")


AGES = (1, 7, 30, 90, 365)
REHEARSALS = 8
_TRIVIA = 7
# All of one length, so that a keyword search favours none.
_IMPORTANT = ("Critical permanent record: ", "Important lasting detail: ")
_TRIVIAL = ("Trivial passing remark: ", "Unimportant idle chatter: ")


def salience(world: World, cases: int, size: int, *, swapped: bool) -> None:
    """Twin histories differ only in which old fact is read, so luck cancels out exactly."""
    old, looked_up, rivals = [], [], []
    for _ in range(cases):
        person, attribute, wording = world.person(), world.attribute(), world.wording()
        *twins, rival = (
            world.fact(person, sibling, world.days_ago(age), wording)
            for sibling, age in zip(world.siblings(attribute, 3), (30, 30, 20), strict=True)
        )
        used, unused = reversed(twins) if swapped else twins
        world.ask(question(person, attribute), used, within=1, unused=unused.code, rival=rival.code)
        old += twins
        looked_up.append(used)
        rivals.append(rival)
    world.write(by_date(world.distractors(size, 60, 30)) + old)
    for day, fact in product(range(REHEARSALS), looked_up):
        # By its code, the one word that it does not share with the others.
        world.read(f"What is {fact.code} for?", world.days_ago(29 - day))
    world.write(rivals)


def forgetting(world: World, cases: int, size: int) -> None:
    for _ in range(cases):
        person, attribute, wording = world.person(), world.attribute(), world.wording()
        aged = zip(world.siblings(attribute, len(AGES)), AGES, strict=True)
        facts = {age: world.fact(person, name, world.days_ago(age), wording) for name, age in aged}
        curve = {f"retained_{age}d": fact.code for age, fact in facts.items()}
        world.ask(question(person, attribute), *list(facts.values())[:3], curve=curve)
    world.write_all(size, 365, shuffled=True)


def importance(world: World, cases: int, size: int) -> None:
    for _ in range(cases):
        person, attribute, wording = world.person(), world.attribute(), world.wording()
        vital, *minor = world.siblings(attribute, 1 + _TRIVIA)
        stressed = world.random.choice(_IMPORTANT) + wording
        fact = world.fact(person, vital, world.days_ago(330, 365), stressed, importance=0.9)
        for sibling in minor:
            offhand = world.random.choice(_TRIVIAL) + wording
            world.fact(person, sibling, world.days_ago(1, 180), offhand, importance=0.1)
        world.ask(question(person, attribute), fact, metric="important_survival")
    # Shuffled, so that neither "first written" nor "last written" finds the important fact.
    world.write_all(size, 365, shuffled=True)


SHORTLIST = 3


def score(details: Mapping[str, Any], codes: Sequence[str], recall_ms: float | None) -> Verdict:
    def rank(code: str) -> float:
        return codes.index(code) + 1 if code in codes else inf

    needed = [*details["wanted"], *details.get("also", ())]
    passed = all(rank(code) <= details.get("within", SHORTLIST) for code in needed)
    place = rank(needed[0])

    metrics: dict[str, float] = {}
    if "metric" in details:
        metrics[details["metric"]] = passed
    if "stale" in details:
        leaked = rank(details["stale"]) < place
        metrics["stale_leak_rate"] = metrics[f"stale_leak_rate_{details['horizon']}"] = leaked
        metrics["correction_recall"] = passed
        passed = passed and not leaked
    if "rival" in details:
        rival = rank(details["rival"])
        metrics["salience_lift"] = (place < rival) - (rank(details["unused"]) < rival)
    for name, code in details.get("curve", {}).items():
        metrics[name] = rank(code) <= SHORTLIST
    if "timed" in details and recall_ms is not None:
        metrics[details["timed"]] = recall_ms
    metrics = {name: float(value) for name, value in metrics.items()}
    return Verdict(passed, metrics=metrics, answer=", ".join(codes[:SHORTLIST]))


Probe = Callable[[World, int, int], None]

_MAX_FACTS = 1_000_000
Scale = Annotated[int, Field(ge=1, le=_MAX_FACTS)]
_PROBES: dict[str, Probe] = {
    "recall": recall,
    **{f"stale-{name}": partial(stale, horizon=name) for name in HORIZONS},
    "as-of": as_of,
    "forgetting": forgetting,
    "importance": importance,
    "capacity": capacity,
    "association": association,
    "consolidation": consolidation,
}


def _listed(value: Any) -> Any:
    return str(value).split(",") if isinstance(value, str | int) else value


class Probes(Benchmark):
    class Options(component_options.Options):
        size: int = Field(60, ge=0, le=_MAX_FACTS, description="Distractors in each history")
        histories: int = Field(6, ge=1, le=1000, description="Histories for each probe")
        cases: int = Field(8, ge=1, le=1000, description="Questions in each history")
        scales: Annotated[list[Scale], BeforeValidator(_listed)] = Field(
            [1000], description="Numbers of memories at which recall is timed"
        )

    licence = "Apache-2.0"
    synthetic = True
    needs_reader = False
    default_judge = "rule"

    def histories(self, data: Path) -> Iterator[History]:
        def history(category: str, probe: Probe, size: int, number: int, draw: int) -> History:
            """Histories of one category and `draw` hold the same facts."""
            world = World(f"{self.seed}/{category}/{draw}", category, number + 1)
            probe(world, self.options.cases, size)
            return History(world.id, [*world.steps, *world.cases])

        size, count = self.options.size, self.options.histories
        for (category, probe), number in product(_PROBES.items(), range(count)):
            yield history(category, probe, size, number, draw=number)
        for number in range(count + count % 2):
            twin = partial(salience, swapped=bool(number % 2))
            yield history("salience", twin, size, number, draw=number // 2)
        for scale in sorted(set(self.options.scales)):
            yield history(f"scale-{short_count(scale)}", at_scale, scale, number=0, draw=0)

    def grade(self, case: Case, response: Response) -> Verdict:
        codes = codes_in(item.text for item in response.recalled)
        return score(case.gold.details, codes, response.recall_ms)

    def metrics_on_error(self, case: Case) -> Mapping[str, float]:
        """A failed case must not make a memory look better, so it counts as a leak."""
        details = case.gold.details
        return score(details, [details["stale"]] if "stale" in details else [], None).metrics
