"""Systems that are optional Python packages."""

from importlib import metadata

from recallboard_store.errors import InputError


def installed_version(distribution: str, extra: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        raise InputError(
            f"The memory '{extra}' needs {distribution}. In your Recallboard checkout, "
            f"run: pip install '.[{extra}]'"
        ) from None
