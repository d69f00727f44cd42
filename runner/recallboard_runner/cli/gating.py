"""Its commands are in `results`."""


def register(app: object) -> None:
    pass
