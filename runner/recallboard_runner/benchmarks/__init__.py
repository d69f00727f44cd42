"""The benchmarks, a module each. This one finds their data, or downloads it."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from recallboard_runner import say
from recallboard_runner.contracts.benchmark import Benchmark, RemoteFile
from recallboard_store.errors import Command, InputError, Remedy, Setting
from recallboard_store.format.disk import replacing

_TIMEOUT_SECONDS = (5, 60)
_DATA = Setting("data", "PATH")


def user_cache() -> Path:
    given = os.environ.get("RECALLBOARD_CACHE")
    return Path(given).expanduser() if given else user_cache_path("recallboard")


def on_hugging_face(dataset: str, revision: str, files: Mapping[str, Any]) -> list[RemoteFile]:
    """`files` has each one's path in the dataset, and its checksum or None."""
    folder = f"https://huggingface.co/datasets/{dataset}/resolve/{revision}"
    return [RemoteFile(Path(at).name, f"{folder}/{at}", sha256) for at, sha256 in files.items()]


def joint_checksum(checksums: Sequence[str]) -> str:
    """Of a dataset, from those of its files."""
    joined = "".join(checksums)
    return joined if len(checksums) == 1 else hashlib.sha256(joined.encode()).hexdigest()


def find_data(name: str, benchmark: Benchmark, given: Path | None, download: bool = True) -> Path:
    if given is not None:
        path = given.expanduser().absolute()
        if not path.exists():
            raise InputError(f"{path} does not exist.", remedy=Remedy("Check {}.", Setting("data")))
        return (path.is_dir() and _inside(path, name, benchmark)) or path
    if benchmark.synthetic:
        return Path()
    folder = os.environ.get("RECALLBOARD_DATA")
    if folder and (found := _inside(Path(folder).expanduser().absolute(), name, benchmark)):
        return found
    if not benchmark.downloads:
        remedy = Remedy("Give its files with {}.", _DATA)
        raise InputError(f"{name} has no download.", remedy=remedy)
    home = user_cache() / "data" / name
    for remote in benchmark.downloads:
        if (home / remote.name).is_file():
            continue
        if not download or os.environ.get("RECALLBOARD_OFFLINE"):
            fetch = Remedy("Run {}.", Command("download", name))
            give = Remedy("Or give it with {}.", _DATA)
            raise InputError(f"The {name} data is not on this machine.", remedy=[fetch, give])
        say(f"Downloading {remote.name}. Licence of {name}: {benchmark.licence}.")
        download_file(remote, home / remote.name)
    return home / benchmark.downloads[0].name if len(benchmark.downloads) == 1 else home


def _inside(folder: Path, name: str, benchmark: Benchmark) -> Path | None:
    names = [remote.name for remote in benchmark.downloads]
    for place in (folder, folder / name, folder / name.partition("-")[0]):
        if names and all((place / each).is_file() for each in names):
            return place / names[0] if len(names) == 1 else place
        for other in benchmark.local_names:
            if (place / other).exists():
                return place / other
    return None


def download_file(remote: RemoteFile, path: Path) -> None:
    import pooch

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as temporary:
            downloader = pooch.HTTPDownloader(progressbar=True, timeout=_TIMEOUT_SECONDS)
            downloader(remote.url, str(temporary), None)
            if remote.sha256 and remote.sha256 != (found := pooch.file_hash(str(temporary))):
                mismatch = f"{remote.name} has checksum {found[:12]}…, not {remote.sha256[:12]}…"
                if remote.verified:
                    remedy = Remedy("Try again, or use {}.", _DATA)
                    raise InputError(f"{mismatch} The download was discarded.", remedy=remedy)
                say(f"Warning: {mismatch} Runs on it rank only with runs on the same file.")
    except (OSError, ValueError) as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"HTTP {status}" if status else error.__class__.__name__
        raise InputError(
            f"Cannot download {remote.url} ({cause}). Check the connection and free space.",
            remedy=Remedy("Or fetch the file another way, and give it with {}.", _DATA),
        ) from error
