"""The judge of a stored run."""

from recallboard_store.format.manifest import Manifest


def judge_that_graded(manifest: Manifest) -> str | None:
    return manifest.spec.get("judge")
