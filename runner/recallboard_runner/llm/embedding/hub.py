"""Model files from the Hugging Face Hub."""

import os
from pathlib import Path
from types import ModuleType

from recallboard_store.errors import RecallboardError


def model_file(repository: str, revision: str, name: str) -> Path:
    """A commit's file that is already on disk needs no network, nor the Hub's slow imports."""
    folder = f"models--{repository.replace('/', '--')}"
    if (path := Path(_settings().HF_HUB_CACHE, folder, "snapshots", revision, name)).is_file():
        return path
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, name, revision=revision))
    except Exception as error:
        raise RecallboardError(
            f"Cannot download {name} of the model {repository} ({type(error).__name__}). "
            "Check the connection to huggingface.co, or point HF_HOME at a cache that holds it."
        ) from error


def derived_file(name: str) -> Path:
    """A place beside the downloaded models, for what is computed from them."""
    return Path(_settings().HF_ASSETS_CACHE, "recallboard", name)


def _settings() -> ModuleType:
    # The library reports on its caller unless this is set before it is imported.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import constants

    return constants
