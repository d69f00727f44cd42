"""Errors that users see as a short message: the cause, then what to do about it.

A remedy names settings and commands as data, so that the terminal can word them as flags and the
dashboard as its fields and buttons:

    InputError("The cap is reached.", remedy=Remedy("Raise {}.", Setting("max-usd")))
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from itertools import starmap
from typing import Any, NamedTuple, Self

# Names a file to which a failing command writes its error as JSON.
ERROR_FILE_VARIABLE = "RECALLBOARD_ERROR_FILE"


class Setting(NamedTuple):
    """Named as its flag is, without the dashes."""

    name: str
    example: str = ""

    def __str__(self) -> str:
        return f"--{self.name} {self.example}".rstrip()


class Command(NamedTuple):
    name: str
    arguments: str = ""

    def __str__(self) -> str:
        return f"`{f'recallboard {self.name} {self.arguments}'.rstrip()}`"


class Remedy:
    """One sentence. Each `{}` takes a term; pass names and paths as terms too."""

    def __init__(self, sentence: str, *terms: Setting | Command | str) -> None:
        self.sentence, self.terms = sentence, terms

    def worded(self, word: Callable[[Setting | Command], str]) -> str:
        words = [each if isinstance(each, str) else word(each) for each in self.terms]
        return self.sentence.format(*words) if words else self.sentence

    def __str__(self) -> str:
        return self.worded(str)


class RecallboardError(Exception):
    """The work failed. `remedy` may be several alternatives."""

    exit_status = 1

    def __init__(self, *args: object, remedy: Remedy | Sequence[Remedy] = ()) -> None:
        super().__init__(*args)
        self.remedies = (remedy,) if isinstance(remedy, Remedy) else tuple(remedy)

    @property
    def cause(self) -> str:
        return super().__str__()

    def __str__(self) -> str:
        return " ".join([self.cause, *map(str, self.remedies)])

    def names(self, name: str) -> bool:
        """Whether a remedy names this setting or command."""
        terms = (term for remedy in self.remedies for term in remedy.terms)
        return any(not isinstance(term, str) and term.name == name for term in terms)

    def as_data(self) -> dict[str, Any]:
        """Plain JSON values, to pass the error to another process."""
        remedies = [
            [each.sentence, *([type(term).__name__, term] for term in each.terms)]
            for each in self.remedies
        ]
        return {"cause": self.cause, "remedies": remedies}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        def term(kind: str, value: Any) -> Setting | Command | str:
            if kind == "Setting":
                return Setting(*value)
            return Command(*value) if kind == "Command" else str(value)

        remedies = [Remedy(text, *starmap(term, terms)) for text, *terms in data["remedies"]]
        return cls(data["cause"], remedy=remedies)


class InputError(RecallboardError):
    """A name, option, key or file is wrong."""

    exit_status = 2


class StoreError(RecallboardError):
    """The store, or one run in it, cannot be read or written."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    choices = sorted(known)
    if not choices:
        return InputError(f"Unknown {kind} '{name}'. There are none to choose from.")
    close = get_close_matches(name, choices, n=1)
    guess = f" Did you mean '{close[0]}'?" if close else ""
    listed = ", ".join(choices[:30]) + (", …" if len(choices) > 30 else "")
    return InputError(f"Unknown {kind} '{name}'.{guess} Choose from: {listed}.")
